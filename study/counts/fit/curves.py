"""Values of each covariate at which to show the mean response, and repeatability where slopes are random."""

from contextlib import suppress
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from ...design.cells import spread
from ...errors import InputError
from ...mixed.data import MixedData
from ...mixed.variance import Points
from ..data.posing import CountData

_MOST_VALUES, _MOST_LEVELS, _MOST_ROWS, _MOST_COVARIATES = 21, 40, 300, 12


class Curves(NamedTuple):
    labels: pd.DataFrame
    """The covariate and its value, for each point."""
    points: Points | None


def curves_for(design: CountData, data: MixedData, covariates: list[str]) -> Curves:
    """At values that occur, with the other covariates at their means."""
    sample = design.table.iloc[spread(range(len(design.table)), _MOST_ROWS)]
    labels, parts = [], []
    for name in covariates[:_MOST_COVARIATES]:
        if name in design.rows.headers and len(values := _values(design.table[name])) > 1:
            with suppress(InputError):  # as where log(x - z) has no value with another row's z
                parts.append(_points(design, data, sample, name, values))
                labels += [(name, value) for value in values]
    points = jax.tree.map(lambda *each: np.concatenate(each), *parts) if parts else None
    return Curves(pd.DataFrame(labels, columns=["covariate", "value"], dtype=object), points)


def _values(column: pd.Series) -> pd.Series:
    distinct = column.drop_duplicates().sort_values()
    if column.dtype != float or len(distinct) <= _MOST_VALUES:
        return distinct[:_MOST_LEVELS]
    wanted = np.linspace(distinct.iloc[0], distinct.iloc[-1], _MOST_VALUES)
    return distinct.iloc[np.unique(distinct.searchsorted(wanted).clip(max=len(distinct) - 1))]


def _points(design: CountData, data: MixedData, sample: pd.DataFrame, name: str, values: pd.Series) -> Points:
    rows = sample.iloc[np.tile(np.arange(len(sample)), len(values))].assign(**{name: values.array.repeat(len(sample))})

    def by_value(matrix: np.ndarray) -> np.ndarray:
        return matrix.reshape(len(values), len(sample), matrix.shape[1])

    # The sample's own distance from the means is taken out.
    basis, zero_basis = (
        each and by_value(each.basis_at(rows)).mean(1) - each.basis_at(sample).mean(0)
        for each in (design.covariates, design.zero)
    )
    columns = [
        by_value(group.slopes.at(rows).T if group.slopes else np.ones((len(rows), 1))) for group in design.groups
    ]
    return Points(basis, zero_basis, tuple(each.mT @ each / len(sample) for each in columns))
