"""The console that runs, fits and plans report to."""

from rich.console import Console


def terminal(*, quiet: bool = False) -> Console:
    return Console(quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
