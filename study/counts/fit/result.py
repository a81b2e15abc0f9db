"""A fit of a user's counts: its tables and its checks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ...definition import INTERVAL, Estimate, Trouble
from ...engines.diagnostics import REAL_DATA
from ...io.numbers import significant
from ...io.posterior import posterior_tree
from ...mixed.data import INTERCEPT, Form
from ...mixed.design import Grouping
from ...mixed.families import GammaFamily
from ...mixed.priors import Priors
from ..data.posing import CountData
from .checks import SURPRISING, checks_of, quantile_residuals
from .fitting import EngineOutput, Likelihood
from .model import ALONG, REPORTED, parameters_in
from .naive import naive_estimates
from .record import Record

_MOST_DRAWS_KEPT, _MOST_LINES = 1000, 12
_OF_ALL_COEFFICIENTS = re.compile(
    "(conditional_)?r2|repeatability|biological|expected_cv|adjusted.*(observed|expected)"
)
_ENGINES = {"nuts": "its posterior", "ml": "maximum likelihood", "reml": "restricted maximum likelihood"}
_TROUBLES = {
    Trouble.INTERVAL: "a limit of the interval was not found for",
    Trouble.SEARCH: "the search did not settle for",
    Trouble.STUCK: "the search could not move for",
    Trouble.MODES: "a second maximum is nearly as high for",
    Trouble.UNIDENTIFIED: "the data cannot identify",
    Trouble.INFINITE: "the data give no finite estimate (a level may have only zeros, or only successes) of",
}


@dataclass(frozen=True, repr=False)
class CountFindings:
    """What a fit found, which is all that its report needs."""

    parameters: pd.DataFrame
    """quantity, unit, estimate, sd, lower, upper (95%), rhat, ess, status, p_value."""
    posterior: xr.DataTree | None
    """None for a fit by likelihood."""
    checks: pd.DataFrame
    """Statistics of the data, the range that the model expects of them, and a two-sided tail probability."""
    replicates: np.ndarray
    """Responses (replicate, row) simulated from the fit."""
    fitted: pd.DataFrame
    """For each row: its response, its fitted value with limits, and its quantile residual."""
    curves: pd.DataFrame
    """The mean response at values of each covariate."""
    repeatability_along: pd.DataFrame
    """The same for the repeatability of each group with a random slope."""
    group_effects: pd.DataFrame
    data: CountData
    priors: Priors
    engine: str
    likelihood: Likelihood | None
    troubles: dict[Trouble, list[str]]
    draws: dict[str, np.ndarray]
    """Of the model's own parameters, from which a plan simulates."""

    @classmethod
    def of(cls, data: CountData, fit: EngineOutput, seed: int) -> Self:
        form, is_sampled = fit.data.form, fit.likelihood is None
        estimates = {name.removeprefix(REPORTED): each for name, each in fit.estimates.items() if name != ALONG}
        if is_separated := bool((estimates["coefficient"].trouble == Trouble.INFINITE).any()):
            estimates |= {name: _infinite(estimates[name]) for name in estimates if _OF_ALL_COEFFICIENTS.match(name)}
        estimates |= naive_estimates(data)
        # The outcome first, and coefficients before the rest.
        names = sorted(estimates, key=lambda name: (not name.startswith("outcome_"), "coefficient" not in name, name))
        parameters = pd.concat([_rows(data, form, name, estimates[name]) for name in names], ignore_index=True)
        labels = parameters["quantity"] + parameters["unit"].map(lambda unit: f" {unit}" if unit else "")
        troubles = {Trouble(code): list(own) for code, own in labels.groupby(parameters.pop("trouble")) if code}

        def summary(draws: np.ndarray) -> dict[str, np.ndarray]:
            middle, lower, upper = np.quantile(draws, (0.5, *INTERVAL), axis=0)
            return {"estimate": middle if is_sampled else draws[0], "lower": lower, "upper": upper}

        residuals = quantile_residuals(data.response, fit.replicates.of_few_draws, seed)
        means = summary(fit.prediction.mean[:: -(-len(fit.prediction.mean) // _MOST_DRAWS_KEPT)])
        fitted = {"row": data.table.index, "response": data.response, "fitted": means.pop("estimate"), **means}
        effects = [
            pd.DataFrame(
                {"group": group.name, "level": group.labels, "term": term, **summary(np.concatenate(draws[:, ::4]))}
            )
            for group, term, draws in _effects(data, fit)
        ]
        pooled = {name: np.concatenate(values) for name, values in parameters_in(fit.draws).items()}
        kept = slice(None, None, -(-len(pooled["coefficients"]) // _MOST_DRAWS_KEPT)) if is_sampled else slice(1)
        return cls(
            parameters,
            _posterior(data, fit) if is_sampled else None,
            checks_of(data, fit.replicates, residuals),
            fit.replicates.of_each_draw,
            pd.DataFrame(fitted | {"residual": residuals[0]}),
            fit.curves.labels.assign(**summary(fit.prediction.curves))
            if fit.curves.points and not is_separated
            else pd.DataFrame(),
            _along(data, fit),
            pd.concat(effects, ignore_index=True) if effects else pd.DataFrame(),
            data,
            form.priors,
            fit.engine,
            fit.likelihood,
            troubles,
            {name: values[kept] for name, values in pooled.items()},
        )

    @property
    def converged(self) -> bool:
        return bool((self.parameters["status"] == "ok").all())

    @property
    def log_likelihood(self) -> float | None:
        """At its maximum, as glmmTMB gives it; None for a posterior."""
        return self.likelihood and self.likelihood.maximum

    @property
    def aic(self) -> float | None:
        return self.likelihood and 2 * (self.likelihood.parameters - self.likelihood.maximum)

    @property
    def record(self) -> Record:
        data, count = self.data, self.likelihood and self.likelihood.parameters
        return Record(
            data.request, data.rows, self.engine, self.draws, self.log_likelihood, count, self.converged, self.notes
        )

    @property
    def left_out(self) -> pd.DataFrame:
        """The rows that were not fitted, by their number in the file, and why."""
        return self.data.rows.reasons.rename_axis("row").reset_index(name="reason")

    @property
    def description(self) -> str:
        points = (
            f", with {self.likelihood.points} quadrature points"
            if self.likelihood and self.likelihood.points > 1
            else ""
        )
        return f"{self.data.in_words()} Fitted to {len(self.data.response):,} rows by {_ENGINES[self.engine]}{points}."

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know."""
        rows, notes = self.data.rows, []
        if not self.converged and self.likelihood:
            said = (f"{_TROUBLES[trouble]} {_some(names)}" for trouble, names in self.troubles.items())
            notes.append(f"The fit did not converge: {'; '.join(said)}. Simplify the formula, or fit the posterior.")
        elif not self.converged:
            notes.append(
                f"The fit did not converge (R-hat at most {REAL_DATA.rhat}, ESS at least {REAL_DATA.ess}, few "
                "divergences), so its numbers may be wrong. Raise --samples, or simplify the formula."
            )
        if len(rows.reasons):
            notes.append(f"Fitted {len(rows.table):,} rows, and left out {len(rows.reasons):,}: {rows.summary()}.")
        for check in self.checks[self.checks["p"] < SURPRISING].itertuples():
            notes.append(
                f"The model fits poorly: the data's {check.statistic} is {check.observed:.3g}, where it expects "
                f"{check.lower:.3g} to {check.upper:.3g}."
            )
        if isinstance(self.data.family, GammaFamily) and len(self.data.groups) == 1:
            notes.append(
                "Within a group, all variation of intervals counts as stochastic. If the rate changes between "
                "observations, add a random intercept for them, or repeatability is too high and the shape too low."
            )
        return notes + rows.notes

    @property
    def verdict(self) -> str | None:
        """For intervals: whether a Poisson process is tenable."""
        if not isinstance(self.data.family, GammaFamily):
            return None
        shape, share, period = (self.quantity(name).iloc[0] for name in ("shape", "refractory", "refractory_period"))
        found = f"the intervals' gamma shape is {shape.estimate:.3g} ({shape.lower:.3g} to {shape.upper:.3g})"
        if shape.lower > 1:
            return (
                f"A Poisson process is not tenable: {found}, above 1. The refractory period is {period.estimate:.3g} "
                f"({period.lower:.3g} to {period.upper:.3g}); fit the counts with --refractory {share.estimate:.2f}."
            )
        if shape.upper < 1:
            return f"A Poisson process is not tenable: {found}, below 1. Events come in bouts, or the rate changes."
        return f"A Poisson process is tenable: {found}, which allows 1."

    def quantity(self, name: str) -> pd.DataFrame:
        """One quantity's rows of `parameters`, by unit."""
        return self.parameters[self.parameters["quantity"] == name].set_index("unit")

    def __repr__(self) -> str:
        """The few numbers that matter. `parameters` has them all."""
        family, lines = self.data.family, [self.data.formula.text, self.description, self.data.rows.reading()]
        scale, response = family.scale, self.data.formula.response
        sections = {
            "outcome_coefficient": f"Coefficients of the outcome, where {response} is the true rate",
            "coefficient": f"Coefficients ({family.link.name} link)",
            "zero_coefficient": "Coefficients of the chance of an extra zero (logit link)",
            f"repeatability_{scale}": f"Repeatability ({scale} scale)",
            "slope_sd": "SD of random slopes",
            "correlation": "Correlation of random effects",
            f"r2_{scale}": f"R² ({scale} scale)",
            "biological_share": "Share of the variance that is not stochastic error",
        }
        lines.append("")
        for name, heading in sections.items():
            rows = self.quantity(name)
            if list(rows.index) == [""]:
                lines.append(f"{heading}: {with_interval(rows.iloc[0])}")
            elif len(rows):
                width = max(map(len, rows.index[:_MOST_LINES]))
                shown = [f"  {unit:<{width}}  {with_interval(row)}" for unit, row in rows[:_MOST_LINES].iterrows()]
                more = [f"  and {len(rows) - _MOST_LINES} more"] * (len(rows) > _MOST_LINES)
                lines += [f"{heading}:", *shown, *more]
        if self.likelihood:
            lines.append(f"Log likelihood {self.likelihood.maximum:.2f}, AIC {self.aic:.2f}")
        lines += ["Intervals are 95%. The parameters table has every quantity.", ""]
        return "\n".join([*lines, *filter(None, [self.verdict]), *self.notes]).rstrip()


def with_interval(row: pd.Series) -> str:
    estimate, lower, upper = (significant(row[name], 3) for name in ("estimate", "lower", "upper"))
    return f"{estimate} ({lower or '?'} to {upper or '?'})" if lower or upper else estimate or "none"


def _infinite(estimate: Estimate) -> Estimate:
    """What is left of a quantity where a coefficient runs off, and takes the covariates' variance with it."""
    return Estimate(np.full(np.shape(estimate.estimate), np.nan), converged=False, trouble=Trouble.INFINITE)


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _rows(data: CountData, form: Form, name: str, estimate: Estimate) -> pd.DataFrame:
    units = form.units(name)[1] if np.ndim(estimate.estimate) else [""]
    if data.outcome and name.startswith(("r2_", "outcome_r2_")):  # whose variance is explained
        units = [(data.formula if name.startswith("r2_") else data.outcome.formula).response]
        name = name.removeprefix("outcome_")
    fields = {field: np.broadcast_to(values, len(units)) for field, values in estimate._asdict().items()}
    status = np.select([fields.pop("converged"), np.isnan(fields["estimate"])], ["ok", "failed"], "unconverged")
    p_value = fields.pop("p_value") if name.endswith("coefficient") else fields.pop("p_value") * np.nan
    return pd.DataFrame({"quantity": name, "unit": units, **fields, "status": status, "p_value": p_value})


def _effects(data: CountData, fit: EngineOutput) -> Iterator[tuple[Grouping, str, np.ndarray]]:
    """Each group's random intercept and slopes (chain, draw, level), in the user's units."""
    for number, group in enumerate(data.groups):
        draws = fit.data.stretch * fit.draws[f"effects_{number}"]
        draws = group.slopes.to_coefficients @ draws if group.slopes else draws
        for place, term in enumerate(fit.data.form.groups[number].columns):
            yield group, term, draws[:, :, place]


def _along(data: CountData, fit: EngineOutput) -> pd.DataFrame:
    if not fit.along.points:
        return pd.DataFrame()
    found, tables = fit.estimates[ALONG], []
    for number, group in enumerate(data.groups):
        own = {name for bar in data.formula.random[group.name] for term in bar.terms for name in term.columns}
        columns = {name: getattr(found, name)[number] for name in ("estimate", "lower", "upper")}
        table = fit.along.labels.assign(**columns)
        table.insert(0, "group", group.name)
        tables.append(table[table["covariate"].isin(own)])
    return pd.concat(tables, ignore_index=True)


def _posterior(data: CountData, fit: EngineOutput) -> xr.DataTree:
    form, chains = fit.data.form, len(fit.draws["coefficients"])
    kept = {name.removeprefix(REPORTED): values for name, values in fit.draws.items() if name.startswith(REPORTED)}
    axes = {name: form.units(name) for name, values in kept.items() if values.ndim > 2}
    for group, term, draws in _effects(data, fit):
        label = group.name.replace("/", "_")  # which NetCDF would take for a path
        name = f"effect_{label}" + ("" if term == INTERCEPT else f"_{term.replace('/', '_')}")
        kept[name], axes[name] = draws, (f"level_{label}", group.labels)
    dims = {name: [axis] for name, (axis, _) in axes.items()} | {"response": ["row"]}
    coords = dict(axes.values()) | {"row": data.table.index.to_numpy()}
    pointwise = {"response": fit.prediction.log_likelihood.reshape(chains, -1, len(data.response))}
    return posterior_tree(
        kept,
        dims=dims,
        coords=coords,
        observed={"response": data.response},
        sample_stats=fit.statistics or {},
        log_likelihood={} if data.outcome else pointwise,
    )
