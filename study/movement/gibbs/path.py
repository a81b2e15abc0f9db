"""The path given the parameters and the states: integrate it out, or draw it again with its detours."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Vector
from ..process import Process, Walk, Weights, chosen
from ..steps import Steps
from .detours import draw_detours, log_densities
from .fixes import at_fixes, by_step, error_variances, gather_evidence, multipliers_of, off_line, propose_gamma
from .layout import Fixes, Layout
from .locations import PathRow, RowAt, draw_shift, eliminate
from .updates import Draw, Sums, log_likelihood

_CROSSING, _SWITCHED = 0.3, 0.5  # the shares of a roaming path's proposals; the rest redraw its detours' weight
_WILDEST = 6.0  # as `Fixes.wildness`; one wilder than this is always taken for a part of the cluster
_LOOSENING = 5.0  # the greatest log of the factor by which a step changes to reach it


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
    """Each step's state and, when roaming, its weights."""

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
    sharpness, diffusion = _sharpness(layout, process, hidden) if walk.roaming else (None, None)
    variances = error_variances(layout, fixes, draw.psi, path.weights)
    evidence = gather_evidence(layout, fixes, off_line(layout, fixes, path.locations), variances, diffusion)
    blocks, by_row = layout.by_block(process), (layout.depth, hidden.states, *steps[1:3], evidence, sharpness)

    def row_at(row: jax.Array) -> PathRow:
        own = jax.tree.map(lambda array: array[row // layout.block], blocks)
        return PathRow(own, *jax.tree.map(lambda array: array[row], by_row))

    return Conditional(row_at, evidence.log_density, diffusion)


def _sharpness(layout: Layout, process: Process, hidden: Hidden) -> tuple[jax.Array, jax.Array]:
    """The factor of Σ⁻¹ in the precision of each step's noise, and its diffusion."""
    sizes, shrink = chosen(hidden.states, layout.by_row(process.sizes)), layout.of_steps.get("shrink", 1)
    return hidden.weights.step * shrink / sizes**2, layout.by_row(process.wandering) / (hidden.weights.wander * shrink)


def without_detours(walk: Walk, layout: Layout, path: Path, hidden: Hidden, sums: Sums, draw: Draw) -> jax.Array:
    """The log density of the locations, states and fixes given the weights, up to a constant: (fit, member, chain).

    Covariates are left out, so it is no guide to the parameters of switching.
    """
    fixes, process = layout.fixes, processes(walk, layout, draw.coordinates)
    assert fixes is not None
    diffusion = at_fixes(layout, _sharpness(layout, process, hidden)[1], fixes.cell)
    variances = error_variances(layout, fixes, draw.psi, path.weights)
    of_fixes = log_densities(layout, off_line(layout, fixes, path.locations), variances, diffusion)
    return _of_steps(walk, draw, sums) + layout.by_fit(layout.total(of_fixes))


def without_path(walk: Walk, layout: Layout, path: Path, hidden: Hidden, sums: Sums, draw: Draw) -> jax.Array:
    """Likewise, with the locations integrated out too."""
    given = conditional(walk, layout, path, hidden, draw)
    log_density = layout.total(eliminate(given.row_at, layout.depth.shape).log_volume + given.log_density)
    return _of_steps(walk, draw, sums) + layout.by_fit(log_density)


def _of_steps(walk: Walk, draw: Draw, sums: Sums) -> jax.Array:
    return log_likelihood(walk, draw.coordinates, sums._replace(knots=0.0, detour_squares=0.0))


def redraw(key: jax.Array, walk: Walk, tails: Any, layout: Layout, path: Path, hidden: Hidden, draw: Draw) -> Path:
    """New locations and detours. On the way, each step may change its state and its weights."""
    fixes, shape = layout.fixes, layout.depth.shape
    assert fixes is not None
    proposal_key, bar_key, *keys = jax.random.split(key, 6)
    other, others_weights, odds = _proposals(proposal_key, walk, tails, layout, fixes, path, hidden, draw.psi)
    current = conditional(walk, layout, path, hidden, draw)
    if walk.roaming:
        proposed = conditional(walk, layout, path._replace(weights=others_weights), other, draw)
    else:
        proposed = current._replace(row_at=lambda row: current.row_at(row)._replace(state=other.states[row]))

    transitions = path.steps(layout).transitions(layout.by_row(processes(walk, layout, draw.coordinates)))
    following, after = jax.tree.map(lambda rows: jnp.roll(rows, -1, axis=0), (hidden.states, transitions))
    leaving = [chosen(following, row) for row in after]
    bar = (1 - jax.random.uniform(bar_key, shape, jnp.float32)) / odds  # never 0, which would let anything pass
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
    key: jax.Array, walk: Walk, tails: Any, layout: Layout, fixes: Fixes, path: Path, hidden: Hidden, psi: Any
) -> tuple[Hidden, Vector | None, Any]:
    """For each step: another state and weight, its fixes' other weights, and their odds apart from the likelihood.

    A roaming step takes new weights from the prior, or else crosses: its wildest fixes gain the weight that they would
    lose if the animal were among the others, and the step loosens, which takes the path through them. Or the reverse.
    """
    shape = layout.depth.shape
    state_key, *keys = jax.random.split(key, 8)
    onward = 1 + jnp.floor(jax.random.uniform(state_key, shape, jnp.float32) * (walk.states - 1))
    states = hidden.states + (onward if walk.states > 2 else 1)
    states = jnp.where(states >= walk.states, states - walk.states, states)
    if not walk.roaming:
        return Hidden(states), None, 1.0

    def rescaled(weight: jax.Array, log_factor: jax.Array, df: Any) -> tuple[jax.Array, jax.Array]:
        """Also the log odds of the prior, on the log scale."""
        new = weight * jnp.exp(log_factor)
        return new, df / 2 * (log_factor - new + weight)

    def proposed(key: jax.Array, weight: Any, log_factor: Any, df: float, afresh: Any) -> tuple[jax.Array, jax.Array]:
        new, log_odds = rescaled(weight, log_factor, df)
        # A refused variate leaves the weight as it is, which is as good a proposal.
        variate, valid = propose_gamma(key, jnp.full(shape, df / 2, jnp.float32))
        return jnp.where(afresh & valid, variate * 2 / df, new), log_odds

    kind, *uniforms = (jax.random.uniform(key, shape, jnp.float32) for key in keys[2:])
    crossing, switched = kind < _CROSSING, kind > 1 - _SWITCHED
    through = crossing * jnp.where(kind < _CROSSING / 2, 1, -1).astype(jnp.float32)
    loosening = [-through * _LOOSENING * uniform**2 for uniform in uniforms[:2]]
    of_step, step_odds = proposed(keys[0], hidden.weights.step, loosening[0] / 3, tails.step, switched)
    of_detours, total = proposed(keys[1], hidden.weights.wander, loosening[1], tails.wander, ~crossing & ~switched)
    other, total = Hidden(jnp.where(switched, states, hidden.states), Weights(of_step, of_detours)), total + step_odds
    if path.weights is None or fixes.df is None:
        return other, None, jnp.exp(total)

    power = at_fixes(layout, through * (0.6 + 0.6 * uniforms[2]), fixes.cell)
    power *= fixes.wildness > at_fixes(layout, _WILDEST * uniforms[3], fixes.cell)

    def of_axis(weight: jax.Array, df: jax.Array, astray: jax.Array, psi: jax.Array) -> tuple[jax.Array, jax.Array]:
        new, log_odds = rescaled(weight, power * jnp.log(1 + astray / (df * psi.astype(df.dtype) ** 2)), df)
        return new, jnp.where(jnp.isfinite(df), log_odds, 0)

    by_axis = path.weights, fixes.df, fixes.astray, multipliers_of(layout, fixes, psi)
    (along, along_odds), (across, across_odds) = (of_axis(*(getattr(each, axis) for each in by_axis)) for axis in "xy")
    return other, Vector(along, across), jnp.exp(total + by_step(layout, (along_odds + across_odds).astype(float)))
