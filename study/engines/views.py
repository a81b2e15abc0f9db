"""Index arrays as regular as a balanced design's. They need no gather or scatter, which cost ten times a sum."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_static
@dataclass(frozen=True)
class View:
    """The indices of a stretch of an array, reshaped, transposed and repeated. A stride of 0 is a repetition."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, index: np.ndarray) -> View | None:
        """None unless the flattened index is that regular."""
        index = rest = np.ravel(index).astype(int)
        axes: list[tuple[int, int]] = []
        while len(rest) > 1:
            steps = np.diff(rest)
            length = 1 + int(np.argmax(steps != steps[0]) or len(steps))
            if len(rest) % length:
                return None
            axes.insert(0, (int(steps[0]), length))
            rest = rest[::length]
        covered = 1
        for stride, length in sorted(axis for axis in axes if axis[0]):
            if stride != covered:
                return None
            covered *= length
        if not len(index) or index[0] < 0:
            return None
        view = cls(int(index[0]), tuple(length for _, length in axes), tuple(stride for stride, _ in axes))
        return view if np.array_equal(view.indices(), index) else None

    def indices(self) -> np.ndarray:
        offsets = (
            stride * axis for stride, axis in zip(self.strides, np.indices(self.shape, sparse=True), strict=True)
        )
        return np.ravel(sum(offsets, self.start))


Index = Any
"""A `View`, or an array of integers."""


def pick(source: jax.Array, index: Index) -> jax.Array:
    """`source[..., index]`, for an index that is flat and in bounds."""
    if not isinstance(index, View):
        return source.at[..., index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    leading, axes = source.shape[:-1], np.arange(len(index.shape))
    slowest_first = np.argsort(np.negative(index.strides), kind="stable")
    lengths = [index.shape[axis] if index.strides[axis] else 1 for axis in slowest_first]
    stretch = source[..., index.start : index.start + math.prod(lengths)].reshape(*leading, *lengths)
    ordered = jnp.moveaxis(stretch, tuple(len(leading) + axes), tuple(len(leading) + slowest_first))
    return jnp.broadcast_to(ordered, (*leading, *index.shape)).reshape(*leading, math.prod(index.shape))


def sum_by(values: jax.Array, index: Index, size: int) -> jax.Array:
    """(..., size) the sums of the values along their last axis that have each index."""
    sums = jax.ShapeDtypeStruct((*values.shape[:-1], size), values.dtype)
    return jax.linear_transpose(lambda source: pick(source, index), sums)(values)[0]


def with_views(indices: Any) -> Iterator[tuple[np.ndarray, Any]]:
    """From a tree of indices (row, ...), the rows that have the same views, and their tree with those in place."""
    structure: Any
    arrays, structure = jax.tree.flatten(indices)
    alike = defaultdict(list)
    for row, views in enumerate(zip(*map(_views_of_rows, arrays), strict=True)):
        alike[views].append(row)
    for views, rows in alike.items():
        yield (
            np.array(rows),
            structure.unflatten(view or array[rows] for view, array in zip(views, arrays, strict=True)),
        )


def _views_of_rows(indices: np.ndarray) -> list[View | None]:
    indices = indices.reshape(len(indices), -1)
    views: list[View | None] = [None] * len(indices)
    if indices.size:
        is_repeat = np.append(False, (indices[1:] == indices[:-1]).all(1))
        for row in np.flatnonzero((indices[:, 0] == indices.min(1)) & (indices[:, -1] == indices.max(1))).tolist():
            views[row] = views[row - 1] if is_repeat[row] else View.of(indices[row])
    return views
