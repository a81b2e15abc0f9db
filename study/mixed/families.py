"""How a response scatters about its mean. A family owns its link, checks, simulator and stochastic error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

from ..errors import InputError, require_known
from ..io.arguments import Range, checked
from . import distributions, responses
from .data import MixedData, Units
from .links import Identity, Link, Log, Logit

MOST_COUNT = 1e9
_ROUNDING = 1e-6

type Fault = tuple[np.ndarray, str]
"""Which rows are wrong, and advice."""


class Scatter(NamedTuple):
    """A family, with its parameters drawn."""

    distribution: Callable[[jax.Array], dist.Distribution]
    """Of an observation given its linear predictor. Its `sample` is the simulator."""
    error_variance: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    """The mean stochastic variance, given the overall mean, its biological variance and the latent one."""
    sigma: Any = 0.0
    """The SD of what is an observation's own, yet biological. With a log link, its CV² is exp(σ²) - 1."""
    parameters: dict[str, Any] = {}  # noqa: RUF012
    """To report."""
    shift: Any = 0.0
    """From the linear predictor to the centre of an observation's own effect, which is what lme4 would give."""
    given_own_effect: Callable[[jax.Array], dist.Distribution] | None = None


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    link: ClassVar[Link] = Log()
    is_discrete: ClassVar[bool] = True
    has_own_effect: ClassVar[bool] = False
    """Whether each observation has a normal effect of its own, on top of its stochastic error."""
    has_own_variation: ClassVar[bool] = True
    """Whether such an effect, or something that it could not be told from, is in the model."""
    takes_exposure: ClassVar[bool] = True
    takes_trials: ClassVar[bool] = False
    can_be_truncated: ClassVar[bool] = False
    has_likelihood_engine: ClassVar[bool] = True

    is_truncated: bool = False

    @property
    def scale(self) -> str:
        """Of the repeatability to lead with."""
        return "expected"

    @abstractmethod
    def scatter(self, data: MixedData) -> Scatter:
        """Draws the family's parameters."""

    def faults(self, response: np.ndarray, trials: np.ndarray | None) -> Iterator[Fault]:
        yield response < 0, "It cannot be negative; leave a missing value blank, or use the gaussian family."
        yield (
            np.abs(response - response.round()) > _ROUNDING,
            "A rate is not a count: give the whole number of events, and the observation time as --exposure. "
            "For amounts use --family tweedie, for intervals gamma, and for measurements gaussian.",
        )
        yield response > MOST_COUNT, f"Counts may be up to {MOST_COUNT:,.0f}."

    def units(self, response: np.ndarray) -> Units:
        return Units()

    def constants(self, response: np.ndarray) -> Any:
        return None

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        """For a rough fit, on the link's scale: residuals, their stochastic variance, and the shape of any excess."""
        mean = np.exp(linear)
        return response / mean - 1, 1 / mean, 1.0

    def with_own_effect(self) -> Family:
        """The family that also stands for a random intercept with one row to a level."""
        return self

    def _sigma(self, data: MixedData) -> jax.Array:
        """An engine starts somewhat below the SD of the log responses."""
        start = 0.7 * jnp.log(data.response + 0.5).std() + 0.01 if self.link.is_of_rate else 0.7
        prior = dist.HalfNormal(data.form.priors.sigma_sd * self.link.breadth)
        return numpyro.sample("sigma", prior, infer={"start": start})

    def _lognormal(self, data: MixedData, integrated: Any, given: Any, error_variance: Any, **others: Any) -> Scatter:
        sigma = self._sigma(data)
        shift, parameters = -(sigma**2) / 2, {"sigma": sigma, **others}
        return Scatter(
            lambda linear: integrated(linear + shift, sigma), error_variance, sigma, parameters, shift, given
        )


def _poisson_error(mean: jax.Array, *_: jax.Array) -> jax.Array:
    return mean


def _truncated_poisson(linear: jax.Array) -> dist.Distribution:
    return responses.Truncated(responses.Poisson(linear))


@dataclass(frozen=True)
class PoissonFamily(Family):
    name, title = "poisson", "Poisson"
    has_own_variation, can_be_truncated = False, True

    @property
    def scale(self) -> str:
        """With no variation of an observation's own, one group would have all that of the expected counts."""
        return "expected" if self.is_truncated else "observed"

    def scatter(self, data: MixedData) -> Scatter:
        return Scatter(_truncated_poisson if self.is_truncated else responses.Poisson, _poisson_error)

    def with_own_effect(self) -> Family:
        return PoissonLogNormalFamily(self.is_truncated)


@dataclass(frozen=True)
class PoissonLogNormalFamily(Family):
    name, title = "poisson_lognormal", "Poisson-lognormal"
    has_own_effect = can_be_truncated = True

    points: int = distributions.POINTS

    def scatter(self, data: MixedData) -> Scatter:
        if self.is_truncated:
            integrated = partial(responses.WithOwnEffect, _truncated_poisson)
            return self._lognormal(data, integrated, _truncated_poisson, _poisson_error)
        integrated = partial(distributions.PoissonLogNormal, points=self.points)
        return self._lognormal(data, integrated, responses.Poisson, _poisson_error)


@dataclass(frozen=True)
class NegativeBinomialFamily(Family):
    name, title = "negative_binomial", "Negative binomial"
    can_be_truncated = True

    def scatter(self, data: MixedData) -> Scatter:
        sigma = self._sigma(data)
        dispersion = 1 / (jnp.expm1(sigma**2) + 1e-8)

        def distribution(linear: jax.Array) -> dist.Distribution:
            count = responses.NegativeBinomial(linear, dispersion)
            return responses.Truncated(count) if self.is_truncated else count

        return Scatter(distribution, _poisson_error, sigma, {"dispersion": dispersion})


@dataclass(frozen=True)
class RefractoryFamily(Family):
    """Its likelihood is a table of the data's counts, which is too rough for Laplace's approximation."""

    name, title = "refractory", "Counts with a refractory period"
    has_own_effect, has_likelihood_engine = True, False

    shape: float = 1.0
    """Of the gamma intervals between events."""

    def constants(self, response: np.ndarray) -> Any:
        return distributions.RefractoryTable.of(response, self.shape)

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        residual, variance, excess = super().working(linear, response, trials)
        return residual, variance / self.shape, excess

    def scatter(self, data: MixedData) -> Scatter:
        integrated = partial(distributions.RefractoryLogNormal, table=data.constants)
        return self._lognormal(data, integrated, None, lambda mean, *_: mean / self.shape)


@dataclass(frozen=True)
class TweedieFamily(Family):
    name, title = "tweedie", "Tweedie amounts"
    is_discrete, has_own_effect = False, True

    def faults(self, response: np.ndarray, trials: np.ndarray | None) -> Iterator[Fault]:
        yield next(super().faults(response, trials))

    def units(self, response: np.ndarray) -> Units:
        return Units(size=response.mean())

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        return response * np.exp(-linear) - 1, 0.0, np.exp(-0.7 * linear)

    def scatter(self, data: MixedData) -> Scatter:
        powers = dist.Uniform(distributions.LEAST_POWER, distributions.MOST_POWER)
        power = numpyro.sample("power", powers, infer={"start": 1.5})
        start = {"start": data.response.var() / 3}
        dispersion = numpyro.sample("relative_dispersion", dist.LogNormal(-1, 2), infer=start)
        return self._lognormal(
            data,
            lambda loc, scale: distributions.TweedieLogNormal(loc, scale, dispersion, power),
            lambda linear: distributions.Tweedie(linear, dispersion, power),
            lambda mean, _, latent: dispersion * mean**power * jnp.exp(power * (power - 1) * latent / 2),
            power=power,
            dispersion=dispersion * data.units.size ** (2 - power),
        )


@dataclass(frozen=True)
class GammaFamily(Family):
    """For intervals between events, all of whose own variation is stochastic error. Shape 1 is a Poisson process."""

    name, title = "gamma", "Gamma intervals"
    is_discrete = takes_exposure = False

    def faults(self, response: np.ndarray, trials: np.ndarray | None) -> Iterator[Fault]:
        yield next(super().faults(response, trials))
        yield response == 0, "An interval must be positive: merge simultaneous events, or use finer times."

    def units(self, response: np.ndarray) -> Units:
        return Units(size=response.mean())

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        return response * np.exp(-linear) - 1, 0.0, 1.0

    def scatter(self, data: MixedData) -> Scatter:
        shape = numpyro.sample("shape", dist.LogNormal(0, data.form.priors.log_shape_sd), infer={"start": 1.0})
        return Scatter(
            lambda linear: dist.Gamma(shape, shape * jnp.exp(-linear), validate_args=False),
            lambda mean, variance, _: (mean**2 + variance) / shape,
            parameters={"shape": shape},
        )


@dataclass(frozen=True)
class GaussianFamily(Family):
    """Nothing tells stochastic error from an observation's own variation, so all scales are one."""

    name, title, link = "gaussian", "Gaussian", Identity()
    is_discrete = takes_exposure = False

    @property
    def scale(self) -> str:
        return "observed"

    def faults(self, response: np.ndarray, trials: np.ndarray | None) -> Iterator[Fault]:
        return iter(())

    def units(self, response: np.ndarray) -> Units:
        return Units(response.mean(), response.std(ddof=1))

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        return response - linear, 0.0, 1.0

    def scatter(self, data: MixedData) -> Scatter:
        sigma = self._sigma(data)
        distribution = partial(dist.Normal, scale=sigma, validate_args=False)
        return Scatter(distribution, lambda *_: jnp.zeros(()), sigma, {"sigma": sigma * data.units.size})


@dataclass(frozen=True)
class BinomialFamily(Family):
    name, title, link = "binomial", "Binomial", Logit()
    has_own_variation, takes_exposure, takes_trials = False, False, True

    @property
    def scale(self) -> str:
        return "link"

    def faults(self, response: np.ndarray, trials: np.ndarray | None) -> Iterator[Fault]:
        if trials is None:
            advice = "A binomial response is 0 or 1. For several trials, write cbind(successes, failures) ~ ..."
            yield (response != 0) & (response != 1), advice
            return
        for counted in (response, trials - response):
            is_count = (counted >= 0) & (counted <= MOST_COUNT) & (np.abs(counted - counted.round()) <= _ROUNDING)
            yield ~is_count, "Successes and failures are whole numbers, and neither can be negative."

    def working(self, linear: np.ndarray, response: np.ndarray, trials: Any) -> tuple[Any, Any, Any]:
        chance = expit(linear).clip(1e-3, 1 - 1e-3)
        return (response / trials - chance) / (chance * (1 - chance)), 1 / (trials * chance * (1 - chance)), 1.0

    def scatter(self, data: MixedData) -> Scatter:
        return Scatter(
            lambda linear: responses.Binomial(linear, data.trials),
            lambda mean, variance, _: (
                (mean * (1 - mean) - variance) * jnp.average(1 / data.trials, weights=data.weight)
            ),
        )

    def with_own_effect(self) -> Family:
        return BinomialLogitNormalFamily()


@dataclass(frozen=True)
class BinomialLogitNormalFamily(BinomialFamily):
    name, title = "binomial_logitnormal", "Binomial"
    has_own_effect = has_own_variation = True

    def scatter(self, data: MixedData) -> Scatter:
        plain, sigma = super().scatter(data), self._sigma(data)
        return plain._replace(
            distribution=lambda linear: responses.WithOwnEffect(responses.Binomial, linear, sigma, data.trials),
            sigma=sigma,
            parameters={"sigma": sigma},
            given_own_effect=plain.distribution,
        )


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(PoissonLogNormalFamily, PoissonFamily, NegativeBinomialFamily, RefractoryFamily),
        *(TweedieFamily, GammaFamily, GaussianFamily, BinomialFamily, BinomialLogitNormalFamily),
    )
}
_OTHER_NAMES = {"intervals": "gamma", "nbinom2": "negative_binomial", "normal": "gaussian", "bernoulli": "binomial"}


def family_named(name: str | None, *, refractory: float | None = None, truncated: bool = False) -> Family:
    """`refractory` is the commonest interval between events, as a share of the mean one."""
    name = str(name or ("poisson_lognormal" if refractory is None else "refractory")).casefold().replace("-", "_")
    name = _OTHER_NAMES.get(name, name)
    require_known(name, FAMILIES, "family")
    family = FAMILIES[name](checked("truncated", truncated, bool))
    if family.is_truncated and not family.can_be_truncated:
        can = ", ".join(name for name, kind in FAMILIES.items() if kind.can_be_truncated)
        raise InputError(f"The {name} family cannot be truncated. These can: {can}.")
    if not isinstance(family, RefractoryFamily):
        if refractory is not None:
            raise InputError(f"--refractory does not apply to the {name} family.")
        return family
    if refractory is None:
        raise InputError(
            "Counts alone cannot tell a refractory period from a lack of biological variation. Give --refractory, "
            "the commonest interval as a share of the mean one: --family gamma estimates it from intervals."
        )
    allowed = Annotated[float, Range(at_least=0, at_most=0.95)]
    return replace(family, shape=1 / (1 - checked("refractory, a share of the mean interval,", refractory, allowed)))
