"""Metropolis jumps of the parameters, under a likelihood from which the states or the path have been taken out.

A path that the fixes leave free pins down σ far more tightly than the data do, and so do uncertain states α, and a
path that meets every fix ψ.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..process import Walk
from ..tracks import MULTIPLIERS
from .layout import Layout
from .updates import CoordinatePrior, Draw, Population, accept, is_sound

_FIRST_SIZE, _LONGEST, _SCATTER = 2.0, 4.0, 0.15
_TARGET_ACCEPTANCE = 0.33
_LEAST_NEED = 0.02  # of the slowest parameter's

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

    def worth(self, needs: Moves) -> jax.Array:
        """Of each move but the first: the mean need of the parameters that it moves."""
        moved = np.concatenate([part[1:, :, 0, 0, 0] != 0 for part in self], axis=1)
        return moved @ jnp.concatenate(needs) / moved.sum(1)


def needs_of(walk: Walk, multipliers: int, ess: Mapping[str, float]) -> Moves:
    """How much each parameter needs jumps, by the effective sample sizes so far. No field has an axis of moves."""
    least = min(ess.values())

    def needs(names: Iterable[str]) -> np.ndarray:
        return np.array([(least / ess.get(name, np.inf)) ** 2 + _LEAST_NEED for name in names], float)

    own, mean, spread = (needs(prefix + name for name in walk.names) for prefix in ("", "population_", "variation_"))
    return Moves(own, mean, spread, needs(MULTIPLIERS[:multipliers]))


class Jumps(NamedTuple):
    """Some moves, and how many of them to try in a sweep."""

    moves: Moves
    tries: int

    def first_sizes(self, steps: jax.Array) -> jax.Array:
        """The log of each move's typical size, (move, fit, member, chain), for so many steps of each animal."""
        return jnp.full((len(self.moves.own), *steps.shape), np.log(_FIRST_SIZE), float) - jnp.log(steps.mean()) / 4


def jumps_for(walk: Walk, hierarchical: bool, used: Iterable[str], layout: Layout) -> dict[str, Jumps]:
    """By what their likelihood leaves out. Only the multipliers that are `used` by some fix are worth a jump."""
    assert layout.fixes is not None
    multipliers, fixes_a_step = layout.multipliers, layout.fixes.share.size // layout.depth.size

    def each(*kinds: str) -> list[Direction]:
        return [{name: unit} for name, unit in zip(walk.names, walk.units, strict=True) if name.startswith(kinds)]

    of_errors: list[Direction] = [{name: 1} for name in used]
    if not walk.roaming:
        moves = Moves.along(walk, each("gamma", "theta", "rho", "sigma") + of_errors, False, multipliers)
        return {"paths": Jumps(moves, len(moves.own))}
    # The noise of all the states, and of the first alone, with the same diffusion.
    both = {"sigma_x": 0.5, "sigma_y": 0.5, "wander": -0.5}
    first, shape, wander = both | {"size2": -1.0}, {"sigma_x": 0.5, "sigma_y": -0.5}, each("wander")
    of_states = [both, first, *wander, *each("size", "gamma", "alpha", "slope")]
    of_paths = [*of_errors * 2, *wander * 3, both, first, shape, *each("size", "gamma", "theta", "rho")]
    return {
        # These cost little beside the work on dense fixes.
        "states": Jumps(Moves.along(walk, of_states, hierarchical, multipliers), max(3, fixes_a_step - 4)),
        "detours": Jumps(Moves.along(walk, of_errors + wander, hierarchical, multipliers), 2),
        "paths": Jumps(Moves.along(walk, of_paths, hierarchical, multipliers), 8),
    }


def jump(
    key: jax.Array,
    draw: Draw,
    jumps: Jumps,
    log_sizes: jax.Array,
    gain: jax.Array,
    needs: Moves,
    likelihood: Callable[[Draw], jax.Array],
    prior: CoordinatePrior,
) -> tuple[Draw, jax.Array]:
    """Try some moves in turn, each as often as it is needed. `likelihood` gives (fit, member, chain).

    Also gives the moves' sizes, adapted with this gain.
    """
    moves, shape = jumps.moves, log_sizes.shape[1:]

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
        return own + draw.population.log_density(draw.coordinates), common.sum(0)

    def attempt(carry: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, jax.Array]:
        (old, before, common_before), (move, log_size, (size_key, side_key, accept_key)) = carry, now
        together = move.own.any() if old.population is None else move.mean.any() | move.log_spread.any()
        # A jump is seldom short, since that would waste the likelihood's cost; now and then it is very long.
        lengths = jnp.minimum(jnp.exp(log_size + _SCATTER * jax.random.normal(size_key, shape) ** 3), _LONGEST)
        size = lengths * jax.random.rademacher(side_key, shape)
        new = _moved(old, move, size)
        own, common = log_priors(new)
        after = likelihood(new) + own
        log_ratio = jnp.where(together, pooled(after - before) + common - common_before, after - before)
        taken = accept(accept_key, log_ratio)
        taken = jnp.where(together, taken[:, :1], taken)

        def kept(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(taken[:, : new.shape[-2]], new, old)

        return jax.tree.map(kept, (new, after, common), carry), taken

    start_key, key = jax.random.split(key)
    tries, bounds = min(jumps.tries, len(moves.own) - 1), moves.worth(needs).cumsum()
    marks = (jax.random.uniform(start_key) + jnp.arange(tries)) * bounds[-1] / tries
    order = jnp.append(0, 1 + (marks[:, None] > bounds[:-1]).sum(1))
    chosen = jax.tree.map(lambda part: jnp.asarray(part)[order], (moves, log_sizes))
    unknown = jnp.full(shape, -jnp.inf)
    rows = *chosen, jax.random.split(key, (len(order), 3))
    (draw, _, _), taken = jax.lax.scan(attempt, (draw, unknown, unknown[:, :1]), rows)
    return draw, jnp.minimum(log_sizes.at[order].add(gain * (taken - _TARGET_ACCEPTANCE)), np.log(_LONGEST))


def _moved(draw: Draw, move: Moves, size: jax.Array) -> Draw:
    shared = size[:, :1]
    psi = draw.psi * jnp.exp(move.log_psi * size) if len(move.log_psi) else draw.psi
    if draw.population is None:
        return Draw(draw.coordinates + move.own * shared, None, psi)
    (mean, sd), growth = draw.population, jnp.expm1(move.log_spread * shared)
    coordinates = draw.coordinates + move.own * size + move.mean * shared + growth * (draw.coordinates - mean)
    return Draw(coordinates, Population(mean + move.mean * shared, sd * (1 + growth)), psi)
