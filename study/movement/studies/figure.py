"""Jonsen's Figure 1, from a store of the movement study."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...analysis.figures.quantity import some_scenarios
from ...analysis.figures.style import BLUE, GREEN, INK, VERMILION, panels, short, styled, wrapped
from ...analysis.measures.summary import open_source
from ...design.cells import spread

_POOLINGS = {"joint": BLUE, "hierarchical": GREEN, "separate": VERMILION}
_ERRORS = {"none": "No error", "gps": "GPS error", "argos": "Argos error"}


@styled()
def state_rmse_boxes(store: Any) -> Figure | None:
    """Jonsen, Figure 1: each track's RMSE of behavioural state, by error model, Δγ and pooling."""
    source = open_source(store)
    scenarios, selection = some_scenarios(source, ["delta_gamma", "error"], "state_rmse")
    if not scenarios:
        return None
    errors = [error for error in _ERRORS if (source.cells["error"] == error).any()]
    deltas = spread(sorted(source.cells["delta_gamma"].unique()), 8)
    methods = [method for method in _POOLINGS if method in source.methods]
    legend = {method: Patch(facecolor=_POOLINGS[method], alpha=0.55) for method in methods}
    note = f"One value for each track. Boxes are medians and quartiles; whiskers are the full range. {selection}"
    abreast = next(count for count in (3, 2, 1) if len(scenarios) % count == 0) if len(errors) == 1 else 1
    rows_of_panels, columns = len(scenarios) // abreast, len(errors) * abreast
    size = (max(2.5, 0.3 * len(deltas) * len(methods)) * columns + 0.5, 2.6 * rows_of_panels + 0.6)
    title = "Error in the estimated behavioural states"
    figure, grid = panels((rows_of_panels, columns), size, title, note, legend, sharey=True)
    step = 0.8 / len(methods)
    for row, (name, _, sample) in zip(grid.reshape(len(scenarios), -1), scenarios, strict=True):
        usable = sample[(sample["status"] != "failed") & sample["delta_gamma"].isin(deltas)]
        for axes, error in zip(row, errors, strict=True):
            for (delta, method), rows in usable[usable["error"] == error].groupby(
                ["delta_gamma", "method"], observed=True
            ):
                place = deltas.index(delta) + step * (methods.index(method) - (len(methods) - 1) / 2)
                _draw_box(axes, place, 0.4 * step, rows["estimate"].to_numpy(), _POOLINGS[method])
            axes.set_title(f"{_ERRORS[error]}\n{wrapped(name, 2.2)}".strip())
            axes.set(xlabel="Δγ", xlim=(-0.55, len(deltas) - 0.45))
            axes.set_xticks(range(len(deltas)), list(map(short, deltas)))
    for axes in grid[:, 0]:
        axes.set_ylabel("State RMSE")
    return figure


def _draw_box(axes: Axes, place: float, half_width: float, values: np.ndarray, colour: str) -> None:
    least, lower, median, upper, most = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    axes.vlines([place, place], [least, upper], [lower, most], colour, linewidth=1)
    axes.fill_between([place - half_width, place + half_width], lower, upper, color=colour, alpha=0.55, linewidth=0)
    axes.hlines(median, place - half_width, place + half_width, INK, linewidth=1.5)
