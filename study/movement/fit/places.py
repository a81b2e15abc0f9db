"""From the draws of a path to tables of places in degrees, at the locations and at the user's own times."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.projection import Projection, nearest_turn
from ..gibbs.chains import PathDraws
from ..gibbs.engine import evenly, summarise_path
from ..moments import WantedTimes
from .between import positions_in_passes
from .schedule import Schedule, matched
from .shared_errors import SharedErrors

_IN_DEGREES = ["lon", "lat", "lon_lower", "lon_upper", "lat_lower", "lat_upper"]
_LOCATIONS_A_PASS = 4096
_MOST_DRAWS_KEPT = 200


def at_locations(
    schedule: Schedule, paths: PathDraws, shared: SharedErrors, chances: np.ndarray
) -> tuple[pd.DataFrame, xr.Dataset]:
    """A row for each location, and the joint draws."""
    rough, locations = schedule.tracks.rough_path(), schedule.locations
    times = np.arange(len(rough))
    passes = (slice(start, start + _LOCATIONS_A_PASS) for start in range(0, len(rough), _LOCATIONS_A_PASS))
    draws = ((rows, rough[rows, :, None] + paths.shifts[rows], shared.at(times[rows])) for rows in passes)
    table, kept = _summarised(locations, draws, chances, paths.states, schedule.data.projection)
    table["segment"] = locations["segment"]
    table = table[["id", "date", *_IN_DEGREES, "state", "segment", "x", "y", *_chance_names(chances)]]
    return table, _labelled(kept, locations[["id", "date", "segment"]], "location")


def at_moments(
    schedule: Schedule,
    paths: PathDraws,
    shared: SharedErrors,
    chances: np.ndarray,
    moments: WantedTimes,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, xr.Dataset]:
    """As `at_locations`, with the same draws. A time without a position has a `reason`."""
    rows = moments.rows.reset_index(names="row")
    times, reasons = on_the_grid(schedule, rows)
    steps = np.ceil(np.nan_to_num(times)).astype(int)
    reasons[(reasons == "") & np.isnan(chances[steps, 0])] = "the sampler broke down on its animal"
    times[blank := reasons != ""] = np.nan
    passes = positions_in_passes(schedule.tracks, paths, times, rng)
    draws = ((rows, positions, shared.at(times[rows])) for rows, positions in passes)
    chances = np.where(blank[:, None], np.nan, chances[steps])
    states = np.where(blank[:, None], -1, paths.states[steps].astype(np.int8))
    table, kept = _summarised(rows, draws, chances, states, schedule.data.projection)
    table = table[["id", "date", *_IN_DEGREES, "state", *_chance_names(chances)]].assign(
        reason=reasons, row=rows["row"]
    )
    for name, column in moments.others.items():
        spellings = (f"{name}{'_given' * times_taken}" for times_taken in count())
        table[next(each for each in spellings if each not in table)] = column.array
    drawn = _labelled(kept, rows[["id", "date", "row"]], "at")
    return table, drawn.rename({name: f"at_{name}" for name in drawn.variables})


def on_the_grid(schedule: Schedule, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The times of `WantedTimes.rows` in the units of `Tracks.time`, and the reason for each that is NaN."""
    segments = schedule.locations.reset_index(names="offset").groupby(["id", "segment"], as_index=False)
    segments = segments.agg(date=("date", "min"), end=("date", "max"), offset=("offset", "min"))
    reasons, times = rows["reason"].to_numpy(object, copy=True), np.full(len(rows), np.nan)
    timed = rows[usable := reasons == ""].reset_index(drop=True)
    own = matched(timed, segments.assign(start=segments["date"]), "backward")
    ends = segments.groupby("id")["end"].max()
    faults = {
        "its animal has no fitted track": ~timed["id"].isin(schedule.ids),
        "before the track starts": own["start"].isna(),
        "after the track ends": timed["date"] > ends.reindex(timed["id"]).to_numpy(),
        "in a gap of the track": timed["date"] > own["end"],
    }
    reasons[usable] = np.select(list(faults.values()), list(faults), "")
    times[usable] = own["offset"] + (timed["date"] - own["start"]) / pd.Timedelta(seconds=schedule.step)
    return np.where(reasons == "", times, np.nan), reasons


def _chance_names(chances: np.ndarray) -> list[str]:
    return [f"p{state + 1}" for state in range(chances.shape[1])]


def _summarised(
    labels: pd.DataFrame,
    passes: Iterable[tuple[Any, np.ndarray, np.ndarray]],
    chances: np.ndarray,
    states: np.ndarray,
    projection: Projection,
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Intervals are of the draws in degrees, which near a pole differ from those in km. Also gives some draws."""
    ids, kept = labels["id"].to_numpy(), evenly(states.shape[-1], _MOST_DRAWS_KEPT)
    places = np.full((len(ids), len(_IN_DEGREES) + 2), np.nan)
    degrees = np.full((2, len(ids), len(kept)), np.nan, np.float32)
    for rows, fitted, shared in passes:
        (x, y), draws = fitted.mean(-1).T, fitted + shared
        with np.errstate(invalid="ignore"):  # an animal on which the sampler broke down
            lon, lat = projection.to_lonlat(x, y, ids[rows])
            lons, lats = projection.to_lonlat(draws[:, 0], draws[:, 1], ids[rows])
            eastward = nearest_turn(lons - lon[:, None])  # so that draws do not fall on both sides of the dateline
            east, north = summarise_path(eastward), summarise_path(lats)
        places[rows] = np.column_stack([lon, lat, lon + east.lower, lon + east.upper, north.lower, north.upper, x, y])
        degrees[:, rows] = lon[:, None] + eastward[:, kept], lats[:, kept]
    table = labels[["id", "date"]].join(pd.DataFrame(places, columns=[*_IN_DEGREES, "x", "y"]))
    table["state"] = 1 + chances @ np.arange(chances.shape[1])
    table[_chance_names(chances)] = chances.astype(float)
    return table, {"lon": degrees[0], "lat": degrees[1], "state": states[:, kept].astype(np.int8) + 1}


def _labelled(draws: dict[str, np.ndarray], labels: pd.DataFrame, dimension: str) -> xr.Dataset:
    coords = {name: (dimension, column.to_numpy()) for name, column in labels.items()}
    return xr.Dataset({name: ((dimension, "draw"), values) for name, values in draws.items()}, coords)
