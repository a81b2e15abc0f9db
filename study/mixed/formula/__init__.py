"""lme4's formulas, with the meaning that they have in R: `syntax`, then `terms`, `values`, `matrix`, `covariates`."""

from .covariates import Covariates
from .functions import factor, label
from .matrix import ModelMatrix
from .terms import CONSTANTS, Formula, RandomEffects, Term
from .values import as_numbers, value_of

__all__ = [
    "CONSTANTS",
    "Covariates",
    "Formula",
    "ModelMatrix",
    "RandomEffects",
    "Term",
    "as_numbers",
    "factor",
    "label",
    "value_of",
]
