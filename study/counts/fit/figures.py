"""The figures of a fit of a user's counts."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.special import betaincinv, ndtr, ndtri

from ...analysis.figures.style import BLUE, COLOURS, INK, PURPLE, SKY, VERMILION, panels, short, styled, swatch
from ...definition import INTERVAL
from ...design.cells import spread
from ..data.posing import PosedOutcome
from .naive import observed_rates
from .result import CountFindings

_SCALES = {"link": PURPLE, "latent": SKY, "expected": BLUE, "observed": VERMILION, "naive": INK}
_MOST_BINS, _MOST_TRACES, _MOST_POINTS = 30, 9, 3000


@styled()
def shares_figure(shares: pd.DataFrame) -> Figure:
    labels = list(shares["label"].unique())
    colours = {scale: colour for scale, colour in _SCALES.items() if scale in set(shares["scale"])}
    legend = {scale: swatch(colour, "o") for scale, colour in colours.items()}
    figure, [[axes]] = panels((1, 1), (7, 0.7 + 0.55 * len(labels)), "Shares of variance on each scale", legend=legend)
    for number, (scale, colour) in enumerate(colours.items()):
        rows = shares[shares["scale"] == scale]
        height = rows["label"].map(labels.index) + 0.17 * (number - (len(colours) - 1) / 2)
        axes.hlines(height, rows["lower"], rows["upper"], color=colour)
        axes.plot(rows["estimate"], height, "o", color=colour, markersize=4, clip_on=False)
    axes.set_yticks(range(len(labels)), [short(label, 40) for label in labels])
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel="Share of variance")
    return figure


@styled()
def outcome_figure(fit: CountFindings, outcome: PosedOutcome) -> Figure:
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
def effects_figure(fit: CountFindings) -> Figure | None:
    if fit.curves.empty:
        return None
    data, by_covariate = fit.data, fit.curves.groupby("covariate", sort=False)
    response, label = data.response * data.exposure.mean() / data.exposure, short(data.formula.response)
    if data.trials is not None:
        words = data.table.select_dtypes("category").get(data.formula.response)
        success = "" if words is None else f" = {short(words.cat.categories[1])}"
        response, label = response / data.trials, f"Share of {label}{success}"
    scaled = " Responses are scaled to the mean exposure." if np.ptp(data.exposure) else ""
    note = f"The mean over all groups, with its 95% interval, at the other covariates' means.{scaled}"
    figure, grid = _in_rows(by_covariate.ngroups, 2.6, "The effect of each covariate", note)
    shown = spread(range(len(response)), _MOST_POINTS)
    for axes, (name, curve) in zip(grid.flat, by_covariate, strict=False):
        values = data.table[name].iloc[shown]
        if values.dtype != float:
            values = pd.Index(curve["value"]).get_indexer(values) + 0.2 * np.sin(12.9898 * np.arange(len(shown)))
        axes.plot(values, response[shown], ".", color=SKY, alpha=0.35, markersize=3, markeredgewidth=0)
        _draw_curve(axes, curve)
        axes.set(xlabel=short(str(name)), ylabel=label)
    return figure


@styled()
def along_figure(fit: CountFindings) -> Figure | None:
    if fit.repeatability_along.empty:
        return None
    curves = fit.repeatability_along.groupby(["group", "covariate"], sort=False)
    note = (
        f"On the {fit.data.family.scale} scale, among observations at one value of the covariate, with 95% intervals."
    )
    figure, grid = _in_rows(curves.ngroups, 2.6, "Repeatability along a covariate", note)
    for axes, ((group, covariate), curve) in zip(grid.flat, curves, strict=False):
        _draw_curve(axes, curve)
        axes.set(xlabel=short(covariate), ylabel=f"Repeatability of {short(group)}", ylim=(0, 1))
    return figure


def _in_rows(count: int, height: float, title: str, note: str) -> tuple[Figure, np.ndarray]:
    rows, columns = math.ceil(count / 3), min(count, 3)
    return panels((rows, columns), (max(3 * columns, 6), height * rows + 0.2), title, note, used=count)


def _draw_curve(axes: Axes, curve: pd.DataFrame) -> None:
    values = curve["value"].infer_objects()
    if values.dtype == float:
        axes.fill_between(values, curve["lower"], curve["upper"], color=BLUE, alpha=0.3, linewidth=0, zorder=3)
        axes.plot(values, curve["estimate"], color=BLUE, zorder=4)
        return
    places = np.arange(len(curve))
    axes.vlines(places, curve["lower"], curve["upper"], color=INK, zorder=3)
    axes.plot(places, curve["estimate"], "o", color=INK, markersize=4)
    axes.set_xticks(places, [short(value, 12) for value in values], rotation=90 * (len(curve) > 3))


@styled()
def checks_figure(fit: CountFindings) -> Figure:
    legend = {"data": swatch(INK, "o", linestyle=""), "95% of simulations": Patch(color=SKY)}
    note = (
        "Simulations are for the same groups and covariates, and the end bins hold all beyond them. A residual is a "
        "response's quantile in the fitted model, as a normal score: points should follow the lines."
    )
    figure, [[counts, quantiles, trend]] = panels((1, 3), (9, 3), "Data and simulations from the fit", note, legend)
    _draw_histogram(counts, fit.data.response, fit.replicates)
    counts.set(xlabel=short(fit.data.formula.response), ylabel="Observations", ylim=(0, None))

    scores, count = ndtri(fit.fitted["residual"].to_numpy()), len(fit.fitted)
    ranks = np.unique(np.round(ndtr(np.linspace(-5, 5, 400)) * (count - 1)).astype(int))
    expected = ndtri((ranks + 0.5) / count)
    band = (ndtri(betaincinv(ranks + 1, count - ranks, level)) for level in INTERVAL)
    quantiles.fill_between(expected, *band, color=SKY, linewidth=0)
    quantiles.plot(expected, np.sort(scores)[ranks], "o", color=INK, markersize=2)
    quantiles.set(xlabel="Expected residual", ylabel="Residual")

    shown = spread(range(count), _MOST_POINTS)
    # Without the groups' effects, which were fitted to these rows and so would go with their residuals.
    linear = fit.data.covariates.design @ fit.draws["coefficients"].mean(0) + np.log(fit.data.exposure)
    trend.plot(
        pd.Series(linear).rank(pct=True).to_numpy()[shown], scores[shown], ".", color=INK, alpha=0.3, markersize=2.5
    )
    trend.hlines(ndtri([INTERVAL[0], 0.5, INTERVAL[1]]), 0, 1, color=BLUE, linewidth=0.8)
    trend.set(xlabel="Rank of the covariates' prediction", ylabel="Residual")
    return figure


def _draw_histogram(axes: Axes, response: np.ndarray, replicates: np.ndarray) -> None:
    is_count = bool((response == response.round()).all())
    bottom, top = np.quantile(response, (0.002, 0.99))
    bottom, top = (bottom, top) if top > bottom else (response.min(), response.max())
    width = max(np.ceil((top - bottom) / _MOST_BINS), 1) if is_count else (top - bottom) / _MOST_BINS
    edges = np.arange(width * (bottom // width), top + 2 * width, width) - (0.5 if is_count else 0)
    observed, *expected = (
        np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] for values in (response, *replicates)
    )
    lower, upper = np.quantile(expected, INTERVAL, axis=0)
    axes.stairs(upper, edges, baseline=lower, fill=True, color=SKY)
    axes.plot(edges[:-1] + width / 2, observed, "o", color=INK, markersize=3.5)


@styled()
def trace_figure(posterior: xr.Dataset) -> Figure:
    series: dict[str, np.ndarray] = {}
    for name in ("sigma", "dispersion", "shape", "power", "group_sd", "slope_sd", "outcome_coefficient", "coefficient"):
        if name in posterior:
            draws = posterior[name]
            units = draws[draws.dims[2]].to_numpy() if draws.ndim > 2 else [""]
            series |= {f"{name} {unit}": np.atleast_3d(draws)[..., number] for number, unit in enumerate(units)}
    names = list(series)[:_MOST_TRACES]
    figure, grid = _in_rows(len(names), 1.5, "The four chains", "They should overlap, with no trend.")
    shown = spread(range(posterior.sizes["draw"]), 400)
    for axes, name in zip(grid.flat, names, strict=False):
        for chain, colour in zip(series[name], COLOURS, strict=False):
            axes.plot(shown, chain[shown], color=colour, linewidth=0.4, alpha=0.7)
        axes.set_title(short(name, 40))
    return figure
