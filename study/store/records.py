"""What a worker returns and the store keeps. The order and the codes are part of the store's format."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

STATISTICS = ("truth", "estimate", "sd", "lower", "upper", "rhat", "ess", "status", "p_value")
STATUS = STATISTICS.index("status")
STATUSES = ("ok", "unconverged", "failed")
FIT_COUNTS = ("done", "unconverged", "failed", "missing")


class Outcome(IntEnum):
    """How a fit ended. The first four also grade single estimates."""

    MISSING = 0
    OK = 1
    UNCONVERGED = 2
    FAILED = 3
    ERROR = 4
    """The fit raised an exception or killed its worker, so it has a message and no estimates."""


PREFIXES = {Outcome.UNCONVERGED: "not converged: ", Outcome.FAILED: "no estimate: "}
"""How the message of a fit with such an outcome starts."""
WARNED = "warning: "
VOUCHED = np.inf


class Results(NamedTuple):
    """The fits of one method to consecutive replicates of one cell."""

    cell: int
    method: str
    start: int
    outcome: np.ndarray
    """(replicate,) `Outcome` codes."""
    summaries: Mapping[str, np.ndarray]
    """For each quantity, (statistic, replicate) or (unit, statistic, replicate)."""
    errors: Mapping[int, str]
    """Messages, by replicate."""
    warnings: Mapping[int, str] = {}
    """A line for each, by replicate."""
    checksums: np.ndarray = np.zeros(0)
    """(replicate,), of the data and truth: NaN if unknown, and `VOUCHED` for a fit that is not to be recomputed."""
    categorical: Sequence[str] = ()
    """The results that are text."""

    @property
    def replicates(self) -> range:
        return range(self.start, self.start + len(self.outcome))

    def part(self, places: range) -> Results:
        """Some of these fits, by their place among them."""
        lanes, start = slice(places.start, places.stop), self.start + places.start
        summaries = {name: summary[..., lanes] for name, summary in self.summaries.items()}
        errors, warnings = (
            {replicate: text for replicate, text in texts.items() if replicate - self.start in places}
            for texts in (self.errors, self.warnings)
        )
        arrays: dict[str, Any] = {"outcome": self.outcome[lanes], "checksums": self.checksums[lanes]}
        return self._replace(start=start, summaries=summaries, errors=errors, warnings=warnings, **arrays)


def runs_of(wanted: np.ndarray) -> list[range]:
    """The runs of True in a mask."""
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2], strict=True))
