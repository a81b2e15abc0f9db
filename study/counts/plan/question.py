"""What a plan of counts is to estimate, and the values that the user states for it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...errors import InputError, require_known
from ...io.arguments import Positive, Probability, checked
from ...io.wording import option
from ...mixed.data import INTERCEPT
from ...mixed.formula import Formula
from ...planning.aims import Aim, Power
from ..studies.simulator import ExpectedCv
from .population import COVARIATE, CountPopulation, Question
from .simulation import EFFECT

_STATED = {"rate": Positive, "cv": ExpectedCv, "r2": Probability, "repeatability": Probability}


@dataclass(frozen=True)
class CountScenario:
    """What to plan for, where that is not left to a pilot."""

    rate: float | None = None
    cv: float | None = None
    r2: float | None = None
    repeatability: float | None = None
    term: str | None = None
    effect: float | None = None
    question: Question | None = None
    covariate: Literal["individual", "observation"] | None = None
    engine: Literal["ml", "laplace"] = "ml"

    def stated(self) -> dict[str, float]:
        given = {name: getattr(self, name) for name in _STATED}
        return {name: checked(option(name), value, _STATED[name]) for name, value in given.items() if value is not None}


class Subject(NamedTuple):
    quantities: dict[str, str]
    """The model's name for each that is estimated, under the plan's."""
    measured: str
    """The one whose RMSE, bias and interval are meant."""
    words: str
    effect: str | None = None
    """In words, what power is to detect."""
    test: str = ""


def question_of(scenario: CountScenario, aim: Aim, formula: Formula | None, outcome: str | None) -> Question:
    """What the study is to estimate, checked against everything that it needs."""
    asked, stated = scenario.question, scenario.stated()
    has_r2 = "r2" in stated or bool(formula and any(term.variables for term in formula.fixed))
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
    if scenario.term is not None or scenario.effect is not None:
        if question != "response" or formula is None or scenario.covariate:
            raise InputError(
                "--term and --effect are for a coefficient of the pilot's own formula, with no --covariate."
            )
        if scenario.effect is not None and "r2" in stated:
            raise InputError("State --effect or --r2, not both.")
        if scenario.effect is not None and checked("--effect", scenario.effect, float) == 0 and isinstance(aim, Power):
            raise InputError("With an --effect of 0 there is nothing to detect. State the least that would matter.")
    elif (aim.target or 0) >= 1:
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


def term_of(scenario: CountScenario, population: CountPopulation) -> str:
    terms = [term for term in population.data.form.terms if term != INTERCEPT]
    if scenario.term is not None:
        require_known(scenario.term, terms, "coefficient")
    elif scenario.effect is not None and len(terms) > 1:
        raise InputError(f"Say whose --effect that is, with --term: {', '.join(terms)}.")
    return scenario.term or terms[0]


def subject_of(question: Question, scenario: CountScenario, population: CountPopulation) -> Subject:
    family, individual = population.data.form.family, population.structure.individual
    if question == "predictor":
        words, effect = "the R² of the outcome on the true rate", "the rate's effect on the outcome"
        return Subject(
            {"r2": "outcome_r2_expected"}, "r2", words, effect, "a t test in the regression of the outcome on the count"
        )
    if question == "repeatability":
        whose = f" of {individual}" if population.structure.spreads else ""
        name = f"repeatability_{family.scale}[{individual}]"
        return Subject({"repeatability": name}, "repeatability", f"repeatability{whose} ({family.scale} scale)")
    term, scale = term_of(scenario, population), "latent" if "sigma" in population.parameters else family.scale
    scale = "observed" if scale == "expected" and not family.is_truncated else scale
    effect = "the covariate's effect on the rate" if term == COVARIATE else f"the coefficient of {term}"
    test = "the coefficient's 95% interval excluding 0"
    if scenario.term is not None or scenario.effect is not None:
        return Subject({EFFECT: term}, EFFECT, effect, effect, test)
    whose = "covariate's" if len(population.data.form.terms) == 2 else "covariates'"
    return Subject({"r2": f"r2_{scale}", EFFECT: term}, "r2", f"the {whose} R² ({scale} scale)", effect, test)
