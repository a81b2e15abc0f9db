"""Eigenvalues and vectors of a symmetric matrix. For a tiny one, a call to LAPACK costs more than the work."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np

_MOST_FOR_ROTATIONS = 4
_MOST_SWEEPS = 10
_ROUNDING = 1e-15


def eigen(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In no particular order, of a matrix whose entries are of order 1. A tiny one gets Jacobi's rotations."""
    size = len(matrix)
    if not 1 < size <= _MOST_FOR_ROTATIONS:
        return jnp.linalg.eigh(matrix)[:]
    pairs = jnp.array(list(combinations(range(size), 2)))

    def rotate(state: tuple[jax.Array, int]) -> tuple[jax.Array, int]:
        stacked, turn = state
        i, j = pairs[turn % len(pairs)]
        off, gap = stacked[i, j], stacked[j, j] - stacked[i, i]
        tangent = jnp.where(off == 0, 0, 2 * off / (gap + jnp.copysign(jnp.hypot(gap, 2 * off), gap)))
        cosine = jax.lax.rsqrt(1 + tangent**2)

        def turn_rows(array: jax.Array) -> jax.Array:
            rows, one, other = np.arange(len(array))[:, None], cosine * array[i], cosine * array[j]
            return jnp.where(rows == i, one - tangent * other, jnp.where(rows == j, other + tangent * one, array))

        return turn_rows(turn_rows(stacked.T).T), turn + 1

    def is_unfinished(state: tuple[jax.Array, int]) -> jax.Array:
        stacked, turn = state
        return (jnp.abs(jnp.triu(stacked[:size], 1)).sum() > _ROUNDING) & (turn < _MOST_SWEEPS * len(pairs))

    stacked = jax.lax.while_loop(is_unfinished, rotate, (jnp.vstack([(matrix + matrix.T) / 2, jnp.eye(size)]), 0))[0]
    return jnp.diag(stacked[:size]), stacked[size:]
