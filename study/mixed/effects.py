"""Fixed and random effects on the log rate, in coordinates where their posterior is nearly standard normal.

Effects are drawn from coarse to fine. Each is an affine function of a raw coordinate, with the mean and SD that it
would have, given the coarser ones, if the data were normal. That removes the funnels and ridges that slow a sampler
down. It is an exact change of variables: a poor rough fit costs speed, never accuracy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .priors import Priors

_ROUGH_SWEEPS = 25


class Grouping(NamedTuple):
    """A grouping factor, and what the rough fit learnt of it."""

    level: Any
    """Of each row."""
    weight: Any
    """Each row's information on its level, with the finer factors integrated out."""
    information: Any
    """By level, as are the next two."""
    score: Any
    effect: Any
    sd: Any
    leverage: Any
    """The variance that this factor adds to the intercept and each slope, for an SD of one."""


class RoughFit(NamedTuple):
    """A rough fit: the intercept and slopes, their variances were there no random effects, and the groupings."""

    coefficients: Any
    variances: Any
    groupings: tuple[Grouping, ...]


class Effects(NamedTuple):
    intercept: jax.Array
    slopes: jax.Array
    group_sds: jax.Array
    by_level: list[jax.Array]
    fixed: jax.Array
    """The covariates' part of each row's log mean."""
    log_mean: jax.Array
    """Of each row, before any offset."""


def sample_effects(response: jax.Array, basis: jax.Array, priors: Priors, rough: RoughFit | None = None) -> Effects:
    """`basis` holds uncorrelated covariates of mean 0 and SD 1. Random intercepts come with a rough fit."""
    prior_sds = np.array([priors.intercept_sd] + [priors.slope_sd] * basis.shape[1])
    if rough is None:
        start = jnp.zeros(len(prior_sds)).at[0].set(jnp.log(response.mean() + 1e-3))
        coefficients = numpyro.sample("coefficients", dist.Normal(0, prior_sds), infer={"start": start})
        fixed = basis @ coefficients[1:]
        return Effects(coefficients[0], coefficients[1:], jnp.zeros(0), [], fixed, coefficients[0] + fixed)

    sds = [
        numpyro.sample(f"group_sd_{number}", dist.HalfNormal(priors.group_sd), infer={"start": grouping.sd})
        for number, grouping in enumerate(rough.groupings)
    ]
    variances = rough.variances + sum(sd**2 * each.leverage for sd, each in zip(sds, rough.groupings, strict=True))
    spread = (1 / variances + prior_sds**-2) ** -0.5
    coefficients = _sample_shifted("coefficients", prior_sds, rough.coefficients * spread**2 / variances, spread)
    fixed = basis @ coefficients[1:]
    log_mean, by_level = coefficients[0] + fixed, []
    rough_log_mean = rough.coefficients[0] + basis @ rough.coefficients[1:]
    for number, (sd, grouping) in enumerate(zip(sds, rough.groupings, strict=True)):
        level, weight = grouping.level, grouping.weight
        explained = jax.ops.segment_sum(weight * (log_mean - rough_log_mean), level, len(grouping.score))
        variance = 1 / (sd**-2 + grouping.information)
        by_level.append(
            _sample_shifted(f"effects_{number}", sd, variance * (grouping.score - explained), variance**0.5)
        )
        log_mean, rough_log_mean = log_mean + by_level[-1][level], rough_log_mean + grouping.effect[level]
    return Effects(coefficients[0], coefficients[1:], jnp.array(sds), by_level, fixed, log_mean)


def _sample_shifted(name: str, prior_sd: Any, centre: jax.Array, spread: jax.Array) -> jax.Array:
    """A draw from Normal(0, prior_sd), as `centre` + `spread` × a raw coordinate."""
    raw = dist.Normal(-centre / spread, prior_sd / spread, validate_args=False)
    return centre + spread * numpyro.sample(f"raw_{name}", raw)


def fit_roughly(
    response: np.ndarray,
    basis: np.ndarray,
    offset: np.ndarray,
    levels: Sequence[np.ndarray],
    poisson_share: float,
    power: float,
) -> RoughFit:
    """Backfit by quasi-likelihood, for a variance of `poisson_share` × mean + excess × mean^`power`.

    `levels` numbers each row's level in each grouping factor, from the factor with fewest levels to that with most.
    """
    design = np.column_stack([np.ones(len(response)), basis])
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = np.log(response.sum() / np.exp(offset).sum())
    log_mean = offset + design @ coefficients
    effects, sds = [np.zeros(level.max() + 1) for level in levels], [0.4] * len(levels)
    excess, freedom = 0.3, [0.0] * len(levels)

    def working() -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(log_mean)
        return 1 / (poisson_share / mean + excess * mean ** (power - 2)), response / mean - 1

    for _ in range(_ROUGH_SWEEPS):
        weight, residual = working()
        information = (design.T * weight) @ design + np.eye(len(coefficients))
        step = np.clip(np.linalg.solve(information, (weight * residual) @ design), -0.5, 0.5)
        coefficients, log_mean = coefficients + step, log_mean + design @ step
        for number, level in enumerate(levels):
            weight, residual = working()
            variance = 1 / (np.bincount(level, weight) + sds[number] ** -2)
            step = np.clip(
                variance * (np.bincount(level, weight * residual) - effects[number] / sds[number] ** 2), -1, 1
            )
            effects[number], log_mean = effects[number] + step, log_mean + step[level]
            freedom[number] = (1 - variance / sds[number] ** 2).sum()
            sds[number] = np.sqrt((effects[number] @ effects[number] + 0.1) / (freedom[number] + 1))
        weight, residual = working()
        left = max(len(response) - sum(freedom) - len(coefficients), len(response) / 4)
        sensitivity = weight * np.exp((power - 2) * log_mean)
        surplus = sensitivity @ (weight * residual**2 * len(response) / left - 1)
        excess = np.clip(excess + surplus / (2 * sensitivity @ sensitivity), excess / 2, min(2 * excess, 10))

    weight, residual = working()
    covariance = np.linalg.inv((design.T * weight) @ design + np.eye(len(coefficients)))
    influence = covariance @ (design.T * weight)
    groupings = []
    for number, level in enumerate(levels):
        deflated = _without_finer(weight, level, levels[number + 1 :], sds[number + 1 :])
        information = np.bincount(level, deflated)
        score = effects[number] * (information + sds[number] ** -2)
        leverage = np.array([(np.bincount(level, row) ** 2).sum() for row in influence])
        groupings.append(Grouping(level, deflated, information, score, effects[number], sds[number], leverage))
    return RoughFit(coefficients, np.diag(covariance), tuple(groupings))


def _without_finer(weight: np.ndarray, level: np.ndarray, finer: Sequence[np.ndarray], sds: Sequence[float]) -> Any:
    """Rows that share a level of a finer factor say less together. Exact for nested factors."""
    for other, sd in zip(finer[::-1], sds[::-1], strict=True):
        _, cell = np.unique(level * len(level) + other, return_inverse=True)
        weight = weight * (1 - np.bincount(cell, weight)[cell] / (np.bincount(other, weight)[other] + sd**-2))
    return weight
