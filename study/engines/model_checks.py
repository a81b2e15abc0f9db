"""Mistakes in a NumPyro model that an engine would fit without complaint, or report far from their cause."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.initialization import init_to_feasible
from numpyro.infer.util import potential_energy

from ..definition import Data
from ..errors import InputError
from .base import Engine, Target
from .density import Density
from .lanes import over_lanes, take
from .structure import cases_of
from .tracing import is_unobserved
from .unconstrained import Case, Unconstrained, irregular, total

_POINTS_COMPARED = 3
_PRECISION = 1e-6  # NumPyro's densities and ours round differently


class GeneralEngine(Engine):
    """An engine for any NumPyro model, which it sees through `Unconstrained`."""

    def vet(self, target: Target, data: Data, truths: Collection[str]) -> None:
        _refuse_counting_from_one(target, data)
        ((_, cases),) = cases_of(target, take(dict(data), None))
        (densities,) = over_lanes(_log_densities, (target,), cases)
        ours, numpyros = np.where(np.isfinite(densities), densities, np.nan)
        if not np.allclose(ours, numpyros, rtol=_PRECISION, atol=_PRECISION, equal_nan=True):
            raise InputError(
                f"ethostudy's log density for this model is {ours.tolist()} at three points, but NumPyro's is "
                f"{numpyros.tolist()}. It would fit a different model, so please report this"
            )


def _refuse_counting_from_one(target: Target, data: Data) -> None:
    """JAX takes an index past the end for the last, so groups numbered as in R would be merged without a word."""
    lasts = {
        name: int(np.max(values))
        for name, values in data.items()
        if np.asarray(values).dtype.kind in "iu" and np.size(values) > 1 and np.min(values) >= 1
    }
    if not lasts:
        return

    def sites(data: Data) -> Any:
        model = Unconstrained(replace(target, quantities=()), Case(data))
        return [site["value"] for site in model.trace(jnp.zeros(model.size)).values()]

    fault = jax.jit(checkify.checkify(sites, checkify.index_checks))(data)[0].get() or ""
    for name, last in lasts.items():
        if re.search(rf"index {last} is out of bounds for axis \d+ with size {last}\b", fault):
            raise InputError(
                f"the model takes element {last} of an array of {last}, and '{name}' runs up to {last} with no 0. "
                "Python counts from 0: subtract 1 from indices that count from 1"
            )


def _log_densities(target: Target, case: Case) -> jax.Array:
    """Ours and NumPyro's, each with the shapes that it finds for the sites, at the same points."""
    model, data = Density(target, case), case.data
    seeded = handlers.substitute(handlers.seed(target, 0), substitute_fn=init_to_feasible)
    sites = {name: site for name, site in handlers.trace(seeded).get_trace(**data).items() if is_unobserved(site)}
    discrete = {name: site["value"] for name, site in sites.items() if site["fn"].support.is_discrete}
    for name, site in sites.items():
        shape = jnp.shape(site["value"])
        shape = shape if name in discrete else biject_to(site["fn"].support).inverse_shape(shape)
        if name not in model.survey.unknowns or shape != model.survey.unknowns[name].shape:
            raise InputError(f"ethostudy misreads the shape of site '{name}', which is {shape}; please report this")
    states = [jnp.ravel(discrete[name]) - site.states[0] for name, site in model.survey.discrete.items() if site.states]

    def both(position: jax.Array) -> jax.Array:
        terms = (
            model.site_terms(position, jnp.concatenate(states).astype(int)).values()
            if states
            else model.terms(position)
        )
        given = handlers.substitute(handlers.seed(target, 0, ["control_flow"]), discrete)
        energy = potential_energy(given, (), data, model.by_site(position))
        return jnp.array([total(terms), -energy])

    offsets = np.array([irregular(model.size, number) for number in range(_POINTS_COMPARED)])
    return jax.vmap(both, out_axes=1)(model.start() + offsets * jnp.abs(model.typical() - model.start()))


class CheckedSites(handlers.Messenger):
    """Raises inside the model, so that the error points at the user's line."""

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["is_observed"]:
            _check_shapes(site["name"], np.shape(site["value"]), site["fn"].shape())


def _check_shapes(name: str, observed: tuple[int, ...], expected: tuple[int, ...]) -> None:
    try:
        # A column against a row broadcasts to a square, in which every value is counted many times.
        is_sound = np.broadcast_shapes(observed, expected) in (observed, expected)
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError(f"site '{name}' observes data of shape {observed}, but its distribution has shape {expected}")


def require_observations(trace: Mapping[str, Any], unfilled: Iterable[str], entries: Iterable[str]) -> None:
    if not any(site["type"] == "sample" and site["is_observed"] for site in trace.values()):
        hint = "".join(f" Its argument '{name}' gets nothing." for name in unfilled)
        raise InputError(
            f"the model observes no data, so its fit would be the prior.{hint} Give a site obs=, from an argument "
            f"(before any *) that is named after an entry of the data: {', '.join(entries)}"
        )
