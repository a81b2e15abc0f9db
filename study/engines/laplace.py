"""Pareto-smoothed importance sampling from a heavy-tailed Laplace approximation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..definition import Data, Estimates
from ..io.arguments import Range
from .base import Engine, Target
from .diagnostics import STUDIES
from .importance import effective_sample_size, pareto_smooth, resample, summarise_weighted
from .lanes import lanes_for, over_lanes, put, take
from .newton import minimise
from .nuts import Nuts
from .proposal import Proposal, draw, refit, shaped, slices, unshaped
from .splitmix import fast_key
from .unconstrained import Sites, Unconstrained, count_parameters, modest_sites

MOST_PARAMETERS = 25
_MOST_PARETO_K = 0.7
_BATCHES_FOR_DRAWS = 8
_FOR_LARGE_MODELS = Nuts()
# With few parameters, longer trajectories mean a pathological posterior, on which one fit could take half an hour.
_FALLBACK = Nuts(max_tree_depth=7)


class _Sample(NamedTuple):
    """Draws for some of a group's data sets. Each field leads with those."""

    rows: np.ndarray
    proposal: Proposal
    quantities: dict[str, np.ndarray]
    weights: np.ndarray
    converged: np.ndarray


@dataclass(frozen=True)
class Laplace(Engine):
    """Importance sampling around the mode: much the fastest for a smooth posterior with one mode and few parameters.

    A fit has converged when Pareto k is at most 0.7 and the ESS at least 100. Otherwise the proposal is fitted to
    the weighted draws and twice as many are drawn, up to `attempts` samples in all. What still fails, and any model
    with more than 25 parameters, goes to NUTS.
    """

    name: ClassVar[str] = "laplace"

    samples: Annotated[int, Range(at_least=128, at_most=2**20)] = 512
    attempts: Annotated[int, Range(at_least=1, at_most=8)] = 5

    def width(self, size: int) -> int:
        return lanes_for(size, most=64)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        data = take(dict(data), slice(None))
        if count_parameters(target, take(data, 0)) > MOST_PARAMETERS:
            return _FOR_LARGE_MODELS.fit(target, keys, data)
        estimates: Estimates = {}
        for sample in self._samples(target, np.asarray(jax.random.key_data(keys)), data):
            summaries = {
                name: summarise_weighted(draws, sample.weights, sample.converged, median=name in target.medians)
                for name, draws in sample.quantities.items()
            }
            if estimates:
                put(estimates, sample.rows, summaries)
            else:
                estimates = summaries
        if (left := sample.rows[~sample.converged]).size:
            put(estimates, left, _FALLBACK.fit(target, keys[left], take(data, left)))
        return estimates

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        bits, group = np.asarray(jax.random.key_data(key))[None], take(dict(data), None)
        if count_parameters(target, take(group, 0)) > MOST_PARAMETERS:
            return _FOR_LARGE_MODELS.draws(target, key, data)
        *_, sample = self._samples(target, bits, group)
        if not sample.converged[0]:
            return _FALLBACK.draws(target, key, data)
        # Resampling the fit's own draws would repeat many, so draw more from the proposal that it settled on.
        batches = np.arange(max(_BATCHES_FOR_DRAWS, 2 * sample.weights.size // self.samples))
        _, (positions, log_weights, _) = self._weigh(target, bits, group, sample.proposal, batches)
        layout = _FALLBACK.chains, _FALLBACK.samples
        chosen = resample(pareto_smooth(log_weights)[0][0], math.prod(layout), np.random.default_rng(bits[0]))
        sites = over_lanes(modest_sites, (target,), positions[:, chosen], group)
        return {name: values.reshape(*layout, *values.shape[2:]) for name, values in sites.items()}

    def _samples(self, target: Target, bits: np.ndarray, data: Data) -> Iterator[_Sample]:
        """A sample for every data set, then a better one for each that needs it, and so on."""
        rows = np.arange(len(bits))
        proposal = over_lanes(_at_mode, (target,), data, most_in_call=16)
        for attempt in range(self.attempts):
            batches = np.arange(2**attempt, 2 ** (attempt + 1))
            proposal, drawn = self._weigh(target, bits[rows], take(data, rows), proposal, batches)
            positions, log_weights, quantities = drawn
            weights, pareto_k = pareto_smooth(log_weights)
            converged = ~(pareto_k > _MOST_PARETO_K) & (effective_sample_size(weights) >= STUDIES.ess)
            yield _Sample(rows, proposal, quantities, weights, converged)
            if converged.all():
                return
            rows, failed = rows[~converged], np.flatnonzero(~converged)
            for lane in failed[np.isfinite(weights[failed]).all(1)]:
                put(proposal, lane, refit(take(proposal, lane), positions[lane], weights[lane]))
            proposal = take(proposal, failed)

    def _weigh(self, target: Target, bits: np.ndarray, data: Data, proposal: Proposal, batches: np.ndarray) -> Any:
        """The shaped proposal; and positions, log weights and quantities (data set, draw, ...) of these batches."""
        lanes = take((bits, data, proposal), np.arange(len(bits)).repeat(len(batches)))
        proposal, drawn = over_lanes(_weigh_batch, (self.samples, target), *lanes, np.tile(batches, len(bits)))
        pooled = jax.tree.map(lambda array: array.reshape(len(bits), -1, *array.shape[2:]), drawn)
        return take(proposal, slice(None, None, len(batches))), pooled


def _at_mode(target: Target, data: Data) -> Proposal:
    model = Unconstrained(target, data)
    mode, _ = minimise(model.potential, model.start(), tolerance=0.05, iterations=200, polish=False)
    return unshaped(mode.position, mode.root)


def _weigh_batch(
    count: int, target: Target, bits: jax.Array, data: Data, proposal: Proposal, batch: jax.Array
) -> tuple[Proposal, tuple[jax.Array, jax.Array, Sites]]:
    """Evaluate the slices, then draws: two turns of one loop, so that the model is compiled once."""
    model, probes = Unconstrained(target, data), slices(proposal)
    layout = max(count, len(probes)), model.size

    def drawn(potentials: jax.Array) -> tuple[Proposal, jax.Array, jax.Array]:
        final = shaped(proposal, potentials[: len(probes)])
        return final, *draw(final, jax.random.fold_in(fast_key(bits), batch), layout[0])

    def turn(number: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        points = jax.lax.cond(number == 0, lambda _: state[0], drawn, state[1])
        values = model.at_each(model.potential, points[1], first=jnp.where(number == 0, len(probes), count))
        return points, jnp.where(jnp.isfinite(values), values, jnp.inf)

    blank = jnp.zeros(layout[0])
    points, potentials = jax.lax.fori_loop(0, 2, turn, ((proposal, jnp.resize(probes, layout), blank), blank))
    positions, log_weights = points[1][:count], -(potentials + points[2])[:count]
    return points[0], (positions, log_weights, jax.vmap(model.quantities)(positions))
