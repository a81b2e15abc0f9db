"""Plan a study of behavioural counts: how many individuals, how many repeats, and for how long."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from rich.console import Console

from ...analysis.report.display import display
from ...engines.computing import computing
from ...errors import InputError
from ...io.arguments import Range, checked
from ...io.durations import SECONDS, Duration, seconds_in
from ...io.output import terminal, write_csv
from ...io.tables import TableSource
from ...io.wording import option
from ...mixed.priors import Priors
from ...planning.aims import Bias, IntervalWidth, Power, Rmse, aim_of
from ...planning.options import Running, record, require_options
from ...planning.planner import Plan, make_plan
from ...planning.problem import Pilot
from ...runner.driver import off_the_gpus
from ..data.posing import CountData, Request, pose, read
from ..fit.record import Record
from ..fit.request import fit_posed
from ..fit.result import CountFindings
from .choices import CountEfforts, count_choices
from .pilot import arithmetic, by_moments, individual_of, population_from
from .population import CountPopulation
from .problem import count_problem
from .question import CountScenario, question_of
from .resampling import Resampler
from .structure import Structure

_AIMS = (Rmse, Bias, IntervalWidth, Power)
_OF_THE_MODEL = [field.name for field in fields(Request) if field.name not in ("individual", "refractory")]
_MOST_LEVELS = 10_000


@dataclass(frozen=True)
class PilotOptions:
    """What a plan needs to know of a pilot besides its model, and how the study differs from it."""

    exposure_unit: Duration | None = None
    individual: str | None = None
    each: Mapping[str, float] | None = None
    sharing: Mapping[str, float] | None = None
    levels: Mapping[str, int] | None = None

    def changes(self) -> list[dict[str, Any]]:
        """To the pilot's structure."""
        found = []
        for name, kind in {"each": float, "sharing": float, "levels": int}.items():
            if not isinstance(given := getattr(self, name) or {}, Mapping):
                raise InputError(f"{name} is a dict from a grouping factor to a number.")
            allowed = Annotated[kind, Range(at_least=1, at_most=_MOST_LEVELS)]  # type: ignore[valid-type]
            found.append({group: checked(f"{option(name)} {group}", value, allowed) for group, value in given.items()})
        return found


@off_the_gpus()
def plan_counts(pilot: TableSource | CountFindings | None = None, formula: str | None = None, **options: Any) -> Plan:
    """Find the cheapest design of counts that meets a target, or the best within a budget.

    pilot: a finished fit or its folder; or data, with the formula, exposure, family, zero_inflation, truncated,
        outcome and adjust_for of `fit_counts`.
    individual: the grouping factor whose levels are the study's individuals.
    each, sharing, levels: changes to the pilot's structure, each a dict by grouping factor: its levels for each
        individual, its individuals for each level, and its levels in all.
    exposure_unit: how long one unit of the exposure is, such as "1min"; without an exposure, one observation.
    rate (events an hour), cv, r2, repeatability: stated values, each of which takes the place of the pilot's.
    term, effect: the coefficient to plan for, and its value in place of the pilot's.
    question: "repeatability", or the count as a "response" or a "predictor". By default, as the inputs suggest.
    covariate: one normal covariate in place of the pilot's, for each "individual" or each "observation".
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
    require_options(options, _AIMS, PilotOptions, CountScenario, CountEfforts, Running, others=_OF_THE_MODEL)
    aim, of_pilot, scenario = aim_of(_AIMS, options), record(PilotOptions, options), record(CountScenario, options)
    stated, efforts, running = scenario.stated(), record(CountEfforts, options), record(Running, options)
    checked("--engine", scenario.engine, Literal["ml", "laplace"])
    finished, request = _request(pilot, {**options, "formula": formula}, running)
    question = question_of(scenario, aim, *(request.model.formula, request.outcome) if request else (None, None))

    posed, structure, rough = None, Structure(None, {}), stated
    hours: float | None = 1.0
    if request:
        posed = finished.posed() if finished else pose(read(pilot, request), request)  # type: ignore[arg-type]
        levels = {group.name: group.level for group in posed.groups}
        structure = Structure.of(levels, individual_of(posed, of_pilot.individual)).changed(*of_pilot.changes())
        hours = _hours(posed, of_pilot.exposure_unit, stated)
        rough = by_moments(posed, hours) | stated if hours else {}
    rows_each = posed and structure.individual and len(posed.response) / (levels[structure.individual].max() + 1)
    choices = count_choices(question, efforts, rough.get("rate"), rows_each or ("repeatability" in stated or None))
    choices.require_affordable(aim.budget)

    console = terminal(quiet=running.quiet)
    is_poisson = bool(hours) and (
        not posed or (posed.family.is_discrete and not (posed.zero or posed.family.is_truncated))
    )
    if is_poisson and not finished:
        aside = arithmetic(Pilot(rough, {}), choices.efforts["hours"].unique())
        console.print(f"{'From the raw counts alone: ' * bool(posed)}{aside.text}\n{display(aside.table).terminal()}")
    if structure.spreads:
        console.print(f"{structure.in_words()} --each, --sharing and --levels change that.")
    with computing():
        found, notes = (
            _pilot(posed, finished, structure, running, console) if posed else (CountPopulation.without_pilot(), [])
        )
        population, known = population_from(replace(found, hours=hours), question, scenario, notes)
        problem = count_problem(question, scenario, aim, population, known, choices)
    problem.choices.require_affordable(aim.budget)
    if posed:
        console.print(known.in_words())
    if is_poisson:
        problem = replace(problem, aside=arithmetic(known, choices.efforts["hours"].unique()))
    plan = make_plan(problem, running, console)
    if running.out is not None:
        _write_layout(population, plan, Path(running.out, "layout.csv"))
    return plan


def _request(pilot: Any, options: Mapping[str, Any], running: Running) -> tuple[Record | None, Request | None]:
    """The pilot's finished fit, if it has one, and its model."""
    names = [*_OF_THE_MODEL, *(field.name for field in fields(PilotOptions))]
    given = {name: options[name] for name in names if options.get(name)}
    if pilot is None:
        if given:
            raise InputError(f"{option(next(iter(given)))} describes pilot data. Give the pilot's file too.")
        return None, None
    if isinstance(pilot, CountFindings):
        finished = pilot.record
    elif isinstance(pilot, str | os.PathLike) and Path(pilot).is_dir():
        if running.out is not None and Path(running.out).resolve() == Path(pilot).resolve():
            raise InputError("The plan would replace the fit's report. Give it an --out of its own.")
        finished = Record.read(pilot)
    elif "formula" not in given:
        raise InputError("Pilot data need a --formula. Or give the folder of a finished fit.")
    else:
        individual = given.get("individual") if "outcome" in given else None
        return None, Request(**{name: given[name] for name in _OF_THE_MODEL if name in given}, individual=individual)
    if repeated := [name for name in _OF_THE_MODEL if name in given]:
        raise InputError(f"A finished fit has its own model. Leave out {option(repeated[0])}.")
    if not finished.request.model.family.has_likelihood_engine:
        raise InputError("The refractory family cannot be planned for. A Poisson plan errs towards too much effort.")
    return finished, finished.request


def _hours(posed: CountData, unit: Duration | None, stated: Mapping[str, float]) -> float | None:
    """In one unit of the exposure. None where observations are to be as long as the pilot's."""
    hours = None if unit is None else seconds_in(unit, "--exposure-unit") / SECONDS["h"]
    if posed.request.exposure in posed.rows.durations:
        if hours not in (None, 1):
            raise InputError(f"{posed.request.exposure} is written as times. Leave out --exposure-unit.")
        return 1.0
    if hours and not posed.family.takes_exposure:
        raise InputError(f"The {posed.family.name} family has no exposure. Leave out --exposure-unit.")
    if not hours and "rate" in stated:
        raise InputError("--rate is of events an hour, so the pilot needs an --exposure-unit, such as 1min or 1h.")
    return hours


def _pilot(
    posed: CountData, finished: Record | None, structure: Structure, running: Running, console: Console
) -> tuple[CountPopulation, list[str]]:
    if finished is None:
        console.print("Fitting the pilot.")
        finished = fit_posed(posed, running.seed).record
    notes = [f"From the pilot's fit: {note}" for note in finished.notes]
    if finished.engine != "nuts":
        if not finished.converged:
            raise InputError(f"Cannot plan from this fit. {finished.notes[0]}")
        notes.insert(0, "The pilot's estimates are taken as true. A plan from its posterior allows for their error.")
    data = posed.data(Priors())
    return CountPopulation(data, finished.parameters, structure, Resampler.of(posed)), notes


def _write_layout(population: CountPopulation, plan: Plan, path: Path) -> None:
    """One row for each observation of the recommended design, with its level of each group."""
    path.unlink(missing_ok=True)
    if population.structure.spreads:
        layout = population.structure.laid_out(int(plan.design["individuals"]), int(plan.design["repeats"]))
        columns = {name: pd.factorize(np.ravel(level.T))[0] + 1 for name, level in reversed(layout.items())}
        write_csv(pd.DataFrame(columns), path)
