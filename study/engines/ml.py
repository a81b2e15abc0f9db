"""Maximum likelihood by Newton's method, with Wald intervals."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from scipy.special import ndtri

from ..definition import INTERVAL, Data, Estimate, Estimates
from ..errors import InputError
from ..io.arguments import Range
from .base import Engine, Target
from .lanes import lanes_for, over_lanes
from .newton import minimise
from .unconstrained import Unconstrained

MOST_PARAMETERS = 1000
_TOLERANCE = 1e-8
_GOOD_ENOUGH = 1e-4  # the decrement at which a search stalled by rounding is within 0.01 standard errors
_STEPS_TO_BOUNDARY = 50


@dataclass(frozen=True)
class MaximumLikelihood(Engine):
    """Maximises the density of the observed sites over every unobserved site. Priors give only the supports.

    An estimate on the boundary of its support, such as an SD of zero, is valid. It has no standard error, and the
    others' are conditional on it. An estimate that runs off to infinity, or is not identified, is unconverged.
    """

    name: ClassVar[str] = "ml"

    iterations: Annotated[int, Range(at_least=1, at_most=100_000)] = 300

    def width(self, size: int) -> int:
        return lanes_for(size, most=256)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        return over_lanes(_fit, (self, target), dict(data), most_in_call=64)

    def draws(self, target: Target, key: jax.Array, data: Data) -> None:
        return None


def _fit(engine: MaximumLikelihood, target: Target, data: Data) -> Estimates:
    model = Unconstrained(target, data)
    if model.size > MOST_PARAMETERS:
        raise InputError(f"The ml engine takes up to {MOST_PARAMETERS:,} parameters, not {model.size:,}. Use nuts.")
    best, previous_decrement = minimise(
        model.negative_log_likelihood, model.start(), _TOLERANCE, engine.iterations, polish=True
    )
    found = jnp.isfinite(best.value)
    converged = best.convex & (best.decrement < _GOOD_ENOUGH)

    # A boundary lies at infinity in the unconstrained space, where Newton's steps never shorten.
    on_asymptote = converged & (best.decrement > jnp.maximum(0.01 * previous_decrement, 1e-16))
    leaving = on_asymptote & (jnp.abs(best.step) > 0.01 * jnp.abs(best.position))
    leaving &= best.step**2 > 1e-4 * best.decrement * (best.root**2).sum(1)
    leap = jnp.where(leaving, _STEPS_TO_BOUNDARY * best.step, 0)
    along = jax.vmap(model.quantities)(best.position + jnp.arange(3)[:, None] * leap)
    root = jnp.where(leaving[:, None], 0, best.root)
    changes = jax.vmap(lambda axis: jax.jvp(model.quantities, (best.position,), (axis,))[1])(root.T)

    estimates = {}
    for name, (here, at_boundary, beyond) in along.items():
        limited = jnp.abs(beyond - at_boundary) <= 1e-6 * (1 + jnp.abs(here))
        estimate = jnp.where(found, jnp.where(limited, at_boundary, here), jnp.nan)
        sd = jnp.sqrt((changes[name] ** 2).sum(0))
        pinned = leaving.any() & (sd < 1e3 * jnp.abs(at_boundary - here))
        sd = jnp.where(converged & limited & ~pinned, sd, jnp.nan)
        lower, upper = (estimate + ndtri(level) * sd for level in INTERVAL)
        none = jnp.full_like(sd, jnp.nan)
        estimates[name] = Estimate(estimate, sd, lower, upper, none, none, converged & limited)
    return estimates
