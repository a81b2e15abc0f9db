"""Run a search as one campaign of the runner, whose store, resuming and clusters it thereby gets."""

import hashlib
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ..analysis.measures.performance import performance, terms
from ..design.resolving import Design, prepare
from ..io.arguments import FilePath
from ..io.folders import output_folder, write_folder
from ..io.wording import counted
from ..runner.agreement import Consent
from ..runner.campaign import Campaign
from ..runner.goals import Goals
from ..store.reading import Store
from .aims import IntervalWidth
from .chance import outlook
from .options import STORES, Running
from .problem import Problem
from .report import write_report
from .result import PlanFindings
from .search import DesignSearch, Reading


class Plan(PlanFindings):
    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write plan.csv and report.html."""
        return write_folder(out, overwrite, {"plan": self.table}, partial(write_report, self))


def design_of(problem: Problem, **settings: Any) -> tuple[Design, list[int]]:
    """Every candidate as a cell of one design, and each candidate's place among its cells."""
    cells = problem.levels.to_dict("records")
    design = prepare(problem.study, (), {**problem.settings, "cells": cells, **settings})
    places = {tuple(cell[name] for name in problem.levels): place for place, cell in enumerate(design.cells)}
    return design, [places[tuple(cell.values())] for cell in cells]


def make_plan(problem: Problem, running: Running, console: Console) -> Plan:
    pace, more = problem.pace, running.thoroughness
    pace = replace(pace, replicates=pace.replicates * more, work=pace.work * more)
    search = DesignSearch(
        problem.choices.efforts, problem.choices.costs, problem.sizes, problem.aim, pace, running.seed
    )
    design, places = design_of(problem, replicates=search.most_replicates, **running.config)
    with TemporaryDirectory() as scratch:
        folder = output_folder(scratch if running.out is None else running.out, overwrite=True)
        # Named for its contents: new costs and targets reuse it, and a new pilot does not clash with it.
        digest = hashlib.sha256(json.dumps(design.identity, sort_keys=True).encode()).hexdigest()[:8]
        design = replace(design, out=folder / f"{STORES}{digest}.zarr")
        goals = SearchGoals(design, problem, search, places, console)
        plan = goals.plan(Campaign(design, console, Consent(is_cache=True)).run(goals))
    console.print(f"\n{plan}")
    if running.out is not None:
        plan.save(running.out, overwrite=True)
    return plan


def summary(problem: Problem, rows: pd.DataFrame) -> dict[str, float]:
    """What became of some fits of one design, and each measure that the problem offers with its Monte Carlo SE."""
    table = performance([rows]).set_index("quantity").reindex(list(dict.fromkeys(problem.quantities.values())))
    measures = {
        kind.measure + suffix: table.loc[quantity, kind.column + suffix]
        for kind, quantity in problem.quantities.items()
        for suffix in ("", "_mcse")
    }
    if IntervalWidth in problem.quantities:
        measures |= table.loc[problem.quantities[IntervalWidth], ["coverage", "coverage_mcse"]].to_dict()
    own = rows[rows["quantity"] == problem.quantities[type(problem.aim)]]
    failed = own["status"] == "failed"
    flagged = {"n_unconverged": own["status"] == "unconverged", "n_failed": failed}
    if problem.aim.is_of_intervals:
        flagged["n_without_interval"] = own["sd"].isna() & flagged["n_unconverged"]
    counts = {name: own.loc[mask, "replicate"].nunique() for name, mask in flagged.items()}
    return {**measures, "n_fits": own["replicate"].nunique(), **counts}


class SearchGoals(Goals):
    """Carries a search's requests to the runner, and the replicates that it asked for back."""

    def __init__(
        self, design: Design, problem: Problem, search: DesignSearch, places: list[int], console: Console
    ) -> None:
        super().__init__(design)
        self.problem, self.search, self.places, self.console = problem, search, places, console
        self.stage = ""
        self.steps = search.steps()
        self.summaries: dict[int, dict[str, float]] = {}

    def first_round(self, cells: list[int]) -> dict[int, int]:
        self.cells = [cells[place] for place in self.places]
        return self._ask(next(self.steps))

    def next_round(self, store: Store, reached: dict[int, int]) -> dict[int, int]:
        readings, measure = {}, self.problem.aim.measure
        for candidate, replicates in self.asked.items():
            row = self.summaries[candidate] = summary(self.problem, self._rows(store, candidate, replicates))
            readings[candidate] = Reading(row[measure], row[f"{measure}_mcse"], len(replicates), int(row["n_failed"]))
        try:
            return self._ask(self.steps.send(readings))
        except StopIteration:
            return {}

    def plan(self, store: Store) -> Plan:
        problem, choice = self.problem, self.search.choice
        rows = self._rows(store, choice.candidate, choice.replicates)
        prospects = None
        if problem.pilot.draws and np.isfinite(choice.reading.value + choice.reading.mcse):
            own, drawn = (rows[rows["quantity"] == name] for name in (problem.quantities[type(problem.aim)], "draw"))
            numbers = drawn.set_index("replicate")["estimate"]
            prospects = outlook(
                problem.aim, problem.pilot.draws, terms(own, problem.aim.term), numbers, self.search.seed
            )
        simulated = pd.DataFrame.from_dict(self.summaries, orient="index")
        return Plan(problem, self.search, simulated, summary(problem, rows), prospects)

    def _ask(self, asked: dict[int, range]) -> dict[int, int]:
        self.asked = asked
        if self.stage != self.search.stage:
            self.stage = self.search.stage
            self.console.print(f"{self.stage}: {counted(len(asked), 'design')}.")
        return {self.cells[candidate]: replicates.stop for candidate, replicates in asked.items()}

    def _rows(self, store: Store, candidate: int, replicates: range) -> pd.DataFrame:
        rows = pd.concat(store.frames(self.cells[candidate], replicates=replicates.stop), ignore_index=True)
        return rows[rows["replicate"] >= replicates.start]
