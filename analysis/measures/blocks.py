"""Tidy frames as blocks of arrays of bounded size, so that many small cells and one huge cell cost the same per row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from study.store.records import STATUSES

BLOCK_ROWS = 200_000
NUMBERS = ("truth", "estimate", "sd", "lower", "upper")

Columns = dict[str, np.ndarray]
Frames = Callable[[], Iterable[pd.DataFrame]]
"""Reads one cell's tidy frames afresh. No replicate is split between two frames."""


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    changed = np.ones(len(keys[0]), bool)
    changed[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(changed)


class ClusteredRows:
    """Rows sorted by group, then by replicate. A cluster is the rows of one replicate in one group."""

    def __init__(self, group: np.ndarray, replicate: np.ndarray) -> None:
        self.group = group
        self.replicate = replicate
        self.cluster_starts = run_starts(group, replicate)
        self.group_starts = run_starts(group)
        self.groups = group[self.group_starts]
        self.first_clusters = np.searchsorted(self.cluster_starts, self.group_starts)

    def cluster_totals(self, values: np.ndarray) -> np.ndarray:
        if len(self.cluster_starts) == len(values):
            return values.astype(float, copy=False)
        return np.add.reduceat(values, self.cluster_starts, dtype=float)

    def group_totals(self, of_clusters: np.ndarray) -> np.ndarray:
        """Sum one number per cluster into one per entry of `groups`."""
        return np.add.reduceat(of_clusters, self.first_clusters, dtype=float)


class Block(ClusteredRows):
    """Estimates, grouped by cell, method and quantity. The numbers of a fit that does not count are NaN."""

    def __init__(self, parts: Sequence[Columns], include_unconverged: bool) -> None:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.lexsort((columns["replicate"], columns["group"]))
        super().__init__(columns["group"][order], columns["replicate"][order])
        status, estimate = columns["status"][order], columns["estimate"][order]
        self.failed = (status == STATUSES.index("failed")) | ~np.isfinite(estimate)
        self.unconverged = (status == STATUSES.index("unconverged")) & ~self.failed
        left_out = self.failed if include_unconverged else self.failed | self.unconverged
        self.truth = columns["truth"][order]
        self.estimate, self.sd, self.lower, self.upper = (
            np.where(left_out, np.nan, columns[name][order]) for name in NUMBERS[1:]
        )

    @cached_property
    def error(self) -> np.ndarray:
        return self.estimate - self.truth

    def covers(self, value: np.ndarray | float) -> np.ndarray:
        """1 where the interval holds `value`, 0 where it does not, NaN where either is unknown."""
        unknown = np.isnan(self.lower) | np.isnan(self.upper) | np.isnan(value)
        return np.where(unknown, np.nan, (self.lower <= value) & (value <= self.upper))


@dataclass(frozen=True)
class CellSet:
    """Whole cells: many small ones in one block, or a large one that is read anew on each call of `blocks`."""

    cells: Sequence[int]
    methods: Sequence[str]
    quantities: Sequence[str]
    blocks: Callable[[], Iterable[Block]]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.cells), len(self.methods), len(self.quantities)

    @property
    def n_groups(self) -> int:
        return int(np.prod(self.shape))

    def labels(self) -> pd.DataFrame:
        """Each group's cell, method and quantity."""
        names = ["cell", "method", "quantity"]
        return pd.MultiIndex.from_product([self.cells, self.methods, self.quantities], names=names).to_frame(False)


def cell_sets(
    cells: Iterable[tuple[int, Frames]], methods: Sequence[str], quantities: Sequence[str], include_unconverged: bool
) -> Iterator[CellSet]:
    """Gather numbered cells into sets. Other methods and quantities are skipped, as are cells without rows."""

    def parts_of(frames: Frames) -> Iterator[Columns]:
        parts = (_columns(frame, methods, quantities) for frame in frames())
        return (part for part in parts if len(part["group"]))

    def streamed(frames: Frames) -> Iterator[Block]:
        return (Block(parts, include_unconverged) for parts in _rechunked(parts_of(frames)))

    def held(numbers: list[int], parts: list[Columns]) -> CellSet:
        return CellSet(numbers, methods, quantities, partial(iter, [Block(parts, include_unconverged)]))

    numbers: list[int] = []
    waiting: list[Columns] = []
    rows = 0
    for number, frames in cells:
        parts = _take(parts_of(frames), 2 * BLOCK_ROWS)
        if _length(parts) >= 2 * BLOCK_ROWS:
            yield CellSet([number], methods, quantities, partial(streamed, frames))
        elif parts:
            offset = len(numbers) * len(methods) * len(quantities)
            waiting += [part | {"group": part["group"] + offset} for part in parts]
            numbers.append(number)
            rows += _length(parts)
        if rows >= BLOCK_ROWS:
            yield held(numbers, waiting)
            numbers, waiting, rows = [], [], 0
    if numbers:
        yield held(numbers, waiting)


def _columns(frame: pd.DataFrame, methods: Sequence[str], quantities: Sequence[str]) -> Columns:
    method, quantity = _codes(frame["method"], methods), _codes(frame["quantity"], quantities)
    columns = {
        "group": method * len(quantities) + quantity,
        "replicate": frame["replicate"].to_numpy(),
        "status": _codes(frame["status"], STATUSES).astype(np.int8),
        **{name: frame[name].to_numpy(float) for name in NUMBERS},
    }
    wanted = (method >= 0) & (quantity >= 0)
    return columns if wanted.all() else {name: column[wanted] for name, column in columns.items()}


def _codes(column: pd.Series, names: Sequence[str]) -> np.ndarray:
    """Each value's position among `names`, or -1."""
    values = column.array if isinstance(column.dtype, pd.CategoricalDtype) else pd.Categorical(column)
    position = {name: index for index, name in enumerate(names)}
    return np.array([position.get(name, -1) for name in values.categories.tolist()], int)[values.codes]


def _length(parts: Iterable[Columns]) -> int:
    return sum(len(part["group"]) for part in parts)


def _take(parts: Iterator[Columns], rows: int) -> list[Columns]:
    taken = []
    while rows > 0 and (part := next(parts, None)) is not None:
        taken.append(part)
        rows -= len(part["group"])
    return taken


def _rechunked(parts: Iterator[Columns]) -> Iterator[list[Columns]]:
    """Lists of at least BLOCK_ROWS rows: a short last one would widen the bracket that the median is sought in."""
    current = _take(parts, BLOCK_ROWS)
    while _length(following := _take(parts, BLOCK_ROWS)) >= BLOCK_ROWS:
        yield current
        current = following
    yield current + following
