"""Rows that the file itself says are not to be used."""

import re
from collections.abc import Iterator

import pandas as pd

from ...errors import InputError
from ...io.numbers import MISSING
from .columns import Columns, words_of
from .formats import ALIASES

# As R, Python and spreadsheets in the larger European languages write them.
_TRUE = ("true", "t", "1", "1.0", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "vero", "si", "sí", "waar")
_FALSE = ("false", "f", "0", "0.0", "no", "n", "falsch", "nein", "faux", "non", "falso", "nee", "onwaar")
_TICKS = {"outlier": ("x", "outlier"), "valid": ("x",)}  # a tick for visible would give the blanks a meaning
_LIKE_A_MARK = {
    "outlier": r"outliers?|\b(bad|invalid|excluded?|removed?|drop|omit)\b",
    "visible": r"^(is )?(valid|keep|good|use|included?)( fix)?$",
}


def marked_rows(columns: Columns) -> Iterator[tuple[pd.Series, str]]:
    """Which rows, and why."""

    def marked(role: str, meaning: bool) -> pd.Series:
        """Movebank has three marks of outliers, of which any counts."""
        names = [columns.named[role]] if role in columns.named else columns.called(ALIASES[role][0])
        rows = pd.Series(False, columns.table.index)
        for name in filter(None, names):
            rows |= _says(columns.table[columns.unique(name)], role, meaning)
            columns.taken[role] = " + ".join(names)
        return rows

    yield marked("visible", False), "marked as not visible"
    if (outliers := marked("outlier", True)).any():
        yield outliers & ~marked("valid", True), "marked as an outlier"
    _note_unused(columns)
    if columns.maker.unusable:
        name, pattern, reason = columns.maker.unusable
        for column in columns.called((name,)):
            yield columns.table[columns.unique(column)].str.match(pattern, case=False), reason


def _says(texts: pd.Series, role: str, meaning: bool) -> pd.Series:
    true = (*_TRUE, *_TICKS.get(role, ()))
    distinct = texts.unique()
    if unknown := [text for text in distinct if text.casefold() not in (*true, *_FALSE, *MISSING)]:
        raise InputError(
            f"'{texts.name}' is '{unknown[0]}' in row {(texts == unknown[0]).idxmax()}, which is neither true nor "
            f"false. Write one of those or, if the column does not mark rows, give --column {role}="
        )
    return texts.isin([text for text in distinct if text.casefold() in (true if meaning else _FALSE)])


def _note_unused(columns: Columns) -> None:
    for role, pattern in _LIKE_A_MARK.items():
        for name in columns.table.columns.unique() if role not in columns.named else ():
            spoken = " ".join(words_of(name))
            if re.search(pattern, spoken, re.IGNORECASE) and name not in " + ".join(columns.taken.values()).split(
                " + "
            ):
                values = {text.casefold() for text in pd.unique(columns.table[[name]].to_numpy().ravel())} - MISSING
                if values - set(_FALSE if role == "outlier" else _TRUE):
                    kind = "the rows to leave out" if role == "outlier" else "the rows to keep"
                    columns.notes.append(
                        f"'{name}' is not used. If it is true for {kind}, give --column {role}={name!r}."
                    )
