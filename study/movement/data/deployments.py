"""When each animal wore its tag."""

from datetime import tzinfo

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import is_missing
from ...io.roles import one_of
from ...io.tables import TableSource, folded, open_table
from .animals import NO_ID
from .columns import Columns
from .dates import from_zone, read_dates, states_zone
from .formats import ALIASES, names_for
from .times import says_utc

_MOVEBANK = {"start": "deploy-on", "end": "deploy-off"}  # always in UTC
_WORDS = {
    "start": ("start", "first", "from", "begin", "deployment start"),
    "end": ("end", "last", "to", "deployment end"),
}
_NAMES = {
    role: tuple(
        f"{word} {kind} {zone}"
        for word in (*words, _MOVEBANK[role])
        for kind in ("", "date", "time", "date time", "timestamp")
        for zone in ("", "utc", "gmt")
    )
    for role, words in _WORDS.items()
}


def deployed(
    fixes: pd.DataFrame, source: TableSource, order: str | None, zone: tzinfo | None
) -> tuple[pd.Series, str, list[str]]:
    """Each fix's animal, which is missing outside its deployments; how the table was read; and notes.

    Where the fixes' ids are the table's tags, its animals take their place, so that a tag may be used twice.
    """
    ids = tuple(names_for("id"))
    table, _, unread = open_table(source, expected=[*ids, *_NAMES["start"], *_NAMES["end"]])
    columns, tracked = Columns(table, {}), set(fixes["id"].unique())
    names = [*map(columns.unique, columns.called(ids))]
    limits = {role: columns.called(usual) for role, usual in _NAMES.items()}
    if table.empty:
        raise InputError("there is a header but no rows.")
    if not names or not any(limits.values()):
        raise InputError(f"the columns it needs id, and start or end. The columns are: {', '.join(table.columns)}.")
    key = max(names, key=lambda name: len(tracked.intersection(table[name])))
    if not tracked.intersection(table[key]):
        raise InputError(f"no value of '{key}' is an id of the tracks, such as '{min(tracked)}'.")
    taken = {
        role: columns.unique(one_of(found, f"the {role}", f"a header '{role}', and rename the other"))
        for role, found in limits.items()
        if found
    }
    start, end = (_limits(table, taken.get(role), role, order, zone) for role in _NAMES)
    if (start > end).any():
        raise InputError(f"row {(start > end).idxmax()} ends before it starts.")

    animals = fixes["id"].to_numpy(object, copy=True)
    animals[fixes["id"].isin(table[key])] = None
    dates, by_id = fixes["date"].to_numpy(), fixes.groupby("id").indices
    tags = columns.called(ALIASES["id"][-1])
    animal = names[0] if key in tags and names[0] not in tags else key
    named = table[animal].mask(table[animal].isin(NO_ID), table[key])
    for row in table.index[table[key].isin(tracked)]:
        own = by_id[table.at[row, key]]
        own = own[(dates[own] >= start[row]) & (dates[own] <= end[row])]
        if others := set(animals[own]) - {None, named[row]}:
            raise InputError(f"row {row} puts {table.at[row, key]} on {named[row]} while it is on {others.pop()}.")
        animals[own] = named[row]
    notes = list(unread)
    if unlisted := sorted(tracked - set(table[key])):
        notes.append(f"No deployment is listed for {', '.join(unlisted[:8])}, so all their fixes are kept.")
    roles = {"id": animal} | ({"tag": key} if key != animal else {}) | taken
    reading = ", ".join(f"{role} from '{column}'" for role, column in roles.items())
    return pd.Series(animals, fixes.index, dtype=str), reading, notes


def _limits(table: pd.DataFrame, column: str | None, role: str, order: str | None, zone: tzinfo | None) -> pd.Series:
    """A blank leaves that end open, and a last day without a time counts whole."""
    unlimited = pd.Timestamp.min if role == "start" else pd.Timestamp.max
    if column is None:
        return pd.Series(unlimited, table.index)
    texts = table[column]
    dates = read_dates(texts, None, order)
    if role == "end":
        # A spreadsheet gives every day the time 00:00:00.
        timed = texts.str.contains(":") & (dates != dates.dt.normalize()).any() | states_zone(texts)
        whole_day = (dates == dates.dt.normalize()) & ~timed
        dates = dates.mask(whole_day, dates + np.timedelta64(1, "D") - np.timedelta64(1, "ms"))
    if zone and not says_utc(column) and not folded(column).startswith(folded(_MOVEBANK[role])):
        dates = from_zone(dates, texts, zone)
    if (wrong := dates.isna() & ~is_missing(texts)).any():
        raise InputError(f"row {wrong.idxmax()} has the {role} '{texts[wrong].iloc[0]}', which is not one clear time.")
    return dates.fillna(unlimited)
