"""What the fixes say about the path (equations 6 to 9). A Student t error is a normal one with a gamma weight."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from .layout import Fixes, Layout


class Evidence(NamedTuple):
    """The fixes' Gaussian terms at ψ = 1, summed for each location: (row, lane). See `locations.PathRow`."""

    fixed: tuple[Any, Any, Any]
    pull: Vector
    linked: tuple[Any, Any, Any] | None = None
    squares: Any = None
    """The weighted squares of the standardised errors"""


def propose_gamma(key: jax.Array, shape: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One Marsaglia-Tsang proposal of a unit-rate gamma variate, and whether it is accepted.

    Acceptance does not depend on the current value, so a sampler that keeps that on rejection stays exact.
    """
    normal_key, uniform_key = jax.random.split(key)
    mode = shape - 1 / 3
    y = jax.random.normal(normal_key, shape.shape, shape.dtype) * jax.lax.rsqrt(9 * mode)
    log_chance = 3 * mode * (jnp.log(1 + y) - y + y * y / 2 - y * y * y / 3)
    return mode * (1 + y) ** 3, jax.random.uniform(uniform_key, shape.shape, shape.dtype) < jnp.exp(log_chance)


def at_fixes(layout: Layout, rows: jax.Array, back: int = 0) -> jax.Array:
    """For each fix, the value at its location, or `back` rows before."""
    assert layout.fixes is not None
    if layout.fixes.cell is None:
        return rows
    cells = layout.fixes.cell - back * layout.owner.shape[1]
    return rows.reshape(-1, layout.chains).at[cells].get(mode="clip", wrap_negative_indices=False).ravel()


def standard_errors(layout: Layout, fixes: Fixes, path: Vector) -> Vector:
    """Each fix's error along its own axes, in units of its scale."""
    fitted = jax.tree.map(lambda rows: at_fixes(layout, rows), path)
    if fixes.share is not None:
        fitted = fitted * fixes.share + jax.tree.map(lambda rows: at_fixes(layout, rows, 1), path) * (1 - fixes.share)
    error = fixes.seen - fitted
    if fixes.axis is not None:
        error = Matrix.rotation(fixes.axis.x, fixes.axis.y).T @ error
    return jax.tree.map(jnp.divide, error, fixes.scale)


def draw_weights(key: jax.Array, df: Vector, errors: Vector, weights: Vector) -> Vector:
    """The weights given the standardised errors."""

    def draw(key: jax.Array, df: jax.Array, error: jax.Array, weight: jax.Array) -> jax.Array:
        variate, accepted = propose_gamma(key, (df + 1) / 2)
        return jnp.where(accepted & jnp.isfinite(df), 2 * variate / (df + (error**2).astype(df.dtype)), weight)

    return jax.tree.map(draw, Vector(*jax.random.split(key)), df, errors, weights)


def gather_evidence(layout: Layout, fixes: Fixes, errors: Vector, weights: Vector) -> Evidence:
    along, across = weights.x / fixes.scale.x**2, weights.y / fixes.scale.y**2
    precision = Matrix.symmetric(along, 0.0, across)
    pull = Vector(weights.x * errors.x / fixes.scale.x, weights.y * errors.y / fixes.scale.y)
    if fixes.share is None:
        return Evidence((along, None, across), pull)
    if fixes.axis is not None:
        rotation = Matrix.rotation(fixes.axis.x, fixes.axis.y)
        precision, pull = rotation @ precision @ rotation.T, rotation @ pull

    later, earlier = fixes.share, 1 - fixes.share
    squares = weights.x * errors.x**2 + weights.y * errors.y**2
    here = Evidence((precision * later**2).upper, pull * later, (precision * (later * earlier)).upper, squares)
    leaves, tree = jax.tree.flatten((here, ((precision * earlier**2).upper, pull * earlier)))
    stacked = jnp.stack([leaf.reshape(-1, layout.chains) for leaf in leaves], axis=1)
    sums = jax.ops.segment_sum(stacked, fixes.cell, layout.depth.size // layout.chains, mode="promise_in_bounds")
    here, before = jax.tree.unflatten(tree, [part.reshape(layout.depth.shape) for part in sums.swapaxes(0, 1)])
    fixed, pull = jax.tree.map(lambda own, next_: own + jnp.roll(next_, -1, axis=0), (here.fixed, here.pull), before)
    return here._replace(fixed=fixed, pull=pull)
