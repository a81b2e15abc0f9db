"""Which sites are latent, and which data sets share a structure and so their compiled code."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ..definition import Data
from ..errors import InputError, require_known
from .banded import Pattern
from .base import Target
from .colouring import Colouring
from .density import is_gaussian
from .find_colouring import Links, cheapest_colouring
from .find_forest import find_forests
from .find_pattern import Placement, cheapest_layout, is_banded, labels_of_terms
from .lanes import over_lanes, put, rows_in, stacked, take
from .survey import Survey, Unknown, coordinates_of, survey_of
from .unconstrained import Case
from .views import View, with_views

_LEAST_ROWS_IN_A_VIEW = 12  # fewer could be regular by chance, and each view is compiled anew
_LEAST_BLOCKS_WITH_BORDER = 64  # fewer are quicker to weigh as a whole
_MOST_COLOURS, _MOST_COLOURS_IF_SPARSE = 8, 24
_ROWS_IN_A_CALL = 64


@dataclass(frozen=True)
class Integration:
    """A model, and which of its continuous sites are integrated out and how. Static under `jit`."""

    target: Target
    latent: tuple[str, ...] = ()
    fixed_effects: tuple[str, ...] = ()
    """Those of the latent sites that are parameters, as in REML."""
    points: int = 1
    pattern: Pattern | None = None
    is_gaussian: bool = False
    """Whether the latent values are sure to be normal given the parameters."""
    may_be_sparse: bool = False
    """Whether the pattern's lanes may be linked to each other, under a colouring that has a plan."""

    @classmethod
    def of(cls, target: Target, survey: Survey, latent: tuple[str, ...], points: int = 1) -> Integration:
        sites = survey.unknowns
        whitened = tuple(name for name in latent if sites[name].can_be_whitened and not sites[name].in_control_flow)
        return cls(replace(target, whitened=whitened), latent, points=points)


def latent_sites(target: Target, survey: Survey) -> tuple[str, ...]:
    """The continuous sites that are named as latent, or whose distribution depends on other sites."""
    for name in target.integrate or ():
        require_known(name, [*survey.continuous, *survey.discrete], "site in integrate=")
    if target.integrate == ():
        return ()
    named = target.integrate or ()
    return tuple(name for name in survey.continuous if name in named or _is_hierarchical(name, survey))


def _is_hierarchical(name: str, survey: Survey) -> bool:
    is_limited_parameter = survey.support_parents[name] and survey.unknowns[name].is_one_object
    return bool(survey.parents[name]) and not is_limited_parameter


def require_clear_roles(target: Target, survey: Survey, truths: Collection[str]) -> None:
    """Ask about a site that may as well be a parameter as a random effect, since the likelihood depends on which."""
    if target.integrate is not None:
        return
    latent = latent_sites(target, survey)
    for name, site in survey.continuous.items():
        is_wanted = name in truths or name in target.quantities
        if site.is_one_object and name in latent and is_wanted:
            doubt = "its prior depends on other sites, as a latent value's does, but it is reported like a parameter"
        elif not site.is_one_object and name not in latent and not is_wanted:
            doubt = "it is an array with a constant prior and no truth"
        else:
            continue
        others = [each for each in latent if each != name]
        as_parameter = "give it a constant prior" if name in latent and others else f"give its Model integrate={others}"
        raise InputError(
            f"cannot tell whether site '{name}' is a random effect: {doubt}. If it is one, give its Model "
            f"integrate={[*others, name]}, naming any others too. If it is a parameter, {as_parameter}"
        )


def cases_of(target: Target, data: Data) -> Iterator[tuple[np.ndarray, Case]]:
    """Rows of the data sets whose indices are regular alike and whose forests have one shape, and those cases."""
    data = take(dict(data), slice(None))
    indices = {
        jax.tree_util.keystr(path): values
        for path, values in jax.tree.leaves_with_path(data)
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values[0].size >= _LEAST_ROWS_IN_A_VIEW
    }
    groups: Any = with_views(indices) if indices else [(np.arange(rows_in(data)), {})]
    for rows, found in groups:
        views = {name: view for name, view in found.items() if isinstance(view, View) and any(view.strides)}
        cases = Case(data if len(rows) == rows_in(data) else take(data, rows), views)
        if not survey_of(target, take(data, 0)).discrete:
            yield rows, cases
            continue
        for alike, forests in find_forests(target, cases.data):
            yield rows[alike], take(cases, alike)._replace(forest=forests)


def patterns_of(integration: Integration, cases: Case) -> Iterator[tuple[np.ndarray, Integration, Case]]:
    """Rows of the cases whose latent values have one pattern, and those cases. None depends on its neighbours."""
    if not integration.latent:
        yield np.arange(rows_in(cases)), integration, cases
        return
    one = take(cases, 0)
    integration = replace(integration, is_gaussian=is_gaussian(integration.target, one, integration.latent))
    sites = {name: survey_of(integration.target, one.data).unknowns[name] for name in integration.latent}
    for alike, layout in _layouts(integration, sites, cases):
        for rows, pattern, places, colouring in _refined(integration, sites, take(cases, alike), layout):
            ends = np.cumsum([site.size for site in sites.values()])[:-1]
            for some, views in with_views(dict(zip(sites, np.split(places, ends, axis=1), strict=True))):
                placed = take(cases, alike[rows][some])._replace(places=views, colouring=take(colouring, some))
                yield alike[rows][some], replace(integration, pattern=pattern), placed


def _layouts(
    integration: Integration, sites: Mapping[str, Unknown], cases: Case
) -> Iterator[tuple[np.ndarray, Placement]]:
    left = np.arange(rows_in(cases))
    while left.size:
        alike = left

        def holds(lane: np.ndarray, step: np.ndarray) -> bool:
            """For the first case. Those that answer otherwise wait for a search of their own."""
            nonlocal alike
            places = (np.broadcast_to(each, (len(alike), len(each))) for each in (lane, step))
            static = integration.target, integration.latent
            answers = over_lanes(is_banded, static, take(cases, alike), *places, most_in_call=_ROWS_IN_A_CALL)
            alike = alike[answers == answers[0]]
            return bool(answers[0])

        layout = cheapest_layout({name: site.shape for name, site in sites.items()}, integration.fixed_effects, holds)
        yield alike, layout
        left = np.setdiff1d(left, alike)


def _refined(
    integration: Integration, sites: Mapping[str, Unknown], cases: Case, layout: Placement
) -> Iterator[tuple[np.ndarray, Pattern, np.ndarray, Colouring | None]]:
    """Rows, with their pattern, places and colouring. The last takes a border's place in the cost, where there is one.

    A long border may also turn out to be nested in the lanes' blocks, or sparse.
    """
    count, pattern = rows_in(cases), layout.pattern
    colours = layout.colours({name: site.shape for name, site in sites.items()}, integration.fixed_effects)
    number, is_coloured = colours.max() + 1, np.zeros(count, bool)
    most = _MOST_COLOURS_IF_SPARSE if integration.may_be_sparse else _MOST_COLOURS
    seeds = colours == np.arange(number)[:, None]
    if pattern.lanes and pattern.steps == 1 and number <= most and number * (number + 1) / 2 < pattern.cost:
        labels = np.where(seeds, np.arange(len(colours)), -1)
        found, is_mixed = zip(
            *(_labels_of_terms(integration, cases, len(colours), each) for each in labels), strict=True
        )
        members = [np.stack(each, axis=1, dtype=np.int32) for each in zip(*found, strict=True)]
        is_coloured = ~np.any(is_mixed, axis=0)
    if (rows := np.flatnonzero(~is_coloured)).size:
        yield rows, pattern, np.tile(layout.places, (len(rows), 1)), None
    is_fixed_effect = coordinates_of(integration.fixed_effects, sites)
    kinds: dict[Any, list[Any]] = defaultdict(list)
    for row in np.flatnonzero(is_coloured):
        links = Links(layout, seeds, is_fixed_effect, [each[row] for each in members])
        own, colouring = cheapest_colouring(links, integration.may_be_sparse)
        kinds[own.pattern, *map(np.shape, jax.tree.leaves(colouring))].append((row, own.places, colouring))
    for kind, alike in kinds.items():
        rows, places, colouring = stacked(alike)
        yield rows, kind[0], places, colouring


def _labels_of_terms(integration: Integration, cases: Case, count: int, labels: np.ndarray) -> Any:
    static, labels = (
        (integration.target, integration.latent, int(count)),
        np.broadcast_to(labels, (rows_in(cases), labels.shape[-1])),
    )
    return over_lanes(
        labels_of_terms, static, cases._replace(places=None, colouring=None), labels, most_in_call=_ROWS_IN_A_CALL
    )


def with_blocks(integration: Integration, cases: Case) -> Iterator[tuple[np.ndarray, Case]]:
    """Rows of the cases, and those with the block of each term where the lanes are independent given the border."""
    pattern, rows = integration.pattern, np.arange(rows_in(cases))
    if pattern is None or pattern.lanes < (_LEAST_BLOCKS_WITH_BORDER if pattern.border else 2):
        yield rows, cases
        return
    places = places_in(integration, cases)
    lanes = np.where(places < pattern.cells, places % pattern.lanes, -1)
    found, is_mixed = _labels_of_terms(integration, cases, pattern.lanes, lanes)
    if is_mixed.any():
        yield rows[is_mixed], take(cases, is_mixed)
    if (rows := rows[~is_mixed]).size:
        for some, blocks in with_views([np.maximum(each[rows], 0) for each in found]):
            yield rows[some], take(cases, rows[some])._replace(blocks=blocks)


def places_in(integration: Integration, cases: Case) -> np.ndarray:
    """(data set, latent value) where each stands in the pattern."""
    places = ((cases.places or {})[name] for name in integration.latent)
    each = [np.tile(own.indices(), (rows_in(cases), 1)) if isinstance(own, View) else own for own in places]
    return np.hstack([np.zeros((rows_in(cases), 0), int), *each])


def by_rows(groups: Iterator[tuple[np.ndarray, Any]], count: int, fit: Callable[[np.ndarray, Any], Any]) -> Any:
    """The trees of arrays that `fit` gives for each group of rows, as one tree in the rows' order."""
    whole = None
    for rows, group in groups:
        part = fit(rows, group)
        if len(rows) == count and (np.diff(rows) > 0).all():
            return part
        if whole is None:
            whole = take(part, np.zeros(count, int))
        put(whole, rows, part)
    return whole
