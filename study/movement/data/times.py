"""Which columns give each row's time, and in which zone."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.durations import SECONDS
from ...io.numbers import is_missing, numbers
from ...io.roles import one_of
from ...io.tables import folded
from .columns import Columns, require_mostly_readable
from .dates import ORDERS, content, from_zone, read_dates, states_zone, times_of_day
from .formats import ALIASES

_UTC, _UNSTATED, _LOCAL = range(3)
_ROWS_COMPARED = 200
_SAME_TIME = pd.Timedelta(1, "min")  # one column may lack the seconds
_ZONE_STEP = 15 * SECONDS["min"]
_MOST_SHARED_DATES = 0.3  # the share of fixes on another's day, in a file without times
_JOINED_DATE, _JOINED_TIME = r"year \+ ", r"hour( \+ |$)"
_PARTS = {
    "year": ("year",),
    "month": ("month",),
    "day": ("day",),
    "day of year": ("Julianday", "day of year", "yday", "doy"),
    "hour": ("hour",),
    "minute": ("minute", "min"),
    "second": ("second", "sec"),
}


class _Reading(NamedTuple):
    date: str
    time: str | None = None

    def __str__(self) -> str:
        return "' with '".join(filter(None, self))


def zone_rank(name: str) -> int:
    """What a column's name says of its zone."""
    if re.search("utc(?!om)|gmt", folded(name)):
        return _UTC
    return _LOCAL if re.search("local|lmt", folded(name)) else _UNSTATED


def says_utc(name: str) -> bool:
    return zone_rank(name) == _UTC and not re.search(r"(utc|gmt)\s*[+-]\s*0?[1-9]", name.lower())


def read_times(columns: Columns, placed: pd.Series, order: str | None, zone: tzinfo | None) -> pd.DataFrame:
    """`date` in UTC, its `text`, `blank` where there is none, and `unclear` in an hour when the clocks change."""
    _join_parts(columns)
    rows = np.flatnonzero(placed if placed.any() else ~placed)
    sample = columns.table.iloc[rows[np.unique(np.linspace(0, len(rows) - 1, _ROWS_COMPARED).astype(int))]]
    reading = _choose(columns, sample)
    names = [name for name in reading if name]
    columns.taken |= dict(zip(("date", "time"), names, strict=False))
    texts, times = columns.table[reading.date], columns.table[reading.time] if reading.time else None
    dates = read_dates(texts, times, order)
    blank = require_mostly_readable(
        columns, "date", texts if times is None else (texts + " " + times).str.strip(), dates
    )
    in_utc = dates
    by_hand = bool(columns.named.keys() & {"date", "time"})
    if zone and not by_hand and (columns.maker.utc or any(map(says_utc, names))):
        columns.notes.append(
            f"--timezone is not used, since '{reading}' is in UTC. If it is not, name it with --column date=NAME too."
        )
    elif zone:
        in_utc = from_zone(dates, texts if times is None else times, zone)
    elif not states_zone(sample[names[-1]]).any():
        _require_utc(columns, reading, sample, dates[sample.index], by_hand)
    if not reading.time and "time" not in columns.named and placed.any() and _are_days(dates[placed]):
        _require_no_clock(sample, reading.date)
        columns.notes.append(f"'{reading.date}' has no time of day, so every fix is put at midnight.")
    return pd.DataFrame({"date": in_utc, "text": texts, "blank": blank, "unclear": in_utc.isna() & dates.notna()})


def require_times(fixes: pd.DataFrame, column: str) -> None:
    if len(fixes) and _are_days(fixes["date"]):
        distinct = fixes.drop_duplicates(["id", "date", "lon", "lat"])
        if distinct.duplicated(["id", "date"]).mean() > _MOST_SHARED_DATES:
            raise InputError(
                f"'{column}' has no time of day, but several fixes a day. Name it with --column time=NAME."
            )


def _are_days(dates: pd.Series) -> bool:
    return bool((dates.dropna() == dates.dropna().dt.normalize()).all())


def _filled(sample: pd.DataFrame, column: str) -> pd.Series:
    return sample[column][~is_missing(sample[column])]


def _choose(columns: Columns, sample: pd.DataFrame) -> _Reading:
    """UTC before an unstated zone before local time, and any time of day before none."""

    def candidates(role: str, joined: str) -> list[str]:
        if role in columns.settled:
            return [name for name in [columns.settled[role]] if name]
        found = [columns.unique(name) for rank in ALIASES[role] for name in columns.called(rank)]
        return found + [name for name in columns.table.columns if re.match(joined, name, re.IGNORECASE)]

    dates, times = candidates("date", _JOINED_DATE), candidates("time", _JOINED_TIME)
    kinds = {name: content(_filled(sample, name)) for name in dates + times}
    if "date" not in columns.settled and "time" not in columns.settled:
        # A time may come with the day on which it was typed, which says nothing.
        dates += [name for name in times if kinds[name] in ("moments", "days") and _dated(sample, name, dates, kinds)]
    if not dates:
        if columns.has_header("date") and not times:
            raise InputError("the column of dates is blank.")
        columns.refuse_missing("date")
    if columns.settled.get("time"):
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
        parts = [bool(re.match(f"{_JOINED_DATE}|{_JOINED_TIME}", name, re.IGNORECASE)) for name in names]
        return max(map(zone_rank, names)), any(parts) and not all(" + " in name for name in names)

    best = {str(reading): reading for reading in readings if rank(reading) == min(map(rank, readings))}
    option = "--column date=NAME" if len({reading.date for reading in best.values()}) > 1 else "--column time=NAME"
    return best[one_of(list(best), "the date and time", option, lambda a, b: _agree(sample, best[a], best[b]))]


def _dated(sample: pd.DataFrame, time: str, dates: list[str], kinds: Mapping[str, str | None]) -> bool:
    return all(kinds[date] != "days" for date in dates) or _filled(sample, time).str[:10].nunique() > 1


def _companions(date: str, clocks: list[str]) -> list[str]:
    """The times of day that may go with a date: those of its zone, or else those whose names do not contradict it."""
    own = [name for name in clocks if zone_rank(name) == zone_rank(date)]
    return own or [name for name in clocks if _UNSTATED in (zone_rank(name), zone_rank(date))]


def _agree(sample: pd.DataFrame, first: _Reading, second: _Reading) -> bool:
    def possible(reading: _Reading) -> list[pd.Series]:
        found = []
        for order in ORDERS:
            with suppress(InputError):
                found.append(read_dates(sample[reading.date], sample[reading.time] if reading.time else None, order))
        return found

    return any(not (abs(one - other) > _SAME_TIME).any() for one in possible(first) for other in possible(second))


def _require_utc(columns: Columns, reading: _Reading, sample: pd.DataFrame, dates: pd.Series, by_hand: bool) -> None:
    """Times without a zone are taken for UTC, unless their name or another column says otherwise."""
    names = [name for name in reading if name]
    if columns.maker.note:
        columns.notes.append(columns.maker.note)
    doubt = f"'{reading}' is local time" if any(_names_another_zone(name) for name in names) else ""
    seconds = (dates - dates.dt.normalize()).dt.total_seconds().to_numpy()
    for name, texts in sample.items() if not says_utc(names[-1]) and seconds.any() else ():
        if says_utc(name) and content(texts) in ("moments", "clocks"):
            ahead = (seconds - times_of_day(texts) + SECONDS["d"] / 2) % SECONDS["d"] - SECONDS["d"] / 2
            steps = np.round(ahead / _ZONE_STEP)
            if ((steps != 0) & (abs(ahead - steps * _ZONE_STEP) < SECONDS["min"])).mean() > 0.5:
                doubt = f"'{reading}' is {abs(np.nanmedian(steps)) / 4:g} h from '{name}', so seems to be local time"
    if doubt and by_hand:
        columns.notes.append(f"{doubt}, but is read as UTC. Give its zone with --timezone.")
    elif doubt:
        raise InputError(
            f"{doubt}. Give its zone with --timezone NAME, or name a column in UTC with --column date=NAME."
        )


def _names_another_zone(name: str) -> bool:
    return zone_rank(name) != _UNSTATED and not says_utc(name)


def _require_no_clock(sample: pd.DataFrame, date: str) -> None:
    for name, texts in sample.items():
        if name != date and texts.str.contains(r"\d:\d\d").mean() > 0.5 and np.nansum(times_of_day(texts)):
            raise InputError(
                f"every time in '{date}' is midnight, but '{name}' holds times of day. If they are the fixes', give "
                f"--column time={name!r}. If the fixes have only a day, give --column time="
            )


def _join_parts(columns: Columns) -> None:
    """Add columns such as "Year + Julianday" and "Hour + Minute" to the table."""
    found = {part: names[0] for part, usual in _PARTS.items() if (names := columns.called(usual))}
    table = columns.table

    def values(part: str) -> pd.Series:
        return numbers(table, columns.unique(found[part]), lenient=True)

    def add(parts: list[str], texts: pd.Series) -> None:
        columns.table = columns.table.assign(**{" + ".join(found[part] for part in parts): texts.fillna("")})

    for parts in (["year", "month", "day"], ["year", "day of year"]):
        if found.keys() >= set(parts):
            year = values("year").mask(values("year") < 100, values("year") + 2000)
            digits = (
                year * 10_000 + values("month") * 100 + values("day")
                if "day" in parts
                else year * 1000 + values(parts[1])
            )
            codes, distinct = pd.factorize(digits)
            layout = "%Y%m%d" if "day" in parts else "%Y%j"
            days = pd.to_datetime([f"{number:.0f}" for number in distinct], format=layout, errors="coerce")
            add(parts, pd.Series([*days.strftime("%Y-%m-%d"), ""], dtype=str).iloc[codes].set_axis(table.index))
            break
    if "hour" in found and values("hour").notna().any():
        parts = [part for part in ("hour", "minute", "second") if part in found] if "minute" in found else ["hour"]
        hour, *rest = (table[columns.unique(found[part])].str.replace(r"\.0$", "", regex=True) for part in parts)
        if rest:
            add(parts, hour.str.cat([texts.str.zfill(2).where(texts != "") for texts in rest], sep=":"))
        elif (values("hour").dropna() % 1 == 0).all():
            columns.table = columns.table.assign(**{found["hour"]: hour + ":00"})
