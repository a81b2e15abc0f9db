"""Simulation-based calibration: are the ranks of prior draws among posterior draws uniform?

The test is that of Säilynoja, Bürkner and Vehtari (2022): the ranks' ECDF against a simultaneous band.
"""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import signal, special, stats

from .accumulators import Mean
from .blocks import CellSet
from .performance import COUNTS, Tally

FALSE_ALARM_RATE = 0.05
"""The chance that a study in which all is right has any row marked `fail`."""
POINTS = np.arange(1, 50) / 50
ECDF = tuple(f"ecdf_{point:.2f}" for point in POINTS)
COLUMNS = ("method", "quantity", *COUNTS, "n_effective", "mean_rank", "mean_rank_mcse", "largest_gap", "p_value")


@np.errstate(all="ignore")  # what a group cannot define is NaN
def measure_ranks(cell_set: CellSet) -> pd.DataFrame:
    """For each cell, method and quantity: the ECDF of the ranks at `POINTS`, and a p-value for uniformity."""
    tally, shares = Tally(cell_set.n_groups), [Mean(cell_set.n_groups) for _ in POINTS]
    for block in cell_set.blocks():
        tally.add(block)
        for point, share in zip(POINTS, shares, strict=True):
            share.add(block, np.heaviside(point - block.estimate, 1))
    ecdf = np.array([share.value for share in shares])
    sizes = _effective_size(tally.estimate, ecdf, np.array([share.variance for share in shares]))
    columns = {
        "n_effective": sizes,
        "mean_rank": tally.estimate.value,
        "mean_rank_mcse": tally.estimate.mcse,
        "largest_gap": np.abs(ecdf.T - POINTS).max(axis=1),
        "p_value": np.array([_p_value(curve, size) for curve, size in zip(ecdf.T, sizes, strict=True)]),
    }
    return tally.table(cell_set, columns | dict(zip(ECDF, ecdf, strict=True)))


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Add `p_adjusted` (Bonferroni, over the table's tests), `verdict` and `diagnosis`."""
    adjusted = np.minimum(table["p_value"].astype(float) * table["p_value"].count(), 1)
    verdict = np.select([adjusted.isna(), adjusted < FALSE_ALARM_RATE], ["untested", "fail"], "pass")
    gaps = table[list(ECDF)].to_numpy(float) - POINTS
    # A misplaced posterior makes an arch of the gaps, and one of the wrong width makes a wave.
    arch, wave = gaps @ np.sin(np.pi * POINTS), 2 * gaps @ np.sin(2 * np.pi * POINTS)
    shape = np.where(abs(arch) > abs(wave), np.where(arch > 0, "high", "low"), np.where(wave > 0, "narrow", "wide"))
    diagnosis = np.where(verdict == "fail", np.char.add("posterior too ", shape), "")
    return table.assign(p_adjusted=adjusted, verdict=verdict, diagnosis=diagnosis)


@lru_cache(maxsize=256)
def band(size: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The limits that the ECDF of `size` uniform ranks leaves, anywhere, with chance at most `level`."""
    low, high = level / len(POINTS), level
    for _ in range(10):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if _chance_of_leaving(size, middle) <= level else (low, middle)
    least, most = _pointwise_limits(size, low)
    return least / size, most / size


def _effective_size(ranks: Mean, ecdf: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """How many independent ranks the units are worth: a lower 95% limit, and never fewer than the replicates."""
    freedom = np.maximum(ranks.replicates - 1, 1)
    estimated = (ecdf * (1 - ecdf)).sum(axis=0) / variance.sum(axis=0) * stats.chi2.ppf(0.05, freedom) / freedom
    estimated = np.where(ranks.replicates < 10, 0, np.nan_to_num(estimated))
    return np.clip(estimated, ranks.replicates, ranks.count).astype(int)


def _p_value(ecdf: np.ndarray, size: int) -> float:
    if size == 0:
        return np.nan
    counts = np.round(ecdf * size).astype(int)
    tails = np.minimum(special.bdtr(counts, size, POINTS), special.bdtr(size - counts, size, 1 - POINTS))
    return _chance_of_leaving(size, min(2 * tails.min() * (1 + 1e-6), 1.0))


def _pointwise_limits(size: int, pointwise: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest count at each point whose two-sided p-value exceeds `pointwise`."""
    least = stats.binom.ppf(pointwise / 2, size, POINTS).astype(int)
    return least, size - least[::-1]


def _chance_of_leaving(size: int, pointwise: float) -> float:
    """The chance that a uniform ECDF leaves its pointwise limits somewhere.

    Counts between the points are independent Poisson variables, given their total.
    """
    if pointwise < 1e-8:  # the recursion's rounding would outweigh the slack of this bound
        return pointwise * len(POINTS)
    rate = size / (len(POINTS) + 1)
    least, most = (np.append(limit, size) for limit in _pointwise_limits(size, pointwise))
    if (least > most).any():
        return 1.0
    fewest = int(max(rate - 10 * np.sqrt(rate) - 20, 0))
    step = stats.poisson.pmf(np.arange(fewest, int(rate + 10 * np.sqrt(rate)) + 20), rate)
    inside, start = np.ones(1), 0
    for low, high in zip(least, most, strict=True):
        start += fewest
        inside = signal.convolve(inside, step)[max(low - start, 0) : high + 1 - start]
        start = max(low, start)
    return float(np.clip(1 - inside.sum() / stats.poisson.pmf(size, size), 0, 1))
