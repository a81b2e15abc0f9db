"""Two-sided p-values, from a posterior's draws or from a likelihood's estimates and intervals."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from scipy.special import ndtr, stdtr

from ..definition import Data, Estimates, asked
from .base import Target
from .lanes import over_lanes

_NEAR_THE_LIMIT, _FURTHEST_ROOT = 1.05, 8.0
_MOST_SEARCHES, _SETTLED = 4, 0.1
_REACHES = np.array([1.0, 30.0, 1e6])


def tail_probability(draws: np.ndarray, null: Any, weights: np.ndarray | None = None) -> np.ndarray:
    """Twice the posterior's mass on the thinner side of the null, from draws along the last axis."""
    weights = np.full(draws.shape[-1], 1 / draws.shape[-1]) if weights is None else weights
    null = np.asarray(null)[..., None]
    below, above = ((weights * side).sum(-1) for side in (draws <= null, draws >= null))
    tail = np.array(np.where(below + above > 0.5, np.minimum(below, above), np.nan))
    if (is_empty := tail == 0).any():  # then a normal tail says more than 0 would
        draws, weights, null = (
            np.broadcast_to(one, (*tail.shape, one.shape[-1]))[is_empty] for one in (draws, weights, null)
        )
        with np.errstate(all="ignore"):
            if (is_ratio := ((null > 0) & (draws >= 0)).all(-1, keepdims=True)).any():
                draws, null = (np.where(is_ratio, np.log(np.maximum(one, 1e-300)), one) for one in (draws, null))
            mean = (weights * draws).sum(-1, keepdims=True)
            sd = np.sqrt((weights * (draws - mean) ** 2).sum(-1))
            tail[is_empty] = np.fmin(ndtr(-np.abs(mean - null)[:, 0] / sd), 1 / draws.shape[-1])
    return np.minimum(2 * tail, 1)


def wald(estimate: np.ndarray, sd: np.ndarray, freedom: np.ndarray, null: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        distance = -np.abs(estimate - null) / sd
        p_value, is_t = 2 * ndtr(distance), np.isfinite(freedom)
        p_value[is_t] = 2 * stdtr(freedom[is_t], distance[is_t])
    return np.asarray(p_value)


def from_profile(
    estimate: np.ndarray, ends: np.ndarray, null: np.ndarray, is_tested: np.ndarray, search: Callable[..., np.ndarray]
) -> np.ndarray:
    """The likelihood-ratio test, (data set, element). Its root is known at the estimate and at both `ends`.

    Between them it is interpolated. Where a null that `is_tested` lies beyond, `search(row, element, sign, root)` finds
    where the profile reaches the guessed root, and the secant method corrects the guess.
    """
    z, null = asked.get().critical_z, np.broadcast_to(null, estimate.shape)
    with np.errstate(all="ignore"):
        # A ratio's likelihood is far nearer to normal on the log scale.
        is_ratio = (ends[0] > 0) & (null > 0)
        centre, lower, upper, at = (np.where(is_ratio, np.log(one), one) for one in (estimate, *ends, null))
        root = z * _in_half_widths(centre, lower, upper, at)
        last_root, last_place = np.full_like(root, z), np.where(at > centre, upper, lower)
        is_open = is_tested & (root > z * _NEAR_THE_LIMIT)
        for _ in range(_MOST_SEARCHES):
            if not is_open.any():
                break
            guess = np.minimum(root[is_open], _FURTHEST_ROOT)
            reached = search(*np.nonzero(is_open), np.sign(at - centre)[is_open], guess)
            reached = np.where(is_ratio[is_open], np.log(reached), reached)
            corrected = guess + (at[is_open] - reached) * (guess - last_root[is_open]) / (reached - last_place[is_open])
            root[is_open], last_root[is_open], last_place[is_open] = (
                np.where(corrected >= z, corrected, guess),
                guess,
                reached,
            )
            is_open &= np.abs(np.minimum(root, _FURTHEST_ROOT) - last_root) > _SETTLED
        # A limit that rests on a boundary at the null says only that the null is not rejected.
        is_resting = (at != centre) & ((at == lower) | (at == upper))
        return np.where(is_resting | np.isnan(ends).any(0), np.nan, 2 * ndtr(-root))


def _in_half_widths(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The distance from the estimate, on the shifted log scale that makes the interval symmetric."""
    below, above, gap = estimate - lower, upper - estimate, at - estimate
    skew = above / below
    is_bent = np.isfinite(np.log(skew)) & (np.abs(skew - 1) > 1e-6)
    bent = np.log1p(np.maximum((skew - 1) * gap / above, -1)) / np.log(skew)
    return np.abs(np.where(gap == 0, 0, np.where(is_bent, bent, gap / np.where(gap > 0, above, below))))


def only_where_testable(estimates: Estimates, target: Target, data: Data) -> Estimates:
    """A quantity that keeps one sign, such as an SD or an odds ratio, has no p-value until its null is given."""
    names = tuple(name for name in estimates if not asked.get().has_null(name))
    if not names:
        return estimates
    rows = np.zeros(len(estimates[names[0]].estimate))  # a model may take no data
    crosses = over_lanes(_crosses_zero, (target, names), dict(data), rows, most_in_call=256)
    blanked = {name: np.where(crosses[name], estimates[name].p_value, np.nan) for name in names}
    return estimates | {name: estimates[name]._replace(p_value=p_value) for name, p_value in blanked.items()}


def _crosses_zero(target: Target, names: tuple[str, ...], data: Data, _: Any) -> dict[str, jax.Array]:
    """Whether each takes both signs as the parameters go far out in a few directions."""

    def values_at(reach: jax.Array, direction: jax.Array) -> dict[str, jax.Array]:
        def far_value(site: Mapping[str, Any]) -> Any:
            if site["type"] == "param":
                support, shape = site["kwargs"].get("constraint", constraints.real), jnp.shape(site["args"][0])
            elif site["type"] == "sample" and not site["is_observed"]:
                support, shape = site["fn"].support, site["fn"].shape(site["kwargs"]["sample_shape"])
            else:
                return None
            if support.is_discrete:
                return support.feasible_like(jnp.zeros(shape, int)) + (reach > 0)
            free = biject_to(support).inverse_shape(shape)
            ways = np.random.default_rng(zlib.crc32(site["name"].encode())).normal(size=(len(_REACHES) * 2, *free))
            return biject_to(support)(reach * jnp.asarray(ways)[direction])

        trace = handlers.trace(handlers.substitute(handlers.seed(target, 0), substitute_fn=far_value)).get_trace(**data)
        return {name: jnp.asarray(trace[name]["value"], float) for name in names}

    reaches = np.outer([1, -1], _REACHES.repeat(2)).ravel()
    values = jax.lax.map(lambda at: values_at(*at), (reaches, np.arange(len(reaches)) % (len(reaches) // 2)))
    return {name: (value < 0).any(0) & (value > 0).any(0) for name, value in values.items()}
