"""From a user's table to the complete, typed rows that a formula needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.asides import asides
from ...io.numbers import is_missing
from ...io.tables import TableSource, find_column, open_table
from ...io.wording import counted
from ...mixed.formula.columns import read_variable, refuse_values

MOST_ROWS = 200_000


@dataclass
class UsableRows:
    """Columns under the names that the user gave: floats, or categories. The index is the spreadsheet's row number."""

    table: pd.DataFrame
    reasons: pd.Series = field(default_factory=lambda: pd.Series(dtype=str))
    """Why each row that was left out was."""
    notes: list[str] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    """The table's own name for each column."""
    whole: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The table as it was read, before any incomplete row was left out."""
    durations: set[str] = field(default_factory=set)
    """The columns that were written as times, and are now in hours."""

    def leave_out(self, unusable: pd.Series | np.ndarray, reason: str) -> None:
        unusable = np.asarray(unusable)
        self.reasons = pd.concat([self.reasons, pd.Series(reason, self.table.index[unusable], dtype=str)]).sort_index()
        self.table = self.table[~unusable]
        if self.table.empty:
            raise InputError(f"No complete row is left: {self.summary()}.")
        labels = self.table.select_dtypes("category")
        self.table = self.table.assign(**{name: labels[name].cat.remove_unused_categories() for name in labels})

    def leave_out_incomplete(self, columns: Sequence[str]) -> None:
        for name in columns:
            self.leave_out(self.table[name].isna(), f"{name} is missing")

    def summary(self) -> str:
        return "; ".join(f"{count:,} where {reason}" for reason, count in self.reasons.value_counts().items())

    def reading(self) -> str:
        """Which column was taken for what."""
        levels = self.table.select_dtypes("category").nunique()
        return "Read {}.".format(
            ", ".join(
                f"{name} from '{header}' ({counted(levels[name], 'level') if name in levels else 'numbers'})"
                for name, header in self.headers.items()
            )
        )

    def refuse(self, name: str, wrong: pd.Series, advice: str) -> None:
        refuse_values(self.table[name], wrong, advice)


def read_rows(
    source: TableSource,
    columns: Sequence[str],
    *,
    numeric: Collection[str],
    labels: Collection[str],
    ids: Collection[str] = (),
    durations: Collection[str] = (),
    defaults: Mapping[str, float] | None = None,
) -> UsableRows:
    """Read the named columns. Any that is neither `numeric` nor among the `labels` is taken for what it holds.

    Of the labels, `ids` are kept as they are spelt. Those among the `durations` may be written as 0:45:00.
    A name among the `defaults` has that value in every row, unless a column has exactly that name.
    """
    defaults = defaults or {}
    text, _, notes = open_table(source, expected=[name for name in columns if name not in defaults])
    if not 0 < len(text) <= MOST_ROWS:
        raise InputError(f"The table has {len(text):,} rows. A fit takes from a few to {MOST_ROWS:,}.")
    reasons = asides(text)
    text = text.drop(reasons.index)
    rows = UsableRows(pd.DataFrame(index=text.index), reasons, list(notes))
    for name in columns:
        if name in defaults and name not in text:
            rows.table[name] = defaults[name]
            continue
        header = rows.headers[name] = find_column(text, name)
        if name in durations and (hours := _hours(text[header])) is not None:
            rows.table[name] = hours
            rows.durations.add(name)
            rows.notes.append(f"{name} is written as hours, minutes and seconds, and is taken in hours.")
        else:
            kind = {"is_number": name in numeric, "is_label": name in labels, "is_id": name in ids}
            rows.table[name], remarks = read_variable(source, text, header, name, **kind)
            rows.notes.extend(remarks)
    rows.whole = rows.table.copy()
    return rows


def _hours(column: pd.Series) -> pd.Series | None:
    """None unless the column is written as times."""
    given = column[~is_missing(column)]
    if not given.str.contains(":").any():
        return None
    parts = given.str.extract(r"^(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$").astype(float)
    if (is_wrong := parts[1].isna()).any():
        row = is_wrong.idxmax()
        raise InputError(
            f"Row {row}: {column.name} is '{given[row]}'. Write each length of time as hours, minutes and seconds, "
            "such as 0:45:00, or each as a plain number: 1:30 could be minutes or hours."
        )
    return (parts.fillna(0) @ np.array([24, 1, 1 / 60, 1 / 3600])).reindex(column.index)
