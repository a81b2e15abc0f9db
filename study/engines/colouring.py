"""Assemble the Hessian of crossed or nested effects from the terms of the density, a pair of colours at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .banded import Hessian, Pattern
from .sparse import EliminationOrder, SparseHessian

Terms = Callable[[jax.Array], list[jax.Array]]


class Colouring(NamedTuple):
    """A few colours for latent values, such that no term of the density involves two values of one colour."""

    seeds: Any
    """(colour, value) which have each"""
    entries: list[Any]
    """For each array of terms, (pair of colours, term) where its second derivative is stored; -1 for nowhere.

    There is one pair if no term of the array involves two values, as with independent effects' own densities.
    """
    plan: EliminationOrder | None = None
    """Where the Hessian is sparse."""

    def hessian(self, terms: Terms, latent: jax.Array, pattern: Pattern) -> Hessian | SparseHessian:
        """Of minus the sum of the terms."""

        def bends(one: jax.Array, other: jax.Array) -> list[jax.Array]:
            return jax.jvp(lambda latent: jax.jvp(terms, (latent,), (one,))[1], (latent,), (other,))[1]

        seeds = self.seeds.astype(float)
        alone = bends(*[seeds.sum(0)] * 2)
        paired = jax.vmap(jax.vmap(bends, (None, 0)), (0, None))(seeds, seeds)
        upper = jnp.zeros((self.plan or pattern).stored)
        for own, square, entries in zip(alone, paired, self.entries, strict=True):
            pairs = own[None] if len(entries) == 1 else jnp.vstack([row[colour:] for colour, row in enumerate(square)])
            upper = upper.at[entries].add(-pairs, mode="drop", wrap_negative_indices=False)
        return SparseHessian(self.plan, upper) if self.plan else Hessian.of_entries(upper, pattern)
