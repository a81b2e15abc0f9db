"""The simulation study's methods: models of the count as a response and as a predictor, and closed forms."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from scipy.special import ndtri

from ...definition import LEVEL, Asked, Data, Estimate, Estimates, asked
from ...engines.lanes import over_lanes
from ...io.arguments import Positive, Range
from ...methods import Model
from ...mixed import families
from ...mixed.data import Form, Linear, MixedData
from ...mixed.distributions import POINTS
from ...mixed.model import mixed_model, simulate
from ...mixed.priors import Priors
from ...mixed.variance import explained_in_sample
from ..scales import biological_share, squared_cv_from_moments

Points = Annotated[int, Range(at_least=1, at_most=40)]
_MOST_FISHER_ERROR = 0.2


def standardised(values: jax.Array) -> jax.Array:
    return (values - values.mean()) / values.std(ddof=1)


def report(reported: Data, **names: str) -> None:
    """The mixed model's quantities, under the study's names for them."""
    for name, theirs in names.items():
        numpyro.deterministic(name, reported[theirs].reshape(()))


def _on_covariate(count: jax.Array, x: jax.Array, form: Form) -> MixedData:
    return MixedData(form, count, Linear(standardised(x)[:, None], jnp.eye(2)))


def _regression(count: jax.Array, x: jax.Array, form: Form) -> None:
    """R² is on the latent scale."""
    report(mixed_model(_on_covariate(count, x, form)).reported(), r2="r2_latent", expected_cv="expected_cv")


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
    _regression(
        count, x, Form(families.PoissonLogNormalFamily(points=points), Priors(intercept_sd, slope_sd, sigma_sd))
    )


def glmm_as_in_lme4(count: jax.Array, x: jax.Array, *, points: Points = 1) -> None:
    """The same model, by default with Laplace's approximation to the likelihood."""
    _regression(count, x, Form(families.PoissonLogNormalFamily(points=points), is_conditional=True))


class ForThePopulation(Model):
    """Adds the error in x's variance to the intervals afterwards. As a fourth parameter it would slow each fit."""

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        estimates = super().fit(keys, data)
        (r2, cv), error = (
            (estimates[name] for name in ("r2", "expected_cv")),
            over_lanes(_error_in_variance, (), data["x"], most_in_call=256),
        )
        with np.errstate(all="ignore"):
            of_cv = r2.estimate * np.log1p(cv.estimate**2) * (1 + cv.estimate**2) / (2 * cv.estimate)
            r2 = _widened(r2, error * r2.estimate * (1 - r2.estimate), most=1)
            cv = _widened(cv, error * of_cv, most=np.inf)
            return {
                "r2": _on_fishers_scale(r2) if getattr(self.fitter, "intervals", "") == "wald" else r2,
                "expected_cv": cv,
            }


def _error_in_variance(x: jax.Array) -> jax.Array:
    return explained_in_sample(_on_covariate(x, x, Form(families.PoissonLogNormalFamily())), jnp.ones(1))[1]


def _widened(found: Estimate, error: np.ndarray, most: float) -> Estimate:
    error = np.nan_to_num(error)
    below, above = np.hypot(np.array([found.lower, found.upper]) - found.estimate, asked.get().critical_z * error)
    lower, upper = np.clip([found.estimate - below, found.estimate + above], 0, most)
    return found._replace(sd=np.hypot(found.sd, error), lower=lower, upper=upper)


def _on_fishers_scale(r2: Estimate) -> Estimate:
    """Wald's interval for atanh √R², whose error is near normal unless it is large."""
    correlation, critical_z = np.sqrt(r2.estimate), asked.get().critical_z
    error = r2.sd / (2 * correlation * (1 - r2.estimate))
    ends = np.tanh(np.maximum(np.arctanh(correlation) + np.outer([-critical_z, critical_z], error), 0)) ** 2
    lower, upper = np.where(error < _MOST_FISHER_ERROR, ends, [r2.lower, r2.upper])
    return r2._replace(lower=lower, upper=upper)


def negative_binomial(
    count: jax.Array,
    x: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    slope_sd: Positive = Priors.slope_sd,
    sigma_sd: Positive = Priors.sigma_sd,
) -> None:
    """The same regression with gamma rates."""
    _regression(count, x, Form(families.NegativeBinomialFamily(), Priors(intercept_sd, slope_sd, sigma_sd)))


def _as_predictor(count: jax.Array, outcome: jax.Array, priors: Priors) -> MixedData:
    form = Form(families.PoissonLogNormalFamily(), priors)
    return MixedData(form, count, Linear.intercept_alone(len(count))).with_outcome(outcome)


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
    data = _as_predictor(count, standardised(outcome) if standard_outcome is None else standard_outcome, priors)
    report(mixed_model(data).reported(), expected_cv="expected_cv", r2="outcome_r2_expected")


def generate_measurement_error(key: jax.Array, data: Data, **priors: float) -> tuple[Data, Data]:
    """Parameters from the prior, and a data set given them."""
    new, drawn = simulate(key, _as_predictor(data["count"], data["outcome"], Priors(**priors)), {})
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
