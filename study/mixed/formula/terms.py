"""What a formula's operators mean: its response, terms, offsets and groups, as R's `terms` and lme4 find them."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...errors import InputError
from .functions import FUNCTIONS
from .syntax import Expression, sides, unreadable
from .values import as_numbers, value_of

CONSTANTS = {"pi": math.pi, "T": True, "F": False}
"""As in R, a column of the same name comes first."""
_MOST_TERMS = 500
_BARS = ("|", "||")
_AS_CATEGORY = ("factor", "as.factor")

type _Terms = list[frozenset[Expression]]


@dataclass(frozen=True)
class Term:
    """The product of some variables, each a column or a function of columns. The intercept has none."""

    variables: tuple[Expression, ...] = ()

    @property
    def name(self) -> str:
        return ":".join(variable.label for variable in self.variables) or "Intercept"

    @property
    def columns(self) -> set[str]:
        return {name for variable in self.variables for name in variable.columns}


@dataclass(frozen=True)
class Formula:
    text: str
    response: str
    fixed: tuple[Term, ...]
    """The intercept, the main effects, and then the interactions by their order."""
    groups: dict[str, tuple[str, ...]]
    """The columns that make up each grouping factor."""
    variables: tuple[Expression, ...]
    """All but those of the groups. One that was subtracted still counts towards a row's being complete."""

    @classmethod
    def parse(cls, text: str) -> Formula:
        response, right = sides(text)
        if not response.column:
            raise InputError(
                f"The response in '{text}' must be one column, as counted. A rate or a transformed count has lost "
                "the size of its error: give the count, and its observation time as --exposure. For a transformed "
                "outcome, add a column to the table."
            )
        if right.function in _BARS:
            raise unreadable(text, f"unexpected '{right.function}' outside brackets")
        for part in right.parts():
            if re.match(r"[\w.]", part.function) and part.function not in FUNCTIONS:
                raise InputError(
                    f"Unknown function '{part.function}' in a formula. Add {part.text} to the table as a column, or "
                    f"choose from: {', '.join(FUNCTIONS)}."
                )
        found = _Expansion()
        terms = sorted(found.terms(right), key=len)
        fixed = (*([Term()] if found.has_intercept else []), *map(found.in_order, terms))
        return cls(text, response.column, fixed, found.groups, tuple(found.variables))

    @property
    def offsets(self) -> tuple[Expression, ...]:
        return tuple(variable for variable in self.variables if variable.function == "offset")

    @property
    def group_columns(self) -> list[str]:
        return [name for columns in self.groups.values() for name in columns]

    @property
    def covariates(self) -> list[str]:
        return sorted({name for term in (*self.fixed, Term(self.offsets)) for name in term.columns})

    @property
    def columns(self) -> list[str]:
        named = sorted(Term(self.variables).columns)
        return list(dict.fromkeys([self.response, *named, *self.group_columns]))

    @property
    def constants(self) -> set[str]:
        """The names that may be R's constants: `pi` in sin(pi*x), but not in log(pi)."""
        alone = (variable for variable in self.variables if set(variable.columns) <= set(CONSTANTS))
        columns = {self.response, *self.group_columns, *(variable.columns[0] for variable in alone)}
        return (set(CONSTANTS) & set(self.columns)) - columns

    @property
    def categories(self) -> set[str]:
        """The columns that the formula uses only as categories."""
        parts = [part for variable in self.variables for part in variable.parts()]
        mentions = Counter(part.column for part in parts if part.column)
        declared = Counter(part.inputs[0].column for part in parts if part.function in _AS_CATEGORY and part.inputs)
        return {name for name in mentions if declared[name] == mentions[name]}

    def offset(self, rows: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray:
        return sum((as_numbers(value_of(each, rows, reference), each) for each in self.offsets), np.zeros(len(rows)))


@dataclass
class _Expansion:
    """Multiplies the operators out, and keeps what it meets on the way."""

    variables: list[Expression] = field(default_factory=list)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    has_intercept: bool = True

    def in_order(self, term: frozenset[Expression]) -> Term:
        return Term(tuple(sorted(term, key=self.variables.index)))

    def terms(self, part: Expression, *, is_subtracted: bool = False, within: Expression | None = None) -> _Terms:
        """`within` is the interaction or subtraction around this part, where R would ignore an offset or a group."""
        match part.function, part.arguments:
            case "(" | "+", operands:
                return _distinct(
                    [term for each in operands for term in self.terms(each, is_subtracted=is_subtracted, within=within)]
                )
            case "-", (*first, second):
                kept = self.terms(first[0], is_subtracted=is_subtracted, within=within) if first else []
                removed = self.terms(second, is_subtracted=not is_subtracted, within=part)
                return [term for term in kept if term not in removed]
            case "^", (base, power):
                if not isinstance(power.constant, float) or power.constant < 2 or not power.constant.is_integer():
                    raise InputError(f"{part.text} is no order of interaction. For a power, write I({part.text}).")
                terms = crossed = self._operand(base, part, is_subtracted)
                for _ in range(min(int(power.constant), len(self.variables) + 1) - 1):
                    crossed = _distinct(left | right for left in terms for right in crossed)
                return crossed
            case ":" | "*" | "/" | "%in%", operands:
                left, right = (self._operand(each, part, is_subtracted) for each in operands)
                return _distinct(_joined(part.function, left, right))
            case "|" | "||" | "offset", _ if within:
                raise InputError(f"{part.text} can only be added to a formula. It cannot be part of {within.text}.")
            case "|" | "||", (effects, grouping):
                self._add_groups(part, effects, grouping)
                return []
            case "", _ if part.constant in (0, 1) and not isinstance(part.constant, bool):
                self.has_intercept = bool(part.constant) != is_subtracted
                return []
        if not part.columns:
            around = f" For arithmetic, write I({within.text})." if within else ""
            raise InputError(f"The formula has a bare number or text, {part.text}, in place of a column.{around}")
        if part not in self.variables:
            self.variables.append(part)
        return [] if part.function == "offset" else [frozenset([part])]

    def _operand(self, part: Expression, whole: Expression, is_subtracted: bool) -> _Terms:
        if not (terms := self.terms(part, is_subtracted=is_subtracted, within=whole)):
            raise InputError(f"In {whole.text}, {part.text} holds no term. For arithmetic, write I({whole.text}).")
        return terms

    def _add_groups(self, bar: Expression, effects: Expression, grouping: Expression) -> None:
        if effects.text != "1":
            raise InputError(f"({bar.text}) is a random slope. Only random intercepts, (1|group), can be fitted.")
        found = _Expansion()
        terms = found.terms(grouping, within=bar)
        plain = {
            each: each.inputs[0] if each.function in _AS_CATEGORY and len(each.inputs) == 1 else each
            for each in found.variables
        }
        if not terms or not all(each.column for each in plain.values()):
            raise InputError(f"Write ({bar.text}) with plain column names, which are always taken as labels.")
        for term in terms:
            columns = tuple(dict.fromkeys(plain[each].column for each in found.in_order(term).variables))
            if set(columns) not in map(set, self.groups.values()):
                self.groups[":".join(columns)] = columns


def _joined(operator: str, left: _Terms, right: _Terms) -> _Terms:
    if operator == "/":
        return [*left, *(term.union(*left) for term in right)]
    if operator == "%in%":
        return [term.union(*right) for term in left]
    return [*(left + right if operator == "*" else []), *(one | other for one in left for other in right)]


def _distinct(terms: Iterable[frozenset[Expression]]) -> _Terms:
    if len(distinct := list(dict.fromkeys(terms))) > _MOST_TERMS:
        raise InputError(f"The formula has over {_MOST_TERMS} terms. Take out some of its interactions.")
    return distinct
