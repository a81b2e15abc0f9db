"""Calibration ranks: their ECDF minus the uniform's, which stays inside the band when all is right."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from study.design.cells import spread

from ..measures.calibration import ECDF, FALSE_ALARM_RATE, POINTS, band
from .quantity import QuantityRows
from .style import BLUE, SMALL, VERMILION, panels, short, styled, swatch, wrapped

_MOST_PANELS, _COLUMNS = 12, 4
_INNER, _OUTER = "#cbd2d9", "#eceff2"


@styled()
def rank_ecdf(quantity: QuantityRows, n_tests: int) -> Figure | None:
    """A panel for each cell and method; where they are too many, the failures come first."""
    tested = quantity.rows.dropna(subset="p_value")
    if tested.empty:
        return None
    failing = tested[tested["verdict"] == "fail"].nsmallest(_MOST_PANELS, "p_value").index.tolist()
    passing = spread(tested.index[tested["verdict"] == "pass"].tolist(), _MOST_PANELS - len(failing))
    shown = tested.loc[sorted(failing + passing)].to_dict("records")
    titles = [
        f"{wrapped(quantity.label(row['cell']), 2.0, SMALL)}\n"
        f"{short(row['method'], 24)}\n{row['diagnosis'] or 'pass'}".strip()
        for row in shown
    ]
    n_columns = min(len(shown), _COLUMNS)
    n_rows = -(-len(shown) // n_columns)
    height = 1.6 + 0.14 * max(title.count("\n") + 1 for title in titles)
    selection = f"{len(shown)} of {len(tested):,} tests are shown, failures first. " if len(shown) < len(tested) else ""
    note = f"A curve that leaves the outer band fails. {selection}{quantity.fits_note()}"
    legend = {
        "ranks": swatch(BLUE),
        "95% band, this curve": Patch(color=_INNER),
        f"95% band, all {n_tests:,}": Patch(color=_OUTER),
    }
    size = (2.35 * n_columns + 0.3, height * n_rows + 0.25 + (0.6 if len(shown) == 1 else 0))
    figure, grid = panels((n_rows, n_columns), size, f"Calibration of {short(quantity.name)}", note, legend, len(shown))
    x = np.concatenate([[0], POINTS, [1]])
    for axes, row, title in zip(grid.flat, shown, titles, strict=False):
        for level, colour in ((FALSE_ALARM_RATE / n_tests, _OUTER), (FALSE_ALARM_RATE, _INNER)):
            low, high = (np.pad(limit - POINTS, 1) for limit in band(row["n_effective"], level))
            axes.fill_between(x, low, high, color=colour, linewidth=0)
        failed = row["verdict"] == "fail"
        axes.plot(x, np.pad([row[name] for name in ECDF] - POINTS, 1), color=VERMILION if failed else BLUE)
        axes.set_title(title, size=SMALL, **({"color": VERMILION} if failed else {}))
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
        axes.yaxis.set_major_locator(MaxNLocator(4, symmetric=True))
    for axes in grid[:, 0]:
        axes.set_ylabel("ECDF − uniform")
    for axes in grid.flat[max(0, len(shown) - n_columns) : len(shown)]:
        axes.set_xlabel("Normalised rank")
    return figure
