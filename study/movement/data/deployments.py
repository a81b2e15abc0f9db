"""When each animal wore its tag."""

from datetime import tzinfo
from itertools import chain

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import is_missing
from ...io.tables import TableSource, folded, open_table
from .animals import NO_ID
from .columns import Columns, filled
from .covariates import Wanted, read_covariates
from .dates import content, from_zone, read_dates, states_zone
from .formats import ALIASES, names_for
from .zones import ADVICE, UTC, zone_rank, zones_given

_MOVEBANK = {"start": "deploy-on", "end": "deploy-off"}  # always in UTC
_WORDS = {
    "start": ("start", "first", "from", "begin", "on", "deployment start"),
    "end": ("end", "last", "to", "stop", "until", "off", "deployment end"),
}
LIMIT_NAMES = {
    role: tuple(
        f"{name} {zone}"
        for word in (*words, _MOVEBANK[role])
        for kind in ("", "date", "time", "date time", "timestamp")
        for name in (f"{word} {kind}", f"{kind} {word}")
        for zone in ("", "utc", "gmt")
    )
    for role, words in _WORDS.items()
}


def deployed(
    fixes: pd.DataFrame, source: TableSource, order: str | None, zone: tzinfo | None, wanted: Wanted
) -> tuple[pd.DataFrame, str, list[str]]:
    """Each fix's `id` (missing outside its deployments) and covariates; how the table was read; and notes.

    Where the fixes' ids are the table's tags, its animals take their place, so that a tag may be used twice.
    """
    ids = tuple(names_for("id"))
    table, _, unread = open_table(source, expected=[*ids, *LIMIT_NAMES["start"], *LIMIT_NAMES["end"]])
    columns, tracked = Columns(table, {}), set(fixes["id"].unique())
    names = [*map(columns.unique, columns.called(ids))]
    if table.empty:
        raise InputError("there is a header but no rows.")
    taken = {role: _limit_columns(columns, role) for role in LIMIT_NAMES}
    covariates, headers, remarks = read_covariates(source, table, wanted)
    if not names or not (any(taken.values()) or headers):
        raise InputError(
            f"no column was recognised for {'the start or the end' if names else 'the animal'}. Name the columns "
            f"'id', 'start' and 'end'. They are now: {', '.join(table.columns)}."
        )
    columns.taken = {name: name for name in chain(names, *taken.values(), headers.values())}
    _check_unused(columns, taken, zone)
    key = max(names, key=lambda name: len(tracked.intersection(table[name])))
    if not tracked.intersection(table[key]):
        raise InputError(f"no value of '{key}' is an id of the tracks, such as '{min(tracked)}'.")
    start, end = (_limits(table, taken[role], role, order, zone) for role in LIMIT_NAMES)
    if (start > end).any():
        raise InputError(f"row {(start > end).idxmax()} ends before it starts.")

    animals = fixes["id"].to_numpy(object, copy=True)
    animals[fixes["id"].isin(table[key])] = None
    rows = np.full(len(fixes), -1)
    dates, by_id = fixes["date"].to_numpy(), fixes.groupby("id").indices
    tags = columns.called(ALIASES["id"][-1])
    animal = names[0] if key in tags and names[0] not in tags else key
    named = table[animal].mask(table[animal].isin(NO_ID), table[key])
    for row in table.index[table[key].isin(tracked)]:
        own = by_id[table.at[row, key]]
        own = own[(dates[own] >= start[row]) & (dates[own] <= end[row])]
        if others := set(animals[own]) - {None, named[row]}:
            raise InputError(f"row {row} puts {table.at[row, key]} on {named[row]} while it is on {others.pop()}.")
        animals[own], rows[own] = named[row], row
    notes = [*unread, *columns.notes, *remarks]
    if unlisted := sorted(tracked - set(table[key])):
        notes.append(f"No deployment is listed for {', '.join(unlisted[:8])}, so all their fixes are kept.")
    roles = {"id": animal} | ({"tag": key} if key != animal else {})
    roles |= {role: "' with '".join(found) for role, found in taken.items() if found} | headers
    reading = ", ".join(f"{role} from '{column}'" for role, column in roles.items())
    of_fixes = covariates.reindex(rows).set_axis(fixes.index)
    return of_fixes.assign(id=pd.Series(animals, fixes.index, dtype=str)), reading, notes


def _limit_columns(columns: Columns, role: str) -> list[str]:
    """The column of dates, and that of their times of day if there is one."""
    found = [*map(columns.unique, columns.called(LIMIT_NAMES[role]))]
    clocks = [name for name in found if content(filled(columns.table[name])) == "clocks"]
    days = [name for name in found if name not in clocks]
    if len(days) > 1 or len(clocks) > 1:
        raise InputError(
            f"several columns could give the {role}: {', '.join(found)}. Keep one of dates, and at most one of their "
            "times, like 14:05."
        )
    return days + clocks if days else []


def _check_unused(columns: Columns, taken: dict[str, list[str]], zone: tzinfo | None) -> None:
    """Half a table would be applied if a column of limits, or of their times or zone, went unrecognised."""
    table, used = columns.table, list(chain(*taken.values()))
    as_it_comes = any(map(_is_movebank, used))
    headers = set(map(folded, table.columns))
    lacking = [role for role in LIMIT_NAMES if not taken[role] and headers.isdisjoint(map(folded, LIMIT_NAMES[role]))]
    timed = all(len(found) > 1 or content(filled(table[found[0]])) == "moments" for found in taken.values() if found)
    for name, texts in columns.unused().items():
        # A tag's number may look like a spreadsheet's day.
        kind = None if texts.str.isdigit().all() and "date" not in folded(name) else content(texts)
        if kind == "clocks" and not (timed or as_it_comes):
            raise InputError(
                f"'{name}' holds times of day. Name it 'start time' or 'end time' or, if it is neither, remove it."
            )
        if kind and lacking and not as_it_comes:
            raise InputError(
                f"no column was recognised for the {lacking[0]}, but '{name}' holds dates. If they are the "
                f"{lacking[0]}, name it '{lacking[0]}', and give --timezone unless they are in UTC. If not, add an "
                f"empty column '{lacking[0]}'."
            )
        if kind:
            columns.notes.append(f"'{name}' of the deployments is not used.")
    if not zone and not as_it_comes and any(zone_rank(name) != UTC for name in used):
        for name, given in zones_given(columns):
            raise InputError(f"'{name}' gives the time zone {given}. Give the zone of the limits with {ADVICE}.")


def _is_movebank(column: str) -> bool:
    return folded(column).startswith(tuple(map(folded, _MOVEBANK.values())))


def _limits(table: pd.DataFrame, names: list[str], role: str, order: str | None, zone: tzinfo | None) -> pd.Series:
    """A blank leaves that end open, and a last day without a time counts whole."""
    unlimited = pd.Timestamp.min if role == "start" else pd.Timestamp.max
    if not names:
        return pd.Series(unlimited, table.index)
    texts = table[names[0]]
    dates = read_dates(texts, None, order)
    # A spreadsheet gives every day the time 00:00:00.
    timed = texts.str.contains(":") & (dates != dates.dt.normalize()).any() | states_zone(texts)
    for times in (table[name] for name in names[1:]):
        given = ~is_missing(times)
        dates = dates.mask(given, read_dates(texts, times, order))
        texts, timed = texts.mask(given, texts + " " + times), timed | given
    if role == "end":
        whole_day = (dates == dates.dt.normalize()) & ~timed
        dates = dates.mask(whole_day, dates + np.timedelta64(1, "D") - np.timedelta64(1, "ms"))
    if zone and UTC not in map(zone_rank, names) and not _is_movebank(names[0]):
        dates = from_zone(dates, texts, zone)
    if (wrong := dates.isna() & ~is_missing(texts)).any():
        raise InputError(f"row {wrong.idxmax()} has the {role} '{texts[wrong].iloc[0]}', which is not one clear time.")
    return dates.fillna(unlimited)
