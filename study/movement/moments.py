"""A table of animals and times, such as of dives, at which locations and states are wanted."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, require_known
from ..io.asides import headings
from ..io.tables import TableSource, matching_columns, open_table
from .data.animals import NO_ID
from .data.columns import Columns, filled, sampled
from .data.dates import content, time_zone
from .data.deployments import LIMIT_NAMES
from .data.formats import names_for
from .data.times import read_times
from .reader import blaming, source_name

_ROLES = "id", "date", "time", "minute", "am_pm", "timezone"


class WantedTimes(NamedTuple):
    rows: pd.DataFrame
    """id, date (UTC), and the `reason` why a row has none. The index is the row's number."""
    others: pd.DataFrame
    """The table's own columns, but for any that would repeat `id` and `date`"""
    reading: str
    notes: list[str]


def read_moments(
    source: TableSource,
    animals: Collection[str],
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
    of_tracks: Mapping[str, str] | None = None,
) -> WantedTimes:
    """`columns` are named for this table. Those `of_tracks` count too, where it has them."""
    named, usual = dict(columns or {}), {role: name for role, name in (of_tracks or {}).items() if role in _ROLES}
    for role in named:
        require_known(role, _ROLES, "role of --at-column")
    expected = [*filter(None, (usual | named).values()), *names_for("id", "date", "time"), *LIMIT_NAMES["start"]]
    table, title, unread = open_table(source, expected=expected)
    table = table.drop(headings(table).index) if len(table) else table
    name, zone = source_name(source, "the table of times"), time_zone(timezone)
    with blaming(name):
        try:
            if table.empty:
                raise InputError("there is a header but no rows.")
            inherited = {role: each for role, each in usual.items() if each and matching_columns(table.columns, each)}
            found = Columns(table, inherited | named)
            ids = _ids(found, set(animals))
            _settle_start(found)
            times = read_times(found, pd.Series(True, table.index), date_order, zone, title)
        except InputError as error:
            raise InputError(str(error).replace("--column", "--at-column")) from None
    faults = {
        "no animal id": ids.isin(NO_ID),
        "no date": times["blank"],
        "local time in an hour that the clocks skip or repeat": times["unclear"],
        "date or time cannot be read": times["date"].isna(),
    }
    reasons = np.select([fault.to_numpy(bool) for fault in faults.values()], list(faults), "")
    rows = pd.DataFrame({"id": ids, "date": times["date"], "reason": reasons})
    # A DataFrame's columns keep their types.
    others = source.iloc[table.index - 1].set_axis(table.index) if isinstance(source, pd.DataFrame) else table
    repeats = [role for role in ("id", "date") if found.taken.get(role) == role]
    reading = ", ".join(f"{role} from '{found.taken[role]}'" for role in _ROLES if role in found.taken)
    notes = [f"In {name}: {note.replace('--column', '--at-column')}" for note in (*unread, *found.notes)]
    return WantedTimes(rows, others.drop(columns=repeats, errors="ignore"), f"Read {name}: {reading}.", notes)


def _ids(columns: Columns, animals: set[str]) -> pd.Series:
    """From the column that names most of the animals. One animal needs none."""
    table = columns.table
    names = [columns.named["id"]] if columns.named.get("id") else columns.called(tuple(names_for("id")))
    if not names and len(animals) == 1:
        return pd.Series(min(animals), table.index)
    if not names:
        columns.refuse_missing("id")
    name = max(map(columns.unique, names), key=lambda name: len(animals.intersection(table[name].unique())))
    if animals.isdisjoint(table[name].unique()):
        raise InputError(
            f"no value of '{name}' is an id of the tracks, such as '{min(animals)}'. If another column holds those, "
            "give --column id=NAME."
        )
    columns.taken["id"] = name
    return table[name]


def _settle_start(columns: Columns) -> None:
    """Where no column has a usual name for a date, take an event's start, or else the only column of moments."""
    if "date" in columns.settled or columns.called(tuple(names_for("date", "time"))):
        return
    unused = {name: content(filled(texts)) for name, texts in sampled(columns.table).items()}
    starts = {name: unused[name] for name in columns.called(LIMIT_NAMES["start"])}
    for candidates in (starts, unused):
        match sorted((kind, name) for name, kind in candidates.items() if kind and name != columns.taken.get("id")):
            case [("clocks", time), ("days", date)] if candidates is starts:
                columns.settled |= {"date": date, "time": time}
                return
            case found if len(moments := [name for kind, name in found if kind == "moments"]) == 1:
                columns.settled["date"] = moments[0]
                return
