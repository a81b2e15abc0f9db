"""Update the movement parameters given the path and its states, of which they need only a few sums.

Coordinates are (coordinate, fit, member, chain); where the members share them, that axis has length 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..plane import Matrix
from ..process import MovementPriors, Walk, Weights
from ..steps import Steps
from ..tracks import MULTIPLIERS

LONGEST_STEP = 0.62
"""In posterior SDs. The trajectory then ends across the mode from its start, which halves the autocorrelation."""
_LEAPFROGS = 4
_LARGEST_RHO_LOGIT = 20.0  # beyond it, Σ is singular to rounding
_SD_STEP = 1.7  # of the log of the population's SD, when there is one animal
_TINY = 1e-300

Likelihood = Callable[[jax.Array], jax.Array]


class StateSums(NamedTuple):
    """Sufficient statistics: sums over the steps taken in one state. Squares carry the steps' weights."""

    count: Any
    squares: tuple[Any, Any, Any]
    lagged: Matrix
    """step × previous stepᵀ"""
    previous: tuple[Any, Any, Any]
    """previous step × previous stepᵀ"""
    after: tuple[Any, ...]
    """The number that follow each state"""


class Sums(NamedTuple):
    states: list[StateSums]
    knots: Any
    detour_squares: Any
    """Both are None unless roaming"""


def terms_of_sums(count: int, steps: Steps, states: Any, before: Any, weights: Weights | None) -> Sums:
    """For `count` states, given each step's, and that of the step before."""

    def in_state(own: Any) -> StateSums:
        share = own * 1.0 if weights is None else own * weights.step * steps.shrink
        return StateSums(
            own & (steps.depth > 0),
            (steps.step.outer(steps.step) * share).upper,
            steps.step.outer(steps.previous) * share,
            (steps.previous.outer(steps.previous) * share).upper,
            tuple(own & (before == state) & (steps.depth > 1) for state in range(count)),
        )

    of_detours = (
        (None, None) if weights is None else (steps.knots, steps.detour_squares * steps.shrink * weights.wander)
    )
    return Sums([in_state(states == state) for state in range(count)], *of_detours)


class Population(NamedTuple):
    """The mean and SD of the animals' coordinates. The SD's sign means nothing."""

    mean: jax.Array
    sd: jax.Array

    def log_density(self, coordinates: jax.Array) -> jax.Array:
        """Of each animal's deviations, in units of the SD."""
        return -(((coordinates - self.mean) / self.sd) ** 2).sum(0) / 2


class Draw(NamedTuple):
    """The parameters of every chain. Those that the model lacks are None."""

    coordinates: Any
    """(coordinate, fit, member, chain); the member axis has length 1 unless the model is hierarchical"""
    population: Population | None
    psi: Any
    """(multiplier, fit, member, chain)"""

    def named(self, walk: Walk) -> dict[str, Any]:
        """The model's sites, each (fit, member, chain). Any further axes of the arrays must follow those."""
        sites = walk.parameters_at(self.coordinates)
        if self.population is not None:
            means = walk.parameters_at(self.population.mean)
            for (name, mean), sd in zip(means.items(), self.population.sd, strict=True):
                sites |= {f"population_{name}": mean, f"variation_{name}": abs(sd)}
        return sites | dict(zip(MULTIPLIERS, () if self.psi is None else self.psi, strict=False))


def _log_beta(logit: jax.Array, a: Any, b: Any) -> jax.Array:
    """The log density of the logit of a beta variate."""
    return a * logit - (a + b) * _softplus(logit)


@jax.custom_jvp
def _softplus(value: jax.Array) -> jax.Array:
    return jnp.log(1 + jnp.exp(value))


_softplus.defjvps(lambda tangent, _, value: tangent / (1 + jnp.exp(-value)))


@dataclass(frozen=True)
class CoordinatePrior:
    """Of an animal's coordinates or, in a hierarchical model, of the typical animal's."""

    walk: Walk
    priors: MovementPriors
    log_step: Any
    """(fit, 1, 1) the centre for log σ"""

    def of_multipliers(self, psi: jax.Array) -> jax.Array:
        """The log density of log ψ."""
        return jnp.where(psi > self.priors.psi_floor, -((jnp.log(psi) / self.priors.log_psi_sd) ** 2) / 2, -jnp.inf)

    def log_density(self, coordinates: jax.Array) -> jax.Array:
        """For each coordinate, up to a constant."""
        a, b = _by_coordinate(self.walk.beta_shapes(self.priors))
        means, sds = _by_coordinate(self.walk.normal_priors(self.priors))
        means = means + self.log_step * _by_coordinate(np.arange(len(means)) < 2)
        normal = -(((coordinates[len(a) :] - means) / sds) ** 2) / 2
        return jnp.concatenate([_log_beta(coordinates[: len(a)], a, b), normal])

    @property
    def information(self) -> np.ndarray:
        a, b = self.walk.beta_shapes(self.priors)
        return _by_coordinate(np.append(a * b / (a + b + 1), self.walk.normal_priors(self.priors)[1] ** -2))

    @property
    def variation(self) -> np.ndarray:
        """The scale of the half-normal prior of the SD among animals."""
        return _by_coordinate(self.priors.variation_scale * self.walk.units)


def _by_coordinate(values: np.ndarray) -> np.ndarray:
    return values[..., None, None, None]


def _scatter(part: StateSums, turn: Matrix) -> Matrix:
    """A matrix whose symmetric part is the sum of the state's squared residuals, given its γT."""
    return Matrix.symmetric(*part.squares) + (turn @ Matrix.symmetric(*part.previous) - part.lagged * 2) @ turn.T


def _sticks(sums: Sequence[StateSums]) -> dict[str, tuple[Any, Any]]:
    """For each α, the number of switches that it won, and that it left to the later states."""
    return {
        f"alpha{start + 1}{end + 1}": (sums[end].after[start], sum(part.after[start] for part in sums[end + 1 :]))
        for start in range(len(sums))
        for end in range(len(sums) - 1)
    }


def log_likelihood(walk: Walk, coordinates: jax.Array, sums: Sums) -> jax.Array:
    """Of the path, its detours and its states, up to a constant, where the covariates are 0."""
    process, named = walk.process_at(coordinates), dict(zip(walk.names, coordinates, strict=True))
    density = sum(_log_beta(named[name], *counts) for name, counts in _sticks(sums.states).items())
    for state, part in enumerate(sums.states):
        squares = Matrix.symmetric(*process.precision).inner(_scatter(part, process.turn(state)))
        if process.sizes is not None:
            squares = squares / process.sizes[state] ** 2 + 4 * part.count * jnp.log(process.sizes[state])
        density -= squares / 2
    if walk.roaming:
        density -= sums.detour_squares / process.wandering / 2
    density += process.log_scale(sum(part.count for part in sums.states), sums.knots)
    return jnp.where(is_sound(walk, coordinates), density, -jnp.inf)


def is_sound(walk: Walk, coordinates: jax.Array) -> jax.Array:
    return abs(coordinates[walk.names.index("rho")]) < _LARGEST_RHO_LOGIT


def sheared(walk: Walk, coordinates: jax.Array, sign: int) -> jax.Array:
    """From `wander` to the diffusion that it gives with σ, or with sign -1 back. The detours pin only that down."""
    if not walk.roaming:
        return coordinates
    along = _by_coordinate(np.array(walk.names) == "wander")
    return coordinates + sign * along * coordinates[walk.log_sigma].mean(0)


def information(walk: Walk, all_sums: Sums) -> jax.Array:
    """Roughly the log likelihood's curvature in each `sheared` coordinate, at the least-squares estimates."""
    sums = all_sums.states

    def least_squares(part: StateSums) -> Matrix:
        along, across = part.lagged.xx + part.lagged.yy, part.lagged.yx - part.lagged.xy
        xx, _, yy = part.previous
        return Matrix.rotation(along, across) * (1 / (xx + yy + _TINY))

    def of_logit(won: Any, lost: Any) -> Any:
        return (won + 0.5) * (lost + 0.5) / (won + lost + 1)

    turns, count = [least_squares(part) for part in sums], sum(part.count for part in sums)
    scatters = [_scatter(part, turn) for part, turn in zip(sums, turns, strict=True)]
    noises: list[Any] = [1.0] * len(sums)
    if walk.roaming:
        traces = [each.xx + each.yy for each in scatters]
        noises = [(trace + sum(traces) / count) / (part.count + 1) for trace, part in zip(traces, sums, strict=True)]
    scatter = jax.tree.map(lambda *parts: sum(map(jnp.divide, parts, noises, strict=True)), *scatters)
    covariance = (scatter + scatter.T) * (0.5 / count)
    precision = covariance.inverse()

    curvature: dict[str, Any] = {"gamma1": 0.0}
    for state, (part, turn, noise) in enumerate(zip(sums, turns, noises, strict=True), 1):
        xx, xy, yy = part.previous
        # The curvatures in γ and across it, for θ near 0 or π.
        along = precision.inner(Matrix.symmetric(xx, xy, yy)) / noise + 1
        across = precision.inner(Matrix.symmetric(yy, -xy, xx)) / noise
        # An estimate near a bound is moved a standard error inside, where most of the posterior lies.
        error = along**-0.5
        if state == 1:
            gamma = first = jnp.clip(jnp.sqrt(turn.determinant), jnp.minimum(error, 0.5), jnp.maximum(1 - error, 0.5))
        else:
            gamma = jnp.minimum(jnp.sqrt(turn.determinant + error**2), first)
            ratio = jnp.minimum(gamma / first, jnp.maximum(1 - error / first, 0.5))
            slope = first * (1 - ratio**2) / 2 if walk.roaming else gamma * (1 - ratio)
            curvature[f"gamma{state}"] = along * slope**2
        curvature["gamma1"] += along * (gamma * (1 - first)) ** 2
        curvature[f"theta{state}"] = across * (gamma * np.pi / 2) ** 2

    curvature |= {name: of_logit(*counts) for name, counts in _sticks(sums).items()}
    for (start, end), names in zip(permutations(range(len(sums)), 2), walk.slopes, strict=True):
        won = sums[end].after[start]
        curvature |= dict.fromkeys(names, of_logit(won, sum(part.after[start] for part in sums) - won))
    inflation = covariance.xx * precision.xx  # 1 / (1 - ρ²)
    curvature |= dict.fromkeys(("sigma_x", "sigma_y"), count * (1 + inflation))
    curvature["rho"] = count * (2 - 1 / inflation) / 4
    if walk.roaming:
        curvature["wander"] = 4 * all_sums.knots
    for state in range(1, len(sums) if walk.roaming else 0):
        # A size near its least hardly changes with its logit.
        size = jnp.sqrt(noises[state] / noises[state - 1])
        slope = jnp.maximum(1 - walk.bounded[f"size{state + 1}"].low / size, (sums[state].count + 1) ** -0.5)
        curvature[f"size{state + 1}"] = 3 * sum(part.count for part in sums[state:]) * slope**2
    return jnp.stack([curvature[name] for name in walk.names])


def accept(key: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis decision. A ratio that is not a number is refused."""
    return jax.random.uniform(key, log_ratio.shape) < jnp.exp(log_ratio)


def hamiltonian_move(
    key: jax.Array, log_density: Likelihood, position: jax.Array, mass: jax.Array, size: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A short Hamiltonian trajectory over the leading axis, in each lane. Also gives whether it was accepted."""
    momentum_key, size_key, accept_key = jax.random.split(key, 3)
    # A few much shorter steps let a lane leave any place where the usual ones are unstable.
    jitter = jnp.minimum(jax.random.uniform(size_key, size.shape, jnp.float32) * 8, 1)
    stride = size * jitter / jnp.sqrt(mass)
    momentum = jax.random.normal(momentum_key, position.shape, jnp.float32).astype(float)

    def leapfrog(_: Any, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        halfway = state[0] + stride * state[1] / 2
        momentum = state[1] + stride * jax.grad(lambda at: log_density(at).sum())(halfway)
        return halfway + stride * momentum / 2, momentum

    proposal, last_momentum = jax.lax.fori_loop(0, _LEAPFROGS, leapfrog, (position, momentum))
    before, after = jax.lax.map(log_density, jnp.stack([position, proposal]))
    accepted = accept(accept_key, after - before + (momentum**2 - last_momentum**2).sum(0) / 2)
    return jnp.where(accepted, proposal, position), accepted


def draw_population(
    key: jax.Array, population: Population, coordinates: jax.Array, prior: CoordinatePrior
) -> Population:
    """The population given its animals."""
    mean_key, accept_mean_key, sd_key, accept_sd_key = jax.random.split(key, 4)
    members = coordinates.shape[2]
    mean, sd = population
    proposal = coordinates.mean(2, keepdims=True) + sd / np.sqrt(members) * jax.random.normal(mean_key, mean.shape)
    log_ratio = prior.log_density(proposal) - prior.log_density(mean)
    mean = jnp.where(accept(accept_mean_key, log_ratio), proposal, mean)

    squares = ((coordinates - mean) ** 2).sum(2, keepdims=True)
    log_factor = _SD_STEP / np.sqrt(members) * jax.random.normal(sd_key, sd.shape)
    proposal = sd * jnp.exp(log_factor)
    log_ratio = (1 - members) * log_factor - squares * (proposal**-2 - sd**-2) / 2
    log_ratio -= (proposal**2 - sd**2) / (2 * prior.variation**2)
    return Population(mean, jnp.where(accept(accept_sd_key, log_ratio), proposal, sd))


def move_population(
    key: jax.Array,
    population: Population,
    coordinates: jax.Array,
    likelihood: Likelihood,
    each: jax.Array,
    prior: CoordinatePrior,
    size: jax.Array,
) -> tuple[Population, jax.Array, jax.Array]:
    """Move the population together with its animals, whose standardised deviations stay as they are.

    This mixes where `draw_population` does not: when the animals are much alike. `each` is their `information`.
    """
    deviates = (coordinates - population.mean) / population.sd
    scale = prior.variation

    def population_at(position: jax.Array) -> Population:
        mean, sd = jnp.split(position, 2)
        return Population(sheared(prior.walk, mean, -1), sd)

    def log_density(position: jax.Array) -> jax.Array:
        mean, sd = population_at(position)
        log_prior = prior.log_density(mean) - (sd / scale) ** 2 / 2
        return log_prior.sum(0) + likelihood(mean + sd * deviates).sum(1, keepdims=True)

    of_spread = each
    if prior.walk.roaming:  # the spread of σ is not sheared
        of_spread += (
            _by_coordinate(np.isin(prior.walk.names, ["sigma_x", "sigma_y"])) * each[prior.walk.log_sigma.stop] / 2
        )
    masses = (
        each.sum(2, keepdims=True) + prior.information,
        (of_spread * deviates**2).sum(2, keepdims=True) + scale**-2,
    )
    start = jnp.concatenate([sheared(prior.walk, population.mean, 1), population.sd])
    position, accepted = hamiltonian_move(key, log_density, start, jnp.concatenate(masses), size)
    population = population_at(position)
    return population, population.mean + population.sd * deviates, accepted
