"""Read a store, also while a run is adding to it. Nothing here runs the study's code."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import zarr

from ..errors import StudyError, StudyWarning
from ..io.levels import cell_key
from .attributes import read_attributes
from .categories import with_zeros
from .files import LEDGER, Patched, damaged_among, files_in, read_ledger
from .layout import CHECKSUM, WARNING, array_files, chunk_file, chunks_of, column_name, factor_columns, fits_in
from .records import FIT_COUNTS, PREFIXES, STATISTICS, STATUS, STATUSES, WARNED, Outcome, Results

_ROWS_IN_A_FRAME = 2**18
_UNEXPLAINED = {
    Outcome.UNCONVERGED: f"{PREFIXES[Outcome.UNCONVERGED]}no reason was recorded",
    Outcome.FAILED: "an estimate is undefined or not finite",
}
_MOST_VALUES_KEPT = 2**22


class Store:
    """The results of a study. A fit counts only once its `outcome` mark is written, which happens last."""

    def __init__(self, path: Path, *, is_sound: bool = False) -> None:
        """Every file is checked, unless this process knows that the store `is_sound`."""
        self.path = path
        self.attrs = read_attributes(path)
        self.labels = self.attrs.pop("labels")
        self.files = files_in(path)
        self.patches: dict[str, bytes | None] = {}
        """What makes the files agree with the labels, and marks the fits in damaged ones as missing."""
        self._arrays: dict[str, Any] = {}
        self._recent: dict[tuple[str, int], tuple[Any, np.ndarray]] = {}
        self.damaged: list[str] = []
        if not is_sound:
            with self._reading("files"):
                self._set_damage_aside()

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> Self:
        if isinstance(source, cls):
            return source
        store = cls(Path(source))
        if store.damaged:
            warnings.warn(f"{store.damage()} Running the study again mends it.", StudyWarning, stacklevel=2)
        return store

    def damage(self) -> str:
        more = f" and {len(self.damaged) - 5:,} more files" if len(self.damaged) > 5 else ""
        lost = " The fits in them count as missing." if any(fits_in(f, self.labels) for f in self.damaged) else ""
        return f"{self.path} is damaged. Lost or unreadable: {', '.join(self.damaged[:5])}{more}.{lost}"

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    @property
    def figure_folder(self) -> Path:
        return beside(self.path, "figures")

    @cached_property
    def levels(self) -> list[dict[str, Any]]:
        """Each cell's levels, by cell number, under the simulator's names."""
        return [dict(zip(self.labels["factors"], levels, strict=True)) for levels in self.labels["cells"]]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each cell, in sorted order, indexed by cell number."""
        held = set(range(len(self.levels))).difference(self.labels["dropped"]["cells"])
        order = sorted(held, key=lambda cell: cell_key(self.levels[cell]))
        columns = factor_columns(self.labels["factors"], [self.labels["cells"][cell] for cell in order])
        return pd.DataFrame(columns, pd.Index(order, int, name="cell"))

    @property
    def factors(self) -> list[str]:
        return [column_name(factor) for factor in self.labels["factors"]]

    @cached_property
    def varied(self) -> list[str]:
        return [factor for factor in self.factors if self.cells[factor].nunique() > 1]

    @property
    def methods(self) -> list[str]:
        return sorted(set(self.labels["methods"]).difference(self.labels["dropped"]["methods"]))

    @cached_property
    def quantities(self) -> list[str]:
        reported = {name for method in self.methods for name in self.labels["reported"][method]}
        # A fit that gives NaN in place of text has failed for each of that result's values.
        return sorted(reported.difference(self.labels["categorical"]), key=natural_order)

    @cached_property
    def _quantity_rows(self) -> np.ndarray:
        """Where each of `quantities` lies in the arrays."""
        return pd.Index(self.labels["quantities"]).get_indexer(self.quantities)

    def outcomes(self, cell: int, method: str) -> np.ndarray:
        """The `Outcome` code of each replicate."""
        return self._read("outcome", cell, self.labels["methods"].index(method), range(self.labels["replicates"]))

    def has_estimates(self, method: str) -> bool:
        """Whether any fit of it gave one, or a test."""
        partly_failed = []
        for cell in sorted(self.cells.index):
            outcomes = self.outcomes(cell, method)
            if np.isin(outcomes, (Outcome.OK, Outcome.UNCONVERGED)).any():
                return True
            partly_failed += [cell] * bool((outcomes == Outcome.FAILED).any())
        frames = (frame for cell in partly_failed for frame in self.frames(cell))
        return any(((frame["method"] == method) & (frame["status"] != "failed")).any() for frame in frames)

    def frames(self, cell: int, *, replicates: int | None = None) -> Iterator[pd.DataFrame]:
        """A cell's estimates (or its first `replicates`), in parts of bounded size that hold whole replicates."""
        total = self.labels["replicates"] if replicates is None else replicates
        chunk = self.labels["chunks"][-1]
        rows = max(len(self.methods) * len(self.quantities), 1) * self.labels["units"]
        step = max(_ROWS_IN_A_FRAME // rows // chunk, 1) * chunk
        for start in range(0, total, step):
            frame = self._frame(cell, range(start, min(start + step, total)))
            if len(frame):
                yield frame

    def results(self, cell: int, method: str, replicates: range) -> Results:
        """Fits as a worker returned them, any that are missing included."""
        column = self.labels["methods"].index(method)
        replicates = range(replicates.start, min(replicates.stop, self.labels["replicates"]))
        outcome = self._read("outcome", cell, column, replicates)
        has_estimates = (outcome != Outcome.MISSING) & (outcome != Outcome.ERROR)
        dense = np.where(has_estimates, self._read("summary", cell, column, replicates), np.nan)
        summaries = {}
        for name, values in zip(self.labels["quantities"], dense, strict=True):
            if (units := np.flatnonzero((values[:, STATUS] > 0).any(axis=1))).size:
                summaries[name] = values[1 : units[-1] + 1] if units[-1] else values[0]
        errors, warned = (self._texts(name, cell, method, replicates) for name in ("message", WARNING))
        checksums = self.checksums(cell, method, replicates)
        return Results(
            cell, method, replicates.start, outcome, summaries, errors, warned, checksums, self.labels["categorical"]
        )

    def checksums(self, cell: int, method: str, replicates: range) -> np.ndarray:
        """NaN where none was recorded."""
        return self._read(CHECKSUM, cell, self.labels["methods"].index(method), replicates)

    def labelled_frames(self) -> Iterator[pd.DataFrame]:
        """Every estimate with its factors, in parts. The first part is empty, and only names the columns."""
        yield self._with_factors(without_unit_zero(self._frame(None, range(0))), np.zeros(0, int))
        for cell in self.cells.index:
            for frame in self.frames(cell):
                yield self._with_factors(without_unit_zero(frame), np.full(len(frame), cell))

    def estimates(self) -> pd.DataFrame:
        """One row for each estimate."""
        return pd.concat(self.labelled_frames(), ignore_index=True)

    def progress(self) -> pd.DataFrame:
        """Fits by cell and method: done, those among them that are unconverged or failed, and missing."""
        planned = self.array("planned")[:]
        rows = []
        for cell in sorted(self.cells.index):
            for method in self.methods:
                outcomes, wanted = self.outcomes(cell, method), planned[cell, self.labels["methods"].index(method)]
                done, missing = np.count_nonzero(outcomes), np.count_nonzero(outcomes[:wanted] == Outcome.MISSING)
                unconverged = np.count_nonzero(outcomes == Outcome.UNCONVERGED)
                failed = np.count_nonzero(outcomes >= Outcome.FAILED)
                if done or missing:
                    rows.append((cell, method, done, unconverged, failed, missing))
        return self._by_cell(pd.DataFrame(rows, columns=["cell", "method", *FIT_COUNTS]))

    def failures(self) -> pd.DataFrame:
        """One row for each cell, method and message: how many fits went wrong or were warned so, and the first."""
        rows: list[tuple[Any, ...]] = []
        every = range(self.labels["replicates"])
        for cell in sorted(self.cells.index):
            for method in self.methods:
                outcomes = self.outcomes(cell, method)
                troubled = np.flatnonzero(outcomes > Outcome.OK).tolist()
                messages = self._texts("message", cell, method, every) if troubled else {}
                said = [(_reason(outcomes[r], messages.get(r, "")), r) for r in troubled]
                warned = self._texts(WARNING, cell, method, every).items()
                said += [(WARNED + line, r) for r, lines in warned if outcomes[r] for line in lines.splitlines()]
                first, fits = dict(reversed(said)), Counter(message for message, _ in said)
                rows += [(cell, method, message, fits[message], first[message]) for message in sorted(fits)]
        return self._by_cell(pd.DataFrame(rows, columns=["cell", "method", "message", "fits", "replicate"]))

    def _texts(self, name: str, cell: int, method: str, replicates: range) -> dict[int, str]:
        """Those that are not blank, by replicate. Most cells have no file of them."""
        column, length = self.labels["methods"].index(method), chunks_of(name, self.labels)[-1]
        found: dict[int, str] = {}
        for first in range(replicates.start - replicates.start % length, replicates.stop, length):
            if chunk_file(name, self.labels, cell, column, first) in self.files:
                start = max(first, replicates.start)
                texts = self._read(name, cell, column, range(start, min(first + length, replicates.stop)))
                found |= {start + int(place): str(texts[place]) for place in np.flatnonzero(texts != "")}
        return found

    def _by_cell(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.iloc[np.argsort(self.cells.index.get_indexer(rows["cell"]), kind="stable")]
        return self._with_factors(rows.drop(columns="cell").reset_index(drop=True), rows["cell"].to_numpy())

    def _with_factors(self, frame: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
        return pd.concat([self.cells.loc[cells].reset_index(drop=True), frame], axis="columns")

    def _frame(self, cell: int | None, replicates: range) -> pd.DataFrame:
        quantities, units = self.quantities, self.labels["units"]
        values = np.full((len(replicates), len(self.methods), len(quantities), units, len(STATISTICS)), np.nan)
        for position, method in enumerate(self.methods):
            if cell is None:
                break
            column = self.labels["methods"].index(method)
            outcomes = self._read("outcome", cell, column, replicates)
            if outcomes.any():
                summaries = self._read("summary", cell, column, replicates)[self._quantity_rows, :units]
                values[:, position] = np.moveaxis(summaries, -1, 0)
                values[(outcomes == Outcome.MISSING) | (outcomes == Outcome.ERROR), position] = np.nan
                statistics = dict(zip(STATISTICS, np.moveaxis(values[:, position], -1, 0), strict=True))
                reported, status = np.isin(quantities, self.labels["reported"][method]), statistics["status"]
                for name, filled in with_zeros(statistics, quantities, self.labels["categorical"], reported).items():
                    statistics[name][...] = filled
                status[unanswered(status > 0, outcomes > 0, reported)] = Outcome.FAILED
        numbers = np.arange(replicates.start, replicates.stop)
        return tidy_rows(values, numbers, self.methods, quantities, np.arange(units))

    def _read(self, name: str, cell: int, column: int, replicates: range) -> np.ndarray:
        """One cell's values. Neighbours that share its chunks are kept, since they are usually wanted next."""
        array = self.array(name)
        is_small = len(replicates) * math.prod(array.shape[2:-1]) * array.chunks[0] <= _MOST_VALUES_KEPT
        depth = array.chunks[0] if is_small else 1
        first = cell - cell % depth
        if self._recent.get((name, column), [None])[0] != (first, replicates):
            with self._reading(name):
                block = array[first : first + depth, column, ..., replicates.start : replicates.stop]
            self._recent[name, column] = (first, replicates), block
            if name == "outcome":  # summaries read before these marks may be older than them
                self._recent.pop(("summary", column), None)
        values: np.ndarray = self._recent[name, column][1][cell - first]
        return values

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = zarr.open_array(Patched(self.path, self._with_metadata(name)), path=name, mode="r+")
        return self._arrays[name]

    def _with_metadata(self, name: str) -> dict[str, bytes | None]:
        self.patches.update(array_files(self.labels, [name]))
        return self.patches

    def _set_damage_aside(self) -> None:
        has_ledger = self.attrs["format_version"] > 1
        listed = read_ledger(self.path) if has_ledger else None
        lost = damaged_among(self.path, self.files | (listed or set()))
        self.patches.update(dict.fromkeys(lost))
        if listed is None:
            lost |= self._lacking_summaries() | ({LEDGER} if has_ledger else set())
        for file in lost:
            if fits := fits_in(file, self.labels):
                self.array("outcome")[fits] = Outcome.MISSING
        self.damaged = sorted(lost)
        self._recent.clear()

    def _lacking_summaries(self) -> set[str]:
        """Without a ledger, the marks of finished fits still show which files there should be."""
        length, wanted = self.labels["chunks"][-1], set()
        for cell in range(len(self.levels)):
            for column, method in enumerate(self.labels["methods"]):
                outcomes = self.outcomes(cell, method)
                blocks = np.unique(np.flatnonzero((outcomes > 0) & (outcomes < Outcome.ERROR)) // length)
                wanted |= {chunk_file("summary", self.labels, cell, column, block * length) for block in blocks}
        held = {fits_in(file, self.labels) for file in files_in(self.path) if file.startswith("summary/")}
        return {file for file in wanted if fits_in(file, self.labels) not in held}

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            raise StudyError(f"Cannot read the {name} of {self.path}: {error}.") from error


def _reason(outcome: Outcome, message: str) -> str:
    """In format 1, a message without its outcome's prefix is left from an earlier try."""
    return message if message.startswith(PREFIXES.get(outcome, "")) else _UNEXPLAINED[outcome]


def natural_order(name: str) -> list[Any]:
    """A sort key that puts beta[2] before beta[10]."""
    return [(int(part), part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def unanswered(present: Any, finished: Any, reported: np.ndarray) -> Any:
    """Where a finished fit lacks a quantity that its cell's other fits have, and so counts as failed.

    Takes and gives (..., replicate, quantity, unit). If no fit has anything, the `reported` quantities stand in.
    """
    usual = present.any(axis=-3, keepdims=True)
    stand_in = reported[..., None, :, None] & (np.arange(present.shape[-1]) == 0)
    usual = usual | (stand_in & ~usual.any(axis=(-2, -1), keepdims=True))
    return usual & finished[..., None, None] & ~present.any(axis=-1, keepdims=True)


def tidy_rows(
    values: np.ndarray, replicates: np.ndarray, methods: Any, quantities: Any, units: np.ndarray
) -> pd.DataFrame:
    """A row for each estimate that is present in (replicate, method, quantity, unit, statistic)."""
    replicate, method, quantity, unit = present = np.nonzero(values[..., STATUS] > 0)
    statistics = dict(zip(STATISTICS, values[present].T, strict=True))
    return pd.DataFrame(
        {
            "replicate": replicates[replicate],
            "method": pd.Categorical.from_codes(method, methods),
            "quantity": pd.Categorical.from_codes(quantity, quantities),
            "unit": units[unit],
            **statistics,
            "status": pd.Categorical.from_codes(statistics["status"].astype(np.int8) - Outcome.OK, STATUSES),
        }
    )


def without_unit_zero(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows as users see them, with a blank for a quantity that has no units."""
    units = rows["unit"].to_numpy()
    return rows.assign(unit=pd.arrays.IntegerArray(units, units == 0))


def beside(store: Path, what: str) -> Path:
    """The folder next to a store that holds its figures or logs."""
    store = Path(os.path.normpath(store)) if store.name not in ("", "..") else store.resolve()
    return store.with_name(f"{store.name.removesuffix('.zarr')}_{what}")
