"""Plan a study of behavioural counts: how many individuals, how many repeats, and for how long."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ...analysis.report.display import display
from ...errors import InputError
from ...io.arguments import Positive, Probability, Range, checked
from ...io.durations import Duration, in_words, seconds_in
from ...io.tables import TableSource
from ...io.terminal import terminal
from ...io.wording import counted
from ...mixed.formula import Formula
from ...planning.aims import Aim, option
from ...planning.pilot import Pilot
from ...planning.planner import Settings, make_plan, require_affordable
from ...planning.problem import Choices, Problem
from ...planning.ranges import Levels, checked_costs, crossed, ladder, levels_of, numbers
from ...planning.result import Plan
from ...planning.search import Pace
from ...planning.wording import money
from ..data.posing import pose
from ..fit.request import fit_counts
from ..studies.simulator import ExpectedCv
from .arithmetic import arithmetic
from .pilot import by_moments, individual_of, pilot_from
from .simulation import QUANTITIES, Question, count_study

_FAMILY = "poisson_lognormal"
_MOST_INDIVIDUALS, _MOST_REPEATS, _MOST_EVENTS = 5_000, 48, 1e6
_USUAL_SECONDS = [
    *(1, 2, 5, 10, 20, 30),
    *(60 * minutes for minutes in (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90)),
    *(3600 * hours for hours in (2, 3, 4, 6, 8, 12, 18, 24)),
    *(86_400 * days for days in ladder(1.4, 3650)),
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


def plan_counts(
    pilot: TableSource | None = None,
    formula: str | None = None,
    *,
    exposure: str | None = None,
    exposure_unit: Duration | None = None,
    outcome: str | None = None,
    individual: str | None = None,
    adjust_for: str | Sequence[str] = (),
    rate: float | None = None,
    cv: float | None = None,
    r2: float | None = None,
    repeatability: float | None = None,
    question: Question | None = None,
    covariate: Literal["individual", "observation"] | None = None,
    rmse: float | None = None,
    bias: float | None = None,
    interval_width: float | None = None,
    power: float | None = None,
    budget: float | None = None,
    measure: str | None = None,
    individuals: Levels = "10:500",
    repeats: Levels | None = None,
    length: Levels | None = None,
    cost_individual: float = 0,
    cost_observation: float = 0,
    cost_hour: float = 0,
    engine: Literal["ml", "laplace"] = "ml",
    thoroughness: float = 1,
    seed: int = 1,
    cluster: str | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Plan:
    """Find the cheapest design of counts that meets a target, or the best within a budget.

    pilot, formula, exposure, outcome, individual, adjust_for: pilot data and their model, as for `fit_counts`.
    exposure_unit: how long one unit of the exposure is, such as "1min"; without an exposure, one observation.
    rate (events an hour), cv, r2, repeatability: stated values, each of which takes the place of the pilot's.
    question: "repeatability", or the count as a "response" or a "predictor". By default, as the inputs suggest.
    covariate: whether a response's covariate belongs to the "individual" or to each "observation".
    rmse, bias, interval_width, power: the target. With a budget alone, `measure` names which to make the best of.
    individuals, repeats, length: the levels to search, as a list, "10,20,50", or a range such as "15min:4h".
    engine: fit the simulated data by maximum likelihood or, far more slowly, by their posterior.
    thoroughness: multiplies the replicates.
    cluster: as for `run`.
    out: a folder for plan.csv, report.html and the simulations, from which an interrupted plan resumes.
    """
    aim = Aim.of({"rmse": rmse, "bias": bias, "interval_width": interval_width, "power": power}, budget, measure)
    given = {"rate": rate, "cv": cv, "r2": r2, "repeatability": repeatability}
    stated = {name: checked(option(name), v, _STATED[name]) for name, v in given.items() if v is not None}
    costs = checked_costs(
        {"--cost-individual": cost_individual, "--cost-observation": cost_observation, "--cost-hour": cost_hour}
    )
    engine = checked("--engine", engine, Literal["ml", "laplace"])
    settings = Settings(out, overwrite, thoroughness, seed, cluster)
    if pilot is None:
        if formula or exposure or exposure_unit or outcome or individual or adjust_for:
            raise InputError("A formula, an exposure and an outcome describe pilot data. Give the pilot's file too.")
        parsed = None
    elif not formula or exposure_unit is None:
        raise InputError(
            "Pilot data need a --formula, and an --exposure-unit: how long one unit of the --exposure column is, such "
            "as 1min or 1h, or without such a column how long each observation was."
        )
    else:
        parsed, hours = Formula.parse(formula), seconds_in(exposure_unit, "--exposure-unit") / 3600
    question = _question(question, aim, stated, parsed, outcome)
    if covariate is not None:
        checked("--covariate", covariate, Literal["individual", "observation"])
        if question != "response":
            raise InputError("--covariate applies only where the count is a response.")

    rough, repeatable = stated, "repeatability" in stated
    adjust_for = (adjust_for,) if isinstance(adjust_for, str) else tuple(adjust_for)
    of_outcome: dict[str, Any] = {"individual": individual if outcome else None, "adjust_for": adjust_for}
    if pilot is not None and parsed:
        posed = pose(pilot, parsed, _FAMILY, exposure, Formula.parse(outcome) if outcome else None, **of_outcome)
        individual = individual_of(posed, individual)
        rough, repeatable = by_moments(posed, hours) | stated, repeatable or individual is not None
    choices = count_choices(question, individuals, repeats, length, costs, rough["rate"], repeatable)
    require_affordable(choices, aim.budget)

    console, known, found = terminal(quiet=quiet), Pilot(rough, {}), "individual"
    lengths = choices.efforts["hours"].unique()
    sentence, table = arithmetic(known, lengths)
    console.print(f"{'From the raw counts alone: ' * (pilot is not None)}{sentence}\n{display(table).terminal()}")
    if pilot is not None:
        console.print("Fitting the pilot.")
        fit = fit_counts(
            pilot, str(formula), exposure=exposure, family=_FAMILY, outcome=outcome, seed=seed, **of_outcome
        )
        known, found = pilot_from(fit, question, hours, individual, stated)
        console.print(known.in_words())
    problem = count_problem(question, aim, known, choices, covariate or found, engine)
    return make_plan(replace(problem, arithmetic=arithmetic(known, lengths)), settings, console)


def _question(
    asked: str | None,
    aim: Aim,
    stated: Mapping[str, float],
    formula: Formula | None,
    outcome: str | None,
) -> Question:
    """What the study is to estimate, checked against everything that it needs."""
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
    if question == "repeatability" and aim.measure == "power":
        raise InputError("No interval for a repeatability can exclude 0, so it has no power. Use --interval-width.")
    if aim.measure == "power" and stated.get("r2") == 0:
        raise InputError("With an --r2 of 0 there is no effect to detect. State the smallest R² that would matter.")
    if question == "predictor" and stated.get("repeatability") == 0:
        raise InputError("With a --repeatability of 0, individuals have no rate of their own to predict an outcome.")
    return question


def count_choices(
    question: Question,
    individuals: Levels,
    repeats: Levels | None,
    length: Levels | None,
    costs: Sequence[float],
    rate: float,
    repeatable: bool,
) -> Choices:
    """`rate` sets the usual lengths."""
    fewest = 2 if question == "repeatability" else 1
    animals = numbers("individuals", individuals, int, Range(at_least=5, at_most=_MOST_INDIVIDUALS), ladder(1.06, 1e4))
    repeats = (f"{fewest}:6" if repeatable or fewest > 1 else 1) if repeats is None else repeats
    visits = numbers("repeats", repeats, int, Range(at_least=fewest, at_most=_MOST_REPEATS), ladder(1.2, 100))
    if visits[-1] > 1 and not repeatable:
        raise InputError("Repeats need a repeatability: state --repeatability, or give a pilot with repeated counts.")
    if length is None:
        nearest = np.abs(np.log(np.outer(_USUAL_SECONDS, rate / 3600 / _USUAL_EVENTS))).argmin(0)
        length = ":".join(f"{_USUAL_SECONDS[index]}s" for index in nearest)
    seconds = levels_of("length", length, lambda level: seconds_in(level, "--length"), _USUAL_SECONDS)
    if rate * seconds[-1] / 3600 > _MOST_EVENTS:
        raise InputError(
            f"The longest observation would hold over {_MOST_EVENTS:,.0f} events. Is the rate by the hour?"
        )
    efforts = crossed(individuals=animals, repeats=visits, hours=[float(f"{each / 3600:.12g}") for each in seconds])
    cost = efforts["individuals"] * (costs[0] + efforts["repeats"] * (costs[1] + efforts["hours"] * costs[2]))
    options = {"individuals": ("--individuals", 5), "repeats": ("--repeats", fewest), "hours": ("--length", 0)}
    prices = "Each individual costs {}, each observation {}, and each hour of watching {}.".format(*map(money, costs))
    return Choices.of(efforts, cost, _in_words, options, prices)


def count_problem(question: Question, aim: Aim, pilot: Pilot, choices: Choices, covariate: str, engine: str) -> Problem:
    efforts, quantity = choices.efforts, QUANTITIES[question][0]
    slots = {
        "individual_slots": _padded(efforts["individuals"], 64, 3),
        "repeat_slots": np.where(efforts["repeats"] == 1, 1, _padded(efforts["repeats"], 3, 2)),
    }
    quantities = dict.fromkeys(("rmse", "bias", "interval_width"), quantity)
    varies = f" The covariate is normal, with one value for each {covariate}." if question == "response" else ""
    tested = f" Power is that of {_TESTS[question]}." if question in _TESTS else ""
    sizes = slots["individual_slots"] * slots["repeat_slots"]
    return Problem(
        aim,
        _EFFECTS[question] if aim.measure == "power" else _SUBJECTS[question],
        quantities | ({"power": "effect"} if question in _EFFECTS else {}),
        choices,
        pilot,
        count_study(question, pilot.draws, engine),
        efforts.astype(float).assign(**slots),
        {"factors": {"r2": 0.0, "repeatability": 1.0, "covariate": covariate, **pilot.values}},
        sizes * (_SLOWER_WITH_OUTCOME if question == "predictor" else 1),
        _PACES[engine],
        "Events are a Poisson process whose rate is lognormal, with a CV that does not depend on the length of an "
        f"observation. Every individual is watched equally often, and none is lost.{varies} Each data set is fitted "
        f"with a Poisson lognormal mixed model, by {'maximum likelihood' if engine == 'ml' else 'its posterior'}."
        + tested,
    )


def _padded(counts: pd.Series, least: int, ratio: int) -> np.ndarray:
    sizes = least * ratio ** np.arange(10)
    return sizes[np.searchsorted(sizes, counts)]


def _in_words(individuals: float, repeats: float, hours: float) -> str:
    times = {1: "once", 2: "twice"}.get(int(repeats), f"{repeats:.0f} times")
    return f"{counted(individuals, 'individual')}, each watched {times} for {in_words(hours)}"
