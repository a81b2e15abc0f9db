"""A pilot's covariates for a new study. Each is drawn once for each level of the group that it belongs to.

Every level of the new study has a donor among the pilot's rows, which lies within the donor of the level above it.
So a site's habitat stays one to a site, its nests keep their like heights, and a brood's watches their spread of ages.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ...mixed.design import MixedDesign, levels_of
from ...mixed.formula import Covariates, ModelMatrix
from .structure import GOLDEN, is_nested

ROWS = ""
_MOST_VALUES_OF_A_CATEGORY = 5
_WORTH_ITS_OWN_LINE = 2  # times the design effect that the common line would keep

type Line = tuple[str, ...]
"""Grouping factors, each nested in the one before."""


class DonorPools(NamedTuple):
    """Where donors come from: for each of the pilot's rows, a stretch of them all in some order."""

    order: np.ndarray
    start: np.ndarray
    length: np.ndarray


class ResampledColumns(NamedTuple):
    """ResampledColumns that are the product of a factor from each source's donor, times a matrix."""

    factors: dict[Line, np.ndarray]
    transform: np.ndarray

    def at(self, donors: Mapping[Line, jax.Array]) -> jax.Array:
        product: Any = 1.0
        for source, factor in self.factors.items():
            product *= jnp.asarray(factor)[donors[source]]
        return jnp.asarray(product @ self.transform)


@dataclass(frozen=True)
class Resampler:
    sources: dict[Line, DonorPools]
    of_rows: Line
    """For lengths and numbers of trials."""
    fixed: ResampledColumns
    zero: ResampledColumns | None
    slopes: dict[str, ResampledColumns]

    @classmethod
    def of(cls, design: MixedDesign) -> Resampler:
        """Covariates share their donors, and so keep their correlations, unless they cluster by crossed factors."""
        table, levels = design.table, {group.name: group.level for group in design.groups}
        levels[ROWS] = np.arange(len(table))
        matrices = [each.matrix for each in (design.covariates, design.zero) if each]
        matrices += [matrix for group in design.groups if group.slopes for matrix in group.slopes.matrices]
        clustering = {
            variable: {name: _clustering(matrix.at(table, only=[variable]), level) for name, level in levels.items()}
            for matrix in matrices
            for variable in matrix.variables
        }
        above = {
            name: [other for other in takewhile(name.__ne__, levels) if is_nested(levels[name], levels[other])]
            for name in levels
        }
        common, lines = (
            _best_lines(above, {name: sum(each[name] for each in clustering.values()) for name in levels}),
            {},
        )
        for variable, scores in clustering.items():
            owner = next(name for name in levels if is_nested(levels[name], levels_of(table, variable.columns)[0]))
            own = _best_lines(above, scores)[owner]
            kept, possible = (1 + sum(scores[name] for name in line) for line in (common[owner], own))
            lines[variable] = own if possible > _WORTH_ITS_OWN_LINE * kept else common[owner]

        ends, sources = list(dict.fromkeys([*lines.values(), common[ROWS]])), {}
        for line in dict.fromkeys(end[:length] for end in ends for length in range(1, len(end) + 1)):
            columns = sorted({column for variable in lines if lines[variable] == line for column in variable.columns})
            sources[line] = _source(
                [levels[name] for name in line], _strata(table, columns), is_of_rows=line[-1] == ROWS
            )

        def factors(*matrices: ModelMatrix) -> dict[Line, np.ndarray]:
            owned = {end: [variable for variable in lines if lines[variable] == end] for end in ends}
            return {end: np.hstack([matrix.at(table, only=owned[end]) for matrix in matrices]) for end in ends}

        def basis(covariates: Covariates) -> ResampledColumns:
            return ResampledColumns(factors(covariates.matrix), covariates.to_basis)

        slopes = {
            group.name: ResampledColumns(factors(*group.slopes.matrices), group.slopes.to_coefficients)
            for group in design.groups
            if group.slopes
        }
        return cls(sources, common[ROWS], basis(design.covariates), basis(design.zero) if design.zero else None, slopes)

    def donors(self, key: jax.Array, layout: Mapping[str, np.ndarray], shape: tuple[int, int]) -> dict[Line, jax.Array]:
        """For each source, the pilot's row behind each row of a design (repeat, individual)."""
        rows, donors = np.arange(shape[0] * shape[1]).reshape(shape[::-1]).T, dict[Line, jax.Array]()
        for number, (line, source) in enumerate(self.sources.items()):
            level, own = layout.get(line[-1], rows).ravel(), jax.random.fold_in(key, number)
            first = np.unique(level, return_index=True)[1]
            order, start, length = map(jnp.asarray, source)
            if len(line) == 1:  # categories in the pilot's proportions, and any row within each
                chances = jax.random.uniform(own, (len(first) + 1,))
                guide, place = order[_among(chances[-1] + GOLDEN * np.arange(len(first)), len(order))], chances[:-1]
            else:  # evenly spread over the parent's donor
                parent, guide = layout.get(line[-2], rows).ravel()[first], donors[line[:-1]][first]
                siblings = pd.Series(parent).groupby(parent).cumcount().to_numpy()
                place = jax.random.uniform(own, (parent.max() + 1,))[parent] + _halving(siblings)
            donors[line] = order[start[guide] + _among(place, length[guide])][level]
        return donors


def _clustering(columns: np.ndarray, level: np.ndarray) -> float:
    """The design effect less one: by how much a level's rows, being alike, add to the variance of a mean."""
    scores = [(each - each.mean()) / each.std(ddof=1) for each in np.unique(columns, axis=1).T if np.ptp(each)]
    among = [(np.bincount(level, each) ** 2 / np.bincount(level)).sum() / level.max() for each in scores]
    return max(max(among, default=1) - 1, 0) + 1e-6  # so that, all else equal, a longer line is better


def _best_lines(above: Mapping[str, list[str]], scores: Mapping[str, float]) -> dict[str, Line]:
    """For each factor, the line down to it that has the highest score in all. The coarser come first."""
    lines: dict[str, Line] = {}
    for name, coarser in above.items():
        best: Line = max(
            (lines[other] for other in coarser), key=lambda line: sum(scores[each] for each in line), default=()
        )
        lines[name] = (*best, name)
    return lines


def _among(place: jax.Array, count: Any) -> jax.Array:
    return jnp.floor(place % 1 * count).astype(int)


def _halving(numbers: np.ndarray) -> np.ndarray:
    """0, 1/2, 1/4, 3/4, ...: van der Corput's sequence, of which any beginning is evenly spread."""
    return np.asarray(sum((numbers >> bit & 1) / 2 ** (bit + 1) for bit in range(16)))


def _strata(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    is_category = {
        name: table[name].dtype != float or table[name].nunique() <= _MOST_VALUES_OF_A_CATEGORY for name in columns
    }
    return levels_of(table, [name for name in columns if is_category[name]])[0]


def _source(line: list[np.ndarray], strata: np.ndarray, *, is_of_rows: bool) -> DonorPools:
    own, *ancestors = reversed(line)
    order = np.lexsort([own, strata, *ancestors])
    # Where a donor has one row, a level's further rows come from the level above, so that they still differ.
    pools = [*ancestors, 0 * strata] if is_of_rows and ancestors else ancestors[:1] or [strata]
    start, count = np.zeros_like(strata), np.zeros_like(strata)
    for pool in pools:
        is_open = count < 2
        start[is_open] = np.unique(pool[order], return_index=True)[1][pool[is_open]]
        count[is_open] = np.bincount(pool)[pool[is_open]]
    return DonorPools(order, start, count)
