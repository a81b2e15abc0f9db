"""Fit a user's counts."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from ...engines import MaximumLikelihood, Nuts, Reml
from ...engines.computing import computing
from ...errors import InputError
from ...io.arguments import FilePath, Range, Seed, checked, checked_each
from ...io.folders import output_folder, write_folder
from ...io.tables import TableSource
from ...mixed.priors import Priors
from ..data.posing import CountData, Request, pose, read
from .fitting import StrictNuts, fit
from .report import write_report
from .result import CountFindings

_SAMPLES = 1000


class CountFit(CountFindings):
    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write the tables, report.html, model.json and any posterior.nc."""
        folder = output_folder(out, overwrite)
        optional = {name: getattr(self, name) for name in ("curves", "repeatability_along", "group_effects")}
        for name in ("posterior.nc", *(f"{name}.csv" for name in optional)):  # none must outlive its fit
            (folder / name).unlink(missing_ok=True)
        self.record.write(folder)
        tables = {name: getattr(self, name) for name in ("parameters", "left_out", "fitted", "checks")}
        tables |= {name: table for name, table in optional.items() if len(table)}
        return write_folder(folder, True, tables, partial(write_report, self), self.posterior)


def fit_counts(
    data: TableSource,
    formula: str,
    *,
    exposure: str | None = None,
    family: str | None = None,
    refractory: float | None = None,
    zero_inflation: str | None = None,
    truncated: bool = False,
    outcome: str | None = None,
    individual: str | None = None,
    adjust_for: str | Sequence[str] = (),
    engine: str = "nuts",
    points: int | None = None,
    priors: Mapping[str, float] | None = None,
    samples: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> CountFit:
    """Fit a mixed model: by default, of behavioural counts with their stochastic error taken out.

    data: a CSV file, an xlsx file or a DataFrame, with one row for each observation.
    formula: as in lme4, "visits ~ age + (age|nest)".
    exposure: the column of observation times.
    family: "poisson_lognormal" (the default, with an observation-level effect), "poisson", "negative_binomial",
        "refractory", "tweedie" for amounts, "gamma" for the intervals between events, "binomial" or "gaussian".
    refractory: for that family, the commonest interval as a share of the mean interval.
    zero_inflation: the formula for the chance of an extra zero, such as "~ 1".
    truncated: whether counts are never zero. With zero inflation, that makes a hurdle model.
    outcome: "mass ~ visits + brood_size" makes the rate behind the count a predictor.
    individual: the column within which rows are repeated counts for one outcome. By default it is the grouping
        factor, if any, within which the outcome does not vary.
    adjust_for: covariates or grouping factors of the count that are no part of the rate that predicts the outcome.
    engine: "nuts" for the posterior, "ml" or "reml".
    points: for those two, of quadrature. 1 is Laplace's approximation, unchecked.
    priors: changes to `study.mixed.priors.Priors`.
    samples: draws kept from each of four chains; by default 1000.
    out: a folder for the tables, the posterior and report.html.
    """
    request = Request(formula, exposure, family, refractory, zero_inflation, truncated, outcome, individual, adjust_for)
    chosen_priors = Priors(**checked_each(priors or {}, Priors.__annotations__, "prior"))
    fitter, seed = _engine(request, engine, points, samples, bool(priors)), checked("seed", seed, Seed)
    posed = pose(read(data, request), request)
    if out is not None:
        output_folder(out, overwrite)
    found = fit_posed(posed, seed, fitter, chosen_priors)
    if out is not None:
        found.save(out, overwrite=True)
    return found


def fit_posed(
    posed: CountData, seed: int, engine: Nuts | MaximumLikelihood | None = None, priors: Priors | None = None
) -> CountFit:
    with computing():
        return CountFit.of(posed, fit(posed, engine or _sampler(_SAMPLES), priors or Priors(), seed), seed)


def _sampler(samples: int) -> Nuts:
    return StrictNuts(recentre=False, samples=samples)


def _engine(
    request: Request, name: str, points: int | None, samples: int | None, has_priors: bool
) -> Nuts | MaximumLikelihood:
    if checked("engine", str(name).casefold(), Literal["nuts", "ml", "reml"]) == "nuts":
        if points is not None:
            raise InputError("--points applies only to --engine ml or reml.")
        allowed = Annotated[int, Range(at_least=100, at_most=10_000)]
        return _sampler(checked("samples", _SAMPLES if samples is None else samples, allowed))
    if samples is not None or has_priors:
        raise InputError(f"--samples and --prior apply only to a posterior, not to --engine {name}.")
    if request.outcome or not request.model.family.has_likelihood_engine:
        what = "A count that predicts an outcome" if request.outcome else "The refractory family"
        raise InputError(f"{what} is fitted only by its posterior. Leave out --engine {name}.")
    kind = Reml if str(name).casefold() == "reml" else MaximumLikelihood
    return kind(
        points=0 if points is None else checked("points", points, Annotated[int, Range(at_least=1, at_most=100)])
    )
