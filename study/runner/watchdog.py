"""Time the fit in hand from a second thread: say when it is slow, and end the process when it is over its limit."""

import faulthandler
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Self

from .batches import Position, Span, count_fits

_TICK, _FIRST_NOTICE, _NOTICE_GROWTH = 0.2, 20.0, 4
_SECONDS_WITHOUT_A_TICK = 10
_compilations: Counter[int] = Counter()
"""How many each thread is within. Their time is no fit's."""


class Watchdog:
    """A fit cannot be stopped in any gentler way: it may be deep in a library. The worker's nanny starts another."""

    def __init__(self, timeout: float | None, tell: Callable[[Position], None], tick: Callable[[], None]) -> None:
        self.timeout, self.tell, self.tick = timeout, tell, tick
        self._work: tuple[list[Span], float] | None = None
        self._watched = threading.get_ident()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        _listen_for_compiling()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        faulthandler.cancel_dump_traceback_later()

    def begin(self, group: list[Span], grace: float = 0) -> None:
        self._work = group, grace

    def _watch(self) -> None:
        work, seconds, notice, last = None, 0.0, _FIRST_NOTICE, time.monotonic()
        while True:
            if self.timeout:  # code that holds Python's lock stops this thread too, but not faulthandler's
                faulthandler.dump_traceback_later(self.timeout + _SECONDS_WITHOUT_A_TICK, exit=True, file=_nowhere())
            if self._ended.wait(_TICK):
                return
            self.tick()
            passed, last = time.monotonic() - last, time.monotonic()
            if work is not self._work:
                work, seconds, notice = self._work, 0.0, min(_FIRST_NOTICE, (self.timeout or math.inf) / 2)
            elif work and not _compilations[self._watched]:
                seconds += passed
                is_over = bool(self.timeout and seconds > self.timeout + work[1])
                if is_over or seconds > notice:
                    notice *= _NOTICE_GROWTH
                    with suppress(OSError):
                        self.tell(position_of(work[0], seconds, is_over))
                if is_over:
                    os._exit(1)


def position_of(group: list[Span], seconds: float = 0, is_over: bool = False) -> Position:
    return Position(group[0].cell, group[0].replicates.start, count_fits(group), time.time(), seconds, is_over)


@contextmanager
def untimed() -> Iterator[None]:
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(step: int) -> None:
    _compilations[threading.get_ident()] += step


@cache
def _listen_for_compiling() -> None:
    from jax import monitoring

    def listener(step: int) -> Any:
        return lambda event, *_, **__: _count(step * event.startswith("/jax/core/compile/"))

    monitoring.register_scalar_listener(listener(1))
    monitoring.register_event_time_span_listener(listener(-1))


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)
