"""Two uses of weighted draws in JAX. NumPy's versions pick rows by their values, which compiled code cannot."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from scipy.special import stdtrit

from .proposal import _BORDERS, _CELLS, _DEFENSIVE_SHARE, Proposal


def tail_probability(draws: jax.Array, null: Any, weights: jax.Array) -> jax.Array:
    """As `p_values.tail_probability`."""
    null = jnp.asarray(null)[..., None]
    below, above = ((weights * side).sum(-1) for side in (draws <= null, draws >= null))
    tail = jnp.where(below + above > 0.5, jnp.minimum(below, above), jnp.nan)
    is_ratio = ((null > 0) & (draws >= 0)).all(-1, keepdims=True)
    draws, null = (jnp.where(is_ratio, jnp.log(jnp.maximum(one, 1e-300)), one) for one in (draws, null))
    mean = (weights * draws).sum(-1, keepdims=True)
    sd = jnp.sqrt((weights * (draws - mean) ** 2).sum(-1))
    normal_tail = jnp.fmin(ndtr(-jnp.abs(mean - null)[..., 0] / sd), 1 / draws.shape[-1])
    return jnp.minimum(2 * jnp.where(tail == 0, normal_tail, tail), 1)


def refit(proposal: Proposal, positions: jax.Array, weights: jax.Array) -> Proposal:
    """As `proposal.refit`."""
    trust = 1 / (1 + 2 * positions.shape[1] * (weights**2).sum())
    centre = weights @ positions
    deviations = positions - centre
    covariance = trust * (deviations.T * weights) @ deviations + (1 - trust) * proposal.axes @ proposal.axes.T
    scale = jnp.sqrt(jnp.diagonal(covariance))[:, None]
    eigenvalues, vectors = jnp.linalg.eigh(covariance / scale / scale.T)
    roots = jnp.sqrt(jnp.maximum(eigenvalues, 1e-12))
    axes, standard = scale * (vectors * roots) @ vectors.T, (vectors / roots) @ vectors.T @ (deviations.T / scale)
    cells = (standard[..., None] > stdtrit(2, _BORDERS)).sum(-1)
    masses = (weights * (cells[:, None] == jnp.arange(_CELLS)[:, None])).sum(-1)
    share = trust * (1 - _DEFENSIVE_SHARE)
    return Proposal(centre, axes, share * masses + (1 - share) / _CELLS)
