"""Fitted tracks, coloured by behavioural state: on maps, and against time (Jonsen, Figure 3)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ...analysis.figures.style import BLUE, FAINT, INK, MUTED, SMALL, VERMILION, panels, short, styled, swatch
from ..data.projection import Projection, nearest_turn
from ..tables import TrackTables

_UNCERTAIN, _FIX = "#e8dcae", "#b4bcc5"
_STATE_COLOURS = LinearSegmentedColormap.from_list("state", [BLUE, _UNCERTAIN, VERMILION])
_MOST_POINTS = 20_000
_COLUMNS = 3


@styled()
def maps(fit: TrackTables, groups: dict[str, Sequence[str]], title: str) -> Figure:
    """A map for each named group of animals, which must share a plane."""
    across = min(len(groups), _COLUMNS)
    down = -(-len(groups) // across)
    width, height = (7.5, 5.5) if len(groups) == 1 else (9.6 / across, 8.4 / across)
    note = "Posterior mean locations. Fixes far from the path are off the map. Gaps in a track are not joined."
    figure, grid = panels((down, across), (width * across, height * down), title, note, _legend(), len(groups))
    for axes, (name, animals) in zip(grid.flat, groups.items(), strict=False):
        states, fixes = (rows[rows["id"].isin(animals)] for rows in (fit.states, fit.fixes))
        _draw_track(axes, states, states[["x", "y"]].to_numpy(), fixes[["x", "y"]].to_numpy(), 14 if across == 1 else 8)
        low, high = states[["x", "y"]].min().to_numpy(), states[["x", "y"]].max().to_numpy()
        shape = np.array([width - 0.7, height - 0.6])
        half = shape * max(0.58 * ((high - low) / shape).max(), 1e-3)
        (left, bottom), (right, top) = (low + high) / 2 - half, (low + high) / 2 + half
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", title=short(name, 36))
        axes.spines[:].set_visible(True)
        _draw_graticule(axes, fit.projection, animals[0], 6 if across == 1 else 3)
        _draw_scale_bar(axes, (states[["x", "y"]].to_numpy() - (left, bottom)) / (2 * half))
    return figure


@styled()
def against_time(fit: TrackTables, animals: Sequence[str]) -> Figure:
    """Longitude and latitude against time, a row for each animal."""
    note = "Posterior means with their 95% intervals. Fixes far from the path are off the scale. Times are UTC."
    size = (9.6, 1.65 * len(animals) + 0.5)
    figure, grid = panels((len(animals), 2), size, "Longitude and latitude against time", note, _legend())
    for row, animal in zip(grid, animals, strict=True):
        states, fixes = (rows[rows["id"] == animal] for rows in (fit.states, fit.fixes))
        time, fix_time = date2num(states["date"]), date2num(fixes["date"])
        for axes, name in zip(row, ("lon", "lat"), strict=True):
            values = np.unwrap(states[name], period=360)
            seen = _near(fixes[name].to_numpy(), np.interp(fix_time, time, values))
            limits = (_near(states[f"{name}_{end}"].to_numpy(), values) for end in ("lower", "upper"))
            band = (np.insert(part, _segment_starts(states), np.nan) for part in (time, *limits))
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


def _legend() -> dict[str, Line2D]:
    colours = {"transient (state 1)": BLUE, "uncertain": _UNCERTAIN, "searching (state 2)": VERMILION}
    marks = {label: swatch(colour, "o", linestyle="") for label, colour in colours.items()}
    return marks | {"fix": swatch(_FIX, ".", linestyle="")}


def _near(degrees: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return reference + nearest_turn(degrees - reference)


def _segment_starts(states: pd.DataFrame) -> np.ndarray:
    labels = states[["id", "segment"]].to_numpy()
    return np.flatnonzero((labels[1:] != labels[:-1]).any(axis=1)) + 1


def _draw_track(axes: Axes, states: pd.DataFrame, path: np.ndarray, fixes: np.ndarray, size: float) -> None:
    fixes = fixes[:: len(fixes) // _MOST_POINTS + 1]
    axes.plot(*fixes.T, ".", color=_FIX, markersize=2.5, markeredgewidth=0, zorder=1.5)
    axes.plot(*np.insert(path, _segment_starts(states), np.nan, axis=0).T, color=MUTED, linewidth=0.4)
    shown = slice(None, None, len(path) // _MOST_POINTS + 1)
    colours = _STATE_COLOURS(states["state"].to_numpy(float)[shown] - 1)
    axes.scatter(path[shown, 0], path[shown, 1], s=size, c=colours, linewidth=0, zorder=3)


def _degrees(value: float, coordinate: str, projection: Projection, animal: str) -> str:
    if coordinate == "lon":
        value = projection.wrapped(np.array([round(value, 6)]), animal)[0]
    value = round(value, 6)
    positive, negative = ("E", "W") if coordinate == "lon" else ("N", "S")
    hemisphere = "" if value % 180 == 0 else negative if value < 0 else positive
    return f"{abs(value):.9g}°{hemisphere}"


def _draw_graticule(axes: Axes, projection: Projection, animal: str, lines: int) -> None:
    """Meridians and parallels, labelled where they cross the bottom and left edges."""
    plane = projection.planes[animal]
    limits = axes.get_xlim(), axes.get_ylim()
    lon, lat = plane.to_lonlat(*np.meshgrid(*(np.linspace(*limit, 41) for limit in limits)))
    lon = _near(lon, lon[20, 20])
    ranges = [(values[np.isfinite(values)].min(), values[np.isfinite(values)].max()) for values in (lon, lat)]
    around_pole = np.ptp(ranges[0]) > 300
    if around_pole:
        ranges[0] = (-180, 180)
    curves = []
    for index, (axis, name) in enumerate(((axes.xaxis, "lon"), (axes.yaxis, "lat"))):
        levels = list(MaxNLocator(lines + 1, steps=[1, 2, 3, 5, 10]).tick_values(*ranges[index]))
        if name == "lat":
            levels = [level for level in levels if abs(level) < 90]
        elif around_pole:
            levels = list(range(-180, 180, 45))
        low, high = ranges[1 - index]
        along = np.linspace(1.05 * low - 0.05 * high, 1.05 * high - 0.05 * low, 121)  # past the edges, to cross them
        along = along.clip(-90, 90) if name == "lon" else along
        ticks: dict[float, str] = {}
        for level in levels:
            constant = np.full(len(along), level)
            curve = np.column_stack(plane(constant, along) if name == "lon" else plane(along, constant))
            too_far = ~(np.hypot(*np.diff(curve, axis=0, prepend=curve[:1]).T) < np.ptp(limits[0]))
            curve[too_far] = np.nan  # a projection's cut must not be drawn across the map
            curves.append(curve)
            ticks |= dict.fromkeys(_crossings(curve, index, limits), _degrees(level, name, projection, animal))
        kept = _apart(sorted(ticks), np.ptp(limits[index]) / (2 * lines * (1 + index)))
        axis.set_ticks(kept, [ticks[place] for place in kept])
    axes.add_collection(LineCollection(curves, colors=FAINT, linewidths=0.6, zorder=0), autolim=False)


def _crossings(curve: np.ndarray, index: int, limits: Sequence[tuple[float, float]]) -> list[float]:
    """Where a curve crosses the bottom edge (index 0) or the left edge (index 1)."""
    beyond = curve[:, 1 - index] - limits[1 - index][0]
    before = np.flatnonzero(beyond[:-1] * beyond[1:] < 0)
    share = beyond[before] / (beyond[before] - beyond[before + 1])
    places = curve[before, index] * (1 - share) + curve[before + 1, index] * share
    return [place for place in places.tolist() if limits[index][0] < place < limits[index][1]]


def _apart(places: list[float], least: float) -> list[float]:
    kept: list[float] = []
    for place in places:
        if not kept or place - kept[-1] >= least:
            kept.append(place)
    return kept


def _draw_scale_bar(axes: Axes, path: np.ndarray) -> None:
    """In the corner furthest from the path, which is given in fractions of the axes."""
    width = np.ptp(axes.get_xlim())
    length = np.diff(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(0, width))[0]
    corners = [(x, y) for y in (0.04, 0.9) for x in (0.16, 0.84)]
    x, y = max(corners, key=lambda corner: min(np.hypot(*(path - corner).T).min(), 0.2))
    axes.plot(x + np.array([-0.5, 0.5]) * length / width, [y, y], color=INK, transform=axes.transAxes, zorder=4)
    label = f"{length:,.0f} km" if length >= 1 else f"{1000 * length:.3g} m"
    axes.text(x, y + 0.015, label, size=SMALL, ha="center", va="bottom", transform=axes.transAxes, zorder=4)
