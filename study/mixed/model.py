"""The count as a response and as a predictor: the parts that studies, real fits and plans share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from .distributions import CountAndOutcome
from .effects import Effects, RoughFit, sample_effects
from .families import Scatter
from .priors import Priors

Family = Callable[[jax.Array, Priors], Scatter]


def count_as_response(
    response: jax.Array,
    basis: jax.Array,
    family: Family,
    priors: Priors,
    offset: Any = 0,
    rough: RoughFit | None = None,
) -> tuple[Effects, Scatter]:
    """A generalised linear mixed model with a log link."""
    effects, scatter = sample_effects(response, basis, priors, rough), family(response, priors)
    numpyro.sample("response", scatter.distribution(effects.log_mean + offset), obs=response)
    return effects, scatter


class OutcomeLine(NamedTuple):
    """A standardised outcome, normal about `level` + `slope` × (rate / mean rate)."""

    level: jax.Array
    slope: jax.Array
    residual_sd: jax.Array
    coefficients: jax.Array
    """The outcome's mean, and the slopes of its other covariates."""
    r2: jax.Array


def _sample_correlation(shape: float, information: Any, score: Any) -> jax.Array:
    """A symmetric beta on (-1, 1), in a coordinate that is standard where the data say this much about it.

    The less that rates vary, the less is known of their correlation with anything. The change of variables is exact,
    and takes that funnel out of the posterior.
    """
    spread = (0.3 * shape + information / 4) ** -0.5  # of the logit
    centre = spread**2 * score / 2
    to_raw = [dist.transforms.SigmoidTransform().inv, dist.transforms.AffineTransform(-centre / spread, 1 / spread)]
    raw = numpyro.sample("raw_correlation", dist.TransformedDistribution(dist.Beta(shape, shape), to_raw))
    return jnp.tanh((centre + spread * raw) / 2)


def sample_outcome(
    basis: jax.Array, cv: jax.Array, priors: Priors, information: Any = 0, score: Any = 0
) -> OutcomeLine:
    """The outcome's dependence on a rate of this CV.

    The parameters are the SD that the outcome's covariates leave, and the correlation of that part with the rate.
    Unlike a slope, these stay bounded where the counts show little variation in rate. A rough `information` and
    `score` of the correlation at zero help an engine, and change no posterior.
    """
    prior = dist.Normal(0, priors.outcome_sd).expand([1 + basis.shape[1]])
    coefficients = numpyro.sample("outcome_coefficients", prior, infer={"start": 0})
    spread = numpyro.sample("outcome_spread", dist.HalfNormal(priors.outcome_sd), infer={"start": 1})
    correlation = _sample_correlation(priors.correlation_shape, information, score)
    slope = correlation * spread / cv
    level = coefficients[0] + basis @ coefficients[1:] - slope
    return OutcomeLine(level, slope, spread * jnp.sqrt(1 - correlation**2), coefficients, correlation**2)


def observe_count_and_outcome(
    count: jax.Array, value: jax.Array, log_mean: Any, log_relative_rate: Any, sigma: jax.Array, outcome: OutcomeLine
) -> None:
    """One count for each outcome. The two logs are of means, which the row's own lognormal variation multiplies."""
    exposure = jnp.exp(log_mean - log_relative_rate)
    location = log_relative_rate - sigma**2 / 2
    pair = CountAndOutcome(location, sigma, outcome.level, outcome.slope, outcome.residual_sd, exposure)
    numpyro.sample("count_and_outcome", pair, obs=jnp.stack([count, value], -1))
