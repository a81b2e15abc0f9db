"""What a fit reports: its coefficients, and the parts of the variance on each scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .data import INTERCEPT, GroupData, Linear, MixedData
from .effects import Effects, along
from .families import Scatter
from .links import cv_of
from .quadrature import normal_nodes

SCALES = ("link", "latent", "expected", "observed")
POPULATION = "covariates_spread"
_POINTS_OVER_GROUPS = 12


class Points(NamedTuple):
    """Values of the covariates. Each array leads with the point."""

    basis: Any
    zero_basis: Any
    moments: tuple[Any, ...]
    """For each group, the second moments of its columns."""


def second_moments(group: GroupData, weight: Any = None) -> jax.Array:
    """Of a group's columns, over the rows."""
    if group.columns is None:
        return jnp.ones((1, 1))
    return jnp.average(group.columns[:, None] * group.columns, axis=-1, weights=weight)


def variance_of(root: Any, moments: jax.Array) -> jax.Array:
    """That a group's effects add to a row, on average (Johnson 2014)."""
    return (root @ root.mT * moments).sum((-2, -1))


def explained_in_sample(data: MixedData, slopes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The variance that the covariates explain, and the standard error of its log as that of their population.

    The error is larger where a covariate belongs to a few groups.
    """
    weight = jnp.ones(len(data.response)) if data.weight is None else data.weight
    centred = data.fixed.basis - jnp.average(data.fixed.basis, axis=0, weights=weight)
    variance = slopes @ ((centred.T * weight) @ centred) @ slopes / (weight.sum() - 1)
    squares = (centred[:, 0] if len(slopes) == 1 else centred @ slopes) ** 2 + 1e-100
    surplus = weight * (squares / (weight @ squares) - 1 / weight.sum())
    groups = zip(data.groups, data.form.groups, strict=True)
    by_group = (jax.ops.segment_sum(surplus, group.level, form.levels) for group, form in groups)
    return variance, jnp.sqrt(jnp.max(jnp.array([sums @ sums for sums in (surplus, *by_group)])) + 1e-30)


def sample_explained(data: MixedData, slopes: jax.Array) -> jax.Array:
    """The same variance in the population. Its error stays in a likelihood, to widen intervals and move no estimate."""
    variance, error = explained_in_sample(data, slopes)
    if data.form.is_conditional:
        return variance
    chance = numpyro.sample(POPULATION, dist.Normal(0, 1), infer={"start": 0.0, "in_likelihood": True})
    return variance * jnp.exp(error * chance)


@dataclass(frozen=True)
class Partition:
    """The observed scale is that of an observation of mean length, or with the data's numbers of trials."""

    data: MixedData
    effects: Effects
    scatter: Scatter
    explained: Any
    zero_coefficients: Any = None

    @cached_property
    def among(self) -> jax.Array:
        """The variance of each group."""
        groups = zip(self.effects.roots, self.data.groups, strict=True)
        return jnp.array([variance_of(root, second_moments(group, self.data.weight)) for root, group in groups])

    @property
    def own(self) -> Any:
        return self.scatter.sigma**2

    @cached_property
    def mean(self) -> jax.Array:
        """Of the count before truncation or extra zeros, or of the chance of success."""
        data = self.data
        linear = along(data.fixed, self.effects.coefficients) + (0 if data.offset is None else data.offset)
        return self._average(data.form.family.link.mean(linear, self.among.sum(), self.own))

    @cached_property
    def extra_zeros(self) -> Any:
        if self.data.zero is None:
            return 0.0
        return self._average(jax.nn.sigmoid(along(self.data.zero, self.zero_coefficients)))

    def _average(self, values: jax.Array) -> jax.Array:
        return jnp.average(values, weights=self.data.weight) if jnp.ndim(values) else values

    def shares(self, component: Any, total: Any, linear: Any = None, mean: Any = None) -> dict[str, jax.Array]:
        """A repeatability or R² on each scale, about the mean linear predictor unless given another."""
        family, kept = self.data.form.family, 1 - self.extra_zeros
        linear, mean = (self.effects.coefficients[0], self.mean) if linear is None else (linear, mean)
        part, whole = (family.link.variance(linear, mean, each, total) for each in (component, total))
        shares = family.link.shares(component, total, part, whole)
        if not family.is_truncated:
            error = self.scatter.error_variance(mean, whole, total)
            of_zeros = 0 if self.data.zero is None else (1 - kept) * mean**2
            shares["observed"] = kept * part / (whole + error + of_zeros)
        return shares

    def _at(self, points: Points) -> tuple[jax.Array, jax.Array]:
        """The linear predictor, and each group's variance (group, point)."""
        data, coefficients = self.data, self.effects.coefficients
        is_of_exposure = data.offset is None or data.form.family.link.is_of_rate
        linear = coefficients[0] + points.basis @ coefficients[1:] + (0 if is_of_exposure else data.offset.mean())
        among = [variance_of(root, moments) for root, moments in zip(self.effects.roots, points.moments, strict=True)]
        return linear, jnp.array(among).reshape(-1, len(linear))

    def mean_at(self, points: Points) -> jax.Array:
        """The mean response over all groups; for the binomial, of one trial."""
        (linear, among), family = self._at(points), self.data.form.family
        mean = family.link.mean(linear, among.sum(0), self.own)
        if family.is_truncated:
            nodes, weights = normal_nodes(_POINTS_OVER_GROUPS)
            mean = weights @ self.scatter.distribution(linear + jnp.sqrt(among.sum(0)) * nodes[:, None]).mean
        if self.data.zero is None:
            return mean
        return mean * jax.nn.sigmoid(-along(Linear(points.zero_basis, None), self.zero_coefficients))

    def repeatability_at(self, points: Points) -> jax.Array:
        """(group, point) on the family's scale, among observations that share those values of the covariates."""
        (linear, among), family = self._at(points), self.data.form.family
        mean = family.link.mean(linear, among.sum(0), self.own)
        return self.shares(among, among.sum(0) + self.own, linear, mean)[family.scale]

    def reported(self) -> dict[str, jax.Array]:
        """In the user's units."""
        data, family, among = self.data, self.data.form.family, self.among
        unexplained = among.sum() + self.own
        total = self.explained + unexplained
        reported = {**self._coefficients(), **self.scatter.parameters, **self._of_groups()}
        reported["expected_mean"] = data.units.origin + data.units.size * self.mean
        if data.zero is not None:
            reported["zero_coefficient"] = data.zero.to_coefficients @ self.zero_coefficients
            reported["zero_probability"] = self.extra_zeros
        if "shape" in reported:
            reported["refractory"] = jnp.maximum(1 - 1 / reported["shape"], 0)
            reported["refractory_period"] = reported["refractory"] * reported["expected_mean"]

        has_slopes, has_sigma = len(self.effects.coefficients) > 1, isinstance(self.scatter.sigma, jax.Array)
        if family.link.is_of_rate:
            reported["expected_cv"] = cv_of(total)
        if (has_slopes or has_sigma or among.size) and not (family.is_truncated or family.link.is_linear):
            reported["biological_share"] = self.shares(total, total)["observed"]
        # Each with its total, and whether it is the whole of that.
        parts = {}
        if among.size:
            is_alone = among.size == 1 and not has_sigma
            parts["repeatability"] = among, total, is_alone and not has_slopes
        if has_slopes:
            parts["r2"] = self.explained, total, not (has_sigma or among.size)
        if among.size and has_slopes:
            parts["conditional_r2"] = self.explained + among.sum(), total, not has_sigma
            parts["adjusted_repeatability"] = among, unexplained, is_alone
        for name, (component, whole, is_all) in parts.items():
            for scale, share in self.shares(component, whole).items():
                reported[f"{name}_{scale}"] = jnp.ones_like(share) if is_all and scale in SCALES[1:3] else share
        return reported

    def _coefficients(self) -> dict[str, jax.Array]:
        units, coefficients = self.data.units, self.effects.coefficients
        origin = jnp.log(units.size / units.exposure) if self.data.form.family.link.is_of_rate else units.origin
        coefficients = (self.data.stretch * coefficients).at[0].add(self.scatter.shift + origin)
        return {"coefficient": self.data.fixed.to_coefficients @ coefficients}

    def _of_groups(self) -> dict[str, jax.Array]:
        found: dict[str, list[jax.Array]] = {"group_sd": [], "slope_sd": [], "correlation": []}
        for root, group, form in zip(self.effects.roots, self.data.groups, self.data.form.groups, strict=True):
            rows = self.data.stretch * (root if group.columns is None else group.to_coefficients @ root)
            named = dict(zip(form.columns, rows, strict=True))
            sds = {name: jnp.sqrt(row @ row) for name, row in named.items()}
            for name, sd in sds.items():
                found["group_sd" if name == INTERCEPT else "slope_sd"].append(sd)
            found["correlation"] += [named[one] @ named[other] / (sds[one] * sds[other]) for one, other in form.pairs]
        reported = {name: jnp.stack(values) for name, values in found.items() if values}
        if np.size(self.among):
            reported["group_variance"] = self.data.stretch**2 * self.among
            if self.data.form.family.link.is_of_rate:
                reported["cv_b"] = jnp.sqrt(self.among)
        return reported
