"""The driver's loop: keep workers fed, write what they return, and stop safely."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import cloudpickle
from distributed import Future, KilledWorker

from ..design.loading import explain
from ..errors import StudyError
from ..io.durations import worded
from ..io.levels import describe
from .backlog import Backlog
from .batches import Batch, Finished, Position
from .sites import Site
from .worker import StudyPlugin, run_batch

_BATCHES_FOR_EACH_WORKER = 2
_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_ARRIVALS_AT_ONCE = 64
_DEATHS_BEFORE_STOPPING = 12
_SLOW = 10  # times what such a fit usually takes


class Receiver(Protocol):
    def accept(self, method: str, finished: Finished) -> None: ...

    def flush(self) -> None:
        """Called about once a second, and at the end however it comes."""

    def has_enough(self, backlog: Backlog, workers: int) -> bool:
        """Whether the rest of the backlog may be left."""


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
        self, site: Site, plugin: StudyPlugin, check_signals: Callable[[], None], say: Callable[[str], None]
    ) -> None:
        self.site, self.plugin, self.check_signals, self.say = site, plugin, check_signals, say
        self._deaths: set[str] = set()
        self._in_flight: dict[Future, Batch] = {}
        self._arrivals: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._named: set[Position] = set()
        self._submitted = 0
        site.register(self.plugin)

    def drain(self, backlog: Backlog, receiver: Receiver, show: Callable[[Backlog, int], None]) -> None:
        next_commit, workers, seconds, has_enough = 0.0, 0, 1.0, False
        try:
            while backlog.done < backlog.total and (self._in_flight or not has_enough):
                self.check_signals()
                if (began := time.monotonic()) >= next_commit:
                    receiver.flush()
                    workers = self.site.tend(len(self._in_flight) + backlog.batches_waiting(seconds), backlog.done)
                    seconds = _batch_seconds(backlog, workers)
                    self._name_slow_fits(backlog)
                    show(backlog, workers)
                    next_commit = time.monotonic() + max(_SECONDS_BETWEEN_COMMITS, 3 * (time.monotonic() - began))
                if not (has_enough := has_enough or receiver.has_enough(backlog, workers)):
                    self._submit(backlog, _BATCHES_FOR_EACH_WORKER * max(workers, 1) - len(self._in_flight), seconds)
                self._collect(backlog, receiver)
        finally:
            receiver.flush()
        show(backlog, workers)

    def _submit(self, backlog: Backlog, room: int, seconds: float) -> None:
        batches = [batch for _ in range(room) if (batch := backlog.take(seconds))]
        if not batches:
            return
        keys = [
            f"batch-{self.plugin.name.removeprefix('study-')}{self._submitted + number:08x}"
            for number in range(len(batches))
        ]
        self._submitted += len(batches)
        # Pickled here, or Dask would search every level of every span for futures.
        parcels = [cloudpickle.dumps(batch) for batch in batches]
        futures = self.site.client.map(run_batch, parcels, key=keys, plugin_name=self.plugin.name)
        for future, batch in zip(futures, batches, strict=True):
            self._in_flight[future] = batch
            future.add_done_callback(self._arrivals.put)

    def _collect(self, backlog: Backlog, receiver: Receiver) -> None:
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
                self._deaths.clear()
                receiver.accept(batch.method, answer)
            elif answer is None:
                backlog.lose(batch, None)
            elif isinstance(answer, KilledWorker):
                position = self._positions().get(future.key)
                if not (overdue := self._overdue(position)):
                    self._note_death(batch, answer)
                if given_up := backlog.lose(batch, position, overdue):
                    receiver.accept(batch.method, Finished(given_up))
            else:
                raise StudyError(f"A worker cannot run the study: {explain(answer)}.")
            # A result that is still held would be computed again when its worker goes.
            future.release()

    def _positions(self) -> dict[object, Position]:
        return {task: Position(*told) for task, told in self.site.notes(self.plugin.name).items()}

    def _overdue(self, position: Position | None) -> str:
        """A worker whose watchdog was held up too cannot say why it ends. It had said when the fit began."""
        timeout = self.plugin.timeout
        if (
            position
            and timeout
            and (position.is_over or (not position.seconds and time.time() - position.told_at > timeout))
        ):
            return f"it was stopped at the time limit (timeout={worded(timeout)})"
        return ""

    def _name_slow_fits(self, backlog: Backlog) -> None:
        positions = self._positions()
        for future, batch in self._in_flight.items():
            position, usual = positions.get(future.key), backlog.seconds_per_fit(batch) or 0
            if position and position not in self._named and position.seconds > _SLOW * usual * position.fits:
                self._named.add(position)
                levels = next(span.levels for span in batch.spans if span.cell == position.cell)
                others = f" and {position.fits - 1:,} more" * (position.fits > 1)
                limit = f" The limit is timeout={worded(self.plugin.timeout)}." if self.plugin.timeout else ""
                self.say(
                    f"Method {batch.method} has spent {worded(position.seconds)} on "
                    f"{describe(levels | {'replicate': position.start})}{others}.{limit}"
                )

    def _note_death(self, batch: Batch, error: KilledWorker) -> None:
        if batch.losses < 2:  # suspects are expected to kill their workers
            self._deaths.add(error.last_worker.address)
        if len(self._deaths) > _DEATHS_BEFORE_STOPPING + self.site.most_workers:
            raise StudyError(
                f"Stopped early: {len(self._deaths)} workers in a row died without finishing a batch. "
                "They may be running out of memory, or a fit may crash; `study replay` runs one in this process."
            )


def _batch_seconds(backlog: Backlog, workers: int) -> float:
    """Long enough to spare the driver, and shorter near the end so that workers finish together."""
    relaxed = max(2.0, workers / 40)
    left = backlog.seconds_left()
    return relaxed if left is None else min(relaxed, max(left / (4 * max(workers, 1)), 0.2))
