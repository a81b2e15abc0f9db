"""Names and chunk shapes of format version 1."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from .records import FIT_COUNTS, STATISTICS

FORMAT = "ethostudy"
FORMAT_VERSION = 1

# Not "method": xarray's sel takes that word as its own option, and would silently select nothing.
DIMENSIONS = {
    "summary": ("cell", "method_name", "quantity", "unit", "statistic", "replicate"),
    "outcome": ("cell", "method_name", "replicate"),
    "message": ("cell", "method_name", "replicate"),
    "planned": ("cell", "method_name"),
}
MARK_CHUNKS = (32, 1, 16384)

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


def level_order(levels: Mapping[str, Any]) -> tuple[Any, ...]:
    """A cell's identity and sort key, given levels that are in the simulator's order of factors."""
    return tuple((isinstance(level, str), level) for level in levels.values())


def summary_chunks(sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Chunks of a few megabytes, whatever the design's shape: few files, each quick to rewrite."""
    quantities, units = max(sizes["quantity"], 1), sizes["unit"]
    fits = int(np.clip(_power_of_two(2**15 // (quantities * units)), 256, 4096))
    cells = int(np.clip(fits // _power_of_two(sizes["replicate"]), 1, min(16, _power_of_two(sizes["cell"]))))
    return cells, 1, quantities, units, len(STATISTICS), fits // cells


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
