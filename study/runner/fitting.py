"""Simulate, fit and summarise a batch.

On a CPU, a result is the same to the last bit however the work is cut into batches. Where a method's rounding could
depend on its group, replicate r is always fitted in lane r % width of the same complete group.
On a GPU, a group is as wide as the work and the memory allow, and mixes cells.
"""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from ..definition import LEVEL, Asked, Estimate, Estimates, Method, Study, asked, next_fit, unmasked
from ..design.loading import explain
from ..design.seeds import Keys
from ..engines.accelerator import can_be_narrowed, excess_in, padded_width
from ..engines.lanes import lanes_for
from ..errors import InputError
from ..io.levels import Levels
from ..store.categories import category_summaries
from ..store.records import STATISTICS, STATUS, Outcome, Results
from .batches import Batch, Finished, Span, count_fits
from .calibration import Calibration
from .checksums import checksums
from .reasons import Reasons, reasons_in
from .simulation import Simulated, Simulator, Structure, as_keys, concatenate, structure_of

if TYPE_CHECKING:
    from ..design.resolving import Design  # it loads Hydra, which workers do not need

Summaries = dict[str, np.ndarray]
"""For each quantity, (statistic, replicate) or (unit, statistic, replicate)."""


_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_MOST_WARNINGS_A_FIT = 5
_SECONDS_WORTH_FITTING_SINGLY = 0.02  # after one error, a whole group is fitted again
_SECONDS_TO_READ_A_MODEL = 10


class Observer(NamedTuple):
    """What a worker is told as a batch goes on."""

    announce: Callable[[list[Span]], None] = lambda group: None
    """Before each piece of work."""
    begin: Callable[[list[Span], float], None] = lambda group, grace: None
    """Before each part of it that has the time limit to itself, with any further seconds that it may take."""


class Fitted(NamedTuple):
    summaries: Summaries
    reasons: Reasons
    warnings: Mapping[int, str]
    checksums: np.ndarray
    categorical: list[str]


class _OutOfMemoryError(Exception):
    def __init__(self, width: int) -> None:
        self.width = width


class Fitter:
    """Everything that a worker needs to know about a study. Use it inside `computing()`."""

    def __init__(
        self, study: Study, methods: Mapping[str, Method], keys: Keys, level: float = LEVEL, *, calibrate: bool = False
    ) -> None:
        self.study, self.methods, self.keys = study, methods, keys
        self.asked = Asked(level, dict(study.nulls))
        self.simulator = Simulator(study.simulate, keys)
        self.calibrations = {name: Calibration(name, methods[name], self.simulator) for name in methods if calibrate}
        self._compiled: set[tuple[str, Structure]] = set()
        self._slow: set[tuple[str, Structure]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get only the code that they run, and compile it for themselves."""
        study = replace(self.study, methods=self.methods, check=None, figures=())
        return partial(Fitter, calibrate=bool(self.calibrations)), (study, self.methods, self.keys, self.asked.level)

    def width(self, method: str, levels: Levels, *, on_gpu: bool = False) -> int:
        """How many replicates must be fitted together or, on a GPU, may be."""
        if self.calibrations or self.methods[method].one_at_a_time:
            return 1
        size = self.simulator.size(levels)
        width = self.methods[method].width(size)
        return max(width, lanes_for(size, most=2**14, numbers=2**24)) if on_gpu else width

    def run(self, batch: Batch, *, on_gpu: bool = False, observer: Observer | None = None) -> Finished:
        observer = observer or Observer()
        if batch.data_only:
            return self._simulate(batch, observer)
        method, levels = self.methods[batch.method], batch.spans[0].levels
        width = step = batch.width or self.width(batch.method, levels, on_gpu=on_gpu)
        kind = batch.method, structure_of(levels)
        if method.one_at_a_time and not batch.losses and kind not in self._slow:
            step = method.width(self.simulator.size(levels))
        results: list[Results] = []
        timed_fits, timed_seconds, narrower = 0, 0.0, 0
        for group in _groups(batch.spans, 1 if batch.is_isolated else step, packed=on_gpu):
            observer.announce(group)
            began = time.perf_counter()
            try:
                results += self._attempt(batch, group, width, observer, aligned=not on_gpu, alone=batch.is_isolated)
            except _OutOfMemoryError as error:
                narrower = error.width
                break
            # Plain Python has nothing to compile, and its first fits may be the only ones for a long time.
            if kind in self._compiled or (method.one_at_a_time and time.perf_counter() - began > 1):
                timed_fits += max(1 if method.fits_each_alone or on_gpu else width, count_fits(group))
                timed_seconds += time.perf_counter() - began
            self._compiled.add(kind)
        if timed_seconds > _SECONDS_WORTH_FITTING_SINGLY * timed_fits > 0:
            self._slow.add(kind)
        device = jax.devices()[0].device_kind if on_gpu else "cpu"
        return Finished(_merge(results), device, timed_fits, timed_seconds, width=narrower)

    def _simulate(self, batch: Batch, observer: Observer) -> Finished:
        results, began = [], time.perf_counter()
        for group in _groups(batch.spans, 1 if batch.losses else 256, packed=False):
            observer.announce(group)
            observer.begin(group, 0)
            try:
                sums = checksums(self._simulated(group), batch.entries, count_fits(group))
                outcome = np.full(len(sums), Outcome.OK, np.int8)
                results.append(
                    Results(group[0].cell, batch.method, group[0].replicates.start, outcome, {}, {}, {}, sums)
                )
            except (Exception, SystemExit) as error:
                results.append(failure(batch.method, group[0], explain(error)))
        return Finished(results, "cpu", batch.fits, time.perf_counter() - began)

    def fit(
        self, batch: Batch, group: Sequence[Span], width: int, observer: Observer, *, aligned: bool, alone: bool
    ) -> Fitted:
        """For the replicates of one group, which is first filled up to `width` if that could change a result."""
        method, count, is_plain = batch.method, count_fits(group), self.methods[batch.method].one_at_a_time
        is_new = not is_plain and (method, structure_of(group[0].levels)) not in self._compiled
        observer.begin(list(group), _SECONDS_TO_READ_A_MODEL * is_new)
        if self.methods[method].fits_each_alone:
            width = 1
        elif not aligned:
            width = min(width, padded_width(count))
        offset = group[0].replicates.start % width if aligned else 0
        if aligned and not alone and width > 1:
            first = group[0].replicates.start - offset
            group = [group[0]._replace(replicates=range(first, first + width))]
        simulated = self._simulated(group)
        words = np.concatenate([self.keys.words(span.levels, span.replicates, method) for span in group])
        if len(words) < width:
            copies = np.arange(width) % len(words)
            simulated, words = simulated.take(copies), words[copies]
        sums = checksums(simulated.take(slice(offset, offset + count)), batch.entries, count)
        simulated = simulated if self.methods[method].takes_any_data else simulated.numeric()
        warned: dict[int, str] = {}
        with _fit_by_fit(group, observer, warned) if is_plain else nullcontext():
            if self.calibrations:
                calibration = self.calibrations[method]
                estimates, truth = calibration.ranks(as_keys(words[0]), simulated.take(0), group[0].levels)
            else:
                estimates, truth = self.estimates(method, words, simulated), simulated.truth
        summaries, categorical = Summaries(), []
        for name, estimate in estimates.items():
            if not np.size(estimate.estimate):
                continue
            if np.asarray(estimate.estimate).dtype.kind == "U":
                summaries |= category_summaries(name, estimate.estimate, truth.get(name), estimate.converged)
                categorical.append(name)
                continue
            summary = summary_of(name, estimate, truth.get(name))[..., offset : offset + count]
            if summary.ndim == 2 or self.study.pools(name):
                summaries[name] = summary
            else:
                summaries |= dict(zip(element_names(name, np.shape(estimate.estimate)[1:]), summary, strict=True))
        return Fitted(summaries, reasons_in(estimates, range(offset, offset + count)), warned, sums, categorical)

    def simulated(self, method: str, group: Sequence[Span]) -> Simulated:
        """The data sets, in the form that the method takes."""
        simulated = self._simulated(group)
        return simulated if self.methods[method].takes_any_data else simulated.numeric()

    def _simulated(self, group: Sequence[Span]) -> Simulated:
        return concatenate([self.simulator.replicates(span.levels, span.replicates) for span in group])

    def estimates(self, method: str, words: np.ndarray, simulated: Simulated) -> Estimates:
        with asked.set(self.asked):
            return self.scored(self.methods[method].fit(as_keys(words), simulated.data), simulated.truth)

    def scored(self, estimates: Estimates, truth: Mapping[str, Any]) -> Estimates:
        on_host = {name: Estimate(*map(np.asarray, estimate)) for name, estimate in estimates.items()}
        if not self.study.score:
            return on_host
        return {name: Estimate(*map(unmasked, scored)) for name, scored in self.study.score(on_host, truth).items()}

    def _attempt(
        self, batch: Batch, group: list[Span], width: int, observer: Observer, *, aligned: bool, alone: bool
    ) -> list[Results]:
        method, count = batch.method, count_fits(group)
        is_wide = not aligned and width > 1 and count > 1
        try:
            with can_be_narrowed.set(is_wide):
                fitted = self.fit(batch, group, width, observer, aligned=aligned, alone=alone)
        except (Exception, SystemExit) as error:
            if count == 1 and (alone or width == 1 or not aligned):
                return [failure(method, group[0], explain(error))]
            if is_wide and (excess := excess_in(error)):
                raise _OutOfMemoryError(narrowed(count, excess)) from error
            # One bad replicate must cost only itself.
            parts = _groups(group, narrowed(count, 2) if is_wide else 1, packed=True)
            tries = (self._attempt(batch, part, width, observer, aligned=aligned, alone=True) for part in parts)
            return [results for attempt in tries for results in attempt]
        grades = [summary[..., STATUS, :].reshape(-1, count) for summary in fitted.summaries.values()]
        outcome = np.concatenate([np.full((1, count), Outcome.OK), *grades])
        outcome = np.nanmax(outcome, axis=0).astype(np.int8)
        results, done = [], 0
        for cell, _, replicates in group:
            lanes = slice(done, done := done + len(replicates))
            part = {name: summary[..., lanes] for name, summary in fitted.summaries.items()}
            said, warned = (
                {replicates[lane - lanes.start]: texts[lane] for lane in texts if lanes.start <= lane < done}
                for texts in (fitted.reasons, fitted.warnings)
            )
            sums = fitted.checksums[lanes]
            results.append(
                Results(cell, method, replicates.start, outcome[lanes], part, said, warned, sums, fitted.categorical)
            )
        return results


def fitter_of(design: Design, others: Mapping[str, Method] | None = None) -> Fitter:
    methods = {**(others or {}), **design.methods}
    return Fitter(design.study, methods, design.keys, design.config["level"], calibrate=design.is_calibration)


def narrowed(count: int, factor: float) -> int:
    """A power of two below `count`."""
    return 1 << max((count - 1).bit_length() - math.ceil(math.log2(factor)), 0)


def _singly(group: Sequence[Span]) -> list[Span]:
    return [Span(cell, levels, range(r, r + 1)) for cell, levels, replicates in group for r in replicates]


@contextmanager
def _fit_by_fit(group: Sequence[Span], observer: Observer, warned: dict[int, str]) -> Iterator[None]:
    """Follow a method that loops over a group, and leave each lane's warnings in `warned`."""
    singles, lines, current = _singly(group), defaultdict[int, dict[str, None]](dict), 0

    def begin(lane: int) -> None:
        nonlocal current
        current = lane
        observer.begin([singles[lane]], 0)

    def keep(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if not issubclass(category, _FOR_DEVELOPERS) and len(lines[current]) < _MOST_WARNINGS_A_FIT:
            lines[current][f"{category.__name__}: {' '.join(str(message).split())[:300]}"] = None

    with next_fit.set(begin), warnings.catch_warnings(action="always"):
        warnings.showwarning = keep
        yield
    warned.update({lane: "\n".join(said) for lane, said in lines.items()})


def failure(method: str, span: Span, message: str) -> Results:
    """The record of fits that gave no estimates."""
    outcome = np.full(len(span.replicates), Outcome.ERROR, np.int8)
    messages, unknown = dict.fromkeys(span.replicates, message), np.full(len(outcome), np.nan)
    return Results(span.cell, method, span.replicates.start, outcome, {}, messages, {}, unknown)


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
    has_truth = truth is not None and np.asarray(truth).dtype.kind != "U"
    truth = np.asarray(truth, float) if has_truth else np.full(shape[:1], np.nan)
    if len(shape) == 1:
        truth = truth.reshape(shape[0], -1).mean(axis=1)  # one estimate for all units aims at their mean
    elif truth.ndim == 1:
        truth = truth.reshape(-1, *[1] * (len(shape) - 1))
    elif truth.shape != shape:
        raise InputError(f"the truth of {name} has shape {truth.shape[1:]}, but its estimate {shape[1:]}")
    graded = np.where(estimate.converged, Outcome.OK, Outcome.UNCONVERGED)
    is_a_test = np.isnan(estimate.estimate) & np.isfinite(estimate.p_value)
    status = np.where(np.isfinite(estimate.estimate) | is_a_test, graded, Outcome.FAILED)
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
            warnings={replicate: lines for part in run for replicate, lines in part.warnings.items()},
            checksums=np.concatenate([part.checksums for part in run]),
        )
        for run in runs
    ]
