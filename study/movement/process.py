"""The movement parameters, their priors, and the switching random walk that they define (equations 1 to 5).

The parameters have unbounded coordinates, stacked on a leading axis: the logits of the bounded ones within their
ranges, the logs of the positive ones, and the slopes of any covariates. Animals vary normally in these coordinates.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError
from ..io.arguments import Positive, Range
from .plane import Matrix, Vector

# Unchecked, the last state shrinks to fit the spells in which an animal lies still, and takes no other part.
LEAST_SEARCH, LEAST_REST = 0.2, 0.1
_Tails = Annotated[float, Range(at_least=2, at_most=1000)]


class Weights(NamedTuple):
    """A roaming step has two, each Gamma(ν/2, ν/2). They divide the variance of its noise, and of its detours."""

    step: Any
    wander: Any


@dataclass(frozen=True, kw_only=True)
class MovementPriors:
    """The shapes of the bounded parameters' beta priors, and the scales of the others' priors."""

    gamma1_a: Positive = 2.0
    gamma1_b: Positive = 1.5
    ratio_a: Positive = 1.0
    ratio_b: Positive = 1.0
    theta1_shape: Positive = 20.0
    theta2_shape: Positive = 10.0
    alpha11_a: Positive = 1.0
    alpha11_b: Positive = 1.0
    alpha21_a: Positive = 1.0
    alpha21_b: Positive = 1.0
    rho_shape: Positive = 1.0
    log_sigma_sd: Positive = 1.5
    log_psi_sd: Positive = 1.5
    variation_scale: Positive = 1.0

    @property
    def psi_floor(self) -> float:
        """Far out in ψ's prior; a tag that repeats its positions would drive it to zero."""
        return 1e-4

    @property
    def tails(self) -> Weights | None:
        """The degrees of freedom of the weights."""
        return None


@dataclass(frozen=True, kw_only=True)
class RoamingPriors(MovementPriors):
    """States are expected to last: one that came and went at every step would only describe the noise."""

    ratio_a: Positive = 2.0
    ratio_b: Positive = 2.0
    theta2_shape: Positive = 20.0
    alpha11_a: Positive = 9.0
    alpha21_b: Positive = 9.0
    size2_a: Positive = 1.5
    size2_b: Positive = 3.0
    size3_a: Positive = 1.5
    size3_b: Positive = 4.0
    wander_median: Positive = 0.7
    log_wander_sd: Positive = 0.5
    least_psi: Annotated[float, Range(at_least=1e-4, at_most=0.5)] = 0.1
    slope_sd: Positive = 1.0
    step_df: _Tails = 8.0
    wander_df: _Tails = 3.0

    @property
    def psi_floor(self) -> float:
        """The errors of fixes close in time are alike, so dense fixes seem far more accurate than they are."""
        return self.least_psi

    @property
    def tails(self) -> Weights:
        return Weights(self.step_df, self.wander_df)


class Bounded(NamedTuple):
    """A parameter with a beta prior on a range."""

    low: float
    high: float
    shapes: tuple[tuple[str, ...], tuple[str, ...]]
    """The priors whose sums are the beta's two shapes"""
    unit: float
    """The SD among animals of its coordinate when `variation` is 1"""
    start: float
    """A plausible coordinate"""


def _bounded(low: float, high: float, prior: str, unit: float, start: float) -> Bounded:
    a, b = (prior, prior) if prior.endswith("shape") else (f"{prior}_a", f"{prior}_b")
    return Bounded(low, high, ((a,), (b,)), unit, start)


class Process(NamedTuple):
    """The parameters in the form that the recursions use. States count from 0, and index the tuples."""

    turns: tuple[Vector, ...]
    """γ (cos θ, sin θ)"""
    switching: tuple[tuple[Any, ...], ...]
    """The chance of going from one state to another, where the covariates are 0"""
    precision: tuple[Any, Any, Any]
    """The upper triangle of Σ⁻¹"""
    sizes: tuple[Any, ...] | None = None
    """Of each state's noise, relative to the first's"""
    wandering: Any = None
    """The variance that Brownian motion gains in a step of weight 1"""
    slopes: tuple[Any, ...] = ()
    """For each ordered pair of states, one for each covariate"""

    def turn(self, state: Any) -> Matrix:
        """γT of the given state."""
        turn = chosen(state, self.turns)
        return Matrix.rotation(turn.x, turn.y)

    def tilts(self, covariates: Sequence[Any]) -> list[list[Any]]:
        """What the covariates add to the log odds of going from one state to another, against staying."""
        states = range(len(self.turns))
        tilts: list[list[Any]] = [[0.0 for _ in states] for _ in states]
        for (start, end), slopes in zip(permutations(states, 2), self.slopes, strict=False):
            tilts[start][end] = sum(slope * value for slope, value in zip(slopes, covariates, strict=True))
        return tilts

    def transitions(self, continues: Any, covariates: Sequence[Any] = ()) -> list[list[Any]]:
        """The chance of each state after each; all alike where no step `continues` another."""
        rows: Any = self.switching
        if covariates:
            odds = jax.tree.map(lambda p, tilt: p * jnp.exp(tilt), list(map(list, rows)), self.tilts(covariates))
            rows = [[each / sum(row) for each in row] for row in odds]
        return [[jnp.where(continues, chance, 1 / len(rows)) for chance in row] for row in rows]

    def squares(self, state: Any, step: Vector, previous: Vector) -> Any:
        """The squared length of a step's noise in the given state, in units of Σ."""
        residual = step - self.turn(state) @ previous
        return residual.dot(Matrix.symmetric(*self.precision) @ residual)

    def log_scale(self, steps: Any, knots: Any) -> Any:
        """What Σ puts before the exponential in the density of so many steps and knots (see `Steps`)."""
        of_steps = steps * jnp.log(Matrix.symmetric(*self.precision).determinant) / 2
        return of_steps if self.wandering is None else of_steps - knots * jnp.log(self.wandering)


def chosen(state: Any, options: Sequence[Any]) -> Any:
    """Each element from the option of its state. Options may be trees of arrays."""
    if isinstance(state, int):
        return options[state]
    result = options[-1]
    for index, option in enumerate(options[:-1]):
        result = jax.tree.map(lambda own, other, index=index: jnp.where(state == index, own, other), option, result)
    return result


@dataclass(frozen=True)
class Walk:
    """Which parameters a model has. The defaults give the paper's nine.

    When `roaming`, states differ in the size of their noise, which has heavy tails, and animals move within a step.
    The later states' γ then has a sign and their θ lies about 0, since a θ about π has a mode on either side.
    """

    states: int = 2
    roaming: bool = False
    terms: int = 0
    """The number of covariates of switching"""

    @cached_property
    def bounded(self) -> dict[str, Bounded]:
        """Each range is a share of the parameter that `_whole` gives."""
        later, signed = range(2, self.states + 1), self.roaming
        table = {"gamma1": _bounded(0, 1, "gamma1", 1, 1)}
        table |= {f"gamma{k}": _bounded(-signed, 1, "ratio", 1, 0 if signed else -1) for k in later}
        table["theta1"] = _bounded(-np.pi, np.pi, "theta1_shape", 0.1, 0)
        low = -np.pi * signed
        table |= {
            f"theta{k}": _bounded(low, low + 2 * np.pi, "theta2_shape", 0.1 if signed else 0.25, 0) for k in later
        }
        for start in range(1, self.states + 1):
            stay, leave = ("alpha11_a", "alpha11_b") if start == 1 else ("alpha21_b", "alpha21_a")
            dirichlet = tuple(stay if end == start else leave for end in range(1, self.states + 1))
            for end in range(1, self.states):
                guess = 1.5 if end == start else -1.5 if end < start or start == self.states else 0
                table[f"alpha{start}{end}"] = Bounded(0, 1, (dirichlet[end - 1 : end], dirichlet[end:]), 1, guess)
        table["rho"] = _bounded(-1, 1, "rho_shape", 0.5, 0)
        if self.roaming:
            table["size2"] = _bounded(LEAST_SEARCH, 2, "size2", 0.5, -2)
            if self.states > 2:
                table["size3"] = _bounded(LEAST_REST, 1, "size3", 0.5, -1.2)
        return table

    @cached_property
    def slopes(self) -> list[list[str]]:
        pairs = permutations(range(1, self.states + 1), 2)
        return [[f"slope{start}{end}_{term + 1}" for term in range(self.terms)] for start, end in pairs]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.bounded, *self.positive, *(name for names in self.slopes for name in names))

    @property
    def positive(self) -> tuple[str, ...]:
        return ("sigma_x", "sigma_y", "wander")[: 2 + self.roaming]

    @property
    def log_sigma(self) -> slice:
        return slice(len(self.bounded), len(self.bounded) + 2)

    @property
    def units(self) -> np.ndarray:
        """The SD among animals of each coordinate when `variation` is 1."""
        return np.array([self.bounded[name].unit if name in self.bounded else 0.5 for name in self.names])

    @property
    def start(self) -> np.ndarray:
        """Plausible coordinates, with σ in units of the typical step."""
        others = [-0.5 * (name in self.positive) for name in self.unbounded]
        return np.array([*(each.start for each in self.bounded.values()), *others])

    def beta_shapes(self, priors: MovementPriors) -> np.ndarray:
        """(2, bounded coordinate)"""
        shapes = (each.shapes for each in self.bounded.values())
        return np.array([[sum(getattr(priors, name) for name in names) for names in both] for both in shapes]).T

    def normal_priors(self, priors: Any) -> np.ndarray:
        """(2, unbounded coordinate) means and SDs, with σ in units of the typical step."""
        rows = [(0, priors.log_sigma_sd)] * 2
        if self.roaming:
            rows += [(np.log(priors.wander_median), priors.log_wander_sd)]
            rows += [(0, priors.slope_sd)] * (len(self.unbounded) - len(rows))
        return np.array(rows).T

    @property
    def unbounded(self) -> tuple[str, ...]:
        return self.names[len(self.bounded) :]

    def parameters_at(self, coordinates: Any) -> dict[str, Any]:
        """The named parameters. NumPy in gives NumPy out."""
        exp = coordinates.__array_namespace__().exp
        named: dict[str, Any] = {}
        places = 1 / (1 + exp(-coordinates[: len(self.bounded)]))
        for (name, bounds), place in zip(self.bounded.items(), places, strict=True):
            named[name] = (bounds.low + (bounds.high - bounds.low) * place) * _whole(name, named)
        for name, value in zip(self.unbounded, coordinates[len(self.bounded) :], strict=True):
            named[name] = exp(value) if name in self.positive else value
        return named

    def coordinates_of(self, **named: Any) -> jax.Array:
        """The inverse of `parameters_at`."""
        bounded = self.bounded.items()
        places = [(named[name] / _whole(name, named) - each.low) / (each.high - each.low) for name, each in bounded]
        others = (jnp.log(named[name]) if name in self.positive else named[name] for name in self.unbounded)
        return jnp.array([*jax.scipy.special.logit(jnp.array(places)), *others])

    def require_within_bounds(self, named: Mapping[str, np.ndarray]) -> None:
        for name, bounds in self.bounded.items():
            low, high, whole = bounds.low, bounds.high, _whole(name, named)
            if not np.all((low * whole < named[name]) & (named[name] < high * whole)):
                ends = (f"{end * np.median(whole):.3g}" for end in (low, high))
                given = ", given the others; state those that bound it too" * (not isinstance(whole, int))
                raise InputError(f"{name} must lie between {' and '.join(ends)}{given}.")

    def process_at(self, coordinates: jax.Array) -> Process:
        named, states = self.parameters_at(coordinates), range(1, self.states + 1)
        angles = [named[f"theta{k}"] for k in states]
        turns = tuple(Vector(jnp.cos(a), jnp.sin(a)) * named[f"gamma{k}"] for k, a in zip(states, angles, strict=True))
        sigma_x, sigma_y = named["sigma_x"], named["sigma_y"]
        covariance = Matrix.symmetric(sigma_x**2, named["rho"] * sigma_x * sigma_y, sigma_y**2)
        switching = tuple(tuple(self._broken_stick(start, coordinates)) for start in states)
        slopes = tuple(tuple(named[name] for name in names) for names in self.slopes if names)
        process = Process(turns, switching, covariance.inverse().upper, slopes=slopes)
        if not self.roaming:
            return process
        sizes = jnp.ones_like(sigma_x), *(named[f"size{k}"] for k in states[1:])
        return process._replace(sizes=sizes, wandering=named["wander"] ** 2 * sigma_x * sigma_y)

    def _broken_stick(self, start: int, coordinates: jax.Array) -> Iterator[jax.Array]:
        """The chance of each state after this one. A small last chance would round to 0 if taken by difference."""
        left: Any = 1.0
        for end in range(1, self.states):
            against = jnp.exp(-coordinates[self.names.index(f"alpha{start}{end}")])
            yield left / (1 + against)
            left = left * against / (1 + against)
        yield left


def _whole(name: str, named: Mapping[str, Any]) -> Any:
    """What a bounded parameter's range is a share of. These orders name the states."""
    if name in ("gamma2", "gamma3"):
        return named["gamma1"]
    if name == "size3":
        return named["size2"]
    return 1 - named[f"{name[:-1]}1"] if name.startswith("alpha") and name.endswith("2") else 1


PAPER = Walk()
