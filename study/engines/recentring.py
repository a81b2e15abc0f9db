"""Coordinates for a hierarchy that are free of its funnel, however the model was written.

A value whose scale depends on other sites becomes its conditional mean plus its conditional SD times a raw
coordinate, as if the data were one normal observation of it. That is the non-centred form where the scale is small
and the centred one where it is large. The change of variables is exact, so a poor guide costs only speed.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .base import Target
from .density import Density
from .splitmix import fast_key
from .staged import Staged
from .survey import Survey, coordinates_of, location_and_scale
from .terms import unwrapped
from .tracing import Message, at_step, step_of
from .unconstrained import Case, Unconstrained, joined, total

_RECORD, _STEP = " recentred ", "step"
_MOST_TO_WRITE_OUT = 4
_CLEARLY_LESS = 3.0
_NUDGE = 1e-3  # in SDs
_MOST_LEADERS = 16


class Guide(NamedTuple):
    """The stand-in observation of each coordinate; NaN to leave the coordinate as it is."""

    pull: Any
    """The observation times its precision."""
    precision: Any
    drift: Any
    """(coordinate, leader) how the pull changes with each leader."""


class _StandIn(NamedTuple):
    """One site's part of a guide, given the leaders."""

    pull: Any
    precision: Any


class Written(NamedTuple):
    """A position in the model's own coordinates."""

    position: jax.Array
    log_volume: jax.Array
    prior_variance: jax.Array
    """Of each coordinate given those before it; 0 unless it is recentred."""


def hierarchical_sites(survey: Survey) -> tuple[str, ...]:
    return tuple(name for name in survey.continuous if survey.scale_parents[name])


def leaders_of(survey: Survey) -> np.ndarray:
    """The coordinates that the stand-in observations follow, as a random effect's does an intercept.

    Otherwise they would hold the effects where they were in the warm-up, and keep chains out of the intercept's tails.
    """
    others = {name: site for name, site in survey.continuous.items() if name not in hierarchical_sites(survey)}
    names = sorted((name for name in others if not others[name].is_bounded), key=lambda name: others[name].size)
    few = np.cumsum([others[name].size for name in names]) <= _MOST_LEADERS
    return np.flatnonzero(coordinates_of(list(compress(names, few)), survey.continuous))


def recentred_potential(model: Density, guide: Guide) -> Callable[[jax.Array], jax.Array]:
    """Build it outside any loop."""

    def change(raw: jax.Array, fixed: tuple[Any, Guide]) -> tuple[jax.Array, jax.Array]:
        return _as_written(Unconstrained(model.target, Case(fixed[0])), raw, fixed[1])[:2]

    fixed = model.case.data, guide
    changed = Staged(change, jnp.zeros(model.size), fixed).given(fixed)

    @jax.jit
    def potential(raw: jax.Array) -> jax.Array:
        position, log_volume = changed(raw)
        return model.potential(position) - log_volume

    return potential


def written_positions(target: Target, case: Case, raw: jax.Array, guide: Guide) -> jax.Array:
    """(draw, coordinate)"""
    model = Unconstrained(target, case)
    return model.at_each(lambda raw: _as_written(model, raw, guide).position, raw)


def guide_from(target: Target, case: Case, raw: jax.Array, guide: Guide) -> Guide:
    """A better one, from rough draws: the average slope and curvature of all but the recentred sites' own densities.

    One nudge with random signs gives the Hessian's whole diagonal, but for noise that averages out. A value that the
    data reach only through others, as a school's through its classes, shows its precision by varying little.
    """
    model = Density(target, case)
    leaders = leaders_of(model.survey)
    strides = _NUDGE * raw[:, leaders].std(0)
    moves = strides[:, None] * (leaders[:, None] == np.arange(model.size))

    def of_data(position: jax.Array) -> jax.Array:
        terms = model.site_terms(position)
        return model.potential(position) + total(terms[name] for name in hierarchical_sites(model.survey))

    def at_draw(raw: jax.Array, signs: jax.Array) -> tuple[jax.Array, ...]:
        position, _, prior_variance = _as_written(model, raw, guide)
        nudge = _NUDGE * signs * jnp.sqrt(prior_variance)
        slopes = jax.vmap(jax.grad(of_data))(position + jnp.vstack([0 * nudge, nudge, moves]))
        return (
            position,
            prior_variance,
            slopes[0],
            (slopes[1] - slopes[0]) / nudge,
            (slopes[0] - slopes[2:]).T / strides,
        )

    signs = jax.random.rademacher(fast_key(jnp.zeros(2, jnp.uint32)), raw.shape, float)
    positions, *others = jax.lax.map(lambda both: at_draw(*both), (raw, signs))
    variance, (prior_variance, slope, curvature, drift) = positions.var(0), (each.mean(0) for each in others)
    by_spread = jnp.where(_CLEARLY_LESS * variance < prior_variance, 1 / variance - 1 / prior_variance, 0)
    precision = jnp.maximum(curvature, by_spread)
    middle, drift = positions.mean(0), jnp.where(jnp.isfinite(drift), drift, 0)
    pull = precision * middle - slope - drift @ middle[leaders]
    is_known = jnp.isfinite(pull + precision)
    return Guide(jnp.where(is_known, pull, 0), jnp.where(is_known, precision, 0), is_known[:, None] * drift)


def _as_written(model: Unconstrained, raw: jax.Array, guide: Guide) -> Written:
    names, precisions = hierarchical_sites(model.survey), model.by_site(guide.precision)
    pulls = model.by_site(guide.pull + guide.drift @ raw[leaders_of(model.survey)])

    def adjust(site: Message, piece: jax.Array) -> jax.Array:
        if (name := site["name"]) not in names:
            return piece
        own = at_step(site, _StandIn(pulls[name], precisions[name]))
        location, scale = location_and_scale(site["fn"])
        if type(unwrapped(site["fn"])) is dist.MultivariateNormal:
            written = _in_sequence(piece, location, scale, own)
        else:
            written = _shifted(piece, location, scale, own)[0]
        for field, value in (*written._asdict().items(), (_STEP, step_of(site))):
            if value is not None:  # a site is the only way out of a scan
                numpyro.deterministic(f"{_RECORD}{name} {field}", jnp.broadcast_to(value, piece.shape))
        return written.position

    trace = model.trace(raw, adjust=adjust)
    records = {name.rpartition(_RECORD)[2]: site["value"] for name, site in trace.items() if _RECORD in name}

    def recorded(name: str, field: str, piece: jax.Array) -> jax.Array:
        values = records.get(f"{name} {field}", piece if field == "position" else jnp.zeros_like(piece))
        steps = records.get(f"{name} {_STEP}")
        return values if steps is None else jnp.where(steps.ravel()[-1] < steps.ravel()[0], values[::-1], values)

    pieces = model.by_site(raw).items()
    written = Written(*(joined(recorded(name, field, piece) for name, piece in pieces) for field in Written._fields))
    return written._replace(log_volume=written.log_volume.sum())


def _shifted(raw: jax.Array, location: Any, scale: Any, stand_in: _StandIn) -> tuple[Written, jax.Array]:
    """Elementwise. Also gives the distance from the location in units of the scale."""
    is_kept = jnp.isnan(stand_in.precision)
    pull, precision = (jnp.where(is_kept, 0, each) for each in stand_in)
    narrowing = jax.lax.rsqrt(1 + precision * scale**2)
    standard = narrowing * (narrowing * scale * (pull - precision * location) + raw)
    value = jnp.where(is_kept, raw, location + scale * standard)
    written = Written(value, jnp.where(is_kept, 0, jnp.log(scale * narrowing)), jnp.broadcast_to(scale**2, raw.shape))
    return written, jnp.where(is_kept, (raw - location) / scale, standard)


def _in_sequence(raw: jax.Array, location: jax.Array, root: jax.Array, stand_in: _StandIn) -> Written:
    """A multivariate normal, each component given those before it."""

    def component(location: jax.Array, index: Any) -> tuple[jax.Array, Written]:
        own = _StandIn(*(each[..., index] for each in stand_in))
        written, standard = _shifted(raw[..., index], location[..., index], root[..., index, index], own)
        return location + root[..., index] * standard[..., None], written

    size, location = raw.shape[-1], jnp.broadcast_to(location, raw.shape)
    if size > _MOST_TO_WRITE_OUT:
        _, written = jax.lax.scan(component, location, jnp.arange(size))
        return Written(*(jnp.moveaxis(each, 0, -1) for each in written))
    components = []
    for index in range(size):
        location, written = component(location, index)
        components.append(written)
    return jax.tree.map(lambda *parts: jnp.stack(jnp.broadcast_arrays(*parts), axis=-1), *components)
