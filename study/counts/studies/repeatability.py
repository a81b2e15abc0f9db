"""A study of repeatability: individuals, each counted several times."""

from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpyro

from ...definition import Data, Estimate, Estimates
from ...engines.splitmix import fast_key
from ...io.arguments import Positive, Probability, Range
from ...mixed import families
from ...mixed.distributions import RepeatedCounts
from ...mixed.effects import sample_effects
from ...mixed.events import count_events
from ...mixed.model import Family
from ...mixed.priors import Priors
from ..scales import cv_of, shares_on_scales
from .simulator import ExpectedCv, MeanEvents, Refractory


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


def _one_random_intercept(
    family: Family,
    count: jax.Array,
    *,
    intercept_sd: Positive = Priors.intercept_sd,
    sigma_sd: Positive = Priors.sigma_sd,
    group_sd: Positive = Priors.group_sd,
) -> None:
    """`count_as_response` with one balanced grouping factor, whose effects can then be integrated out."""
    priors = Priors(intercept_sd, sigma_sd=sigma_sd, group_sd=group_sd)
    intercept = sample_effects(count, jnp.zeros((1, 0)), priors).intercept
    scatter = family(count, priors)
    among = families.sample_log_rate_sd("cv_b", count.mean(1), priors.group_sd)
    counts = RepeatedCounts(scatter.distribution, intercept - among**2 / 2, among, scatter.sigma, count.shape)
    numpyro.sample("count", counts, obs=count)
    total = among**2 + scatter.sigma**2
    numpyro.deterministic("repeatability", shares_on_scales(among**2, total)["expected"])
    numpyro.deterministic("expected_cv", cv_of(total))


glmm = partial(_one_random_intercept, families.poisson_lognormal)
negative_binomial = partial(_one_random_intercept, families.negative_binomial)
