"""A field design as a study, padded to a few sizes so that thousands of designs share their compilations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import stdtrit

from ...definition import INTERVAL, Data, Estimate, Estimates, Study
from ...engines import Engine, Laplace, MaximumLikelihood
from ...engines.lanes import stacked
from ...engines.splitmix import fast_key
from ...methods import EngineMethod
from ...mixed import families, model
from ...mixed.data import ABSENT, GroupData, Linear, MixedData
from ...mixed.named import NamedModel
from .population import CountPopulation

EFFECT = "effect"
# Three points within an individual are no better than Laplace's one, and bias a repeatability by 0.03 at low counts.
_POINTS_WITHIN = 5
# Only a fit that is creeping up to an R² of 1 needs more steps, and by then it is all but there.
_ITERATIONS = 40


def engine_for(name: str, *, needs_profiles: bool) -> Engine:
    if name == "laplace":
        return Laplace(starts=1)
    return MaximumLikelihood(_ITERATIONS, points=1, starts=1, intervals="profile" if needs_profiles else "wald")


def is_quick(population: CountPopulation) -> bool:
    """Whether its fits need no latent values: counts with at most a random intercept for individuals."""
    form = population.data.form
    is_count = isinstance(
        form.family, families.PoissonLogNormalFamily | families.NegativeBinomialFamily | families.PoissonFamily
    )
    is_plain = not form.family.is_truncated and not form.zero_terms
    return (
        is_count
        and is_plain
        and not population.structure.spreads
        and all(each.columns is None for each in population.data.groups)
    )


def count_study(
    population: CountPopulation, null: CountPopulation | None, quantities: Mapping[str, str], engine: Engine
) -> Study:
    """`quantities` gives the model's name for each of the plan's. `null` is the population without the effect."""
    parameters = stacked([(null or population).parameters, population.parameters])
    has_outcome = "outcome_correlation" in parameters

    def simulate(
        key: jax.Array,
        individuals: float,
        repeats: float,
        individual_slots: int,
        repeat_slots: int,
        hours: float = 1.0,
        left_out: str = "",
        has_effect: float = 1.0,
    ) -> tuple[Data, Data]:
        """`left_out` numbers the groups that this design cannot fit."""
        of_draw, of_design, of_data = jax.random.split(fast_key(jax.random.key_data(key)), 3)
        number = jax.random.randint(of_draw, (), 0, parameters["coefficients"].shape[1])
        drawn = {name: jnp.asarray(values)[jnp.int32(has_effect), number] for name, values in parameters.items()}
        data = _design(of_design, population, (repeat_slots, individual_slots), hours)
        if has_outcome:
            data = data.with_outcome(jnp.zeros(individual_slots), population.individual, is_guided=False)
        is_watched = (jnp.arange(repeat_slots)[:, None] < repeats) & (jnp.arange(individual_slots) < individuals)
        data = model.simulate(of_data, data, drawn)[0]._replace(weight=jnp.where(is_watched, 1, ABSENT).ravel())
        truth = _truth(population, drawn, hours, quantities)
        return _entries(data, left_out), truth | {"draw": number}

    quick = is_quick(population)
    method = Planned(
        population.data._replace(response=None, guide=None), population.individual, quantities, quick, engine
    )
    return Study(simulate, {"fit": method}, score=score)


def _design(key: jax.Array, population: CountPopulation, shape: tuple[int, int], hours: Any) -> MixedData:
    """Rows (repeat, individual), with a response yet to be drawn."""
    pilot, resampler, rows = population.data, population.resampler, shape[0] * shape[1]
    layout = population.structure.laid_out(*shape[::-1])
    of_donors, of_covariate = jax.random.split(key)
    donors = resampler.donors(of_donors, layout, shape) if resampler else {}
    of_rows = resampler and donors[resampler.of_rows]
    if population.covariate:
        normal = jax.random.normal(of_covariate, shape if population.covariate == "observation" else shape[1:])
        basis = jnp.broadcast_to(normal, shape).reshape(-1, 1)
    else:
        basis = resampler.fixed.at(donors) if resampler and population.has_covariates else jnp.zeros((rows, 0))
    groups = tuple(
        GroupData(layout[form.name].ravel(), resampler.slopes[form.name].at(donors).T, group.to_coefficients)
        if resampler and form.name in resampler.slopes
        else GroupData(layout[form.name].ravel())
        for form, group in zip(pilot.form.groups, pilot.groups, strict=True)
    )
    return pilot._replace(
        response=jnp.ones(rows),
        fixed=Linear(basis, pilot.fixed.to_coefficients),
        groups=groups,
        offset=_offset(population, hours) if population.hours else jnp.asarray(pilot.offset)[of_rows],
        trials=None if pilot.trials is None else jnp.asarray(pilot.trials)[of_rows],
        zero=pilot.zero._replace(basis=resampler.zero.at(donors))
        if pilot.zero and resampler and resampler.zero
        else None,
    ).with_form(groups=tuple(form._replace(levels=int(layout[form.name].max()) + 1) for form in pilot.form.groups))


def _offset(population: CountPopulation, hours: Any) -> jax.Array:
    return jnp.log(hours / (population.data.units.exposure * population.hours))


def _truth(population: CountPopulation, drawn: Data, hours: Any, quantities: Mapping[str, str]) -> dict[str, Any]:
    if "outcome_correlation" in drawn:
        return {"r2": drawn["outcome_correlation"] ** 2}
    data = population.data._replace(offset=_offset(population, hours)) if population.hours else population.data
    named = NamedModel(tuple(quantities.values())).chosen(data.form, model.reported_at(data, drawn))
    return {name: named[theirs] for name, theirs in quantities.items()}


def _entries(data: MixedData, left_out: str) -> dict[str, Any]:
    """A simulator gives arrays alone, so each group's number of levels is the length of one."""
    entries = {name: getattr(data, name) for name in ("response", "weight", "offset", "trials")}
    entries |= {"basis": data.fixed.basis, "zero_basis": data.zero and data.zero.basis}
    entries["outcome"] = data.outcome and data.outcome.values
    for number, (form, group) in enumerate(zip(data.form.groups, data.groups, strict=True)):
        if str(number) not in left_out.split():
            levels = np.zeros(form.levels, bool)
            entries |= {f"level_{number}": group.level, f"columns_{number}": group.columns, f"levels_{number}": levels}
    return {name: values for name, values in entries.items() if values is not None}


@dataclass(frozen=True)
class Planned(EngineMethod):
    """The pilot's own model, fitted to a simulated design."""

    pilot: MixedData
    individual: int | None
    quantities: Mapping[str, str]
    is_quick: bool
    engine: Engine | str
    priors: Mapping[str, Any] = field(default_factory=dict)

    def _priors(self) -> dict[str, Any]:
        return {}

    def code(self) -> tuple[Any, ...]:
        return model.mixed_model, self.pilot.form, self.individual, dict(self.quantities), self.is_quick

    def generated(self, key: jax.Array, arguments: Data) -> None:
        return None

    def arguments(self, data: Data) -> dict[str, Any]:
        pilot, family = self.pilot, self.pilot.form.family
        kept = [number for number in range(len(pilot.groups)) if f"level_{number}" in data]
        if self.is_quick and kept and isinstance(family, families.PoissonLogNormalFamily):
            family = replace(family, points=_POINTS_WITHIN)
        by_likelihood = isinstance(self.fitter, MaximumLikelihood)
        made = pilot._replace(
            response=data["response"],
            weight=data["weight"],
            offset=data["offset"],
            trials=data.get("trials"),
            fixed=pilot.fixed._replace(basis=data["basis"]),
            zero=pilot.zero and pilot.zero._replace(basis=data["zero_basis"]),
            groups=tuple(
                pilot.groups[number]._replace(level=data[f"level_{number}"], columns=data.get(f"columns_{number}"))
                for number in kept
            ),
        ).with_form(
            family=family,
            groups=tuple(pilot.form.groups[each]._replace(levels=len(data[f"levels_{each}"])) for each in kept),
            has_latent_rows=by_likelihood and not self.is_quick,
            has_integrated_group=self.is_quick and bool(kept),
        )
        if "outcome" in data:
            individual = kept.index(self.individual) if self.individual in kept else None
            made = made.with_outcome(data["outcome"], individual, is_guided=not by_likelihood)
        return {"data": made}

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys([*self.quantities, *[EFFECT] * ("outcome" in data)], ())

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        each = self._arguments_of_each(data, len(keys))
        names = tuple(self.quantities.values())
        target = NamedModel(names).target(each[0]["data"].form, names)
        found = self.fitter.fit(target, keys, stacked(each))
        estimates = {name: found[theirs] for name, theirs in self.quantities.items()}
        if "outcome" in data:
            by_repeat = partial(np.reshape, shape=(len(keys), -1, data["outcome"].shape[1]))
            estimates[EFFECT] = regression(by_repeat(data["response"]), by_repeat(data["weight"] == 1), data["outcome"])
        return estimates


def regression(count: np.ndarray, watched: np.ndarray, outcome: np.ndarray) -> Estimate:
    """Least squares of the outcome on each individual's total count, for data sets along a leading axis.

    Stochastic error shrinks its slope but leaves its test exact. The model's own slope is a ratio, whose Wald test has
    far less power at low counts.
    """
    present = watched[:, 0]
    x, y = (
        (values - values.mean(1, where=present, keepdims=True)) * present
        for values in ((count * watched).sum(1), outcome)
    )
    freedom, squares = present.sum(1) - 2, (x**2).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (x * y).sum(1) / squares
        sd = np.sqrt(((y - slope[:, None] * x) ** 2).sum(1) / (freedom * squares))
    return Estimate(*np.broadcast_arrays(*Estimate(slope, sd, *(slope + stdtrit(freedom, p) * sd for p in INTERVAL))))


def score(estimates: Estimates, truth: Data) -> Estimates:
    """A search that did not settle has no interval, and so rules nothing out. A mean width must stay finite."""
    scored = {"draw": Estimate(truth["draw"])}
    for name, estimate in estimates.items():
        lower, upper = np.fmax(estimate.lower, 0.0), np.fmin(estimate.upper, 1.0)
        if name == EFFECT:
            reach = np.abs(estimate.estimate) + np.abs(truth.get(name, 0))
            lower, upper = (
                np.where(np.isfinite(end), end, far) for end, far in ((estimate.lower, -reach), (estimate.upper, reach))
            )
        scored[name] = estimate._replace(lower=lower, upper=upper)
    return scored
