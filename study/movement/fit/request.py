"""Fit the switching model to real tracks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ...engines.diagnostics import REAL_DATA
from ...errors import InputError
from ...io.arguments import FilePath, Range, Seed, checked
from ...io.durations import Duration
from ...io.folders import output_folder
from ...io.output import terminal
from ...io.tables import TableSource
from ..gibbs.apart import sampling
from ..gibbs.engine import Gibbs, Headway, HeadwayListener
from ..model import Pooling, Switching
from ..reader import read_tracks
from ..studies.catalogue import METHODS
from .result import TABLES, TrackFit, tabulated
from .schedule import schedule, step_and_gap

_WARMUP, _SAMPLES = 500, 1000
_MOST_WORK = 1.5e9  # sweeps × (locations + fixes): five to fifteen minutes of one core
_SWEEP_LIMITS = 5_000, 1_000_000
_MOST_SWEEPS_TO_COMPARE = 5_000


def fit_tracks(
    sources: TableSource | Iterable[TableSource],
    step: Duration,
    *,
    pooling: Pooling = "joint",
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
        population ("hierarchical").
    out: a folder for the tables, posterior and report. Without it nothing is written.
    columns, date_order, error, crs, timezone, deployments: what the files do not show; see `read_tracks`.
    max_gap: a longer gap between fixes splits a track. By default a week, but from 5 to 28 steps.
    max_sweeps: where to give up on chains that do not agree. By default, after about ten minutes.
    compare: also make a short fit of the other pooling, to show switching both by animal and pooled.
    """
    model = Switching(checked("pooling", pooling, Pooling))
    target = METHODS[model.pooling].configure(priors=priors or {}, sampler={}).target
    seed = checked("seed", seed, Seed)
    if max_sweeps is not None:
        max_sweeps = checked("max_sweeps", max_sweeps, Annotated[int, Range(at_least=100, at_most=10**8)])
    seconds, gap = step_and_gap(step, max_gap)
    data = read_tracks(
        sources,
        columns=columns,
        date_order=date_order,
        error=error,
        crs=crs,
        timezone=timezone,
        deployments=deployments,
    )
    console = terminal(quiet=quiet, stderr=True)
    for line in (*data.reading, *data.notes):
        console.print(line)
    scheduled = schedule(data, seconds, gap)
    n_fixes, n_animals, n_locations = len(scheduled.data.fixes), len(scheduled.ids), len(scheduled.locations)
    if model.pooling == "hierarchical" and n_animals < 2:
        raise InputError("Hierarchical pooling needs at least two animals that can be fitted. Use --pooling joint.")
    if out is not None:
        written = {Path(out, f"{name}.csv").resolve() for name in TABLES}
        inputs = {*data.fixes["file"], *data.left_out["file"]}
        for name in inputs | ({deployments} if isinstance(deployments, str | os.PathLike) else set()):
            if Path(name).resolve() in written:
                raise InputError(f"The results would replace your input, {name}. Choose another folder for --out.")
        output_folder(out, overwrite)
    limit = max_sweeps or int(np.clip(_MOST_WORK / (n_locations + n_fixes), *_SWEEP_LIMITS))
    engine = Gibbs(warmup=min(_WARMUP, limit), samples=min(_SAMPLES, limit), max_sweeps=limit)
    console.print(f"Fixes: {n_fixes:,}. Animals: {n_animals:,}. Locations to fit: {n_locations:,}.")
    with ExitStack() as stack:
        report = stack.enter_context(_progress_bar(console))
        main = sampling(engine, target, seed, scheduled.tracks, watched=True, thresholds=REAL_DATA, paths=True)
        waits = {model: stack.enter_context(main)}
        if compare and n_animals > 1 and model.pooling != "hierarchical":
            other = Switching("separate" if model.pooling == "joint" else "joint")
            brief = replace(engine, max_sweeps=max(engine.samples, min(_MOST_SWEEPS_TO_COMPARE, limit // 10)))
            waits[other] = stack.enter_context(sampling(brief, replace(target, model=other), seed, scheduled.tracks))
        fits = {each: wait(report) for each, wait in waits.items()}
    result = tabulated(scheduled, model, fits, engine.chains)
    if out is not None:
        result.save(out, overwrite=True)
    for note in result.notes:
        if note not in data.notes:
            console.print(note)
    return result


@contextmanager
def _progress_bar(console: Console) -> Iterator[HeadwayListener]:
    """A bar on a terminal, and otherwise a line at each check of convergence."""
    parts = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*parts, console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task("Compiling", total=None)

        def report(headway: Headway) -> None:
            so_far = "" if np.isnan(headway.rhat) else f" (R-hat {headway.rhat:.3f}, ESS {headway.ess:.0f} so far)"
            if bar.disable and headway.planned != bar.tasks[0].total:
                console.print(f"Sampling to {headway.planned:,} sweeps{so_far}")
            text = f"Sweep {headway.sweeps:,} of {headway.planned:,}{so_far}"
            bar.update(
                task, description=text, completed=min(headway.sweeps, headway.planned - 1), total=headway.planned
            )

        yield report
