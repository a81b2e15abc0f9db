"""Factorise the Hessian of latent values: independent chains of small blocks, and a dense border linked to them all.

Grouped effects are chains of one step. Nested or crossed ones put the smaller sets in the border. Blocks are
(step, row, column, lane), so that each small operation runs across all the chains at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .roots import inverse_root, times, transposed

Parts = tuple[jax.Array, jax.Array]
"""A vector as (step, slot, 1, lane) and (border,)."""


class Pattern(NamedTuple):
    """The shape of a vector of latent values: its cells (step, slot, lane), some perhaps empty, and then its border."""

    steps: int
    slots: int
    lanes: int
    border: int

    @property
    def block_size(self) -> int:
        """The values in one chain."""
        return self.steps * self.slots

    @property
    def cells(self) -> int:
        return self.block_size * self.lanes

    @property
    def size(self) -> int:
        return self.cells + self.border

    @property
    def colours(self) -> int:
        """Steps this far apart share no neighbour, so one Hessian-vector product serves them all."""
        return min(self.steps, 3)

    @property
    def cost(self) -> int:
        """In Hessian-vector products."""
        return self.colours * self.slots * bool(self.lanes) + self.border

    def split(self, vector: jax.Array) -> Parts:
        return vector[: self.cells].reshape(self.steps, self.slots, 1, self.lanes), vector[self.cells :]

    def join(self, parts: Parts) -> jax.Array:
        return jnp.append(*parts)

    @property
    def stored(self) -> int:
        """The entries of one step's Hessian: the cells' rows (slot, slot or border, lane), and then the corner."""
        return self.cells * (self.slots + self.border) + self.border**2

    def entries(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Where in the upper triangle the entry for each pair of places is stored."""
        (_, slots, lanes, border), cells = self, self.cells
        row, column = np.minimum(one, other), np.maximum(one, other)
        across = np.where(column < cells, column // lanes, slots + column - cells)
        in_cells = (row // lanes * (slots + border) + across) * lanes + row % lanes
        return np.where(row < cells, in_cells, cells * (slots + border) + (row - cells) * border + column - cells)


class Hessian(NamedTuple):
    diagonal: jax.Array
    link: jax.Array | None
    """With the step before."""
    edge: jax.Array
    """(step, slot, border, lane)"""
    corner: jax.Array

    @classmethod
    def of(cls, product: Callable[[jax.Array], jax.Array], pattern: Pattern) -> Hessian:
        """From the function that multiplies a vector by it."""
        (steps, slots, lanes, border), colours = pattern, pattern.colours
        step, slot, _ = np.indices((steps, slots, lanes))
        seed_of = np.append(step % colours * slots + slot, colours * slots + np.arange(border))
        products = jax.vmap(product)(jnp.equal(seed_of, np.arange(colours * slots + border)[:, None]).astype(float))
        columns = jnp.moveaxis(products[:, : pattern.cells].reshape(len(products), steps, slots, lanes), 0, 2)
        *by_colour, edge = jnp.split(columns, slots * np.arange(1, colours + 1), axis=2)

        def with_step(other: np.ndarray) -> jax.Array:
            return jax.lax.select_n(jnp.broadcast_to(np.int32(other % colours), by_colour[0].shape), *by_colour)

        own = np.arange(steps)[:, None, None, None]
        link = with_step(own - 1) * (own > 0) if steps > 1 else None
        return cls(with_step(own), link, edge, products[colours * slots :, pattern.cells :])

    @classmethod
    def of_entries(cls, upper: jax.Array, pattern: Pattern) -> Hessian:
        """From the stored entries of its upper triangle. There is one step."""
        (_, slots, lanes, border), in_cells = pattern, pattern.stored - pattern.border**2
        diagonal, edge = jnp.split(upper[:in_cells].reshape(1, slots, slots + border, lanes), [slots], axis=2)
        corner = upper[in_cells:].reshape(border, border)
        diagonal += transposed(diagonal) * (1 - np.eye(slots)[..., None])
        return cls(diagonal, None, edge, corner + corner.T * (1 - np.eye(border)))

    def plus_diagonal(self, parts: Parts) -> Hessian:
        cells, border = np.eye(self.diagonal.shape[1])[..., None], np.eye(len(self.corner))
        return self._replace(diagonal=self.diagonal + parts[0] * cells, corner=self.corner + parts[1] * border)

    def with_ridge(self, share: jax.Array) -> Hessian:
        """With a share of the typical diagonal entry added to each."""
        diagonal = jnp.append(_diagonal(self.diagonal), _diagonal(self.corner[..., None]))
        ridge = share * jnp.abs(diagonal).mean()
        return self.plus_diagonal((ridge, ridge))

    def factor(self) -> Factor:
        return Factor.of(self)


class Factor(NamedTuple):
    """The Cholesky factor L, with its diagonal blocks inverted. NaN unless the Hessian is positive definite."""

    inverse: jax.Array
    link: jax.Array | None
    edge: jax.Array
    corner_inverse: jax.Array

    @classmethod
    def of(cls, hessian: Hessian) -> Factor:
        def eliminate(before: jax.Array, blocks: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Any]:
            link = times(blocks[1], transposed(before))
            inverse = inverse_root(blocks[0] - times(link, transposed(link)))
            return inverse, (inverse, link)

        if hessian.link is None:
            inverse, link = inverse_root(hessian.diagonal[0])[None], None
        else:
            blocks = hessian.diagonal, hessian.link
            _, (inverse, link) = jax.lax.scan(eliminate, jnp.zeros_like(hessian.link[0]), blocks)
        if not len(hessian.corner):
            return cls(inverse, link, hessian.edge, hessian.corner)
        edge = _forward(inverse, link, hessian.edge)
        schur = hessian.corner - jnp.einsum("tkin,tkjn->ij", edge, edge)
        return cls(inverse, link, edge, inverse_root(schur[..., None])[..., 0])

    def is_sound(self) -> jax.Array:
        return jnp.isfinite(self.inverse.sum() + self.corner_inverse.sum())

    def half_log_determinant(self) -> jax.Array:
        pivots = _diagonal(self.inverse), _diagonal(self.corner_inverse[..., None])
        return -jnp.log(pivots[0]).sum() - jnp.log(pivots[1]).sum()

    def rounding(self, hessian: Hessian) -> jax.Array:
        """A generous bound on the error of that, from the digits that cancelled in each pivot."""
        parts = (self.inverse, hessian.diagonal), (self.corner_inverse[..., None], hessian.corner[..., None])
        in_cells, in_border = ((_diagonal(root) ** 2 * _diagonal(whole)).sum() for root, whole in parts)
        return (in_cells + in_border) * 4 * np.finfo(float).eps

    def whiten(self, parts: Parts) -> Parts:
        """L⁻¹ times a vector."""
        chains = _forward(self.inverse, self.link, parts[0])
        return chains, self.corner_inverse @ (parts[1] - (self.edge * chains).sum((0, 1, 3)))

    def colour(self, parts: Parts) -> Parts:
        """L⁻ᵀ times a vector, which gives standard normal draws the inverse Hessian as their covariance."""

        def substitute(later: jax.Array, blocks: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            inverse, link, right = blocks
            solved = times(transposed(inverse), right - later)
            return times(transposed(link), solved), solved

        border = parts[1] @ self.corner_inverse
        right = parts[0] - (self.edge * border[:, None]).sum(2, keepdims=True)
        if self.link is None:
            return times(transposed(self.inverse), right), border
        blocks = self.inverse, self.link, right
        return jax.lax.scan(substitute, jnp.zeros_like(right[0]), blocks, reverse=True)[1], border


def _diagonal(blocks: jax.Array) -> jax.Array:
    """Unlike `jnp.diagonal`, with no scatter in its derivative."""
    return (blocks * np.eye(blocks.shape[-2])[..., None]).sum(-2)


def _forward(inverse: jax.Array, link: jax.Array | None, right: jax.Array) -> jax.Array:
    def substitute(before: jax.Array, blocks: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        solved = times(blocks[0], blocks[2] - times(blocks[1], before))
        return solved, solved

    if link is None:
        return times(inverse, right)
    return jax.lax.scan(substitute, jnp.zeros_like(right[0]), (inverse, link, right))[1]
