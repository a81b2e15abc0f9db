"""Run a fit and the brief ones that go beside it, each in a process of its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ...engines.base import Target
from ...engines.diagnostics import REAL_DATA
from ...errors import StudyError
from ..gibbs.apart import SamplerProcess, sampling
from ..gibbs.engine import Gibbs, GibbsFit, Headway, HeadwayListener
from ..model import Switching
from ..tracks import Tracks
from .held_out import held_out, scored
from .posing import PosedTracks
from .result import TrackFit, joined_paths, tabulated
from .stopping import StopRequest

_WARMUP, _SAMPLES = 500, 1000
_MOST_WORK = 6e8  # sweeps × (locations + fixes): five to twenty minutes of one core
_SWEEP_LIMITS = 5_000, 1_000_000
_MOST_SWEEPS_TO_COMPARE = 5_000


def run_fit(
    posed: PosedTracks,
    target: Target,
    seed: int,
    stop: StopRequest,
    console: Console,
    *,
    max_sweeps: int | None,
    compare: bool,
) -> TrackFit:
    schedule, tracks, model = posed.schedule, posed.schedule.tracks, target.model
    assert isinstance(model, Switching)
    limit = max_sweeps or int(np.clip(_MOST_WORK / (len(tracks.animal) + len(tracks.fixes)), *_SWEEP_LIMITS))
    engine = Gibbs(warmup=min(_WARMUP, limit), samples=min(_SAMPLES, limit), max_sweeps=limit)
    brief = replace(engine, max_sweeps=max(engine.samples, min(_MOST_SWEEPS_TO_COMPARE, limit // 10)))
    hidden = held_out(schedule) & compare
    notes: list[str] = []
    with ExitStack() as stack:

        def start(engine: Gibbs, model: Switching, tracks: Tracks, **options: Any) -> SamplerProcess:
            process = stack.enter_context(sampling(engine, replace(target, model=model), seed, tracks, **options))
            stop.tell(process.stop)
            return process

        def unless_lost(process: SamplerProcess, purpose: str) -> list[GibbsFit]:
            """The main fit is worth having without a brief one."""
            try:
                return process.wait(report)
            except StudyError as error:
                notes.append(f"The brief fit {purpose} was lost. {error}")
                return []

        report = stack.enter_context(_progress_bar(console))
        main = start(engine, model, tracks, watched=True, thresholds=REAL_DATA, paths=True)
        blind = start(brief, model, tracks.of_fixes(~hidden), paths=True) if hidden.any() else None
        other = replace(model, pooling="separate" if model.pooling == "joint" else "joint")
        shows_both = compare and len(schedule.ids) > 1 and model.pooling != "hierarchical"
        rival = start(brief, other, tracks) if shows_both else None

        fits, stopped = {model: main.wait(report)}, bool(stop.received)
        if not fits[model]:
            raise StudyError("The fit was stopped before its warm-up had ended, so it has no results.")
        if all(fit.status == "failed" for fit in fits[model]):
            blind = rival = None
        blind_fits = unless_lost(blind, "without the held-out fixes") if blind else []
        if rival and (found := unless_lost(rival, "of the other pooling")):
            fits[other] = found

    for_times, for_fixes = np.random.default_rng(seed).spawn(2)
    result = tabulated(posed, model, fits, engine.chains, for_times, stopped=stopped)
    if blind_fits and len(table := scored(schedule, hidden, joined_paths(blind_fits), for_fixes)):
        result = result.with_held_out(table, all(fit.status == "ok" for fit in blind_fits))
    elif compare and not stop.received and not notes:
        cause = "the fit without them broke down" if hidden.any() else "the tracks are too short to spare any"
        notes.append(f"There is no check against held-out fixes, since {cause}.")
    return replace(result, notes=[*result.notes, *notes])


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
