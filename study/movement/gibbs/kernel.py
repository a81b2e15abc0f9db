"""Blocked Gibbs sampling of the switching model, with tracks and chains as vector lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...engines.splitmix import fast_key
from ..plane import Matrix, Vector
from ..process import LOG_SIGMA, PARAMETERS, START, VARIATION_UNITS, MovementPriors, Process, parameters_at, process_at
from ..states import filter_states, smooth_states
from .fixes import Evidence, at_fixes, draw_weights, gather_evidence, propose_gamma, standard_errors
from .layout import Fixes, Layout
from .locations import PathRow, draw_shift, eliminate
from .updates import (
    LONGEST_STEP,
    Population,
    Sums,
    accept,
    draw_population,
    hamiltonian_move,
    information,
    log_likelihood,
    log_prior,
    move_population,
    prior_information,
)

_START = START[:, None, None, None]
_START_SD = VARIATION_UNITS[:, None, None, None] / 2
_TARGET_ACCEPTANCE = 0.8
_SMALLEST_PSI = 1e-4  # far out in its prior; a tag that repeats its positions would drive it to zero
# The jumps: one that goes nowhere, one in each coordinate but those that the states alone decide, and one in log ψ.
_JUMPING = ~np.isin(PARAMETERS, ["alpha11", "alpha21"])
_OF_COORDINATES = np.pad(np.diag(VARIATION_UNITS)[_JUMPING], ((1, 1), (0, 0)))[..., None, None, None]
_OF_LOG_PSI = np.append(np.zeros(len(_OF_COORDINATES) - 1), 1)
_LONGEST_JUMP = 4.0


class Draw(NamedTuple):
    """The parameters of every chain. Those that the model lacks are None."""

    coordinates: Any
    """(coordinate, fit, member, chain); the member axis has length 1 unless the model is hierarchical"""
    population: Population | None
    psi: Any
    """(1, fit, member, chain)"""

    def named(self) -> dict[str, Any]:
        """The model's sites, each (fit, member, chain). Any further axes of the arrays must follow those."""
        sites = parameters_at(self.coordinates)
        if self.population is not None:
            for (name, mean), sd in zip(parameters_at(self.population.mean).items(), self.population.sd, strict=True):
                sites |= {f"population_{name}": mean, f"variation_{name}": abs(sd)}
        if self.psi is not None:
            sites["psi"] = self.psi[0]
        return sites


class GibbsState(NamedTuple):
    draw: Draw
    path: Vector
    """(row, lane)"""
    transient: Any
    """(row, lane) the probability of the transient state, given the parameters and path of the sweep before"""
    weights: Vector | None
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
    """For fixes with times: also move the parameters with the path integrated out, at three times the cost"""

    def init(self, key: jax.Array, layout: Layout, warmup: int) -> GibbsState:
        """Start from the layout's rough path, and from parameters scattered about plausible values."""
        shared_key, own_key, key = jax.random.split(fast_key(jax.random.key_data(key)), 3)
        log_step = _log_step(layout)
        shared = len(_START), len(log_step), 1, layout.chains
        scattered = jax.random.normal(shared_key, shared, jnp.float32) * _START_SD + _START
        coordinates = scattered.at[LOG_SIGMA].add(log_step)
        population, sizes, each = None, [shared[1:]], (len(log_step), layout.members, layout.chains)
        if self.hierarchical:
            population = Population(coordinates, jnp.broadcast_to(_START_SD, shared))
            coordinates += _START_SD * jax.random.normal(own_key, (len(_START), *each), jnp.float32)
            sizes.insert(0, each)
        fixes = layout.fixes
        psi = None if fixes is None or fixes.share is None else jnp.ones((1, *each))
        return GibbsState(
            Draw(coordinates, population, psi),
            layout.start,
            jnp.zeros(layout.depth.shape),
            None if fixes is None else jax.tree.map(jnp.ones_like, fixes.df),
            tuple(jnp.full(shape, LONGEST_STEP / 2, float) for shape in sizes),
            jnp.full(log_step.shape, warmup, int),
            key,
        )

    def sample(self, state: GibbsState, layout: Layout) -> GibbsState:
        """One sweep: the states, the parameters, the error weights with ψ, and the locations."""
        key, state_key, parameter_key, fix_key, jump_key, flip_key, *path_keys = jax.random.split(state.key, 8)
        step, previous = steps_of(layout, state.path)

        process = layout.by_row(_processes(layout, state.draw))
        entering = process.entering(layout.depth > 1)
        log_ratio = process.misfit(False, step, previous) - process.misfit(True, step, previous)
        uniforms = jax.random.uniform(state_key, log_ratio.shape, jnp.float32)
        smoothed, transient = smooth_states(filter_states(log_ratio, entering)[0], entering, uniforms)

        sums = layout.totals(Sums.terms, layout.depth, step, previous, transient, _before(transient))
        sums = jax.tree.map(layout.by_fit, sums)
        state = self._update_parameters(parameter_key, state, layout, sums)
        if layout.fixes is not None:
            state, evidence = self._update_errors(fix_key, state, layout, layout.fixes)
            given = evidence, transient, (step, previous)
            if self.thorough:
                state = state._replace(draw=self._jump(jump_key, state.draw, layout, sums, given))
            row_at = conditional_rows(layout, state.draw, *given)
            normals = Vector(*(jax.random.normal(key, transient.shape, jnp.float32) for key in path_keys))
            uniforms = jax.random.uniform(flip_key, transient.shape, jnp.float32)
            shift = draw_shift(row_at, eliminate(row_at, transient.shape), normals, uniforms)
            state = state._replace(path=state.path + shift)
        return state._replace(transient=smoothed, warmup_left=state.warmup_left - 1, key=key)

    def _update_parameters(self, key: jax.Array, state: GibbsState, layout: Layout, sums: Sums) -> GibbsState:
        coordinate_key, population_key, together_key = jax.random.split(key, 3)
        log_step, (coordinates, population, psi) = _log_step(layout), state.draw
        sums = jax.tree.map(self._pooled, sums)

        def log_density(at: jax.Array) -> jax.Array:
            return log_likelihood(at, sums) + self._log_prior(at, state.draw.population, layout)

        mass = information(sums) + (prior_information(self.priors) if population is None else population.sd**-2)
        coordinates, accepted = hamiltonian_move(coordinate_key, log_density, coordinates, mass, state.step_sizes[0])
        outcomes = [accepted]
        if population is not None:
            population = draw_population(population_key, population, coordinates, self.priors, log_step)
            population, coordinates, accepted = move_population(
                together_key, population, coordinates, sums, self.priors, log_step, state.step_sizes[1]
            )
            outcomes.append(accepted)
        # The step sizes adapt during warm-up only, and ever more gently as it ends.
        gain = jnp.where(state.warmup_left > 0, jnp.minimum(state.warmup_left / 400 + 0.03, 0.2), 0)
        sizes = tuple(
            jnp.minimum(size * (1 + gain * (accepted - _TARGET_ACCEPTANCE)), LONGEST_STEP)
            for size, accepted in zip(state.step_sizes, outcomes, strict=True)
        )
        return state._replace(draw=Draw(coordinates, population, psi), step_sizes=sizes)

    def _update_errors(
        self, key: jax.Array, state: GibbsState, layout: Layout, fixes: Fixes
    ) -> tuple[GibbsState, Evidence]:
        weight_key, proposal_key, accept_key = jax.random.split(key, 3)
        psi, weights = state.draw.psi, state.weights
        errors = standard_errors(layout, fixes, state.path)
        if fixes.df is not None and weights is not None:
            scaled = errors if psi is None else errors * at_fixes(layout, layout.by_row(1 / psi))
            weights = draw_weights(weight_key, fixes.df, scaled, weights)
        evidence = gather_evidence(layout, fixes, errors, Vector(1.0, 1.0) if weights is None else weights)
        if psi is not None:
            variate, valid = propose_gamma(proposal_key, jnp.repeat(fixes.count * 1.0, layout.chains, axis=1))
            proposal = jnp.sqrt(layout.totals(lambda squares: squares, evidence.squares) / (2 * variate))
            proposal, valid = proposal.reshape(psi.shape), valid.reshape(psi.shape)
            log_ratio = self._log_psi_prior(proposal) - self._log_psi_prior(psi)
            psi = jnp.where(valid & accept(accept_key, log_ratio), proposal, psi)
        return state._replace(draw=state.draw._replace(psi=psi), weights=weights), evidence

    def _jump(self, key: jax.Array, draw: Draw, layout: Layout, sums: Sums, given: tuple[Any, ...]) -> Draw:
        """A Metropolis jump in each direction in turn, with the path integrated out. The path must be drawn next.

        A path that the fixes leave free pins down σ, ρ and θ, and one that meets every fix pins down ψ, far more
        tightly than the data do. The jumps' sizes span the posterior's possible scales, so they need no tuning.
        """

        def jumps(key: jax.Array, steps: jax.Array) -> jax.Array:
            size_key, normal_key = jax.random.split(key)
            sizes = _LONGEST_JUMP * steps ** (-jax.random.uniform(size_key, steps.shape) / 2)
            return sizes * jax.random.normal(normal_key, steps.shape)

        def attempt(carry: tuple[Draw, jax.Array], now: tuple[Any, ...]) -> tuple[Any, None]:
            old, before = carry
            of_coordinates, of_log_psi, (jump_key, psi_jump_key, accept_key, accept_psi_key) = now
            new = old._replace(
                coordinates=old.coordinates + of_coordinates * jumps(jump_key, self._pooled(sums.count)),
                psi=old.psi * jnp.exp(of_log_psi * jumps(psi_jump_key, sums.count)),
            )
            after = integrated_likelihood(layout, new, sums, *given)
            old_prior, new_prior = (self._log_prior(each.coordinates, old.population, layout) for each in (old, new))
            moves = accept(accept_key, self._pooled(after - before) + new_prior - old_prior)
            psi_ratio = after - before + self._log_psi_prior(new.psi[0]) - self._log_psi_prior(old.psi[0])
            psi_moves = accept(accept_psi_key, psi_ratio)
            coordinates = jnp.where(moves, new.coordinates, old.coordinates)
            psi = jnp.where(psi_moves, new.psi, old.psi)
            accepted = jnp.where(of_log_psi > 0, psi_moves, moves)
            return (old._replace(coordinates=coordinates, psi=psi), jnp.where(accepted, after, before)), None

        unknown, keys = jnp.full_like(sums.count, -jnp.inf), jax.random.split(key, (len(_OF_LOG_PSI), 4))
        (draw, _), _ = jax.lax.scan(attempt, (draw, unknown), (_OF_COORDINATES, _OF_LOG_PSI, keys))
        return draw

    def _pooled(self, values: jax.Array) -> jax.Array:
        """Summed over the members of a fit that share their parameters."""
        return values if self.hierarchical else values.sum(1, keepdims=True)

    def _log_prior(self, coordinates: jax.Array, population: Population | None, layout: Layout) -> jax.Array:
        if population is None:
            return log_prior(coordinates, self.priors, _log_step(layout)).sum(0)
        return -(((coordinates - population.mean) / population.sd) ** 2).sum(0) / 2

    def _log_psi_prior(self, psi: jax.Array) -> jax.Array:
        """Of log ψ."""
        return jnp.where(psi > _SMALLEST_PSI, -((jnp.log(psi) / self.priors.log_psi_sd) ** 2) / 2, -jnp.inf)


def _before(rows: Any) -> Any:
    return jax.tree.map(lambda array: jnp.roll(array, 1, axis=0), rows)


def _log_step(layout: Layout) -> jax.Array:
    """The centre of each fit's prior for log σ: (fit, 1, 1)."""
    return layout.log_step.reshape(-1, layout.members, 1).mean(1, keepdims=True)


def _processes(layout: Layout, draw: Draw) -> Process:
    """(animal, chain)"""
    shape = draw.coordinates.shape[1], layout.members, layout.chains
    process = process_at(draw.coordinates)
    return jax.tree.map(lambda array: jnp.broadcast_to(array, shape).reshape(-1, layout.chains), process)


def conditional_rows(
    layout: Layout, draw: Draw, evidence: Evidence, transient: Any, steps: tuple[Vector, Vector]
) -> Callable[[Any], PathRow]:
    """The function that gives each row of the path's conditional."""
    blocks = layout.by_block((_processes(layout, draw), None if draw.psi is None else draw.psi**-2))
    by_row = evidence, layout.depth, transient, steps

    def row_at(row: jax.Array) -> PathRow:
        process, sharpness = jax.tree.map(lambda array: array[row // layout.block], blocks)
        own, depth, state, (step, previous) = jax.tree.map(lambda array: array[row], by_row)
        if own.linked is None:
            xx, _, yy = own.fixed
            fixed, pull, linked = Matrix.symmetric(xx, 0.0, yy), own.pull, None
        else:
            idle = Matrix.symmetric(depth < 0, 0.0, depth < 0)  # keeps the padding proper
            fixed, pull = Matrix.symmetric(*own.fixed) * sharpness + idle, own.pull * sharpness
            linked = Matrix.symmetric(*own.linked) * sharpness
        return PathRow(process, depth, state, step, previous, fixed, pull, linked)

    return row_at


def integrated_likelihood(layout: Layout, draw: Draw, sums: Sums, evidence: Evidence, *walk: Any) -> jax.Array:
    """The log density of the states and fixes given the weights, up to a constant: (fit, member, chain)."""
    assert layout.fixes is not None
    log_volume = eliminate(conditional_rows(layout, draw, evidence, *walk), layout.depth.shape).log_volume
    log_volume, squares = jax.tree.map(layout.by_fit, layout.totals(tuple, (log_volume, evidence.squares)))
    psi, count = draw.psi[0], layout.fixes.count.reshape(-1, layout.members, 1)
    return log_likelihood(draw.coordinates, sums) - squares / (2 * psi**2) - 2 * count * jnp.log(psi) + log_volume


def steps_of(layout: Layout, path: Vector) -> tuple[Vector, Vector]:
    """The step to each location, and the step before that; zero where there is none."""
    step = (path - _before(path)) * (layout.depth > 0)
    return step, _before(step) * (layout.depth > 0)
