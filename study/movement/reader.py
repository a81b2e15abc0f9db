"""Tag makers' files as fixes in kilometres, each with its error. Every row that is not used is listed, with why."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError, require_known
from ..io.tables import TableSource, open_table
from .data.accuracy import stated_error
from .data.animals import NO_ID, file_labels
from .data.columns import require_roles
from .data.covariates import MARK, Wanted, covariate_columns, in_one_kind, read_covariates
from .data.dates import ORDERS, time_zone
from .data.deployments import deployed
from .data.formats import ALIASES, names_for
from .data.plausibility import doubts
from .data.positions import coordinate_system
from .data.projection import Projection, nearest_turn
from .data.rows import Options, Rows, listed, read_rows

_FIX_COLUMNS = ["id", "date", "lon", "lat", "lc", "error", "x", "y", "scale_1", "scale_2", "df_1", "df_2", "angle"]
_SAME_PLACE = 0.00006
"""Degrees. One tag's fixes come with four decimals from one portal and five from another."""
_MOST_STRETCH = 0.1  # of the projection, before a note says so
_FAR_SIDE_SCALE = 10  # the projected length of a km
_MOST_FILES_NAMED, _MOST_ANIMALS_NAMED = 3, 5


@dataclass(frozen=True)
class TrackData:
    """Fixes in order of animal and time.

    `x` and `y` are in km, and comparable within an animal. A fix's errors are Student t, with `scale_1` (km) and
    `df_1` along the axis at `angle` (radians, anticlockwise from x), and `scale_2` and `df_2` across it.
    A covariate's column has `MARK` before its name.
    """

    fixes: pd.DataFrame
    left_out: pd.DataFrame
    projection: Projection
    notes: list[str]
    reading: list[str]
    """Which column of each file was taken for what"""

    def without(self, unwanted: Any, reason: Any) -> Self:
        """Move the fixes where `unwanted` is true to `left_out`."""
        unwanted = np.asarray(unwanted, bool)
        if not unwanted.any():
            return self
        left_out = _joined([self.left_out, listed(self.fixes[unwanted], reason)])
        return replace(self, fixes=self.fixes[~unwanted].reset_index(drop=True), left_out=left_out)

    def __str__(self) -> str:
        """How the files were read, and the animals found."""
        animals = self.fixes.assign(date=self.fixes["date"].dt.floor("s")).groupby("id", as_index=False)
        table = animals.agg(
            **{"fixes": ("date", "size"), "first (UTC)": ("date", "min"), "last (UTC)": ("date", "max")},
            **{"lon": ("lon", "first"), "lat": ("lat", "first")},
            **{"errors": ("error", lambda kinds: ", ".join(kinds.value_counts().index))},
            **{"median error (m)": ("scale_1", lambda scales: f"{1000 * scales.median():,.0f}")},
        ).rename(columns={"lon": "first lon", "lat": "first lat"})
        left_out = [f"Left out: {reasons_counted(self.left_out)}."] if len(self.left_out) else []
        return "\n".join([*self.reading, table.to_string(index=False), *left_out, *self.notes])


def read_tracks(
    sources: TableSource | Iterable[TableSource],
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    error: str | None = None,
    crs: str | None = None,
    timezone: str | None = None,
    deployments: TableSource | None = None,
    covariates: Mapping[str, bool] = {},
) -> TrackData:
    """Read text files, xlsx files or DataFrames, in any mix of formats.

    columns: the column for any role of `formats.ALIASES` whose name is not recognised, or "" for none.
    date_order: "day-first", "month-first" or "year-first", where the dates do not show it.
    error: "gps", an Argos class or an SD such as "30m", for fixes whose rows say nothing of their error.
    crs: the system of coordinates that are not WGS 84 degrees, such as "EPSG:32632".
    timezone: of times that state none, such as "Europe/Rome" or "UTC+10".
    deployments: a table of each animal's id, start and end. Fixes outside them are left out.
    covariates: further columns to keep, of the files or else of the deployments, and whether each is a category.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike | pd.DataFrame) else list(sources)
    if not sources:
        raise InputError("Name at least one file of tracks.")
    if date_order is not None:
        require_known(date_order, ORDERS, "date order")
    require_roles(named := dict(columns or {}))
    options = Options(named, date_order, stated_error(error), coordinate_system(crs), time_zone(timezone))
    names = [source_name(source, f"table {number}") for number, source in enumerate(sources, 1)]
    each = zip(sources, names, file_labels(names), strict=True)
    files, headers = zip(*(_read_file(*file, options, covariates) for file in each), strict=True)
    fixes, left_out = _joined([file.fixes for file in files]), _joined([file.left_out for file in files])
    reading = [f"Read {where}: {text}." for text, where in _by_text(names, [[file.reading] for file in files])]
    notes = [f"In {where}: {text}" for text, where in _by_text(names, [file.notes for file in files])]
    renamed = []
    if deployments is not None and len(fixes):
        with blaming(name := source_name(deployments, "the deployments")):
            lacking = {name: kind for name, kind in covariates.items() if MARK + name not in fixes}
            listing, roles, remarks = deployed(fixes, deployments, date_order, options.zone, lacking)
        animals = listing["id"]
        left_out = _joined([left_out, listed(fixes[animals.isna()], "outside its animal's deployment")])
        renamed = list(fixes["id"][animals.notna()].unique())
        fixes = fixes.assign(**listing)[animals.notna()]
        reading, notes = [*reading, f"Read {name}: {roles}."], notes + remarks
    if fixes.empty:
        raise InputError(f"No row holds a usable fix: {reasons_counted(left_out)}.")
    fixes = in_one_kind(fixes, covariates, chain(*headers))

    animal = pd.factorize(fixes["id"], sort=True)[0]
    order = _order(fixes, animal)
    repeated = _repeats(fixes[["date", "lon", "lat", "scale_1", "error"]].iloc[order], animal[order])
    left_out = _joined([left_out, listed(fixes.iloc[np.sort(order[repeated])], "repeats another row's fix")])
    data = _projected(fixes.iloc[order[~repeated]].reset_index(drop=True), left_out, notes, reading)
    return replace(
        data, notes=[*data.notes, *_lost_animals(data, renamed), *doubts(data.fixes, ids_by_hand="id" in named)]
    )


def reasons_counted(left_out: pd.DataFrame) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in left_out["reason"].value_counts().items())


def _lost_animals(data: TrackData, renamed: Iterable[str]) -> list[str]:
    """`renamed` are the tags whose fixes took their animals' ids."""
    if data.left_out.empty:
        return []
    rows = data.left_out[~data.left_out["id"].isin([*NO_ID, *data.fixes["id"].unique(), *renamed])]
    lost = [
        f"No fix of {animal} is left: {reasons_counted(own)}."
        for animal, own in islice(rows.groupby("id"), _MOST_ANIMALS_NAMED)
    ]
    more = rows["id"].nunique() - len(lost)
    return [*lost, f"Nor is any of {more:,} more."] if more else lost


def source_name(source: TableSource, otherwise: str) -> str:
    return otherwise if isinstance(source, pd.DataFrame) else str(source)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as fault:
        text = str(fault)
        raise InputError(
            text if text.startswith("Cannot read") else f"In {name}, {text[0].lower()}{text[1:]}"
        ) from None


def _read_file(source: TableSource, name: str, label: str, options: Options, wanted: Wanted) -> tuple[Rows, list[str]]:
    """Also gives the file's headers."""
    named = options.columns
    needed = [[named[role]] if role in named else names_for(role) for role in ("lon", "lat")]
    table = open_table(source, expected=[*filter(None, named.values()), *names_for(*ALIASES)], needed=needed)
    with blaming(name):
        rows = read_rows(table, name, label, options)
        covariates, taken, notes = read_covariates(source, table.rows, wanted, rows.fixes.index)
    reading = ", ".join([rows.reading, *(f"{name} from '{header}'" for name, header in taken.items())])
    return Rows(rows.fixes.assign(**covariates), rows.left_out, reading, rows.notes + notes), list(table.rows.columns)


def _by_text(names: list[str], texts: list[list[str]]) -> Iterator[tuple[str, str]]:
    """Each text once, with the files that it is about."""
    files: dict[str, list[str]] = {}
    for name, own in zip(names, texts, strict=True):
        for text in own:
            files.setdefault(text, []).append(name)
    for text, about in files.items():
        yield text, ", ".join(about) if len(about) <= _MOST_FILES_NAMED else f"{about[0]} and {len(about) - 1} more"


def _projected(fixes: pd.DataFrame, left_out: pd.DataFrame, notes: list[str], reading: list[str]) -> TrackData:
    projection = Projection.suiting(fixes)
    plane = projection.to_plane(fixes)
    fixes = fixes.assign(x=plane["x"], y=plane["y"], angle=plane["north"] - np.radians(fixes["bearing"]))
    for name in ("scale_1", "scale_2"):
        fixes[name] *= plane["scale"]
    if projection.stretch > _MOST_STRETCH:
        wide = f"The tracks are too wide for a flat map: x and y distort lengths by up to {projection.stretch:.0%}."
        notes = [*notes, f"{wide} The fit allows for that. Measure distances from lon and lat."]
    kept = [*_FIX_COLUMNS, "file", "row", *covariate_columns(fixes)]
    data = TrackData(fixes[kept], left_out, projection, notes, reading)
    far_side = ~(plane["scale"] < _FAR_SIDE_SCALE)
    return data.without(far_side, "on the far side of the globe from the animal's other fixes")


def _order(fixes: pd.DataFrame, animal: np.ndarray) -> np.ndarray:
    """By animal and time, and then by place, so that the order of the rows does not count."""
    dates = fixes["date"].to_numpy().view(np.int64)
    order = np.argsort(dates)
    order = order[np.argsort(animal[order].astype(np.min_scalar_type(animal.max())), kind="stable")]  # a radix sort
    same = (np.diff(dates[order]) == 0) & (np.diff(animal[order]) == 0)
    tied = np.append(same, False) | np.append(False, same)
    rows = order[tied]  # few, and sorting every place is slow
    lon, lat = fixes["lon"].to_numpy()[rows] % 360, fixes["lat"].to_numpy()[rows]
    order[tied] = rows[np.lexsort((rows, lon, lat, dates[rows], animal[rows]))]
    return order


def _repeats(fixes: pd.DataFrame, animal: np.ndarray) -> np.ndarray:
    """Which of the sorted fixes give the animal, second and place of another. The copy with an ellipse is kept."""
    second = fixes["date"].to_numpy().astype("datetime64[s]")
    lon, lat = fixes["lon"].to_numpy(), fixes["lat"].to_numpy()
    original = np.arange(len(fixes))
    for lag in (3, 2, 1):  # another fix of the same second may sort between two copies
        same = (animal[lag:] == animal[:-lag]) & (second[lag:] == second[:-lag])
        same &= np.maximum(abs(lat[lag:] - lat[:-lag]), abs(nearest_turn(lon[lag:] - lon[:-lag]))) < _SAME_PLACE
        original[lag:][same] = np.flatnonzero(same)
    while (original != original[original]).any():
        original = original[original]
    rows = np.flatnonzero(np.bincount(original)[original] > 1)
    copies = fixes.iloc[rows]
    preferred = rows[np.lexsort((copies.index, copies["scale_1"], copies["error"] == "class", original[rows]))]
    repeated = np.zeros(len(fixes), bool)
    repeated[preferred] = pd.Series(original[preferred]).duplicated()
    return repeated


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
