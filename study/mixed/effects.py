"""Fixed and random effects on the linear predictor.

With a guide, they are drawn from coarse to fine. Each is an affine function of a raw coordinate, with the mean and SD
that it would have, given the coarser ones, if the data were normal. That removes the funnels and ridges that slow a
sampler down. It is an exact change of variables: a poor guide costs speed, never accuracy.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

from .data import GroupData, Linear, MixedData
from .guide import ColumnGuide

_USUAL_SD = 0.4


class Effects(NamedTuple):
    coefficients: jax.Array
    """The intercept, and the slopes on the basis."""
    roots: list[jax.Array]
    """For each group, a triangular square root of the covariance of a level's effects."""
    by_level: list[jax.Array]
    """For each group, (column, level)."""
    linear: jax.Array
    """Each row's linear predictor, before any offset; one number if they are all alike."""


def along(linear: Linear, coefficients: jax.Array) -> jax.Array:
    """One number where there are no covariates, which spares the work on each row."""
    return coefficients[0] + linear.basis @ coefficients[1:] if len(coefficients) > 1 else coefficients[0]


def sample_effects(data: MixedData) -> Effects:
    form, guide = data.form, data.guide
    slope_sd = form.priors.slope_sd * form.family.link.breadth
    prior_sds = np.array([form.priors.intercept_sd] + [slope_sd] * data.fixed.basis.shape[1])
    if guide is None:
        mean = (data.response if data.trials is None else data.response / data.trials).mean()
        start = jnp.zeros(len(prior_sds)).at[0].set(form.family.link(mean))
        coefficients = numpyro.sample("coefficients", dist.Normal(0, prior_sds), infer={"start": start})
    roots = [_sample_root(data, number) for number in range(len(form.groups))]
    if guide is not None:
        variances = guide.variances + sum(
            (row**2).sum() * column.leverage
            for root, columns in zip(roots, guide.groups, strict=True)
            for row, column in zip(root, columns, strict=True)
        )
        standard = _sample_guided("raw_coefficients", prior_sds, 1 / variances, guide.coefficients / variances)
        coefficients = numpyro.deterministic("coefficients", prior_sds * standard)

    linear, by_level = along(data.fixed, coefficients), []
    rough: Any = None if guide is None else along(data.fixed, guide.coefficients)
    for number, group in enumerate(() if form.has_integrated_group else data.groups):
        if guide is None:
            shape = len(roots[number]), form.groups[number].levels
            standard = numpyro.sample(f"raw_effects_{number}", dist.Normal(0, 1).expand(shape))
            effects = sum(roots[number][:, column, None] * standard[column] for column in range(shape[0]))
        else:
            effects = _guided_effects(number, group, roots[number], guide.groups[number], linear - rough)
            rough += _in_rows(group, [column.effect for column in guide.groups[number]])
        by_level.append(numpyro.deterministic(f"effects_{number}", effects))
        linear += _in_rows(group, by_level[-1])
    return Effects(coefficients, roots, by_level, linear)


def _in_rows(group: GroupData, by_level: Any) -> Any:
    if group.columns is None:
        return jnp.asarray(by_level[0])[group.level]
    return sum(jnp.asarray(by_level[column])[group.level] * values for column, values in enumerate(group.columns))


def _sample_root(data: MixedData, number: int) -> jax.Array:
    """For a sampler an SD has a sign, which changes no covariance and lets a chain pass through zero."""
    form, group = data.form, data.form.groups[number]
    prior_sd = np.full(len(group.columns), form.priors.group_sd * form.family.link.breadth)
    if data.guide is None:
        sds = numpyro.sample(f"sds_{number}", dist.HalfNormal(prior_sd), infer={"start": _USUAL_SD})
    else:
        start = jnp.array([column.sd for column in data.guide.groups[number]])
        sds = numpyro.sample(f"sds_{number}", dist.Normal(0, prior_sd), infer={"start": start})
    correlations = [
        numpyro.sample(
            f"correlations_{number}_{place}",
            dist.LKJCholesky(len(block), form.priors.lkj_shape),
            infer={"start": np.eye(len(block))},
        )
        if len(block) > 1
        else np.ones((1, 1))
        for place, block in enumerate(group.blocks)
    ]
    return numpyro.deterministic(f"root_{number}", sds[:, None] * block_diag(*correlations))


def _guided_effects(
    number: int, group: GroupData, root: jax.Array, guides: tuple[ColumnGuide, ...], ahead: jax.Array
) -> jax.Array:
    """`ahead` is by how much the coarser effects exceed those of the rough fit, in each row."""
    standards: list[jax.Array] = []
    effects = []
    for column, guide in enumerate(guides):
        values = 1.0 if group.columns is None else group.columns[column]
        mean = sum(root[column, earlier] * standard for earlier, standard in enumerate(standards))
        explained = jax.ops.segment_sum(guide.weight * values * ahead, group.level, len(guide.score))
        score, sd = guide.score - explained - guide.information * mean, root[column, column]
        standards.append(_sample_guided(f"raw_effects_{number}_{column}", sd, guide.information, score))
        effects.append(mean + sd * standards[-1])
        ahead += (effects[-1] - guide.effect)[group.level] * values
    return jnp.stack(effects)


def _sample_guided(name: str, sd: Any, information: jax.Array, score: jax.Array) -> jax.Array:
    """Standard normal values, where the data have this information and score on `sd` times them."""
    narrowing = jnp.sqrt(1 + sd**2 * information)
    pull = sd * score / narrowing
    return (pull + numpyro.sample(name, dist.Normal(-pull, narrowing, validate_args=False))) / narrowing
