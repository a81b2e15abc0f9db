"""The value of an expression in each row: numbers, truths, categories, or a matrix with a row for each."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from .functions import FUNCTIONS, OF_SAMPLES, Sample, is_among, is_logical, numeric, sequence
from .syntax import Expression

_PREFIXES: dict[str, np.ufunc] = {"+": np.positive, "-": np.negative, "!": np.logical_not}
_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}


def value_of(part: Expression, rows: pd.DataFrame, reference: pd.DataFrame) -> Any:
    """As in R, `scale` and its like look at all the `reference` rows, also those that lack some other value."""
    value = _value(part, rows, reference)
    if not isinstance(value, pd.Categorical | np.ndarray) or not np.ndim(value):
        raise InputError(f"{part.text} does not give a value for each row.")
    return value


def as_numbers(value: Any, part: Expression) -> np.ndarray:
    try:
        return numeric(value)
    except ValueError as error:
        raise InputError(f"Cannot compute {part.text}: {error}.") from None


def _value(part: Expression, rows: pd.DataFrame, reference: pd.DataFrame | None) -> Any:
    """With no `reference`, the rows are their own. They are then not fitted, and need not give numbers."""
    if part.column:
        column = rows[part.column]
        return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
    if not part.function:
        return part.constant
    arguments = [_value(each, rows, reference) for each in part.arguments]
    keywords = {name.replace(".", "_"): _value(each, rows, reference) for name, each in part.keywords.items()}
    if part.function in OF_SAMPLES:
        if not arguments or not np.ndim(x := as_numbers(arguments[0], part)):
            raise InputError(f"Cannot compute {part.text}: its first argument must be a column, with no name.")
        everywhere = x
        if reference is not None:
            complete = reference.dropna(subset=part.arguments[0].columns)
            everywhere = as_numbers(_value(part.arguments[0], complete, None), part)
            _require(np.isfinite(x), part.arguments[0], rows)
        arguments[0] = Sample(x, everywhere[np.isfinite(everywhere)])
    try:
        with np.errstate(all="ignore"):
            value = _applied(part.function, arguments, keywords)
    except ValueError as error:
        raise InputError(f"Cannot compute {part.text}: {error}.") from None
    if reference is not None and isinstance(value, np.ndarray) and value.ndim == 1:
        _require(~np.isnan(value), part, rows)  # here, since a comparison would turn it into FALSE
    return value


def _require(is_number: np.ndarray, part: Expression, rows: pd.DataFrame) -> None:
    if not is_number.all():
        raise InputError(f"Row {rows.index[is_number.argmin()]}: {part.text} is not a finite number.")


def _applied(function: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    match function, arguments:
        case name, _ if name in FUNCTIONS:
            return _called(FUNCTIONS[name], arguments, keywords)
        case "(", [inner]:
            return inner
        case ":", [first, last]:
            return sequence(first, last)
        case "%in%", [x, table]:
            return is_among(x, table)
        case "==" | "!=", [one, other] if _compares_levels(one, other) or _compares_levels(other, one):
            x, level = (one, other) if isinstance(one, pd.Categorical) else (other, one)
            if isinstance(level, tuple) or np.ndim(level):
                raise ValueError("a category can be compared with one of its levels only")
            return is_among(x, level) == (function == "==")
        case _, [operand]:
            return _PREFIXES[function](numeric(operand))
        case _ if function in _OPERATORS:
            return _OPERATORS[function](*map(numeric, arguments))
    raise ValueError(f"{function} cannot be used inside a function")


def _compares_levels(x: Any, other: Any) -> bool:
    """TRUE and FALSE are levels beside text, and numbers beside anything else."""
    return isinstance(x, pd.Categorical) and (isinstance(other, str) or not is_logical(x))


def _called(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Any:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        names = (
            f"{name.replace('_', '.').replace('sample', 'x')}{'=' * (each.kind is each.KEYWORD_ONLY)}"
            for name, each in signature.parameters.items()
        )
        raise ValueError(f"the arguments that it takes here are ({', '.join(names)})") from None
    return function(*arguments, **keywords)
