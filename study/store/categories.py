"""A result that is text, such as the model chosen, is stored as a quantity for each value: chosen=A, chosen=B.

A fit stores only the value that it gave and the true one. The other values' zeros are filled in on reading, so that
what is stored does not depend on which values had been seen.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .records import STATISTICS, STATUS, Outcome

MOST_CATEGORIES = 200
_TRUTH, _ESTIMATE = map(STATISTICS.index, ("truth", "estimate"))


def category_summaries(name: str, given: np.ndarray, truth: Any, converged: Any) -> dict[str, np.ndarray]:
    """(statistic, replicate) for each value that occurs."""
    true = np.full(len(given), None) if truth is None else np.asarray(truth).astype(str)
    summaries = {}
    for value in sorted({*given.tolist(), *true.tolist()} - {None}):
        summary = np.full((len(STATISTICS), len(given)), np.nan)
        summary[_ESTIMATE], summary[_TRUTH] = given == value, np.nan if truth is None else true == value
        summary[STATUS] = np.where(converged, Outcome.OK, Outcome.UNCONVERGED)
        summaries[f"{name}={value}"] = np.where((given == value) | (true == value), summary, np.nan)
    return summaries


def with_zeros(
    statistics: Mapping[str, Any], quantities: Sequence[str], categorical: Sequence[str], reported: np.ndarray
) -> dict[str, Any]:
    """The truth, estimate and status, each (..., replicate, quantity, unit). `reported` is (..., quantity)."""
    truth, estimate, status = (statistics[name] for name in ("truth", "estimate", "status"))
    for name in categorical:
        is_value = np.array([quantity.startswith(f"{name}=") for quantity in quantities], bool)[:, None]
        of_fit = np.where(is_value & (status > 0), status, 0).max(axis=-2, keepdims=True)
        has_truth = (is_value & np.isfinite(truth)).any(axis=-2, keepdims=True)
        is_zero = is_value & reported[..., None, :, None] & (of_fit > 0) & ~(status > 0)
        truth, estimate = np.where(is_zero & has_truth, 0, truth), np.where(is_zero, 0, estimate)
        status = np.where(is_zero, of_fit, status)
    return {"truth": truth, "estimate": estimate, "status": status}
