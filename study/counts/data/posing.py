"""A request to fit counts, checked against its data and turned into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError, require_known
from ...io.tables import TableSource
from ...mixed.formula import CONSTANTS, Covariates, Formula, Term
from .reader import UsableRows, read_rows

MOST_LEVELS = 10_000
MOST_COUNT = 1e9
_MOST_OFFSET = 30
_FEW_LEVELS = 5


class GroupingFactor(NamedTuple):
    name: str
    level: np.ndarray
    """Of each row."""
    labels: list[str]


@dataclass(frozen=True)
class OutcomeData:
    """An outcome of each unit, which is an individual or else a row, and what makes up that unit's rate."""

    formula: Formula
    values: np.ndarray
    covariates: Covariates
    individual: str | None
    unit: np.ndarray
    """Of each row."""
    first_row: np.ndarray
    """Of each unit."""
    rate_basis: np.ndarray
    rate_groups: tuple[str, ...]


@dataclass(frozen=True)
class CountData:
    formula: Formula
    family: str
    rows: UsableRows
    response: np.ndarray
    exposure: np.ndarray
    covariates: Covariates
    groups: list[GroupingFactor]
    """From the fewest levels to the most."""
    outcome: OutcomeData | None


def pose(
    source: TableSource,
    formula: Formula,
    family: str,
    exposure: str | None,
    outcome: str | None = None,
    individual: str | None = None,
    adjust_for: str | Sequence[str] = (),
) -> CountData:
    """`outcome` is the formula of what the count predicts, if anything."""
    predicted = Formula.parse(outcome) if outcome else None
    adjust_for = [adjust_for] if isinstance(adjust_for, str) else list(adjust_for)
    if individual and individual not in formula.groups:
        formula = replace(formula, groups={**formula.groups, individual: (individual,)})
    rows = _read(source, formula, exposure, predicted)
    _check_response(rows, formula.response, family)
    if predicted:
        _check_outcome(predicted, formula.response)
        individual = individual or _find_individual(rows, formula, predicted)
        _complete_outcome(rows, predicted, formula.response, formula.groups[individual] if individual else ())
        formula = _with_outcome_terms(rows, formula, predicted)
    times = _exposure(rows, formula, exposure)

    response = rows.table[formula.response].to_numpy()
    if len(np.unique(response)) == 1:
        raise InputError(f"{formula.response} is {response[0]:g} in every complete row, so there is nothing to fit.")
    covariates, groups = _covariates(rows, formula.fixed, rows.table, rows.whole), _groups(rows, formula)
    data = CountData(formula, family, rows, response, times, covariates, groups, None)
    return replace(data, outcome=_pose_outcome(data, predicted, individual, adjust_for)) if predicted else data


def _read(source: TableSource, formula: Formula, exposure: str | None, outcome: Formula | None) -> UsableRows:
    formulas = [formula, outcome] if outcome else [formula]
    for each in formulas:
        if each.response in each.covariates or each.response in each.group_columns:
            raise InputError(f"{each.response} is on both sides of '{each.text}'.")
    if outcome and outcome.response in formula.columns:
        raise InputError(f"The outcome, {outcome.response}, cannot also be in '{formula.text}'.")
    if exposure == formula.response:
        raise InputError(f"{exposure} is the response. The exposure is the column of observation times.")
    own = [*formula.columns, *([exposure] if exposure else [])]
    columns = list(dict.fromkeys(own + (outcome.columns if outcome else [])))
    covariates = {name for each in formulas for name in each.covariates}
    labels = (set(formula.columns) - covariates).union(*(each.categories for each in formulas))
    numeric = {exposure or "", *(each.response for each in formulas)}
    constants = {name: CONSTANTS[name] for each in formulas for name in each.constants - numeric}
    rows = read_rows(source, columns, numeric=numeric, labels=labels, ids=formula.group_columns, defaults=constants)
    rows.leave_out_incomplete(own)
    if exposure and formula.offsets:
        raise InputError("Give the exposure once: as --exposure, or as an offset() in the formula.")
    if exposure:
        rows.refuse(exposure, rows.table[exposure] < 0, "An exposure cannot be negative; leave a missing one blank.")
        rows.leave_out(rows.table[exposure] == 0, f"{exposure} is zero")
    rows.leave_out(formula.offset(rows.table, rows.whole) == -np.inf, "the exposure in the offset is zero")
    return rows


def _check_response(rows: UsableRows, name: str, family: str) -> None:
    values = rows.table[name]
    rows.refuse(name, values < 0, "It cannot be negative; leave a missing value blank.")
    if family == "gamma":
        rows.refuse(name, values == 0, "An interval must be positive: merge simultaneous events, or use finer times.")
    elif family != "tweedie":
        advice = (
            "A rate is not a count: give the whole number of events, and the observation time as --exposure. "
            "For amounts use --family tweedie, and for intervals --family gamma."
        )
        rows.refuse(name, (values - values.round()).abs() > 1e-6, advice)
        rows.refuse(name, values > MOST_COUNT, f"Counts may be up to {MOST_COUNT:,.0f}.")
        rows.table[name] = values.round()


def _exposure(rows: UsableRows, formula: Formula, exposure: str | None) -> np.ndarray:
    if exposure:
        return rows.table[exposure].to_numpy()
    offset = formula.offset(rows.table, rows.whole)
    if not (plausible := np.abs(offset) < _MOST_OFFSET).all():
        row = rows.table.index[~plausible][0]
        raise InputError(f"Row {row}: the offset is not the log of an exposure. Use --exposure, or offset(log(time)).")
    for term in formula.offsets:
        if "log" not in term.text.casefold():
            rows.notes.append(f"{term.text} is taken as a log already. For a time, write offset(log(...)).")
    return np.exp(offset)


def _covariates(rows: UsableRows, terms: Sequence[Term], table: pd.DataFrame, reference: pd.DataFrame) -> Covariates:
    covariates = Covariates.of(terms, table, reference)
    if covariates.aliased:
        rows.notes.append(f"Left out, since the other terms already determine them: {', '.join(covariates.aliased)}.")
    return covariates


def _groups(rows: UsableRows, formula: Formula) -> list[GroupingFactor]:
    groups: list[GroupingFactor] = []
    for name, columns in formula.groups.items():
        group = GroupingFactor(name, *rows.levels(columns))
        if len(group.labels) == 1:
            raise InputError(f"{name} has one level, so it cannot be a random effect. Take it out of the formula.")
        if twin := next((other.name for other in groups if (other.level == group.level).all()), None):
            raise InputError(f"{twin} and {name} group the rows in the same way. Keep one of them in the formula.")
        if len(group.labels) == len(group.level):
            rows.notes.append(f"{name} has one row for each level, so its variance is part of the observations' own.")
            continue
        if len(group.labels) < _FEW_LEVELS:
            rows.notes.append(
                f"{name} has only {len(group.labels)} levels. Its variance is mostly prior, and widens every "
                "repeatability and R²: consider making it a fixed effect."
            )
        groups.append(group)
    if (levels := sum(len(group.labels) for group in groups)) > MOST_LEVELS:
        raise InputError(f"The random effects have {levels:,} levels in all. A fit takes up to {MOST_LEVELS:,}.")
    return sorted(groups, key=lambda group: len(group.labels))


def _check_outcome(outcome: Formula, count: str) -> None:
    if [term.name for term in outcome.fixed if count in term.columns] != [count]:
        raise InputError(
            f"The outcome's formula needs {count} once, as a term of its own: {outcome.response} ~ {count} + ..."
        )
    if outcome.groups or outcome.offsets:
        raise InputError("The outcome's formula takes no random effects or offsets. Put those of the count in its own.")


def _values_within(table: pd.DataFrame, name: str, level: np.ndarray) -> pd.Series:
    """For each row, how many different values the column takes in that row's level."""
    return table[name].groupby(level).transform("nunique")


def _find_individual(rows: UsableRows, formula: Formula, outcome: Formula) -> str | None:
    """The coarsest grouping factor whose rows share one outcome, which must not then count once for each row."""
    levels = {name: rows.levels(columns)[0] for name, columns in formula.groups.items()}
    for name, level in sorted(levels.items(), key=lambda item: item[1].max()):
        if level.max() + 1 < len(level) and _values_within(rows.table, outcome.response, level).max() == 1:
            rows.notes.append(f"Each {name} has one {outcome.response}, so its rows are repeated counts of one rate.")
            return name
    return None


def _complete_outcome(rows: UsableRows, outcome: Formula, count: str, individual: Sequence[str]) -> None:
    """An individual's outcome and its covariates need be written in only one of its rows."""
    columns = [name for name in outcome.columns if name != count]
    if individual:
        level, labels = rows.levels(individual)
        for name in columns:
            if (differs := _values_within(rows.table, name, level) > 1).any():
                raise InputError(
                    f"{name} differs among the rows of {':'.join(individual)} {labels[level[differs.argmax()]]}. "
                    "The outcome and its covariates need one value for each individual."
                )
            rows.table[name] = rows.table[name].groupby(level).transform("first")
    rows.leave_out_incomplete(columns)


def _with_outcome_terms(rows: UsableRows, formula: Formula, outcome: Formula) -> Formula:
    """A model that takes the rate to be independent of the outcome's covariates is biased wherever it is not."""
    known = [set(term.variables) for term in formula.fixed]
    added = [term for term in outcome.fixed if term.variables and set(term.variables) not in known]
    if not (added := [term for term in added if formula.response not in term.columns]):
        return formula
    names = " + ".join(term.name for term in added)
    rows.notes.append(
        f"Added {names} to the model of {formula.response}: the outcome's covariates may go with the rate."
    )
    fixed = sorted((*formula.fixed, *added), key=lambda term: len(term.variables))
    return replace(formula, text=f"{formula.text} + {names}", fixed=tuple(fixed))


def _pose_outcome(data: CountData, outcome: Formula, individual: str | None, adjust_for: Sequence[str]) -> OutcomeData:
    count, table = data.formula.response, data.rows.table
    groups = {group.name: group.level for group in data.groups}
    individual = individual if individual in groups else None
    if not individual and data.family != "poisson_lognormal":
        raise InputError("With one count for each outcome, the family must be poisson_lognormal.")
    unit = groups[individual] if individual else np.arange(len(table))
    first_row = np.unique(unit, return_index=True)[1]
    values = table[outcome.response].to_numpy()[first_row]
    if len(np.unique(values)) == 1:
        raise InputError(f"{outcome.response} is the same in every complete row, so there is nothing to explain.")

    # What varies within a unit, or is named, is a circumstance of observation and no part of the unit's rate.
    for name in adjust_for:
        require_known(name, [*data.formula.covariates, *(set(groups) - {individual})], "term to adjust for")
    standard = table.copy()
    for name in data.formula.covariates:
        if name in adjust_for or _values_within(table, name, unit).max() > 1:
            standard.loc[:, name] = table[name].mean() if table[name].dtype == float else table[name].mode()[0]
    own = (name for name, level in groups.items() if (level == level[first_row][unit]).all())
    rate_groups = tuple(name for name in own if name not in adjust_for and name != individual)
    every_unit = data.rows.whole
    if individual:
        every_unit = every_unit.groupby(list(data.formula.groups[individual]), as_index=False).first()
    others = [term for term in outcome.fixed if term.name != count]
    covariates = _covariates(data.rows, others, table.iloc[first_row], every_unit)
    rate_basis = data.covariates.basis_at(standard)[first_row]
    return OutcomeData(outcome, values, covariates, individual, unit, first_row, rate_basis, rate_groups)
