"""What a design must achieve, and the scale on which each measure changes smoothly with log effort."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ..definition import INTERVAL
from ..errors import InputError, require_known
from ..io.arguments import Positive, Range, checked

_CRITICAL = ndtri(INTERVAL[1])
_SMALL_BIAS = 0.01


class Measure(NamedTuple):
    label: str
    column: str
    """Of the performance table."""
    noisiness: float
    """How many replicates it needs, compared with an RMSE."""
    allowed: Any = Positive


MEASURES = {
    "rmse": Measure("RMSE", "rmse", 1),
    "bias": Measure("bias", "bias", 3),
    "interval_width": Measure("95% interval width", "interval_width", 0.25),
    "power": Measure("power", "power", 1, Annotated[float, Range(above=0.1, at_most=0.99)]),
    "state_rmse": Measure("state RMSE", "mean", 0.25, Annotated[float, Range(above=0, below=0.5)]),
}


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Aim:
    """The cheapest design that meets the target or, without one, the best that the budget allows."""

    measure: str
    target: float | None
    budget: float | None

    @classmethod
    def of(cls, targets: Mapping[str, float | None], budget: float | None, measure: str | None) -> Self:
        """`targets` names every measure on offer, the default for a budget first."""
        given = {name: value for name, value in targets.items() if value is not None}
        if measure is not None:
            require_known(measure := str(measure).lower().replace("-", "_"), targets, "measure")
        if not given and budget is None:
            raise InputError(f"Give a target ({', '.join(map(option, targets))}), or a --budget to make the most of.")
        if len(given) > 1:
            raise InputError(f"Give one target, not {' and '.join(map(option, given))}. The plan shows the others too.")
        name = next(iter(given), measure or next(iter(targets)))
        if measure not in (None, name):
            raise InputError(f"--measure {measure} contradicts the target {option(name)}. Leave one of them out.")
        target = checked(option(name), given[name], MEASURES[name].allowed) if given else None
        return cls(name, target, None if budget is None else checked("--budget", budget, Positive))

    @property
    def label(self) -> str:
        return MEASURES[self.measure].label

    def to_scale(self, value: Any) -> Any:
        """Roughly linear in log effort. Power becomes minus the log of the effect in standard errors."""
        if self.measure == "bias":
            return np.arcsinh(value / (self.target or _SMALL_BIAS))
        if self.measure == "power":
            return -np.log(ndtri(np.clip(value, 0.04, 0.9999)) + _CRITICAL)
        return np.log(np.maximum(value, 1e-12))

    def from_scale(self, scaled: Any) -> Any:
        if self.measure == "bias":
            return np.sinh(scaled) * (self.target or _SMALL_BIAS)
        return ndtr(np.exp(-scaled) - _CRITICAL) if self.measure == "power" else np.exp(scaled)

    def error_on_scale(self, value: np.ndarray, mcse: np.ndarray) -> np.ndarray:
        error = np.abs(self.to_scale(value + mcse) - self.to_scale(value - mcse)) / 2
        # A power at either end says little of how far beyond the end the design lies.
        return np.where((value > 0.995) | (value < 0.08), 0.5, error) if self.measure == "power" else error

    def badness(self, scaled: Any) -> Any:
        return np.abs(scaled) if self.measure == "bias" else scaled

    def is_met(self, value: Any) -> Any:
        return value >= self.target if self.measure == "power" else np.abs(value) <= self.target

    def losses(self, rows: pd.DataFrame) -> pd.Series:
        """What each estimate adds to the measure: `from_loss` of their mean is the measure."""
        if self.measure == "power":
            return ((rows["lower"] > 0) | (rows["upper"] < 0)).astype(float)
        if self.measure == "interval_width":
            return rows["upper"] - rows["lower"]
        if self.measure == "state_rmse":
            return rows["estimate"]
        return (rows["estimate"] - rows["truth"]) ** (2 if self.measure == "rmse" else 1)

    def from_loss(self, loss: np.ndarray) -> np.ndarray:
        if self.measure == "power":
            return np.clip(loss, 0, 1)
        return np.sqrt(loss) if self.measure == "rmse" else loss
