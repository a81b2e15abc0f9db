"""The fixed effects as they are fitted: without redundant columns, and free of units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...errors import InputError
from .matrix import ModelMatrix
from .terms import Term

_ALIASED = 1e-10  # the share of a column's length that must be its own


@dataclass(frozen=True)
class Covariates:
    """The fixed effects, as an intercept and uncorrelated columns of SD 1, which no unit or origin changes."""

    names: list[str]
    aliased: list[str]
    """Columns that were left out, because the others determine them."""
    basis: np.ndarray
    design: np.ndarray
    """A column of ones, and then `basis`."""
    to_coefficients: np.ndarray
    """Turns the intercept and the slopes on `basis` into the named coefficients."""
    matrix: ModelMatrix
    to_basis: np.ndarray
    """From all that matrix's columns."""

    def basis_at(self, rows: pd.DataFrame) -> np.ndarray:
        return self.matrix.at(rows) @ self.to_basis

    @classmethod
    def of(cls, terms: Sequence[Term], rows: pd.DataFrame, reference: pd.DataFrame) -> Covariates:
        """`rows` are fitted. `reference` is the table before any row was left out."""
        model = ModelMatrix.of(terms or [Term()], rows, reference)
        names, matrix = model.names, model.at(rows)
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise InputError(f"Row {rows.index[row]}: {names[column]} is not a finite number.")

        kept, _ = _independent(matrix)
        _, orthonormal = _independent(np.column_stack([np.ones(len(rows)), matrix[:, kept]]))
        if orthonormal.shape[1] > len(kept) or not terms:
            raise InputError("The formula needs an intercept: without one, the units would change the results.")
        if len(kept) > len(rows) - 3:
            raise InputError(f"{len(rows)} complete rows are too few for {len(kept)} coefficients.")
        basis = orthonormal[:, 1:] * np.sqrt(len(rows) - 1)
        lengths = np.linalg.norm(matrix[:, kept], axis=0)
        design = np.column_stack([np.ones(len(rows)), basis])
        to_coefficients = np.linalg.lstsq(matrix[:, kept] / lengths, design)[0] / lengths[:, None]
        to_basis = np.zeros((len(names), len(kept) - 1))
        to_basis[kept] = to_coefficients[:, 1:]
        aliased = [name for column, name in enumerate(names) if column not in kept]
        return cls([names[column] for column in kept], aliased, basis, design, to_coefficients, model, to_basis)


def _independent(matrix: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The columns that add something to those before them, and an orthonormal basis of these (Gram-Schmidt)."""
    kept: list[int] = []
    basis = np.zeros(matrix.shape, order="F")
    for number, column in enumerate(matrix.T):
        own = column
        for _ in range(2):
            own = own - basis[:, : len(kept)] @ (own @ basis[:, : len(kept)])
        if np.linalg.norm(own) > _ALIASED * np.linalg.norm(column):
            basis[:, len(kept)] = own / np.linalg.norm(own)
            kept.append(number)
    return kept, basis[:, : len(kept)]
