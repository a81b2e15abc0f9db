"""Plan a study of behavioural counts: how many individuals, how many repeats, and for how long."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ...analysis.measures.rules import Rules
from ...analysis.report.display import display
from ...definition import Asked
from ...errors import InputError
from ...io.arguments import Positive, Probability, Range, checked
from ...io.durations import SECONDS, Duration, in_words, seconds_in
from ...io.output import terminal
from ...io.tables import TableSource
from ...io.wording import counted, money, option
from ...mixed.formula import Formula
from ...planning.aims import Aim, Bias, IntervalWidth, Power, Rmse, aim_of
from ...planning.options import (
    EffortLevels,
    Running,
    crossed,
    ladder,
    levels_of,
    numbers,
    record,
    require_costs,
    require_options,
)
from ...planning.planner import Plan, make_plan
from ...planning.problem import Choices, Pilot, Problem
from ...planning.search import Pace
from ..data.posing import pose
from ..fit.request import fit_counts
from ..studies.simulator import ExpectedCv
from .pilot import arithmetic, by_moments, individual_of, pilot_from
from .simulation import QUANTITIES, Question, count_study

_AIMS = (Rmse, Bias, IntervalWidth, Power)
_FAMILY = "poisson_lognormal"
_FEWEST_INDIVIDUALS, _MOST_INDIVIDUALS = 5, 5_000
_MOST_REPEATS, _MOST_EVENTS = 48, 1e6
_HOUR = SECONDS["h"]
_USUAL_SECONDS = [
    *(1, 2, 5, 10, 20, 30),
    *(60 * minutes for minutes in (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90)),
    *(_HOUR * hours for hours in (2, 3, 4, 6, 8, 12, 18, 24)),
    *(SECONDS["d"] * days for days in ladder(1.4, 3650)),
]
_USUAL_EVENTS = np.array([1, 60])
_STATED = {"rate": Positive, "cv": ExpectedCv, "r2": Probability, "repeatability": Probability}
_SUBJECTS = {
    "repeatability": "repeatability (expected scale)",
    "response": "the covariate's R² (latent scale)",
    "predictor": "the R² of the outcome on the true rate",
}
_EFFECTS = {"response": "the covariate's effect on the rate", "predictor": "the rate's effect on the outcome"}
_TESTS = {
    "response": "the slope's 95% interval excluding 0",
    "predictor": "a t test at 5% in the regression of the outcome on the count",
}
_SLOWER_WITH_OUTCOME = 2
_PACES = {
    "ml": Pace(scouts=20, rounds=4, visits=5, replicates=512, work=400_000, unit=64),
    "laplace": Pace(scouts=16, rounds=4, visits=4, replicates=256, work=100_000, unit=32),
}


@dataclass(frozen=True)
class PilotOptions:
    """How to read and fit pilot data, besides their formula."""

    exposure: str | None = None
    exposure_unit: Duration | None = None
    outcome: str | None = None
    individual: str | None = None
    adjust_for: str | Sequence[str] = ()


@dataclass(frozen=True)
class CountScenario:
    """What to plan for, where that is not left to a pilot."""

    rate: float | None = None
    cv: float | None = None
    r2: float | None = None
    repeatability: float | None = None
    question: Question | None = None
    covariate: Literal["individual", "observation"] | None = None
    engine: Literal["ml", "laplace"] = "ml"

    def stated(self) -> dict[str, float]:
        given = {name: getattr(self, name) for name in _STATED}
        return {name: checked(option(name), value, _STATED[name]) for name, value in given.items() if value is not None}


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


def plan_counts(pilot: TableSource | None = None, formula: str | None = None, **options: Any) -> Plan:
    """Find the cheapest design of counts that meets a target, or the best within a budget.

    pilot, formula, exposure, outcome, individual, adjust_for: pilot data and their model, as for `fit_counts`.
    exposure_unit: how long one unit of the exposure is, such as "1min"; without an exposure, one observation.
    rate (events an hour), cv, r2, repeatability: stated values, each of which takes the place of the pilot's.
    question: "repeatability", or the count as a "response" or a "predictor". By default, as the inputs suggest.
    covariate: whether a response's covariate belongs to the "individual" or to each "observation".
    rmse, bias, interval_width, power: the target.
    budget, measure: the most to spend, and with a budget alone, which of those to make the best of.
    individuals, repeats, length: the levels to search, as a list, "10,20,50", or a range such as "15min:4h".
    cost_individual, cost_observation, cost_hour: their prices, in any one unit.
    engine: fit the simulated data by maximum likelihood ("ml") or, far more slowly, by their posterior ("laplace").
    thoroughness: multiplies the replicates.
    seed, cluster, quiet: as for `run`.
    out: a folder for plan.csv, report.html and the simulations, from which an interrupted plan resumes.
    overwrite: replace a plan in that folder, and reuse its simulations.
    """
    require_options(options, _AIMS, PilotOptions, CountScenario, CountEfforts, Running)
    aim, model, scenario = aim_of(_AIMS, options), record(PilotOptions, options), record(CountScenario, options)
    stated, efforts = scenario.stated(), record(CountEfforts, options)
    engine, running = checked("--engine", scenario.engine, Literal["ml", "laplace"]), record(Running, options)
    if pilot is None:
        if formula or any(vars(model).values()):
            raise InputError("A formula, an exposure and an outcome describe pilot data. Give the pilot's file too.")
        parsed = None
    elif not formula or model.exposure_unit is None:
        raise InputError(
            "Pilot data need a --formula, and an --exposure-unit: how long one unit of the --exposure column is, such "
            "as 1min or 1h, or without such a column how long each observation was."
        )
    else:
        parsed, hours = Formula.parse(formula), seconds_in(model.exposure_unit, "--exposure-unit") / _HOUR
    question = _question(scenario, aim, parsed, model.outcome)

    rough, repeatable = stated, "repeatability" in stated
    of_outcome: dict[str, Any] = {"outcome": model.outcome, "adjust_for": model.adjust_for}
    of_outcome["individual"] = model.individual if model.outcome else None
    if pilot is not None and parsed:
        posed = pose(pilot, parsed, _FAMILY, model.exposure, **of_outcome)
        individual = individual_of(posed, model.individual)
        rough, repeatable = by_moments(posed, hours) | stated, repeatable or individual is not None
    choices = count_choices(question, efforts, rough["rate"], repeatable)
    choices.require_affordable(aim.budget)

    console, known, found = terminal(quiet=running.quiet), Pilot(rough, {}), "individual"
    lengths = choices.efforts["hours"].unique()
    aside, source = arithmetic(known, lengths), "" if pilot is None else "From the raw counts alone: "
    console.print(f"{source}{aside.text}\n{display(aside.table).terminal()}")
    if pilot is not None and formula:
        console.print("Fitting the pilot.")
        fit = fit_counts(pilot, formula, exposure=model.exposure, family=_FAMILY, seed=running.seed, **of_outcome)
        known, found = pilot_from(fit, question, hours, individual, stated)
        console.print(known.in_words())
    problem = count_problem(question, aim, known, choices, scenario.covariate or found, engine)
    return make_plan(replace(problem, aside=arithmetic(known, lengths)), running, console)


def _question(scenario: CountScenario, aim: Aim, formula: Formula | None, outcome: str | None) -> Question:
    """What the study is to estimate, checked against everything that it needs."""
    asked, stated = scenario.question, scenario.stated()
    has_r2 = "r2" in stated or bool(formula and formula.covariates)
    usual = "predictor" if outcome else "response" if has_r2 else "repeatability"
    question: Question = checked("--question", asked or usual, Question)
    if formula is None:
        needed = ["rate", "cv", "repeatability" if question == "repeatability" else "r2"]
        if missing := [option(name) for name in needed if name not in stated]:
            either = "" if asked or missing[-1] != "--repeatability" else " or --r2"
            raise InputError(f"Without pilot data, state {' and '.join(missing)}{either}.")
    elif outcome and question != "predictor":
        raise InputError(f"--outcome makes the count a predictor, which contradicts --question {question}.")
    elif "r2" not in stated and question != "repeatability" and not (outcome if question == "predictor" else has_r2):
        raise InputError("The pilot's formula gives no R² to plan for. Add the covariate or --outcome, or state --r2.")
    if (aim.target or 0) >= 1:
        raise InputError(
            f"Any design meets {option(aim.measure)} {aim.target:g}: an R² or a repeatability runs from 0 to 1."
        )
    if question == "repeatability" and "r2" in stated:
        raise InputError("--r2 plays no part in a plan for repeatability. Leave it out, or change the --question.")
    if question == "repeatability" and isinstance(aim, Power):
        raise InputError("No interval for a repeatability can exclude 0, so it has no power. Use --interval-width.")
    if isinstance(aim, Power) and stated.get("r2") == 0:
        raise InputError("With an --r2 of 0 there is no effect to detect. State the smallest R² that would matter.")
    if question == "predictor" and stated.get("repeatability") == 0:
        raise InputError("With a --repeatability of 0, individuals have no rate of their own to predict an outcome.")
    if scenario.covariate is not None:
        checked("--covariate", scenario.covariate, Literal["individual", "observation"])
        if question != "response":
            raise InputError("--covariate applies only where the count is a response.")
    return question


def count_choices(question: Question, given: CountEfforts, rate: float, repeatable: bool) -> Choices:
    """`rate` sets the usual lengths."""
    fewest, repeats, length = 2 if question == "repeatability" else 1, given.repeats, given.length
    bounds = Range(at_least=_FEWEST_INDIVIDUALS, at_most=_MOST_INDIVIDUALS)
    sizes = numbers("individuals", given.individuals, int, bounds, ladder(1.06, 1e4))
    if repeats is None:
        repeats = f"{fewest}:6" if repeatable or fewest > 1 else 1
    visits = numbers("repeats", repeats, int, Range(at_least=fewest, at_most=_MOST_REPEATS), ladder(1.2, 100))
    if visits[-1] > 1 and not repeatable:
        raise InputError("Repeats need a repeatability: state --repeatability, or give a pilot with repeated counts.")
    if length is None:
        nearest = np.abs(np.log(np.outer(_USUAL_SECONDS, rate / _HOUR / _USUAL_EVENTS))).argmin(0)
        length = ":".join(f"{_USUAL_SECONDS[index]}s" for index in nearest)
    seconds = levels_of("length", length, lambda level: seconds_in(level, "--length"), _USUAL_SECONDS)
    if rate * seconds[-1] / _HOUR > _MOST_EVENTS:
        raise InputError(
            f"The longest observation would hold over {_MOST_EVENTS:,.0f} events. Is the rate by the hour?"
        )
    efforts = crossed(individuals=sizes, repeats=visits, hours=[float(f"{each / _HOUR:.12g}") for each in seconds])
    each = given.cost_individual + efforts["repeats"] * (given.cost_observation + efforts["hours"] * given.cost_hour)
    prices = (
        f"Each individual costs {money(given.cost_individual)}, each observation {money(given.cost_observation)}, "
        f"and each hour of watching {money(given.cost_hour)}."
    )
    options = {
        "individuals": ("--individuals", _FEWEST_INDIVIDUALS),
        "repeats": ("--repeats", fewest),
        "hours": ("--length", 0),
    }
    return Choices(efforts, efforts["individuals"] * each, _in_words, options, prices, digits={"hours": 3})


def count_problem(question: Question, aim: Aim, pilot: Pilot, choices: Choices, covariate: str, engine: str) -> Problem:
    efforts, quantity = choices.efforts, QUANTITIES[question][0]
    slots = {
        "individual_slots": _padded(efforts["individuals"], least=64, ratio=3),
        "repeat_slots": np.where(efforts["repeats"] == 1, 1, _padded(efforts["repeats"], least=3, ratio=2)),
    }
    quantities: dict[type[Aim], str] = dict.fromkeys((Rmse, Bias, IntervalWidth), quantity)
    if question in _EFFECTS:
        quantities[Power] = "effect"
    varies = f" The covariate is normal, with one value for each {covariate}." if question == "response" else ""
    tested = f" Power is that of {_TESTS[question]}." if question in _TESTS else ""
    sizes = slots["individual_slots"] * slots["repeat_slots"]
    return Problem(
        aim=aim,
        subject=_EFFECTS[question] if isinstance(aim, Power) else _SUBJECTS[question],
        quantities=quantities,
        choices=choices,
        pilot=pilot,
        study=count_study(question, pilot.draws, engine),
        levels=efforts.astype(float).assign(**slots),
        settings={"factors": {"r2": 0.0, "repeatability": 1.0, "covariate": covariate, **pilot.values}},
        sizes=sizes * (_SLOWER_WITH_OUTCOME if question == "predictor" else 1),
        pace=_PACES[engine],
        under_null=[{"has_effect": 0.0}] * isinstance(aim, Power),
        rules=Rules(asked=Asked(nulls={"effect": 0})),
        assumptions="Events are a Poisson process whose rate is lognormal, with a CV that does not depend on the "
        f"length of an observation. Every individual is watched equally often, and none is lost.{varies} Each data "
        "set is fitted with a Poisson lognormal mixed model, by "
        f"{'maximum likelihood' if engine == 'ml' else 'its posterior'}.{tested}",
    )


def _padded(counts: pd.Series, least: int, ratio: int) -> np.ndarray:
    sizes = least * ratio ** np.arange(10)
    return sizes[np.searchsorted(sizes, counts)]


def _in_words(individuals: float, repeats: float, hours: float) -> str:
    times = {1: "once", 2: "twice"}.get(int(repeats), f"{repeats:.0f} times")
    return f"{counted(individuals, 'individual')}, each watched {times} for {in_words(hours)}"
