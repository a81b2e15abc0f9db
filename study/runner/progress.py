"""Show how far a run has got: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ..io.wording import plural
from .backlog import Backlog

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress_display(console: Console) -> Iterator[Callable[[Backlog, int], None]]:
    """Shows how far a run has got: a bar on a terminal, and an occasional line in a log."""
    is_live = console.is_terminal or console.is_jupyter
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True, disable=not is_live)
    task = bar.add_task("starting workers", total=None)
    next_line = time.monotonic() + _SECONDS_BETWEEN_LINES / 6

    def show(backlog: Backlog, workers: int) -> None:
        nonlocal next_line
        seconds = backlog.seconds_left()
        if not workers:
            outlook = "waiting for workers"
        elif seconds is None:
            outlook = "starting or compiling"
        else:
            outlook = f"{workers} {plural(workers, 'worker')}, about {timedelta(seconds=round(seconds / workers))} left"
        text = f"{backlog.done:,} of {backlog.total:,} fits; {outlook}"
        bar.update(task, description=text, completed=backlog.done, total=backlog.total)
        if not is_live and time.monotonic() >= next_line:
            console.print(text)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    with bar if is_live else nullcontext():
        yield show
