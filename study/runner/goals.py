"""How many replicates each cell should have: a fixed number, or as many as a Monte Carlo SE needs."""

import math
from functools import partial

import numpy as np

from ..analysis.measures.performance import MEASURES, SHARES, performance
from ..analysis.measures.rules import Rules
from ..design.resolving import Design, Until
from ..errors import require_known
from ..store.reading import Store

# A noisy early SE should not commit a cell to much more than it needs, nor a near miss to a round for a few more.
_MOST_GROWTH, _LEAST_GROWTH = 4, 1.1


class Goals:
    """One round, in which every cell gets the design's replicates. Subclasses go on for more rounds.

    A round must depend only on the replicates that earlier rounds asked for, and not on whatever else the store
    holds. Then an interrupted run retraces its steps.
    """

    def __init__(self, design: Design) -> None:
        self.design = design

    def first_round(self, cells: list[int]) -> dict[int, int]:
        """Replicates by cell number, given the store's number for each of the design's cells."""
        return dict.fromkeys(cells, self.design.replicates)

    def next_round(self, store: Store, reached: dict[int, int]) -> dict[int, int]:
        """The goals to raise, now that those of the last round have been reached. None ends the run."""
        return {}

    def summary(self) -> str:
        return ""


class UntilPrecise(Goals):
    """Raises each cell's goal until its largest Monte Carlo SE is small enough."""

    def __init__(self, design: Design, until: Until) -> None:
        require_known(until.measure, MEASURES, "until.measure")
        super().__init__(design)
        self.until = until
        self._finished: list[int] = []
        self._short_of_target = 0

    def first_round(self, cells: list[int]) -> dict[int, int]:
        return dict.fromkeys(cells, self.until.min_replicates)

    def next_round(self, store: Store, reached: dict[int, int]) -> dict[int, int]:
        raised = {}
        for cell, replicates in reached.items():
            shortfall = self._worst_mcse(store, cell, replicates) / self.until.mcse
            if shortfall <= 1 or replicates == self.design.replicates:
                self._finished.append(replicates)
                self._short_of_target += not shortfall <= 1
            else:
                growth = max(np.fmin(shortfall**2, _MOST_GROWTH), _LEAST_GROWTH)
                raised[cell] = min(math.ceil(replicates * growth), self.design.replicates)
        return raised

    def summary(self) -> str:
        short, cells = self._short_of_target, len(self._finished)
        verdict = f"{short} of {cells} cells did NOT reach" if short else "Every cell reached"
        return f"{verdict} the Monte Carlo SE, with {min(self._finished):,} to {max(self._finished):,} replicates."

    def _worst_mcse(self, store: Store, cell: int, replicates: int) -> float:
        """The largest among the design's methods and the targeted quantities; NaN if none is defined."""
        rows = performance(partial(store.frames, cell, replicates=replicates), Rules.of_store(store.attrs))
        rows = rows[rows["method"].isin(list(self.design.methods))]
        if self.until.quantities:
            rows = rows[rows["quantity"].isin(self.until.quantities)]
        worst = np.fmax.reduce(rows[f"{self.until.measure}_mcse"].to_numpy(float), initial=np.nan)
        if self.until.measure in SHARES:
            # A share's SE is 0 until a miss is seen, so allow for two of them (Agresti and Coull 1998).
            worst = np.maximum(worst, math.sqrt(2 * (replicates + 2) / (replicates + 4) ** 3))
        return float(worst)
