"""Which animal each row is of: by a column, a collar's number in the title, or the file's name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.roles import one_of
from ...io.unpacking import plain_stem
from .columns import BY_FILE, Columns
from .formats import ALIASES, ANIMAL_RANKS, DEPLOYMENT, Ranks

NO_ID = ("", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")  # but Nan and Nat are names
_COLLAR_IN_TITLE = re.compile(r"^\W?(CTN|Product ID)[^\w\n]+(\w+)", re.MULTILINE)
_FEWEST_ROWS_TO_TELL = 5


def file_labels(names: Sequence[str]) -> list[str]:
    """An id for each file: its name or, where they all have one name, its folder."""
    paths = [Path(name).resolve() if len(names) > 1 and ".." in name else Path(name).absolute() for name in names]
    stems, folders = [plain_stem(path) for path in paths], [path.parent for path in paths]
    if len(set(stems)) > 1 or len(set(folders)) == 1:
        return stems
    return [folder.relative_to(os.path.commonpath(folders)).as_posix() for folder in folders]


def read_ids(columns: Columns, dates: pd.Series, title: str, label: str) -> pd.Series:
    """`dates` are those of the rows that hold a fix, which alone have a say."""
    table = columns.table
    settled, collar = "id" in columns.settled, _COLLAR_IN_TITLE.search(title)
    usual = ALIASES["id"][:-1] if collar else ALIASES["id"]  # the title says which tag, and only an animal beats it
    if column := columns.settled["id"] if settled else _choose(columns, usual, dates):
        columns.taken["id"] = columns.unique(column)
        return table[column]
    if collar and not settled:
        columns.taken["id"] = f"{collar[1]} {collar[2]}"
        return pd.Series(collar[2], table.index)
    if not settled and not columns.maker.one_tag:
        unfit = " Those with a usual name are blank, or differ in every row." if columns.has_header("id") else ""
        columns.refuse_missing("id", advice=f"{unfit} If each file is one animal, use --column id={BY_FILE}.")
    return pd.Series(label, table.index)


def require_ids(columns: Columns, ids: pd.Series, unnamed: pd.Series, usable: np.ndarray) -> None:
    """Most fixes may lack an animal only where a tag's id shows that they are not deployed."""
    if 2 * unnamed[usable].sum() <= usable.sum():
        return
    column = columns.taken["id"]
    others = set(columns.called(sum(ALIASES["id"], ()))) - {column}
    if not (others or columns.maker.utc) or (ids[~unnamed].is_unique and not unnamed.iloc[0]):
        raise InputError(
            f"'{column}' names no animal in {unnamed[usable].sum():,} of {usable.sum():,} fixes, such as row "
            f"{unnamed[usable].idxmax()}. Write the id in every row, or remove the rows that are of no animal."
        )


def _choose(columns: Columns, usual: Ranks, dates: pd.Series) -> str | None:
    ranks = {name: rank for rank, names in enumerate(usual) for name in columns.called(names)}
    ids = columns.table.loc[dates.index, [*map(columns.unique, ranks)]].astype("category")
    ids = ids.apply(lambda column: column.cat.remove_categories(column.cat.categories.intersection(NO_ID)))
    named = [name for name in ranks if ids[name].count() or not len(ids)]
    # One that differs in every row numbers the fixes.
    named = [name for name in named if not ids[name].nunique() == len(ids) >= _FEWEST_ROWS_TO_TELL]
    if not named:
        return None
    first, *rivals = named
    is_deployment = first in columns.called((DEPLOYMENT,))

    def divides(one: str, other: str) -> bool:
        return bool((ids.groupby(one)[other].nunique() > 1).any())

    def agree(first: str, rival: str) -> bool:
        """An animal may wear one tag after another, and a tag go on to another animal."""
        if ranks[rival] == ranks[first]:
            return not divides(first, rival) and not divides(rival, first)
        if ranks[first] < ANIMAL_RANKS or not divides(first, rival):
            return True
        return not is_deployment and not _overlap(dates, ids[first], ids[rival])

    one_of([first, *rivals], "the animal", "--column id=NAME", agree)
    for rival in rivals:
        if divides(first, rival):
            columns.notes.append(f"An animal of '{first}' has several values of '{rival}', and is taken as one.")
        if unnamed := sorted(set(ids[rival].dropna()) - set(ids[rival][ids[first].notna()])):
            columns.notes.append(
                f"'{first}' names no animal where '{rival}' is {', '.join(unnamed[:5])}, so those rows are left out."
            )
    return first


def _overlap(dates: pd.Series, animals: pd.Series, tags: pd.Series) -> bool:
    """Whether some animal would wear two of these tags at once."""
    spans = dates.groupby([animals, tags]).agg(["min", "max"]).sort_values("min")
    return bool((spans["min"] < spans["max"].groupby(level=0).shift()).any())
