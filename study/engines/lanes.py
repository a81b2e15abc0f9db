"""Run a function of one data set over many, compiled once however many there are."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .accelerator import are_few, on_accelerator, on_cpu, side_by_side
from .kernels import with_kernels

FOR_CPU = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # it makes two or three loops of every sum
    "xla_cpu_experimental_ynn_fusion_type": "",  # that library's sums over several axes are twenty times slower
}

compiling: ContextVar[Callable[[str], AbstractContextManager[Any]]] = ContextVar("compiling", default=nullcontext)
"""Entered while a program of this name is compiled, so that processes which share a cache can take turns."""
_mapping: ContextVar[Callable[..., Iterable[Any]]] = ContextVar("mapping", default=map)
_is_hasty = ContextVar("is_hasty", default=False)


def hastily(when: bool) -> AbstractContextManager[Any]:
    """Leave the machine code unoptimised. It then compiles in about half the time, and runs several times as slowly."""
    return _is_hasty.set(when)


@contextmanager
def every_core() -> Iterator[None]:
    """Take rows on several threads, as one real fit may. A study's workers have a core each already."""
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:

        def in_threads(program: Callable[..., Any], *leaves: Any) -> Iterable[Any]:
            has_64_bits = jax.config.jax_enable_x64

            def run(*row: Any) -> Any:
                with jax.enable_x64(has_64_bits):
                    return jax.block_until_ready(program(*row))

            return pool.map(run, *leaves)

        with _mapping.set(in_threads):
            yield


def numbers_in(arrays: Any) -> int:
    return max(1, sum(array.size for array in jax.tree.leaves(arrays)))


def shapes_of(arrays: Any) -> tuple[Any, tuple[jax.ShapeDtypeStruct, ...]]:
    """A tree's structure, and its arrays' shapes and types. Both are hashable."""
    leaves, structure = jax.tree.flatten(arrays)
    return structure, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def rows_in(arrays: Any) -> int:
    return len(jax.tree.leaves(arrays)[0])


def lanes_for(size: int, most: int, *, numbers: int = 2**17) -> int:
    """The largest power of two of data sets, each of `size` numbers, that holds no more than `numbers`."""
    return min(most, 1 << max(0, (numbers // max(size, 1)).bit_length() - 1))


def take(arrays: Any, rows: Any) -> Any:
    """The given rows of every array in a tree."""
    return jax.tree.map(lambda array: np.asarray(array)[rows], arrays)


def stacked(rows: Iterable[Any]) -> Any:
    """Trees of one structure as one tree, whose arrays lead with the row."""
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def put(arrays: Any, rows: Any, values: Any) -> None:
    """Overwrite the given rows of every array in a tree."""
    jax.tree.map(lambda array, value: array.__setitem__(rows, value), arrays, values)


def over_lanes(function: Callable[..., Any], static: tuple[Hashable, ...], *arrays: Any, most_in_call: int = 1) -> Any:
    """Stack `function(*static, *row)` for each row of `arrays`, as NumPy arrays.

    A CPU takes rows one after another, so that none waits for a slower one, and up to `most_in_call` at a call.
    An accelerator takes all side by side, unless they are few.
    """
    arrays = jax.tree.map(np.asarray, arrays)
    with on_cpu(when=on_accelerator() and are_few(arrays)):
        if on_accelerator():
            return side_by_side(function, static, arrays)
        return _one_after_another(function, static, arrays, most_in_call)


def _one_after_another(
    function: Callable[..., Any], static: tuple[Hashable, ...], arrays: Any, most_in_call: int
) -> Any:
    count = rows_in(arrays)
    block = lanes_for(numbers_in(arrays) // count, most_in_call)
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves)
    program, outputs = _compiled(function, static, structure, shapes, block, _is_hasty.get(), jax.config.jax_enable_x64)
    if block == 1:
        rows = list(_mapping.get()(program, *leaves))
        return outputs.unflatten(map(np.stack, zip(*rows, strict=True)))
    blocks = [
        program(np.int32(min(block, count - start)), *(_filled(leaf[start : start + block], block) for leaf in leaves))
        for start in range(0, count, block)
    ]
    return outputs.unflatten(np.concatenate(parts)[:count] for parts in zip(*blocks, strict=True))


def _filled(rows: np.ndarray, count: int) -> np.ndarray:
    return (
        rows
        if len(rows) == count
        else np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])
    )


@lru_cache(maxsize=512)
def _compiled(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    structure: Any,
    shapes: Any,
    block: int,
    is_hasty: bool,
    _has_64_bits: bool,
) -> tuple[Callable[..., Any], Any]:
    """For a CPU, from flat arrays to flat arrays, and their tree. A block of rows comes after the number in use."""
    of_row = with_kernels(lambda leaves: function(*static, *structure.unflatten(leaves)))
    outputs = []

    def program(*leaves: jax.Array) -> list[jax.Array]:
        results, tree = jax.tree.flatten(of_row(leaves) if block == 1 else in_turn(of_row, leaves[1:], leaves[0]))
        outputs.append(tree)
        return results

    rows, count = ((), []) if block == 1 else ((block,), [np.int32(0)])
    arguments = (jax.ShapeDtypeStruct((*rows, *shape), jax.dtypes.canonicalize_dtype(kind)) for shape, kind in shapes)
    lowered = jax.jit(program).lower(*count, *arguments)
    with compiling.get()(hashlib.sha256(lowered.as_text().encode()).hexdigest()):
        return lowered.compile(FOR_CPU | ({"xla_backend_optimization_level": 0} if is_hasty else {})), outputs[0]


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
