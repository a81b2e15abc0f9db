"""A study of repeatability: individuals, each counted several times."""

from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from ...definition import Data, Estimate, Estimates
from ...engines.splitmix import fast_key
from ...io.arguments import Positive, Probability, Range
from ...mixed import families, model
from ...mixed.data import Form, GroupData, GroupForm, Linear, MixedData
from ...mixed.events import count_events
from ...mixed.priors import Priors
from .models import report
from .simulator import ExpectedCv, MeanEvents, Refractory

QUANTITIES = {"repeatability": "repeatability_expected", "cv_b": "cv_b", "expected_cv": "expected_cv"}


def simulate(
    key: jax.Array,
    mean_events: MeanEvents = 10.0,
    expected_cv: ExpectedCv = 0.3,
    repeatability: Probability = 0.5,
    n_individuals: Annotated[int, Range(at_least=3, at_most=10_000)] = 40,
    n_repeats: Annotated[int, Range(at_least=2, at_most=100)] = 3,
    refractory: Refractory = 0.0,
) -> tuple[Data, dict[str, Any]]:
    """Counts (individual, repeat), whose `repeatability` is on the expected scale."""
    individuals, observations, events = jax.random.split(fast_key(jax.random.key_data(key)), 3)
    total, among = jnp.log1p(expected_cv**2), jnp.log1p(repeatability * expected_cv**2)
    log_rate = jnp.sqrt(among) * jax.random.normal(individuals, (n_individuals, 1))
    log_rate += jnp.sqrt(total - among) * jax.random.normal(observations, (n_individuals, n_repeats))
    count = count_events(events, mean_events * jnp.exp(log_rate - total / 2), refractory)
    return {"count": count}, {"repeatability": repeatability, "cv_b": jnp.sqrt(among), "expected_cv": expected_cv}


def lmm(count: jax.Array) -> Estimates:
    """A Gaussian mixed model, which ignores stochastic error. With balanced data, REML is analysis of variance."""
    within = count.var(1, ddof=1).mean()
    among = jnp.maximum(count.mean(1).var(ddof=1) - within / count.shape[1], 0)
    return {"repeatability": Estimate(among / (among + within)), "cv_b": Estimate(jnp.sqrt(among) / count.mean())}


def _by_individual(family: families.Family, count: jax.Array, **priors: float) -> MixedData:
    individuals, repeats = count.shape
    form = Form(family, Priors(**priors), groups=(GroupForm("individual", individuals),), has_integrated_group=True)
    groups = (GroupData(jnp.tile(jnp.arange(individuals), repeats)),)
    return MixedData(form, count.T.ravel(), Linear.intercept_alone(count.size), groups)


def _one_random_intercept(
    family: families.Family,
    count: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    sigma_sd: Positive = Priors.sigma_sd,
    group_sd: Positive = Priors.group_sd,
) -> None:
    data = _by_individual(family, count, intercept_sd=intercept_sd, sigma_sd=sigma_sd, group_sd=group_sd)
    report(model.mixed_model(data).reported(), **QUANTITIES)


def _generate(family: families.Family, key: jax.Array, data: Data, **priors: float) -> tuple[Data, Data]:
    """Parameters from the prior, and counts given them."""
    new, drawn = model.simulate(key, _by_individual(family, data["count"], **priors), {})
    truth = {name: drawn.reported()[theirs].reshape(()) for name, theirs in QUANTITIES.items()}
    return {"count": new.response.reshape(data["count"].shape[::-1]).T}, truth


def model_of(family: families.Family) -> dict[str, Any]:
    """A `Model`'s function, and its way to draw data."""
    return {"model": partial(_one_random_intercept, family), "generate": partial(_generate, family)}
