"""Draw a model's sites from the normal approximation at a maximum of its likelihood."""

import jax
import jax.numpy as jnp
import numpy as np

from .marginal import Marginal
from .newton import Point
from .roots import LEAST_EIGENVALUE
from .splitmix import fast_key
from .structure import Integration
from .unconstrained import Case, Sites


def draws_and_log_likelihood(
    integration: Integration, count: int, case: Case, best: Point, estimate: jax.Array, bits: jax.Array
) -> tuple[Sites, jax.Array]:
    """Every site, (draw, ...), with the bounded parameters held at the `estimate`. The first draw is the maximum."""
    marginal = Marginal(integration, case)
    pattern, axes = marginal.pattern, _unbounded_axes(best.hessian, marginal.is_bounded)
    factor = pattern and marginal.factor(best.position, best.latent)

    def draw(key: jax.Array, spread: jax.Array) -> Sites:
        of_normals, of_states = jax.random.split(key)
        normals = spread * jax.random.normal(of_normals, (len(axes) + best.latent.size,))
        move = axes @ normals[: len(axes)]
        latent = best.latent + move @ best.drift
        if pattern:
            latent += pattern.join(factor.colour(pattern.split(normals[len(axes) :])))
        return marginal.model.sites(marginal.by_site(estimate + move, latent), of_states)

    sites = marginal.model.at_each(draw, jax.random.split(fast_key(bits), count), jnp.sign(jnp.arange(count)))
    return sites, marginal.log_constant() - best.value


def _unbounded_axes(hessian: jax.Array, is_bounded: np.ndarray) -> jax.Array:
    """(parameter, axis) one standard error long given the bounded parameters, or 0 where the likelihood is flat."""
    curvature = jnp.diag(hessian)
    scale = jnp.where(~is_bounded & (curvature > 0), jax.lax.rsqrt(curvature), 0)
    values, vectors = jnp.linalg.eigh(hessian * scale * scale[:, None])
    return scale[:, None] * vectors * jnp.where(values > LEAST_EIGENVALUE, jax.lax.rsqrt(values), 0)
