"""Given which latent values each term involves, choose how to store their Hessian: bordered, nested or sparse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from .banded import Pattern
from .colouring import Colouring
from .find_elimination import elimination_of, entries_in, fewest_links_first
from .find_pattern import Placement, nested_layout

_LEAST_BORDER_TO_NEST = 64  # a shorter one costs little, and is the same in every replicate
_LEAST_COST_TO_BE_SPARSE = 32  # likewise
_WORK_OF_AN_UPDATE = 50  # of a sparse factor, in multiplications within a dense one


@dataclass(frozen=True, eq=False)
class Links:
    """Compared by value, since the replicates of a planned design all have the same."""

    layout: Placement
    seeds: np.ndarray
    """(colour, value) which have each"""
    is_fixed_effect: np.ndarray
    members: list[np.ndarray]
    """For each array of terms, (colour, term) the value that it involves; -1 for none"""

    @cached_property
    def _contents(self) -> tuple[object, ...]:
        arrays = self.layout.places, self.seeds, self.is_fixed_effect, *self.members
        return self.layout.pattern, *(each.tobytes() for each in arrays)

    def __hash__(self) -> int:
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Links) and self._contents == other._contents


@lru_cache(maxsize=4)
def cheapest_colouring(links: Links, may_be_sparse: bool) -> tuple[Placement, Colouring]:
    layout, members = links.layout, np.hstack(links.members)
    if layout.pattern.border >= _LEAST_BORDER_TO_NEST:
        nested = nested_layout(~links.is_fixed_effect, members)
        layout = nested if 2 * nested.pattern.cost <= layout.pattern.cost else layout
    pattern, places = layout
    if may_be_sparse and pattern.cost >= _LEAST_COST_TO_BE_SPARSE:
        ordering = fewest_links_first(members, links.is_fixed_effect)
        dense_work = pattern.cells * pattern.cost**2 + pattern.border**3
        if ordering.rounds.size and 2 * (_WORK_OF_AN_UPDATE * ordering.updates + ordering.corner**3) < dense_work:
            plan, pattern = elimination_of(ordering), Pattern(1, 1, len(ordering.rounds), ordering.corner)
            entries = [_entries(each, partial(entries_in, plan)) for each in links.members]
            return Placement(pattern, np.arange(pattern.size)), Colouring(links.seeds, entries, plan)
    seeds = np.zeros((len(links.seeds), pattern.size), bool)
    seeds[:, places] = links.seeds
    entries = [_entries(each, lambda one, other: pattern.entries(places[one], places[other])) for each in links.members]
    return layout, Colouring(seeds, entries)


def _entries(members: np.ndarray, locate: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """`Colouring.entries` for one array of terms, given where the entry for a pair of values is stored."""
    if ((members >= 0).sum(0) <= 1).all():
        members = members.max(0, keepdims=True)
    one, other = members[np.array(np.triu_indices(len(members)))]
    return np.where((one < 0) | (other < 0), -1, locate(one, other)).astype(np.int32)
