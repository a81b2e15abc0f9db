"""Metropolis jumps of the parameters, under a likelihood from which the states or the path have been taken out.

A path that the fixes leave free pins down σ far more tightly than the data do, and so do uncertain states α, and a
path that meets every fix ψ. The jumps' sizes span the posterior's possible scales, so they need no tuning.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..process import Walk
from ..tracks import MULTIPLIERS
from .updates import CoordinatePrior, Draw, Population, accept, is_sound

_LONGEST = 4.0

Direction = Mapping[str, float]


class Moves(NamedTuple):
    """How far a unit jump goes, for each move along the leading axis. The first move goes nowhere."""

    own: Any
    """(move, coordinate) each animal by a jump of its own, or all by one if they share their coordinates"""
    mean: Any
    """The population, with its animals"""
    log_spread: Any
    """The SD among animals, with their deviations"""
    log_psi: Any
    """(move, multiplier)"""

    @classmethod
    def along(cls, walk: Walk, directions: Iterable[Direction], hierarchical: bool, multipliers: int = 0) -> Moves:
        nowhere, rows = np.zeros(len(walk.names)), []
        for direction in ({}, *directions):
            vector = np.array([direction.get(name, 0) for name in walk.names])
            of_psi = np.array([direction.get(name, 0) for name in MULTIPLIERS[:multipliers]])
            rows.append((vector, nowhere, nowhere, of_psi))
            if hierarchical and vector.any() and not of_psi.any():
                rows += [(nowhere, vector, nowhere, of_psi)]
                rows += [(nowhere, nowhere, (vector != 0) * 1.0, of_psi)] * (len(direction) == 1)
        return cls(*(np.array(part, float)[..., None, None, None] for part in zip(*rows, strict=True)))


def jump(
    key: jax.Array,
    draw: Draw,
    moves: Moves,
    most: int | None,
    likelihood: Callable[[Draw], jax.Array],
    prior: CoordinatePrior,
    steps: jax.Array,
) -> Draw:
    """Try some moves in turn, from a random one on. `likelihood` and the number of `steps` are (fit, member, chain)."""

    def pooled(values: jax.Array) -> jax.Array:
        return values.sum(1, keepdims=True)

    def log_priors(draw: Draw) -> tuple[Any, Any]:
        """What is each animal's own, and what is common. Deviations count in units of the population's SD."""
        own = 0.0 if draw.psi is None else prior.of_multipliers(draw.psi).sum(0)
        own = jnp.where(is_sound(prior.walk, draw.coordinates), own, -jnp.inf)
        if draw.population is None:
            return own, prior.log_density(draw.coordinates).sum(0)
        mean, sd = draw.population
        common = prior.log_density(mean) - (sd / prior.variation) ** 2 / 2 + jnp.log(abs(sd))
        return own - (((draw.coordinates - mean) / sd) ** 2).sum(0) / 2, common.sum(0)

    def attempt(carry: tuple[Any, ...], now: tuple[Moves, jax.Array]) -> tuple[Any, None]:
        (old, before, common_before), (move, keys) = carry, now
        together = move.own.any() if old.population is None else move.mean.any() | move.log_spread.any()

        def variates(draw_from: Any, key: jax.Array) -> jax.Array:
            each = draw_from(key, steps.shape)
            return jnp.where(together, each[:, :1], each)

        finest = jnp.where(together & ~move.log_spread.any(), pooled(steps), steps)
        finest = jnp.where(together, finest[:, :1], finest)
        size = _LONGEST * finest ** (-variates(jax.random.uniform, keys[0]) / 2) * variates(jax.random.normal, keys[1])
        new = _moved(old, move, size)
        own, common = log_priors(new)
        after = likelihood(new) + own
        log_ratio = jnp.where(together, pooled(after - before) + common - common_before, after - before)
        taken = jnp.where(together, accept(keys[2], log_ratio[:, :1]), accept(keys[2], log_ratio))

        def kept(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(taken[:, : new.shape[-2]], new, old)

        return jax.tree.map(kept, (new, after, common), carry), None

    start_key, key = jax.random.split(key)
    count = len(moves.own) - 1
    order = 1 + (jax.random.randint(start_key, (), 0, count) + jnp.arange(min(most or count, count))) % count
    chosen = jax.tree.map(lambda part: jnp.asarray(part)[jnp.append(0, order)], moves)
    unknown = jnp.full_like(steps, -jnp.inf)
    keys = jax.random.split(key, (len(order) + 1, 3))
    drawn: Draw = jax.lax.scan(attempt, (draw, unknown, unknown[:, :1]), (chosen, keys))[0][0]
    return drawn


def _moved(draw: Draw, move: Moves, size: jax.Array) -> Draw:
    shared = size[:, :1]
    psi = draw.psi * jnp.exp(move.log_psi * size) if len(move.log_psi) else draw.psi
    if draw.population is None:
        return Draw(draw.coordinates + move.own * shared, None, psi)
    (mean, sd), growth = draw.population, jnp.expm1(move.log_spread * shared)
    coordinates = draw.coordinates + move.own * size + move.mean * shared + growth * (draw.coordinates - mean)
    return Draw(coordinates, Population(mean + move.mean * shared, sd * (1 + growth)), psi)
