"""Differences between methods on the same data sets, which are far sharper than the two methods' own errors suggest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .accumulators import Means, log_ratio_variance
from .blocks import Block, CellSet, ClusteredRows
from .performance import Tally, textbook_if_sound, with_mcse

DIFFERENCES = ("mean", "bias", "rmse", "mse", "coverage", "interval_width", "power")
COMPARISONS = (*(f"{name}_difference" for name in DIFFERENCES), "precision_gain")
COUNTS = ("n_pairs", "n_unconverged", "n_failed", "reference_n_unconverged", "reference_n_failed")
COLUMNS = ("method", "reference", "quantity", *COUNTS, *with_mcse(COMPARISONS))

Terms = dict[str, np.ndarray]


@np.errstate(all="ignore")  # what a group cannot define is NaN
def compare_methods(cell_set: CellSet, reference: str | None) -> pd.DataFrame:
    """Each method minus the reference, over the replicates in which both gave an estimate.

    Without a `reference`, it is the first method that estimates the quantity.
    """
    tally, means = Tally(cell_set.n_groups), Means(cell_set.n_groups)
    for block in cell_set.blocks():
        tally.add(block)
    partner = _reference_groups(cell_set, tally.used.count > 0, reference)
    for rows, own, other in _pairs(cell_set, partner):
        means.add(rows, {name: own[name] - other[name] for name in DIFFERENCES if name != "rmse"})
        means.add(rows, {"used": own["used"], "undecided": np.fmax(own["undecided"], other["undecided"])})
        means.add(rows, _both("mse", own["mse"], other["mse"]) | _both("centre", own["centre"], other["centre"]))
    for rows, own, other in _pairs(cell_set, partner):
        deviation = own["centre"] - means["own_centre"].value[rows.group]
        other_deviation = other["centre"] - means["other_centre"].value[rows.group]
        square, other_square = own["within"] + deviation**2, other["within"] + other_deviation**2
        means.add(rows, _both("variance", square, other_square))
        means.add(rows, {"variance": other_square - square, "covariance": deviation * other_deviation})

    compared = {name: (means[name].value, means[name].mcse) for name in DIFFERENCES} | {"rmse": _rmse_difference(means)}
    is_tested = (tally.tested.count > 0) & (tally.tested.count[partner] > 0) & (means["undecided"].count == 0)
    compared["power"] = (
        np.where(is_tested, compared["power"][0], np.nan),
        np.where(is_tested, compared["power"][1], np.nan),
    )
    independent = tally.estimate.independent & tally.estimate.independent[partner]
    arrays = (*(array for name in DIFFERENCES for array in compared[name]), *_precision_gain(means, independent))
    columns = dict(zip(with_mcse(COMPARISONS), arrays, strict=True))
    table = tally.table(cell_set, {"n_pairs": means["used"].count.astype(int), **columns})
    table = table.assign(partner=partner[table.index])
    references = table[["method", "n_unconverged", "n_failed"]].add_prefix("reference_")
    table = table[table["partner"] != table.index].join(references, on="partner", how="inner")
    return table.rename(columns={"reference_method": "reference"})[["cell", *COLUMNS]]


def _reference_groups(cell_set: CellSet, estimated: np.ndarray, reference: str | None) -> np.ndarray:
    cell, _, quantity = np.indices(cell_set.shape)
    first = estimated.reshape(cell_set.shape).argmax(axis=1, keepdims=True)
    method = first if reference is None else np.full_like(first, cell_set.methods.index(reference))
    return np.ravel_multi_index((cell, method, quantity), cell_set.shape).ravel()


def _pairs(cell_set: CellSet, partner: np.ndarray) -> Iterator[tuple[ClusteredRows, Terms, Terms]]:
    """Block by block: a row per replicate and method, with its terms and those of its reference."""
    for block in cell_set.blocks():
        terms = _replicate_terms(block)
        usable = np.flatnonzero(~np.isnan(terms["used"]))
        group, replicate = block.group[block.cluster_starts[usable]], block.replicate[block.cluster_starts[usable]]
        stride = int(block.replicate.max()) + 1
        keys, wanted = group * stride + replicate, partner[group] * stride + replicate
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        paired = (keys[found] == wanted) & (partner[group] != group)
        if paired.any():
            own, other = ({name: term[usable[at]] for name, term in terms.items()} for at in (paired, found[paired]))
            yield ClusteredRows(group[paired], replicate[paired]), own, other


def _replicate_terms(block: Block) -> Terms:
    """Averages over each replicate's units, so that a pooled estimate can be compared with one per unit."""

    def average(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        return block.cluster_totals(np.where(known, values, 0.0)) / block.cluster_totals(known)

    spread = np.where(np.isnan(block.truth), block.estimate, block.error)
    centre = average(spread)
    return {
        "mean": average(block.estimate),
        "bias": average(block.error),
        "mse": average(block.error**2),
        "coverage": average(block.covers(block.truth)),
        "interval_width": average(block.upper - block.lower),
        "power": average(block.rejects),
        "used": average(np.where(block.is_used, 0.0, np.nan)),
        "undecided": average(block.undecided),
        "centre": centre,
        "within": average((spread - np.repeat(centre, np.diff(block.cluster_starts, append=len(spread)))) ** 2),
    }


def _both(name: str, own: np.ndarray, other: np.ndarray) -> Terms:
    return {f"own_{name}": own, f"other_{name}": other}


def _rmse_difference(means: Means) -> tuple[np.ndarray, np.ndarray]:
    own, other = means["own_mse"], means["other_mse"]
    twice_covariance = own.variance + other.variance - means["mse"].variance
    variance = own.variance / own.value + other.variance / other.value
    variance -= twice_covariance / np.sqrt(own.value * other.value)
    return np.sqrt(own.value) - np.sqrt(other.value), np.sqrt(np.maximum(variance, 0)) / 2


def _precision_gain(means: Means, independent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how many per cent the reference's variance exceeds the method's."""
    own, other = means["own_variance"], means["other_variance"]
    ratio = other.value / own.value
    squared_correlation = np.minimum(means["covariance"].value ** 2 / (own.value * other.value), 1)
    textbook = 2 * np.sqrt((1 - squared_correlation) / (own.count - 1))
    distribution_free = np.sqrt(log_ratio_variance(other, own, means["variance"]))
    mcse = np.where(independent, textbook_if_sound(textbook, distribution_free, own), distribution_free)
    return 100 * (ratio - 1), 100 * ratio * mcse
