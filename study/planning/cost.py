"""A design's cost as an arithmetic expression. It is parsed, and never run as Python."""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from ..errors import InputError, require_known

_LONGEST = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_OF_ONE: dict[str, Callable[..., Any]] = {"ceil": np.ceil, "floor": np.floor, "sqrt": np.sqrt, "log": np.log}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
_ALLOWED = f"numbers, factors, + - * / ^, brackets, FACTOR == 'level', and {', '.join([*_OF_ONE, *_OF_SEVERAL])}"


def costs_of(expression: str, levels: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """The cost of each of `count` designs, given each factor's level in them."""
    if len(expression) > _LONGEST:
        raise InputError(f"--cost has {len(expression):,} characters; the limit is {_LONGEST}.")

    def level_of(name: str) -> np.ndarray:
        require_known(name, levels, "factor in --cost (an effort, or a factor with one level)")
        return levels[name]

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name(id=name):
                if level_of(name).dtype.kind not in "biuf":
                    raise InputError(f"The levels of {name} are text. Price one as in 500 * ({name} == 'level').")
                return level_of(name).astype(float)
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Eq()], comparators=[ast.Constant(value=level)]):
                require_known(level, dict.fromkeys(level_of(name).tolist()), f"level of {name}")
                return (level_of(name) == level).astype(float)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](value(left), value(right))
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](value(operand))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _OF_ONE:
                return _OF_ONE[name](value(argument))
            case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as arguments, keywords=[]) if name in _OF_SEVERAL:
                return reduce(_OF_SEVERAL[name], map(value, arguments))
        raise InputError(f"--cost cannot hold {ast.unparse(node)}. It may use {_ALLOWED}.")

    try:
        with np.errstate(all="ignore"):
            costs = np.broadcast_to(value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body), count)
    except SyntaxError, RecursionError, OverflowError:
        raise InputError(f"Cannot read --cost '{expression}'. It may use {_ALLOWED}.") from None
    if not (np.isfinite(costs) & (costs > 0)).all():
        raise InputError(f"--cost '{expression}' must be a positive number for every design, and is not.")
    return costs
