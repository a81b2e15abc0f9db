"""Write what workers return, and stop a run in which nothing works."""

import copy
from collections import Counter
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Any

from ..design.resolving import Design, relative_path
from ..errors import StudyError
from ..store.comparing import SIMULATOR
from ..store.records import STATUS, Outcome, Results
from ..store.writing import StoreWriter
from .backlog import Backlog
from .batches import Finished

_MOST_BYTES_UNWRITTEN = 2**26
_FAILURES_BEFORE_STOPPING = 30
_PAIRS_BEFORE_STOPPING = 8


def circumstances(design: Design, method: str, finished: Finished) -> str:
    """Where this is the same, a CPU gives the same bits."""
    parts = (design.identity[SIMULATOR], design.identity["methods"][method])
    versions = (f"{name} {version}" for name, version in (parts[0]["libraries"] | parts[1]["libraries"]).items())
    return ", ".join([finished.machine, finished.device, design.config["cluster"]["kind"], *versions])


class Recorder:
    def __init__(self, design: Design, writer: StoreWriter, *, untried: Collection[Any]) -> None:
        """`untried` are the cells asked for if no fit has ever worked in this store, and otherwise empty."""
        self.design, self.writer = design, writer
        self._untried = len(untried) * len(design.methods)
        self._failures: Counter[tuple[int, str]] = Counter()
        self._unwritten: list[Results] = []
        self._unwritten_bytes = 0
        self._noted: set[Any] = set()

    def accept(self, method: str, finished: Finished) -> None:
        if finished.device:
            self._note_origin(method, finished)
        self._unwritten += finished.results
        self._unwritten_bytes += sum(s.nbytes for results in finished.results for s in results.summaries.values())
        if self._unwritten_bytes > _MOST_BYTES_UNWRITTEN:
            self.flush()
        for results in finished.results if self._untried else ():
            self._stop_if_everything_fails(results)

    def flush(self) -> None:
        finished, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
        if finished:
            self.writer.commit(finished)

    def has_enough(self, backlog: Backlog, workers: int) -> bool:
        return False

    def _note_origin(self, method: str, finished: Finished) -> None:
        files = set(finished.files.items())
        if not (news := {(method, finished.machine, finished.device), *files} - self._noted):
            return
        self._noted |= news
        record = copy.deepcopy(self.writer.attrs["fingerprints"])
        own = record["methods"][method]
        own["made_with"] = sorted({*own["made_with"], circumstances(self.design, method, finished)})
        # Every part gets every file, since a cache hides from all but the first that they read it.
        for (path, digest), part in product(files & news, (record[SIMULATOR], *record["methods"].values())):
            name = relative_path(Path(path), self.design.folder)
            # The first hash stands, so that the next run sees a file that was edited during this one.
            part["files"][name] = digest and part["files"].get(name, digest)
        self.writer.record(fingerprints=record, devices=sorted({*self.writer.attrs["devices"], finished.device}))

    def _stop_if_everything_fails(self, results: Results) -> None:
        if any((summary[..., STATUS, :] < Outcome.FAILED).any() for summary in results.summaries.values()):
            self._untried = 0
        self._failures[results.cell, results.method] += len(results.outcome)
        every_method = {method for _, method in self._failures}.issuperset(self.design.methods)
        tried_widely = every_method and len(self._failures) >= min(self._untried, _PAIRS_BEFORE_STOPPING)
        if self._untried and tried_widely and self._failures.total() >= _FAILURES_BEFORE_STOPPING:
            cause = next(iter(results.errors.values()), "its estimates are undefined or not finite")
            raise StudyError(
                f"Stopped early: all of the first {self._failures.total():,} fits failed. "
                f"Method {results.method}: {cause}. `study replay` shows one in full."
            )
