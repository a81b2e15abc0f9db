"""The count as a predictor: a normal outcome that is linear in the true rate of an individual, or of a row."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from .data import MixedData, OutcomeData, OutcomeForm
from .effects import Effects, along
from .links import cv_of


class OutcomeLine(NamedTuple):
    """A standardised outcome, normal about `level` + `slope` × a unit's own multiplier of the rate, whose mean is 1."""

    level: jax.Array
    slope: jax.Array
    residual_sd: jax.Array
    reported: dict[str, jax.Array]

    def given(self, log_multiplier: jax.Array) -> dist.Distribution:
        return dist.Normal(self.level + self.slope * jnp.exp(log_multiplier), self.residual_sd, validate_args=False)


def sample_outcome(data: MixedData, effects: Effects, own_sd: jax.Array) -> OutcomeLine:
    """`own_sd` is that of the log multiplier.

    The parameters are the SD that the outcome's covariates leave, and the correlation of that part with the rate.
    Unlike a slope, these stay bounded where the counts show little variation in rate.
    """
    outcome, form, priors = data.outcome, data.form.outcome, data.form.priors
    assert outcome and form
    weight = None if data.weight is None else data.weight[outcome.first_row]
    relative, typical, variance = _explained(data, effects, outcome, form, weight)
    cv = cv_of(own_sd**2 + variance)

    prior = dist.Normal(0, priors.outcome_sd).expand([1 + outcome.linear.basis.shape[1]])
    coefficients = numpyro.sample("outcome_coefficients", prior, infer={"start": 0})
    spread = numpyro.sample("outcome_spread", dist.HalfNormal(priors.outcome_sd), infer={"start": 1})
    hints = _hints(data, outcome, form, cv, weight) if form.is_guided else (0, 0)
    correlation = numpyro.deterministic("outcome_correlation", _sample_correlation(priors.correlation_shape, *hints))
    slope, residual_sd = correlation * spread / cv, spread * jnp.sqrt(1 - correlation**2)

    # A group's effects are centred on the log scale, and a row's own on the rate's.
    log_rate = effects.coefficients[0] + typical + (0 if form.individual is None else own_sd**2 / 2)
    mean_rate = jnp.exp(log_rate) * data.units.size / data.units.exposure
    at_rate_zero = coefficients.at[0].add(outcome.units.origin / outcome.units.size - slope)
    named = jnp.append(outcome.linear.to_coefficients @ at_rate_zero, slope / mean_rate)
    reported = {
        "outcome_coefficient": outcome.units.size * named,
        "outcome_residual_sd": outcome.units.size * residual_sd,
        "outcome_r2_expected": correlation**2,
    }
    return OutcomeLine(along(outcome.linear, coefficients) - slope, slope * relative, residual_sd, reported)


def _explained(data: MixedData, effects: Effects, outcome: OutcomeData, form: OutcomeForm, weight: Any) -> Any:
    """Covariates' and other groups' part of each rate, over its mean; that mean's log; and its latent variance."""
    if len(effects.coefficients) == 1 and not form.rate_groups:
        return 1.0, 0.0, 0.0
    of_groups = (effects.by_level[group][0][data.groups[group].level[outcome.first_row]] for group in form.rate_groups)
    rates = jnp.exp(outcome.rate_basis @ effects.coefficients[1:] + sum(of_groups))
    mean = jnp.average(rates, weights=weight)
    return rates / mean, jnp.log(mean), jnp.log1p(jnp.average((rates / mean - 1) ** 2, weights=weight))


def _hints(data: MixedData, outcome: OutcomeData, form: OutcomeForm, cv: jax.Array, weight: Any) -> tuple[Any, Any]:
    """The information and score of the correlation at zero, roughly."""
    count = data.response if data.weight is None else data.weight * data.response
    if form.individual is not None:
        count = jax.ops.segment_sum(count, data.groups[form.individual].level, len(outcome.values))
    count, values = jnp.asarray(count), jnp.asarray(outcome.values)
    used = jnp.ones(len(count), bool) if weight is None else weight == 1
    signal = (count.mean(where=used) + 1e-3) * cv**2
    one, other = ((each - each.mean(where=used)) / each.std(where=used, ddof=1) for each in (count, values))
    share = signal / (signal + 1)
    return used.sum() * share, jnp.nan_to_num((one * other).sum(where=used)) * jnp.sqrt(share)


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
