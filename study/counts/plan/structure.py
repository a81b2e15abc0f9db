"""Which groups go with each individual, in a pilot and so in a study planned from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError, require_known

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples fill the unit interval evenly, and line up with no cycle of levels."""
_NEARLY_ALL = 0.95


class Spread(NamedTuple):
    """How a grouping factor's levels go with the individuals. Fractions are means."""

    each: float
    """Levels for each individual; infinite if it has another at every observation."""
    sharing: float
    """Individuals for each level, where a larger study has more levels."""
    levels: int | None = None
    """In all, where it has not."""


def crossing(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The levels that two groupings make together."""
    return pd.factorize(one * (other.max() + 1) + other)[0]


def is_nested(finer: np.ndarray, coarser: np.ndarray, share: float = 1.0) -> bool:
    """Whether so many of the finer levels that have several rows lie within one coarser level."""
    spans = np.bincount(finer[np.unique(crossing(finer, coarser), return_index=True)[1]])[np.bincount(finer) > 1]
    return not spans.size or bool((spans == 1).mean() >= share)


@dataclass(frozen=True)
class Structure:
    individual: str | None
    spreads: dict[str, Spread]
    """Of the other grouping factors, from the one with most levels."""
    splits: frozenset[tuple[str, str]] = frozenset()
    """(finer, coarser) within each individual, as broods split a male's years."""
    nests: frozenset[tuple[str, str]] = frozenset()
    """The same over all individuals."""

    @classmethod
    def of(cls, levels: Mapping[str, np.ndarray], individual: str | None) -> Structure:
        """A factor with more levels than individuals to a level grows with the study, as mates do and years do not."""
        own = levels[individual] if individual else np.arange(max(map(len, levels.values()), default=0))
        others = dict(sorted(levels.items(), key=lambda item: -item[1].max()))
        others.pop(individual or "", None)
        within, spreads = {name: crossing(own, level) for name, level in others.items()}, {}
        for name, level in others.items():
            pairs, count, individuals = int(within[name].max()) + 1, int(level.max()) + 1, int(own.max()) + 1
            is_always_new = len(own) > individuals and pairs - individuals >= _NEARLY_ALL * (len(own) - individuals)
            each, sharing = np.inf if is_always_new else round(pairs / individuals, 1), round(pairs / count, 1)
            spreads[name] = Spread(each, sharing, None if count > sharing else count)
        pairs_of = [(one, other) for one in others for other in others if one != other]
        splits = (pair for pair in pairs_of if is_nested(within[pair[0]], others[pair[1]], _NEARLY_ALL))
        nests = (pair for pair in pairs_of if is_nested(others[pair[0]], others[pair[1]], _NEARLY_ALL))
        return cls(individual, spreads, frozenset(splits), frozenset(nests))

    def changed(self, each: Mapping[str, float], sharing: Mapping[str, float], levels: Mapping[str, int]) -> Structure:
        """Other factors follow where they must: one mate makes one pair, and three years make three broods."""
        for name in (*each, *sharing, *levels):
            require_known(name, self.spreads, "grouping factor besides the individual")
        if both := sharing.keys() & levels.keys():
            raise InputError(f"Give --sharing or --levels for {both.pop()}, not both.")
        for name in each.keys() & levels.keys():
            if each[name] > levels[name]:
                raise InputError(f"Each individual cannot have {each[name]:g} of {levels[name]} levels of {name}.")
        fewer = {name: count for name, count in levels.items() if count < self.spreads[name].each}
        given, spreads = {**fewer, **each}, {}
        for name, spread in self.spreads.items():
            least = max((given[other] for other in given if (name, other) in self.splits), default=1)
            most = min((given[other] for other in given if (other, name) in self.splits), default=np.inf)
            count = None if name in sharing else levels.get(name, spread.levels)
            own = given.get(name, min(max(spread.each, least), most))
            if not least <= own <= most:
                raise InputError(f"{name} cannot have {own:g} levels for each individual, as the pilot nests it.")
            spreads[name] = Spread(
                own, sharing.get(name, spread.sharing), count and max(count, int(np.ceil(each.get(name, 1))))
            )
        return replace(self, spreads=spreads)

    def in_words(self) -> str:
        said = []
        for name, (each, sharing, levels) in self.spreads.items():
            count = "a new" if each == np.inf else f"{each:g}"
            times = " at every observation" if each == np.inf else ""
            if levels:
                said.append(f"{count} {name}{times}, of {levels} in all")
            else:
                said.append(
                    f"{count} {name}{times}, " + (f"shared by {sharing:g} individuals" if sharing > 1 else "its own")
                )
        return f"Each {self.individual or 'individual'} has, on average: {'; '.join(said)}." if said else ""

    def laid_out(self, individuals: int, repeats: int) -> dict[str, np.ndarray]:
        """Each factor's level (repeat, individual). Every smaller design is a corner of this one."""
        repeat, individual = np.indices((repeats, individuals))
        counts, turns, levels = dict[str, np.ndarray](), dict[str, np.ndarray](), dict[str, np.ndarray]()
        for name, spread in sorted(self.spreads.items(), key=lambda item: -item[1].each):
            count = np.floor(min(spread.each, spread.levels or 1e6) + (individual + 1) * GOLDEN % 1).astype(int)
            turn = repeat % count
            if finer := [other for other in turns if (other, name) in self.splits and counts[other].max() < 1e6]:
                count = np.minimum(count, counts[finer[-1]])
                turn = turns[finer[-1]] * count // counts[finer[-1]]
            counts[name], turns[name] = count, turn
            inner = [other for other in levels if (other, name) in self.nests and self._are_alike(other, name)]
            if inner:
                ratio = spread.sharing / self.spreads[inner[-1]].sharing
                level = levels[inner[-1]] % spread.levels if spread.levels else levels[inner[-1]] // max(ratio, 1)
            else:
                level = (individual + turn) % spread.levels if spread.levels else _in_cohorts(turn, count[0], spread)
            levels[name] = pd.factorize(level.T.ravel())[0].reshape(individuals, repeats).T
        return levels | ({self.individual: individual} if self.individual else {})

    def _are_alike(self, inner: str, outer: str) -> bool:
        """Whether individuals share the inner factor, and stay in one of its levels as long as in one of the outer."""
        one, other = self.spreads[inner], self.spreads[outer]
        return (one.sharing > 1 or bool(one.levels)) and one.each == other.each


def _in_cohorts(turn: np.ndarray, turns_each: np.ndarray, spread: Spread) -> np.ndarray:
    """Neighbours share a level, and the sets of neighbours shift from one turn to the next."""
    level = np.zeros_like(turn)
    for number in range(turn.max() + 1):
        rank = (turns_each > number).cumsum() - 1
        cohort = (rank / spread.sharing + (number * GOLDEN % 1) * (spread.sharing > 1) + 1e-9).astype(int)
        level = np.where(turn == number, cohort * len(turn) + number, level)
    return level


class Confounded(NamedTuple):
    """A grouping factor that a design cannot fit, and what its variance goes to: another, "" for rows, or None."""

    name: str
    twin: str | None

    def in_words(self) -> str:
        if self.twin is None:
            return f"{self.name} has one level, so its variance goes unseen"
        return f"{self.name} cannot be separated from {self.twin or 'the variation among observations'}"


def confounded(levels: Mapping[str, np.ndarray], individual: str | None, *, with_rows: bool) -> list[Confounded]:
    """`with_rows` is whether a level for each row has a twin in the family. Of two twins, the individual is kept."""
    numbered = {name: pd.factorize(level.ravel())[0] for name, level in levels.items()}
    found = {name: Confounded(name, None) for name, level in numbered.items() if not level.any()}
    found |= {
        name: Confounded(name, "") for name, level in numbered.items() if with_rows and level[-1] == len(level) - 1
    }
    for kept, other in combinations(sorted(numbered, key=lambda name: name != individual), 2):
        if not found.keys() & {kept, other} and (numbered[kept] == numbered[other]).all():
            found[other] = Confounded(other, kept)
    return list(found.values())
