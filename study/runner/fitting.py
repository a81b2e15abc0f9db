"""Simulate, fit and summarise a batch.

On a CPU, a result is the same to the last bit however the work is cut into batches. Where a method's rounding could
depend on its group, replicate r is always fitted in lane r % width of the same complete group.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from ..definition import Estimate, Estimates, Method, Study
from ..design.cells import Levels
from ..design.loading import explain
from ..design.seeds import key_words
from ..engines.lanes import lanes_for
from ..errors import InputError
from ..store.records import STATISTICS, STATUS, Outcome, Results
from .batches import Batch, Finished, Span, count_fits
from .calibration import Calibration
from .reasons import Reasons, reasons_in
from .simulation import Simulated, Simulator, Structure, as_keys, concatenate, structure_of

Summaries = dict[str, np.ndarray]
"""For each quantity, (statistic, replicate) or (unit, statistic, replicate)."""


class Fitter:
    """Everything that a worker needs to know about a study. Use it inside `computing()`."""

    def __init__(self, study: Study, methods: Mapping[str, Method], seed: int, *, calibrate: bool = False) -> None:
        self.study, self.methods, self.seed = study, methods, seed
        self.simulator = Simulator(study.simulate, seed)
        self.calibrations = {name: Calibration(name, methods[name], self.simulator) for name in methods if calibrate}
        self._compiled: set[tuple[str, Structure]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get only the code that they run, and compile it for themselves."""
        study = replace(self.study, methods=self.methods, check=None, figures=())
        return partial(Fitter, calibrate=bool(self.calibrations)), (study, self.methods, self.seed)

    def width(self, method: str, levels: Levels, *, on_gpu: bool = False) -> int:
        """How many replicates must be fitted together."""
        if self.calibrations or self.methods[method].one_at_a_time:
            return 1
        size = self.simulator.size(levels)
        width = self.methods[method].width(size)
        return max(width, lanes_for(size, most=4096, numbers=2**20)) if on_gpu else width

    def run(
        self, batch: Batch, *, on_gpu: bool = False, announce: Callable[[list[Span]], None] | None = None
    ) -> Finished:
        """Fit a batch. `announce` is told of each piece of work before it starts."""
        levels = batch.spans[0].levels
        width = self.width(batch.method, levels, on_gpu=on_gpu)
        step = width
        if self.methods[batch.method].one_at_a_time and not batch.losses:
            step = self.methods[batch.method].width(self.simulator.size(levels))
        groups = _groups(batch.spans, 1 if batch.is_isolated else step, packed=on_gpu)
        results: list[Results] = []
        timed_fits, timed_seconds, kind = 0, 0.0, (batch.method, structure_of(levels))
        for group in groups:
            if announce:
                announce(group)
            began = time.perf_counter()
            results += self._attempt(batch.method, group, width, aligned=not on_gpu, alone=batch.is_isolated)
            if kind in self._compiled:
                timed_fits += max(1 if self.methods[batch.method].fits_each_alone else width, count_fits(group))
                timed_seconds += time.perf_counter() - began
            self._compiled.add(kind)
        return Finished(_merge(results), jax.devices()[0].device_kind if on_gpu else "cpu", timed_fits, timed_seconds)

    def fit(
        self, method: str, group: Sequence[Span], width: int, *, aligned: bool, alone: bool
    ) -> tuple[Summaries, Reasons]:
        """For the replicates of one group, which is first filled up to `width` if that could change a result."""
        count = count_fits(group)
        if self.methods[method].fits_each_alone:
            width = 1
        offset = group[0].replicates.start % width if aligned else 0
        if aligned and not alone and width > 1:
            first = group[0].replicates.start - offset
            group = [group[0]._replace(replicates=range(first, first + width))]
        simulated = self.simulated(method, group)
        words = np.concatenate([key_words(self.seed, span.levels, span.replicates, method) for span in group])
        if len(words) < width:
            copies = np.arange(width) % len(words)
            simulated, words = simulated.take(copies), words[copies]
        if self.calibrations:
            estimates, truth = self.calibrations[method].ranks(as_keys(words[0]), simulated.take(0), group[0].levels)
        else:
            estimates, truth = self.estimates(method, words, simulated), simulated.truth
        summaries = {}
        for name, estimate in estimates.items():
            if not np.size(estimate.estimate):
                continue
            summary = summary_of(name, estimate, truth.get(name))[..., offset : offset + count]
            if summary.ndim == 2 or self.study.pools(name):
                summaries[name] = summary
            else:
                summaries |= dict(zip(element_names(name, np.shape(estimate.estimate)[1:]), summary, strict=True))
        return summaries, reasons_in(estimates, range(offset, offset + count))

    def simulated(self, method: str, group: Sequence[Span]) -> Simulated:
        """The data sets, in the form that the method takes."""
        simulated = concatenate([self.simulator.replicates(span.levels, span.replicates) for span in group])
        return simulated if self.methods[method].one_at_a_time else simulated.numeric()

    def estimates(self, method: str, words: np.ndarray, simulated: Simulated) -> Estimates:
        return self.scored(self.methods[method].fit(as_keys(words), simulated.data), simulated.truth)

    def scored(self, estimates: Estimates, truth: Mapping[str, Any]) -> Estimates:
        on_host = {name: Estimate(*map(np.asarray, estimate)) for name, estimate in estimates.items()}
        return self.study.score(on_host, truth) if self.study.score else on_host

    def _attempt(self, method: str, group: list[Span], width: int, *, aligned: bool, alone: bool) -> list[Results]:
        singles = [span._replace(replicates=range(r, r + 1)) for span in group for r in span.replicates]
        try:
            summaries, reasons = self.fit(method, group, width, aligned=aligned, alone=alone)
        except (Exception, SystemExit) as error:
            if len(singles) == 1 and (alone or width == 1):
                return [failure(method, singles[0], explain(error))]
            # One bad replicate must cost only itself.
            attempts = (self._attempt(method, [single], width, aligned=aligned, alone=True) for single in singles)
            return [results for attempt in attempts for results in attempt]
        grades = [summary[..., STATUS, :].reshape(-1, len(singles)) for summary in summaries.values()]
        outcome = np.concatenate([np.full((1, len(singles)), Outcome.OK), *grades]).max(axis=0)
        results, done = [], 0
        for span in group:
            lanes = slice(done, done := done + len(span.replicates))
            part = {name: summary[..., lanes] for name, summary in summaries.items()}
            said = {
                span.replicates[lane - lanes.start]: reasons[lane] for lane in reasons if lanes.start <= lane < done
            }
            results.append(
                Results(span.cell, method, span.replicates.start, outcome[lanes].astype(np.int8), part, said)
            )
        return results


def failure(method: str, span: Span, message: str) -> Results:
    """The record of fits that gave no estimates."""
    outcome = np.full(len(span.replicates), Outcome.ERROR, np.int8)
    return Results(span.cell, method, span.replicates.start, outcome, {}, dict.fromkeys(span.replicates, message))


def _groups(spans: Sequence[Span], width: int, *, packed: bool) -> Iterator[list[Span]]:
    """Cut spans at multiples of `width`, or, if `packed`, fill each group from as many cells as it takes."""
    group: list[Span] = []
    room = width
    for span in spans:
        rest = span.replicates
        while rest:
            taken = rest[: room if packed else width - rest.start % width]
            rest = rest[len(taken) :]
            group.append(span._replace(replicates=taken))
            room -= len(taken)
            if not packed or not room:
                yield group
                group, room = [], width
    if group:
        yield group


@cache
def element_names(quantity: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{quantity}[{','.join(map(str, index))}]" if index else quantity for index in np.ndindex(shape)]


def summary_of(name: str, estimate: Estimate, truth: Any) -> np.ndarray:
    """A quantity's statistics as the store takes them, graded and with their truth."""
    shape = np.shape(estimate.estimate)
    truth = np.full(shape[:1], np.nan) if truth is None else np.asarray(truth, float)
    if len(shape) == 1:
        truth = truth.reshape(shape[0], -1).mean(axis=1)  # one estimate for all units aims at their mean
    elif truth.ndim == 1:
        truth = truth.reshape(-1, *[1] * (len(shape) - 1))
    elif truth.shape != shape:
        raise InputError(f"the truth of {name} has shape {truth.shape[1:]}, but its estimate {shape[1:]}")
    graded = np.where(estimate.converged, Outcome.OK, Outcome.UNCONVERGED)
    status = np.where(np.isfinite(estimate.estimate), graded, Outcome.FAILED)
    statistics = {**estimate._asdict(), "truth": truth, "status": status}
    summary = np.empty((len(STATISTICS), *shape))
    for row, statistic in zip(summary, STATISTICS, strict=True):
        row[...] = statistics[statistic]
    return summary if len(shape) == 1 else summary.reshape(len(STATISTICS), shape[0], -1).transpose(2, 0, 1)


def _merge(results: Sequence[Results]) -> list[Results]:
    """Join neighbours of one shape, so that the driver handles few objects."""

    def layout(part: Results) -> Any:
        return part.cell, {name: summary.shape[:-1] for name, summary in part.summaries.items()}

    runs: list[list[Results]] = []
    for part in results:
        last = runs[-1][-1] if runs else None
        if last and last.start + len(last.outcome) == part.start and layout(last) == layout(part):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [
        run[0]._replace(
            outcome=np.concatenate([part.outcome for part in run]),
            summaries={name: np.concatenate([part.summaries[name] for part in run], -1) for name in run[0].summaries},
            errors={replicate: message for part in run for replicate, message in part.errors.items()},
        )
        for run in runs
    ]
