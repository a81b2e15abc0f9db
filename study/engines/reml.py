"""Restricted maximum likelihood, and which parameters it takes as fixed effects."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..definition import Data
from ..errors import InputError, require_known
from .base import Target
from .density import Density
from .lanes import over_lanes, rows_in, take
from .ml import MaximumLikelihood
from .structure import Integration
from .survey import Survey, location_and_scale
from .terms import unwrapped
from .unconstrained import Case, irregular

_ROUNDING = 1e-10  # in a mean such as shape / (shape / mean)


@dataclass(frozen=True)
class Reml(MaximumLikelihood):
    """The fixed effects are integrated out too, and get Satterthwaite's intervals."""

    name: ClassVar[str] = "reml"

    def vet(self, target: Target, data: Data, truths: Collection[str]) -> None:
        super().vet(target, data, truths)
        list(self._groups(target, take(dict(data), None)))

    def _integrations(
        self, whole: Integration, survey: Survey, cases: Case
    ) -> Iterator[tuple[np.ndarray, Integration]]:
        free, parameters = survey.free(whole.target), whole.target.without_priors
        if whole.target.fixed_effects is None:
            is_fixed = _found(whole, survey, cases)
        else:
            for name in whole.target.fixed_effects:
                require_known(name, parameters, "parameter in fixed_effects=")
                if free[name].is_bounded:
                    raise InputError(f"the fixed effect '{name}' is bounded. Give it an unbounded prior")
            is_fixed = np.tile([name in whole.target.fixed_effects for name in free], (rows_in(cases), 1))
        kinds, kind = np.unique(is_fixed, axis=0, return_inverse=True)
        for number, chosen in enumerate(kinds):
            fixed = tuple(name for name, is_chosen in zip(free, chosen.tolist(), strict=True) if is_chosen)
            if len(fixed) == len(parameters):  # with no variance to estimate, REML is ML
                fixed = ()
            latent = tuple(name for name in free if name in (*whole.latent, *fixed))
            yield np.flatnonzero(kind == number), replace(whole, latent=latent, fixed_effects=fixed)


def _found(whole: Integration, survey: Survey, cases: Case) -> np.ndarray:
    """(data set, site) the parameters that move a mean, but are in no scale and multiply no latent value."""
    free, in_scales = survey.free(whole.target), frozenset().union(*survey.scale_parents.values())
    starts = np.cumsum([0, *(site.size for site in free.values())])[:-1]
    roles = over_lanes(_roles, (whole.target, whole.latent), cases, most_in_call=16)
    acts_alone, moves_mean, is_hidden = (np.logical_or.reduceat(role, starts, axis=1) for role in roles)
    may_be = acts_alone & [name not in {*whole.latent, *in_scales} for name in free]
    is_doubtful = may_be & np.where([site.is_bounded for site in free.values()], moves_mean, is_hidden & ~moves_mean)
    if doubtful := [name for name, is_so in zip(free, is_doubtful.any(0), strict=True) if is_so]:
        raise InputError(
            f"reml cannot tell which of {doubtful} are fixed effects: each is bounded, or acts through a factor or "
            "a distribution with no mean. Name all the fixed effects in the Model's fixed_effects=[...], and give "
            "them unbounded priors"
        )
    return may_be & moves_mean


def _roles(target: Target, latent: tuple[str, ...], case: Case) -> tuple[jax.Array, ...]:
    """Which coordinates act while the latent values are 0, which move a mean, and which act where none shows."""
    model = Density(target, case)
    position = model.typical()
    hidden: set[str] = set()

    def log_sizes_of_means(position: jax.Array) -> jax.Array:
        total = jnp.zeros(())
        for name, site in model.trace(position, jnp.ones(model.discrete_size, int)).items():
            if name in model.survey.parents and name not in target.without_priors:
                if (mean := _mean(site["fn"])) is None:
                    hidden.update(model.survey.parents[name])
                else:
                    total += jnp.arcsinh(jnp.nan_to_num(jnp.ravel(mean))) @ irregular(jnp.size(mean))
        return total

    moves_mean = ~(jnp.abs(jax.grad(log_sizes_of_means)(position)) < _ROUNDING)
    acts_alone = jax.grad(model.potential)(position * ~model.coordinates(latent)) != 0
    return acts_alone, moves_mean, jnp.asarray(model.coordinates(hidden))


def _mean(distribution: Any) -> Any:
    """Or the location, or the logits of categories. None if there is no such thing."""
    base, location = unwrapped(distribution), location_and_scale(distribution)[0]
    if location is not None:
        return location
    if isinstance(base, dist.CategoricalLogits | dist.CategoricalProbs):
        return base.probs
    with suppress(NotImplementedError):
        return base.mean
    return None
