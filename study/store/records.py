"""What a worker returns and the store keeps. The order and the codes are part of the store's format."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

STATISTICS = ("truth", "estimate", "sd", "lower", "upper", "rhat", "ess", "status")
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
