"""The importance sampler's proposal: independent, heavy-tailed, skewed coordinates under a linear map.

Each coordinate is a Student t with 2 degrees of freedom, cut into cells of equal probability that are then given
masses of their own. That follows the long one-sided tail of a log SD, and leaves no region without draws.
"""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, stdtrit

_CELLS = 14
_BORDERS = np.arange(1, _CELLS) / _CELLS
_TAIL_FREEDOM = 12  # a normal slice of the posterior gets the cell masses of a t with these degrees of freedom
_WIDE_SCALE = 1.5
_DEFENSIVE_SHARE = 0.15  # of the plain t, in a proposal fitted to weighted draws


class Proposal(NamedTuple):
    centre: Any
    axes: Any
    """(coordinate, axis)"""
    masses: Any
    """(axis, cell)"""


def _t2_quantile(level: Any) -> Any:
    return (2 * level - 1) / jnp.sqrt(2 * level * (1 - level))


def _t2_density_at(level: Any) -> Any:
    spread = 2 * level * (1 - level)
    return spread * jnp.sqrt(spread)


def unshaped(modes: np.ndarray, axes: np.ndarray) -> Proposal:
    """Laplace approximations along a leading axis, whose cells have no masses yet."""
    return Proposal(modes, _upright_root(axes @ axes.swapaxes(1, 2)), np.full((*modes.shape, _CELLS), np.nan))


def _upright_root(covariance: np.ndarray) -> np.ndarray:
    """The square root whose columns lie nearest to the coordinate axes, along which a posterior's skew lies."""
    scale = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))[..., None]
    eigenvalues, vectors = np.linalg.eigh(covariance / scale / scale.mT)
    return scale * (vectors * np.sqrt(np.maximum(eigenvalues[..., None, :], 1e-12))) @ vectors.mT


def slices(proposal: Proposal) -> jax.Array:
    """Positions along each axis, at the borders of its cells."""
    return (proposal.centre + proposal.axes.T[:, None] * _t2_quantile(_BORDERS)[:, None]).reshape(
        -1, len(proposal.axes)
    )


def shaped(proposal: Proposal, potentials: jax.Array) -> Proposal:
    """If the cells have no masses, shape each axis like the posterior, whose `potentials` at the slices are given."""
    least = potentials[_CELLS // 2 - 1]  # the middle border is the mode
    rise = jnp.clip(jnp.nan_to_num(potentials - least), -2, 50).reshape(len(proposal.axes), -1)
    density = (1 + 2 * rise / _TAIL_FREEDOM) ** (-(_TAIL_FREEDOM + 1) / 2) / _t2_density_at(_BORDERS)
    density = jnp.pad(density, ((0, 0), (1, 1)))
    masses = density[:, 1:] + density[:, :-1]
    masses = masses / masses.sum(1, keepdims=True) + 0.03 / _CELLS
    masses = jnp.where(jnp.isnan(proposal.masses), masses / masses.sum(1, keepdims=True), proposal.masses)
    return proposal._replace(masses=masses)


def refit(proposal: Proposal, positions: np.ndarray, weights: np.ndarray) -> Proposal:
    """A proposal with the mean, covariance and marginal shapes of weighted draws. One fit, in NumPy."""
    size = positions.shape[1]
    trust = 1 / (1 + 2 * size * (weights**2).sum())  # a few heavy draws say little about the covariance
    centre = weights @ positions
    deviations = positions - centre
    covariance = trust * (deviations.T * weights) @ deviations + (1 - trust) * proposal.axes @ proposal.axes.T
    axes = _upright_root(covariance)
    cells = stdtrit(2, _BORDERS).searchsorted(np.linalg.solve(axes, deviations.T))
    masses = np.array([np.bincount(cell, weights, _CELLS) for cell in cells])
    share = trust * (1 - _DEFENSIVE_SHARE)
    return Proposal(centre, axes, share * masses + (1 - share) / _CELLS)


@cache
def _sobol_bits(count: int, size: int) -> np.ndarray:
    from scipy.stats import qmc  # slow to import, and most runs never need it

    points = qmc.Sobol(size, bits=32, seed=0).random_base2((count - 1).bit_length())[:count]
    return (points.T * 2**32).astype(np.uint32)


def draw(proposal: Proposal, key: jax.Array, count: int, wide: int = 0) -> tuple[jax.Array, jax.Array]:
    """Randomised quasi-Monte Carlo positions (draw, coordinate), and their log density up to a constant.

    The last `wide` of them come from a multivariate t. Its coordinates go far out together, as in a funnel, where
    independent ones almost never do.
    """
    size = proposal.centre.size
    uniform = ((_sobol_bits(count - wide, size) ^ jax.random.bits(key, (size, 1), jnp.uint32)) + 0.5) / 2**32
    starts = jnp.cumsum(proposal.masses, axis=1) - proposal.masses
    level, mass = jnp.zeros_like(uniform), jnp.zeros_like(uniform)
    for cell in range(_CELLS):
        beyond, width = uniform - starts[:, cell, None], proposal.masses[:, cell, None]
        level = jnp.where(beyond >= 0, cell + beyond / width, level)
        mass = jnp.where(beyond >= 0, width, mass)
    level = jnp.clip(level / _CELLS, 1e-12, 1 - 1e-12)
    if wide:
        of_normals, of_scales = jax.random.split(key)
        scales = (np.arange(wide) + jax.random.uniform(of_scales, (wide,), minval=1e-12)) / wide
        far = _WIDE_SCALE * jax.random.normal(of_normals, (size, wide)) * jax.lax.rsqrt(-jnp.log(scales))
        far_level = jnp.clip((1 + far / jnp.sqrt(2 + far**2)) / 2, 1e-12, 1 - 1e-12)
        far_mass = jnp.take_along_axis(proposal.masses, (far_level * _CELLS).astype(int), axis=1)
        level, mass = jnp.hstack([level, far_level]), jnp.hstack([mass, far_mass])
    level, mass = jax.lax.optimization_barrier((level, mass))  # logs fused into a sum are not vectorised
    log_density = jax.lax.optimization_barrier(jnp.log(mass * _t2_density_at(level))).sum(0)
    standard = _t2_quantile(level)
    if wide:
        constant = gammaln(1 + size / 2) - size * np.log(_WIDE_SCALE * np.sqrt(2 * np.pi) * _CELLS)
        of_wide = constant - (1 + size / 2) * jnp.log1p((standard**2).sum(0) / (2 * _WIDE_SCALE**2))
        log_density = jnp.logaddexp(log_density, of_wide + np.log(wide / (count - wide)))
    return proposal.centre + (proposal.axes @ standard).T, log_density
