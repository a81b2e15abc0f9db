"""Integrate latent values out: by Laplace's approximation, adaptive quadrature, or importance sampling."""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .banded import Factor, Hessian, Parts
from .structure import Integration
from .unconstrained import Case, Sites, Unconstrained, joined, split

_EXACT, _ROUGH = 1e-9, 1e-2  # squared distances from the latent mode, in its SDs
_MOST_ITERATIONS = {_EXACT: 80, _ROUGH: 25}
_NEAR = 1e-4  # a decrement at which rounding may hide the fall
_LEAST_RIDGE, _MOST_RIDGE = 1e-2, 1e6


class LatentMode(NamedTuple):
    """The last point of a search for the latent values' mode, and Newton's step from there."""

    values: jax.Array
    potential: jax.Array
    factor: Factor
    step: jax.Array
    decrement: jax.Array
    """Infinite where the potential is not convex."""


class Marginal:
    """A model as a function of its parameters alone. Build it inside the compiled function."""

    def __init__(self, integration: Integration, case: Case) -> None:
        self.integration, self.model = integration, Unconstrained(integration.target, case)
        self.pattern: Any = integration.pattern
        is_latent = self.model.coordinates(integration.latent)
        self.parameters, self.latent = np.flatnonzero(~is_latent), np.flatnonzero(is_latent)
        bounded = [name for name, site in self.model.free.items() if site.is_bounded]
        self.is_bounded = self.model.coordinates(bounded)[self.parameters]
        self._gradient = jax.jit(jax.value_and_grad(lambda latent, at: self.model.potential(self._by_site(at, latent))))

    def position(self, parameters: jax.Array, latent: jax.Array) -> jax.Array:
        """With each site's coordinates in their place."""
        return joined(self._by_site(parameters, latent).values()) if self.latent.size else parameters

    def _by_site(self, parameters: jax.Array, latent: jax.Array) -> Sites:
        free = self.model.free
        pieces = split(parameters, {name: site for name, site in free.items() if name not in self.integration.latent})
        pieces |= split(latent, {name: site for name, site in free.items() if name in self.integration.latent})
        return {name: pieces[name] for name in free}

    def quantities(self, position: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """All their elements, end to end."""
        return jnp.concatenate([each.ravel() for each in self.model.quantities(position, key).values()])

    def expansion(self, parameters: jax.Array, latent: jax.Array) -> tuple[jax.Array, jax.Array, Hessian]:
        """The potential, and its gradient and Hessian in the latent values."""
        (potential, gradient), product = jax.linearize(lambda latent: self._gradient(latent, parameters), latent)
        return potential, gradient, Hessian.of(lambda seed: product(seed)[1], self.pattern)

    def mode(self, parameters: jax.Array, guess: jax.Array, tolerance: float = _EXACT) -> LatentMode:
        """By Newton's method, with shorter steps where it overshoots and a ridge where it is not convex."""

        def examine(latent: jax.Array) -> LatentMode:
            potential, gradient, hessian = self.expansion(parameters, latent)
            factor, ridge = _positive_factor(hessian, jnp.isfinite(potential + gradient.sum()))
            step = -self.solve(factor, gradient)
            potential = jnp.where(jnp.isfinite(potential + step.sum()), potential, jnp.inf)
            return LatentMode(latent, potential, factor, step, jnp.where(ridge > 0, jnp.inf, -step @ gradient))

        def advance(state: tuple[LatentMode, jax.Array, jax.Array]) -> tuple[LatentMode, jax.Array, jax.Array]:
            best, stride, iteration = state
            is_lost = jnp.isinf(best.potential)
            trial = examine(jnp.where(is_lost, stride * guess, best.values + stride * best.step))
            is_better = trial.potential < best.potential + jnp.where(best.decrement < _NEAR, _NEAR, 0)
            best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, best)
            return best, jnp.where(is_better, 1.0, stride / 4), iteration + 1

        def unsettled(state: tuple[LatentMode, jax.Array, jax.Array]) -> jax.Array:
            best, stride, iteration = state
            return ~(best.decrement < tolerance) & (iteration < _MOST_ITERATIONS[tolerance]) & (stride > 1e-8)

        examine = jax.jit(examine)
        blank = jax.tree.map(jnp.zeros_like, examine.eval_shape(guess))
        nowhere = blank._replace(values=guess, potential=jnp.array(jnp.inf), decrement=jnp.array(jnp.inf))
        return jax.lax.while_loop(unsettled, advance, (nowhere, jnp.ones(()), jnp.array(0)))[0]

    def known_mode(self, parameters: jax.Array, latent: jax.Array) -> LatentMode:
        potential, _, hessian = self.expansion(parameters, latent)
        return LatentMode(latent, potential, Factor.of(hessian), 0 * latent, jnp.zeros(()))

    def solve(self, factor: Factor, vector: jax.Array) -> jax.Array:
        return self.pattern.join(factor.colour(factor.whiten(self.pattern.split(vector))))

    def following(self, mode: LatentMode, parameters: jax.Array, order: int) -> jax.Array:
        """The mode as a function of the parameters near those it was found at, right to this order of derivative."""
        latent = mode.values
        for _ in range(order):
            latent = latent - self.solve(mode.factor, self._gradient(latent, parameters)[1])
        return latent

    def potential(self, parameters: jax.Array, mode: LatentMode) -> jax.Array:
        """Minus the log marginal density, up to a constant. It can be differentiated twice."""
        latent = self.following(mode, parameters, order=2)
        potential, _, hessian = self.expansion(parameters, latent)
        factor = Factor.of(hessian)
        if self.integration.points > 1:
            potential = self._by_quadrature(parameters, latent, factor, self.integration.points)
        return jnp.where(mode.decrement < _NEAR, potential + factor.half_log_determinant(), jnp.inf)

    def error(self, parameters: jax.Array, guess: jax.Array, points: int) -> jax.Array:
        """Of Laplace's approximation to the potential, by quadrature."""
        mode = self.mode(parameters, guess)
        return mode.potential - self._by_quadrature(parameters, mode.values, mode.factor, points)

    def _by_quadrature(self, parameters: jax.Array, latent: jax.Array, factor: Factor, points: int) -> jax.Array:
        steps, slots, lanes = self.pattern.cells.shape
        nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        grid = np.array(list(product(range(len(nodes)), repeat=steps * slots)))

        def log_weights(node: jax.Array) -> jax.Array:
            normals = jnp.broadcast_to(node.reshape(steps, slots, 1, 1), (steps, slots, 1, lanes)), jnp.zeros(0)
            return self._log_weights(parameters, latent, factor, normals)[0]

        heights = jax.vmap(log_weights)(nodes[grid]) + np.log(weights / weights.sum())[grid].sum(1, keepdims=True)
        return -jax.nn.logsumexp(heights, axis=0).sum()

    def weighed_draw(self, parameters: jax.Array, guess: jax.Array, key: jax.Array, pairs: Any) -> tuple[Any, Any]:
        """Latent values, and minus the log of an unbiased estimate of the marginal density; NaN without a mode.

        Weighted by that estimate, the parameters and latent values together follow the true posterior. Each
        independent block gets its own choice among mirrored `pairs` of draws from Laplace's approximation.
        """
        mode = self.mode(parameters, guess, _ROUGH)
        centre, block = mode.values + mode.step, self._block_of_latent

        def add(number: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            total, chosen = state
            normals = jax.random.normal(jax.random.fold_in(key, 2 * (number // 2)), guess.shape) * (1 - number % 2 * 2)
            log_weights, latent = self._log_weights(parameters, centre, mode.factor, self.pattern.split(normals))
            log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
            total = jnp.logaddexp(total, log_weights)
            uniform = jax.random.uniform(jax.random.fold_in(key, 2 * number + 1), total.shape)
            return total, jnp.where((uniform < jnp.exp(log_weights - total))[block], latent, chosen)

        total, chosen = jax.lax.fori_loop(0, 2 * pairs, add, (jnp.full(self._blocks, -jnp.inf), centre))
        potential = mode.factor.half_log_determinant() - (total - jnp.log(2.0 * pairs)).sum()
        return chosen, jnp.where(mode.decrement < 1, potential, jnp.nan)

    @property
    def _blocks(self) -> int:
        return 1 if self.model.case.blocks is None else self.pattern.cells.shape[-1]

    @property
    def _block_of_latent(self) -> jax.Array:
        block = np.zeros(self.pattern.size + 1, int)
        if self.model.case.blocks is None:
            return jnp.asarray(block[:-1])
        block[self.pattern.cells] = np.arange(self._blocks)
        return jnp.where(self.model.case.blocks[0] < 0, 0, block[:-1])

    def _log_weights(
        self, parameters: jax.Array, centre: jax.Array, factor: Factor, normals: Parts
    ) -> tuple[jax.Array, jax.Array]:
        """For each block, the log density over that of the standard `normals`; and the latent values that they give."""
        latent = centre + self.pattern.join(factor.colour(normals))
        position, squares = self._by_site(parameters, latent), self.pattern.join(normals) ** 2 / 2
        if self.model.case.blocks is None:
            return (squares.sum() - self.model.potential(position))[None], latent
        if self.model.idle is not None:
            squares = jnp.where(self.model.idle[self.latent], 0, squares)
        terms = jnp.concatenate([*self.model.terms(position), squares])
        blocks = jnp.append(jnp.maximum(self.model.case.blocks, 0), self._block_of_latent)
        return jax.ops.segment_sum(terms, blocks, self._blocks), latent


def _positive_factor(hessian: Hessian, is_finite: jax.Array) -> tuple[Factor, jax.Array]:
    """The factor of the Hessian with the least ridge that makes it positive definite, and that ridge."""

    def attempt(state: tuple[Factor, jax.Array]) -> tuple[Factor, jax.Array]:
        ridge = jnp.where(state[1] < 0, 0, jnp.maximum(4 * state[1], _LEAST_RIDGE))
        return Factor.of(hessian.with_ridge(ridge)), ridge

    def fails(state: tuple[Factor, jax.Array]) -> jax.Array:
        factor, ridge = state
        return (ridge < 0) | (is_finite & (ridge < _MOST_RIDGE) & ~jnp.isfinite(factor.half_log_determinant()))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(Factor.of, hessian))
    return jax.lax.while_loop(fails, attempt, (blank, -jnp.ones(())))
