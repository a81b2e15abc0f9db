"""A plan's page: the recommendation, the frontier of cost and precision, and the near-equal alternatives."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from ..analysis.figures.style import BLUE, GREEN, INK, MUTED, VERMILION, panels, styled
from ..analysis.report.display import rounded
from ..analysis.report.page import Page
from ..definition import CRITICAL_Z
from ..io.numbers import significant
from ..io.wording import money, percent
from .result import PlanFindings

_PREDICTED = ("predicted", "predicted_lower", "predicted_upper")
_COSTS_AROUND = 4.0


def write_report(plan: PlanFindings, path: Path) -> None:
    problem, table = plan.problem, plan.table
    aim, efforts = problem.aim, [*problem.choices.efforts, "cost"]
    digits = {"cost": 6, **problem.choices.digits, **dict.fromkeys((*_PREDICTED, "uncorrected_power"), 3)}

    def tidy(rows: pd.DataFrame) -> pd.DataFrame:
        return rounded(rows, {name: count for name, count in digits.items() if name in rows})

    page = Page("Sampling plan", f"For {problem.subject}")
    page.notice(plan.recommendation, "info" if plan.succeeded else "warning")
    headline = {"cost": money(plan.design["cost"]), aim.label: aim.shown(plan.design[aim.measure])}
    if plan.outlook and aim.target is not None:
        headline["chance of meeting the target"] = percent(plan.outlook.chance)
    page.headline({**headline, "fits": plan.fits})
    page.text(" ".join(plan.evidence))
    for warning in plan.warnings:
        page.notice(warning)

    page.section("Cost and precision")
    page.figure(frontier(plan))
    page.table(tidy(table.loc[table["frontier"], [*efforts, *_PREDICTED]]), "The designs on the frontier", folded=True)

    page.section("Near-equal alternatives")
    listed = pd.concat([table[table["recommended"]], table[table["alternative"]]])
    page.text(
        f"The first row is the recommendation. For the others, the {aim.label} and its 95% Monte Carlo interval are "
        "predicted from all the replicates, and have not been confirmed on fresh ones."
        if len(listed) > 1
        else "No other kind of design in the ranges will do."
    )
    words = [problem.choices.describe(candidate) for candidate in listed.index]
    names = dict(zip(_PREDICTED, (aim.label, "lower", "upper"), strict=True))
    page.table(tidy(listed.assign(design=words)[["design", "cost", *_PREDICTED]]).rename(columns=names))

    if aside := problem.aside:
        page.section(aside.title)
        page.text(aside.text)
        page.table(aside.table)

    page.section("Assumptions")
    page.text(f"{problem.choices.prices} {problem.assumptions}")
    if problem.pilot.values:
        page.table(rounded(problem.pilot.table(), dict.fromkeys(("value", "lower", "upper"), 3)), "With 95% intervals")

    page.section("Simulations")
    measured = [*efforts, *(name for name in plan.confirmed if table[name].notna().any())]
    if len(plan.in_each_scenario) > 1:
        page.table(plan.scenarios, "The recommendation in each scenario")
    page.table(tidy(table.loc[table["recommended"], measured]), "The recommendation, on fresh replicates")
    page.table(tidy(table.loc[table["n_fits"] > 0, measured]), "Every design that was simulated", folded=True)
    page.write(path)


@styled()
def frontier(plan: PlanFindings) -> Figure:
    aim, table, cost = plan.problem.aim, plan.table, plan.design["cost"]
    dearest = min(cost * _COSTS_AROUND, max(table.loc[table["n_fits"] > 0, "cost"].max(), aim.budget or 0) * 1.5)
    table = table[table["cost"].between(cost / _COSTS_AROUND, dearest)]
    best, tried = table[table["frontier"]], table[table["n_fits"] > 0]
    others, chosen = table[table["alternative"]], table[table["recommended"]]

    def draw(axes: Axes) -> dict[str, Artist]:
        ends = best["predicted_lower"], best["predicted_upper"]
        axes.fill_between(best["cost"], *ends, step="post", color=BLUE, alpha=0.15, lw=0)
        errors = CRITICAL_Z * tried[f"{aim.measure}_mcse"]
        axes.vlines(tried["cost"], tried[aim.measure] - errors, tried[aim.measure] + errors, color=MUTED, lw=0.6)
        lines = {
            "frontier": axes.plot(best["cost"], best["predicted"], color=BLUE, drawstyle="steps-post"),
            "simulated": axes.plot(tried["cost"], tried[aim.measure], "o", color=MUTED, ms=3),
            "alternatives": axes.plot(others["cost"], others["predicted"], "D", color=GREEN, mfc="none", ms=5),
            "recommended" if plan.succeeded else "best found": axes.plot(
                cost, chosen[aim.measure], "*", color=VERMILION, mec="white", mew=0.5, ms=15
            ),
        }
        if aim.target is not None:
            levels = [aim.target, -aim.target] if aim.is_signed else [aim.target]
            lines["target"] = [axes.axhline(level, color=INK, ls="--", lw=0.8) for level in levels]
        if aim.budget is not None and aim.budget <= dearest:
            lines["budget"] = [axes.axvline(aim.budget, color=INK, ls=":", lw=1)]
        return {name: drawn[0] for name, drawn in lines.items()}

    title = f"The best {aim.label} that each cost buys"
    note = "The frontier is smoothed over all replicates. Its band and the bars are 95% Monte Carlo intervals."
    figure, ((axes,),) = panels((1, 1), (7.5, 3.8), title, note, draw(Figure().subplots()))
    draw(axes)
    axes.set(yscale="log" if aim.is_on_log_axis else "linear", xscale="log", xlabel="cost", ylabel=aim.label)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: money(value)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: significant(value, 3)))
    # Poor designs would squash the part that matters.
    shown = [*best["predicted"], *chosen[aim.measure], *others["predicted"]]
    if aim.target is not None:
        shown.append(aim.target)
    if aim.is_signed:
        shown += [0, -shown[-1]]
    low, high = np.nanmin(shown), np.nanmax(shown)
    if aim.is_on_log_axis:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_ylim(low / 1.15, high * 1.15)
    else:
        room = 0.15 * max(high - low, 0.2 * abs(high), 1e-9)
        axes.set_ylim(low - room, min(high + room, 1.01) if aim.is_share else high + room)
    return figure
