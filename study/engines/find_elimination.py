"""Plan the sparse factorisation of a Hessian: in which order its values are eliminated, and what each one changes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .sparse import WIDTH, EliminationOrder

_LEAST_CORNER, _CORNER_STEP = 16, 64
_UPDATES_PER_LINK = 4  # room is made in this proportion, so that one number decides what is compiled
_MOST_SPARE_CHUNKS = 63
_MOST_LINKS = 128  # of a value that is eliminated, since the plan lists every pair of them
_SHARE_LINKED = 0.5  # of the values that are left, at which a dense matrix is as quick


class Ordering(NamedTuple):
    """Rounds of values that are not linked to each other, and then a dense corner."""

    order: np.ndarray
    """The value at each rank."""
    rounds: np.ndarray
    """Of each rank before the corner."""
    rows: np.ndarray
    columns: np.ndarray
    """The ranks of the factor's links, by column and then by row. Those within the corner are left out."""

    @property
    def corner(self) -> int:
        return len(self.order) - len(self.rounds)

    @property
    def updates(self) -> int:
        degrees = np.bincount(self.columns)
        return int(degrees @ (degrees + 1)) // 2


def fewest_links_first(members: np.ndarray, is_last: np.ndarray) -> Ordering:
    """`members` (colour, term) are the values that each term involves, or -1. Those that are last go in the corner."""
    size, is_member = len(is_last), members >= 0
    ends = members[is_member], np.nonzero(is_member)[1]
    terms = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, members.shape[1]))
    graph, left = terms @ terms.T + sparse.eye_array(size, dtype=bool), np.arange(size)
    eliminated, links = [], [np.zeros((2, 0), int)]
    while (chosen := _unlinked(graph, is_last[left])).size:
        rest = np.setdiff1d(np.arange(len(left)), chosen, assume_unique=True)
        edge = graph[chosen][:, rest]
        eliminated.append(left[chosen])
        links.append(np.stack([left[rest][edge.indices], left[chosen].repeat(np.diff(edge.indptr))]))
        graph, left = graph[rest][:, rest] + edge.T @ edge, left[rest]
    # Each size of corner is compiled anew, so the last to be eliminated fill it up to a round one.
    corner = min(_power_of_two(max(len(left), _LEAST_CORNER)), -(-max(len(left), 1) // _CORNER_STEP) * _CORNER_STEP)
    cells = max(size - corner, 0)
    order = np.concatenate([*eliminated, left])
    rows, columns = np.argsort(order)[np.hstack(links)]
    kept = np.lexsort((rows, columns))[: np.count_nonzero(columns < cells)]
    rounds = np.repeat(np.arange(len(eliminated)), [len(each) for each in eliminated])
    return Ordering(order, rounds[:cells], rows[kept], columns[kept])


def _unlinked(graph: sparse.csr_array, is_last: np.ndarray) -> np.ndarray:
    """Values with few links and none to each other."""
    degrees = np.where(is_last, np.inf, np.diff(graph.indptr) - 1)
    most = min(1.25 * degrees.min(initial=np.inf) + 2, _SHARE_LINKED * len(degrees), _MOST_LINKS)
    is_free, chosen = np.ones(len(degrees), bool), []
    for value in np.argsort(degrees, kind="stable")[: np.count_nonzero(degrees <= most)].tolist():
        if is_free[value]:
            chosen.append(value)
            is_free[graph.indices[graph.indptr[value] : graph.indptr[value + 1]]] = False
    return np.array(chosen, int)


def elimination_of(ordering: Ordering) -> EliminationOrder:
    order, rounds, rows, columns = ordering
    # Each link of a column is paired with itself and with those below it.
    partners = np.searchsorted(columns, columns, side="right") - np.arange(len(columns))
    one = np.arange(len(columns)).repeat(partners)
    other = one + np.arange(len(one)) - (np.cumsum(partners) - partners)[one]
    (places, link_chunks), (update_places, update_chunks) = map(_in_chunks, (rounds[columns], rounds[columns[one]]))
    spare = min(ordering.corner**2 // (2 * WIDTH), _MOST_SPARE_CHUNKS)  # these cost little beside the corner
    room = _power_of_two(max(link_chunks, update_chunks // _UPDATES_PER_LINK, spare) + 1)

    links = np.zeros((2, room, WIDTH), np.int32)
    links.reshape(2, -1)[:, places] = rows, columns
    plan = EliminationOrder(np.int32(order), np.int32(rounds), links[0], links[1], link_chunks, None, update_chunks)
    targets = entries_in(plan, order[rows[one]], order[rows[other]])
    cells, updates = len(rounds), np.zeros((4, _UPDATES_PER_LINK * room, WIDTH), np.int32)
    updates[1:] = cells + links[0].size - 1  # a link that is always 0
    updates.reshape(4, -1)[:, update_places] = columns[one], cells + places[one], cells + places[other], targets
    return plan._replace(updates=updates.swapaxes(0, 1))


def entries_in(plan: EliminationOrder, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where the Hessian's entry for each pair of values is stored."""
    rank, size, cells = np.argsort(plan.order), len(plan.order), len(plan.rounds)
    column, row = np.minimum(rank[one], rank[other]), np.maximum(rank[one], rank[other])
    places = np.flatnonzero(plan.rows)
    keys = plan.columns.ravel()[places].astype(int) * size + plan.rows.ravel()[places]
    in_links = cells + np.append(places, 0)[np.searchsorted(keys, column * size + row)]
    in_corner = cells + plan.rows.size + (column - cells) * (size - cells) + row - cells
    return np.where(column >= cells, in_corner, np.where(row == column, column, in_links))


def _in_chunks(rounds: np.ndarray) -> tuple[np.ndarray, int]:
    """Places for items in order of their rounds, such that each round starts a chunk; and the number of chunks."""
    counts = np.bincount(rounds)
    padding = -counts % WIDTH
    return np.arange(len(rounds)) + (np.cumsum(padding) - padding)[rounds], int((counts + padding).sum()) // WIDTH


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
