"""Rows that the file itself says are not to be used."""

from collections.abc import Iterator

import pandas as pd

from .columns import Columns
from .formats import ALIASES

_TRUE, _FALSE = ("true", "t", "1", "1.0", "yes"), ("false", "f", "0", "0.0", "no")


def marked_rows(columns: Columns) -> Iterator[tuple[pd.Series, str]]:
    """Which rows, and why."""
    table, visible = columns.table, columns.words("visible")
    if "visible" in columns.taken:
        yield visible.isin(_FALSE), "marked as not visible"
    # Movebank has three such marks, of which any counts unless the owner has overruled it.
    marks = [columns.named["outlier"]] if "outlier" in columns.named else columns.called(ALIASES["outlier"][0])
    if any(marks):
        columns.taken["outlier"] = " + ".join(marks)
        marked = table[marks].apply(lambda mark: mark.str.casefold().isin(_TRUE)).any(axis="columns")
        yield marked & ~columns.words("valid").isin(_TRUE), "marked as an outlier"
    if columns.maker.unusable:
        name, pattern, reason = columns.maker.unusable
        for column in columns.called((name,)):
            yield table[columns.unique(column)].str.match(pattern, case=False), reason
