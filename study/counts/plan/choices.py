"""The designs that a plan of counts chooses among, and their prices."""

from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from ...io.arguments import Range
from ...io.durations import SECONDS, in_words, seconds_in
from ...io.wording import counted, money
from ...planning.options import EffortLevels, crossed, ladder, levels_of, numbers, require_costs
from ...planning.problem import Choices
from .population import Question

_FEWEST_INDIVIDUALS, _MOST_INDIVIDUALS = 5, 5_000
_USUAL_REPEATS, _MOST_REPEATS, _MOST_EVENTS = 6, 200, 1e6
_HOUR = SECONDS["h"]
_USUAL_SECONDS = [
    *(1, 2, 5, 10, 20, 30),
    *(60 * minutes for minutes in (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90)),
    *(_HOUR * hours for hours in (2, 3, 4, 6, 8, 12, 18, 24)),
    *(SECONDS["d"] * days for days in ladder(1.4, 3650)),
]
_USUAL_EVENTS = np.array([1, 60])


@dataclass(frozen=True)
class CountEfforts:
    """The levels to search among, and their prices."""

    individuals: EffortLevels = "10:500"
    repeats: EffortLevels | None = None
    length: EffortLevels | None = None
    cost_individual: float = 0
    cost_observation: float = 0
    cost_hour: float = 0

    def __post_init__(self) -> None:
        require_costs(self, {})


def count_choices(question: Question, given: CountEfforts, rate: float | None, usual_repeats: float | None) -> Choices:
    """`rate` sets the usual lengths, and is None if length is no effort. Repeats need `usual_repeats`."""
    fewest, repeats = 2 if question == "repeatability" else 1, given.repeats
    bounds = Range(at_least=_FEWEST_INDIVIDUALS, at_most=_MOST_INDIVIDUALS)
    sizes = numbers("individuals", given.individuals, int, bounds, ladder(1.06, 1e4))
    if repeats is None:
        most = np.clip(round(usual_repeats or 0), _USUAL_REPEATS, _MOST_REPEATS)
        repeats = f"{fewest}:{most}" if usual_repeats or fewest > 1 else 1
    visits = numbers("repeats", repeats, int, Range(at_least=fewest, at_most=_MOST_REPEATS), ladder(1.2, _MOST_REPEATS))
    if visits[-1] > 1 and not usual_repeats:
        raise InputError("Repeats need a repeatability: state --repeatability, or give a pilot with repeated counts.")
    if rate is None and (given.length or given.cost_hour):
        raise InputError(
            "--length and --cost-hour need counts or amounts, and an --exposure-unit: how long one unit of the pilot's "
            "exposure is, such as 1min or 1h, or without an exposure how long each observation was."
        )
    efforts = crossed(individuals=sizes, repeats=visits, **{"hours": _lengths(given.length, rate)} if rate else {})
    each = given.cost_individual + efforts["repeats"] * (
        given.cost_observation + efforts.get("hours", 0) * given.cost_hour
    )
    prices = f"Each individual costs {money(given.cost_individual)}, each observation {money(given.cost_observation)}"
    prices += f", and each hour of watching {money(given.cost_hour)}." if rate else "."
    options = {"individuals": ("--individuals", _FEWEST_INDIVIDUALS), "repeats": ("--repeats", fewest)}
    options |= {"hours": ("--length", 0)} if rate else {}
    return Choices(efforts, efforts["individuals"] * each, _in_words, options, prices, {"hours": 3} if rate else {})


def _lengths(length: EffortLevels | None, rate: float) -> list[float]:
    """In hours."""
    if length is None:
        nearest = np.abs(np.log(np.outer(_USUAL_SECONDS, rate / _HOUR / _USUAL_EVENTS))).argmin(0)
        length = ":".join(f"{_USUAL_SECONDS[index]}s" for index in nearest)
    seconds = levels_of("length", length, lambda level: seconds_in(level, "--length"), _USUAL_SECONDS)
    if rate * seconds[-1] / _HOUR > _MOST_EVENTS:
        raise InputError(
            f"The longest observation would hold over {_MOST_EVENTS:,.0f} events. Is the rate by the hour?"
        )
    return [float(f"{each / _HOUR:.12g}") for each in seconds]


def _in_words(individuals: float, repeats: float, hours: float | None = None) -> str:
    times = {1: "once", 2: "twice"}.get(int(repeats), f"{repeats:.0f} times")
    each = f"watched {times} for {in_words(hours)}" if hours else f"observed {times}"
    return f"{counted(individuals, 'individual')}, each {each}"
