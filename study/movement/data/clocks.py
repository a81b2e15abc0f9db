"""Dates and times of day that are spread over several columns, or written as plain numbers."""

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import numbers
from .columns import Columns, filled
from .formats import ALIASES

JOINED_DATE, JOINED_TIME = r"(year|yr) \+ ", r"(hour|hr)( \+ |$)|.* \+ (min|mn)\w*( \+ |$)"
_PARTS = {
    "year": ("year", "yr"),
    "month": ("month",),
    "day": ("day",),
    "day of year": ("Julianday", "day of year", "yday", "doy"),
    "hour": ("hour", "hr"),
    "minute": ALIASES["minute"][0],
    "second": ("second", "seconds", "sec", "secs"),
}
_MOST = 0.9
_HALF = r"[ap]\.?m\.?"


def join_parts(columns: Columns) -> None:
    """Add columns such as "Year + Julianday" and "Hour + Minute" to the table."""
    found = {part: names[0] for part, usual in _PARTS.items() if (names := columns.called(usual))}
    table = columns.table

    def values(part: str) -> pd.Series:
        return numbers(table, columns.unique(found[part]), lenient=True)

    def add(parts: list[str], texts: pd.Series) -> str:
        name = " + ".join(found[part] for part in parts)
        columns.table = columns.table.assign(**{name: texts.fillna("")})
        return name

    alone = found.keys() >= {"year", "day"} and not found.keys() & {"month", "day of year"}
    if alone and not columns.has_header("date") and (values("day").max() > 31 or columns.maker.one_tag):
        found["day of year"] = found["day"]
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

    found |= {
        part: columns.named[role] for part, role in (("hour", "time"), ("minute", "minute")) if role in columns.named
    }
    found = {part: name for part, name in found.items() if name}
    if found.keys() >= {"hour", "minute"} and values("hour").isin(range(25)).sum() > values("hour").count() / 2:
        parts = [part for part in ("hour", "minute", "second") if part in found]
        hour, *rest = (table[columns.unique(found[part])].str.replace(r"\.0$", "", regex=True) for part in parts)
        name = add(parts, hour.str.cat([texts.str.zfill(2).where(texts != "") for texts in rest], sep=":"))
        if columns.named.keys() & {"time", "minute"}:
            columns.settled["time"] = name


def as_clock(columns: Columns, name: str) -> pd.Series | None:
    """Whole numbers as times such as 14:05, if they can only be hours, or only digits such as 1405 or 140530."""
    texts = columns.table[name].str.replace(r"\.0$", "", regex=True)
    whole = texts.str.fullmatch(r"\d{1,6}")
    if not whole.any() or whole.sum() < _MOST * len(filled(texts)):
        return None
    most, widths = texts[whole].astype(int).max(), set(texts[whole].str.len())
    if (
        most <= 24
        and max(widths) <= 2
        and (most > 12 or name in (*columns.named.values(), *columns.called(_PARTS["hour"])))
    ):
        _require_no_minutes(columns, name)
        return (texts + ":00").where(whole, "")
    # Smaller numbers could count minutes or seconds since midnight, unless they have leading zeros.
    for width, count in ((4, 24 * 60), (6, 24 * 60 * 60)):
        if max(widths) <= width and (most > count or (widths == {width} and texts[whole].str.startswith("0").any())):
            digits = texts.str.zfill(width)
            if digits[whole].str.fullmatch(r"([01]\d|2[0-4])([0-5]\d)+").all():
                return digits.str.replace(r"(\d\d)(?=\d)", r"\1:", regex=True).where(whole, "")
    return None


def _require_no_minutes(columns: Columns, hours: str) -> None:
    following = columns.table.columns[columns.table.columns.get_loc(hours) + 1 :][:1]
    found = columns.unused(name=r"^m(?!on)|\bmin", holding=r"[0-5]?\d(\.0)?") if "minute" not in columns.named else {}
    for name in found:
        if name in following or "min" in name.lower():
            raise InputError(
                f"'{hours}' holds whole hours, and '{name}' may hold their minutes. If it does, give "
                f"--column time={hours!r} --column minute={name!r}; if not, --column minute="
            )


def with_halves(columns: Columns, dates: pd.Series, clocks: pd.Series) -> pd.Series:
    """Times on a 12-hour clock take their AM or PM from another column, whatever its name."""
    found = tuple(columns.unused(holding=_HALF)) if dates.dt.hour.max() <= 12 else ()
    if not (found or columns.named.get("am_pm")) or clocks.str.contains(r"(?i)\d\s*[ap]\.?m").any():
        return dates
    column = columns.choose("am_pm", lambda one, other: columns.table[one].equals(columns.table[other]), (found,))
    if column is None:
        return dates
    halves = columns.table[column].str.lower().str.replace(".", "")
    hours = dates.dt.hour
    shift = 12 * ((halves == "pm") & (hours < 12)).astype(int) - 12 * ((halves == "am") & (hours == 12)).astype(int)
    return (dates + shift.to_numpy() * np.timedelta64(1, "h")).where(halves.isin(["am", "pm"]))
