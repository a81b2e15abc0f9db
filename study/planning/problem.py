"""A planning problem, in terms that are the same for any study: what is known, and the designs to choose from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..analysis.measures.own import OwnMeasures
from ..analysis.measures.rules import Rules
from ..definition import INTERVAL, Study
from ..errors import InputError
from ..io.levels import Levels
from ..io.numbers import significant
from ..io.wording import money
from .aims import Aim
from .search import Pace

_MOST_DRAWS = 1000


@dataclass(frozen=True)
class Pilot:
    """What is known before a study: stated values, and draws from a pilot's posterior."""

    values: dict[str, float]
    """Every parameter: as stated, or its posterior median."""
    draws: dict[str, np.ndarray]
    """Of the parameters that were not stated."""
    notes: list[str] = field(default_factory=list)
    vague: list[str] = field(default_factory=list)
    """The parameters that the pilot hardly pins down."""

    @classmethod
    def of(
        cls, posterior: Mapping[str, Any], stated: Mapping[str, float], notes: list[str], widest: Mapping[str, float]
    ) -> Self:
        """A stated value takes the place of the pilot's. A parameter is vague if its interval is over its `widest`."""
        flat = {name: np.ravel(values) for name, values in posterior.items() if name not in stated}
        draws = {name: values[:: math.ceil(len(values) / _MOST_DRAWS)] for name, values in flat.items()}
        medians = {name: float(f"{np.median(values):.4g}") for name, values in draws.items()}
        vague = [name for name in widest if name in draws and np.ptp(np.quantile(draws[name], INTERVAL)) > widest[name]]
        return cls({**medians, **stated}, draws, notes, vague)

    def possible(self, name: str) -> np.ndarray:
        """The draws, or the one stated value."""
        return self.draws.get(name, np.array([self.values[name]]))

    def interval(self, name: str) -> np.ndarray:
        """95%; of no width for a stated value."""
        return np.quantile(self.possible(name), INTERVAL)

    def span(self, name: str) -> str:
        return " to ".join(significant(end, 2) for end in self.interval(name))

    def in_words(self) -> str:
        if not self.draws:
            values = (f"{name} {significant(value, 3)}" for name, value in self.values.items())
            return f"The plan is for {', '.join(values)}."
        found = (f"{name} {significant(self.values[name], 3)} ({self.span(name)})" for name in self.draws)
        return f"The pilot gives, with 95% intervals: {', '.join(found)}."

    def table(self) -> pd.DataFrame:
        rows = [
            (name, value, *self.interval(name), "pilot" if name in self.draws else "stated or default")
            for name, value in self.values.items()
        ]
        return pd.DataFrame(rows, columns=["parameter", "value", "lower", "upper", "source"])


def drawn(key: jax.Array, draws: Mapping[str, np.ndarray], **stated: Any) -> dict[str, Any]:
    """One replicate's parameters, and under "draw" the number of the pilot's draw that they come from."""
    number = jax.random.randint(key, (), 0, max(map(len, draws.values()), default=1))
    return {**stated, **{name: jnp.asarray(values)[number] for name, values in draws.items()}, "draw": number}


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
        return self.words(**self.efforts.loc[[candidate]].to_dict("records")[0])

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
    caveats: Sequence[Sequence[str]] = ()
    """For each candidate, what to say of it if it is chosen."""
    scenarios: Sequence[Levels] = ({},)
    """Further levels. A design must meet the target with each."""
    under_null: Sequence[Levels] = ()
    """For power: each scenario with its effect taken away."""
    rules: Rules = field(default_factory=Rules)
    own_measures: OwnMeasures = field(default_factory=dict)
