"""The parameters of a fit as the user sees them: a table, and their draws."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...definition import Estimate
from ...engines.diagnostics import REAL_DATA, summarise
from ...io.posterior import posterior_tree
from ..gibbs.engine import GibbsFit, equally_many_draws
from ..model import Switching
from ..tables import Switches
from ..tracks import MULTIPLIERS
from .covariates import SwitchingDesign
from .schedule import Schedule
from .switching import coefficients, curves, log_odds

_SUMMARIES = "estimate", "sd", "lower", "upper", "rhat", "ess"


class FittedParameters(NamedTuple):
    table: pd.DataFrame
    """The shared ones, then switching by term, then each animal's"""
    posterior: xr.DataTree
    curves: pd.DataFrame | None


def with_ids(fits: list[GibbsFit], ids: np.ndarray) -> Iterator[tuple[GibbsFit, np.ndarray]]:
    return zip(fits, np.split(ids, len(fits)), strict=True)


def is_slope(site: str) -> bool:
    """Such a site is of a mixture of the user's terms, and means nothing by itself."""
    return "slope" in site


def fitted_parameters(
    schedule: Schedule, model: Switching, fits: list[GibbsFit], design: SwitchingDesign | None
) -> FittedParameters:
    ids, tracks = schedule.ids, schedule.tracks
    used = np.zeros((len(MULTIPLIERS), len(ids)), bool)
    used[tracks.kind, tracks.animal[tracks.interpolation()[0], None]] = True
    idle = {(MULTIPLIERS[kind], ids[animal]) for kind, animal in np.argwhere(~used)}
    rows = [
        _row(name, unit, estimate, member, fit)
        for fit, own in with_ids(fits, ids)
        for name, estimate in fit.estimates.items()
        for member, unit in enumerate(own if model.of_each_animal(name) else [""])
        if not is_slope(name) and (name, unit) not in idle
    ]
    rows.sort(key=lambda row: row[1])

    sites = equally_many_draws(model, fits)
    sites |= {name: np.where(own, sites[name], np.nan) for name, own in zip(MULTIPLIERS, used, strict=True)}
    named = {row[0] for row in rows}
    draws = {name: values for name, values in sites.items() if name in named}
    dims = {name: ["id"] for name in draws if model.of_each_animal(name)}
    by_term, plotted = [], []
    if design is not None:
        prefix, sizes = "population_" * (model.pooling == "hierarchical"), (model.states, design.basis.shape[1])
        apart = model.pooling == "separate"
        for fit, own in with_ids(fits, ids):
            odds = log_odds(fit.draws, prefix, *sizes)[0]
            units = [f"{term} | {own[0]}" if apart else term for term in design.terms]
            for name, values in coefficients(odds, design).items():
                estimate = summarise(np.moveaxis(values, -1, 0), REAL_DATA)
                by_term += [_row(name, unit, estimate, member, fit) for member, unit in enumerate(units)]
            plotted += [] if fit.status == "failed" else curves(odds, design, own[0] if apart else "", schedule.step)
        for level, label in [(prefix, "")] + [("", "animal_")] * bool(prefix):
            for name, values in coefficients(log_odds(sites, level, *sizes), design).items():
                draws[label + name], dims[label + name] = values, ["id", "term"][4 - values.ndim :]
    posterior = posterior_tree(draws, dims=dims, coords={"id": ids, "term": design.terms if design else []})
    if design is not None:
        of_terms = {name: ("term", values) for name, values in design.habits(tracks.first).items()}
        posterior["posterior"] = posterior["posterior"].to_dataset().assign_coords(of_terms)
    shared = sum(not row[1] for row in rows)
    return FittedParameters(
        pd.DataFrame(rows[:shared] + by_term + rows[shared:], columns=["quantity", "unit", *_SUMMARIES, "status"]),
        posterior,
        pd.concat(plotted, ignore_index=True) if plotted else None,
    )


def _row(name: str, unit: str, estimate: Estimate, member: int, fit: GibbsFit) -> tuple:
    return name, unit, *(getattr(estimate, summary)[member] for summary in _SUMMARIES), fit.status


def switches(model: Switching, fits: list[GibbsFit], ids: np.ndarray) -> list[Switches]:
    rows = []
    for fit, own in with_ids(fits, ids):
        levels = {"population_": [""], "": own if model.of_each_animal("alpha11") else [""]}
        for prefix, units in levels.items():
            if f"{prefix}alpha11" in fit.draws and fit.status != "failed":
                draws = zip(units, fit.draws[f"{prefix}alpha11"], fit.draws[f"{prefix}alpha21"], strict=True)
                ok = fit.status == "ok"
                rows += [Switches(unit, model.pooling, stay.ravel(), leave.ravel(), ok) for unit, stay, leave in draws]
    return rows
