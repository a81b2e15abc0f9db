"""The Brownian bridges within steps, given the locations: a Kalman filter down each column of fixes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from ..steps import Bridge
from .layout import Fixes, Layout

_TINY = 1e-300


class Surprise(NamedTuple):
    """Each fix's offset from the line less what the step's earlier fixes foretold, for some columns of offsets."""

    columns: Any
    precision: Matrix
    determinant: Any
    """Of its covariance"""

    @classmethod
    def on_the_line(cls, fixes: Fixes, columns: Any, variances: Vector) -> Surprise:
        """Where there are no detours."""
        return cls(
            columns, _covariance(fixes.axis, Vector(1 / variances.x, 1 / variances.y)), variances.x * variances.y
        )

    @property
    def log_density(self) -> Any:
        """Of the first column, up to a constant."""
        return -(self.columns[0].dot(self.precision @ self.columns[0]) + jnp.log(self.determinant)) / 2


def sums_by_step(
    layout: Layout,
    terms_of: Callable[[Surprise], Any],
    offsets: Vector,
    variances: Vector,
    diffusion: Any,
    columns_at: Callable[[Any], tuple[Matrix, ...]] = lambda share: (),
) -> Any:
    """Sum a tree of terms over each step's fixes: (row, lane). `columns_at(share)` are to filter as the offsets are."""
    fixes = layout.fixes
    assert fixes is not None

    def step(before: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, None]:
        (belief, by_tier), (offsets, share, follows, tier, *fix) = before, now
        belief, surprise = _updated(belief, (offsets, *columns_at(share)), *fix)

        def added(sums: jax.Array, term: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(sums, sums[tier] * follows + term, tier, 0)

        return (belief, jax.tree.map(added, by_tier, terms_of(surprise))), None

    def by_location(sums: jax.Array) -> jax.Array:
        taken = sums.reshape(-1, layout.chains).at[fixes.place].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(fixes.place[:, None] < 0, 0, taken).reshape(layout.depth.shape)

    zero = jnp.zeros_like(diffusion[0])
    belief = jax.tree.map(lambda _: zero, ([offsets, *columns_at(zero)], (zero,) * 3))
    tiers = min(len(diffusion), layout.depth.size // len(zero) + 2)
    terms = terms_of(Surprise(belief[0], Matrix(*[zero] * 4), zero))
    sums = jax.tree.map(lambda _: jnp.zeros((tiers + 1, len(zero))), terms)
    rows = (
        offsets,
        fixes.share,
        fixes.follows,
        fixes.tier.astype(jnp.uint32),
        fixes.bridge,
        diffusion,
        variances,
        fixes.axis,
    )
    return jax.tree.map(by_location, jax.lax.scan(step, (belief, sums), rows)[0][1])


def log_densities(layout: Layout, offsets: Vector, variances: Vector, diffusion: Any) -> Any:
    return sums_by_step(layout, lambda surprise: surprise.log_density, offsets, variances, diffusion)


def draw_detours(
    fixes: Fixes, offsets: Vector, variances: Vector, diffusion: Any, normals: Vector
) -> tuple[Vector, jax.Array]:
    """Each fix's detour, and the square of the noise that led to it, for a unit of diffusion."""
    assert fixes.bridge is not None

    def step(later: Vector, now: tuple[Any, ...]) -> tuple[Vector, Vector]:
        mean, upper, (kept, variance), diffusion, normals = now
        covariance, linked = Matrix.symmetric(*upper), kept > 0
        noise = jnp.where(linked, variance * diffusion, 1.0)
        # Written so that nothing cancels, whether the filter or the next detour is all but certain.
        area = jnp.maximum(covariance.determinant, 0)
        total = kept**4 * area + noise * (kept**2 * (covariance.xx + covariance.yy) + noise)
        gain = (covariance * noise + Matrix.symmetric(area, 0.0, area) * kept**2) * (1 / jnp.maximum(total, _TINY))
        spread = gain * noise
        first = jnp.sqrt(spread.xx)
        tied = spread.xy / jnp.maximum(first, _TINY)
        root = Matrix(first, 0.0, tied, jnp.sqrt(jnp.maximum(spread.yy - tied**2, 0)))
        drawn = mean + gain @ (later - mean * kept) * kept + root @ normals
        detour = jax.tree.map(lambda own, same: jnp.where(noise > 0, own, same), drawn, later)
        return detour, detour

    def forward(belief: Any, now: tuple[Any, ...]) -> tuple[Any, Any]:
        return (_updated(belief, *now)[0],) * 2

    zero = jnp.zeros_like(diffusion[0])
    fix_by_fix = [offsets], fixes.bridge, diffusion, variances, fixes.axis
    (mean,), covariance = jax.lax.scan(forward, ([Vector(zero, zero)], (zero,) * 3), fix_by_fix)[1]
    following = jax.tree.map(lambda rows: jnp.roll(rows, -1, axis=0), fixes.bridge)
    rows = mean, covariance, following, diffusion, normals
    detours = jax.lax.scan(step, Vector(zero, zero), rows, reverse=True)[1]
    noise = detours - jax.tree.map(lambda rows: jnp.roll(rows, 1, axis=0), detours) * fixes.bridge.kept
    return detours, jnp.where(fixes.bridge.variance > 0, noise.dot(noise) / fixes.bridge.variance, 0)


def _covariance(axis: Vector | None, variances: Vector) -> Matrix:
    if axis is None:
        return Matrix.symmetric(variances.x, jnp.zeros_like(variances.x), variances.y)
    return axis.outer(axis) * variances.x + Vector(-axis.y, axis.x).outer(Vector(-axis.y, axis.x)) * variances.y


def _updated(
    belief: tuple[Any, Any], columns: Any, bridge: Bridge, diffusion: Any, variances: Vector, axis: Vector | None
) -> tuple[Any, Surprise]:
    """The detour's mean for each column of offsets, and its covariance, after one more fix."""
    (means, upper), kept = belief, bridge.kept
    noise, error, error_area = bridge.variance * diffusion, _covariance(axis, variances), variances.x * variances.y
    prior = Matrix.symmetric(*upper) * kept**2 + Matrix.symmetric(noise, 0.0, noise)
    # An ellipse may be a million times as long as it is wide, so no determinant is taken of a sum.
    area = jnp.maximum(prior.determinant, 0)
    determinant = area + error_area + prior.adjugate.inner(error)
    inverse = 1 / determinant
    precision, covariance = (prior + error).adjugate * inverse, (prior * error_area + error * area) * inverse
    gain = (prior @ error.adjugate + Matrix.symmetric(area, 0.0, area)) * inverse
    surprises = [column - mean * kept for column, mean in zip(columns, means, strict=True)]
    means = [mean * kept + gain @ surprise for mean, surprise in zip(means, surprises, strict=True)]
    return (means, covariance.upper), Surprise(surprises, precision, determinant)
