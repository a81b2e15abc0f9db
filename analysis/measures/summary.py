"""`study.table` and `study.compare`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from study.errors import InputError, require_known
from study.io.arguments import FilePath
from study.io.tables import TableSource
from study.store.layout import column_name

from . import paired, performance
from .own import OwnMeasures
from .rules import Rules
from .source import Source
from .tidy import read_tidy
from .wide import widened

if TYPE_CHECKING:
    import xarray as xr

type SourceLike = TableSource | xr.Dataset
"""The path of a store, what `study.run` returned, or a tidy table."""


def table(source: SourceLike, *, wide: bool = False, **options: Any) -> pd.DataFrame:
    """Performance measures, each with its Monte Carlo SE: a row for each cell, method and quantity.

    A calibration study gives tests of uniformity instead.

    source: a store's path, what `study.run` or `study.load` returned, or a tidy table (DataFrame, CSV, xlsx).
    include_unconverged: whether fits that did not converge count (default True). Failed fits never do.
    where: the levels to keep, such as `{"mean_events": [2, 5], "method": "glmm"}`.
    alpha: of the tests; by default 1 minus the intervals' level.
    nulls: a dict of the values that quantities are tested against, where the study does not give them.
    measures: your own, as `{"name": function}`. A function's arguments name columns: truth, estimate, sd, lower, upper
        or p_value. One that has a single argument of another name gets a DataFrame of those.
    wide: give the methods as columns, such as `bias[glmm]`.
    level: of a tidy table's intervals (default 0.95).
    p_value, estimate, truth, sd, lower, upper, method, quantity, replicate, unit, status: a tidy table's columns,
        where they have other names. `truth` may be a number, or a dict with one for each quantity.
    factors: a tidy table's factors (default: all its other columns).
    """
    opened = open_source(source, **options)
    rows = with_factors(opened, measured(opened), opened.cells.columns)
    return widened(rows) if wide else rows


def compare(source: SourceLike, reference: str | None = None, **options: Any) -> pd.DataFrame:
    """Each method minus the `reference`, paired by data set, with Monte Carlo SEs. Other options as for `table`.

    The default reference is the first method that estimates the quantity.
    """
    opened = open_source(source, **options)
    return with_factors(opened, compared(opened, reference), opened.cells.columns)


def open_source(
    source: SourceLike,
    *,
    include_unconverged: bool = True,
    where: Mapping[str, Any] | None = None,
    alpha: float | None = None,
    level: float | None = None,
    nulls: Mapping[str, float] | float | None = None,
    measures: OwnMeasures | None = None,
    **columns: Any,
) -> Source:
    if isinstance(source, str | os.PathLike) and not Path(source).exists():
        raise InputError(f"There is no store or table at {source}.")
    if isinstance(source, pd.DataFrame) or (isinstance(source, str | os.PathLike) and not Path(source).is_dir()):
        opened = read_tidy(source, **columns)
    elif named := [name for name, column in columns.items() if column is not None]:
        raise InputError(f"'{named[0]}' is not an option for a store: only a tidy table's columns need naming.")
    else:
        opened = _open_results(source)
    is_store = "fingerprints" in opened.attrs
    rules = opened.rules.changed(opened.quantities, alpha=alpha, level=level, nulls=nulls, is_store=is_store)
    rules = replace(rules, include_unconverged=include_unconverged)
    return replace(opened.select(where or {}), rules=rules, own_measures=checked_measures(measures or {}))


def checked_measures(measures: OwnMeasures) -> OwnMeasures:
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise InputError('Your own measures are a dict from a name to a function, as in measures={"worst": worst}.')
    if taken := [name for name in measures if name in (*performance.COLUMNS, "cell")]:
        raise InputError(f"There is a column called {taken[0]} already. Give your measure another name.")
    return measures


def _open_results(source: FilePath | xr.Dataset) -> Source:
    from study.store.reading import Store  # Zarr is slow to import, and a table does not need it

    if isinstance(source, str | os.PathLike):
        return Source.of_store(Store.open(source))
    if "factors" not in getattr(source, "attrs", ()):
        raise InputError(f"Give a store, what study.run returned, or a tidy table, not a {type(source).__name__}.")
    from study.store.dataset import (
        as_rows,
        store_behind,  # it loads Dask, which the holder of a Dataset already has
    )

    if store := store_behind(source):
        return Source.of_store(store)
    rows = read_tidy(as_rows(source), factors=source.attrs["factors"], sd="sd")
    return replace(rows, name="results", attrs=source.attrs, rules=Rules.of_store(source.attrs))


def measured(source: Source) -> pd.DataFrame:
    """The table of measures, with `cell` numbers in place of the factors."""
    if not source.is_calibration:
        parts = (performance.measure(cell_set, source.own_measures) for cell_set in source.cell_sets())
        columns = (*performance.COLUMNS, "is_tested", *performance.with_mcse(source.own_measures))
        return performance.only_where_tested(_joined(parts, columns))
    from . import calibration  # scipy.stats is slow to import

    ranks = _joined(map(calibration.measure_ranks, source.cell_sets()), (*calibration.COLUMNS, *calibration.ECDF))
    return calibration.with_verdicts(ranks)


def compared(source: Source, reference: str | None) -> pd.DataFrame:
    """The table of paired comparisons, with `cell` numbers in place of the factors."""
    if obstacle := obstacle_to_comparing(source):
        raise InputError(obstacle)
    if reference is not None:
        require_known(reference, source.methods, "method")
    return _joined((paired.compare_methods(cell_set, reference) for cell_set in source.cell_sets()), paired.COLUMNS)


def obstacle_to_comparing(source: Source) -> str | None:
    if source.is_calibration:
        return "A calibration study holds ranks, not estimates: there is nothing to compare."
    if len(source.methods) < 2:
        return "A comparison needs two methods. In a tidy table, name their column with --method."
    if not source.attrs.get("paired", True):
        return "A paired comparison needs the column that numbers the data sets: name it with --replicate."
    return None


def with_factors(source: Source, rows: pd.DataFrame, factors: Iterable[str]) -> pd.DataFrame:
    """Put the levels of `factors` in place of the cell numbers. A factor named like a measure gets a prefix."""
    shown = rows.loc[:, ~rows.columns.str.match(r"cell$|ecdf_")].reset_index(drop=True)
    levels = source.cells.loc[rows["cell"], list(factors)].reset_index(drop=True)
    return levels.rename(columns=lambda name: column_name(name, shown)).join(shown)


def _joined(parts: Iterable[pd.DataFrame], columns: Iterable[str]) -> pd.DataFrame:
    filled = [part for part in parts if len(part)]
    if not filled:
        return pd.DataFrame(columns=["cell", *columns])
    return pd.concat(filled).sort_values("cell", kind="stable", ignore_index=True)


def remarks(source: Source, rows: pd.DataFrame, *, brackets: bool = True) -> list[str]:
    """What a reader of this table needs to be told."""
    if rows.empty:
        return ["There are no estimates to show."]
    if source.is_calibration:
        failing = (rows["verdict"] == "fail").sum()
        scopes = source.attrs.get("calibration", {})
        return [
            f"{failing:,} of {rows['p_value'].count():,} tests of uniformity fail, at 5% for them all together.",
            *(f"For {method}, {scope}." for method, scope in scopes.items() if method in source.methods),
        ]
    notes = list(source.attrs.get("notes", []))
    if roles := ", ".join(f"{role} from '{column}'" for role, column in source.attrs.get("columns", {}).items()):
        notes.append(f"Read {roles}. Factors: {', '.join(source.cells.columns) or 'none'}.")
        if "n_intervals" in rows and rows["n_intervals"].any():
            notes[-1] += f" Intervals are taken to be {100 * source.rules.asked.level:g}% (--level)."
    if brackets:
        notes.append("Monte Carlo standard errors are in brackets.")
    if not source.include_unconverged:
        notes.append("Fits that did not converge are left out.")
    if "truth" in rows and (untrue := sorted(set(rows["quantity"]) - set(rows.dropna(subset="truth")["quantity"]))):
        remedy = " Give it with --truth." if source.store is None else ""
        notes.append(
            f"There is no true value for {', '.join(untrue[:8])}, and so no bias, coverage or type I error.{remedy}"
        )
    if "n_tests" in rows:
        notes += _remarks_on_tests(source, rows)
    if "n_replicates" in rows and (rows["n_replicates"] == 1).any():
        notes.append("A Monte Carlo standard error needs at least two replicates.")
    return notes


def _remarks_on_tests(source: Source, rows: pd.DataFrame) -> list[str]:
    rules, rates, notes = source.rules, rows["type_i_error"].astype(float), []
    if rows["n_tests"].any():
        notes.append(f"Tests are at alpha = {rules.alpha:g}.")
    if rates.count():
        notes[-1] += " Where the truth is the null, the rate of rejection is the type I error."
    binomial = np.sqrt(rules.alpha * (1 - rules.alpha) / rows["n_tests"].astype(float).clip(lower=1))
    # Beyond what chance would give anywhere in the table.
    margin = -ndtri(0.025 / max(rates.count(), 1)) * np.fmax(binomial, rows["type_i_error_mcse"].astype(float))
    for (method, quantity), own in rates[rates > rules.alpha + margin].groupby([rows["method"], rows["quantity"]]):
        notes.append(f"{method} rejects a true null for {quantity} too often, at up to {own.max():.3g}.")
    if moved := [name for name in source.quantities if rules.asked.null(name) != rules.when_fitted.null(name)]:
        notes.append(f"The p-values of {_some(moved)} were for another null, and are set aside: see Study(nulls=...).")
    untested = rows[(rows["n_intervals"] > 0) & (rows["n_tests"] == 0)]
    if len(untested) and rules.intervals_can_test:
        notes.append(f"There is no power for {_some(untested['quantity'])} until its null is given: --null NAME=VALUE.")
    elif len(untested):
        lacking = _some(untested["quantity"].astype(str) + " by " + untested["method"].astype(str))
        notes.append(f"There is no power for {lacking}: at this alpha, that needs a p-value.")
    return notes


def _some(names: Iterable[str]) -> str:
    return ", ".join(list(dict.fromkeys(names))[:8])
