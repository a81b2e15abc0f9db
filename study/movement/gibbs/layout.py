"""Tracks as vector lanes.

Segments stand end to end in columns, each padded to whole blocks of rows, so that a block has one animal. Every
column is repeated for each chain, which makes arrays of (row, lane). Values of animals are (animal, chain).
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from ..plane import Vector
from ..steps import Bridge


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fixes:
    """Arrays of (row, lane). Fixes with times have rows and columns of their own, and the fields after `df`."""

    seen: Vector
    scale: Vector
    df: Vector | None
    axis: Vector | None = None
    """The direction of the error's first axis"""
    share: Any = None
    """Of the location at or after the fix"""
    cell: Any = None
    """(row × column,) that location's row × columns + column; out of range in padding"""
    group: Vector | None = None
    """(row × column,) for each axis, its multiplier × animals + animal; likewise"""
    count: Any = None
    """(group, 1) the number of axes"""
    bridge: Bridge | None = None
    """When roaming, as are the rest"""
    follows: Any = None
    """Whether the fix before is in the same step"""
    astray: Vector | None = None
    """The squared error, in units of its scale, if the animal was at the running median of the fixes"""
    wildness: Any = None
    """That distance, against its neighbours'"""
    tier: Any = None
    """(row,) see `packing.in_tiers`"""
    place: Any = None
    """For each cell of the locations, its step's tier × columns + column; -1 if it has no fix"""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """Tracks as the kernel reads them. Each fit has `members` consecutive animals."""

    start: Vector
    """A first guess at the path"""
    depth: Any
    """As in `Steps`"""
    of_steps: dict[str, Any]
    """The other fields of `Steps` that the data decide"""
    owner: Any
    """(block, column) the animal"""
    log_step: Any
    """(animal,)"""
    fixes: Fixes | None
    openness: Any
    """The share of thorough sweeps that move the parameters with the path integrated out, which is costly"""
    members: int = field(metadata={"static": True})

    @property
    def chains(self) -> int:
        return self.depth.shape[1] // self.owner.shape[1]

    @property
    def block(self) -> int:
        return self.depth.shape[0] // self.owner.shape[0]

    @property
    def multipliers(self) -> int:
        """How many ψ each animal has."""
        return 0 if self.fixes is None or self.fixes.count is None else len(self.fixes.count) // len(self.log_step)

    def by_block(self, values: Any) -> Any:
        """From (animal, chain) to (block, lane), for every array of a tree."""
        return jax.tree.map(
            lambda array: array.reshape(-1, self.chains)[self.owner].reshape(len(self.owner), -1), values
        )

    def by_row(self, values: Any) -> Any:
        """From (animal, chain) to (row, lane), for every array of a tree."""
        return jax.tree.map(lambda array: jnp.repeat(array, self.block, axis=0), self.by_block(values))

    def by_fit(self, values: jax.Array) -> jax.Array:
        """From (animal, chain) to (fit, member, chain)."""
        return values.reshape(-1, self.members, self.chains)

    def total(self, rows: jax.Array) -> jax.Array:
        """Sum one array from (row, lane) to (animal, chain)."""
        blocks = rows.reshape(len(self.owner), self.block, -1).sum(1, dtype=float)
        return jax.ops.segment_sum(blocks.reshape(-1, self.chains), self.owner.ravel(), len(self.log_step))

    def totals(self, terms_of: Any, *arrays: Any) -> Any:
        """Sum `terms_of(*arrays)`, a tree of elementwise terms, from (row, lane) to (animal, chain)."""
        blocks = jax.tree.map(lambda array: array.reshape(len(self.owner), self.block, -1), arrays)

        def terms_at(row: Any) -> Any:
            return terms_of(*jax.tree.map(lambda array: array[:, row], blocks))

        zeros = jax.tree.map(lambda term: jnp.zeros(term.shape), jax.eval_shape(terms_at, 0))
        sums = jax.lax.fori_loop(0, self.block, lambda row, sums: jax.tree.map(jnp.add, sums, terms_at(row)), zeros)
        leaves, tree = jax.tree.flatten(sums)
        stacked = jnp.stack([leaf.reshape(-1, self.chains) for leaf in leaves], axis=1)
        return jax.tree.unflatten(
            tree, jax.ops.segment_sum(stacked, self.owner.ravel(), len(self.log_step)).swapaxes(0, 1)
        )
