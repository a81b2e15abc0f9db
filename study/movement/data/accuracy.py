"""The error of each fix, from the best that its row says: an SD, that it is GPS, an Argos ellipse, or a class."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import MISSING, numbers
from ..argos import ARGOS

KM_PER_DEGREE = 111.195
EAST = 90.0
# Real ellipses, GPS fixes and stated SDs all have outliers, which a normal error would bend the path to.
_ELLIPSE_DF, _OTHER_DF = 3.0, 5.0
# Typical values beyond these are in the wrong unit.
_LEAST_SEMI_MAJOR_METRES, _MOST_SD_DEGREES = 20, 15
_ELLIPSES_TO_TELL = 10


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


def read_errors(table: pd.DataFrame, columns: Mapping[str, str], lat: pd.Series, default: FixError) -> pd.DataFrame:
    """`lc` and the fields of `FixError` for each row. `error` is "" where nothing says what it is."""

    def words(role: str) -> pd.Series:
        return (table[columns[role]] if role in columns else pd.Series("", table.index)).astype("category")

    def values(role: str) -> pd.Series:
        return numbers(table, columns[role], lenient=True) if role in columns else pd.Series(np.nan, table.index)

    def lengths(role: str) -> pd.Series:
        given = values(role)
        return given.where((given > 0) & (given < np.inf))  # a length of 0 means that it is missing

    lc = words("lc").map(_class_name).astype(str)
    is_gps = words("type").map(lambda kind: bool(re.search("gps|gnss|fastloc", kind.lower()))).astype(bool)
    lc = lc.mask(is_gps & (lc != "F"), "G")
    codes, names = pd.factorize(lc)
    errors = pd.DataFrame([_BY_CLASS.get(name, _UNKNOWN if name else default) for name in names]).iloc[codes]
    errors = errors.set_axis(table.index)

    def replace(kind: str, first: pd.Series, second: pd.Series, df: float, bearing: pd.Series | float = EAST) -> None:
        given = pd.DataFrame(dict(zip(FixError._fields, (kind, first, second, df, df, bearing), strict=True))).dropna()
        errors.loc[given.index] = given

    major, lon_sd, lat_sd = lengths("smaj").where(errors["error"] != "gps"), lengths("lon_sd"), lengths("lat_sd")
    if major.median() < _LEAST_SEMI_MAJOR_METRES and major.count() >= _ELLIPSES_TO_TELL:
        raise InputError(f"{columns['smaj']} is typically {major.median():g}, too small for metres. Give it in metres.")
    if lat_sd.median() > _MOST_SD_DEGREES:
        raise InputError(
            f"{columns['lat_sd']} is typically {lat_sd.median():g}, too large for degrees. Give it in degrees, or "
            "rename it sd_m if it is in metres."
        )
    # An Argos ellipse's semi-axes are √2 SDs (McClintock et al. 2015).
    replace("ellipse", major / 1000 / np.sqrt(2), lengths("smin") / 1000 / np.sqrt(2), _ELLIPSE_DF, values("eor"))
    replace("sd", lengths("sd") / 1000, lengths("sd") / 1000, _OTHER_DF)
    east_west = lon_sd * KM_PER_DEGREE * np.cos(np.radians(lat.clip(-89.9, 89.9)))
    replace("sd", east_west, lat_sd * KM_PER_DEGREE, _OTHER_DF)
    return errors.assign(lc=lc)


def _class_name(text: str) -> str:
    if text.casefold() in MISSING:
        return ""
    name = re.sub(r"^(LC|CLASS|')\s*|[.,]0+$", "", text.upper().replace("−", "-"))
    return _OTHER_SPELLINGS.get(name, name)
