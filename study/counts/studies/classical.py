"""Estimates in closed form: least squares, which ignores stochastic error, and moments, which subtract it."""

import jax
import jax.numpy as jnp
from scipy.special import ndtri

from ...definition import INTERVAL, Estimate, Estimates
from ..scales import biological_share, squared_cv_from_moments


def least_squares_r2(response: jax.Array, predictor: jax.Array) -> Estimate:
    """var(fitted) / (var(fitted) + residual variance), with Fisher's interval for the correlation, squared."""
    count = len(response)
    response, predictor = response - response.mean(), predictor - predictor.mean()
    correlation = jnp.minimum(
        jnp.abs(response @ predictor) / jnp.sqrt((response @ response) * (predictor @ predictor)), 1
    )
    r2 = correlation**2 / (correlation**2 + (1 - correlation**2) * (count - 1) / (count - 2))
    spread = (count - 3) ** -0.5
    lower, upper = (
        jnp.maximum(jnp.tanh(jnp.arctanh(correlation) + ndtri(level) * spread), 0) ** 2 for level in INTERVAL
    )
    return Estimate(r2, 2 * correlation * (1 - correlation**2) * spread, lower, upper)


def lm(count: jax.Array, x: jax.Array) -> Estimates:
    return {"r2": least_squares_r2(count, x)}


def lm_predictor(count: jax.Array, outcome: jax.Array) -> Estimates:
    return {"r2": least_squares_r2(outcome, count)}


def moments(count: jax.Array) -> Estimates:
    """Undefined, and so counted as failed, where the variance is below the mean."""
    expected_cv = jnp.sqrt(squared_cv_from_moments(count.mean(), count.var(ddof=1)))
    return {
        "expected_cv": Estimate(expected_cv),
        "biological_share": Estimate(biological_share(count.mean(), expected_cv)),
    }
