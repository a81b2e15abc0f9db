"""Square roots of the inverses of small matrices, for which a call to LAPACK costs more than the work.

Blocks are (..., row, column, lane), so that each small operation runs across all the lanes at once.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LEAST_EIGENVALUE = 1e-11  # of a matrix with a unit diagonal
WELL_CONDITIONED = 1e-3  # likewise, and below which a maximum may be a ridge
_MOST_TO_WRITE_OUT, _MOST_TO_LOOP_OVER = 4, 16


def times(left: jax.Array, right: jax.Array) -> jax.Array:
    if left.shape[-2] > _MOST_TO_WRITE_OUT:
        return jnp.einsum("...ikn,...kjn->...ijn", left, right)
    products = [left[..., k, None, :] * right[..., None, k, :, :] for k in range(left.shape[-2])]
    return sum(products[1:], products[0])


def transposed(blocks: jax.Array) -> jax.Array:
    return blocks.swapaxes(-2, -3)


def inverse_root(blocks: jax.Array) -> jax.Array:
    """The inverse of the lower Cholesky factor of each of (row, column, lane). NaN unless it is positive definite."""
    if len(blocks) > _MOST_TO_WRITE_OUT:
        return _larger_inverse_root(blocks)
    if len(blocks) == 1:
        return jax.lax.rsqrt(blocks)
    upper = inverse_root(blocks[:-1, :-1])
    row = times(blocks[-1:, :-1], transposed(upper))
    last = jax.lax.rsqrt(blocks[-1:, -1:] - times(row, transposed(row)))
    return jnp.concatenate([jnp.pad(upper, ((0, 0), (0, 1), (0, 0))), jnp.hstack([-last * times(row, upper), last])])


@jax.custom_jvp
def _larger_inverse_root(blocks: jax.Array) -> jax.Array:
    size = len(blocks)
    identity = jnp.broadcast_to(jnp.eye(size)[..., None], blocks.shape)
    if size > _MOST_TO_LOOP_OVER:
        roots = jnp.linalg.cholesky(jnp.moveaxis(blocks, -1, 0))
        return jnp.moveaxis(jax.scipy.linalg.solve_triangular(roots, jnp.moveaxis(identity, -1, 0), lower=True), 0, -1)

    def eliminate(pivot: jax.Array, both: jax.Array) -> jax.Array:
        rows, row = np.arange(size)[:, None, None], both[pivot] * jax.lax.rsqrt(both[pivot, pivot])
        return jnp.where(rows == pivot, row, both - jnp.where(rows > pivot, row[:size, None], 0) * row)

    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([blocks, identity]))[:, size:]


@_larger_inverse_root.defjvp
def _larger_inverse_root_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    root = _larger_inverse_root(*primals)
    lower = np.tri(len(root)) - np.eye(len(root)) / 2
    return root, times(times(times(root, *tangents), transposed(root)) * -lower[..., None], root)


def principal_axes(matrix: jax.Array, damping: Any = 0.0) -> tuple[jax.Array, jax.Array]:
    """The curvature along each axis, and axes (coordinate, axis) whose squares sum to the inverse of a Hessian.

    Its entries should be of order 1. Unless it is well conditioned the axes are its eigenvectors, and the inverse is
    that of the eigenvalues' sizes, with the `damping` of each coordinate added.
    """
    axes = _larger_inverse_root(matrix[..., None])[..., 0].T
    lengths = (axes**2).sum(0)

    def by_eigenvectors() -> tuple[jax.Array, jax.Array]:
        values, vectors = jnp.linalg.eigh(matrix)
        sizes = jnp.maximum(jnp.abs(values), LEAST_EIGENVALUE) + (damping * vectors.T**2).sum(1)
        return values, vectors * jax.lax.rsqrt(sizes)

    is_plain = 1 / lengths.sum() > WELL_CONDITIONED + 3 * jnp.max(damping)
    return jax.lax.cond(is_plain, lambda: (1 / lengths, axes), by_eigenvectors)
