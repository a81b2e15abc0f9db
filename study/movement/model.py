"""The switching state-space model of Jonsen (2016) in NumPyro, with the behavioural states summed out."""

from dataclasses import dataclass
from inspect import Signature, signature
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import expit, logit

from .plane import Matrix, Vector
from .process import BOUNDED, PARAMETERS, START, VARIATION_UNITS, MovementPriors, parameters_at, process_at
from .states import filter_states, smooth_states
from .tracks import Tracks, along_axes, interpolated

Pooling = Literal["separate", "joint", "hierarchical"]


@dataclass(frozen=True)
class Switching:
    """The model, under one way of pooling animals. It takes the fields of `Tracks` and of `MovementPriors`.

    Sites: the nine parameters (one for each animal unless `joint`); `state`, the mean state from 1 (transient) to 2
    (search); `locations`; `psi` for fixes with times; and under `hierarchical`, `population_*` and `variation_*`.
    """

    pooling: Pooling

    @property
    def __signature__(self) -> Signature:
        """What `Model` reads: the entries of the data, and then the priors as keywords with defaults."""
        return Signature([*signature(Tracks).parameters.values(), *signature(MovementPriors).parameters.values()])

    def __call__(self, *arrays: Any, **named: Any) -> None:
        given = Tracks(*arrays, **{name: value for name, value in named.items() if name in Tracks._fields})
        priors = MovementPriors(**{name: value for name, value in named.items() if name not in Tracks._fields})
        tracks, shape = Tracks.flattened(**given._asdict()), given.animal.shape
        coordinates = self._coordinates(tracks.step_length, priors)
        for name, value in parameters_at(coordinates).items():
            numpyro.deterministic(name, value if self.of_each_animal(name) else value[0])
        path = _observed_path(tracks, priors)
        numpyro.deterministic("locations", path.reshape(*shape, 2))
        owner = 0 if self.pooling == "joint" else tracks.animal
        numpyro.deterministic("state", _random_walk(path, tracks.first, coordinates, owner).reshape(shape))

    def of_each_animal(self, site: str) -> bool:
        """Whether a parameter has a value for each animal."""
        return site == "psi" or (site in PARAMETERS and self.pooling != "joint")

    def _coordinates(self, step_length: jax.Array, priors: MovementPriors) -> jax.Array:
        """(coordinate, animal), or (coordinate, 1) if the animals share them."""
        centre = jnp.log(step_length) if self.pooling == "separate" else jnp.log(step_length).mean(keepdims=True)
        a, b = priors.beta_shapes[..., None]
        beta, normal = dist.Beta(a, b).expand((len(a), len(centre))), dist.Normal(centre, priors.log_sigma_sd)
        bounded = numpyro.sample("bounded", beta.to_event(), infer={"start": expit(START[BOUNDED, None])})
        log_sigma = numpyro.sample("log_sigma", normal.expand((2, len(centre))).to_event(), infer={"start": centre})
        coordinates = jnp.concatenate([logit(bounded), log_sigma])
        if self.pooling != "hierarchical":
            return coordinates
        variation = numpyro.sample("variation", dist.HalfNormal(priors.variation_scale * VARIATION_UNITS).to_event())
        for index, (name, value) in enumerate(parameters_at(coordinates[:, 0]).items()):
            numpyro.deterministic(f"population_{name}", value)
            numpyro.deterministic(f"variation_{name}", variation[index])
        deviates = numpyro.sample("deviates", dist.Normal().expand((len(PARAMETERS), len(step_length))).to_event())
        return coordinates + variation[:, None] * deviates


def _observed_path(tracks: Tracks, priors: MovementPriors) -> jax.Array:
    """The locations, and the likelihood of their fixes (equations 6 to 9)."""
    if tracks.scale is None:
        return tracks.fixes
    # The random walk is the locations' prior. The normal only sets where, and on what scale, a sampler starts.
    offsets = numpyro.sample("offsets", dist.Normal().expand((len(tracks.animal), 2)).to_event().mask(False))
    if tracks.time is None:
        path = tracks.rough_path() + tracks.scale * offsets
        errors, scale = tracks.fixes - path, tracks.scale
    else:
        path = tracks.rough_path() + tracks.step_length[tracks.animal, None] / 4 * offsets
        psi = numpyro.sample("psi", dist.LogNormal(0, priors.log_psi_sd).expand(tracks.step_length.shape).to_event())
        errors = tracks.fixes - interpolated(path, tracks.time)
        scale = psi[tracks.animal[tracks.interpolation()[0]], None] * tracks.scale
    if tracks.angle is not None:
        errors = along_axes(errors, tracks.angle)
    heavy = False if tracks.df is None else jnp.isfinite(tracks.df)
    if tracks.df is not None:
        numpyro.sample("t_errors", dist.StudentT(jnp.where(heavy, tracks.df, 1), 0, scale).mask(heavy), obs=errors)
    numpyro.sample("normal_errors", dist.Normal(0, scale).mask(jnp.logical_not(heavy)), obs=errors)
    return path


def _random_walk(path: jax.Array, first: jax.Array, coordinates: jax.Array, owner: Any) -> jax.Array:
    """Add the path's density (equations 1 to 5) to the model, and return the mean states.

    A segment's first step has no step before it, and is equally likely in either state. Its first location, which no
    step leads to, is given that step's state.
    """
    process = jax.tree.map(lambda array: array[owner], process_at(coordinates))
    step = Vector(*(path - jnp.roll(path, 1, axis=0)).T) * ~first
    previous = Vector(jnp.roll(step.x, 1), jnp.roll(step.y, 1)) * ~first
    entering = process.entering(~first & ~jnp.roll(first, 1))
    searching = process.misfit(False, step, previous)
    filtered, log_totals = filter_states(searching - process.misfit(True, step, previous), entering)
    log_scale = jnp.log(Matrix.symmetric(*process.precision).determinant) / 2 - np.log(2 * np.pi)
    numpyro.factor("walk", (log_totals - searching + log_scale * ~first).sum())
    state = 2 - smooth_states(filtered, entering)[0]
    return jnp.where(first, jnp.roll(state, -1), state)
