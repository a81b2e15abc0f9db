"""The page about a fit of a user's counts."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...analysis.figures.style import BLUE, COLOURS, INK, SKY, VERMILION, panels, short, styled, swatch
from ...analysis.report.display import rounded
from ...analysis.report.page import Page
from ...definition import INTERVAL
from ...design.cells import spread
from ...engines.diagnostics import REAL_DATA
from ...io.numbers import significant
from ..data.posing import OutcomeData
from .naive import observed_rates
from .result import SURPRISING, CountFindings

_SCALES = {"latent": SKY, "expected": BLUE, "observed": VERMILION, "naive": INK}
_SHARES = {"repeatability": "Repeatability", "r2": "R²", "conditional_r2": "Conditional R²"}
_FAMILIES = {
    "poisson_lognormal": "Poisson-lognormal",
    "negative_binomial": "Negative binomial",
    "refractory": "Counts with a refractory period",
    "tweedie": "Tweedie amounts",
    "gamma": "Gamma intervals",
}
_OTHERS = {
    "biological_share": "Share of the variance that is biological",
    "expected_cv": "Expected CV: how much true rates vary",
    "cv_b": "CV_B: the SD of log rates among",
    "group_variance": "Variance of log rates among",
    "adjusted_repeatability_expected": "Repeatability (expected scale) without the covariates' variance, of",
    "sigma": "SD of log rates among observations",
    "expected_mean": "Mean response of an observation",
    "dispersion": "Dispersion",
    "power": "Tweedie power",
    "shape": "Gamma shape",
    "refractory": "Refractory period, as a share of the mean interval",
    "refractory_period": "Refractory period",
    "outcome_residual_sd": "Residual SD of the outcome",
}
_MOST_BINS, _MOST_TRACES, _MOST_POINTS = 30, 9, 3000


def write_report(fit: CountFindings, path: Path) -> Path:
    data = fit.data
    page = Page(f"{_FAMILIES[data.family]}: {data.formula.response}", data.formula.text)
    share, cv = (fit.quantity(name)["estimate"].iloc[0] for name in ("biological_share", "expected_cv"))
    page.headline(
        {
            "rows fitted": len(data.response),
            "mean response": significant(data.response.mean(), 3),
            "of the variance is biological": f"{share:.0%}",
            "expected CV": significant(cv, 2),
        }
    )
    if fit.verdict:
        page.notice(fit.verdict, "info")
    for note in fit.notes:
        page.notice(note)
    page.text(
        "Estimates are posterior medians, with 95% intervals in brackets. 'Naive' is a Gaussian mixed model of the "
        "response divided by its exposure, which takes stochastic error for biological variation."
    )
    if data.outcome:
        page.section("The count as a predictor")
        page.text(f"In {data.outcome.formula.text}, {data.formula.response} is the true rate per unit exposure.")
        page.table(_beside_naive(fit, "outcome_coefficient", "Coefficient"))
        caption = "Stochastic error spreads the observed rates, which flattens the naive line."
        page.figure(_outcome_figure(fit, data.outcome), caption)
    if len(shares := _shares(fit)):
        page.section("Repeatability and R²")
        page.text(
            "The expected scale is that of the true rates, and compares across studies. The latent scale is their "
            "logs. The observed scale adds the stochastic error of an observation of mean length."
        )
        page.table(_shares_table(shares))
        page.figure(_shares_figure(shares))
    page.section("Variation")
    page.table(_variation(fit))
    page.section("Coefficients")
    page.text("The model's are on the log scale. The naive ones are in the response's own unit, per unit exposure.")
    page.table(_beside_naive(fit, "coefficient", "Log scale"))
    page.section("Posterior predictive check")
    page.figure(_predictive_figure(fit))
    page.text(f"Where p is below {SURPRISING}, the model does not reproduce that feature of the data.")
    page.table(_rounded(fit.checks))
    _add_fitting(page, fit)
    return page.write(path)


def _add_fitting(page: Page, fit: CountFindings) -> None:
    page.section("Convergence and settings")
    sizes = fit.posterior["posterior"].sizes
    page.facts(
        {
            "Converged": "yes" if fit.converged else "no",
            "Largest R-hat": f"{fit.parameters['rhat'].max():.3f} (limit {REAL_DATA.rhat})",
            "Smallest ESS": f"{fit.parameters['ess'].min():,.0f} (limit {REAL_DATA.ess})",
            "Draws": f"{sizes['chain']} chains of {sizes['draw']:,}",
            "Levels": ", ".join(f"{group.name} {len(group.labels):,}" for group in fit.data.groups) or "none",
            "Priors": ", ".join(f"{name} {value:g}" for name, value in asdict(fit.priors).items()),
        }
    )
    page.figure(_trace_figure(fit))
    page.table(_rounded(fit.parameters), "Every parameter", folded=True)
    if len(fit.left_out):
        page.table(fit.left_out, "Rows left out", folded=True)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    return rounded(table, dict.fromkeys(table.select_dtypes("float"), 4))


def _with_interval(row: pd.Series) -> str:
    estimate, lower, upper = (significant(row[name], 3) for name in ("estimate", "lower", "upper"))
    return f"{estimate} ({lower} to {upper})" if lower else estimate


def _beside_naive(fit: CountFindings, name: str, heading: str) -> pd.DataFrame:
    ours, naive = (fit.quantity(each).apply(_with_interval, axis=1) for each in (name, f"{name}_naive"))
    return pd.DataFrame({"Term": ours.index, heading: ours.to_numpy(), "Naive": naive.to_numpy()})


def _variation(fit: CountFindings) -> pd.DataFrame:
    naive = {"cv_b": fit.quantity("cv_b_naive"), "expected_cv": fit.quantity("cv_naive")}
    rows = [
        (f"{label} {unit}", _with_interval(row), _with_interval(naive[name].loc[unit]) if name in naive else "")
        for name, label in _OTHERS.items()
        for unit, row in fit.quantity(name).iterrows()
    ]
    return pd.DataFrame(rows, columns=["Quantity", "Estimate", "Naive"])


def _shares(fit: CountFindings) -> pd.DataFrame:
    """The rows of every repeatability and R², by label and scale."""
    rows = [
        {"label": f"{label} of {unit}" if unit else label, "scale": scale, **row}
        for name, label in _SHARES.items()
        for scale in _SCALES
        for unit, row in fit.quantity(f"{name}_{scale}").iterrows()
    ]
    return pd.DataFrame(rows)


def _shares_table(shares: pd.DataFrame) -> pd.DataFrame:
    table = shares.assign(text=shares.apply(_with_interval, axis=1)).pivot(
        index="label", columns="scale", values="text"
    )
    table = table.reindex(index=shares["label"].unique(), columns=list(_SCALES)).fillna("")
    return table.rename(columns=str.capitalize).rename_axis("Quantity").reset_index()


@styled()
def _shares_figure(shares: pd.DataFrame) -> Figure:
    labels = list(shares["label"].unique())
    legend = {scale: swatch(colour, "o") for scale, colour in _SCALES.items()}
    figure, [[axes]] = panels((1, 1), (7, 0.7 + 0.55 * len(labels)), "Shares of variance on each scale", legend=legend)
    for number, (scale, colour) in enumerate(_SCALES.items()):
        rows = shares[shares["scale"] == scale]
        height = rows["label"].map(labels.index) + 0.17 * (number - 1.5)
        axes.hlines(height, rows["lower"], rows["upper"], color=colour)
        axes.plot(rows["estimate"], height, "o", color=colour, markersize=4, clip_on=False)
    axes.set_yticks(range(len(labels)), [short(label, 40) for label in labels])
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel="Share of variance")
    return figure


@styled()
def _outcome_figure(fit: CountFindings, outcome: OutcomeData) -> Figure:
    rates, count = observed_rates(fit.data, outcome), fit.data.formula.response
    lines = {"corrected": ("outcome_coefficient", BLUE), "naive": ("outcome_coefficient_naive", INK)}
    legend = {label: swatch(colour) for label, (_, colour) in lines.items()}
    figure, [[axes]] = panels((1, 1), (6, 3.2), "The outcome against the observed rate", legend=legend)
    axes.plot(rates[:_MOST_POINTS], outcome.values[:_MOST_POINTS], ".", color=SKY, alpha=0.6)
    axes.set(xlabel=f"Observed {short(count)} per unit exposure", ylabel=short(outcome.formula.response))
    for name, colour in lines.values():
        axes.axline((rates.mean(), outcome.values.mean()), slope=fit.quantity(name).at[count, "estimate"], color=colour)
    return figure


@styled()
def _predictive_figure(fit: CountFindings) -> Figure:
    response, replicates = fit.data.response, fit.replicates
    is_count = bool((response == response.round()).all())
    top = np.quantile(response, 0.99) or response.max()
    width = max(np.ceil(top / _MOST_BINS), 1) if is_count else top / _MOST_BINS
    first = width * (np.quantile(response, 0.002) // width)
    edges = np.arange(first, top + 2 * width, width) - (0.5 if is_count else 0)
    observed, *expected = (
        np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] for values in (response, *replicates)
    )
    lower, upper = np.quantile(expected, INTERVAL, axis=0)
    legend = {"data": swatch(INK, "o", linestyle=""), "95% of simulations": Patch(color=SKY)}
    note = f"{len(replicates)} simulations, for the same groups and covariates. The end bins hold all beyond them."
    figure, [[counts, quantiles]] = panels((1, 2), (9, 3.2), "Data and simulations from the fit", note, legend)
    counts.stairs(upper, edges, baseline=lower, fill=True, color=SKY)
    counts.plot(edges[:-1] + width / 2, observed, "o", color=INK, markersize=3.5)
    counts.set(xlabel=short(fit.data.formula.response), ylabel="Observations", ylim=(0, None))

    levels = np.linspace(0.01, 0.99, 50)
    quantiles.fill_between(levels, *np.quantile(np.quantile(replicates, levels, axis=1), INTERVAL, axis=1), color=SKY)
    quantiles.plot(levels, np.quantile(response, levels), "o", color=INK, markersize=2.5)
    quantiles.set(xlabel="Quantile", ylabel=short(fit.data.formula.response))
    return figure


@styled()
def _trace_figure(fit: CountFindings) -> Figure:
    posterior = fit.posterior["posterior"].to_dataset()
    series: dict[str, np.ndarray] = {}
    for name in ("sigma", "dispersion", "shape", "power", "cv_b", "outcome_coefficient", "coefficient"):
        if name in posterior:
            draws = posterior[name]
            units = draws[draws.dims[2]].to_numpy() if draws.ndim > 2 else [""]
            series |= {f"{name} {unit}": np.atleast_3d(draws)[..., number] for number, unit in enumerate(units)}
    names = list(series)[:_MOST_TRACES]
    rows = math.ceil(len(names) / 3)
    note = "They should overlap, with no trend."
    figure, grid = panels((rows, 3), (9, 1.5 * rows + 0.2), "The four chains", note, used=len(names))
    shown = spread(range(posterior.sizes["draw"]), 400)
    for axes, name in zip(grid.flat, names, strict=False):
        for chain, colour in zip(series[name], COLOURS, strict=False):
            axes.plot(shown, chain[shown], color=colour, linewidth=0.4, alpha=0.7)
        axes.set_title(short(name, 40))
    return figure
