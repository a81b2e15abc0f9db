"""Draw a whole path from its Gaussian conditional, whose precision is block-pentadiagonal. Time is the leading axis.

A banded Cholesky factorisation eliminates the locations from last to first, and they are then drawn from first to
last. The unknown is the shift from the current path, so distance from the origin costs no accuracy.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from ..process import Process, chosen
from .fixes import Evidence

_IDENTITY = Matrix(1.0, 0.0, 0.0, 1.0)


class PathRow(NamedTuple):
    """One time step: its state, the current path's step to it and the step before, and the fixes that fall in it."""

    process: Process
    depth: Any
    """As in `Steps`"""
    state: Any
    step: Vector
    previous: Vector
    evidence: Evidence
    sharpness: Any = None
    """The factor of Σ⁻¹ in the precision of the step's noise"""

    @property
    def precision(self) -> Matrix:
        factor = (self.depth > 0) * (1 if self.sharpness is None else self.sharpness)
        return Matrix.symmetric(*self.process.precision) * factor

    @property
    def turn(self) -> Matrix:
        return self.process.turn(self.state) * (self.depth > 1)

    def covariance(self, from_later: tuple[Any, Any, Any]) -> Matrix:
        """Of the location, given those before."""
        xx, xy, yy = self.evidence.precision
        idle = self.depth < 0  # keeps the padding proper
        fixed = Matrix.symmetric(xx + idle, 0.0 if xy is None else xy, yy + idle)
        return Matrix.symmetric(*(Matrix.symmetric(*from_later) + fixed + self.precision).upper).inverse()


RowAt = Callable[[Any], PathRow]


class Elimination(NamedTuple):
    """What the later steps and their fixes say about a location's shift, with the later locations integrated out."""

    precision: tuple[Any, Any, Any]
    link: Matrix
    """The precision between the location before and this one"""
    pull: Vector
    covariance: tuple[Any, Any, Any]
    """With the step's own terms too"""
    log_volume: Any
    """What integrating this location out adds to the log density of the current path, up to a constant"""


def eliminate(row_at: RowAt, shape: tuple[int, ...]) -> Elimination:
    """Integrate out each location in turn, from the last."""

    def step(later: tuple[Any, ...], time: jax.Array) -> tuple[tuple[Any, ...], Elimination]:
        own, link, next_own, pull, next_pull = later
        row = row_at(time)
        covariance, turn, seen = row.covariance(own), row.turn, row.evidence
        carried = (_IDENTITY + turn).T
        force = row.precision @ (row.step - turn @ row.previous)
        back1, back2 = carried @ row.precision, turn.T @ row.precision
        whole_link, whole_pull, next_own = link - back1, pull + seen.pull - force, Matrix.symmetric(*next_own)
        if seen.linked is not None and seen.earlier_precision is not None and seen.earlier_pull is not None:
            whole_link, next_pull = whole_link + seen.linked, next_pull + seen.earlier_pull
            next_own += Matrix.symmetric(*seen.earlier_precision)
        gain1, gain2 = whole_link @ covariance, back2 @ covariance
        earlier = (
            (next_own + back1 @ carried.T - gain1 @ whole_link.T).upper,
            (back2 @ carried.T + gain2 @ whole_link.T) * -1.0,
            (back2 @ turn - gain2 @ back2.T).upper,
            next_pull + carried @ force - gain1 @ whole_pull,
            (turn.T @ force + gain2 @ whole_pull) * -1.0,
        )
        log_volume = (whole_pull.dot(covariance @ whole_pull) + jnp.log(covariance.determinant)) / 2
        return earlier, Elimination(own, link, pull, covariance.upper, log_volume)

    zero = jnp.zeros(shape[1:])
    nothing = (zero,) * 3, Matrix(zero, zero, zero, zero), (zero,) * 3, Vector(zero, zero), Vector(zero, zero)
    return jax.lax.scan(step, nothing, jnp.arange(shape[0]), reverse=True)[1]


def draw_shift(row_at: RowAt, other_at: RowAt, bars: Sequence[jax.Array], normals: Vector) -> tuple[Vector, jax.Array]:
    """The shift of the path that these random numbers give, and where a step gave way to the other.

    Before each location is drawn, its step may become the one that `other_at` proposes: a Metropolis move with this and
    all later locations integrated out. The path, and the states and weights, would otherwise hold each other in place.
    It does so if its likelihood gains by more than a factor, which `bars` gives for each state of the step before.
    """

    def step(before: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        shift, last_step, last_state = before
        time, later, normals, bars = now

        def outcome(row: PathRow, covariance: Matrix) -> tuple[Vector, Any]:
            """The mean shift, and the exponent of the step's likelihood."""
            seen, expected = row.evidence, shift + row.turn @ last_step - row.step
            drive = row.precision @ expected
            pull, exponent = drive + later.pull + seen.pull - later.link.T @ shift, -expected.dot(drive) / 2
            if seen.linked is not None and seen.earlier_precision is not None and seen.earlier_pull is not None:
                pull -= seen.linked.T @ shift
                held = seen.earlier_pull - Matrix.symmetric(*seen.earlier_precision) @ shift * 0.5
                exponent += seen.log_density + shift.dot(held)
            mean = covariance @ pull
            return mean, exponent + mean.dot(pull) / 2

        row, other = row_at(time), other_at(time)
        covariance = others_covariance = Matrix.symmetric(*later.covariance)
        odds: Any = 1.0
        if other.sharpness is not None:
            others_covariance = other.covariance(later.precision)
            odds = jnp.sqrt(others_covariance.determinant / covariance.determinant)
            odds *= jnp.where(row.depth > 0, other.sharpness / row.sharpness, 1)
        (mean, exponent), (others_mean, others_exponent) = outcome(row, covariance), outcome(other, others_covariance)
        taken = odds * jnp.exp(others_exponent - exponent) > chosen(last_state, bars)
        mean, state = chosen(taken, [(mean, row.state), (others_mean, other.state)])
        if other.sharpness is not None:
            covariance = chosen(taken, [covariance, others_covariance])
        new = mean + covariance.cholesky() @ normals
        return (new, row.step + new - shift, state), (new, taken)

    shape = bars[0].shape
    zero = jnp.zeros(shape[1:])
    rows = jnp.arange(shape[0]), eliminate(row_at, shape), normals, list(bars)
    return jax.lax.scan(step, (Vector(zero, zero), Vector(zero, zero), zero), rows)[1]
