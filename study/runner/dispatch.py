"""The driver's loop: keep workers fed, write what they return, and stop safely."""

import queue
import signal
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import cloudpickle
from distributed import Future, KilledWorker

from ..design.loading import explain
from ..errors import StudyError
from ..store.records import STATUS, Outcome, Results
from ..store.writing import StoreWriter
from .backlog import Backlog
from .batches import Batch, Finished
from .sites import Site
from .worker import StudyPlugin, run_batch

_BATCHES_FOR_EACH_WORKER = 2
_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_BYTES_UNWRITTEN = 2**26
_MOST_ARRIVALS_AT_ONCE = 64
_FAILURES_BEFORE_STOPPING = 30
_PAIRS_BEFORE_STOPPING = 8
_DEATHS_BEFORE_STOPPING = 12


@contextmanager
def deferring_signals() -> Iterator[Callable[[], None]]:
    """A first Ctrl-C or SIGTERM is only noted, for the given function to raise. A second Ctrl-C stops at once."""
    received: list[int] = []

    def check() -> None:
        if received:
            raise KeyboardInterrupt

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT:
            check()
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as restore:
        for number in numbers:
            restore.callback(signal.signal, number, signal.signal(number, note))
        yield check


class Dispatcher:
    """Runs backlogs on a site. Only a few batches are ever in flight, so memory does not grow with the study."""

    def __init__(
        self, site: Site, pickled_fitter: bytes, writer: StoreWriter, check_signals: Callable[[], None], *, untried: int
    ) -> None:
        """`untried` is the number of cell-and-method pairs if no fit has ever worked in this store, else 0."""
        self.site = site
        self.writer = writer
        self.check_signals = check_signals
        self._run_id = uuid.uuid4().hex
        self.plugin = StudyPlugin(f"study-{self._run_id}", pickled_fitter, on_gpu=site.on_gpu)
        self._untried = untried
        self._failures: Counter[tuple[int, str]] = Counter()
        self._deaths: set[str] = set()
        self._in_flight: dict[Future, Batch] = {}
        self._arrivals: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._unwritten: list[Results] = []
        self._unwritten_bytes = 0
        self._submitted = 0
        site.register(self.plugin)

    def drain(self, backlog: Backlog, show: Callable[[Backlog, int], None]) -> None:
        """Do all of the backlog. Whatever has arrived is written, however this ends."""
        next_commit, workers, seconds = 0.0, 0, 1.0
        try:
            while backlog.done < backlog.total:
                self.check_signals()
                if time.monotonic() >= next_commit or self._unwritten_bytes > _MOST_BYTES_UNWRITTEN:
                    began = time.monotonic()
                    self._commit()
                    workers = self.site.tend(len(self._in_flight) + backlog.batches_waiting(seconds), backlog.done)
                    seconds = _batch_seconds(backlog, workers)
                    show(backlog, workers)
                    next_commit = time.monotonic() + max(_SECONDS_BETWEEN_COMMITS, 3 * (time.monotonic() - began))
                self._submit(backlog, _BATCHES_FOR_EACH_WORKER * max(workers, 1) - len(self._in_flight), seconds)
                self._collect(backlog)
        finally:
            self._commit()
        show(backlog, workers)

    def _submit(self, backlog: Backlog, room: int, seconds: float) -> None:
        batches = [batch for _ in range(room) if (batch := backlog.take(seconds))]
        if not batches:
            return
        keys = [f"batch-{self._run_id}{self._submitted + number:08x}" for number in range(len(batches))]
        self._submitted += len(batches)
        # Pickled here, or Dask would search every level of every span for futures.
        parcels = [cloudpickle.dumps(batch) for batch in batches]
        futures = self.site.client.map(run_batch, parcels, key=keys, plugin_name=self.plugin.name)
        for future, batch in zip(futures, batches, strict=True):
            self._in_flight[future] = batch
            future.add_done_callback(self._arrivals.put)

    def _collect(self, backlog: Backlog) -> None:
        try:
            arrived = [self._arrivals.get(timeout=0.1)]
        except queue.Empty:
            return
        arrived += [self._arrivals.get() for _ in range(min(self._arrivals.qsize(), _MOST_ARRIVALS_AT_ONCE - 1))]
        self.check_signals()
        for future, answer in zip(arrived, self.site.answers(arrived), strict=True):
            batch = self._in_flight.pop(future)
            if isinstance(answer, Finished):
                backlog.finish(batch, answer)
                self._accept(answer)
            elif answer is None:
                backlog.lose(batch, None)
            elif isinstance(answer, KilledWorker):
                self._note_death(batch, answer)
                position = self.site.client.get_metadata([self.plugin.name, future.key], None) if batch.losses else None
                self._unwritten += backlog.lose(batch, position)
            else:
                raise StudyError(f"A worker cannot run the study: {explain(answer)}.")
            # A result that is still held would be computed again when its worker goes.
            future.release()

    def _accept(self, finished: Finished) -> None:
        self._deaths.clear()
        if finished.device not in self.writer.attrs["devices"]:
            self.writer.record(devices=sorted([*self.writer.attrs["devices"], finished.device]))
        self._unwritten += finished.results
        self._unwritten_bytes += sum(s.nbytes for results in finished.results for s in results.summaries.values())
        if self._untried:
            for results in finished.results:
                self._stop_if_everything_fails(results)

    def _stop_if_everything_fails(self, results: Results) -> None:
        if any((summary[..., STATUS, :] < Outcome.FAILED).any() for summary in results.summaries.values()):
            self._untried = 0
        self._failures[results.cell, results.method] += len(results.outcome)
        every_method = {method for _, method in self._failures}.issuperset(self.writer.attrs["config"]["methods"])
        tried_widely = every_method and len(self._failures) >= min(self._untried, _PAIRS_BEFORE_STOPPING)
        if self._untried and tried_widely and self._failures.total() >= _FAILURES_BEFORE_STOPPING:
            cause = next(iter(results.errors.values()), "its estimates are undefined or not finite")
            raise StudyError(
                f"Stopped early: all of the first {self._failures.total():,} fits failed. "
                f"Method {results.method}: {cause}. `study replay` shows one in full."
            )

    def _note_death(self, batch: Batch, error: KilledWorker) -> None:
        if batch.losses < 2:  # suspects are expected to kill their workers
            self._deaths.add(error.last_worker.address)
        if len(self._deaths) > _DEATHS_BEFORE_STOPPING + self.site.most_workers:
            raise StudyError(
                f"Stopped early: {len(self._deaths)} workers in a row died without finishing a batch. "
                "They may be running out of memory, or a fit may crash; `study replay` runs one in this process."
            )

    def _commit(self) -> None:
        finished, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
        if finished:
            self.writer.commit(finished)


def _batch_seconds(backlog: Backlog, workers: int) -> float:
    """Long enough to spare the driver, and shorter near the end so that workers finish together."""
    relaxed = max(2.0, workers / 40)
    left = backlog.seconds_left()
    return relaxed if left is None else min(relaxed, max(left / (4 * max(workers, 1)), 0.2))
