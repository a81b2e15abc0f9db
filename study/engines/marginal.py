"""Integrate latent values out, by Laplace's approximation or adaptive quadrature."""

from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import banded
from .density import Density
from .newton import Point, derivatives, finite_point
from .sparse import Determinant, SparseFactor
from .structure import Integration
from .unconstrained import Case, Sites, joined, split
from .views import pick, sum_by

_EXACT = 1e-7  # the squared length of the last Newton step, in SDs; its error is about the square of that
_NEAR = 1e-4  # a decrement at which rounding may hide the fall
_MOST_ITERATIONS = 80
_LEAST_RIDGE, _MOST_RIDGE = 1e-2, 1e6

Hessian = Any
Factor = Any
"""Both are banded or both sparse, with the same methods."""


class LatentMode(NamedTuple):
    """The last point of a search for the latent values' mode, and Newton's step from there."""

    values: jax.Array
    potential: jax.Array
    factor: Factor
    step: jax.Array
    decrement: jax.Array
    """Infinite where the potential is not convex."""


class Marginal:
    """A model as a function of its parameters alone. Build it inside the compiled function and outside its loops.

    Latent values are one vector, in the order of their pattern. Its empty cells are standard normal.
    """

    def __init__(self, integration: Integration, case: Case) -> None:
        self.integration, self.model, self.places = integration, Density(integration.target, case), case.places or {}
        self.pattern: Any = integration.pattern
        self._parameters = {name: site for name, site in self.model.free.items() if name not in integration.latent}
        sites = self._parameters.values()
        self.is_bounded = np.repeat([site.is_bounded for site in sites], [site.size for site in sites])
        is_full = not self.pattern or self.pattern.size + self.is_bounded.size == self.model.size
        self.is_empty = None if is_full else self.apart(jnp.ones(self.model.size))[1] == 0
        self._is_unused = self.is_empty
        if self.pattern and self.model.idle is not None:
            self._is_unused = self.apart(1.0 - self.model.idle)[1] == 0
        self._gradient = jax.jit(jax.value_and_grad(lambda latent, parameters: self.joint(parameters, latent)))
        self._height = jax.jit(self._height_and_expansion)

    def log_constant(self) -> jax.Array:
        """What minus a point's value lacks of the log marginal density."""
        if not self.pattern:
            return jnp.zeros(())
        # Unused and whitened values have standard normal densities with no constant, which cancels theirs.
        unused = 0 if self._is_unused is None else self._is_unused.sum()
        whitened = self.model.coordinates(self.integration.target.whitened).sum()
        return jnp.asarray(self.pattern.size - unused - whitened) * np.log(2 * np.pi) / 2

    def by_site(self, parameters: jax.Array, latent: jax.Array) -> Sites:
        free, pieces = self.model.free, split(parameters, self._parameters)
        pieces |= {name: pick(latent, places).reshape(free[name].shape) for name, places in self.places.items()}
        return {name: pieces[name] for name in free}

    def position(self, parameters: jax.Array, latent: jax.Array) -> jax.Array:
        """With each site's coordinates in their place."""
        return joined(self.by_site(parameters, latent).values()) if self.pattern else parameters

    def apart(self, position: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Its parameters and latent values."""
        pieces, size = self.model.by_site(position), self.pattern.size if self.pattern else 0
        of_sites = (sum_by(pieces[name].ravel(), places, size) for name, places in self.places.items())
        return joined(pieces[name] for name in self._parameters), sum(of_sites, jnp.zeros(size))

    def quantities(self, position: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """All their elements, end to end."""
        return joined(self.model.quantities(position, key).values())

    def joint(self, parameters: jax.Array, latent: jax.Array) -> jax.Array:
        """The potential of both."""
        potential = self.model.potential(self.by_site(parameters, latent))
        return potential if self.is_empty is None else potential + (self.is_empty * latent**2).sum() / 2

    def expansion(self, parameters: jax.Array, latent: jax.Array) -> tuple[jax.Array, jax.Array, Hessian]:
        """The potential, and its gradient and Hessian in the latent values."""
        (potential, gradient), product = jax.linearize(lambda latent: self._gradient(latent, parameters), latent)
        if not (colouring := self.model.case.colouring):
            return potential, gradient, banded.Hessian.of(lambda seed: product(seed)[1], self.pattern)
        hessian = colouring.hessian(lambda at: self.model.terms(self.by_site(parameters, at)), latent, self.pattern)
        return (
            potential,
            gradient,
            hessian if self._is_unused is None else hessian.plus_diagonal(self.pattern.split(self._is_unused)),
        )

    def factor(self, parameters: jax.Array, latent: jax.Array) -> Factor:
        return self.expansion(parameters, latent)[2].factor()

    def solve(self, factor: Factor, vector: jax.Array) -> jax.Array:
        return self.pattern.join(factor.colour(factor.whiten(self.pattern.split(vector))))

    def predicted(self, near: Point, parameters: jax.Array) -> jax.Array:
        """The latent mode, roughly. Far along a bounded parameter, such as the log of an SD, it soon levels off."""
        move = parameters - near.position
        return near.latent + jnp.where(self.is_bounded, jnp.clip(move, -1, 1), move) @ near.drift

    def mode(self, parameters: jax.Array, guess: jax.Array, tolerance: Any, iterations: int) -> LatentMode:
        """By Newton's method, with shorter steps where it overshoots and a ridge where it is not convex."""
        if self.integration.is_gaussian:
            potential, gradient, hessian = self.expansion(parameters, guess)
            factor = hessian.factor()
            return LatentMode(guess, potential, factor, -self.solve(factor, gradient), jnp.zeros(()))

        @jax.jit
        def examine(latent: jax.Array) -> LatentMode:
            potential, gradient, hessian = self.expansion(parameters, latent)
            factor, ridge = _positive_factor(hessian, jnp.isfinite(potential + gradient.sum()))
            step = -self.solve(factor, gradient)
            decrement = -(step * gradient).sum()
            potential = jnp.where(jnp.isfinite(potential + decrement), potential, jnp.inf)
            return LatentMode(latent, potential, factor, step, jnp.where(ridge > 0, jnp.inf, decrement))

        def advance(state: tuple[LatentMode, jax.Array, jax.Array]) -> tuple[LatentMode, jax.Array, jax.Array]:
            best, stride, iteration = state
            is_lost = jnp.isinf(best.potential)
            trial = examine(jnp.where(is_lost, stride * guess, best.values + stride * best.step))
            is_better = trial.potential < best.potential + jnp.where(best.decrement < _NEAR, _NEAR, 0)
            best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, best)
            return best, jnp.where(is_better, 1.0, stride / 4), iteration + 1

        def unsettled(state: tuple[LatentMode, jax.Array, jax.Array]) -> jax.Array:
            best, stride, iteration = state
            return ~(best.decrement < tolerance) & (iteration < iterations) & (stride > 1e-8)

        blank = jax.tree.map(jnp.zeros_like, examine.eval_shape(guess))
        nowhere = blank._replace(values=guess, potential=jnp.array(jnp.inf), decrement=jnp.array(jnp.inf))
        return jax.lax.while_loop(unsettled, advance, (nowhere, jnp.ones(()), jnp.array(0)))[0]

    def point(self, parameters: jax.Array, near: Point) -> Point:
        """Minus the log marginal density, up to a constant, and its derivatives.

        It is a function of the parameters and latent values, on the surface where the gradient in the latter is
        zero. Along that surface it has the derivatives of its Lagrangian along the tangent plane.
        """
        if not self.pattern:
            return derivatives(self.model.potential, parameters)
        mode = self.mode(parameters, self.predicted(near, parameters), _EXACT, _MOST_ITERATIONS)
        latent = mode.values + mode.step
        factor, multiplier, determinant = mode.factor, None, None
        if isinstance(factor, SparseFactor):
            determinant = Determinant.of(factor if self.integration.is_gaussian else self.factor(parameters, latent))
        if not self.integration.is_gaussian:
            slope, factor = self.latent_slope(parameters, latent, determinant)
            multiplier = self.solve(factor, slope)

        def lagrangian(parameters: jax.Array, latent: jax.Array) -> tuple[jax.Array, jax.Array | None]:
            value, (gradient, _, entries) = self._height(parameters, latent, determinant)
            return value if multiplier is None else value - (multiplier * gradient).sum(), entries

        pulls = jax.jacfwd(lambda parameters: self._gradient(latent, parameters)[1])(parameters)
        drift = -jax.vmap(partial(self.solve, factor))(pulls.T)
        along = partial(jax.jvp, jax.value_and_grad(lagrangian, argnums=(0, 1), has_aux=True), (parameters, latent))
        at_point, changes = jax.vmap(along, out_axes=(None, 0))((jnp.eye(parameters.size), drift))
        ((value, _), slopes), ((_, of_entries), bends) = at_point, changes
        hessian = bends[0] + bends[1] @ drift.T
        if determinant:
            hessian += determinant.bends(of_entries)
        value = jnp.where(mode.decrement < _NEAR, value, jnp.inf)
        return finite_point(Point(parameters, latent, drift, value, slopes[0], (hessian + hessian.T) / 2))

    def latent_slope(
        self, parameters: jax.Array, latent: jax.Array, determinant: Determinant | None = None
    ) -> tuple[jax.Array, Factor]:
        """How the marginal potential changes with the latent values that are taken for the mode; and the factor."""
        slope, (_, factor, _) = jax.grad(self._height, argnums=1, has_aux=True)(parameters, latent, determinant)
        return slope, factor

    def _height_and_expansion(
        self, parameters: jax.Array, latent: jax.Array, determinant: Determinant | None
    ) -> tuple[jax.Array, Any]:
        """The marginal potential if these latent values are the mode; and the gradient, factor and any sparse entries.

        A sparse Hessian's `determinant` is found beforehand, and is taken as linear in those entries.
        """
        potential, gradient, hessian = self.expansion(parameters, latent)
        factor, entries = determinant.factor if determinant else hessian.factor(), None
        if determinant:
            entries = hessian.entries
            potential += (determinant.slopes * (entries - jax.lax.stop_gradient(entries))).sum()
        if self.integration.points > 1:
            potential = self._by_quadrature(parameters, latent, factor, self.integration.points)
        # Where an SD is next to nothing, rounding could make a point look better than the maximum.
        doubt = jnp.maximum(jax.lax.stop_gradient(factor).rounding(jax.lax.stop_gradient(hessian)) - _NEAR, 0)
        return potential + factor.half_log_determinant() + doubt, (gradient, factor, entries)

    def error(self, parameters: jax.Array, latent: jax.Array, points: int) -> jax.Array:
        """Of Laplace's approximation to the potential at this latent mode, by quadrature."""
        potential, _, hessian = self.expansion(parameters, latent)
        return potential - self._by_quadrature(parameters, latent, hessian.factor(), points)

    def _by_quadrature(self, parameters: jax.Array, latent: jax.Array, factor: Factor, points: int) -> jax.Array:
        nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        grid = np.array(list(product(range(len(nodes)), repeat=self.pattern.block_size)))

        def log_weights(node: jax.Array) -> jax.Array:
            normals = node.repeat(self.pattern.lanes)
            return self.log_weights(parameters, latent, factor, normals, -(normals**2) / 2)[0]

        heights = jax.vmap(log_weights)(nodes[grid]) + np.log(weights / weights.sum())[grid].sum(1, keepdims=True)
        return -jax.nn.logsumexp(heights, axis=0).sum()

    def log_weights(
        self, parameters: jax.Array, centre: jax.Array, factor: Factor, standard: jax.Array, log_densities: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """For each independent block, the model's log density less that of the `standard` values; and their latent."""
        latent, blocks = centre + self.pattern.join(factor.colour(self.pattern.split(standard))), self.model.case.blocks
        if blocks is None:
            return -(log_densities.sum() + self.joint(parameters, latent))[None], latent
        if self._is_unused is not None:
            log_densities = jnp.where(self._is_unused, 0, log_densities)
        lanes, terms = self.pattern.lanes, self.model.terms(self.by_site(parameters, latent))
        sums = sum(sum_by(each, block, lanes) for each, block in zip(terms, blocks, strict=True))
        of_cells, of_border = self.pattern.split(log_densities)
        # JAX 0.12 fails to compile some programs that sum an empty slice.
        return sums - of_cells.sum((0, 1, 2)) - (of_border.sum() / lanes if self.pattern.border else 0), latent


def _positive_factor(hessian: Hessian, is_finite: jax.Array) -> tuple[Factor, jax.Array]:
    """The factor of the Hessian with the least ridge that makes it positive definite, and that ridge."""

    def attempt(state: tuple[Factor, jax.Array]) -> tuple[Factor, jax.Array]:
        ridge = jnp.where(state[1] < 0, 0, jnp.maximum(4 * state[1], _LEAST_RIDGE))
        return hessian.with_ridge(ridge).factor(), ridge

    def fails(state: tuple[Factor, jax.Array]) -> jax.Array:
        factor, ridge = state
        return (ridge < 0) | (is_finite & (ridge < _MOST_RIDGE) & ~factor.is_sound())

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(hessian.factor))
    return jax.lax.while_loop(fails, attempt, (blank, -jnp.ones(())))
