"""Ctrl-C and SIGTERM, as a request to stop sampling and keep what there is."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@dataclass
class StopRequest:
    received: int = 0
    """The signal's number"""
    listeners: list[Callable[[], None]] = field(default_factory=list)

    def tell(self, listener: Callable[[], None]) -> None:
        """Call it when the request comes, or now if it has come."""
        self.listeners.append(listener)
        if self.received:
            listener()


@contextmanager
def stoppable() -> Iterator[StopRequest]:
    """Within the block a signal is only a request. Ctrl-C after that interrupts as usual."""
    request = StopRequest()

    def receive(number: int, _: object) -> None:
        if request.received and number == signal.SIGINT:  # SIGTERM may come twice, to the process and to its group
            raise KeyboardInterrupt
        request.received = number
        for listener in request.listeners:
            listener()

    usual = {}
    for number in _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
        if signal.getsignal(number) not in (signal.SIG_IGN, None):  # None is a handler that Python could not put back
            usual[number] = signal.signal(number, receive)
    try:
        yield request
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
