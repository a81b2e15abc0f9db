"""One number for each data set. A change to the data moves it, and another machine's rounding hardly does."""

import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .simulation import Simulated


def entries_of(simulated: Simulated) -> list[str]:
    return sorted(f"{side}.{name}" for side, values in simulated._asdict().items() for name in values)


def checksums(simulated: Simulated, entries: Iterable[str] | None, count: int) -> np.ndarray:
    """Of the named entries only, so that a simulator may gain others. NaN where one is of an unknown kind."""
    if entries is None:
        return np.full(count, np.nan)
    total = np.zeros(count)
    for side, _, name in (entry.partition(".") for entry in entries):
        if (values := getattr(simulated, side).get(name)) is not None:
            sums = _of_numbers(values) if values.dtype.kind in "biuf" else np.array(list(map(_of_any, values)))
            total += _weight(name) * sums
    return total


def _of_numbers(values: np.ndarray) -> np.ndarray:
    """Positive terms, so that none cancel, which grow slowly, so that large numbers do not hide small ones."""
    rows = values.reshape(len(values), -1).astype(float)
    if not np.isfinite(rows).all():
        rows = np.nan_to_num(rows, nan=0.123, posinf=4567.8, neginf=-4567.8)
    size = np.abs(rows)
    return np.asarray(((size + rows / 2) / np.sqrt(1 + size) * _weights(rows.shape[1])).sum(axis=1))


def _of_any(value: Any) -> float:
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        columns = value.items() if hasattr(value, "items") else ((name, value[name]) for name in value.columns)
        return sum(_weight(name) * _of_any(item) for name, item in columns)
    if isinstance(value, list | tuple):
        return float(np.array(list(map(_of_any, value))) @ _weights(len(value)))
    if np.ma.isMaskedArray(value):
        return _of_any((value.data, np.ma.getmaskarray(value)))
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return float(_of_numbers(array[None])[0])
    text = repr(array.tolist())
    return _weight(text) if array.ndim or array.dtype != object or value is None else np.nan


def _weight(name: Any) -> float:
    return 1 + zlib.crc32(str(name).encode()) / 2**32


@lru_cache(maxsize=64)
def _weights(count: int) -> np.ndarray:
    return np.asarray(1 + np.arange(count) * 0.6180339887498949 % 1)
