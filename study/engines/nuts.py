"""NumPyro's No-U-Turn sampler, with each whole chain inside one compiled function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from ..definition import Data, Estimates, Trouble
from ..errors import InputError
from ..io.arguments import Range
from .base import Target
from .diagnostics import STUDIES, Thresholds, summarise
from .lanes import lanes_for, over_lanes, put, take
from .model_checks import GeneralEngine
from .recentring import Guide, as_written, hierarchical_sites
from .splitmix import fast_key
from .structure import by_rows, cases_of
from .survey import coordinates_of, survey_of
from .unconstrained import Case, Unconstrained, every_site, modest_sites, reported_sites

_MOST_DIVERGENT = 0.01
_MOST_FOR_DENSE_MASS = 12
_STARTS_TO_TRY = 100
_TRAPPED = 10.0  # in log density for each coordinate, which is more than a mode's width could make up
_PILOT = -1  # the attempt whose draws guide the recentring
_PILOT_WARMUP, _PILOT_SAMPLES = 120, 60


class _Outset(NamedTuple):
    """Where a chain starts, which NaN leaves to chance."""

    position: Any
    inverse_mass: Any
    guide: Guide | None


class _Chain(NamedTuple):
    positions: Any
    potentials: Any
    divergent_share: Any
    end: _Outset
    prior_moments: Any
    """(2, coordinate) the mean and variance that recentred coordinates had, on average, given those before them"""


@dataclass(frozen=True)
class Nuts(GeneralEngine):
    """The No-U-Turn sampler, for any model.

    A fit has converged when each quantity passes R-hat and ESS, the log density passes R-hat, and at most 1% of
    transitions diverge. Otherwise the chains warm up again from where they stand, with smaller steps, and run four
    times as long, thinned to the same number of draws. That makes up to `attempts` runs.

    Chains start in random mirrored pairs, but for sites that say where: `sample(..., infer={"start": value})`.
    """

    name: ClassVar[str] = "nuts"
    thresholds: ClassVar[Thresholds] = STUDIES

    chains: Annotated[int, Range(at_least=1, at_most=64)] = 4
    warmup: Annotated[int, Range(at_least=20, at_most=1_000_000)] = 400
    samples: Annotated[int, Range(at_least=10, at_most=1_000_000)] = 500
    target_accept: Annotated[float, Range(above=0, below=1)] = 0.8
    max_tree_depth: Annotated[int, Range(at_least=1, at_most=20)] = 10
    attempts: Annotated[int, Range(at_least=1, at_most=6)] = 3
    recentre: bool = True

    def width(self, size: int) -> int:
        return lanes_for(8 * size, most=16)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        bits = np.asarray(jax.random.key_data(keys))
        return by_rows(cases_of(target, data), len(bits), lambda rows, cases: self.sample(target, bits[rows], cases)[0])

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        return self.fit_and_draws(target, key, data, modest_sites)[1]

    def fit_and_draws(
        self, target: Target, key: jax.Array, data: Data, sites: Any = every_site
    ) -> tuple[Estimates, Any]:
        """Both, for one data set, from one run."""
        bits, ((_, cases),) = np.asarray(jax.random.key_data(key))[None], cases_of(target, take(dict(data), None))
        estimates, positions = self.sample(target, bits, cases)
        return take((estimates, sites_by_chain(sites, target, positions, bits, cases)), 0)

    def sample(
        self, target: Target, bits: np.ndarray, cases: Case, starts: np.ndarray | None = None
    ) -> tuple[Estimates, np.ndarray]:
        """Estimates, and the positions behind them: (data set, chain, draw, coordinate).

        starts: (data set, chain, coordinate), or NaN.
        """
        rows, outset = np.arange(len(bits)), self._outset(target, bits, cases, starts)
        for attempt in range(self.attempts):
            run = self._run(target, bits[rows], take(cases, rows), outset, attempt)
            quantities = sites_by_chain(reported_sites, target, run.positions, bits[rows], take(cases, rows))
            estimates = self._summarise(run, quantities, target.medians)
            if attempt == 0:
                latest = estimates, run.positions
            else:
                put(latest, rows, (estimates, run.positions))
            again = np.isfinite(run.potentials).all((1, 2)) & ~_all_converged(estimates)
            if not again.any():
                break
            rows, outset = rows[again], take(_rescued(run), again)
        return latest

    def _outset(self, target: Target, bits: np.ndarray, cases: Case, starts: np.ndarray | None) -> _Outset:
        """(data set, chain, ...). A hierarchy is first sampled briefly as it was written."""
        survey = survey_of(target, take(cases.data, 0))
        sizes = [site.size for site in survey.continuous.values()]
        if not sizes:
            raise InputError("the model has no continuous parameter to estimate")
        unknown = np.full((len(bits), self.chains, sum(sizes)), np.nan)
        mass = np.eye(sum(sizes)) if sum(sizes) <= _MOST_FOR_DENSE_MASS else np.ones(sum(sizes))
        outset = _Outset(
            unknown if starts is None else starts, np.tile(mass, (*unknown.shape[:2], *[1] * mass.ndim)), None
        )
        if not (self.recentre and (hierarchy := hierarchical_sites(survey))):
            return outset
        pilot = self._run(target, bits, cases, outset._replace(guide=Guide(unknown, unknown)), _PILOT)
        draws = pilot.positions[:, :, :_PILOT_SAMPLES].reshape(len(bits), -1, sum(sizes))
        guide = Guide.of(draws, *pilot.prior_moments.mean(1).swapaxes(0, 1))
        is_recentred = coordinates_of(hierarchy, survey.continuous)
        for_chains = Guide(*(each[:, None].repeat(self.chains, 1) for each in guide))
        return outset._replace(position=np.where(is_recentred, 0, pilot.end.position), guide=for_chains)

    def _run(self, target: Target, bits: np.ndarray, cases: Case, outset: _Outset, attempt: int) -> _Chain:
        row, chain = np.divmod(np.arange(len(bits) * self.chains), self.chains)
        lanes = *take((bits, cases), row), chain, np.full(len(row), attempt), take(outset, (row, chain))
        run = over_lanes(_run_chain, (self, target), *lanes)
        return jax.tree.map(lambda array: array.reshape(-1, self.chains, *array.shape[1:]), run)

    def _summarise(self, run: _Chain, quantities: dict[str, np.ndarray], medians: tuple[str, ...]) -> Estimates:
        is_possible = np.isfinite(run.potentials).all((1, 2))
        troubles = {
            Trouble.IMPOSSIBLE: ~is_possible,
            Trouble.STUCK: (run.positions[:, :, 0] == run.positions[:, :, -1]).all(2).any(1),
            Trouble.CHAINS: summarise(run.potentials).rhat > STUDIES.rhat,
            Trouble.DIVERGENT: run.divergent_share.mean(1) > _MOST_DIVERGENT,
        }
        of_run = np.select(list(troubles.values()), list(troubles), Trouble.NONE)
        has_draws = is_possible & (run.positions[:, :, 0] != run.positions[:, :, -1]).any((1, 2))
        estimates = {}
        for name, draws in quantities.items():
            lanes = (slice(None),) + (None,) * (draws.ndim - 3)
            draws = np.where(has_draws[lanes][..., None, None], np.moveaxis(draws, (1, 2), (-2, -1)), np.nan)
            estimate = summarise(draws, self.thresholds, median=name in medians)
            trouble = np.where(of_run[lanes], of_run[lanes], estimate.trouble)
            estimates[name] = estimate._replace(converged=trouble == Trouble.NONE, trouble=trouble)
        return estimates


def sites_by_chain(sites: Any, target: Target, positions: np.ndarray, bits: np.ndarray, cases: Case) -> dict[str, Any]:
    values = over_lanes(sites, (target,), positions.reshape(len(positions), -1, positions.shape[-1]), bits, cases)
    return {name: value.reshape(*positions.shape[:3], *value.shape[2:]) for name, value in values.items()}


def _rescued(run: _Chain) -> _Outset:
    """Where each chain ended, but a chain that is trapped where there can be no mass joins the best."""
    levels, size = run.potentials.mean(2), run.positions.shape[-1]
    is_trapped = levels > levels.min(1, keepdims=True) + _TRAPPED * (5 + size)
    chain = np.where(is_trapped, levels.argmin(1)[:, None], np.arange(levels.shape[1]))
    return take(run.end, (np.arange(len(levels))[:, None], chain))


def _all_converged(estimates: Estimates) -> np.ndarray:
    """For each data set, whether every quantity has converged."""
    return np.all([each.converged.reshape(len(each.converged), -1).all(1) for each in estimates.values()], axis=0)


def _start(
    model: Unconstrained,
    potential: Callable[[jax.Array], jax.Array],
    key: jax.Array,
    chain: jax.Array,
    given: jax.Array,
) -> ParamInfo:
    """`given`, or if that is NaN a position where the density and its gradient are finite, if one can be found."""

    def draw(state: tuple[Any, ParamInfo]) -> tuple[Any, ParamInfo]:
        tries = state[0]
        scattered = jax.random.uniform(jax.random.fold_in(key, tries), given.shape, minval=-2, maxval=2)
        # Later tries keep nearer to zero, where a covariate on a large scale cannot overflow.
        scattered *= (-1) ** chain * 0.8 ** jnp.maximum(tries - 10, 0)
        position = jnp.where(jnp.isnan(given) | (tries > 0), model.start(otherwise=scattered), given)
        return tries + 1, ParamInfo(position, *jax.value_and_grad(potential)(position))

    def unusable(state: tuple[Any, ParamInfo]) -> jax.Array:
        return (state[0] < _STARTS_TO_TRY) & ~jnp.isfinite(state[1].potential_energy + state[1].z_grad.sum())

    return jax.lax.while_loop(unusable, draw, (0, ParamInfo(given, jnp.array(jnp.nan), given)))[1]


def _run_chain(
    engine: Nuts, target: Target, bits: jax.Array, case: Case, chain: jax.Array, attempt: jax.Array, outset: _Outset
) -> _Chain:
    model, key, guide = Unconstrained(target, case), fast_key(bits), outset.guide

    @jax.jit
    def potential(position: jax.Array) -> jax.Array:
        if guide is None:
            return model.potential(position)
        written = as_written(model, position, guide)
        return model.potential(written.position) - written.log_volume

    initialise, transition = hmc(potential)
    is_pilot, effort = attempt == _PILOT, jnp.maximum(attempt, 0)
    state = initialise(
        _start(model, potential, jax.random.fold_in(key, chain - chain % 2), chain, outset.position),
        engine.warmup,
        inverse_mass_matrix=outset.inverse_mass,
        dense_mass=outset.inverse_mass.ndim == 2,
        target_accept_prob=1 - (1 - engine.target_accept) / 3.0**effort,
        trajectory_length=None,
        max_tree_depth=engine.max_tree_depth,
        rng_key=jax.random.fold_in(jax.random.fold_in(key, chain), _STARTS_TO_TRY + 1 + attempt),
    )
    thinning, kept_of_pilot = 4**effort, min(_PILOT_SAMPLES, engine.samples)

    def step(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, positions, potentials, divergent = carry
        state = transition(state)
        slot = jnp.maximum(index, 0) // thinning
        positions, potentials = positions.at[slot].set(state.z), potentials.at[slot].set(state.potential_energy)
        return state, positions, potentials, divergent + (state.diverging & (index >= 0))

    empty = jnp.zeros((engine.samples, model.size)), jnp.zeros(engine.samples)
    warmup = jnp.where(is_pilot, _PILOT_WARMUP, engine.warmup)
    length = jnp.where(is_pilot, kept_of_pilot, engine.samples * thinning)
    state, positions, potentials, divergent = jax.lax.fori_loop(-warmup, length, step, (state, *empty, 0))
    end, moments = _Outset(state.z, state.adapt_state.inverse_mass_matrix, guide), None
    if guide is not None:
        positions, _, *of_prior = jax.vmap(lambda position: as_written(model, position, guide))(positions)
        moments = jnp.stack(of_prior)[:, :kept_of_pilot].mean(1)
    return _Chain(positions, potentials, divergent / length, end, moments)
