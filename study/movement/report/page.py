"""The report of `study fit tracks`."""

from importlib.metadata import version
from pathlib import Path

import pandas as pd

from ...analysis.report.display import rounded
from ...analysis.report.page import Page
from ...definition import LEVEL
from ...design.cells import spread
from ...engines.diagnostics import REAL_DATA
from ...io.arguments import FilePath
from ...io.durations import exactly
from ...io.wording import plural
from ..tables import TrackTables
from .checks import by_error, path_check, residual_levels, switching, traces
from .maps import against_time, maps

_MOST_ANIMALS, _IN_A_FIGURE = 24, 6
_MEANINGS = (
    "State 1 is transient and state 2 is area-restricted search. In each, gamma is how much of one step persists into "
    "the next, and theta the mean turn in radians. alpha11 is the chance of staying transient at a step, and alpha21 "
    "that of turning transient while searching. sigma_x and sigma_y (km) and rho describe the noise in a step, and psi "
    "multiplies an animal's location errors. Estimates are posterior means, with 95% intervals."
)


def write_tracks_report(fit: TrackTables, path: FilePath) -> Path:
    step = exactly(fit.step.total_seconds())
    page = Page("Behavioural states from tracks", f"Pooling: {fit.pooling}. Time step: {step}.")
    animals = fit.states["id"].unique().tolist()
    page.headline(
        {
            plural(len(animals), "animal"): len(animals),
            "fixes fitted": len(fit.fixes),
            "rows left out": len(fit.left_out),
            "locations": len(fit.states),
            "of the time searching": f"{fit.states['state'].mean() - 1:.0%}",
            "converged": "yes" if fit.converged else "no",
        }
    )
    if not fit.converged:
        page.notice("Some of this fit did not converge. See Convergence before relying on it.")
    for note in fit.notes:
        page.notice(note, "info")
    _add_tracks(page, fit, animals)
    _add_parameters(page, fit)
    _add_convergence(page, fit)
    _add_path_check(page, fit)
    _add_data(page, fit)
    return page.write(path)


def _add_tracks(page: Page, fit: TrackTables, animals: list[str]) -> None:
    shown = spread(animals, _MOST_ANIMALS)
    page.section("Maps")
    if len(animals) > 1 and len({fit.projection.planes[animal] for animal in animals}) == 1:
        page.figure(maps(fit, {"": animals}, "All animals"))
    if len(shown) < len(animals):
        page.text(f"{len(shown)} of the {len(animals):,} animals have panels of their own. states.csv holds them all.")
    page.figure(maps(fit, {animal: [animal] for animal in shown}, "By animal"))
    page.section("Position over time")
    for start in range(0, len(shown), _IN_A_FIGURE):
        page.figure(against_time(fit, shown[start : start + _IN_A_FIGURE]))


def _add_parameters(page: Page, fit: TrackTables) -> None:
    page.section("Parameters")
    page.text(_MEANINGS)
    page.figure(switching(fit))
    rows = _readable(fit.parameters)
    shared, own = rows[rows["animal"] == ""], rows[rows["animal"] != ""]
    if len(shared):
        page.table(shared.drop(columns="animal"), "Of all the animals")
    if len(own):
        page.table(own, "Of each animal", folded=len(own) > 20, most=2500)


def _readable(parameters: pd.DataFrame) -> pd.DataFrame:
    rows = rounded(parameters, {**dict.fromkeys(("estimate", "sd", "lower", "upper"), 3), "rhat": 4})
    return rows.assign(ess=rows["ess"] // 1).rename(columns={"unit": "animal"})


def _add_convergence(page: Page, fit: TrackTables) -> None:
    page.section("Convergence")
    rows = fit.parameters
    page.facts(
        {
            "Required": f"R-hat at most {REAL_DATA.rhat:g} and ESS at least {REAL_DATA.ess:g}",
            "Greatest R-hat": f"{rows['rhat'].max():.3f}",
            "Least ESS": f"{rows['ess'].min():,.0f}",
            "Sampling": f"{fit.chains} chains of up to {fit.sweeps:,} sweeps",
        }
    )
    if len(short_of := rows[rows["status"] != "ok"]):
        page.table(_readable(short_of), "Parameters that failed or did not converge", folded=len(short_of) > 12)
    page.figure(traces(fit))


def _add_path_check(page: Page, fit: TrackTables) -> None:
    page.section("Fit to the fixes")
    page.figure(path_check(fit))
    distance, outside = "median distance (km)", "% of residuals outside the 95% interval"
    summary = pd.DataFrame(
        {
            "error": kind,
            "fixes": len(fixes),
            distance: fixes["distance_km"].median(),
            outside: 100 * (residual_levels(fixes) > LEVEL).mean(),
            "outliers": fixes["outlier"].sum(),
        }
        for kind, fixes in by_error(fit.fixes).items()
    )
    page.table(rounded(summary, {distance: 2, outside: 2}), "By kind of error")
    page.text("Outliers lie beyond the error model's 99.9% interval. They stay in the fit, but have little weight.")
    worst = fit.fixes[fit.fixes["outlier"]].sort_values("distance_km", ascending=False)
    if len(worst):
        listing = rounded(worst[["id", "date", "lon", "lat", "lc", "distance_km", "row"]], {"distance_km": 3})
        page.table(listing, "Outliers, furthest first", folded=True, most=100)


def _add_data(page: Page, fit: TrackTables) -> None:
    page.section("Data")
    page.table(fit.animals.loc[:, (fit.animals != "").any()], "Animals")
    if len(fit.left_out):
        page.table(fit.left_out["reason"].value_counts().reset_index(name="rows"), "Rows left out")
    files = pd.concat([fit.fixes["file"], fit.left_out["file"]]).unique()
    page.facts(
        {
            "Files": ", ".join(Path(name).name for name in files),
            "Projection": fit.projection,
            "Model": "Jonsen (2016): a correlated random walk that switches between two states",
            "Software": f"ethostudy {version('ethostudy')}",
        }
    )
