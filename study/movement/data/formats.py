"""Which column of a tag maker's file holds what."""

from collections.abc import Mapping
from difflib import get_close_matches

import pandas as pd

from ...errors import InputError, require_known
from ...io.tables import folded, matching_columns

# In order of preference. Letter case and punctuation do not count.
ALIASES = {
    "id": (
        *("individual-local-identifier", "DeployID", "ref", "animal id", "individual id", "animal", "individual", "id"),
        *("track id", "tag-local-identifier", "Platform ID No.", "Platform ID", "ptt", "tag id", "tag"),
    ),
    "date": ("timestamp", "Loc. date", "d_date", "date time", "date time utc", "date", "date utc", "gmt", "time"),
    "time": ("time", "time utc"),
    "lon": ("location-long", "lon", "longitude", "long", "lng", "lon.x"),
    "lat": ("location-lat", "lat", "latitude", "lat.x"),
    "lc": ("lc", "argos:lc", "Loc. quality", "LocationQuality", "lq", "location class", "Loc. class", "Quality"),
    "type": ("sensor-type", "Loc. type", "Type"),
    "smaj": ("smaj", "argos:semi-major", "Error Semi-major axis", "Semi-major axis", "semi-major"),
    "smin": ("smin", "argos:semi-minor", "Error Semi-minor axis", "Semi-minor axis", "semi-minor"),
    "eor": ("eor", "argos:orientation", "Error Ellipse orientation", "Ellipse orientation"),
    "lon_sd": ("lonerr", "x.sd", "lon_sd"),
    "lat_sd": ("laterr", "y.sd", "lat_sd"),
    "sd": ("sd_m", "error_m"),
    "visible": ("visible",),
}
_REQUIRED = {"id": "the animal", "date": "the date and time", "lon": "longitude", "lat": "latitude"}
_TOGETHER = (("smaj", "smin", "eor"), ("lon_sd", "lat_sd"))
_MOST_LISTED = 30
BY_FILE = "file"
"""Stands in for the id column where each file holds one animal."""


def known_names(named: Mapping[str, str]) -> list[str]:
    for role in named:
        require_known(role, ALIASES, "column role")
    return [*named.values(), *(name for names in ALIASES.values() for name in names)]


def find_columns(table: pd.DataFrame, named: Mapping[str, str]) -> dict[str, str]:
    """The table's column for each role that it has. A column named by hand comes before the usual names."""
    found = {}
    for role, name in named.items():
        if matches := matching_columns(table.columns, name):
            found[role] = matches[0]
        elif (role, name) != ("id", BY_FILE):
            require_known(name, table.columns, "column")
    by_folded = {folded(column): column for column in reversed(table.columns)}
    for role, aliases in ALIASES.items():
        present = [by_folded[name] for name in map(folded, aliases) if name in by_folded]
        free = [column for column in present if column not in found.values()]
        if role not in named and free:
            found[role] = next((column for column in free if (table[column].to_numpy() != "").any()), free[0])
    for column in found.values():
        if (table.columns == column).sum() > 1:
            raise InputError(f"two columns are named '{column}'. Rename or delete one.")
    _require_complete(found.keys() | named.keys(), list(table.columns))
    return found


def _require_complete(roles: set[str], columns: list[str]) -> None:
    if missing := [role for role in _REQUIRED if role not in roles]:
        remedy = " ".join(f"--column {role}={_nearest(role, columns)}" for role in missing)
        alone = f" If each file is one animal, use --column id={BY_FILE}." if "id" in missing else ""
        listing = ", ".join(column[:40] for column in columns[:_MOST_LISTED])
        if len(columns) > _MOST_LISTED:
            listing += ", ..."
        raise InputError(
            f"no column was recognised for {' or '.join(_REQUIRED[role] for role in missing)}. "
            f"Name it by hand: {remedy}.{alone} The columns are: {listing}."
        )
    for group in _TOGETHER:
        if roles.intersection(group) and (missing := [role for role in group if role not in roles]):
            raise InputError(
                f"the errors need all of {', '.join(group)}, but no column was recognised for {missing[0]}. "
                f"Name it with --column {missing[0]}={_nearest(missing[0], columns)}, or delete the others."
            )


def _nearest(role: str, columns: list[str]) -> str:
    """A likely column to put in the remedy."""
    by_folded = {folded(column): column for column in columns}
    for alias in ALIASES[role]:
        if close := get_close_matches(folded(alias), by_folded, n=1, cutoff=0.8):
            return repr(by_folded[close[0]])
    return "NAME"
