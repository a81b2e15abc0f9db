"""Factorise a sparse Hessian of latent values, as that of crossed effects is, by a plan that is data.

The plan is a list of single updates, taken a chunk at a time in one loop. So the code is short to compile, and serves
any structure of about the same size.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .banded import Parts
from .roots import inverse_root
from .views import pick

WIDTH = 256
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class EliminationOrder(NamedTuple):
    """Values are eliminated by rank: the cells in rounds, and then a dense corner. No chunk mixes two rounds.

    Entries are stored end to end: the cells' diagonal, their links, and the corner's upper triangle as a square.
    """

    order: Any
    """The value at each rank."""
    rounds: Any
    """Of each cell."""
    rows: Any
    columns: Any
    """(chunk, link) the ranks that each link joins; both 0 in padding"""
    link_chunks: Any
    """How many are in use."""
    updates: Any
    """(chunk, 4, update) the entries of a pivot, of two of its links, and of what their product is taken from"""
    update_chunks: Any

    @property
    def corner(self) -> int:
        return len(self.order) - len(self.rounds)

    @property
    def stored(self) -> int:
        return len(self.rounds) + self.rows.size + self.corner**2

    def split(self, entries: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        diagonal, links, corner = jnp.split(entries, np.cumsum([len(self.rounds), self.rows.size]))
        upper = corner.reshape(self.corner, self.corner)
        return diagonal, links.reshape(self.rows.shape), upper + upper.T * (1 - np.eye(self.corner))


class SparseHessian(NamedTuple):
    plan: EliminationOrder
    entries: jax.Array

    def diagonal(self) -> jax.Array:
        """By rank."""
        cells, _, corner = self.plan.split(self.entries)
        return jnp.append(cells, jnp.diagonal(corner))

    def plus_diagonal(self, parts: Parts) -> SparseHessian:
        return self._plus(pick(jnp.append(*parts), self.plan.order))

    def with_ridge(self, share: jax.Array) -> SparseHessian:
        """With a share of the typical diagonal entry added to each."""
        return self._plus(jnp.full(len(self.plan.order), share * jnp.abs(self.diagonal()).mean()))

    def _plus(self, by_rank: jax.Array) -> SparseHessian:
        cells, corner = jnp.split(by_rank, [len(self.plan.rounds)])
        added = jnp.concatenate([cells, jnp.zeros(self.plan.rows.size), (corner * np.eye(len(corner))).ravel()])
        return self._replace(entries=self.entries + added)

    def factor(self) -> SparseFactor:
        def update(chunk: jax.Array, entries: jax.Array) -> jax.Array:
            pivot, one, other, target = plan.updates[chunk]
            return _added(entries, target, -pick(entries, one) * pick(entries, other) / pick(entries, pivot))

        plan = self.plan
        pivots, links, corner = plan.split(jax.lax.fori_loop(0, plan.update_chunks, update, self.entries))
        return SparseFactor(self, pivots, links / pick(pivots, plan.columns), inverse_root(corner[..., None])[..., 0])


class SparseFactor(NamedTuple):
    """The Cholesky factor L, as in `banded.Factor`. JAX cannot differentiate its loops in reverse."""

    hessian: SparseHessian
    pivots: jax.Array
    links: jax.Array
    """As multiples of their pivots."""
    corner_inverse: jax.Array

    def inverse_diagonal(self) -> jax.Array:
        return jnp.append(jax.lax.rsqrt(self.pivots), jnp.diagonal(self.corner_inverse))

    def is_sound(self) -> jax.Array:
        return jnp.isfinite(self.inverse_diagonal().sum())

    def half_log_determinant(self) -> jax.Array:
        return -jnp.log(self.inverse_diagonal()).sum()

    def rounding(self, hessian: SparseHessian) -> jax.Array:
        """A generous bound on the error of that, from the digits that cancelled in each pivot."""
        return (self.inverse_diagonal() ** 2 * hessian.diagonal()).sum() * 4 * np.finfo(float).eps

    def whiten(self, parts: Parts) -> Parts:
        """L⁻¹ times a vector, which comes out by rank."""
        plan = self.hessian.plan

        def substitute(chunk: jax.Array, vector: jax.Array) -> jax.Array:
            return _added(vector, plan.rows[chunk], -self.links[chunk] * pick(vector, plan.columns[chunk]))

        vector = jax.lax.fori_loop(0, plan.link_chunks, substitute, pick(jnp.append(*parts), plan.order))
        cells, corner = jnp.split(vector, [len(self.pivots)])
        return (cells * jax.lax.rsqrt(self.pivots)).reshape(parts[0].shape), self.corner_inverse @ corner

    def colour(self, parts: Parts) -> Parts:
        """L⁻ᵀ times a vector by rank, which gives standard normal draws the inverse Hessian as their covariance."""
        plan = self.hessian.plan

        def substitute(step: jax.Array, vector: jax.Array) -> jax.Array:
            chunk = plan.link_chunks - 1 - step
            return _added(vector, plan.columns[chunk], -self.links[chunk] * pick(vector, plan.rows[chunk]))

        vector = jnp.append(parts[0].ravel() * jax.lax.rsqrt(self.pivots), parts[1] @ self.corner_inverse)
        vector = jax.lax.fori_loop(0, plan.link_chunks, substitute, vector)
        cells, corner = jnp.split(_added(jnp.zeros_like(vector), plan.order, vector), [len(self.pivots)])
        return cells.reshape(parts[0].shape), corner


class Determinant(NamedTuple):
    """The derivatives of a factor's half log determinant, in the stored entries of its Hessian."""

    factor: SparseFactor
    slopes: jax.Array

    @classmethod
    def of(cls, factor: SparseFactor) -> Determinant:
        """The slopes are the inverse Hessian's entries, halved on its diagonal. This is Takahashi's recursion."""
        plan, cells = factor.hessian.plan, len(factor.pivots)

        def update(step: jax.Array, slopes: jax.Array) -> jax.Array:
            indices = plan.updates[plan.update_chunks - 1 - step]
            (one, other), known = pick(factor.links.ravel(), indices[1:3] - cells), pick(slopes, indices[3])
            return _added(slopes, indices[:3], known * jnp.stack([one * other, -other, -one]))

        corner = factor.corner_inverse.T @ factor.corner_inverse * (1 - np.eye(plan.corner) / 2)
        start = jnp.concatenate([0.5 / factor.pivots, jnp.zeros(plan.rows.size), corner.ravel()])
        return cls(factor, jax.lax.fori_loop(0, plan.update_chunks, update, start))

    def bends(self, changes: jax.Array) -> jax.Array:
        """The second derivatives as the entries move along straight lines, (direction, entry).

        Each update adds its own, weighted by the slope in what it changes. That saves a second pass backwards.
        """
        (plan, _), pivots, links, corner_inverse = self.factor

        def update(chunk: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            (changes, total), indices = state, plan.updates[chunk]
            one, other = pick(links.ravel(), indices[1:3] - len(pivots))[..., None]
            of_pivot, of_one, of_other = changes.at[indices[:3]].get(**_IN_BOUNDS)
            of_one, weight = of_one - one * of_pivot, pick(self.slopes, indices[3]) / pick(pivots, indices[0])
            total += (weight[:, None] * of_one).T @ (of_other - other * of_pivot)
            return _added(changes, indices[3], -of_one * other - of_other * one), total

        state = changes.T, jnp.zeros((len(changes), len(changes)))
        changes, total = jax.lax.fori_loop(0, plan.update_chunks, update, state)
        of_pivots, _, of_corner = jax.vmap(plan.split, 1)(changes)
        of_corner = corner_inverse @ of_corner @ corner_inverse.T
        relative = jnp.hstack([of_pivots / pivots, of_corner.reshape(len(of_corner), -1)])
        return -(total + total.T + relative @ relative.T / 2)


def _added(vector: jax.Array, index: jax.Array, values: jax.Array) -> jax.Array:
    return vector.at[index].add(values, **_IN_BOUNDS)
