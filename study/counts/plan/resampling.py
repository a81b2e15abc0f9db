"""A pilot's covariates for a new study. Each is drawn once for each level of the group that it belongs to.

Every level of the new study has a donor among the pilot's rows, which lies within the donor of the level above it.
So a site's habitat stays one to a site, and a brood's watches keep their spread of ages.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ...mixed.design import Design, levels_of
from ...mixed.formula import Covariates, ModelMatrix
from .structure import GOLDEN, is_nested

ROWS = ""
_MOST_VALUES_OF_A_CATEGORY = 5


class Source(NamedTuple):
    """Where a grouping factor's donors come from: a stretch of the pilot's rows in some order, for each of them."""

    parent: str | None
    order: np.ndarray
    start: np.ndarray
    length: np.ndarray


class Columns(NamedTuple):
    """Columns that are the product of a factor from each source's donor, times a matrix."""

    factors: dict[str, np.ndarray]
    transform: np.ndarray

    def at(self, donors: Mapping[str, jax.Array]) -> jax.Array:
        product: Any = 1.0
        for source, factor in self.factors.items():
            product *= jnp.asarray(factor)[donors[source]]
        return jnp.asarray(product @ self.transform)


@dataclass(frozen=True)
class Resampler:
    sources: dict[str, Source]
    fixed: Columns
    zero: Columns | None
    slopes: dict[str, Columns]

    @classmethod
    def of(cls, design: Design, individual: str | None) -> Resampler:
        table, levels = design.table, {group.name: group.level for group in design.groups}
        levels[ROWS] = np.arange(len(table))
        matrices = [each.matrix for each in (design.covariates, design.zero) if each]
        matrices += [matrix for group in design.groups if group.slopes for matrix in group.slopes.matrices]
        owners = {
            variable: next(name for name in levels if is_nested(levels[name], levels_of(table, variable.columns)[0]))
            for matrix in matrices
            for variable in matrix.variables
        }
        below = [name for name in levels if individual and is_nested(levels[name], levels[individual])]
        used = [name for name in levels if name in (*owners.values(), *below, ROWS)]
        sources: dict[str, Source] = {}
        for name in used:
            columns = {column for variable, owner in owners.items() if owner == name for column in variable.columns}
            sources[name] = _source(name, levels, sources, _strata(table, sorted(columns)))

        def factors(*matrices: ModelMatrix) -> dict[str, np.ndarray]:
            owned = {name: [variable for variable in owners if owners[variable] == name] for name in used}
            return {
                name: np.hstack([matrix.at(table, only=owned[name]) for matrix in matrices])
                for name in used
                if owned[name] or name == ROWS
            }

        def basis(covariates: Covariates) -> Columns:
            return Columns(factors(covariates.matrix), covariates.to_basis)

        slopes = {
            group.name: Columns(factors(*group.slopes.matrices), group.slopes.to_coefficients)
            for group in design.groups
            if group.slopes
        }
        return cls(sources, basis(design.covariates), basis(design.zero) if design.zero else None, slopes)

    def donors(self, key: jax.Array, layout: Mapping[str, np.ndarray], shape: tuple[int, int]) -> dict[str, jax.Array]:
        """For each source, the pilot's row behind each row of a design (repeat, individual)."""
        repeats, individuals = shape
        levels = {**layout, ROWS: np.arange(repeats * individuals).reshape(individuals, repeats).T}
        donors: dict[str, jax.Array] = {}
        for number, (name, source) in enumerate(self.sources.items()):
            level, own = levels[name].ravel(), jax.random.fold_in(key, number)
            first = np.unique(level, return_index=True)[1]
            order, start, count = map(jnp.asarray, source[1:])
            if source.parent is None:  # categories in the pilot's proportions, and any row within each
                chances = jax.random.uniform(own, (len(first) + 1,))
                guide, place = order[_among(chances[-1] + GOLDEN * np.arange(len(first)), len(order))], chances[:-1]
            else:  # evenly spread over the parent's donor
                parent = levels[source.parent].ravel()[first]
                siblings = pd.Series(parent).groupby(parent).cumcount().to_numpy()
                guide = donors[source.parent][first]
                place = jax.random.uniform(own, (parent.max() + 1,))[parent] + _halving(siblings)
            donors[name] = order[start[guide] + _among(place, count[guide])][level]
        return donors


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


def _source(name: str, levels: Mapping[str, np.ndarray], earlier: dict[str, Source], strata: np.ndarray) -> Source:
    parent = next((other for other in reversed(earlier) if is_nested(levels[name], levels[other])), None)
    ancestors: list[np.ndarray] = []
    above = parent
    while above is not None:
        ancestors.append(levels[above])
        above = earlier[above].parent
    order = np.lexsort([levels[name], strata, *ancestors])
    # Where a donor has one row, a level's further rows come from the level above, so that they still differ.
    pools = [*ancestors, 0 * strata] if name == ROWS and ancestors else ancestors[:1] or [strata]
    start, count = np.zeros_like(strata), np.zeros_like(strata)
    for pool in pools:
        is_open = count < 2
        start[is_open] = np.unique(pool[order], return_index=True)[1][pool[is_open]]
        count[is_open] = np.bincount(pool)[pool[is_open]]
    return Source(parent, order, start, count)
