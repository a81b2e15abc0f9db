"""What a formula's operators mean: its response, terms, offsets and groups, as R's `terms` and lme4 find them."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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


class RandomEffects(NamedTuple):
    """What stands before one bar: the terms whose coefficients differ among a grouping factor's levels."""

    terms: tuple[Term, ...]
    is_correlated: bool = True


@dataclass(frozen=True)
class Formula:
    text: str
    responses: tuple[Expression, ...]
    """One, or the successes and failures of cbind(successes, failures). None in a formula that starts with its ~."""
    fixed: tuple[Term, ...]
    """The intercept, the main effects, and then the interactions by their order."""
    groups: dict[str, tuple[str, ...]]
    """The columns that make up each grouping factor."""
    random: dict[str, tuple[RandomEffects, ...]]
    variables: tuple[Expression, ...]
    """All but the grouping factors. One that was subtracted still counts towards a row's being complete."""

    @classmethod
    def parse(cls, text: str) -> Formula:
        left, right = sides(text)
        if left is None:
            raise unreadable(text, "it has no response before its ~")
        is_pair = left.function == "cbind"
        if is_pair and (len(left.arguments) != 2 or left.keywords):
            raise InputError(f"Write {left.text} as cbind(successes, failures).")
        responses = left.arguments if is_pair else (left,)
        if not responses[0].columns:
            raise unreadable(text, "its response names no column")
        return cls._of(text, responses, right)

    @classmethod
    def of_covariates(cls, text: str) -> Formula:
        """From "~ 1" or "~ depth"."""
        left, right = sides(text if "~" in str(text) else f"~ {text}")
        formula = cls._of(text, (), right)
        if left is not None or formula.groups or formula.offsets:
            raise InputError(f"'{text}' takes covariates alone, as '~ 1' or '~ depth': no response, group or offset.")
        return formula

    @classmethod
    def _of(cls, text: str, responses: tuple[Expression, ...], right: Expression) -> Formula:
        if right.function in _BARS:
            raise unreadable(text, f"unexpected '{right.function}' outside brackets")
        for part in (part for side in (*responses, right) for part in side.parts()):
            if re.match(r"[\w.]", part.function) and part.function not in FUNCTIONS:
                raise InputError(
                    f"Unknown function '{part.function}' in a formula. Add {part.text} to the table as a column, or "
                    f"choose from: {', '.join(FUNCTIONS)}."
                )
        found = _Expansion()
        fixed = found.model(right)
        variables = tuple(dict.fromkeys([*found.variables, *found.of_slopes]))
        return cls(text, responses, fixed, found.groups, found.random, variables)

    @property
    def response(self) -> str:
        """Its name, or that of the successes."""
        return self.responses[0].label

    @property
    def response_columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.responses for name in part.columns))

    def with_intercept_for(self, column: str) -> Formula:
        groups, random = {column: (column,), **self.groups}, {column: (RandomEffects((Term(),)),), **self.random}
        return replace(self, groups=groups, random=random)

    @property
    def offsets(self) -> tuple[Expression, ...]:
        return tuple(variable for variable in self.variables if variable.function == "offset")

    @property
    def group_columns(self) -> list[str]:
        return [name for columns in self.groups.values() for name in columns]

    @property
    def covariates(self) -> list[str]:
        slopes = (term for bars in self.random.values() for bar in bars for term in bar.terms)
        return sorted({name for term in (*self.fixed, *slopes, Term(self.offsets)) for name in term.columns})

    @property
    def columns(self) -> list[str]:
        named = sorted(Term(self.variables).columns)
        return list(dict.fromkeys([*self.response_columns, *named, *self.group_columns]))

    @property
    def constants(self) -> set[str]:
        """The names that may be R's constants: `pi` in sin(pi*x), but not in log(pi)."""
        alone = (each for each in (*self.responses, *self.variables) if set(each.columns) <= set(CONSTANTS))
        columns = {*self.group_columns, *(name for variable in alone for name in variable.columns[:1])}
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
    random: dict[str, tuple[RandomEffects, ...]] = field(default_factory=dict)
    of_slopes: list[Expression] = field(default_factory=list)
    has_intercept: bool = True

    def model(self, side: Expression) -> tuple[Term, ...]:
        terms = sorted(self.terms(side), key=len)
        return *([Term()] if self.has_intercept else []), *map(self.in_order, terms)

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
        before = _Expansion()
        varying = before.model(effects)
        if not varying or before.groups or any(variable.function == "offset" for variable in before.variables):
            raise InputError(f"({bar.text}) needs 1 or covariates before its bar, as in (1|nest) or (age|nest).")
        self.of_slopes += before.variables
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
            name = next((name for name, known in self.groups.items() if set(known) == set(columns)), ":".join(columns))
            self.groups.setdefault(name, columns)
            added = RandomEffects(varying, bar.function == "|" or varying == (Term(),))
            self.random[name] = tuple(dict.fromkeys([*self.random.get(name, ()), added]))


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
