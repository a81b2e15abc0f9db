"""Choose how to reach a posterior: what to integrate out for importance sampling, or to go straight to NUTS."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from ..definition import Data
from .base import Target
from .lanes import take
from .structure import Integration, cases_of, latent_sites, patterns_of, with_blocks
from .survey import Survey, survey_of
from .unconstrained import Case, Sites, Unconstrained

MOST_PARAMETERS = 25
MOST_LINKED = 150


def routes(target: Target, data: Data) -> Iterator[tuple[np.ndarray, tuple[Integration | None, Case]]]:
    """Groups of data sets, each with what is integrated out for importance sampling, or None for NUTS."""
    blank = jax.tree.map(np.zeros_like, take(dict(data), 0))  # no data set may decide for its neighbours
    survey = survey_of(target, blank)
    latent = _worth_integrating(target, survey, blank)
    for rows, cases in cases_of(target, data):
        if latent is None:
            yield rows, (None, cases)
            continue
        for alike, integration, placed in patterns_of(Integration.of(target, survey, latent), cases):
            if integration.pattern and integration.pattern.cost > MOST_LINKED:
                yield rows[alike], (None, take(cases, alike))
            elif integration.is_gaussian:
                yield rows[alike], (integration, placed)
            else:
                yield from ((rows[alike][some], (integration, each)) for some, each in with_blocks(integration, placed))


def _worth_integrating(target: Target, survey: Survey, data: Data) -> tuple[str, ...] | None:
    """None if too many parameters would be left. The draws are reweighted, so the choice affects only speed."""
    sites, latent = survey.continuous, set(latent_sites(target, survey))
    if target.integrate is None:
        arrays = [name for name, site in sites.items() if not site.is_one_object and not site.is_bounded]
        if set(arrays) - latent and any(site.is_bounded for site in sites.values()):
            is_standard = _is_standard(target, data)  # as effects are that an SD multiplies
            latent.update(name for name in arrays if is_standard[name])
        for name in sorted(arrays, key=lambda name: -sites[name].size):
            if sum(site.size for each, site in sites.items() if each not in latent) > MOST_PARAMETERS:
                latent.add(name)
    if latent == set(sites):
        latent = set()
    left = sum(site.size for name, site in sites.items() if name not in latent)
    return tuple(name for name in sites if name in latent) if 0 < left <= MOST_PARAMETERS else None


@jax.jit(static_argnums=0)
def _is_standard(target: Target, data: Data) -> Sites:
    """Whether each site's prior has location 0 and scale 1."""
    model = Unconstrained(target, Case(data))
    centre, spread = model.prior_range()
    return jax.tree.map(jnp.all, model.by_site((centre == 0) & (spread == 1)))
