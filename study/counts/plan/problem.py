"""A plan of counts, in the planner's terms."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...analysis.measures.rules import Rules
from ...definition import Asked, Study
from ...errors import InputError
from ...io.numbers import significant
from ...io.wording import option
from ...mixed.data import INTERCEPT
from ...planning.aims import Aim, Bias, IntervalWidth, Power, Rmse
from ...planning.problem import Choices, Pilot, Problem
from ...planning.search import Pace
from .pilot import population_from
from .population import CountPopulation, Question
from .question import CountScenario, Subject, subject_of
from .simulation import EFFECT, count_study, engine_for, is_quick
from .structure import Confounded, confounded

_SLOWER_WITH_OUTCOME = 2
_MOST_ROWS_WITH_LATENT_VALUES = 50_000
_PACES = {
    "ml": Pace(scouts=20, rounds=4, visits=5, replicates=512, work=400_000, unit=64),
    "laplace": Pace(scouts=16, rounds=4, visits=4, replicates=256, work=100_000, unit=32),
}
_PACE_WITH_LATENT_VALUES = Pace(scouts=12, rounds=3, visits=4, replicates=256, work=120_000, unit=16)


def count_problem(
    question: Question, scenario: CountScenario, aim: Aim, population: CountPopulation, pilot: Pilot, choices: Choices
) -> Problem:
    subject, quick = subject_of(question, scenario, population), is_quick(population)
    if not quick and (rows := choices.efforts.eval("individuals * repeats").max()) > _MOST_ROWS_WITH_LATENT_VALUES:
        raise InputError(
            f"The largest design has {rows:,} observations; for this model the limit is "
            f"{_MOST_ROWS_WITH_LATENT_VALUES:,}. Lower --individuals or --repeats."
        )
    choices, twins = _separable(question, population, choices)
    efforts, names = choices.efforts, [group.name for group in population.data.form.groups]
    slots = _slots(efforts, is_quick=quick)
    left_out = [" ".join(["without", *(str(names.index(each.name)) for each in own)]) for own in twins]
    quantities: dict[type[Aim], str] = dict.fromkeys((Rmse, Bias, IntervalWidth), subject.measured)
    quantities |= {Power: EFFECT} if subject.effect else {}
    is_power = isinstance(aim, Power)
    engine = engine_for(scenario.engine, needs_profiles=isinstance(aim, IntervalWidth))
    return Problem(
        aim=aim,
        subject=subject.effect if is_power and subject.effect else subject.words,
        quantities=quantities,
        choices=choices,
        pilot=replace(pilot, notes=[*_remarks(scenario, aim, subject, population, pilot), *pilot.notes]),
        study=count_study(
            population, _without_effect(population, subject) if is_power else None, subject.quantities, engine
        ),
        levels=efforts.astype(float).assign(**slots, left_out=left_out),
        settings={},
        sizes=slots["individual_slots"]
        * slots["repeat_slots"]
        * (_SLOWER_WITH_OUTCOME if question == "predictor" else 1),
        pace=_PACES[scenario.engine] if quick else _PACE_WITH_LATENT_VALUES,
        under_null=[{"has_effect": 0.0}] * is_power,
        rules=Rules(asked=Asked(nulls={EFFECT: 0})),
        assumptions=_assumptions(scenario, subject, population),
        caveats=[
            [
                f"In this design {each.in_words()}, and the fits leave it out."
                for each in own
                if each.name != population.structure.individual
            ]
            for own in twins
        ],
    )


def stated_study(question: Question, scenario: CountScenario) -> Study:
    """The study behind a plan from stated values, to run at designs of one's own."""
    population, _ = population_from(CountPopulation.without_pilot(), question, scenario, [])
    quantities = subject_of(question, scenario, population).quantities
    return count_study(population, None, quantities, engine_for(scenario.engine, needs_profiles=False))


def _separable(
    question: Question, population: CountPopulation, choices: Choices
) -> tuple[Choices, list[list[Confounded]]]:
    """The designs in which the question has an answer, and the groups that each cannot fit."""
    data, individual = population.data, population.structure.individual
    with_rows = data.form.family.has_own_variation or (data.trials is not None and data.trials.max() == 1)
    sizes = list(zip(choices.efforts["individuals"], choices.efforts["repeats"], strict=True))
    found = {
        size: confounded(population.structure.laid_out(*size), individual, with_rows=with_rows)
        for size in dict.fromkeys(sizes)
    }
    has_slopes = {form.name for form in data.form.groups if form.columns != [INTERCEPT]}

    def is_fatal(each: Confounded) -> bool:
        return (each.twin == individual and question != "response" and bool(individual)) or each.name in has_slopes

    is_usable = np.array([not any(map(is_fatal, found[size])) for size in sizes])
    if not is_usable.any():
        reasons = ", and ".join(each.in_words() for each in found[sizes[-1]] if is_fatal(each))
        raise InputError(
            f"No design of this structure can answer the question, however large: {reasons}. "
            f"{population.structure.in_words()} Change that with --each or --sharing, give more --repeats, or take the "
            "term out of the pilot's formula to plan for the two together."
        )
    usable = replace(choices, efforts=choices.efforts[is_usable].reset_index(drop=True), costs=choices.costs[is_usable])
    return usable, [found[size] for size, is_kept in zip(sizes, is_usable, strict=True) if is_kept]


def _without_effect(population: CountPopulation, subject: Subject) -> CountPopulation:
    if EFFECT in subject.quantities:
        return population.with_effect(subject.quantities[EFFECT], 0.0)
    correlation = population.parameters["outcome_correlation"]
    return replace(population, parameters=population.parameters | {"outcome_correlation": 0 * correlation})


def _remarks(
    scenario: CountScenario, aim: Aim, subject: Subject, population: CountPopulation, pilot: Pilot
) -> list[str]:
    remarks, terms = [], [term for term in population.data.form.terms if term != INTERCEPT]
    size = abs(pilot.values.get(subject.measured, np.inf))
    if isinstance(aim, Power):
        if scenario.term is None and EFFECT in subject.quantities and len(terms) > 1:
            remarks.append(f"Power is for {terms[0]}. --term chooses another: {', '.join(terms[1:8])}.")
    elif (aim.target or 0) > size * (4 if isinstance(aim, IntervalWidth) else 1):
        remarks.append(
            f"The target, {option(aim.measure)} {aim.target:g}, allows an error larger than {subject.words} itself, "
            f"which is {significant(size, 2)}. A study that meets it could not tell that from 0."
        )
    return remarks


def _assumptions(scenario: CountScenario, subject: Subject, population: CountPopulation) -> str:
    said = [
        f"Responses come from the {population.data.form.family.name} family.",
        "Their variances do not depend on the length of an observation." * bool(population.hours),
        "Every individual is observed equally often, and none is lost.",
        population.structure.in_words(),
    ]
    if population.covariate:
        said.append(f"The covariate is normal, with one value for each {population.covariate}.")
    elif population.has_covariates:
        said.append("Covariates are drawn from the pilot's, each for the group that it belongs to.")
    by = "maximum likelihood" if scenario.engine == "ml" else "its posterior"
    said += [
        f"Each data set is fitted with the same model, by {by}.",
        subject.test and f"Power is that of {subject.test}.",
    ]
    return " ".join(filter(None, said))


def _slots(efforts: pd.DataFrame, *, is_quick: bool) -> dict[str, np.ndarray]:
    """The sizes that are compiled. Where fits are slow, less is padded, though other ranges then reuse fewer fits."""

    def padded(counts: pd.Series, least: int, ratio: int) -> np.ndarray:
        sizes = least * ratio ** np.arange(10)
        return np.asarray(np.minimum(sizes[np.searchsorted(sizes, counts)], sizes[-1] if is_quick else counts.max()))

    return {
        "individual_slots": padded(efforts["individuals"], least=64, ratio=3 if is_quick else 2),
        "repeat_slots": np.where(efforts["repeats"] == 1, 1, padded(efforts["repeats"], least=3, ratio=2)),
    }
