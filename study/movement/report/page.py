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
from ..tables import SWITCHING, TrackTables
from .checks import by_error, held_out_check, held_out_levels, path_check, residual_levels, switching, traces
from .covariates import against_covariate
from .maps import against_time, maps

_MOST_ANIMALS, _IN_A_FIGURE = 24, 6
_MEANINGS = (
    "State 1 is transient, state 2 is area-restricted search, and any state 3 is resting. In each, gamma is how much "
    "of one step persists into the next (below 0, it reverses), and theta the mean turn in radians. alpha21 is the "
    "chance of going from state 2 to state 1 at a step, and so on, with any covariates at their average. sigma_x and "
    "sigma_y (km) and rho describe the noise in a transient step, size that of another state relative to it, and "
    "wander the movement within a step. psi multiplies an animal's location errors, psi_minor the minor axes of its "
    "ellipses, and psi_gps the errors of its GPS fixes if it has Argos fixes too. Estimates are posterior means, with "
    "95% intervals."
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
            **{
                f"of the time {row.name} ({row.lower:.0%} to {row.upper:.0%})": f"{row.estimate:.0%}"
                for row in fit.budgets.query("id == '' and state > 1").itertuples()
            },
            "converged": "yes" if fit.converged else "no",
        }
    )
    if not fit.converged:
        page.notice("Some of this fit did not converge. See Convergence before relying on it.")
    for note in fit.notes:
        page.notice(note, "info")
    _add_tracks(page, fit, animals)
    _add_budgets(page, fit)
    _add_covariates(page, fit)
    _add_parameters(page, fit)
    _add_convergence(page, fit)
    _add_path_check(page, fit)
    _add_held_out(page, fit)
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


def _add_budgets(page: Page, fit: TrackTables) -> None:
    page.section("Time in each state")
    rows = fit.budgets
    cells = [f"{row.estimate:.0%} ({row.lower:.0%} to {row.upper:.0%})" for row in rows.itertuples()]
    table = rows.assign(cell=cells).pivot(index="id", columns="name", values="cell")[rows["name"].unique()]
    table.insert(0, "animal", [name or "all together" for name in table.index])
    table = table.iloc[1:] if len(table) == 2 else table
    page.table(table.reset_index(drop=True), "Shares of the steps, with 95% intervals", folded=len(table) > 25)


def _add_covariates(page: Page, fit: TrackTables) -> None:
    rows = fit.parameters[fit.parameters["quantity"].str.startswith(SWITCHING)]
    if rows.empty:
        return
    page.section("Covariates")
    whose = " They are the typical animal's." if fit.pooling == "hierarchical" else ""
    page.text(
        "switching[1>2] is the log odds of going from state 1 to state 2 at a step, against staying. Coefficients are "
        f"on the covariates' own scales.{whose}"
    )
    page.table(_readable(rows).rename(columns={"animal": "term"}), "Coefficients", folded=len(rows) > 40, most=2500)
    for _, own in () if fit.curves is None else fit.curves.groupby("covariate", sort=False):
        page.figure(against_covariate(own))


def _add_parameters(page: Page, fit: TrackTables) -> None:
    page.section("Parameters")
    page.text(_MEANINGS)
    page.figure(switching(fit))
    rows = _readable(fit.parameters[~fit.parameters["quantity"].str.startswith(SWITCHING)])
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
        listing = _readable(short_of).rename(columns={"animal": "unit"})
        page.table(listing, "Parameters that failed or did not converge", folded=len(short_of) > 12)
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


def _add_held_out(page: Page, fit: TrackTables) -> None:
    if fit.held_out is None:
        return
    page.section("Held-out fixes")
    page.text(
        f"A second, brief fit was not shown {len(fit.held_out):,} fixes, in short blocks of time, and predicted them. "
        "If the locations' intervals are right, its 95% intervals hold about 95% of them along each axis of error."
    )
    page.figure(held_out_check(fit.held_out))
    levels = {f"% inside the {level:.0%} interval": level for level in (0.5, LEVEL)}
    summary = pd.DataFrame(
        {"error": kind, "fixes": len(fixes)}
        | {name: 100 * (held_out_levels(fixes) <= level).mean() for name, level in levels.items()}
        for kind, fixes in ({"all": fit.held_out} | by_error(fit.held_out)).items()
    )
    page.table(rounded(summary, dict.fromkeys(levels, 3)), "Coverage of held-out fixes")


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
            "Model": "A correlated random walk that switches between states, after Jonsen (2016)",
            "Software": f"ethostudy {version('ethostudy')}",
        }
    )
