"""lme4's formulas, with the meaning that they have in R: `syntax`, then `terms`, `values`, `matrix`, `covariates`."""

from .covariates import Covariates
from .functions import label
from .terms import CONSTANTS, Formula, Term

__all__ = ["CONSTANTS", "Covariates", "Formula", "Term", "label"]
