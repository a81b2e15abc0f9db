"""Run a search as one campaign of the runner, whose store, resuming and clusters it thereby gets."""

import hashlib
import json
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ..analysis.measures.performance import performance, terms
from ..design.cells import default_levels
from ..design.resolving import Design, prepare
from ..design.spelling import unspelled
from ..io.arguments import FilePath
from ..io.folders import output_folder, write_folder
from ..io.levels import cell_key
from ..io.wording import counted
from ..runner.campaign import Campaign
from ..runner.consent import Consent
from ..runner.goals import Goals
from ..store.reading import Store
from .aims import IntervalWidth, Power
from .chance import outlook
from .options import STORES, Running
from .problem import Problem
from .report import write_report
from .result import PlanFindings
from .search import DesignSearch, Reading

_MORE_WHEN_CORRECTED = 2  # the type I error's noise adds to the power's
_SES_TO_BE_INFLATED = 2

_Rounds = Generator[dict[int, int], Store]


class Plan(PlanFindings):
    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write plan.csv and report.html."""
        return write_folder(out, overwrite, {"plan": self.table}, partial(write_report, self))


def design_of(problem: Problem, **settings: Any) -> tuple[Design, np.ndarray]:
    """Every candidate as cells of one design, and their places in it: (scenario and then its null, candidate)."""
    candidates = problem.levels.to_dict("records")
    cells = [scenario | candidate for scenario in (*problem.scenarios, *problem.under_null) for candidate in candidates]
    listed = [{name: [level] if isinstance(level, list) else level for name, level in cell.items()} for cell in cells]
    design = prepare(problem.study, (), {**problem.settings, "cells": listed, **settings})
    names = list(dict.fromkeys(name for cell in cells[:: len(candidates)] for name in cell))
    places = {cell_key({name: cell[name] for name in names}): place for place, cell in enumerate(design.cells)}
    defaults = default_levels(problem.study.simulate) | unspelled(problem.settings.get("factors", {}))
    found = [places[cell_key({name: (defaults | cell)[name] for name in names})] for cell in cells]
    return design, np.reshape(found, (-1, len(candidates)))


def _search(problem: Problem, running: Running, more: float) -> DesignSearch:
    pace, more = problem.pace, more * running.thoroughness
    pace = replace(pace, replicates=pace.replicates * more, work=pace.work * more)
    return DesignSearch(problem.choices.efforts, problem.choices.costs, problem.sizes, problem.aim, pace, running.seed)


def make_plan(problem: Problem, running: Running, console: Console) -> Plan:
    searches = [_search(problem, running, more) for more in (1, _MORE_WHEN_CORRECTED)[: 1 + bool(problem.under_null)]]
    design, places = design_of(problem, replicates=searches[-1].most_replicates, **running.config)
    with TemporaryDirectory() as scratch:
        folder = output_folder(scratch if running.out is None else running.out, overwrite=True)
        # Named for its contents: new costs and targets reuse it, and a new pilot does not clash with it.
        digest = hashlib.sha256(json.dumps(design.identity, sort_keys=True).encode()).hexdigest()[:8]
        design = replace(design, out=folder / f"{STORES}{digest}.zarr")
        goals = SearchGoals(design, problem, searches, places, console)
        plan = goals.plan(Campaign(design, console, Consent(is_cache=True)).run(goals))
    console.print(f"\n{plan}")
    if running.out is not None:
        plan.save(running.out, overwrite=True)
    return plan


def summary(problem: Problem, rows: pd.DataFrame) -> dict[str, float]:
    """What became of some fits of one design, and each measure that the problem offers with its Monte Carlo SE."""
    table = (
        performance([rows], problem.rules, problem.own_measures)
        .set_index("quantity")
        .reindex(list(dict.fromkeys(problem.quantities.values())))
    )
    measures = {
        kind.measure + suffix: table.loc[quantity, kind.column + suffix]
        for kind, quantity in problem.quantities.items()
        for suffix in ("", "_mcse")
    }
    for kind, quantity in problem.quantities.items():
        if issubclass(kind, IntervalWidth):
            measures |= table.loc[quantity, ["coverage", "coverage_mcse"]].to_dict()
    own = rows[rows["quantity"] == problem.quantities[type(problem.aim)]]
    failed = own["status"] == "failed"
    flagged = {"n_unconverged": own["status"] == "unconverged", "n_failed": failed}
    if problem.aim.is_of_intervals:
        flagged["n_without_interval"] = own["sd"].isna() & flagged["n_unconverged"]
    counts = {name: own.loc[mask, "replicate"].nunique() for name, mask in flagged.items()}
    return {**measures, "n_fits": own["replicate"].nunique(), **counts}


class SearchGoals(Goals):
    """Carries a search's requests to the runner, and the replicates that it asked for back.

    For power, the chosen design is then run under the null. If its test rejects too often, the second search takes
    over, in which every design's power is corrected for its own type I error.
    """

    def __init__(
        self, design: Design, problem: Problem, searches: list[DesignSearch], places: np.ndarray, console: Console
    ) -> None:
        super().__init__(design)
        self.problem, self.searches, self.places, self.console = problem, searches, places, console
        self.search, self.is_corrected, self.stage = searches[0], False, ""
        self.summaries: dict[int, dict[str, float]] = {}
        self.fits: dict[int, int] = {}
        self.rounds = self._rounds()

    def first_round(self, cells: list[int]) -> dict[int, int]:
        self.cells, self.null_cells = np.split(np.array(cells)[self.places], [len(self.problem.scenarios)])
        return next(self.rounds)

    def next_round(self, store: Store, reached: dict[int, int]) -> dict[int, int]:
        try:
            return self.rounds.send(store)
        except StopIteration:
            return {}

    def plan(self, store: Store) -> Plan:
        problem, choice = self.problem, self.search.choice
        prospects = None
        if problem.pilot.draws and np.isfinite(choice.reading.value + choice.reading.mcse):
            rows = _rows(store, self.cells[0, choice.candidate], choice.replicates)
            own, drawn = (rows[rows["quantity"] == name] for name in (problem.quantities[type(problem.aim)], "draw"))
            numbers = drawn.set_index("replicate")["estimate"]
            prospects = outlook(
                problem.aim, problem.pilot.draws, terms(own, problem.aim.term), numbers, self.search.seed
            )
        each = self._scenarios(store, choice.candidate, choice.replicates, with_nulls=bool(problem.under_null))
        simulated = pd.DataFrame.from_dict(self.summaries, orient="index")
        return Plan(problem, self.search, simulated, self._worst(each), prospects, each, sum(self.fits.values()))

    def _rounds(self) -> _Rounds:
        yield from self._carry()
        if self.problem.under_null:
            (candidate, replicates, _), alpha = self.search.choice, self.problem.aim.alpha
            store = yield self._ask("Checking the type I error", {candidate: replicates}, self.null_cells)
            worst = self._worst(self._scenarios(store, candidate, replicates, with_nulls=True))
            if worst["type_i_error"] > alpha + _SES_TO_BE_INFLATED * np.sqrt(alpha * (1 - alpha) / replicates.stop):
                self.console.print("The test rejects too often, so its power will be corrected for that.")
                self.search, self.is_corrected, self.summaries = self.searches[1], True, {}
                yield from self._carry()

    def _carry(self) -> _Rounds:
        steps, readings, measure = self.search.steps(), None, self.problem.aim.measure

        def reading(row: dict[str, float], fits: int) -> Reading:
            return Reading(row[measure], row[f"{measure}_mcse"], fits, int(row["n_failed"]))

        while True:
            try:
                asked = steps.send(readings)  # type: ignore[arg-type]
            except StopIteration:
                return
            cells = np.vstack([self.cells, self.null_cells]) if self.is_corrected else self.cells
            store, readings = (yield self._ask(self.search.stage, asked, cells)), {}
            for candidate, replicates in asked.items():
                each = self._scenarios(store, candidate, replicates, with_nulls=self.is_corrected)
                self.summaries[candidate] = worst = self._worst(each)
                scenarios = tuple(reading(row, len(replicates)) for row in each)
                readings[candidate] = reading(worst, len(replicates))._replace(scenarios=scenarios)

    def _ask(self, stage: str, asked: dict[int, range], cells: np.ndarray) -> dict[int, int]:
        if self.stage != stage:
            self.stage = stage
            self.console.print(f"{stage}: {counted(len(asked), 'design')}.")
        goals = {int(cell): asked[candidate].stop for candidate in asked for cell in cells[:, candidate]}
        self.fits |= {cell: max(goal, self.fits.get(cell, 0)) for cell, goal in goals.items()}
        return goals

    def _scenarios(
        self, store: Store, candidate: int, replicates: range, *, with_nulls: bool
    ) -> list[dict[str, float]]:
        problem, aim = self.problem, self.problem.aim
        fits = [_rows(store, cell, replicates) for cell in self.cells[:, candidate]]
        each = [summary(problem, rows) for rows in fits]
        if not with_nulls:
            return each
        for row, alternatives, null_cell in zip(each, fits, self.null_cells[:, candidate], strict=True):
            # A correction takes part in choosing, so it needs fresh replicates too.
            nulls = _rows(store, null_cell, replicates if self.is_corrected else range(replicates.stop))
            null = summary(problem, nulls)
            row |= {"type_i_error": null["power"], "type_i_error_mcse": null["power_mcse"]}
            if self.is_corrected and isinstance(aim, Power):
                power, mcse = aim.at_true_size(row["power"], row["power_mcse"], null["power"], null["power_mcse"])
                # P-values need no assumption about the test: only the cut-off that rejects alpha of true nulls.
                own = [_p_values(problem, rows) for rows in (alternatives, nulls)]
                if null["power"] > aim.alpha and not np.isnan(np.concatenate(own)).any():
                    power = np.mean(own[0] < np.sort(own[1])[int(aim.alpha * len(own[1]))])
                row |= {"uncorrected_power": row["power"], "power": power, "power_mcse": mcse}
        return each

    def _worst(self, each: list[dict[str, float]]) -> dict[str, float]:
        """The scenario that is furthest from the aim, with the most troubles and the greatest type I error of any."""
        aim = self.problem.aim
        worst = dict(each[int(np.argmax([aim.badness(aim.to_scale(row[aim.measure])) for row in each]))])
        worst |= {name: max(row[name] for row in each) for name in worst if name.startswith("n_")}
        if "type_i_error" in worst:
            most = each[int(np.argmax([row["type_i_error"] for row in each]))]
            worst |= {name: most[name] for name in ("type_i_error", "type_i_error_mcse")}
        return worst


def _p_values(problem: Problem, rows: pd.DataFrame) -> np.ndarray:
    own = rows[(rows["quantity"] == problem.quantities[type(problem.aim)]) & (rows["status"] != "failed")]
    return np.asarray(own["p_value"])


def _rows(store: Store, cell: int, replicates: range) -> pd.DataFrame:
    rows = pd.concat(store.frames(cell, replicates=replicates.stop), ignore_index=True)
    return rows[rows["replicate"] >= replicates.start]
