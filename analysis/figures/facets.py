"""A faceted heat map in one Axes, measured in inches: hundreds of panels draw as fast as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .style import FAINT, INK, LINE, MARGIN, MUTED, SMALL, TEXT, framed, short, text_width, wrapped

METHOD = "method"
_WIDEST, _TALLEST = 8.6, 24.0
_TILE_WIDTH, _TILE_HEIGHT, _GAP = 0.56, 0.27, 0.14
_MOST_NUMBERS, _SMALLEST_FONT, _LARGEST_FONT = 250, 5.5, 7.5


@dataclass(frozen=True)
class Tiles:
    """What to show for each row of `keys`, whose columns are the factors and `method`."""

    keys: pd.DataFrame
    values: np.ndarray
    texts: Sequence[str]
    muted: np.ndarray
    flagged: np.ndarray
    crossed_out: np.ndarray


class _Side:
    """The columns or the rows: the levels of one factor, repeated in a panel for each combination of the `outer`."""

    def __init__(self, keys: pd.DataFrame, inner: str | None, outer: list[str]) -> None:
        self.name = "" if inner in (None, METHOD) else short(inner)
        self.level, levels = pd.factorize(keys[inner] if inner else np.full(len(keys), ""), sort=True)
        self.labels = [short(level) for level in levels]
        self.panel = keys.groupby(outer, observed=True).ngroup().to_numpy() if outer else np.zeros(len(keys), int)
        firsts = keys.iloc[np.unique(self.panel, return_index=True)[1]]
        self.titles = [
            "\n".join(short(row[name]) if name == METHOD else f"{short(name)} = {short(row[name])}" for name in outer)
            for row in firsts.to_dict("records")
        ]
        self.depth = len(outer)
        self.title_width = max(text_width(title, SMALL) for title in self.titles)
        self.label_width = max(text_width(label, SMALL) for label in self.labels)

    def fit(self, tile: float, room: float, least_panel: float) -> None:
        """Size the tiles to fill at most `room` inches, unless the panels' titles need more."""
        panel = min(tile * len(self.labels), (room + _GAP) / len(self.titles) - _GAP)
        self.panel_size = max(panel, least_panel)
        self.tile = self.panel_size / len(self.labels)
        self.starts = np.arange(len(self.titles)) * (self.panel_size + _GAP)
        self.size = self.starts[-1] + self.panel_size

    def ticks(self, label_size: float) -> tuple[list[float], list[str]]:
        """As many labels as fit."""
        step = ceil(label_size / self.tile)
        last = len(self.labels) - max(0, ceil((label_size - _GAP) / self.tile) - 1)
        shown = range(0, max(last, 1), step)
        places = [float(start + (index + 0.5) * self.tile) for start in self.starts for index in shown]
        return places, [self.labels[index] for index in shown] * len(self.starts)


def faceted(tiles: Tiles, scale: ScalarMappable, *, title: str, scale_label: str, note: str) -> Figure:
    """The factors with most levels are the axes, and the others and the methods make the panels."""
    columns, rows = _arrange(tiles.keys)
    tile_width = max(_TILE_WIDTH, columns.label_width + 0.1, 2.4 / len(columns.labels) / len(columns.titles))
    columns.fit(tile_width, _WIDEST, columns.title_width)
    rows.fit(max(_TILE_HEIGHT, 1.3 / len(rows.labels) / len(rows.titles)), _TALLEST, 0.14 * rows.depth)
    upright = columns.label_width + 0.06 > columns.tile and len(columns.labels) <= 40
    left = MARGIN + rows.label_width + 0.12 + (LINE + 0.08 if rows.name else 0)
    below = (columns.label_width if upright else LINE) + 0.2 + (LINE if columns.name else 0)
    above = 0.14 * columns.depth + 0.06
    bar_left = left + columns.size + rows.title_width + 0.3
    free = max(rows.size, 1.3, text_width(rows.name))
    width = max(bar_left + 1.15, 5.5)
    figure, bottom = framed(width, below + free + above, title, note)

    def axes_at(x: float, across: float, down: float) -> Axes:
        total = figure.get_figheight()
        top = bottom + below + free - (free - max(rows.size, down)) / 2
        return figure.add_axes((x / width, (top - down) / total, across / width, down / total))

    axes = axes_at(left, columns.size, rows.size)
    axes.set(xlim=(0, columns.size), ylim=(0, rows.size), xlabel=columns.name, ylabel=rows.name, frame_on=False)
    # Panels run down the page; within one, numbers rise and names read downwards.
    rows.starts = rows.starts[::-1]
    if not rows.name:
        rows.level, rows.labels = len(rows.labels) - 1 - rows.level, rows.labels[::-1]
    axes.set_xticks(*columns.ticks(0.13 if upright else columns.label_width + 0.06), rotation=90 if upright else 0)
    axes.set_yticks(*rows.ticks(0.13))
    axes.tick_params(length=0)
    axes.yaxis.labelpad = 7
    for start, text in zip(columns.starts, columns.titles, strict=True):
        axes.text(start + columns.panel_size / 2, rows.size + 0.04, text, ha="center", va="bottom", size=SMALL)
    for start, text in zip(rows.starts, rows.titles, strict=True):
        axes.text(columns.size + 0.06, start + rows.panel_size / 2, text, va="center", size=SMALL, linespacing=1.1)
    _draw_tiles(axes, tiles, scale, columns, rows)
    height = min(max(rows.size, 1.3), 2.6)
    _draw_scale(figure, axes_at(bar_left, 0.14, height), scale, wrapped(scale_label, height, TEXT))
    return figure


def _arrange(keys: pd.DataFrame) -> tuple[_Side, _Side]:
    counts = keys.nunique()
    factors = sorted((name for name in keys if name != METHOD), key=lambda name: -counts[name])
    if len(factors) < 2:
        return _Side(keys, factors[0] if factors else None, []), _Side(keys, METHOD, [])
    across: list[str] = []
    down: list[str] = []
    for name in [METHOD, *factors[2:]]:
        outer = [*across, name]
        panel = max(0.2 * counts[factors[0]], _Side(keys, None, outer).title_width) + _GAP
        (across if prod(counts[outer]) * panel <= _WIDEST or counts[name] == 1 else down).append(name)
    return _Side(keys, factors[0], across), _Side(keys, factors[1], down)


def _draw_tiles(axes: Axes, tiles: Tiles, scale: ScalarMappable, columns: _Side, rows: _Side) -> None:
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    origins = np.array([(x, y) for x in columns.starts for y in rows.starts])
    backdrops = origins[:, None] + square * (columns.panel_size, rows.panel_size)
    axes.add_collection(PolyCollection(list(backdrops), facecolor="white", edgecolor=FAINT, hatch="////", linewidth=0))

    size = np.array([columns.tile, rows.tile])
    corners = np.column_stack([side.starts[side.panel] + side.level * side.tile for side in (columns, rows)])
    known = ~np.isnan(tiles.values)
    colours = scale.to_rgba(np.clip(tiles.values, *scale.get_clim()))
    colours[tiles.muted] = (0.85, 0.86, 0.87, 1)
    ruled = size.min() > 0.1
    shapes = list((corners[:, None] + square * size)[known])
    edges = "white" if ruled else colours[known]
    axes.add_collection(
        PolyCollection(shapes, facecolor=colours[known], edgecolor=edges, linewidth=0.6 if ruled else 0.2)
    )

    dark = known & (colours[:, :3] @ (0.299, 0.587, 0.114) < 0.5)
    flag = np.array([(0, 0), (-1, 0), (0, -1)]) * np.minimum(0.08, size * (1, 0.5))
    flags = list((corners[:, None] + size + flag)[tiles.flagged])
    axes.add_collection(PolyCollection(flags, facecolor=np.where(dark, "white", INK)[tiles.flagged], linewidth=0))
    crosses = (corners[tiles.crossed_out, None, None] + square[[[0, 2], [1, 3]]] * size).reshape(-1, 2, 2)
    inks = np.where(dark, "white", INK)[tiles.crossed_out].repeat(2)
    axes.add_collection(LineCollection(list(crosses), colors=inks, linewidth=0.6, alpha=0.6))

    if len(corners) > _MOST_NUMBERS or rows.tile <= 0.14:
        return
    font = min(_LARGEST_FONT, (columns.tile - 0.05) / max(text_width(text, 1) for text in [*tiles.texts, "0"]))
    if font >= _SMALLEST_FONT:
        inks = np.where(dark, "white", np.where(tiles.muted, MUTED, INK))
        for (x, y), text, ink in zip(corners + size / 2, tiles.texts, inks, strict=True):
            axes.text(x, y, text, ha="center", va="center_baseline", size=font, color=ink)


def _draw_scale(figure: Figure, axes: Axes, scale: ScalarMappable, label: str) -> None:
    bar = figure.colorbar(
        scale, cax=axes, label=label, format=FuncFormatter(lambda value, _: f"{value:z.4g}".replace("-", "−"))
    )
    axes.spines["outline"].set_visible(False)
    axes.yaxis.set_minor_locator(NullLocator())
    if axes.get_yscale() == "log":
        low, high = scale.get_clim()
        bar.set_ticks(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
