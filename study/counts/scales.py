"""Pick et al.'s arithmetic of stochastic error, for numbers or arrays of any kind.

A count of mean m has biological variance (m CV)² and stochastic variance m / α, where α is the gamma shape of the
intervals between events: 1 for a Poisson process, more with a refractory period.
"""

from typing import Any


def biological_share(mean: Any, expected_cv: Any, shape: Any = 1.0) -> Any:
    """The share of the variance in counts that is not stochastic error: the most that a naive R² can be."""
    ratio = shape * mean * expected_cv**2
    return ratio / (ratio + 1)


def squared_cv_from_moments(mean: Any, variance: Any, shape: Any = 1.0) -> Any:
    """The square of expected CV. Negative where the counts vary less than stochastic error alone would."""
    return (variance - mean / shape) / mean**2
