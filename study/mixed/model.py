"""The generalised linear mixed model behind studies, real fits and plans."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from . import individuals
from .data import MixedData
from .distributions import CountAndOutcome
from .effects import Effects, along, sample_effects
from .families import Scatter
from .outcome import OutcomeLine, sample_outcome
from .responses import ZeroInflated
from .variance import POPULATION, Partition, sample_explained


class Drawn(NamedTuple):
    """The model at one value of its parameters and effects."""

    partition: Partition
    line: OutcomeLine | None

    def reported(self) -> dict[str, jax.Array]:
        return self.partition.reported() | (self.line.reported if self.line else {})

    def responses(self) -> dist.Distribution:
        """Of each row given the groups' effects, with its own integrated out."""
        drawn, data = self.partition, self.partition.data
        linear = jnp.broadcast_to(_with_offset(data, drawn.effects), data.response.shape)
        return _with_zeros(data, drawn.scatter.distribution(linear), drawn.zero_coefficients)


def mixed_model(data: MixedData) -> Drawn:
    """Draws the parameters and effects, and observes the data. The caller chooses what to report."""
    form, effects = data.form, sample_effects(data)
    scatter = form.family.scatter(data)
    zero_coefficients = line = None
    if data.zero is not None:
        prior = dist.Normal(0, form.priors.zero_sd).expand([1 + data.zero.basis.shape[1]])
        start = jnp.zeros(prior.batch_shape).at[0].set(-1.5)
        zero_coefficients = numpyro.sample("zero_coefficients", prior, infer={"start": start})
    if form.outcome:
        individual = form.outcome.individual
        line = sample_outcome(data, effects, scatter.sigma if individual is None else effects.roots[individual][0, 0])
    explained = sample_explained(data, effects.coefficients[1:]) if len(effects.coefficients) > 1 else 0.0
    _observe(data, effects, scatter, zero_coefficients, line)
    return Drawn(Partition(data, effects, scatter, explained, zero_coefficients), line)


def drawn_at(key: jax.Array, data: MixedData, parameters: Mapping[str, Any]) -> Drawn:
    """Any site that is not among the `parameters` comes from its prior."""
    plain = data._replace(guide=None).with_form(has_latent_rows=False, has_integrated_group=False)
    with handlers.block(), handlers.seed(rng_seed=key), handlers.substitute(data=dict(parameters)):
        return mixed_model(plain)


def reported_at(data: MixedData, parameters: Mapping[str, Any]) -> dict[str, jax.Array]:
    """For a population whose covariates are exactly those of the data."""
    return drawn_at(jax.random.key(0), data, {**parameters, POPULATION: 0.0}).reported()


def simulate(key: jax.Array, data: MixedData, parameters: Mapping[str, Any]) -> tuple[MixedData, Drawn]:
    """A new response and outcome, from new effects."""
    of_sites, of_responses, of_outcomes = jax.random.split(key, 3)
    drawn = drawn_at(of_sites, data, parameters)
    effects, scatter, line = drawn.partition.effects, drawn.partition.scatter, drawn.line
    if not (line and data.outcome and data.form.outcome):
        return data._replace(response=drawn.responses().sample(of_responses)), drawn
    if data.form.outcome.individual is None:
        linear = jnp.broadcast_to(_with_offset(data, effects), data.response.shape)
        response, values = _pair(linear, scatter, line).sample(of_responses).T
    else:
        response = drawn.responses().sample(of_responses)
        values = line.given(_of_individuals(data, effects)).sample(of_outcomes)
    return data._replace(response=response, outcome=data.outcome._replace(values=values)), drawn


def _observe(
    data: MixedData, effects: Effects, scatter: Scatter, zero_coefficients: Any, line: OutcomeLine | None
) -> None:
    form, linear, own = data.form, _with_offset(data, effects), None
    if form.has_integrated_group:
        numpyro.factor("response", individuals.log_likelihoods(data, scatter, linear, effects.roots[0][0, 0], line))
        return
    if form.has_latent_rows and scatter.given_own_effect:
        standard = numpyro.sample("raw_own_effects", dist.Normal(0, 1).expand(data.response.shape))
        own = scatter.shift + scatter.sigma * standard
        responses = scatter.given_own_effect(linear + own)
    else:
        responses = scatter.distribution(linear)

    if line and data.outcome and form.outcome:
        own = own if form.outcome.individual is None else _of_individuals(data, effects)
        with _weighted(None if data.weight is None else data.weight[data.outcome.first_row]):
            if own is None:  # a row's own rate is then integrated out of its count and its outcome together
                both = jnp.stack([data.response, data.outcome.values], -1)
                numpyro.sample("response", _pair(linear, scatter, line), obs=both)
                return
            numpyro.sample("outcome", line.given(own), obs=data.outcome.values)
    with _weighted(data.weight):
        numpyro.sample("response", _with_zeros(data, responses, zero_coefficients), obs=data.response)


def _weighted(weight: Any) -> Any:
    return nullcontext() if weight is None else handlers.scale(scale=weight)


def _with_offset(data: MixedData, effects: Effects) -> jax.Array:
    return effects.linear if data.offset is None else effects.linear + data.offset


def _with_zeros(data: MixedData, responses: dist.Distribution, coefficients: Any) -> dist.Distribution:
    if data.zero is None:
        return responses
    return ZeroInflated(responses, along(data.zero, coefficients), is_hurdle=data.form.family.is_truncated)


def _pair(linear: jax.Array, scatter: Scatter, line: OutcomeLine) -> dist.Distribution:
    return CountAndOutcome(scatter.shift, scatter.sigma, line.level, line.slope, line.residual_sd, jnp.exp(linear))


def _of_individuals(data: MixedData, effects: Effects) -> jax.Array:
    """The log of each one's multiplier of the rate."""
    individual = data.form.outcome and data.form.outcome.individual
    assert individual is not None
    return effects.by_level[individual][0] - effects.roots[individual][0, 0] ** 2 / 2
