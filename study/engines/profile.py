"""One limit of a profile likelihood interval, for any smooth function of the parameters.

Each step moves the other directions towards their optimum, and the quantity by Newton's method on the log of the
likelihood root. That is nearly linear in the coordinates, even on the plateau beside a boundary.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .newton import Point
from .roots import inverse_root, principal_axes

MOST_STEPS = 30
_CLOSE = 0.03  # in the log of the root; the last step, which is not evaluated, removes most of it
_SETTLED = 0.02  # the other directions' decrement
_DAMPING = 0.03  # on bounded coordinates, whose curvature vanishes on a plateau
_TOO_FAR = 10.0  # a rise, in multiples of the one wanted, from which it is safer to step back
_FAR = 30.0

Quantity = Callable[[jax.Array], jax.Array]


class Limit(NamedTuple):
    """Which limit to find, and what is known from the fit."""

    index: Any
    """Among the quantities; -1 for no search."""
    sign: Any
    start: Any
    """The estimate, or a position off its boundary."""
    least_value: Any
    reach: Any
    """A safe step in each coordinate."""
    log_information: Any
    """Of the unbounded parameters, to allow for their having been estimated; NaN to make no allowance."""
    critical_z: Any


class Climb(NamedTuple):
    trial: Any
    point: Point
    """The last that was finite."""
    inside: Any
    """The furthest position seen that is inside the interval."""
    direction: Any
    gap: Any
    radius: Any
    has_turned: Any
    iteration: Any
    is_flat: Any
    is_found: Any
    is_done: Any


def log_information(hessian: jax.Array, is_bounded: np.ndarray) -> jax.Array:
    if is_bounded.all():
        return jnp.zeros(())
    return -jnp.log(jnp.diagonal(inverse_root(hessian[np.ix_(~is_bounded, ~is_bounded)][..., None]))).sum()


def wanted_root(hessian: jax.Array, is_bounded: np.ndarray, limit: Limit) -> jax.Array:
    """The likelihood root at the limit, with Pierce and Peters' adjustment, which does for an SD what REML does."""
    adjustment = jnp.nan_to_num(log_information(hessian, is_bounded) - limit.log_information, posinf=0, neginf=0)
    z = limit.critical_z
    return (z + jnp.sqrt(jnp.clip(z**2 - 4 * adjustment, 0, 9 * z**2))) / 2


def begin(limit: Limit, best: Point) -> Climb:
    start, no, zero = limit.start, jnp.array(False), jnp.zeros(())
    point, is_done = best._replace(position=start), limit.index < 0
    return Climb(start, point, best.position, 0 * start, zero, zero + 1, no, jnp.array(0), no, no, is_done)


def climb(state: Climb, point: Point, limit: Limit, quantity: Quantity, is_bounded: np.ndarray) -> Climb:
    """`quantity` has the limit's sign, so that it is always to be raised."""
    here = point.position
    slope_of_quantity, bend = jax.jacfwd(quantity)(here), jax.jacfwd(jax.jacfwd(quantity))(here)
    direction, correction, curvature = _profile_path(point, slope_of_quantity, bend, is_bounded)
    slope, decrement = point.gradient @ direction, -point.gradient @ correction
    rise = jnp.maximum(point.value - limit.least_value - decrement / 2, 1e-12)
    root = wanted_root(point.hessian, is_bounded, limit)
    wanted, gap = root**2 / 2, jnp.log(root / jnp.sqrt(2 * rise))

    by_parabola = (jnp.sqrt(slope**2 + 2 * curvature * (wanted - rise)) - slope) / curvature
    by_root = 2 * rise / slope * jnp.where(gap > 0, gap, jnp.expm1(gap))
    outwards = jnp.minimum(
        jnp.where(curvature > 0, by_parabola, jnp.inf), jnp.where((slope > 0) & (rise > 0.01), by_root, jnp.inf)
    )
    distance = jnp.where(gap > 0, outwards, jnp.where(slope > 0, by_root, -jnp.inf))
    # A quantity such as a square may reach its own extreme first.
    has_turned = state.has_turned | (slope_of_quantity @ state.direction < 0)
    to_extreme = -(slope_of_quantity @ direction) / (direction @ bend @ direction)
    is_extreme = has_turned & (to_extreme >= 0) & (to_extreme < distance)
    distance = jnp.where(is_extreme, to_extreme, distance)

    has_overshot = (gap * state.gap < 0) & (jnp.abs(gap) > jnp.abs(state.gap) / 2)
    radius = jnp.where(has_overshot & (state.iteration > 1), state.radius / 2, state.radius)
    longest = 2 * radius / jnp.max(jnp.abs(direction) / limit.reach)
    step = jnp.clip(distance, -longest, longest) * direction
    step += correction * jnp.minimum(1, radius / jnp.max(jnp.abs(correction) / limit.reach))

    room, is_settled = wanted - rise, decrement < _SETTLED
    is_fading = (slope * curvature < 0) & (slope**2 < 0.05 * room * jnp.abs(curvature)) & (rise > 1e-3 * (slope > 0))
    is_level = jnp.abs(slope) * longest < 1e-4 * room
    is_flat = (gap > 0) & (distance > longest) & (state.iteration > jnp.where(is_fading, 0, 5)) & (is_fading | is_level)
    is_found = is_settled & ((jnp.abs(gap) < _CLOSE) | is_flat | (is_extreme & (jnp.abs(distance) < 0.01)))
    is_inside = point.value - limit.least_value < wanted
    inside = jnp.where(is_inside & (quantity(here) > quantity(state.inside)), here, state.inside)
    is_found |= is_inside & (slope_of_quantity == 0).all()

    iteration = state.iteration + 1
    moved = Climb(
        trial=here + step,
        point=point,
        inside=inside,
        direction=direction,
        gap=gap,
        radius=radius,
        has_turned=has_turned,
        iteration=iteration,
        is_flat=is_flat,
        is_found=is_found,
        is_done=is_found,
    )
    backed = state._replace(trial=(here + 2 * state.point.position) / 3, iteration=iteration)
    is_far_out = (point.value - limit.least_value > _TOO_FAR * wanted) & (state.iteration > 0)
    is_sound = jnp.isfinite(point.value) & ~is_far_out & (is_found | jnp.isfinite(step).all())
    state = jax.tree.map(lambda one, other: jnp.where(is_sound, one, other), moved, backed)
    return state._replace(is_done=state.is_done | (iteration >= MOST_STEPS))


def _profile_path(
    point: Point, slope: jax.Array, bend: jax.Array, is_bounded: np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The direction in which the quantity rises most cheaply, the step back to that path, and the curvature on it."""
    scale = jax.lax.rsqrt(jnp.abs(jnp.diag(point.hessian)) + jnp.where(is_bounded, 0.25, 1e-300))
    length = jnp.linalg.norm(scale * slope)
    normal, gradient = scale * slope / length, scale * point.gradient
    across = jnp.eye(len(scale)) - jnp.outer(normal, normal)
    hessian = (point.hessian - gradient @ normal / length * bend) * scale * scale[:, None]
    _, axes = principal_axes(across @ hessian @ across + jnp.outer(normal, normal), _DAMPING * is_bounded * scale**2)
    inverse = across @ axes @ axes.T @ across
    direction = scale * (normal - inverse @ hessian @ normal)
    return direction, -scale * (inverse @ gradient), direction @ point.hessian @ direction


def at_bound(value: jax.Array) -> jax.Array:
    """A value from far along an asymptote, as the bound itself: an interval must hold a true SD of exactly 0."""
    return jnp.round(value, 12)


def reached(state: Climb, quantity: Quantity, limit: Limit, best: Point) -> jax.Array:
    """The quantity at the limit. Where the likelihood never falls enough, that is its bound or infinity."""
    leap = _FAR * state.direction / jnp.max(jnp.abs(state.direction) / limit.reach)
    last = jnp.where(jnp.isfinite(state.trial).all(), state.trial, state.point.position)
    positions = jnp.stack([best.position, state.inside, last, last + leap, last + 2 * leap])
    first, inside, found, far, further = jax.vmap(quantity)(positions)
    bound = jnp.where(further - far < 1e-6 * (1 + jnp.abs(found)), at_bound(further), jnp.inf)
    end = jnp.where(state.is_flat, bound, found)
    # An end short of a point that was seen to be inside belongs to another ridge.
    has_strayed = inside - end > _CLOSE * (inside - first) + 1e-9
    return jnp.where(state.is_found & ~has_strayed, jnp.fmax(inside, end), jnp.nan)
