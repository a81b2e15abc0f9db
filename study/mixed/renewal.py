"""Counts of events whose intervals are gamma: with a refractory period, they vary less than Poisson counts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammainc, gammaincc

from .distributions import PoissonLogNormal
from .events import count_events
from .quadrature import integrate_log_rate, interpolate, stage

_REACH, _KNOTS = 16.0, 257  # of each likelihood's table, in its own standard errors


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
    def of(cls, counts: np.ndarray, shape: float) -> "RefractoryTable":
        distinct = np.unique(counts)[:, None]
        means = (distinct + 0.5) * np.exp(np.linspace(-_REACH, _REACH, _KNOTS) / np.sqrt(shape * (distinct + 0.5)))
        return cls(shape, distinct[:, 0], np.log(np.maximum(renewal_probability(distinct, means, shape), 1e-300)))


class RefractoryLogNormal(PoissonLogNormal):
    """A count of gamma intervals whose log mean is normal. `log_prob` knows only the counts in the table."""

    pytree_data_fields = ("loc", "scale", "table")

    def __init__(self, loc: Any, scale: Any, table: RefractoryTable) -> None:
        self.table = table
        super().__init__(loc, scale)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rates, events = jax.random.split(key)
        noise = jax.random.normal(rates, (*sample_shape, *self.batch_shape))
        return count_events(events, jnp.exp(self.loc + self.scale * noise), 1 - 1 / self.table.shape)

    def log_prob(self, value: Any) -> jax.Array:
        shape, counts, log_likelihoods = self.table
        row = jnp.searchsorted(counts, value, method="scan_unrolled")
        row, centre, precision = stage((row, jnp.log(value + 0.5), shape * (value + 0.5)))

        def log_likelihood(log_mean: jax.Array) -> jax.Array:
            knot = ((log_mean - centre) * jnp.sqrt(precision) + _REACH) * ((_KNOTS - 1) / (2 * _REACH))
            return interpolate(jnp.asarray(log_likelihoods), row, knot)

        weight = (value + 0.5) / ((value + 0.5) / shape + (1 - shape**-2) / 6)  # mean over variance
        return integrate_log_rate(log_likelihood, self.loc, self.scale, weight * value, weight, points=9)
