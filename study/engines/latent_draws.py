"""Draw latent values given the parameters, with a weight that corrects Laplace's approximation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .banded import Pattern
from .marginal import Marginal
from .newton import Point

_LAST_STEP = 0.15  # the mean square of a Newton step, in SDs, that lands near enough; later attempts go nearer
_MOST_ITERATIONS = 25
_LEAST_LANES_FOR_LATTICE = {1: 0, 2: 1000}  # by the number of values in a block
_MOST_LANES_FOR_FOUR_NODES = 2000
_LATTICE_SCALE = 1.6


def border_shift(marginal: Marginal, mode: Point) -> jax.Array:
    """Where blocks share a border, how far their skewness moves its mean from its mode, in standard coordinates."""
    if not (marginal.model.case.blocks and marginal.pattern.border):
        return jnp.zeros(0)
    slope, factor = marginal.latent_slope(mode.position, mode.latent)
    return -factor.whiten(marginal.pattern.split(slope))[1]


def weighed_draw(
    marginal: Marginal, parameters: jax.Array, near: Point, shift: jax.Array, key: jax.Array, attempt: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Latent values, and minus the log of an unbiased estimate of the marginal density; NaN without a mode.

    Weighted by that estimate, the parameters and latent values together follow the true posterior. Each independent
    block gets its own choice among several candidates, given one draw of any border that they share.
    """
    pattern = marginal.pattern
    if not pattern:
        potential = marginal.model.potential(parameters)
        return near.latent, jnp.where(jnp.isfinite(potential), potential, jnp.inf)
    tolerance = _LAST_STEP * pattern.size / 16.0**attempt
    mode = marginal.mode(parameters, marginal.predicted(near, parameters), tolerance, _MOST_ITERATIONS)
    centre, volume = mode.values + mode.step, mode.factor.half_log_determinant()
    of_values, of_choices, of_border = jax.random.split(key, 3)
    if marginal.integration.is_gaussian:
        normals = pattern.split(jax.random.normal(of_values, centre.shape))
        return centre + pattern.join(mode.factor.colour(normals)), marginal.joint(parameters, centre) + volume

    blocks = pattern.lanes if marginal.model.case.blocks else 1
    own = pattern._replace(border=pattern.border - len(shift))
    is_divided = blocks * pattern.block_size == own.size
    has_lattice = is_divided and blocks > _LEAST_LANES_FOR_LATTICE.get(pattern.block_size, np.inf)
    pairs, own_pair = (_lattice if has_lattice else _mirrored)(own, of_values, attempt)
    border = jax.random.normal(of_border, shift.shape)

    def pair(number: jax.Array) -> list[jax.Array]:
        parts = zip(own_pair(number), (border + shift, -(border**2) / 2), strict=True)
        return [jnp.hstack([each, jnp.tile(shared, (2, 1))]) for each, shared in parts]

    def add(number: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, chosen = state
        both = jax.vmap(marginal.log_weights, (None, None, None, 0, 0))(parameters, centre, mode.factor, *pair(number))
        uniforms = jax.random.uniform(jax.random.fold_in(of_choices, number), (2, blocks))
        for log_weights, latent, uniform in zip(*both, uniforms, strict=True):
            log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
            total = jnp.logaddexp(total, log_weights)
            chosen = jnp.where(jnp.resize(uniform < jnp.exp(log_weights - total), chosen.shape), latent, chosen)
        return total, chosen

    total, chosen = jax.lax.fori_loop(0, pairs, add, (jnp.full(blocks, -jnp.inf), centre))
    potential = volume - (total - jnp.log(2.0 * pairs)).sum()
    return chosen, jnp.where(mode.decrement < jnp.maximum(tolerance, 1), potential, jnp.nan)


def _mirrored(pattern: Pattern, key: jax.Array, attempt: jax.Array) -> tuple[Any, Any]:
    """How many pairs of candidates there are, and the function from a pair's number to them and their log densities."""

    def pair(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        normals = jax.random.normal(jax.random.fold_in(key, number), (pattern.size,)) * np.array([[1], [-1]])
        return normals, -(normals**2) / 2

    return 4**attempt, pair


def _lattice(pattern: Pattern, key: jax.Array, attempt: jax.Array) -> tuple[Any, Any]:
    """The same for evenly spaced logistic quantiles, shifted at random.

    That holds up where a block is far from normal, and is precise enough for the noise of thousands to be added up.
    """
    nodes = (4 if pattern.size <= _MOST_LANES_FOR_FOUR_NODES else 6) + 2 * attempt
    shifts = jax.random.uniform(key, (pattern.block_size, pattern.lanes), minval=1e-12)

    def pair(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        digits = (2 * number + np.arange(2)[:, None]) // nodes ** np.arange(pattern.block_size) % nodes
        level = ((digits[..., None] + shifts) / nodes).reshape(2, -1)
        below, above = jnp.log(level), jnp.log1p(-level)
        return _LATTICE_SCALE * (below - above), below + above + np.log(np.sqrt(2 * np.pi) / _LATTICE_SCALE)

    return nodes**pattern.block_size // 2, pair
