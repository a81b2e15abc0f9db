"""Run one replicate again in this process."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import pandas as pd
import xarray as xr

from ..definition import Study
from ..design.cells import as_list
from ..design.identity import file_digest
from ..design.resolving import resolve
from ..design.seeds import Keys
from ..engines.computing import computing
from ..errors import InputError, StudyWarning, require_known
from ..io.arguments import FilePath, Range, checked
from ..io.levels import describe
from ..io.posterior import posterior_tree
from ..store.choosing import cells_with
from ..store.comparing import SIMULATOR, changes_between, title_of
from ..store.reading import Store
from ..store.records import STATISTICS, Outcome
from .batches import Batch, Span
from .driver import off_the_gpus
from .fitting import Observer, fitter_of
from .simulation import Simulated, as_keys


@dataclass(frozen=True)
class Replay:
    """One replicate: its data and truth, each method's estimates, and each Bayesian method's draws for ArviZ."""

    levels: dict[str, Any]
    data: dict[str, Any]
    truth: dict[str, Any]
    estimates: pd.DataFrame
    posteriors: dict[str, xr.DataTree]


class Replayer:
    """Loads the study that a store names. Unlike reading the store, this runs the study's code."""

    def __init__(self, store: Store, choice: Mapping[str, Any], study: Study | None = None) -> None:
        choice = dict(choice)
        if "replicate" not in choice:
            raise InputError("Name the replicate, as in replicate=0. They are numbered from 0.")
        self.replicate = checked("replicate", choice.pop("replicate"), int)
        methods = as_list(choice.pop("method", None) or store.methods)
        for method in methods:
            require_known(method, store.methods, "method")
        cell = _find_cell(store, choice)
        if self.replicate not in (held := Range(at_least=0, below=len(store.outcomes(cell, methods[0])))):
            raise InputError(f"replicate must be {held}, not {self.replicate}.")
        self.span = Span(cell, store.levels[cell], range(self.replicate, self.replicate + 1))

        config, identity = store.attrs["config"], store.attrs["fingerprints"]
        if config["mode"] == "calibration" and len(methods) > 1:
            raise InputError(f"In calibration each method has data of its own. Name one, as in method={methods[0]}.")
        address = config["study"]
        if study is None and not address:
            raise InputError("This study was defined in a script or notebook: call study.replay(..., study=STUDY).")
        settings = {part: {name: identity["methods"][name][part] for name in methods} for part in ("priors", "sampler")}
        only = {"factors": {name: [level] for name, level in self.span.levels.items()}, "cells": [], "exclude": []}
        if address and ".py" in address:
            only["study"] = os.path.normpath(store.path.resolve().parent / address)
        unused = {"until": {"mcse": None, "measure": "bias", "quantity": None}, "timeout": None}
        design = resolve(
            {**config, **only, **settings, **unused, "methods": methods, "level": identity["level"]}, study
        )
        self.changes = []
        for part, now in {SIMULATOR: design.identity[SIMULATOR], **design.identity["methods"]}.items():
            was = identity["methods"].get(part, identity[SIMULATOR])
            files = {path: file_digest(design.folder / path) for path in was["files"]}
            if found := changes_between(was, now | {"files": files}, part).all:
                self.changes.append(f"{title_of(part)} may give other results than those stored: {'; '.join(found)}")
        keys = Keys(identity["seed"], identity["unkeyed"])
        self.fitter = fitter_of(replace(design, keys=keys))

    def simulated(self, method: str | None = None) -> Simulated:
        """The data set and its truth, as the simulator gives them or as a method takes them."""
        levels = self.span.levels
        with computing():
            if self.fitter.calibrations:
                ((name, calibration),) = self.fitter.calibrations.items()
                return calibration.draw(self._key(name), self.fitter.simulated(name, [self.span]).take(0).data, levels)
            if method:
                return self.fitter.simulated(method, [self.span]).take(0)
            return self.fitter.simulator.replicates(levels, self.span.replicates).take(0)

    def _key(self, method: str) -> jax.Array:
        return as_keys(self.fitter.keys.words(self.span.levels, self.span.replicates, method)[0])

    def fit(self, method: str) -> tuple[pd.DataFrame, xr.DataTree | None]:
        """A method's estimates and posterior. Exceptions pass through, with their traceback."""
        data = self.simulated(method).data
        with computing():
            width = self.fitter.width(method, self.span.levels)
            fitted = self.fitter.fit(Batch(method, ()), [self.span], width, Observer(), aligned=True, alone=True)
            for line in fitted.warnings.get(0, "").splitlines():
                warnings.warn(f"method {method}: {line}", StudyWarning, stacklevel=2)
            draws = self.fitter.methods[method].draws(self._key(method), data)
        rows = [
            (method, quantity, unit, *numbers)
            for quantity, summary in sorted(fitted.summaries.items())
            for unit, numbers in enumerate(summary.reshape(-1, len(STATISTICS)), start=summary.ndim - 2)
        ]
        estimates = pd.DataFrame(rows, columns=["method", "quantity", "unit", *STATISTICS])
        estimates["status"] = [Outcome(int(code)).name.lower() for code in estimates["status"]]
        return estimates, posterior_tree(draws, observed=data) if draws else None


@off_the_gpus()
def replay(store: FilePath, /, *, study: Study | None = None, **choice: Any) -> Replay:
    """Run a replicate again: `replay("pilot.zarr", mean_events=5, replicate=17, method="glmm")`.

    Name a level of each factor that varies. Give `study` if it was defined in a script or notebook.
    """
    replayer = Replayer(Store.open(store), choice, study)
    for change in replayer.changes:
        warnings.warn(change, StudyWarning, stacklevel=2)
    fits = {method: replayer.fit(method) for method in replayer.fitter.methods}
    data, truth = replayer.simulated()
    estimates = pd.concat([rows for rows, _ in fits.values()], ignore_index=True)
    posteriors = {method: tree for method, (_, tree) in fits.items() if tree is not None}
    return Replay(replayer.span.levels, dict(data), dict(truth), estimates, posteriors)


def _find_cell(store: Store, choice: Mapping[str, Any]) -> int:
    cells = store.cells.loc[cells_with(store, choice, store.cells.index)]
    if len(cells) > 1:
        undecided = {name: cells[name].iloc[0] for name in cells if cells[name].nunique() > 1}
        raise InputError(f"{len(cells)} cells match. Add a level of each factor that varies: {describe(undecided)}")
    return int(cells.index[0])
