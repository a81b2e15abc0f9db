"""A planning problem, in terms that are the same for any study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..definition import Study
from ..errors import InputError
from ..io.wording import money
from .aims import Aim
from .pilot import Pilot
from .search import Pace


@dataclass
class Choices:
    """The candidate designs."""

    efforts: pd.DataFrame
    """One row each. The first column is the sample size."""
    costs: np.ndarray
    words: Callable[..., str]
    """A design in plain words, from its efforts."""
    options: Mapping[str, tuple[str, float]]
    """For each numeric effort, the option that sets its range, and the least that it allows."""
    prices: str
    """The costs, in words."""
    digits: Mapping[str, int] = field(default_factory=dict)
    """How many to show, for efforts that are not round."""

    def __post_init__(self) -> None:
        # Costs lose their rounding error, which could put a design just over a budget that it equals.
        self.costs = np.array([float(f"{cost:.10g}") for cost in self.costs])

    def describe(self, candidate: int) -> str:
        return self.words(**self.efforts.loc[candidate])

    def require_affordable(self, budget: float | None) -> None:
        if budget is not None and budget < (least := self.costs.min()):
            raise InputError(
                f"A --budget of {money(budget)} is below the smallest design: "
                f"{self.describe(int(self.costs.argmin()))}, at {money(least)}. Raise the budget, or lower the ranges."
            )


class Aside(NamedTuple):
    """A section of the report, on what can be said without simulating."""

    title: str
    text: str
    table: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Problem:
    aim: Aim
    subject: str
    """What is estimated, in words."""
    quantities: Mapping[type[Aim], str]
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
    aside: Aside | None = None
