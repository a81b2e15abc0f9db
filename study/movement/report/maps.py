"""Fitted tracks, coloured by behavioural state: on maps, and against time (Jonsen, Figure 3)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.spatial import KDTree

from ...analysis.figures.style import FAINT, MUTED, SMALL, panels, short, styled, swatch
from ..data.projection import Projection, unwrapped
from ..segments import segment_starts
from ..tables import TrackTables
from .colours import animal_colours, state_chances, state_colours, state_legend
from .graticule import draw_graticule, draw_scale_bar
from .land import CREDIT, draw_land
from .view import MapView, as_points

_FIX = "#7b8794"
_FIX_LEGEND = {"fix": swatch(_FIX, ".", linestyle="")}
_UNCERTAINTY = "#8a6fc0"
_OPACITY_UP_TO = {0.1: 0.2, 0.3: 0.1, np.inf: 0.07}  # by an ellipse's greater radius, in inches
_MOST_POINTS, _MOST_NAMED = 20_000, 24
_COLUMNS = 3


@styled()
def maps(fit: TrackTables, groups: dict[str, Sequence[str]], title: str) -> Figure:
    """A map for each named group of animals. Colours show states, or animals if any group has several."""
    across = min(len(groups), _COLUMNS)
    down = -(-len(groups) // across)
    width, height = (9.0, 6.5) if len(groups) == 1 else (9.6 / across, 9.6 / across)
    by_animal = any(len(animals) > 1 for animals in groups.values())
    everyone = list(dict.fromkeys(animal for animals in groups.values() for animal in animals))
    marks = pd.DataFrame({"number": 1 + np.arange(len(everyone)), "colour": animal_colours(len(everyone))}, everyone)
    note = "Posterior mean locations. Gaps in a track are not joined."
    legend: dict[str, Artist]
    if by_animal:
        note += " Dots are where an animal is most likely searching."
        named = marks.itertuples() if len(marks) <= _MOST_NAMED else ()
        legend = {f"{number}: {short(animal, 24)}": swatch(colour) for animal, number, colour in named}
    else:
        note += " Ellipses span the 95% intervals of longitude and latitude, and wide ones are fainter."
        note += " Fixes far from the path are off the map."
        legend = {**state_legend(fit.states), **_FIX_LEGEND, "95% intervals": Patch(facecolor=_UNCERTAINTY, alpha=0.3)}
    size = width * across, height * down
    figure, grid = panels((down, across), size, title, f"{note} {CREDIT}", legend, len(groups))
    for axes, (name, animals) in zip(grid.flat, groups.items(), strict=False):
        states, fixes = (rows[rows["id"].isin(animals)] for rows in (fit.states, fit.fixes))
        view = MapView.around(states["lon"].to_numpy(), states["lat"].to_numpy(), (width - 0.2, height - 0.3))
        path = view(states["lon"], states["lat"])
        draw_land(axes, view)
        taken = draw_scale_bar(axes, view, path)
        if by_animal:
            taken = _draw_animals(axes, states, path, marks, taken)
        else:
            _draw_uncertainty(axes, view, _thinned(states))
            seen = view(fixes["lon"], fixes["lat"])
            _draw_track(axes, states, as_points(path), as_points(seen), 12 if across == 1 else 6)
        worded = partial(_degrees, projection=fit.projection, animal=animals[0])
        draw_graticule(axes, view, _thinned(path), taken, worded)
        x, y = np.outer(view.size, [-0.5, 0.5])
        axes.set(xlim=x, ylim=y, xticks=[], yticks=[], aspect="equal", title=short(name, 36))
        axes.spines[:].set_visible(True)
    return figure


@styled()
def against_time(fit: TrackTables, animals: Sequence[str]) -> Figure:
    """Longitude and latitude against time, a row for each animal."""
    note = "Posterior means with their 95% intervals. Fixes far from the path are off the scale. Times are UTC."
    legend = state_legend(fit.states) | _FIX_LEGEND
    size = (9.6, 1.65 * len(animals) + 0.5)
    figure, grid = panels((len(animals), 2), size, "Longitude and latitude against time", note, legend)
    for row, animal in zip(grid, animals, strict=True):
        states, fixes = (rows[rows["id"] == animal] for rows in (fit.states, fit.fixes))
        time, fix_time = date2num(states["date"]), date2num(fixes["date"])
        for axes, name in zip(row, ("lon", "lat"), strict=True):
            values = np.unwrap(states[name], period=360)
            seen = unwrapped(fixes[name].to_numpy(), np.interp(fix_time, time, values))
            limits = (unwrapped(states[f"{name}_{end}"].to_numpy(), values) for end in ("lower", "upper"))
            band = (np.insert(part, segment_starts(states), np.nan) for part in (time, *limits))
            axes.fill_between(*band, color=FAINT, linewidth=0)
            _draw_track(axes, states, np.column_stack([time, values]), np.column_stack([fix_time, seen]), 6)
            margin = max(0.12 * np.ptp(values), 1e-4)
            axes.set_ylim(values.min() - margin, values.max() + margin)
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.yaxis.set_major_formatter(
                FuncFormatter(lambda v, _, a=animal, n=name: _degrees(v, n, fit.projection, a))
            )
            dates = AutoDateLocator(minticks=3, maxticks=8)
            axes.xaxis.set_major_locator(dates)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(dates, show_offset=False))
            period = f"{states['date'].iloc[0]:%d %b %Y} to {states['date'].iloc[-1]:%d %b %Y}"
            axes.set_title(f"{short(animal)}: longitude" if name == "lon" else f"latitude, {period}", size=SMALL + 0.5)
    return figure


def _thinned[Rows: (np.ndarray, pd.DataFrame)](rows: Rows) -> Rows:
    return rows[:: len(rows) // _MOST_POINTS + 1]


def _draw_path(axes: Axes, states: pd.DataFrame, path: np.ndarray, colour: str, width: float) -> None:
    axes.plot(*np.insert(path, segment_starts(states), np.nan, axis=0).T, color=colour, linewidth=width)


def _draw_track(axes: Axes, states: pd.DataFrame, path: np.ndarray, fixes: np.ndarray, size: float) -> None:
    axes.plot(*_thinned(fixes).T, ".", color=_FIX, markersize=2.5, markeredgewidth=0, zorder=1.5)
    _draw_path(axes, states, path, MUTED, 0.4)
    x, y = _thinned(path).T
    axes.scatter(x, y, s=size, c=state_colours(_thinned(states)), linewidth=0, zorder=3)


def _draw_uncertainty(axes: Axes, view: MapView, states: pd.DataFrame) -> None:
    """An ellipse about each location. Wide ones are fainter, or those in a gap between fixes would hide the rest."""
    lon, lat = states["lon"].to_numpy(), states["lat"].to_numpy()
    west, east = (unwrapped(states[f"lon_{end}"].to_numpy(), lon) for end in ("lower", "upper"))
    across = (view(east, lat) - view(west, lat)) / 2
    up = (view(lon, states["lat_upper"]) - view(lon, states["lat_lower"])) / 2
    north = np.exp(1j * np.angle(up))
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 41))
    rings = view(lon, lat)[:, None] + north[:, None] * (
        np.outer(abs(up), circle.real) + 1j * np.outer(abs(across), circle.imag)
    )
    for radius, opacity in _OPACITY_UP_TO.items():
        # One shape is no darker where its rings overlap. add_patch would spend long on finding its limits.
        shape = Path.make_compound_path_from_polys(as_points(rings[np.maximum(abs(up), abs(across)) < radius]))
        axes.add_artist(PathPatch(shape, facecolor=_UNCERTAINTY, alpha=opacity, linewidth=0, zorder=1.2))


def _draw_animals(
    axes: Axes, states: pd.DataFrame, path: np.ndarray, marks: pd.DataFrame, taken: np.ndarray
) -> np.ndarray:
    """Each in its colour, and numbered where it is furthest from the others. Adds the numbers' places to `taken`."""
    points, searching = as_points(path), state_chances(states).argmax(axis=1) == 1
    for animal, rows in states.groupby("id", sort=False).indices.items():
        number, colour = marks.loc[animal]
        _draw_path(axes, states.iloc[rows], points[rows], colour, 0.7)
        axes.plot(*points[rows[searching[rows]]].T, "o", color=colour, markersize=2.6, markeredgewidth=0, zorder=3)
        if len(marks) <= _MOST_NAMED:
            own = _thinned(path[rows])
            room = KDTree(_thinned(np.delete(points, rows, axis=0))).query(as_points(own))[0].clip(max=1)
            crowding = (0.22 - abs(own[:, None] - taken).min(axis=1, initial=np.inf)).clip(min=0)
            place = own[np.lexsort((-room, crowding))[0]]
            ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": colour, "linewidth": 1.2}
            axes.text(
                place.real, place.imag, str(number), size=SMALL - 1, ha="center", va="center", bbox=ring, zorder=5
            )
            taken = np.append(taken, place)
    return taken


def _degrees(value: float, coordinate: str, projection: Projection, animal: str) -> str:
    if coordinate == "lon":
        value = projection.wrapped(np.array([round(value, 6)]), animal)[0]
    value = round(value, 6)
    positive, negative = ("E", "W") if coordinate == "lon" else ("N", "S")
    hemisphere = "" if value % 180 == 0 else negative if value < 0 else positive
    return f"{abs(value):.9g}°{hemisphere}"
