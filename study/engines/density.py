"""A model's log density in the form that searches and samplers evaluate, with discrete sites summed out."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

from . import convexity
from .base import Target
from .lanes import shapes_of
from .staged import Staged
from .survey import survey_of
from .unconstrained import Case, Sites, Unconstrained, total


class Density(Unconstrained):
    """Build it inside the compiled function and outside its loops. A `leaky` one is for finding its structure."""

    def __init__(self, target: Target, case: Case, *, leaky: bool = False) -> None:
        super().__init__(target, case)
        self._terms = _graph_of(target, case).given((case.data, case.forest), leaky=leaky)
        self.idle = self._idle_coordinates()
        # Under jit it is traced once, however often it is called or differentiated.
        self.potential = jax.jit(self._potential)

    def terms(self, position: Any) -> list[jax.Array]:
        """Flat arrays, whose sum is the log density up to a constant."""
        return self._terms(self.by_site(position))

    def _potential(self, position: Any) -> jax.Array:
        """Minus the log density, up to a constant."""
        potential = -total(self.terms(position))
        if self.idle is None:
            return potential
        pieces, idle = self.by_site(position), self.by_site(self.idle)
        return potential + total(jnp.where(idle[name], pieces[name] ** 2 / 2, 0) for name in self.free)

    def _idle_coordinates(self) -> jax.Array | None:
        """The coordinates of padding, which are masked out and touch nothing. They get a normal density."""
        masked = [name for name, site in self.free.items() if site.is_masked and name not in self.target.without_priors]
        if not masked:
            return None
        return self.coordinates(masked) & (jax.grad(lambda at: total(self.terms(at)))(self.typical()) == 0)


def is_gaussian(target: Target, case: Case, sites: Collection[str]) -> bool:
    """Whether these sites are sure to be jointly normal given the others, so that Laplace's approximation is exact."""
    graph = _graph_of(target, case)
    return convexity.is_quadratic(graph, [graph.varying[name] for name in sites])


def has_one_mode(target: Target, case: Case) -> bool:
    """Whether that is sure, as it is for a logistic or Poisson regression."""
    return convexity.is_concave(_graph_of(target, case))


def _graph_of(target: Target, case: Case) -> Staged:
    return _graph(target, *shapes_of(Case(case.data, case.views, case.forest)))


@lru_cache(maxsize=64)
def _graph(target: Target, structure: Any, shapes: tuple[Any, ...]) -> Staged:
    case = structure.unflatten(shapes)

    def terms(pieces: Sites, fixed: tuple[Any, Any]) -> list[jax.Array]:
        return Unconstrained(target, Case(fixed[0], forest=fixed[1])).summed_terms(pieces)

    free = survey_of(target, case.data).free(target)
    pieces = {name: jax.ShapeDtypeStruct(site.shape, jnp.result_type(float)) for name, site in free.items()}
    views, entries = case.views or {}, [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(case.data)]
    known = {
        leaf: views[name].indices().reshape(shapes[leaf].shape) for leaf, name in enumerate(entries) if name in views
    }
    return Staged(terms, pieces, (case.data, case.forest), known)
