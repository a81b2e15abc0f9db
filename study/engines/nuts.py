"""NumPyro's No-U-Turn sampler, with each whole chain inside one compiled function."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from ..definition import Data, Estimates
from ..io.arguments import Range
from .base import Engine, Target
from .diagnostics import STUDIES, Thresholds, summarise
from .lanes import lanes_for, over_lanes, put, take
from .splitmix import fast_key
from .unconstrained import Unconstrained, count_parameters, every_site, modest_sites, reported_sites

_MOST_DIVERGENT = 0.01
_MOST_FOR_DENSE_MASS = 12
_STARTS_TO_TRY = 100


class _Chain(NamedTuple):
    positions: Any
    potentials: Any
    divergent_share: Any
    inverse_mass: Any


@dataclass(frozen=True)
class Nuts(Engine):
    """The No-U-Turn sampler, for any model with continuous parameters.

    A fit has converged when each quantity passes R-hat and ESS, the log density passes R-hat, and at most 1% of
    transitions diverge. Otherwise the chains warm up again from where they stand, with smaller steps, and run four
    times as long, thinned to the same number of draws. That makes up to `attempts` runs.

    Chains start at random, but for sites that say where: `numpyro.sample(..., infer={"start": value})`.
    """

    name: ClassVar[str] = "nuts"
    thresholds: ClassVar[Thresholds] = STUDIES

    chains: Annotated[int, Range(at_least=1, at_most=64)] = 4
    warmup: Annotated[int, Range(at_least=20, at_most=1_000_000)] = 400
    samples: Annotated[int, Range(at_least=10, at_most=1_000_000)] = 500
    target_accept: Annotated[float, Range(above=0, below=1)] = 0.8
    max_tree_depth: Annotated[int, Range(at_least=1, at_most=20)] = 10
    attempts: Annotated[int, Range(at_least=1, at_most=6)] = 3

    def width(self, size: int) -> int:
        return lanes_for(8 * size, most=16)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        return self._sample(target, keys, data)[0]

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        return self.fit_and_draws(target, key, data, modest_sites)[1]

    def fit_and_draws(
        self, target: Target, key: jax.Array, data: Data, sites: Any = every_site
    ) -> tuple[Estimates, Any]:
        """Both, for one data set, from one run."""
        group = take(dict(data), None)
        estimates, positions = self._sample(target, key[None], group)
        return take((estimates, self._by_chain(sites, target, positions, group)), 0)

    def _sample(self, target: Target, keys: jax.Array, data: Data) -> tuple[Estimates, np.ndarray]:
        """Estimates, and the positions behind them: (replicate, chain, draw, coordinate)."""
        bits, data = np.asarray(jax.random.key_data(keys)), dict(data)
        rows = np.arange(len(bits))
        chain = np.tile(np.arange(self.chains), len(rows))
        size = count_parameters(target, take(data, 0))
        unit_mass = np.eye(size) if size <= _MOST_FOR_DENSE_MASS else np.ones(size)
        start = np.full((len(chain), size), np.nan), np.stack([unit_mass] * len(chain))
        for attempt in range(self.attempts):
            lanes = rows.repeat(self.chains)
            labels = chain[: len(lanes)], np.full(len(lanes), attempt)
            run = over_lanes(_run_chain, (self, target), *take((bits, data), lanes), *labels, *start)
            run = jax.tree.map(lambda array: array.reshape(-1, self.chains, *array.shape[1:]), run)
            quantities = self._by_chain(reported_sites, target, run.positions, take(data, rows))
            estimates = self._summarise(run, quantities, target.medians)
            if attempt == 0:
                latest = estimates, run.positions
            else:
                put(latest, rows, (estimates, run.positions))

            again = np.isfinite(run.potentials).all((1, 2)) & ~_all_converged(estimates)
            if not again.any():
                break
            rows = rows[again]
            start = np.concatenate(run.positions[again, :, -1]), np.concatenate(run.inverse_mass[again])
        return latest

    def _by_chain(self, sites: Any, target: Target, positions: np.ndarray, data: Data) -> dict[str, np.ndarray]:
        values = over_lanes(sites, (target,), positions.reshape(len(positions), -1, positions.shape[-1]), data)
        return {name: value.reshape(*positions.shape[:3], *value.shape[2:]) for name, value in values.items()}

    def _summarise(self, run: _Chain, quantities: dict[str, np.ndarray], medians: tuple[str, ...]) -> Estimates:
        possible = np.isfinite(run.potentials).all((1, 2))
        moved = (run.positions[:, :, 0] != run.positions[:, :, -1]).any(2).all(1)
        mixed = ~(summarise(run.potentials).rhat > STUDIES.rhat)
        healthy = moved & mixed & (run.divergent_share.mean(1) <= _MOST_DIVERGENT)
        estimates = {}
        for name, draws in quantities.items():
            lanes = (slice(None),) + (None,) * (draws.ndim - 3)
            draws = np.where(possible[lanes][..., None, None], np.moveaxis(draws, (1, 2), (-2, -1)), np.nan)
            estimate = summarise(draws, self.thresholds, median=name in medians)
            estimates[name] = estimate._replace(converged=estimate.converged & healthy[lanes])
        return estimates


def _all_converged(estimates: Estimates) -> np.ndarray:
    """For each data set, whether every quantity has converged."""
    return np.all([each.converged.reshape(len(each.converged), -1).all(1) for each in estimates.values()], axis=0)


def _start(model: Unconstrained, key: jax.Array, given: jax.Array) -> ParamInfo:
    """`given`, or if that is NaN a position where the density and its gradient are finite, if one can be found."""

    def draw(state: tuple[Any, ParamInfo]) -> tuple[Any, ParamInfo]:
        scattered = jax.random.uniform(jax.random.fold_in(key, state[0]), given.shape, minval=-2, maxval=2)
        position = jnp.where(jnp.isnan(given), model.start(otherwise=scattered), given)
        return state[0] + 1, ParamInfo(position, *jax.value_and_grad(model.potential)(position))

    def unusable(state: tuple[Any, ParamInfo]) -> jax.Array:
        return (state[0] < _STARTS_TO_TRY) & ~jnp.isfinite(state[1].potential_energy + state[1].z_grad.sum())

    return jax.lax.while_loop(unusable, draw, (0, ParamInfo(given, jnp.array(jnp.nan), given)))[1]


def _run_chain(
    engine: Nuts,
    target: Target,
    bits: jax.Array,
    data: Data,
    chain: jax.Array,
    attempt: jax.Array,
    position: jax.Array,
    inverse_mass: jax.Array,
) -> _Chain:
    model, key = Unconstrained(target, data), jax.random.fold_in(fast_key(bits), chain)
    initialise, transition = hmc(model.potential)
    state = initialise(
        _start(model, key, position),
        engine.warmup,
        inverse_mass_matrix=inverse_mass,
        dense_mass=inverse_mass.ndim == 2,
        target_accept_prob=1 - (1 - engine.target_accept) / 3.0**attempt,
        trajectory_length=None,
        max_tree_depth=engine.max_tree_depth,
        rng_key=jax.random.fold_in(key, _STARTS_TO_TRY + attempt),
    )
    thinning = 4**attempt

    def step(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, positions, potentials, divergent = carry
        state = transition(state)
        slot = jnp.maximum(index, 0) // thinning
        positions, potentials = positions.at[slot].set(state.z), potentials.at[slot].set(state.potential_energy)
        return state, positions, potentials, divergent + (state.diverging & (index >= 0))

    empty = jnp.zeros((engine.samples, position.size)), jnp.zeros(engine.samples)
    length = engine.samples * thinning
    state, positions, potentials, divergent = jax.lax.fori_loop(-engine.warmup, length, step, (state, *empty, 0))
    return _Chain(positions, potentials, divergent / length, state.adapt_state.inverse_mass_matrix)
