"""Coordinates for a hierarchy that are free of its funnel, however the model was written.

A value whose scale depends on other sites becomes its conditional mean plus its conditional SD times a raw
coordinate, as if the data were one normal observation of it. That is the non-centred form where the scale is small
and the centred one where it is large. The change of variables is exact, so a poor guide costs only speed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .survey import Survey, location_and_scale
from .terms import unwrapped
from .tracing import Message, at_step, step_of
from .unconstrained import Unconstrained

_RECORD = " recentred "
_MOST_UNSHRINKING = 3.0


class Guide(NamedTuple):
    """The stand-in observation of each coordinate, and its precision; NaN to leave the coordinate as it is."""

    observation: Any
    precision: Any

    @classmethod
    def of(cls, positions: np.ndarray, prior_means: np.ndarray, prior_variances: np.ndarray) -> "Guide":
        """From rough draws (data set, draw, coordinate), and each coordinate's average prior over them."""
        with np.errstate(all="ignore"):
            precision = np.nan_to_num(np.maximum(1 / positions.var(1) - 1 / prior_variances, 0), posinf=0)
            unshrinking = np.fmin(1 + 1 / (precision * prior_variances), _MOST_UNSHRINKING)
        return cls(prior_means + (positions.mean(1) - prior_means) * unshrinking, precision)


class Written(NamedTuple):
    """A position in the model's own coordinates."""

    position: jax.Array
    log_volume: jax.Array
    prior_mean: jax.Array
    prior_variance: jax.Array
    """Of each coordinate given those before it; 0 unless it is recentred."""


def hierarchical_sites(survey: Survey) -> tuple[str, ...]:
    return tuple(name for name in survey.continuous if survey.scale_parents[name])


def as_written(model: Unconstrained, raw: jax.Array, guide: Guide) -> Written:
    names, guides = hierarchical_sites(model.survey), Guide(*map(model.by_site, guide))

    def adjust(site: Message, piece: jax.Array) -> jax.Array:
        if (name := site["name"]) not in names:
            return piece
        own = at_step(site, Guide(guides.observation[name], guides.precision[name]))
        location, scale = location_and_scale(site["fn"])
        if type(unwrapped(site["fn"])) is dist.MultivariateNormal:
            written = _in_sequence(piece, location, scale, own)
        else:
            written = _shifted(piece, location, scale, own)[0]
        step = 0 if step_of(site) is None else step_of(site)
        # A site is the only way out of a scan.
        numpyro.deterministic(_RECORD + name, jnp.stack(jnp.broadcast_arrays(*written, step), axis=-1))
        return written.position

    trace = model.trace(raw, adjust=adjust)
    records = {name.rpartition(_RECORD)[2]: site["value"] for name, site in trace.items() if _RECORD in name}
    parts = []
    for name, piece in model.by_site(raw).items():
        record = records.get(name, jnp.stack([piece, *[jnp.zeros_like(piece)] * len(Written._fields)], axis=-1))
        is_reversed = record.ravel()[-1] < record.ravel()[len(Written._fields)]
        parts.append(jnp.where(is_reversed, record[::-1], record).reshape(piece.size, -1)[:, :-1])
    written = Written(*jnp.concatenate(parts).T)
    return written._replace(log_volume=written.log_volume.sum())


def _shifted(raw: jax.Array, location: Any, scale: Any, guide: Guide) -> tuple[Written, jax.Array]:
    """Elementwise. Also gives the distance from the location in units of the scale."""
    is_kept = jnp.isnan(guide.precision)
    observation, precision = (jnp.where(is_kept, 0, each) for each in guide)
    narrowing = jax.lax.rsqrt(1 + precision * scale**2)
    standard = narrowing * (narrowing * scale * precision * (observation - location) + raw)
    value = jnp.where(is_kept, raw, location + scale * standard)
    written = Written(value, jnp.where(is_kept, 0, jnp.log(scale * narrowing)), location + 0 * raw, scale**2 + 0 * raw)
    return written, jnp.where(is_kept, (raw - location) / scale, standard)


def _in_sequence(raw: jax.Array, location: jax.Array, root: jax.Array, guide: Guide) -> Written:
    """A multivariate normal, each component given those before it."""

    def component(location: jax.Array, index: jax.Array) -> tuple[jax.Array, Written]:
        own = Guide(*(each[..., index] for each in guide))
        written, standard = _shifted(raw[..., index], location[..., index], root[..., index, index], own)
        return location + root[..., index] * standard[..., None], written

    size = raw.shape[-1]
    _, written = jax.lax.scan(component, location + jnp.zeros_like(raw), jnp.arange(size), unroll=size <= 4)
    return Written(*(jnp.moveaxis(each, 0, -1) for each in written))
