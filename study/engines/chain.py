"""A stretch of one chain of NumPyro's No-U-Turn sampler, inside one compiled function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from .base import Target
from .density import Density
from .metric import Metric
from .recentring import Guide, recentred_potential
from .splitmix import fast_key
from .unconstrained import Case, Unconstrained

_STARTS_TO_TRY = 100
_ABSURD = 1e3  # times the potential at the model's own start
_ROUGH_DEPTH = 6
STATISTICS = ("diverging", "energy", "n_steps", "acceptance_rate")


class Outset(NamedTuple):
    """Where a chain stands. A position of NaN is left to chance, and its scales to the gradient there."""

    position: Any
    metric: Metric
    step: Any
    guide: Guide | None


class Stint(NamedTuple):
    """What a chain is to do."""

    number: Any
    """Which makes its random numbers its own."""
    length: Any
    acceptance: Any
    """The rate to tune the step for; NaN to keep the step."""
    is_rough: Any
    """Whether the metric is still too poor for long trajectories to pay."""


class Run(NamedTuple):
    """Up to `samples` evenly spaced draws, in standard coordinates about where the chain stood."""

    start: Outset
    moves: Any
    gradients: Any
    potentials: Any
    statistics: Any
    """(draw, each of `STATISTICS`)"""
    divergent_share: Any
    step: Any


def run_chain(
    target: Target,
    samples: int,
    depth: int,
    bits: jax.Array,
    case: Case,
    chain: jax.Array,
    outset: Outset,
    stint: Stint,
) -> Run:
    model, key = Density(target, case), fast_key(bits)
    potential = model.potential if outset.guide is None else recentred_potential(model, outset.guide)
    centre, height, slope = _start(model, potential, jax.random.fold_in(key, chain - chain % 2), chain, outset.position)
    scales = jnp.where(
        jnp.isnan(outset.metric.scales), jax.lax.rsqrt(jnp.fmax(jnp.abs(slope), 1)), outset.metric.scales
    )
    metric, zeros = outset.metric._replace(scales=scales), jnp.zeros(model.size)

    def moved(standard: jax.Array) -> jax.Array:
        return metric.moves(standard[None])[0]

    initialise, transition = hmc(lambda standard: potential(centre + moved(standard)))
    state = initialise(
        ParamInfo(zeros, height, jax.linear_transpose(moved, zeros)(slope)[0]),
        num_warmup=1,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=(min(depth, _ROUGH_DEPTH), depth),
        rng_key=jax.random.fold_in(jax.random.fold_in(key, chain), _STARTS_TO_TRY + stint.number),
    )

    def advance(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, tuning, kept, divergent = carry
        # The sampler keeps to the lesser depth while it believes itself to be warming up.
        tuned = state.adapt_state._replace(step_size=jnp.exp(tuning.log_step))
        state = transition(state._replace(i=jnp.where(stint.is_rough, 0, 1).astype(state.i.dtype), adapt_state=tuned))
        slot = jnp.minimum(index, index * samples // stint.length)
        statistics = jnp.array([state.diverging, state.energy, state.num_steps, state.accept_prob])
        draw = state.z, state.z_grad, state.potential_energy, statistics
        kept = tuple(rows.at[slot].set(row) for rows, row in zip(kept, draw, strict=True))
        return (
            state,
            tuning.after(jnp.nan_to_num(state.accept_prob - stint.acceptance), index),
            kept,
            divergent + state.diverging,
        )

    tuning = _Tuning(jnp.log(outset.step), jnp.log(outset.step), jnp.zeros(()), jnp.zeros(()))
    kept = tuple(jnp.zeros((samples, *shape)) for shape in ([model.size], [model.size], [], [len(STATISTICS)]))
    _, tuning, kept, divergent = jax.lax.fori_loop(0, stint.length, advance, (state, tuning, kept, 0))
    start = outset._replace(position=centre, metric=metric)
    return Run._make([start, *kept, divergent / stint.length, jnp.exp(tuning.mean)])


class _Tuning(NamedTuple):
    """Stochastic approximation with Kesten's rule: the gain falls only when the error changes sign."""

    log_step: jax.Array
    mean: jax.Array
    """Weighted towards the latest."""
    error: jax.Array
    turns: jax.Array

    def after(self, error: jax.Array, index: jax.Array) -> _Tuning:
        turns = self.turns + (error * self.error < 0)
        log_step = self.log_step + 2 * error / (1 + turns / 2)
        return _Tuning(log_step, self.mean + (log_step - self.mean) * 3 / (index + 3), error, turns)


def _start(
    model: Unconstrained,
    potential: Callable[[jax.Array], jax.Array],
    key: jax.Array,
    chain: jax.Array,
    given: jax.Array,
) -> ParamInfo:
    """`given`, or if that is NaN a random position whose density is not absurdly low, if one can be found."""

    def attempt(state: tuple[Any, Any, ParamInfo]) -> tuple[Any, Any, ParamInfo]:
        tries, ceiling, _ = state
        scattered = jax.random.uniform(jax.random.fold_in(key, tries), given.shape, minval=-2, maxval=2)
        # Later tries keep nearer to zero, where a covariate on a large scale cannot overflow. Try 0 sets the ceiling.
        scattered *= (-1) ** chain * 0.8 ** jnp.maximum(tries - 10, 0) * (tries > 0)
        position = jnp.where(jnp.isnan(given) | (tries > 1), model.start(otherwise=scattered), given)
        found = ParamInfo(position, *jax.value_and_grad(potential)(position))
        return (
            tries + 1,
            jnp.where(tries == 0, _ABSURD * (jnp.abs(found.potential_energy) + given.size), ceiling),
            found,
        )

    def unusable(state: tuple[Any, Any, ParamInfo]) -> jax.Array:
        tries, ceiling, (_, height, slope) = state
        return (tries < 2) | (tries < _STARTS_TO_TRY) & ((height > ceiling) | ~jnp.isfinite(height + slope.sum()))

    return jax.lax.while_loop(unusable, attempt, (0, jnp.inf, ParamInfo(given, jnp.array(jnp.nan), given)))[2]
