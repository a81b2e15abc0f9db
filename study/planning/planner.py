"""Run a search as one campaign of the runner, whose store, resuming and clusters it thereby gets."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
from rich.console import Console

from ..analysis.measures.performance import performance
from ..design.config import compose_config
from ..design.resolving import Design, prepare
from ..errors import InputError
from ..io.arguments import Range, checked
from ..io.folders import output_folder
from ..io.wording import counted
from ..runner.campaign import Campaign
from ..runner.goals import Goals
from ..store.reading import Store
from .aims import MEASURES
from .chance import outlook
from .problem import Choices, Problem
from .result import Plan
from .search import Reading, Search
from .wording import money

_STORES = "simulations-"


@dataclass(frozen=True)
class Settings:
    """How and where to run. Checked at once, so that a mistake does not wait for the pilot's fit."""

    out: str | os.PathLike[str] | None
    overwrite: bool
    thoroughness: float
    seed: int
    cluster: str | Mapping[str, Any] | None

    def __post_init__(self) -> None:
        checked("--thoroughness", self.thoroughness, Annotated[float, Range(at_least=0.1, at_most=100)])
        checked("--seed", self.seed, Annotated[int, Range(at_least=0, below=2**32)])
        compose_config(None, (), self.config)
        if self.out is not None and Path(self.out).exists():
            # An interrupted plan has left only its store, and goes on from there.
            resuming = all(path.name.lstrip(".").startswith(_STORES) for path in Path(self.out).glob("*"))
            output_folder(self.out, self.overwrite or resuming)

    @property
    def config(self) -> dict[str, Any]:
        return {"seed": self.seed, "cluster": self.cluster or {}}


def require_affordable(choices: Choices, budget: float | None) -> None:
    if budget is not None and budget < choices.costs.min():
        cheapest = choices.describe(int(choices.costs.argmin()))
        raise InputError(
            f"A --budget of {money(budget)} is below the smallest design: {cheapest}, at {money(choices.costs.min())}. "
            "Raise the budget, or lower the ranges."
        )


def design_of(problem: Problem, **settings: Any) -> tuple[Design, list[int]]:
    """Every candidate as a cell of one design, and each candidate's place among its cells."""
    cells = problem.levels.to_dict("records")
    design = prepare(problem.study, (), {**problem.settings, "cells": cells, **settings})
    places = {tuple(cell[name] for name in problem.levels): place for place, cell in enumerate(design.cells)}
    return design, [places[tuple(cell.values())] for cell in cells]


def make_plan(problem: Problem, settings: Settings, console: Console) -> Plan:
    pace, more = problem.pace, settings.thoroughness
    pace = replace(pace, replicates=pace.replicates * more, work=pace.work * more)
    search = Search(problem.choices.efforts, problem.choices.costs, problem.sizes, problem.aim, pace, settings.seed)
    design, places = design_of(problem, replicates=search.most_replicates, **settings.config)
    with _folder(settings.out) as folder:
        # Named for its contents: new costs and targets reuse it, and a new pilot does not clash with it.
        digest = hashlib.sha256(json.dumps(design.identity, sort_keys=True).encode()).hexdigest()[:8]
        design = replace(design, out=folder / f"{_STORES}{digest}.zarr")
        goals = SearchGoals(design, problem, search, places, console)
        Campaign(design, console).run(goals)
        plan = goals.plan(Store.open(design.out))
    console.print(f"\n{plan}")
    if settings.out is not None:
        plan.save(settings.out, overwrite=True)
    return plan


@contextmanager
def _folder(out: str | os.PathLike[str] | None) -> Iterator[Path]:
    if out is not None:
        yield output_folder(out, overwrite=True)
        return
    with TemporaryDirectory() as scratch:
        yield Path(scratch)


def summary(problem: Problem, rows: pd.DataFrame) -> dict[str, float]:
    """What became of some fits of one design, and each measure that the problem offers with its Monte Carlo SE."""
    table = performance([rows]).set_index("quantity").reindex(list(dict.fromkeys(problem.quantities.values())))
    measures = {
        measure + suffix: table.loc[quantity, MEASURES[measure].column + suffix]
        for measure, quantity in problem.quantities.items()
        for suffix in ("", "_mcse")
    }
    if "interval_width" in problem.quantities:
        measures |= table.loc[problem.quantities["interval_width"], ["coverage", "coverage_mcse"]].to_dict()
    own = rows[rows["quantity"] == problem.quantities[problem.aim.measure]]
    failed = own["status"] == "failed"
    flagged = {"n_unconverged": own["status"] == "unconverged", "n_failed": failed}
    if problem.aim.measure in ("interval_width", "power"):
        flagged["n_without_interval"] = own["sd"].isna() & ~failed
    counts = {name: own.loc[mask, "replicate"].nunique() for name, mask in flagged.items()}
    return {**measures, "n_fits": own["replicate"].nunique(), **counts}


class SearchGoals(Goals):
    """Carries a search's requests to the runner, and the replicates that it asked for back."""

    def __init__(self, design: Design, problem: Problem, search: Search, places: list[int], console: Console) -> None:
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
            usable = rows[rows["status"] != "failed"].set_index("replicate")
            own, drawn = (usable[usable["quantity"] == q] for q in (problem.quantities[problem.aim.measure], "draw"))
            losses = problem.aim.losses(own).groupby("replicate").mean()
            prospects = outlook(problem.aim, problem.pilot.draws, losses, drawn["estimate"], self.search.seed)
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
