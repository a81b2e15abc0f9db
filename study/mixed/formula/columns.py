"""A column of a user's table as a formula's variable: numbers or categories, by what it holds."""

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import is_missing, looks_numeric, numbers
from ...io.tables import TableSource
from .labels import as_categories, refuse_quantities

_CODES = (-9, -99, -99.9, -999, -999.9, -9999, -99999, -999999, 999, 999.9, 9999, 99999, 999999)
_FAR = 3  # times the range of the other values


def read_variable(
    source: TableSource,
    text: pd.DataFrame,
    header: str,
    name: str,
    *,
    is_number: bool = False,
    is_label: bool = False,
    is_id: bool = False,
) -> tuple[pd.Series, list[str]]:
    """The values of the column `header` in the `text` of a source, and notes that call it by `name`."""
    order = _declared_levels(source, header)
    if is_number or (not is_label and not order and _holds_numbers(text, header)):
        try:
            values = numbers(text, header).rename(name)
        except InputError as error:
            advice = "" if is_number else f" Leave a missing value blank; for categories, write factor({name})."
            raise InputError(f"{error}{advice}") from None
        refuse_values(values, np.isinf(values), "Only finite numbers can be fitted.")
        return values, _check_codes(values)
    categories, remarks = as_categories(text, header, order, is_id=is_id)
    if not is_label and not order:
        refuse_quantities(name, categories.categories)
    return pd.Series(categories, text.index, name=name), [f"{name} {remark}" for remark in remarks]


def refuse_values(values: pd.Series, wrong: pd.Series, advice: str) -> None:
    """Stop at the first wrong value of a column."""
    if wrong.any():
        row = wrong.idxmax()
        raise InputError(f"Row {row}: {values.name} is {values[row]:.10g}. {advice}")


def _check_codes(values: pd.Series) -> list[str]:
    """Nines that lie far from the other values stand for a missing one. Only a positive number may well be real."""
    coded = values.isin(_CODES)
    least, most = values[~coded].min(), values[~coded].max()
    reach = _FAR * (most - least)
    below = (values < least - reach) | ((values <= -99) & (least >= 0))
    refuse_values(values, coded & below, "That looks like a code for a missing value: leave such cells blank.")
    if not (above := coded & (values > most + reach)).any():
        return []
    return [
        f"{values.name} is {values[above].iloc[0]:g} in row {above.idxmax()}, far above its other values, and is "
        "fitted. If that is a code for a missing value, leave such cells blank."
    ]


def _declared_levels(source: TableSource, header: str) -> list[str]:
    """The levels of a DataFrame's categorical column, whose order sets the reference level."""
    if isinstance(source, pd.DataFrame) and header in source and isinstance(source[header].dtype, pd.CategoricalDtype):
        return [str(level).strip() for level in source[header].cat.categories]
    return []


def _holds_numbers(text: pd.DataFrame, header: str) -> bool:
    """Most of it: a word among numbers is then refused by its row, and does not make them categories."""
    given = text[header][~is_missing(text[header])]
    is_number = looks_numeric(given)
    return given.empty or max(is_number.mean(), is_number[~given.duplicated()].mean()) > 0.5
