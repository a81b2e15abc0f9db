"""Whether a fit could have given its data: simulated quantile residuals, and features of the responses."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kolmogorov
from scipy.stats import binom

from ...definition import INTERVAL
from ...mixed.design import Design
from ...mixed.families import Gaussian

SURPRISING = 0.01
UNIFORMITY = "residuals' distance from uniform"
_KOLMOGOROV_95, _TAIL = 1.358, 0.025


class Replicates(NamedTuple):
    """Responses (replicate, row) simulated for the same groups and covariates."""

    of_each_draw: np.ndarray
    means: np.ndarray
    """Of those, given their draws."""
    of_one_draw: np.ndarray


def quantile_residuals(response: np.ndarray, simulated: np.ndarray, seed: int) -> np.ndarray:
    """Where each response lies among simulations from ONE draw of the effects, with ties broken at random.

    If the model is right, these are independent and uniform (Waagepetersen 2006). Residuals about the effects' means
    would be too small, and those that ignore the effects would be correlated.
    """
    below, tied = (simulated < response).sum(0), (simulated == response).sum(0)
    return np.asarray((below + np.random.default_rng(seed).random(len(response)) * (tied + 1)) / (len(simulated) + 1))


def checks_of(design: Design, replicates: Replicates, residuals: np.ndarray) -> pd.DataFrame:
    """Each statistic of the data, the range that the model expects of it, and a two-sided tail probability."""
    response, trials, simulated, means = design.response, design.trials, replicates.of_each_draw, replicates.means
    variances = ((simulated - means) ** 2).mean(0)
    variances = np.maximum(variances, variances.mean() / 100)

    def dispersion(values: np.ndarray) -> np.ndarray:
        return np.asarray(((values - means) ** 2 / variances).mean(-1))

    statistics = {
        "share of zeros": lambda values: (values == 0).mean(-1),
        "mean": lambda values: values.mean(-1),
        "SD": lambda values: values.std(-1),
        "largest value": lambda values: values.max(-1),
        "dispersion": dispersion,
    }
    if trials is not None and (trials == 1).all():  # the rest follow from the mean
        statistics = {"mean": statistics["mean"]}
    rows = []
    for name, statistic in statistics.items():
        observed, expected = statistic(response), statistic(simulated)
        tail = min((expected <= observed).mean(), (expected >= observed).mean())
        if name != "share of zeros" or expected.any() or (observed and not isinstance(design.family, Gaussian)):
            rows.append((name, np.mean(observed), *np.quantile(expected, INTERVAL), min(2 * tail, 1)))
    count = len(residuals)
    distance = np.abs(np.sort(residuals) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    rows.append((UNIFORMITY, distance, 0.0, _KOLMOGOROV_95 / np.sqrt(count), kolmogorov(np.sqrt(count) * distance)))
    expected_in_tail = binom(count, _TAIL)
    for side, found in {"lowest": (residuals < _TAIL).sum(), "highest": (residuals > 1 - _TAIL).sum()}.items():
        tail, limits = min(expected_in_tail.cdf(found), expected_in_tail.sf(found - 1)), expected_in_tail.ppf(INTERVAL)
        rows.append((f"share of residuals in the {side} {_TAIL:.1%}", found / count, *limits / count, min(2 * tail, 1)))
    return pd.DataFrame(rows, columns=["statistic", "observed", "lower", "upper", "p"])
