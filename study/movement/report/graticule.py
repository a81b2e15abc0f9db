"""What tells where a map is and how large: meridians, parallels and a scale bar."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from ...analysis.figures.style import INK, MUTED, SMALL, text_width
from ..data.projection import unwrapped
from .view import MapView, as_points

_LINE = "#c9d1d9"
_LABEL = SMALL - 1
_HALO = [withStroke(linewidth=2, foreground="white")]
_MOST_STRETCH = 0.1  # beyond it, no one scale bar holds along the tracks


def draw_scale_bar(axes: Axes, view: MapView, path: np.ndarray) -> np.ndarray:
    """In the corner furthest from the path. Returns places that it covers."""
    if view.stretch > _MOST_STRETCH:
        return np.empty(0, complex)
    width, height = view.size
    km = np.diff(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(0, width * abs(view.inch)))[0]
    bar = np.linspace(-0.5, 0.5, 9) * km / abs(view.inch)
    x = width / 2 - max(bar[-1], 0.25) - 0.12
    corners = [complex(side * x, y) for y in (0.12 - height / 2, height / 2 - 0.27) for side in (1, -1)]
    corner = max(corners, key=lambda corner: min(abs(path - corner).min(), bar[-1] + 0.3))
    axes.plot(*as_points(corner + bar).T, color=INK, zorder=4)
    label = f"{km:,.0f} km" if km >= 1 else f"{1000 * km:.3g} m"
    axes.text(corner.real, corner.imag + 0.04, label, size=SMALL, ha="center", va="bottom", zorder=4)
    return np.concatenate([corner + bar, corner + bar + 0.1j])


def draw_graticule(
    axes: Axes, view: MapView, path: np.ndarray, taken: np.ndarray, worded: Callable[[float, str], str]
) -> None:
    """Each line is labelled on itself, beside the path: where lines curve, a label at the map's edge would mislead."""
    lines = list(_lines(view))
    axes.add_collection(LineCollection([as_points(line) for *_, line in lines], colors=_LINE, linewidths=0.5, zorder=1))
    to_path, poles = KDTree(as_points(path)), view([0, 0], [-90, 90])
    for coordinate, degrees, line in lines:
        text = worded(degrees, coordinate)
        reach = text_width(text, _LABEL) / 2 + 0.04
        heading = np.exp(1j * np.angle(np.gradient(line))) if coordinate == "lat" else np.ones(len(line), complex)
        heading[heading.real < 0] *= -1
        covered = line[:, None] + heading[:, None] * np.linspace(-reach, reach, 7)
        free = np.flatnonzero(view.shows(covered, (0.03, 0.09)).all(axis=1))
        free = free[abs(covered[free, :, None] - taken).min(axis=(1, 2), initial=np.inf) > 0.13]
        if not len(free):
            continue
        on_path = to_path.query(as_points(covered[free]))[0].min(axis=1) < 0.1
        among_meridians = (abs(line[free, None] - poles) < 0.7).any(axis=1) & (coordinate == "lon")
        beside = line.real - path.real.min() + 0.6 if coordinate == "lat" else line.imag - path.imag.min() + 0.4
        at = free[np.lexsort((abs(beside[free]), among_meridians, on_path))[0]]
        style = {"size": _LABEL, "color": MUTED, "ha": "center", "va": "center", "path_effects": _HALO, "zorder": 4}
        axes.text(line[at].real, line[at].imag, text, style, rotation=np.angle(heading[at], deg=True))
        taken = np.append(taken, covered[at])


def _lines(view: MapView) -> Iterator[tuple[str, float, np.ndarray]]:
    """Parallels, then meridians: the coordinate that is constant, its value, and places along the line."""
    lon, lat = view.to_lonlat(view.grid(15))
    lon = unwrapped(lon)
    ticks = MaxNLocator(round(max(view.size)) + 1, steps=[1, 2, 3, 5, 10]).tick_values
    # Meridians crowd towards a pole, so their spacing is that which suits most of the map.
    spacing = np.diff(ticks(*np.quantile(lon, [0.05, 0.95])))[0]
    spacing = spacing if spacing < 30 else 30 if spacing < 50 else 45
    meridians = spacing * np.arange(np.ceil(lon.min() / spacing), lon.max() / spacing)
    east, north = (each.min() + np.ptp(each) * np.linspace(-0.03, 1.03, 600) for each in (lon, lat))
    for parallel in ticks(lat.min(), lat.max()):
        if abs(parallel) < 90:
            yield "lat", parallel, _unbroken(view, east, parallel)
    for meridian in meridians:
        yield "lon", meridian, _unbroken(view, meridian, north.clip(-90, 90))


def _unbroken(view: MapView, lon: np.ndarray | float, lat: np.ndarray | float) -> np.ndarray:
    line = view(*np.broadcast_arrays(lon, lat))
    line[~np.isfinite(line)] = np.nan
    line[1:][abs(np.diff(line)) > min(view.size) / 2] = np.nan  # a projection's cut must not be drawn across the map
    return line
