"""Whether a fit could have given its data: simulated quantile residuals, and features of the responses."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kolmogorov
from scipy.stats import binom

from ...definition import INTERVAL
from ...mixed.design import MixedDesign
from ...mixed.families import GaussianFamily

SURPRISING = 0.01
UNIFORMITY = "residuals' distance from uniform"
_KOLMOGOROV_95, _TAIL = 1.358, 0.025


class Replicates(NamedTuple):
    """Responses (replicate, row) simulated for the same groups and covariates."""

    of_each_draw: np.ndarray
    means: np.ndarray
    """Of those, given their draws."""
    of_few_draws: np.ndarray
    """(draw, replicate, row)"""


def quantile_residuals(response: np.ndarray, simulated: np.ndarray, seed: int) -> np.ndarray:
    """(draw, row) where each response lies among simulations from one draw of the effects, with ties broken at random.

    If the model is right, a draw's are independent and uniform (Waagepetersen 2006). Residuals about the effects' means
    would be too small, and those that ignore the effects would be correlated. The most typical draw comes first.
    """
    below, tied = (simulated < response).sum(1), (simulated == response).sum(1)
    residuals = (below + np.random.default_rng(seed).random(below.shape) * (tied + 1)) / (simulated.shape[1] + 1)
    return np.roll(residuals[np.argsort(_distance_from_uniform(residuals))], -(len(residuals) // 2), axis=0)


def _distance_from_uniform(residuals: np.ndarray) -> np.ndarray:
    count = residuals.shape[-1]
    return np.asarray(np.abs(np.sort(residuals) - (np.arange(count) + 0.5) / count).max(-1) + 0.5 / count)


def checks_of(design: MixedDesign, replicates: Replicates, residuals: np.ndarray) -> pd.DataFrame:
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
        if name != "share of zeros" or expected.any() or (observed and not isinstance(design.family, GaussianFamily)):
            rows.append((name, np.mean(observed), *np.quantile(expected, INTERVAL), min(2 * tail, 1)))
    # The median over draws, so that no unlucky one decides.
    count, distance = len(response), np.median(_distance_from_uniform(residuals))
    rows.append((UNIFORMITY, distance, 0.0, _KOLMOGOROV_95 / np.sqrt(count), kolmogorov(np.sqrt(count) * distance)))
    expected_in_tail = binom(count, _TAIL)
    for side, is_beyond in {"lowest": residuals < _TAIL, "highest": residuals > 1 - _TAIL}.items():
        found = np.median(is_beyond.sum(1))
        tail, limits = min(expected_in_tail.cdf(found), expected_in_tail.sf(found - 1)), expected_in_tail.ppf(INTERVAL)
        rows.append((f"share of residuals in the {side} {_TAIL:.1%}", found / count, *limits / count, min(2 * tail, 1)))
    return pd.DataFrame(rows, columns=["statistic", "observed", "lower", "upper", "p"])
