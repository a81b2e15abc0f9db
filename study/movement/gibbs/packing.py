"""Pack tracks side by side into a `Layout`, so that unequal lengths cost no more than their sum. NumPy only."""

import heapq
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plane import Vector
from ..steps import Bridge
from ..tracks import Tracks, along_axes
from .layout import Fixes, Layout

_BLOCK = 16
_COLUMN_COUNTS = (1, 2, 4, 6, 8, 10, 12, 16)  # even numbers of four chains fill the vectors
_MOST_COLUMNS_OF_FIXES = 8
_LEAST_OPENNESS, _OPENNESS_IF_TIED = 0.15, 0.5
_PUNCTUAL = 0.005  # of a step
_WINDOWS = (5, 3, 9, 15)  # of the running medians that roaming chains start from
_ROW_COST = 1.5  # the fixed cost of a row, in columns


@dataclass(frozen=True)
class Grid:
    """Where each location, or each fix, stands among the rows and columns."""

    shape: tuple[int, int]
    block: int
    cells: np.ndarray
    """(location,) row × columns + column"""

    @classmethod
    def of(cls, first: np.ndarray) -> Grid:
        starts = np.flatnonzero(first)
        lengths = np.diff(starts, append=len(first))
        block, column, row = _places(lengths)
        shape = int(-(-(row + lengths).max() // block) * block), int(column.max() + 1)
        rows = np.arange(len(first)) + (row - starts).repeat(lengths)
        return cls(shape, block, rows * shape[1] + column.repeat(lengths))

    def spread(self, values: np.ndarray, padding: float = 0) -> np.ndarray:
        """From (location, chain) to (row, lane)."""
        grid = np.full((self.shape[0] * self.shape[1], values.shape[1]), padding, values.dtype)
        grid[self.cells] = values
        return grid.reshape(self.shape[0], -1)

    def collect(self, lanes: Any) -> np.ndarray:
        """From (row, lane) to (location, chain)."""
        return np.asarray(lanes).reshape(self.shape[0] * self.shape[1], -1)[self.cells]


def pack(tracks: Tracks, members: int, chains: int, roaming: bool = False) -> tuple[Layout, Grid, Grid]:
    """Lay out NumPy tracks, of which each fit takes `members` consecutive animals. Grids are of locations and fixes."""
    grid = Grid.of(tracks.first)

    def lanes(values: np.ndarray, padding: float = 0) -> np.ndarray:
        return grid.spread(_for_chains(values, chains), padding)

    of_steps: dict[str, Any] = {}
    if tracks.covariates is not None:
        of_steps["covariates"] = tuple(map(lanes, tracks.covariates.T))
    if tracks.stretch is not None:
        of_steps["shrink"] = lanes(tracks.stretch**-2.0, 1)
    if roaming:
        free = Bridge.at(tracks.time).variance > 0
        of_steps["knots"] = lanes(np.bincount(tracks.interpolation()[0], free, len(tracks.first)))
        paths = np.stack([tracks.rough_path(width) for width in _WINDOWS[:chains]], axis=-1)
        starts = paths[..., np.arange(chains) % paths.shape[-1]]
    else:
        starts = tracks.rough_path()[..., None].repeat(chains, axis=-1)
    start = Vector(grid.spread(starts[:, 0]), grid.spread(starts[:, 1]))
    fixes, of_fixes = (None, grid) if tracks.scale is None else _packed_fixes(tracks, grid, chains, roaming)
    owner = grid.spread(tracks.animal[:, None])[:: grid.block].astype(np.int32)
    depth = lanes(tracks.depth().astype(np.int32), -1)
    openness = np.float64(_openness(tracks) if roaming else 1)
    return Layout(start, depth, of_steps, owner, np.log(tracks.step_length), fixes, openness, members), grid, of_fixes


def _openness(tracks: Tracks) -> float:
    """Integrating the path out helps where steps have no fix, and where a fix at a location ties ψ to the path."""
    later, share = tracks.interpolation()
    punctual = np.minimum(share, 1 - share) < _PUNCTUAL
    filled, tied = (len(np.unique(each)) / len(tracks.first) for each in (later, np.round(tracks.time[punctual])))
    return max((1 - filled) ** 3, _OPENNESS_IF_TIED * tied**3, _LEAST_OPENNESS)


def in_tiers(later: np.ndarray, locations: int) -> tuple[Grid, np.ndarray, np.ndarray]:
    """A grid of fixes, each row's tier, and each location's tier × columns + column.

    A tier is some steps side by side, with about as many fixes each, that all end on its last row. The grid's shape
    depends little on the fixes' times, since each new one costs a compilation.
    """
    counts = np.bincount(later, minlength=locations)
    spare = max(_BLOCK, 2 ** int(counts.max() - 1).bit_length())
    columns = int(np.clip(len(later) // (8 * spare), 1, _MOST_COLUMNS_OF_FIXES))
    order = np.argsort(-counts, kind="stable")
    place, heights = np.argsort(order), counts[order][::columns]
    tier, column = np.divmod(place[later], columns)
    rows = heights.cumsum()[tier] - (counts.cumsum()[later] - np.arange(len(later)))
    grid = Grid((len(later) // columns + spare * (columns > 1), columns), 1, rows * columns + column)
    tiers = np.searchsorted(heights.cumsum(), np.arange(grid.shape[0]), side="right")
    return grid, tiers.astype(np.int32), place.astype(np.int32)


def _packed_fixes(tracks: Tracks, of_locations: Grid, chains: int, roaming: bool) -> tuple[Fixes, Grid]:
    count = len(tracks.fixes)
    grid = of_locations if tracks.time is None else Grid((1, count), 1, np.arange(count))
    if roaming:
        grid, tiers, places = in_tiers(tracks.interpolation()[0], len(tracks.first))

    def lanes(values: np.ndarray, padding: float = 0) -> np.ndarray:
        return grid.spread(_for_chains(values, chains), padding)

    def pair(values: np.ndarray, padding: float) -> Vector:
        return Vector(*(lanes(part, padding) for part in values.T))

    def index(values: np.ndarray) -> np.ndarray:
        return grid.spread(values[:, None].astype(np.int32), np.iinfo(np.int32).max).ravel()

    df = None if tracks.df is None else pair(tracks.df.astype(np.float32), 1)
    fixes = Fixes(pair(tracks.fixes, 0), pair(tracks.scale, 1), df)
    if tracks.time is None:
        return fixes, grid
    (later, share), animals = tracks.interpolation(), len(tracks.step_length)
    group = tracks.animal[later, None] + animals * (np.zeros(2, int) if tracks.kind is None else tracks.kind)
    if roaming:
        follows = lanes(1.0 * (np.diff(later, prepend=-1) == 0))
        places = np.where(np.isin(np.arange(len(places)), later), places, -1)
        place = of_locations.spread(places[:, None], -1).ravel()
        bridge = Bridge(*map(lanes, Bridge.at(tracks.time)))
        medians, usual = tracks.running_medians(_WINDOWS[2])
        errors = tracks.fixes - medians
        wildness = np.sqrt((errors**2).sum(1) / (usual + tracks.scale.min(1) ** 2)).astype(np.float32)
        astray = ((errors if tracks.angle is None else along_axes(errors, tracks.angle)) / tracks.scale) ** 2
        fixes = replace(fixes, astray=pair(astray.astype(np.float32), 0), wildness=lanes(wildness))
        fixes = replace(fixes, bridge=bridge, follows=follows, tier=tiers, place=place)
    return replace(
        fixes,
        axis=None if tracks.angle is None else Vector(lanes(np.cos(tracks.angle), 1), lanes(np.sin(tracks.angle))),
        share=lanes(share),
        cell=index(of_locations.cells[later]),
        group=Vector(*map(index, group.T)),
        count=np.bincount(group.ravel(), minlength=animals * len(tracks.multipliers))[:, None],
    ), grid


def _for_chains(values: np.ndarray, chains: int) -> np.ndarray:
    return values[:, None].repeat(chains, axis=1)


def _places(lengths: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The rows in a block, and each segment's column and first row."""
    if (lengths == lengths[0]).all():
        return int(lengths[0]), np.arange(len(lengths)), np.zeros_like(lengths)
    padded = -(-lengths // _BLOCK) * _BLOCK

    def filled(columns: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The cost of a sweep, and the places, when the longest segment left goes to the shortest column."""
        shortest_first = [(0, column) for column in range(columns)]
        column, row = np.empty((2, len(lengths)), int)
        for segment in np.argsort(-padded, kind="stable"):
            row[segment], column[segment] = shortest_first[0]
            heapq.heapreplace(shortest_first, (row[segment] + padded[segment], column[segment]))
        return max(shortest_first)[0] * (min(columns, len(lengths)) + _ROW_COST), column, row

    return _BLOCK, *min(map(filled, _COLUMN_COUNTS), key=lambda option: option[0])[1:]
