"""What the fixes say about the path (equations 6 to 9). A Student t error is a normal one with a gamma weight."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from .detours import Surprise, sums_by_step
from .layout import Fixes, Layout


class Evidence(NamedTuple):
    """The log density of a step's fixes, as a quadratic in the shifts of the locations at its ends: (row, lane)."""

    precision: tuple[Any, Any, Any]
    pull: Vector
    """The gradient. Both are for the location that ends the step."""
    earlier_precision: tuple[Any, Any, Any] | None = None
    earlier_pull: Vector | None = None
    linked: Matrix | None = None
    """The precision between the earlier location and the later"""
    log_density: Any = None
    """Without shifts, up to a constant"""


def propose_gamma(key: jax.Array, shape: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One Marsaglia-Tsang proposal of a unit-rate gamma variate, and whether it is accepted.

    Acceptance does not depend on the current value, so a sampler that keeps that on rejection stays exact.
    """
    normal_key, uniform_key = jax.random.split(key)
    mode = shape - 1 / 3
    y = jax.random.normal(normal_key, shape.shape, shape.dtype) * jax.lax.rsqrt(9 * mode)
    log_chance = 3 * mode * (jnp.log(1 + y) - y + y * y / 2 - y * y * y / 3)
    return mode * (1 + y) ** 3, jax.random.uniform(uniform_key, shape.shape, shape.dtype) < jnp.exp(log_chance)


def draw_gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """Unit-rate gamma variates, of shapes from 1. It takes a few rounds for all, where JAX's loops for each."""

    def again(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        round_, variates, done = carry
        proposed, accepted = propose_gamma(jax.random.fold_in(key, round_), shape)
        return round_ + 1, jnp.where(done, variates, proposed), done | accepted

    return jax.lax.while_loop(lambda carry: ~carry[2].all(), again, (0, shape, jnp.zeros(shape.shape, bool)))[1]


def at_fixes(layout: Layout, values: jax.Array, index: Any) -> jax.Array:
    """Lanes of fixes, from the entries of (entry, chain) that they index."""
    assert layout.fixes is not None
    values = jax.lax.optimization_barrier(values)  # or each would be worked out again for every fix
    taken = values.reshape(-1, layout.chains).at[index].get(mode="clip", wrap_negative_indices=False)
    return taken.reshape(layout.fixes.share.shape)


def summed_by(layout: Layout, terms: Any, index: Any, count: int) -> Any:
    """The reverse, for a tree of terms: (entry, chain). Padding is dropped."""
    leaves, tree = jax.tree.flatten(terms)
    stacked = jnp.stack([leaf.reshape(-1, layout.chains) for leaf in leaves], axis=1)
    return jax.tree.unflatten(tree, jax.ops.segment_sum(stacked, index, count, mode="drop").swapaxes(0, 1))


def by_step(layout: Layout, terms: Any) -> Any:
    """Sum a tree of the fixes' terms for each location: (row, lane)."""
    assert layout.fixes is not None
    sums = summed_by(layout, terms, layout.fixes.cell, layout.depth.size // layout.chains)
    return jax.tree.map(lambda part: part.reshape(layout.depth.shape), sums)


def off_line(layout: Layout, fixes: Fixes, path: Vector) -> Vector:
    """Each fix, less the path's straight line at its time."""
    if fixes.share is None:
        return fixes.seen - path

    def end(back: int) -> Vector:
        return jax.tree.map(lambda rows: at_fixes(layout, rows, fixes.cell - back * layout.owner.shape[1]), path)

    return fixes.seen - end(0) * fixes.share - end(1) * (1 - fixes.share)


def standardised(fixes: Fixes, errors: Vector) -> Vector:
    """Errors along each fix's own axes, in units of its scale."""
    if fixes.axis is not None:
        errors = Matrix.rotation(fixes.axis.x, fixes.axis.y).T @ errors
    return jax.tree.map(jnp.divide, errors, fixes.scale)


def multipliers_of(layout: Layout, fixes: Fixes, psi: jax.Array) -> Vector:
    return jax.tree.map(lambda group: at_fixes(layout, psi, group), fixes.group)


def error_variances(layout: Layout, fixes: Fixes, psi: Any, weights: Vector | None) -> Vector:
    """Along each fix's own axes."""
    scale = fixes.scale if psi is None else jax.tree.map(jnp.multiply, fixes.scale, multipliers_of(layout, fixes, psi))
    return jax.tree.map(lambda each, weight: each**2 / weight, scale, weights or Vector(1.0, 1.0))


def gather_evidence(
    layout: Layout, fixes: Fixes, offsets: Vector, variances: Vector, diffusion: Any = None
) -> Evidence:
    """From the fixes' offsets from the line. Under a `diffusion`, (row, lane), the detours are integrated out."""
    if fixes.share is None:
        return Evidence((1 / variances.x, None, 1 / variances.y), jax.tree.map(jnp.divide, offsets, variances))
    if diffusion is None:
        surprise = Surprise.on_the_line(fixes, (offsets, *_changes(fixes.share)), variances)
        return Evidence(*by_step(layout, _terms(surprise)))
    return Evidence(
        *sums_by_step(layout, _terms, offsets, variances, at_fixes(layout, diffusion, fixes.cell), _changes)
    )


def _changes(share: jax.Array) -> tuple[Matrix, ...]:
    """How the line's place at a fix changes with the locations before and after it."""
    return tuple(Matrix(each, 0.0, 0.0, each) for each in (1 - share, share))


def _terms(surprise: Surprise) -> Evidence:
    offsets, earlier, later = surprise.columns
    on_earlier, on_later = earlier.T @ surprise.precision, later.T @ surprise.precision
    of_each = (on_later @ later).upper, on_later @ offsets, (on_earlier @ earlier).upper, on_earlier @ offsets
    return Evidence(*of_each, on_earlier @ later, surprise.log_density)
