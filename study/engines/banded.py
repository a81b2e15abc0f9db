"""Factorise the Hessian of latent values: independent chains of small blocks, and a dense border linked to them all.

Grouped effects are chains of one step. Nested or crossed ones put the smaller sets in the border. Blocks are
(step, row, column, lane), so that each small operation runs across all the chains at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_MOST_TO_WRITE_OUT = 4

Parts = tuple[jax.Array, jax.Array]
"""A vector as (step, slot, 1, lane) and (border,)."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where each latent value stands. Hashable, so it can be static under `jit`."""

    cells: np.ndarray
    """(step, slot, lane) its number, or `size` in padding"""
    border: np.ndarray
    size: int

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.cells.shape, self.cells.tobytes(), self.border.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._key == other._key

    @property
    def colours(self) -> int:
        """Steps this far apart share no neighbour, so one Hessian-vector product serves them all."""
        return min(len(self.cells), 3)

    @property
    def block_size(self) -> int:
        """The values in one chain."""
        return len(self.cells) * self.cells.shape[1]

    @property
    def cost(self) -> int:
        """In Hessian-vector products."""
        return self.colours * self.cells.shape[1] * bool(self.cells.size) + len(self.border)

    def split(self, vector: jax.Array) -> Parts:
        return jnp.append(vector, 0.0)[self.cells[:, :, None]], vector[self.border]

    def join(self, parts: Parts) -> jax.Array:
        order = np.argsort(np.append(self.cells, self.border), kind="stable")[: self.size]
        return jnp.append(*parts)[order]


class Hessian(NamedTuple):
    diagonal: jax.Array
    link: jax.Array | None
    """With the step before."""
    edge: jax.Array
    """(step, slot, border, lane)"""
    corner: jax.Array

    @classmethod
    def of(cls, product: Callable[[jax.Array], jax.Array], pattern: Pattern) -> "Hessian":
        """From the function that multiplies a vector by it."""
        cells, border, colours = pattern.cells, pattern.border, pattern.colours
        steps, slots, _ = cells.shape
        seeds = np.zeros((colours * slots + len(border), pattern.size + 1))
        seed_of = (np.arange(steps)[:, None] % colours * slots + np.arange(slots))[:, None, :, None]
        seeds[seed_of[:, 0], cells] = seeds[colours * slots + np.arange(len(border)), border] = 1
        products = jnp.pad(jax.vmap(product)(jnp.asarray(seeds[:, :-1])), ((0, 0), (0, 1)))
        rows, of_border = cells[:, :, None], products[colours * slots :]
        padding = np.eye(slots)[..., None] * (rows == pattern.size)
        link = None
        if steps > 1:
            link = products[np.roll(seed_of, 1, axis=0), rows] * (np.arange(steps) > 0)[:, None, None, None]
        edge = jnp.moveaxis(of_border[:, cells], 0, 2)
        return cls(products[seed_of, rows] + padding, link, edge, of_border[:, border])

    def with_ridge(self, share: jax.Array) -> "Hessian":
        """With a share of the typical diagonal entry added to each."""
        diagonal = jnp.append(jnp.diagonal(self.diagonal, axis1=1, axis2=2), jnp.diagonal(self.corner))
        ridge = share * jnp.abs(diagonal).mean()
        return self._replace(
            diagonal=self.diagonal + ridge * np.eye(self.diagonal.shape[1])[..., None],
            corner=self.corner + ridge * np.eye(len(self.corner)),
        )


class Factor(NamedTuple):
    """The Cholesky factor L, with its diagonal blocks inverted. NaN unless the Hessian is positive definite."""

    inverse: jax.Array
    link: jax.Array | None
    edge: jax.Array
    corner_inverse: jax.Array

    @classmethod
    def of(cls, hessian: Hessian) -> "Factor":
        def eliminate(before: jax.Array, blocks: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Any]:
            link = _times(blocks[1], _transposed(before))
            inverse = _inverse_root(blocks[0] - _times(link, _transposed(link)))
            return inverse, (inverse, link)

        if hessian.link is None:
            inverse, link = _inverse_root(hessian.diagonal[0])[None], None
        else:
            inverse, link = jax.lax.scan(eliminate, jnp.zeros_like(hessian.link[0]), (hessian.diagonal, hessian.link))[
                1
            ]
        if not len(hessian.corner):
            return cls(inverse, link, hessian.edge, hessian.corner)
        edge = _forward(inverse, link, hessian.edge)
        schur = hessian.corner - jnp.einsum("tkin,tkjn->ij", edge, edge)
        return cls(inverse, link, edge, _inverse_root(schur[..., None])[..., 0])

    def half_log_determinant(self) -> jax.Array:
        pivots = jnp.diagonal(self.inverse, axis1=1, axis2=2), jnp.diagonal(self.corner_inverse)
        return -jnp.log(pivots[0]).sum() - jnp.log(pivots[1]).sum()

    def whiten(self, parts: Parts) -> Parts:
        """L⁻¹ times a vector."""
        chains = _forward(self.inverse, self.link, parts[0])
        return chains, self.corner_inverse @ (parts[1] - (self.edge * chains).sum((0, 1, 3)))

    def colour(self, parts: Parts) -> Parts:
        """L⁻ᵀ times a vector, which gives standard normal draws the inverse Hessian as their covariance."""

        def substitute(later: jax.Array, blocks: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            inverse, link, right = blocks
            solved = _times(_transposed(inverse), right - later)
            return _times(_transposed(link), solved), solved

        border = parts[1] @ self.corner_inverse
        right = parts[0] - (self.edge * border[:, None]).sum(2, keepdims=True)
        if self.link is None:
            return _times(_transposed(self.inverse), right), border
        blocks = self.inverse, self.link, right
        return jax.lax.scan(substitute, jnp.zeros_like(right[0]), blocks, reverse=True)[1], border


def _times(left: jax.Array, right: jax.Array) -> jax.Array:
    if left.shape[-2] > _MOST_TO_WRITE_OUT:
        return jnp.einsum("...ikn,...kjn->...ijn", left, right)
    products = [left[..., k, None, :] * right[..., None, k, :, :] for k in range(left.shape[-2])]
    return sum(products[1:], products[0])


def _transposed(blocks: jax.Array) -> jax.Array:
    return blocks.swapaxes(-2, -3)


def _forward(inverse: jax.Array, link: jax.Array | None, right: jax.Array) -> jax.Array:
    def substitute(before: jax.Array, blocks: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        solved = _times(blocks[0], blocks[2] - _times(blocks[1], before))
        return solved, solved

    if link is None:
        return _times(inverse, right)
    return jax.lax.scan(substitute, jnp.zeros_like(right[0]), (inverse, link, right))[1]


def _inverse_root(blocks: jax.Array) -> jax.Array:
    """The inverse of the lower Cholesky factor of each of (row, column, lane)."""
    size = len(blocks)
    if size > _MOST_TO_WRITE_OUT:
        roots = jnp.linalg.cholesky(jnp.moveaxis(blocks, -1, 0))
        identity = jnp.broadcast_to(jnp.eye(size), roots.shape)
        return jnp.moveaxis(jax.scipy.linalg.solve_triangular(roots, identity, lower=True), 0, -1)
    if size == 1:
        return jax.lax.rsqrt(blocks)
    upper = _inverse_root(blocks[:-1, :-1])
    row = _times(blocks[-1:, :-1], _transposed(upper))
    last = jax.lax.rsqrt(blocks[-1:, -1:] - _times(row, _transposed(row)))
    return jnp.concatenate([jnp.pad(upper, ((0, 0), (0, 1), (0, 0))), jnp.hstack([-last * _times(row, upper), last])])
