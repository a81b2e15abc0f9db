"""Distributions of a response given its linear predictor, and the changes that any of them can take."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints

from ..engines.smooth import softplus
from .events import count_events
from .quadrature import integrate_log_rate, log_gamma, normal_nodes, stage

_POINTS_FOR_DENSITY, _POINTS_FOR_MEAN = 11, 16
_LEAST_CHANCE = 1e-50  # whose fourth derivative is still finite


class Response(Distribution):
    """Its parameters are those that `arg_constraints` names, in that order. It checks none: the engines do."""

    support = constraints.nonnegative_integer

    def __init__(self, *parameters: Any) -> None:
        for name, value in zip(self.arg_constraints, parameters, strict=True):
            setattr(self, name, value)
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, parameters)), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.draw(key, (*sample_shape, *self.batch_shape))

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        raise NotImplementedError


class Poisson(Response):
    arg_constraints: ClassVar = {"log_mean": constraints.real}

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.log_mean)

    def log_prob(self, value: Any) -> jax.Array:
        return value * self.log_mean - self.mean - gammaln(value + 1.0)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return count_events(key, jnp.broadcast_to(self.mean, shape))

    def log_chance_of_none(self) -> jax.Array:
        return -self.mean

    def after_first_event(self, key: jax.Array, log_chance: jax.Array) -> jax.Array:
        """The mean of the count that follows a first event, before which none had this chance."""
        return self.mean + log_chance


class NegativeBinomial(Response):
    """A Poisson count whose rate is gamma. Unlike NumPyro's, it stays accurate as it nears the Poisson."""

    arg_constraints: ClassVar = {"log_mean": constraints.real, "dispersion": constraints.positive}

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.log_mean)

    def log_prob(self, value: Any) -> jax.Array:
        dispersion = self.dispersion
        ways = log_gamma(value + dispersion) - log_gamma(dispersion) - log_gamma(value + 1)
        log_odds = self.log_mean - jnp.log(dispersion)
        return ways + value * log_odds - (value + dispersion) * stage(jnp.log1p(stage(jnp.exp(log_odds))))

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        rates, events = jax.random.split(key)
        return count_events(events, self.mean * jax.random.gamma(rates, self.dispersion, shape) / self.dispersion)

    def log_chance_of_none(self) -> jax.Array:
        return -self.dispersion * jnp.log1p(self.mean / self.dispersion)

    def after_first_event(self, key: jax.Array, log_chance: jax.Array) -> jax.Array:
        wait = self.dispersion / self.mean
        time = wait * jnp.expm1(-log_chance / self.dispersion)
        return jax.random.gamma(key, self.dispersion + 1, log_chance.shape) / (wait + time) * (1 - time)


class Binomial(Response):
    arg_constraints: ClassVar = {"logits": constraints.real, "trials": constraints.nonnegative_integer}

    @property
    def mean(self) -> jax.Array:
        return self.trials * jax.nn.sigmoid(self.logits)

    def log_prob(self, value: Any) -> jax.Array:
        ways = gammaln(self.trials + 1.0) - gammaln(value + 1.0) - gammaln(self.trials - value + 1.0)
        return ways + value * self.logits - jnp.abs(self.trials) * softplus(self.logits)  # abs shows it to be concave

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.binomial(key, self.trials, jax.nn.sigmoid(self.logits), shape)


class Truncated(Response):
    """A Poisson or negative binomial count, given that it is not zero."""

    pytree_data_fields = ("count",)

    def __init__(self, count: Poisson | NegativeBinomial) -> None:
        self.count = count
        Distribution.__init__(self, count.batch_shape, validate_args=False)

    def _log_chance_of_some(self) -> jax.Array:
        """Where it would underflow, it is the mean."""
        chance = -jnp.expm1(self.count.log_chance_of_none())
        is_tiny = chance < _LEAST_CHANCE
        return jnp.where(is_tiny, self.count.log_mean, jnp.log(jnp.where(is_tiny, 1, chance)))

    @property
    def mean(self) -> jax.Array:
        return jnp.exp(self.count.log_mean - self._log_chance_of_some())

    def log_prob(self, value: Any) -> jax.Array:
        return self.count.log_prob(value) - self._log_chance_of_some()

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """The time of the first event, and then the rest. Rejecting zeros could take for ever."""
        first, rate, rest = jax.random.split(key, 3)
        log_chance = jnp.log1p(-jax.random.uniform(first, shape) * jnp.exp(self._log_chance_of_some()))
        return 1 + count_events(rest, jnp.maximum(self.count.after_first_event(rate, log_chance), 0))


class ZeroInflated(Response):
    """With a chance of an extra zero. In a hurdle, the count itself is never zero."""

    pytree_data_fields = ("count", "logits")
    pytree_aux_fields = ("is_hurdle",)

    def __init__(self, count: Distribution, logits: Any, *, is_hurdle: bool) -> None:
        self.count, self.logits, self.is_hurdle = count, logits, is_hurdle
        Distribution.__init__(self, jnp.broadcast_shapes(count.batch_shape, jnp.shape(logits)), validate_args=False)

    @property
    def mean(self) -> jax.Array:
        return jax.nn.sigmoid(-self.logits) * self.count.mean

    def log_prob(self, value: Any) -> jax.Array:
        counted = self.count.log_prob(jnp.maximum(value, 1) if self.is_hurdle else value)
        of_zero = self.logits if self.is_hurdle else self.logits + softplus(counted - self.logits)
        return jnp.where(value == 0, of_zero, counted) - softplus(self.logits)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        zeros, counts = jax.random.split(key)
        counted = self.count.sample(counts, shape[: len(shape) - len(self.count.batch_shape)])
        return jnp.where(jax.random.uniform(zeros, shape) < jax.nn.sigmoid(self.logits), 0, counted)


class WithOwnEffect(Response):
    """A response whose linear predictor is normal, for the families that have no integral of their own."""

    pytree_data_fields = ("loc", "scale", "trials")
    pytree_aux_fields = ("given",)

    def __init__(self, given: Callable[..., Distribution], loc: Any, scale: Any, trials: Any = None) -> None:
        """`given` takes the linear predictor, and any `trials`."""
        self.given, self.loc, self.scale, self.trials = given, loc, scale, trials
        Distribution.__init__(
            self,
            jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(trials if trials is not None else 0)),
            validate_args=False,
        )

    def _at(self, linear: jax.Array) -> Distribution:
        return self.given(linear) if self.trials is None else self.given(linear, self.trials)

    @property
    def mean(self) -> jax.Array:
        nodes, weights = normal_nodes(_POINTS_FOR_MEAN)
        return jnp.tensordot(
            weights, self._at(self.loc + self.scale * nodes.reshape(-1, *[1] * len(self.batch_shape))).mean, 1
        )

    def log_prob(self, value: Any) -> jax.Array:
        """The nodes go where they would for a Poisson count with a like likelihood: of the rarer outcome, if two."""
        if self.trials is None:
            sign, count = jnp.ones(()), value - jnp.exp(1 - value)
            exposure = (count + 0.5) / (value - 0.2 * jnp.exp(1 - value))
        else:
            sign, rarer = jnp.where(2 * value > self.trials, -1.0, 1.0), jnp.minimum(value, self.trials - value)
            commoner = self.trials - rarer
            count, exposure = rarer * commoner / self.trials, commoner**2 / self.trials

        def log_likelihood(linear: jax.Array) -> jax.Array:
            return self._at(sign * linear).log_prob(value)

        return integrate_log_rate(log_likelihood, sign * self.loc, self.scale, count, exposure, _POINTS_FOR_DENSITY)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        effects, responses = jax.random.split(key)
        return self._at(self.loc + self.scale * jax.random.normal(effects, shape)).sample(responses)
