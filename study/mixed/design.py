"""A formula and a family, set against the complete rows of a table, and turned into the model's data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ..errors import InputError
from .data import INTERCEPT, Form, GroupData, GroupForm, Linear, MixedData
from .families import Family, GaussianFamily
from .formula import Covariates, Formula, ModelMatrix, RandomEffects, Term, as_numbers, value_of
from .priors import Priors

MOST_LEVELS = 20_000
_MOST_COLUMNS = 12  # of one grouping factor
_FEW_LEVELS = 5


@dataclass(frozen=True)
class Slopes:
    """The columns that a group's effects multiply, where they are more than an intercept."""

    matrices: list[ModelMatrix]
    blocks: tuple[tuple[str, ...], ...]
    to_coefficients: np.ndarray
    """It standardises the columns, and centres them only where that leaves the model the same."""

    @classmethod
    def of(cls, group: str, bars: Sequence[RandomEffects], rows: pd.DataFrame, reference: pd.DataFrame) -> Slopes:
        matrices = [ModelMatrix.of(bar.terms, rows, reference) for bar in bars]
        names = [name for matrix in matrices for name in matrix.names]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The formula gives {group} a random {twice[0]} twice. Add 0 + to one of its terms.")
        if len(names) > _MOST_COLUMNS:
            raise InputError(f"Each {group} would have {len(names)} random effects. The limit is {_MOST_COLUMNS}.")
        blocks, scalings = list[tuple[str, ...]](), []
        for bar, matrix in zip(bars, matrices, strict=True):
            values = matrix.at(rows)
            if (
                not np.isfinite(values).all()
                or np.linalg.matrix_rank(values / np.abs(values).max(0).clip(1e-300)) < values.shape[1]
            ):
                raise InputError(f"The random slopes of {group} are not finite, or one determines another.")
            centres = values.mean(0) * (bar.is_correlated and Term() in bar.terms) * (np.arange(values.shape[1]) > 0)
            scaling = np.eye(len(centres))
            scaling[0] -= centres
            scalings.append(scaling / np.sqrt(((values - centres) ** 2).mean(0)))
            blocks += [tuple(matrix.names)] if bar.is_correlated else [(name,) for name in matrix.names]
        return cls(matrices, tuple(blocks), block_diag(*scalings))

    def at(self, rows: pd.DataFrame) -> np.ndarray:
        """(column, row)"""
        return (np.hstack([matrix.at(rows) for matrix in self.matrices]) @ self.to_coefficients).T


class Grouping(NamedTuple):
    name: str
    level: np.ndarray
    """Of each row, in order of appearance."""
    labels: list[str]
    slopes: Slopes | None = None


@dataclass(frozen=True)
class Specification:
    """A model, in the user's words."""

    formula: Formula
    family: Family
    zero_inflation: Formula | None = None

    def __post_init__(self) -> None:
        formula, family = self.formula, self.family
        if len(formula.responses) > 1 and not family.takes_trials:
            raise InputError("cbind(successes, failures) needs the binomial family.")
        if not (formula.responses[0].column or family.takes_trials or isinstance(family, GaussianFamily)):
            raise InputError(
                f"The response in '{formula.text}' must be one column, as counted. A rate or a transformed count has "
                "lost the size of its error: give the count, and its observation time as --exposure. A measurement "
                "takes the gaussian family."
            )
        if self.zero_inflation and not (family.is_discrete and family.takes_trials == (len(formula.responses) > 1)):
            raise InputError("Zero inflation is for counts, and for successes out of several trials.")
        others = {*formula.covariates, *formula.group_columns, *(self.zero_inflation or formula).covariates}
        if formula.response in others:
            raise InputError(f"{formula.response} is on both sides of '{formula.text}'.")

    @property
    def formulas(self) -> list[Formula]:
        return [self.formula, *filter(None, [self.zero_inflation])]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for formula in self.formulas for name in formula.columns))

    def responses(self, rows: pd.DataFrame, reference: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
        """And the trials, where there may be several. As in R, the second of two categories is a success."""
        first, *rest = (value_of(part, rows, reference) for part in self.formula.responses)
        if isinstance(first, pd.Categorical) and self.family.takes_trials and not rest:
            if len(first.categories) > 2:
                raise InputError(f"{self.formula.response} has {len(first.categories)} levels. A binomial one has two.")
            first = first.codes
        response, *failures = map(as_numbers, (first, *rest), self.formula.responses, strict=True)
        return response, response + failures[0] if failures else None


@dataclass(frozen=True)
class MixedDesign:
    formula: Formula
    family: Family
    table: pd.DataFrame
    response: np.ndarray
    trials: np.ndarray | None
    offset: np.ndarray
    covariates: Covariates
    groups: list[Grouping]
    """From the fewest levels to the most."""
    zero: Covariates | None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, model: Specification, rows: pd.DataFrame, reference: pd.DataFrame, offset: np.ndarray) -> MixedDesign:
        """`rows` are complete. `reference` is the table before any row was left out."""
        formula, notes = model.formula, list[str]()
        response, trials = checked_responses(model, rows, reference)
        covariates = covariates_of(formula.fixed, rows, reference, notes)
        zero = covariates_of(model.zero_inflation.fixed, rows, reference, notes) if model.zero_inflation else None
        family, groups = _groups(model, rows, reference, notes)
        if family.takes_trials and family.has_own_effect and (trials is None or trials.max() == 1):
            raise InputError("With one trial to a row, an observation's own effect cannot be told from chance.")
        trials = np.ones(len(rows)) if trials is None and family.takes_trials else trials
        return cls(formula, family, rows, response, trials, offset, covariates, groups, zero, notes)

    @property
    def exposure(self) -> np.ndarray:
        return np.exp(self.offset) if self.family.link.is_of_rate else np.ones(len(self.offset))

    @property
    def short_family(self) -> str:
        family = self.family
        change = "hurdle" if self.zero and family.is_truncated else "zero-inflated" if self.zero else "truncated"
        return f"{change} {family.name}" if self.zero or family.is_truncated else family.name

    def in_words(self) -> str:
        family = self.family
        own = ", with an" if family.has_own_effect else "" if family.has_own_variation else ", with no"
        return f"Family {self.short_family}{own and own + ' observation-level effect'}."

    def data(self, priors: Priors, *, by_likelihood: bool = False) -> MixedData:
        family, groups = self.family, self.groups
        units = family.units(self.response)._replace(exposure=self.exposure.mean())
        response = (self.response - units.origin) / units.size
        response = response if family.is_discrete else response.astype(np.float32).astype(float)
        offset = self.offset / units.size if family.link.is_linear else self.offset - np.log(units.exposure)
        form = Form(
            family,
            priors,
            tuple(self.covariates.names),
            tuple(
                GroupForm(each.name, len(each.labels), each.slopes.blocks if each.slopes else ((INTERCEPT,),))
                for each in groups
            ),
            tuple(self.zero.names if self.zero else ()),
            has_latent_rows=by_likelihood,
        )
        return MixedData(
            form,
            response,
            as_linear(self.covariates),
            tuple(
                GroupData(level, rounded(slopes.at(self.table)), slopes.to_coefficients) if slopes else GroupData(level)
                for _, level, _, slopes in groups
            ),
            rounded(offset),
            self.trials,
            as_linear(self.zero) if self.zero else None,
            units=units,
            constants=family.constants(response),
        )


def rounded(values: np.ndarray) -> np.ndarray:
    """Without the last digits, in which a change of unit leaves a trace that a sampler would amplify."""
    return np.round(values, 7) + 0.0


def as_linear(covariates: Covariates) -> Linear:
    return Linear(rounded(covariates.basis), covariates.to_coefficients)


def checked_responses(
    model: Specification, rows: pd.DataFrame, reference: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray | None]:
    family, (response, trials) = model.family, model.responses(rows, reference)
    faults = [(~np.isfinite(response), "Only finite numbers can be fitted."), *family.faults(response, trials)]
    if family.is_truncated and not model.zero_inflation:
        faults.append((response == 0, "A truncated count is never zero. For a hurdle model, add zero inflation."))
    for is_wrong, advice in faults:
        if is_wrong.any():
            row = is_wrong.argmax()
            of = "" if trials is None else f" of {trials[row]:.10g}"
            raise InputError(f"Row {rows.index[row]}: {model.formula.response} is {response[row]:.10g}{of}. {advice}")
    if family.is_discrete:
        return response.round(), None if trials is None else trials.round()
    return response, trials


def covariates_of(terms: Sequence[Term], rows: pd.DataFrame, reference: pd.DataFrame, notes: list[str]) -> Covariates:
    covariates = Covariates.of(terms, rows, reference)
    if covariates.aliased:
        notes.append(f"Left out, since the other terms already determine them: {', '.join(covariates.aliased)}.")
    return covariates


def levels_of(rows: pd.DataFrame, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's level of the grouping factor that these columns make, and the levels' names."""
    level, values = np.zeros(len(rows), int), [rows[name].array for name in columns]
    for column in values:
        level = pd.factorize(level * len(rows) + pd.factorize(column)[0])[0]
    first = np.unique(level, return_index=True)[1]
    return level, [
        ":".join(map(str, labels)) for labels in zip(*(column[first].tolist() for column in values), strict=True)
    ]


def _groups(
    model: Specification, rows: pd.DataFrame, reference: pd.DataFrame, notes: list[str]
) -> tuple[Family, list[Grouping]]:
    """A grouping factor with one row to a level is part of the family."""
    family, groups = model.family, list[Grouping]()
    for name, columns in model.formula.groups.items():
        (level, labels), bars = levels_of(rows, columns), model.formula.random[name]
        slopes = None if [bar.terms for bar in bars] == [(Term(),)] else Slopes.of(name, bars, rows, reference)
        if len(labels) == 1:
            raise InputError(f"{name} has one level, so it cannot be a random effect. Take it out of the formula.")
        if twin := next((other.name for other in groups if (other.level == level).all()), None):
            raise InputError(f"{twin} and {name} group the rows in the same way. Keep one of them in the formula.")
        if len(labels) == len(level):
            if slopes:
                raise InputError(f"{name} has one row for each level, which is too few for a random slope.")
            notes.append(f"{name} has one row for each level, so its variance is part of the observations' own.")
            family = family.with_own_effect()
            continue
        if len(labels) < _FEW_LEVELS:
            notes.append(
                f"{name} has only {len(labels)} levels. The data say little of its variance, which widens every "
                "repeatability and R²: consider making it a fixed effect."
            )
        groups.append(Grouping(name, level, labels, slopes))
    if (levels := sum(len(group.labels) for group in groups)) > MOST_LEVELS:
        raise InputError(f"The random effects have {levels:,} levels in all. A fit takes up to {MOST_LEVELS:,}.")
    return family, sorted(groups, key=lambda group: len(group.labels))
