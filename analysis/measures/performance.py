"""Performance measures and their Monte Carlo standard errors (Morris, White and Crowther 2019)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .accumulators import Mean, Means, Median, Moments, log_ratio_variance
from .blocks import Block, CellSet, Frames, cell_sets
from .own import OwnMeasures, measure_own
from .rules import Rules

MEASURES = (
    "mean",
    "bias",
    "empirical_se",
    "precision",
    "rmse",
    "coverage",
    "relative_bias",
    "median_bias",
    "mse",
    "model_se",
    "model_se_error",
    "bias_eliminated_coverage",
    "interval_width",
    "power",
    "type_i_error",
    "convergence_rate",
)
SHARES = ("coverage", "bias_eliminated_coverage", "power", "type_i_error", "convergence_rate")
COUNTS = ("n", "n_replicates", "n_unconverged", "n_failed")

Measured = tuple[np.ndarray, np.ndarray]
"""A measure's value in each group, and its Monte Carlo SE."""


def performance(
    frames: Frames | Iterable[pd.DataFrame], rules: Rules | None = None, own: OwnMeasures | None = None
) -> pd.DataFrame:
    """Every measure for one cell: a row per method and quantity, with MEASURE and MEASURE_mcse columns.

    `frames` are the cell's tidy frames, whose `method` and `quantity` are categorical. Give a function that reads
    them afresh, such as `lambda: store.frames(cell)`, and they are never all in memory.
    """
    for cell_set in _one_cell(frames, rules):
        return only_where_tested(measure(cell_set, own)).drop(columns="cell").reset_index(drop=True)
    return pd.DataFrame(columns=[*COLUMNS, *with_mcse(own or ())])


def terms(rows: pd.DataFrame, name: str) -> pd.Series:
    """By replicate, the terms that a measure such as "mse" or "power" averages, for one method and quantity."""
    blocks = (block for cell_set in _one_cell([rows], None) for block in cell_set.blocks())
    each = [pd.Series({"mean": block.estimate, **_plain_terms(block)}[name], block.replicate) for block in blocks]
    return pd.concat(each).groupby(level=0).mean()


def _one_cell(frames: Frames | Iterable[pd.DataFrame], rules: Rules | None) -> Iterable[CellSet]:
    read = frames if callable(frames) else list(frames).__iter__
    first = next(iter(read()), pd.DataFrame(columns=["method", "quantity"]))
    methods, quantities = (first[name].astype("category").cat.categories.tolist() for name in ("method", "quantity"))
    return cell_sets([(0, read)], methods, quantities, rules or Rules())


def with_mcse(names: Iterable[str]) -> list[str]:
    return [column for name in names for column in (name, f"{name}_mcse")]


COLUMNS = ("method", "quantity", *COUNTS, "n_intervals", "n_tests", "truth", *with_mcse(MEASURES))


class Tally:
    """How many estimates each group has, and what became of the fits."""

    def __init__(self, n_groups: int) -> None:
        self.estimate, self.used, self.converged, self.tested = (Mean(n_groups) for _ in range(4))
        self._unconverged, self._failed = np.zeros((2, n_groups), int)

    def add(self, block: Block) -> None:
        self.estimate.add(block, block.estimate)
        self.used.add(block, np.where(block.is_used, 0.0, np.nan))
        self.tested.add(block, np.where(block.shows_a_test, 0.0, np.nan))
        self.converged.add(block, 1.0 - (block.unconverged | block.failed))
        self._unconverged[block.groups] += np.add.reduceat(block.unconverged, block.group_starts, dtype=int)
        self._failed[block.groups] += np.add.reduceat(block.failed, block.group_starts, dtype=int)

    def table(self, cell_set: CellSet, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        """Labels, counts and `columns`, for the groups that had any fit."""
        counts = np.array([self.used.count, self.used.replicates, self._unconverged, self._failed], int)
        numbers = pd.DataFrame(dict(zip(COUNTS, counts, strict=True)) | columns)
        return cell_set.labels().join(numbers)[self.converged.count > 0]


@np.errstate(all="ignore")  # what a group cannot define is NaN
def measure(cell_set: CellSet, own: OwnMeasures | None = None) -> pd.DataFrame:
    """Every measure for each cell, method and quantity of a set of cells, which is read twice.

    Pass the table, or several joined, through `only_where_tested`.
    """
    tally, means, median = Tally(cell_set.n_groups), Means(cell_set.n_groups), Median(cell_set.n_groups)
    for block in cell_set.blocks():
        tally.add(block)
        median.bracket(block, block.error)
        means.add(block, _plain_terms(block))
    bias, mean = means["bias"].value, tally.estimate.value
    for block in cell_set.blocks():
        median.collect(block, block.error)
        means.add(block, _centred_terms(block, bias[block.group], mean[block.group], means["model_variance"]))

    empirical_se, empirical_se_mcse = _empirical_se(means["squared_deviation"])
    model_se = np.sqrt(model_variance := means["model_variance"].value), means["model_variance_effect"].mcse
    model_se = model_se[0], model_se[1] / np.where(model_variance > 0, 2 * model_se[0], 1)
    # Leaving out the fits whose interval cannot decide would bias the rate.
    power = tuple(np.where(means["undecided"].count > 0, np.nan, part) for part in _proportion(means["power"]))
    measured = {
        **{name: (means[name].value, means[name].mcse) for name in ("bias", "relative_bias", "mse", "interval_width")},
        **{name: _proportion(means[name]) for name in ("coverage", "bias_eliminated_coverage")},
        "power": power,
        "type_i_error": tuple(np.where(means["is_null"].value == 1, part, np.nan) for part in power),
        "mean": (mean, tally.estimate.mcse),
        "empirical_se": (empirical_se, empirical_se_mcse),
        "precision": (1 / empirical_se, empirical_se_mcse / empirical_se**2),
        "rmse": _root(means["mse"]),
        "median_bias": median.result(),
        "model_se": model_se,
        "model_se_error": _model_se_error(model_se[0] / empirical_se, means),
        "convergence_rate": _proportion(tally.converged),
    }
    columns = dict(zip(with_mcse(MEASURES), (array for name in MEASURES for array in measured[name]), strict=True))
    counts = {
        "n_intervals": means["interval_width"].count,
        "n_tests": np.where(np.isnan(power[0]), 0, means["power"].count),
    }
    labels = {name: count.astype(int) for name, count in counts.items()} | {"truth": means["truth"].value}
    table = tally.table(cell_set, labels | columns | {"is_tested": tally.tested.count > 0})
    return table.join(measure_own(cell_set, own)) if own else table


def only_where_tested(table: pd.DataFrame) -> pd.DataFrame:
    """An odds ratio's intervals always exclude 0. It has no power until its null is given."""
    is_tested = table.groupby(["method", "quantity"])["is_tested"].transform("any").astype(bool)
    rates = {name: table[name].where(is_tested) for name in with_mcse(("power", "type_i_error"))}
    return table.assign(**rates, n_tests=table["n_tests"].where(is_tested, 0)).drop(columns="is_tested")


def _plain_terms(block: Block) -> dict[str, np.ndarray]:
    return {
        "truth": block.truth,
        "bias": block.error,
        "relative_bias": np.where(block.truth == 0, np.nan, block.error / block.truth),
        "mse": block.error**2,
        "model_variance": block.sd**2,
        "coverage": block.covers(block.truth),
        "interval_width": block.upper - block.lower,
        "power": block.rejects,
        "undecided": block.undecided,
        "is_null": np.where(block.is_used, block.is_null, np.nan),
    }


def _centred_terms(block: Block, bias: np.ndarray, mean: np.ndarray, model: Mean) -> dict[str, np.ndarray]:
    # Where the truth varies among replicates, that variation is no fault of the estimator: use the errors' spread.
    squared_deviation = np.where(np.isnan(bias), block.estimate - mean, block.error - bias) ** 2
    effect = _jackknifed(block.sd**2, model.value[block.group], model.count[block.group])
    return {
        "squared_deviation": squared_deviation,
        "model_variance_effect": effect,
        "variance_excess": effect - squared_deviation,
        "bias_eliminated_coverage": block.covers(block.truth + bias),
    }


def _jackknifed(square: np.ndarray, mean: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Terms whose spread gives the jackknife's error for the root of a mean square.

    They differ from the squares only where one is a large share of the total. The delta method then gives too little.
    """
    without = np.sqrt(np.maximum(mean - (square - mean) / np.maximum(count - 1, 1), 0))
    return np.asarray(mean + (square - mean) * np.where(mean > 0, 2 * np.sqrt(mean) / (np.sqrt(mean) + without), 1))


def textbook_if_sound(textbook: np.ndarray, distribution_free: np.ndarray, spread: Mean) -> np.ndarray:
    """The textbook Monte Carlo SE, which assumes independent normal estimates, unless the replicates refute it.

    They do when the distribution-free SE differs by over 15%, and by over twice its own error under normality.
    """
    tolerance = np.maximum(np.log(1.15), np.sqrt(6 / spread.count))
    refuted = np.abs(np.log(distribution_free / textbook)) > tolerance
    return np.where(spread.independent & ~(refuted & (spread.count >= 10)), textbook, distribution_free)


def _root(mean_square: Mean) -> Measured:
    root = np.sqrt(mean_square.value)
    return root, mean_square.mcse / np.where(root > 0, 2 * root, 1)


def _proportion(hits: Mean) -> Measured:
    share = np.clip(np.round(hits.value * hits.count) / hits.count, 0, 1)
    binomial = np.sqrt(share * (1 - share) / hits.count)
    return share, np.where(hits.independent & (hits.count > 1), binomial, hits.mcse)


def _empirical_se(squared_deviation: Mean) -> Measured:
    n = squared_deviation.count
    value, mcse = (np.where(n > 1, part * np.sqrt(n / (n - 1)), np.nan) for part in _root(squared_deviation))
    return value, textbook_if_sound(value / np.sqrt(2 * (n - 1)), mcse, squared_deviation)


def _model_se_error(ratio: np.ndarray, means: Means) -> Measured:
    """How far the model's SE is from the empirical SE, in per cent."""
    model = Moments(means["model_variance"].value, means["model_variance_effect"].variance)
    spread = means["squared_deviation"]
    textbook = np.sqrt(model.variance / (4 * model.value**2) + 1 / (2 * (spread.count - 1)))
    distribution_free = np.sqrt(log_ratio_variance(model, spread, means["variance_excess"])) / 2
    return 100 * (ratio - 1), 100 * ratio * textbook_if_sound(textbook, distribution_free, spread)
