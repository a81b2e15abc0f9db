"""Two-sided p-values, from a posterior's draws or from a likelihood's estimates and intervals."""

import zlib
from collections.abc import Mapping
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

_REACHES = np.array([1.0, 30.0, 1e6])


def tail_probability(draws: np.ndarray, null: Any, weights: np.ndarray | None = None) -> np.ndarray:
    """Twice the posterior's mass on the thinner side of the null, from draws along the last axis."""
    weights = np.full(draws.shape[-1], 1 / draws.shape[-1]) if weights is None else weights
    null = np.asarray(null)[..., None]
    below, above = ((weights * side).sum(-1) for side in (draws <= null, draws >= null))
    return np.where(below + above > 0.5, np.minimum(2 * np.minimum(below, above), 1), np.nan)


def wald(estimate: np.ndarray, sd: np.ndarray, freedom: np.ndarray, null: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        distance = -np.abs(estimate - null) / sd
        p_value, is_t = 2 * ndtr(distance), np.isfinite(freedom)
        p_value[is_t] = 2 * stdtr(freedom[is_t], distance[is_t])
    return np.asarray(p_value)


def from_limits(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The likelihood root is known at the estimate and at both limits. Elsewhere it is taken as a shifted logarithm.

    That agrees with the interval at its own level, and is exact where some such scale makes the likelihood normal.
    """
    with np.errstate(all="ignore"):
        below, above, gap = estimate - lower, upper - estimate, null - estimate
        skew = above / below
        is_bent = np.isfinite(np.log(skew)) & (np.abs(skew - 1) > 1e-6)
        bent = np.log1p(np.maximum((skew - 1) * gap / above, -1)) / np.log(skew)
        root = np.where(gap == 0, 0, np.where(is_bent, bent, gap / np.where(gap > 0, above, below)))
        # A limit that rests on a boundary at the null says only that the null is not rejected.
        is_resting = (gap != 0) & ((null == lower) | (null == upper))
        return np.where(is_resting | np.isnan(below + above), np.nan, 2 * ndtr(-np.abs(root) * asked.get().critical_z))


def only_where_testable(estimates: Estimates, target: Target, data: Data) -> Estimates:
    """A quantity that keeps one sign, such as an SD or an odds ratio, has no p-value until its null is given."""
    names = tuple(name for name in estimates if not asked.get().has_null(name))
    crosses = (
        over_lanes(
            _crosses_zero, (target, names), dict(data), np.zeros(len(estimates[names[0]].estimate)), most_in_call=256
        )
        if names
        else {}
    )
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
