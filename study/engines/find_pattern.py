"""Find the cheapest pattern that the Hessian of a model's latent values has in a data set.

Candidates come from the sites' axes. Each is put to an exact test, since index arrays in the data decide.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .banded import Pattern
from .base import Target
from .unconstrained import Case, Unconstrained, irregular

_ORDERS = (1, 2, 4)  # of a chain: this many of its values make one step
_SITES_TRIED_AS_LEAD = 2
_ROUNDING = 1e-9

Shapes = Mapping[str, tuple[int, ...]]
Test = Callable[[np.ndarray, np.ndarray], bool]
"""Whether each latent value, given its lane and step (-1 in the border), is linked only to steps beside its own."""


class _Axes(NamedTuple):
    """Which of a site's axes are independent lanes, and which is time. The others lie within a block."""

    lanes: tuple[int, ...]
    time: int | None


def cheapest_pattern(shapes: Shapes, in_border: tuple[str, ...], holds: Test) -> Pattern:
    """`shapes` are those of the latent sites, in the order of their coordinates."""
    candidates = sorted((name for name in shapes if name not in in_border), key=lambda name: -math.prod(shapes[name]))
    best = _pattern(*_places(shapes, {}, 1))
    for lead in candidates[:_SITES_TRIED_AS_LEAD]:
        options = [
            (axes, order) for axes in _axes(shapes[lead]) for order in _ORDERS if axes.time is not None or order == 1
        ]
        for axes, order in sorted(options, key=lambda option: _own_cost(shapes[lead], *option)):
            placed = {lead: axes}
            if _own_cost(shapes[lead], axes, order) >= best.cost or not holds(*_places(shapes, placed, order)):
                continue
            for name in (name for name in candidates if name != lead):
                fitting = (own for own in _axes(shapes[name]) if _lines_up(shapes[name], own, shapes[lead], axes))
                if own := next((own for own in fitting if holds(*_places(shapes, placed | {name: own}, order))), None):
                    placed[name] = own
            best = min(best, _pattern(*_places(shapes, placed, order)), key=lambda pattern: pattern.cost)
    return best


def _axes(shape: tuple[int, ...]) -> Iterator[_Axes]:
    long = [axis for axis, length in enumerate(shape) if length > 1]
    for count in range(len(long), -1, -1):
        for lanes in combinations(long, count):
            yield from (_Axes(lanes, time) for time in (*long, None) if time not in lanes)


def _own_cost(shape: tuple[int, ...], axes: _Axes, order: int) -> int:
    within = math.prod(length for axis, length in enumerate(shape) if axis not in (*axes.lanes, axes.time))
    return within if axes.time is None else 3 * order * within


def _lines_up(shape: tuple[int, ...], axes: _Axes, lead_shape: tuple[int, ...], lead: _Axes) -> bool:
    if [shape[axis] for axis in axes.lanes] != [lead_shape[axis] for axis in lead.lanes]:
        return False
    return axes.time is None or (lead.time is not None and shape[axes.time] >= lead_shape[lead.time] - max(_ORDERS))


def _places(shapes: Shapes, placed: Mapping[str, _Axes], order: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value's lane and step. Series end together, and a site without time comes before them as their start."""
    lengths = [shapes[name][axes.time] for name, axes in placed.items() if axes.time is not None]
    has_start = bool(lengths) and len(lengths) < len(placed)
    lanes, steps = [], []
    for name, shape in shapes.items():
        lane = step = np.full(shape, -1)
        if axes := placed.get(name):
            index = np.indices(shape)
            lane, step = np.zeros(shape, int), np.zeros(shape, int)
            for axis in axes.lanes:
                lane = lane * shape[axis] + index[axis]
            if axes.time is not None:
                step = (index[axes.time] + max(lengths) - shape[axes.time] + has_start) // order
        lanes.append(np.ravel(lane))
        steps.append(np.ravel(step))
    return np.concatenate(lanes), np.concatenate(steps)


def _pattern(lane: np.ndarray, step: np.ndarray) -> Pattern:
    inside, lanes = np.flatnonzero(lane >= 0), lane.max() + 1
    inside = inside[np.argsort((step * lanes + lane)[inside], kind="stable")]
    block = (step * lanes + lane)[inside]
    slot = np.arange(len(block)) - np.searchsorted(block, block)
    cells = np.full((max(step.max(), 0) + 1, slot.max(initial=0) + 1, lanes), len(lane))
    cells[step[inside], slot, lane[inside]] = inside
    return Pattern(cells, np.flatnonzero(lane < 0), len(lane))


def is_banded(target: Target, latent: tuple[str, ...], case: Case, lane: jax.Array, step: jax.Array) -> jax.Array:
    """The `Test` of one data set.

    Seed every third step. If each value feels only the seeded block beside it, then giving each block a weight of its
    own multiplies what that value feels by that block's weight.
    """
    model = Unconstrained(target, case)
    where = np.flatnonzero(model.coordinates(latent))
    position, colour = model.typical(), np.arange(3)[:, None]

    def product(seed: jax.Array) -> jax.Array:
        return jax.jvp(jax.grad(model.potential), (position,), (jnp.zeros(model.size).at[where].set(seed),))[1][where]

    def weight(step: jax.Array) -> jax.Array:
        return 2 + jnp.sin(12.9898 * lane + 78.233 * step)

    seeds = jnp.where((lane >= 0) & (step % 3 == colour), irregular(len(where), 1), 0)
    plain, weighted = jax.vmap(product)(jnp.concatenate([seeds, seeds * weight(step)])).reshape(2, 3, -1)
    nearest = step + (colour - step + 1) % 3 - 1
    agrees = jnp.abs(weighted - plain * weight(nearest)) <= _ROUNDING * jnp.abs(plain).sum(0)
    # Where nothing is finite the fit will fail, and should do so by the cheapest route.
    return (agrees | (lane < 0)).all() | ~jnp.isfinite(model.potential(position))


def blocks_of_terms(target: Target, latent: tuple[str, ...], pattern: Pattern, case: Case) -> jax.Array:
    """The lane that each term involves, found bit by bit; all -1 if any involves two, as a summed factor does."""
    model = Unconstrained(target, case)
    lanes = pattern.cells.shape[-1]
    lane = np.full(pattern.size + 1, -1)
    lane[pattern.cells] = np.arange(lanes)
    of_coordinate = np.full(model.size, -1)
    of_coordinate[model.coordinates(latent)] = lane[:-1]
    bits = np.arange(max(lanes - 1, 1).bit_length())
    seeds = (of_coordinate >> bits[:, None, None] & 1 == np.arange(2)[:, None]) & (of_coordinate >= 0)
    position = model.typical()

    def involved(seed: jax.Array) -> jax.Array:
        return jnp.concatenate(jax.jvp(model.terms, (position,), (seed * irregular(model.size, 1),))[1]) != 0

    has_zero, has_one = jax.vmap(jax.vmap(involved))(seeds).swapaxes(0, 1)
    return jnp.where((has_zero & has_one).any(), -1, (has_one << bits[:, None]).sum(0))
