"""Distributions of counts with the latent rate integrated out."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from . import quadrature
from .events import count_events
from .quadrature import log_gamma, stage

POINTS = 7
"""Of the quadrature over an observation's own log rate, by default."""


class PoissonLogNormal(Distribution):
    """A Poisson count whose log rate is normal. One quadrature point is Laplace's approximation."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.nonnegative_integer
    pytree_aux_fields = ("points",)

    def __init__(self, loc: Any, scale: Any, points: int = POINTS) -> None:
        self.loc, self.scale, self.points = loc, scale, points
        super().__init__(jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale)), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rates, events = jax.random.split(key)
        noise = jax.random.normal(rates, (*sample_shape, *self.batch_shape))
        return count_events(events, jnp.exp(self.loc + self.scale * noise))

    def log_prob(self, value: Any) -> jax.Array:
        return quadrature.poisson_lognormal(jnp.asarray(value, float), self.loc, self.scale, self.points)


class NegativeBinomial(Distribution):
    """A Poisson count whose rate is gamma. Unlike NumPyro's, it stays accurate as it nears the Poisson."""

    arg_constraints: ClassVar = {"log_mean": constraints.real, "dispersion": constraints.positive}
    support = constraints.nonnegative_integer

    def __init__(self, log_mean: Any, dispersion: Any) -> None:
        self.log_mean, self.dispersion = log_mean, dispersion
        super().__init__(jnp.broadcast_shapes(jnp.shape(log_mean), jnp.shape(dispersion)), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        rates, events = jax.random.split(key)
        relative = jax.random.gamma(rates, self.dispersion, (*sample_shape, *self.batch_shape)) / self.dispersion
        return count_events(events, jnp.exp(self.log_mean) * relative)

    def log_prob(self, value: Any) -> jax.Array:
        dispersion = self.dispersion
        ways = log_gamma(value + dispersion) - log_gamma(dispersion) - log_gamma(value + 1)
        log_odds = self.log_mean - jnp.log(dispersion)
        return ways + value * log_odds - (value + dispersion) * stage(jnp.log1p(stage(jnp.exp(log_odds))))


class RepeatedCounts(Distribution):
    """One individual's counts, along the last axis, with its normal effect on their log mean integrated out."""

    arg_constraints: ClassVar = {"log_mean": constraints.real, "individual_sd": constraints.positive}
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self, given: Callable[[jax.Array], Distribution], log_mean: Any, individual_sd: Any, sigma: Any, shape: Any
    ) -> None:
        """`given` is a count's distribution given its log mean, and `sigma` the spread of rates within it."""
        self.given, self.log_mean, self.individual_sd, self.sigma = given, log_mean, individual_sd, sigma
        super().__init__(shape[:-1], shape[-1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        individuals, counts = jax.random.split(key)
        effects = self.individual_sd * jax.random.normal(individuals, (*sample_shape, *self.batch_shape, 1))
        return self.given(self.log_mean + effects + jnp.zeros(self.event_shape)).sample(counts)

    def log_prob(self, value: Any) -> jax.Array:
        def log_likelihood(log_mean: jax.Array) -> jax.Array:
            # Individuals lie along the last axis, which a CPU vectorises.
            return stage(self.given(log_mean[:, None]).log_prob(value.T)).sum(1)

        weight = 1 / (1 + self.sigma**2 * (value.mean(-1) + 0.5))
        count, exposure = weight * value.sum(-1), weight * value.shape[-1]
        return quadrature.integrate_log_rate(
            log_likelihood, self.log_mean, self.individual_sd, count, exposure, points=5
        )


class CountAndOutcome(Distribution):
    """The pair (count, outcome): a Poisson count of a lognormal rate, and a normal outcome linear in that rate.

    The count's mean is `exposure` × rate, and the outcome's is `level` + `slope` × rate.
    """

    arg_constraints: ClassVar = {
        **dict.fromkeys(["loc", "level", "slope"], constraints.real),
        **dict.fromkeys(["scale", "residual_sd", "exposure"], constraints.positive),
    }
    support = constraints.real_vector
    points = 20

    def __init__(self, loc: Any, scale: Any, level: Any, slope: Any, residual_sd: Any, exposure: Any = 1.0) -> None:
        self.loc, self.scale, self.exposure = loc, scale, exposure
        self.level, self.slope, self.residual_sd = level, slope, residual_sd
        shape = jnp.broadcast_shapes(*(jnp.shape(getattr(self, name)) for name in self.arg_constraints))
        super().__init__(shape, (2,), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        normals, events = jax.random.split(key)
        of_rate, of_outcome = jax.random.normal(normals, (2, *sample_shape, *self.batch_shape))
        rate = jnp.exp(self.loc + self.scale * of_rate)
        outcome = self.level + self.slope * rate + self.residual_sd * of_outcome
        return jnp.stack([count_events(events, self.exposure * rate), outcome], -1)

    def log_prob(self, value: Any) -> jax.Array:
        count, outcome = value[..., 0], value[..., 1]
        gap, slope = (outcome - self.level) / self.residual_sd, self.slope / (self.residual_sd * self.exposure)
        location = self.loc + jnp.log(self.exposure)
        density = quadrature.poisson_lognormal_with_outcome(count, location, self.scale, gap, slope, self.points)
        return density - jnp.log(self.residual_sd)
