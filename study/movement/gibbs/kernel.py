"""Blocked Gibbs sampling of the switching model, with tracks and chains as vector lanes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...engines.splitmix import fast_key
from ..plane import Vector
from ..process import PAPER, MovementPriors, Process, Walk, chosen
from ..states import filter_states, smooth_states
from ..steps import Steps, one_before
from .fixes import draw_gamma, draw_weights, multipliers_of, off_line, propose_gamma, standardised, summed_by
from .jumps import Direction, Moves, jump
from .layout import Fixes, Layout
from .path import Hidden, Path, integrated_likelihood, processes, redraw
from .updates import (
    LONGEST_STEP,
    CoordinatePrior,
    Draw,
    Population,
    Sums,
    accept,
    draw_population,
    hamiltonian_move,
    information,
    log_likelihood,
    move_population,
    terms_of_sums,
)

_TARGET_ACCEPTANCE = 0.8
_JUMPS_OVER_STATES, _JUMPS_OVER_PATHS = 4, 3  # in a roaming sweep


class GibbsState(NamedTuple):
    draw: Draw
    path: Path
    chances: Any
    """(row, lane) for each state but the last, given the parameters and path of the sweep before"""
    step_sizes: tuple[Any, ...]
    """Of the Hamiltonian moves: that of the coordinates, then that of the population if there is one"""
    warmup_left: Any
    """(fit, 1, 1)"""
    key: Any


@dataclass(frozen=True)
class GibbsKernel:
    """Samples the posterior of `Switching` with these priors.

    A layout's chains advance together. Separate fits are fits of one member each.
    """

    priors: MovementPriors
    hierarchical: bool = False
    thorough: bool = False
    """For fixes with times: also move the parameters with the path integrated out"""
    walk: Walk = PAPER
    multipliers: tuple[str, ...] = ("psi",)
    """Those that scale some fix's error"""

    def init(self, key: jax.Array, layout: Layout, warmup: int) -> GibbsState:
        """Start from the layout's rough paths, and from parameters scattered about plausible values."""
        shared_key, own_key, key = jax.random.split(fast_key(jax.random.key_data(key)), 3)
        log_step, fixes = self._prior(layout).log_step, layout.fixes
        start, scatter = (values[:, None, None, None] for values in (self.walk.start, self.walk.units / 2))
        shared = len(start), len(log_step), 1, layout.chains
        scattered = jax.random.normal(shared_key, shared, jnp.float32) * scatter + start
        coordinates = scattered.at[self.walk.log_sigma].add(log_step)
        population, sizes, each = None, [shared[1:]], (len(log_step), layout.members, layout.chains)
        if self.hierarchical:
            population = Population(coordinates, jnp.broadcast_to(scatter, shared))
            coordinates += scatter * jax.random.normal(own_key, (len(start), *each), jnp.float32)
            sizes.insert(0, each)
        timed = fixes is not None and fixes.count is not None
        psi = jnp.ones((len(fixes.count) // len(layout.log_step), *each)) if fixes and timed else None
        draw, zeros = Draw(coordinates, population, psi), jnp.zeros(layout.depth.shape)
        path = Path(layout.start, None if fixes is None else jax.tree.map(jnp.ones_like, fixes.df))
        if fixes and self.walk.roaming:
            diffusion = layout.by_row(processes(self.walk, layout, draw.coordinates).wandering)
            detours, squares = jax.tree.map(jnp.zeros_like, fixes.seen), 2 * layout.of_steps["knots"] * diffusion
            path = path._replace(detours=detours, detour_squares=squares, states=zeros, diffusion=diffusion)
        step_sizes = tuple(jnp.full(shape, LONGEST_STEP / 2, float) for shape in sizes)
        chances = [zeros] * (self.walk.states - 1)
        return GibbsState(draw, path, chances, step_sizes, jnp.full(log_step.shape, warmup, int), key)

    def sample(self, state: GibbsState, layout: Layout) -> GibbsState:
        """One sweep: the states, the parameters, the error weights with ψ, and the path."""
        key, state_key, parameter_key, fix_key, path_key, weight_key, *jump_keys = jax.random.split(state.key, 8)
        steps, df = state.path.steps(layout), getattr(self.priors, "step_df", None)
        if self.walk.roaming:
            state = state._replace(draw=self._jump_over_states(jump_keys[0], state.draw, layout, steps))

        process = layout.by_row(processes(self.walk, layout, state.draw.coordinates))
        transitions, uniforms = steps.transitions(process), jax.random.uniform(state_key, steps.depth.shape, "float32")
        filtered = filter_states(steps.log_likelihoods(process, df), transitions)[0]
        chances, states = smooth_states(filtered, transitions, uniforms)
        hidden = Hidden(states, None if df is None else _step_weights(weight_key, steps, process, states, df))

        terms = partial(_terms, self.walk.states)
        sums = jax.tree.map(layout.by_fit, layout.totals(terms, _lanes(steps), hidden, one_before(states)))
        state = self._update_parameters(parameter_key, state, layout, sums, steps, states)
        if layout.fixes is not None:
            state = self._update_errors(fix_key, state, layout, layout.fixes)
            if self.thorough:
                likelihood = partial(integrated_likelihood, self.walk, layout, state.path, hidden, sums)
                state = state._replace(draw=self._jump_over_paths(jump_keys[1], state.draw, layout, likelihood))
            state = state._replace(path=redraw(path_key, self.walk, df, layout, state.path, hidden, state.draw))
        return state._replace(chances=chances[:-1], warmup_left=state.warmup_left - 1, key=key)

    def _update_parameters(
        self, key: jax.Array, state: GibbsState, layout: Layout, sums: Sums, steps: Steps, states: jax.Array
    ) -> GibbsState:
        coordinate_key, population_key, together_key = jax.random.split(key, 3)
        prior, (coordinates, population, psi) = self._prior(layout), state.draw
        sums = jax.tree.map(self._pooled, sums)

        def likelihood(at: jax.Array) -> jax.Array:
            density = log_likelihood(self.walk, at, sums)
            return density + self._pooled(_tilt(self.walk, layout, at, steps, states)) if self.walk.terms else density

        def log_density(at: jax.Array) -> jax.Array:
            if state.draw.population is None:
                return likelihood(at) + prior.log_density(at).sum(0)
            return likelihood(at) - (((at - state.draw.population.mean) / state.draw.population.sd) ** 2).sum(0) / 2

        each = information(self.walk, sums)
        mass = each + (prior.information if population is None else population.sd**-2)
        coordinates, accepted = hamiltonian_move(coordinate_key, log_density, coordinates, mass, state.step_sizes[0])
        outcomes = [accepted]
        if population is not None:
            population = draw_population(population_key, population, coordinates, prior)
            population, coordinates, accepted = move_population(
                together_key, population, coordinates, likelihood, each, prior, state.step_sizes[1]
            )
            outcomes.append(accepted)
        # The step sizes adapt during warm-up only, and ever more gently as it ends.
        gain = jnp.where(state.warmup_left > 0, jnp.minimum(state.warmup_left / 400 + 0.03, 0.2), 0)
        sizes = tuple(
            jnp.minimum(size * (1 + gain * (accepted - _TARGET_ACCEPTANCE)), LONGEST_STEP)
            for size, accepted in zip(state.step_sizes, outcomes, strict=True)
        )
        return state._replace(draw=Draw(coordinates, population, psi), step_sizes=sizes)

    def _update_errors(self, key: jax.Array, state: GibbsState, layout: Layout, fixes: Fixes) -> GibbsState:
        weight_key, psi_key = jax.random.split(key)
        psi, path = state.draw.psi, state.path
        errors, weights = off_line(layout, fixes, path.locations), path.weights
        errors = standardised(fixes, errors if path.detours is None else errors - path.detours)
        if fixes.df is not None and weights is not None:
            scaled = errors if psi is None else jax.tree.map(jnp.divide, errors, multipliers_of(layout, fixes, psi))
            weights = draw_weights(weight_key, fixes.df, scaled, weights)
        if psi is not None:
            squares = jax.tree.map(
                lambda error, weight, group: summed_by(layout, weight * error**2, group, len(fixes.count)),
                *(errors, weights or Vector(1.0, 1.0), fixes.group),
            )
            count = jnp.repeat(fixes.count * 1.0, layout.chains, axis=1).reshape(psi.shape)
            psi = _draw_multipliers(
                psi_key, psi, (squares.x + squares.y).reshape(psi.shape), count, self._prior(layout)
            )
        return state._replace(draw=state.draw._replace(psi=psi), path=path._replace(weights=weights))

    def _jump_over_states(self, key: jax.Array, draw: Draw, layout: Layout, steps: Steps) -> Draw:
        """With the states and the steps' weights summed out. They must be drawn next."""

        def likelihood(draw: Draw) -> jax.Array:
            own = processes(self.walk, layout, draw.coordinates)
            process, df = layout.by_row(own), getattr(self.priors, "step_df", None)
            log_totals = filter_states(steps.log_likelihoods(process, df), steps.transitions(process))[1]
            return layout.by_fit(layout.total(log_totals) + own.log_scale(count, knots))

        count, knots = layout.total(layout.depth > 0), layout.total(steps.knots)
        directions = [*self._scales(), *self._directions("gamma", "alpha", "slope")]
        moves = Moves.along(self.walk, directions, self.hierarchical)
        return jump(key, draw, moves, _JUMPS_OVER_STATES, likelihood, self._prior(layout), layout.by_fit(count))

    def _jump_over_paths(self, key: jax.Array, draw: Draw, layout: Layout, likelihood: Any) -> Draw:
        """With the path and its detours integrated out. They must be drawn next."""
        directions = [*self._directions("gamma", "theta", "rho"), *({name: 1} for name in self.multipliers)]
        if self.walk.roaming:
            directions += [*self._scales(), {"sigma_x": 0.5, "sigma_y": -0.5}]
        else:
            directions += self._directions("sigma")
        moves = Moves.along(self.walk, directions, self.hierarchical and self.walk.roaming, len(draw.psi))
        most, count = _JUMPS_OVER_PATHS if self.walk.roaming else None, layout.by_fit(layout.total(layout.depth > 0))
        return jump(key, draw, moves, most, likelihood, self._prior(layout), count)

    def _directions(self, *kinds: str) -> list[Direction]:
        units = zip(self.walk.names, self.walk.units, strict=True)
        return [{name: unit} for name, unit in units if name.startswith(kinds)]

    def _scales(self) -> list[Direction]:
        """The noise of all states, of the first alone, and of the steps but not the detours; and each by itself."""
        both = {"sigma_x": 0.5, "sigma_y": 0.5}
        return [both, both | {"size2": -0.6}, both | {"wander": -0.55}, *self._directions("size", "wander")]

    def _pooled(self, values: jax.Array) -> jax.Array:
        """Summed over the members of a fit that share their parameters."""
        return values if self.hierarchical else values.sum(1, keepdims=True)

    def _prior(self, layout: Layout) -> CoordinatePrior:
        log_step = layout.log_step.reshape(-1, layout.members, 1).mean(1, keepdims=True)
        return CoordinatePrior(self.walk, self.priors, log_step)


def _lanes(steps: Steps) -> dict[str, Any]:
    """The fields that are arrays."""
    return {name: value for name, value in steps._asdict().items() if not isinstance(value, float)}


def _terms(count: int, steps: dict[str, Any], hidden: Hidden, before: jax.Array) -> Sums:
    return terms_of_sums(count, Steps(**steps), hidden.states, before, hidden.weights)


def _step_weights(key: jax.Array, steps: Steps, process: Process, states: jax.Array, df: float) -> jax.Array:
    assert process.sizes is not None
    squares = steps.squares(process, states) / chosen(states, process.sizes) ** 2
    return 2 * draw_gamma(key, ((df + steps.dimensions) / 2).astype(jnp.float32)) / (df + squares)


def _tilt(walk: Walk, layout: Layout, coordinates: jax.Array, steps: Steps, states: jax.Array) -> jax.Array:
    """What the covariates add to the log probability of the states: (fit, member, chain)."""
    process, before = layout.by_row(processes(walk, layout, coordinates)), one_before(states)
    tilts = chosen(before, process.tilts(steps.covariates))
    total = sum(chance * jnp.exp(tilt) for chance, tilt in zip(chosen(before, process.switching), tilts, strict=True))
    return layout.by_fit(layout.total(jnp.where(steps.depth > 1, chosen(states, tilts) - jnp.log(total), 0)))


def _draw_multipliers(
    key: jax.Array, psi: jax.Array, squares: jax.Array, count: jax.Array, prior: CoordinatePrior
) -> jax.Array:
    """Proposed from the likelihood of the errors or, where there are too few for that, from the prior."""
    gamma_key, normal_key, accept_key = jax.random.split(key, 3)
    few, (variate, valid) = count < 2, propose_gamma(gamma_key, jnp.maximum(count / 2, 1))
    from_prior = jnp.exp(prior.priors.log_psi_sd * jax.random.normal(normal_key, psi.shape))
    proposal = jnp.where(few, from_prior, jnp.sqrt(squares / (2 * variate)))

    def log_weight(at: jax.Array) -> jax.Array:
        return jnp.where(few, -count * jnp.log(at) - squares / (2 * at**2), prior.of_multipliers(at))

    return jnp.where(valid & accept(accept_key, log_weight(proposal) - log_weight(psi)), proposal, psi)
