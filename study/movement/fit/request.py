"""Fit the switching model to real tracks."""

import os
import signal
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from ...errors import InputError, StudyError
from ...io.arguments import FilePath, Range, Seed, checked
from ...io.durations import Duration
from ...io.output import terminal
from ...io.tables import TableSource
from ...mixed.formula import Formula
from ..model import Pooling
from ..moments import WantedTimes, read_moments
from ..reader import TrackData, read_tracks
from ..studies.catalogue import roaming
from .covariates import wanted_by
from .folder import cleared_folder
from .posing import pose
from .result import TrackFit, save_unfitted
from .running import run_fit
from .schedule import step_and_gap
from .stopping import stoppable


def fit_tracks(
    sources: TableSource | Iterable[TableSource],
    step: Duration,
    *,
    pooling: Pooling | None = None,
    states: int = 2,
    switching: str | None = None,
    at: TableSource | None = None,
    at_columns: Mapping[str, str] | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    error: str | None = None,
    crs: str | None = None,
    timezone: str | None = None,
    deployments: TableSource | None = None,
    max_gap: Duration | None = None,
    priors: Mapping[str, float] | None = None,
    max_sweeps: int | None = None,
    compare: bool = True,
    seed: int = 0,
    quiet: bool = False,
) -> TrackFit:
    """Estimate locations and behavioural states at regular times from CSV files, xlsx files or DataFrames of fixes.

    step: the time between locations, such as "6h".
    pooling: whether animals share their parameters ("joint"), have their own ("separate"), or draw them from a
        population ("hierarchical"). By default hierarchical for three or more animals, and otherwise joint.
    states: 2 (transient and searching) or 3 (and resting).
    switching: covariates of switching, such as "~ depth + solar_time".
    at: a table of ids and times at which to estimate locations and states too. `at_columns` names its columns.
    out: a folder for the tables, posterior and report. Without it nothing is written.
    columns, date_order, error, crs, timezone, deployments: what the files do not show; see `read_tracks`.
    max_gap: a longer gap between fixes splits a track. By default a week, but from 5 to 28 steps.
    max_sweeps: where to give up on chains that do not agree. By default, after five to twenty minutes.
    compare: also make brief fits: one that predicts held-out fixes, for `compare_fits`, and one of the other pooling.

    Ctrl-C stops the sampling, and gives the fit as it stands.
    """
    pooling, seed = checked_model(pooling, states, priors), checked("seed", seed, Seed)
    if max_sweeps is not None:
        max_sweeps = checked("max_sweeps", max_sweeps, Annotated[int, Range(at_least=100, at_most=10**8)])
    seconds, gap = step_and_gap(step, max_gap)
    reading = {"date_order": date_order, "error": error, "crs": crs, "timezone": timezone, "deployments": deployments}
    data, formula, moments = read_inputs(sources, switching, at, at_columns, columns=columns, **reading)
    console = terminal(quiet=quiet, stderr=True)
    for line in (*data.reading, *data.notes):
        console.print(line)
    posed = pose(data, seconds, gap, pooling, formula, moments)
    target = roaming(posed.pooling, int(states)).configure(priors=priors or {}, sampler={}).target
    schedule = posed.schedule
    named = *data.fixes["file"].unique(), *data.left_out["file"].unique(), deployments, at
    inputs = [Path(name).absolute() for name in named if isinstance(name, str | os.PathLike)]
    # First what is known already, since a process that is killed gets no chance to write.
    if folder := None if out is None else cleared_folder(out, overwrite, inputs):
        save_unfitted(schedule, "the fit did not finish", folder)
    with stoppable() as stop:
        console.print(
            f"Fixes: {len(schedule.data.fixes):,}. Animals: {len(schedule.ids):,}. Locations to fit: "
            f"{len(schedule.locations):,}. Pooling: {posed.pooling}."
        )
        for note in posed.notes:
            console.print(note)
        try:
            result = run_fit(posed, target, seed, stop, console, max_sweeps=max_sweeps, compare=compare)
        except StudyError as fault:
            if folder:
                save_unfitted(schedule, str(fault), folder)
            raise
        result = replace(result, inputs=inputs)
        if folder:
            result.save(folder, overwrite=True)
    for note in result.notes:
        if note not in data.notes and note not in posed.notes:
            console.print(note)
    if stop.received == signal.SIGTERM:  # a program that was told to end must not go on to its next fit
        raise StudyError(f"Terminated. What the fit had is in {folder}." if folder else "Terminated.")
    return result


def checked_model(pooling: Pooling | None, states: int, priors: Mapping[str, float] | None) -> Pooling | None:
    """Refuse a model that does not exist, before any file is read. Gives the pooling."""
    roaming("joint", checked("states", states, Literal[2, 3])).configure(priors=priors or {}, sampler={})
    return pooling and checked("pooling", pooling, Pooling)


def read_inputs(
    sources: TableSource | Iterable[TableSource],
    switching: str | None,
    at: TableSource | None,
    at_columns: Mapping[str, str] | None,
    **reading: Any,
) -> tuple[TrackData, Formula | None, WantedTimes | None]:
    """`reading` is for `read_tracks`."""
    if at is None and at_columns:
        raise InputError("--at-column names a column of the table for --at. Give that too.")
    formula = None if switching is None else Formula.of_covariates(switching)
    data = read_tracks(sources, covariates=wanted_by(formula), **reading)
    if at is None:
        return data, formula, None
    dates = {name: reading[name] for name in ("date_order", "timezone")}
    moments = read_moments(at, data.fixes["id"].unique(), columns=at_columns, of_tracks=reading["columns"], **dates)
    return replace(data, reading=[*data.reading, moments.reading]), formula, moments
