"""What tag makers and their users call each column."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...io.tables import folded

type Ranks = tuple[tuple[str, ...], ...]
"""Names, the surest first. Columns of one rank must agree. Letter case and punctuation do not count."""


def _in_degrees(*names: str) -> tuple[str, ...]:
    return tuple(f"{name} {unit}".strip() for name in names for unit in ("", "deg", "degrees", "dd", "wgs84"))


def _in_zone(names: Iterable[str], *zones: str) -> tuple[str, ...]:
    return tuple(form for name in names for zone in zones for form in (f"{name} {zone}", f"{zone} {name}"))


def _by_zone(*names: str, alone: tuple[str, ...] = ()) -> Ranks:
    """The ranks are UTC, no stated zone, and local time."""
    return (*_in_zone(names, "utc", "gmt"), *alone), names, _in_zone(names, "local", "lmt", "study local")


def _sides(*names: str, short: str) -> tuple[str, ...]:
    return tuple(f"{name} {word}" for name in names for word in ("hemisphere", "hemi", "dir", "ref", short))


DEPLOYMENT = "DeployID"
ALIASES: dict[str, Ranks] = {
    "id": (
        ("individual-local-identifier",),
        ("animal id", "individual id", "individual"),
        (DEPLOYMENT, "ref", "animal", "id", "track id"),
        (
            *("tag-local-identifier", "Platform ID No.", "Platform ID", "ptt", "tag id", "tag", "tag-serial-number"),
            *("collar id", "id collar", "collar", "CollarSerialNumber", "device id"),
        ),
    ),
    "date": _by_zone(
        *("timestamp", "date time", "date and time", "date", "timestamp-of-fix", "acquisition time", "acq. time"),
        alone=("utc", "gmt"),
    ),
    "time": _by_zone("time"),
    "minute": (("minute", "minutes", "min", "mins", "mn"),),
    "am_pm": (("am/pm", "meridiem"),),
    "timezone": ((),),  # never by its name: it may be the site's zone, beside times in UTC
    "lon": (
        ("location-long",),
        _in_degrees("lon", "longitude", "long", "lng", "GPS Longitude"),
        ("lon.x",),
        ("lon1", "long1", "Long1(E)", "longitude1", "argos:lon1"),  # Argos's second solution is a mirror image
    ),
    "lat": (
        ("location-lat",),
        _in_degrees("lat", "latitude", "GPS Latitude"),
        ("lat.x",),
        ("lat1", "Lat. sol. 1", "Lat1(N)", "latitude1", "argos:lat1"),
    ),
    "east_west": (("E/W", "east/west", *_sides("lon", "long", "longitude", short="ew")),),
    "north_south": (("N/S", "north/south", *_sides("lat", "latitude", short="ns")),),
    "lc": (
        ("lc", "argos:lc", "Loc. quality", "LocationQuality", "lq", "location class", "Loc. class"),
        ("Quality",),
    ),
    "type": (("sensor-type",), ("Loc. type",), ("Type",)),
    "smaj": (("smaj", "argos:semi-major", "Error Semi-major axis", "Semi-major axis", "semi-major"),),
    "smin": (("smin", "argos:semi-minor", "Error Semi-minor axis", "Semi-minor axis", "semi-minor"),),
    "eor": (("eor", "argos:orientation", "Error Ellipse orientation", "Ellipse orientation"),),
    "lon_sd": (("lonerr", "lon_sd"),),
    "lat_sd": (("laterr", "lat_sd"),),
    "x_sd": (("x.sd",),),
    "y_sd": (("y.sd",),),
    "sd": (("sd_m", "error_m"),),
    "accuracy": (
        ("eobs:horizontal-accuracy-estimate", "horizontal-accuracy-estimate"),
        ("GPS Horizontal Error",),
        ("location-error-numerical",),
    ),
    "hdop": (("gps:hdop", "hdop", "GPS Horizontal Dilution"), ("gps:dop", "dop"), ("gps:pdop", "pdop")),
    "visible": (("visible",),),
    "outlier": (
        ("manually-marked-outlier", "algorithm-marked-outlier", "import-marked-outlier", "outlier", "is outlier"),
    ),
    "valid": (("manually-marked-valid",),),
}
ANIMAL_RANKS = 2
"""So many ranks of ids name the animal for certain."""
PROJECTED: dict[str, Ranks] = {
    "lon": (("easting", "utm easting", "utm x", "x utm", "utm e"), ("x",)),
    "lat": (("northing", "utm northing", "utm y", "y utm", "utm n"), ("y",)),
}


class Maker(NamedTuple):
    """An export that is known by the columns in `marks`, and what its names alone do not say."""

    marks: tuple[str, ...]
    columns: Mapping[str, str] = {}
    utc: bool = False
    gps: bool = False
    one_tag: bool = False
    """Whether a file without ids is one tag's"""
    unusable: tuple[str, str, str] | None = None
    """A column, the pattern in it of rows that are not the animal's fixes, and the reason"""
    note: str = ""


_EOBS_STATUS = "[BCD]$", "marked by the tag as having no valid position"
_ATS_CLOCK = "An ATS collar keeps the time that it was set to. If that is not UTC, give --timezone."
_MAKERS = {
    "Movebank": Maker(
        ("timestamp", "location-long", "location-lat"),
        {"date": "timestamp"},
        utc=True,
        unusable=("eobs:status", *_EOBS_STATUS),
    ),
    "CLS": Maker(("Loc. date",), {"date": "Loc. date"}),
    "SMRU": Maker(("d_date",), {"date": "d_date"}),
    "Wildlife Computers locations": Maker(("Instr", "Quality"), {"lc": "Quality"}),
    "Wildlife Computers raw Argos": Maker(
        ("PassDate", "PassTime", "Class"), {"date": "PassDate", "time": "PassTime", "lc": "Class"}, utc=True
    ),
    # Its columns called Id are satellites.
    "Wildlife Computers FastGPS": Maker(
        ("Name", "Day", "Time", "LocNumber"), {"id": "Name", "date": "Day", "time": "Time"}, utc=True, gps=True
    ),
    "Telonics": Maker(
        ("GPS Fix Time", "GPS Latitude"),
        {"date": "GPS Fix Time"},
        gps=True,
        one_tag=True,
        unusable=("Predeployment Data", "yes", "marked as before the deployment"),
    ),
    "Ornitela": Maker(
        ("device_id", "datatype", "satcount"), gps=True, unusable=("datatype", "sen", "a sensor's reading, not a fix")
    ),
    "ATS": Maker(("CollarSerialNumber", "Hour", "Minute"), gps=True, note=_ATS_CLOCK),
    "ATS, from the collar": Maker(("Year", "Day", "Hour", "Blocknumber"), gps=True, one_tag=True, note=_ATS_CLOCK),
    "e-obs": Maker(
        ("tag-serial-number", "timestamp-of-fix"),
        {"date": "timestamp-of-fix"},
        utc=True,
        gps=True,
        unusable=("status", *_EOBS_STATUS),
    ),
    "Lotek, from the collar": Maker(("GMT Time", "DOP"), gps=True, one_tag=True),
    "Lotek and Vectronic, from the collar": Maker(("Time GMT", "DOP"), gps=True, one_tag=True),
}


def maker_of(columns: Iterable[str]) -> Maker:
    present = set(map(folded, columns))
    return next((maker for maker in _MAKERS.values() if present.issuperset(map(folded, maker.marks))), Maker(()))


def names_for(*roles: str) -> list[str]:
    """Every name that a column for one of these roles may have."""
    ranks = [rank for role in roles for rank in (*ALIASES[role], *PROJECTED.get(role, ()))]
    makers = [maker.columns[role] for maker in _MAKERS.values() for role in roles if role in maker.columns]
    return [*(name for rank in ranks for name in rank), *makers]
