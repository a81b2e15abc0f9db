"""From the linear predictor to the mean response, and what normal effects on the one do to the other."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from .quadrature import normal_nodes

_POINTS = 32
_LOGISTIC_VARIANCE = np.pi**2 / 3  # a binary response is the sign of a logistic variable


@dataclass(frozen=True)
class Link(ABC):
    name: ClassVar[str]
    breadth: ClassVar[float] = 1.0
    """The usual size of an effect on this scale."""
    is_of_rate: ClassVar[bool] = False
    """Whether the mean is a rate, so that an offset is its log exposure and effects give it a CV."""
    is_linear: ClassVar[bool] = False
    """Whether the linear predictor is in the response's units."""

    @abstractmethod
    def __call__(self, mean: Any) -> Any:
        """Finite for any mean that data can have."""

    @abstractmethod
    def mean(self, linear: Any, among: Any = 0.0, own: Any = 0.0) -> Any:
        """Over effects of variance `among` for groups, and `own` for observations."""

    @abstractmethod
    def variance(self, linear: Any, mean: Any, component: Any, total: Any) -> Any:
        """Of the mean response among the levels of a component of the `total` variance about `linear`."""

    def shares(self, component: Any, total: Any, part: Any, whole: Any) -> dict[str, Any]:
        """On each scale that leaves out stochastic error. `part` and `whole` are the `variance` of the first two."""
        return {"latent": component / total, "expected": part / whole}


class Log(Link):
    """An observation's own effect multiplies its mean by one on average."""

    name, is_of_rate = "log", True

    def __call__(self, mean: Any) -> Any:
        return jnp.log(mean + 1e-3)

    def mean(self, linear: Any, among: Any = 0.0, own: Any = 0.0) -> Any:
        return jnp.exp(linear + among / 2)

    def variance(self, linear: Any, mean: Any, component: Any, total: Any) -> Any:
        return mean**2 * jnp.expm1(component)

    def shares(self, component: Any, total: Any, part: Any, whole: Any) -> dict[str, Any]:
        """In a form that a draw far in the tail cannot overflow."""
        expected = jnp.exp(component - total) * jnp.expm1(-component) / jnp.expm1(-total)
        return super().shares(component, total, part, whole) | {"expected": expected}


class Identity(Link):
    name, is_linear = "identity", True

    def __call__(self, mean: Any) -> Any:
        return mean

    def mean(self, linear: Any, among: Any = 0.0, own: Any = 0.0) -> Any:
        return linear

    def variance(self, linear: Any, mean: Any, component: Any, total: Any) -> Any:
        return component


class Logit(Link):
    name, breadth = "logit", 2.0

    def __call__(self, mean: Any) -> Any:
        return jnp.log((mean + 1e-3) / (1.001 - mean))

    def mean(self, linear: Any, among: Any = 0.0, own: Any = 0.0) -> Any:
        nodes, weights = normal_nodes(_POINTS)
        return jax.nn.sigmoid(_last(linear) + _root(_last(among + own)) * nodes) @ weights

    def variance(self, linear: Any, mean: Any, component: Any, total: Any) -> Any:
        """de Villemereuil et al. (2016), equation 5."""
        nodes, weights = normal_nodes(_POINTS)
        by_level = self.mean(_last(linear) + _root(_last(component)) * nodes, _last(total - component))
        return (by_level - _last(by_level @ weights)) ** 2 @ weights

    def shares(self, component: Any, total: Any, part: Any, whole: Any) -> dict[str, Any]:
        return super().shares(component, total, part, whole) | {"link": component / (total + _LOGISTIC_VARIANCE)}


def _last(values: Any) -> jax.Array:
    return jnp.asarray(values)[..., None]


def _root(variance: jax.Array) -> jax.Array:
    """With a derivative where nothing is left of the variance."""
    return jnp.sqrt(jnp.maximum(variance, 1e-300))


def cv_of(latent_variance: Any) -> Any:
    """The CV of a lognormal rate."""
    return jnp.sqrt(jnp.expm1(latent_variance))
