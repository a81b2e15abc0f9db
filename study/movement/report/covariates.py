"""Figures of switching, and of time in each state, against each covariate."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...analysis.figures.style import COLOURS, SMALL, panels, short, styled, swatch
from ...design.cells import spread
from ..data.covariates import SOLAR_TIME
from ..tables import STATE_NAMES

_MOST_LEVELS = 24


@styled()
def against_covariate(curves: pd.DataFrame) -> Figure:
    """From the rows of one covariate: a panel for each switch, and then for each state."""
    name = curves["covariate"].iloc[0]
    everyone = curves["id"].unique().tolist()
    units = spread(everyone, len(COLOURS))
    legend = {short(unit): swatch(colour) for unit, colour in zip(units, COLOURS, strict=False) if unit}
    quantities = curves["quantity"].unique()
    across = 3 if len(quantities) > 4 else 4
    down = len(quantities) // across
    note = (
        "Posterior means and 95% intervals, with any other covariates at their average. Time in a state is its "
        "long-run share "
    ) + ("at that time of day." if name == SOLAR_TIME else "if the covariate stayed at that value.")
    if len(units) < len(everyone):
        note += f" {len(units)} of {len(everyone):,} animals are shown."
    title = f"Switching and time in each state against {short(name)}"
    figure, grid = panels((down, across), (9.6, 2.3 * down + 0.2), title, note, legend)
    for axes, quantity in zip(grid.flat, quantities, strict=True):
        for place, (unit, colour) in enumerate(zip(units, COLOURS, strict=False)):
            rows = curves[(curves["quantity"] == quantity) & (curves["id"] == unit)]
            _draw(axes, rows, colour, 0.6 * ((place + 0.5) / len(units) - 0.5))
        states = [STATE_NAMES[int(digit) - 1] for digit in filter(str.isdigit, quantity)]
        axes.set_title(f"{' to '.join(states)}, a step" if len(states) > 1 else f"time {states[0]}", size=SMALL + 0.5)
        axes.set(xlabel=short(name), ylim=(0, None if len(states) > 1 else 1))
        if name == SOLAR_TIME:
            axes.set(xticks=range(0, 25, 6), xlabel="local solar time (h)")
    return figure


def _draw(axes: Axes, rows: pd.DataFrame, colour: str, offset: float) -> None:
    if not isinstance(rows["value"].iloc[0], str):
        values = rows["value"].astype(float)
        axes.fill_between(values, rows["lower"], rows["upper"], color=colour, alpha=0.15, linewidth=0)
        axes.plot(values, rows["estimate"], color=colour)
        return
    rows = rows.iloc[spread(range(len(rows)), _MOST_LEVELS)]
    places = [place + offset for place in range(len(rows))]
    axes.vlines(places, rows["lower"], rows["upper"], colour)
    axes.plot(places, rows["estimate"], "o", color=colour, markersize=4)
    labels = [short(level, 14) for level in rows["value"]]
    axes.set_xticks(range(len(rows)), labels, rotation=90 if len("".join(labels)) > 20 else 0)
    axes.set_xlim(-0.6, len(rows) - 0.4)
