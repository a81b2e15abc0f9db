"""Distributions of counts and amounts whose lognormal rate has an integral of its own."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import logsumexp
from numpyro.distributions import Distribution, constraints
from scipy.special import gammainc, gammaincc

from . import quadrature
from .events import count_events
from .quadrature import integrate_log_rate, interpolate, log_gamma, stage
from .responses import Response

POINTS = 7
"""Of the quadrature over an observation's own log rate, by default."""
_REACH, _KNOTS = 16.0, 257  # of each likelihood's table, in its own standard errors
LEAST_POWER, MOST_POWER = 1.05, 1.95
_TERMS, _GRID = 20, 96  # of the Tweedie series


class PoissonLogNormal(Distribution):
    """A Poisson count whose log rate is normal. One quadrature point is Laplace's approximation."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.nonnegative_integer
    pytree_aux_fields = ("points",)

    def __init__(self, loc: Any, scale: Any, points: int = POINTS) -> None:
        self.loc, self.scale, self.points = loc, scale, points
        super().__init__(jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale)), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rates, events = jax.random.split(key)
        noise = jax.random.normal(rates, (*sample_shape, *self.batch_shape))
        return count_events(events, jnp.exp(self.loc + self.scale * noise), self.refractory())

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.loc + self.scale**2 / 2)

    def refractory(self) -> Any:
        return None

    def log_prob(self, value: Any) -> jax.Array:
        return quadrature.poisson_lognormal(jnp.asarray(value, float), self.loc, self.scale, self.points)


class CountAndOutcome(Distribution):
    """The pair (count, outcome): a Poisson count of a lognormal rate, and a normal outcome linear in that rate.

    The count's mean is `exposure` × rate, and the outcome's is `level` + `slope` × rate.
    """

    arg_constraints: ClassVar = {
        **dict.fromkeys(["loc", "level", "slope"], constraints.real),
        **dict.fromkeys(["scale", "residual_sd", "exposure"], constraints.positive),
    }
    support = constraints.real_vector
    points = 20

    def __init__(self, loc: Any, scale: Any, level: Any, slope: Any, residual_sd: Any, exposure: Any = 1.0) -> None:
        self.loc, self.scale, self.exposure = loc, scale, exposure
        self.level, self.slope, self.residual_sd = level, slope, residual_sd
        shape = jnp.broadcast_shapes(*(jnp.shape(getattr(self, name)) for name in self.arg_constraints))
        super().__init__(shape, (2,), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        normals, events = jax.random.split(key)
        of_rate, of_outcome = jax.random.normal(normals, (2, *sample_shape, *self.batch_shape))
        rate = jnp.exp(self.loc + self.scale * of_rate)
        outcome = self.level + self.slope * rate + self.residual_sd * of_outcome
        return jnp.stack([count_events(events, self.exposure * rate), outcome], -1)

    def log_prob(self, value: Any) -> jax.Array:
        count, outcome = value[..., 0], value[..., 1]
        gap, slope = (outcome - self.level) / self.residual_sd, self.slope / (self.residual_sd * self.exposure)
        location = self.loc + jnp.log(self.exposure)
        density = quadrature.poisson_lognormal_with_outcome(count, location, self.scale, gap, slope, self.points)
        return density - jnp.log(self.residual_sd)


def renewal_probability(count: np.ndarray, mean: np.ndarray, shape: float) -> np.ndarray:
    """The exact probability of a count, for an observation that starts at an arbitrary moment.

    It is the second difference in n of E max(0, mean - time of n intervals), or equally of the overshoot. Taking the
    smaller keeps the tails accurate.
    """

    def shortfall(events: np.ndarray) -> np.ndarray:
        def tail(order: np.ndarray) -> np.ndarray:
            order = np.maximum(order, 1e-300)
            return np.where(mean < count, gammainc(order, shape * mean), -gammaincc(order, shape * mean))

        return np.where(events > 0, mean * tail(shape * events) - events * tail(shape * events + 1), 0)

    before = np.where((count == 1) & (mean < count), mean, shortfall(count - 1))
    return before - 2 * shortfall(count) + shortfall(count + 1)


class RefractoryTable(NamedTuple):
    """The log likelihood of each distinct count against the log mean. The shape is known, so it is computed once."""

    shape: Any
    counts: Any
    log_likelihoods: Any

    @classmethod
    def of(cls, counts: np.ndarray, shape: float) -> RefractoryTable:
        distinct = np.unique(counts)[:, None]
        means = (distinct + 0.5) * np.exp(np.linspace(-_REACH, _REACH, _KNOTS) / np.sqrt(shape * (distinct + 0.5)))
        return cls(shape, distinct[:, 0], np.log(np.maximum(renewal_probability(distinct, means, shape), 1e-300)))


class RefractoryLogNormal(PoissonLogNormal):
    """A count of gamma intervals, which varies less than a Poisson one. `log_prob` knows only the table's counts."""

    pytree_data_fields = ("loc", "scale", "table")

    def __init__(self, loc: Any, scale: Any, table: RefractoryTable) -> None:
        self.table = table
        super().__init__(loc, scale)

    def refractory(self) -> Any:
        return 1 - 1 / self.table.shape

    def log_prob(self, value: Any) -> jax.Array:
        shape, counts, log_likelihoods = self.table
        row = jnp.searchsorted(counts, value, method="scan_unrolled")
        row, centre, precision = stage((row, jnp.log(value + 0.5), shape * (value + 0.5)))

        def log_likelihood(log_mean: jax.Array) -> jax.Array:
            knot = ((log_mean - centre) * jnp.sqrt(precision) + _REACH) * ((_KNOTS - 1) / (2 * _REACH))
            return interpolate(jnp.asarray(log_likelihoods), row, knot)

        weight = (value + 0.5) / ((value + 0.5) / shape + (1 - shape**-2) / 6)  # mean over variance
        return integrate_log_rate(log_likelihood, self.loc, self.scale, weight * value, weight, points=9)


def _log_series(log_pieces: jax.Array, shape: jax.Array) -> jax.Array:
    """Dunn and Smyth's (2005) sum over the number of pieces, less its leading growth, (1 + shape) × pieces.

    `pieces` is where the terms peak. Where they are broad, every few stand for their neighbours.
    """
    pieces = jnp.exp(log_pieces)
    stride = stop_gradient(jnp.maximum(jnp.floor(jnp.sqrt(pieces / (1 + shape))), 1))
    first = stop_gradient(jnp.maximum(jnp.round(pieces) - stride * (_TERMS // 2 - 1), 1))
    number = first + stride * np.arange(_TERMS)[:, None]
    terms = number * ((1 + shape) * log_pieces + shape * jnp.log(shape))
    terms -= log_gamma(number + 1) + log_gamma(number * shape)
    return logsumexp(terms, axis=0) + jnp.log(stride) - (1 + shape) * pieces


class Tweedie(Response):
    """A Poisson number of gamma pieces, such as the food brought to a nest. For one vector of such amounts.

    The variance is dispersion × mean^power.
    """

    arg_constraints: ClassVar = {
        "loc": constraints.real,
        **dict.fromkeys(["dispersion", "power"], constraints.positive),
    }
    support = constraints.nonnegative

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.loc)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        events, sizes = jax.random.split(key)
        mean, above, below = jnp.broadcast_to(self.mean, shape), self.power - 1, 2 - self.power
        pieces = count_events(events, mean**below / (self.dispersion * below))
        total = jax.random.gamma(sizes, jnp.maximum(pieces, 1) * below / above) * self.dispersion * above * mean**above
        return jnp.where(pieces > 0, total, 0)

    def log_prob(self, value: Any) -> jax.Array:
        return self._with_mean(value, self.loc) + self._without_mean(value)

    def _with_mean(self, value: jax.Array, log_mean: jax.Array) -> jax.Array:
        above, below = self.power - 1, 2 - self.power
        return -(value * jnp.exp(-above * log_mean) / above + jnp.exp(below * log_mean) / below) / self.dispersion

    def _without_mean(self, value: jax.Array) -> jax.Array:
        above, below = self.power - 1, 2 - self.power
        log_value = jnp.log(jnp.where(value > 0, value, value.max()))

        # The series is smooth in the amount, so it is summed on a grid and not once for each observation.
        least, span = log_value.min(), jnp.ptp(log_value) + 1e-6
        grid = least + span * np.linspace(0, 1, _GRID)
        series = _log_series(below * grid - jnp.log(self.dispersion * below), below / above)
        series = interpolate(series[None], 0, (log_value - least) / span * (_GRID - 1))
        peak = jnp.exp(below * log_value) / (self.dispersion * below * above)
        return jnp.where(value > 0, series + peak - log_value, 0)


class TweedieLogNormal(Tweedie):
    """The same with a normal log mean."""

    arg_constraints: ClassVar = {
        "loc": constraints.real,
        **dict.fromkeys(["scale", "dispersion", "power"], constraints.positive),
    }

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.loc + self.scale**2 / 2)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        rates, amounts = jax.random.split(key)
        log_mean = self.loc + self.scale * jax.random.normal(rates, shape)
        return Tweedie(log_mean, self.dispersion, self.power).draw(amounts, shape)

    def log_prob(self, value: Any) -> jax.Array:
        weight = jnp.exp((1 - self.power) * jnp.log((value + jnp.exp(self.loc)) / 2)) / self.dispersion
        likelihood = partial(self._with_mean, value)
        return integrate_log_rate(likelihood, self.loc, self.scale, weight * value, weight, 5) + self._without_mean(
            value
        )
