"""Search a model's marginal density from several dispersed starts, and along profiles, with one compiled function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import newton, profile
from .lanes import over_lanes, rows_in, take
from .marginal import Marginal
from .newton import SADDLE, Descent, Errand, Point
from .profile import Limit
from .structure import Integration
from .survey import survey_of
from .unconstrained import Case, irregular

_MOST_ITERATIONS_FROM_AFAR = 50
_HIGHEST_START = 10.0  # above the first start, in multiples of its own height above the mode
_ROWS_IN_A_CALL = 256


class Accuracy(NamedTuple):
    tolerance: float
    good_enough: float
    """The decrement at which a search that rounding has stalled still counts."""
    polish: bool


EXACT = Accuracy(1e-8, 1e-4, polish=True)
ROUGH = Accuracy(0.05, 0.05, polish=False)


class Modes(NamedTuple):
    """Each leads with the data set."""

    best: Descent
    rival: Descent
    """The best of the other modes, or the best again."""
    is_beaten: np.ndarray
    """Whether a search that did not settle went higher."""

    @property
    def has_two(self) -> np.ndarray:
        return (self.rival.point.position != self.best.point.position).any(1)


def is_minimum(descent: Descent, accuracy: Accuracy) -> Any:
    quadratic = descent.quadratic
    return (quadratic.decrement < accuracy.good_enough) & (quadratic.eigenvalues.min(-1) > SADDLE)


def find_modes(integration: Integration, cases: Case, accuracy: Accuracy, starts: int, iterations: int) -> Modes:
    """The first search is from the model's own start, the second from the mirror image of its end, and the rest from
    mirrored pairs of points as far out as the priors suggest.
    """
    count = rows_in(cases)
    first = _searches(integration, accuracy, cases, _errands(integration, cases, iterations), None)[0]
    if starts == 1:
        return Modes(first, first, np.zeros(count, bool))
    origin, centre, spread = over_lanes(_ranges, (integration,), cases, most_in_call=_ROWS_IN_A_CALL)
    offsets = [(-1) ** number * irregular(origin.shape[1], number // 2) for number in range(starts - 2)]
    points = [2 * origin - first.point.position, *(centre + spread * offset for offset in offsets)]
    rows = np.tile(np.arange(count), starts - 1)
    with np.errstate(invalid="ignore"):
        height = np.nan_to_num(first.first_value - first.point.value, posinf=0) + origin.shape[1]
    known = first.point._replace(value=np.where(is_minimum(first, accuracy), first.point.value, np.nan))
    errands = _errands(integration, take(cases, rows), min(iterations, _MOST_ITERATIONS_FROM_AFAR))._replace(
        start=np.concatenate(points),
        refuge=origin[rows],
        ceiling=np.minimum(first.first_value + _HIGHEST_START * height, 1e300)[rows],
        known=take(known, rows),
    )
    others = _searches(integration, accuracy, take(cases, rows), errands, None)[0]
    every = jax.tree.map(lambda one, more: np.concatenate([one, more]).reshape(starts, *one.shape), first, others)
    return _best_two(every, accuracy)


def _best_two(searches: Descent, accuracy: Accuracy) -> Modes:
    """From searches (start, data set)."""
    values, rows = searches.point.value, np.arange(searches.point.value.shape[1])
    settled = np.where(is_minimum(searches, accuracy) & ~searches.is_repeat, values, np.inf)
    # Among equals the first is kept, so that rounding does not choose between mirror images.
    merit = np.where(np.isinf(settled).all(0), values, settled)
    winner = (merit <= merit.min(0) + accuracy.good_enough).argmax(0)
    best = take(searches, (winner, rows))
    offsets = searches.point.position - best.point.position
    is_apart = np.einsum("sri,rij,srj->sr", offsets, best.point.hessian, offsets) > 4
    elsewhere = np.where(is_apart, settled, np.inf)
    rival = take(searches, (np.where(np.isinf(elsewhere).all(0), winner, elsewhere.argmin(0)), rows))
    return Modes(best, rival, values.min(0) < best.point.value - 10 * accuracy.good_enough - 0.01)


def find_limits(integration: Integration, cases: Case, latent: np.ndarray, limits: Limit) -> np.ndarray:
    """A profile limit for each case; NaN where it was not found."""
    errands = _errands(integration, cases, iterations=0)._replace(latent=latent)
    return _searches(integration, EXACT, cases, errands, limits)[1]


def _errands(integration: Integration, cases: Case, iterations: int) -> Errand:
    """Searches from the model's own start, which NaN stands for."""
    unknowns = survey_of(integration.target, take(cases.data, 0)).free(integration.target)
    latent = sum(unknowns[name].size for name in integration.latent)
    size = sum(site.size for site in unknowns.values()) - latent

    def blank(*shape: int, value: float = np.nan) -> np.ndarray:
        return np.full((rows_in(cases), *shape), value)

    unknown = Point(blank(size), blank(latent), blank(), blank(size), blank(size, size))
    return Errand(blank(size), blank(latent), blank(value=iterations), blank(size), blank(value=np.inf), unknown)


def _searches(integration: Integration, accuracy: Accuracy, cases: Case, errands: Errand, limits: Limit | None) -> Any:
    if limits is None and accuracy is EXACT and integration.latent:
        vector, number = errands.start, errands.ceiling
        limits = Limit(np.full(len(number), -1), number, vector, number, vector, number)
    return over_lanes(_search, (integration, accuracy), cases, errands, limits, most_in_call=_ROWS_IN_A_CALL)


def _search(integration: Integration, accuracy: Accuracy, case: Case, errand: Errand, limit: Limit | None) -> Any:
    """A descent or a climb, whichever was asked for. They share one loop if latent values make it slow to compile."""
    marginal = Marginal(integration, case)
    origin = marginal.model.start()
    errand = errand._replace(
        start=jnp.where(jnp.isnan(errand.start), origin[marginal.parameters], errand.start),
        latent=jnp.where(jnp.isnan(errand.latent), origin[marginal.latent], errand.latent),
    )

    def descend(descent: Descent, point: Point) -> Descent:
        return newton.descend(descent, point, errand, marginal.is_bounded, accuracy.tolerance, accuracy.polish)

    if limit is None:

        def advance(descent: Descent) -> Descent:
            if not integration.latent:
                return descend(descent, evaluate(marginal, descent.trial, descent.point.latent))
            mode = marginal.mode(descent.trial, descent.point.latent)
            return descend(
                descent, newton.rough_derivatives(partial(marginal.potential, mode=mode), descent, mode.values)
            )

        return jax.lax.while_loop(lambda descent: ~descent.is_done, advance, newton.begin(errand)), None

    @jax.jit
    def quantity(parameters: jax.Array) -> jax.Array:
        return limit.sign * marginal.quantities(marginal.position(parameters, errand.latent))[limit.index]

    def advance_either(states: tuple[Descent, profile.Climb]) -> tuple[Descent, profile.Climb]:
        descent, climb = states
        places = (descent.trial, descent.point.latent), (climb.trial, climb.latent)
        point = evaluate(marginal, *jax.tree.map(partial(jnp.where, climb.is_done), *places))
        return jax.lax.cond(
            climb.is_done,
            lambda: (descend(descent, point), climb),
            lambda: (descent, profile.climb(climb, point, limit, quantity, marginal.is_bounded)),
        )

    states = newton.begin(errand), profile.begin(limit, errand.latent)
    descent, climb = jax.lax.while_loop(lambda both: ~(both[0].is_done & both[1].is_done), advance_either, states)
    return descent, limit.sign * profile.reached(climb, quantity, limit)


def evaluate(marginal: Marginal, parameters: jax.Array, guess: jax.Array) -> Point:
    if not guess.size:
        return newton.derivatives(marginal.model.potential, parameters, guess)
    mode = marginal.mode(parameters, guess)
    return newton.derivatives(partial(marginal.potential, mode=mode), parameters, mode.values)


def _ranges(integration: Integration, case: Case) -> tuple[jax.Array, ...]:
    marginal = Marginal(integration, case)
    return tuple(each[marginal.parameters] for each in (marginal.model.start(), *marginal.model.prior_range()))
