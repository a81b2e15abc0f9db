"""Plan a tracking study: how many animals, for how long, how many fixes, and which tags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import pandas as pd

from ...errors import InputError, require_known
from ...io.arguments import Positive, Range, checked, checked_each
from ...io.durations import SECONDS, Duration, seconds_in, worded
from ...io.output import terminal
from ...io.wording import counted, money
from ...planning.aims import Aim, Bias, IntervalWidth, Rmse, aim_of
from ...planning.options import EffortLevels, Running, crossed, ladder, numbers, record, require_costs, require_options
from ...planning.planner import Plan, make_plan
from ...planning.problem import Choices, Pilot, Problem
from ...planning.search import Pace
from ...runner.driver import off_the_gpus
from ..argos import USUAL_SHARES
from ..model import Pooling
from ..process import Walk
from ..studies.roaming import Memory, usual_values
from .pilot import Fitted, Tracking, pilot_from
from .simulation import movement_study

_TAGS = {"argos": "Argos", "gps": "GPS"}
_MOST_TERMS = 9
_OTHERS = {"variation": 0.0, "psi": 1.0, "gps_sd": 0.05}
_USUAL_MEMORY = 0.8
_ALLOWED: dict[str, Any] = {
    **dict.fromkeys(Walk(3, roaming=True, terms=_MOST_TERMS).names, Annotated[float, Range(at_least=-10, at_most=10)]),
    **dict.fromkeys(("theta1", "theta2", "theta3"), Annotated[float, Range(at_least=-1.5, at_most=1.5)]),
    **dict.fromkeys(("sigma_x", "sigma_y", "wander", "psi", "gps_sd"), Positive),
    **{f"memory_{term + 1}": Memory for term in range(_MOST_TERMS)},
    "variation": Annotated[float, Range(at_least=0, at_most=5)],
}
_FEWEST, _MOST_NUMBERS = 10, 200_000
_USUAL_STEPS, _USUAL_FIXES_A_STEP = (40, 240), (0.5, 1, 2, 4)
_DAYS = (0.25, 0.5, 1, 2, 3, 5, 7, 10, 14, 20, 30, 45, 60, 90, 120, 180, 270, 365, 540, 730)
_FIXES_A_DAY = (0.25, 0.5, 1, 2, 4, 8, 12, 24, 48, 96, 144, 288, 720, 1440)
_ALL_ALIKE = (
    "All animals are taken to share their parameters, which favours few long tracks. If they differ, fit the pilot "
    "with --pooling hierarchical, or state --value variation=0.5 or the like."
)
_PACE = Pace(scouts=10, rounds=3, visits=3, replicates=64, work=40_000, unit=4)


class StateRmse(Aim):
    """The mean of a score that the study gives each data set."""

    measure, label = "state_rmse", "state RMSE"
    column = term = "mean"
    noisiness, allowed = 0.25, Annotated[float, Range(above=0, below=0.5)]


@dataclass(frozen=True)
class TrackEfforts:
    """The levels to search among, and their prices."""

    animals: EffortLevels = "2:20"
    days: EffortLevels | None = None
    fixes_per_day: EffortLevels | None = None
    tags: Mapping[str, float] | None = None
    cost_animal: float = 0
    cost_day: float = 0
    cost_fix: float = 0

    def __post_init__(self) -> None:
        for name, price in self.tag_prices.items():
            require_known(name, _TAGS, "tag")
            require_costs(self, {f"--tag {name}=PRICE": price})

    @property
    def tag_prices(self) -> dict[str, float]:
        return {str(name).lower(): price for name, price in (self.tags or {"argos": 0}).items()}


@off_the_gpus()
def plan_movement(
    pilot: Fitted | None = None,
    *,
    step: Duration | None = None,
    values: Mapping[str, float] | None = None,
    states: int | None = None,
    parameter: str | None = None,
    **options: Any,
) -> Plan:
    """Find the cheapest tracking design that meets a target, or the best within a budget.

    pilot: what `fit_tracks` returned, or the folder that it wrote.
    step: without a pilot, the model's time step, such as "6h".
    values: stated parameters, each of which takes the place of the pilot's or of Jonsen's (2016).
    states: without a pilot, 2 or 3.
    state_rmse: a target for the behavioural states. Or rmse, bias, interval_width: one for the named `parameter`.
    budget, measure: with a budget alone, which of those to make the best of.
    animals, days, fixes_per_day: the levels to search, as a list, "4,8,16", or a range such as "4:16".
    tags: the price of each type of tag to consider, "argos" and "gps". By default Argos alone.
    cost_animal, cost_day, cost_fix: for each animal besides its tag, each day of one animal's track, and each fix.
    thoroughness, seed, cluster, out, overwrite, quiet: as for `plan_counts`.
    """
    aims = (Rmse, IntervalWidth, Bias, StateRmse) if parameter else (StateRmse, Rmse, IntervalWidth, Bias)
    require_options(options, aims, TrackEfforts, Running)
    aim = aim_of(aims, options)
    known, tracking, walk = _known(pilot, step, states, values or {})
    if parameter and parameter not in walk.names and tracking.terms:
        raise InputError(
            f"Unknown parameter '{parameter}'. Choose from: {', '.join(walk.names)}. {_of_terms(tracking)}"
        )
    if parameter:
        require_known(parameter, walk.names, "parameter")
    if bool(parameter) == isinstance(aim, StateRmse):
        raise InputError(
            "Aim either at the --state-rmse, or at the RMSE, bias or interval width of a --parameter: "
            f"{', '.join(walk.names)}."
        )
    efforts, running = record(TrackEfforts, options), record(Running, options)
    choices = _choices(efforts, tracking.step)
    choices.require_affordable(aim.budget)
    problem, console = _problem(aim, parameter, known, choices, tracking, walk), terminal(quiet=running.quiet)
    if pilot is not None:
        console.print(known.in_words())
    return make_plan(problem, running, console)


def _known(
    fitted: Fitted | None, step: Duration | None, states: int | None, values: Mapping[str, float]
) -> tuple[Pilot, Tracking, Walk]:
    stated = checked_each(values, _ALLOWED, "parameter")
    if fitted is not None:
        pilot, tracking = pilot_from(fitted, stated)
        if step is not None and seconds_in(step, "--step") != tracking.step:
            raise InputError(f"The pilot's parameters hold for its step of {worded(tracking.step)}. Leave --step out.")
        if states not in (None, tracking.states):
            raise InputError(f"The pilot has {tracking.states} states. Leave --states out, or fit the pilot again.")
    elif step is None:
        raise InputError("Give the folder of a `study fit tracks`, or the model's --step and any stated --value.")
    else:
        states = checked("states", 2 if states is None else states, Literal[2, 3])
        pilot, tracking = Pilot(stated, {}), Tracking(seconds_in(step, "--step"), states=states)
    numbered = (int(name.rpartition("_")[2]) for name in pilot.values if name.startswith(("slope", "memory")))
    walk = Walk(tracking.states, roaming=True, terms=max(numbered, default=0))
    defaults = usual_values(walk) | _OTHERS | {f"memory_{term + 1}": _USUAL_MEMORY for term in range(walk.terms)}
    for name in stated:
        require_known(name, defaults, f"parameter of {walk.states} states")
    pilot = replace(pilot, values=defaults | pilot.values)
    walk.require_within_bounds({name: pilot.possible(name) for name in walk.names})
    return pilot, tracking, walk


def _choices(given: TrackEfforts, seconds: int) -> Choices:
    days, fixes_per_day, prices = given.days, given.fixes_per_day, given.tag_prices
    step = seconds / SECONDS["d"]
    days = ":".join(f"{steps * step:.2g}" for steps in _USUAL_STEPS) if days is None else days
    rates = [float(f"{each / step:.3g}") for each in _USUAL_FIXES_A_STEP] if fixes_per_day is None else fixes_per_day
    efforts = crossed(
        animals=numbers("animals", given.animals, int, Range(at_least=1, at_most=500), ladder(1.25, 500)),
        days=numbers("days", days, float, Range(above=0, at_most=1e5), _DAYS),
        fixes_per_day=numbers("fixes_per_day", rates, float, Range(above=0, at_most=1e6), _FIXES_A_DAY),
        tag=sorted(prices),
    )
    levels = _levels(efforts, seconds)
    if _sizes(levels).max() > _MOST_NUMBERS:
        raise InputError(f"The largest design has over {_MOST_NUMBERS:,} locations and fixes. Narrow the ranges.")
    efforts = efforts[(levels[["locations", "fixes"]] >= _FEWEST).all(axis=1)].reset_index(drop=True)
    if efforts.empty:
        raise InputError(f"No track would have {_FEWEST} fixes and {_FEWEST} steps of {worded(seconds)}. Raise --days.")
    tracking = efforts["days"] * (given.cost_day + efforts["fixes_per_day"] * given.cost_fix)
    each = given.cost_animal + efforts["tag"].map(prices) + tracking
    options = {"animals": ("--animals", 1), "days": ("--days", 0), "fixes_per_day": ("--fixes-per-day", 0)}
    of_tags = " and ".join(f"{money(price)} for {_TAGS[tag]}" for tag, price in prices.items())
    listed = (
        f"Each animal costs {money(given.cost_animal)}, each day of its track {money(given.cost_day)}, "
        f"each fix {money(given.cost_fix)}, and its tag {of_tags}."
    )
    return Choices(efforts, efforts["animals"] * each, _in_words, options, listed)


def _sizes(levels: pd.DataFrame) -> pd.Series:
    return levels["animals"] * (levels["locations"] + levels["fixes"])


def _levels(efforts: pd.DataFrame, seconds: int) -> pd.DataFrame:
    intervals = {
        "locations": efforts["days"] * SECONDS["d"] / seconds,
        "fixes": efforts["days"] * efforts["fixes_per_day"],
    }
    return efforts[["animals", "tag"]].assign(**{name: n.round().astype(int) + 1 for name, n in intervals.items()})


def _problem(
    aim: Aim, parameter: str | None, pilot: Pilot, choices: Choices, tracking: Tracking, walk: Walk
) -> Problem:
    seconds, shares = tracking.step, tracking.shares
    pooling: Pooling = "hierarchical" if pilot.values["variation"] else "joint"
    prefix = "population_" * (pooling == "hierarchical")
    if prefix and choices.efforts["animals"].min() < 2:
        raise InputError("Variation among animals needs at least 2 --animals.")
    if parameter and not prefix:
        pilot = replace(pilot, notes=[*pilot.notes, _ALL_ALIKE])
    if tracking.terms:
        pilot = replace(pilot, notes=[*pilot.notes, f"{_of_terms(tracking)} The terms are simulated as unrelated."])
    levels = _levels(choices.efforts, seconds)
    of_parameter = dict.fromkeys((Rmse, Bias, IntervalWidth), f"{prefix}{parameter}") if parameter else {}
    mix = "the usual" if shares == USUAL_SHARES else "the pilot's"
    return Problem(
        aim=aim,
        subject=parameter or "the behavioural states",
        quantities={StateRmse: "state_rmse", **of_parameter},
        choices=choices,
        pilot=pilot,
        study=movement_study(pilot, walk, shares, pooling),
        levels=levels,
        settings={},
        sizes=_sizes(levels).to_numpy(),
        pace=_PACE,
        assumptions=f"Animals follow the model of real fits, with {walk.states} states. "
        f"Its step is {worded(seconds)}, and distances are in km. "
        f"Argos fixes come at random times, with {mix} mix of classes and errors scaled by psi; GPS fixes are regular. "
        f"The fix rate is of fixes received, and no tag is lost. Each data set gets a {pooling} fit.",
    )


def _of_terms(tracking: Tracking) -> str:
    listing = ", ".join(f"{number} is {term}" for number, term in enumerate(tracking.terms, 1))
    return f"slope12_1 is the effect of one SD of term 1 on the switch from state 1 to 2, where term {listing}."


def _in_words(animals: int, days: float, fixes_per_day: float, tag: str) -> str:
    fixes = counted(fixes_per_day, "fix", "fixes")
    return (
        f"{counted(animals, 'animal')} with {_TAGS[tag]} tags, each tracked for {counted(days, 'day')} at {fixes} a day"
    )
