"""Amounts that are a Poisson number of gamma pieces, such as the food brought to a nest."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import logsumexp
from numpyro.distributions import Distribution, constraints

from .events import count_events
from .quadrature import integrate_log_rate, interpolate, log_gamma

LEAST_POWER, MOST_POWER = 1.05, 1.95
_TERMS, _KNOTS = 20, 96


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


class TweedieLogNormal(Distribution):
    """A Tweedie amount, of variance dispersion × mean^power, whose log mean is normal. For one vector of amounts."""

    arg_constraints: ClassVar = {
        "loc": constraints.real,
        **dict.fromkeys(["scale", "dispersion", "power"], constraints.positive),
    }
    support = constraints.nonnegative

    def __init__(self, loc: Any, scale: Any, dispersion: Any, power: Any) -> None:
        self.loc, self.scale, self.dispersion, self.power = loc, scale, dispersion, power
        super().__init__(jnp.shape(loc), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rates, events, sizes = jax.random.split(key, 3)
        mean = jnp.exp(self.loc + self.scale * jax.random.normal(rates, (*sample_shape, *self.batch_shape)))
        above, below = self.power - 1, 2 - self.power
        pieces = count_events(events, mean**below / (self.dispersion * below))
        total = jax.random.gamma(sizes, jnp.maximum(pieces, 1) * below / above) * self.dispersion * above * mean**above
        return jnp.where(pieces > 0, total, 0)

    def log_prob(self, value: Any) -> jax.Array:
        above, below = self.power - 1, 2 - self.power
        log_value = jnp.log(jnp.where(value > 0, value, value.max()))

        # The series is smooth in the amount, so it is summed on a grid and not once for each observation.
        least, span = log_value.min(), jnp.ptp(log_value) + 1e-6
        grid = least + span * np.linspace(0, 1, _KNOTS)
        series = _log_series(below * grid - jnp.log(self.dispersion * below), below / above)
        series = interpolate(series[None], 0, (log_value - least) / span * (_KNOTS - 1))
        peak = jnp.exp(below * log_value) / (self.dispersion * below * above)

        def log_likelihood(log_mean: jax.Array) -> jax.Array:
            return -(value * jnp.exp(-above * log_mean) / above + jnp.exp(below * log_mean) / below) / self.dispersion

        weight = jnp.exp(-above * jnp.log((value + jnp.exp(self.loc)) / 2)) / self.dispersion
        integral = integrate_log_rate(log_likelihood, self.loc, self.scale, weight * value, weight, points=5)
        return integral + jnp.where(value > 0, series + peak - log_value, 0)
