"""Expand factors, listed cells and exclusions into a design's cells."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Literal, get_args, get_origin

from ..definition import Study
from ..errors import InputError, require_known
from ..io.arguments import REQUIRED, arguments_for, checked, is_annotated, parameters_of
from ..io.levels import SCALARS, Levels, as_typed, cell_key, describe, level_key
from .spelling import Spelled, each_leaf, unspelled

MAX_CELLS = 100_000

_Grid = dict[str, list[Any]]


def factors_of(simulate: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(list(parameters_of(simulate).items())[1:])


def default_levels(simulate: Callable[..., Any]) -> Levels:
    """The defaults that could be written in a design."""
    defaults = {}
    for name, parameter in factors_of(simulate).items():
        if _is_level(parameter.default):
            is_scalar = isinstance(parameter.default, SCALARS)
            level = _checked(parameter, parameter.default, True) if is_scalar else parameter.default
            defaults[name] = each_leaf(lambda leaf: leaf, level)
    return defaults


def expand_cells(study: Study, config: Mapping[str, Any]) -> list[Levels]:
    """Every cell, checked, with a level for each of the simulator's factors in the simulator's order."""
    parameters, defaults = factors_of(study.simulate), default_levels(study.simulate)
    crossed = checked_levels(config["factors"], study.simulate, "factors")
    grids = [crossed | checked_levels(e, study.simulate, "cells") for e in as_list(config["cells"])] or [crossed]
    # A default that is null or a list makes a column only where the design sets its factor.
    named = {name for grid in grids for name in grid} | {n for n in defaults if isinstance(defaults[n], SCALARS)}
    names = [name for name, parameter in parameters.items() if parameter.default is REQUIRED or name in named]
    grids = [{name: [defaults[name]] for name in names if name in defaults} | grid for grid in grids]

    size = sum(math.prod(map(len, grid.values())) for grid in grids)
    if size > MAX_CELLS:
        raise InputError(f"The design has at least {size:,} cells; the limit is {MAX_CELLS:,}. Use fewer levels.")
    for name in names:
        if not all(name in grid for grid in grids):
            raise InputError(f"The simulator's factor '{name}' has no level: set factors.{name}.")
        if len({isinstance(level, str) for grid in grids for level in grid[name] if isinstance(level, SCALARS)}) > 1:
            raise InputError(f"The levels of {name} mix text with other values. If all are text, put them in quotes.")
        held = {level_key(level): as_typed(level) for grid in grids for level in grid[name]}
        if len(set(held.values())) < len(held):
            raise InputError(f"Two levels of {name} would look the same in tables: {', '.join(held.values())[:200]}.")

    rows = (dict(zip(names, row, strict=True)) for grid in grids for row in product(*(grid[name] for name in names)))
    distinct = {cell_key(cell): cell for cell in rows}
    cells = [distinct[key] for key in sorted(distinct)]
    exclusions = [checked_levels(entry, study.simulate, "exclude") for entry in as_list(config["exclude"])]
    excluded = {place for exclusion in exclusions for place in _matches(exclusion, cells, defaults)}
    cells = [cell for place, cell in enumerate(cells) if place not in excluded]
    if not cells:
        raise InputError("exclude leaves no cell to run.")
    if study.check:
        for cell in cells:
            study.check(**arguments_for(study.check, defaults | cell, "factor"))
    return cells


def _matches(exclusion: _Grid, cells: Sequence[Levels], defaults: Levels) -> list[int]:
    places = list(range(len(cells)))
    for name, levels in exclusion.items():
        held = {level_key(level): level for cell in cells for level in [cell.get(name, defaults.get(name))]}
        if strangers := [level for level in levels if level_key(level) not in held]:
            raise InputError(
                f"exclude names {name}={as_typed(strangers[0])}, which no cell has. Its levels are "
                f"{as_typed(list(held.values())[:30])}. Mend that entry, or run without any by '~exclude'."
            )
        wanted = set(map(level_key, levels))
        places = [place for place in places if level_key(cells[place].get(name, defaults.get(name))) in wanted]
    if not places:
        raise InputError(f"exclude names {describe(exclusion)}, but no cell has these levels together.")
    return places


def checked_levels(entry: Any, simulate: Callable[..., Any], where: str) -> _Grid:
    if not isinstance(entry, dict):
        raise InputError(f"Each entry of {where} names factors and their levels, as in {{r2: 0.5}}, not {entry}.")
    parameters, levels = factors_of(simulate), {}
    for name, given in entry.items():
        require_known(name, parameters, "factor")
        if given == []:
            raise InputError(f"{where}.{name} has no levels.")
        read, is_strict = {}, is_annotated(simulate, name)
        for meant in _as_meant(parameters[name], as_list(given)):
            if not _is_level(meant):
                raise InputError(
                    f"A level of {name} must be a number, text, true, false, null, a list or a dict, not {meant!r}."
                )
            level = each_leaf(_tidy, _checked(parameters[name], meant, is_strict))
            read[level_key(level)] = level
        levels[name] = list(read.values())
    return levels


def _as_meant(factor: inspect.Parameter, levels: list[Any]) -> list[Any]:
    """As they were typed if the factor is text, and otherwise as their values."""
    kind, spelled = factor.annotation, [level for level in levels if isinstance(level, Spelled)]
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    is_text = str in (kind, *get_args(kind)) and not {int, float, bool}.intersection(get_args(kind))
    is_text |= bool(choices) and all(isinstance(choice, str) for choice in choices)
    if kind is REQUIRED:
        is_text = any(isinstance(level, str) for level in levels) and all(level.is_yes_or_no for level in spelled)
        numbers = [level for level in levels if isinstance(level, Spelled | int | float)]
        spellings = {level.text if isinstance(level, Spelled) else repr(level) for level in numbers}
        has_collapsed = spelled and len(spellings) > len(set(unspelled(numbers)))
        if has_collapsed and spelled[0].text.lower() in ("true", "false"):
            raise InputError(f"The levels of {factor.name} include one value twice: true is 1, and false is 0.")
        if not is_text and (has_collapsed or any(level.is_yes_or_no for level in spelled)):
            raise InputError(
                f"Is the level {spelled[0].text} of {factor.name} text? If so, put it in quotes, or declare "
                f"{factor.name}: str in the simulator. If not, write it as {as_typed(spelled[0].value)}."
            )
    return [level.text if is_text and isinstance(level, Spelled) else unspelled(level) for level in levels]


def _checked(factor: inspect.Parameter, level: Any, is_strict: bool) -> Any:
    """A type that is known only from the default does not rule out null, lists or dicts."""
    is_unbounded = factor.annotation is float and level in (math.inf, -math.inf)
    if is_unbounded or not (is_strict or isinstance(level, SCALARS)):
        return level
    return checked(factor.name, level, factor.annotation)


def _is_level(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_level(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_level, value))
    return value is None or (isinstance(value, SCALARS) and value == value)


def _tidy(level: Any) -> Any:
    """Make 0.1 + 0.2 the same level as 0.3, so that computed and typed levels name one cell."""
    return float(f"{level:.14g}") if isinstance(level, float) else level


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """At most `most` of the items, evenly spaced from the first to the last."""
    count = min(most, len(items))
    step = (len(items) - 1) / max(count - 1, 1)
    return [items[round(index * step)] for index in range(count)]


def each_level_once(cells: Sequence[Levels], most: int) -> list[int]:
    """The places of a few cells that between them have every level, those of factors with few levels first."""
    places: dict[str, dict[Any, int]] = {}
    for place, levels in enumerate(cells):
        for name, level in levels.items():
            places.setdefault(name, {})[level_key(level)] = place
    ranked = sorted((spread(list(of_factor.values()), most) for of_factor in places.values()), key=len)
    return list(dict.fromkeys(place for of_factor in ranked for place in of_factor))[:most] or [0]
