"""The Gibbs engine: it runs each fit until its chains agree, and gives the lanes to the fits that still need them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import numpy as np

from ...definition import Data, Estimate, Estimates, asked
from ...engines.accelerator import on_accelerator, on_cpu
from ...engines.base import Engine, Target
from ...engines.diagnostics import STUDIES, Thresholds, summarise
from ...engines.lanes import stacked, take
from ...errors import InputError
from ...io.arguments import Range
from ..model import Switching
from ..tracks import MULTIPLIERS, Tracks
from .chains import DRAWS_A_STRETCH, ChainRecord, Ensemble, Leg, PathDraws, cells_of, run_side_by_side
from .jumps import needs_of
from .kernel import GibbsKernel

_LANES = 32  # fills a CPU's vectors, and stays in its cache
_GROWTH, _ROAMING_GROWTH = 0.5, 0.2  # a roaming sweep costs far more than a check
_MOST_STRETCHES = 64  # in a record, before it is thinned
_SHORTEST_LEG = _WARMUP_AGAIN = 2  # stretches
_FAIR_TRIAL = 0.2  # of the sweeps allowed, before a fit can be given up
_CREEPING = 0.93  # the correlation of successive draws
_HELD_BY_PATH = "gamma1", "gamma2", "theta1", "theta2", "rho", "sigma_x", "sigma_y", "psi"
_WORTH_COMPILING = 5e7  # locations × sweeps × chains that take about as long as a compilation


class Headway(NamedTuple):
    """Sweeps of each chain, done and planned so far, and the worst diagnostics at the last check."""

    sweeps: int
    planned: int
    rhat: float
    ess: float


class Stopped(Exception):
    """Raised by a listener to end sampling, and have the fits as they stand."""


HeadwayListener = Callable[[Headway], None]
_Groups = list[list[ChainRecord]]


class GibbsFit(NamedTuple):
    """The posterior for some animals that were fitted together."""

    draws: dict[str, np.ndarray]
    """(member, chain, draw); one member where all share the value"""
    estimates: Estimates
    """(member,). `converged` is the verdict on the whole fit."""
    state: Estimate
    """(location,) the mean state, from 1 (transient), with the fit's worst diagnostics"""
    chances: np.ndarray
    """(location, state)"""
    paths: PathDraws | None
    sweeps: int

    @property
    def status(self) -> str:
        if np.isnan(self.state.estimate).all():
            return "failed"
        return "ok" if self.state.converged.all() else "unconverged"


_Fits = dict[ChainRecord, GibbsFit]


@dataclass(frozen=True)
class Gibbs(Engine):
    """Blocked Gibbs sampling, for the switching movement model only.

    Each chain makes `warmup` sweeps and then `samples`. A fit whose parameters do not all pass R-hat and ESS runs
    longer, as often as needed, up to `max_sweeps` or until that is plainly too few. If its fixes have
    times and some parameter creeps, it starts afresh from where it stands, with `thorough` sweeps.
    """

    name: ClassVar[str] = "gibbs"

    chains: Annotated[int, Range(at_least=1, at_most=64)] = 4
    warmup: Annotated[int, Range(at_least=25, at_most=1_000_000)] = 150
    samples: Annotated[int, Range(at_least=25, at_most=1_000_000)] = 400
    max_sweeps: Annotated[int, Range(at_least=25, at_most=100_000_000)] = 30_000
    thorough: bool = False

    def width(self, size: int) -> int:
        return 1  # the tracks and chains of one data set fill the lanes

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        arrays, bits = take(dict(data), slice(None)), np.asarray(jax.random.key_data(keys))
        paths, animals = "locations" in target.quantities, arrays["step_length"].shape[1]
        with on_cpu():
            each_key = [jax.random.wrap_key_data(own, impl=jax.random.key_impl(keys)) for own in bits]
        tracks = [Tracks.stacked(**take(arrays, slice(row, row + 1))) for row in range(len(bits))]
        if on_accelerator():
            fits: Iterable[list[GibbsFit]] = self._sample_side_by_side(target, each_key, tracks, animals, paths)
        else:
            fits = (self.sample(target, *one, animals, paths=paths) for one in zip(each_key, tracks, strict=True))
        estimates = map(partial(_estimates, target, arrays["animal"].shape[1:]), tracks, fits, strict=True)
        return stacked(estimates)

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        tracks = Tracks.flattened(**take(dict(data), slice(None)))
        return equally_many_draws(_model(target), self.sample(target, key, tracks, len(tracks.step_length)))

    def sample(
        self,
        target: Target,
        key: jax.Array,
        tracks: Tracks,
        animals: int,
        *,
        thresholds: Thresholds = STUDIES,
        paths: bool = False,
        report: HeadwayListener = lambda headway: None,
    ) -> list[GibbsFit]:
        """Fit NumPy tracks, in which each data set has so many `animals`. Separate pooling gives a fit for each."""
        fits: _Fits = {}
        records, sweeps = _records(target, tracks, animals), 0
        try:
            with on_cpu():  # one data set cannot fill an accelerator
                for ensembles, steps, headway in self._legs(target, key, tracks, records, thresholds, fits):
                    marks = iter(np.linspace(headway.sweeps, headway.planned, steps + 1)[1:])
                    for ensemble in ensembles:
                        for _ in ensemble.run(paths):
                            report(headway._replace(sweeps=(sweeps := round(next(marks)))))
        except Stopped:
            fits |= {record: _judge(record, tracks, thresholds, sweeps) for record in records if record.stretches}
        return list(fits.values()) if len(fits) == len(records) else []

    def _sample_side_by_side(
        self, target: Target, keys: list[jax.Array], tracks: list[Tracks], animals: int, paths: bool
    ) -> list[list[GibbsFit]]:
        """Every data set runs the legs that it would alone: all their first ones together, then the second."""
        fits: list[_Fits] = [{} for _ in keys]
        each = (
            self._legs(target, key, own, _records(target, own, animals), STUDIES, found)
            for key, own, found in zip(keys, tracks, fits, strict=True)
        )
        for legs in zip_longest(*each):
            with on_cpu():  # where the keys are split
                ensembles = [ensemble for leg in legs if leg for ensemble in leg[0]]
            run_side_by_side(ensembles, paths)
        return [list(found.values()) for found in fits]

    def _legs(
        self,
        target: Target,
        key: jax.Array,
        tracks: Tracks,
        records: list[ChainRecord],
        thresholds: Thresholds,
        fits: _Fits,
    ) -> Iterator[tuple[Iterator[Ensemble], int, Headway]]:
        """The ensembles to run next, and their stretches in all. Once they have run, `fits` is brought up to date."""

        def ensembles(groups: _Groups, leg: Leg) -> Iterator[Ensemble]:
            nonlocal key
            for group in groups:
                key, group_key = jax.random.split(key)
                yield Ensemble(tracks, group, self.chains, group_key, leg)

        pending, groups = records, [records]
        leg = Leg(self.kernel(target, tracks), _stretches_in(self.warmup), _stretches_in(self.samples))
        headway = Headway(0, leg.sweeps, math.nan, math.nan)

        while True:
            groups = self._groups(tracks, pending, groups, headway.planned)
            yield ensembles(groups, leg), (leg.warmup + leg.stretches) * len(groups), headway
            fits |= {record: _judge(record, tracks, thresholds, headway.planned) for record in pending}
            pending = [record for record in pending if not self._is_finished(fits[record], thresholds)]
            room = (self.warmup + self.max_sweeps - headway.planned) // (DRAWS_A_STRETCH * leg.thinning)
            if not pending or room < _SHORTEST_LEG:
                return
            unfinished = [fits[record] for record in pending]
            leg = self._next_leg(leg, tracks, groups, unfinished, room)
            if leg.kernel.walk.roaming:
                needs = needs_of(leg.kernel.walk, len(tracks.multipliers), _least_ess(unfinished))
                for record in records:
                    record.attend(needs)
            rhat, ess = max(fit.state.rhat[0] for fit in unfinished), min(fit.state.ess[0] for fit in unfinished)
            headway = Headway(headway.planned, headway.planned + leg.sweeps, rhat, ess)

    def kernel(self, target: Target, tracks: Tracks) -> GibbsKernel:
        model = _model(target)
        if tracks.time is None and model.roaming:
            raise InputError("A roaming model needs fixes with a `time`.")
        thorough = (self.thorough or model.roaming) and tracks.time is not None
        used = tuple(MULTIPLIERS[kind] for kind in np.unique(0 if tracks.kind is None else tracks.kind))
        priors = model.priors(**dict(target.priors))
        return GibbsKernel(priors, model.pooling == "hierarchical", thorough, model.walk(tracks), used)

    def _next_leg(self, last: Leg, tracks: Tracks, groups: _Groups, unfinished: list[GibbsFit], room: int) -> Leg:
        """Start afresh with thorough sweeps, or go on for at most `room` stretches. Clears or thins the records."""
        running = {record for group in groups for record in group}
        kept, fewest = len(groups[0][0].stretches), _stretches_in(self.samples)  # running records are equally long
        can_restart = tracks.time is not None and not last.kernel.thorough and room > 2 * kept
        if can_restart and any(map(_creeps, unfinished)):
            for record in running:
                record.stretches.clear()
            return Leg(replace(last.kernel, thorough=True), _WARMUP_AGAIN, fewest, last.thinning)
        thinning = last.thinning
        if kept > max(_MOST_STRETCHES, fewest):
            for record in running:
                record.thin()
            kept, thinning, room = len(groups[0][0].stretches), 2 * thinning, room // 2
        growth = _ROAMING_GROWTH if last.kernel.walk.roaming else _GROWTH
        return Leg(last.kernel, 0, min(math.ceil(growth * kept), room), thinning)

    def _is_finished(self, fit: GibbsFit, thresholds: Thresholds) -> bool:
        """Whether it has converged, has failed, or at this rate would not reach a quarter of the ESS in time."""
        used = fit.sweeps / (self.warmup + self.max_sweeps)
        hopeless = used > _FAIR_TRIAL and fit.state.ess[0] / used < thresholds.ess / 4
        return fit.status != "unconverged" or bool(hopeless)

    def _groups(self, tracks: Tracks, pending: list[ChainRecord], last: _Groups, sweeps: int) -> _Groups:
        """The fits to advance side by side. A group of a new shape costs a compilation."""
        if tracks.are_alike():
            width = min(math.ceil(_LANES / (self.chains * len(pending[0].animals))), len(last[0]))
            return [(pending[start : start + width] * width)[:width] for start in range(0, len(pending), width)]
        spared = (cells_of(tracks, last[0]) - cells_of(tracks, pending)) * self.chains * sweeps
        return [pending] if spared > _WORTH_COMPILING else last


def _stretches_in(sweeps: int) -> int:
    return math.ceil(sweeps / DRAWS_A_STRETCH)


def _model(target: Target) -> Switching:
    if not isinstance(target.model, Switching):
        raise InputError("The gibbs engine fits only the switching movement model.")
    return target.model


def _records(target: Target, tracks: Tracks, animals: int) -> list[ChainRecord]:
    members = 1 if _model(target).pooling == "separate" else animals
    return [ChainRecord(each) for each in np.arange(len(tracks.step_length)).reshape(-1, members)]


def _estimates(target: Target, locations: tuple[int, ...], tracks: Tracks, fits: list[GibbsFit]) -> Estimates:
    """Of one data set, whose locations are given in this shape."""

    def joined(parts: list[Estimate], shape: tuple[int, ...]) -> Estimate:
        return jax.tree.map(lambda *arrays: np.concatenate(arrays).reshape(shape), *parts)

    estimates = {"state": joined([fit.state for fit in fits], locations)}
    for name in fits[0].estimates:
        shape = tracks.step_length.shape if _model(target).of_each_animal(name) else ()
        estimates[name] = joined([fit.estimates[name] for fit in fits], shape)
    if fits[0].paths is not None:
        rough = np.split(tracks.rough_path()[..., None], len(fits))
        paths = [summarise_path(start + fit.paths.shifts) for start, fit in zip(rough, fits, strict=True) if fit.paths]
        converged = np.stack([estimates["state"].converged] * 2, axis=-1)
        estimates["locations"] = joined(paths, converged.shape)._replace(converged=converged)
    return {name: estimates[name] for name in target.quantities or estimates}


def _least_ess(fits: list[GibbsFit]) -> dict[str, float]:
    """Of each parameter. One that never moved has none, and counts as the slowest."""
    each = {name: np.concatenate([fit.estimates[name].ess for fit in fits]) for name in fits[0].estimates}
    return {name: float(np.fmax(ess, 1).min()) for name, ess in each.items()}


def _creeps(fit: GibbsFit) -> bool:
    """Whether some parameter moves in steps far smaller than its range. Chains in different modes do not creep."""
    draws = np.concatenate([fit.draws[name] for name in _HELD_BY_PATH])
    return bool((np.diff(draws).var(-1).sum(1) < 2 * (1 - _CREEPING) * draws.var(-1).sum(1)).any())


def _judge(record: ChainRecord, tracks: Tracks, thresholds: Thresholds, sweeps: int) -> GibbsFit:
    draws = record.draws()
    chances = np.mean([stretch.chances for stretch in record.stretches], axis=0, dtype=float)
    chances = np.column_stack([chances, np.maximum(1 - chances.sum(1), 0)])
    start = np.searchsorted(tracks.animal, record.animals[0])
    chances = np.where(tracks.first[start : start + len(chances), None], np.roll(chances, -1, axis=0), chances)
    sound = 1 if np.isfinite(chances).all() else np.nan
    summary = summarise(np.concatenate(list(draws.values())) * sound, thresholds)
    # Chains that never moved have no R-hat.
    converged = summary.converged.all() and np.isfinite(summary.rhat).all()
    summary = summary._replace(converged=np.full_like(summary.converged, converged))
    ends = np.cumsum([len(values) for values in draws.values()])
    estimates = {name: take(summary, slice(end - len(draws[name]), end)) for name, end in zip(draws, ends, strict=True)}

    state = chances @ np.arange(1, chances.shape[1] + 1) * sound
    worst = Estimate(state, rhat=summary.rhat.max(), ess=summary.ess.min(), converged=converged)
    paths = jax.tree.map(lambda *parts: np.concatenate(parts, -1), *(stretch.path for stretch in record.stretches))
    return GibbsFit(draws, estimates, Estimate(*np.broadcast_arrays(*worst)), chances * sound, paths, sweeps)


def summarise_path(draws: np.ndarray) -> Estimate:
    """Summarise a few draws along the last axis, by quantiles that hold their level however few there are."""
    lower, upper = np.quantile(draws, asked.get().interval, axis=-1, method="weibull")
    return Estimate(*np.broadcast_arrays(*Estimate(draws.mean(-1, dtype=float), draws.std(-1, ddof=1), lower, upper)))


def evenly(size: int, most: int) -> np.ndarray:
    """Indices of at most so many draws, from first to last."""
    return np.arange(min(size, most)) * size // min(size, most)


def equally_many_draws(model: Switching, fits: list[GibbsFit]) -> dict[str, np.ndarray]:
    """The draws of one data set's fits, each thinned evenly to the fewest: (chain, draw) or (chain, draw, animal)."""
    lengths = [fit.draws["gamma1"].shape[-1] for fit in fits]
    kept = [evenly(length, min(lengths)) for length in lengths]
    sites = {}
    for name in fits[0].draws:
        draws = np.concatenate([fit.draws[name][..., chosen] for fit, chosen in zip(fits, kept, strict=True)])
        sites[name] = np.moveaxis(draws, 0, -1) if model.of_each_animal(name) else draws[0]
    return sites
