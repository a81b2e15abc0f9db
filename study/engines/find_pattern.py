"""Find the cheapest pattern that the Hessian of a model's latent values has in a data set.

Candidates come from the sites' axes. Each is put to an exact test, since index arrays in the data decide.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .banded import Pattern
from .base import Target
from .density import Density
from .unconstrained import Case, irregular, joined, split

_ORDERS = (1, 2, 4)  # of a chain: this many of its values make one step
_SITES_TRIED_AS_LEAD = 2
_ROUNDING = 1e-9

Shapes = Mapping[str, tuple[int, ...]]
Test = Callable[[np.ndarray, np.ndarray], bool]
"""Whether each latent value, given its lane and step (-1 in the border), is linked only to steps beside its own."""


class Placement(NamedTuple):
    pattern: Pattern
    places: np.ndarray
    """Where in it each latent value stands."""

    def colours(self, shapes: Shapes, apart: tuple[str, ...]) -> np.ndarray:
        """A guess at a `Colouring`: by slot, and in the border by site and by place across its longest axis.

        Each value of the sites that stand `apart` has a colour of its own.
        """
        by_site: list[np.ndarray] = []
        for name, shape in shapes.items():
            own = np.arange(math.prod(shape)).reshape(shape)
            across = own if name in apart or not shape else own.min(int(np.argmax(shape)), keepdims=True)
            by_site.append(sum(len(each) for each in by_site) + np.broadcast_to(across, shape).ravel())
        is_cell, slot = self.places < self.pattern.cells, self.places // max(self.pattern.lanes, 1)
        return np.unique(np.where(is_cell, -1 - slot, np.concatenate(by_site)), return_inverse=True)[1]


class _Axes(NamedTuple):
    """Which of a site's axes are independent lanes, and which is time. The others lie within a block."""

    lanes: tuple[int, ...]
    time: int | None


def cheapest_layout(shapes: Shapes, in_border: tuple[str, ...], holds: Test) -> Placement:
    """`shapes` are those of the latent sites, in the order of their coordinates."""
    candidates = sorted((name for name in shapes if name not in in_border), key=lambda name: -math.prod(shapes[name]))
    best = _layout(*_places(shapes, {}, 1))
    for lead in candidates[:_SITES_TRIED_AS_LEAD]:
        options = [
            (axes, order) for axes in _axes(shapes[lead]) for order in _ORDERS if axes.time is not None or order == 1
        ]
        for axes, order in sorted(options, key=lambda option: _own_cost(shapes[lead], *option)):
            placed = {lead: axes}
            others = {
                name: [own for own in _axes(shapes[name]) if _lines_up(shapes[name], own, shapes[lead], axes)]
                for name in candidates
                if name != lead
            }
            left_over = sum(math.prod(shapes[name]) for name in shapes if name != lead and not others.get(name))
            least_cost = _own_cost(shapes[lead], axes, order) + left_over
            if least_cost >= best.pattern.cost or not holds(*_places(shapes, placed, order)):
                continue
            for name, fitting in others.items():
                if own := next((own for own in fitting if holds(*_places(shapes, placed | {name: own}, order))), None):
                    placed[name] = own
            best = min(best, _layout(*_places(shapes, placed, order)), key=lambda layout: layout.pattern.cost)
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
    if axes == ((), None):  # all in one block, which saves nothing unless there is room in the lead's
        return math.prod(shape) <= _own_cost(lead_shape, lead, max(_ORDERS))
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


def _layout(lane: np.ndarray, step: np.ndarray, least_slots: int = 1, least_lanes: int = 0) -> Placement:
    inside, border, lanes = np.flatnonzero(lane >= 0), np.flatnonzero(lane < 0), max(int(lane.max()) + 1, least_lanes)
    inside = inside[np.argsort((step * lanes + lane)[inside], kind="stable")]
    block = (step * lanes + lane)[inside]
    slot = np.arange(len(block)) - np.searchsorted(block, block)
    pattern = Pattern(max(int(step.max()), 0) + 1, max(int(slot.max(initial=0)) + 1, least_slots), lanes, len(border))
    places = np.empty(len(lane), int)
    places[inside] = (step[inside] * pattern.slots + slot) * lanes + lane[inside]
    places[border] = pattern.cells + np.arange(len(border))
    return Placement(pattern, places)


def nested_layout(is_nested: np.ndarray, members: np.ndarray) -> Placement:
    """One block for each set of values that terms link together, as they do a school and its classes.

    `members` (colour, term) are the values that each term involves. Those that are not nested stay in the border.
    """
    count, is_link = len(is_nested), (members >= 0) & is_nested[members]
    links = np.ones(is_link.sum()), (members[is_link], count + np.nonzero(is_link)[1])
    component = csgraph.connected_components(sparse.csr_matrix(links, (count + members.shape[1],) * 2))[1][:count]
    lane = np.full(count, -1)
    _, lane[is_nested], sizes = np.unique(component[is_nested], return_inverse=True, return_counts=True)
    if (sizes == sizes[0]).all():
        return _layout(lane, np.zeros_like(lane))
    # Each pattern is compiled anew, and the sizes may be drawn anew in each replicate. So pack the sets into lanes of
    # a round length: any two lanes in a row are then more than half full.
    slots, packed, filled = 1 << int(sizes.max() - 1).bit_length(), [], 0
    for size in sizes.tolist():
        filled += size + (-filled % slots if filled % slots + size > slots else 0)
        packed.append((filled - 1) // slots)
    lane[is_nested] = np.array(packed)[lane[is_nested]]
    return _layout(lane, np.zeros_like(lane), slots, 2 * int(sizes.sum()) // slots + 1)


def _at_latent(model: Density, latent: tuple[str, ...]) -> tuple[Callable[[jax.Array], Any], jax.Array]:
    """A typical position as a function of its latent values, end to end; and those."""
    pieces, sites = model.by_site(model.typical()), {name: model.free[name] for name in latent}
    return lambda values: pieces | split(values, sites), joined(pieces[name] for name in latent)


def is_banded(target: Target, latent: tuple[str, ...], case: Case, lane: jax.Array, step: jax.Array) -> jax.Array:
    """The `Test` of one data set.

    Seed every third step. If each value feels only the seeded block beside it, then giving each block a weight of its
    own multiplies what that value feels by that block's weight.
    """
    model = Density(target, case, leaky=True)
    (position, values), colour = _at_latent(model, latent), np.arange(3)[:, None]

    def product(seed: jax.Array) -> jax.Array:
        return jax.jvp(jax.grad(lambda values: model.potential(position(values))), (values,), (seed,))[1]

    def weight(step: jax.Array) -> jax.Array:
        return 2 + jnp.sin(12.9898 * lane + 78.233 * step)

    seeds = jnp.where((lane >= 0) & (step % 3 == colour), irregular(len(values), 1), 0)
    plain, weighted = jax.vmap(product)(jnp.concatenate([seeds, seeds * weight(step)])).reshape(2, 3, -1)
    nearest = step + (colour - step + 1) % 3 - 1
    agrees = jnp.abs(weighted - plain * weight(nearest)) <= _ROUNDING * jnp.abs(plain).sum(0)
    # Where nothing is finite the fit will fail, and should do so by the cheapest route.
    return (agrees | (lane < 0)).all() | ~jnp.isfinite(model.potential(position(values)))


def labels_of_terms(
    target: Target, latent: tuple[str, ...], count: int, case: Case, labels: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    """The label of the values that each term involves, found bit by bit; and whether any term involves two labels.

    Labels are below `count`, and -1 stands for none.
    """
    model, bits = Density(target, case, leaky=True), np.arange(max(count - 1, 1).bit_length())[:, None]
    position, values = _at_latent(model, latent)
    seeds = (labels >> bits & 1 == np.arange(2)[:, None, None]) * (labels >= 0) * irregular(len(values), 1)

    def involved(seed: jax.Array) -> list[jax.Array]:
        return [each != 0 for each in jax.jvp(lambda values: model.terms(position(values)), (values,), (seed,))[1]]

    by_site = jax.vmap(jax.vmap(involved))(seeds)
    found = [jnp.where(has[:, 0].any(0), (has[1] << bits).sum(0), -1) for has in by_site]
    return found, jnp.concatenate(by_site, axis=-1).all(0).any()
