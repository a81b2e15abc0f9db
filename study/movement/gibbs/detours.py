"""The Brownian bridges within steps, given the locations: a Kalman filter down each column of fixes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..plane import Matrix, Vector
from ..steps import Bridge
from .layout import Fixes

_TINY = 1e-300


class _Filtered(NamedTuple):
    means: Any
    """Of the detour, for each column of offsets"""
    covariance: tuple[Any, Any, Any]
    surprises: Any
    """The offsets, less what the fixes before foretold"""
    precision: tuple[Any, Any, Any]
    determinant: Any
    """Of the surprise's covariance"""


def innovations(fixes: Fixes, columns: Any, variances: Vector, diffusion: Any) -> tuple[Any, Matrix, Any]:
    """The surprise in each of a tuple of columns, its precision, and the determinant of its covariance."""
    if diffusion is None:
        inverse = _covariance(fixes.axis, Vector(1 / variances.x, 1 / variances.y))
        return columns, inverse, variances.x * variances.y
    filtered = _filter(fixes, columns, variances, diffusion)
    return filtered.surprises, Matrix.symmetric(*filtered.precision), filtered.determinant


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

    filtered = _filter(fixes, (offsets,), variances, diffusion)
    following = jax.tree.map(lambda rows: jnp.roll(rows, -1, axis=0), fixes.bridge)
    rows = filtered.means[0], filtered.covariance, following, diffusion, normals
    zero = jnp.zeros_like(diffusion[0])
    detours = jax.lax.scan(step, Vector(zero, zero), rows, reverse=True)[1]
    noise = detours - jax.tree.map(lambda rows: jnp.roll(rows, 1, axis=0), detours) * fixes.bridge.kept
    return detours, jnp.where(fixes.bridge.variance > 0, noise.dot(noise) / fixes.bridge.variance, 0)


def _covariance(axis: Vector | None, variances: Vector) -> Matrix:
    if axis is None:
        return Matrix.symmetric(variances.x, jnp.zeros_like(variances.x), variances.y)
    return axis.outer(axis) * variances.x + Vector(-axis.y, axis.x).outer(Vector(-axis.y, axis.x)) * variances.y


def _filter(fixes: Fixes, columns: tuple[Any, ...], variances: Vector, diffusion: Any) -> _Filtered:
    def step(before: tuple[Any, ...], now: tuple[Any, Bridge, Any, Any, Any]) -> tuple[Any, _Filtered]:
        (means, upper), (columns, (kept, variance), diffusion, variances, axis) = before, now
        noise, error, error_area = variance * diffusion, _covariance(axis, variances), variances.x * variances.y
        prior = Matrix.symmetric(*upper) * kept**2 + Matrix.symmetric(noise, 0.0, noise)
        # An ellipse may be a million times as long as it is wide, so no determinant is taken of a sum.
        area = jnp.maximum(prior.determinant, 0)
        determinant = area + error_area + prior.adjugate.inner(error)
        inverse = 1 / determinant
        precision, covariance = (prior + error).adjugate * inverse, (prior * error_area + error * area) * inverse
        gain = (prior @ error.adjugate + Matrix.symmetric(area, 0.0, area)) * inverse
        surprises = tuple(column - mean * kept for column, mean in zip(columns, means, strict=True))
        means = tuple(mean * kept + gain @ surprise for mean, surprise in zip(means, surprises, strict=True))
        return (means, covariance.upper), _Filtered(means, covariance.upper, surprises, precision.upper, determinant)

    nothing = jax.tree.map(lambda rows: jnp.zeros_like(rows[0]), (columns, (diffusion,) * 3))
    return jax.lax.scan(step, nothing, (columns, fixes.bridge, diffusion, variances, fixes.axis))[1]
