"""The simulation study's methods: models of the count as a response and as a predictor, and closed forms."""

from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpyro
from numpyro import handlers
from scipy.special import ndtri

from ...definition import LEVEL, Asked, Data, Estimate, Estimates
from ...io.arguments import Positive, Range
from ...mixed import families
from ...mixed.distributions import POINTS
from ...mixed.effects import sample_effects
from ...mixed.model import Family, count_as_response, observe_count_and_outcome, sample_outcome
from ...mixed.priors import Priors
from ..scales import biological_share, cv_of, squared_cv_from_moments

Points = Annotated[int, Range(at_least=1, at_most=40)]


def standardised(values: jax.Array, where: jax.Array | None = None) -> jax.Array:
    """Among the values that `where` marks; any others become 0."""
    scores = (values - values.mean(where=where)) / values.std(where=where, ddof=1)
    return scores if where is None else jnp.where(where, scores, 0)


def correlation_hints(
    count: jax.Array, standard_outcome: jax.Array, cv: jax.Array, where: jax.Array | None = None
) -> tuple[Any, jax.Array]:
    """The information and score of the correlation of rate and outcome, roughly."""
    size, share = len(count) if where is None else where.sum(), biological_share(count.mean(where=where) + 1e-3, cv)
    return size * share, jnp.nan_to_num(standardised(count, where) @ standard_outcome) * jnp.sqrt(share)


def _regression(count: jax.Array, x: jax.Array, family: Family, priors: Priors) -> None:
    """R² is on the latent scale, and conditional on the values of x."""
    effects, scatter = count_as_response(count, standardised(x)[:, None], family, priors)
    explained = effects.slopes[0] ** 2
    numpyro.deterministic("r2", explained / (explained + scatter.sigma**2))
    numpyro.deterministic("expected_cv", cv_of(explained + scatter.sigma**2))


def glmm(
    count: jax.Array,
    x: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    slope_sd: Positive = Priors.slope_sd,
    sigma_sd: Positive = Priors.sigma_sd,
    points: Points = POINTS,
) -> None:
    """A Poisson GLMM with an observation-level effect."""
    _regression(count, x, partial(families.poisson_lognormal, points=points), Priors(intercept_sd, slope_sd, sigma_sd))


def glmm_as_in_lme4(count: jax.Array, x: jax.Array, *, points: Points = 1) -> None:
    """The same model, by default with Laplace's approximation to the likelihood."""
    glmm(count, x, points=points)


def negative_binomial(
    count: jax.Array,
    x: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    slope_sd: Positive = Priors.slope_sd,
    sigma_sd: Positive = Priors.sigma_sd,
) -> None:
    """The same regression with gamma rates."""
    _regression(count, x, families.negative_binomial, Priors(intercept_sd, slope_sd, sigma_sd))


def measurement_error(
    count: jax.Array,
    outcome: jax.Array,
    standard_outcome: jax.Array | None = None,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    sigma_sd: Positive = Priors.sigma_sd,
    outcome_sd: Positive = Priors.outcome_sd,
    correlation_shape: Positive = Priors.correlation_shape,
) -> None:
    """An outcome linear in a lognormal rate, of which there is only a Poisson count.

    standard_outcome: the outcome on the priors' scale. Calibration gives it, since priors may not depend on its data.
    """
    priors = Priors(intercept_sd, sigma_sd=sigma_sd, outcome_sd=outcome_sd, correlation_shape=correlation_shape)
    no_covariates = jnp.zeros((len(count), 0))
    intercept = sample_effects(count, no_covariates, priors).intercept
    sigma = families.poisson_lognormal(count, priors).sigma
    cv = numpyro.deterministic("expected_cv", cv_of(sigma**2))
    fitted = sample_outcome(no_covariates, cv, priors, *correlation_hints(count, standardised(outcome), cv))
    numpyro.deterministic("r2", fitted.r2)
    value = standardised(outcome) if standard_outcome is None else standard_outcome
    observe_count_and_outcome(count, value, intercept, 0.0, sigma, fitted)


def generate_measurement_error(key: jax.Array, data: Data, **priors: float) -> tuple[Data, Data]:
    """Parameters from the prior, and a data set given them."""
    of_prior, of_data = jax.random.split(key)
    trace = handlers.trace(handlers.seed(measurement_error, of_prior)).get_trace(**data, **priors)
    count, outcome = trace["count_and_outcome"]["fn"].sample(of_data).T
    truth = {name: trace[name]["value"] for name in ("r2", "expected_cv")}
    return {"count": count, "outcome": outcome, "standard_outcome": outcome}, truth


def least_squares_r2(response: jax.Array, predictor: jax.Array, level: float) -> Estimate:
    """var(fitted) / (var(fitted) + residual variance), with Fisher's interval for the correlation, squared."""
    count = len(response)
    response, predictor = response - response.mean(), predictor - predictor.mean()
    correlation = jnp.minimum(
        jnp.abs(response @ predictor) / jnp.sqrt((response @ response) * (predictor @ predictor)), 1
    )
    r2 = correlation**2 / (correlation**2 + (1 - correlation**2) * (count - 1) / (count - 2))
    spread = (count - 3) ** -0.5
    lower, upper = (
        jnp.maximum(jnp.tanh(jnp.arctanh(correlation) + ndtri(end) * spread), 0) ** 2 for end in Asked(level).interval
    )
    return Estimate(r2, 2 * correlation * (1 - correlation**2) * spread, lower, upper)


def lm(count: jax.Array, x: jax.Array, level: float = LEVEL) -> Estimates:
    """Ignores stochastic error."""
    return {"r2": least_squares_r2(count, x, level)}


def lm_predictor(count: jax.Array, outcome: jax.Array, level: float = LEVEL) -> Estimates:
    return {"r2": least_squares_r2(outcome, count, level)}


def moments(count: jax.Array) -> Estimates:
    """Undefined, and so counted as failed, where the variance is below the mean."""
    expected_cv = jnp.sqrt(squared_cv_from_moments(count.mean(), count.var(ddof=1)))
    return {
        "expected_cv": Estimate(expected_cv),
        "biological_share": Estimate(biological_share(count.mean(), expected_cv)),
    }
