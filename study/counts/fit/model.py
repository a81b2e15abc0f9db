"""The model for a user's data: the simulation study's parts, with any covariates, groups and exposure."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

from ...mixed.effects import Effects, RoughFit, sample_effects
from ...mixed.families import FAMILIES, Scatter
from ...mixed.model import count_as_response, observe_count_and_outcome, sample_outcome
from ...mixed.priors import Priors
from ..scales import cv_of, shares_on_scales

REPORTED = "reported "
"""Starts the names of the sites that are reported, in the user's units."""


class CountArrays(NamedTuple):
    """The response and the exposure are divided by their units, so that those cannot change a result."""

    response: Any
    response_unit: Any
    offset: Any
    exposure_unit: Any
    basis: Any
    to_coefficients: Any
    rough: RoughFit
    family_data: dict[str, Any]


class OutcomeArrays(NamedTuple):
    """One row for each outcome, which is standardised."""

    values: Any
    mean: Any
    sd: Any
    basis: Any
    to_coefficients: Any
    first_row: Any
    rate_basis: Any


class ModelForm(NamedTuple):
    """What is fixed when the model is compiled."""

    family: str
    priors: Priors
    individual: int | None = None
    """Which grouping factor has an outcome for each level; None if each row has."""
    rate_groups: tuple[int, ...] = ()
    """The other grouping factors that are part of the rate that predicts the outcome."""


def mixed_model(counts: CountArrays, outcomes: OutcomeArrays | None = None, *, form: ModelForm) -> None:
    family, priors = partial(FAMILIES[form.family], **counts.family_data), form.priors
    if outcomes is None or form.individual is not None:
        effects, scatter = count_as_response(counts.response, counts.basis, family, priors, counts.offset, counts.rough)
    else:  # a row's own rate is then integrated out of its count and its outcome together
        effects = sample_effects(counts.response, counts.basis, priors, counts.rough)
        scatter = family(counts.response, priors)
    reported = _partition(counts, effects, scatter)
    if outcomes is not None:
        reported |= _predict_outcome(counts, outcomes, form, effects, scatter)
    for name, value in reported.items():
        numpyro.deterministic(REPORTED + name, value)
    for number, by_level in enumerate(effects.by_level):
        numpyro.deterministic(f"effects_{number}", by_level)


def _partition(counts: CountArrays, effects: Effects, scatter: Scatter) -> dict[str, jax.Array]:
    """Coefficients, and the variance's parts. The observed scale is that of an observation of mean length."""
    among, fixed = effects.group_sds**2, effects.slopes @ effects.slopes
    total = fixed + among.sum() + scatter.sigma**2
    mean = jnp.exp(effects.intercept + effects.fixed + counts.offset).mean() * jnp.exp(among.sum() / 2)
    share = 1 / (1 + scatter.error_variance(mean, total) / (mean * cv_of(total)) ** 2)
    intercept = effects.intercept + scatter.intercept_shift + jnp.log(counts.response_unit / counts.exposure_unit)
    reported = {
        "coefficient": counts.to_coefficients @ jnp.append(intercept, effects.slopes),
        **scatter.parameters,
        "expected_mean": mean * counts.response_unit,
        "expected_cv": cv_of(total),
        "biological_share": share,
    }
    if "shape" in reported:
        reported["refractory"] = jnp.maximum(1 - 1 / reported["shape"], 0)
        reported["refractory_period"] = reported["refractory"] * reported["expected_mean"]
    components = {}
    if among.size:
        reported |= {"group_variance": among, "cv_b": effects.group_sds}
        components["repeatability"] = among
    if effects.slopes.size:
        components["r2"] = fixed
    if among.size and effects.slopes.size:
        components["conditional_r2"] = fixed + among.sum()
        reported["adjusted_repeatability_expected"] = shares_on_scales(among, total - fixed)["expected"]
    for name, component in components.items():
        reported |= {f"{name}_{scale}": value for scale, value in shares_on_scales(component, total, share).items()}
    return reported


def _predict_outcome(
    counts: CountArrays, outcomes: OutcomeArrays, form: ModelForm, effects: Effects, scatter: Scatter
) -> dict[str, jax.Array]:
    def effect_of(group: int) -> jax.Array:
        return effects.by_level[group][counts.rough.groupings[group].level[outcomes.first_row]]

    explained = outcomes.rate_basis @ effects.slopes + sum(map(effect_of, form.rate_groups))
    typical = logsumexp(explained) - jnp.log(len(explained))
    relative = explained - typical
    own_sd = scatter.sigma if form.individual is None else effects.group_sds[form.individual]
    cv = cv_of(own_sd**2 + jnp.log1p(jnp.mean(jnp.expm1(relative) ** 2)))
    outcome = sample_outcome(outcomes.basis, cv, form.priors)
    if form.individual is None:
        log_mean = effects.log_mean + counts.offset
        observe_count_and_outcome(counts.response, outcomes.values, log_mean, relative, own_sd, outcome)
    else:
        typical += own_sd**2 / 2
        fitted = outcome.level + outcome.slope * jnp.exp(explained + effect_of(form.individual) - typical)
        numpyro.sample("outcome", dist.Normal(fitted, outcome.residual_sd), obs=outcomes.values)

    mean_rate = jnp.exp(effects.intercept + typical) * counts.response_unit / counts.exposure_unit
    at_rate_zero = outcome.coefficients.at[0].add(outcomes.mean / outcomes.sd - outcome.slope)
    coefficients = jnp.append(outcomes.to_coefficients @ at_rate_zero, outcome.slope / mean_rate)
    return {
        "outcome_coefficient": outcomes.sd * coefficients,
        "outcome_residual_sd": outcomes.sd * outcome.residual_sd,
        "outcome_r2_expected": outcome.r2,
    }
