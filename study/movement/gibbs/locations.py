"""Draw a whole path from its Gaussian conditional, whose precision is block-pentadiagonal. Time is the leading axis.

A banded Cholesky factorisation eliminates the locations from last to first, and they are then drawn from first to
last. The unknown is the shift from the current path, so distance from the origin costs no accuracy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from ..process import Process

_IDENTITY = Matrix(1.0, 0.0, 0.0, 1.0)


class PathRow(NamedTuple):
    """One time step: its state, the current path's step to it and the step before, and the fixes that fall in it."""

    process: Process
    depth: Any
    """As in `Layout`"""
    transient: Any
    step: Vector
    previous: Vector
    fixed: Matrix
    """The fixes' precision for this location"""
    pull: Vector
    """The gradient of the fixes' log density at this location"""
    linked: Matrix | None = None
    """The fixes' precision between this location and the one before"""

    @property
    def precision(self) -> Matrix:
        return Matrix.symmetric(*self.process.precision) * (self.depth > 0)

    def turn(self, transient: Any) -> Matrix:
        return self.process.turn(transient) * (self.depth > 1)


class Elimination(NamedTuple):
    """What the fixes and later steps say about a location's shift, with the later locations integrated out."""

    covariance: tuple[Any, Any, Any]
    """Given the locations before"""
    link: Matrix
    """The precision between the location before and this one"""
    pull: Vector
    log_volume: Any
    """What integrating this location out adds to the log density of the current path, up to a constant"""


def eliminate(row_at: Callable[[Any], PathRow], shape: tuple[int, ...]) -> Elimination:
    """Integrate out each location in turn, from the last."""

    def step(later: tuple[Any, ...], time: jax.Array) -> tuple[tuple[Any, ...], Elimination]:
        own, link, next_own, pull, next_pull = later
        row = row_at(time)
        link, pull = link if row.linked is None else link + row.linked, pull + row.pull
        covariance = Matrix.symmetric(*(Matrix.symmetric(*own) + row.fixed + row.precision).upper).inverse()

        turn = row.turn(row.transient > 0)
        carried = (_IDENTITY + turn).T
        force = row.precision @ (row.step - turn @ row.previous)
        back1, back2 = carried @ row.precision, turn.T @ row.precision
        whole_link, whole_pull = link - back1, pull - force
        gain1, gain2 = whole_link @ covariance, back2 @ covariance
        earlier = (
            (Matrix.symmetric(*next_own) + back1 @ carried.T - gain1 @ whole_link.T).upper,
            (back2 @ carried.T + gain2 @ whole_link.T) * -1.0,
            (back2 @ turn - gain2 @ back2.T).upper,
            next_pull + carried @ force - gain1 @ whole_pull,
            (turn.T @ force + gain2 @ whole_pull) * -1.0,
        )
        log_volume = (whole_pull.dot(covariance @ whole_pull) + jnp.log(covariance.determinant)) / 2
        return earlier, Elimination(covariance.upper, link, pull, log_volume)

    zero = jnp.zeros(shape[1:])
    nothing = (zero,) * 3, Matrix(zero, zero, zero, zero), (zero,) * 3, Vector(zero, zero), Vector(zero, zero)
    return jax.lax.scan(step, nothing, jnp.arange(shape[0]), reverse=True)[1]


def draw_shift(
    row_at: Callable[[Any], PathRow], eliminated: Elimination, normals: Vector, uniforms: jax.Array
) -> Vector:
    """The shift of the path that these random numbers give.

    Before each location is drawn, its state may flip, by a Metropolis move with this and all later locations
    integrated out. Where fixes are sparse, the path and its states would otherwise hold each other in place.
    """

    def step(before: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[tuple[Any, ...], Vector]:
        shift, last_step, was_transient = before
        time, eliminated, noise, uniform = now
        row, following = row_at(time), row_at((time + 1) % len(uniforms))
        covariance, pull = Matrix.symmetric(*eliminated.covariance), eliminated.pull - eliminated.link.T @ shift

        def outcome(transient: bool) -> tuple[Vector, Any]:
            """The mean shift in this state, and the log of the state's likelihood."""
            expected = shift + row.turn(transient) @ last_step - row.step
            drive = row.precision @ expected
            mean = covariance @ (drive + pull)
            return mean, (mean.dot(drive + pull) - expected.dot(drive)) / 2

        (if_transient, for_transient), (if_search, for_search) = outcome(True), outcome(False)
        entering = jnp.where(was_transient > 0, *row.process.entering(row.depth > 1))
        leaving = [jnp.where(following.transient > 0, p, 1 - p) for p in row.process.entering(following.depth > 1)]
        odds = entering * leaving[0] * jnp.exp(for_transient - for_search) / ((1 - entering) * leaving[1])
        transient = jnp.where(row.transient > 0, ~(uniform * odds < 1), uniform < odds).astype(odds.dtype)
        new = jax.tree.map(lambda one, other: jnp.where(transient > 0, one, other), if_transient, if_search) + noise
        return (new, row.step + new - shift, transient), new

    noise = Matrix.symmetric(*eliminated.covariance).cholesky() @ normals
    zero = jnp.zeros(uniforms.shape[1:])
    rows = jnp.arange(len(uniforms)), eliminated, noise, uniforms
    return jax.lax.scan(step, (Vector(zero, zero), Vector(zero, zero), zero), rows)[1]
