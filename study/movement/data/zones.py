"""What a file says of the zone of its times: in a heading, in its title, or in a column of zones."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from ...errors import InputError
from ...io.numbers import is_missing
from ...io.tables import folded
from .columns import Columns, words_of
from .dates import from_zone, time_zone

UTC, UNSTATED, LOCAL = range(3)
ADVICE = "--timezone NAME: a place such as Europe/Rome if the clock followed summer time, or an offset such as UTC+10"
_ABBREVIATIONS = """
    ACDT ACST ADT AEDT AEST AET AKDT AKST ART AST AWST BRT BST CAT CDT CEST CET CLST CLT COT CST EAT EDT EEST EET EST
    FKST HKT HST ICT IST JST KST MDT MESZ MEZ MSK MST NDT NST NZDT NZST PDT PET PST SAST SGT WAT WEST WET WIB
"""
_PLACE = r"(?:Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Europe|Indian|Pacific|US|Canada)/[\w/-]+"
_OFFSET = r"(?:utc|gmt)[\s_]*[-+−]\s*(?:0?[1-9]|0?0:?[1-9])[\d:.]*"
_NO_OFFSET = r"z|(etc/)?(utc|gmt)|(utc|gmt)?\s*[-+]?0+([:.]0+)*"


def zone_named(text: str) -> str | None:
    """A zone other than UTC that a heading names."""
    if found := re.search(f"{_OFFSET}|{_PLACE}", text, re.IGNORECASE):
        return found[0]
    return next((word for word in words_of(text) if word.upper() in _ABBREVIATIONS.split()), None)


def zone_rank(heading: str) -> int:
    if zone_named(heading):
        return LOCAL
    if re.search("utc(?!om)|gmt", folded(heading)):
        return UTC
    return LOCAL if re.search("local|lmt", folded(heading)) else UNSTATED


def require_no_zone(columns: Columns, names: list[str], title: str) -> None:
    """Before the times in `names` are taken for UTC. An abbreviation may mean several zones, so the user says which."""
    for heading in map(columns.heading, names):
        if zone := zone_named(heading):
            raise InputError(f"'{heading}' is in {zone}. Give that zone with {ADVICE}.")
    if columns.maker.utc or zone_rank(columns.heading(names[-1])) == UTC:
        return
    for line in title.split("\n"):
        if re.search(r"\btime(s|zone)?\b", line, re.IGNORECASE) and (zone := zone_named(line)):
            raise InputError(f"the title gives the time zone {zone}. Give the zone of '{names[-1]}' with {ADVICE}.")
    for name, zone in zones_given(columns) if "timezone" not in columns.named else ():
        raise InputError(
            f"'{name}' gives the time zone {zone}. If '{names[-1]}' is in that zone, give "
            f"--column timezone={name!r}. If it is in UTC, give --timezone UTC."
        )


def zones_given(columns: Columns) -> Iterator[tuple[str, str]]:
    """Each unused column of zones, with the first of them that is not UTC."""
    found = columns.unused(name=r"time ?zone|\btz|(utc|gmt) ?(offset|diff)|offset ?(from )?(utc|gmt)")
    found |= columns.unused(holding=f"{_OFFSET}|{_PLACE}")
    found |= columns.unused(name="zone|offset", holding="|".join([*_ABBREVIATIONS.split(), r"[-+]\d\d:?\d\d"]))
    for name, texts in found.items():
        if len(zones := texts[~texts.str.fullmatch(_NO_OFFSET, case=False)]):
            yield name, zones.iloc[0]


def from_zones(dates: pd.Series, texts: pd.Series, zones: pd.Series) -> pd.Series:
    """As `from_zone`, where each row has its own."""
    converted = pd.Series(pd.NaT, dates.index, dates.dtype)
    for text, rows in zones[~is_missing(zones) & dates.notna()].groupby(zones).groups.items():
        name = re.sub(r"^(?=\d)", "+", re.sub(r"\s|\.0$", "", text).replace("−", "-"))
        zone = None
        if name.upper() not in _ABBREVIATIONS.split():  # the library's CET has summer time, and its MST has none
            with suppress(InputError):
                zone = time_zone("UTC" if re.fullmatch(_NO_OFFSET, name, re.IGNORECASE) else name)
        if zone is None:
            raise InputError(
                f"'{zones.name}' is '{text}' in row {rows[0]}, which is not one clear zone. Write it as a place such "
                "as Europe/Rome or an offset such as +10:00."
            )
        converted[rows] = from_zone(dates[rows], texts[rows], zone)
    return converted
