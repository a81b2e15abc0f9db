"""What the mixed model is given: its form, which is fixed when it is compiled, and arrays that no unit changes."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from .priors import Priors

if TYPE_CHECKING:
    from .families import Family

INTERCEPT = "Intercept"


class GroupForm(NamedTuple):
    name: str
    levels: int
    blocks: tuple[tuple[str, ...], ...] = ((INTERCEPT,),)
    """The coefficients that differ among its levels, in sets that are correlated."""

    @property
    def columns(self) -> list[str]:
        return [column for block in self.blocks for column in block]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [pair for block in self.blocks for pair in combinations(block, 2)]


class OutcomeForm(NamedTuple):
    terms: tuple[str, ...] = ()
    individual: int | None = None
    """Which grouping factor has an outcome for each level; None if each row has."""
    rate_groups: tuple[int, ...] = ()
    """The other grouping factors that are part of the rate that predicts the outcome."""
    is_guided: bool = True
    """Whether to straighten the funnel in the correlation's posterior, which a likelihood does not mind."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Form:
    family: Family
    priors: Priors = Priors()  # noqa: RUF009
    terms: tuple[str, ...] = ()
    groups: tuple[GroupForm, ...] = ()
    zero_terms: tuple[str, ...] = ()
    outcome: OutcomeForm | None = None
    has_latent_rows: bool = False
    """Whether each observation's own effect is a latent value, as in lme4, and not integrated out beforehand."""
    has_integrated_group: bool = False
    """Whether the one random intercept is integrated out beforehand. The rows must then be (repeat, level)."""
    is_conditional: bool = False
    """Whether shares of variance are those of the sample's covariates, and not of their population."""

    @property
    def latent_sites(self) -> tuple[str, ...]:
        groups = () if self.has_integrated_group else (f"raw_effects_{number}" for number in range(len(self.groups)))
        return *groups, *(["raw_own_effects"] if self.has_latent_rows and self.family.has_own_effect else [])

    def units(self, quantity: str) -> tuple[str, list[str]]:
        """The name and labels of the axis of a quantity that is a vector."""
        groups = self.groups
        match quantity.removesuffix("_naive"):
            case "coefficient":
                return "term", list(self.terms)
            case "zero_coefficient":
                return "zero_term", list(self.zero_terms)
            case "outcome_coefficient":
                return "outcome_term", list(self.outcome.terms if self.outcome else ())
            case "group_sd":
                return "intercept", [group.name for group in groups if INTERCEPT in group.columns]
            case "slope_sd":
                return "slope", [f"{one}|{group.name}" for group in groups for one in group.columns if one != INTERCEPT]
            case "correlation":
                return "pair", [f"{one},{other}|{group.name}" for group in groups for one, other in group.pairs]
        return "group", [group.name for group in groups]


class Linear(NamedTuple):
    """An intercept and covariates."""

    basis: Any
    """(row, slope) uncorrelated columns of mean 0 and SD 1"""
    to_coefficients: Any
    """Turns the intercept and the slopes on `basis` into the named coefficients."""

    @classmethod
    def intercept_alone(cls, rows: int) -> Linear:
        return cls(np.zeros((rows, 0)), np.eye(1))


class GroupData(NamedTuple):
    level: Any
    """Of each row."""
    columns: Any = None
    """(column, row) what each of a level's effects is multiplied by, standardised; None for an intercept alone"""
    to_coefficients: Any = None
    """Turns those effects into the named ones."""


class Units(NamedTuple):
    """The user's response is `origin` + `size` × the model's, and an offset of 0 is a watch of length `exposure`."""

    origin: Any = 0.0
    size: Any = 1.0
    exposure: Any = 1.0


class OutcomeData(NamedTuple):
    """One row for each outcome, which is standardised."""

    values: Any
    linear: Linear
    first_row: Any
    rate_basis: Any
    units: Units = Units()


class MixedData(NamedTuple):
    form: Form
    response: Any
    fixed: Linear
    groups: tuple[GroupData, ...] = ()
    offset: Any = None
    trials: Any = None
    zero: Linear | None = None
    outcome: OutcomeData | None = None
    weight: Any = None
    """Of each row: 1, or `ABSENT`."""
    units: Units = Units()
    constants: Any = None
    """Whatever the family works out from the response, once."""
    guide: Any = None
    """A rough fit, for a sampler."""

    @property
    def stretch(self) -> Any:
        """One unit of the linear predictor, in the user's."""
        return self.units.size if self.form.family.link.is_linear else 1.0

    def with_form(self, **changes: Any) -> MixedData:
        return self._replace(form=replace(self.form, **changes))

    def with_outcome(self, values: Any, individual: int | None = None, *, is_guided: bool = True) -> MixedData:
        """One with no covariates, for each individual or else for each row. The rows are (repeat, individual)."""
        plain = Linear.intercept_alone(len(values))
        outcome = OutcomeData(values, plain, np.arange(len(values)), plain.basis)
        return self._replace(outcome=outcome).with_form(outcome=OutcomeForm(individual=individual, is_guided=is_guided))


ABSENT = 1e-100
"""The weight of a row that is not there. With one of 0, each pattern of gaps would be a new structure to compile."""
