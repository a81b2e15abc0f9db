"""From longitude and latitude to kilometres, and back.

Both candidate projections are conformal, so turning angles keep their meaning, and centred on the tracks, so the
dateline and the poles are nothing special.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pyproj import Geod, Proj

_TOLERATED_STRETCH = np.log(1.05)
_PLACES = 32  # stand for the ground that tracks cover
_WINDOW, _WILD = 5, 4  # fixes in a row, and how many of their median deviations make one of them wild
_LEAST_GAP = 45  # degrees clear of every track, where a Mercator's cut can fall
EARTH = Geod(ellps="WGS84")
_MEAN_RADIUS = 6_371_008.8
_NEAR_POLE = 89.999  # a step north from here might pass it


def nearest_turn(degrees: Any) -> Any:
    """A difference of longitudes, taken the short way round."""
    return (degrees + 180) % 360 - 180


def unwrapped(lon: np.ndarray, near: Any = None) -> np.ndarray:
    """Longitudes within half a turn of others, or else of the one in the middle of the array."""
    near = lon[tuple(side // 2 for side in lon.shape)] if near is None else near
    return near + nearest_turn(lon - near)


@dataclass(frozen=True)
class Plane:
    """One map projection, in km."""

    name: str
    definition: str
    on_sphere: bool = False
    """A projection of the sphere stays conformal on the Earth, to 1 in 10⁴, if it is given geocentric latitudes."""
    turn: float = 0.0
    """Anticlockwise, in radians"""

    def __call__(self, lon: Any, lat: Any) -> tuple[np.ndarray, np.ndarray]:
        lat = _tilted(lat, 1 - EARTH.es) if self.on_sphere else lat
        x, y = Proj(self.definition)(np.asarray(lon, float), np.asarray(lat, float))
        return _turned(x / 1000, y / 1000, self.turn)

    def to_lonlat(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = _turned(np.asarray(x, float), np.asarray(y, float), -self.turn)
        lon, lat = Proj(self.definition)(1000 * x, 1000 * y, inverse=True)
        return lon, _tilted(lat, 1 / (1 - EARTH.es)) if self.on_sphere else lat

    @np.errstate(invalid="ignore")  # the far side of the globe may project to infinity
    def local_frame(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each point's x and y, the projected length of a km there, and the angle anticlockwise from x to north."""
        x, y = self(lon, lat)
        metres = np.where(lat > _NEAR_POLE, -10.0, 10.0)
        meridian_radius = EARTH.a * (1 - EARTH.es) / (1 - EARTH.es * np.sin(np.radians(lat)) ** 2) ** 1.5
        east, north = np.subtract(self(lon, lat + np.degrees(metres / meridian_radius)), (x, y)) * 1000 / metres
        return x, y, np.hypot(east, north), np.arctan2(north, east)


@dataclass(frozen=True)
class Projection:
    """Each animal's plane, and the longitude at which its file's 360° begin."""

    planes: Mapping[str, Plane]
    western_edges: Mapping[str, float]
    stretch: float
    """The greatest relative error of a length in x and y, wherever an animal went."""

    @classmethod
    def suiting(cls, fixes: pd.DataFrame) -> Self:
        """One plane for all the animals, unless that would distort some track by over 5%."""
        tracks = {name: track.to_numpy() for name, track in fixes.groupby("id")[["lon", "lat"]]}
        places = {name: _without_wild(_vectors(*track.T)) for name, track in tracks.items()}
        together = _best_plane(np.concatenate(list(places.values())))
        chosen = dict.fromkeys(places, together)
        if together[1] > _TOLERATED_STRETCH and len(places) > 1:
            chosen = {name: _best_plane(own) for name, own in places.items()}
        past_180 = any((track[:, 0] > 180).any() for track in tracks.values())
        edges = {name: _western_edge(track[:, 0], past_180) for name, track in tracks.items()}
        worst = max(stretch for _, stretch in chosen.values())
        return cls({name: plane for name, (plane, _) in chosen.items()}, edges, float(np.expm1(worst)))

    def __str__(self) -> str:
        names = {plane.name for plane in self.planes.values()}
        name = names.pop() if len(names) == 1 else "one for each animal, centred on its track"
        return f"{name}; along the tracks, x and y distort lengths by up to {max(self.stretch, 0.001):.1%}"

    def to_plane(self, fixes: pd.DataFrame) -> pd.DataFrame:
        """The `Plane.local_frame` of each fix, as `x`, `y`, `scale` and `north`."""
        values = np.empty((4, len(fixes)))
        for plane, own in self._by_plane(fixes["id"], len(fixes)):
            lon, lat = fixes["lon"].to_numpy()[own], fixes["lat"].to_numpy()[own]
            values[:, own] = plane.local_frame(lon, lat)
        return pd.DataFrame(values.T, fixes.index, ["x", "y", "scale", "north"])

    def to_lonlat(self, x: Any, y: Any, animal: Any) -> tuple[np.ndarray, np.ndarray]:
        """`animal` is one id, or one for each entry of the first axis. Longitudes are as in the animal's file."""
        x, y = np.atleast_1d(x, y)
        lon, lat = np.empty((2, *x.shape))
        for plane, own in self._by_plane(animal, len(x)):
            lon[own], lat[own] = plane.to_lonlat(x[own], y[own])
        return self.wrapped(lon, animal), lat

    def stretch_at(self, x: Any, y: Any, animal: Any) -> np.ndarray:
        """The projected length of a true km at points of the plane. `animal` is as in `to_lonlat`."""
        x, y = np.atleast_1d(x, y)
        stretch = np.empty(x.shape)
        for plane, own in self._by_plane(animal, len(x)):
            stretch[own] = plane.local_frame(*plane.to_lonlat(x[own], y[own]))[2]
        return stretch

    def wrapped(self, lon: Any, animal: Any) -> np.ndarray:
        """Longitudes from -180 to 180, or 0 to 360, as in the animal's file."""
        edges = pd.Series(np.atleast_1d(animal)).map(self.western_edges).to_numpy(float)
        edge = edges.reshape(-1, *[1] * (np.ndim(lon) - 1))
        return lon - 360 * np.floor((lon - edge) / 360)

    def _by_plane(self, animal: Any, size: int) -> Iterator[tuple[Plane, np.ndarray]]:
        codes, names = pd.factorize(np.atleast_1d(animal))
        plane_codes, planes = pd.factorize(pd.Series([self.planes[name] for name in names], dtype=object))
        of_row = np.broadcast_to(plane_codes[codes], size)
        return ((planes[code], rows) for code, rows in pd.Series(of_row).groupby(of_row).indices.items())


def plane_through(lon: np.ndarray, lat: np.ndarray) -> tuple[Plane, float]:
    """The plane that suits all of these places, and its greatest relative error in length among them."""
    plane, stretch = _best_plane(_vectors(lon, lat))
    return plane, float(np.expm1(stretch))


@np.errstate(invalid="ignore")
def _tilted(lat: Any, ratio: float) -> np.ndarray:
    return np.degrees(np.arctan(ratio * np.tan(np.radians(lat))))


def _western_edge(lon: np.ndarray, others_pass_180: bool) -> float:
    for edge in (0.0, -180.0) if others_pass_180 else (-180.0, 0.0):
        if edge <= lon.min() and lon.max() <= edge + 360:
            return edge
    return float(lon.min() + lon.max()) / 2 - 180


def _without_wild(fixes: np.ndarray) -> np.ndarray:
    """Hampel's filter. Each fix is judged by those next to it in time, so a sparse migration stays."""
    size = min(_WINDOW, len(fixes))
    windows = sliding_window_view(fixes, size, axis=0)
    middle = np.sort(windows)[..., size // 2]
    deviation = np.sort(np.linalg.norm(windows - middle[..., None], axis=1))[:, size // 2]
    own = (np.arange(len(fixes)) - size // 2).clip(0, len(windows) - 1)
    return fixes[np.linalg.norm(fixes - middle[own], axis=1) <= _WILD * deviation[own]]


def _spread_out(places: np.ndarray) -> np.ndarray:
    """A few of the places, each the furthest from those before, so that lingering adds no weight."""
    chosen, closeness = [0], places @ places[0]
    for _ in range(_PLACES):
        chosen.append(closeness.argmin())
        np.maximum(closeness, places @ places[chosen[-1]], out=closeness)
    return places[np.unique(chosen)]


def _best_plane(places: np.ndarray) -> tuple[Plane, float]:
    """The plane with the least log stretch at these unit vectors, and that stretch."""
    rated = []
    for plane, axis in _candidates(_spread_out(places)):
        height = places @ axis
        lon, lat = _lonlat(places[[height.argmin(), abs(height).argmin(), height.argmax()]])
        scale = np.log(np.nan_to_num(plane.local_frame(lon, lat)[2], nan=1e9, posinf=1e9))
        centred = replace(plane, definition=f"{plane.definition} +k_0={np.exp(-(scale.min() + scale.max()) / 2):.6g}")
        rated.append((centred, float(np.ptp(scale)) / 2))
        if rated[0][1] <= _TOLERATED_STRETCH:
            break
    return min(rated, key=lambda candidate: candidate[1])


def _candidates(places: np.ndarray) -> Iterator[tuple[Plane, np.ndarray]]:
    """Stereographic, for a range or a polar circuit; then Mercator along the great circle of a long migration.

    With each comes its axis, around which its scale is the same.
    """
    centre = places.mean(axis=0)
    yield _stereographic(centre), centre
    pole = np.linalg.eigh(places.T @ places)[1][:, 0]
    pole_lon, pole_lat = _lonlat(pole if pole[2] >= 0 else -pole)
    tilted = f"+proj=ob_tran +o_proj=merc +R={_MEAN_RADIUS} +o_lat_p={pole_lat:.8f} +lon_0={pole_lon + 180:.8f}"
    along = np.sort(np.degrees(Proj(f"{tilted} +o_lon_p=0")(*_lonlat(places))[0] / _MEAN_RADIUS))
    gaps = np.diff(along, append=along[0] + 360)
    if gaps.max() < _LEAST_GAP:
        yield _stereographic(pole if pole @ centre >= 0 else -pole), pole
    else:
        middle = nearest_turn(along[gaps.argmax()] + gaps.max() / 2 + 180)
        name = f"oblique Mercator through {_named(centre)}"
        plane = Plane(name, f"{tilted} +o_lon_p={-middle:.8f}", on_sphere=True)
        north = plane.local_frame(*plane.to_lonlat(np.zeros(1), np.zeros(1)))[3].item()
        yield replace(plane, turn=np.pi / 2 - north), pole


@np.errstate(invalid="ignore")  # the far side of the globe may project to infinity
def _turned(x: Any, y: Any, angle: float) -> tuple[np.ndarray, np.ndarray]:
    return (x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)) if angle else (x, y)


def _stereographic(centre: np.ndarray) -> Plane:
    lon, lat = _lonlat(centre)
    return Plane(f"stereographic about {_named(centre)}", f"+proj=stere +ellps=WGS84 +lon_0={lon:.8f} +lat_0={lat:.8f}")


def _named(place: np.ndarray) -> str:
    lon, lat = _lonlat(place)
    return f"{abs(lat):.1f}°{'S' if lat < 0 else 'N'}, {abs(lon):.1f}°{'W' if lon < 0 else 'E'}"


def _vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    east, north = np.radians(lon), np.radians(lat)
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def _lonlat(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = vectors.T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
