"""Find a store's cells from levels as a user gives them."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from ..errors import InputError, require_known
from ..io.levels import as_typed, describe
from .layout import column_name
from .reading import Store


def cells_with(store: Store, choice: Mapping[str, Any], among: Iterable[int]) -> list[int]:
    """The numbers of the cells that have these levels. A list is one level if a cell has it, and otherwise several."""
    cells, factors = list(among), dict(zip(store.factors, store.labels["factors"], strict=True))
    for name, asked in choice.items():
        require_known(column_name(name), factors, "factor")
        levels = {cell: store.levels[cell][factors[column_name(name)]] for cell in cells}
        is_several = isinstance(asked, list | tuple) and not any(_is_meant(level, asked) for level in levels.values())
        for one in asked if is_several else [asked]:
            if not any(_is_meant(level, one) for level in levels.values()):
                known = ", ".join(list(dict.fromkeys(map(as_typed, levels.values())))[:30])
                raise InputError(f"No cell has {describe({**choice, name: one})}. Levels of {name}: {known}.")
        cells = [
            cell for cell in cells if any(_is_meant(levels[cell], one) for one in (asked if is_several else [asked]))
        ]
    return cells


def _is_meant(level: Any, asked: Any) -> bool:
    """`asked` may be text as it was typed, or carry that as its `text` beside its `value`."""
    if isinstance(asked, list | tuple):
        return isinstance(level, list) and len(level) == len(asked) and all(map(_is_meant, level, asked, strict=True))
    if isinstance(asked, Mapping):
        return (
            isinstance(level, dict)
            and level.keys() == asked.keys()
            and all(_is_meant(level[k], asked[k]) for k in level)
        )
    text, value = getattr(asked, "text", as_typed(asked)), getattr(asked, "value", asked)
    if isinstance(level, int | float) and isinstance(value, Real):
        return math.isclose(level, value, rel_tol=1e-12)
    return as_typed(level) == text
