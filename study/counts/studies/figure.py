"""Pick et al.'s Figure 6A and B, from a store of the counts study."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from ...analysis.figures.quantity import some_scenarios
from ...analysis.figures.style import BLUE, INK, MUTED, PURPLE, VERMILION, panels, styled, swatch, wrapped
from ...analysis.measures.summary import open_source
from ...definition import INTERVAL
from ...store.reading import Store
from ..scales import biological_share

_PANELS = {"Counts as the response": ("lm", "glmm_ml", "glmm"), "Counts as a predictor": ("lm_predictor", "mem")}
_STYLES = {
    "lm": (INK, "o"),
    "glmm_ml": (VERMILION, "s"),
    "glmm": (BLUE, "D"),
    "lm_predictor": (INK, "v"),
    "mem": (PURPLE, "^"),
}
_MOST_POINTS, _MOST_BARS = 5, 30


@styled()
def estimates_by_mean(store: Store) -> Figure | None:
    """Pick et al., Figure 6A and B: estimates of R² against the mean count, with and without allowing for error."""
    source = open_source(store)
    methods = [method for method in _STYLES if method in source.methods]
    source = source.select({"method": methods})
    columns = {title: own for title, names in _PANELS.items() if (own := [m for m in names if m in methods])}
    scenarios, note = some_scenarios(source, ["mean_events"], "r2")
    if not columns or not scenarios:
        return None
    as_points = pd.concat([rows.value_counts(["cell", "method"]) for *_, rows in scenarios]).max() <= _MOST_POINTS
    legend = {method: swatch(*_STYLES[method], linestyle="") for method in methods}
    legend["true R²"] = swatch(MUTED)
    legend["expected of lm"] = swatch(INK, linestyle=":")
    meaning = "Each point is one data set." if as_points else "Means, and the ranges of 50% and 95% of the estimates."
    across = len(columns) if len(columns) > 1 else min(len(scenarios), 2)
    used = len(columns) * len(scenarios)
    down = math.ceil(used / across)
    size = (4.5 * across + 0.3, (2.5 if down > 1 else 3.2) * down + 0.3)
    figure, grid = panels((down, across), size, "Estimates of R² against mean count", f"{meaning} {note}", legend, used)
    free = grid.flat
    for name, cells, sample in scenarios:
        for title, own in columns.items():
            axes = next(free)
            axes.set_title(wrapped(f"{title}, {name}" if name else title, 4.0))
            _draw_expectations(axes, cells)
            for index, method in enumerate(own):
                rows = sample[(sample["method"] == method) & (sample["status"] != "failed")]
                nudge = (index - (len(own) - 1) / 2) * min(6, 80 / len(cells))
                _draw_estimates(axes, rows, method, None if as_points else nudge)
    return figure


def _draw_expectations(axes: Axes, cells: pd.DataFrame) -> None:
    levels, means = cells.iloc[0], np.sort(cells["mean_events"].to_numpy(float))
    low, high = (means[0], means[-1]) if len(means) > 1 else (means[0] / 2, means[0] * 2)
    x = np.geomspace(low, high, 200)
    mean = x * (np.hypot(1, levels["expected_cv"]) if levels["centre"] == "median" else 1)
    share = biological_share(mean, levels["expected_cv"], 1 / (1 - levels["refractory"]))
    axes.plot(x, levels["r2"] * share, color=INK, linestyle=":")
    axes.axhline(levels["r2"], color=MUTED, linewidth=1)
    if high > 10 * low and np.median(means) - low < 0.2 * (high - low):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set(ylim=(-0.03, 1.03), xlabel=f"{levels['centre'].capitalize()} expected count", ylabel="Estimated R²")


def _draw_estimates(axes: Axes, rows: pd.DataFrame, method: str, nudge: float | None) -> None:
    """Every estimate, or their summaries `nudge` points to the side."""
    colour, marker = _STYLES[method]
    if nudge is None or rows.empty:
        axes.scatter(rows["mean_events"], rows["estimate"], 11, colour, marker=marker, alpha=0.7, linewidth=0)
        return
    estimates = rows.groupby("mean_events")["estimate"]
    means = estimates.mean()
    outer, inner = ([estimates.quantile(end) for end in ends] for ends in (INTERVAL, (0.25, 0.75)))
    if len(means) > _MOST_BARS:
        for low, high in (outer, inner):
            axes.fill_between(means.index, low, high, color=colour, alpha=0.14, linewidth=0)
        axes.plot(means.index, means, color=colour)
        return
    aside = axes.transData + ScaledTranslation(nudge / 72, 0, axes.figure.dpi_scale_trans)
    for (low, high), width in ((outer, 0.7), (inner, 2.2)):
        axes.vlines(means.index, low, high, colour, linewidth=width, alpha=0.6).set_transform(aside)
    axes.plot(means.index, means, marker, color=colour, markersize=4)[0].set_transform(aside)
