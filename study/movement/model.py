"""The switching state-space model of Jonsen (2016) in NumPyro, with the behavioural states summed out."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import expit, logit

from ..io.arguments import Positive
from .plane import Matrix, Vector
from .process import N_BOUNDED, PARAMETERS, START, VARIATION_UNITS, Priors, parameters_at, process_at
from .states import filter_states, smooth_states
from .tracks import Tracks, interpolated

Pooling = Literal["separate", "joint", "hierarchical"]


@dataclass(frozen=True)
class Switching:
    """The model, under one way of pooling animals. Its data are the fields of `Tracks`; its keywords are priors.

    Sites: the nine parameters (one for each animal unless `joint`); `state`, the mean state from 1 (transient) to 2
    (search); `locations`; `psi` for fixes with times; and under `hierarchical`, `population_*` and `variation_*`.
    """

    pooling: Pooling

    def __call__(
        self,
        animal: Any,
        first: Any,
        step_length: Any,
        fixes: Any,
        scale: Any = None,
        df: Any = None,
        time: Any = None,
        angle: Any = None,
        *,
        gamma1_a: Positive = 2.0,
        gamma1_b: Positive = 1.5,
        ratio_a: Positive = 1.0,
        ratio_b: Positive = 1.0,
        theta1_shape: Positive = 20.0,
        theta2_shape: Positive = 10.0,
        alpha11_a: Positive = 1.0,
        alpha11_b: Positive = 1.0,
        alpha21_a: Positive = 1.0,
        alpha21_b: Positive = 1.0,
        rho_shape: Positive = 1.0,
        log_sigma_sd: Positive = 1.5,
        log_psi_sd: Positive = 1.5,
        variation_scale: Positive = 1.0,
    ) -> None:
        priors = priors_of(locals())
        tracks = Tracks.flattened(
            animal=animal, first=first, step_length=step_length, fixes=fixes, scale=scale, df=df, time=time, angle=angle
        )
        coordinates = self._coordinates(tracks.step_length, priors)
        for name, value in parameters_at(coordinates).items():
            numpyro.deterministic(name, value if self.of_each_animal(name) else value[0])
        path = _observed_path(tracks, priors)
        numpyro.deterministic("locations", path.reshape(*animal.shape, 2))
        owner = 0 if self.pooling == "joint" else tracks.animal
        numpyro.deterministic("state", _random_walk(path, tracks.first, coordinates, owner).reshape(animal.shape))

    def of_each_animal(self, site: str) -> bool:
        """Whether a parameter has a value for each animal."""
        return site == "psi" or (site in PARAMETERS and self.pooling != "joint")

    def _coordinates(self, step_length: jax.Array, priors: Priors) -> jax.Array:
        """(coordinate, animal), or (coordinate, 1) if the animals share them."""
        centre = jnp.log(step_length) if self.pooling == "separate" else jnp.log(step_length).mean(keepdims=True)
        a, b = np.array(priors.shapes).T[..., None]
        beta, normal = dist.Beta(a, b).expand((len(a), len(centre))), dist.Normal(centre, priors.log_sigma_sd)
        bounded = numpyro.sample("bounded", beta.to_event(), infer={"start": expit(START[:N_BOUNDED, None])})
        log_sigma = numpyro.sample("log_sigma", normal.expand((2, len(centre))).to_event(), infer={"start": centre})
        coordinates = jnp.concatenate([logit(bounded), log_sigma])
        if self.pooling != "hierarchical":
            return coordinates
        variation = numpyro.sample("variation", dist.HalfNormal(priors.variation * VARIATION_UNITS).to_event())
        for index, (name, value) in enumerate(parameters_at(coordinates[:, 0]).items()):
            numpyro.deterministic(f"population_{name}", value)
            numpyro.deterministic(f"variation_{name}", variation[index])
        deviates = numpyro.sample("deviates", dist.Normal().expand((len(PARAMETERS), len(step_length))).to_event())
        return coordinates + variation[:, None] * deviates


def priors_of(keywords: dict[str, Any]) -> Priors:
    """Gather the model's keywords."""
    shapes = (
        *((keywords[f"{name}_a"], keywords[f"{name}_b"]) for name in ("gamma1", "ratio")),
        *((keywords[f"{name}_shape"],) * 2 for name in ("theta1", "theta2")),
        *((keywords[f"{name}_a"], keywords[f"{name}_b"]) for name in ("alpha11", "alpha21")),
        (keywords["rho_shape"],) * 2,
    )
    return Priors(shapes, keywords["log_sigma_sd"], keywords["log_psi_sd"], keywords["variation_scale"])


def _observed_path(tracks: Tracks, priors: Priors) -> jax.Array:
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
        along_axes = Matrix.rotation(jnp.cos(tracks.angle), jnp.sin(tracks.angle)).T @ Vector(*errors.T)
        errors = jnp.stack([along_axes.x, along_axes.y], axis=1)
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
