"""What the driver asks of a worker, and what it gets back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..io.levels import Levels
from ..store.records import Results

LOSSES_BEFORE_ISOLATING = 3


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
    data_only: bool = False
    """Whether to give the checksums of the data, and fit nothing."""
    entries: Sequence[str] | None = None
    """The simulator's outputs that the checksums cover."""
    width: int = 0
    """How many to fit side by side, if the driver has chosen."""

    @property
    def fits(self) -> int:
        return count_fits(self.spans)

    @property
    def is_isolated(self) -> bool:
        """Whether to fit each replicate without the rest of its group, to find the one that kills workers."""
        return self.losses >= LOSSES_BEFORE_ISOLATING


class Position(NamedTuple):
    """The fits that a worker has in hand: so many, from this replicate of this cell."""

    cell: int
    start: int
    fits: int
    told_at: float
    seconds: float
    is_over: bool
    """Whether they have passed the time limit, so that the worker is about to end."""


class Finished(NamedTuple):
    results: list[Results]
    device: str = ""
    """Blank for fits that were given up."""
    timed_fits: int = 0
    """Fits made once the code was compiled, which took `timed_seconds`."""
    timed_seconds: float = 0
    machine: str = ""
    files: Mapping[str, str | None] = {}
    """The hashes of those that the study has read, by path. None marks one that it also writes."""
    width: int = 0
    """Given if a GPU ran out of memory: how many to try side by side. The fits after `results` are still to do."""
