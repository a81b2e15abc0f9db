"""The few numbers that a plan needs from pilot counts, and what they say without simulating (Pick et al.)."""

import numpy as np
import pandas as pd

from ...analysis.report.display import rounded
from ...definition import INTERVAL
from ...errors import InputError, require_known
from ...io.durations import in_words
from ...io.numbers import significant
from ...planning.problem import Aside, Pilot
from ..data.posing import CountData
from ..scales import biological_share
from .population import CountPopulation, Question
from .question import CountScenario, subject_of, term_of
from .simulation import EFFECT

_TOO_VAGUE = {"r2": 0.6, "repeatability": 0.6}
_TOO_VAGUE_CV = 3.0
RULE_OF_THUMB = 20


def individual_of(data: CountData, named: str | None) -> str | None:
    """The grouping factor whose levels are the individuals, if their counts are repeated."""
    if data.outcome:
        return data.outcome.individual
    groups = [group.name for group in data.groups]
    if named:
        require_known(named, groups, "grouping factor of the formula")
    elif len(groups) > 1:
        raise InputError(f"Say which of {', '.join(groups)} is the individual, with --individual.")
    return named or next(iter(groups), None)


def by_moments(data: CountData, hours: float) -> dict[str, float]:
    """The rate an hour and the expected CV, without a model. `hours` are in one unit of the exposure."""
    rate = data.response.sum() / data.exposure.sum()
    expected = rate * data.exposure
    surplus = ((data.response - expected) ** 2).sum() * len(expected) / (len(expected) - 1) - expected.sum()
    return {"rate": float(rate / hours), "cv": float(np.sqrt(max(surplus, 0) / (expected**2).sum()))}


def population_from(
    pilot: CountPopulation, question: Question, scenario: CountScenario, notes: list[str]
) -> tuple[CountPopulation, Pilot]:
    """The population to simulate, with what was stated in it, and the few numbers that describe it."""
    stated, population = scenario.stated(), pilot
    rates = None if pilot.hours is None else stated.get("rate") or pilot.rates(pilot.reported())
    if question == "predictor":
        population = population.with_plain_outcome()
    elif question == "response" and (scenario.covariate or not pilot.has_covariates):
        population = population.with_one_covariate(scenario.covariate or "individual")
    if "repeatability" in stated and population.individual is None:
        population = population.with_individuals()
    if scenario.effect is not None:
        population = population.with_effect(term_of(scenario, population), scenario.effect)
    population = population.stating(question, stated, rates)

    found = _summary(population, question, scenario)
    stated |= {} if scenario.effect is None else {EFFECT: scenario.effect}
    if len(population.parameters["coefficients"]) == 1:
        return population, Pilot({name: float(f"{each[0]:.4g}") for name, each in found.items()} | stated, {}, notes)
    known = Pilot.of(found, stated, notes, _TOO_VAGUE)
    if "cv" in found and known.interval("cv")[1] > _TOO_VAGUE_CV * known.interval("cv")[0]:
        known.vague.append("cv")
    return population, known


def _summary(population: CountPopulation, question: Question, scenario: CountScenario) -> dict[str, np.ndarray]:
    reported, form, found = population.reported(), population.data.form, dict[str, np.ndarray]()
    if population.hours:
        found |= {"rate": population.rates(reported), "cv": reported["expected_cv"]}
    if question == "predictor":
        found["r2"] = population.parameters["outcome_correlation"] ** 2
    elif question == "response":
        quantities = subject_of(question, scenario, population).quantities
        found |= {"r2": reported[quantities["r2"]]} if "r2" in quantities else {}
        found |= (
            {} if population.covariate else {EFFECT: reported["coefficient"][:, form.terms.index(quantities[EFFECT])]}
        )
    if population.individual is not None:
        kind = "adjusted_repeatability" if question == "response" else "repeatability"
        found["repeatability"] = reported[f"{kind}_{form.family.scale}"][:, population.individual]
    return found


def arithmetic(pilot: Pilot, hours: np.ndarray) -> Aside:
    """The length that gives 20 events, and the biological share of the variance at each length."""
    possible = biological_share(np.outer(hours, pilot.possible("rate")), pilot.possible("cv"))
    median, lower, upper = np.quantile(possible, (0.5, *INTERVAL), axis=1)
    rate, cv = pilot.values["rate"], pilot.values["cv"]
    columns = {"events": hours * rate, "biological_share": median}
    if {"rate", "cv"} & set(pilot.draws):
        columns |= {"lower": lower, "upper": upper}
    table = pd.DataFrame({"length": map(in_words, hours), **columns})
    sentence = (
        f"At {significant(rate, 3)} events an hour and an expected CV of {cv:.2g}, {RULE_OF_THUMB} events take "
        f"{in_words(RULE_OF_THUMB / rate)}, and then {biological_share(RULE_OF_THUMB, cv):.0%} of the variance in "
        "counts is biological."
    )
    return Aside("Length of an observation", sentence, rounded(table, {**dict.fromkeys(columns, 2), "events": 3}))
