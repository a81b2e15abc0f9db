"""The columns that a formula's terms give, as R's `model.matrix` makes them with treatment contrasts."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from ...errors import InputError
from .functions import MOST_COEFFICIENTS, factor
from .syntax import Expression
from .terms import Term
from .values import value_of


@dataclass(frozen=True)
class ModelMatrix:
    columns: dict[Term, list[list[str]]]
    """For each variable of each term: the levels that get a column, the numbers of its columns, or one blank."""
    levels: dict[Expression, list[str]]
    """Of the variables that are categories."""
    reference: pd.DataFrame

    @classmethod
    def of(cls, terms: Sequence[Term], rows: pd.DataFrame, reference: pd.DataFrame) -> ModelMatrix:
        """`rows` are fitted, and decide the levels. `reference` is the table before any row was left out."""
        levels, parts = {}, {}
        for variable in dict.fromkeys(variable for term in terms for variable in term.variables):
            value = _column(variable, rows, reference)
            if (variable.column or isinstance(value, pd.Categorical)) and len(pd.unique(value)) == 1:
                raise InputError(f"{variable.label} is the same in every complete row. Take it out of the formula.")
            if isinstance(value, pd.Categorical):
                levels[variable] = parts[variable] = value.remove_unused_categories().categories.tolist()
            else:
                parts[variable] = [str(number) for number in range(value.shape[1])] if value.ndim == 2 else [""]

        columns = {}
        earlier: list[set[Expression]] = []
        has_constant = Term() in terms
        for term in terms:
            coded = []
            for variable in term.variables:
                # A category loses its first level where the rest of the term is within an earlier one. With no
                # intercept, the first category of all stands in for it.
                rest = set(term.variables) - {variable}
                is_contrast = variable in levels and has_constant and any(rest <= other for other in [set(), *earlier])
                coded.append(parts[variable][1:] if is_contrast else parts[variable])
                has_constant |= variable in levels
            columns[term] = coded
            earlier.append(set(term.variables))
        _check_width({term.name: math.prod(map(len, coded)) for term, coded in columns.items()})
        return cls(columns, levels, reference)

    @property
    def names(self) -> list[str]:
        return [
            ":".join(
                each.label + (f"[{part}]" if part else "") for each, part in zip(term.variables, parts, strict=True)
            )
            or term.name
            for term, parts in self._every_column()
        ]

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys(variable for term in self.columns for variable in term.variables))

    def at(self, rows: pd.DataFrame, only: Collection[Expression] | None = None) -> np.ndarray:
        """With `only` some variables, the others count as 1."""
        values = {each: _column(each, rows, self.reference) for each in self.variables if only is None or each in only}
        for variable in self.levels.keys() & values.keys():
            if unknown := sorted(set(pd.unique(values[variable])) - set(self.levels[variable])):
                raise InputError(f"{variable.label} is needed at {unknown[0]}, which is none of its levels.")
        every = self._every_column()
        matrix = np.ones((len(rows), len(every)), order="F")
        with np.errstate(all="ignore"):
            for number, (term, parts) in enumerate(every):
                for variable, part in zip(term.variables, parts, strict=True):
                    if variable not in values:
                        continue
                    if variable in self.levels:
                        matrix[:, number] *= values[variable] == part
                    else:
                        matrix[:, number] *= values[variable][:, int(part)] if part else values[variable]
        return matrix

    def _every_column(self) -> list[tuple[Term, tuple[str, ...]]]:
        """Within a term, the first variable changes fastest."""
        return [(term, parts[::-1]) for term, coded in self.columns.items() for parts in product(*coded[::-1])]


def _column(variable: Expression, rows: pd.DataFrame, reference: pd.DataFrame) -> pd.Categorical | np.ndarray:
    value = value_of(variable, rows, reference)
    return factor(value) if value.dtype == bool else value


def _check_width(widths: dict[str, int]) -> None:
    if sum(widths.values()) > MOST_COEFFICIENTS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The formula has over {MOST_COEFFICIENTS} coefficients, {widths[widest]:,} of them for {widest}. "
            "Merge some levels or, in a model of counts, make them a random intercept, (1|column)."
        )
