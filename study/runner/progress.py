"""Show how far a run has got: a bar on a terminal, and an occasional line in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ..io.wording import plural
from .backlog import Backlog

_SECONDS_BETWEEN_LINES = 30


class ProgressDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._is_live = console.is_terminal or console.is_jupyter
        self._bar = Progress(
            BarColumn(), TextColumn("{task.description}"), console=console, transient=True, disable=not self._is_live
        )
        self._task = self._bar.add_task("starting workers", total=None)
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES / 6

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def show(self, backlog: Backlog, workers: int) -> None:
        seconds = backlog.seconds_left()
        if not workers:
            outlook = "waiting for workers"
        elif seconds is None:
            outlook = "compiling"
        else:
            outlook = f"{workers} {plural(workers, 'worker')}, about {timedelta(seconds=round(seconds / workers))} left"
        text = f"{backlog.done:,} of {backlog.total:,} fits; {outlook}"
        self._bar.update(self._task, description=text, completed=backlog.done, total=backlog.total)
        if not self._is_live and time.monotonic() >= self._next_line:
            self._console.print(text)
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
