"""Expand factors, listed cells and exclusions into a design's cells."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from ..definition import Study
from ..errors import InputError, require_known
from ..io.arguments import REQUIRED, arguments_for, checked, parameters_of

MAX_CELLS = 100_000

Levels = dict[str, Any]
_LEVEL_TYPES = (bool, int, float, str)


def expand_cells(study: Study, config: Mapping[str, Any]) -> list[Levels]:
    """Every cell, checked, with a level for each of the simulator's factors in the simulator's order."""
    parameters = dict(list(parameters_of(study.simulate).items())[1:])
    defaults = {
        name: [checked(name, parameter.default, parameter.annotation)]
        for name, parameter in parameters.items()
        if isinstance(parameter.default, _LEVEL_TYPES)
    }
    crossed = defaults | _checked_levels(config["factors"], parameters, "factors")
    grids = [crossed | _checked_levels(entry, parameters, "cells") for entry in as_list(config["cells"])] or [crossed]
    exclusions = [_checked_levels(entry, parameters, "exclude") for entry in as_list(config["exclude"])]

    size = sum(math.prod(map(len, grid.values())) for grid in grids)
    if size > MAX_CELLS:
        raise InputError(f"The design has at least {size:,} cells; the limit is {MAX_CELLS:,}. Use fewer levels.")
    names = [name for name in parameters if parameters[name].default is REQUIRED or any(name in grid for grid in grids)]
    for name in names:
        if not all(name in grid for grid in grids):
            raise InputError(f"The simulator's factor '{name}' has no level: set factors.{name}.")
        if len({isinstance(level, str) for grid in grids for level in grid[name]}) > 1:
            raise InputError(f"The levels of {name} mix numbers and text.")

    rows = dict.fromkeys(row for grid in grids for row in product(*(grid[name] for name in names)))
    cells = [dict(zip(names, row, strict=True)) for row in sorted(rows)]
    for exclusion in exclusions:
        cells = [cell for cell in cells if not all(cell.get(name) in levels for name, levels in exclusion.items())]
    if not cells:
        raise InputError("exclude leaves no cell to run.")
    if study.check:
        for cell in cells:
            study.check(**arguments_for(study.check, cell, "factor"))
    return cells


def _checked_levels(entry: Any, parameters: Mapping[str, Any], where: str) -> dict[str, list[Any]]:
    if not isinstance(entry, dict):
        raise InputError(f"Each entry of {where} names factors and their levels, as in {{r2: 0.5}}, not {entry!r}.")
    levels = {}
    for name, given in entry.items():
        require_known(name, parameters, "factor")
        if given == []:
            raise InputError(f"{where}.{name} has no levels.")
        for level in as_list(given):
            if not isinstance(level, _LEVEL_TYPES) or level != level:
                raise InputError(f"A level of {name} must be a number, text, true or false, not {level!r}.")
        values = (checked(name, level, parameters[name].annotation) for level in as_list(given))
        levels[name] = list(dict.fromkeys(map(_tidy, values)))
    return levels


def _tidy(level: Any) -> Any:
    """Make 0.1 + 0.2 the same level as 0.3, so that computed and typed levels name one cell."""
    return float(f"{level:.14g}") if isinstance(level, float) else level


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def describe(levels: Mapping[str, Any]) -> str:
    """Levels as they are typed on the command line."""
    texts = {name: f"{level:.14g}" if isinstance(level, float) else level for name, level in levels.items()}
    return " ".join(f"{name}={text}" for name, text in texts.items()) or "the only cell"


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """At most `most` of the items, evenly spaced from the first to the last."""
    count = min(most, len(items))
    step = (len(items) - 1) / max(count - 1, 1)
    return [items[round(index * step)] for index in range(count)]
