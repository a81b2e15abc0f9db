"""Dates and times as tags and spreadsheets write them, in UTC. The order of day and month is never guessed."""

import re
from contextlib import suppress
from datetime import date, timedelta, timezone, tzinfo
from difflib import get_close_matches
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.durations import SECONDS

# Where the year, the month and the day stand.
ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}

_CLOCK = re.compile(
    r"(?:(?<=\d)T|(?<![\d:]))(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?![\d:])\s*(?:([ap])\.?m\.?(?![a-z]))?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d):?(\d\d)?$)?",
    re.IGNORECASE,
)
_ISO_LINES = re.compile(r"(?:(?:[12]\d\d\d-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?Z?)?\n)*+", re.ASCII)
_OWN_ZONE = re.compile(
    r"\d\s*Z\b|UTC|GMT|:\d\d[\d.,]*\s*(?:[ap]m)?\s*[+-]\d\d:?(?:\d\d)?$|^[1-3]?\d{9}(?:[.,]\d+)?$", re.I
)
_THREE_NUMBERS = re.compile(r"(\d{1,4})[-/. ]+(\d{1,2})[-/. ]+(\d{1,4})\.?")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_IDLE_WORDS = {"mon", "tue", "wed", "thu", "fri", "sat", "sun", "st", "nd", "rd", "th", "of", "at", "utc", "gmt"}
_DAY = SECONDS["d"]
_EPOCH = date(1970, 1, 1)
_SPREADSHEET_EPOCH = (date(1899, 12, 30) - _EPOCH).days
_YEARS = range(1950, 2200)


def read_dates(texts: pd.Series, times: pd.Series | None, order: str | None) -> pd.Series:
    """NaT where unreadable. `times` supply the time of day."""
    if times is None and (dates := _iso_dates(texts)) is not None:
        return dates
    codes, distinct = pd.factorize(texts)
    days, seconds = zip(*map(_split, distinct.tolist()), strict=True)
    day_codes, day_texts = pd.factorize(np.array(days, object))
    clock = np.array(seconds)[codes]
    if times is not None:
        clock = times_of_day(times)
    first_rows = texts.index[np.unique(day_codes[codes], return_index=True)[1]]
    numbers = _day_numbers(dict(zip(day_texts, first_rows, strict=True)), order)
    milliseconds = np.round((numbers[day_codes][codes] * _DAY + clock) * 1000)
    return pd.Series(milliseconds.astype("datetime64[ms]").astype("datetime64[ns]"), texts.index)


def time_zone(name: str | None) -> tzinfo | None:
    """From a name such as Europe/Rome, or an offset such as UTC+10."""
    if name is None:
        return None
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", str(name), re.IGNORECASE):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    known = {zone.casefold(): zone for zone in available_timezones()}
    if str(name).casefold() not in known:
        close = get_close_matches(str(name).casefold(), [zone for zone in known if "/" in zone], n=1, cutoff=0.8)
        guess = f" Did you mean '{known[close[0]]}'?" if close else ""
        raise InputError(f"--timezone is a name such as Europe/Rome or an offset such as UTC+10, not '{name}'.{guess}")
    return ZoneInfo(known[str(name).casefold()])


def states_zone(texts: pd.Series) -> pd.Series:
    return texts.str.contains(_OWN_ZONE)


def from_zone(dates: pd.Series, texts: pd.Series, zone: tzinfo) -> pd.Series:
    """In UTC, but NaT in an hour that the clocks skip or repeat. A text that states its zone keeps it."""
    converted = dates.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").dt.tz_convert(None)
    return converted.mask(states_zone(texts), dates)


def content(texts: pd.Series) -> Literal["moments", "days", "clocks"] | None:
    """What most of these texts hold. A date at midnight is a day, and a time on a spreadsheet's day 0 a clock."""
    parts = [_split(text) for text in texts]
    days = [day for day, _ in parts if _THREE_NUMBERS.fullmatch(day) or _day_in_words(day)]
    if 2 * sum(not day.startswith(("1899", "1900", "1970-01-01")) for day in days) > len(parts):
        return "moments" if any(seconds % _DAY > 0 for _, seconds in parts) else "days"
    return "clocks" if 2 * np.isfinite(times_of_day(texts)).sum() > len(parts) else None


def times_of_day(texts: pd.Series) -> np.ndarray:
    """In seconds, NaN where unreadable."""
    codes, distinct = pd.factorize(texts)
    return np.array([_time_of_day(text) for text in distinct.tolist()], float)[codes]


def _iso_dates(texts: pd.Series) -> pd.Series | None:
    """The usual column, ten times faster. None for any other."""
    if not _ISO_LINES.fullmatch("\n".join([*np.asarray(texts), ""])):
        return None
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True, cache=False).dt.tz_convert(None)
    if (texts[dates.isna()] != "").any():  # such as 24:00:00
        return None
    return dates.where(dates.between(str(_YEARS.start), str(_YEARS.stop))).dt.round("ms").astype("datetime64[ns]")


def _split(text: str) -> tuple[str, float]:
    """The text of the day, and the seconds since its midnight in UTC."""
    if clock := _CLOCK.search(text):
        return (text[: clock.start()] + " " + text[clock.end() :]).strip(" ,_"), _seconds(clock)
    if compact := re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T ]?(\d\d)(\d\d)(\d\d)Z?)?", text):
        return _split("{}-{}-{} {}:{}:{}".format(*compact.groups("00")))
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if 25_000 < number < 80_000:  # a spreadsheet's days, whose last digits are not exact
            number = round((number + _SPREADSHEET_EPOCH) * _DAY)
        elif not 1e8 < number < 4e9:  # Unix seconds
            return "", np.nan
        return date.fromordinal(_EPOCH.toordinal() + int(number // _DAY)).isoformat(), number % _DAY
    return text, 0.0


def _seconds(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("")
    hour, second = int(hours), float(seconds.replace(",", ".") or 0)
    if half and hour <= 12:
        hour = hour % 12 + (12 if half.lower() == "p" else 0)
    total = hour * 3600 + int(minutes) * 60 + second
    if total > _DAY or int(minutes) > 59 or second >= 61:
        return np.nan
    zone = int(zone_hours or 0) * 3600 + int(zone_minutes or 0) * 60
    return total + zone if sign == "-" else total - zone


def _time_of_day(text: str) -> float:
    if clock := _CLOCK.search(text):
        return _seconds(clock)
    return round(float(text.replace(",", ".")) * _DAY) if re.fullmatch(r"0([.,]\d+)?", text) else np.nan


def _day_numbers(rows: dict[str, int], order: str | None) -> np.ndarray:
    """Days since 1970 of each text. `rows` says where each is first found."""
    fields = {text: found.groups() for text in rows if (found := _THREE_NUMBERS.fullmatch(text))}
    certain = {text: _day(parts, "year-first") for text, parts in fields.items() if len(parts[0]) == 4}
    doubtful = {text: parts for text, parts in fields.items() if text not in certain}
    readings = {name: {text: _day(parts, name) for text, parts in doubtful.items()} for name in ORDERS}
    if doubtful:
        _require_unmangled(certain, readings)
        certain |= readings[_chosen_order(readings, order, rows)]
    days = (certain[text] if text in certain else _day_in_words(text) for text in rows)
    return np.array([(day - _EPOCH).days if day and day.year in _YEARS else np.nan for day in days])


def _day(parts: tuple[str, ...], order: str) -> date | None:
    year, month, day = (parts[position] for position in ORDERS[order])
    century = {2: 1900 if int(year) >= 69 else 2000, 4: 0}.get(len(year))
    with suppress(ValueError):
        return None if century is None else date(century + int(year), int(month), int(day))
    return None


def _day_in_words(text: str) -> date | None:
    """Such as 21-Sep-2016 or "Wed, September 21st, 2016". Any other word may be a time zone, so is not read."""
    numbers = re.findall(r"\d+", text)
    words = [word[:3] for word in re.findall("[a-z]+", text.lower()) if word[:3] not in _IDLE_WORDS]
    if len(numbers) != 2 or len(words) != 1 or words[0] not in _MONTHS:
        return None
    order = "year-first" if len(numbers[0]) == 4 else "day-first"
    return _day((numbers[0], str(_MONTHS.index(words[0]) + 1), numbers[1]), order)


def _chosen_order(readings: dict[str, dict[str, date | None]], order: str | None, rows: dict[str, int]) -> str:
    days = {name: [day for day in reading.values() if day] for name, reading in readings.items()}
    spans = {name: (max(valid) - min(valid)).days for name, valid in days.items() if valid}
    if not spans:
        return "day-first"  # no order makes a date of any of them
    # 25/04/17 could be in 2025, but read so a track's days turn into years: it is a rival only if it is the shorter.
    if order != "year-first" and any(
        spans.get("year-first", 0) >= spans[name] for name in spans.keys() - {"year-first"}
    ):
        spans.pop("year-first", None)
    readable = [text for text in readings["day-first"] if any(readings[name][text] for name in spans)]
    misfits = {name: next((text for text in readable if not readings[name][text]), None) for name in ORDERS}
    if order:
        if misfit := misfits[order]:
            raise InputError(f"row {rows[misfit]} has the date {misfit}, which cannot be {order}. Check --date-order.")
        return order
    possible = [name for name in spans if misfits[name] is None]
    if not possible:
        examples = "; ".join(f"{text} in row {rows[text]} is not {name}" for name in spans if (text := misfits[name]))
        raise InputError(f"the dates mix two orders: {examples}. Write them all one way, best as 2016-03-11.")
    if example := next((text for text in readable if len({readings[name][text] for name in possible}) > 1), None):
        choices = " or ".join(f"--date-order {name} for {readings[name][example]:%d %B %Y}" for name in possible)
        raise InputError(
            f"the order of day and month is ambiguous, as in {example} (row {rows[example]}). Give {choices}."
        )
    return possible[0]


def _require_unmangled(certain: dict[str, date | None], readings: dict[str, dict[str, date | None]]) -> None:
    """A spreadsheet that expects the other order converts the dates that it can, wrongly, and leaves the rest."""
    converted = [day for day in certain.values() if day]
    either_way = any(day and readings["month-first"][text] for text, day in readings["day-first"].items())
    if not either_way and len(converted) > 1 and all(day.day <= 12 for day in converted):
        swapped = [day.replace(month=day.day, day=day.month) for day in converted]
        if max(swapped) - min(swapped) < max(converted) - min(converted):
            raise InputError(
                "a spreadsheet seems to have swapped day and month wherever the day is 12 or less, and left the other "
                "dates as text. Use the tag maker's original file."
            )
