"""Find how a model's discrete values depend on each other in one data set, by changing them and watching the terms."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..definition import Data
from ..errors import InputError
from .base import Target
from .forest import Forest
from .lanes import lanes_for
from .survey import survey_of
from .unconstrained import Case, Unconstrained

MOST_TABLE_ENTRIES = 200_000_000
_CHECKS = 16
_MOST_NUMBERS_IN_A_CALL = 2**16

TermsAt = Callable[[np.ndarray], np.ndarray]
"""From states (..., value) to terms (..., term)."""


def find_forest(target: Target, data: Data) -> Forest:
    """Refuses values that depend on each other in any other way."""
    sites = survey_of(target, data).discrete
    states = np.repeat([len(site.states or ()) for site in sites.values()], [site.size for site in sites.values()])
    _require_small(states.max() * len(states), sites)
    terms_at, count = _terms_function(target, data, states), len(states)
    alike = terms_at(np.arange(states.max())[:, None].repeat(count, 1))
    first, second = _values_of_terms(terms_at, alike, count)
    tree = _rooted(first, second, count) if max(first.max(), second.max()) < count else None
    if tree is not None:
        depths, parents = tree
        deeper = np.where(depths[first] > depths[second], first, second)
        if depths.any():
            _require_small(states.max() ** 2 * count, sites)
        if _reproduces(terms_at, alike, states, depths, first, second):
            return _placed(depths, parents, states, deeper)
    raise InputError(
        f"the discrete values of {_named(sites)} cannot be summed out: they must be independent, Markov chains, or "
        "states within states, so that no term of the density involves more than two of them"
    )


def _named(sites: Any) -> str:
    return " and ".join(f"'{name}'" for name in sites)


def _require_small(entries: int, sites: Any) -> None:
    if entries > MOST_TABLE_ENTRIES:
        raise InputError(f"summing out {_named(sites)} takes {entries:,} terms; the limit is {MOST_TABLE_ENTRIES:,}")


def _terms_function(target: Target, data: Data, states: np.ndarray) -> TermsAt:
    runs = lanes_for(len(states), most=64, numbers=_MOST_NUMBERS_IN_A_CALL)

    def terms_at(chosen: np.ndarray) -> np.ndarray:
        rows = np.minimum(chosen, states - 1).reshape(-1, len(states))
        padded = np.resize(rows, (-(-len(rows) // runs), runs, len(states)))
        terms = np.concatenate([_discrete_terms(target, data, part) for part in padded])[: len(rows)]
        return np.nan_to_num(terms, nan=-1e300, neginf=-1e300).reshape(*chosen.shape[:-1], -1)

    return terms_at


@jax.jit(static_argnums=0)
def _discrete_terms(target: Target, data: Data, states: jax.Array) -> jax.Array:
    model = Unconstrained(target, Case(data))
    return jax.vmap(model.discrete_terms, (None, 0))(model.typical(), states)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second) > 1e-12 * np.minimum(np.abs(first), np.abs(second))


def _values_of_terms(terms_at: TermsAt, alike: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each term's two values, found bit by bit: the same twice if it has one, and -1 if none.

    `alike` are the terms (state, term) with every value in the same state.
    """
    numbers, state = np.arange(count), np.arange(len(alike))[:, None]
    bits = range(max(int(count - 1).bit_length(), 1))

    def involved(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which terms involve a chosen value, and which one of the others."""
        mixed = terms_at(np.where(chosen, (state + 1) % len(alike), state))
        return _differ(mixed, alike).any(0), _differ(mixed, np.roll(alike, -1, axis=0)).any(0)

    has_one, has_zero = np.array([involved(numbers >> bit & 1) for bit in bits]).swapaxes(0, 1)
    powers = 1 << np.array(bits)
    shared, differing = powers @ (has_one & ~has_zero), powers @ (has_one & has_zero)
    top = np.where(differing > 0, 1 << np.log2(np.maximum(differing, 1)).astype(int), 0)
    greater = shared | top
    for highest in np.unique(top[top > 0]):
        for power in powers[powers < highest]:
            if (open_ := (top == highest) & (differing & power > 0)).any():
                greater[open_ & involved((numbers & highest > 0) & (numbers & power > 0))[0]] |= power
    has_any = (has_one | has_zero).any(0)
    return np.where(has_any, greater ^ differing, -1), np.where(has_any, greater, -1)


def _rooted(first: np.ndarray, second: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Each value's depth and parent, with each tree's first value as its root; None if the links form a loop."""
    linked = first != second
    if not linked.any():
        return np.zeros(count, int), np.arange(count)
    graph = sparse.csr_matrix((np.ones(linked.sum()), (first[linked], second[linked])), (count, count))
    trees, tree = csgraph.connected_components(graph, directed=False)
    if graph.nnz != count - trees:
        return None
    roots = np.unique(tree, return_index=True)[1]
    options = {"directed": False, "unweighted": True, "min_only": True, "return_predecessors": True}
    depths, parents, _ = csgraph.dijkstra(graph, indices=roots, **options)
    return depths.astype(int), np.where(parents < 0, np.arange(count), parents)


def _reproduces(
    terms_at: TermsAt, alike: np.ndarray, states: np.ndarray, depths: np.ndarray, first: np.ndarray, second: np.ndarray
) -> bool:
    """Whether each term, at random states, is what the states of its two values alone would make it."""
    generator = np.random.default_rng(0)
    random = generator.integers(states, size=(_CHECKS, len(states)))
    # Some mostly in one state, where a term that switches on only if several values agree shows itself.
    usual = generator.integers(states.max(), size=(_CHECKS, 1))
    random = np.where(generator.random(random.shape) < np.linspace(0, 0.8, _CHECKS)[:, None], usual, random)
    terms = np.arange(alike.shape[1])
    if not depths.any():
        return not _differ(terms_at(random), alike[random[:, first], terms]).any()
    state = np.arange(len(alike))
    pairs = terms_at(np.where(depths % 2 == 0, state[:, None, None], state[:, None]))
    even, odd = np.where(depths[first] % 2 == 0, [first, second], [second, first])
    return not _differ(terms_at(random), pairs[random[:, even], random[:, odd], terms]).any()


def _placed(depths: np.ndarray, parents: np.ndarray, states: np.ndarray, deeper: np.ndarray) -> Forest:
    counts = np.bincount(depths)
    depth, width = (_rounded_up(size, len(depths)) for size in (len(counts), int(counts.max())))
    column = np.empty_like(depths)
    column[np.argsort(depths, kind="stable")] = np.arange(len(depths)) - (counts.cumsum() - counts).repeat(counts)
    parent, most = np.zeros((depth, width), int), np.ones((depth, width), int)
    parent[depths, column], most[depths, column] = column[parents], states
    place = depths * width + column
    return Forest(place, parent, most, np.where(deeper < 0, depth * width, place[deeper]))


def _rounded_up(size: int, most: int) -> int:
    """To three binary digits, so that data sets whose forests differ a little share compiled code."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return min(-(-size // unit) * unit, most)
