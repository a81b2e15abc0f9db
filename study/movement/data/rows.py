"""From one table's text to its fixes in degrees and UTC, and the reason for each row that is not one."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyproj import CRS

from ...errors import InputError
from ...io.asides import UNITS, headings
from ...io.tables import Table
from .accuracy import FixError, read_errors, require_errors
from .animals import NO_ID, read_ids, require_ids
from .columns import Columns
from .formats import ALIASES
from .marks import marked_rows
from .positions import read_positions
from .times import read_times, require_times

_LISTED = ["file", "row", "id", "date", "lon", "lat"]


class Options(NamedTuple):
    """What the user says of the files."""

    columns: Mapping[str, str]
    date_order: str | None
    error: FixError
    crs: CRS | None
    zone: tzinfo | None


class Rows(NamedTuple):
    fixes: pd.DataFrame
    left_out: pd.DataFrame
    reading: str
    """Which column was taken for what"""
    notes: list[str]


def read_rows(table: Table, file: str, label: str, options: Options) -> Rows:
    """`label` is the animal's id, if the file is one animal."""
    asides = headings(table.rows)
    rows = table.rows.drop(asides.index) if len(asides) else table.rows
    if rows.empty:
        raise InputError("there is a header but no rows.")
    units = {name: " ".join(texts).strip() for name, texts in table.rows.loc[asides.index[asides == UNITS]].items()}
    columns, index = Columns(rows, options.columns, units), rows.index
    usable, reasons = np.ones(len(index), bool), np.empty(len(index), object)

    def reject(faulty: pd.Series, reason: str) -> None:
        """A row keeps the first reason that it is given."""
        rows = usable & faulty.to_numpy(bool)
        usable[rows], reasons[rows] = False, reason

    for marked, reason in marked_rows(columns):
        reject(marked, reason)
    positions = read_positions(columns, options.crs)
    lon, lat = positions["lon"], positions["lat"]
    reject(positions["blank"], "no position")
    reject(lon.isna() | lat.isna(), "position is not a number")
    reject((lat.abs() > 90) | (lon.abs() > 360), "position is not on the globe")
    reject((lon == 0) & (lat == 0), "position is 0, 0, which tags write for a failed fix")
    times = read_times(columns, pd.Series(usable, index), options.date_order, options.zone, table.title)
    dates = times["date"]
    ids = read_ids(columns, dates[usable].dropna(), table.title, label)
    unnamed = ids.isin(NO_ID)
    require_ids(columns, ids, unnamed, usable)
    reject(unnamed, "no animal id")
    reject(times["blank"], "no date")
    reject(times["unclear"], "local time in an hour that the clocks skip or repeat")
    reject(dates.isna(), "date or time cannot be read")
    fixes = pd.DataFrame({"id": ids, "date": dates, "lon": lon, "lat": lat, "file": file, "row": index})
    errors = read_errors(columns, fixes[usable], options.error)
    require_errors(errors[usable])
    unknown = errors["error"].isin([""])
    reject(unknown & errors["lc"].isin(["", "GL"]), "no location class, ellipse or SD")
    reject(unknown, "unknown location class")
    require_times(fixes[usable], columns)
    texts = {role: columns.table.get(columns.taken.get(role), "") for role in ("lon", "lat")}
    left_out = listed(fixes.assign(date=times["text"], **texts)[~usable], reasons[~usable])
    if len(asides):
        left_out = pd.concat(
            [left_out, pd.DataFrame(dict.fromkeys(_LISTED, "") | {"file": file, "row": asides.index, "reason": asides})]
        )
    notes = [*table.notes, *columns.notes]
    return Rows(pd.concat([fixes, errors], axis="columns")[usable], left_out, _reading(columns.taken), notes)


def listed(rows: pd.DataFrame, reason: Any) -> pd.DataFrame:
    return rows[_LISTED].astype(dict.fromkeys(("date", "lon", "lat"), str)).assign(reason=reason)


def _reading(taken: dict[str, str]) -> str:
    sources = {"id": "the file's name"} | {role: f"'{taken[role]}'" for role in ALIASES if role in taken}
    return ", ".join(f"{role} from {source}" for role, source in sources.items())
