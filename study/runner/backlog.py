"""The work that is left, cut into batches of a few seconds."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..io.levels import Levels
from ..store.records import Results, runs_of
from .batches import LOSSES_BEFORE_ISOLATING, Batch, Finished, Position, Span
from .fitting import failure, narrowed
from .simulation import Structure, structure_of

_LOSSES_BEFORE_GIVING_UP = 7
_MOST_ESTIMATES_IN_A_BATCH = 2**15
_MOST_GROWTH = 8
_WEIGHT_OF_EARLIER_TIMINGS = 0.9


def spans_where(cell: int, levels: Levels, wanted: np.ndarray) -> list[Span]:
    """The runs of True in a mask over replicates."""
    return [Span(cell, levels, run) for run in runs_of(wanted)]


@dataclass
class _Queue:
    """Work that shares compiled code, and so costs about the same for each fit."""

    method: str
    spans: deque[Span] = field(default_factory=deque)
    waiting: int = 0
    unfinished: int = 0
    width: int = 0
    largest_done: int = 0
    estimates_per_fit: int = 1
    timed_fits: float = 0
    timed_seconds: float = 0

    @property
    def seconds_per_fit(self) -> float | None:
        return self.timed_seconds / self.timed_fits if self.timed_fits else None

    def batch_size(self, seconds: float) -> int:
        timely = seconds / self.seconds_per_fit if self.seconds_per_fit else 0
        size = min(timely, _MOST_GROWTH * self.largest_done, _MOST_ESTIMATES_IN_A_BATCH / self.estimates_per_fit)
        return max(int(size) // self.width, 1) * self.width

    def take(self, size: int, *, packed: bool) -> Batch:
        spans = []
        while size > 0 and self.spans:
            span = self.spans.popleft()
            skipped = 0 if packed else span.replicates.start % self.width
            taken, rest = span.replicates[: size - skipped], span.replicates[size - skipped :]
            spans.append(span._replace(replicates=taken))
            size -= len(taken) if packed else math.ceil((skipped + len(taken)) / self.width) * self.width
            if rest:
                self.spans.appendleft(span._replace(replicates=rest))
        batch = Batch(self.method, tuple(spans))
        self.waiting -= batch.fits
        return batch


class Backlog:
    """Hands out batches, and takes back those whose worker died.

    Batch sizes follow measured speed. They can, because no result depends on how the work is cut.
    """

    def __init__(
        self,
        width: Callable[[str, Levels], int],
        *,
        packed: bool = False,
        data_only: bool = False,
        entries: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._width = width
        self._data_only, self._entries = data_only, entries or {}
        self._packed = packed
        self._queues: dict[tuple[str, Structure], _Queue] = {}
        # Taking turns makes workers compile different things, which they then share through the cache.
        self._turns: deque[_Queue] = deque()
        self._retries: deque[Batch] = deque()
        self._suspects: deque[Batch] = deque()
        self.total = 0
        self.done = 0

    @property
    def methods(self) -> set[str]:
        return {method for method, _ in self._queues}

    def add(self, method: str, spans: Sequence[Span]) -> None:
        for span in spans:
            queue = self._queues.setdefault((method, structure_of(span.levels)), _Queue(method))
            self._enqueue(queue, span)
            queue.unfinished += len(span.replicates)
            self.total += len(span.replicates)

    def take(self, seconds: float) -> Batch | None:
        """The next batch, of about this much work."""
        if self._retries:
            return self._retries.popleft()
        if not self._turns:
            # Suspects come last, when whatever else was killing workers has had time to pass.
            return self._suspects.popleft() if self._suspects else None
        queue = self._turns.popleft()
        queue.width = queue.width or self._width(queue.method, queue.spans[0].levels)
        batch = queue.take(queue.batch_size(seconds), packed=self._packed)
        batch = batch._replace(data_only=self._data_only, entries=self._entries.get(queue.method), width=queue.width)
        if queue.spans:
            self._turns.append(queue)
            if not self.done or not queue.largest_done:
                queue.spans.rotate(-(len(queue.spans) // 3 + 1))  # first impressions come from different cells
        return batch

    def finish(self, batch: Batch, finished: Finished) -> None:
        if finished.width:
            self._narrow(batch, finished)
            return
        queue = self._count_done(batch, batch.fits)
        queue.largest_done = max(queue.largest_done, batch.fits, queue.width)
        queue.timed_fits = _WEIGHT_OF_EARLIER_TIMINGS * queue.timed_fits + finished.timed_fits
        queue.timed_seconds = _WEIGHT_OF_EARLIER_TIMINGS * queue.timed_seconds + finished.timed_seconds
        rows = sum(math.prod(summary.shape[:-2]) for summary in finished.results[0].summaries.values())
        queue.estimates_per_fit = max(queue.estimates_per_fit, rows)

    def lose(self, batch: Batch, position: Position | None, overdue: str = "") -> list[Results]:
        """Take back a batch whose worker died at this position, if it said. Returns what is given up.

        `overdue` is the message for a fit, if the worker ended because of the time limit.
        """
        if position is None or not (batch.losses or overdue):
            self._retries.append(batch._replace(losses=max(batch.losses, 1)))
            return []
        cell, start, count, *_ = position
        ahead = 0
        for span in batch.spans:
            if span.cell == cell and start in span.replicates:
                ahead += start - span.replicates.start
                break
            ahead += len(span.replicates)
        before, after = _part(batch, 0, ahead), _part(batch, ahead + count, batch.fits)
        culprit = _part(batch, ahead, ahead + count)
        self._retries.extend(part for part in (before, after) if part.spans)
        if overdue and count > 1 and self._packed:
            self._retries.append(culprit._replace(width=narrowed(count, 2)))
            return []
        if overdue and count > 1:
            self._retries.append(culprit._replace(losses=LOSSES_BEFORE_ISOLATING))
            return []
        if not overdue and batch.losses + 1 < _LOSSES_BEFORE_GIVING_UP:
            self._suspects.append(culprit._replace(losses=batch.losses + 1))
            return []
        self._count_done(culprit, culprit.fits)
        message = overdue or "its worker died each time: the fit crashes or runs out of memory"
        return [failure(batch.method, span, message) for span in culprit.spans]

    def seconds_per_fit(self, batch: Batch) -> float | None:
        return self._queues[batch.method, structure_of(batch.spans[0].levels)].seconds_per_fit

    def seconds_left(self) -> float | None:
        """Worker time that the rest will take, once every kind of fit has been timed or most have."""
        rates = [queue.seconds_per_fit for queue in self._queues.values() if queue.seconds_per_fit]
        if not rates:
            return None
        return sum(queue.unfinished * (queue.seconds_per_fit or max(rates)) for queue in self._queues.values())

    def batches_waiting(self, seconds: float) -> int:
        """Roughly how many batches have not been handed out."""
        sizes = ((queue.waiting, queue.batch_size(seconds) if queue.width else 1) for queue in self._turns)
        return len(self._retries) + len(self._suspects) + sum(math.ceil(waiting / size) for waiting, size in sizes)

    def _enqueue(self, queue: _Queue, span: Span) -> None:
        if not queue.spans:
            self._turns.append(queue)
        queue.spans.append(span)
        queue.waiting += len(span.replicates)

    def _narrow(self, batch: Batch, finished: Finished) -> None:
        """Take back what a GPU had no memory for."""
        done = sum(len(part.outcome) for part in finished.results)
        queue = self._count_done(batch, done)
        queue.width = min(queue.width, finished.width)
        for span in _part(batch, done, batch.fits).spans:
            self._enqueue(queue, span)

    def _count_done(self, batch: Batch, fits: int) -> _Queue:
        queue = self._queues[batch.method, structure_of(batch.spans[0].levels)]
        queue.unfinished -= fits
        self.done += fits
        return queue


def _part(batch: Batch, start: int, stop: int) -> Batch:
    """The batch's fits from one position to another."""
    spans, passed = [], 0
    for span in batch.spans:
        if kept := span.replicates[max(start - passed, 0) : max(stop - passed, 0)]:
            spans.append(span._replace(replicates=kept))
        passed += len(span.replicates)
    return batch._replace(spans=tuple(spans))
