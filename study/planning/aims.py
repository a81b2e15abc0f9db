"""What a design must achieve, and the scale on which each measure changes smoothly with log effort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from ..analysis.measures.accumulators import NORMAL_QUANTILE
from ..definition import LEVEL
from ..errors import InputError, require_known
from ..io.arguments import Positive, Range, checked
from ..io.wording import amount, option

_SMALL_BIAS = 0.01
_LOW_SHARE = 0.1


@dataclass(frozen=True)
class Aim:
    """The cheapest design that meets the target or, without one, the best that the budget allows.

    Each measure is a subclass. The defaults suit one that is positive, and falls as a power of effort.
    """

    target: float | None
    budget: float | None

    measure: ClassVar[str]
    """The name of its option, and of its column in a plan."""
    label: ClassVar[str]
    column: ClassVar[str]
    """Of the performance table."""
    term: ClassVar[str]
    """The column whose terms it averages."""
    article: ClassVar[str] = "a "
    allowed: ClassVar[Any] = Positive
    noisiness: ClassVar[float] = 1
    """How many replicates it needs, compared with an RMSE."""
    is_on_log_axis: ClassVar[bool] = False
    is_of_intervals: ClassVar[bool] = False
    is_signed: ClassVar[bool] = False
    is_share: ClassVar[bool] = False
    """A share of successes: the more, the better."""

    @classmethod
    def shown(cls, value: float, digits: int = 3) -> str:
        return amount(value, digits, is_share=cls.is_share)

    def to_scale(self, value: Any) -> Any:
        """Roughly linear in log effort."""
        return np.log(np.maximum(value, 1e-12))

    def from_scale(self, scaled: Any) -> Any:
        return np.exp(scaled)

    def error_on_scale(self, value: np.ndarray, mcse: np.ndarray) -> np.ndarray:
        return np.abs(self.to_scale(value + mcse) - self.to_scale(value - mcse)) / 2

    def badness(self, scaled: Any) -> Any:
        return np.abs(scaled) if self.is_signed else scaled

    def is_met(self, value: Any) -> Any:
        return value >= self.target if self.is_share else np.abs(value) <= self.target

    def from_smoothed(self, means: np.ndarray, typical: float) -> np.ndarray:
        """The measure, from smoothed means of its terms. These can dip below zero, which would meet any target."""
        low = max(_LOW_SHARE * typical, 1e-300)
        return np.where(means < low, low * low / (2 * low - np.minimum(means, low)), means)


class Rmse(Aim):
    measure = column = "rmse"
    label, article, term = "RMSE", "an ", "mse"
    is_on_log_axis = True

    def from_smoothed(self, means: np.ndarray, typical: float) -> np.ndarray:
        return np.sqrt(super().from_smoothed(means, typical))


class IntervalWidth(Aim):
    measure = column = term = "interval_width"
    label, noisiness = f"{LEVEL:.0%} interval width", 0.25
    is_on_log_axis = is_of_intervals = True


class Bias(Aim):
    measure = label = column = term = "bias"
    noisiness, is_signed = 3, True

    def to_scale(self, value: Any) -> Any:
        return np.arcsinh(value / (self.target or _SMALL_BIAS))

    def from_scale(self, scaled: Any) -> Any:
        return np.sinh(scaled) * (self.target or _SMALL_BIAS)

    def from_smoothed(self, means: np.ndarray, typical: float) -> np.ndarray:
        return means


class Power(Aim):
    measure = label = column = term = "power"
    article, allowed = "", Annotated[float, Range(above=0.1, at_most=0.99)]
    is_share = is_of_intervals = True

    def to_scale(self, value: Any) -> Any:
        """Minus the log of the effect in standard errors."""
        return -np.log(ndtri(np.clip(value, 0.04, 0.9999)) + NORMAL_QUANTILE)

    def from_scale(self, scaled: Any) -> Any:
        return ndtr(np.exp(-scaled) - NORMAL_QUANTILE)

    def error_on_scale(self, value: np.ndarray, mcse: np.ndarray) -> np.ndarray:
        is_at_an_end = (value > 0.995) | (value < 0.08)  # which says little of how far beyond it the design lies
        return np.where(is_at_an_end, 0.5, super().error_on_scale(value, mcse))

    def from_smoothed(self, means: np.ndarray, typical: float) -> np.ndarray:
        return np.clip(means, 0, 1)


def aim_of(on_offer: Sequence[type[Aim]], options: Mapping[str, Any]) -> Aim:
    """From a target named for its measure, a "budget" and a "measure". A budget alone goes to the first on offer."""
    kinds, budget, measure = {kind.measure: kind for kind in on_offer}, options.get("budget"), options.get("measure")
    given = [name for name in kinds if options.get(name) is not None]
    if measure is not None:
        require_known(measure := str(measure).lower().replace("-", "_"), kinds, "measure")
    if not given and budget is None:
        raise InputError(f"Give a target ({', '.join(map(option, kinds))}), or a --budget to make the most of.")
    if len(given) > 1:
        raise InputError(f"Give one target, not {' and '.join(map(option, given))}. The plan shows the others too.")
    name = given[0] if given else measure or on_offer[0].measure
    if measure not in (None, name):
        raise InputError(f"--measure {measure} contradicts the target {option(name)}. Leave one of them out.")
    target = checked(option(name), options[name], kinds[name].allowed) if given else None
    return kinds[name](target, None if budget is None else checked("--budget", budget, Positive))
