"""Tidy frames as blocks of arrays of bounded size, so that many small cells and one huge cell cost the same per row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from study.store.records import STATUSES

from .rules import Rules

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

    def __init__(self, parts: Sequence[Columns], rules: Rules, by_group: Columns) -> None:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.lexsort((columns["replicate"], columns["group"]))
        super().__init__(columns["group"][order], columns["replicate"][order])
        self.rules, self._by_group = rules, by_group
        status, estimate, p_value = (columns[name][order] for name in ("status", "estimate", "p_value"))
        is_a_test = np.isnan(estimate) & np.isfinite(p_value)
        self.failed = (status == STATUSES.index("failed")) | ~(np.isfinite(estimate) | is_a_test)
        self.unconverged = (status == STATUSES.index("unconverged")) & ~self.failed
        self.is_used = ~(self.failed if rules.include_unconverged else self.failed | self.unconverged)
        self.truth = columns["truth"][order]
        self.estimate, self.sd, self.lower, self.upper, self.p_value = (
            np.where(self.is_used, columns[name][order], np.nan) for name in (*NUMBERS[1:], "p_value")
        )
        self.p_value[self._each("tests_another_null")] = np.nan
        self._is_normal = np.isnan(self.lower) & np.isnan(self.upper) & np.isfinite(self.sd)
        margin = rules.asked.critical_z * self.sd[self._is_normal]
        self.lower[self._is_normal], self.upper[self._is_normal] = self.estimate[self._is_normal] + [-margin, margin]

    def _each(self, name: str) -> np.ndarray:
        return np.asarray(self._by_group[name][self.group % len(self._by_group[name])])

    @cached_property
    def rejects(self) -> np.ndarray:
        """1 or 0, by the p-value or else the interval; NaN without either, or if the interval is for another alpha."""
        null, p_value = self._each("null"), self.p_value.copy()
        by_z = np.isnan(p_value) & self._is_normal
        p_value[by_z] = 2 * ndtr(-np.abs(self.estimate - null)[by_z] / self.sd[by_z])
        by_interval = 1 - self.covers(null) if self.rules.intervals_can_test else np.nan
        return np.where(np.isnan(p_value), by_interval, p_value <= self.rules.alpha)

    @property
    def undecided(self) -> np.ndarray:
        """0 where there is an interval and yet no verdict; otherwise NaN."""
        return np.where(np.isnan(self.rejects) & ~np.isnan(self.upper - self.lower), 0, np.nan)

    @property
    def is_null(self) -> np.ndarray:
        return np.isclose(self.truth, self._each("null"), rtol=1e-12, atol=1e-15)

    @property
    def shows_a_test(self) -> np.ndarray:
        """Whether a row shows that its quantity has a null. Lopsided intervals that are all above 0 do not."""
        is_even = np.isclose(self.upper - self.estimate, self.estimate - self.lower, rtol=0.01, atol=0)
        by_interval = (self.lower < 0) | (is_even & ~self._each("is_engine"))
        return np.asarray(self._each("has_null") | np.isfinite(self.p_value) | by_interval)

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
    cells: Iterable[tuple[int, Frames]], methods: Sequence[str], quantities: Sequence[str], rules: Rules
) -> Iterator[CellSet]:
    """Gather numbered cells into sets. Other methods and quantities are skipped, as are cells without rows."""
    by_group = rules.by_group(methods, quantities)

    def parts_of(frames: Frames) -> Iterator[Columns]:
        parts = (_columns(frame, methods, quantities) for frame in frames())
        return (part for part in parts if len(part["group"]))

    def streamed(frames: Frames) -> Iterator[Block]:
        return (Block(parts, rules, by_group) for parts in _rechunked(parts_of(frames)))

    def held(numbers: list[int], parts: list[Columns]) -> CellSet:
        return CellSet(numbers, methods, quantities, partial(iter, [Block(parts, rules, by_group)]))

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
        **{name: frame[name].to_numpy(float) for name in (*NUMBERS, "p_value")},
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
