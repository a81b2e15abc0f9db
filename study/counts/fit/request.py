"""Fit a user's counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from numpyro import handlers

from ...definition import Data
from ...engines import Nuts, Target
from ...engines.computing import computing
from ...engines.diagnostics import REAL_DATA, Thresholds
from ...engines.splitmix import fast_key
from ...engines.survey import survey_of
from ...errors import InputError, StudyError, require_known
from ...io.arguments import FilePath, Range, Seed, checked, checked_each
from ...io.folders import output_folder, write_folder
from ...io.tables import TableSource
from ...mixed.distributions import RefractoryTable
from ...mixed.effects import fit_roughly
from ...mixed.families import FAMILIES
from ...mixed.formula import Formula
from ...mixed.priors import Priors
from ..data.posing import CountData, pose
from .model import REPORTED, CountArrays, ModelForm, OutcomeArrays, mixed_model
from .report import write_report
from .result import CountFindings

_OTHER_NAMES = {"poisson": "poisson_lognormal", "intervals": "gamma"}
_REPLICATES = 400
_MOST_REPLICATED_NUMBERS = 2**24


@dataclass(frozen=True)
class _StrictNuts(Nuts):
    thresholds: ClassVar[Thresholds] = REAL_DATA


class CountFit(CountFindings):
    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write parameters.csv, left_out.csv, posterior.nc and report.html."""
        tables = {"parameters": self.parameters, "left_out": self.left_out}
        return write_folder(out, overwrite, tables, partial(write_report, self), self.posterior)


def fit_counts(
    data: TableSource,
    formula: str,
    *,
    exposure: str | None = None,
    family: str | None = None,
    refractory: float | None = None,
    outcome: str | None = None,
    individual: str | None = None,
    adjust_for: str | Sequence[str] = (),
    priors: Mapping[str, float] | None = None,
    samples: int = 1000,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> CountFit:
    """Fit behavioural counts with their stochastic error taken out.

    data: a CSV file, an xlsx file or a DataFrame, with one row for each observation.
    formula: as in lme4, "visits ~ age + (1|nest)". Each observation's own random effect is always included.
    exposure: the column of observation times.
    family: "poisson_lognormal" (the default), "negative_binomial", "refractory", "tweedie" for amounts, or "gamma"
        for the intervals between events.
    refractory: for that family, the commonest interval as a share of the mean interval.
    outcome: "mass ~ visits + brood_size" makes the rate behind the count a predictor.
    individual: the column within which rows are repeated counts for one outcome. By default it is the grouping
        factor, if any, within which the outcome does not vary.
    adjust_for: covariates or grouping factors of the count that are no part of the rate that predicts the outcome.
    priors: changes to `study.mixed.priors.Priors`.
    samples: draws kept from each of four chains.
    out: a folder for parameters.csv, posterior.nc, left_out.csv and report.html.
    """
    family, shape = _family(family, refractory)
    if not outcome and (individual or adjust_for):
        raise InputError("--individual and --adjust-for apply only where the count predicts an --outcome.")
    parsed = Formula.parse(formula)
    if family == "gamma" and (exposure or parsed.offsets or outcome):
        raise InputError("Intervals take no exposure and predict no outcome. Leave those out, or fit the counts.")
    chosen_priors = Priors(**checked_each(priors or {}, Priors.__annotations__, "prior"))
    engine = _StrictNuts(
        recentre=False, samples=checked("samples", samples, Annotated[int, Range(at_least=100, at_most=10_000)])
    )
    seed = checked("seed", seed, Seed)
    posed = pose(data, parsed, family, exposure, outcome, individual, adjust_for)
    if out is not None:
        output_folder(out, overwrite)

    arrays, form = _arrays(posed, shape), _form(posed, chosen_priors)
    with computing():
        of_fit, of_replicates = jax.random.split(jax.random.key(seed))
        target = Target(mixed_model, (("form", form),))
        reported = tuple(name for name in survey_of(target, arrays).reported if name.startswith(REPORTED))
        target = replace(target, quantities=reported, medians=reported)
        estimates, draws = engine.fit_and_draws(target, of_fit, arrays)
        if not np.isfinite(estimates[f"{REPORTED}coefficient"].estimate).all():
            raise StudyError("The fit failed: the model gives these data no probability. Look for extreme values.")
        replicates = _replicates(target, of_replicates, arrays, draws)
    fit = CountFit.of(posed, estimates, draws, replicates, chosen_priors)
    if out is not None:
        fit.save(out, overwrite=True)
    return fit


def _family(family: str | None, refractory: float | None) -> tuple[str, float]:
    """The family's name, and the gamma shape of the intervals between events."""
    family = str(family or ("poisson_lognormal" if refractory is None else "refractory")).casefold().replace("-", "_")
    family = _OTHER_NAMES.get(family, family)
    require_known(family, FAMILIES, "family")
    if family == "refractory" and refractory is None:
        raise InputError(
            "Counts alone cannot tell a refractory period from a lack of biological variation. Give --refractory, "
            "the commonest interval as a share of the mean one: --family gamma estimates it from intervals."
        )
    if family != "refractory" and refractory is not None:
        raise InputError(f"--refractory does not apply to the {family} family.")
    share = checked(
        "refractory, a share of the mean interval,", refractory or 0, Annotated[float, Range(at_least=0, at_most=0.95)]
    )
    return family, 1 / (1 - share)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Without the last digits, in which a change of unit leaves a trace that a sampler would amplify."""
    return np.round(values, 7) + 0.0


def _arrays(posed: CountData, shape: float) -> dict[str, Any]:
    is_count = posed.family not in ("tweedie", "gamma")
    unit = 1.0 if is_count else posed.response.mean()
    response = posed.response if is_count else (posed.response / unit).astype(np.float32).astype(float)
    exposure_unit = posed.exposure.mean()
    offset, basis = _rounded(np.log(posed.exposure / exposure_unit)), _rounded(posed.covariates.basis)
    levels, power = [group.level for group in posed.groups], 1.3 if posed.family == "tweedie" else 2
    rough = fit_roughly(response, basis, offset, levels, poisson_share=1 / shape if is_count else 0.0, power=power)
    family_data: dict[str, Any] = {"unit": unit} if posed.family == "tweedie" else {}
    if posed.family == "refractory":
        family_data["table"] = RefractoryTable.of(response, shape)
    to_coefficients = posed.covariates.to_coefficients
    arrays: dict[str, Any] = {
        "counts": CountArrays(response, unit, offset, exposure_unit, basis, to_coefficients, rough, family_data)
    }
    if outcome := posed.outcome:
        mean, sd = outcome.values.mean(), outcome.values.std(ddof=1)
        values, basis, rate_basis = map(
            _rounded, ((outcome.values - mean) / sd, outcome.covariates.basis, outcome.rate_basis)
        )
        to_coefficients = outcome.covariates.to_coefficients
        arrays["outcomes"] = OutcomeArrays(values, mean, sd, basis, to_coefficients, outcome.first_row, rate_basis)
    return arrays


def _form(posed: CountData, priors: Priors) -> ModelForm:
    if not (outcome := posed.outcome):
        return ModelForm(posed.family, priors)
    names = [group.name for group in posed.groups]
    individual = names.index(outcome.individual) if outcome.individual else None
    return ModelForm(posed.family, priors, individual, tuple(map(names.index, outcome.rate_groups)))


def _replicates(target: Target, key: jax.Array, arrays: Data, draws: Data) -> np.ndarray:
    """Responses (replicate, row) that the fitted model might have given, for the same groups and covariates."""
    counts = arrays["counts"]
    total = draws["raw_coefficients"][..., 0].size
    chosen = np.linspace(0, total - 1, min(_REPLICATES, _MOST_REPLICATED_NUMBERS // len(counts.response))).astype(int)
    sites = {name: values.reshape(total, *values.shape[2:])[chosen] for name, values in draws.items()}
    return counts.response_unit * np.asarray(_replicate(target, jax.random.key_data(key), arrays, sites))


@partial(jax.jit, static_argnums=0)
def _replicate(target: Target, bits: jax.Array, arrays: Data, sites: Data) -> jax.Array:
    def one(key_and_draw: tuple[jax.Array, Data]) -> jax.Array:
        key, draw = key_and_draw
        trace = handlers.trace(handlers.substitute(target, draw)).get_trace(**arrays)
        if "response" in trace:
            return trace["response"]["fn"].sample(key)
        return trace["count_and_outcome"]["fn"].sample(key)[:, 0]

    return jax.lax.map(one, (jax.random.split(fast_key(bits), len(sites["raw_coefficients"])), sites))
