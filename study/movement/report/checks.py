"""Figures of a track fit's parameters, of its chains, and of its path against the fixes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, stdtr

from ...analysis.figures.style import (
    BLUE,
    COLOURS,
    INK,
    MUTED,
    SMALL,
    VERMILION,
    panels,
    short,
    styled,
    swatch,
    text_width,
)
from ...definition import INTERVAL
from ...design.cells import spread
from ..tables import TrackTables

_MOST_ANIMALS, _MOST_TRACES, _MOST_RESIDUALS = 40, 9, 20_000
_FEWEST_FOR_A_CURVE = 20
_QUANTILES = sorted([*INTERVAL, 0.25, 0.5, 0.75])
_KINDS = {"ellipse": "Argos ellipse", "gps": "GPS", "sd": "stated SD"}
_CLASS_ORDER = [*(f"class {name}" for name in "3210ABZ"), *_KINDS.values()]
_SWITCHES = {"alpha11": "α₁₁: stays transient", "alpha21": "α₂₁: searching turns transient"}


@styled()
def switching(fit: TrackTables) -> Figure | None:
    """Jonsen, Figure 2: the switching probabilities of each animal, and of all pooled."""
    if not fit.switching:
        return None
    animals = list(dict.fromkeys(row.unit for row in fit.switching if row.unit))
    pooled = [""] if any(not row.unit for row in fit.switching) else []
    units = pooled + spread(animals, _MOST_ANIMALS)
    rows = [row for row in fit.switching if row.unit in units]
    poolings = list(dict.fromkeys(row.pooling for row in rows))
    colours = {pooling: VERMILION if pooling == "separate" else BLUE for pooling in poolings}
    labels = [short(unit) or "pooled" for unit in units]
    note = "Posterior medians with 50% and 95% intervals; the band repeats the pooled 95% interval."
    if not all(row.converged for row in rows):
        note += " Hollow: did not converge."
    if len(animals) > _MOST_ANIMALS:
        note += f" {_MOST_ANIMALS} of {len(animals):,} animals are shown."
    legend = {pooling: swatch(colour, "o") for pooling, colour in colours.items()}
    size = (7 + max(text_width(label, SMALL) for label in labels), 0.16 * len(rows) + 0.08 * len(units) + 0.8)
    figure, (both,) = panels((1, 2), size, "Switching probabilities", note, legend, sharey=True)
    apart = 0.36 if len(rows) > len(units) else 0  # where an animal has a row for each pooling
    y = [units.index(row.unit) + (apart * (poolings.index(row.pooling) - 0.5) if row.unit else 0) for row in rows]
    inks = [colours[row.pooling] for row in rows]
    for axes, (name, meaning) in zip(both, _SWITCHES.items(), strict=True):
        lower, first, median, third, upper = np.array([np.quantile(getattr(row, name), _QUANTILES) for row in rows]).T
        for row, low, high in zip(rows, lower, upper, strict=True):
            if not row.unit:
                axes.axvspan(low, high, color=BLUE, alpha=0.12, linewidth=0)
        axes.hlines(y, lower, upper, inks, linewidth=1)
        axes.hlines(y, first, third, inks, linewidth=3)
        faces = [ink if row.converged else "white" for ink, row in zip(inks, rows, strict=True)]
        axes.scatter(median, y, 26, faces, edgecolors=inks, zorder=3)
        axes.set(xlim=(-0.02, 1.02), ylim=(len(units) - 0.4, -0.6), xlabel=meaning)
    both[0].set_yticks(range(len(units)), labels)
    return figure


@styled()
def traces(fit: TrackTables) -> Figure | None:
    """The chains of the parameters that have the fewest effective draws."""
    posterior = fit.posterior["posterior"]
    rows = fit.parameters[fit.parameters["quantity"].isin(list(posterior.data_vars))].dropna(subset="ess")
    rows = rows.join(fit.parameters.groupby("quantity").cumcount().rename("place")).nsmallest(_MOST_TRACES, "ess")
    if rows.empty:
        return None
    down = -(-len(rows) // 3)
    note = "One colour for each chain. Chains that have converged overlap, and have no trend."
    figure, grid = panels((down, 3), (9.6, 1.55 * down + 0.1), "The slowest-mixing parameters", note, used=len(rows))
    for axes, row in zip(grid.flat, rows.itertuples(), strict=False):
        draws = posterior[row.quantity]
        if "term" in draws.dims:  # the table has them in this order
            draws = draws.stack(unit=list(draws.dims)[2:]).isel(unit=row.place)
        chains = (draws.sel(id=row.unit) if "id" in draws.dims else draws).transpose("draw", "chain").to_numpy()
        kept = np.array(spread(range(len(chains)), 400))
        for chain, colour in zip(chains[kept].T, COLOURS, strict=False):
            axes.plot(kept, chain, color=colour, linewidth=0.4, alpha=0.8)
        name = f"{row.quantity}, {short(row.unit, 22)}" if row.unit else row.quantity
        axes.set_title(f"{name}\nR-hat {row.rhat:.3f}, ESS {row.ess:,.0f}", size=SMALL)
        axes.set_xticks([])
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return figure


def by_error(fixes: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The fixes of each Argos class and each other kind of error."""
    kinds = fixes["error"].map(_KINDS).fillna("class " + fixes["lc"]).replace("class ", "stated class")
    groups = dict(iter(fixes.groupby(kinds)))
    return {kind: groups[kind] for kind in dict.fromkeys([*_CLASS_ORDER, *groups]) if kind in groups}


def residual_levels(fixes: pd.DataFrame) -> np.ndarray:
    """For each residual, the level of the error model's narrowest central interval that holds it."""
    fixes = fixes.iloc[:: len(fixes) // _MOST_RESIDUALS + 1]
    levels = [
        2 * stdtr(fixes[f"df_{axis}"].to_numpy(), fixes[f"residual_{axis}"].abs().to_numpy()) - 1 for axis in "12"
    ]
    return np.concatenate(levels)


def held_out_levels(fixes: pd.DataFrame) -> np.ndarray:
    """As `residual_levels`, of the predictive intervals."""
    return 2 * ndtr(fixes[["residual_1", "residual_2"]].abs().to_numpy().ravel()) - 1


@styled()
def path_check(fit: TrackTables) -> Figure:
    """How far the fixes lie from the path, and whether the error model expects that."""
    groups = by_error(fit.fixes)
    legend = _lines(groups)
    note = (
        "Left: medians, and the ranges of 50% and 95% of the fixes. Right: the path was fitted to these fixes, so "
        "curves should lie on or above the diagonal; one well below it means larger errors than the model allows."
    )
    figure, ((distances, shares),) = panels((1, 2), (9.0, 3.2), "The fitted path against the fixes", note, legend)
    for place, (kind, fixes) in enumerate(groups.items()):
        lower, first, median, third, upper = np.quantile(fixes["distance_km"].clip(lower=1e-4), _QUANTILES)
        distances.hlines([place] * 2, [lower, first], [upper, third], legend[kind].get_color(), linewidth=[1, 4])
        distances.plot(median, place, "o", color=INK, markerfacecolor="white", markersize=5)
    distances.set(xscale="log", xlabel="Distance from the path (km)", ylim=(len(groups) - 0.5, -0.5))
    distances.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    distances.xaxis.set_minor_locator(NullLocator())
    distances.set_yticks(range(len(groups)), list(groups))
    _draw_coverage(shares, {kind: residual_levels(fixes) for kind, fixes in groups.items()}, legend)
    shares.set(xlabel="Level of the error model's interval", ylabel="Share of residuals inside")
    return figure


@styled()
def held_out_check(held_out: pd.DataFrame) -> Figure:
    """Whether intervals hold their share of the fixes that the fit had not seen."""
    groups = {kind: fixes for kind, fixes in by_error(held_out).items() if len(fixes) >= _FEWEST_FOR_A_CURVE}
    legend = _lines(groups) | {"all": swatch(MUTED)}
    note = "Curves should follow the diagonal. One below it means intervals that are too narrow."
    figure, ((axes,),) = panels((1, 1), (5.5, 3.6), "Coverage of held-out fixes", note, legend)
    _draw_coverage(axes, {kind: held_out_levels(fixes) for kind, fixes in (groups | {"all": held_out}).items()}, legend)
    axes.set(xlabel="Level of the predictive interval", ylabel="Share of held-out fixes inside")
    return figure


def _lines(kinds: Iterable[str]) -> dict[str, Line2D]:
    return {
        kind: swatch(COLOURS[index % len(COLOURS)], linestyle="-" if index < len(COLOURS) else "--")
        for index, kind in enumerate(kinds)
    }


def _draw_coverage(axes: Axes, levels: dict[str, np.ndarray], lines: dict[str, Line2D]) -> None:
    nominal = np.linspace(0, 1, 51)
    for kind, own in levels.items():
        inside = np.searchsorted(np.sort(own), nominal, side="right") / len(own)
        axes.plot(nominal, inside, color=lines[kind].get_color(), linestyle=lines[kind].get_linestyle())
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
