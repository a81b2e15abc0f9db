"""Update the weights of the fixes' errors, and their multipliers ψ, given the animal's positions."""

from typing import Any

import jax
import jax.numpy as jnp

from ..plane import Vector
from .fixes import multipliers_of, off_line, propose_gamma, standardised, summed_by
from .layout import Layout
from .path import Path
from .updates import CoordinatePrior, accept


def draw_errors(key: jax.Array, layout: Layout, path: Path, psi: Any, prior: CoordinatePrior) -> tuple[Any, Any]:
    """The weights and ψ. Either is None where the model lacks it."""
    (weight_key, psi_key), fixes = jax.random.split(key), layout.fixes
    assert fixes is not None
    errors, weights = off_line(layout, fixes, path.locations), path.weights
    errors = standardised(fixes, errors if path.detours is None else errors - path.detours)
    if fixes.df is not None and weights is not None:
        scaled = errors if psi is None else jax.tree.map(jnp.divide, errors, multipliers_of(layout, fixes, psi))
        weights = _draw_weights(weight_key, fixes.df, scaled, weights)
    if psi is None:
        return weights, None

    def by_multiplier(error: jax.Array, weight: Any, group: jax.Array) -> jax.Array:
        return summed_by(layout, weight * error**2, group, len(fixes.count)).reshape(psi.shape)

    squares = jax.tree.map(by_multiplier, errors, weights or Vector(1.0, 1.0), fixes.group)
    count = jnp.repeat(fixes.count * 1.0, layout.chains, axis=1).reshape(psi.shape)
    return weights, _draw_multipliers(psi_key, psi, squares.x + squares.y, count, prior)


def _draw_weights(key: jax.Array, df: Vector, errors: Vector, weights: Vector) -> Vector:
    """The weights given the standardised errors."""

    def draw(key: jax.Array, df: jax.Array, error: jax.Array, weight: jax.Array) -> jax.Array:
        variate, accepted = propose_gamma(key, (df + 1) / 2)
        return jnp.where(accepted & jnp.isfinite(df), 2 * variate / (df + (error**2).astype(df.dtype)), weight)

    return jax.tree.map(draw, Vector(*jax.random.split(key)), df, errors, weights)


def _draw_multipliers(
    key: jax.Array, psi: jax.Array, squares: jax.Array, count: jax.Array, prior: CoordinatePrior
) -> jax.Array:
    """Proposed from the likelihood of the errors or, where there are too few for that, from the prior."""
    gamma_key, normal_key, accept_key = jax.random.split(key, 3)
    few, (variate, valid) = count < 2, propose_gamma(gamma_key, jnp.maximum(count / 2, 1))
    from_prior = jnp.exp(prior.priors.log_psi_sd * jax.random.normal(normal_key, psi.shape))
    proposal = jnp.where(few, from_prior, jnp.sqrt(squares / (2 * variate)))

    def log_weight(at: jax.Array) -> jax.Array:
        return jnp.where(few, -count * jnp.log(at) - squares / (2 * at**2), prior.of_multipliers(at))

    valid &= proposal > prior.priors.psi_floor
    return jnp.where(valid & accept(accept_key, log_weight(proposal) - log_weight(psi)), proposal, psi)
