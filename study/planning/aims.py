"""What a design must achieve, and the scale on which each measure changes smoothly with log effort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from ..analysis.measures.names import measure_name
from ..analysis.measures.performance import SHARES
from ..definition import LEVEL
from ..errors import InputError, require_known
from ..io.arguments import Positive, Range, checked
from ..io.wording import amount, option

_SMALL_BIAS = 0.01
_LOW_SHARE = 0.1
_FALLING = ("rmse", "mse", "empirical_se", "model_se", "interval_width")
_SIGNED = ("bias", "relative_bias", "median_bias", "model_se_error")


@dataclass(frozen=True)
class Aim:
    """The cheapest design that meets the target or, without one, the best that the budget allows.

    Each measure is a subclass. The defaults suit one that is positive, and falls as a power of effort.
    """

    target: float | None
    budget: float | None
    alpha: float = 0.05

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
    is_to_be_raised: ClassVar[bool] = False

    def at(self, level: float, alpha: float) -> Aim:
        """For intervals and tests other than the usual."""
        kind = type(self)
        if isinstance(self, IntervalWidth) and level != LEVEL:
            kind = type(kind.__name__, (kind,), {"label": f"{100 * level:g}% interval width"})
        if isinstance(self, Power) and (self.target or 1) <= alpha:
            raise InputError(f"Any test has a power of {self.target:g}, since alpha is {alpha:g}.")
        return kind(self.target, self.budget, alpha)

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
        return (
            value >= self.target
            if self.is_to_be_raised
            else (np.abs(value) if self.is_signed else value) <= self.target
        )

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
    is_share = is_of_intervals = is_to_be_raised = True

    def to_scale(self, value: Any) -> Any:
        """Minus the log of the effect in standard errors."""
        return -np.log(ndtri(np.clip(value, 0.8 * self.alpha, 0.9999)) - ndtri(self.alpha / 2))

    def from_scale(self, scaled: Any) -> Any:
        return ndtr(np.exp(-scaled) + ndtri(self.alpha / 2))

    def error_on_scale(self, value: np.ndarray, mcse: np.ndarray) -> np.ndarray:
        is_at_an_end = (value > 0.995) | (
            value < 1.6 * self.alpha
        )  # which says little of how far beyond it the design lies
        return np.where(is_at_an_end, 0.5, super().error_on_scale(value, mcse))

    def from_smoothed(self, means: np.ndarray, typical: float) -> np.ndarray:
        return np.clip(means, 0, 1)

    def at_true_size(self, power: float, mcse: float, size: float, size_mcse: float) -> tuple[float, float]:
        """The power, and its SE, if a test that rejects `size` of true nulls were made to reject alpha of them.

        On the normal scale, raising the critical value takes as much from the one rate as from the other.
        """
        if not size > self.alpha:
            return (power, mcse) if size <= self.alpha else (np.nan, np.nan)
        z, critical = ndtri(np.clip(power, 1e-4, 1 - 1e-4)), ndtri(size / 2)
        corrected = z - (critical - ndtri(self.alpha / 2))
        error = np.hypot(mcse / _density(z), size_mcse / 2 / _density(critical))
        return float(ndtr(corrected)), float(error * _density(corrected))


class _AnyMeasure(Aim):
    """One of either sign, about which nothing is known but which way is better."""

    def to_scale(self, value: Any) -> Any:
        scaled = ndtri(np.clip(value, 1e-4, 1 - 1e-4)) / 2 if self.is_share else np.arcsinh(value / self._unit)
        return -scaled if self.is_to_be_raised else scaled

    def from_scale(self, scaled: Any) -> Any:
        scaled = -scaled if self.is_to_be_raised else scaled
        return ndtr(2 * scaled) if self.is_share else np.sinh(scaled) * self._unit

    def error_on_scale(self, value: np.ndarray, mcse: np.ndarray) -> np.ndarray:
        return np.where(self.is_share & (mcse == 0), 0.5, super().error_on_scale(value, mcse))

    @property
    def _unit(self) -> float:
        return abs(self.target or 2 * _SMALL_BIAS) / 2


def _density(z: float) -> float:
    return float(np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def aim_at(measure: str, at_least: Any, at_most: Any, budget: Any, *, is_of_category: bool) -> Aim:
    """For any measure. With a budget alone, it must be one that has a better direction of its own."""
    if at_least is not None and at_most is not None:
        raise InputError("Give --at-least or --at-most, not both.")
    is_share = measure in SHARES or (measure == "mean" and is_of_category)
    is_usually_raised = (is_share and measure != "type_i_error") or measure == "precision"
    given = at_most if at_least is None else at_least
    if given is None and (
        budget is None or not (is_usually_raised or measure in (*_FALLING, *_SIGNED, "type_i_error"))
    ):
        raise InputError(f"Give a target for {measure}, with --at-least or --at-most.")
    is_raised = is_usually_raised if given is None else at_least is not None
    if measure == "power" and is_raised:
        return aim_of([Power], {"power": given, "budget": budget})
    base = Bias if measure in _SIGNED else Aim if measure in _FALLING else _AnyMeasure
    if is_raised and base is not _AnyMeasure:
        raise InputError(f"The less {measure} the better: give --at-most.")
    allowed = Annotated[float, Range(above=0, below=1)] if is_share else float if base is _AnyMeasure else Positive
    label = measure_name(measure)
    traits = {
        "measure": measure,
        "column": measure,
        "label": label if label[:2].isupper() else label[0].lower() + label[1:],
    }
    kind = type(measure, (base,), traits | {"article": "", "is_share": is_share, "is_to_be_raised": is_raised})
    target = None if given is None else checked(f"The target for {measure}", given, allowed)
    aim: Aim = kind(target, None if budget is None else checked("--budget", budget, Positive))
    return aim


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
