"""Which of several fits of the same responses predicts best: by leave-one-out for posteriors, and otherwise by AIC."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from ...engines.importance import pareto_smooth
from ...errors import InputError
from ...io.arguments import FilePath
from ...io.wording import leading
from ..data.posing import CountData
from .record import Record

_MOST_PARETO_K, _FEW_DOUBTFUL = 0.7, 0.01
_ROWS_AT_ONCE = 256
_CLEAR_AIC = 4


class _Entry(NamedTuple):
    name: str
    record: Record
    data: CountData
    source: Any


def compare_counts(fits: Sequence[tuple[str, Any]]) -> pd.DataFrame:
    """From each fit's name and its folder or `CountFit`, a row for each with the best first."""
    entries = [_entry(name, fit) for name, fit in fits]
    _require_comparable(entries)
    table = pd.DataFrame(
        {"fit": each.name, "formula": each.record.request.formula, "family": each.data.short_family} for each in entries
    )
    table, verdict, notes = (_by_loo if entries[0].record.engine == "nuts" else _by_aic)(table, entries)
    notes += [
        f"{each.name} did not converge, so its row may be wrong." for each in entries if not each.record.converged
    ]
    table.attrs = {"verdict": verdict, "notes": notes}
    return table.reset_index(drop=True)


def _entry(name: str, fit: Any) -> _Entry:
    record = Record.read(fit) if isinstance(fit, str | os.PathLike) else fit.record
    return _Entry(name, record, record.posed(), fit)


def _require_comparable(entries: Sequence[_Entry]) -> None:
    first = entries[0]
    for other in entries:
        both = f"{first.name} and {other.name}"
        if other.data.outcome:
            raise InputError(f"{other.name} has an outcome. Compare fits of the counts alone.")
        if other.record.engine != first.record.engine:
            raise InputError(f"{both} were fitted by {first.record.engine} and {other.record.engine}. Use one engine.")
        if len(first.data.response) != len(other.data.response):
            raise InputError(
                f"{both} were fitted to {len(first.data.response):,} and {len(other.data.response):,} rows. A model "
                "of fewer rows would seem better: take the rows that either left out from the file, and fit both again."
            )
        if not all(
            np.array_equal(getattr(first.data, part), getattr(other.data, part)) for part in ("response", "trials")
        ):
            raise InputError(f"{both} were not fitted to the same responses in the same order, so neither is better.")
        if _measure(first.data) != _measure(other.data):
            raise InputError(f"{both} give a probability and a density, which cannot be compared. Use like families.")
        if first.record.engine == "reml" and not _have_one_fixed_part(first.data, other.data):
            raise InputError(f"{both} differ in their fixed effects, which REML cannot compare. Use --engine ml.")


def _measure(data: CountData) -> tuple[bool, bool]:
    """Whether all its responses have probabilities, and whether its zeros do."""
    return data.family.is_discrete, data.family.link.name != "identity" and not data.response.all()


def _have_one_fixed_part(one: CountData, other: CountData) -> bool:
    first, second = (each.covariates.design @ np.linalg.inv(each.covariates.to_coefficients) for each in (one, other))
    return first.shape == second.shape and np.allclose(np.sort(first), np.sort(second))


def _by_aic(table: pd.DataFrame, entries: Sequence[_Entry]) -> tuple[pd.DataFrame, str, list[str]]:
    table["log_likelihood"] = [each.record.log_likelihood for each in entries]
    table["parameters"] = [each.record.parameter_count for each in entries]
    table["aic"] = 2 * (table["parameters"] - table["log_likelihood"])
    table = table.assign(difference=table["aic"] - table["aic"].min()).sort_values("aic", kind="stable")
    (best, second), gap = table["fit"].tolist()[:2], table["difference"].iloc[1]
    clearly = "" if gap > _CLEAR_AIC else ", which is too little to choose by"
    return table, f"{best} predicts best: its AIC is {gap:.1f} below that of {second}{clearly}.", []


def _by_loo(table: pd.DataFrame, entries: Sequence[_Entry]) -> tuple[pd.DataFrame, str, list[str]]:
    pointwise, within, shapes = map(np.array, zip(*map(leave_one_out, map(_log_likelihood, entries)), strict=True))
    gaps, rows = pointwise - pointwise[pointwise.sum(1).argmax()], pointwise.shape[1]
    table = table.assign(
        elpd_loo=pointwise.sum(1),
        se=np.sqrt(rows * pointwise.var(1)),
        difference=gaps.sum(1),
        difference_se=np.sqrt(rows * gaps.var(1)),
        p_loo=(within - pointwise).sum(1),
        doubtful_rows=(shapes > _MOST_PARETO_K).sum(1),
    ).sort_values("elpd_loo", ascending=False, kind="stable")
    notes = [
        f"In {row.fit}, {row.doubtful_rows:,} of {rows:,} rows sway the fit too much to be left out by reweighting "
        f"(Pareto k over {_MOST_PARETO_K}), so its score is too high. Check the order by --engine ml."
        for row in table.itertuples()
        if row.doubtful_rows > _FEW_DOUBTFUL * rows
    ]
    return table, leading(table, "a new row"), notes


def _log_likelihood(entry: _Entry) -> np.ndarray:
    """(row, draw)"""
    if not isinstance(entry.source, str | os.PathLike):
        return np.concatenate(entry.source.posterior["log_likelihood"]["response"].to_numpy()).T
    path: FilePath = Path(entry.source, "posterior.nc")
    try:
        with xr.open_dataset(path, group="log_likelihood", engine="h5netcdf") as pointwise:
            return np.concatenate(pointwise["response"].to_numpy()).T
    except OSError, KeyError, ValueError:
        raise InputError(f"Cannot read the log likelihood in {path}: it is missing or damaged. Fit it again.") from None


def leave_one_out(log_likelihood: np.ndarray) -> tuple[np.ndarray, ...]:
    """From (row, draw): each row's log predictive density without it and with it, and its weights' Pareto k."""
    parts = []
    for start in range(0, len(log_likelihood), _ROWS_AT_ONCE):
        rows = log_likelihood[start : start + _ROWS_AT_ONCE].astype(float)
        weights, shapes = pareto_smooth(-rows)
        parts.append((logsumexp(rows, axis=1, b=weights), logsumexp(rows, axis=1, b=1 / rows.shape[1]), shapes))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
