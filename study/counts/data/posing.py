"""A request to fit counts, checked against its data and turned into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ...errors import InputError, require_known
from ...io.tables import TableSource
from ...mixed import data as model_data
from ...mixed.design import MixedDesign, Specification, as_linear, checked_responses, covariates_of, levels_of, rounded
from ...mixed.families import GammaFamily, PoissonLogNormalFamily, family_named
from ...mixed.formula import CONSTANTS, Covariates, Formula
from ...mixed.priors import Priors
from .reader import UsableRows, read_rows

_MOST_OFFSET = 30


@dataclass(frozen=True)
class Request:
    """A model as the user wrote it. `fit_counts` says what each field means."""

    formula: str
    exposure: str | None = None
    family: str | None = None
    refractory: float | None = None
    zero_inflation: str | None = None
    truncated: bool = False
    outcome: str | None = None
    individual: str | None = None
    adjust_for: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        formula, family, outcome = self.model.formula, self.model.family, self.predicted
        if not outcome and (self.individual or self.adjust_for):
            raise InputError("--individual and --adjust-for apply only where the count predicts an --outcome.")
        if isinstance(family, GammaFamily) and (self.exposure or formula.offsets or outcome):
            raise InputError("Intervals take no exposure and predict no outcome. Leave those out, or fit the counts.")
        if self.exposure and not family.takes_exposure:
            raise InputError(f"The {family.name} family takes no exposure. Give it as a covariate, or leave it out.")
        if self.exposure and formula.offsets:
            raise InputError("Give the exposure once: as --exposure, or as an offset() in the formula.")
        if self.exposure == formula.response:
            raise InputError(f"{self.exposure} is the response. The exposure is the column of observation times.")
        if outcome:
            _check_outcome(outcome, self.model)

    @cached_property
    def model(self) -> Specification:
        family = family_named(self.family, refractory=self.refractory, truncated=self.truncated)
        formula = Formula.parse(self.formula)
        zeros = None if self.zero_inflation is None else Formula.of_covariates(self.zero_inflation)
        return Specification(formula.with_intercept_for(self.individual) if self.individual else formula, family, zeros)

    @cached_property
    def predicted(self) -> Formula | None:
        return Formula.parse(self.outcome) if self.outcome else None

    @property
    def needed(self) -> list[str]:
        """The columns without which a row is not complete."""
        return [*self.model.columns, *filter(None, [self.exposure])]


@dataclass(frozen=True)
class PosedOutcome:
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


@dataclass(frozen=True, kw_only=True)
class CountData(MixedDesign):
    request: Request
    rows: UsableRows
    outcome: PosedOutcome | None = None

    def data(self, priors: Priors, *, by_likelihood: bool = False) -> model_data.MixedData:
        data = super().data(priors, by_likelihood=by_likelihood)
        if not (outcome := self.outcome):
            return data
        names, units = (
            [group.name for group in self.groups],
            model_data.Units(outcome.values.mean(), outcome.values.std(ddof=1)),
        )
        form = model_data.OutcomeForm(
            (*outcome.covariates.names, self.formula.response),
            names.index(outcome.individual) if outcome.individual else None,
            tuple(map(names.index, outcome.rate_groups)),
            is_guided=not by_likelihood,
        )
        values, linear = rounded((outcome.values - units.origin) / units.size), as_linear(outcome.covariates)
        arrays = model_data.OutcomeData(values, linear, outcome.first_row, rounded(outcome.rate_basis), units)
        return data._replace(outcome=arrays).with_form(outcome=form)


def read(source: TableSource, request: Request) -> UsableRows:
    model, outcome = request.model, request.predicted
    formula, formulas = model.formula, [*model.formulas, *filter(None, [outcome])]
    columns = list(dict.fromkeys(request.needed + (outcome.columns if outcome else [])))
    computed = {name for each in formulas for name in (*each.covariates, *each.response_columns)}
    labels = (set(model.columns) - computed).union(*(each.categories for each in formulas))
    may_be_words = model.family.takes_trials and len(formula.responses) == 1
    numeric = {request.exposure or "", *([] if may_be_words else formula.response_columns)}
    numeric |= {outcome.response} if outcome else set()
    constants = {name: CONSTANTS[name] for each in formulas for name in each.constants - numeric}
    durations = [*filter(None, [request.exposure]), *(name for each in formula.offsets for name in each.columns)]
    return read_rows(
        source,
        columns,
        numeric=numeric,
        labels=labels,
        ids=formula.group_columns,
        durations=durations,
        defaults=constants,
    )


def pose(rows: UsableRows, request: Request) -> CountData:
    """The `rows` are as `read` gives them, and lose those that cannot be fitted."""
    model, predicted, individual = request.model, request.predicted, request.individual
    _leave_out_unusable(rows, request)
    checked_responses(model, rows.table, rows.whole)
    if predicted:
        formula = model.formula
        individual = individual or _find_individual(rows, formula, predicted)
        _complete_outcome(rows, predicted, formula.response, formula.groups[individual] if individual else ())
        model = replace(model, formula=_with_outcome_terms(rows, formula, predicted))
    _check_variety(rows, model)
    design = MixedDesign.of(model, rows.table, rows.whole, _offset(rows, model, request.exposure))
    rows.notes.extend(design.notes)
    data = CountData(**vars(design), request=request, rows=rows)
    if not predicted:
        return data
    adjust_for = [request.adjust_for] if isinstance(request.adjust_for, str) else request.adjust_for
    return replace(data, outcome=_pose_outcome(data, predicted, individual, adjust_for))


def _leave_out_unusable(rows: UsableRows, request: Request) -> None:
    model, exposure = request.model, request.exposure
    rows.leave_out_incomplete(request.needed)
    if exposure:
        rows.refuse(exposure, rows.table[exposure] < 0, "An exposure cannot be negative; leave a missing one blank.")
        rows.leave_out(rows.table[exposure] == 0, f"{exposure} is zero")
    rows.leave_out(model.formula.offset(rows.table, rows.whole) == -np.inf, "the exposure in the offset is zero")
    response, trials = model.responses(rows.table, rows.whole)
    if trials is not None:
        rows.leave_out((trials == 0) & (response == 0), "there is no trial")


def _check_variety(rows: UsableRows, model: Specification) -> None:
    name, (response, trials) = model.formula.response, model.responses(rows.table, rows.whole)
    if len(np.unique(response if trials is None else response / trials)) == 1:
        what = f"{name} is {response[0]:g}" if trials is None else "The share of successes is the same"
        raise InputError(f"{what} in every complete row, so there is nothing to fit.")
    if model.zero_inflation and response.all():
        raise InputError(f"{name} is never zero, so there is no zero inflation to fit.")
    if name in rows.table.select_dtypes("category"):
        rows.notes.append(f"A success is a row whose {name} is {rows.table[name].cat.categories[1]}.")


def _offset(rows: UsableRows, model: Specification, exposure: str | None) -> np.ndarray:
    if exposure:
        return np.log(rows.table[exposure].to_numpy())
    offset, is_of_exposure = model.formula.offset(rows.table, rows.whole), model.family.link.is_of_rate
    if not (
        plausible := np.abs(offset) < (_MOST_OFFSET if model.family.is_discrete or is_of_exposure else np.inf)
    ).all():
        row = rows.table.index[~plausible][0]
        raise InputError(f"Row {row}: the offset is not the log of an exposure. Use --exposure, or offset(log(time)).")
    for term in model.formula.offsets:
        if is_of_exposure and "log" not in term.text.casefold():
            rows.notes.append(f"{term.text} is taken as a log already. For a time, write offset(log(...)).")
    return offset


def _check_outcome(outcome: Formula, model: Specification) -> None:
    count, family = model.formula.response, model.family
    has_slopes = any(term.variables for bars in model.formula.random.values() for bar in bars for term in bar.terms)
    if not family.takes_exposure or family.is_truncated or model.zero_inflation or has_slopes:
        raise InputError(
            "An --outcome is predicted by counts or amounts, with no random slopes, truncation or extra zeros."
        )
    if len(outcome.responses) > 1 or not outcome.responses[0].column:
        raise InputError(
            f"The response in '{outcome.text}' must be one column. For a transformed outcome, add a column."
        )
    if outcome.response in outcome.covariates:
        raise InputError(f"{outcome.response} is on both sides of '{outcome.text}'.")
    if outcome.response in model.formula.columns:
        raise InputError(f"The outcome, {outcome.response}, cannot also be in '{model.formula.text}'.")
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
    levels = {name: levels_of(rows.table, columns)[0] for name, columns in formula.groups.items()}
    for name, level in sorted(levels.items(), key=lambda item: item[1].max()):
        if level.max() + 1 < len(level) and _values_within(rows.table, outcome.response, level).max() == 1:
            rows.notes.append(f"Each {name} has one {outcome.response}, so its rows are repeated counts of one rate.")
            return name
    return None


def _complete_outcome(rows: UsableRows, outcome: Formula, count: str, individual: Sequence[str]) -> None:
    """An individual's outcome and its covariates need be written in only one of its rows."""
    columns = [name for name in outcome.columns if name != count]
    if individual:
        level, labels = levels_of(rows.table, individual)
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


def _pose_outcome(data: CountData, outcome: Formula, individual: str | None, adjust_for: Sequence[str]) -> PosedOutcome:
    count, table = data.formula.response, data.rows.table
    groups = {group.name: group.level for group in data.groups}
    individual = individual if individual in groups else None
    if not individual and not isinstance(data.family, PoissonLogNormalFamily):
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
    covariates = covariates_of(others, table.iloc[first_row], every_unit, data.rows.notes)
    rate_basis = data.covariates.basis_at(standard)[first_row]
    return PosedOutcome(outcome, values, covariates, individual, unit, first_row, rate_basis, rate_groups)
