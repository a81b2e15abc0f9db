"""Change a store, so that a kill or a full disk at any moment loses only work in hand."""

import copy
import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from filelock import FileLock, Timeout
from numcodecs import Zstd

from ..errors import InputError, StudyError
from ..io.busy import patiently, reason_for
from ..io.levels import Levels, cell_key
from ..io.output import require_outside_stores
from . import files, layout
from .attributes import stored_attributes
from .categories import MOST_CATEGORIES
from .files import LEDGER, ROOT, SPARE_ROOT, Patched
from .layout import CHECKSUM, DIMENSIONS, FORMAT, FORMAT_VERSION, WARNING
from .reading import Store
from .records import STATISTICS, VOUCHED, Outcome, Results

_Patch = tuple[int, int, int, np.ndarray]
"""Cell, method, first replicate, and values whose last axis is the replicate."""


class StoreWriter:
    """The one process that may write to a store. Entering takes the lock and changes nothing.

    The first change also mends any damage, and brings an older store to the present format.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._real = path.resolve()
        self._lock = FileLock(self._real.with_name(f".{self._real.name}.lock"), timeout=0)
        self.attrs: dict[str, Any] = {}
        self.found: Store | None = None
        """The store as it was on entering."""
        self._arrays: dict[str, Any] = {}
        self._files: set[str] = set()
        self._listed: set[str] | None = None
        self._pending: dict[str, bytes | None] = {}

    def __enter__(self) -> Self:
        require_outside_stores(self._real)
        stored_attributes(self.path)
        try:
            self._real.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"{self.path} is in use by another run. Wait for it, or stop it first.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        if stored_attributes(self.path):
            self.found = Store(self.path)
            self.attrs = {**self.found.attrs, "labels": self.found.labels}
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def reader(self) -> Store:
        """The store as it now is, after a change."""
        return Store(self.path, is_sound=True)

    def extend(
        self,
        *,
        cells: Sequence[Levels],
        outlines: Mapping[str, Mapping[str, tuple[int, ...]]],
        replicates: int,
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """Create the store or make room in it, and return the number of each cell.

        `outlines` gives each method's quantities and their shapes, as far as they are known. Stored cells take the
        `defaults` of factors that are new.
        """
        labels = copy.deepcopy(self.attrs.get("labels")) or _no_labels()
        known = (dict(zip(labels["factors"], row, strict=True)) for row in labels["cells"])
        rows = [{name: {**cells[0], **(defaults or {}), **levels}[name] for name in cells[0]} for levels in known]
        dropped = labels["dropped"]
        numbers = {cell_key(rows[cell]): cell for cell in (*dropped["cells"], *_others(len(rows), dropped["cells"]))}
        for levels in sorted(cells, key=cell_key):
            if numbers.setdefault(cell_key(levels), len(rows)) == len(rows):
                rows.append(levels)
        wanted = [numbers[cell_key(levels)] for levels in cells]
        # A kill may have cut short the removal of what was dropped.
        self.erase(set(dropped["cells"]).intersection(wanted), labels["methods"])
        self.erase(range(len(labels["cells"])), set(dropped["methods"]).intersection(outlines), unplan=False)
        labels["dropped"] = {
            "cells": sorted(set(dropped["cells"]).difference(wanted)),
            "methods": sorted(set(dropped["methods"]).difference(outlines)),
        }
        labels |= {"factors": list(cells[0]), "cells": [list(levels.values()) for levels in rows]}
        labels["replicates"] = max(labels["replicates"], replicates)
        _add_quantities(labels, outlines)
        labels.setdefault("chunks", layout.summary_chunks(layout.sizes_of(labels)))
        if self.attrs:
            self.record(**attributes, labels=labels)
        else:
            self._create({"format": FORMAT, "format_version": FORMAT_VERSION, **attributes, "labels": labels})
        return wanted

    def drop(self, *, cells: Collection[int] = (), methods: Collection[str] = (), **attributes: Any) -> None:
        """Hide whole cells and methods in one step, then remove their fits. A method's plan stays, for a redo."""
        labels = copy.deepcopy(self.attrs["labels"])
        for kind, more in (("cells", cells), ("methods", methods)):
            labels["dropped"][kind] = sorted({*labels["dropped"][kind], *more})
        labels["reported"] |= {method: [] for method in methods}
        self.record(**attributes, labels=labels)
        self.erase(cells, labels["methods"])
        self.erase(range(len(labels["cells"])), methods, unplan=False)

    def erase(self, cells: Collection[int], methods: Collection[str], *, unplan: bool = True) -> None:
        """Remove these methods' fits in these cells, their marks first."""
        for name in ("outcome", "summary", "message", WARNING, CHECKSUM):
            self.blank(name, cells, methods)
        if unplan and cells:
            self.plan(dict.fromkeys(cells, 0), methods)

    def blank(
        self, name: str, cells: Collection[int], methods: Collection[str], only: Sequence[Outcome] | None = None
    ) -> None:
        """Empty part of one array, or `only` where it holds one of these codes."""
        if not cells or not methods:
            return
        with self._writing():
            labels, array = self.attrs["labels"], self._arrays[name]
            columns, chosen = set(map(labels["methods"].index, methods)), np.zeros(len(labels["cells"]), bool)
            chosen[list(cells)] = True
            regions = {layout.fits_in(file, labels) for file in self._files if file.startswith(f"{name}/")}
            for rows, column, replicates in filter(None, regions):
                if column in columns and chosen[rows].any():
                    values = array[rows, column, ..., replicates]
                    where = chosen[rows] if only is None else np.isin(values, only) & chosen[rows, None]
                    values[where] = array.fill_value
                    array[rows, column, ..., replicates] = values
                    self._flush()

    def vouch(self, methods: Collection[str]) -> None:
        """Mark these methods' fits as not to be recomputed."""
        store = self.reader()
        with self._writing():
            for method, cell in product(methods, sorted(store.cells.index)):
                marks = np.where(store.outcomes(cell, method) > 0, VOUCHED, np.nan)
                self._write(CHECKSUM, [(cell, store.labels["methods"].index(method), 0, marks)])

    def record(self, **attributes: Any) -> None:
        with self._writing():
            self._update({**self.attrs, **attributes})

    def plan(self, replicates: Mapping[int, int], methods: Iterable[str]) -> None:
        """Note how many replicates each cell should have, so that readers can tell what is missing."""
        with self._writing():
            before = self._arrays["planned"][:]
            planned = before.copy()
            for method in methods:
                planned[list(replicates), self.attrs["labels"]["methods"].index(method)] = list(replicates.values())
            if (planned != before).any():
                self._arrays["planned"][:] = planned

    def commit(self, finished: Sequence[Results]) -> None:
        """Write results, then their messages, and last the marks that make them count."""
        labels = dict(self.attrs["labels"])
        for results in finished:
            shapes = {name: values.shape[:-2] for name, values in results.summaries.items()}
            _add_quantities(labels, {results.method: shapes})
        labels["categorical"] = sorted(
            {*labels["categorical"], *(n for results in finished for n in results.categorical)}
        )
        for name in labels["categorical"]:
            if sum(quantity.startswith(f"{name}=") for quantity in labels["quantities"]) > MOST_CATEGORIES:
                raise StudyError(f"The result {name} is text with over {MOST_CATEGORIES} values. Is it a number?")

        def patch(results: Results, values: np.ndarray) -> _Patch:
            return results.cell, labels["methods"].index(results.method), results.start, values

        def texts(name: str, results: Results, said: Mapping[int, str]) -> list[_Patch]:
            ends = (results.start, results.replicates[-1])
            held = (layout.chunk_file(name, labels, *patch(results, results.outcome)[:2], end) for end in ends)
            if not said and self._files.isdisjoint(held):  # nor is there an earlier try's to clear
                return []
            return [patch(results, np.array([said.get(replicate, "") for replicate in results.replicates], object))]

        with self._writing():
            self._update({**self.attrs, "labels": labels})
            self._write("summary", [patch(r, _dense(r, labels)) for r in finished if r.summaries])
            self._write(CHECKSUM, [patch(r, r.checksums) for r in finished if r.checksums.size])
            self._write("message", [part for r in finished for part in texts("message", r, r.errors)])
            self._write(WARNING, [part for r in finished for part in texts(WARNING, r, r.warnings)])
            self._write("outcome", [patch(r, r.outcome) for r in finished])

    def _create(self, attributes: dict[str, Any]) -> None:
        # Built aside and renamed, so that a killed run never leaves a folder that is half a store.
        real, self._real = self._real, self._real.with_name(f".{self._real.name}.new")
        shutil.rmtree(self._real, ignore_errors=True)
        self.attrs = attributes
        with self._writing():
            if real.is_dir():  # it is empty, but Windows would not rename over it
                patiently(real.rmdir)
            patiently(self._real.replace, real)
            self._real = real
            self._open_arrays()

    def _begin(self) -> None:
        for leftover in self._real.rglob("*.partial"):
            files.remove(leftover)
        damaged = self.found.damaged if self.found else []
        mended = self.found.patches if self.found else {}
        marks = {name: content for name, content in mended.items() if name.startswith("outcome/c.")}
        # Until the marks are mended, the ledger must go on naming what is lost.
        for name, content in marks.items():
            if content is None:
                files.remove(self._real / name)
            else:
                files.put(self._real / name, content)
        for name in damaged:
            if "/c." in name:
                files.remove(self._real / name)
        self._files = files.files_in(self._real)
        self._list_files()
        self.attrs = {**self.attrs, "format_version": FORMAT_VERSION}
        self._describe(self.attrs, labels_too=True)

    def _update(self, attributes: dict[str, Any]) -> None:
        if attributes != self.attrs:
            self._describe(attributes, labels_too=attributes["labels"] != self.attrs["labels"])
        self.attrs = attributes

    def _describe(self, attributes: Mapping[str, Any], *, labels_too: bool) -> None:
        """The attributes take effect as the root file is renamed. The other files are for other programs."""
        wanted: dict[str, bytes | None] = dict.fromkeys((SPARE_ROOT, ROOT), layout.group_file(attributes))
        if labels_too:
            wanted |= layout.array_files(attributes["labels"]) | layout.coordinate_files(attributes["labels"])
            wanted |= {name: None for name in self._files - wanted.keys() if name.partition("/")[0] not in DIMENSIONS}
        self._pending |= {name: new for name, new in wanted.items() if files.content_of(self._real / name) != new}
        self._flush()
        if labels_too:
            self._open_arrays()

    def _open_arrays(self) -> None:
        patched = Patched(self._real, self._pending)
        self._arrays = {name: zarr.open_array(patched, path=name, mode="r+") for name in DIMENSIONS}

    def _write(self, name: str, patches: Iterable[_Patch]) -> None:
        """Apply patches, reading and writing each chunk once."""
        array = self._arrays[name]
        depth, length = array.chunks[0], array.chunks[-1]
        by_chunk = defaultdict(list)
        for cell, method, start, values in patches:
            for first in range(start - start % length, start + values.shape[-1], length):
                part = values[..., max(first - start, 0) : first + length - start]
                by_chunk[cell - cell % depth, method, first].append((cell % depth, max(start - first, 0), part))
        for (cell, method, first), parts in by_chunk.items():
            region = np.s_[cell : cell + depth, method, ..., first : first + length]
            chunk = array[region]
            for row, offset, part in parts:
                chunk[row, ..., offset : offset + part.shape[-1]] = part
            array[region] = chunk
            self._flush()

    def _flush(self) -> None:
        """The ledger never names a file that is not there."""
        pending = dict(self._pending)
        self._pending.clear()
        for name, content in pending.items():
            if content is not None:
                files.put(self._real / name, content)
                self._files.add(name)
        if gone := {name for name, content in pending.items() if content is None} & self._files:
            self._files -= gone
            self._list_files()
            for name in gone:
                files.remove(self._real / name)
                with suppress(OSError):  # unless it is empty
                    (self._real / name).parent.rmdir()

    def _list_files(self) -> None:
        if self._files != self._listed:
            files.put(self._real / LEDGER, json.dumps(sorted(self._files)).encode())
            self._listed = set(self._files)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if not self._arrays:
                self._begin()
                self._list_files()
            yield
            self._flush()
            self._list_files()
        except OSError as error:
            raise StudyError(
                f"Cannot write to {self.path}: {reason_for(error)}. What was stored is safe; "
                "once that is mended, run the same command again."
            ) from error


def event(action: str, name: str, why: str) -> dict[str, str]:
    """An entry for a store's `history`."""
    return {"date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC", "action": action, "name": name, "why": why}


def compressed_size(results: Iterable[Results]) -> int:
    """About how many bytes these results take on disk."""
    parts = (array for part in results for array in (*part.summaries.values(), part.checksums))
    return len(Zstd(level=1).encode(b"".join(array.tobytes() for array in parts)))


def _no_labels() -> dict[str, Any]:
    lists: dict[str, Any] = {name: [] for name in ("factors", "cells", "methods", "quantities", "categorical")}
    return {**lists, "reported": {}, "units": 1, "replicates": 0, "dropped": {"cells": [], "methods": []}}


def _others(count: int, numbers: Iterable[int]) -> list[int]:
    return sorted(set(range(count)).difference(numbers))


def _add_quantities(labels: dict[str, Any], outlines: Mapping[str, Mapping[str, tuple[int, ...]]]) -> None:
    def appended(known: list[str], names: Iterable[str]) -> list[str]:
        return known + sorted(set(names).difference(known))

    labels["methods"] = appended(labels["methods"], outlines)
    labels["quantities"] = appended(labels["quantities"], (name for shapes in outlines.values() for name in shapes))
    for method, shapes in outlines.items():
        labels["reported"] = {**labels["reported"], method: appended(labels["reported"].get(method, []), shapes)}
        labels["units"] = max([labels["units"], *(shape[0] + 1 for shape in shapes.values() if shape)])


def _dense(results: Results, labels: Mapping[str, Any]) -> np.ndarray:
    values = np.full((len(labels["quantities"]), labels["units"], len(STATISTICS), len(results.outcome)), np.nan)
    rows = {name: row for row, name in enumerate(labels["quantities"])}
    for name, summary in results.summaries.items():
        units = slice(1, len(summary) + 1) if summary.ndim == 3 else 0
        values[rows[name], units] = summary
    return values
