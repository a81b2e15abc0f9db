"""The Gibbs engine: it runs each fit until its chains agree, and gives the lanes to the fits that still need them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import numpy as np

from ...definition import INTERVAL, Data, Estimate, Estimates
from ...engines.base import Engine, Target
from ...engines.diagnostics import STUDIES, Thresholds, summarise
from ...engines.lanes import take
from ...errors import InputError
from ...io.arguments import Range
from ..model import Switching, priors_of
from ..tracks import Tracks
from .chains import DRAWS_A_STRETCH, Ensemble, Record, cells_of
from .kernel import GibbsKernel

_LANES = 32  # fills a CPU's vectors, and stays in its cache
_GROWTH = 0.5
_MOST_STRETCHES = 64
_CREEPING = 0.93  # the correlation of successive draws
_HELD_BY_PATH = "gamma1", "gamma2", "theta1", "theta2", "rho", "sigma_x", "sigma_y", "psi"
_WORTH_COMPILING = 5e7  # locations × sweeps × chains that take about as long as a compilation


class Headway(NamedTuple):
    """Sweeps of each chain, done and planned so far, and the worst diagnostics at the last check."""

    sweeps: int
    planned: int
    rhat: float
    ess: float


class Fit(NamedTuple):
    """The posterior for some animals that were fitted together."""

    draws: dict[str, np.ndarray]
    """(member, chain, draw); one member where all share the value"""
    estimates: Estimates
    """(member,). `converged` is the verdict on the whole fit."""
    state: Estimate
    """(location,) the mean state from 1 (transient) to 2 (search), with the fit's worst diagnostics"""
    shifts: np.ndarray | None
    """(location, 2, draw) of the path from `Tracks.rough_path`"""
    sweeps: int


@dataclass(frozen=True)
class Gibbs(Engine):
    """Blocked Gibbs sampling, for the switching movement model only.

    Each chain makes `warmup` sweeps and then `samples`. A fit whose parameters do not all pass R-hat and ESS runs
    half as long again, as often as needed, up to `max_sweeps` or until that is plainly too few. If its fixes have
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
        arrays, count = take(dict(data), slice(None)), len(keys)
        together = 1 if jax.default_backend() == "cpu" else count
        groups = [
            self._fit_together(target, keys[start], take(arrays, slice(start, start + together)))
            for start in range(0, count, together)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *groups)

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        tracks = Tracks.flattened(**take(dict(data), slice(None)))
        return equally_many_draws(_model(target), self.sample(target, key, tracks, len(tracks.step_length)))

    def _fit_together(self, target: Target, key: jax.Array, data: Data) -> Estimates:
        tracks = Tracks.stacked(**data)
        count, animals = data["step_length"].shape
        fits = self.sample(target, key, tracks, animals, paths="locations" in target.quantities)

        def joined(parts: list[Estimate], shape: tuple[int, ...]) -> Estimate:
            return jax.tree.map(lambda *arrays: np.concatenate(arrays).reshape(shape), *parts)

        estimates = {"state": joined([fit.state for fit in fits], data["animal"].shape)}
        for name in fits[0].estimates:
            shape = (count, animals) if _model(target).of_each_animal(name) else (count,)
            estimates[name] = joined([fit.estimates[name] for fit in fits], shape)
        if fits[0].shifts is not None:
            rough = np.split(tracks.rough_path()[..., None], len(fits))
            paths = [summarise_path(start + fit.shifts) for start, fit in zip(rough, fits, strict=True)]
            converged = np.stack([estimates["state"].converged] * 2, axis=-1)
            estimates["locations"] = joined(paths, converged.shape)._replace(converged=converged)
        return {name: estimates[name] for name in target.quantities or estimates}

    def sample(
        self,
        target: Target,
        key: jax.Array,
        tracks: Tracks,
        animals: int,
        *,
        thresholds: Thresholds = STUDIES,
        paths: bool = False,
        report: Callable[[Headway], None] = lambda headway: None,
    ) -> list[Fit]:
        """Fit NumPy tracks, in which each data set has so many `animals`. Separate pooling gives a fit for each."""
        pooling = _model(target).pooling
        timed = tracks.time is not None
        kernel = GibbsKernel(priors_of(dict(target.priors)), pooling == "hierarchical", self.thorough and timed)
        members = 1 if pooling == "separate" else animals
        records = [Record(each) for each in np.arange(len(tracks.step_length)).reshape(-1, members)]
        fits: dict[Record, Fit] = {}
        pending, groups = records, [records]
        warmup, stretches = (math.ceil(sweeps / DRAWS_A_STRETCH) for sweeps in (self.warmup, self.samples))
        fewest_stretches, thinning = stretches, 1
        headway = Headway(0, 0, math.nan, math.nan)

        while True:
            headway = headway._replace(planned=headway.planned + (warmup + stretches) * DRAWS_A_STRETCH * thinning)
            groups = self._groups(tracks, pending, groups, headway.planned)
            marks = iter(np.linspace(headway.sweeps, headway.planned, (warmup + stretches) * len(groups) + 1)[1:])
            for group in groups:
                key, batch_key = jax.random.split(key)
                for _ in Ensemble(kernel, tracks, group, self.chains).run(
                    batch_key, warmup, stretches, thinning, paths
                ):
                    report(headway._replace(sweeps=round(next(marks))))
            fits |= {record: _judge(record, tracks, thresholds, headway.planned) for record in pending}
            pending = [record for record in pending if not self._is_finished(fits[record], thresholds)]
            room = (self.warmup + self.max_sweeps - headway.planned) // (DRAWS_A_STRETCH * thinning)
            if not pending or room < 2:
                return [fits[record] for record in records]

            rhat, ess = zip(*((fits[each].state.rhat[0], fits[each].state.ess[0]) for each in pending), strict=True)
            headway = Headway(headway.planned, headway.planned, max(rhat), min(ess))
            running, kept = {record for group in groups for record in group}, len(pending[0].stretches)
            if timed and not kernel.thorough and room > 2 * kept and any(_creeps(fits[each]) for each in pending):
                for record in running:
                    record.stretches.clear()
                kernel, warmup, stretches = replace(kernel, thorough=True), 2, fewest_stretches
                continue
            if kept > max(_MOST_STRETCHES, fewest_stretches):
                for record in running:
                    record.thin()
                thinning, room = 2 * thinning, room // 2
            warmup, stretches = 0, min(math.ceil(_GROWTH * len(pending[0].stretches)), room)

    def _is_finished(self, fit: Fit, thresholds: Thresholds) -> bool:
        """Whether it has converged, has failed, or at this rate would not reach a quarter of the ESS in time."""
        used = fit.sweeps / (self.warmup + self.max_sweeps)
        hopeless = used > 0.2 and fit.state.ess[0] / used < thresholds.ess / 4
        return bool(fit.state.converged[0] or np.isnan(fit.state.estimate[0]) or hopeless)

    def _groups(
        self, tracks: Tracks, pending: list[Record], last: list[list[Record]], sweeps: int
    ) -> list[list[Record]]:
        """The fits to advance side by side. A group of a new shape costs a compilation."""
        if tracks.are_alike() and jax.default_backend() == "cpu":
            width = min(math.ceil(_LANES / (self.chains * len(pending[0].animals))), len(last[0]))
            return [(pending[start : start + width] * width)[:width] for start in range(0, len(pending), width)]
        spared = (cells_of(tracks, last[0]) - cells_of(tracks, pending)) * self.chains * sweeps
        return [pending] if spared > _WORTH_COMPILING else last


def _model(target: Target) -> Switching:
    if not isinstance(target.model, Switching):
        raise InputError("The gibbs engine fits only the switching movement model.")
    return target.model


def _creeps(fit: Fit) -> bool:
    """Whether some parameter moves in steps far smaller than its range. Chains in different modes do not creep."""
    draws = np.concatenate([fit.draws[name] for name in _HELD_BY_PATH])
    return bool((np.diff(draws).var(-1).sum(1) < 2 * (1 - _CREEPING) * draws.var(-1).sum(1)).any())


def _judge(record: Record, tracks: Tracks, thresholds: Thresholds, sweeps: int) -> Fit:
    draws = record.draws()
    transient = np.mean([stretch.transient for stretch in record.stretches], axis=0, dtype=float)
    start = np.searchsorted(tracks.animal, record.animals[0])
    transient = np.where(tracks.first[start : start + len(transient)], np.roll(transient, -1), transient)
    sound = 1 if np.isfinite(transient).all() else np.nan
    summary = summarise(np.concatenate(list(draws.values())) * sound, thresholds)
    # Chains that never moved have no R-hat.
    converged = summary.converged.all() and np.isfinite(summary.rhat).all()
    summary = summary._replace(converged=np.full_like(summary.converged, converged))
    ends = np.cumsum([len(values) for values in draws.values()])
    estimates = {name: take(summary, slice(end - len(draws[name]), end)) for name, end in zip(draws, ends, strict=True)}

    worst = Estimate(2 - transient * sound, rhat=summary.rhat.max(), ess=summary.ess.min(), converged=converged)
    paths = [stretch.path for stretch in record.stretches if stretch.path is not None]
    shifts = np.concatenate(paths, axis=-1) if paths else None
    return Fit(draws, estimates, Estimate(*np.broadcast_arrays(*worst)), shifts, sweeps)


def summarise_path(draws: np.ndarray) -> Estimate:
    """Summarise a few draws along the last axis, by quantiles that hold their level however few there are."""
    lower, upper = np.quantile(draws, INTERVAL, axis=-1, method="weibull")
    return Estimate(*np.broadcast_arrays(*Estimate(draws.mean(-1, dtype=float), draws.std(-1, ddof=1), lower, upper)))


def equally_many_draws(model: Switching, fits: list[Fit]) -> dict[str, np.ndarray]:
    """The draws of one data set's fits, each thinned evenly to the fewest: (chain, draw) or (chain, draw, animal)."""
    lengths = [fit.draws["gamma1"].shape[-1] for fit in fits]
    kept = [np.arange(min(lengths)) * length // min(lengths) for length in lengths]
    sites = {}
    for name in fits[0].draws:
        draws = np.concatenate([fit.draws[name][..., chosen] for fit, chosen in zip(fits, kept, strict=True)])
        sites[name] = np.moveaxis(draws, 0, -1) if model.of_each_animal(name) else draws[0]
    return sites
