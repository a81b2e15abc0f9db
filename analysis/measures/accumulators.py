"""Means and medians of many groups, fed block by block, with standard errors that count replicates, not rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from study.definition import INTERVAL

from .blocks import ClusteredRows, run_starts

NORMAL_QUANTILE = float(ndtri(INTERVAL[1]))


class Mean:
    """Each group's mean of the values that are not NaN, with its cluster-robust variance."""

    def __init__(self, n_groups: int) -> None:
        # Sums are taken about the first block's mean, so that 1e9 ± 1 loses no digits.
        self._shift = np.zeros(n_groups)
        self._sums = np.zeros((6, n_groups))
        self.count, self.replicates, self._total, *_ = self._sums

    def add(self, rows: ClusteredRows, values: np.ndarray) -> None:
        known = ~np.isnan(values)
        if not known.any():
            return
        sizes = rows.cluster_totals(known)
        totals = rows.cluster_totals(np.where(known, values, 0.0))
        count = rows.group_totals(sizes)
        first_mean = np.nan_to_num(rows.group_totals(totals) / np.maximum(count, 1), posinf=0, neginf=0)
        shift = np.where(self.count[rows.groups] == 0, first_mean, self._shift[rows.groups])
        self._shift[rows.groups] = shift
        totals = totals - sizes * np.repeat(shift, np.diff(rows.first_clusters, append=len(sizes)))
        terms = (sizes > 0, totals, totals * totals, totals * sizes, sizes * sizes)
        self._sums[:, rows.groups] += [count, *(rows.group_totals(term) for term in terms)]

    @property
    def value(self) -> np.ndarray:
        return self._shift + self._total / self.count

    @property
    def variance(self) -> np.ndarray:
        """The variance of `value`; NaN with fewer than two replicates."""
        count, replicates, total, total_squares, products, size_squares = self._sums
        mean = total / count
        squares = np.maximum(total_squares - 2 * mean * products + mean**2 * size_squares, 0)
        return np.where(replicates > 1, squares / count**2 * replicates / (replicates - 1), np.nan)

    @property
    def mcse(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @property
    def independent(self) -> np.ndarray:
        """Whether every replicate gave one value."""
        return self.count == self.replicates


class Means(defaultdict[str, Mean]):
    """A `Mean` for each name."""

    def __init__(self, n_groups: int) -> None:
        super().__init__(lambda: Mean(n_groups))

    def add(self, rows: ClusteredRows, values: Mapping[str, np.ndarray]) -> None:
        for name, column in values.items():
            self[name].add(rows, column)


class Moments(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


def log_ratio_variance(top: Mean | Moments, bottom: Mean, difference: Mean) -> np.ndarray:
    """The delta-method variance of log(top / bottom), given also the mean of top − bottom."""
    twice_covariance = top.variance + bottom.variance - difference.variance
    relative = top.variance / top.value**2 + bottom.variance / bottom.value**2
    return np.maximum(relative - twice_covariance / (top.value * bottom.value), 0)


class Median:
    """Each group's exact median in two passes, with Woodruff's standard error.

    A quantile of the whole lies between the least and the greatest of that quantile in its blocks. `bracket` finds
    those bounds, and `collect` then keeps only the values between them.
    """

    def __init__(self, n_groups: int) -> None:
        self._low, self._high = np.full(n_groups, np.inf), np.full(n_groups, -np.inf)
        self._count, self._weighted_medians, self._below = np.zeros((3, n_groups))
        self._side = Mean(n_groups)
        self._kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def bracket(self, rows: ClusteredRows, values: np.ndarray) -> None:
        sizes = rows.cluster_totals(~np.isnan(values))
        count, replicates = rows.group_totals(sizes), rows.group_totals(sizes > 0)
        groups, starts, count, replicates = (a[count > 0] for a in (rows.groups, rows.group_starts, count, replicates))
        ordered = _sorted_within_groups(rows, values)
        reach = np.minimum(0.5, NORMAL_QUANTILE / np.sqrt(replicates))  # twice the most that Woodruff's interval needs

        def at(position: np.ndarray) -> np.ndarray:
            return ordered[starts + np.clip(position, 0, count - 1).astype(int)]

        self._low[groups] = np.minimum(self._low[groups], at(np.floor((0.5 - reach) * count) - 1))
        self._high[groups] = np.maximum(self._high[groups], at(np.ceil((0.5 + reach) * count)))
        self._weighted_medians[groups] += count * (at((count - 1) // 2) + at(count // 2)) / 2
        self._count[groups] += count

    def collect(self, rows: ClusteredRows, values: np.ndarray) -> None:
        self._side.add(rows, np.sign(values - (self._weighted_medians / self._count)[rows.group]) / 2)
        ordered, low = _sorted_within_groups(rows, values), self._low[rows.group]
        self._below[rows.groups] += np.add.reduceat(ordered < low, rows.group_starts, dtype=float)
        inside = (ordered >= low) & (ordered <= self._high[rows.group])
        group, ordered = rows.group[inside], ordered[inside]
        starts = run_starts(group, ordered)  # ties are kept once: an estimator may sit on a boundary
        self._kept.append((group[starts], ordered[starts], np.diff(starts, append=len(group))))

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """The medians and their Monte Carlo SEs."""
        group, values, ties = (np.concatenate(column) for column in zip(*self._kept, strict=True))
        order = np.lexsort((values, group))
        values, ends = np.append(values[order], np.nan), np.cumsum(ties[order])
        kept = np.bincount(group, ties, len(self._count))

        def quantile(probability: np.ndarray | float) -> np.ndarray:
            rank = np.clip(probability * (self._count - 1) - self._below, 0, kept - 1) + np.cumsum(kept) - kept
            lower, upper = (values[np.searchsorted(ends, r, side="right")] for r in (np.floor(rank), np.ceil(rank)))
            return np.where(kept > 0, lower + (upper - lower) * (rank % 1), np.nan)

        reach = np.clip(NORMAL_QUANTILE * self._side.mcse, 1e-9, 0.5)
        return quantile(0.5), self._side.mcse * (quantile(0.5 + reach) - quantile(0.5 - reach)) / (2 * reach)


def _sorted_within_groups(rows: ClusteredRows, values: np.ndarray) -> np.ndarray:
    """NaN goes last in each group."""
    ordered = values.copy()
    for group in np.split(ordered, rows.group_starts[1:]):
        group.sort()
    return ordered
