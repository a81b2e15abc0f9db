"""Add to a store, so that a kill or a full disk at any moment loses only work in hand."""

import copy
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from filelock import FileLock, Timeout
from numcodecs import Zstd
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore

from ..errors import InputError, StudyError
from .layout import DIMENSIONS, FORMAT, FORMAT_VERSION, MARK_CHUNKS, column_name, level_order, summary_chunks
from .reading import read_attributes
from .records import STATISTICS, Outcome, Results

_Patch = tuple[int, int, int, np.ndarray]
"""Cell, method, first replicate, and values whose last axis is the replicate."""


class _DurableStore(LocalStore):
    """Flushes each file before it takes its name, so that a done mark cannot outlive its data in a power cut."""

    async def set(self, key: str, value: Any) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f"{path.name}.partial")
        try:
            with scratch.open("wb") as file:
                file.write(value.as_numpy_array())
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


class StoreWriter:
    """The one process that may write to a store. Entering takes the lock and changes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._real = path.resolve()
        self._lock = FileLock(self._real.with_name(f".{self._real.name}.lock"), timeout=0)
        self.attrs: dict[str, Any] = {}
        self._arrays: dict[str, Any] = {}

    def __enter__(self) -> Self:
        stored_attributes(self.path)
        try:
            self._real.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"{self.path} is in use by another run. Wait for it, or stop it first.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        self.attrs = stored_attributes(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def extend(
        self,
        *,
        cells: Sequence[Mapping[str, Any]],
        outlines: Mapping[str, Mapping[str, tuple[int, ...]]],
        replicates: int,
        attributes: Mapping[str, Any],
    ) -> list[int]:
        """Create the store or make room in it, and return the number of each cell.

        `outlines` gives each method's quantities and their shapes, as far as they are known.
        """
        empty = {"factors": list(cells[0]), "cells": [], "methods": [], "quantities": [], "reported": {}}
        labels = copy.deepcopy(self.attrs.get("labels")) or {**empty, "units": 1, "replicates": 0}
        numbers = {tuple(row): number for number, row in enumerate(labels["cells"])}
        for levels in sorted(cells, key=level_order):
            if numbers.setdefault(tuple(levels.values()), len(numbers)) == len(labels["cells"]):
                labels["cells"].append(list(levels.values()))
        labels["replicates"] = max(labels["replicates"], replicates)
        _add_quantities(labels, outlines)
        updated = {"format": FORMAT, "format_version": FORMAT_VERSION, **self.attrs, **attributes, "labels": labels}
        with self._writing():
            if not self.attrs:
                self._create(updated)
            for leftover in self._real.rglob("*.partial"):
                leftover.unlink()
            self._arrays = {name: zarr.open_array(_DurableStore(self._real), path=name) for name in DIMENSIONS}
            self._update(updated)
        return [numbers[tuple(levels.values())] for levels in cells]

    def forget(self, methods: Iterable[str]) -> None:
        """Mark every fit of these methods as missing."""
        for method in methods:
            with self._writing():
                outcome = zarr.open_array(_DurableStore(self._real), path="outcome")
                outcome[:, self.attrs["labels"]["methods"].index(method)] = Outcome.MISSING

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

        def patch(results: Results, values: np.ndarray) -> _Patch:
            return results.cell, labels["methods"].index(results.method), results.start, values

        with self._writing():
            if labels != self.attrs["labels"]:
                self._update({**self.attrs, "labels": labels})
            _write(self._arrays["summary"], [patch(r, _dense(r, labels)) for r in finished if r.summaries])
            _write(self._arrays["message"], [patch(r, _messages(r)) for r in finished if r.errors])
            _write(self._arrays["outcome"], [patch(r, r.outcome) for r in finished])

    def _create(self, attributes: dict[str, Any]) -> None:
        # Built aside and renamed, so that a killed run never leaves a folder that is half a store.
        scratch = self._real.with_name(f".{self._real.name}.new")
        shutil.rmtree(scratch, ignore_errors=True)
        sizes = _sizes(attributes["labels"])
        group = zarr.create_group(_DurableStore(scratch), attributes=attributes)
        codes = {"flag_values": [int(code) for code in Outcome], "flag_meanings": " ".join(Outcome.__members__).lower()}
        arrays = {
            "summary": ("float64", np.nan, summary_chunks(sizes), {}),
            "outcome": ("int8", 0, MARK_CHUNKS, codes),
            "message": (str, "", (1, 1, MARK_CHUNKS[-1]), {}),
            "planned": ("int64", 0, (16384, 8), {}),
        }
        for name, (dtype, fill, chunks, notes) in arrays.items():
            shape = tuple(sizes[dimension] for dimension in DIMENSIONS[name])
            _create_array(
                group, name, DIMENSIONS[name], notes, shape=shape, dtype=dtype, fill_value=fill, chunks=chunks
            )
        _write_coordinates(group, attributes["labels"])
        scratch.replace(self._real)
        self.attrs = attributes

    def _update(self, attributes: dict[str, Any]) -> None:
        group = zarr.open_group(_DurableStore(self._real), mode="r+")
        sizes = _sizes(attributes["labels"])
        # `planned` grows first and is marked last, so a growth that was cut short is always done again.
        planned = self._arrays["planned"]
        if attributes["labels"] != self.attrs["labels"] or planned.attrs.get("growing"):
            planned.update_attributes({"growing": True})
            for name, array in self._arrays.items():
                array.resize(tuple(sizes[dimension] for dimension in DIMENSIONS[name]))
            _write_coordinates(group, attributes["labels"])
        if attributes != self.attrs:
            group.update_attributes(attributes)
        if planned.attrs.get("growing"):
            planned.update_attributes({"growing": False})
        self.attrs = attributes

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StudyError(
                f"Cannot write to {self.path}: {error.strerror or error}. What was stored is safe; "
                "once that is mended, run the same command again."
            ) from error


def stored_attributes(path: Path) -> dict[str, Any]:
    """A store's attributes, or none where a new store may go."""
    try:
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return {}
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}.") from error
    return read_attributes(path)


def compressed_size(results: Iterable[Results]) -> int:
    """About how many bytes these results take on disk."""
    content = b"".join(summary.tobytes() for part in results for summary in part.summaries.values())
    return len(Zstd(level=1).encode(content))


def _add_quantities(labels: dict[str, Any], outlines: Mapping[str, Mapping[str, tuple[int, ...]]]) -> None:
    def appended(known: list[str], names: Iterable[str]) -> list[str]:
        return known + sorted(set(names).difference(known))

    labels["methods"] = appended(labels["methods"], outlines)
    labels["quantities"] = appended(labels["quantities"], (name for shapes in outlines.values() for name in shapes))
    for method, shapes in outlines.items():
        labels["reported"] = {**labels["reported"], method: appended(labels["reported"].get(method, []), shapes)}
        labels["units"] = max([labels["units"], *(shape[0] + 1 for shape in shapes.values() if shape)])


def _sizes(labels: Mapping[str, Any]) -> dict[str, int]:
    return {
        "cell": len(labels["cells"]),
        "method_name": len(labels["methods"]),
        "quantity": len(labels["quantities"]),
        "unit": labels["units"],
        "statistic": len(STATISTICS),
        "replicate": labels["replicates"],
    }


def _create_array(group: Any, name: str, dimensions: Sequence[str], attributes: Any, **options: Any) -> Any:
    return group.create_array(
        name,
        dimension_names=dimensions,
        attributes=attributes,
        chunk_key_encoding={"name": "default", "separator": "."},
        compressors=ZstdCodec(level=1, checksum=True),
        overwrite=True,
        **options,
    )


def _write_coordinates(group: Any, labels: Mapping[str, Any]) -> None:
    """Labels as arrays, for xarray. Our own reader takes them from the attributes, which change atomically."""
    factors = {column_name(name): [row[i] for row in labels["cells"]] for i, name in enumerate(labels["factors"])}
    coordinates = {
        "method_name": labels["methods"],
        "quantity": labels["quantities"],
        "statistic": STATISTICS,
        **{name: np.arange(_sizes(labels)[name]) for name in ("cell", "unit", "replicate")},
        **factors,
    }
    for name, listed in coordinates.items():
        values = np.asarray(listed)
        dtype = str if values.dtype.kind == "U" or name == "quantity" else values.dtype
        chunks = (int(np.clip(len(values), 1, 2**20)),)
        dimension = "cell" if name in factors else name
        _create_array(group, name, [dimension], {}, shape=values.shape, dtype=dtype, chunks=chunks)[:] = values
    group["summary"].update_attributes({"coordinates": " ".join(factors)})


def _dense(results: Results, labels: Mapping[str, Any]) -> np.ndarray:
    values = np.full((len(labels["quantities"]), labels["units"], len(STATISTICS), len(results.outcome)), np.nan)
    rows = {name: row for row, name in enumerate(labels["quantities"])}
    for name, summary in results.summaries.items():
        units = slice(1, len(summary) + 1) if summary.ndim == 3 else 0
        values[rows[name], units] = summary
    return values


def _messages(results: Results) -> np.ndarray:
    return np.array([results.errors.get(results.start + i, "") for i in range(len(results.outcome))], object)


def _write(array: Any, patches: Iterable[_Patch]) -> None:
    """Apply patches, reading and writing each chunk once."""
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
