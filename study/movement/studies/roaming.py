"""Tracks as real fits model them: roaming, with two or three states and covariates of switching."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...engines.splitmix import fast_key
from ...errors import InputError
from ...io.arguments import Positive, Range
from ..argos import USUAL_SHARES
from ..process import LEAST_REST, LEAST_SEARCH, RoamingPriors, Walk
from ..simulator import (
    OpenProbability,
    animals_about,
    argos_errors,
    observe,
    require_few_fixes,
    simulate_paths,
    times_of_fixes,
    typical_step,
)

Memory = Annotated[float, Range(at_least=0, at_most=1)]
_Persistence = Annotated[float, Range(above=-1, below=1)]
_Slope = Annotated[float, Range(at_least=-10, at_most=10)]


class Tagging(NamedTuple):
    """Argos fixes come at random times, and GPS fixes at regular ones."""

    tag: str
    animals: int
    locations: int
    fixes: int
    shares: Sequence[float] = USUAL_SHARES
    """Of the Argos classes"""


def usual_values(walk: Walk, stay: Any = 0.9) -> dict[str, Any]:
    """The paper's, where it has any. Each state is left for any other alike, and covariates do nothing."""
    values = {"gamma1": 0.95, "gamma2": -0.1, "size2": 1.0, "size3": 0.2, "sigma_x": 5.0, "sigma_y": 5.0, "wander": 0.5}
    for name in walk.names:
        if name.startswith("alpha"):
            values[name] = stay if name[-1] == name[-2] else (1 - stay) / (walk.states - 1)
    return {name: values.get(name, 0.0) for name in walk.names}


def roaming_tracks(
    key: jax.Array, walk: Walk, values: Mapping[str, Any], tagging: Tagging
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`values` has the walk's parameters, `variation`, `psi`, `gps_sd`, and `memory_1` and so on for its covariates."""
    keys = jax.random.split(fast_key(jax.random.key_data(key)), 6)
    tag, animals, locations, fixes, shares = tagging
    coordinates, truth = animals_about(keys[0], walk, values, values["variation"], animals)
    animal, index = np.indices((animals, locations))
    data = {"animal": jnp.asarray(animal), "first": jnp.asarray(index == 0)}
    if walk.terms:
        memories = jnp.array([values[f"memory_{term + 1}"] for term in range(walk.terms)])
        data["covariates"] = _covariates(keys[1], memories, animals, locations)
    process, tails = walk.process_at(coordinates), RoamingPriors().tails
    path, state, diffusion = simulate_paths(keys[2], process, locations, data.get("covariates"), tails)
    data["time"] = times_of_fixes(keys[3], animals, locations, fixes, regular=tag == "gps")
    if tag == "argos":
        data |= argos_errors(keys[4], (animals, fixes), shares)
    else:
        data["scale"] = jnp.full((animals, fixes, 2), values["gps_sd"])
    data["fixes"] = observe(keys[5], path, data, values["psi"] if tag == "argos" else 1.0, diffusion)
    data["step_length"] = typical_step(data["fixes"], (fixes - 1) / (locations - 1))
    return data, {**truth, "state": state, "locations": path}


def _covariates(key: jax.Array, memories: jax.Array, animals: int, locations: int) -> jax.Array:
    """(animal, location, term) standard normal, with these correlations from one step to the next."""

    def follow(before: jax.Array, fresh: jax.Array) -> tuple[jax.Array, jax.Array]:
        return memories * before + jnp.sqrt(1 - memories**2) * fresh, before

    normals = jax.random.normal(key, (locations + 1, animals, len(memories)))
    return jax.lax.scan(follow, normals[0], normals[1:])[1].swapaxes(0, 1)


def simulate(
    key: jax.Array,
    states: Literal[2, 3] = 2,
    slope: _Slope = 0.5,
    memory: Memory = 0.8,
    stay: OpenProbability = 0.9,
    gamma1: OpenProbability = 0.8,
    gamma2: _Persistence = 0.1,
    size2: Annotated[float, Range(above=LEAST_SEARCH, below=2)] = 0.6,
    rest: Annotated[float, Range(above=LEAST_REST, below=1)] = 0.2,
    sigma: Positive = 5.0,
    wander: Positive = 0.5,
    variation: Annotated[float, Range(at_least=0, at_most=5)] = 0.0,
    error: Literal["gps", "argos"] = "argos",
    gps_sd: Positive = 0.05,
    n_tracks: Annotated[int, Range(at_least=1, at_most=10_000)] = 5,
    n_locations: Annotated[int, Range(at_least=5, at_most=100_000)] = 200,
    fixes_per_step: Annotated[int, Range(at_least=1, at_most=100)] = 2,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One data set of tracks, in km, with one covariate, and its truth. What a third state alone has is else NaN."""
    walk = Walk(states, roaming=True, terms=1)
    values = usual_values(walk, stay) | {"gamma1": gamma1, "gamma2": gamma2, "size2": size2, "size3": rest * size2}
    values |= {"sigma_x": sigma, "sigma_y": sigma, "wander": wander, "slope12_1": slope, "memory_1": memory}
    tagging = Tagging(error, n_tracks, n_locations, (n_locations - 1) * fixes_per_step + 1)
    data, truth = roaming_tracks(key, walk, values | {"variation": variation, "psi": 1.0, "gps_sd": gps_sd}, tagging)
    for name in Walk(3, roaming=True, terms=1).names:
        unknown = {name: jnp.full(n_tracks, np.nan), f"population_{name}": np.nan, f"variation_{name}": np.nan}
        truth = unknown | truth
    return data, truth


def check(gamma1: float, gamma2: float, n_tracks: int, n_locations: int, fixes_per_step: int) -> None:
    """Refuse levels that cannot go together."""
    if abs(gamma2) >= gamma1:
        raise InputError(f"The transient state is the more persistent: gamma2 must lie within ±gamma1, ±{gamma1:g}.")
    require_few_fixes(n_tracks, n_locations, fixes_per_step)
