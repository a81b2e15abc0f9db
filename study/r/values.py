"""Python values in R's own serialisation (version 2, as in an .rds file), and R's replies as Python values."""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..definition import unmasked
from ..errors import InputError

_SYMBOL, _PAIR, _CHARACTERS, _LOGICAL, _INTEGER, _DOUBLE, _TEXT, _LIST, _NULL = 1, 2, 9, 10, 13, 14, 16, 19, 254
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG, _IS_UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 15
_NO_INTEGER = -(2**31)
_HEADER = b"X\n" + struct.pack(">3i", 2, 0x040000, 0x020300)


def serialised(entries: Mapping[str, Any]) -> bytes:
    """A named list. Arrays become vectors, matrices and arrays; DataFrames, data frames; dicts and lists, lists."""
    return _HEADER + _item(entries)


def _item(value: Any) -> bytes:
    if value is None:
        return _whole(_NULL)
    if isinstance(value, str) or (type(value) is list and value and all(type(item) is str for item in value)):
        return _vector(_TEXT, list(map(_characters, [value] if isinstance(value, str) else value)), {})
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        # Only a numbering of rows is no data.
        table = value.reset_index() if any(value.index.names) else value
        columns = [_item(column) for _, column in table.items()]
        rows = np.arange(1, len(table) + 1)
        return _vector(
            _LIST, columns, {"names": list(map(str, table.columns)), "class": "data.frame", "row.names": rows}
        )
    if isinstance(value, Mapping):
        return _vector(_LIST, list(map(_item, value.values())), {"names": list(map(str, value))} if value else {})
    if hasattr(categories := getattr(value, "values", value), "categories"):
        codes = np.where(categories.codes < 0, _NO_INTEGER, categories.codes.astype(int) + 1)
        kind = ["ordered", "factor"] if categories.ordered else "factor"
        return _numbers(_INTEGER, codes, {"levels": list(map(str, categories.categories)), "class": kind})
    if isinstance(value, list | tuple) and not all(np.isscalar(item) for item in value):
        return _vector(_LIST, list(map(_item, value)), {})
    return _array(value)


def _array(value: Any) -> bytes:
    if hasattr(value, "iloc"):
        value = value.values  # times come in UTC
    if hasattr(value, "isna") and value.dtype.kind in "biuf" and value.isna().any():  # pandas' nullable numbers
        value = value.to_numpy(float, na_value=np.nan)
    array = np.asarray(unmasked(value))
    shape, flat = {"dim": np.array(array.shape)} if array.ndim > 1 else {}, array.ravel(order="F")
    if array.dtype.kind == "M":
        seconds = (flat - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return _numbers(_DOUBLE, seconds, shape | {"class": ["POSIXct", "POSIXt"], "tzone": "UTC"})
    if array.dtype.kind in "biuf":
        fits = array.dtype.kind in "iu" and (not flat.size or (flat.min() > _NO_INTEGER and flat.max() < 2**31))
        return _numbers(_LOGICAL if array.dtype == bool else _INTEGER if fits else _DOUBLE, flat, shape)
    items = flat.tolist()
    if strangers := [item for item in items if not isinstance(item, str) and str(item) not in ("None", "nan", "<NA>")]:
        raise InputError(f"R cannot be given a {type(strangers[0]).__name__}: use arrays, text, dicts or DataFrames")
    return _vector(_TEXT, [_characters(item if isinstance(item, str) else None) for item in items], shape)


def _numbers(kind: int, values: np.ndarray, attributes: Mapping[str, Any]) -> bytes:
    return _vector(kind, [values.astype(">f8" if kind == _DOUBLE else ">i4").tobytes()], attributes, len(values))


def _vector(kind: int, parts: Sequence[bytes], attributes: Mapping[str, Any], length: int | None = None) -> bytes:
    flags = kind | _HAS_ATTRIBUTES * bool(attributes) | _IS_OBJECT * ("class" in attributes)
    pairs = [_whole(_PAIR | _HAS_TAG, _SYMBOL) + _characters(name) + _item(one) for name, one in attributes.items()]
    ending = _whole(_NULL) if attributes else b""
    return b"".join([_whole(flags, len(parts) if length is None else length), *parts, *pairs, ending])


@lru_cache(maxsize=1024)
def _characters(text: str | None) -> bytes:
    if text is None:
        return _whole(_CHARACTERS, -1)
    return _whole(_CHARACTERS | _IS_UTF8, len(content := text.encode())) + content


def _whole(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}i", *numbers)


def texts_of(code_points: Sequence[Sequence[int]]) -> list[str]:
    return ["".join(map(chr, text)) for text in code_points]


def from_reply(value: Mapping[str, Any] | None) -> tuple[Any, list[str]]:
    """One level of what bridge.R describes: an array, texts or a list of further descriptions; and any names."""
    if value is None:
        return None, []
    names = texts_of(value.get("names", ()))
    if "numbers" in value:
        numbers = np.array(value["numbers"], float)
        return numbers.reshape(() if numbers.size == 1 else value["dim"] or -1, order="F"), names
    return texts_of(value["texts"]) if "texts" in value else value["items"], names
