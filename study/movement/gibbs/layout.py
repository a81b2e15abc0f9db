"""Pack tracks side by side into vector lanes, so that unequal lengths cost no more than their sum.

Segments stand end to end in columns, each padded to whole blocks of rows, so that a block has one animal. Every
column is repeated for each chain, which makes arrays of (row, lane). Values of animals are (animal, chain).
"""

import heapq
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..plane import Vector
from ..tracks import Tracks

_BLOCK = 16
_COLUMN_COUNTS = (1, 2, 4, 6, 8, 10, 12, 16)  # even numbers of four chains fill the vectors
_ROW_COST = 1.5  # the fixed cost of a row, in columns


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fixes:
    """Arrays of (row, lane) where each location has one fix, and otherwise of (fix × chain,)."""

    seen: Vector
    scale: Vector
    df: Vector | None
    axis: Vector | None = None
    """The direction of the error's first axis"""
    share: Any = None
    """Of the location at or after the fix"""
    cell: Any = None
    """(fix,) that location's row × columns + column"""
    count: Any = None
    """(animal, 1) the number of fixes"""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """Tracks as the kernel reads them. Each fit has `members` consecutive animals."""

    start: Vector
    """A first guess at the path"""
    depth: Any
    """-1 in padding, 0 at a segment's first location, 1 at its second, and 2 from then on"""
    owner: Any
    """(block, column) the animal"""
    log_step: Any
    """(animal,)"""
    fixes: Fixes | None
    members: int = field(metadata={"static": True})

    @property
    def chains(self) -> int:
        return self.depth.shape[1] // self.owner.shape[1]

    @property
    def block(self) -> int:
        return self.depth.shape[0] // self.owner.shape[0]

    def by_block(self, values: Any) -> Any:
        """From (animal, chain) to (block, lane), for every array of a tree."""
        return jax.tree.map(
            lambda array: array.reshape(-1, self.chains)[self.owner].reshape(len(self.owner), -1), values
        )

    def by_row(self, values: Any) -> Any:
        """From (animal, chain) to (row, lane), for every array of a tree."""
        return jax.tree.map(lambda array: jnp.repeat(array, self.block, axis=0), self.by_block(values))

    def by_fit(self, values: jax.Array) -> jax.Array:
        """From (animal, chain) to (fit, member, chain)."""
        return values.reshape(-1, self.members, self.chains)

    def totals(self, terms_of: Any, *arrays: Any) -> Any:
        """Sum `terms_of(*arrays)`, a tree of elementwise terms, from (row, lane) to (animal, chain)."""
        blocks = jax.tree.map(lambda array: array.reshape(len(self.owner), self.block, -1), arrays)

        def terms_at(row: Any) -> Any:
            return terms_of(*jax.tree.map(lambda array: array[:, row], blocks))

        zeros = jax.tree.map(lambda term: jnp.zeros(term.shape), jax.eval_shape(terms_at, 0))
        sums = jax.lax.fori_loop(0, self.block, lambda row, sums: jax.tree.map(jnp.add, sums, terms_at(row)), zeros)
        leaves, tree = jax.tree.flatten(sums)
        stacked = jnp.stack([leaf.reshape(-1, self.chains) for leaf in leaves], axis=1)
        return jax.tree.unflatten(
            tree, jax.ops.segment_sum(stacked, self.owner.ravel(), len(self.log_step)).swapaxes(0, 1)
        )


@dataclass(frozen=True)
class Grid:
    """Where each location stands among the rows and columns. NumPy only."""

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


def pack(tracks: Tracks, members: int, chains: int) -> tuple[Layout, Grid]:
    """Lay out NumPy tracks, of which each fit takes `members` consecutive animals."""
    grid = Grid.of(tracks.first)

    def for_chains(values: np.ndarray) -> np.ndarray:
        return values[:, None].repeat(chains, axis=1)

    def pair(values: np.ndarray, padding: float) -> Vector:
        parts = map(for_chains, values.T)
        return Vector(*(grid.spread(part, padding) if tracks.time is None else part.ravel() for part in parts))

    fixes = None
    if tracks.scale is not None:
        irregular = {}
        if tracks.time is not None:
            later, share = tracks.interpolation()
            count = np.bincount(tracks.animal[later], minlength=len(tracks.step_length))[:, None]
            irregular = {"share": share.repeat(chains), "cell": grid.cells[later].astype(np.int32), "count": count}
        if tracks.angle is not None:
            irregular["axis"] = pair(np.stack([np.cos(tracks.angle), np.sin(tracks.angle)], axis=1), 0)
        df = None if tracks.df is None else pair(tracks.df.astype(np.float32), 1)
        fixes = Fixes(pair(tracks.fixes, 0), pair(tracks.scale, 1), df, **irregular)
    start = Vector(*(grid.spread(for_chains(part)) for part in tracks.rough_path().T))
    depth = np.where(tracks.first, 0, np.where(np.roll(tracks.first, 1), 1, 2)).astype(np.int32)
    owner = grid.spread(tracks.animal[:, None])[:: grid.block].astype(np.int32)
    return Layout(start, grid.spread(for_chains(depth), -1), owner, np.log(tracks.step_length), fixes, members), grid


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
