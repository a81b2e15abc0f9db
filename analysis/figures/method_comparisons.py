"""Lollipop, zip and nested-loop plots (Morris, White and Crowther 2019; Rücker and Schwarzer 2014)."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from study.design.cells import spread

from ..measures.names import measure_name
from .quantity import QuantityRows
from .style import (
    BLUE,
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
    wrapped,
)

_MOST_LOLLIPOPS = 48
_ZIP_CELLS, _ZIP_COLUMNS, _ZIP_ROWS = 3, 5, 2000


def _some_cells(quantity: QuantityRows, most: int) -> tuple[list[int], str]:
    """As many cells as a figure can hold, and the sentence that admits it."""
    cells = spread(quantity.cells, most)
    note = f"{len(cells)} of the {len(quantity.cells):,} cells are shown, evenly spaced through the design. "
    return cells, note if len(cells) < len(quantity.cells) else ""


@styled()
def lollipop(quantity: QuantityRows) -> Figure | None:
    """Bias, empirical SE and coverage, with their Monte Carlo intervals."""
    measures = [name for name in (quantity.location, "empirical_se", "coverage") if quantity.has(name)]
    if not measures:
        return None
    n_methods = len(quantity.methods)
    cells, selection = _some_cells(quantity, max(2, _MOST_LOLLIPOPS // max(n_methods, 2)))
    labels = [wrapped(quantity.label(cell), 2.4, SMALL) for cell in cells]
    band = max(0.13 * n_methods + 0.1, 0.14 * max(label.count("\n") + 1 for label in labels) + 0.06)
    size = (max(text_width(label, SMALL) for label in labels) + 2.3 * len(measures) + 0.3, band * len(cells) + 0.6)
    note = (
        "Bars are 95% Monte Carlo intervals. Hollow: within that error of the line. "
        f"{selection}{quantity.intervals_note()}{quantity.fits_note()}"
    )
    if quantity.went_wrong.any():
        note += " Those are crossed out."
    title = f"Performance for {short(quantity.name)}"
    legend = {short(method): swatch(*quantity.look(method), linestyle="") for method in quantity.methods}
    figure, (row,) = panels((1, len(measures)), size, title, note, legend)
    place = quantity.rows["cell"].map({cell: index for index, cell in enumerate(cells)}).to_numpy(float)
    for axes, measure in zip(row, measures, strict=True):
        values, margin, base = (
            quantity.rows[measure].to_numpy(float),
            quantity.margin(measure),
            quantity.ideal(measure) or 0,
        )
        hollow = quantity.within_error(measure)
        for index, method in enumerate(quantity.methods):
            colour, marker = quantity.look(method)
            own = (quantity.rows["method"] == method).to_numpy() & ~np.isnan(place) & np.isfinite(values)
            x, y = values[own], place[own] + (index - (n_methods - 1) / 2) * 0.13 / band
            axes.hlines(y, base, x, color=colour, linewidth=0.6, alpha=0.6)
            low, high = np.clip([x - margin[own], x + margin[own]], *((0, 1) if base else (-np.inf, np.inf)))
            axes.hlines(y, low, high, color=colour, linewidth=2.2)
            faces = np.where(hollow[own], "#ffffff", colour)
            axes.scatter(x, y, 22, faces, marker=marker, edgecolors=colour, zorder=3)
            is_wrong = quantity.went_wrong[own]
            axes.scatter(x[is_wrong], y[is_wrong], 70, INK, marker="x", linewidth=0.7, zorder=4)
        axes.axvline(base, color=INK, linewidth=0.7)
        axes.hlines(np.arange(1, len(cells)) - 0.5, 0, 1, FAINT, linewidth=0.6, transform=axes.get_yaxis_transform())
        axes.set(xlabel=measure_name(measure), ylim=(len(cells) - 0.5, -0.5), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.spines["left"].set_visible(False)
    row[0].set_yticks(range(len(cells)), labels)
    row[0].tick_params("y", length=0)
    return figure


@styled()
def zip_plot(quantity: QuantityRows) -> Figure | None:
    """Intervals ranked by how nearly they miss the truth: where the red starts is the coverage."""
    covering = quantity.rows.dropna(subset="coverage")
    if covering.empty:
        return None
    quantity = QuantityRows(quantity.source, quantity.name, covering)
    level = quantity.source.rules.asked.level
    cells, selection = _some_cells(quantity, _ZIP_CELLS if len(quantity.methods) <= _ZIP_COLUMNS else 1)
    pairs = [(cell, method) for cell in cells for method in quantity.methods]
    n_columns = min(len(quantity.methods) if len(quantity.methods) > 1 else len(cells), _ZIP_COLUMNS)
    n_rows = -(-len(pairs) // n_columns)
    width = min(2.6, 9.5 / n_columns)
    captions = {cell: wrapped(quantity.label(cell), width - 0.2, SMALL) for cell in cells}
    height = 1.75 + 0.14 * max(caption.count("\n") + bool(caption) for caption in captions.values())
    note = (
        f"The {100 * level:g}% intervals of up to {_ZIP_ROWS:,} estimates, ranked by how nearly they miss. "
        "With correct coverage the misses start at the dashed line. "
        f"{selection}{quantity.intervals_note()}{quantity.fits_note()}"
    )
    legend = {"covers the truth": swatch(BLUE), "misses": swatch(VERMILION)}
    size = (width * n_columns + 0.5, height * n_rows + 0.3)
    figure, grid = panels((n_rows, n_columns), size, f"Zip plot for {short(quantity.name)}", note, legend, len(pairs))
    samples = {cell: quantity.source.first_rows(cell, quantity.name, _ZIP_ROWS) for cell in cells}
    counted = ["ok", "unconverged"] if quantity.source.include_unconverged else ["ok"]
    coverage = covering.set_index(["cell", "method"])["coverage"].to_dict()
    for axes, (cell, method) in zip(grid.flat, pairs, strict=False):
        rows = samples[cell]
        _draw_zip(axes, rows[(rows["method"] == method) & rows["status"].isin(counted)], level)
        share = f": {coverage[cell, method]:.1%}" if (cell, method) in coverage else ""
        axes.set_title(f"{captions[cell]}\n{short(method, 18)}{share}".strip(), size=SMALL)
    for axes in grid[:, 0]:
        axes.set(yticks=[0, 50, 100 * level], ylabel="Centile")
    for axes in grid.flat[max(0, len(pairs) - n_columns) : len(pairs)]:
        axes.set_xlabel("Interval − truth")
    return figure


def _draw_zip(axes: Axes, rows: pd.DataFrame, level: float) -> None:
    errors = rows[["lower", "estimate", "upper"]].sub(rows["truth"], axis="index").dropna().to_numpy(float)
    axes.set(ylim=(0, 100), yticks=[])
    if not np.isfinite(errors).any():
        axes.set_xticks([])
        return
    lower, centre, upper = errors.T
    misses = (lower > 0) | (upper < 0)
    with np.errstate(all="ignore"):
        nearness = np.abs(centre) / np.abs(np.where(centre > 0, centre - lower, upper - centre))
    order = np.array(spread(np.lexsort((nearness, misses)).tolist(), 250))
    low, high = np.quantile(np.append(errors[np.isfinite(errors)], 0), [0.002, 0.998])
    reach = 1.05 * max(-low, high) or 1
    centile = (np.arange(len(order)) + 0.5) * 100 / len(order)
    segments = np.stack([np.clip(errors[order][:, ::2], -reach, reach), np.column_stack([centile, centile])], axis=-1)
    colours = np.where(misses[order], VERMILION, BLUE)
    axes.add_collection(LineCollection(list(segments), colors=colours, linewidth=np.clip(70 / len(order), 0.4, 1.5)))
    axes.axvline(0, color=INK, linewidth=0.7)
    axes.axhline(100 * level, color=INK, linewidth=0.7, linestyle="--")
    axes.set_xlim(-reach, reach)
    axes.xaxis.set_major_locator(MaxNLocator(3, symmetric=True))


@styled()
def nested_loop(quantity: QuantityRows) -> Figure | None:
    """Bias and RMSE in every cell, with the cells in a row and the factors' levels as steps below."""
    source = quantity.source
    measures = [name for name in (quantity.location, "rmse") if quantity.has(name)]
    if not source.varied or not measures:
        return None
    factors = sorted(source.varied, key=lambda name: source.cells[name].nunique())
    cells = source.cells.iloc[np.lexsort([pd.factorize(source.cells[name], sort=True)[0] for name in factors[::-1]])]
    edges = np.arange(len(cells) + 1)
    heights = [2.0] * len(measures) + [0.42 * len(factors)]
    note = f"Each step is one cell. Bands are 95% Monte Carlo intervals. {quantity.fits_note()}"
    title = f"Nested-loop plot for {short(quantity.name)}"
    legend = {short(method): swatch(quantity.look(method)[0]) for method in quantity.methods}
    figure, grid = panels((len(heights), 1), (9.5, sum(heights) + 0.2), title, note, legend, height_ratios=heights)
    for axes, measure in zip(grid[:, 0], measures, strict=False):
        rows = quantity.rows.assign(margin=quantity.margin(measure)).set_index("cell")
        for method in quantity.methods:
            own = rows.loc[rows["method"] == method, [measure, "margin"]].reindex(cells.index)
            values, margin = np.repeat(own.to_numpy(float), 2, axis=0).T
            x, colour = np.repeat(edges, 2)[1:-1], quantity.look(method)[0]
            axes.fill_between(x, values - margin, values + margin, color=colour, alpha=0.2, linewidth=0)
            axes.plot(x, values, color=colour, linewidth=1.2 if len(cells) < 300 else 0.6)
        axes.axhline(0, color=INK, linewidth=0.7)
        axes.set(ylabel=measure_name(measure), xlim=(0, len(cells)), xticks=[])
        axes.spines["bottom"].set_visible(False)
    _draw_ladders(grid[-1, 0], cells[factors])
    return figure


def _draw_ladders(axes: Axes, cells: pd.DataFrame) -> None:
    for depth, name in enumerate(cells):
        codes, levels = pd.factorize(cells[name], sort=True)
        steps = np.append(codes, codes[-1]) / (len(levels) - 1)
        axes.step(np.arange(len(steps)), 0.45 * steps - depth - 0.95, where="post", color=MUTED, linewidth=0.8)
        texts = [short(level, 14) for level in levels]
        listing = ", ".join(texts if len(texts) <= 7 else [*texts[:3], "…", *texts[-2:]])
        axes.text(0, -depth - 0.42, f"{short(name)}: {listing}", size=SMALL, va="bottom")
    axes.set(xlim=(0, len(cells)), ylim=(-len(cells.columns), 0))
    axes.set_axis_off()
