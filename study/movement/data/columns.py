"""The choice of a table's column for each role: the user's, then the maker's, then the surest name."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import NoReturn

import numpy as np
import pandas as pd

from ...errors import InputError, require_known
from ...io.numbers import MISSING, is_missing, numbers
from ...io.roles import one_of
from ...io.tables import find_column, folded, matching_columns
from .formats import ALIASES, Ranks, maker_of, names_for

BY_FILE = "file"
"""Stands in for the id column where each file holds one animal."""
_MEANINGS = {"id": "the animal", "date": "the date and time", "lon": "longitude", "lat": "latitude"}
_MOST_LISTED = 30
_ROWS_SAMPLED = 200
_MOST = 0.9
_ROUNDING = 0.01  # one column may be another, rounded


class Columns:
    """One table's text, the columns taken so far, and what the user should know of the choice."""

    def __init__(self, table: pd.DataFrame, named: Mapping[str, str], units: Mapping[str, str] = {}) -> None:
        self.table, self.maker, self.units = table, maker_of(table.columns), units
        self.named = {role: self._as_named(role, name) for role, name in named.items()}
        """By the user. "" says that no column has the role."""
        usual = {role: matching_columns(table.columns, name)[0] for role, name in self.maker.columns.items()}
        self.settled = {role: name for role, name in usual.items() if name not in self.named.values()} | self.named
        self.taken: dict[str, str] = {}
        self.notes: list[str] = []

    def _as_named(self, role: str, name: str) -> str:
        if not name and role in _MEANINGS:
            raise InputError(f"--column {role}= needs the name of a column.")
        if not name or ((role, name) == ("id", BY_FILE) and not matching_columns(self.table.columns, name)):
            return ""
        return self.unique(name) if name in self.table else find_column(self.table, name)

    def unique(self, column: str) -> str:
        if (self.table.columns == column).sum() > 1:
            raise InputError(f"two columns are named '{column}'. Rename one.")
        return column

    def called(self, names: tuple[str, ...]) -> list[str]:
        """The columns with these names that are not blank, and that nobody has named for a role."""
        spelled = [(folded(column), column) for column in self.table.columns if column not in self.settled.values()]
        found = [column for name in dict.fromkeys(map(folded, names)) for plain, column in spelled if plain == name]
        return [
            column
            for column in dict.fromkeys(found)
            if any(cell.casefold() not in MISSING for cell in np.asarray(self.table[[column]]).flat)
        ]

    def heading(self, column: str) -> str:
        """Its name, with what a row of units says of it."""
        return f"{column} ({unit})" if (unit := self.units.get(column)) else column

    def unused(self, *, name: str = "", holding: str = "") -> dict[str, pd.Series]:
        """The columns without a role whose name, or most of whose values, match a pattern; with a sample of those.

        The caller asks about them, since a column that is ignored may change what those in use mean.
        """
        used, found = {*self.taken.values(), *self.settled.values()}, {}
        for column, cells in zip(self.table.columns, sampled(self.table).to_numpy(object).T, strict=True):
            if column not in used and re.search(name, " ".join(words_of(column)), re.IGNORECASE):
                texts = [text for text in cells if text.casefold() not in MISSING]
                matches = sum(bool(re.fullmatch(holding, text, re.IGNORECASE)) for text in texts) if holding else 0
                if texts and (not holding or matches >= _MOST * len(texts)):
                    found[column] = pd.Series(texts, dtype=str)
        return found

    def choose(self, role: str, agree: Callable[[str, str], bool], ranks: Ranks | None = None) -> str | None:
        """Take the column for a role, if there is one."""
        if role in self.settled:
            column = self.settled[role]
        elif found := next(filter(None, map(self.called, ranks or ALIASES[role])), None):
            column = one_of([*map(self.unique, found)], _MEANINGS.get(role, role), f"--column {role}=NAME", agree)
        else:
            column = ""
        if column:
            self.taken[role] = self.unique(column)
        return column or None

    def words(self, role: str, plain: Callable[[str], str] = str.casefold) -> pd.Series:
        """A role's text in its `plain` form, or "" without a column."""

        def read(column: str) -> pd.Series:
            codes, distinct = pd.factorize(self.table[column])
            return pd.Series(pd.array([plain(text) for text in distinct], str).take(codes), self.table.index)

        def agree(first: str, second: str) -> bool:
            return bool(((read(first) == read(second)) | (read(first) == "") | (read(second) == "")).all())

        column = self.choose(role, agree)
        return read(column) if column else pd.Series("", self.table.index)

    def values(self, role: str, ranks: Ranks | None = None) -> pd.Series:
        """A role's numbers, or NaN without a column."""

        def read(column: str) -> pd.Series:
            return numbers(self.table, column, lenient=True)

        def agree(first: str, second: str) -> bool:
            difference = (read(first) - read(second)).abs()
            return not (np.minimum(difference, abs(difference - 360)) > _ROUNDING).any()

        column = self.choose(role, agree, ranks)
        return read(column) if column else pd.Series(np.nan, self.table.index)

    def has_header(self, role: str) -> bool:
        """Whether a column has a name for the role, even if it is blank."""
        names = {folded(name) for rank in ALIASES[role] for name in rank}
        return role in self.taken or not names.isdisjoint(map(folded, self.table.columns))

    def require_together(self, *roles: str) -> None:
        missing = [role for role in roles if not self.has_header(role)]
        if missing and (present := [role for role in roles if role in self.taken]):
            without = " ".join(f"--column {role}=" for role in present)
            raise InputError(
                f"the errors need all of {', '.join(roles)}, but no column was recognised for {missing[0]}. Name it "
                f"with --column {missing[0]}={self._misspelt(missing[0])}, or do without them: {without}"
            )

    def refuse_missing(self, *roles: str, advice: str = "") -> NoReturn:
        remedy = " ".join(f"--column {role}={self._misspelt(role)}" for role in roles)
        names = [column[:40] for column in self.table.columns]
        listing = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
        raise InputError(
            f"no column was recognised for {' or '.join(_MEANINGS[role] for role in roles)}. "
            f"Name it by hand: {remedy}.{advice} The columns are: {listing}."
        )

    def _misspelt(self, role: str) -> str:
        """A usual name with a slip in it. One with a digit or a word added means something else, as Long2 does."""
        usual = [folded(name) for rank in ALIASES[role] for name in rank]
        for column in self.table.columns:
            name = folded(column)
            for alias in get_close_matches(name, usual, n=1, cutoff=0.85) if name.isalpha() else ():
                if name[0] == alias[0] and alias not in name:
                    return repr(column)
        return "NAME"


def sampled(table: pd.DataFrame, rows: np.ndarray | None = None) -> pd.DataFrame:
    """A few of the rows at these positions, evenly spread."""
    rows = np.arange(len(table)) if rows is None else rows
    return table.iloc[rows[np.unique(np.linspace(0, len(rows) - 1, _ROWS_SAMPLED).astype(int))]]


def filled(texts: pd.Series) -> pd.Series:
    return texts[~is_missing(texts)]


def words_of(name: str) -> list[str]:
    """Such as Date, Time and MST of DateTime_MST."""
    return re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)


def require_roles(named: Mapping[str, str]) -> None:
    for role in named:
        require_known(role, ALIASES, "column role")


def require_mostly_readable(columns: Columns, role: str, texts: pd.Series, values: pd.Series) -> pd.Series:
    """Returns where the text is blank."""
    unread = texts[values.isna()]
    wrong = unread[~unread.str.casefold().isin(MISSING)]
    if len(names := wrong[wrong.map(folded).isin(set(map(folded, names_for("lon", "lat"))))]):
        raise InputError(
            f"row {names.index[0]} is a second header, which differs from the first. Save the rows from there on as "
            "a file of their own, and give both."
        )
    if len(wrong) > values.count():
        kind, example = ("dates", "2016-03-11 14:05:00") if role == "date" else ("decimal degrees", "-68.423")
        raise InputError(
            f"most values of '{columns.taken[role]}' are not {kind}, such as '{wrong.iloc[0]}' in row "
            f"{wrong.index[0]}. Write them like {example}, or name another column with --column {role}=NAME."
        )
    return values.isna() & ~texts.index.isin(wrong.index)
