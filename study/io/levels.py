"""A factor's levels: numbers, text, true or false, null, and lists or dicts of these."""

from collections.abc import Mapping, Sequence
from typing import Any

Levels = dict[str, Any]
SCALARS = (bool, int, float, str)


def level_key(level: Any) -> tuple[Any, ...]:
    """A level's identity and its place in the order of levels."""
    if isinstance(level, SCALARS):
        return 2 if isinstance(level, str) else 1, level
    if isinstance(level, Mapping):
        return 4, tuple(sorted((name, level_key(item)) for name, item in level.items()))
    return (0,) if level is None else (3, tuple(map(level_key, level)))


def cell_key(levels: Mapping[str, Any]) -> tuple[Any, ...]:
    """The same for a cell, given levels that are in the simulator's order of factors."""
    return tuple(map(level_key, levels.values()))


def as_typed(level: Any) -> str:
    """As on the command line."""
    if isinstance(level, Mapping):
        return "{" + ",".join(f"{name}:{as_typed(item)}" for name, item in sorted(level.items())) + "}"
    if isinstance(level, list | tuple):
        return f"[{','.join(map(as_typed, level))}]"
    if isinstance(level, float):
        return f"{level:.14g}"
    return "null" if level is None else str(level).lower() if isinstance(level, bool) else str(level)


def as_column(levels: Sequence[Any]) -> list[Any]:
    """One factor's levels as tables hold them: all as text, unless all are numbers."""
    return list(levels if all(isinstance(level, int | float) for level in levels) else map(as_typed, levels))


def describe(levels: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={as_typed(level)}" for name, level in levels.items()) or "the only cell"
