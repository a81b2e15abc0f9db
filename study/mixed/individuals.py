"""One random intercept integrated out of repeated counts, which is far quicker than an engine's way with any model."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from .data import MixedData
from .families import Scatter
from .outcome import OutcomeLine
from .quadrature import Joint, find_mode, integrate_log_rate, stage

_POINTS = 5
_KNOTS, _NODES = chebyshev.chebpts1(6), np.linspace(-1, 1, 49)[1::2]
_KNOTS_TO_NODES = chebyshev.chebvander(_NODES, len(_KNOTS) - 1) @ np.linalg.inv(
    chebyshev.chebvander(_KNOTS, len(_KNOTS) - 1)
)


def log_likelihoods(
    data: MixedData, scatter: Scatter, linear: jax.Array, among: jax.Array, line: OutcomeLine | None
) -> jax.Array:
    """Of each individual's counts, and of any outcome. Individuals lie along the last axis, which a CPU vectorises."""
    count = data.response.reshape(-1, data.form.groups[0].levels)
    log_mean = (linear.reshape(count.shape) if linear.ndim else linear) + among**2 / 2
    weight = jnp.ones(count.shape) if data.weight is None else data.weight.reshape(count.shape)
    present = weight.max(0)
    weight /= present

    def given_individual(log_relative: jax.Array) -> jax.Array:
        return (weight * stage(scatter.distribution(log_mean + log_relative[:, None]).log_prob(count))).sum(1)

    worth = weight / (1 + scatter.sigma**2 * jnp.average(count + 0.5, axis=0, weights=weight))
    pooled = (worth * count).sum(0), (worth * jnp.exp(log_mean)).sum(0)
    if line is None or data.outcome is None:
        return present * integrate_log_rate(given_individual, -(among**2) / 2, among, *pooled, _POINTS)
    return present * _with_outcome(given_individual, among, *pooled, data.outcome.values, line._replace(reported={}))


def _with_outcome(
    log_likelihood: Callable[[jax.Array], jax.Array],
    among: jax.Array,
    count: jax.Array,
    exposure: jax.Array,
    outcome: jax.Array,
    fitted: OutcomeLine,
) -> jax.Array:
    """The log density of each individual's counts and outcome, by the trapezoid rule over its standardised effect.

    A precise outcome defeats Gauss-Hermite quadrature and needs many nodes. The counts' `log_likelihood` is costly but
    smooth, so it is found at a few knots and interpolated. It should resemble that of a Poisson `count` and `exposure`.
    """
    line, spread, count, exposure = jax.lax.stop_gradient((fitted, among, count, exposure))
    mode = find_mode(count, jnp.log(exposure) - spread**2 / 2, spread)
    relative = mode.rate / exposure
    residual = (outcome - line.level - line.slope * relative) / line.residual_sd
    steepness = line.slope * relative / line.residual_sd
    lower, upper, _ = stage(Joint(*stage((mode.rate, mode.width, residual, steepness))).bracket())
    centre = (jnp.log(relative) + spread**2 / 2 + mode.width * (lower + upper) / 2) / spread
    centre, reach = stage((centre, mode.width * (upper - lower) / (2 * spread)))

    def log_relative(points: np.ndarray) -> jax.Array:
        return among * (centre + reach * points[:, None]) - among**2 / 2

    at_knots = log_relative(_KNOTS)
    remainder = stage(log_likelihood(at_knots) + exposure * jnp.exp(at_knots))
    relatives = stage(jnp.exp(log_relative(_NODES)))
    residuals = (outcome - fitted.level - fitted.slope * relatives) / fitted.residual_sd
    squares = (centre + reach * _NODES[:, None]) ** 2 + residuals**2
    heights = stage(_KNOTS_TO_NODES @ remainder - exposure * relatives - squares / 2)
    return jax.nn.logsumexp(heights, axis=0) + jnp.log(reach / (np.pi * len(_NODES) * fitted.residual_sd))
