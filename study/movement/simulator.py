"""Simulate tracks from the switching random walk, and fixes of them (Jonsen 2016, Table 1)."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from ..definition import Data
from ..engines.splitmix import fast_key
from ..errors import InputError
from ..io.arguments import Positive, Range
from .argos import ARGOS, USUAL_SHARES
from .model import Switching
from .plane import Matrix, Vector
from .process import PAPER, Process, Walk, Weights, chosen
from .states import drawn_state
from .steps import Bridge
from .tracks import MULTIPLIERS, Tracks, interpolated

_MOST_FIXES = 2_000_000
OpenProbability = Annotated[float, Range(above=0, below=1)]


def simulate(
    key: jax.Array,
    delta_gamma: Annotated[float, Range(above=0, at_most=1)] = 0.85,
    error: Literal["none", "gps", "argos"] = "argos",
    n_tracks: Annotated[int, Range(at_least=1, at_most=10_000)] = 10,
    n_locations: Annotated[int, Range(at_least=5, at_most=100_000)] = 200,
    gamma2: Annotated[float, Range(at_least=0, below=1)] = 0.1,
    theta1: Annotated[float, Range(above=-math.pi, below=math.pi)] = 0.0,
    theta2: Annotated[float, Range(above=0, below=2 * math.pi)] = math.pi,
    alpha11: OpenProbability = 0.9,
    alpha21: OpenProbability = 0.1,
    sigma_x: Positive = 5.0,
    sigma_y: Positive = 5.0,
    rho: Annotated[float, Range(above=-1, below=1)] = 0.0,
    gps_sd: Positive = 0.05,
    variation: Annotated[float, Range(at_least=0, at_most=5)] = 0.0,
    fix_times: Literal["regular", "irregular"] = "regular",
    fixes_per_step: Annotated[int, Range(at_least=1, at_most=100)] = 1,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One data set of tracks, in km, and its truth. `variation` scales the SD of the parameters among animals."""
    animal_key, path_key, time_key, class_key, error_key = jax.random.split(fast_key(jax.random.key_data(key)), 5)
    values = jnp.minimum(gamma2 + delta_gamma, 1), gamma2, theta1, theta2, alpha11, alpha21, rho, sigma_x, sigma_y
    coordinates, truth = animals_about(
        animal_key, PAPER, dict(zip(PAPER.names, values, strict=True)), variation, n_tracks
    )
    path, state, _ = simulate_paths(path_key, PAPER.process_at(coordinates), n_locations)

    animal, index = np.indices((n_tracks, n_locations))
    data = {"animal": jnp.asarray(animal), "first": jnp.asarray(index == 0)}
    if fix_times == "irregular" or fixes_per_step > 1:
        n_fixes = (n_locations - 1) * fixes_per_step + 1
        data["time"] = times_of_fixes(time_key, n_tracks, n_locations, n_fixes, regular=fix_times == "regular")
    shape = data.get("time", animal).shape
    if error == "gps":
        data["scale"] = jnp.full((*shape, 2), gps_sd)
    elif error == "argos":
        data |= argos_errors(class_key, shape)
    data["fixes"] = observe(error_key, path, data)
    data["step_length"] = typical_step(data["fixes"], fixes_per_step)
    return data, {**truth, "state": state, "locations": path}


def animals_about(
    key: jax.Array, walk: Walk, population: Mapping[str, Any], variation: Any, count: int
) -> tuple[jax.Array, dict[str, Any]]:
    """The coordinates of animals that vary about the typical one, and the truth of their parameters."""
    spread = variation * walk.units
    deviations = spread[:, None] * jax.random.normal(key, (len(spread), count))
    coordinates = walk.coordinates_of(**population)[:, None] + deviations
    # Without variation the truth is the very number asked for, and not its round trip through the coordinates.
    varied = walk.parameters_at(coordinates)
    truth: dict[str, Any] = {name: jnp.where(variation > 0, varied[name], population[name]) for name in walk.names}
    for name, sd in zip(walk.names, spread, strict=True):
        truth |= {f"population_{name}": population[name], f"variation_{name}": sd}
    return coordinates, truth


def typical_step(fixes: jax.Array, fixes_per_step: float) -> jax.Array:
    """Of each track, from fixes (track, fix, 2) that are about a step apart."""
    lag = min(max(round(fixes_per_step), 1), fixes.shape[1] - 1)
    apart = jnp.linalg.norm(fixes[:, lag:] - fixes[:, :-lag], axis=-1)
    return jnp.exp(jnp.log(apart).mean(1)) * (fixes_per_step / lag)


def check(
    delta_gamma: float,
    gamma2: float,
    error: str,
    n_tracks: int,
    n_locations: int,
    fix_times: str,
    fixes_per_step: int,
) -> None:
    """Refuse levels that cannot go together."""
    if round(gamma2 + delta_gamma, 12) > 1:
        raise InputError(
            f"gamma1 = gamma2 + delta_gamma must be at most 1, not {gamma2:g} + {delta_gamma:g} = "
            f"{gamma2 + delta_gamma:g}. Lower delta_gamma or gamma2."
        )
    if error == "none" and (fix_times == "irregular" or fixes_per_step > 1):
        raise InputError("Fixes between locations need an error model: set factors.error to gps or argos.")
    require_few_fixes(n_tracks, n_locations, fixes_per_step)


def require_few_fixes(n_tracks: int, n_locations: int, fixes_per_step: int) -> None:
    if n_tracks * n_locations * fixes_per_step > _MOST_FIXES:
        raise InputError(f"n_tracks × n_locations × fixes_per_step must be at most {_MOST_FIXES:,}.")


def simulate_paths(
    key: jax.Array, process: Process, n_locations: int, covariates: Any = None, tails: Weights | None = None
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Paths from the origin, (track, location, 2), their states from 1, and when roaming each step's diffusion.

    The first location has the first step's state. `covariates` are (track, location, term).
    """
    root = Matrix.symmetric(*process.precision).inverse().cholesky()

    def move(before: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, Any]:
        location, step, state = before
        continues, uniform, normal, weight, covariates = now
        state = drawn_state(chosen(state, process.transitions(continues, covariates)), uniform)
        size = 1.0 if process.sizes is None else chosen(state, process.sizes) / jnp.sqrt(weight)
        step = process.turn(state) @ step + root @ Vector(*normal) * size
        return (location + step, step, state), (location + step, state)

    state_key, step_key = jax.random.split(key)
    zero = jnp.zeros_like(root.xx)
    shape = n_locations - 1, len(zero)
    weights = Weights(None, None)
    if tails is not None:
        keys = jax.random.split(jax.random.fold_in(key, 0))
        weights = Weights(*(jax.random.gamma(own, df / 2, shape) * 2 / df for own, df in zip(keys, tails, strict=True)))
    noise = (
        np.arange(n_locations - 1) > 0,
        jax.random.uniform(state_key, shape),
        jax.random.normal(step_key, (n_locations - 1, 2, len(zero))),
        weights.step,
        () if covariates is None else tuple(covariates[:, 1:].T),
    )
    _, (path, states) = jax.lax.scan(move, (Vector(zero, zero), Vector(zero, zero), zero), noise)
    locations = jnp.pad(jnp.stack([path.x.T, path.y.T], axis=-1), ((0, 0), (1, 0), (0, 0)))

    def by_location(steps: jax.Array) -> jax.Array:
        return jnp.pad(steps.T, ((0, 0), (1, 0)), mode="edge")

    diffusion = None if tails is None else by_location(process.wandering / weights.wander)
    return locations, 1 + by_location(states).astype(int), diffusion


def times_of_fixes(key: jax.Array, n_tracks: int, n_locations: int, n_fixes: int, *, regular: bool) -> jax.Array:
    """(track, fix) from each track's first location to its last: evenly spaced, or with exponential waits."""
    shape = n_tracks, n_fixes - 1
    elapsed = jnp.cumsum(jnp.ones(shape) if regular else jax.random.exponential(key, shape), axis=1)
    last = n_locations - 1
    inner = jnp.minimum(elapsed[:, :-1] * last / elapsed[:, -1:], last)
    within_track = jnp.pad(inner, ((0, 0), (1, 1)), constant_values=((0, 0), (0, last)))
    return within_track + n_locations * np.arange(n_tracks)[:, None]


def argos_errors(key: jax.Array, shape: tuple[int, ...], shares: Sequence[float] = USUAL_SHARES) -> Data:
    """The `scale` and `df` of fixes whose classes are drawn with these shares."""
    classes = (jax.random.uniform(key, (*shape, 1)) > np.cumsum(shares)[:-1] / np.sum(shares)).sum(-1)
    scales = jnp.array([(each.scale_x, each.scale_y) for each in ARGOS.values()])
    dfs = jnp.array([(each.df_x, each.df_y) for each in ARGOS.values()])
    return {"scale": scales[classes], "df": dfs[classes]}


def observe(key: jax.Array, path: jax.Array, data: Data, psi: Any = 1.0, diffusion: Any = None) -> jax.Array:
    """Fixes of the paths, (track, fix, 2), at the times and with the errors that `data` describe (equations 6 to 9).

    `psi` broadcasts against them.
    """
    if "time" in data:
        path = interpolated(path.reshape(-1, 2), data["time"])
    if diffusion is not None:
        time = jnp.ravel(data["time"])
        noise = jax.random.normal(jax.random.fold_in(key, 0), (len(time), 2))
        noise *= jnp.sqrt(diffusion.ravel()[jnp.ceil(time).astype(int), None])
        path += Bridge.at(time).detours(noise).reshape(path.shape)
    if "scale" not in data:
        return path
    # Bailey's (1994) method, which unlike the usual one for Student's t needs no loop.
    radial, angular = jax.random.uniform(key, (2, *path.shape))
    squared, df = -2 * jnp.log1p(-radial), data.get("df", jnp.inf)
    standard = jnp.sqrt(jnp.where(jnp.isinf(df), squared, df * jnp.expm1(squared / df))) * jnp.cos(2 * np.pi * angular)
    errors = Vector(*jnp.moveaxis(data["scale"] * standard * psi, -1, 0))
    if "angle" in data:
        errors = Matrix.rotation(jnp.cos(data["angle"]), jnp.sin(data["angle"])) @ errors
    return path + jnp.stack([errors.x, errors.y], axis=-1)


def from_prior(model: Switching, key: jax.Array, data: Data, **priors: float) -> tuple[Data, Data]:
    """Draw the parameters from the model's prior, and new fixes like those of `data`, (track, fix, ...), given them."""
    prior_key, path_key, error_key = jax.random.split(fast_key(jax.random.key_data(key)), 3)
    trace = handlers.trace(handlers.seed(model, prior_key)).get_trace(**data, **priors)
    truth = {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"}
    multipliers = [truth[name] for name in MULTIPLIERS if name in truth]
    walk, (animals, locations) = model.walk(Tracks(**data)), data["animal"].shape
    coordinates = walk.coordinates_of(**{name: jnp.broadcast_to(truth[name], animals) for name in walk.names})
    tails = model.priors(**priors).tails
    path, state, diffusion = simulate_paths(
        path_key, walk.process_at(coordinates), locations, data.get("covariates"), tails
    )
    del truth["state"]  # the engine keeps only the mean of its draws, so it has no rank
    psi = jnp.array(multipliers)[data.get("kind", 0), np.arange(animals)[:, None, None]] if multipliers else 1.0
    fixes = observe(error_key, path, data, psi, diffusion)
    return {"fixes": fixes}, truth | {"locations": path, "true_state": state}
