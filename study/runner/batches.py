"""What the driver asks of a worker, and what it gets back."""

from collections.abc import Iterable
from typing import NamedTuple

from ..design.cells import Levels
from ..store.records import Results

_LOSSES_BEFORE_ISOLATING = 3


class Span(NamedTuple):
    """Consecutive replicates of one cell."""

    cell: int
    levels: Levels
    replicates: range


def count_fits(spans: Iterable[Span]) -> int:
    return sum(len(span.replicates) for span in spans)


class Batch(NamedTuple):
    """One task: a method applied to spans of cells that share their compiled code."""

    method: str
    spans: tuple[Span, ...]
    losses: int = 0
    """How often a worker died on this work. After the first time, the worker says where it has got to."""

    @property
    def fits(self) -> int:
        return count_fits(self.spans)

    @property
    def is_isolated(self) -> bool:
        """Whether to fit each replicate without the rest of its group, to find the one that kills workers."""
        return self.losses >= _LOSSES_BEFORE_ISOLATING


class Finished(NamedTuple):
    results: list[Results]
    device: str
    timed_fits: int
    """Fits made once the code was compiled, which took `timed_seconds`."""
    timed_seconds: float
