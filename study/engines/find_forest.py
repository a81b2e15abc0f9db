"""Find how a model's discrete values depend on each other in one data set, by changing them and watching the terms."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..definition import Data
from ..errors import InputError
from .base import Target
from .forest import Forest, state_pairs
from .lanes import over_lanes, rows_in, stacked, take
from .staged import Staged
from .survey import survey_of
from .unconstrained import Case, Unconstrained
from .views import with_views

MOST_TABLE_ENTRIES = 200_000_000
_CHECKS = 16
_ROWS_IN_A_CALL = 64


def find_forests(target: Target, data: Data) -> Iterator[tuple[np.ndarray, Forest]]:
    """Rows of the data sets whose forests have one shape, and those. Refuses values linked in any other way."""
    sites = survey_of(target, take(data, 0)).discrete
    states = _states_of(sites)
    _require_small(states.max() * len(states), sites)
    bits = np.arange(max(len(states) - 1, 1).bit_length())
    has_bit = np.arange(len(states)) >> bits[:, None] & 1 == 1

    def involved(rows: Any, chosen: np.ndarray) -> list[np.ndarray]:
        for_each = np.broadcast_to(chosen, (len(rows), *chosen.shape))
        return over_lanes(_involved, (target,), take(data, rows), for_each, most_in_call=_ROWS_IN_A_CALL)

    by_site = involved(range(rows_in(data)), has_bit)
    ends, answers = np.cumsum([each.shape[-1] for each in by_site])[:-1], np.concatenate(by_site, axis=-1)
    alike = defaultdict(list)
    for row, answer in enumerate(answers):
        alike[row if (answer[0] & answer[1]).any() else answer.tobytes()].append(row)  # links need more questions
    by_shape = defaultdict(list)
    for rows in alike.values():
        first, second = _values_of_terms(answers[rows[0]], has_bit, partial(involved, rows[:1]))
        tree = _rooted(first, second, len(states)) if max(first.max(), second.max()) < len(states) else None
        if tree is None or not _is_whole(target, take(data, rows), sites, tree[0], first, second):
            raise InputError(
                f"the discrete values of {_named(sites)} cannot be summed out: they must be independent, Markov "
                "chains, or states within states, so that no term of the density involves more than two of them"
            )
        forest = _placed(*tree, states, np.split(np.where(tree[0][first] > tree[0][second], first, second), ends))
        by_shape[forest.states.shape, forest.parent is None].append((rows, forest))
    for groups in by_shape.values():
        rows, distinct = zip(*groups, strict=True)
        which = np.arange(len(rows)).repeat([len(each) for each in rows])
        forests = take(stacked(distinct), which)
        for some, owners in with_views(forests.owners):
            yield np.concatenate(rows)[some], take(forests, some)._replace(owners=owners)


def _states_of(sites: Any) -> np.ndarray:
    return np.repeat([len(site.states) for site in sites.values()], [site.size for site in sites.values()])


def _named(sites: Any) -> str:
    return " and ".join(f"'{name}'" for name in sites)


def _require_small(entries: int, sites: Any) -> None:
    if entries > MOST_TABLE_ENTRIES:
        raise InputError(f"summing out {_named(sites)} takes {entries:,} terms; the limit is {MOST_TABLE_ENTRIES:,}")


def _terms_function(target: Target, data: Data) -> tuple[Callable[[Any], list[jax.Array]], np.ndarray]:
    """From states (run, value) to each site's terms (run, term); and how many states each value has."""
    model = Unconstrained(target, Case(data))
    position, states = model.typical(), _states_of(model.survey.discrete)

    def terms(position: jax.Array, fixed: tuple[Data, jax.Array]) -> list[jax.Array]:
        return Unconstrained(target, Case(fixed[0])).discrete_terms(position, fixed[1])

    staged = Staged(terms, position, (data, states))
    return jax.vmap(lambda chosen: staged.given((data, chosen), leaky=True)(position)), states


def _differ(first: jax.Array, second: jax.Array) -> jax.Array:
    first, second = (jnp.where(each > -1e300, each, -1e300) for each in (first, second))
    return jnp.abs(first - second) > 1e-12 * jnp.minimum(jnp.abs(first), jnp.abs(second))


def _involved(target: Target, data: Data, chosen: jax.Array) -> list[jax.Array]:
    """(2, choice, term) for each site: which terms involve a chosen value, and which one of the others."""
    terms_at, states = _terms_function(target, data)
    runs = jnp.vstack([jnp.broadcast_to(np.array([[False], [True]]), (2, len(states))), chosen])

    def at_state(state: jax.Array) -> list[jax.Array]:
        return [_differ(each[2:], each[:2, None]) for each in terms_at((state + runs) % states.max())]

    return [each.any(0) for each in jax.lax.map(at_state, jnp.arange(states.max()))]


def _values_of_terms(
    answers: np.ndarray, has_bit: np.ndarray, involved: Callable[[np.ndarray], list[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each term's two values, found bit by bit: the same twice if it has one, and -1 if none.

    `answers` are those of `involved` for the values that have each bit.
    """
    (has_one, has_zero), powers = answers, 1 << np.arange(len(has_bit))
    shared, differing = powers @ (has_one & ~has_zero), powers @ (has_one & has_zero)
    top = np.where(differing > 0, 1 << np.log2(np.maximum(differing, 1)).astype(int), 0)
    greater = shared | top
    for highest in np.unique(top[top > 0]):
        has_both = np.concatenate(involved(has_bit & has_bit[powers == highest]), axis=-1)[0, 0]
        greater |= np.where(top == highest, powers @ has_both & differing, 0)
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


def _is_whole(
    target: Target, data: Data, sites: Any, depths: np.ndarray, first: np.ndarray, second: np.ndarray
) -> bool:
    """Whether in every data set these are all the values that each term involves."""
    if depths.any():
        _require_small(_states_of(sites).max() ** 2 * len(depths), sites)
    tree = depths, np.where(depths[first] % 2 == 0, [first, second], [second, first])
    for_each = (np.broadcast_to(each, (rows_in(data), *each.shape)) for each in tree)
    return over_lanes(_reproduces, (target, bool(depths.any())), data, *for_each, most_in_call=_ROWS_IN_A_CALL).all()


def _reproduces(target: Target, linked: bool, data: Data, depths: jax.Array, values: jax.Array) -> jax.Array:
    """Whether each term, at random states, is what the states of its even and odd `values` alone would make it."""
    (terms_at, states), generator = _terms_function(target, data), np.random.default_rng(0)
    random = generator.integers(states, size=(_CHECKS, len(states)))
    # Some mostly in one state, where a term that switches on only if several values agree shows itself.
    usual = generator.integers(states.max(), size=(_CHECKS, 1))
    random = np.where(generator.random(random.shape) < np.linspace(0, 0.8, _CHECKS)[:, None], usual, random)
    pairs = state_pairs(depths, states.max(), linked)
    terms = jnp.hstack(terms_at(jnp.vstack([random, pairs.reshape(-1, len(states))])))
    even, odd = (jnp.asarray(random)[:, each] for each in values)
    run = even * states.max() + odd if linked else even
    return ~_differ(terms[:_CHECKS], jnp.take_along_axis(terms[_CHECKS:], run, axis=0)).any()


def _placed(depths: np.ndarray, parents: np.ndarray, states: np.ndarray, deeper: list[np.ndarray]) -> Forest:
    counts = np.bincount(depths)
    depth, width = (_rounded_up(size, len(depths)) for size in (len(counts), int(counts.max())))
    column = np.empty_like(depths)
    column[np.argsort(depths, kind="stable")] = np.arange(len(depths)) - (counts.cumsum() - counts).repeat(counts)
    if (counts == counts[0]).all() and (column[parents] == column).all():
        depth, width = len(counts), int(counts[0])
    parent, most = np.tile(np.arange(width), (depth, 1)), np.ones((depth, width), int)
    parent[depths, column], most[depths, column] = column[parents], states
    place = depths * width + column
    owners = [np.where(each < 0, depth * width, place[each]) for each in deeper]
    return Forest(place, None if (parent == np.arange(width)).all() else parent, most, owners)


def _rounded_up(size: int, most: int) -> int:
    """To three binary digits, so that data sets whose forests differ a little share compiled code."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return min(-(-size // unit) * unit, most)
