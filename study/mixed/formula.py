"""lme4-style formulas, parsed and turned into matrices by the `formulae` library."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from formulae import model_description
from formulae.environment import Environment
from formulae.matrices import DesignMatrices
from formulae.parser import Parser
from formulae.scanner import Scanner
from formulae.terms import Intercept, Model, Variable

from ..errors import InputError, require_known

MOST_COEFFICIENTS = 200
_MOST_CHARACTERS = 5000
_EXAMPLE = 'A formula looks like "visits ~ age * sex + (1|nest)"; put a name with spaces in `backticks`.'
_MATHS = {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")}
_AS_CATEGORY = ("factor", "as.factor", "C")
_FUNCTIONS = [*_MATHS, *_AS_CATEGORY, "I", "offset", "scale", "center", "poly", "bs"]
_ALIASED = 1e-10  # the share of a column's length that must be its own


def _factor(values: pd.Series) -> pd.Series:
    return values.astype("category")


_ENVIRONMENT = Environment([{**_MATHS, "factor": _factor, "as": SimpleNamespace(factor=_factor)}])


@dataclass(frozen=True)
class Formula:
    text: str
    response: str
    fixed: tuple[Any, ...]
    """formulae's terms, the intercept included."""
    offsets: tuple[Any, ...]
    groups: dict[str, tuple[str, ...]]
    """The columns that make up each grouping factor."""

    @classmethod
    def parse(cls, text: str) -> Formula:
        if not isinstance(text, str) or text.count("~") != 1 or len(text) > _MOST_CHARACTERS:
            raise InputError(f"Cannot read the formula {str(text)[:200]!r}. {_EXAMPLE}")
        # formulae spells R's ^ as **, and knows only ASCII names unless they are quoted.
        spelt = re.sub(r"`[^`]*`|\^|[\w.]*[^\W\x00-\x7f][\w.]*", lambda found: _respelt(found[0]), text)
        for function in re.findall(r"([^\W\d][\w.]*)\s*\(", re.sub(r"`[^`]*`", "``", spelt)):
            require_known(function, _FUNCTIONS, "function in a formula")
        if re.search(r"[/(*+-]", re.sub(r"`[^`]*`", "", spelt).split("~")[0]):
            raise InputError(
                f"The response in '{text}' must be one column, as counted. A rate or a transformed count has lost "
                "the size of its error: give the count, and its observation time as --exposure."
            )
        try:
            parser = Parser(Scanner(spelt).scan())
            parser.parse()
            if not parser.at_end():  # formulae would drop the rest without a word
                raise ValueError(f"unexpected '{parser.peek().lexeme}'")
            model = model_description(spelt)
            response = model.response.term.components[0].name
        except Exception as error:  # formulae raises a dozen kinds
            raise InputError(f"Cannot read the formula '{text}' ({error}). {_EXAMPLE}") from error
        for term in model.group_terms:
            if not isinstance(term.expr, Intercept):
                raise InputError(f"({term.name}) is a random slope. Only random intercepts, (1|group), can be fitted.")
            if not all(isinstance(part, Variable) for part in term.factor.components):
                raise InputError(f"Write ({term.name}) with plain column names, which are always taken as labels.")
        for term in model.common_terms:
            if not all(isinstance(part.name, str) for part in getattr(term, "components", ())):
                raise InputError(f"The term {term.name} in '{text}' holds a bare number. {_EXAMPLE}")
        offsets = tuple(term for term in model.common_terms if term.name.startswith("offset("))
        fixed = tuple(term for term in model.common_terms if not term.name.startswith("offset("))
        groups = {term.factor.name: tuple(part.name for part in term.factor.components) for term in model.group_terms}
        return cls(text, response, fixed, offsets, groups)

    @property
    def covariates(self) -> list[str]:
        return sorted({name for term in (*self.fixed, *self.offsets) for name in term.var_names} - {""})

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([self.response, *self.covariates, *sum(self.groups.values(), ())]))

    @property
    def categories(self) -> set[str]:
        """The columns that the formula itself declares categorical."""
        parts = (part for term in self.fixed for part in getattr(term, "components", ()))
        declared = (part for part in parts if part.name.split("(")[0] in _AS_CATEGORY and "(" in part.name)
        return {name for part in declared for name in part.var_names if part.name.endswith(f"({name})")}

    def offset(self, rows: pd.DataFrame) -> np.ndarray:
        return sum((_evaluated([term], rows).design_matrix[:, 0] for term in self.offsets), np.zeros(len(rows)))


def _respelt(token: str) -> str:
    if token == "^":
        return "**"
    return token if token.startswith("`") else f"`{token}`"


def _evaluated(terms: Sequence[Any], rows: pd.DataFrame) -> Any:
    try:
        with np.errstate(all="ignore"):
            # Terms share their parts, and formulae would give a shared part one coding for all of them.
            return DesignMatrices(Model(*map(deepcopy, terms)), rows, _ENVIRONMENT).common
    except Exception as error:
        names = " + ".join(term.name for term in terms)
        raise InputError(f"Cannot compute {names}: {error}. Is a column of text used as a number?") from error


@dataclass(frozen=True)
class Covariates:
    """The fixed effects, as an intercept and uncorrelated columns of SD 1, which no unit or origin changes."""

    names: list[str]
    aliased: list[str]
    """Columns that were left out, because the others determine them."""
    basis: np.ndarray
    design: np.ndarray
    """A column of ones, and then `basis`."""
    to_coefficients: np.ndarray
    """Turns the intercept and the slopes on `basis` into the named coefficients."""
    basis_at: Callable[[pd.DataFrame], np.ndarray]
    """For other values of the covariates."""

    @classmethod
    def of(cls, terms: Sequence[Any], rows: pd.DataFrame) -> Covariates:
        _check_width(terms, rows)
        evaluated = _evaluated(terms or [Intercept()], rows)
        names = [label for term in evaluated.terms.values() for label in term.labels]
        matrix = evaluated.design_matrix.astype(float)
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise InputError(f"Row {rows.index[row]}: {names[column]} is not a finite number.")

        kept, _ = _independent(matrix)
        _, orthonormal = _independent(np.column_stack([np.ones(len(rows)), matrix[:, kept]]))
        if orthonormal.shape[1] > len(kept) or not terms:
            raise InputError("The formula needs an intercept: without one, the units would change the results.")
        if len(kept) > len(rows) - 3:
            raise InputError(f"{len(rows)} complete rows are too few for {len(kept)} coefficients.")
        basis = orthonormal[:, 1:] * np.sqrt(len(rows) - 1)
        lengths = np.linalg.norm(matrix[:, kept], axis=0)
        design = np.column_stack([np.ones(len(rows)), basis])
        to_coefficients = np.linalg.lstsq(matrix[:, kept] / lengths, design)[0] / lengths[:, None]

        def basis_at(other: pd.DataFrame) -> np.ndarray:
            return evaluated.evaluate_new_data(other).design_matrix[:, kept] @ to_coefficients[:, 1:]

        aliased = [name for column, name in enumerate(names) if column not in kept]
        return cls([names[column] for column in kept], aliased, basis, design, to_coefficients, basis_at)


def _check_width(terms: Sequence[Any], rows: pd.DataFrame) -> None:
    levels = {name: len(rows[name].cat.categories) for name in rows.select_dtypes("category")}
    widths = {term.name: np.prod([levels.get(name, 2) - 1.0 for name in term.var_names]) for term in terms}
    if sum(widths.values()) > MOST_COEFFICIENTS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The formula has over {MOST_COEFFICIENTS} coefficients, {widths[widest]:,.0f} of them for {widest}. "
            "Labels with many levels belong in a random intercept, (1|column)."
        )


def _independent(matrix: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The columns that add something to those before them, and an orthonormal basis of these (Gram-Schmidt)."""
    kept: list[int] = []
    basis = np.zeros(matrix.shape, order="F")
    for number, column in enumerate(matrix.T):
        own = column
        for _ in range(2):
            own = own - basis[:, : len(kept)] @ (own @ basis[:, : len(kept)])
        if np.linalg.norm(own) > _ALIASED * np.linalg.norm(column):
            basis[:, len(kept)] = own / np.linalg.norm(own)
            kept.append(number)
    return kept, basis[:, : len(kept)]
