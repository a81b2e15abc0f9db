"""The further columns that a formula names, which go along with the fixes."""

from collections.abc import Iterable, Mapping

import pandas as pd

from ...errors import InputError, require_known
from ...io.tables import TableSource, find_column, matching_columns
from ...mixed.formula.collation import in_rs_order
from ...mixed.formula.columns import read_variable

MARK = "~"
"""Before a covariate's name, it keeps a user's `x` or `error` apart from the reader's own."""
SOLAR_TIME = "solar_time"

type Wanted = Mapping[str, bool]
"""For each name, whether it is a category whatever it holds."""


def read_covariates(
    source: TableSource, text: pd.DataFrame, wanted: Wanted, rows: pd.Index | None = None
) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """Those that this table has, in some `rows` or in all; the header of each; and notes."""
    headers = {name: find_column(text, name) for name in wanted if matching_columns(text.columns, name)}
    text = text.loc[rows] if headers and rows is not None else text
    table, notes = pd.DataFrame(index=text.index), []
    for name, header in headers.items():
        table[MARK + name], remarks = read_variable(source, text, header, name, is_label=wanted[name])
        notes += remarks
    return table, headers, notes


def covariate_columns(fixes: pd.DataFrame) -> list[str]:
    return [name for name in fixes.columns if name.startswith(MARK)]


def in_one_kind(fixes: pd.DataFrame, wanted: Wanted, headers: Iterable[str]) -> pd.DataFrame:
    """Each covariate as numbers or as categories, where the fixes come from several files."""
    for name in wanted:
        if (column := MARK + name) not in fixes:
            require_known(name, dict.fromkeys([*headers, SOLAR_TIME]), "covariate")
        values = fixes[column].infer_objects()
        if not isinstance(values.dtype, pd.CategoricalDtype) and values.dtype != float:
            distinct = values.dropna().unique()
            if not all(isinstance(value, str) for value in distinct):
                raise InputError(
                    f"{name} holds numbers in one file and text in another. For categories, write factor({name})."
                )
            values = values.astype(pd.CategoricalDtype(in_rs_order(pd.Series(distinct, dtype=str))))
        fixes = fixes.assign(**{column: values})
    return fixes
