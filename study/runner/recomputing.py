"""Judge a change by what it does: compute stored replicates again, on the workers, and compare."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..design.cells import each_level_once
from ..io.levels import Levels, describe
from ..store.comparing import Comparison, checksums_differ
from ..store.reading import Store
from ..store.records import VOUCHED, Outcome, Results
from .backlog import Backlog, spans_where
from .batches import Finished, Span, count_fits
from .simulation import structure_of

_CELLS_SAMPLED = 24
_PLAIN_FITS_SAMPLED, _COMPILED_FITS_SAMPLED = 32, 8
_SECONDS_FOR_A_SAMPLE = 1
_SECONDS_FOR_A_LARGE_SAMPLE = 10
MOST_SECONDS = 120
"""That recomputing everything may take, before the user is asked instead."""

Work = Mapping[str, list[Span]]


class Recomputation:
    """Receives fits from workers as a `Recorder` does, and writes nothing."""

    def __init__(
        self,
        store: Store,
        levels: Mapping[int, Levels],
        ignored: Collection[str],
        is_exact: Callable[[str, Finished], bool],
        drain: Callable[[Work, bool, Recomputation], object],
    ) -> None:
        """`levels` are the stored cells', by number. `drain` has work done, or only its data made."""
        self.store, self.levels, self.is_exact, self._drain = store, levels, is_exact, drain
        self.comparisons: dict[str, Comparison] = defaultdict(lambda: Comparison(ignored))
        self.changed_data = ""
        """Where the data were first seen to differ."""
        self.undiagnosed: set[str] = set()
        """The methods with fits whose data could not be compared."""
        self.files: dict[str, str | None] = {}
        self.counts: Counter[str] = Counter()
        """The fits compared, by method."""
        self._has_vouched = any(entry["action"] == "vouched for" for entry in store.attrs.get("history", ()))
        self._awaited: set[str] = set()
        self._began = self._seconds = self._most_seconds = 0.0
        self._data_only = False
        self._done: Counter[str] = Counter()

    def sample(self, plain: Collection[str], compiled: Collection[str]) -> None:
        """Some fits of every level; for a method that must be compiled, only of cells that share one program."""
        work = {method: self._some(method, _PLAIN_FITS_SAMPLED) for method in plain}
        for method in compiled:
            spans = self._some(method, _COMPILED_FITS_SAMPLED)
            work[method] = [span for span in spans if structure_of(span.levels) == structure_of(spans[0].levels)]
        self._do(work, _SECONDS_FOR_A_SAMPLE)
        if compiled and not plain:
            method = next(iter(compiled))
            self._do({method: self._some(method, 1)}, _SECONDS_FOR_A_SAMPLE, data_only=True)

    def everything(self, methods: Collection[str], *, data_only: bool = False, must_finish: bool = True) -> set[str]:
        """Returns the methods whose fits could not all be compared. Without `must_finish`, a large sample will do."""
        work = {method: [span for cell in self.levels for span in self._spans(method, cell)] for method in methods}
        self._do(work, _SECONDS_FOR_A_LARGE_SAMPLE, MOST_SECONDS * must_finish, data_only=data_only)
        return {method for method, spans in work.items() if not spans or self._done[method] < count_fits(spans)}

    def obstacle(self, method: str) -> str:
        """Why the method's fits could not all be compared."""
        if not any(self._is_comparable(method, cell).any() for cell in self.levels):
            return "the stored fits were vouched for, so there is nothing to compare with"
        return f"what is stored cannot all be recomputed in {MOST_SECONDS} seconds, to show that this changes nothing"

    def accept(self, method: str, finished: Finished) -> None:
        self._awaited.discard(method)
        if self._awaited or not self._began:
            self._began = time.monotonic()  # workers have to start and compile first
        self.files |= finished.files
        for fresh in finished.results:
            self._done[method] += len(fresh.outcome)
            where = f"{describe(self.levels[fresh.cell])} " * bool(self.levels[fresh.cell])
            self._compare_data(fresh, where)
            if not self._data_only:
                stored, comparison = self.store.results(fresh.cell, method, fresh.replicates), self.comparisons[method]
                comparison.add(stored, fresh, where, exact=self.is_exact(method, finished))
                for place in np.flatnonzero(fresh.outcome == Outcome.ERROR)[:1] + fresh.start:
                    said = f"at {where}replicate={place} it now fails: {fresh.errors[int(place)]}"
                    comparison.difference = comparison.difference or said

    def flush(self) -> None:
        """Nothing is written."""

    def has_enough(self, backlog: Backlog, workers: int) -> bool:
        if self._awaited:
            return False
        if self.changed_data if self._data_only else all(self.comparisons[m].difference for m in backlog.methods):
            return True
        spent = time.monotonic() - self._began
        return spent > self._seconds and spent + (backlog.seconds_left() or 0) / max(workers, 1) > self._most_seconds

    def _compare_data(self, fresh: Results, where: str) -> None:
        stored = self.store.checksums(fresh.cell, fresh.method, fresh.replicates)
        has_failed = fresh.outcome == Outcome.ERROR
        if (np.isnan(stored + fresh.checksums) & (~has_failed | self._data_only)).any():
            self.undiagnosed.add(fresh.method)
        for place in np.flatnonzero(checksums_differ(stored, fresh.checksums))[:1] + fresh.start:
            self.changed_data = self.changed_data or f"at {where}replicate={place} it gives other data"

    def _do(self, work: Work, seconds: float, most_seconds: float = 0, *, data_only: bool = False) -> None:
        self._awaited = {method for method, spans in work.items() if spans}
        self._began, self._data_only, self._done = 0, data_only, Counter()
        self._seconds, self._most_seconds = seconds, most_seconds
        self._drain(work, data_only, self)
        if not data_only:
            self.counts |= self._done  # everything includes the sample

    def _some(self, method: str, most: int) -> list[Span]:
        cells = [cell for cell in self.levels if self._is_comparable(method, cell).any()]
        chosen = each_level_once([self.levels[cell] for cell in cells], _CELLS_SAMPLED) if cells else []
        return [span for place in chosen for span in self._spans(method, cells[place], most)]

    def _spans(self, method: str, cell: int, most: int | None = None) -> list[Span]:
        wanted = self._is_comparable(method, cell)
        return spans_where(cell, self.levels[cell], wanted & (wanted.cumsum() <= (most or len(wanted))))

    def _is_comparable(self, method: str, cell: int) -> np.ndarray:
        """A fit that raised is not tried, since it may hang or crash."""
        outcomes = self.store.outcomes(cell, method)
        wanted = (outcomes != Outcome.MISSING) & (outcomes != Outcome.ERROR)
        if self._has_vouched and wanted.any():
            wanted &= self.store.checksums(cell, method, range(len(outcomes))) != VOUCHED
        return np.asarray(wanted)
