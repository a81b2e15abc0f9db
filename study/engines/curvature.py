"""What the curvature at a maximum says of each quantity: its standard error, or that it has none and why.

Arrays run over the elements of all the reported sites, end to end.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .marginal import Factor, Marginal
from .newton import FLAT, Descent, Point
from .profile import Limit, at_bound, log_information
from .roots import LEAST_EIGENVALUE, WELL_CONDITIONED
from .splitmix import fast_key
from .structure import Integration
from .survey import Survey
from .unconstrained import Case, irregular

_DRIFT = 1.2  # the ratio by which a standard error changes in the last step, unless the maximum is a proper one
_SETTLED = 0.01  # a decrement above which the next step says nothing of where a boundary is
_STEPS_TO_BOUNDARY = 50
_STEP_OF_AN_SD = 0.5  # towards zero, on the log scale; rounding can make it look shorter
_RISE_OFF_BOUNDARY = 0.05
_MOST_OF_BOTH_IN_A_SITE = 256
_MOST_LATENT_AXES = 256
_DRAWS_OF_STATES = 1000
_NUDGE = 0.05
_FURTHER = 3  # than the far points, so that a turn short of those shows on both sides
STEPS = np.arange(0, 4.1, 0.5)
"""In standard errors."""


class Local(NamedTuple):
    estimate: Any
    sd: Any
    least: Any
    most: Any
    """Values that it takes far from the estimate, which keep an interval within its range."""
    freedom: Any
    is_linear: Any
    is_pinned: Any
    """On a boundary."""
    pinned_side: Any
    is_lost: Any
    """Not identified."""
    is_infinite: Any
    is_of_bounded: Any
    """Whether it depends on bounded parameters alone."""
    at_rival: Any
    limit: Limit
    """For its profiles, but for the index, sign and level."""
    axes: Any
    """(parameter, axis) one standard error along each direction that is off the boundaries"""
    position: Any
    """The parameters, with those that are bound for a boundary on it."""
    by_fixed_effects: Any
    """(step, side, element) its least and most as REML's fixed effects alone move by `STEPS`, where `is_of_both`"""
    drawn: Any
    """(2, draw, element) with discrete values drawn at the estimate, and with the parameters drawn too"""


def local_summary(integration: Integration, case: Case, best: Descent, rival: Point, bits: jax.Array) -> Local:
    marginal = Marginal(integration, case)
    point, quadratic, is_bounded = best.point, best.quadratic, marginal.is_bounded
    here, step, survey = point.position, quadratic.step, marginal.model.survey
    of_random_effects = survey.varies_with({*integration.latent, *survey.discrete} - {*integration.fixed_effects})

    # A boundary lies at infinity in the unconstrained space, where Newton's steps never shorten.
    curvature = jnp.abs(jnp.diag(point.hessian))
    now, before = (jnp.where(each.eigenvalues > LEAST_EIGENVALUE, each.axes, 0) for each in (quadratic, best.before))
    is_parked, is_drifting = is_bounded & (curvature < FLAT), _differ(quadratic.axes, before)
    is_leaving = (is_parked | is_drifting) & (jnp.abs(step) > jnp.where(is_bounded, 0.05, 0.01 * jnp.abs(here)))
    # A boundary can leave another coordinate no effect, as an SD of 0 does a correlation. Alone, it is a tiny optimum.
    is_parked &= is_leaving.any() | (curvature == 0)
    may_be_free = (quadratic.eigenvalues.min() < WELL_CONDITIONED) | (is_leaving & ~is_bounded).any()
    is_drifting = is_leaving | is_parked | (is_drifting & may_be_free)
    is_held = (is_bounded & (is_leaving | is_parked))[:, None]
    now, before = jnp.where(is_held, 0, now), jnp.where(is_held, 0, before)

    position, directions = (
        marginal.position(here, point.latent),
        jax.vmap(marginal.position)(jnp.eye(here.size), point.drift),
    )
    _, changed = jax.linearize(marginal.quantities, position)
    slopes, of_latent = jax.vmap(changed)(directions).T, jnp.zeros((0, position.size))
    if integration.latent and survey.varies_with([*integration.latent, *survey.discrete]).any():
        of_latent = _latent_axes(marginal, marginal.factor(here, point.latent))
    conditional = jax.vmap(changed)(of_latent).T

    def with_latent(axes: jax.Array) -> jax.Array:
        return jnp.hstack([slopes @ axes, conditional])

    outwards = jnp.where(is_bounded, jnp.copysign(jnp.maximum(jnp.abs(step), _STEP_OF_AN_SD), step), step)
    to_boundary = jnp.where(is_leaving, _STEPS_TO_BOUNDARY * outwards, 0)
    leap = marginal.position(to_boundary, 0 * point.latent)
    axes = jnp.concatenate([now.T @ directions, of_latent])
    far = 10 * np.sqrt(len(axes)) * axes
    others = jnp.stack([position, position + 2 * leap, marginal.position(rival.position, rival.latent)])
    reaches = (position + times * far for times in (1, -1, _FURTHER, -_FURTHER))
    values, further = jnp.split(jax.vmap(marginal.quantities)(jnp.concatenate([others, *reaches])), [3 + 2 * len(far)])
    (at_maximum, at_boundary, at_rival), (up, down) = values[:3], jnp.split(values[3:], 2)

    at_boundary = at_bound(at_boundary)
    is_unstable = _differ(with_latent(quadratic.axes), with_latent(before)) & ~of_random_effects
    is_lost = is_unstable & ((slopes != 0) & is_drifting & ~is_leaving).any(1)
    is_limited = jnp.abs(jax.jvp(marginal.quantities, (position + leap,), (leap,))[1]) <= 1e-6 * jnp.abs(changed(leap))
    is_pinned = is_unstable & ~is_lost & is_limited & (quadratic.decrement < _SETTLED)
    sd, freedom = jnp.linalg.norm(with_latent(now), axis=1), jnp.full(len(slopes), jnp.inf)
    if integration.fixed_effects:
        variance, satterthwaite = _satterthwaite(marginal, point, now)
        of_fixed_alone = ~survey.varies_with(survey.unknowns.keys() - set(integration.fixed_effects))
        sd = jnp.where(of_fixed_alone, jnp.sqrt(variance), sd)
        freedom = jnp.where(of_fixed_alone, satterthwaite, freedom)

    rise = jnp.where(is_bounded, jnp.abs(point.gradient * step), quadratic.decrement)
    off_boundary = here - jnp.where(is_leaving, step * jnp.clip(jnp.log(_RISE_OFF_BOUNDARY / rise), 0, 30), 0)
    reach = jnp.where(is_bounded, 1, 1.5 + jnp.abs(here) + jnp.where(is_drifting, 0, 4 * jnp.linalg.norm(now, axis=1)))
    information = jnp.where((is_drifting & ~is_bounded).any(), jnp.nan, log_information(point.hessian, is_bounded))
    least, most = _range(values, *jnp.split(further, 2))
    return Local(
        estimate=jnp.where(is_pinned, at_boundary, at_maximum),
        sd=jnp.where(is_pinned, jnp.nan, sd),
        least=least,
        most=most,
        freedom=freedom,
        is_linear=(jnp.abs(up + down - 2 * at_maximum) <= 1e-9 * (jnp.abs(up) + jnp.abs(down))).all(0),
        is_pinned=is_pinned,
        pinned_side=jnp.where(is_pinned, jnp.sign(slopes @ jnp.where(is_leaving, step, 0)), 0),
        is_lost=is_lost,
        is_infinite=is_unstable & ~is_lost & ~is_limited,
        is_of_bounded=(slopes[:, ~is_bounded] == 0).all(1),
        at_rival=at_rival,
        limit=Limit(-1, 0.0, off_boundary, point.value, reach, information, 0.0),
        axes=now,
        position=here + jnp.where(is_bounded & (quadratic.decrement < _SETTLED), 2 * to_boundary, 0),
        by_fixed_effects=_by_fixed_effects(marginal, position, conditional, of_latent),
        drawn=_drawn(marginal, position, axes, bits),
    )


def _range(values: jax.Array, up: jax.Array, down: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first of the `values` is the estimate. A quantity that turns, as a square does, passes its extreme unseen."""
    least, most = jnp.nanmin(values, axis=0), jnp.nanmax(values, axis=0)
    dips, peaks = (((side * up > side * values[0]) & (side * down > side * values[0])).any(0) for side in (1, -1))
    floor, ceiling = jnp.where(least >= 0, 0, -jnp.inf), jnp.select([most <= 0, most <= 1], [0.0, 1.0], jnp.inf)
    return jnp.where(dips, floor, least), jnp.where(peaks, ceiling, most)


def is_of_both(integration: Integration, survey: Survey) -> np.ndarray:
    """Which elements of the smaller sites depend on REML's fixed effects and its parameters, and on nothing else."""
    fixed, latent = {*integration.fixed_effects}, {*integration.latent, *survey.discrete}
    is_mixed = survey.varies_with(fixed) & survey.varies_with(survey.unknowns.keys() - latent)
    return is_mixed & ~survey.varies_with(latent - fixed) & (survey.site_sizes() <= _MOST_OF_BOTH_IN_A_SITE)


def _by_fixed_effects(marginal: Marginal, position: jax.Array, slopes: jax.Array, axes: jax.Array) -> jax.Array | None:
    """Each along the direction in which it changes fastest."""
    if not (elements := np.flatnonzero(is_of_both(marginal.integration, marginal.model.survey))).size:
        return None
    lengths = jnp.linalg.norm(slopes[elements], axis=1, keepdims=True)
    moves = jnp.where(lengths > 0, slopes[elements] / lengths, 0) @ axes

    def along(element_and_move: tuple[jax.Array, jax.Array]) -> jax.Array:
        element, move = element_and_move
        return jax.vmap(lambda step: marginal.quantities(position + step * move)[element])(np.append(-STEPS, STEPS))

    both_ways = jax.lax.map(along, (elements, moves)).T.reshape(2, len(STEPS), -1)
    return jnp.stack([jax.lax.cummin(both_ways.min(0)), jax.lax.cummax(both_ways.max(0))], axis=1)


def approximation_shift(integration: Integration, points: int, case: Case, best: Point, axes: jax.Array) -> jax.Array:
    """By how many standard errors, at most, quadrature would move an estimate from that of Laplace's approximation."""
    marginal = Marginal(integration, case)
    nudges = jnp.minimum(_NUDGE, _NUDGE / jnp.abs(axes * marginal.is_bounded[:, None]).max(0))
    places = best.position + jnp.concatenate([0 * axes.T[:1], nudges[:, None] * axes.T])
    errors = jax.lax.map(lambda place: marginal.error(place, marginal.predicted(best, place), points), places)
    return jnp.linalg.norm((errors[1:] - errors[0]) / nudges)


def _differ(axes: jax.Array, others: jax.Array) -> jax.Array:
    """Which rows differ in length."""
    one, other = jnp.linalg.norm(axes, axis=1), jnp.linalg.norm(others, axis=1)
    return (one > _DRIFT * other) | (other > _DRIFT * one)


def _latent_axes(marginal: Marginal, factor: Factor, *, border_only: bool = False) -> jax.Array:
    """Moves of the position whose squares sum to the latent values' conditional variance.

    Beyond a few hundred, distant values share a move. That is still exact for independent blocks, for the border, and
    for each value of a sparse factor.
    """
    pattern, colouring = marginal.pattern, marginal.model.case.colouring
    shared = 0 if border_only else min(pattern.cells, _MOST_LATENT_AXES)
    moves: Any = np.arange(pattern.cells).reshape(pattern.lanes, pattern.block_size).T.ravel()
    if colouring and colouring.plan and shared < pattern.cells:
        # All that a value, or a term's sum of them, depends on is eliminated in different rounds.
        rounds = colouring.plan.rounds[-1] + 1
        moves = colouring.plan.rounds + rounds * (moves % jnp.maximum(shared // rounds, 1))
    in_cells = (moves % max(shared, 1) == np.arange(shared)[:, None]) * np.sign(irregular(pattern.cells))
    normals = jax.scipy.linalg.block_diag(in_cells, np.eye(pattern.border))
    no_move = jnp.zeros(marginal.is_bounded.size)
    return jax.vmap(lambda row: marginal.position(no_move, pattern.join(factor.colour(pattern.split(row)))))(normals)


def _satterthwaite(marginal: Marginal, point: Point, axes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The variance of each function of the fixed effects given the other parameters, and its degrees of freedom."""
    _, changed = jax.linearize(marginal.quantities, marginal.position(point.position, point.latent))

    def variance_at(parameters: jax.Array) -> jax.Array:
        factor = marginal.factor(parameters, point.latent + (parameters - point.position) @ point.drift)
        return (jax.vmap(changed)(_latent_axes(marginal, factor, border_only=True)) ** 2).sum(0)

    variance, varied = jax.linearize(variance_at, point.position)
    return variance, 2 * variance**2 / (jax.vmap(varied)(axes.T) ** 2).sum(0)


def _drawn(marginal: Marginal, position: jax.Array, axes: jax.Array, bits: jax.Array) -> jax.Array | None:
    """For quantities that depend on discrete values, which have no curvature."""
    wanted = marginal.model.survey.varies_with(marginal.model.survey.discrete)
    if not wanted.any():
        return None
    of_normals, of_states = jax.random.split(fast_key(bits))
    moves = jax.random.normal(of_normals, (_DRAWS_OF_STATES, len(axes))) @ axes
    positions, keys = position + jnp.concatenate([0 * moves, moves]), jax.random.split(of_states, 2 * _DRAWS_OF_STATES)
    drawn = marginal.model.at_each(lambda *draw: marginal.quantities(*draw)[wanted], positions, keys)
    return drawn.reshape(2, _DRAWS_OF_STATES, -1)
