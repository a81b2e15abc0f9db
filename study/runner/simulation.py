"""Call a study's simulator for many replicates: compiled where it is JAX, in a loop where it is not."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import jax
import numpy as np

from ..definition import Data, by_name, unmasked
from ..design.seeds import Keys
from ..engines.accelerator import on_accelerator
from ..engines.generators import generator
from ..engines.lanes import lanes_for
from ..errors import InputError
from ..io.arguments import parameters_of
from ..io.levels import Levels, level_key

_Number = np.number | np.bool | int | float
Structure = tuple[tuple[str, Any], ...]
"""The levels that are not traced. Cells that share them share their compiled code."""


class Simulated(NamedTuple):
    """Data sets and their truths. Each entry is indexed by replicate."""

    data: Data
    truth: Data

    def take(self, index: Any) -> Simulated:
        return Simulated(*({name: values[index] for name, values in part.items()} for part in self))

    def numeric(self) -> Simulated:
        """For compiled methods: Series and lists as arrays, and no text or anything else that JAX cannot take.

        Arrays whose shapes differ stay as objects, which a method that takes them refuses until it gets them singly.
        """
        data = {}
        for name, values in self.data.items():
            with suppress(ValueError, TypeError):
                if _as_array(values[:1]).dtype.kind in "biufc":
                    data[name] = values
                    data[name] = _as_array(values)
        return Simulated(data, self.truth)


def structure_of(levels: Levels) -> Structure:
    return tuple((name, level_key(level)) for name, level in levels.items() if not isinstance(level, float))


def traced_levels(levels: Levels) -> Levels:
    return {name: level for name, level in levels.items() if isinstance(level, float)}


def as_keys(words: Any) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def concatenate(parts: Sequence[Simulated]) -> Simulated:
    if len(parts) == 1:
        return parts[0]

    def joined(columns: list[np.ndarray]) -> np.ndarray:
        if all(column.dtype != object and column.shape[1:] == columns[0].shape[1:] for column in columns):
            return np.concatenate(columns)
        return _stack([value for column in columns for value in column])

    return _combined(parts, joined)


def _combined(parts: Sequence[Simulated], combine: Callable[[list[Any]], np.ndarray]) -> Simulated:
    data, truth = (
        {name: combine(values) for name, values in by_name(side).items()} for side in zip(*parts, strict=True)
    )
    return Simulated(data, {name: _as_array(values) for name, values in truth.items()})


class _Plan(NamedTuple):
    size: int
    """How many numbers a data set holds."""
    one: Callable[..., Any] | None
    """Compiled for one key; None for plain Python."""
    many: Callable[..., Any] | None


# Plain Python may give a different size each time, and a group's width must not depend on which was seen first.
_PLAIN = _Plan(size=1024, one=None, many=None)


class Simulator:
    """A replicate's data depend on the seed, the levels and its number: never on what is simulated with it."""

    def __init__(self, simulate: Callable[..., Any], keys: Keys) -> None:
        self.simulate = simulate
        self.keys = keys
        self._tuples = [name for name, factor in parameters_of(simulate).items() if type(factor.default) is tuple]
        self.takes_generator = next(iter(parameters_of(simulate)), None) == "rng"
        self._plans: dict[Structure, _Plan] = {}
        self._last: tuple[Any, Simulated] | None = None

    def size(self, levels: Levels) -> int:
        return self._plan(levels).size

    def is_compiled(self, levels: Levels) -> bool:
        return self._plan(levels).many is not None

    def shapes(self, levels: Levels) -> Simulated:
        """The shapes of one data set from a compiled simulator, without running it."""
        one: Any = self._plan(levels).one
        return Simulated(*jax.eval_shape(one, np.zeros(2, np.uint32), traced_levels(levels)))

    def replicates(self, levels: Levels, wanted: range) -> Simulated:
        plan = self._plan(levels)
        if plan.many is None:
            # Copies, since a simulator may fill the same array or DataFrame for every replicate.
            return _combined([deepcopy(self.call(words, levels)) for words in self.keys.words(levels, wanted)], _stack)
        most, numbers = (1024, 2**20) if on_accelerator() else (256, 2**14)
        width = lanes_for(plan.size, most, numbers=numbers)
        parts = []
        for first in range(wanted.start - wanted.start % width, wanted.stop, width):
            last = self._last
            if last is None or last[0] != (levels, first):
                words = self.keys.words(levels, range(first, first + width))
                data, truth = jax.tree.map(np.asarray, plan.many(words, traced_levels(levels)))
                self._last = last = (levels, first), Simulated(data, truth)
            parts.append(last[1].take(slice(max(wanted.start - first, 0), wanted.stop - first)))
        return concatenate(parts)

    def call(self, words: Any, levels: Levels) -> Simulated:
        """The simulator's own output for one key."""
        levels = {name: deepcopy(level) if type(level) in (list, dict) else level for name, level in levels.items()}
        levels |= {name: tuple(levels[name]) for name in self._tuples if isinstance(levels.get(name), list)}
        returned = self.simulate(generator(words) if self.takes_generator else as_keys(words), **levels)
        if not (isinstance(returned, tuple) and len(returned) == 2 and all(isinstance(p, Mapping) for p in returned)):
            raise InputError("a simulator returns (data, truth), two dicts, as in: return {'y': y}, {'mean': mean}")
        return Simulated(*map(dict, returned))

    def _plan(self, levels: Levels) -> _Plan:
        structure = structure_of(levels)
        if structure not in self._plans:
            self._plans[structure] = self._compiled_plan(levels) or _PLAIN
        return self._plans[structure]

    def _compiled_plan(self, levels: Levels) -> _Plan | None:
        if self.takes_generator:
            return None

        @jax.jit
        def simulate(words: jax.Array, traced: Levels) -> Simulated:
            data, truth = self.call(words, {**levels, **traced})
            return Simulated(*({name: _traceable(v) for name, v in part.items()} for part in (data, truth)))

        try:
            data, _ = jax.eval_shape(simulate, np.zeros(2, np.uint32), traced_levels(levels))
        except TypeError:
            return None  # it uses NumPy or branches on a level; a real mistake shows again in plain Python
        size = sum(math.prod(shape.shape) for shape in data.values())
        return _Plan(size, simulate, jax.jit(jax.vmap(simulate, in_axes=(0, None))))


def _traceable(value: Any) -> jax.Array:
    return jax.numpy.asarray(unmasked(value))


def _as_array(values: np.ndarray) -> np.ndarray:
    return np.array(unmasked(values.tolist())) if values.dtype == object else values


def _stack(values: list[Any]) -> np.ndarray:
    """Arrays of one shape as one array; anything else, such as DataFrames, as an array of objects."""
    is_plain = all(isinstance(value, np.ndarray | jax.Array | _Number) or _is_numbers(value) for value in values)
    if is_plain and not any(isinstance(value, np.ma.MaskedArray) for value in values):
        arrays = list(map(np.asarray, values))
        if len({array.shape for array in arrays}) == 1:
            return np.stack(arrays)
        values = arrays
    return np.fromiter(values, object, len(values))


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, _Number) or (getattr(item, "shape", 1) == () and item is not np.ma.masked) for item in value
    )
