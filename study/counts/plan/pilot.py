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
from ..fit.result import CountFindings
from ..scales import biological_share

_TOO_VAGUE = {"r2": 0.6, "repeatability": 0.6}
_TOO_VAGUE_CV = 3.0
_MOST = {"cv": 10.0, "r2": 1.0, "repeatability": 1.0}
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


def pilot_from(
    fit: CountFindings, question: str, hours: float, individual: str | None, stated: dict[str, float]
) -> tuple[Pilot, str]:
    """The pilot, and whether its covariate is of the "individual" or the "observation".

    hours: in one unit of the fit's exposure.
    """
    posterior, data = fit.posterior["posterior"], fit.data
    groups = {group.name: group.level for group in data.groups}

    def draws(name: str, **labels: str) -> np.ndarray:
        return np.ravel(posterior[name].sel(labels))

    rate = draws("expected_mean") / data.exposure.mean()
    total = np.log1p(draws("expected_cv") ** 2)
    found = {"rate": rate / hours, "cv": draws("expected_cv")}
    notes, covariate = [f"From the pilot's fit: {note}" for note in fit.notes], "individual"
    if data.outcome:
        found["r2"] = r2 = draws("outcome_r2_expected")
        slope = draws("outcome_coefficient", outcome_term=data.formula.response)
        # The outcome's R², residual SD and slope give the SD of the rate that predicts it.
        among = np.log1p(r2 / (1 - r2) * (draws("outcome_residual_sd") / (slope * rate)) ** 2)
        total = among + (draws("sigma") ** 2 if data.outcome.individual else 0)
        found["cv"] = np.sqrt(np.expm1(total))
        if data.outcome.individual:
            found["repeatability"] = np.expm1(among) / np.expm1(total)
    else:
        if question == "response" and "r2_latent" in posterior:
            found["r2"] = draws("r2_latent")
            total = total * (1 - found["r2"])
            if data.covariates.basis.shape[1] > 1:
                notes.append("The pilot's covariates are planned for as one, which explains as much as all of them.")
        if individual:
            found["repeatability"] = np.expm1(draws("group_variance", group=individual)) / np.expm1(total)
            covariate = _level_of(data.covariates.basis, groups[individual])
    possible = {name: np.clip(values, 0, _MOST.get(name)) for name, values in found.items()}
    pilot = Pilot.of(possible, stated, notes, _TOO_VAGUE)
    lower, upper = pilot.interval("cv")
    if upper > _TOO_VAGUE_CV * lower:
        pilot.vague.append("cv")
    return pilot, covariate


def _level_of(basis: np.ndarray, individual: np.ndarray) -> str:
    """Whether the covariates vary mostly among individuals or within them."""
    sizes = np.bincount(individual)
    within = sum(((column - (np.bincount(individual, column) / sizes)[individual]) ** 2).sum() for column in basis.T)
    return "observation" if within > 0.5 * basis.shape[1] * (len(individual) - len(sizes)) else "individual"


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
