"""Correct published effect sizes from a mean count and its SD, as in Pick et al.'s literature review."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, StudyWarning, require_known
from ...io.asides import asides
from ...io.numbers import numbers
from ...io.tables import TableSource, find_column, matching_columns, open_table
from ..scales import biological_share, squared_cv_from_moments

_RANGES = {
    "mean": (1e-9, 1e12),
    "sd": (0, 1e12),
    "exposure": (1e-9, 1e12),
    "refractory": (0, 0.99),
    "r2": (0, 1),
    "repeatability": (0, 1),
    "correlation": (-1, 1),
}
_POWERS_OF_SHARE = {"r2": 1, "repeatability": 1, "correlation": 0.5}


def fit_summaries(table: TableSource | None = None, **values: Any) -> pd.DataFrame:
    """Expected CV, the biological share of variance, and effect sizes on the expected scale.

    Each input is a column of `table`, or a keyword with a number or a list:

    mean, sd: of the counts.
    exposure: if those are of a rate, the length of an observation in the rate's unit of time.
    refractory: the commonest interval between events as a share of the mean one; by default 0, a Poisson process.
    r2, repeatability, correlation: effect sizes from an analysis that ignored stochastic error.

    For a table, the result's `attrs["reading"]` says which column was taken for what.
    """
    rows, headers = _inputs(table, {name: value for name, value in values.items() if value is not None})
    exposure, shape = rows.get("exposure", 1), 1 / (1 - rows.get("refractory", 0))
    mean = rows["mean"] * exposure
    squared_cv = squared_cv_from_moments(mean, (rows["sd"] * exposure) ** 2, shape)
    rows["expected_cv"] = np.sqrt(squared_cv.clip(lower=0))
    rows["biological_share"] = share = biological_share(mean, rows["expected_cv"], shape)
    rows["note"] = ""
    for name, power in _POWERS_OF_SHARE.items():
        if name in rows:
            rows[f"{name}_expected"] = corrected = rows[name] / share.where(share > 0) ** power
            rows.loc[corrected.abs() > 1, "note"] = "above 1: sampling error, or less stochastic error than assumed"
    rows.loc[squared_cv <= 0, "note"] = "no more variance than stochastic error alone would give"
    rows.loc[squared_cv.isna(), "note"] = "an input is missing"
    rows = rows[[*rows.columns.drop("note"), "note"]].reset_index(drop=True)
    if headers:
        rows.attrs["reading"] = f"Read {', '.join(f'{name} from {header!r}' for name, header in headers.items())}."
    return rows


def _studies(source: TableSource) -> pd.DataFrame:
    rows, _, notes = open_table(source, expected=_RANGES, needed=[["mean"], ["sd"]])
    reasons = asides(rows)
    for note in (*notes, *(f"Left out row {row}: {reason}." for row, reason in reasons.items())):
        warnings.warn(note, StudyWarning, stacklevel=4)
    return rows.drop(reasons.index)


def _inputs(table: TableSource | None, given: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, str]]:
    for name in given:
        require_known(name, _RANGES, "input")
    if table is None and not {"mean", "sd"} <= set(given):
        raise InputError("Give the counts' --mean and --sd, or a table with those columns.")
    rows = pd.DataFrame(index=range(1, 1 + max(map(np.size, given.values())))) if table is None else _studies(table)
    headers = {}
    for name, (least, most) in _RANGES.items():
        in_table = bool(matching_columns(rows.columns, name))
        if name in given:
            if in_table or np.size(given[name]) not in (1, len(rows)):
                raise InputError(f"Give {name} once: as a column, as one number, or as a list of {len(rows)}.")
            rows[name] = np.resize(given[name], len(rows))
        elif in_table or name in ("mean", "sd"):
            headers[name] = find_column(rows, name)
            rows = rows.rename(columns={headers[name]: name})
        else:
            continue
        rows[name] = numbers(rows, name)
        if (outside := (rows[name] < least) | (rows[name] > most)).any():
            row = outside.idxmax()
            raise InputError(f"Row {row}: {name} is {rows.at[row, name]:g}, which is not from {least:g} to {most:g}.")
    return rows, headers
