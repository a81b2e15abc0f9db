"""The population that a plan simulates: a pilot's model and parameters, with whatever was stated in their place."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax
import numpy as np

from ...errors import InputError
from ...io.wording import option
from ...mixed.data import INTERCEPT, Form, GroupData, GroupForm, Linear, MixedData
from ...mixed.families import GaussianFamily, PoissonLogNormalFamily
from ...mixed.model import reported_at
from ...mixed.variance import second_moments, variance_of
from .resampling import Resampler
from .structure import Structure

Question = Literal["repeatability", "response", "predictor"]
COVARIATE, INDIVIDUAL = "covariate", "individual"
_reported_at_each = jax.jit(jax.vmap(reported_at, (None, 0)))


@dataclass(frozen=True)
class CountPopulation:
    data: MixedData
    """The pilot's rows, which stand for the population's covariates."""
    parameters: dict[str, np.ndarray]
    """(draw, ...) the model's sites."""
    structure: Structure = field(default_factory=lambda: Structure(None, {}))
    resampler: Resampler | None = None
    hours: float | None = 1.0
    """In one unit of the exposure; None if observations are as long as the pilot's."""
    covariate: str | None = None
    """Whose it is, where one normal covariate takes the place of the pilot's: an "individual" or an "observation"."""

    @classmethod
    def without_pilot(cls) -> CountPopulation:
        """Every value is a placeholder, until `stating` gives it."""
        data = MixedData(Form(PoissonLogNormalFamily(), terms=(INTERCEPT,)), np.ones(2), Linear.intercept_alone(2))
        return cls(data, {"coefficients": np.zeros((1, 1)), "sigma": np.ones(1)})

    @property
    def individual(self) -> int | None:
        """Its place among the groups."""
        names = [group.name for group in self.data.form.groups]
        return names.index(self.structure.individual) if self.structure.individual else None

    @property
    def has_covariates(self) -> bool:
        return len(self.data.form.terms) > 1

    def reported(self) -> dict[str, np.ndarray]:
        """At each draw."""
        return jax.tree.map(np.asarray, _reported_at_each(self.data, self.parameters))

    def with_individuals(self) -> CountPopulation:
        """Where the pilot had one row for each, and so no variance among them of their own."""
        data, number = self.data, len(self.data.groups)
        groups = (*data.form.groups, GroupForm(INDIVIDUAL, len(data.response)))
        data = data._replace(groups=(*data.groups, GroupData(np.arange(len(data.response))))).with_form(groups=groups)
        parameters = self.parameters | {f"root_{number}": self._each(1e-3 * np.ones((1, 1)))}
        return replace(self, data=data, parameters=parameters, structure=replace(self.structure, individual=INDIVIDUAL))

    def with_one_covariate(self, whose: str) -> CountPopulation:
        """Which explains as much as the pilot's all did."""
        if any(group.columns is not None for group in self.data.groups):
            raise InputError("With random slopes, a plan keeps the pilot's own covariates. Leave out --covariate.")
        intercept, slopes = np.hsplit(self.parameters["coefficients"], [1])
        slope = np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-9
        values = np.resize([-1.0, 1.0], len(self.data.response))
        linear = Linear(((values - values.mean()) / values.std(ddof=1))[:, None], np.eye(2))
        data = self.data._replace(fixed=linear).with_form(terms=(INTERCEPT, COVARIATE))
        parameters = self.parameters | {"coefficients": np.hstack([intercept, slope])}
        return replace(self, data=data, parameters=parameters, covariate=whose)

    def with_plain_outcome(self) -> CountPopulation:
        """The covariates and groups that are part of an individual's rate become part of its own variance.

        Other covariates are left out, since a fit would allow for them.
        """
        data, parameters, outcome, form = self.data, dict(self.parameters), self.data.outcome, self.data.form.outcome
        own = "sigma" if not form or form.individual is None else f"root_{form.individual}"
        if outcome and form:
            explained = (outcome.rate_basis @ parameters["coefficients"][:, 1:].T).var(0)
            explained += sum(parameters[f"root_{group}"][:, 0, 0] ** 2 for group in form.rate_groups)
            parameters[own] = np.sqrt(parameters[own] ** 2 + explained.reshape(parameters[own].shape))
        kept = [number for number in range(len(data.groups)) if not form or number not in form.rate_groups]
        roots = {f"root_{place}": parameters[f"root_{number}"] for place, number in enumerate(kept)}
        parameters = {name: values for name, values in parameters.items() if not name.startswith("root_")} | roots
        parameters |= {
            "coefficients": parameters["coefficients"][:, :1],
            "outcome_coefficients": self._each(np.zeros(1)),
            "outcome_spread": self._each(np.ones(())),
            "outcome_correlation": parameters.get("outcome_correlation", self._each(np.full((), 0.5))),
        }
        groups = tuple(data.form.groups[number] for number in kept)
        data = data._replace(
            fixed=Linear.intercept_alone(len(data.response)),
            groups=tuple(data.groups[each] for each in kept),
            outcome=None,
        )
        spreads = {
            name: each for name, each in self.structure.spreads.items() if name in [group.name for group in groups]
        }
        return replace(
            self,
            data=data.with_form(terms=(INTERCEPT,), groups=groups, outcome=None),
            parameters=parameters,
            structure=replace(self.structure, spreads=spreads),
            resampler=self.resampler if self.hours is None else None,
        )

    def with_effect(self, term: str, effect: float) -> CountPopulation:
        """One coefficient in the user's units. The others stay, and so does the linear predictor's mean."""
        to_coefficients, number = self.data.fixed.to_coefficients, self.data.form.terms.index(term)
        direction = np.linalg.inv(to_coefficients)[:, number]
        if INTERCEPT in self.data.form.terms:
            direction[0] = 0
        change = np.outer((effect - self.reported()["coefficient"][:, number]) / self.data.stretch, direction)
        return replace(self, parameters=self.parameters | {"coefficients": self.parameters["coefficients"] + change})

    def stating(self, question: Question, stated: Mapping[str, float], rates: Any) -> CountPopulation:
        """Variances are rescaled to give the `stated` cv, r2 and repeatability, and the intercept to give `rates`."""
        family, parameters = self.data.form.family, dict(self.parameters)
        is_of_rate = family.link.is_of_rate
        if (changed := stated.keys() - {"rate"}) and (
            "sigma" not in parameters or not (is_of_rate or isinstance(family, GaussianFamily))
        ):
            raise InputError(
                f"{option(min(changed))} cannot be stated for the {family.name} family. For power, state --effect."
            )
        if "cv" in stated and not is_of_rate:
            raise InputError(f"--cv is that of a rate, which the {family.name} family does not have.")
        parts = self._variances()
        wanted, total = dict[str, Any](parts), sum(parts.values())

        def share_out(variance: Any, names: list[str]) -> None:
            whole = sum(parts[name] for name in names)
            wanted.update({name: variance * parts[name] / whole for name in names})

        if "cv" in stated:
            share_out(total := np.log1p(stated["cv"] ** 2), list(parts))
        rest = [name for name in parts if name != "coefficients" or question == "repeatability"]
        if "r2" in stated and question == "response":
            wanted["coefficients"] = stated["r2"] * total
            share_out((1 - stated["r2"]) * total, rest)
        elif "r2" in stated:
            parameters["outcome_correlation"] = self._each(np.sqrt(np.minimum(stated["r2"], 1 - 1e-12)))
        if "repeatability" in stated:
            own, whole = f"root_{self.individual}", sum(wanted[name] for name in rest)
            share = stated["repeatability"]
            wanted[own] = np.log1p(share * np.expm1(whole)) if is_of_rate else share * whole
            share_out(whole - wanted[own], [name for name in rest if name != own])
        for name in parts:
            ratio = np.sqrt(np.maximum(wanted[name], 1e-18) / np.maximum(parts[name], 1e-300))
            scaled = (parameters[name].T * ratio).T
            parameters[name] = np.hstack([parameters[name][:, :1], scaled[:, 1:]]) if name == "coefficients" else scaled
        rescaled = replace(self, parameters=parameters)
        if rates is not None:
            shift = np.log(rates / rescaled.rates(rescaled.reported()))
            parameters["coefficients"][:, 0] += shift
        return rescaled

    def rates(self, reported: Mapping[str, np.ndarray]) -> np.ndarray:
        """Events an hour."""
        return np.asarray(reported["expected_mean"] / (self.data.units.exposure * self.hours))

    def _variances(self) -> dict[str, np.ndarray]:
        parameters = self.parameters
        parts = {"coefficients": (parameters["coefficients"][:, 1:] ** 2).sum(1)}
        for number, group in enumerate(self.data.groups):
            parts[f"root_{number}"] = np.asarray(variance_of(parameters[f"root_{number}"], second_moments(group)))
        return parts | ({"sigma": parameters["sigma"] ** 2} if "sigma" in parameters else {})

    def _each(self, value: np.ndarray) -> np.ndarray:
        return np.broadcast_to(value, (len(self.parameters["coefficients"]), *np.shape(value))).copy()
