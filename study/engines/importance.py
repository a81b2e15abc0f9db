"""Pareto-smoothed importance weights (Vehtari et al. 2024), and summaries of weighted draws.

NumPy in gives NumPy out, for a CPU, on which its sort is the faster. An accelerator traces the same code.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..definition import Estimate, asked
from . import p_values, traced_weights


def pareto_smooth(log_weights: Any) -> tuple[Any, Any]:
    """Normalised weights (fit, draw) whose largest follow a fitted generalised Pareto tail, and its shape k."""
    xp, size = log_weights.__array_namespace__(), log_weights.shape[1]
    tail = int(np.ceil(min(size / 5, 3 * np.sqrt(size))))
    with np.errstate(all="ignore"):
        weights = xp.exp(log_weights - log_weights.max(1, keepdims=True))
        order = xp.argsort(weights)[:, -tail - 1 :]
        cutoff, largest = xp.hsplit(xp.take_along_axis(weights, order, 1), [1])
        shape, scale = _fit_generalised_pareto(largest - cutoff)
        levels = (np.arange(tail) + 0.5) / tail
        smooth = xp.minimum(cutoff + scale * xp.expm1(-shape * np.log1p(-levels)) / shape, 1)
        smooth = xp.where(xp.isfinite(smooth), smooth, largest)
        if xp is np:
            np.put_along_axis(weights, order[:, 1:], smooth, 1)
        else:
            weights = xp.put_along_axis(weights, order[:, 1:], smooth, 1, inplace=False)
        return weights / weights.sum(1, keepdims=True), shape[:, 0]


def _fit_generalised_pareto(excess: Any) -> tuple[Any, Any]:
    """Zhang and Stephens (2009) on sorted rows, with the shape shrunk a little towards 0.5."""
    xp, count = excess.__array_namespace__(), excess.shape[1]
    n_grid = 30 + int(np.sqrt(count))
    quartile = excess[:, int(count / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile)
    shapes = xp.log1p(-grid[:, :, None] * excess[:, None]).mean(2)
    log_likelihood = count * (xp.log(-grid / shapes) - shapes - 1)
    likelihood = xp.exp(log_likelihood - log_likelihood.max(1, keepdims=True))
    best = (grid * (likelihood / likelihood.sum(1, keepdims=True))).sum(1, keepdims=True)
    shape = xp.log1p(-best * excess).mean(1, keepdims=True)
    return (count * shape + 5) / (count + 10), -shape / best


def effective_sample_size(weights: Any) -> Any:
    return 1 / (weights**2).sum(-1)


def summarise_weighted(draws: Any, weights: Any, converged: Any, *, median: bool, null: ArrayLike = np.nan) -> Estimate:
    """Mean (or median), SD and interval of draws (fit, draw, ...) with normalised weights (fit, draw)."""
    xp, lanes = weights.__array_namespace__(), (slice(None),) + (None,) * (draws.ndim - 2)
    with np.errstate(all="ignore"):
        draws = xp.where(weights[lanes] > 0, xp.moveaxis(draws, 1, -1).copy(), 0)  # far out, a quantity may overflow
        mean = (weights[lanes] * draws).sum(-1)
        ess = effective_sample_size(weights)[lanes] + xp.zeros_like(mean)
        squares = weights[lanes] * (draws - mean[..., None]) ** 2
        sd = xp.sqrt(squares.sum(-1) * ess / (ess - 1))
        # Heavy weights in a quantity's own tail make its mean less precise than the weights alone suggest.
        ess = xp.fmin(ess, squares.sum(-1) / (weights[lanes] * squares).sum(-1))
    order = xp.argsort(draws)
    below = xp.take_along_axis(weights[lanes], order, -1).cumsum(-1)
    ranks = xp.stack([(below >= level).argmax(-1) for level in (0.5, *asked.get().interval)], -1)
    middle, lower, upper = xp.moveaxis(xp.take_along_axis(draws, xp.take_along_axis(order, ranks, -1), -1), -1, 0)
    estimate = xp.where(median & ~xp.isnan(mean), middle, mean)
    converged = converged[lanes] & xp.isfinite(estimate)
    p_value = (p_values if xp is np else traced_weights).tail_probability(draws, null, weights[lanes])
    return Estimate(
        estimate, sd, lower, upper, xp.full_like(sd, np.nan), ess, converged, xp.zeros(sd.shape, int), p_value
    )


def resample(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """The indices of `count` equally weighted draws, in random order, with as few repeats as can be."""
    order = generator.permutation(len(weights))
    below = weights[order].cumsum()
    return generator.permutation(order[below.searchsorted(below[-1] * (np.arange(count) + generator.random()) / count)])
