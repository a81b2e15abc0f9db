"""Rows that are about a table and not of it: units under the header, a second header, totals and closing remarks."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from ..errors import InputError
from .numbers import is_missing, looks_numeric
from .tables import folded

UNITS, HEADER = "the row holds units, not values", "the row repeats the header"
_SUMMARY, _REMARK = "the row is a total or a mean of the others", "the row is a remark, with no values"
_SUMS = ("total", "totals", "subtotal", "sum", "summe", "ergebnis", "gesamtergebnis", "somme", "totale", "totaal")
_GRAND = ("grand total", "grand average", "grand count", "total général", "total general")
_TOTALS = (*_SUMS, "mean", "average")
_STATISTICS = (*_TOTALS, "overall", "median", "sd", "min", "max")  # could be names, except among numbers
_MOST_EDGE_ROWS = 2
_MOST_SUBTOTALS = 0.1  # as a share of the rows: a commoner word is a factor's level
_ROWS_SAMPLED = 1000


def asides(table: pd.DataFrame) -> pd.Series:
    """The reason, for each such row, by its label in the index."""
    cells = table.set_axis(range(table.shape[1]), axis="columns")
    numeric = _numeric(cells.iloc[:: max(1, len(cells) // _ROWS_SAMPLED)])
    reasons = pd.Series(None, table.index, dtype=str)
    labelled = _labelled(cells, numeric) | _subtotals(cells, numeric)
    reasons[labelled] = _SUMMARY
    if (~labelled).sum() > 3 and not labelled[-1] and _is_bare_total(cells[~labelled], numeric):
        reasons.iloc[-1] = _SUMMARY
    for row in range(len(cells))[-_MOST_EDGE_ROWS:]:
        if not labelled[row] and _is_only_words(cells, row, numeric):
            reasons.iloc[row] = _REMARK
    reasons.iloc[_unit_rows(cells, numeric)] = UNITS
    reasons.iloc[_repeated_headers(table)] = HEADER
    return reasons.dropna()


def headings(table: pd.DataFrame) -> pd.Series:
    """As `asides`, but only the rows of units and of names, which are quick to find in a long table."""
    top = table.head(_ROWS_SAMPLED // 20).set_axis(range(table.shape[1]), axis="columns")
    reasons = dict.fromkeys(_unit_rows(top, _numeric(top)), UNITS) | dict.fromkeys(_repeated_headers(table), HEADER)
    return pd.Series(list(reasons.values()), table.index[list(reasons)], dtype=str)


def _text(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.astype(str).fillna("")


def _numeric(sample: pd.DataFrame) -> np.ndarray:
    columns = _text(sample).items()
    return np.array([looks_numeric(texts).sum() > (~is_missing(texts)).sum() / 2 for _, texts in columns], bool)


def _spellings(words: tuple[str, ...]) -> list[str]:
    forms = (str, str.lower, str.capitalize, str.title, str.upper)
    return [form(word) + end for word in words for form in forms for end in ("", ":")]


def _unit_rows(cells: pd.DataFrame, numeric: np.ndarray) -> list[int]:
    return [row for row in range(len(cells))[:_MOST_EDGE_ROWS] if _is_only_words(cells, row, numeric)]


def _repeated_headers(table: pd.DataFrame) -> list[int]:
    """Where files were joined end to end. A header in another order is refused."""
    names = [folded(name) for name in table.columns]
    first = table.iloc[:, :2].select_dtypes(["object", "str"])
    rows = np.flatnonzero(first.isin(_spellings(tuple(map(str, table.columns)))).any(axis="columns"))
    found = []
    for row, cells in zip(rows, table.iloc[rows].to_numpy(object), strict=True):
        own = [folded(cell) for cell in cells]
        if 2 * len(set(own).intersection(names) - {""}) > max(2, len(names)):
            if own != names:
                raise InputError(
                    f"Row {table.index[row]} is a second header, which differs from the first. Give the rows below "
                    "it the same columns, in the same order, as those above."
                )
            found.append(int(row))
    return found


def _subtotals(cells: pd.DataFrame, numeric: np.ndarray) -> np.ndarray:
    """Rows such as "001 Total" that close a group. That may be a level, so it must be the only one or add up."""
    found = np.zeros(len(cells), bool)
    values = cache(lambda: _values(cells.loc[:, numeric]).to_numpy(float))
    text = cache(lambda: _text(cells).to_numpy(object))
    for _, column in cells.select_dtypes(["object", "str"]).items():
        texts = column.astype(str).fillna("")
        bare = np.flatnonzero(texts.isin(_spellings(_SUMS)))
        for start, row in zip([0, *(bare + 1)], bare, strict=False):
            found[row] |= row - start > 1 and _adds_up(values, np.arange(start, row), row)
        counts = texts[texts.str.contains(" ", regex=False)].value_counts()
        levels = set(texts.unique()) if len(counts) else set()
        closing = {}
        for label, count in counts.items():
            for group, word in (label.rsplit(" ", 1), label.split(" ", 1)[::-1]):
                known = word.casefold().rstrip(":") in (*_STATISTICS, "count")
                if known or group in levels:
                    closing[label] = group, known, count == 1
                    break
        for row in np.flatnonzero(texts.isin(closing)) if closing else ():
            group, known, single = closing[texts.iloc[row]]
            members = _run_above(text(), row, group)
            if len(members):
                found[row] |= (known and single) or ((known or len(members) > 1) and _adds_up(values, members, row))
    return found


def _run_above(cells: np.ndarray, row: np.intp, group: str) -> np.ndarray:
    """The rows just above that hold this label in any column. A lesser subtotal, with its blanks, is passed over."""
    members, missed = [], 0
    for above in range(row - 1, -1, -1):
        if group in cells[above]:
            members.append(above)
            missed = 0
        elif (missed := missed + 1) > 1 or "" not in cells[above]:
            break
    return np.array(members, int)


def _values(cells: pd.DataFrame) -> pd.DataFrame:
    return _text(cells).apply(lambda texts: pd.to_numeric(texts.str.replace(",", "."), errors="coerce"))


def _adds_up(values: Callable[[], np.ndarray], group: np.ndarray, row: np.intp) -> bool:
    total = values()[row]
    given = np.isfinite(total)
    return bool(
        total[given].any() and (abs(np.nansum(values()[group], axis=0) - total) <= 1e-3 * abs(total))[given].all()
    )


def _labelled(cells: pd.DataFrame, numeric: np.ndarray) -> np.ndarray:
    """Rows with a rare label such as "Mean" among numbers, or closing rows with one that no other row has."""
    found = np.zeros(len(cells), bool)
    for position, column in cells.select_dtypes(["object", "str"]).items():
        labelled = column.isin(_spellings(_STATISTICS if numeric[position] else _TOTALS)).to_numpy()
        closing = not labelled[:-_MOST_EDGE_ROWS].any() and column[labelled].is_unique
        if closing or (numeric[position] and labelled.mean() <= _MOST_SUBTOTALS):
            found |= labelled
        found[-_MOST_EDGE_ROWS:] |= column.tail(_MOST_EDGE_ROWS).isin(_spellings(_GRAND)).to_numpy()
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
    values = _values(cells.loc[:, given])
    above, last = values.iloc[:-1], values.iloc[-1]
    return bool((np.isclose(last, above.sum(), 1e-3) | np.isclose(last, above.mean(), 1e-3)).all())
