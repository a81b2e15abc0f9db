"""The simulation study's methods: models of the count as a response and as a predictor, and closed forms."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from scipy.special import ndtri

from ...definition import LEVEL, Asked, Data, Estimate, Estimates, asked
from ...io.arguments import Positive, Range
from ...methods import Model
from ...mixed import families
from ...mixed.data import Form, Linear, MixedData, OutcomeData, OutcomeForm
from ...mixed.distributions import POINTS
from ...mixed.model import mixed_model, simulate
from ...mixed.priors import Priors
from ..scales import biological_share, squared_cv_from_moments

Points = Annotated[int, Range(at_least=1, at_most=40)]
_MOST_FISHER_ERROR = 0.2


def standardised(values: jax.Array) -> jax.Array:
    return (values - values.mean()) / values.std(ddof=1)


def without_covariates(rows: int) -> Linear:
    return Linear(jnp.zeros((rows, 0)), jnp.eye(1))


def report(reported: Data, **names: str) -> None:
    """The mixed model's quantities, under the study's names for them."""
    for name, theirs in names.items():
        numpyro.deterministic(name, reported[theirs].reshape(()))


def _regression(count: jax.Array, x: jax.Array, family: families.Family, priors: Priors) -> None:
    """R² is on the latent scale, and that of the population from which x is drawn."""
    data = MixedData(Form(family, priors), count, Linear(standardised(x)[:, None], jnp.eye(2)))
    report(mixed_model(data).reported(), r2="r2_latent", expected_cv="expected_cv")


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
    _regression(count, x, families.PoissonLogNormal(points=points), Priors(intercept_sd, slope_sd, sigma_sd))


def glmm_as_in_lme4(count: jax.Array, x: jax.Array, *, points: Points = 1) -> None:
    """The same model, by default with Laplace's approximation to the likelihood."""
    glmm(count, x, points=points)


class WithFisherIntervals(Model):
    """R²'s Wald interval on Fisher's scale, where its error is near normal unless that is large."""

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        estimates = super().fit(keys, data)
        if getattr(self.fitter, "intervals", None) != "wald":
            return estimates
        r2, critical_z = estimates["r2"], asked.get().critical_z
        with np.errstate(all="ignore"):
            correlation = np.sqrt(r2.estimate)
            error = r2.sd / (2 * correlation * (1 - r2.estimate))
            ends = np.tanh(np.maximum(np.arctanh(correlation) + np.outer([-critical_z, critical_z], error), 0)) ** 2
        lower, upper = np.where(error < _MOST_FISHER_ERROR, ends, [r2.lower, r2.upper])
        return estimates | {"r2": r2._replace(lower=lower, upper=upper)}


def negative_binomial(
    count: jax.Array,
    x: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    slope_sd: Positive = Priors.slope_sd,
    sigma_sd: Positive = Priors.sigma_sd,
) -> None:
    """The same regression with gamma rates."""
    _regression(count, x, families.NegativeBinomial(), Priors(intercept_sd, slope_sd, sigma_sd))


def _with_outcome(count: jax.Array, outcome: jax.Array, priors: Priors) -> MixedData:
    form, plain = Form(families.PoissonLogNormal(), priors, outcome=OutcomeForm()), without_covariates(len(count))
    return MixedData(form, count, plain, outcome=OutcomeData(outcome, plain, jnp.arange(len(count)), plain.basis))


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
    data = _with_outcome(count, standardised(outcome) if standard_outcome is None else standard_outcome, priors)
    report(mixed_model(data).reported(), expected_cv="expected_cv", r2="outcome_r2_expected")


def generate_measurement_error(key: jax.Array, data: Data, **priors: float) -> tuple[Data, Data]:
    """Parameters from the prior, and a data set given them."""
    new, drawn = simulate(key, _with_outcome(data["count"], data["outcome"], Priors(**priors)), {})
    assert new.outcome
    reported, outcome = drawn.reported(), new.outcome.values
    truth = {"r2": reported["outcome_r2_expected"], "expected_cv": reported["expected_cv"]}
    return {"count": new.response, "outcome": outcome, "standard_outcome": outcome}, truth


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
