"""The model that `fit_counts` fits to a balanced design, with each individual's effect integrated out.

Data are (repeat, individual), padded; `watched` marks the observations that were made.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpy.polynomial import chebyshev
from numpyro import handlers
from scipy.special import stdtrit

from ...definition import INTERVAL, Data, Estimate, Estimates
from ...methods import Model
from ...mixed import families
from ...mixed.distributions import POINTS
from ...mixed.effects import sample_effects
from ...mixed.model import OutcomeLine, observe_count_and_outcome, sample_outcome
from ...mixed.priors import Priors
from ...mixed.quadrature import Joint, find_mode, integrate_log_rate, stage
from ..scales import cv_of, shares_on_scales
from ..studies.models import correlation_hints, standardised

# Only a fit that is creeping up to an R² of 1 needs more steps, and by then it is all but there.
# Three points within an individual are no better than Laplace's one, and bias a repeatability by 0.03 at low counts.
_POINTS_WITHIN, _POINTS_AMONG = 5, 5
_KNOTS, _NODES = chebyshev.chebpts1(6), np.linspace(-1, 1, 49)[1::2]
_KNOTS_TO_NODES = chebyshev.chebvander(_NODES, len(_KNOTS) - 1) @ np.linalg.inv(
    chebyshev.chebvander(_KNOTS, len(_KNOTS) - 1)
)


def balanced_model(
    count: jax.Array,
    watched: jax.Array,
    x: jax.Array | None = None,
    outcome: jax.Array | None = None,
    *,
    guided: bool = False,
) -> None:
    """With one repeat, an individual's variation cannot be told from an observation's, and there is only the latter.

    guided: straighten the funnel in a predictor's posterior, which maximum likelihood does not mind.
    """
    priors, repeated = Priors(), len(count) > 1
    basis = jnp.zeros((count.size, 0)) if x is None else standardised(x, watched).reshape(-1, 1)
    effects = sample_effects(count, basis, priors)
    log_mean = effects.log_mean.reshape(count.shape)
    scatter = families.poisson_lognormal(count, priors, _POINTS_WITHIN if repeated else POINTS)
    among: Any = families.sample_log_rate_sd("cv_b", count.mean(0), priors.group_sd) if repeated else 0.0
    explained = effects.slopes @ effects.slopes
    total = explained + among**2 + scatter.sigma**2

    if outcome is not None:
        outcome = standardised(outcome, watched[0])
        cv = cv_of(among**2 if repeated else total)
        hints = correlation_hints(count.sum(0, where=watched), outcome, cv, watched[0]) if guided else ()
        fitted = sample_outcome(basis[: len(outcome)], cv, priors, *hints)
        numpyro.deterministic("r2", fitted.r2)
    elif x is not None:
        numpyro.deterministic("r2", explained / total)
        numpyro.deterministic("effect", effects.slopes[0])
    else:
        numpyro.deterministic("repeatability", shares_on_scales(among**2, total)["expected"])

    def given_individual(log_relative: jax.Array) -> jax.Array:
        each = scatter.distribution(log_mean + log_relative[:, None]).log_prob(count)
        return jnp.where(watched, stage(each), 0).sum(1)

    with handlers.mask(mask=watched[0]):
        if not repeated and outcome is None:
            numpyro.sample("counts", scatter.distribution(log_mean[0]), obs=count[0])
        elif not repeated and outcome is not None:
            observe_count_and_outcome(count[0], outcome, effects.intercept, 0.0, scatter.sigma, fitted)
        else:
            weight = watched[:, :1] / (1 + scatter.sigma**2 * (count + 0.5).mean(0))
            pooled = (weight * count).sum(0), (weight * jnp.exp(log_mean)).sum(0)
            numpyro.factor(
                "counts",
                integrate_log_rate(given_individual, -(among**2) / 2, among, *pooled, _POINTS_AMONG)
                if outcome is None
                else _integrate_with_outcome(given_individual, among, *pooled, outcome, fitted),
            )


def _integrate_with_outcome(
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


def regression(count: np.ndarray, watched: np.ndarray, outcome: np.ndarray) -> Estimate:
    """Least squares of the outcome on each individual's total count, for data sets along a leading axis."""
    present = watched[:, 0]
    x, y = (
        (values - values.mean(1, where=present, keepdims=True)) * present
        for values in ((count * watched).sum(1), outcome)
    )
    freedom, squares = present.sum(1) - 2, (x**2).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (x * y).sum(1) / squares
        sd = np.sqrt(((y - slope[:, None] * x) ** 2).sum(1) / (freedom * squares))
    return Estimate(*np.broadcast_arrays(*Estimate(slope, sd, *(slope + stdtrit(freedom, p) * sd for p in INTERVAL))))


@dataclass(frozen=True)
class Predictor(Model):
    """The model for R², and a regression for whether there is an effect.

    Stochastic error shrinks the regression's slope but leaves its test exact. The model's own slope is a ratio, whose
    Wald test has far less power at low counts.
    """

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        arrays = (np.asarray(data[name]) for name in ("count", "watched", "outcome"))
        return {**super().fit(keys, data), "effect": regression(*arrays)}

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        return {**super().outline(data), "effect": ()}

    def code(self) -> tuple[Any, ...]:
        return *super().code(), regression
