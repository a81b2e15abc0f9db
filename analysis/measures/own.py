"""A user's own measures, with Monte Carlo SEs by resampling replicates."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from study.design.loading import user_code
from study.errors import InputError
from study.io.arguments import REQUIRED, parameters_of

from .blocks import NUMBERS, CellSet, run_starts

OwnMeasures = Mapping[str, Callable[..., float]]
_COLUMNS = (*NUMBERS, "p_value", "replicate")
_RESAMPLES = 400


def measure_own(cell_set: CellSet, measures: OwnMeasures) -> pd.DataFrame:
    """Each measure and its SE for every group, from the estimates that count. A cell is held in memory."""
    parts = [
        {name: getattr(block, name)[block.is_used] for name in (*_COLUMNS, "group")} for block in cell_set.blocks()
    ]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((columns["replicate"], columns["group"]))
    found = np.full((cell_set.n_groups, len(measures), 2), np.nan)
    for rows in np.split(order, run_starts(columns["group"][order])[1:]) if len(order) else ():
        own = {name: columns[name][rows] for name in _COLUMNS}
        for place, (name, function) in enumerate(measures.items()):
            with user_code(f"The measure {name} fails"), warnings.catch_warnings(action="ignore"):
                found[columns["group"][rows[0]], place] = _with_error(function, own)
    names = [column for name in measures for column in (name, f"{name}_mcse")]
    return pd.DataFrame(found.reshape(cell_set.n_groups, -1), columns=names)


def _with_error(function: Callable[..., Any], columns: Mapping[str, np.ndarray]) -> list[float]:
    """The function's arguments name columns; or it has one of any other name, and gets a DataFrame."""
    wanted = [name for name, given in parameters_of(function).items() if given.default is REQUIRED]
    names_columns = bool(wanted) and set(wanted) <= set(_COLUMNS)
    if not names_columns and len(wanted) != 1:
        raise InputError(f"its arguments must be among {', '.join(_COLUMNS)}, or one DataFrame of those")

    def of_rows(rows: np.ndarray, replicate: np.ndarray) -> float:
        taken = {
            name: replicate if name == "replicate" else columns[name][rows]
            for name in (wanted if names_columns else _COLUMNS)
        }
        return float(function(**taken) if names_columns else function(pd.DataFrame(taken)))

    count, starts = len(columns["replicate"]), run_starts(columns["replicate"])
    value = of_rows(np.arange(count), columns["replicate"].copy())
    if len(starts) < 2 or np.isnan(value):
        return [value, np.nan]
    sizes, generator, values = np.diff(starts, append=count), np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        rows, copy = generator.integers(len(starts), size=len(starts)), np.arange(len(starts))
        if len(starts) < count:  # a replicate's units go together
            copy = copy.repeat(sizes[rows])
            rows = np.arange(len(copy)) + (starts[rows] - sizes[rows].cumsum() + sizes[rows])[copy]
        values.append(of_rows(rows, copy))
    return [value, float(np.nanstd(values, ddof=1) * np.sqrt(len(starts) / (len(starts) - 1)))]
