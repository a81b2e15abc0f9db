"""Check configured values against the annotations of the function or class that will receive them."""

import inspect
import math
import os
from annotationlib import Format
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

from ..errors import InputError, require_known

REQUIRED = inspect.Parameter.empty
FilePath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Range:
    """Bounds on a number, written `Annotated[float, Range(above=0, at_most=1)]`."""

    above: float = -math.inf
    at_least: float = -math.inf
    below: float = math.inf
    at_most: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.above < value < self.below and self.at_least <= value <= self.at_most

    def __str__(self) -> str:
        bounds = ((name.replace("_", " "), bound) for name, bound in vars(self).items())
        return " and ".join(f"{name} {bound:,.10g}" for name, bound in bounds if math.isfinite(bound))


Positive = Annotated[float, Range(above=0)]
Probability = Annotated[float, Range(at_least=0, at_most=1)]
Level = Annotated[float, Range(at_least=0.5, at_most=0.999)]
Count = Annotated[int, Range(at_least=1)]
Seed = Annotated[int, Range(at_least=0, below=2**32)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the annotated type, or refuse it. Other annotations accept anything."""
    kind, *notes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    if get_origin(kind) is Literal:
        require_known(value, get_args(kind), name)
        return next(choice for choice in get_args(kind) if str(choice) == str(value))
    if kind is bool and not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    if kind is str:
        if isinstance(value, bool) or not isinstance(value, str | Real):
            raise InputError(f"{name} must be text, not {value!r}. Put it in quotes.")
        return str(value)
    if kind in (int, float):
        value = _number(name, value, kind)
        for bounds in notes:
            if isinstance(bounds, Range) and value not in bounds:
                raise InputError(f"{name} must be {bounds}, not {value:,.10g}.")
    return value


def checked_each(values: Mapping[str, Any], annotations: Mapping[str, Any], what: str) -> dict[str, Any]:
    for name in values:
        require_known(name, annotations, what)
    return {name: checked(name, value, annotations[name]) for name, value in values.items()}


def _number(name: str, value: Any, kind: type) -> int | float:
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(float(str(value))) < math.inf:
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if kind is int and not isinstance(value, Integral) and not float(value).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return kind(value) + 0  # adding 0 turns -0.0 into 0.0


def parameters_of(receiver: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters of a function or dataclass. One without an annotation takes its default's type."""
    named = {}
    for name, parameter in _signature(receiver).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        inferred = parameter.annotation is REQUIRED and type(parameter.default) in (bool, float, str)
        named[name] = parameter.replace(annotation=type(parameter.default)) if inferred else parameter
    return named


def is_annotated(receiver: Callable[..., Any], name: str) -> bool:
    return _signature(receiver).parameters[name].annotation is not REQUIRED


def arguments_for(
    receiver: Callable[..., Any], offered: Mapping[str, Any], what: str, given: Container[str] = ()
) -> dict[str, Any]:
    """The offered values that a function names, or all of them if it takes `**`. It has the `given` ones already."""
    named = {name: parameter for name, parameter in parameters_of(receiver).items() if name not in given}
    for name, parameter in named.items():
        if parameter.default is REQUIRED and name not in offered:
            require_known(name, offered, what)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in _signature(receiver).parameters.values())
    return {name: value for name, value in offered.items() if name in named or (takes_any and name not in given)}


def _signature(receiver: Any) -> inspect.Signature:
    # Remembered, since a plain method's arguments are looked up for every data set.
    return (_remembered_signature if isinstance(receiver, Hashable) else _read_signature)(receiver)


def _read_signature(receiver: Any) -> inspect.Signature:
    try:
        return inspect.signature(receiver, eval_str=True)
    except NameError:  # an annotation that only a type checker, or only the driver, can see
        return inspect.signature(receiver, annotation_format=Format.FORWARDREF)


_remembered_signature = lru_cache(maxsize=256)(_read_signature)
