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
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from .smooth import finite, log, softplus

_STIRLING_FROM = 1e6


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
    if kind is dist.Normal:  # with no test of its support, which would hide that it is quadratic
        scale = jnp.asarray(distribution.scale, float)
        return -jnp.square((value - distribution.loc) / scale) * 0.5 - (log(scale) + np.log(2 * np.pi) / 2), 0
    if kind not in _SMOOTH:
        return jnp.asarray(distribution.log_prob(value)), 0
    terms = _SMOOTH[kind](distribution, jnp.asarray(value, float))
    return jnp.where(distribution.support(value), terms, -jnp.inf) if distribution._validate_args else terms, 0


def _times_log(count: jax.Array, amount: jax.Array) -> jax.Array:
    """count × log(amount), which is 0 for a count of 0."""
    return count * jnp.where(count == 0, finite(log(amount)), log(amount))


def _floored_log(amount: jax.Array, floor: Any) -> jax.Array:
    is_low = amount <= floor
    return jnp.where(is_low, jnp.log(floor), log(jnp.where(is_low, 1.0, amount)))


def _of_logits(logits: Any, successes: jax.Array, trials: Any) -> jax.Array:
    logits = finite(jnp.asarray(logits, float))
    return successes * logits - jnp.abs(jnp.asarray(trials, float)) * softplus(logits)  # abs shows it to be concave


def _of_probabilities(chance: Any, successes: jax.Array, trials: Any) -> jax.Array:
    chance, limits = jnp.asarray(chance, float), jnp.finfo(float)
    return successes * _floored_log(chance, limits.tiny) + (trials - successes) * _floored_log(1 - chance, limits.eps)


def _bernoulli(distribution: Any, value: jax.Array) -> jax.Array:
    if not distribution._validate_args:  # the value may then be a share
        return _of_probabilities(distribution.probs, value, 1)
    floor = jnp.where(value == 1, jnp.finfo(float).tiny, jnp.finfo(float).eps)
    return _floored_log((1 - value) + (2 * value - 1) * distribution.probs, floor)


def _ways(trials: Any, successes: jax.Array) -> jax.Array:
    return gammaln(trials + 1.0) - gammaln(successes + 1) - gammaln(trials - successes + 1)


def _poisson(distribution: Any, count: jax.Array) -> jax.Array:
    rate = jnp.asarray(distribution.rate, float)
    return _times_log(count, rate) - gammaln(count + 1) - rate


def _log_rising(start: Any, count: jax.Array) -> jax.Array:
    """log Γ(start + count) - log Γ(start), which would be lost to rounding for a large start."""
    start, count = jnp.asarray(start, float), jnp.maximum(count, 0)
    by_stirling = (start + count - 0.5) * jnp.log1p(count / start) + count * (log(start) - 1)
    return jnp.where(start < _STIRLING_FROM, gammaln(start + count) - gammaln(start), by_stirling)


def _beta_binomial(distribution: Any, successes: jax.Array) -> jax.Array:
    a, b, trials = distribution.concentration1, distribution.concentration0, distribution.total_count * 1.0
    return (
        _ways(trials, successes)
        + _log_rising(a, successes)
        + _log_rising(b, trials - successes)
        - _log_rising(a + b, trials)
    )


def _negative_binomial(distribution: Any, count: jax.Array) -> jax.Array:
    shape, rate = distribution.concentration, jnp.asarray(distribution.rate, float)
    return _log_rising(shape, count) - gammaln(count + 1) - shape * jnp.log1p(1 / rate) - _times_log(count, 1 + rate)


_SMOOTH: dict[type, Callable[[Any, jax.Array], jax.Array]] = {
    dist.BernoulliLogits: lambda d, y: _of_logits(d.logits, y, 1),
    dist.BernoulliProbs: _bernoulli,
    dist.BinomialLogits: lambda d, y: _ways(d.total_count, y) + _of_logits(d.logits, y, d.total_count),
    dist.BinomialProbs: lambda d, y: _ways(d.total_count, y) + _of_probabilities(d.probs, y, d.total_count),
    dist.Poisson: _poisson,
    dist.BetaBinomial: _beta_binomial,
    **dict.fromkeys((dist.GammaPoisson, dist.NegativeBinomial2, dist.NegativeBinomialProbs), _negative_binomial),
}
