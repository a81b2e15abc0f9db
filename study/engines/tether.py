"""A profile limit by a slow, sure search, for a curved valley in which the quick one loses its way.

A spring ties the quantity to an anchor. Wherever the anchor is, the minimum of the density and the spring together
lies on the profile. The anchor is moved out until that minimum leaves the interval, and then by bisection.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import newton
from .marginal import Marginal
from .newton import Descent, Errand, Point
from .profile import Limit, at_bound, wanted_root
from .structure import Integration
from .unconstrained import Case

_STIFFNESS = 10.0  # per squared standard error
_FURTHEST = 20.0  # in the inverse sinh of standard errors, where a limit counts as infinite
_MOST_ANCHORS, _MOST_ITERATIONS = 24, 100
_TOLERANCE, _SETTLED, _CLOSE = 1e-4, 0.01, 0.005


class _Bracket(NamedTuple):
    inside: Point
    inner: Any
    outer: Any
    """Anchors that gave a point inside the interval, and one outside it."""
    reached: Any
    """The limit; NaN until it is found."""
    count: Any


def tethered_limit(integration: Integration, case: Case, best: Point, limit: Limit, estimate: Any, sd: Any) -> Any:
    """NaN if it is not found."""
    marginal = Marginal(integration, case)

    @jax.jit
    def quantity(parameters: jax.Array) -> jax.Array:
        return marginal.quantities(marginal.position(parameters, best.latent))[limit.index]

    scale = limit.sign * (jnp.nan_to_num(sd) + 3 * jnp.abs(quantity(limit.start) - estimate))

    def distance(parameters: jax.Array) -> jax.Array:
        return jnp.arcsinh((quantity(parameters) - estimate) / scale)

    def move_anchor(bracket: _Bracket) -> _Bracket:
        anchor = jnp.where(jnp.isinf(bracket.outer), 1.5 * bracket.inner + 0.7, (bracket.inner + bracket.outer) / 2)
        start = bracket.inside
        errand = Errand(start.position, _MOST_ITERATIONS, start.position, jnp.inf, unknown)

        def spring(parameters: jax.Array) -> jax.Array:
            return _STIFFNESS * (distance(parameters) - anchor) ** 2 / 2

        def advance(descent: Descent) -> Descent:
            free = marginal.point(descent.trial, descent.point)
            pull = newton.derivatives(spring, descent.trial)
            tied = free._replace(
                value=free.value + pull.value,
                gradient=free.gradient + pull.gradient,
                hessian=free.hessian + pull.hessian,
            )
            return newton.descend(descent, tied, errand, marginal.is_bounded, _TOLERANCE, polish=False)

        descent = jax.lax.while_loop(lambda descent: ~descent.is_done, advance, newton.begin(errand, start.latent))
        point, here = descent.point, descent.point.position
        rise = jnp.maximum(point.value - spring(here) - limit.least_value, 0)
        gap = wanted_root(point.hessian, marginal.is_bounded, limit) - jnp.sqrt(2 * rise)
        is_inside = gap > 0
        is_at_limit = (jnp.abs(gap) < _CLOSE) & (descent.quadratic.decrement < _SETTLED)
        # Still inside: the quantity has followed the anchor a long way, or has a bound that stops it.
        is_open = is_inside & (anchor > _FURTHEST)
        further = quantity(here + _FURTHEST * jnp.where(marginal.is_bounded, descent.quadratic.step, 0))
        bound = at_bound(limit.sign * jnp.fmax(limit.sign * further, limit.sign * quantity(here)))
        end = jnp.where(distance(here) > anchor / 2, limit.sign * jnp.inf, bound)
        return _Bracket(
            jax.tree.map(lambda new, old: jnp.where(is_inside, new, old), point, start),
            jnp.where(is_inside, anchor, bracket.inner),
            jnp.where(is_inside, bracket.outer, anchor),
            jnp.where(is_at_limit, quantity(here), jnp.where(is_open, end, jnp.nan)),
            bracket.count + 1,
        )

    unknown = best._replace(position=limit.start, value=jnp.array(jnp.nan))
    first = _Bracket(unknown, jnp.zeros(()), jnp.array(jnp.inf), jnp.array(jnp.nan), jnp.array(0))
    return jax.lax.while_loop(lambda at: jnp.isnan(at.reached) & (at.count < _MOST_ANCHORS), move_anchor, first).reached
