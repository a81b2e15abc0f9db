"""Run a function of one data set over many, compiled once however many there are."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_compile_for_cpu = partial(jax.jit, static_argnums=(0, 1), compiler_options={"xla_cpu_prefer_vector_width": 512})


def numbers_in(arrays: Any) -> int:
    return max(1, sum(array.size for array in jax.tree.leaves(arrays)))


def rows_in(arrays: Any) -> int:
    return len(jax.tree.leaves(arrays)[0])


def lanes_for(size: int, most: int, *, numbers: int = 2**17) -> int:
    """The largest power of two of data sets, each of `size` numbers, that holds no more than `numbers`."""
    return min(most, 1 << max(0, (numbers // max(size, 1)).bit_length() - 1))


def take(arrays: Any, rows: Any) -> Any:
    """The given rows of every array in a tree."""
    return jax.tree.map(lambda array: np.asarray(array)[rows], arrays)


def put(arrays: Any, rows: Any, values: Any) -> None:
    """Overwrite the given rows of every array in a tree."""
    jax.tree.map(lambda array, value: array.__setitem__(rows, value), arrays, values)


def over_lanes(function: Callable[..., Any], static: tuple[Hashable, ...], *arrays: Any, most_in_call: int = 1) -> Any:
    """Stack `function(*static, *row)` for each row of `arrays`, as NumPy arrays.

    A CPU takes rows one after another, so that none waits for a slower one, and up to `most_in_call` at a call.
    An accelerator takes all side by side.
    """
    arrays = jax.tree.map(np.asarray, arrays)
    count = rows_in(arrays)
    if jax.default_backend() != "cpu":
        padded = np.arange(1 << (count - 1).bit_length()) % count
        return take(_side_by_side(function, static, take(arrays, padded)), np.arange(count))
    block = lanes_for(numbers_in(arrays) // count, most_in_call)
    if block == 1:
        leaves, structure = jax.tree.flatten(arrays)
        rows = [_alone(function, static, jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)]
        return jax.tree.map(lambda *parts: np.stack(parts), *rows)
    blocks = [
        _in_turn(function, static, take(arrays, np.arange(start, start + block) % count), min(block, count - start))
        for start in range(0, count, block)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)


@partial(jax.jit, static_argnums=(0, 1))
def _side_by_side(function: Callable[..., Any], static: tuple[Hashable, ...], arrays: Any) -> Any:
    return jax.vmap(partial(function, *static))(*arrays)


@_compile_for_cpu
def _alone(function: Callable[..., Any], static: tuple[Hashable, ...], row: Any) -> Any:
    return function(*static, *row)


@_compile_for_cpu
def _in_turn(function: Callable[..., Any], static: tuple[Hashable, ...], arrays: Any, count: jax.Array) -> Any:
    return in_turn(lambda row: function(*static, *row), arrays, count)


def in_turn(function: Callable[[Any], Any], arrays: Any, count: Any) -> Any:
    """`jax.lax.map` over the first `count` rows, which may be traced. The other rows' results are zero."""
    one = jax.jit(function)  # so that finding the shapes and filling them share one trace

    def fill(row: jax.Array, results: Any) -> Any:
        values = one(jax.tree.map(lambda array: array[row], arrays))
        return jax.tree.map(lambda result, value: result.at[row].set(value), results, values)

    rows = rows_in(arrays)
    shapes = one.eval_shape(jax.tree.map(lambda array: array[0], arrays))
    empty = jax.tree.map(lambda shape: jnp.zeros((rows, *shape.shape), shape.dtype), shapes)
    return jax.lax.fori_loop(0, count, fill, empty)
