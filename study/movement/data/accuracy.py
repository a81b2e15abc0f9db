"""The error of each fix, from the best that its row says: an SD, GPS accuracy, an Argos ellipse, or a class."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import MISSING, significant
from ..argos import ARGOS
from .columns import Columns
from .formats import ALIASES
from .projection import nearest_turn

KM_PER_DEGREE = 111.195
EAST = 90.0
# Real ellipses, GPS fixes and stated SDs all have outliers, which a normal error would bend the path to.
_ELLIPSE_DF, _OTHER_DF = 3.0, 5.0
# Typical values beyond these are in the wrong unit.
_LEAST_SEMI_MAJOR_METRES, _MOST_SD_DEGREES = 20, 15
_FIXES_TO_TELL = 10
_METRES_PER_HDOP = 10
_FINEST_METRES = 1  # no animal's tag does better


class FixError(NamedTuple):
    """Student t errors along two axes. Scales are in km; the bearing of axis 1 is in degrees clockwise from north."""

    error: str
    scale_1: float
    scale_2: float
    df_1: float
    df_2: float
    bearing: float = EAST


def _round(kind: str, km: float) -> FixError:
    return FixError(kind, km, km, _OTHER_DF, _OTHER_DF)


_BY_CLASS = {name: FixError("class", row.scale_x, row.scale_y, row.df_x, row.df_y) for name, row in ARGOS.items()}
_BY_CLASS |= {"Z": _BY_CLASS["B"], "G": _round("gps", 0.05), "F": _round("gps", 0.01)}
_UNKNOWN = FixError("", np.nan, np.nan, np.nan, np.nan)
_OTHER_SPELLINGS = {"-1": "A", "-2": "B", "-3": "Z", "-9": "Z", "GPS": "G", "FASTGPS": "G", "FASTLOC": "G"}


def stated_error(text: str | None) -> FixError:
    """The error that the user gives to fixes that state none."""
    if text is None:
        return _UNKNOWN
    if (name := _class_name(str(text))) in _BY_CLASS and isinstance(text, str):
        return _BY_CLASS[name]
    length = re.fullmatch(r"(\d*\.?\d+)\s*(k?)m", str(text).strip().lower())
    if not length or float(length[1]) == 0:
        raise InputError(f"--error is gps, an Argos class such as B, or an SD with its unit such as 30m; not '{text}'.")
    return _round("sd", float(length[1]) / (1 if length[2] else 1000))


def read_errors(columns: Columns, places: pd.DataFrame, default: FixError) -> pd.DataFrame:
    """`lc` and the fields of `FixError` for each row. `error` is "" where nothing says what it is.

    `places` has the id, lon and lat of the rows that are usable so far.
    """
    index = columns.table.index

    def lengths(role: str) -> pd.Series:
        given = columns.values(role)
        if role in columns.taken and re.search(r"(?i)(?<![a-z])km\b", heading := columns.heading(columns.taken[role])):
            raise InputError(f"'{heading}' is in kilometres. Give it in metres, and change its heading to say so.")
        return given.where((given > 0) & (given < np.inf))  # a length of 0 means that it is missing

    def replace(kind: str, first: pd.Series, second: pd.Series, df: float, bearing: pd.Series | float = EAST) -> None:
        if (given := (first + second + bearing).notna()).any():
            for field, value in zip(FixError._fields, (kind, first, second, df, df, bearing), strict=True):
                errors[field] = errors[field].mask(given, value)

    major, minor, bearing = lengths("smaj"), lengths("smin"), columns.values("eor")
    columns.require_together("smaj", "smin", "eor")
    accuracy, hdop = lengths("accuracy"), lengths("hdop")
    kind = columns.words("type", lambda text: "gps" if re.search("gps|gnss|fastloc", text.lower()) else text.lower())
    if not any(re.search("gps|argos", text) for text in kind.unique()):
        columns.taken.pop("type", None)  # of something else
    from_gps = columns.maker.gps or "hdop" in columns.taken
    lc = _classes(columns, kind, default, from_gps, places.index)
    lc = lc.mask((kind == "gps") & (lc != "F"), "G") if "type" in columns.taken else lc
    # SMRU's Argos files have an hdop too.
    if from_gps and default is _UNKNOWN and not columns.taken.keys() & {"lc", "smaj", "type"}:
        default = _BY_CLASS["G"]
    codes, names = pd.factorize(lc)
    errors = pd.DataFrame([_BY_CLASS.get(name, _UNKNOWN if name else default) for name in names]).iloc[codes]
    errors = errors.set_axis(index)
    gps, unknown = (errors["error"].isin([name]) for name in ("gps", ""))

    if major[~gps].median() < _LEAST_SEMI_MAJOR_METRES and major[~gps].count() >= _FIXES_TO_TELL:
        raise InputError(
            f"'{columns.taken['smaj']}' is typically {major.median():g}, too small for metres. Give it in metres."
        )
    for role, metres in (("hdop", hdop.where(gps) * _METRES_PER_HDOP), ("accuracy", accuracy.where(gps | unknown))):
        replace("gps" if role == "hdop" else "sd", metres / 1000, metres / 1000, _OTHER_DF)
        if metres.isna().all():
            columns.taken.pop(role, None)
    # An Argos ellipse's semi-axes are √2 SDs (McClintock et al. 2015).
    replace("ellipse", major.mask(gps) / 1000 / np.sqrt(2), minor / 1000 / np.sqrt(2), _ELLIPSE_DF, bearing)
    sd = lengths("sd") / 1000
    replace("sd", sd, sd, _OTHER_DF)
    x_sd, y_sd, lon_sd, lat_sd = map(lengths, ("x_sd", "y_sd", "lon_sd", "lat_sd"))
    columns.require_together("x_sd", "y_sd")
    columns.require_together("lon_sd", "lat_sd")
    if y_sd.notna().any() and _are_degrees(columns, x_sd, y_sd, places):
        lon_sd, lat_sd = lon_sd.fillna(x_sd), lat_sd.fillna(y_sd)
    else:
        replace("sd", x_sd / 1000, y_sd / 1000, _OTHER_DF)
    if lat_sd.notna().any():
        _require_degrees(columns, lat_sd, places)
        east_west = lon_sd * KM_PER_DEGREE * np.cos(np.radians(places["lat"].reindex(index).clip(-89.9, 89.9)))
        replace("sd", east_west, lat_sd * KM_PER_DEGREE, _OTHER_DF)
    return errors.assign(lc=lc)


def require_errors(errors: pd.DataFrame) -> None:
    lacking = errors.loc[errors["error"].isin([""]), "lc"]
    if 2 * len(lacking) <= len(errors):
        return
    usual = lacking.mode().iloc[0]
    if usual == "GL":
        raise InputError(
            "class GL needs SDs. Name them with --column lon_sd=NAME --column lat_sd=NAME if they are degrees, or "
            "with x_sd and y_sd if they are metres."
        )
    if usual:
        raise InputError(
            f"most location classes are unknown, such as '{usual}'. The classes are 3, 2, 1, 0, A, B, Z, G and F: "
            "name their column with --column lc=NAME or, if there is none, give --column lc= and --error."
        )
    raise InputError(
        "most rows say nothing of how accurate their fix is. If they are GPS fixes, give --error gps, or an SD such as "
        "--error 30m. Or name a column with --column lc=NAME (Argos class) or --column sd=NAME (metres)."
    )


def _classes(columns: Columns, kind: pd.Series, default: FixError, from_gps: bool, usable: pd.Index) -> pd.Series:
    """A GPS tag's "Quality" may run from 1 to 3 as well, so that name needs other signs of Argos."""
    lc = columns.words("lc", _class_name)
    column = columns.taken.get("lc")
    if column not in columns.called(ALIASES["lc"][-1]) or default.error == "class":
        return lc
    if "smaj" in columns.taken or kind.str.contains("argos").any():
        return lc
    values = lc[usable]
    classes = values[values != ""].isin(_BY_CLASS).mean() > 0.9
    # --error is for the rows without a class, if there are any.
    if classes and values.isin(["A", "B", "Z", "G"]).any() and (default is _UNKNOWN or (values == "").any()):
        return lc
    if classes and default is _UNKNOWN and not from_gps and not (kind == "gps").any():
        raise InputError(
            f"'{column}' could be Argos classes or a GPS tag's own score. Give --column lc={column} for Argos, "
            "or --error gps."
        )
    columns.notes.append(f"'{column}' is not taken for Argos classes. If it holds them, give --column lc={column}.")
    del columns.taken["lc"]
    return pd.Series("", lc.index)


def _exceeds_tracks(degrees: float, places: pd.DataFrame) -> bool:
    """Fixes scatter by their error at least, so a true SD is never wider than the widest track."""
    east = nearest_turn(places["lon"] - places.groupby("id")["lon"].transform("first"))
    tracks = places[["lat"]].assign(east=east * np.cos(np.radians(places["lat"]))).groupby(places["id"])
    widths = np.hypot(*(tracks.quantile(0.95) - tracks.quantile(0.05)).to_numpy().T)
    return degrees > _MOST_SD_DEGREES or (len(places) >= _FIXES_TO_TELL and degrees > widths.max())


def _are_degrees(columns: Columns, x_sd: pd.Series, y_sd: pd.Series, places: pd.DataFrame) -> bool:
    """aniMotum's code reads x.sd and y.sd as metres, but some files hold degrees under those names."""
    if "y_sd" in columns.named or _exceeds_tracks(y_sd.median(), places):
        return False
    x, y = columns.taken.pop("x_sd"), columns.taken.pop("y_sd")
    if min(x_sd.median(), y_sd.median()) >= _FINEST_METRES:
        raise InputError(
            f"'{y}' is typically {y_sd.median():g}, which could be metres or degrees. Give --column x_sd={x} "
            f"--column y_sd={y} for metres, or --column lon_sd={x} --column lat_sd={y} for degrees."
        )
    columns.taken |= {"lon_sd": x, "lat_sd": y}
    columns.notes.append(f"'{x}' and '{y}' are too small for metres, and are read as degrees.")
    return True


def _require_degrees(columns: Columns, lat_sd: pd.Series, places: pd.DataFrame) -> None:
    typical = lat_sd.median()
    if typical > _MOST_SD_DEGREES or ("lat_sd" not in columns.named and _exceeds_tracks(typical, places)):
        x, y, km = columns.taken["lon_sd"], columns.taken["lat_sd"], significant(typical * KM_PER_DEGREE, 3)
        raise InputError(
            f"'{y}' is typically {typical:g}, too large for degrees: that is {km} km. "
            f"If it is in metres, give --column x_sd={x!r} --column y_sd={y!r}. If it is in degrees, name them as "
            "lon_sd and lat_sd."
        )


def _class_name(text: str) -> str:
    if text.casefold() in MISSING:
        return ""
    name = re.sub(r"^(LC|CLASS|')\s*|[.,]0+$", "", text.upper().replace("−", "-"))
    return _OTHER_SPELLINGS.get(name, name)
