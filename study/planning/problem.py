"""A planning problem, in terms that are the same for counts and for movement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ..definition import Study
from .aims import Aim
from .pilot import Pilot
from .search import Pace


@dataclass(frozen=True)
class Choices:
    """The candidate designs."""

    efforts: pd.DataFrame
    """One row each. The first column is the number of animals."""
    costs: np.ndarray
    words: Callable[..., str]
    """A design in plain words, from its efforts."""
    options: Mapping[str, tuple[str, float]]
    """For each numeric effort, the option that sets its range, and the least that it allows."""
    prices: str
    """The costs, in words."""

    @classmethod
    def of(cls, efforts: pd.DataFrame, costs: pd.Series, *rest: Any) -> Self:
        """Costs lose their rounding error, which could put a design just over a budget that it equals."""
        return cls(efforts, costs.map("{:.10g}".format).to_numpy(float), *rest)

    def describe(self, candidate: int) -> str:
        return self.words(**self.efforts.loc[candidate])


@dataclass(frozen=True)
class Problem:
    aim: Aim
    subject: str
    """What is estimated, in words."""
    quantities: Mapping[str, str]
    """The study's quantity behind each measure that applies."""
    choices: Choices
    pilot: Pilot
    study: Study
    levels: pd.DataFrame
    """The simulator's factors that differ among candidates."""
    settings: Mapping[str, Any]
    """The rest of the design's config."""
    sizes: np.ndarray
    """In proportion to the time that a fit of each candidate takes."""
    pace: Pace
    assumptions: str
    arithmetic: tuple[str, pd.DataFrame] | None = None
    """What can be said without simulating."""
