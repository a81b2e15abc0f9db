"""Pareto-smoothed importance weights (Vehtari et al. 2024), and summaries of weighted draws, in NumPy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ..definition import Estimate, asked
from .p_values import tail_probability


def pareto_smooth(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised weights (fit, draw) whose largest follow a fitted generalised Pareto tail, and its shape k."""
    size = log_weights.shape[1]
    tail = int(np.ceil(min(size / 5, 3 * np.sqrt(size))))
    with np.errstate(all="ignore"):
        weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
        order = np.argsort(weights)[:, -tail - 1 :]
        cutoff, largest = np.hsplit(np.take_along_axis(weights, order, 1), [1])
        shape, scale = _fit_generalised_pareto(largest - cutoff)
        levels = (np.arange(tail) + 0.5) / tail
        smooth = np.minimum(cutoff + scale * np.expm1(-shape * np.log1p(-levels)) / shape, 1)
        np.put_along_axis(weights, order[:, 1:], np.where(np.isfinite(smooth), smooth, largest), 1)
        return weights / weights.sum(1, keepdims=True), shape[:, 0]


def _fit_generalised_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens (2009) on sorted rows, with the shape shrunk a little towards 0.5."""
    count = excess.shape[1]
    n_grid = 30 + int(np.sqrt(count))
    quartile = excess[:, [int(count / 4 + 0.5) - 1]]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None]).mean(2)
    best = (grid * softmax(count * (np.log(-grid / shapes) - shapes - 1), axis=1)).sum(1, keepdims=True)
    shape = np.log1p(-best * excess).mean(1, keepdims=True)
    return (count * shape + 5) / (count + 10), -shape / best


def effective_sample_size(weights: np.ndarray) -> np.ndarray:
    return 1 / (weights**2).sum(-1)


def summarise_weighted(
    draws: np.ndarray, weights: np.ndarray, converged: np.ndarray, *, median: bool, null: ArrayLike = np.nan
) -> Estimate:
    """Mean (or median), SD and interval of draws (fit, draw, ...) with normalised weights (fit, draw)."""
    lanes = (slice(None),) + (None,) * (draws.ndim - 2)
    with np.errstate(all="ignore"):
        draws = np.where(weights[lanes] > 0, np.moveaxis(draws, 1, -1).copy(), 0)  # far out, a quantity may overflow
        mean = (weights[lanes] * draws).sum(-1)
        ess = effective_sample_size(weights)[lanes] + np.zeros_like(mean)
        squares = weights[lanes] * (draws - mean[..., None]) ** 2
        sd = np.sqrt(squares.sum(-1) * ess / (ess - 1))
        # Heavy weights in a quantity's own tail make its mean less precise than the weights alone suggest.
        ess = np.fmin(ess, squares.sum(-1) / (weights[lanes] * squares).sum(-1))
    order = np.argsort(draws)
    below = np.take_along_axis(weights[lanes], order, -1).cumsum(-1)
    ranks = np.stack([(below >= level).argmax(-1) for level in (0.5, *asked.get().interval)], -1)
    middle, lower, upper = np.moveaxis(np.take_along_axis(draws, np.take_along_axis(order, ranks, -1), -1), -1, 0)
    estimate = np.where(median & ~np.isnan(mean), middle, mean)
    converged = converged[lanes] & np.isfinite(estimate)
    no_rhat, no_trouble, p_value = (
        np.full_like(sd, np.nan),
        np.zeros(sd.shape, int),
        tail_probability(draws, null, weights[lanes]),
    )
    return Estimate(estimate, sd, lower, upper, no_rhat, ess, converged, no_trouble, p_value)


def resample(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """The indices of `count` equally weighted draws, in random order, with as few repeats as can be."""
    order = generator.permutation(len(weights))
    below = weights[order].cumsum()
    return generator.permutation(order[below.searchsorted(below[-1] * (np.arange(count) + generator.random()) / count)])
