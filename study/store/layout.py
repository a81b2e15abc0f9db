"""The arrays of format version 2, and the files that describe them. All follows from a store's attributes."""

import json
import ntpath
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from ..io.levels import as_column
from .records import FIT_COUNTS, STATISTICS, Outcome

FORMAT = "ethostudy"
FORMAT_VERSION = 2

# With a hyphen, which no factor's name can have.
WARNING, CHECKSUM = "warning-message", "data-checksum"
# Not "method": xarray's sel takes that word as its own option, and would silently select nothing.
_BY_FIT = ("cell", "method_name", "replicate")
DIMENSIONS = {
    "summary": ("cell", "method_name", "quantity", "unit", "statistic", "replicate"),
    **dict.fromkeys(("outcome", "message", WARNING, CHECKSUM), _BY_FIT),
    "planned": ("cell", "method_name"),
}
_MARKS_IN_A_CHUNK = 16384

_TAKEN_NAMES = {
    *STATISTICS,
    *DIMENSIONS,
    *DIMENSIONS["summary"],
    *("method", *FIT_COUNTS, "fits"),
    *("n", "n_unconverged", "n_failed", "mean", "bias", "precision", "rmse", "mse", "coverage", "power"),
}


def column_name(factor: str, taken: Container[str] = _TAKEN_NAMES) -> str:
    """What a factor is called in tables, where some names already mean something else."""
    return f"factor_{factor}" if factor in taken else factor


def factor_columns(factors: Sequence[str], cells: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    return {column_name(name): as_column([cell[i] for cell in cells]) for i, name in enumerate(factors)}


def sizes_of(labels: Mapping[str, Any]) -> dict[str, int]:
    return {
        "cell": len(labels["cells"]),
        "method_name": len(labels["methods"]),
        "quantity": len(labels["quantities"]),
        "unit": labels["units"],
        "statistic": len(STATISTICS),
        "replicate": labels["replicates"],
    }


def summary_chunks(sizes: Mapping[str, int]) -> list[int]:
    """Chunks of a few megabytes, whatever the design's shape: few files, each quick to rewrite."""
    quantities, units = max(sizes["quantity"], 1), sizes["unit"]
    fits = int(np.clip(_power_of_two(2**15 // (quantities * units)), 256, 4096))
    cells = int(np.clip(fits // _power_of_two(sizes["replicate"]), 1, min(16, _power_of_two(sizes["cell"]))))
    return [cells, 1, quantities, units, len(STATISTICS), fits // cells]


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def chunks_of(name: str, labels: Mapping[str, Any]) -> tuple[int, ...]:
    cells, *_, replicates = labels["chunks"]
    return {
        "summary": tuple(labels["chunks"]),
        CHECKSUM: (cells, 1, replicates),
        "outcome": (32, 1, _MARKS_IN_A_CHUNK),
        "planned": (16384, 8),
    }.get(name, (1, 1, _MARKS_IN_A_CHUNK))


def chunk_file(name: str, labels: Mapping[str, Any], cell: int, method: int, replicate: int) -> str:
    """The file that holds a fit; for summaries, the first of them."""
    cells, _, *between, replicates = chunks_of(name, labels)
    return f"{name}/c." + ".".join(map(str, [cell // cells, method, *[0] * len(between), replicate // replicates]))


def fits_in(file: str, labels: Mapping[str, Any]) -> tuple[slice, int, slice] | None:
    """The cells, method and replicates that a file is about, if it is a chunk of results."""
    name, is_chunk, place = file.partition("/c.")
    if not is_chunk or "replicate" not in DIMENSIONS.get(name, ()):
        return None
    (cell, method, *_, block), (cells, *_, length) = map(int, place.split(".")), chunks_of(name, labels)
    if method >= len(labels["methods"]):  # a run has added it since these labels were read
        return None
    return slice(cell * cells, (cell + 1) * cells), method, slice(block * length, (block + 1) * length)


def group_file(attributes: Mapping[str, Any]) -> bytes:
    text = json.dumps({"attributes": attributes, "zarr_format": 3, "node_type": "group"}, indent=1)
    # JSON has no word for infinity, but a number too large to hold is read as that.
    return re.sub(r"(?m)(?<=[ -])Infinity(?=,?$)", "1e999", text).encode()


def array_files(labels: Mapping[str, Any], names: Container[str] = DIMENSIONS) -> dict[str, bytes]:
    """The metadata of the arrays of results."""
    codes = {"flag_values": [int(code) for code in Outcome], "flag_meanings": " ".join(Outcome.__members__).lower()}
    kinds = {
        "summary": ("float64", np.nan, {"coordinates": " ".join(_fit_to_be_folders(labels["factors"]))}),
        "outcome": ("int8", 0, codes),
        "message": (str, "", {}),
        WARNING: (str, "", {}),
        CHECKSUM: ("float64", np.nan, {}),
        "planned": ("int64", 0, {}),
    }
    files: dict[str, Any] = {}
    for name, (dtype, fill, notes) in kinds.items():
        if name in names:
            shape = tuple(sizes_of(labels)[dimension] for dimension in DIMENSIONS[name])
            options = {"shape": shape, "dtype": dtype, "fill_value": fill, "chunks": chunks_of(name, labels)}
            _create_array(files, name, DIMENSIONS[name], attributes=notes, **options)
    return _as_bytes(files)


def coordinate_files(labels: Mapping[str, Any]) -> dict[str, bytes]:
    """Labels as arrays, for xarray. Our own reader takes them from the attributes, which change atomically."""
    factors = factor_columns(labels["factors"], labels["cells"])
    coordinates = {
        "method_name": labels["methods"],
        "quantity": labels["quantities"],
        "statistic": STATISTICS,
        **{name: np.arange(sizes_of(labels)[name]) for name in ("cell", "unit", "replicate")},
        **{name: factors[name] for name in _fit_to_be_folders(labels["factors"])},
    }
    files: dict[str, Any] = {}
    for name, listed in coordinates.items():
        values = np.asarray(listed)
        dtype = str if values.dtype.kind in "UO" or name == "quantity" else values.dtype
        options = {"shape": values.shape, "dtype": dtype, "chunks": (int(np.clip(len(values), 1, 2**20)),)}
        _create_array(files, name, ["cell" if name in factors else name], **options)[:] = values
    return _as_bytes(files)


def _fit_to_be_folders(factors: Sequence[str]) -> list[str]:
    """On Windows and macOS `N` would overwrite `n`, and `Summary` the results. Windows also forbids `con` and `aux`."""
    names = list(map(column_name, factors))
    users = Counter(name.casefold() for name in (*names, *DIMENSIONS, *DIMENSIONS["summary"]))
    return [name for name in names if users[name.casefold()] == 1 and not ntpath.isreserved(name)]


def _create_array(files: dict[str, Any], name: str, dimensions: Sequence[str], **options: Any) -> Any:
    import zarr  # slow to import, and a tidy table needs only the names above
    from zarr.codecs import ZstdCodec

    return zarr.create_array(
        zarr.storage.MemoryStore(files),
        name=name,
        dimension_names=dimensions,
        chunk_key_encoding={"name": "default", "separator": "."},
        compressors=ZstdCodec(level=1, checksum=True),
        **options,
    )


def _as_bytes(files: Mapping[str, Any]) -> dict[str, bytes]:
    return {name: content.to_bytes() for name, content in files.items() if "/" in name}
