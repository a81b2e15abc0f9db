"""Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021), for many quantities at once.

These run in NumPy on the host, whose sort is many times faster than XLA's on a CPU.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.special import ndtri

from ..definition import Estimate, Trouble, asked
from .p_values import tail_probability

_NUMBERS_PER_PASS = 2**17  # keeps the temporaries in cache


class Thresholds(NamedTuple):
    """What a converged quantity must reach."""

    rhat: float
    ess: float


STUDIES = Thresholds(rhat=1.05, ess=100)
REAL_DATA = Thresholds(rhat=1.01, ess=400)


def summarise(
    draws: ArrayLike, thresholds: Thresholds = STUDIES, *, median: bool = False, null: ArrayLike = np.nan
) -> Estimate:
    """Posterior mean (or median), SD, interval, p-value and diagnostics of draws with axes (..., chain, draw).

    A quantity that is the same in every draw has no diagnostics, and counts as converged.
    """
    draws = np.ascontiguousarray(draws, float)  # the layout would change how sums round
    series = draws.reshape(-1, *draws.shape[-2:])
    step = max(1, _NUMBERS_PER_PASS // (series.shape[1] * series.shape[2]))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        passes = [_summarise(series[start : start + step]) for start in range(0, max(len(series), 1), step)]
    mean, sd, lower, upper, rhat, ess, constant = np.concatenate(passes, axis=1).reshape(7, *draws.shape[:-2])
    converged = (constant == 1) | ((rhat <= thresholds.rhat) & (ess >= thresholds.ess))
    if median:
        mean = np.median(draws, axis=(-2, -1))
    p_value = tail_probability(draws.reshape(*draws.shape[:-2], math.prod(draws.shape[-2:])), null)
    trouble = np.select([converged, rhat <= thresholds.rhat], [Trouble.NONE, Trouble.FEW_DRAWS], Trouble.CHAINS)
    return Estimate(mean, sd, lower, upper, rhat, ess, converged, trouble, p_value)


def _summarise(draws: np.ndarray) -> np.ndarray:
    count, chains, length = draws.shape
    pooled = np.sort(draws.reshape(count, chains * length))
    lower, upper = (_quantile(pooled, level) for level in asked.get().interval)
    constant = pooled[:, 0] == pooled[:, -1]

    half = length // 2
    split = np.concatenate([draws[..., :half], draws[..., length - half :]], axis=1)
    bulk = _normal_scores(split)
    median = _quantile(np.sort(split.reshape(count, 2 * chains * half)), 0.5)
    tails = _normal_scores(np.abs(split - median[:, None, None]))
    rhat, ess = np.fmax(_rhat(bulk), _rhat(tails)), _effective_sample_size(bulk)

    mean = pooled.mean(1)
    rhat, ess = np.where(constant | ~np.isfinite(mean), np.nan, [rhat, ess])
    return np.stack([mean, pooled.std(1, ddof=1), lower, upper, rhat, ess, constant])


def _quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    below, fraction = divmod(level * (ordered.shape[1] - 1), 1)
    return ordered[:, int(below)] + fraction * (ordered[:, int(below) + 1] - ordered[:, int(below)])


@lru_cache(maxsize=16)
def _score_of_half_rank(size: int) -> np.ndarray:
    return ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4))


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal quantile of its rank in its own series. Ties share their mean rank."""
    count, size = len(draws), draws.shape[1] * draws.shape[2]
    order = (np.argsort(draws.reshape(count, size)) + size * np.arange(count)[:, None]).ravel()
    ordered = draws.ravel()[order]
    starts_run = np.ones(ordered.size, bool)
    starts_run[1:] = ordered[1:] != ordered[:-1]
    starts_run[::size] = True
    first = np.flatnonzero(starts_run)
    run_length = np.diff(first, append=ordered.size)
    scores = np.empty(ordered.size)
    scores[order] = np.repeat(_score_of_half_rank(size)[2 * (first % size) + run_length - 1], run_length)
    return scores.reshape(draws.shape)


def _rhat(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[-1]
    within, between = draws.var(-1, ddof=1).mean(-1), draws.mean(-1).var(-1, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def _effective_sample_size(draws: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, as in Stan."""
    count, chains, length = draws.shape
    means = draws.mean(-1, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means, padded)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), padded)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1

    n_pairs = max((length - 1) // 2, 1)
    even = correlation[:, : 2 * n_pairs : 2]
    pairs = even + correlation[:, 1 : 2 * n_pairs : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    first_dropped = even[np.arange(count), kept.sum(1)]
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(1) - 1 + np.maximum(first_dropped, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
