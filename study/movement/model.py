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

from .plane import Vector
from .process import MovementPriors, RoamingPriors, Walk
from .states import filter_states, smooth_states
from .steps import Bridge, Steps
from .tracks import MULTIPLIERS, Tracks, along_axes, interpolated

Pooling = Literal["separate", "joint", "hierarchical"]
_FEWEST_FOR_A_POPULATION = 3


def usual_pooling(n_animals: int) -> Pooling:
    return "hierarchical" if n_animals >= _FEWEST_FOR_A_POPULATION else "joint"


@dataclass(frozen=True)
class Switching:
    """The model, under one way of pooling animals. It takes the fields of `Tracks` and of its priors.

    Sites: the parameters of `Walk` (one for each animal unless `joint`); `state`, the mean state from 1 (transient);
    `locations`; the multipliers of errors, for fixes with times; and under `hierarchical`, `population_*` and
    `variation_*`. A `roaming` model needs fixes with times.
    """

    pooling: Pooling
    states: int = 2
    roaming: bool = False

    @property
    def priors(self) -> type[MovementPriors]:
        return RoamingPriors if self.roaming else MovementPriors

    @property
    def __signature__(self) -> Signature:
        """What `Model` reads: the entries of the data, and then the priors as keywords with defaults."""
        return Signature([*signature(Tracks).parameters.values(), *signature(self.priors).parameters.values()])

    def __call__(self, *arrays: Any, **named: Any) -> None:
        given = Tracks(*arrays, **{name: value for name, value in named.items() if name in Tracks._fields})
        priors = self.priors(**{name: value for name, value in named.items() if name not in Tracks._fields})
        tracks, shape = Tracks.flattened(**given._asdict()), given.animal.shape
        walk = self.walk(tracks)
        coordinates = self._coordinates(walk, tracks.step_length, priors)
        for name, value in walk.parameters_at(coordinates).items():
            numpyro.deterministic(name, value if self.of_each_animal(name) else value[0])
        path, steps = _observed_path(tracks, priors, self.roaming)
        numpyro.deterministic("locations", path.reshape(*shape, 2))
        owner = 0 if self.pooling == "joint" else tracks.animal
        process = jax.tree.map(lambda array: array[owner], walk.process_at(coordinates))

        transitions, log_scale = steps.transitions(process), process.log_scale(steps.depth > 0, steps.knots)
        filtered, log_totals = filter_states(steps.log_likelihoods(process, priors.tails), transitions)
        numpyro.factor("walk", (log_totals + steps.log_wandering(process, priors.tails) + log_scale).sum())
        state = sum(number * chance for number, chance in enumerate(smooth_states(filtered, transitions)[0], 1))
        # No step leads to a segment's first location, so it is given the first step's state.
        numpyro.deterministic("state", jnp.where(tracks.first, jnp.roll(state, -1), state).reshape(shape))

    def walk(self, tracks: Tracks) -> Walk:
        return Walk(self.states, self.roaming, 0 if tracks.covariates is None else tracks.covariates.shape[-1])

    def of_each_animal(self, site: str) -> bool:
        """Whether a parameter has a value for each animal."""
        shared = self.pooling == "joint" or site.startswith(("population_", "variation_"))
        return site in MULTIPLIERS or not shared

    def _coordinates(self, walk: Walk, step_length: jax.Array, priors: Any) -> jax.Array:
        """(coordinate, animal), or (coordinate, 1) if the animals share them."""
        centre = jnp.log(step_length) if self.pooling == "separate" else jnp.log(step_length).mean(keepdims=True)
        a, b = walk.beta_shapes(priors)[..., None]
        beta, normal = dist.Beta(a, b).expand((len(a), len(centre))), dist.Normal(centre, priors.log_sigma_sd)
        parts = [
            logit(numpyro.sample("bounded", beta.to_event(), infer={"start": expit(walk.start[: len(a), None])})),
            numpyro.sample("log_sigma", normal.expand((2, len(centre))).to_event(), infer={"start": centre}),
        ]
        if walk.roaming:
            means, sds = walk.normal_priors(priors)[:, 2:, None]
            normal = dist.Normal(means, sds).expand((len(means), len(centre)))
            parts.append(numpyro.sample("wander_and_slopes", normal.to_event(), infer={"start": means}))
        coordinates = jnp.concatenate(parts)
        if self.pooling != "hierarchical":
            return coordinates
        variation = numpyro.sample("variation", dist.HalfNormal(priors.variation_scale * walk.units).to_event())
        for index, (name, value) in enumerate(walk.parameters_at(coordinates[:, 0]).items()):
            numpyro.deterministic(f"population_{name}", value)
            numpyro.deterministic(f"variation_{name}", variation[index])
        deviates = numpyro.sample("deviates", dist.Normal().expand((len(walk.names), len(step_length))).to_event())
        return coordinates + variation[:, None] * deviates


def _observed_path(tracks: Tracks, priors: MovementPriors, roaming: bool) -> tuple[jax.Array, Steps]:
    """The locations and their steps. Adds the likelihood of their fixes (equations 6 to 9)."""

    def offsets(name: str, count: int, own_prior: Any = False) -> jax.Array:
        # The random walk is their prior. The normal only sets where, and on what scale, a sampler starts.
        return numpyro.sample(name, dist.Normal().expand((count, 2)).mask(own_prior).to_event())

    def with_steps(path: jax.Array, **within: Any) -> tuple[jax.Array, Steps]:
        covariates = () if tracks.covariates is None else tuple(tracks.covariates.T)
        shrink = 1.0 if tracks.stretch is None else tracks.stretch**-2
        return path, Steps.of(Vector(*path.T), tracks.depth(), covariates=covariates, shrink=shrink, **within)

    if tracks.scale is None:
        return with_steps(tracks.fixes)
    if tracks.time is None:
        path = tracks.rough_path() + tracks.scale * offsets("offsets", len(tracks.animal))
        _observe(tracks, tracks.fixes - path, tracks.scale)
        return with_steps(path)

    spread, later = tracks.step_length[tracks.animal, None] / 4, tracks.interpolation()[0]
    path = tracks.rough_path() + spread * offsets("offsets", len(tracks.animal))
    positions, within = interpolated(path, tracks.time), {}
    if roaming:
        bridge = Bridge.at(jnp.asarray(tracks.time))
        free = bridge.variance > 0
        noise = spread[later] * offsets("wanderings", len(later), ~free[:, None])
        positions += bridge.detours(noise)
        for name, values in (("knots", free * 1.0), ("detour_squares", free * (noise**2).sum(1))):
            within[name] = jax.ops.segment_sum(values, later, len(path))
    prior = dist.TruncatedNormal(0, priors.log_psi_sd, low=np.log(priors.psi_floor)).expand(tracks.step_length.shape)
    logs = {name: numpyro.sample(f"log_{name}", prior.to_event(), infer={"start": 0.0}) for name in tracks.multipliers}
    multipliers = jnp.array([numpyro.deterministic(name, jnp.exp(value)) for name, value in logs.items()])
    psi = multipliers[0 if tracks.kind is None else tracks.kind, tracks.animal[later][:, None]]
    _observe(tracks, tracks.fixes - positions, psi * tracks.scale)
    return with_steps(path, **within)


def _observe(tracks: Tracks, errors: jax.Array, scale: jax.Array) -> None:
    if tracks.angle is not None:
        errors = along_axes(errors, tracks.angle)
    heavy = np.False_ if tracks.df is None else jnp.isfinite(tracks.df)
    if tracks.df is not None:
        numpyro.sample("t_errors", dist.StudentT(jnp.where(heavy, tracks.df, 1), 0, scale).mask(heavy), obs=errors)
    numpyro.sample("normal_errors", dist.Normal(0, scale).mask(jnp.logical_not(heavy)), obs=errors)
