"""Fitted tracks as GeoJSON (RFC 7946), for a GIS."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...io.arguments import FilePath
from ...io.output import replacing
from ..data.projection import nearest_turn
from ..segments import segment_starts

_DECIMALS = 6  # a tenth of a metre
_ROWS_A_PASS = 4096
_UTC = "%Y-%m-%dT%H:%M:%SZ"


def write_geojson(states: pd.DataFrame, path: FilePath) -> None:
    """Write each animal's path as a MultiLineString, and then each location as a Point."""
    states = states.assign(lon=nearest_turn(states["lon"]))
    states = states.round(dict.fromkeys(states.select_dtypes(float), _DECIMALS))
    encoded = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, feature in enumerate(chain(_paths(states), _locations(states))):
            file.write(f"{',' if number else ''}\n{encoded(feature)}")
        file.write("\n]}\n")


def _feature(kind: str, coordinates: list[Any], properties: dict[Any, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def _paths(states: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for animal, own in states.groupby("id", sort=False):
        segments = np.split(own[["lon", "lat"]].to_numpy(), segment_starts(own))
        if lines := [line.tolist() for segment in segments for line in _cut_at_dateline(segment)]:
            start, end = own["date"].iloc[[0, -1]].dt.strftime(_UTC)
            yield _feature("MultiLineString", lines, {"id": animal, "start": start, "end": end})


def _cut_at_dateline(path: np.ndarray) -> Iterator[np.ndarray]:
    """Lines that meet at ±180°, since a GIS would draw a step across it the long way round."""
    after = np.flatnonzero(abs(np.diff(path[:, 0])) > 180) + 1
    (lon, lat), (east, north) = path[after - 1].T, (path[after] - path[after - 1]).T
    edge, east = np.copysign(180, lon), nearest_turn(east)
    share = np.divide(edge - lon, east, out=np.zeros(len(after)), where=east != 0)
    crossing = (lat + share * north).round(_DECIMALS)
    leaving, entering = np.column_stack([edge, crossing]), np.column_stack([-edge, crossing])
    for number, part in enumerate(np.split(path, after)):
        line = np.concatenate([entering[:number][-1:], part, leaving[number : number + 1]])
        if np.ptp(line, axis=0).any():  # a single place is no line
            yield line


def _locations(states: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for start in range(0, len(states), _ROWS_A_PASS):
        rows = states.iloc[start : start + _ROWS_A_PASS]
        properties = rows.filter(regex=r"^(id|date|segment|state|p\d+)$").assign(date=rows["date"].dt.strftime(_UTC))
        for place, own in zip(rows[["lon", "lat"]].to_numpy().tolist(), properties.to_dict("records"), strict=True):
            yield _feature("Point", place, own)
