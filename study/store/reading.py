"""Read a store, also while a run is adding to it. Nothing here runs the study's code."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import zarr

from ..errors import InputError, StudyError
from .layout import FORMAT, FORMAT_VERSION, column_name, level_order
from .records import FIT_COUNTS, PREFIXES, STATISTICS, STATUS, STATUSES, Outcome

_ROWS_IN_A_FRAME = 2**18
_UNEXPLAINED = {
    Outcome.UNCONVERGED: f"{PREFIXES[Outcome.UNCONVERGED]}no reason was recorded",
    Outcome.FAILED: "an estimate is undefined or not finite",
}
_MOST_VALUES_KEPT = 2**22


def read_attributes(path: Path) -> dict[str, Any]:
    """The root attributes of a store, refusing anything that is not one."""
    if not path.exists():
        raise InputError(f"There is no store at {path}.")
    try:
        attributes: dict[str, Any] = json.loads((path / "zarr.json").read_bytes())["attributes"]
        is_ours = attributes["format"] == FORMAT
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except OSError, ValueError, KeyError, TypeError:
        is_ours = False
    if not is_ours:
        raise InputError(f"{path} holds something other than a study's store.")
    if attributes["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {attributes['format_version']}: upgrade ethostudy to open it.")
    return attributes


class Store:
    """The results of a study. A fit counts only once its `outcome` mark is written, which happens last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The labels are written after the arrays have grown, so they never describe more than is there.
        self.attrs = read_attributes(path)
        self.labels = self.attrs.pop("labels")
        self._arrays: dict[str, Any] = {}
        self._recent: dict[tuple[str, int], tuple[Any, np.ndarray]] = {}

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> Self:
        return source if isinstance(source, cls) else cls(Path(source))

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
        order = sorted(range(len(self.levels)), key=lambda cell: level_order(self.levels[cell]))
        return pd.DataFrame([self.labels["cells"][cell] for cell in order], order, self.factors).rename_axis("cell")

    @property
    def factors(self) -> list[str]:
        return [column_name(factor) for factor in self.labels["factors"]]

    @cached_property
    def varied(self) -> list[str]:
        return [factor for factor in self.factors if self.cells[factor].nunique() > 1]

    @property
    def methods(self) -> list[str]:
        return sorted(self.labels["methods"])

    @cached_property
    def quantities(self) -> list[str]:
        return sorted(self.labels["quantities"], key=natural_order)

    @cached_property
    def _quantity_rows(self) -> np.ndarray:
        """Where each of `quantities` lies in the arrays."""
        return pd.Index(self.labels["quantities"]).get_indexer(self.quantities)

    def outcomes(self, cell: int, method: str) -> np.ndarray:
        """The `Outcome` code of each replicate."""
        return self._read("outcome", cell, self.labels["methods"].index(method), range(self.labels["replicates"]))

    def frames(self, cell: int, *, replicates: int | None = None) -> Iterator[pd.DataFrame]:
        """A cell's estimates (or its first `replicates`), in parts of bounded size that hold whole replicates."""
        total = self.labels["replicates"] if replicates is None else replicates
        chunk = self.array("summary").chunks[-1]
        rows = len(self.methods) * max(len(self.quantities), 1) * self.labels["units"]
        step = max(_ROWS_IN_A_FRAME // rows // chunk, 1) * chunk
        for start in range(0, total, step):
            frame = self._frame(cell, range(start, min(start + step, total)))
            if len(frame):
                yield frame

    def labelled_frames(self) -> Iterator[pd.DataFrame]:
        """Every estimate with its factors, in parts. The first part is empty, and only names the columns."""
        yield self._with_factors(without_unit_zero(self._frame(0, range(0))), np.zeros(0, int))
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
        for cell in range(len(self.levels)):
            for method in self.methods:
                outcomes, wanted = self.outcomes(cell, method), planned[cell, self.labels["methods"].index(method)]
                done, missing = np.count_nonzero(outcomes), np.count_nonzero(outcomes[:wanted] == Outcome.MISSING)
                unconverged = np.count_nonzero(outcomes == Outcome.UNCONVERGED)
                failed = np.count_nonzero(outcomes >= Outcome.FAILED)
                if done or missing:
                    rows.append((cell, method, done, unconverged, failed, missing))
        return self._by_cell(pd.DataFrame(rows, columns=["cell", "method", *FIT_COUNTS]))

    def failures(self) -> pd.DataFrame:
        """One row for each cell, method and message: how many fits failed or did not converge so, and the first."""
        rows: list[tuple[Any, ...]] = []
        for cell in range(len(self.levels)):
            for method in self.methods:
                outcomes = self.outcomes(cell, method)
                if not (troubled := np.flatnonzero(outcomes > Outcome.OK)).size:
                    continue
                messages = self.array("message").oindex[cell, self.labels["methods"].index(method), troubled]
                for outcome, unexplained in _UNEXPLAINED.items():  # any other message is left from an earlier try
                    is_explained = np.strings.startswith(messages, PREFIXES[outcome])
                    messages[(outcomes[troubled] == outcome) & ~is_explained] = unexplained
                distinct, first, fits = np.unique(messages, return_index=True, return_counts=True)
                rows += [(cell, method, *row) for row in zip(distinct, fits, troubled[first], strict=True)]
        return self._by_cell(pd.DataFrame(rows, columns=["cell", "method", "message", "fits", "replicate"]))

    def _by_cell(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.iloc[np.argsort(self.cells.index.get_indexer(rows["cell"]), kind="stable")]
        return self._with_factors(rows.drop(columns="cell").reset_index(drop=True), rows["cell"].to_numpy())

    def _with_factors(self, frame: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
        return pd.concat([self.cells.loc[cells].reset_index(drop=True), frame], axis="columns")

    def _frame(self, cell: int, replicates: range) -> pd.DataFrame:
        quantities, units = self.quantities, self.labels["units"]
        values = np.full((len(replicates), len(self.methods), len(quantities), units, len(STATISTICS)), np.nan)
        for position, method in enumerate(self.methods):
            column = self.labels["methods"].index(method)
            outcomes = self._read("outcome", cell, column, replicates)
            if outcomes.any():
                summaries = self._read("summary", cell, column, replicates)[self._quantity_rows, :units]
                values[:, position] = np.moveaxis(summaries, -1, 0)
                values[(outcomes == Outcome.MISSING) | (outcomes == Outcome.ERROR), position] = np.nan
                status = values[:, position, ..., STATUS]
                reported = np.isin(quantities, self.labels["reported"][method])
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
            with self._reading(name):
                self._arrays[name] = zarr.open_array(self.path / name, mode="r")
        return self._arrays[name]

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            raise StudyError(f"{self.path} is damaged: its '{name}' array cannot be read ({error}).") from error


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
