"""Which columns give each row's time, and in which zone."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.durations import SECONDS
from ...io.roles import one_of
from .clocks import JOINED_DATE, JOINED_TIME, as_clock, join_parts, with_halves
from .columns import Columns, filled, require_mostly_readable, sampled
from .dates import ORDERS, content, from_zone, read_dates, states_zone, times_of_day
from .formats import ALIASES
from .zones import ADVICE, LOCAL, UNSTATED, UTC, from_zones, require_no_zone, zone_rank

_SAME_TIME = pd.Timedelta(1, "min")  # one column may lack the seconds
_ZONE_STEP = 15 * SECONDS["min"]
_MOST_SHARED_DATES = 0.3  # the share of fixes on another's day, in a file without times


class _Reading(NamedTuple):
    date: str
    time: str | None = None

    def __str__(self) -> str:
        return "' with '".join(filter(None, self))


def read_times(columns: Columns, placed: pd.Series, order: str | None, zone: tzinfo | None, title: str) -> pd.DataFrame:
    """`date` in UTC, its `text`, `blank` where there is none, and `unclear` in an hour when the clocks change."""
    join_parts(columns)
    rows = np.flatnonzero(placed if placed.any() else ~placed)
    reading = _choose(columns, rows)
    sample = sampled(columns.table, rows)
    names = [name for name in reading if name]
    columns.taken |= dict(zip(("date", "time"), names, strict=False))
    texts, times = columns.table[reading.date], columns.table[reading.time] if reading.time else None
    dates = read_dates(texts, times, order)
    blank = require_mostly_readable(
        columns, "date", texts if times is None else (texts + " " + times).str.strip(), dates
    )
    if reading.time or not _are_days(dates[placed]):
        dates = with_halves(columns, dates, columns.table[names[-1]])
    elif "time" not in columns.named and placed.any():
        _require_no_clock(sample, reading.date)
        columns.notes.append(f"'{reading.date}' has no time of day, so every fix is put at midnight.")
    if reading.time and not (zone and zone.utcoffset(None) == timedelta(0)):
        _require_one_day(columns, reading.date, reading.time, sample)
    in_utc = _in_utc(columns, reading, sample, dates, zone, title)
    return pd.DataFrame({"date": in_utc, "text": texts, "blank": blank, "unclear": in_utc.isna() & dates.notna()})


def require_times(fixes: pd.DataFrame, columns: Columns) -> None:
    if len(fixes) and _are_days(fixes["date"]):
        distinct = fixes.drop_duplicates(["id", "date", "lon", "lat"])
        if distinct.duplicated(["id", "date"]).mean() > _MOST_SHARED_DATES:
            unread = [name for name in _candidates(columns, "time", JOINED_TIME) if name not in columns.taken.values()]
            advice = _not_clocks(columns.table[unread[0]]) if unread else "Name it with --column time=NAME."
            raise InputError(f"'{columns.taken['date']}' has no time of day, but several fixes a day. {advice}")


def _not_clocks(texts: pd.Series) -> str:
    examples = ", ".join(filled(texts).unique()[:3])
    return f"'{texts.name}' holds values such as {examples}, which are not clearly times of day. Write them like 14:05."


def _are_days(dates: pd.Series) -> bool:
    return bool((dates.dropna() == dates.dropna().dt.normalize()).all())


def _candidates(columns: Columns, role: str, joined: str) -> list[str]:
    if role in columns.settled:
        return [name for name in [columns.settled[role]] if name]
    found = [columns.unique(name) for rank in ALIASES[role] for name in columns.called(rank)]
    return found + [name for name in columns.table.columns if re.match(joined, name, re.IGNORECASE)]


def _choose(columns: Columns, rows: np.ndarray) -> _Reading:
    """UTC before an unstated zone before local time, and any time of day before none."""
    dates, times = _candidates(columns, "date", JOINED_DATE), _candidates(columns, "time", JOINED_TIME)
    sample = sampled(columns.table, rows)
    kinds = {name: content(filled(sample[name])) for name in dates + times}
    # Plain numbers are a last resort: they may as well be a time elapsed.
    surest = min((zone_rank(name) for name in kinds if kinds[name] in ("moments", "clocks")), default=LOCAL + 1)
    for name in times if "days" in kinds.values() else ():
        wanted = "time" in columns.settled or zone_rank(name) < surest
        if wanted and kinds[name] is None and (clock := as_clock(columns, name)) is not None:
            columns.table, kinds[name] = columns.table.assign(**{name: clock}), "clocks"
            sample = sampled(columns.table, rows)
    if "date" not in columns.settled and "time" not in columns.settled:
        # A time may come with the day on which it was typed, which says nothing.
        dates += [name for name in times if kinds[name] in ("moments", "days") and _dated(sample, name, dates, kinds)]
    if not dates:
        if columns.has_header("date") and not times:
            raise InputError("the column of dates is blank.")
        columns.refuse_missing("date")
    if columns.settled.get("time"):
        if kinds[times[0]] is None and len(filled(sample[times[0]])):
            raise InputError(_not_clocks(sample[times[0]]))
        readings = [_Reading(date, times[0]) for date in dates if kinds[date]]
    else:
        clocks = [name for name in times if kinds[name] in ("clocks", "moments")]
        readings = [
            _Reading(date, time)
            for date in dates
            for time in ([None] if kinds[date] == "moments" else _companions(date, clocks))
            if kinds[date] in ("moments", "days")
        ]
    readings = readings or [_Reading(date) for date in dates if kinds[date] == "days"] or [_Reading(dates[0])]

    def rank(reading: _Reading) -> tuple[int, bool]:
        """Parts such as a year or an hour are often taken from another column, so only a full set is its equal."""
        names = [name for name in reading if name]
        parts = [bool(re.match(f"{JOINED_DATE}|{JOINED_TIME}", name, re.IGNORECASE)) for name in names]
        return max(zone_rank(columns.heading(name)) for name in names), any(parts) and not all(
            " + " in name for name in names
        )

    best = {str(reading): reading for reading in readings if rank(reading) == min(map(rank, readings))}
    option = "--column date=NAME" if len({reading.date for reading in best.values()}) > 1 else "--column time=NAME"
    return best[one_of(list(best), "the date and time", option, lambda a, b: _agree(sample, best[a], best[b]))]


def _dated(sample: pd.DataFrame, time: str, dates: list[str], kinds: Mapping[str, str | None]) -> bool:
    return all(kinds[date] != "days" for date in dates) or filled(sample[time]).str[:10].nunique() > 1


def _companions(date: str, clocks: list[str]) -> list[str]:
    """The times of day that may go with a date: those of its zone, or else those whose names do not contradict it."""
    own = [name for name in clocks if zone_rank(name) == zone_rank(date)]
    return own or [name for name in clocks if UNSTATED in (zone_rank(name), zone_rank(date))]


def _agree(sample: pd.DataFrame, first: _Reading, second: _Reading) -> bool:
    def possible(reading: _Reading) -> list[pd.Series]:
        found = []
        for order in ORDERS:
            with suppress(InputError):
                found.append(read_dates(sample[reading.date], sample[reading.time] if reading.time else None, order))
        return found

    return any(not (abs(one - other) > _SAME_TIME).any() for one in possible(first) for other in possible(second))


def _in_utc(
    columns: Columns, reading: _Reading, sample: pd.DataFrame, dates: pd.Series, zone: tzinfo | None, title: str
) -> pd.Series:
    names = [name for name in reading if name]
    texts, ranks = columns.table[names[-1]], [zone_rank(columns.heading(name)) for name in names]
    by_hand = bool(columns.named.keys() & {"date", "time"})
    if zones := columns.named.get("timezone"):
        if zone:
            raise InputError("the zone is given twice. Give --timezone or --column timezone=NAME, not both.")
        columns.taken["timezone"] = zones
        return from_zones(dates, texts, columns.table[zones])
    if zone and not by_hand and LOCAL not in ranks and (columns.maker.utc or UTC in ranks):
        columns.notes.append(
            f"--timezone is not used, since '{reading}' is in UTC. If it is not, name it with --column date=NAME too."
        )
    elif zone:
        return from_zone(dates, texts, zone)
    elif not states_zone(sample[names[-1]]).any():
        require_no_zone(columns, names, title)
        _require_utc(columns, reading, ranks, sample, dates[sample.index], by_hand)
    return dates


def _require_utc(
    columns: Columns, reading: _Reading, ranks: list[int], sample: pd.DataFrame, dates: pd.Series, by_hand: bool
) -> None:
    """Times without a zone are taken for UTC, unless their name or another column says otherwise."""
    if columns.maker.note:
        columns.notes.append(columns.maker.note)
    doubt = f"'{reading}' is local time" if LOCAL in ranks else ""
    seconds = (dates - dates.dt.normalize()).dt.total_seconds().to_numpy()
    for name, texts in sample.items() if ranks[-1] != UTC and seconds.any() else ():
        if zone_rank(columns.heading(name)) == UTC and (hours := _zones_apart(seconds, texts)):
            doubt = f"'{reading}' is {abs(hours):g} h from '{name}', so seems to be local time"
    if doubt and by_hand:
        columns.notes.append(f"{doubt}, but is read as UTC. Give its zone with --timezone.")
    elif doubt:
        raise InputError(f"{doubt}. Name a column of dates in UTC with --column date=NAME, or give {ADVICE}.")


def _require_one_day(columns: Columns, date: str, time: str, sample: pd.DataFrame) -> None:
    """A local date with a time in UTC, or the reverse, is a day out near midnight."""
    own = zone_rank(columns.heading(date))
    if own == zone_rank(columns.heading(time)):
        return
    seconds = times_of_day(sample[time])
    for name, texts in sample.items():
        if name != time and zone_rank(columns.heading(name)) == own and (hours := _zones_apart(seconds, texts)):
            other = times_of_day(columns.table[time]) - hours * SECONDS["h"]
            if ((other < 0) | (other >= SECONDS["d"])).any():
                remedy = f"--column time={name!r}" + ("" if own == UTC else " and its zone with --timezone")
                raise InputError(
                    f"'{date}' may be the day of '{name}', which is {abs(hours):g} h from '{time}', so some fixes "
                    f"would be a day out. If it is, give {remedy}. If both '{date}' and '{time}' are in UTC, give "
                    "--timezone UTC."
                )


def _zones_apart(seconds: np.ndarray, texts: pd.Series) -> float:
    """The hours by which these seconds of the day lead the times in `texts`, if that is a zone's offset; else 0."""
    if content(texts) not in ("moments", "clocks"):
        return 0
    ahead = (seconds - times_of_day(texts) + SECONDS["d"] / 2) % SECONDS["d"] - SECONDS["d"] / 2
    steps = np.round(ahead / _ZONE_STEP)
    whole = (steps != 0) & (abs(ahead - steps * _ZONE_STEP) < SECONDS["min"])
    return float(np.nanmedian(steps)) / 4 if whole.mean() > 0.5 else 0


def _require_no_clock(sample: pd.DataFrame, date: str) -> None:
    for name, texts in sample.items():
        if name != date and texts.str.contains(r"\d:\d\d").mean() > 0.5 and np.nansum(times_of_day(texts)):
            raise InputError(
                f"every time in '{date}' is midnight, but '{name}' holds times of day. If they are the fixes', give "
                f"--column time={name!r}. If the fixes have only a day, give --column time="
            )
