"""A fit of a user's counts: its tables and its checks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ...definition import INTERVAL, Data, Estimate, Estimates
from ...engines.diagnostics import REAL_DATA
from ...io.posterior import posterior_tree
from ...mixed.priors import Priors
from ..data.posing import CountData
from .model import REPORTED
from .naive import naive_estimates

SURPRISING = 0.01
_STATISTICS = {
    "share of zeros": lambda values: (values == 0).mean(-1),
    "mean": lambda values: values.mean(-1),
    "SD": lambda values: values.std(-1),
    "largest value": lambda values: values.max(-1),
}


@dataclass(frozen=True, repr=False)
class CountFindings:
    """What a fit found, which is all that its report needs."""

    parameters: pd.DataFrame
    """quantity, unit, estimate (the posterior median), sd, lower, upper (95%), rhat, ess, status."""
    posterior: xr.DataTree
    checks: pd.DataFrame
    """Statistics of the data, the range that the model expects of them, and a two-sided tail probability."""
    replicates: np.ndarray
    """Responses (replicate, row) simulated from the fit."""
    data: CountData
    priors: Priors

    @classmethod
    def of(cls, data: CountData, estimates: Estimates, draws: Data, replicates: np.ndarray, priors: Priors) -> Self:
        estimates = {name.removeprefix(REPORTED): estimate for name, estimate in estimates.items()}
        estimates |= naive_estimates(data)
        # The outcome first, and coefficients before the rest.
        names = sorted(estimates, key=lambda name: (not name.startswith("outcome_"), "coefficient" not in name, name))
        parameters = pd.concat([_rows(data, name, estimates[name]) for name in names], ignore_index=True)
        return cls(parameters, _posterior(data, draws), _checks(data, replicates), replicates, data, priors)

    @property
    def converged(self) -> bool:
        return bool((self.parameters["status"] == "ok").all())

    @property
    def left_out(self) -> pd.DataFrame:
        """The rows that were not fitted, by their number in the file, and why."""
        return self.data.rows.reasons.rename_axis("row").reset_index(name="reason")

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know."""
        rows, notes = self.data.rows, []
        if not self.converged:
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
        if self.data.family == "gamma" and len(self.data.groups) == 1:
            notes.append(
                "Within a group, all variation of intervals counts as stochastic. If the rate changes between "
                "observations, add a random intercept for them, or repeatability is too high and the shape too low."
            )
        return notes + rows.notes

    @property
    def verdict(self) -> str | None:
        """For intervals: whether a Poisson process is tenable."""
        if self.data.family != "gamma":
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
        table = self.parameters.to_string(index=False, float_format="{:.4g}".format, na_rep="")
        heading = self.data.formula.text, self.data.rows.reading()
        return "\n".join([*heading, table, *filter(None, [self.verdict]), *self.notes])


def _axis(data: CountData, name: str) -> tuple[str, list[str]]:
    """The name and labels of a vector quantity's axis."""
    if data.outcome and name.startswith("outcome_"):
        return "outcome_term", [*data.outcome.covariates.names, data.formula.response]
    if name.startswith("coefficient"):
        return "term", data.covariates.names
    return "group", [group.name for group in data.groups]


def _rows(data: CountData, name: str, estimate: Estimate) -> pd.DataFrame:
    units = _axis(data, name)[1] if np.ndim(estimate.estimate) else [""]
    if data.outcome and name.startswith(("r2_", "outcome_r2_")):  # whose variance is explained
        units = [(data.formula if name.startswith("r2_") else data.outcome.formula).response]
        name = name.removeprefix("outcome_")
    fields = {field: np.broadcast_to(values, len(units)) for field, values in estimate._asdict().items()}
    del fields["trouble"], fields["p_value"]
    status = np.where(fields.pop("converged"), "ok", "unconverged")
    return pd.DataFrame({"quantity": name, "unit": units, **fields, "status": status})


def _posterior(data: CountData, draws: Data) -> xr.DataTree:
    kept = {name.removeprefix(REPORTED): values for name, values in draws.items() if name.startswith(REPORTED)}
    axes = {name: _axis(data, name) for name, values in kept.items() if values.ndim > 2}
    for number, group in enumerate(data.groups):
        label = group.name.replace("/", "_")  # which NetCDF would take for a path
        kept[f"effect_{label}"], axes[f"effect_{label}"] = draws[f"effects_{number}"], (f"level_{label}", group.labels)
    dims = {name: [axis] for name, (axis, _) in axes.items()} | {"response": ["row"]}
    coords = dict(axes.values()) | {"row": data.rows.table.index.to_numpy()}
    return posterior_tree(kept, dims=dims, coords=coords, observed={"response": data.response})


def _checks(data: CountData, replicates: np.ndarray) -> pd.DataFrame:
    rows = []
    for name, statistic in _STATISTICS.items():
        observed, expected = statistic(data.response), statistic(replicates)
        tail = min((expected <= observed).mean(), (expected >= observed).mean())
        rows.append((name, observed, *np.quantile(expected, INTERVAL), min(2 * tail, 1)))
    return pd.DataFrame(rows, columns=["statistic", "observed", "lower", "upper", "p"])
