"""Elementary functions with their derivatives written out, to the fourth.

Each derivative is then worked out once for all the directions that it is taken in, and each direction costs one
multiplication. Those of JAX divide in every direction, and its derivatives of `gammaln` take a minute to compile.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from scipy.special import bernoulli

Function = Callable[[jax.Array], jax.Array]

_ORDERS = range(1, 5)
_SHIFT = 8  # from here on, six terms of Stirling's series are right to rounding
_HUGE = 1e300


def _with_derivatives(function: Function, *derivatives: Function) -> Function:
    if not derivatives:
        return function
    smooth, slope = jax.custom_jvp(lambda x: function(x)), _with_derivatives(*derivatives)
    smooth.defjvps(lambda tangent, _, x: tangent * slope(x))
    return smooth


def _of_log(order: int, inverse: jax.Array) -> jax.Array:
    """A derivative of log x, from 1 / x."""
    return (-1) ** (order - 1) * math.factorial(order - 1) * inverse**order


def _guarded_of_log(order: int, x: jax.Array) -> jax.Array:
    """Zero where there is no log, so that an impossible term which is given no weight spoils no derivative."""
    return _of_log(order, 1 / jnp.where(x > 0, x, jnp.inf))


def _of_softplus(order: int, x: jax.Array) -> jax.Array:
    odds = jnp.exp(-jnp.abs(x))
    larger = 1 / (1 + odds)
    bell, chance = odds * larger * larger, jnp.where(x > 0, larger, odds * larger)
    return (chance, bell, bell * (1 - 2 * chance), bell * (1 - 6 * bell))[order - 1]


def _of_log_gamma(order: int, x: jax.Array) -> jax.Array:
    """By Stirling's series further out, and the recurrence back from there. NaN far below zero."""
    inverse, numbers = 1 / jnp.where(x > -_SHIFT / 2, x + _SHIFT, jnp.nan), bernoulli(12).tolist()
    series = sum(
        numbers[k] * math.factorial(k + order - 2) / math.factorial(k) * inverse ** (k + order - 1)
        for k in range(2, len(numbers), 2)
    )
    far = (-jnp.log(inverse) if order == 1 else _of_log(order - 1, inverse)) - _of_log(order, inverse) / 2
    return far + (-1) ** order * series - sum(_of_log(order, 1 / (x + step)) for step in range(_SHIFT))


def _softplus(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


def _tower(function: Function, derivative: Callable[[int, jax.Array], jax.Array]) -> Function:
    return _with_derivatives(function, *(partial(derivative, order) for order in _ORDERS))


_finite = jax.custom_jvp(lambda x: jnp.clip(x, -_HUGE, _HUGE))
_finite.defjvps(lambda tangent, *_: tangent)

FUNCTIONS: dict[str, Function] = {
    "log": _tower(jnp.log, _guarded_of_log),
    "log1p": _tower(jnp.log1p, lambda order, x: _guarded_of_log(order, 1 + x)),
    "reciprocal": _tower(jnp.reciprocal, lambda order, x: _of_log(order + 1, 1 / x)),
    "lgamma": _tower(jax.lax.lgamma, _of_log_gamma),
    "logistic": _with_derivatives(*(partial(_of_softplus, order) for order in _ORDERS)),
    "softplus": _tower(_softplus, _of_softplus),
    "finite": _finite,
}
MARK = "ethostudy "


def _marked(name: str) -> Function:
    """Under a name by which it can be found again in a traced model."""

    def marked(x: jax.Array) -> jax.Array:
        return FUNCTIONS[name](x)

    marked.__name__ = MARK + name
    return jax.jit(marked)


log, softplus = _marked("log"), _marked("softplus")
finite = _marked("finite")
"""Infinity as a huge number, which can be multiplied by zero."""
