"""Anyone's table of estimates, one row each, as a Source."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from study.errors import InputError, require_known
from study.io.asides import asides
from study.io.numbers import numbers
from study.io.roles import one_of
from study.io.tables import TableSource, folded, matching_columns, open_table
from study.store.layout import column_name
from study.store.records import STATUSES

from .blocks import BLOCK_ROWS, NUMBERS
from .source import Source

# Each role's usual names, folded.
ROLES = {
    "estimate": ("estimate", "est"),
    "truth": ("truth", "true", "truevalue"),
    "sd": ("sd", "se", "stderror", "stderr", "standarderror"),
    "lower": ("lower", "conflow", "cilower"),
    "upper": ("upper", "confhigh", "ciupper"),
    "p_value": ("pvalue", "pval"),
    "method": ("method", "estimator"),
    "quantity": ("quantity", "parameter", "term", "estimand"),
    "replicate": ("replicate", "replication", "rep", "dataset", "sim", "iteration"),
    "unit": ("unit",),
    "status": ("status", "converged"),
}
_FEWEST_ROWS_IN_A_SCENARIO = 10
_MOST_MISFIT = 1.3  # between a column of standard errors and the spread of the estimates, as a ratio
_MOST_ROWS_NAMED = 5
_NEVER_FACTORS = ("rhat", "ess", "statistic")
_STATUS_WORDS = {status: status for status in STATUSES} | {
    **dict.fromkeys(("true", "yes", "1", "1.0"), "ok"),
    **dict.fromkeys(("false", "no", "0", "0.0"), "unconverged"),
    **dict.fromkeys(("", "na"), "failed"),
}

type Truth = float | Mapping[str, float]


def read_tidy(source: TableSource, *, factors: Sequence[str] | None = None, **named: str | Truth | None) -> Source:
    """`named` gives the column of any of the `ROLES`. Other columns are the factors.

    `truth` may instead be a number, or a number for each quantity. `attrs["notes"]` says what was not read.
    """
    for role in named:
        require_known(role, ROLES, "option")
    named = {role: column for role, column in named.items() if column is not None}
    if isinstance(source, pd.DataFrame):
        name, notes = "table", []
        table = source.reset_index(drop=not any(source.index.names)).rename(columns=str)
        table.index += 1
    else:
        name = Path(source).name
        expected = [*map(str, named.values()), *(usual for names in ROLES.values() for usual in names)]
        results = ("estimate", "p_value")
        estimates = [name for role in results for name in ([str(named[role])] if role in named else ROLES[role])]
        table, _, unread = open_table(source, expected=expected, needed=[estimates])
        notes = list(unread)
    if table.empty:
        raise InputError(f"{name} has no rows.")
    if table.columns.has_duplicates:
        raise InputError(f"{name} has two columns named '{table.columns[table.columns.duplicated()][0]}'.")

    reasons = _asides(table, named.get("replicate"))
    notes += [f"Left out row {row}: {reason}." for row, reason in reasons.head(_MOST_ROWS_NAMED).items()]
    if len(reasons) > _MOST_ROWS_NAMED:
        notes.append(f"Left out {len(reasons) - _MOST_ROWS_NAMED:,} more such rows.")
    table = table.drop(reasons.index)

    truth = _given_truth(named.get("truth"), table)
    given = [_column(table, factor) for factor in ([factors] if isinstance(factors, str) else factors or ())]
    columns = _roles(table, {role: str(c) for role, c in named.items() if role != "truth" or truth is None}, given)
    rows = _rows(table, columns, truth)
    if factors is None:
        given = [column for column in table if column not in columns.values() and folded(column) not in _NEVER_FACTORS]
    cells, cell = _cells(table, given)
    if "unit" not in columns and "truth" in columns and _truth_marks_scenarios(rows, cell, "replicate" in columns):
        cells, cell = _cells(table, [*given, columns["truth"]])
    if factors is None:
        _require_replicated(rows, cell, cells, "replicate" in columns)
    rows = rows.assign(cell=cell)
    if "sd" not in named and folded(columns.get("sd")) == "sd" and "unit" not in columns:
        _require_standard_errors(rows, columns["sd"], given)
    if "truth" in columns:
        _require_whole_truth(rows)
    if "unit" not in columns and (repeated := rows.duplicated(["cell", "method", "quantity", "replicate"])).any():
        raise InputError(
            f"Row {repeated.idxmax()} repeats an earlier row's replicate, method, quantity and factors. Remove it, "
            "or name the column that tells them apart with --factors or --unit."
        )
    if isinstance(truth, float) and rows["quantity"].nunique() > 1:
        notes.append(f"Every quantity has the true value {truth:g}. For one each, give --truth QUANTITY=VALUE.")
    return _source(name, cells, rows, columns, notes)


def _asides(table: pd.DataFrame, replicate: object) -> pd.Series:
    """A method or quantity may be called "mean": a row with another row's replicate is an estimate."""
    reasons = asides(table)
    for column in table if len(reasons) else ():
        if folded(column) in (ROLES["replicate"] if replicate is None else [folded(replicate)]):
            usual = table[column].drop(reasons.index).dropna()
            reasons = reasons[~table.loc[reasons.index, column].isin(usual[usual != ""].unique())]
    return reasons


def _truth_marks_scenarios(rows: pd.DataFrame, cell: np.ndarray, numbered: bool) -> bool:
    """Whether the true value is a factor, as in a power study, and not something that each replicate draws."""
    rows, group = rows.assign(cell=cell), ["cell", "method", "quantity"]
    if numbered and rows.duplicated([*group, "replicate"]).any():
        return True
    rows = rows.dropna(subset="truth")
    without, scenarios = (len(rows.drop_duplicates(keys)) for keys in (group, [*group, "truth"]))
    runs = (rows.groupby(group, observed=True)["truth"].diff() != 0).sum()
    return without < scenarios <= len(rows) / _FEWEST_ROWS_IN_A_SCENARIO and (not numbered or runs == scenarios)


def _given_truth(truth: str | Truth | None, table: pd.DataFrame) -> Truth | None:
    """None where the true values are in a column."""
    if isinstance(truth, Mapping):
        values = {str(quantity): float(pd.to_numeric(str(value), errors="coerce")) for quantity, value in truth.items()}
        for quantity in truth:
            if not np.isfinite(values[str(quantity)]):
                raise InputError(f"The true value of {quantity} is '{truth[quantity]}', which is not a number.")
        return values
    if truth is None or truth in table.columns:
        return None
    value = float(pd.to_numeric(truth, errors="coerce"))
    return value if np.isfinite(value) else None


def _column(table: pd.DataFrame, name: str) -> str:
    found = matching_columns(table.columns, name)
    if len(found) != 1:
        require_known(name, table.columns, "column")
    return found[0]


def _roles(table: pd.DataFrame, named: dict[str, str], factors: list[str]) -> dict[str, str]:
    columns = {role: _column(table, name) for role, name in named.items()}
    for role, usual in ROLES.items():
        taken = [*columns.values(), *(factors if role != "truth" else ())]
        found = [column for column in table if folded(column) in usual and column not in taken]
        if role == "sd" and not all(_has_levels(table[column]) for column in found):
            # The SD of the simulated data is a common factor.
            found = [column for column in found if folded(column) != "sd" or not _has_levels(table[column])]
        if found and role not in columns:
            columns[role] = one_of(found, f"the {role}", f"--{role}")
    if "estimate" not in columns and ("p_value" not in columns or {"sd", "lower"} & columns.keys()):
        raise InputError(
            "Name the column of estimates with --estimate, or that of a test's p-values with --p-value. "
            f"The columns are: {', '.join(table.columns)}."
        )
    if ("lower" in columns) != ("upper" in columns):
        raise InputError("An interval needs both of its limits: name them with --lower and --upper.")
    return columns


def _has_levels(column: pd.Series) -> bool:
    return column.nunique() <= max(1, len(column) / _FEWEST_ROWS_IN_A_SCENARIO / 2)


def _require_whole_truth(rows: pd.DataFrame) -> None:
    has_some = rows.groupby(["cell", "method", "quantity"], observed=True)["truth"].transform("count") > 0
    if (lacking := has_some & rows["truth"].isna() & rows["estimate"].notna()).any():
        raise InputError(f"Row {lacking.idxmax()} has no true value, though others like it do. Fill the column down.")


def _require_standard_errors(rows: pd.DataFrame, column: str, factors: list[str]) -> None:
    """A column called sd that has a few round values, unlike the estimates' spread, may be a factor."""
    if not _has_levels(rows["sd"]):
        return
    errors = rows["estimate"] - rows["truth"].fillna(0)
    groups = errors.groupby([rows[key] for key in ("cell", "method", "quantity", "sd")], observed=True)
    spread = groups.std()[groups.count() >= _FEWEST_ROWS_IN_A_SCENARIO]
    ratio = (spread / spread.index.get_level_values("sd")).median()
    if ratio < 1 / _MOST_MISFIT or ratio > _MOST_MISFIT:
        raise InputError(
            f"Is '{column}' the standard error or a factor? It has few values, and the estimates' SD is {ratio:.2g} "
            f"times as large. Give --sd {column}, or --factors {shlex.join([*factors, column])}."
        )


def _rows(table: pd.DataFrame, columns: dict[str, str], truth: Truth | None) -> pd.DataFrame:
    rows = pd.DataFrame(
        {r: numbers(table, columns[r]) if r in columns else np.nan for r in (*NUMBERS, "p_value")}, table.index
    )
    for wrong, fault in ((rows["sd"] < 0, "a negative SD"), (rows["lower"] > rows["upper"], "lower above upper")):
        if wrong.any():
            raise InputError(f"Row {wrong.idxmax()} has {fault}. Check which columns hold the SD and the interval.")
    if (outside := (rows["p_value"] < 0) | (rows["p_value"] > 1)).any():
        raise InputError(f"Row {outside.idxmax()} has a p-value that is not from 0 to 1.")
    for role, default in (("method", "method"), ("quantity", columns.get("estimate", "test")), ("status", "ok")):
        codes, names = pd.factorize(_text(table[columns[role]]) if role in columns else pd.Series(default, table.index))
        rows[role] = pd.Categorical.from_codes(codes, names)
    if isinstance(truth, Mapping):
        for quantity, value in truth.items():
            require_known(quantity, rows["quantity"].cat.categories, "quantity")
            rows.loc[rows["quantity"] == quantity, "truth"] = value
    elif truth is not None:
        rows["truth"] = truth
    for role in ("method",) if "unit" in columns else ("method", "quantity"):  # units make some quantities commoner
        _require_one_spelling(rows[role])
    for word in rows["status"].cat.categories:
        require_known(word.casefold(), _STATUS_WORDS, f"{columns.get('status')} value")
        if word[:1].isdigit() and folded(columns["status"]) != "converged":
            raise InputError(
                f"Does 0 in '{columns['status']}' mean success, as from an optimiser, or false? "
                "Write ok, unconverged or failed, or name the column 'converged' if 1 means that it did."
            )
    rows["status"] = rows["status"].map(lambda word: _STATUS_WORDS[word.casefold()]).astype("category")
    if "replicate" in columns:
        return rows.assign(replicate=pd.factorize(table[columns["replicate"]], use_na_sentinel=False)[0])
    return rows.assign(replicate=np.arange(len(rows)))


def _require_one_spelling(names: pd.Series) -> None:
    """A spelling that is ten times rarer than another of the same name is a slip, and not another thing."""
    counts = names.value_counts()
    for usual in counts.index[counts > 10]:
        for rare in counts.index[10 * counts < counts[usual]]:
            if folded(rare) == folded(usual):
                raise InputError(f"Row {(names == rare).idxmax()} has {names.name} '{rare}' where most have '{usual}'.")


def _text(column: pd.Series) -> pd.Series:
    return column.astype(str).where(column.notna(), "")


def _cells(table: pd.DataFrame, factors: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct combinations of levels, sorted, and each row's position among them."""
    if not factors:
        return pd.DataFrame(index=[0]), np.zeros(len(table), int)
    levels = pd.DataFrame({column_name(name, ("method", "quantity")): _levels(table, name) for name in factors})
    cell = levels.groupby(list(levels), observed=True, dropna=False).ngroup().to_numpy()
    return levels.iloc[np.unique(cell, return_index=True)[1]].reset_index(drop=True), cell


def _levels(table: pd.DataFrame, factor: str) -> pd.Series:
    column = table[factor]
    if pd.api.types.is_numeric_dtype(column) and column.notna().all():
        return column
    try:
        values = numbers(table, factor)
    except InputError:
        return _text(column)
    if values.isna().any() or values.nunique() < column.nunique():
        return _text(column)
    return values.astype(int) if (values % 1 == 0).all() else values


def _require_replicated(rows: pd.DataFrame, cell: np.ndarray, cells: pd.DataFrame, numbered: bool) -> None:
    """A column of run times or seeds, taken for a factor, would put each estimate in a cell of its own."""
    n_groups = rows.groupby([cell, "method", "quantity"], observed=True).ngroups
    single_replicate = numbered and rows["replicate"].max() == 0
    if len(cells.columns) and 2 * n_groups > len(rows) and not single_replicate:
        raise InputError(
            f"With the other columns as factors ({', '.join(cells.columns)}), most cells hold one estimate. "
            "Name the factors with --factors (nothing after it, if there are none), and the data set's number "
            "with --replicate."
        )


def _source(name: str, cells: pd.DataFrame, rows: pd.DataFrame, columns: dict[str, str], notes: list[str]) -> Source:
    rows = rows.sort_values(["cell", "replicate"], kind="stable")
    bounds = np.searchsorted(rows["cell"], np.arange(len(cells) + 1))

    def frames(cell: int) -> list[pd.DataFrame]:
        own = rows.iloc[bounds[cell] : bounds[cell + 1]]
        replicate = own["replicate"].to_numpy()
        starts = np.unique(np.searchsorted(replicate, replicate[::BLOCK_ROWS]))
        return [own.iloc[start:stop] for start, stop in zip(starts, [*starts[1:], len(own)], strict=True)]

    methods, quantities = (rows[role].cat.categories.tolist() for role in ("method", "quantity"))
    attrs = {"paired": "replicate" in columns, "columns": columns} | ({"notes": notes} if notes else {})
    return Source(name, cells, methods, quantities, frames, attrs=attrs)
