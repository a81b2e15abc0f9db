"""How a design's measure varies over a pilot's posterior, told apart from Monte Carlo noise."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from .aims import Aim
from .surrogate import Surrogate

LIKELY = 0.8
_SURFACES = 400
_SCORE_AT_EDGE = 2.5


class Outlook(NamedTuple):
    """A design's prospects over the pilot's posterior."""

    lower: float
    upper: float
    """The measure lies between these with probability 0.8."""
    likely: float
    """The measure is at least this good with probability `LIKELY`."""
    chance: float
    """That the target is met. NaN without a target, as are the next two."""
    chance_lower: float
    chance_upper: float
    """A 90% interval for the chance, from the Monte Carlo noise that is left."""


def outlook(aim: Aim, draws: Mapping[str, np.ndarray], terms: pd.Series, drawn: pd.Series, seed: int) -> Outlook:
    """`terms` and `drawn`, the number of the draw, are indexed by replicate.

    Each replicate has a draw of its own, so its term of the measure is one noisy look at it under that draw. A
    regression on the drawn parameters averages the Monte Carlo noise away.
    """
    terms = terms[np.isfinite(terms)]
    ranks = rankdata(np.stack(list(draws.values()), axis=1), axis=0)
    surrogate = Surrogate(np.clip(ndtri((ranks - 0.5) / len(ranks)) / _SCORE_AT_EDGE, -1, 1), slope_sd=None)
    centre, spread = terms.mean(), max(terms.std(), 1e-12)
    at, values = drawn[terms.index].to_numpy(int), ((terms - centre) / spread).to_numpy()
    generator, noise = np.random.default_rng(seed), 1.0
    for _ in range(3):  # the noise is what the parameters leave unexplained
        surfaces = surrogate.sample(at, values, np.full(len(at), noise), _SURFACES, generator)
        noise = max(np.sqrt(((surfaces[:20, at] - values) ** 2).mean()), 1e-3)
    measures = aim.from_smoothed(centre + spread * surfaces, centre)
    lower, upper = np.quantile(measures, (0.1, 0.9))
    likely = np.quantile(np.abs(measures), 1 - LIKELY if aim.is_to_be_raised else LIKELY)
    chances = np.full(1, np.nan) if aim.target is None else aim.is_met(measures).mean(1)
    return Outlook(*map(float, (lower, upper, likely, chances.mean(), *np.quantile(chances, (0.05, 0.95)))))
