"""Update the movement parameters given the path and its states, of which they need only a few sums.

Coordinates are (coordinate, fit, member, chain); where the members share them, that axis has length 1.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..plane import Matrix, Vector
from ..process import BOUNDED, LOG_SIGMA, VARIATION_UNITS, MovementPriors, process_at

LONGEST_STEP = 0.62
"""In posterior SDs. The trajectory then ends across the mode from its start, which halves the autocorrelation."""
_LEAPFROGS = 4
_LARGEST_RHO_LOGIT = 20.0  # beyond it, Σ is singular to rounding
_SD_STEP = 1.7  # of the log of the population's SD, when there is one animal
_TINY = 1e-300
_UNITS = VARIATION_UNITS[:, None, None, None]


class StateSums(NamedTuple):
    """Sums over the steps taken in one state."""

    lagged: Matrix
    """step × previous stepᵀ"""
    previous: tuple[Any, Any, Any]
    """previous step × previous stepᵀ"""
    from_transient: Any
    from_search: Any


class Sums(NamedTuple):
    """Sufficient statistics."""

    count: Any
    squares: tuple[Any, Any, Any]
    transient: StateSums
    search: StateSums

    @classmethod
    def terms(cls, depth: Any, step: Vector, previous: Vector, transient: Any, was_transient: Any) -> Sums:
        def in_state(chosen: Any) -> StateSums:
            lagged, squares = step.outer(previous) * chosen, (previous.outer(previous) * chosen).upper
            return StateSums(lagged, squares, chosen * was_transient, chosen * (1 - was_transient))

        continues = depth > 1
        return cls(
            depth > 0, step.outer(step).upper, in_state(transient * continues), in_state((1 - transient) * continues)
        )


class Population(NamedTuple):
    """The mean and SD of the animals' coordinates. The SD's sign means nothing."""

    mean: jax.Array
    sd: jax.Array


def _log_beta(logit: jax.Array, a: Any, b: Any) -> jax.Array:
    """The log density of the logit of a beta variate."""
    return a * logit - (a + b) * _softplus(logit)


@jax.custom_jvp
def _softplus(value: jax.Array) -> jax.Array:
    return jnp.log(1 + jnp.exp(value))


_softplus.defjvps(lambda tangent, _, value: tangent / (1 + jnp.exp(-value)))


def log_prior(coordinates: jax.Array, priors: MovementPriors, log_step: jax.Array) -> jax.Array:
    """For each coordinate, up to a constant."""
    a, b = priors.beta_shapes[..., None, None, None]
    normal = -(((coordinates[LOG_SIGMA] - log_step) / priors.log_sigma_sd) ** 2) / 2
    return jnp.concatenate([_log_beta(coordinates[BOUNDED], a, b), normal])


def prior_information(priors: MovementPriors) -> np.ndarray:
    a, b = priors.beta_shapes
    return np.append(a * b / (a + b + 1), [priors.log_sigma_sd**-2] * 2)[:, None, None, None]


def _scatter(sums: Sums, turns: Sequence[Matrix]) -> Matrix:
    """A matrix whose symmetric part is the sum of the squared residuals, given each state's γT."""
    scatter = Matrix.symmetric(*sums.squares)
    for turn, part in zip(turns, (sums.transient, sums.search), strict=True):
        scatter += (turn @ Matrix.symmetric(*part.previous) - part.lagged * 2) @ turn.T
    return scatter


def log_likelihood(coordinates: jax.Array, sums: Sums) -> jax.Array:
    """Of the path and its states, up to a constant."""
    process = process_at(coordinates)
    *_, alpha11, alpha21, rho, log_sigma_x, log_sigma_y = coordinates
    density = (
        _log_beta(alpha11, sums.transient.from_transient, sums.search.from_transient)
        + _log_beta(alpha21, sums.transient.from_search, sums.search.from_search)
        - sums.count * (log_sigma_x + log_sigma_y + _log_beta(rho, 0.5, 0.5))
        - Matrix.symmetric(*process.precision).inner(_scatter(sums, [process.turn(True), process.turn(False)])) / 2
    )
    return jnp.where(abs(rho) < _LARGEST_RHO_LOGIT, density, -jnp.inf)


def information(sums: Sums) -> jax.Array:
    """Roughly the log likelihood's curvature in each coordinate, at the least-squares estimates."""

    def least_squares(part: StateSums) -> Matrix:
        along, across = part.lagged.xx + part.lagged.yy, part.lagged.yx - part.lagged.xy
        xx, _, yy = part.previous
        return Matrix.rotation(along, across) * (1 / (xx + yy + _TINY))

    def sharpness(part: StateSums) -> tuple[Any, Any]:
        """The curvatures in γ and across it, for θ near 0 or π."""
        xx, xy, yy = part.previous
        return precision.inner(Matrix.symmetric(xx, xy, yy)) + 1, precision.inner(Matrix.symmetric(yy, -xy, xx))

    def switching(to_transient: Any, to_search: Any) -> Any:
        return (to_transient + 0.5) * (to_search + 0.5) / (to_transient + to_search + 1)

    turn1, turn2 = least_squares(sums.transient), least_squares(sums.search)
    scatter = _scatter(sums, [turn1, turn2])
    covariance = (scatter + scatter.T) * (0.5 / sums.count)
    precision = covariance.inverse()
    (sharp1, across1), (sharp2, across2) = sharpness(sums.transient), sharpness(sums.search)
    # An estimate near a bound is moved a standard error inside, where most of the posterior lies.
    gamma1 = jnp.clip(jnp.sqrt(turn1.determinant), jnp.minimum(sharp1**-0.5, 0.5), jnp.maximum(1 - sharp1**-0.5, 0.5))
    gamma2 = jnp.minimum(jnp.sqrt(turn2.determinant + 1 / sharp2), gamma1)
    ratio = jnp.minimum(gamma2 / gamma1, jnp.maximum(1 - sharp2**-0.5 / gamma1, 0.5))
    inflation = covariance.xx * precision.xx  # 1 / (1 - ρ²)
    return jnp.stack(
        [
            (sharp1 * gamma1**2 + sharp2 * gamma2**2) * (1 - gamma1) ** 2,
            sharp2 * (gamma2 * (1 - ratio)) ** 2,
            across1 * (gamma1 * np.pi / 2) ** 2,
            across2 * (gamma2 * np.pi / 2) ** 2,
            switching(sums.transient.from_transient, sums.search.from_transient),
            switching(sums.transient.from_search, sums.search.from_search),
            sums.count * (2 - 1 / inflation) / 4,
            *[sums.count * (1 + inflation)] * 2,
        ]
    )


def accept(key: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis decision. A ratio that is not a number is refused."""
    return jax.random.uniform(key, log_ratio.shape) < jnp.exp(log_ratio)


def hamiltonian_move(
    key: jax.Array, log_density: Callable[[jax.Array], jax.Array], position: jax.Array, mass: jax.Array, size: jax.Array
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
    key: jax.Array, population: Population, coordinates: jax.Array, priors: MovementPriors, log_step: jax.Array
) -> Population:
    """The population given its animals."""
    mean_key, accept_mean_key, sd_key, accept_sd_key = jax.random.split(key, 4)
    members = coordinates.shape[2]
    mean, sd = population
    proposal = coordinates.mean(2, keepdims=True) + sd / np.sqrt(members) * jax.random.normal(mean_key, mean.shape)
    log_ratio = log_prior(proposal, priors, log_step) - log_prior(mean, priors, log_step)
    mean = jnp.where(accept(accept_mean_key, log_ratio), proposal, mean)

    squares = ((coordinates - mean) ** 2).sum(2, keepdims=True)
    log_factor = _SD_STEP / np.sqrt(members) * jax.random.normal(sd_key, sd.shape)
    proposal = sd * jnp.exp(log_factor)
    log_ratio = (1 - members) * log_factor - squares * (proposal**-2 - sd**-2) / 2
    log_ratio -= (proposal**2 - sd**2) / (2 * (priors.variation_scale * _UNITS) ** 2)
    return Population(mean, jnp.where(accept(accept_sd_key, log_ratio), proposal, sd))


def move_population(
    key: jax.Array,
    population: Population,
    coordinates: jax.Array,
    sums: Sums,
    priors: MovementPriors,
    log_step: jax.Array,
    size: jax.Array,
) -> tuple[Population, jax.Array, jax.Array]:
    """Move the population together with its animals, whose standardised deviations stay as they are.

    This mixes where `draw_population` does not: when the animals are much alike.
    """
    deviates = (coordinates - population.mean) / population.sd
    scale = priors.variation_scale * _UNITS

    def log_density(position: jax.Array) -> jax.Array:
        mean, sd = jnp.split(position, 2)
        prior = log_prior(mean, priors, log_step) - (sd / scale) ** 2 / 2
        return prior.sum(0) + log_likelihood(mean + sd * deviates, sums).sum(1, keepdims=True)

    each = information(sums)
    masses = (
        each.sum(2, keepdims=True) + prior_information(priors),
        (each * deviates**2).sum(2, keepdims=True) + scale**-2,
    )
    position, accepted = hamiltonian_move(key, log_density, jnp.concatenate(population), jnp.concatenate(masses), size)
    population = Population(*jnp.split(position, 2))
    return population, population.mean + population.sd * deviates, accepted
