"""A NumPyro model and one data set, seen as functions of one unconstrained vector. Discrete sites are summed out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import biject_to
from numpyro.distributions.util import sum_rightmost

from ..definition import Data
from .base import Target
from .colouring import Colouring
from .forest import Forest, Tables
from .lanes import in_turn, lanes_for, numbers_in
from .splitmix import fast_key
from .survey import Unknown, constraint_of, coordinates_of, is_real, location_and_scale, survey_of
from .terms import log_terms
from .tracing import Message, at_step, is_unobserved, trace_with
from .views import Index, View

Sites = dict[str, jax.Array]

_MOST_NUMBERS_A_SITE = 2**24
_NUMBERS_PER_PASS = 2**13
_JACOBIAN = " Jacobian of "
_USUAL_SPREAD = 2.0


class Case(NamedTuple):
    """A data set, and what has been found of the model's structure in it."""

    data: Data
    views: Mapping[str, View] | None = None
    """Of the entries that are regular indices."""
    forest: Forest | None = None
    places: Mapping[str, Index] | None = None
    """For each latent site, where its values stand in their pattern."""
    colouring: Colouring | None = None
    blocks: list[Index] | None = None
    """For each term, the independent block of latent values that it involves, if the terms divide so."""


def irregular(size: int, series: int = 0) -> np.ndarray:
    """Fixed numbers of either sign, from 0.5 to 1.5 in size, that share no symmetry with a model."""
    uniform = np.random.default_rng(series).uniform(-1, 1, size)
    return uniform + np.sign(uniform) / 2


class Unconstrained:
    """Build it inside the compiled function, where the data are traced."""

    def __init__(self, target: Target, case: Case) -> None:
        self.target, self.case = target, case
        self.survey = survey_of(target, case.data)
        self.free = self.survey.free(target)
        self.size = sum(site.size for site in self.free.values())

    def coordinates(self, names: Collection[str]) -> np.ndarray:
        """A mask of these sites' coordinates."""
        return coordinates_of(names, self.free)

    def by_site(self, position: Any) -> Sites:
        """A position may be given so already. Derivatives in some sites then skip the work on the others."""
        return dict(position) if isinstance(position, dict) else split(position, self.free)

    def trace(
        self, position: jax.Array, states: Any = None, adjust: Callable[[Message, Any], Any] | None = None
    ) -> dict[str, Message]:
        """`states` number the discrete values from 0. `adjust` may change each site's unconstrained values."""
        pieces, discrete = self.by_site(position), self.survey.discrete
        chosen = split(jnp.zeros(self.discrete_size, int) if states is None else states, discrete)

        def choose(site: Message) -> Any:
            name = site["name"]
            if is_unobserved(site) and (values := discrete.get(name) and discrete[name].states):
                return jnp.minimum(values.start + at_step(site, chosen[name]), values[-1])
            if name not in pieces or not (is_unobserved(site) or site["type"] == "param"):
                return None
            piece, support = at_step(site, pieces[name]), constraint_of(site)
            piece = adjust(site, piece) if adjust else piece
            if name in self.target.whitened:
                location, root = location_and_scale(site["fn"])
                return location + sum(root[..., axis] * piece[..., axis, None] for axis in range(piece.shape[-1]))
            if is_real(support):
                return piece
            transform = biject_to(support)
            value = transform(piece)
            if name not in self.target.without_priors:
                # As a factor, so that the model's own masks and scales apply to it, as they do in NumPyro.
                volume = transform.log_abs_det_jacobian(piece, value)
                event_axes = jnp.ndim(volume) - jnp.ndim(value) + site["fn"].event_dim
                numpyro.factor(_JACOBIAN + name, sum_rightmost(volume, event_axes))
            return value

        return trace_with(self.target, self.case.data, choose)

    @property
    def discrete_size(self) -> int:
        return sum(site.size for site in self.survey.discrete.values())

    def site_terms(self, position: jax.Array, states: Any = None) -> Sites:
        """The terms of the log density of the position and the states together."""
        trace = self.trace(position, states).items()
        apart, pieces = {*self.target.without_priors, *self.target.whitened}, self.by_site(position)
        terms = {
            name: log_terms(site).ravel()
            for name, site in trace
            if site["type"] == "sample" and (name not in apart or site["infer"].get("in_likelihood"))
        }
        return terms | {name: -(pieces[name].ravel() ** 2) / 2 for name in self.target.whitened}

    def discrete_terms(self, position: Any, states: jax.Array) -> list[jax.Array]:
        return [each for name, each in self.site_terms(position, states).items() if self._involves_states(name)]

    def _involves_states(self, name: str) -> bool:
        name = name.rpartition(_JACOBIAN)[2]
        return not self.survey.discrete.keys().isdisjoint(self.survey.parents[name] | self.survey.values[name])

    def _tables(self, position: jax.Array) -> Tables:
        assert self.case.forest is not None
        most = max(len(site.states or ()) for site in self.survey.discrete.values())
        return Tables.of(lambda states: self.discrete_terms(position, states), self.case.forest, most)

    def summed_terms(self, position: Any) -> list[jax.Array]:
        """The terms of the log density of the position alone."""
        terms = [each for name, each in self.site_terms(position).items() if not self._involves_states(name)]
        return [*terms, self._tables(position).terms()] if self.survey.discrete else terms

    def start(self, otherwise: jax.Array | None = None) -> jax.Array:
        """A position with each site at its own `infer={"start": value}`, and the rest at `otherwise` or zero."""
        position = jnp.zeros(self.size) if otherwise is None else otherwise
        pieces = self.by_site(position)

        def adjust(site: Message, piece: jax.Array) -> jax.Array:
            is_param = site["type"] == "param"
            value = site["fn"](*site["args"]) if is_param else site["infer"].get("start")
            if value is None or self.free[site["name"]].in_control_flow:
                return piece
            transform = biject_to(constraint_of(site))
            value = jnp.broadcast_to(jnp.asarray(value, float), transform.forward_shape(piece.shape))
            pieces[site["name"]] = transform.inv(value)
            return pieces[site["name"]]

        self.trace(position, adjust=adjust)
        return joined(pieces.values())

    def prior_range(self) -> tuple[jax.Array, jax.Array]:
        """A centre and a spread for each coordinate, from its prior where that shows them."""
        start = self.start()
        centres, spreads = self.by_site(start), self.by_site(jnp.full(self.size, _USUAL_SPREAD))
        for name, site in self.trace(start).items():
            if name in self.free and self.free[name].is_location_scale:
                given = location_and_scale(site["fn"])
                centres[name], spreads[name] = (jnp.broadcast_to(each, self.free[name].shape) for each in given)
        return joined(centres.values()), joined(spreads.values())

    def typical(self) -> jax.Array:
        """A position with no zeros or symmetries, yet near enough to the start that nothing overflows."""
        start, offset = self.start(), irregular(self.size)

        def shrink(state: tuple[Any, ...]) -> tuple[Any, ...]:
            reach, limit, _ = state
            terms = self.site_terms(start + reach * offset).values()
            size = total(jnp.where(jnp.isfinite(each), jnp.abs(each), 1e3) for each in terms)
            if_first = 0.3, 2 * size + self.size, False
            otherwise = jnp.where(size > limit, reach / 4, reach), limit, ~(size > limit) | (reach < 1e-9)
            return jax.tree.map(lambda one, other: jnp.where(reach == 0, one, other), if_first, otherwise)

        return start + offset * jax.lax.while_loop(lambda state: ~state[2], shrink, (0.0, 0.0, False))[0]

    def sites(self, position: Any, key: jax.Array | None = None) -> Sites:
        """Every unobserved and deterministic site. With a key, discrete ones are drawn given the position."""
        states = self._tables(position).draw(key) if self.survey.discrete and key is not None else None
        trace = self.trace(position, states).items()
        kept = {*self.survey.unknowns, *self.survey.reported}
        return {name: site["value"] for name, site in trace if name in kept or site["type"] == "deterministic"}

    def quantities(self, position: Any, key: jax.Array | None = None) -> Sites:
        """The sites to report."""
        sites = self.sites(position, key)
        return {name: jnp.asarray(sites[name], float) for name in self.survey.reported}

    def at_each(self, function: Callable[..., Any], *arrays: jax.Array, first: Any = None) -> Any:
        """A function at each row of the arrays, or the `first` few, in passes whose temporaries stay small."""
        count, size = len(arrays[0]), numbers_in(self.case)
        width = max(lanes_for(size, 4), lanes_for(size, 64, numbers=_NUMBERS_PER_PASS))
        rows = np.resize(np.arange(count), (-(-count // width), width))
        passes = len(rows) if first is None else -(-first // width)
        values = in_turn(lambda parts: jax.vmap(function)(*parts), [array[rows] for array in arrays], passes)
        return jax.tree.map(lambda value: value.reshape(rows.size, *value.shape[2:])[:count], values)


def split(vector: Any, sites: Mapping[str, Unknown]) -> Sites:
    ends = np.cumsum([site.size for site in sites.values()])
    return {
        name: vector[end - site.size : end].reshape(site.shape)
        for (name, site), end in zip(sites.items(), ends, strict=True)
    }


def joined(pieces: Iterable[jax.Array]) -> jax.Array:
    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, pieces)])


def total(terms: Iterable[jax.Array]) -> jax.Array:
    return sum((each.sum() for each in terms), jnp.zeros(()))


def reported_sites(target: Target, positions: jax.Array, bits: jax.Array, case: Case) -> Sites:
    """The quantities at each of many positions."""
    model = Unconstrained(target, case)
    return model.at_each(model.quantities, positions, jax.random.split(fast_key(bits), len(positions)))


def every_site(target: Target, positions: jax.Array, bits: jax.Array, case: Case) -> Sites:
    """Every unobserved and deterministic site at each of many positions."""
    model = Unconstrained(target, case)
    return model.at_each(model.sites, positions, jax.random.split(fast_key(bits), len(positions)))


def modest_sites(target: Target, positions: jax.Array, bits: jax.Array, case: Case) -> Sites:
    """The quantities, and every other site that is not huge."""
    sites, reported = every_site(target, positions, bits, case).items(), survey_of(target, case.data).reported
    return {name: site for name, site in sites if name in reported or site.size <= _MOST_NUMBERS_A_SITE}
