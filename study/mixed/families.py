"""How an observation scatters about its log mean: by biological variation that is its own, and stochastic error."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from .distributions import (
    LEAST_POWER,
    MOST_POWER,
    POINTS,
    NegativeBinomial,
    PoissonLogNormal,
    RefractoryLogNormal,
    RefractoryTable,
    TweedieLogNormal,
)
from .priors import Priors


class Scatter(NamedTuple):
    """A family, with its parameters drawn."""

    distribution: Callable[[jax.Array], dist.Distribution]
    """Of an observation, given the log of its mean."""
    sigma: Any
    """The SD of log rates among observations: whatever its shape, its CV² is exp(sigma²) - 1."""
    error_variance: Callable[[jax.Array, jax.Array], jax.Array]
    """The mean stochastic variance, given the overall mean and the latent variance."""
    parameters: dict[str, Any]
    """To report."""
    intercept_shift: Any = 0.0
    """From the log of the mean to the intercept that lme4 or glmmTMB would give."""


def sample_log_rate_sd(name: str, counts: jax.Array, prior_sd: float) -> jax.Array:
    """A half-normal SD of log rates, which an engine starts somewhat below that of the log `counts`."""
    start = 0.7 * jnp.log(counts + 0.5).std() + 0.01
    return numpyro.sample(name, dist.HalfNormal(prior_sd), infer={"start": start})


def _lognormal(
    response: jax.Array,
    priors: Priors,
    distribution: Callable[..., dist.Distribution],
    error_variance: Callable[[jax.Array, jax.Array], jax.Array],
    **parameters: jax.Array,
) -> Scatter:
    sigma = sample_log_rate_sd("sigma", response, priors.sigma_sd)
    shift, reported = -(sigma**2) / 2, {"sigma": sigma, **parameters}
    return Scatter(lambda log_mean: distribution(log_mean + shift, sigma), sigma, error_variance, reported, shift)


def poisson_lognormal(response: jax.Array, priors: Priors, points: int = POINTS) -> Scatter:
    return _lognormal(response, priors, partial(PoissonLogNormal, points=points), lambda mean, _: mean)


def negative_binomial(response: jax.Array, priors: Priors) -> Scatter:
    sigma = sample_log_rate_sd("sigma", response, priors.sigma_sd)
    dispersion = 1 / (jnp.expm1(sigma**2) + 1e-8)
    distribution = partial(NegativeBinomial, dispersion=dispersion)
    return Scatter(distribution, sigma, lambda mean, _: mean, {"dispersion": dispersion})


def refractory(response: jax.Array, priors: Priors, table: RefractoryTable) -> Scatter:
    return _lognormal(response, priors, partial(RefractoryLogNormal, table=table), lambda mean, _: mean / table.shape)


def tweedie(response: jax.Array, priors: Priors, unit: Any) -> Scatter:
    """For amounts divided by `unit`, which is their mean."""
    power = numpyro.sample("power", dist.Uniform(LEAST_POWER, MOST_POWER), infer={"start": 1.5})
    dispersion = numpyro.sample("relative_dispersion", dist.LogNormal(-1, 2), infer={"start": response.var() / 3})
    return _lognormal(
        response,
        priors,
        partial(TweedieLogNormal, dispersion=dispersion, power=power),
        lambda mean, variance: dispersion * mean**power * jnp.exp(power * (power - 1) * variance / 2),
        power=power,
        dispersion=dispersion * unit ** (2 - power),
    )


def gamma(response: jax.Array, priors: Priors) -> Scatter:
    """For intervals between events, all of whose own variation is stochastic error. Shape 1 is a Poisson process."""
    shape = numpyro.sample("shape", dist.LogNormal(0, priors.log_shape_sd), infer={"start": 1.0})
    return Scatter(
        lambda log_mean: dist.Gamma(shape, shape * jnp.exp(-log_mean), validate_args=False),
        0.0,
        lambda mean, variance: mean**2 * jnp.exp(variance) / shape,
        {"shape": shape},
    )


FAMILIES: dict[str, Callable[..., Scatter]] = {
    family.__name__: family for family in (poisson_lognormal, negative_binomial, refractory, tweedie, gamma)
}
