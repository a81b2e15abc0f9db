"""Run a function of one data set over many side by side, in the memory that there is. A few are left to the CPU."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np

_FEW_ROWS, _FEW_NUMBERS = 16, 2**17
_WIDTH_THAT_FILLS_IT = 256
_MOST_BYTES_RETURNED = 2**30  # the host then makes a few copies
_SHARE_OF_MEMORY = 0.5  # a pool that grows as needed cannot be filled

can_be_narrowed: ContextVar[bool] = ContextVar("can_be_narrowed", default=False)
"""Whether the caller answers a `TooWideError` with fewer data sets."""


class TooWideError(MemoryError):
    def __init__(self, excess: float) -> None:
        super().__init__(f"the group needs {excess:.1f} times the memory that there is")
        self.excess = excess


def excess_in(error: BaseException) -> float | None:
    """By what factor to narrow a group that raised this; None if it had memory enough."""
    if isinstance(error, TooWideError):
        return error.excess
    is_exhausted = isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    return 2 if is_exhausted or isinstance(error, MemoryError) else None


def on_accelerator() -> bool:
    """Whether work goes to one now. `jax.default_backend` alone overlooks a chosen device."""
    chosen = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(chosen, "platform", chosen) != "cpu"


def on_cpu(*, when: bool = True) -> AbstractContextManager[Any]:
    """Send work to the CPU, if JAX may use it."""
    if when and on_accelerator() and "cpu" in (jax.config.values["jax_platforms"] or "cpu"):
        return jax.default_device("cpu")
    return nullcontext()


def are_few(arrays: Any) -> bool:
    """Whether one core would be through these rows sooner, with nothing more to compile."""
    leaves = jax.tree.leaves(arrays)
    return len(leaves[0]) <= _FEW_ROWS and sum(leaf.size for leaf in leaves) <= _FEW_NUMBERS


def padded_width(count: int) -> int:
    """Each width is compiled anew. They go up by fours while spare lanes cost little, and then by twos."""
    doublings = (count - 1).bit_length()
    return 1 << (doublings + doublings % 2 * (count < _WIDTH_THAT_FILLS_IT))


def side_by_side(function: Callable[..., Any], static: tuple[Hashable, ...], arrays: tuple[Any, ...]) -> Any:
    """Stack `function(*static, *row)` for each row of these NumPy arrays."""
    count = len(jax.tree.leaves(arrays)[0])
    if (width := padded_width(count)) > count:
        arrays = jax.tree.map(lambda array: array[np.arange(width) % count], arrays)
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)
    program = _program(function, static, structure, shapes, jax.config.jax_enable_x64)
    if can_be_narrowed.get():
        program.require_room()
    return jax.tree.map(lambda array: array[:count].copy(), jax.device_get(program.compiled(*arrays)))


class _Program:
    """Compiled only when it is needed, since what it returns may already be too large."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._traced = jax.jit(jax.vmap(function)).trace(*arguments)

    @cached_property
    def compiled(self) -> Any:
        return self._traced.lower().compile()

    def require_room(self) -> None:
        returned = sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(self._traced.out_info))
        if returned > _MOST_BYTES_RETURNED:
            raise TooWideError(returned / _MOST_BYTES_RETURNED)
        sizes = self.compiled.memory_analysis()
        needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
        if needed > (room := _SHARE_OF_MEMORY * _bytes_on_device()):
            raise TooWideError(needed / room)


@lru_cache(maxsize=512)
def _program(function: Callable[..., Any], static: Any, structure: Any, shapes: Any, _has_64_bits: bool) -> _Program:
    return _Program(_of_one_row(function, static), structure.unflatten(shapes))


@lru_cache(maxsize=512)
def _of_one_row(function: Callable[..., Any], static: tuple[Hashable, ...]) -> Callable[..., Any]:
    """So that every width shares one trace of the model."""
    return jax.jit(partial(function, *static))


def _bytes_on_device() -> float:
    return float((jax.devices()[0].memory_stats() or {}).get("bytes_limit", np.inf))
