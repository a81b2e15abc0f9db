"""What a model's code shows without any numbers: its unobserved sites, and what depends on what."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints

from ..definition import Data
from ..errors import InputError, require_known
from .base import Target
from .lanes import shapes_of
from .terms import unwrapped
from .tracing import Message, at_step, dependencies, is_unobserved, trace_with

MOST_STATES = 10_000
_MOST_TO_WHITEN = 8
_LOCATION_SCALE = (dist.Normal, dist.LogNormal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)


@dataclass(frozen=True)
class Unknown:
    """An unobserved sample site, or a `param`."""

    shape: tuple[int, ...]
    """Of its unconstrained values, with the steps of a `scan` first."""
    states: range | None = None
    """The values of a discrete site."""
    is_param: bool = False
    is_bounded: bool = False
    is_one_object: bool = False
    """A single number, simplex, ordered vector or matrix of correlations, as opposed to an array of them."""
    is_masked: bool = False
    is_location_scale: bool = False
    can_be_whitened: bool = False
    in_control_flow: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Survey:
    unknowns: dict[str, Unknown]
    reported: dict[str, tuple[int, ...]]
    """The shape of each quantity."""
    values: dict[str, frozenset[str]]
    """For each site, the unknowns that its value depends on."""
    parents: dict[str, frozenset[str]]
    """For each sample site, the unknowns that its distribution depends on; likewise its support and its scale."""
    support_parents: dict[str, frozenset[str]]
    scale_parents: dict[str, frozenset[str]]

    @property
    def discrete(self) -> dict[str, Unknown]:
        return {name: site for name, site in self.unknowns.items() if site.states}

    @property
    def continuous(self) -> dict[str, Unknown]:
        """The sample sites among the rest."""
        return {name: site for name, site in self.unknowns.items() if not site.states and not site.is_param}

    def free(self, target: Target) -> dict[str, Unknown]:
        """The sites that have coordinates. A `param` keeps its value, as in NumPyro's MCMC, except in a likelihood."""
        return {
            name: site for name, site in self.unknowns.items() if name in (*self.continuous, *target.without_priors)
        }

    def varies_with(self, names: Collection[str]) -> np.ndarray:
        """Which elements of the quantities, end to end, are computed from any of these sites."""
        varies = [not self.values[name].isdisjoint(names) for name in self.reported]
        return np.repeat(varies, [math.prod(shape) for shape in self.reported.values()])

    def site_sizes(self) -> np.ndarray:
        """For each of those elements, how many its site has."""
        sizes = [math.prod(shape) for shape in self.reported.values()]
        return np.repeat(sizes, sizes)


def survey_of(target: Target, data: Data) -> Survey:
    """Refuses, by the site's name, what no engine can fit. It traces the model once for each shape of data."""
    return _survey(Target(target.model, target.priors, target.quantities), *shapes_of(data))


def coordinates_of(names: Collection[str], sites: Mapping[str, Unknown]) -> np.ndarray:
    """A mask of the named sites' coordinates, among those of all these sites."""
    return np.repeat([name in names for name in sites], [site.size for site in sites.values()])


def constraint_of(site: Message) -> Any:
    return site["kwargs"].get("constraint", constraints.real) if site["type"] == "param" else site["fn"].support


def is_real(support: Any) -> bool:
    return (
        is_real(support.base_constraint)
        if isinstance(support, constraints.independent)
        else support is constraints.real
    )


def location_and_scale(distribution: Any) -> tuple[Any, Any]:
    """Of the unconstrained value, or None and None. A multivariate normal's scale is its Cholesky factor."""
    base = unwrapped(distribution)
    if type(base) is dist.MultivariateNormal:
        return base.loc, base.scale_tril
    return (base.loc, base.scale) if type(base) in _LOCATION_SCALE else (None, None)


@lru_cache(maxsize=256)
def _survey(target: Target, structure: Any, shapes: tuple[Any, ...]) -> Survey:
    unknowns: dict[str, Unknown] = {}
    reported: dict[str, tuple[int, ...]] = {}

    def feasible_values(data: Data) -> dict[str, Any]:
        axes: dict[str, int] = {}

        def feasible(site: Message) -> Any:
            if not is_unobserved(site):
                return _refuse_unfittable(site)
            unknowns[site["name"]], value = _described(site)
            axes[site["name"]] = jnp.ndim(value) + ("_scan_current_index" in site["infer"])
            return value

        trace = trace_with(target, data, feasible)
        for name, site in trace.items():
            if site["type"] == "param":
                unknowns[name] = _described_param(site)
            elif name in unknowns and site.get("_control_flow_done"):
                if jnp.ndim(site["value"]) != axes[name]:
                    raise InputError(f"site '{name}' is in a scan or cond inside a scan, which NumPyro cannot sample")
                steps = jnp.shape(site["value"])[: "_scan_current_index" in site["infer"]]
                shape, is_one = steps + unknowns[name].shape, unknowns[name].is_one_object and not steps
                unknowns[name] = replace(unknowns[name], shape=shape, is_one_object=is_one, in_control_flow=True)
        for name in target.reported(trace):
            require_known(name, trace, "site to report")
            if target.quantities or not (name in unknowns and unknowns[name].states):
                reported[name] = jnp.shape(trace[name]["value"])
        return {name: trace[name]["value"] for name in unknowns}

    def parts(values: dict[str, Any], data: Data) -> dict[tuple[str, str], Any]:
        def given(site: Message) -> Any:
            return at_step(site, values[site["name"]]) if is_unobserved(site) or site["type"] == "param" else None

        found: dict[tuple[str, str], Any] = {}
        for name, site in trace_with(target, data, given).items():
            found["values", name] = site["value"]
            if site["type"] == "sample":
                found["parents", name] = jax.tree.leaves(site["fn"]), site["scale"]
                found["scale_parents", name] = location_and_scale(site["fn"])[1]
            if is_unobserved(site):
                found["support_parents", name] = jax.tree.leaves(site["fn"].support)
        return found

    data = jax.tree.unflatten(structure, shapes)
    found = dependencies(parts, jax.eval_shape(feasible_values, data), data)
    kinds = ("values", "parents", "support_parents", "scale_parents")
    by_kind = {kind: {name: used for (of, name), used in found.items() if of == kind} for kind in kinds}
    return Survey(unknowns, reported, **by_kind)


def _refuse_unfittable(site: Message) -> None:
    if site["type"] == "mutable":
        raise InputError(f"site '{site['name']}' is a numpyro.mutable, which only variational inference updates")
    if site["type"] == "plate" and site["value"] is None:
        raise InputError(f"plate '{site['name']}' takes a subsample. A fit uses all the data: remove subsample_size")


def _described(site: Message) -> tuple[Unknown, jax.Array]:
    """One step's part of a sample site, and a value that it can take."""
    prior, base = site["fn"], unwrapped(site["fn"])
    shape = prior.shape(site["kwargs"]["sample_shape"])
    if prior.support.is_discrete:
        states = _states(site["name"], base.support)
        return Unknown(shape, states), jnp.full(shape, states.start)
    try:
        transform = biject_to(prior.support)
    except NotImplementedError:
        raise InputError(f"site '{site['name']}' has a support that NumPyro cannot sample: {prior.support}") from None
    is_masked = any(jnp.result_type(leaf) == jnp.bool for leaf in jax.tree.leaves(prior))
    is_small_normal = type(base) is dist.MultivariateNormal and base.event_shape[0] <= _MOST_TO_WHITEN
    described = Unknown(
        transform.inverse_shape(shape),
        is_bounded=not is_real(prior.support),
        is_one_object=math.prod(shape if is_real(prior.support) else shape[: len(shape) - base.event_dim]) == 1,
        is_masked=is_masked,
        can_be_whitened=is_small_normal and not is_masked and site["scale"] is None,
        is_location_scale=type(base) in _LOCATION_SCALE,
    )
    return described, transform(jnp.zeros(described.shape))


def _described_param(site: Message) -> Unknown:
    if site.get("_control_flow_done"):
        raise InputError(f"'{site['name']}' is a numpyro.param inside scan or cond. Declare it before them")
    if not isinstance(site["value"], jax.Array | np.ndarray | float | int):
        raise InputError(f"the numpyro.param '{site['name']}' is not one array")
    constraint = constraint_of(site)
    shape = biject_to(constraint).inverse_shape(jnp.shape(site["value"]))
    return Unknown(shape, is_param=True, is_bounded=not is_real(constraint))


def _states(name: str, support: Any) -> range:
    if support is constraints.boolean:
        return range(2)
    ends: Any = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
    if support.event_dim or any(end is None or isinstance(end, jax.core.Tracer) for end in ends):
        raise InputError(
            f"site '{name}' is discrete and unobserved, but has no fixed list of values to sum over. Sample it from "
            "DiscreteUniform(0, most) with a plain number for most, and add its own log probability by numpyro.factor"
        )
    states = range(int(np.min(ends[0])), int(np.max(ends[1])) + 1)
    if len(states) > MOST_STATES:
        raise InputError(f"site '{name}' has {len(states):,} values to sum over; the limit is {MOST_STATES:,}")
    return states
