"""Which sites are latent, and which data sets share a structure and so their compiled code."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ..definition import Data
from ..errors import InputError, require_known
from .banded import Pattern
from .base import Target
from .find_forest import find_forest
from .find_pattern import blocks_of_terms, cheapest_pattern, is_banded
from .lanes import over_lanes, put, rows_in, take
from .survey import Survey, survey_of
from .unconstrained import Case


@dataclass(frozen=True)
class Integration:
    """A model, and which of its continuous sites are integrated out and how. Static under `jit`."""

    target: Target
    latent: tuple[str, ...] = ()
    fixed_effects: tuple[str, ...] = ()
    """Those of the latent sites that are parameters, as in REML."""
    points: int = 1
    pattern: Pattern | None = None

    @classmethod
    def of(cls, target: Target, survey: Survey, latent: tuple[str, ...], points: int = 1) -> "Integration":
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
    """Rows of a group of data sets whose discrete values stand in forests of one shape, and those cases."""
    data = take(dict(data), slice(None))
    rows = np.arange(rows_in(data))
    if not survey_of(target, take(data, 0)).discrete:
        yield rows, Case(data)
        return
    forests = [find_forest(target, take(data, row)) for row in rows]
    by_shape = defaultdict(list)
    for row, forest in enumerate(forests):
        by_shape[forest.parent.shape].append(row)
    for alike in by_shape.values():
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *(forests[row] for row in alike))
        yield rows[alike], Case(take(data, alike), stacked)


def patterns_of(integration: Integration, cases: Case) -> Iterator[tuple[np.ndarray, Integration]]:
    """Rows of the cases whose latent values have one pattern. A case's pattern never depends on its neighbours."""
    left = np.arange(rows_in(cases))
    if not integration.latent:
        yield left, integration
        return
    unknowns = survey_of(integration.target, take(cases.data, 0)).unknowns
    shapes = {name: site.shape for name, site in unknowns.items() if name in integration.latent}
    while left.size:
        alike = left

        def holds(lane: np.ndarray, step: np.ndarray) -> bool:
            """For the first case. Those that answer otherwise wait for a search of their own."""
            nonlocal alike
            places = (np.broadcast_to(each, (len(alike), len(each))) for each in (lane, step))
            static = integration.target, integration.latent
            answers = over_lanes(is_banded, static, take(cases, alike), *places, most_in_call=16)
            alike = alike[answers == answers[0]]
            return bool(answers[0])

        pattern = cheapest_pattern(shapes, integration.fixed_effects, holds)
        yield alike, replace(integration, pattern=pattern)
        left = np.setdiff1d(left, alike)


def with_blocks(integration: Integration, cases: Case) -> Case:
    """The cases with the block of each term, if the latent values may fall into independent blocks."""
    pattern = integration.pattern
    if pattern is None or len(pattern.border):
        return cases
    static = integration.target, integration.latent, pattern
    return cases._replace(blocks=over_lanes(blocks_of_terms, static, cases, most_in_call=16))


def by_rows(groups: Iterator[tuple[np.ndarray, Any]], count: int, fit: Callable[[np.ndarray, Any], Any]) -> Any:
    """The trees of arrays that `fit` gives for each group of rows, as one tree in the rows' order."""
    whole = None
    for rows, group in groups:
        part = fit(rows, group)
        if len(rows) == count:
            return part
        if whole is None:
            whole = take(part, np.zeros(count, int))
        put(whole, rows, part)
    return whole
