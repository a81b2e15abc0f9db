"""Search a model's marginal density from several dispersed starts, and along profiles, with one compiled function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import newton, profile
from .density import has_one_mode
from .lanes import over_lanes, put, rows_in, take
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
    mirrored pairs of points as far out as the priors suggest. One is enough where the density is sure to be concave.
    """
    first = _descents(integration, accuracy, cases, _errands(integration, cases, iterations))
    modes, is_open = Modes(first, first, np.zeros(rows_in(cases), bool)), np.full(rows_in(cases), starts > 1)
    if is_open.any() and not integration.latent and has_one_mode(integration.target, take(cases, 0)):
        is_open = ~is_minimum(first, accuracy)
    if not is_open.any():
        return modes
    further = _with_further_searches(
        integration, take(cases, is_open), take(first, is_open), accuracy, starts, iterations
    )
    if is_open.all():
        return further
    modes = jax.tree.map(np.copy, modes)
    put(modes, is_open, further)
    return modes


def _with_further_searches(
    integration: Integration, cases: Case, first: Descent, accuracy: Accuracy, starts: int, iterations: int
) -> Modes:
    origin, centre, spread = over_lanes(_ranges, (integration,), cases, most_in_call=_ROWS_IN_A_CALL)
    offsets = [(-1) ** number * irregular(origin.shape[1], number // 2) for number in range(starts - 2)]
    points = [2 * origin - first.point.position, *(centre + spread * offset for offset in offsets)]
    rows = np.tile(np.arange(rows_in(cases)), starts - 1)
    with np.errstate(invalid="ignore"):
        height = np.nan_to_num(first.first_value - first.point.value, posinf=0) + origin.shape[1]
    known = first.point._replace(value=np.where(is_minimum(first, accuracy), first.point.value, np.nan))
    errands = _errands(integration, take(cases, rows), min(iterations, _MOST_ITERATIONS_FROM_AFAR))._replace(
        start=np.concatenate(points),
        refuge=origin[rows],
        ceiling=np.minimum(first.first_value + _HIGHEST_START * height, 1e300)[rows],
        known=take(known, rows),
    )
    others = _descents(integration, accuracy, take(cases, rows), errands)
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


def find_limits(integration: Integration, cases: Case, best: Point, limits: Limit) -> np.ndarray:
    """A profile limit for each case; NaN where it was not found."""
    errands = _errands(integration, cases, iterations=0)._replace(known=best)
    return over_lanes(_search, (integration, EXACT), cases, errands, limits, most_in_call=_ROWS_IN_A_CALL)[1]


def _errands(integration: Integration, cases: Case, iterations: int) -> Errand:
    """Searches from the model's own start, which NaN stands for."""
    unknowns = survey_of(integration.target, take(cases.data, 0)).free(integration.target)
    size = sum(site.size for name, site in unknowns.items() if name not in integration.latent)
    latent = integration.pattern.size if integration.pattern else 0

    def blank(*shape: int, value: float = np.nan) -> np.ndarray:
        return np.full((rows_in(cases), *shape), value)

    unknown = Point(blank(size), blank(latent), blank(size, latent), blank(), blank(size), blank(size, size))
    return Errand(blank(size), blank(value=iterations), blank(size), blank(value=np.inf), unknown)


def _descents(integration: Integration, accuracy: Accuracy, cases: Case, errands: Errand) -> Descent:
    limits = None
    if accuracy is EXACT and integration.latent:
        vector, number = errands.start, errands.ceiling
        limits = Limit(np.full(len(number), -1), number, vector, number, vector, number, number)
    return over_lanes(_search, (integration, accuracy), cases, errands, limits, most_in_call=_ROWS_IN_A_CALL)[0]


def _search(integration: Integration, accuracy: Accuracy, case: Case, errand: Errand, limit: Limit | None) -> Any:
    """A descent or a climb, whichever was asked for. They share one loop if latent values make it slow to compile."""
    marginal, known = Marginal(integration, case), errand.known
    parameters, latent = marginal.apart(marginal.model.start())
    errand = errand._replace(start=jnp.where(jnp.isnan(errand.start), parameters, errand.start))

    def descend(descent: Descent, point: Point) -> Descent:
        return newton.descend(descent, point, errand, marginal.is_bounded, accuracy.tolerance, accuracy.polish)

    def descend_once(descent: Descent) -> Descent:
        return descend(descent, marginal.point(descent.trial, descent.point))

    if limit is None:
        return jax.lax.while_loop(lambda descent: ~descent.is_done, descend_once, newton.begin(errand, latent)), None

    @jax.jit
    def quantity(parameters: jax.Array) -> jax.Array:
        return limit.sign * marginal.quantities(marginal.position(parameters, known.latent))[limit.index]

    def climb(state: profile.Climb, point: Point) -> profile.Climb:
        return profile.climb(state, point, limit, quantity, marginal.is_bounded)

    def evaluate(trial: jax.Array, near: Point) -> Point:
        is_known = (trial == known.position).all() & ~jnp.isnan(known.value)
        return jax.lax.cond(is_known, lambda: known, lambda: marginal.point(trial, near))

    def advance_either(states: tuple[Descent, profile.Climb]) -> tuple[Descent, profile.Climb]:
        down, up = states
        point = evaluate(*jax.lax.cond(up.is_done, lambda: (down.trial, down.point), lambda: (up.trial, up.point)))
        return jax.lax.cond(up.is_done, lambda: (descend(down, point), up), lambda: (down, climb(up, point)))

    down, up = None, profile.begin(limit, known)
    if integration.latent:
        states = newton.begin(errand, latent), up
        down, up = jax.lax.while_loop(lambda both: ~(both[0].is_done & both[1].is_done), advance_either, states)
    else:
        up = jax.lax.while_loop(lambda up: ~up.is_done, lambda up: climb(up, evaluate(up.trial, up.point)), up)
    return down, limit.sign * profile.reached(up, quantity, limit, known)


def _ranges(integration: Integration, case: Case) -> tuple[jax.Array, ...]:
    marginal = Marginal(integration, case)
    return tuple(marginal.apart(each)[0] for each in (marginal.model.start(), *marginal.model.prior_range()))
