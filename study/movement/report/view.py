"""The part of the globe that a map shows. Places on a map are complex numbers: inches right and up from its centre."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data.projection import Plane, plane_through

_MARGIN = 1.16
_LEAST_KM_AN_INCH = 0.002


@dataclass(frozen=True)
class MapView:
    plane: Plane
    centre: complex
    """On the plane."""
    inch: complex
    """What an inch to the right is on the plane, in km."""
    size: tuple[float, float]
    stretch: float
    """The greatest relative error in length along the tracks."""

    @classmethod
    def around(cls, lon: np.ndarray, lat: np.ndarray, size: tuple[float, float]) -> Self:
        """A view of all these places, with north up in the middle."""
        plane, stretch = plane_through(lon, lat)
        x, y = plane(lon, lat)
        north = plane.local_frame(*plane.to_lonlat(*np.array([[_middle(x)], [_middle(y)]])))[3].item()
        east = np.exp(1j * (north - np.pi / 2))
        turned = (x + 1j * y) / east
        km = max(_MARGIN * np.ptp(turned.real) / size[0], _MARGIN * np.ptp(turned.imag) / size[1], _LEAST_KM_AN_INCH)
        return cls(plane, east * complex(_middle(turned.real), _middle(turned.imag)), east * km, size, stretch)

    @np.errstate(invalid="ignore")  # the far side of the globe may project to infinity
    def __call__(self, lon: Any, lat: Any) -> np.ndarray:
        x, y = self.plane(lon, lat)
        return (x + 1j * y - self.centre) / self.inch

    def to_lonlat(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        on_plane = self.centre + places * self.inch
        return self.plane.to_lonlat(on_plane.real, on_plane.imag)

    def grid(self, points_an_inch: float) -> np.ndarray:
        """Rows of places that cover the map from edge to edge."""
        x, y = (np.linspace(-side / 2, side / 2, round(side * points_an_inch)) for side in self.size)
        return x + 1j * y[:, None]

    def shows(self, places: np.ndarray, margins: tuple[float, float] = (0, 0)) -> np.ndarray:
        return (abs(places.real) < self.size[0] / 2 - margins[0]) & (abs(places.imag) < self.size[1] / 2 - margins[1])


def as_points(places: np.ndarray) -> np.ndarray:
    """With a last axis of x and y, as matplotlib takes them."""
    return np.stack([places.real, places.imag], axis=-1)


def _middle(values: np.ndarray) -> float:
    return (values.min() + values.max()) / 2
