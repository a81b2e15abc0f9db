"""Newton's method for a smooth function of a few variables, safe far from the minimum and where it is not convex.

It is a rule from one evaluation to the next position, so that the caller compiles the function once for all its uses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .roots import LEAST_EIGENVALUE, principal_axes

SADDLE = -1e-6  # an eigenvalue that rounding cannot explain
FLAT = 1e-4  # a curvature at which a bounded coordinate is all but on its boundary
_NEAR = 1e-3  # a decrement at which rounding may hide the fall, and Newton's step can be trusted
_ROUNDING = 1e-6  # a rise that is then let pass
_LEAST_STRIDE, _MOST_STRIDE = 1e-7, 4.0
_WAY_DOWN = 0.03  # in standard errors, from a saddle
_BASIN = 9.0  # the squared distance from a known minimum, in standard errors, within which a search may be bound for it


class Point(NamedTuple):
    """A position, and the function's derivatives there. The value is infinite unless they are all finite."""

    position: Any
    latent: Any
    drift: Any
    """The mode of whatever the function integrates out, and its derivatives (coordinate, latent value)."""
    value: Any
    gradient: Any
    hessian: Any


class Quadratic(NamedTuple):
    """The function's shape at a point."""

    step: Any
    """The Newton step, turned downhill where the function is not convex."""
    decrement: Any
    """The squared length of the step, in standard errors."""
    eigenvalues: Any
    """Of the Hessian scaled to a unit diagonal; only roughly if that is well conditioned."""
    axes: Any
    """(coordinate, eigenvalue) each one standard error long"""


class Errand(NamedTuple):
    """Where a search starts, and when it gives up."""

    start: Any
    iterations: Any
    refuge: Any
    ceiling: Any
    """While the value is above the ceiling, the start is drawn in towards the refuge."""
    known: Point
    """A minimum that need not be found again; its value is NaN if there is none."""


class Descent(NamedTuple):
    point: Point
    quadratic: Quadratic
    before: Quadratic
    """At the point before, which tells a minimum from an asymptote or a ridge."""
    first_value: Any
    trial: Any
    stride: Any
    iteration: Any
    was_near: Any
    is_repeat: Any
    """Whether it ended by coming upon the known minimum."""
    is_done: Any


def derivatives(function: Callable[[jax.Array], jax.Array], position: jax.Array) -> Point:
    def gradient_and_more(position: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        value, gradient = jax.value_and_grad(function)(position)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(gradient_and_more, has_aux=True)(position)
    return finite_point(Point(position, jnp.zeros(0), jnp.zeros((position.size, 0)), value, gradient, hessian))


def finite_point(point: Point) -> Point:
    is_finite = jnp.isfinite(point.value + point.hessian.sum() + point.gradient.sum())
    gradient, hessian = (jnp.where(is_finite, each, 0) for each in (point.gradient, point.hessian))
    return point._replace(value=jnp.where(is_finite, point.value, jnp.inf), gradient=gradient, hessian=hessian)


def begin(errand: Errand, latent: jax.Array) -> Descent:
    far, zeros = jnp.array(jnp.inf), jnp.zeros_like(errand.start)
    square, no = jnp.outer(zeros, zeros), jnp.array(False)
    nowhere = Point(errand.start, latent, jnp.zeros((zeros.size, latent.size)), far, zeros, square)
    flat = Quadratic(zeros, far, zeros, square)
    return Descent(nowhere, flat, flat, far, errand.start, jnp.ones(()), jnp.array(0), no, no, errand.iterations == 0)


def descend(state: Descent, tried: Point, errand: Errand, is_bounded: Any, tolerance: float, polish: bool) -> Descent:
    """Take the point that was tried if it is better, and choose the next, until the decrement is below `tolerance`.

    polish: then take one more step, over which the curvature stays the same only at a proper minimum.
    """
    old, was_lost = state.quadratic, jnp.isinf(state.point.value)
    fall = state.point.value - tried.value
    is_better = (tried.value < errand.ceiling) & (fall > jnp.where(old.decrement < _NEAR, -_ROUNDING, 0))
    point, quadratic, before = jax.tree.map(
        lambda new, kept: jnp.where(is_better, new, kept),
        (tried, _quadratic(tried), old),
        (state.point, old, state.before),
    )
    # Further out on a boundary's plateau there is only rounding error, which latent values bring on sooner.
    deepest = FLAT / (10 if point.latent.size else 1000)
    is_flattening = (state.stride >= 1) & (fall > 0.6 * old.decrement) & (quadratic.decrement > 10 * deepest)
    curvature = jnp.diag(point.hessian)
    is_outwards = (curvature > 0) & (quadratic.step * point.position > 0)
    is_parked = is_bounded & is_outwards & (curvature + jnp.abs(point.gradient) < deepest)
    step = jnp.where(is_parked, 0, quadratic.step)
    is_near, is_lost = jnp.abs(step @ point.gradient) < tolerance, jnp.isinf(point.value)
    is_near &= quadratic.decrement < tolerance + FLAT
    stride = jnp.where(is_flattening & ~is_near, jnp.minimum(2 * state.stride, _MOST_STRIDE), 1)
    stride = jnp.where(is_better | is_lost, stride, state.stride / 4)

    # A bounded step cannot leap onto a plateau.
    stride = jnp.minimum(stride, 1 / jnp.max(jnp.abs(step) / (1.5 + jnp.abs(point.position))))
    iteration = state.iteration + 1
    scatter = iteration * jnp.sin(iteration * (1.0 + jnp.arange(step.size)) * 2.4) / 2
    retreat = jnp.where(jnp.isinf(errand.ceiling), errand.start + scatter, (state.trial + 3 * errand.refuge) / 4)
    trial = jnp.where(is_lost, retreat, point.position + stride * step)

    offsets, excess = jnp.stack([point.position, trial]) - errand.known.position, point.value - errand.known.value
    present, distance = ((offsets @ errand.known.hessian + is_bounded * offsets) * offsets).sum(1)
    is_bound_for = distance < jnp.clip(present / _BASIN, 1, _BASIN)
    is_repeat = is_bound_for & (excess > -_NEAR) & (excess - quadratic.decrement / 2 < jnp.maximum(distance, 1))
    is_settled = is_near & (state.was_near if polish else quadratic.eigenvalues.min() > LEAST_EIGENVALUE)
    is_stalled = ~is_better & (stride < _LEAST_STRIDE)
    is_done = is_settled | is_repeat | is_stalled | (iteration >= errand.iterations)
    first_value = jnp.where(was_lost, point.value, state.first_value)
    return Descent(point, quadratic, before, first_value, trial, stride, iteration, is_near, is_repeat, is_done)


def _quadratic(point: Point) -> Quadratic:
    diagonal = jnp.abs(jnp.diag(point.hessian))
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 1)
    eigenvalues, axes = principal_axes(point.hessian * scale * scale[:, None])
    axes = scale[:, None] * axes
    slopes = point.gradient @ axes
    # On a saddle the gradient vanishes, but there is still a way down.
    slopes = jnp.where(eigenvalues < SADDLE, jnp.copysign(jnp.maximum(jnp.abs(slopes), _WAY_DOWN), slopes), slopes)
    return Quadratic(-axes @ slopes, slopes @ slopes, eigenvalues, axes)
