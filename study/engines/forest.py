"""Sum out discrete values whose dependence is a forest: independent ones, Markov chains, or states within states.

Each term of the log density involves one value, or a value and its parent. So one run of the model with all values
at even depths in one state, and all at odd depths in another, gives every value's entry for that pair of states.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .views import Index, sum_by

_IMPOSSIBLE = -1e30  # in place of minus infinity, whose sums have no derivative


class Forest(NamedTuple):
    """Values stand in places (depth, width), of which some are empty."""

    place: Any
    """(value,) as a flat index"""
    parent: Any
    """(depth, width) the parent's position in the row above; None if that is each value's own, as in chains"""
    states: Any
    """(depth, width) how many the value has; 1 in an empty place"""
    owners: list[Index]
    """For each term, the place of its deeper value; one past the last place if it has none"""


def state_pairs(depths: jax.Array, states: int, linked: bool) -> jax.Array:
    """Each run's states (even's state, odd's state, value). Without links, nothing has an odd depth."""
    even, odd = jnp.arange(states)[:, None, None], jnp.arange(states if linked else 1)[:, None]
    return jnp.where(depths % 2 == 0, even, odd)


class Tables(NamedTuple):
    """Log densities (depth, parent's state, own state, width) that take in all of a value's descendants."""

    log_densities: jax.Array
    forest: Forest
    rest: jax.Array
    """The sum of the terms that involve no discrete value in this data set."""

    @classmethod
    def of(cls, terms_at: Callable[[jax.Array], list[jax.Array]], forest: Forest, states: int) -> Tables:
        depth, width = forest.states.shape
        runs = state_pairs(forest.place // width, states, linked=depth > 1)
        sums: Any = sum(
            sum_by(jnp.where(terms > _IMPOSSIBLE, terms, _IMPOSSIBLE), owner, depth * width + 1)
            for terms, owner in zip(jax.vmap(jax.vmap(terms_at))(runs), forest.owners, strict=True)
        )
        by_even = jnp.moveaxis(sums[..., :-1].reshape(*runs.shape[:2], depth, width), 2, 0)
        own = by_even.swapaxes(1, 2)
        if depth > 1:
            own = jnp.where(jnp.arange(depth)[:, None, None, None] % 2, by_even, own)
        own = jnp.where(jnp.arange(states)[:, None] < forest.states[:, None, None], own, _IMPOSSIBLE)

        def gather(from_children: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            table = row[0] + from_children
            summed = jax.nn.logsumexp(table, axis=1)
            return summed if row[1] is None else sum_by(summed, row[1], width), table

        if depth > 1:
            own = jax.lax.scan(gather, jnp.zeros((states, width)), (own, forest.parent), reverse=True)[1]
        return cls(own, forest, sums[0, 0, -1])

    def terms(self) -> jax.Array:
        """One for each tree, with its values summed out, and one for the rest."""
        terms = jnp.append(jax.nn.logsumexp(self.log_densities[0, 0], axis=0), self.rest)
        return jnp.where(terms > _IMPOSSIBLE / 2, terms, -jnp.inf)

    def draw(self, key: jax.Array) -> jax.Array:
        """Every value's state, from their joint conditional distribution."""

        def descend(above: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            table, parent, uniform = row
            above = above if parent is None else above[parent]
            chances = jax.nn.softmax(jnp.take_along_axis(table, above[None, None], 0)[0], axis=0)
            state = (chances.cumsum(0)[:-1] < uniform).sum(0)
            return state, state

        shape = self.forest.states.shape
        rows = self.log_densities, self.forest.parent, jax.random.uniform(key, shape)
        return jax.lax.scan(descend, jnp.zeros(shape[1], int), rows)[1].ravel()[self.forest.place]
