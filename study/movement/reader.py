"""Tag makers' files as fixes in kilometres, each with its error. Every row that is not used is listed, with why."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError, require_known
from ..io.numbers import MISSING, numbers
from ..io.tables import TableSource, read_table
from .data.accuracy import FixError, read_errors, stated_error
from .data.dates import ORDERS, read_dates
from .data.formats import find_columns, known_names
from .data.projection import Projection, nearest_turn

_LISTED = ["file", "row", "id", "date", "lon", "lat"]
_FIX_COLUMNS = ["id", "date", "lon", "lat", "lc", "error", "x", "y", "scale_1", "scale_2", "df_1", "df_2", "angle"]
_SAME_PLACE = 0.00006
"""Degrees. One tag's fixes come with four decimals from one portal and five from another."""
_MOST_STRETCH = 0.1  # of the projection, before a note says so
_FAR_SIDE_SCALE = 10  # the projected length of a km
_MOST_SHARED_DATES = 0.3  # the share of fixes on another's day, in a file without times


@dataclass(frozen=True)
class TrackData:
    """Fixes in order of animal and time.

    `x` and `y` are in km, and comparable within an animal. A fix's errors are Student t, with `scale_1` (km) and
    `df_1` along the axis at `angle` (radians, anticlockwise from x), and `scale_2` and `df_2` across it.
    """

    fixes: pd.DataFrame
    left_out: pd.DataFrame
    projection: Projection
    notes: list[str]

    def without(self, unwanted: Any, reason: Any) -> Self:
        """Move the fixes where `unwanted` is true to `left_out`."""
        unwanted = np.asarray(unwanted, bool)
        left_out = _joined([self.left_out, _listed(self.fixes[unwanted], reason)])
        return replace(self, fixes=self.fixes[~unwanted].reset_index(drop=True), left_out=left_out)


def read_tracks(
    sources: TableSource | Iterable[TableSource],
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    error: str | None = None,
) -> TrackData:
    """Read CSV files, xlsx files or DataFrames, in any mix of formats.

    columns: the column for any role of `formats.ALIASES` whose name is not recognised.
    date_order: "day-first", "month-first" or "year-first", where the dates do not show it.
    error: "gps", an Argos class or an SD such as "30m", for fixes whose rows say nothing of their error.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike | pd.DataFrame) else list(sources)
    if not sources:
        raise InputError("Name at least one file of tracks.")
    if date_order is not None:
        require_known(date_order, ORDERS, "date order")
    named, default = dict(columns or {}), stated_error(error)
    usable, unusable = [], []
    for number, source in enumerate(sources, 1):
        name = f"table {number}" if isinstance(source, pd.DataFrame) else str(source)
        table = read_table(source, expected=known_names(named))
        try:
            rows, rejected = _read_rows(table, name, named, date_order, default)
        except InputError as fault:
            raise InputError(f"In {name}, {str(fault)[0].lower()}{str(fault)[1:]}") from None
        usable.append(rows)
        unusable.append(rejected)
    fixes, left_out = _joined(usable), _joined(unusable)
    if fixes.empty:
        raise InputError(f"No row holds a usable fix: {reasons_counted(left_out)}.")

    fixes = fixes.iloc[np.lexsort((fixes["lon"] % 360, fixes["lat"], fixes["date"], _ranks(fixes["id"])))]
    repeated = _repeats(fixes)
    left_out = _joined([left_out, _listed(fixes[repeated].sort_index(), "repeats another row's fix")])
    fixes = fixes[~repeated].reset_index(drop=True)
    projection = Projection.suiting(fixes)
    plane = projection.to_plane(fixes)
    fixes = fixes.assign(x=plane["x"], y=plane["y"], angle=plane["north"] - np.radians(fixes["bearing"]))
    for name in ("scale_1", "scale_2"):
        fixes[name] *= plane["scale"]
    notes = []
    if projection.stretch > _MOST_STRETCH:
        notes.append(f"The tracks are too wide for any flat map. Projection: {projection}.")
    data = TrackData(fixes[[*_FIX_COLUMNS, "file", "row"]], left_out, projection, notes)
    far_side = ~(plane["scale"] < _FAR_SIDE_SCALE)
    return data.without(far_side, "on the far side of the globe from the animal's other fixes")


def reasons_counted(left_out: pd.DataFrame) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in left_out["reason"].value_counts().items())


def _read_rows(
    table: pd.DataFrame, name: str, named: Mapping[str, str], date_order: str | None, default: FixError
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One table's usable fixes, and the listing of its other rows."""
    columns = find_columns(table, named)
    if table.empty:
        raise InputError("there is a header but no rows.")
    text = pd.DataFrame({role: table[column] for role, column in columns.items()}).assign(file=name, row=table.index)
    if "id" not in columns:
        text["id"] = Path(name).stem
    lon, lat = (numbers(table, columns[role], lenient=True) for role in ("lon", "lat"))
    dates = read_dates(text["date"], text.get("time"), date_order)
    blank = {role: _is_one_of(text[role], MISSING) for role in ("date", "lon", "lat")}
    for role, values, kind in (("date", dates, "date"), ("lon", lon, "decimal degree"), ("lat", lat, "decimal degree")):
        _require_mostly_readable(text[role][~blank[role]], values[~blank[role]], columns[role], role, kind)
    _require_degrees(lon, lat, columns)
    errors = read_errors(table, columns, lat, default)
    usable, reasons = np.ones(len(table), bool), np.empty(len(table), object)

    def reject(faulty: pd.Series, reason: str) -> None:
        """A row keeps the first reason that it is given."""
        rows = usable & faulty.to_numpy(bool)
        usable[rows], reasons[rows] = False, reason

    if "visible" in text:
        reject(_is_one_of(text["visible"], {"false", "f", "0", "no"}), "marked as not visible")
    reject(blank["lon"] | blank["lat"], "no position")
    reject(lon.isna() | lat.isna(), "position is not a number")
    reject((lat.abs() > 90) | (lon.abs() > 360), "position is not on the globe")
    reject((lon == 0) & (lat == 0), "position is 0, 0, which tags write for a failed fix")
    reject(text["id"].isin(["", "NA"]), "no animal id")
    reject(blank["date"], "no date")
    reject(dates.isna(), "date or time cannot be read")
    _require_errors(errors[usable])
    reject((errors["error"] == "") & errors["lc"].isin(["", "GL"]), "no location class, ellipse or SD")
    reject(errors["error"] == "", "unknown location class")
    fixes = errors.assign(id=text["id"], date=dates, lon=lon, lat=lat, file=name, row=table.index)[usable]
    _require_times(fixes, columns["date"])
    return fixes, _listed(text[~usable], reasons[~usable])


def _is_one_of(column: pd.Series, words: Iterable[str]) -> pd.Series:
    short = [text for text in column.unique().tolist() if len(text) < 6]
    return column.isin([text for text in short if text.casefold() in words])


def _require_mostly_readable(texts: pd.Series, values: pd.Series, column: str, role: str, kind: str) -> None:
    unreadable = values.isna()
    if unreadable.mean() > 0.5:
        row = unreadable.idxmax()
        example = "2016-03-11 14:05:00 (UTC)" if role == "date" else "-68.423"
        raise InputError(
            f"most values of '{column}' are not {kind}s, such as '{texts[row]}' in row {row}. Write them like "
            f"{example}, or name another column with --column {role}=NAME."
        )


def _require_degrees(lon: pd.Series, lat: pd.Series, columns: Mapping[str, str]) -> None:
    placed = lon.notna() & lat.notna()
    lon, lat = lon[placed], lat[placed]
    past_pole = lat[lat.abs().between(90, 360, inclusive="right")]
    # A typing error or a code such as 99 gives one such value; swapped columns give many.
    if (past_pole.nunique() >= 3 or len(past_pole) > len(lat) / 2) and (lon[past_pole.index].abs() <= 90).all():
        raise InputError(
            f"longitude and latitude look swapped: '{columns['lat']}' is beyond 90° in {len(past_pole):,} rows, "
            f"such as {past_pole.iloc[0]:g} in row {past_pole.index[0]}. Correct those rows or, if the whole "
            f"columns are swapped, give --column lon={columns['lat']!r} --column lat={columns['lon']!r}."
        )
    outside = (lon.abs() > 360) | (lat.abs() > 90)
    if outside.mean() > 0.5:
        row = outside.idxmax()
        raise InputError(
            f"most positions are not degrees, such as {lon[row]:.10g}, {lat[row]:.10g} in row {row}. "
            "Convert projected coordinates to longitude and latitude (WGS 84)."
        )


def _require_errors(errors: pd.DataFrame) -> None:
    lacking = errors.loc[errors["error"] == "", "lc"]
    if 2 * len(lacking) <= len(errors):
        return
    usual = lacking.mode().iloc[0]
    if usual == "GL":
        raise InputError("class GL needs SDs in degrees. Name them with --column lon_sd=NAME --column lat_sd=NAME.")
    if usual:
        raise InputError(
            f"most location classes are unknown, such as '{usual}'. The classes are 3, 2, 1, 0, A, B, Z, G and F: "
            "name their column with --column lc=NAME, or rename this one and give --error."
        )
    raise InputError(
        "most rows say nothing of how accurate their fix is. Give --error gps, or an SD such as --error 30m; or name "
        "a column with --column lc=NAME (Argos class) or --column sd=NAME (metres)."
    )


def _require_times(fixes: pd.DataFrame, column: str) -> None:
    if (fixes["date"] == fixes["date"].dt.normalize()).all():
        distinct = fixes.drop_duplicates(["id", "date", "lon", "lat"])
        if distinct.duplicated(["id", "date"]).mean() > _MOST_SHARED_DATES:
            raise InputError(
                f"'{column}' has no time of day, but several fixes a day. Name it with --column time=NAME."
            )


def _repeats(fixes: pd.DataFrame) -> np.ndarray:
    """Which of the sorted fixes give the animal, second and place of another. The copy with an ellipse is kept."""
    second, animal = fixes["date"].to_numpy().astype("datetime64[s]"), _ranks(fixes["id"])
    lon, lat = fixes["lon"].to_numpy(), fixes["lat"].to_numpy()
    original = np.arange(len(fixes))
    for lag in (3, 2, 1):  # another fix of the same second may sort between two copies
        same = (animal[lag:] == animal[:-lag]) & (second[lag:] == second[:-lag])
        same &= np.maximum(abs(lat[lag:] - lat[:-lag]), abs(nearest_turn(lon[lag:] - lon[:-lag]))) < _SAME_PLACE
        original[lag:][same] = np.flatnonzero(same)
    while (original != original[original]).any():
        original = original[original]
    preferred = np.lexsort((fixes.index, fixes["scale_1"], fixes["error"] == "class", original))
    repeated = np.empty(len(fixes), bool)
    repeated[preferred] = pd.Series(original[preferred]).duplicated()
    return repeated


def _ranks(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, sort=True)[0]


def _listed(rows: pd.DataFrame, reason: Any) -> pd.DataFrame:
    return rows[_LISTED].astype(dict.fromkeys(("date", "lon", "lat"), str)).assign(reason=reason)


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
