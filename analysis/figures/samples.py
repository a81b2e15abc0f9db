"""Single estimates from a few of a study's scenarios, for figures that show more than the measures."""

import pandas as pd

from study.design.cells import spread

from ..measures.source import Source
from .quantity import fits_note
from .style import cell_label

_MOST_SCENARIOS, _MOST_ESTIMATES = 6, 20_000


def some_scenarios(source: Source, plotted: list[str]) -> tuple[list[tuple[str, pd.DataFrame]], str]:
    """A few settings of the factors that are not `plotted`, each with its cells; and a sentence if there are more."""
    others = [name for name in source.varied if name not in plotted]
    groups = [cells for _, cells in source.cells.groupby(others)] if others else [source.cells]
    shown = [
        (cell_label(cells[others].to_dict("records")[0]) if others else "", cells)
        for cells in spread(groups, _MOST_SCENARIOS)
    ]
    return shown, f"{len(shown)} of {len(groups):,} settings are shown. " if len(shown) < len(groups) else ""


def first_estimates(source: Source, cells: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """The estimates of each cell's first replicates, with the factors."""
    most = max(_MOST_ESTIMATES * 10 // max(len(cells), 10), 100)
    parts = [source.first_rows(cell, quantity, most).assign(cell=cell) for cell in cells.index]
    return pd.concat([part for part in parts if len(part)] or parts).join(cells, on="cell")


def samples_note(samples: list[pd.DataFrame]) -> str:
    counts = pd.concat([sample["status"] for sample in samples if len(sample)]).value_counts()
    ok, unconverged, failed = (counts.get(status, 0) for status in ("ok", "unconverged", "failed"))
    return fits_note(ok + unconverged, unconverged, failed)
