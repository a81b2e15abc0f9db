"""A rough fit by backfitting, which tells `effects` where each one's posterior lies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .data import MixedData

_SWEEPS = 25


class ColumnGuide(NamedTuple):
    """What the rough fit learnt of one random intercept or slope."""

    weight: Any
    """Each row's information on its linear predictor, with the finer effects integrated out."""
    information: Any
    """By level, as are the next two."""
    score: Any
    effect: Any
    sd: Any
    leverage: Any
    """The variance that this effect adds to the intercept and each slope, for an SD of one."""


class RoughFit(NamedTuple):
    """The intercept and slopes, their variances were there no random effects, and each group's columns."""

    coefficients: Any
    variances: Any
    groups: tuple[tuple[ColumnGuide, ...], ...]


class _Column(NamedTuple):
    level: np.ndarray
    values: np.ndarray


def fit_roughly(data: MixedData) -> RoughFit:
    """By quasi-likelihood, with uncorrelated effects. The groups run from that with fewest levels to that with most."""
    family, response, count = data.form.family, data.response, len(data.response)
    columns = [
        _Column(group.level, values)
        for group in data.groups
        for values in (np.ones((1, count)) if group.columns is None else group.columns)
    ]
    design = np.column_stack([np.ones(count), data.fixed.basis])
    # A zero that may be an extra one says little of its rate.
    counts = np.ones(count) if data.zero is None else np.where(response > 0, 1, 0.05 * (not family.is_truncated) + 1e-6)
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = family.link(
        np.average(response if data.trials is None else response / data.trials, weights=counts)
    )
    linear = design @ coefficients + (0 if data.offset is None else data.offset)
    effects, sds = [np.zeros(column.level.max() + 1) for column in columns], [0.4] * len(columns)
    excess, freedom = 0.3 * family.has_own_variation, [0.0] * len(columns)

    def working() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residual, variance, shape = family.working(linear, response, data.trials)
        return counts / (variance + excess * shape), residual, shape

    for _ in range(_SWEEPS):
        weight, residual, _ = working()
        information = (design.T * weight) @ design + np.eye(len(coefficients))
        step = np.clip(np.linalg.solve(information, (weight * residual) @ design), -0.5, 0.5)
        coefficients, linear = coefficients + step, linear + design @ step
        for number, (level, values) in enumerate(columns):
            weight, residual, _ = working()
            variance = 1 / (np.bincount(level, weight * values**2) + sds[number] ** -2)
            pull = np.bincount(level, weight * values * residual) - effects[number] / sds[number] ** 2
            step = np.clip(variance * pull, -1, 1)
            effects[number], linear = effects[number] + step, linear + step[level] * values
            freedom[number] = (1 - variance / sds[number] ** 2).sum()
            sds[number] = np.sqrt((effects[number] @ effects[number] + 0.1) / (freedom[number] + 1))
        weight, residual, shape = working()
        left, sensitivity = max(count - sum(freedom) - len(coefficients), count / 4), weight * shape
        surplus = sensitivity @ (weight * residual**2 * count / left - 1)
        excess = np.clip(excess + surplus / (2 * sensitivity @ sensitivity), excess / 2, min(2 * excess, 10))

    weight, residual, _ = working()
    covariance = np.linalg.inv((design.T * weight) @ design + np.eye(len(coefficients)))
    influence = covariance @ (design.T * weight)
    guides = []
    for number, (level, values) in enumerate(columns):
        deflated = _without_finer(weight, columns[number], columns[number + 1 :], sds[number + 1 :])
        information = np.bincount(level, deflated * values**2)
        score = effects[number] * (information + sds[number] ** -2)
        leverage = np.array([(np.bincount(level, row * values) ** 2).sum() for row in influence])
        guides.append(ColumnGuide(deflated, information, score, effects[number], sds[number], leverage))
    in_turn = iter(guides)
    by_group = tuple(tuple(next(in_turn) for _ in group.columns) for group in data.form.groups)
    return RoughFit(coefficients, np.diag(covariance), by_group)


def _without_finer(weight: np.ndarray, own: _Column, finer: Sequence[_Column], sds: Sequence[float]) -> Any:
    """Rows that share a finer effect say less together. Exact for nested intercepts."""
    for (level, values), sd in zip(finer[::-1], sds[::-1], strict=True):
        _, cell = np.unique(own.level * len(level) + level, return_inverse=True)
        shared = np.bincount(cell, weight * own.values * values) ** 2 / (
            np.bincount(cell, weight * own.values**2) + 1e-300
        )
        weight = weight * (1 - shared[cell] / (np.bincount(level, weight * values**2)[level] + sd**-2))
    return weight
