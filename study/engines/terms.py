"""A site's log density as separate terms, whose derivatives are right everywhere.

Separate terms show which latent values each observation belongs to. NumPyro's own formulas are kept, except where
they have a false kink (a logit of exactly 0), a derivative that is not a number (a probability or rate of 0), or
fourth derivatives that take minutes to compile (`betaln`).
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln


def log_terms(site: Mapping[str, Any]) -> jax.Array:
    """Their sum is the site's log density."""
    terms, event_axes = _terms(site["fn"], site["value"])
    return terms if site["scale"] is None else terms * _trailed(site["scale"], event_axes)


def unwrapped(distribution: Any) -> Any:
    """A distribution without its plates, masks and `to_event`."""
    is_wrapper = type(distribution) in (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)
    return unwrapped(distribution.base_dist) if is_wrapper else distribution


def _trailed(array: Any, axes: int) -> jax.Array:
    return jnp.reshape(array, jnp.shape(array) + (1,) * axes)


def _terms(distribution: Any, value: Any) -> tuple[jax.Array, int]:
    """The terms, and how many of their last axes belong to one event."""
    kind = type(distribution)
    if kind is dist.Independent:
        terms, event_axes = _terms(distribution.base_dist, value)
        return terms, event_axes + distribution.reinterpreted_batch_ndims
    if kind is dist.ExpandedDistribution:
        terms, event_axes = _terms(distribution.base_dist, value)
        shape = jnp.broadcast_shapes(terms.shape, distribution.batch_shape + (1,) * event_axes)
        return jnp.broadcast_to(terms, shape), event_axes
    if kind is dist.MaskedDistribution and distribution._mask is not False:
        with suppress(NotImplementedError):  # a masked value may be anything, even NaN
            feasible = distribution.base_dist.support.feasible_like(value)
            value = jnp.where(_trailed(distribution._mask, distribution.event_dim), value, feasible)
        terms, event_axes = _terms(distribution.base_dist, value)
        return jnp.where(_trailed(distribution._mask, event_axes), terms, 0.0), event_axes
    if kind not in _SMOOTH:
        return jnp.asarray(distribution.log_prob(value)), 0
    terms = _SMOOTH[kind](distribution, jnp.asarray(value, float))
    return jnp.where(distribution.support(value), terms, -jnp.inf) if distribution._validate_args else terms, 0


@jax.custom_jvp
def _softplus(logit: jax.Array) -> jax.Array:
    return jnp.maximum(logit, 0) + jnp.log1p(jnp.exp(-jnp.abs(logit)))


_softplus.defjvps(lambda tangent, _, logit: tangent * jax.nn.sigmoid(logit))


def _times_log(count: jax.Array, amount: jax.Array, floor: Any = 0.0) -> jax.Array:
    """count × log(max(amount, floor)), which is 0 for a count of 0."""
    is_low = amount <= floor
    log = jnp.where(is_low, jnp.log(floor), jnp.log(jnp.where(is_low, 1.0, amount)))
    return count * jnp.where(count == 0, 0.0, log)


def _of_logits(logits: Any, successes: jax.Array, trials: Any) -> jax.Array:
    logits = jnp.clip(jnp.asarray(logits, float), -1e300, 1e300)
    return successes * logits - trials * _softplus(logits)


def _of_probabilities(chance: Any, successes: jax.Array, trials: Any) -> jax.Array:
    chance, limits = jnp.asarray(chance, float), jnp.finfo(float)
    return _times_log(successes, chance, limits.tiny) + _times_log(trials - successes, 1 - chance, limits.eps)


def _ways(trials: Any, successes: jax.Array) -> jax.Array:
    return gammaln(trials + 1.0) - gammaln(successes + 1) - gammaln(trials - successes + 1)


def _poisson(distribution: Any, count: jax.Array) -> jax.Array:
    rate = jnp.asarray(distribution.rate, float)
    return jnp.where(rate < 0, jnp.nan, _times_log(count, rate) - gammaln(count + 1) - rate)


def _log_beta(one: jax.Array, other: jax.Array) -> jax.Array:
    return gammaln(one) + gammaln(other) - gammaln(one + other)


def _beta_binomial(distribution: Any, successes: jax.Array) -> jax.Array:
    a, b, trials = distribution.concentration1, distribution.concentration0, distribution.total_count
    return _ways(trials, successes) + _log_beta(a + successes, b + trials - successes) - _log_beta(a * 1.0, b * 1.0)


_SMOOTH: dict[type, Callable[[Any, jax.Array], jax.Array]] = {
    dist.BernoulliLogits: lambda d, y: _of_logits(d.logits, y, 1),
    dist.BernoulliProbs: lambda d, y: _of_probabilities(d.probs, y, 1),
    dist.BinomialLogits: lambda d, y: _ways(d.total_count, y) + _of_logits(d.logits, y, d.total_count),
    dist.BinomialProbs: lambda d, y: _ways(d.total_count, y) + _of_probabilities(d.probs, y, d.total_count),
    dist.Poisson: _poisson,
    dist.BetaBinomial: _beta_binomial,
}
