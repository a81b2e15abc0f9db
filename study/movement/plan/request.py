"""Plan a tracking study: how many animals, for how long, how many fixes, and which tags."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import pandas as pd

from ...errors import InputError, require_known
from ...io.arguments import Positive, Range, checked, parameters_of
from ...io.durations import Duration, seconds_in, worded
from ...io.terminal import terminal
from ...io.wording import counted
from ...planning.aims import Aim
from ...planning.pilot import Pilot
from ...planning.planner import Settings, make_plan, require_affordable
from ...planning.problem import Choices, Problem
from ...planning.ranges import Levels, checked_costs, crossed, ladder, numbers
from ...planning.result import Plan
from ...planning.search import Pace
from ...planning.wording import money
from ..argos import USUAL_SHARES
from ..process import PARAMETERS
from ..simulator import simulate
from .pilot import Fitted, Tracking, pilot_from
from .simulation import movement_study

_TAGS = {"argos": "Argos", "gps": "GPS"}
_FACTORS = parameters_of(simulate)
_SHARED = (*PARAMETERS[1:], "variation", "gps_sd")
_ALLOWED = {
    "gamma1": Annotated[float, Range(above=0, below=1)],
    **{name: _FACTORS[name].annotation for name in _SHARED},
    "psi": Positive,
}
_DEFAULTS = {"gamma1": 0.95, **{name: _FACTORS[name].default for name in _SHARED}, "psi": 1.0}
_FEWEST, _MOST_NUMBERS = 10, 200_000
_USUAL_STEPS, _USUAL_FIXES_A_STEP = (40, 240), (0.5, 1, 2, 4)
_DAYS = (0.25, 0.5, 1, 2, 3, 5, 7, 10, 14, 20, 30, 45, 60, 90, 120, 180, 270, 365, 540, 730)
_FIXES_A_DAY = (0.25, 0.5, 1, 2, 4, 8, 12, 24, 48, 96, 144, 288, 720, 1440)
_ALL_ALIKE = (
    "All animals are taken to share their parameters, which favours few long tracks. If they differ, fit the pilot "
    "with --pooling hierarchical, or state --value variation=0.5 or the like."
)
_SAMPLER = {"chains": 2, "max_sweeps": 1500}
_PACE = Pace(scouts=10, rounds=3, visits=3, replicates=64, work=40_000, unit=4)


def plan_movement(
    pilot: Fitted | None = None,
    *,
    step: Duration | None = None,
    values: Mapping[str, float] | None = None,
    parameter: str | None = None,
    state_rmse: float | None = None,
    rmse: float | None = None,
    bias: float | None = None,
    interval_width: float | None = None,
    budget: float | None = None,
    measure: str | None = None,
    animals: Levels = "2:20",
    days: Levels | None = None,
    fixes_per_day: Levels | None = None,
    tags: Mapping[str, float] | None = None,
    cost_animal: float = 0,
    cost_day: float = 0,
    cost_fix: float = 0,
    thoroughness: float = 1,
    seed: int = 1,
    cluster: str | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Plan:
    """Find the cheapest tracking design that meets a target, or the best within a budget.

    pilot: what `fit_tracks` returned, or the folder that it wrote.
    step: without a pilot, the model's time step, such as "6h".
    values: stated parameters, each of which takes the place of the pilot's or of Jonsen's (2016).
    state_rmse: a target for the behavioural states. Or rmse, bias, interval_width: one for the named `parameter`.
    budget, measure: with a budget alone, which of those to make the best of.
    animals, days, fixes_per_day: the levels to search, as a list, "4,8,16", or a range such as "4:16".
    tags: the price of each type of tag to consider, "argos" and "gps". By default Argos alone.
    cost_animal, cost_day, cost_fix: for each animal besides its tag, each day of one animal's track, and each fix.
    thoroughness, seed, cluster, out: as for `plan_counts`.
    """
    targets = {"rmse": rmse, "interval_width": interval_width, "bias": bias}
    targets = {**targets, "state_rmse": state_rmse} if parameter else {"state_rmse": state_rmse, **targets}
    aim = Aim.of(targets, budget, measure)
    if parameter:
        require_known(parameter, PARAMETERS, "parameter")
    if bool(parameter) == (aim.measure == "state_rmse"):
        raise InputError(
            "Aim either at the --state-rmse, or at the RMSE, bias or interval width of a --parameter: "
            f"{', '.join(PARAMETERS)}."
        )
    prices = {str(name).lower(): price for name, price in (tags or {"argos": 0}).items()}
    for name in prices:
        require_known(name, _TAGS, "tag")
    named = {"--cost-animal": cost_animal, "--cost-day": cost_day, "--cost-fix": cost_fix}
    for name, price in prices.items():
        *costs, prices[name] = checked_costs({**named, f"--tag {name}=PRICE": price})
    settings = Settings(out, overwrite, thoroughness, seed, cluster)
    known, tracking = _known(pilot, step, values or {})
    choices = _choices(animals, days, fixes_per_day, prices, costs, tracking.step)
    require_affordable(choices, aim.budget)
    problem, console = _problem(aim, parameter, known, choices, tracking), terminal(quiet=quiet)
    if pilot is not None:
        console.print(known.in_words())
    return make_plan(problem, settings, console)


def _known(fitted: Fitted | None, step: Duration | None, values: Mapping[str, float]) -> tuple[Pilot, Tracking]:
    for name in values:
        require_known(name, _ALLOWED, "parameter")
    stated = {name: checked(name, value, _ALLOWED[name]) for name, value in values.items()}
    if fitted is not None:
        pilot, tracking = pilot_from(fitted, stated)
        if step is not None and seconds_in(step, "--step") != tracking.step:
            raise InputError(f"The pilot's parameters hold for its step of {worded(tracking.step)}. Leave --step out.")
    elif step is None:
        raise InputError("Give the folder of a `study fit tracks`, or the model's --step and any stated --value.")
    else:
        pilot, tracking = Pilot(stated, {}), Tracking(seconds_in(step, "--step"))
    pilot = replace(pilot, values=_DEFAULTS | pilot.values)
    if (pilot.possible("gamma1") <= pilot.possible("gamma2")).any():
        raise InputError("gamma1, the persistence of the transient state, must be above gamma2. State both of them.")
    return pilot, tracking


def _choices(
    animals: Levels,
    days: Levels | None,
    fixes_per_day: Levels | None,
    prices: Mapping[str, float],
    costs: list[float],
    seconds: int,
) -> Choices:
    step = seconds / 86_400
    days = ":".join(f"{steps * step:.2g}" for steps in _USUAL_STEPS) if days is None else days
    rates = [float(f"{each / step:.3g}") for each in _USUAL_FIXES_A_STEP] if fixes_per_day is None else fixes_per_day
    efforts = crossed(
        animals=numbers("animals", animals, int, Range(at_least=1, at_most=500), ladder(1.25, 500)),
        days=numbers("days", days, float, Range(above=0, at_most=1e5), _DAYS),
        fixes_per_day=numbers("fixes_per_day", rates, float, Range(above=0, at_most=1e6), _FIXES_A_DAY),
        tag=sorted(prices),
    )
    levels = _levels(efforts, seconds)
    if (levels["animals"] * (levels["locations"] + levels["fixes"])).max() > _MOST_NUMBERS:
        raise InputError(f"The largest design has over {_MOST_NUMBERS:,} locations and fixes. Narrow the ranges.")
    efforts = efforts[(levels[["locations", "fixes"]] >= _FEWEST).all(axis=1)].reset_index(drop=True)
    if efforts.empty:
        raise InputError(f"No track would have {_FEWEST} fixes and {_FEWEST} steps of {worded(seconds)}. Raise --days.")
    each = costs[0] + efforts["tag"].map(prices) + efforts["days"] * (costs[1] + efforts["fixes_per_day"] * costs[2])
    options = {"animals": ("--animals", 1), "days": ("--days", 0), "fixes_per_day": ("--fixes-per-day", 0)}
    of_tags = " and ".join(f"{money(price)} for {_TAGS[tag]}" for tag, price in prices.items())
    listed = "Each animal costs {}, each day of its track {}, each fix {}, and its tag {}."
    return Choices.of(
        efforts, efforts["animals"] * each, _in_words, options, listed.format(*map(money, costs), of_tags)
    )


def _levels(efforts: pd.DataFrame, seconds: int) -> pd.DataFrame:
    intervals = {"locations": efforts["days"] * 86_400 / seconds, "fixes": efforts["days"] * efforts["fixes_per_day"]}
    return efforts[["animals", "tag"]].assign(**{name: n.round().astype(int) + 1 for name, n in intervals.items()})


def _problem(aim: Aim, parameter: str | None, pilot: Pilot, choices: Choices, tracking: Tracking) -> Problem:
    seconds, shares = tracking
    pooling, prefix = ("hierarchical", "population_") if pilot.values["variation"] else ("joint", "")
    if prefix and choices.efforts["animals"].min() < 2:
        raise InputError("Variation among animals needs at least 2 --animals.")
    if parameter and not prefix:
        pilot = replace(pilot, notes=[*pilot.notes, _ALL_ALIKE])
    levels = _levels(choices.efforts, seconds)
    of_parameter = dict.fromkeys(("rmse", "bias", "interval_width"), f"{prefix}{parameter}") if parameter else {}
    mix = "the usual" if shares == USUAL_SHARES else "the pilot's"
    return Problem(
        aim,
        parameter or "the behavioural states",
        {"state_rmse": "state_rmse", **of_parameter},
        choices,
        pilot,
        movement_study(pilot.draws, shares, pooling),
        levels,
        {"factors": pilot.values, "sampler": {pooling: _SAMPLER}},
        (levels["animals"] * (levels["locations"] + levels["fixes"])).to_numpy(),
        _PACE,
        f"Animals follow the switching random walk, with a step of {worded(seconds)} and distances in km. Argos fixes "
        f"come at random times, with {mix} mix of classes and errors scaled by psi; GPS fixes are regular. The fix "
        f"rate is of fixes received, and no tag is lost. Each data set gets a {pooling} fit.",
    )


def _in_words(animals: int, days: float, fixes_per_day: float, tag: str) -> str:
    fixes = counted(fixes_per_day, "fix", "fixes")
    return (
        f"{counted(animals, 'animal')} with {_TAGS[tag]} tags, each tracked for {counted(days, 'day')} at {fixes} a day"
    )
