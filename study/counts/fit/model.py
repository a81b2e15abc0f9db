"""The mixed model as a real fit reports it, and what it predicts at each draw."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from ...engines.unconstrained import every_site
from ...mixed.data import MixedData
from ...mixed.model import Drawn, drawn_at, mixed_model
from ...mixed.variance import Points

REPORTED = "reported "
"""Starts the names of the sites that are reported, in the user's units."""
ALONG = "repeatability along"
_PARAMETERS = ("coefficients", "root_", "sigma", "shape", "power", "relative_dispersion", "zero_", "outcome_")


def fitted_model(data: MixedData, along: Points | None = None) -> None:
    drawn = mixed_model(data)
    for name, value in drawn.reported().items():
        numpyro.deterministic(REPORTED + name, value)
    if along is not None:
        numpyro.deterministic(ALONG, drawn.partition.repeatability_at(along))


def parameters_in(draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The sites from which the model can be simulated, whatever coordinates it was fitted in."""
    return {name: values for name, values in draws.items() if name.startswith(_PARAMETERS)}


def kept_sites(*arguments: Any) -> dict[str, jax.Array]:
    """All but the raw coordinates."""
    return {name: draws for name, draws in every_site(*arguments).items() if not name.startswith("raw_")}


class Prediction(NamedTuple):
    """By row, given one draw of the parameters and the groups' effects."""

    log_likelihood: Any
    mean: Any
    curves: Any
    """The mean response at some points, over all groups."""


def _at(data: MixedData, draw: Mapping[str, jax.Array]) -> Drawn:
    return drawn_at(jax.random.key(0), data, draw)


@jax.jit
def predicted(data: MixedData, points: Points | None, draws: Mapping[str, jax.Array]) -> Prediction:
    def one(draw: Mapping[str, jax.Array]) -> Prediction:
        drawn = _at(data, draw)
        responses, curves = drawn.responses(), points and drawn.partition.mean_at(points)
        log_likelihood = responses.log_prob(data.response)
        return Prediction(log_likelihood.astype(jnp.float32), responses.mean.astype(jnp.float32), curves)

    return jax.lax.map(one, draws)


@jax.jit
def replicated(data: MixedData, keys: jax.Array, draws: Mapping[str, jax.Array], chosen: jax.Array) -> jax.Array:
    """Responses (replicate, row) for the same groups and covariates, each from one of the draws."""

    def one(key: jax.Array, number: jax.Array) -> jax.Array:
        return _at(data, jax.tree.map(partial(jnp.take, indices=number, axis=0), draws)).responses().sample(key)

    return jax.lax.map(lambda pair: one(*pair), (keys, chosen))
