"""The path given the parameters and the states: integrate it out, or draw it again with its detours."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Vector
from ..process import Process, Walk, chosen
from ..steps import Steps
from .detours import draw_detours
from .fixes import at_fixes, by_step, error_variances, gather_evidence, off_line, propose_gamma
from .layout import Fixes, Layout
from .locations import PathRow, RowAt, draw_shift, eliminate
from .updates import Draw, Sums, log_likelihood

_RESCALED, _SWITCHED = 0.25, 0.55  # the shares of a roaming path's proposals; the rest only redraw the step's weight
_RESCALING = 7.0  # the greatest SD of the log of the factor


class Path(NamedTuple):
    """Arrays of (row, lane). All but the first two are None unless roaming."""

    locations: Vector
    weights: Vector | None
    """Of the fixes' errors"""
    detours: Vector | None = None
    detour_squares: Any = None
    states: Any = None
    diffusion: Any = None
    """The variance that Brownian motion gains in each step"""

    def steps(self, layout: Layout) -> Steps:
        own = {} if self.detour_squares is None else {"detour_squares": self.detour_squares}
        return Steps.of(self.locations, layout.depth, **layout.of_steps, **own)


class Hidden(NamedTuple):
    """Each step's state and, when roaming, its weight."""

    states: Any
    weights: Any = None


def processes(walk: Walk, layout: Layout, coordinates: jax.Array) -> Process:
    """(animal, chain)"""
    shape = coordinates.shape[1], layout.members, layout.chains
    process = walk.process_at(coordinates)
    return jax.tree.map(lambda array: jnp.broadcast_to(array, shape).reshape(-1, layout.chains), process)


class Conditional(NamedTuple):
    row_at: RowAt
    log_density: Any
    """Of each step's fixes, for the current locations"""
    diffusion: Any


def conditional(walk: Walk, layout: Layout, path: Path, hidden: Hidden, draw: Draw) -> Conditional:
    """The Gaussian distribution of the locations, with any detours integrated out."""
    fixes, steps, process = layout.fixes, path.steps(layout), processes(walk, layout, draw.coordinates)
    assert fixes is not None
    sharpness = diffusion = None
    if walk.roaming:
        sharpness = hidden.weights * steps.shrink / chosen(hidden.states, layout.by_row(process.sizes)) ** 2
        diffusion = layout.by_row(process.wandering) / sharpness
    variances = error_variances(layout, fixes, draw.psi, path.weights)
    evidence = gather_evidence(layout, fixes, off_line(layout, fixes, path.locations), variances, diffusion)
    blocks, by_row = layout.by_block(process), (layout.depth, hidden.states, *steps[1:3], evidence, sharpness)

    def row_at(row: jax.Array) -> PathRow:
        own = jax.tree.map(lambda array: array[row // layout.block], blocks)
        return PathRow(own, *jax.tree.map(lambda array: array[row], by_row))

    return Conditional(row_at, evidence.log_density, diffusion)


def integrated_likelihood(walk: Walk, layout: Layout, path: Path, hidden: Hidden, sums: Sums, draw: Draw) -> jax.Array:
    """The log density of the states and fixes given the weights, up to a constant: (fit, member, chain).

    Covariates are left out, so it is no guide to the parameters of switching.
    """
    given = conditional(walk, layout, path, hidden, draw)
    log_density = layout.total(eliminate(given.row_at, layout.depth.shape).log_volume + given.log_density)
    of_steps = [part._replace(knots=0.0, detour_squares=0.0) for part in sums]
    return log_likelihood(walk, draw.coordinates, of_steps) + layout.by_fit(log_density)


def redraw(key: jax.Array, walk: Walk, df: Any, layout: Layout, path: Path, hidden: Hidden, draw: Draw) -> Path:
    """New locations and detours. On the way, each step may change its state and its weights."""
    fixes, shape = layout.fixes, layout.depth.shape
    assert fixes is not None
    proposal_key, bar_key, *keys = jax.random.split(key, 6)
    other, others_weights, odds = _proposals(proposal_key, walk, df, layout, fixes, path, hidden)
    current = conditional(walk, layout, path, hidden, draw)
    if walk.roaming:
        proposed = conditional(walk, layout, path._replace(weights=others_weights), other, draw)
    else:
        proposed = current._replace(row_at=lambda row: current.row_at(row)._replace(state=other.states[row]))

    transitions = path.steps(layout).transitions(layout.by_row(processes(walk, layout, draw.coordinates)))
    following, after = jax.tree.map(lambda rows: jnp.roll(rows, -1, axis=0), (hidden.states, transitions))
    leaving = [chosen(following, row) for row in after]
    bar = jax.random.uniform(bar_key, shape, jnp.float32) / odds
    bar *= chosen(hidden.states, leaving) / chosen(other.states, leaving)
    bars = [bar * chosen(hidden.states, row) / chosen(other.states, row) for row in transitions]
    normals = Vector(*(jax.random.normal(key, shape, jnp.float32) for key in keys[:2]))
    shift, taken = draw_shift(current.row_at, proposed.row_at, bars, normals)
    path = path._replace(locations=path.locations + shift)
    if not walk.roaming:
        return path

    states, diffusion = chosen(taken, [(hidden.states, current.diffusion), (other.states, proposed.diffusion)])
    weights = chosen(at_fixes(layout, taken, fixes.cell), [path.weights, others_weights])
    detours, squares = draw_detours(
        fixes,
        off_line(layout, fixes, path.locations),
        error_variances(layout, fixes, draw.psi, weights),
        at_fixes(layout, diffusion, fixes.cell),
        Vector(*(jax.random.normal(key, fixes.share.shape, jnp.float32) for key in keys[2:])),
    )
    return Path(path.locations, weights, detours, by_step(layout, squares), states, diffusion)


def _proposals(
    key: jax.Array, walk: Walk, df: Any, layout: Layout, fixes: Fixes, path: Path, hidden: Hidden
) -> tuple[Hidden, Vector | None, Any]:
    """For each step: another state and weight, its fixes' other weights, and their odds apart from the likelihood.

    A roaming step takes a new weight from the prior. Or else it rescales its own, and those of all its fixes by one
    factor, which takes the path through a cluster of wild fixes or past it.
    """
    shape = layout.depth.shape
    state_key, kind_key, weight_key, *keys = jax.random.split(key, 6)
    onward = 1 + jnp.floor(jax.random.uniform(state_key, shape, jnp.float32) * (walk.states - 1))
    states = hidden.states + (onward if walk.states > 2 else 1)
    states = jnp.where(states >= walk.states, states - walk.states, states)
    if not walk.roaming:
        return Hidden(states), None, 1.0

    def log_odds(weight: jax.Array, log_factor: jax.Array, factor: jax.Array, df: Any) -> jax.Array:
        return df / 2 * (log_factor - weight * (factor - 1))

    kind = jax.random.uniform(kind_key, shape, jnp.float32)
    rescaled, spread = kind < _RESCALED, _RESCALING * jax.random.uniform(keys[0], shape, jnp.float32)
    of_step = rescaled * spread / 4 * jax.random.normal(keys[1], shape, jnp.float32)
    variate, valid = propose_gamma(weight_key, jnp.full(shape, df / 2, jnp.float32))
    # A refused variate leaves the weight as it is, which is as good a proposal.
    weights = jnp.where(rescaled | ~valid, hidden.weights * jnp.exp(of_step), variate * 2 / df)
    other = Hidden(jnp.where(kind > 1 - _SWITCHED, states, hidden.states), weights)
    total = log_odds(hidden.weights, of_step, jnp.exp(of_step), df)
    if path.weights is None or fixes.df is None:
        return other, None, jnp.exp(total)

    log_factor = at_fixes(layout, rescaled * spread * jax.random.normal(keys[2], shape, jnp.float32), fixes.cell)
    factor, heavy = jnp.exp(log_factor), jax.tree.map(jnp.isfinite, fixes.df)
    others = jax.tree.map(lambda weight, heavy: jnp.where(heavy, weight * factor, weight), path.weights, heavy)
    terms = jax.tree.map(
        lambda weight, df, heavy: jnp.where(heavy, log_odds(weight, log_factor, factor, df), 0),
        *(path.weights, fixes.df, heavy),
    )
    return other, others, jnp.exp(total + by_step(layout, (terms.x + terms.y).astype(float)))
