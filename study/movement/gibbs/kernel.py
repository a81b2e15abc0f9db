"""Blocked Gibbs sampling of the switching model, with tracks and chains as vector lanes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...engines.splitmix import fast_key
from ..process import PAPER, MovementPriors, Process, Walk, Weights, chosen
from ..states import filter_states, smooth_states
from ..steps import Steps, one_before
from .errors import draw_errors
from .fixes import draw_gamma
from .jumps import Jumps, Moves, jump, jumps_for
from .layout import Layout
from .path import Hidden, Path, processes, redraw, without_detours, without_path
from .updates import (
    LONGEST_STEP,
    CoordinatePrior,
    Draw,
    Population,
    Sums,
    draw_population,
    hamiltonian_move,
    information,
    log_likelihood,
    move_population,
    sheared,
    terms_of_sums,
)

_TARGET_ACCEPTANCE = 0.8


class GibbsState(NamedTuple):
    draw: Draw
    path: Path
    chances: Any
    """(row, lane) for each state but the last, given the parameters and path of the sweep before"""
    step_sizes: tuple[Any, ...]
    """Of the Hamiltonian moves: that of the coordinates, then that of the population if there is one"""
    jump_sizes: dict[str, Any]
    """Their logs, for each of `jumps_for`"""
    needs: Moves
    """As from `needs_of`"""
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
        psi = jnp.ones((layout.multipliers, *each)) if layout.multipliers else None
        draw, zeros = Draw(coordinates, population, psi), jnp.zeros(layout.depth.shape)
        path = Path(layout.start, None if fixes is None else jax.tree.map(jnp.ones_like, fixes.df))
        if fixes and self.walk.roaming:
            diffusion = layout.by_row(processes(self.walk, layout, draw.coordinates).wandering)
            detours, squares = jax.tree.map(jnp.zeros_like, fixes.seen), 2 * layout.of_steps["knots"] * diffusion
            path = path._replace(detours=detours, detour_squares=squares, states=zeros, diffusion=diffusion)
        step_sizes = tuple(jnp.full(shape, LONGEST_STEP / 2, float) for shape in sizes)
        steps = layout.by_fit(layout.total(layout.depth > 0))
        jump_sizes = {name: jumps.first_sizes(steps) for name, jumps in self._jumps(layout).items()}
        chances = [zeros] * (self.walk.states - 1)
        alike = jnp.ones(len(start))
        needs = Moves(alike, alike, alike, jnp.ones(layout.multipliers))
        warmup_left = jnp.full(log_step.shape, warmup, int)
        return GibbsState(draw, path, chances, step_sizes, jump_sizes, needs, warmup_left, key)

    def sample(self, state: GibbsState, layout: Layout) -> GibbsState:
        """One sweep: the states, the parameters, the error weights with ψ, and the path."""
        keys = jax.random.split(state.key, 10)
        key, state_key, parameter_key, fix_key, path_key, weight_key, due_key, *jump_keys = keys
        steps, tails = state.path.steps(layout), self.priors.tails
        if self.walk.roaming:
            state = self._jump(jump_keys[0], state, layout, "states", partial(self._over_states, layout, steps))

        process = layout.by_row(processes(self.walk, layout, state.draw.coordinates))
        transitions, uniforms = steps.transitions(process), jax.random.uniform(state_key, steps.depth.shape, "float32")
        filtered = filter_states(steps.log_likelihoods(process, tails), transitions)[0]
        chances, states = smooth_states(filtered, transitions, uniforms)
        hidden = Hidden(states, tails and _step_weights(weight_key, steps, process, states, tails))

        sums = sums_of(self.walk, layout, steps, hidden)
        state = self._update_parameters(parameter_key, state, layout, sums, steps, states)
        if layout.fixes is not None:
            weights, psi = draw_errors(fix_key, layout, state.path, state.draw.psi, self._prior(layout))
            state = state._replace(draw=state.draw._replace(psi=psi), path=state.path._replace(weights=weights))
            given = self.walk, layout, state.path, hidden, sums
            if self.walk.roaming:
                state = self._jump(jump_keys[1], state, layout, "detours", partial(without_detours, *given))
            if self.thorough:
                likelihood = partial(without_path, *given)
                jumping = partial(self._jump, jump_keys[2], layout=layout, over="paths", likelihood=likelihood)
                due = jax.random.uniform(due_key) < layout.openness
                state = jax.lax.cond(due, jumping, lambda state: state, state)
            state = state._replace(path=redraw(path_key, self.walk, tails, layout, state.path, hidden, state.draw))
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

        def log_density(position: jax.Array) -> jax.Array:
            at = sheared(self.walk, position, -1)
            if state.draw.population is None:
                return likelihood(at) + prior.log_density(at).sum(0)
            return likelihood(at) + state.draw.population.log_density(at)

        each = information(self.walk, sums)
        mass = each + (prior.information if population is None else population.sd**-2)
        start = sheared(self.walk, coordinates, 1)
        position, accepted = hamiltonian_move(coordinate_key, log_density, start, mass, state.step_sizes[0])
        coordinates, outcomes = sheared(self.walk, position, -1), [accepted]
        if population is not None:
            population = draw_population(population_key, population, coordinates, prior)
            population, coordinates, accepted = move_population(
                together_key, population, coordinates, likelihood, each, prior, state.step_sizes[1]
            )
            outcomes.append(accepted)
        sizes = tuple(
            jnp.minimum(size * (1 + _gain(state) * (accepted - _TARGET_ACCEPTANCE)), LONGEST_STEP)
            for size, accepted in zip(state.step_sizes, outcomes, strict=True)
        )
        return state._replace(draw=Draw(coordinates, population, psi), step_sizes=sizes)

    def _over_states(self, layout: Layout, steps: Steps, draw: Draw) -> jax.Array:
        """The likelihood with the states and the steps' weights summed out."""
        own = processes(self.walk, layout, draw.coordinates)
        process, tails = layout.by_row(own), self.priors.tails
        log_totals = filter_states(steps.log_likelihoods(process, tails), steps.transitions(process))[1]
        log_totals += steps.log_wandering(process, tails)
        log_scale = own.log_scale(layout.total(steps.depth > 0), layout.total(steps.knots))
        return layout.by_fit(layout.total(log_totals) + log_scale)

    def _jump(self, key: jax.Array, state: GibbsState, layout: Layout, over: str, likelihood: Any) -> GibbsState:
        """What the likelihood leaves out must be drawn next."""
        jumps, gain = self._jumps(layout)[over], 4 * _gain(state)
        sizes, prior = state.jump_sizes[over], self._prior(layout)
        draw, sizes = jump(key, state.draw, jumps, sizes, gain, state.needs, likelihood, prior)
        return state._replace(draw=draw, jump_sizes=state.jump_sizes | {over: sizes})

    def _jumps(self, layout: Layout) -> dict[str, Jumps]:
        return jumps_for(self.walk, self.hierarchical, self.multipliers, layout) if self.thorough else {}

    def _pooled(self, values: jax.Array) -> jax.Array:
        """Summed over the members of a fit that share their parameters."""
        return values if self.hierarchical else values.sum(1, keepdims=True)

    def _prior(self, layout: Layout) -> CoordinatePrior:
        log_step = layout.log_step.reshape(-1, layout.members, 1).mean(1, keepdims=True)
        return CoordinatePrior(self.walk, self.priors, log_step)


def _gain(state: GibbsState) -> jax.Array:
    """The sizes of moves adapt during warm-up only, and ever more gently as it ends."""
    return jnp.where(state.warmup_left > 0, jnp.minimum(state.warmup_left / 400 + 0.03, 0.2), 0)


def sums_of(walk: Walk, layout: Layout, steps: Steps, hidden: Hidden) -> Sums:
    """(fit, member, chain)"""

    def terms(steps: dict[str, Any], hidden: Hidden, before: jax.Array) -> Sums:
        return terms_of_sums(walk.states, Steps(**steps), hidden.states, before, hidden.weights)

    arrays = {name: value for name, value in steps._asdict().items() if not isinstance(value, float)}
    sums: Sums = jax.tree.map(layout.by_fit, layout.totals(terms, arrays, hidden, one_before(hidden.states)))
    return sums


def _step_weights(key: jax.Array, steps: Steps, process: Process, states: jax.Array, tails: Weights) -> Weights:
    shapes = jnp.stack([tails.step / 2 + (steps.depth > 0), tails.wander / 2 + steps.knots])
    of_step, of_detours = 2 * draw_gamma(key, shapes.astype(jnp.float32))
    squares = steps.squares(process, states), steps.wander_squares(process)
    return Weights(of_step / (tails.step + squares[0]), of_detours / (tails.wander + squares[1]))


def _tilt(walk: Walk, layout: Layout, coordinates: jax.Array, steps: Steps, states: jax.Array) -> jax.Array:
    """What the covariates add to the log probability of the states: (fit, member, chain)."""
    process, before = layout.by_row(processes(walk, layout, coordinates)), one_before(states)
    tilts = chosen(before, process.tilts(steps.covariates))
    total = sum(chance * jnp.exp(tilt) for chance, tilt in zip(chosen(before, process.switching), tilts, strict=True))
    return layout.by_fit(layout.total(jnp.where(steps.depth > 1, chosen(states, tilts) - jnp.log(total), 0)))
