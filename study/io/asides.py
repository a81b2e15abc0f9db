"""Rows that are about a table and not of it: units under the header, totals, and remarks at the end."""

import numpy as np
import pandas as pd

from .numbers import is_missing, looks_numeric

_UNITS, _SUMMARY = "the row holds units, not values", "the row is a total or a mean of the others"
_REMARK = "the row is a remark, with no values"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_STATISTICS = (*_TOTALS, "subtotal", "overall", "median", "sd", "min", "max")  # could be names, except among numbers
_MOST_EDGE_ROWS = 2
_MOST_SUBTOTALS = 0.1  # as a share of the rows: a commoner word is a factor's level
_ROWS_SAMPLED = 1000


def asides(table: pd.DataFrame) -> pd.Series:
    """The reason, for each such row, by its label in the index."""
    cells = table.set_axis(range(table.shape[1]), axis="columns")
    sample = _text(cells.iloc[:: max(1, len(cells) // _ROWS_SAMPLED)])
    numeric = np.array(
        [looks_numeric(texts).sum() > (~is_missing(texts)).sum() / 2 for _, texts in sample.items()], bool
    )
    reasons = pd.Series(None, table.index, dtype=str)
    labelled = _labelled(cells, numeric)
    reasons[labelled] = _SUMMARY
    if (~labelled).sum() > 3 and not labelled[-1] and _is_bare_total(cells[~labelled], numeric):
        reasons.iloc[-1] = _SUMMARY
    rows = range(len(cells))
    for edge, reason in ((rows[:_MOST_EDGE_ROWS], _UNITS), (rows[::-1][:_MOST_EDGE_ROWS], _REMARK)):
        for row in edge:
            if not labelled[row] and _is_only_words(cells, row, numeric):
                reasons.iloc[row] = reason
    return reasons.dropna()


def _text(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.astype(str).fillna("")


def _labelled(cells: pd.DataFrame, numeric: np.ndarray) -> np.ndarray:
    """Rows with a rare label such as "Mean" among numbers, or closing rows with one that no other row has."""
    found = np.zeros(len(cells), bool)
    for position, column in cells.select_dtypes(["object", "str"]).items():
        words = _STATISTICS if numeric[position] else _TOTALS
        forms = [form(word) + end for word in words for form in (str.lower, str.title, str.upper) for end in ("", ":")]
        labelled = column.isin(forms).to_numpy()
        closing = not labelled[:-_MOST_EDGE_ROWS].any() and column[labelled].is_unique
        if closing or (numeric[position] and labelled.mean() <= _MOST_SUBTOTALS):
            found |= labelled
    return found


def _is_only_words(cells: pd.DataFrame, row: int, numeric: np.ndarray) -> bool:
    """Unlike a real row with a slip in it, or a failed fit's, whose labels are complete or are other rows' too."""
    texts = _text(cells.iloc[[row]]).iloc[0]
    words = ~is_missing(texts).to_numpy()
    if not words.any():
        return len(texts) > 2 and bool(texts.isin(["-", "–"]).any())  # "no unit", where a failed fit has NA
    if looks_numeric(texts).any() or not numeric.any():
        return False
    if any((cells[position] == texts[position]).sum() > 1 for position in np.flatnonzero(words & ~numeric)):
        return False
    return bool(words[numeric].sum() > 1 or 2 * (texts == "").sum() >= len(texts) > 2 or not words[~numeric].any())


def _is_bare_total(cells: pd.DataFrame, numeric: np.ndarray) -> bool:
    """Whether the last row has no label, and each of its numbers is the sum or the mean of those above."""
    given = ~is_missing(_text(cells.tail(1)).iloc[0]).to_numpy()
    if not given.any() or given[0] or given[~numeric].any():
        return False
    values = _text(cells.loc[:, given]).apply(lambda texts: pd.to_numeric(texts.str.replace(",", "."), errors="coerce"))
    above, last = values.iloc[:-1], values.iloc[-1]
    return bool((np.isclose(last, above.sum(), 1e-3) | np.isclose(last, above.mean(), 1e-3)).all())
