"""Any measure against a numeric factor: a line for each method, and a panel for each setting of the other factors."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from study.design.cells import spread
from study.errors import InputError, require_known

from ..measures.names import measure_name
from ..measures.performance import SHARES
from .quantity import QuantityRows
from .style import FAINT, INK, SMALL, cell_label, panels, short, styled, swatch, text_width, wrapped

_MOST_PANELS_UNASKED, _MOST_PANELS, _MOST_COLUMNS = 12, 48, 4
_LEVELS_OF_A_GRID = 4
_WIDEST = 9.5
_DASHES = ("-", "-", (0, (3, 2)), (0, (1, 1.5)))


def factor_for_curves(quantity: QuantityRows, asked: str | None = None) -> str | None:
    """The factor to put along the x axis, or None where a heat map suits the design better."""
    cells = quantity.source.cells.loc[quantity.cells]
    counts = {name: cells[name].nunique() for name in cells if cells[name].dtype.kind in "iuf"}
    numeric = sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])
    if asked is not None:
        require_known(
            asked := asked if asked in cells else f"factor_{asked}" if f"factor_{asked}" in cells else asked,
            cells,
            "factor",
        )
        if asked not in counts:
            raise InputError(f"The levels of {asked} are not numbers, so it cannot be the x axis.")
        return asked
    if not numeric or (len(numeric) > 1 and counts[numeric[1]] >= _LEVELS_OF_A_GRID):
        return None
    others = [name for name in quantity.source.varied if name != numeric[0]]
    settings = len(cells[others].drop_duplicates()) if others else 1
    return numeric[0] if settings <= (_MOST_PANELS_UNASKED if counts[numeric[0]] > 2 else 1) else None


@styled()
def curves(quantity: QuantityRows, measure: str, factor: str) -> Figure | None:
    source, rows = quantity.source, quantity.rows.assign(margin=quantity.margin(measure), wrong=quantity.went_wrong)
    rows = rows[np.isfinite(rows[measure].to_numpy(float))]
    if rows.empty:
        return None
    rows = _without_null_panels(rows, source.cells.drop(columns=factor)) if measure == "power" else rows
    cells = source.cells.loc[rows["cell"].unique()]
    others = sorted(
        (name for name in cells if name != factor and cells[name].nunique() > 1), key=lambda n: cells[n].nunique()
    )
    every = [own for _, own in cells.groupby(others)] if others else [cells]
    settings = spread(every, _MOST_PANELS)
    count = _columns(len(settings), [cells[name].nunique() for name in others])
    shape, width = (-(-len(settings) // count), count), min(5.2 if count == 1 else 3.2, _WIDEST / count)
    titles = [
        wrapped(cell_label(own[others].to_dict("records")[0]) if others else "", width - 0.3, SMALL) for own in settings
    ]
    height = (3.0 if len(settings) == 1 else 1.9) + 0.14 * max(title.count("\n") for title in titles)
    ideal, is_null = quantity.ideal(measure), rows["type_i_error"].notna() & (measure == "power")
    note = "Bands are 95% Monte Carlo intervals. "
    if is_null.any() or measure == "type_i_error":
        ideal = source.rules.alpha
        note += f"Dashed: alpha, {ideal:g}. " + "Hollow: the truth is the null, so this is the type I error. " * bool(
            is_null.any()
        )
    note += f"{len(settings)} of {len(every):,} settings are shown. " * (len(settings) < len(every))
    note += quantity.intervals_note() * ("coverage" in measure) + quantity.fits_note()
    note += " Those are crossed out." * bool(rows["wrong"].any())
    methods = [method for method in quantity.methods if (rows["method"] == method).any()]
    legend = {
        short(method): swatch(*quantity.look(method), _DASHES[i % len(_DASHES)]) for i, method in enumerate(methods)
    }
    title, size = f"{measure_name(measure)} of {short(quantity.name)}", (width * count + 0.6, height * shape[0] + 0.4)
    figure, grid = panels(shape, size, title, note, legend, len(settings), sharey=True)
    levels = np.sort(cells[factor].unique())
    for place, (axes, own, caption) in enumerate(zip(grid.flat, settings, titles, strict=False)):
        positions = _lay_out(axes, levels, width)
        drawn = (
            rows.assign(null=is_null, x=rows["cell"].map(own[factor]).map(positions))
            .dropna(subset="x")
            .sort_values("x")
        )
        for layer, method in enumerate(methods):
            _draw_line(axes, drawn[drawn["method"] == method], measure, layer, *quantity.look(method))
        if ideal is not None:
            axes.axhline(ideal, color=INK, linewidth=0.7, linestyle="--")
        axes.set_title(caption, size=SMALL)
        axes.set(
            xlabel=short(factor) * (place + count >= len(settings)), ylabel=measure_name(measure) * (place % count == 0)
        )
        axes.grid(axis="y", color=FAINT, linewidth=0.6)
        axes.set_axisbelow(True)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z.4g}".replace("-", "−")))
    if measure in ("power", "type_i_error"):
        grid[0, 0].set_ylim(0, 1.03 if measure == "power" else max(grid[0, 0].get_ylim()[1], 2 * source.rules.alpha))
    return figure


def _without_null_panels(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Those hold nothing but type I errors, which have a figure of their own."""
    panel = rows["cell"].map(others.groupby(list(others)).ngroup()) if len(others.columns) else 0 * rows["cell"]
    has_power = rows["type_i_error"].isna().groupby(panel).transform("any")
    return rows[has_power] if has_power.any() else rows


def _columns(panels: int, counts: list[int]) -> int:
    """A row holds whole sets of the last factors' levels, so that a column is one setting of them."""
    fitting = [size for size in np.cumprod(counts[::-1]).tolist() if size <= _MOST_COLUMNS + 2]
    return int(min(panels, fitting[-1] if fitting else _MOST_COLUMNS))


def _lay_out(axes: Axes, levels: np.ndarray, width: float) -> dict[float, float]:
    """Each level's place: on a log scale if that spaces them far more evenly, and by rank if one is infinite."""
    places = levels.astype(float) if np.isfinite(levels).all() else np.arange(len(levels), dtype=float)
    if len(places) > 2 and places[0] > 0 and places[-1] >= 10 * places[0]:
        linear, logarithmic = (np.diff(scale).max() / np.ptp(scale) for scale in (places, np.log(places)))
        axes.set_xscale("log" if logarithmic < 0.75 * linear else "linear")
    spans = np.log(places) if axes.get_xscale() == "log" else places
    inches, labels, shown = (
        (spans - spans[0]) / (np.ptp(spans) or 1) * (width - 0.6),
        list(map(short, levels.tolist())),
        [0],
    )
    for index in range(1, len(levels)):
        if inches[index] - inches[shown[-1]] > (text_width(labels[index] + labels[shown[-1]], SMALL)) / 2 + 0.06:
            shown.append(index)
    axes.set_xticks(places[shown], [labels[index] for index in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    return dict(zip(levels.tolist(), places.tolist(), strict=True))


def _draw_line(axes: Axes, rows: pd.DataFrame, measure: str, layer: int, colour: str, marker: str) -> None:
    """Later lines are dashed and have smaller marks, so that methods which agree both show."""
    x, values, margin = (rows[name].to_numpy(float) for name in ("x", measure, "margin"))
    low, high = np.clip([values - margin, values + margin], *((0, 1) if measure in SHARES else (-np.inf, np.inf)))
    axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    if len(x) == 1:
        axes.vlines(x, low, high, color=colour, alpha=0.5)
    axes.plot(x, values, color=colour, linestyle=_DASHES[layer % len(_DASHES)])
    if len(x) <= 30:
        axes.scatter(
            x,
            values,
            max(30 * 0.65**layer, 10),
            np.where(rows["null"], "#ffffff", colour),
            marker=marker,
            edgecolors=colour,
            zorder=3,
        )
    axes.scatter(x[rows["wrong"]], values[rows["wrong"]], 70, INK, marker="x", linewidth=0.7, zorder=4)
