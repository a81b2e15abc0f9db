"""What is known before a study: stated values, and draws from a pilot's posterior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..definition import INTERVAL
from ..io.numbers import significant

_MOST_DRAWS = 1000


@dataclass(frozen=True)
class Pilot:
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
        found = (f"{name} {significant(self.values[name], 3)} ({self.span(name)})" for name in self.draws)
        return f"The pilot gives, with 95% intervals: {', '.join(found) or 'nothing that was not stated'}."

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
