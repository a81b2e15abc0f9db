"""The figures of a track fit: its path, coloured by state (Jonsen, Figure 3), its parameters and its checks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import stdtr

from ...analysis.figures.style import (
    BLUE,
    COLOURS,
    FAINT,
    INK,
    MUTED,
    SMALL,
    VERMILION,
    panels,
    short,
    styled,
    swatch,
    text_width,
)
from ...definition import INTERVAL
from ...design.cells import spread
from ..data.projection import Projection, nearest_turn
from ..tables import TrackTables

_UNCERTAIN, _FIX = "#e8dcae", "#b4bcc5"
_STATE_COLOURS = LinearSegmentedColormap.from_list("state", [BLUE, _UNCERTAIN, VERMILION])
_MOST_POINTS = 20_000
_COLUMNS = 3
_MOST_ANIMALS, _MOST_TRACES, _MOST_RESIDUALS = 40, 9, 20_000
_QUANTILES = sorted([*INTERVAL, 0.25, 0.5, 0.75])
_KINDS = {"ellipse": "Argos ellipse", "gps": "GPS", "sd": "stated SD"}
_CLASS_ORDER = [*(f"class {name}" for name in "3210ABZ"), *_KINDS.values()]
_SWITCHES = {"alpha11": "α₁₁: stays transient", "alpha21": "α₂₁: searching turns transient"}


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


@styled()
def switching(fit: TrackTables) -> Figure | None:
    """Jonsen, Figure 2: the switching probabilities of each animal, and of all pooled."""
    if not fit.switching:
        return None
    animals = list(dict.fromkeys(row.unit for row in fit.switching if row.unit))
    pooled = [""] if any(not row.unit for row in fit.switching) else []
    units = pooled + spread(animals, _MOST_ANIMALS)
    rows = [row for row in fit.switching if row.unit in units]
    poolings = list(dict.fromkeys(row.pooling for row in rows))
    colours = {pooling: VERMILION if pooling == "separate" else BLUE for pooling in poolings}
    labels = [short(unit) or "pooled" for unit in units]
    note = "Posterior medians with 50% and 95% intervals; the band repeats the pooled 95% interval."
    if not all(row.converged for row in rows):
        note += " Hollow: did not converge."
    if len(animals) > _MOST_ANIMALS:
        note += f" {_MOST_ANIMALS} of {len(animals):,} animals are shown."
    legend = {pooling: swatch(colour, "o") for pooling, colour in colours.items()}
    size = (7 + max(text_width(label, SMALL) for label in labels), 0.16 * len(rows) + 0.08 * len(units) + 0.8)
    figure, (both,) = panels((1, 2), size, "Switching probabilities", note, legend, sharey=True)
    apart = 0.36 if len(rows) > len(units) else 0  # where an animal has a row for each pooling
    y = [units.index(row.unit) + (apart * (poolings.index(row.pooling) - 0.5) if row.unit else 0) for row in rows]
    inks = [colours[row.pooling] for row in rows]
    for axes, (name, meaning) in zip(both, _SWITCHES.items(), strict=True):
        lower, first, median, third, upper = np.array([np.quantile(getattr(row, name), _QUANTILES) for row in rows]).T
        for row, low, high in zip(rows, lower, upper, strict=True):
            if not row.unit:
                axes.axvspan(low, high, color=BLUE, alpha=0.12, linewidth=0)
        axes.hlines(y, lower, upper, inks, linewidth=1)
        axes.hlines(y, first, third, inks, linewidth=3)
        faces = [ink if row.converged else "white" for ink, row in zip(inks, rows, strict=True)]
        axes.scatter(median, y, 26, faces, edgecolors=inks, zorder=3)
        axes.set(xlim=(-0.02, 1.02), ylim=(len(units) - 0.4, -0.6), xlabel=meaning)
    both[0].set_yticks(range(len(units)), labels)
    return figure


@styled()
def traces(fit: TrackTables) -> Figure | None:
    """The chains of the parameters that have the fewest effective draws."""
    posterior = fit.posterior["posterior"]
    rows = fit.parameters[fit.parameters["quantity"].isin(list(posterior.data_vars))].dropna(subset="ess")
    rows = rows.nsmallest(_MOST_TRACES, "ess")
    if rows.empty:
        return None
    down = -(-len(rows) // 3)
    note = "One colour for each chain. Chains that have converged overlap, and have no trend."
    figure, grid = panels((down, 3), (9.6, 1.55 * down + 0.1), "The slowest-mixing parameters", note, used=len(rows))
    for axes, row in zip(grid.flat, rows.itertuples(), strict=False):
        draws = posterior[row.quantity]
        chains = (draws.sel(id=row.unit) if "id" in draws.dims else draws).transpose("draw", "chain").to_numpy()
        kept = np.array(spread(range(len(chains)), 400))
        for chain, colour in zip(chains[kept].T, COLOURS, strict=False):
            axes.plot(kept, chain, color=colour, linewidth=0.4, alpha=0.8)
        name = f"{row.quantity}, {short(row.unit, 22)}" if row.unit else row.quantity
        axes.set_title(f"{name}\nR-hat {row.rhat:.3f}, ESS {row.ess:,.0f}", size=SMALL)
        axes.set_xticks([])
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return figure


def by_error(fixes: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The fixes of each Argos class and each other kind of error."""
    kinds = fixes["error"].map(_KINDS).fillna("class " + fixes["lc"]).replace("class ", "stated class")
    groups = dict(iter(fixes.groupby(kinds)))
    return {kind: groups[kind] for kind in dict.fromkeys([*_CLASS_ORDER, *groups]) if kind in groups}


def residual_levels(fixes: pd.DataFrame) -> np.ndarray:
    """For each residual, the level of the error model's narrowest central interval that holds it."""
    fixes = fixes.iloc[:: len(fixes) // _MOST_RESIDUALS + 1]
    levels = [
        2 * stdtr(fixes[f"df_{axis}"].to_numpy(), fixes[f"residual_{axis}"].abs().to_numpy()) - 1 for axis in "12"
    ]
    return np.concatenate(levels)


@styled()
def path_check(fit: TrackTables) -> Figure:
    """How far the fixes lie from the path, and whether the error model expects that."""
    groups = by_error(fit.fixes)
    colours = {kind: COLOURS[index % len(COLOURS)] for index, kind in enumerate(groups)}
    styles = {kind: "-" if index < len(COLOURS) else "--" for index, kind in enumerate(groups)}
    legend = {kind: swatch(colours[kind], linestyle=styles[kind]) for kind in groups}
    note = (
        "Left: medians, and the ranges of 50% and 95% of the fixes. Right: the path was fitted to these fixes, so "
        "curves should lie on or above the diagonal; one well below it means larger errors than the model allows."
    )
    figure, ((distances, shares),) = panels((1, 2), (9.0, 3.2), "The fitted path against the fixes", note, legend)
    nominal = np.linspace(0, 1, 51)
    for place, (kind, fixes) in enumerate(groups.items()):
        lower, first, median, third, upper = np.quantile(fixes["distance_km"].clip(lower=1e-4), _QUANTILES)
        distances.hlines([place] * 2, [lower, first], [upper, third], colours[kind], linewidth=[1, 4])
        distances.plot(median, place, "o", color=INK, markerfacecolor="white", markersize=5)
        levels = np.sort(residual_levels(fixes))
        inside = np.searchsorted(levels, nominal, side="right") / len(levels)
        shares.plot(nominal, inside, color=colours[kind], linestyle=styles[kind])
    distances.set(xscale="log", xlabel="Distance from the path (km)", ylim=(len(groups) - 0.5, -0.5))
    distances.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    distances.xaxis.set_minor_locator(NullLocator())
    distances.set_yticks(range(len(groups)), list(groups))
    shares.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
    shares.set(xlabel="Level of the error model's interval", ylabel="Share of residuals inside")
    return figure
