"""The number of events in an observation, in full precision: `jax.random.poisson` rounds to 32 bits and is slow."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from ..engines.splitmix import fast_key

_LEAST_FOR_REJECTION = 10.0
_MOST_BY_INVERSION = 44  # a Poisson count of mean 10 exceeds this once in 10^15


def count_events(key: jax.Array, expected: jax.Array, refractory: Any = None) -> jax.Array:
    """Counts with these means, as floats. `refractory` is the commonest interval as a share of the mean interval."""
    key = fast_key(jax.random.key_data(key))
    if refractory is None:
        return _poisson(key, expected)
    return jax.lax.cond(
        refractory > 0, lambda: _renewals(key, expected, 1 / (1 - refractory)), lambda: _poisson(key, expected)
    )


def _poisson(key: jax.Array, mean: jax.Array) -> jax.Array:
    """Inversion for small means; Hörmann's (1993) transformed rejection for the rest."""
    first, rest = jax.random.split(key)
    mass, count = jnp.exp(-mean), jnp.zeros_like(mean)
    left = jax.random.uniform(first, mean.shape)
    for events in range(1, _MOST_BY_INVERSION + 1):
        left -= mass
        count += left > 0
        mass *= mean * (1 / events)

    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def propose(state: tuple[Any, ...]) -> tuple[Any, ...]:
        attempt, count, pending = state
        u, v = jax.random.uniform(jax.random.fold_in(rest, attempt), (2, *mean.shape))
        margin = 0.5 - jnp.abs(u - 0.5)
        proposal = jnp.floor((2 * a / margin + b) * (u - 0.5) + mean + 0.43)
        hat = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        accepted = (proposal >= 0) & (hat <= proposal * jnp.log(mean) - mean - gammaln(proposal + 1))
        return attempt + 1, jnp.where(pending, proposal, count), pending & ~accepted

    start = 0, jnp.where(jnp.isfinite(mean), count, mean), (mean >= _LEAST_FOR_REJECTION) & jnp.isfinite(mean)
    return jax.lax.while_loop(lambda state: state[2].any(), propose, start)[1]


def _renewals(key: jax.Array, mean: jax.Array, shape: Any) -> jax.Array:
    """Events whose intervals are gamma, watched from an arbitrary moment so that the count has this mean."""

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        attempt, count, time_left = state
        of_normal, of_uniform = jax.random.split(jax.random.fold_in(key, attempt))
        normal, (uniform, fraction) = (
            jax.random.normal(of_normal, mean.shape),
            jax.random.uniform(of_uniform, (2, *mean.shape)),
        )
        # Take at once as many intervals as are sure (to 1 in 10^9) to fit. Their sum is gamma too.
        intervals = jnp.maximum(jnp.floor((time_left - 6 * jnp.sqrt(jnp.abs(time_left)) - 6) / shape), 1)
        # The first event ends a uniform fraction of an interval chosen in proportion to its length.
        intervals = jnp.where(count == 0, 1, intervals)
        d = intervals * shape + (count == 0) - 1 / 3
        cube = (1 + normal / jnp.sqrt(9 * d)) ** 3
        accepted = jnp.log(uniform) < normal**2 / 2 + d * (1 - cube + jnp.log(cube))  # Marsaglia and Tsang
        accepted &= time_left > 0
        time_left -= jnp.where(accepted, d * cube * jnp.where(count == 0, fraction, 1), 0)
        return attempt + 1, count + jnp.where(accepted & (time_left > 0), intervals, 0), time_left

    return jax.lax.while_loop(lambda state: (state[2] > 0).any(), advance, (0, jnp.zeros_like(mean), mean * shape))[1]
