"""Which designs to simulate next: scout the ranges, close in on the best, then confirm it on fresh replicates."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ..errors import StudyError
from .aims import Aim
from .surrogate import Surrogate

_MOST_FAILED = 0.1
_SURFACES, _THOMPSON_DRAWS = 400, 40
_SCOUTED_SHARE = 0.7
_MARGIN, _MARGIN_PER_MISS = 0.7, 0.5  # in SDs of the surface
_SCOUTING, _CONFIRMING = 0.25, 8.0  # replicates, compared with a visit's
_MOST_CONFIRMATIONS = 4
_WORTH_ANOTHER = 0.9  # of the cost of a design that is already confirmed
_MISFIT, _MISFIT_FAR_AWAY = 0.005, 0.06
_POOLED_REPLICATES = 10


class Reading(NamedTuple):
    """A measure, from some replicates of one candidate."""

    value: float
    mcse: float
    fits: int
    failed: int
    scenarios: tuple[Reading, ...] = ()
    """Where there are several, each one's; and this is the worst of them."""


class Confirmation(NamedTuple):
    candidate: int
    replicates: range
    reading: Reading


Steps = Generator[dict[int, range], dict[int, Reading]]
"""Asks for replicates of numbered candidates, and is sent their readings."""


@dataclass(frozen=True)
class Pace:
    """How much to simulate. It follows the designs' sizes and never the clock, so that a plan is reproducible."""

    scouts: int
    rounds: int
    visits: int
    """Candidates in each round."""
    replicates: float
    """In a visit, unless that is more than its `work`: replicates × size."""
    work: float
    unit: int
    """Replicates come in multiples of this."""


class DesignSearch:
    def __init__(
        self, efforts: pd.DataFrame, costs: np.ndarray, sizes: np.ndarray, aim: Aim, pace: Pace, seed: int
    ) -> None:
        self.costs, self.sizes, self.aim, self.pace, self.seed = costs, sizes, aim, pace, seed
        self.points = _coordinates(efforts)
        self.surrogate = Surrogate(self.points, slope_sd=2.0)
        self.affordable = costs <= (aim.budget or np.inf)
        self.eligible = self.affordable.copy()
        self.shunned = np.zeros(len(costs), bool)
        """Where the nearest design that was simulated had too many failed fits."""
        self.stage = "Scouting"
        """What the latest request is for."""
        self.reached = np.zeros(len(costs), int)
        self.readings: dict[int, Reading] = {}
        self.confirmations: list[Confirmation] = []
        self.surfaces = np.zeros((0, len(costs)))
        """What the measure may be, on its scale: (sample, candidate)."""

    @property
    def most_replicates(self) -> int:
        """That any candidate may be asked for."""
        smallest = int(self.sizes.argmin())
        return sum(self._count(smallest, stage) for stage in (_SCOUTING, *[1] * self.pace.rounds, _CONFIRMING))

    @property
    def choice(self) -> Confirmation:
        """The cheapest design that passed, or else the one that came nearest."""
        passed = [each for each in self.confirmations if self.passes(each.reading)]
        if passed:
            return min(passed, key=lambda each: self.costs[each.candidate])
        sound = [each for each in self.confirmations if is_sound(each.reading)] or self.confirmations[-1:]
        return min(sound, key=lambda each: self.aim.badness(self.aim.to_scale(each.reading.value)))

    def passes(self, reading: Reading) -> bool:
        return is_sound(reading) and (self.aim.target is None or bool(self.aim.is_met(reading.value)))

    def steps(self) -> Steps:
        yield from self._visit(self._scouts(), _SCOUTING)
        for number in range(self.pace.rounds):
            self.stage = f"Closing in, round {number + 1} of {self.pace.rounds}"
            # Thompson sampling: each is the best design on one surface that the replicates so far allow.
            picks = dict.fromkeys(self.best(self.aim.badness(surface)) for surface in self.surfaces[:_THOMPSON_DRAWS])
            yield from self._visit(list(picks)[: self.pace.visits], 1)
        while len(self.confirmations) < _MOST_CONFIRMATIONS and self.eligible.any():
            candidate = self.best(self.cautious())
            if self.confirmations and not self._is_worth_confirming(candidate):
                return
            self.stage, start = "Confirming on fresh replicates", int(self.reached[candidate])
            replicates = range(start, start + self._count(candidate, _CONFIRMING))
            reading = (yield {candidate: replicates})[candidate]
            self.confirmations.append(Confirmation(candidate, replicates, reading))
            self.eligible[candidate] = False
            self._learn((yield self._from_the_start({candidate: replicates.stop})))

    def cautious(self) -> np.ndarray:
        """Each candidate's badness, with a margin for what is not known that grows with each design that failed."""
        misses = sum(not self.passes(each.reading) for each in self.confirmations)
        return self.aim.badness(self.surfaces.mean(0)) + (_MARGIN + _MARGIN_PER_MISS * misses) * self.surfaces.std(0)

    def good_enough(self, badness: np.ndarray) -> np.ndarray:
        return badness <= (-np.inf if self.aim.target is None else self.aim.to_scale(self.aim.target))

    def best(self, badness: np.ndarray) -> int:
        """The cheapest candidate that is good enough, or else the least bad."""
        costs = np.where(self.good_enough(badness), self.costs, np.inf)
        return int(np.lexsort((badness, costs, self.shunned, ~self.eligible))[0])

    def _is_worth_confirming(self, candidate: int) -> bool:
        chosen, badness = self.choice, self.cautious()
        if not is_sound(chosen.reading):
            return True
        if self.passes(chosen.reading):
            is_cheaper = self.costs[candidate] < _WORTH_ANOTHER * self.costs[chosen.candidate]
            return is_cheaper and self.good_enough(badness)[candidate]
        return badness[candidate] < badness[chosen.candidate] or self.good_enough(badness)[candidate]

    def _scouts(self) -> list[int]:
        """Candidates far apart: those near a budget, or else all but the largest, which are slow to simulate."""
        order = np.flatnonzero(self.affordable)
        order = order[np.argsort((-self.costs if self.aim.target is None else self.sizes)[order], kind="stable")]
        pool = order[: max(int(_SCOUTED_SHARE * len(order)), self.pace.scouts)]
        points = self.points[pool]
        chosen = [int(((points - points.mean(0)) ** 2).sum(1).argmin())]
        gaps = np.full(len(pool), np.inf)
        while len(chosen) < min(self.pace.scouts, len(pool)):
            gaps = np.minimum(gaps, ((points - points[chosen[-1]]) ** 2).sum(1))
            chosen.append(int(gaps.argmax()))
        return pool[chosen].tolist()

    def _count(self, candidate: int, stage: float) -> int:
        pace = self.pace
        replicates = stage * min(pace.replicates * self.aim.noisiness, pace.work / self.sizes[candidate])
        return pace.unit * max(round(replicates / pace.unit), 1, round(stage / 2))

    def _visit(self, candidates: list[int], stage: float) -> Steps:
        self._learn((yield self._from_the_start({c: self.reached[c] + self._count(c, stage) for c in candidates})))

    def _from_the_start(self, goals: dict[int, int]) -> dict[int, range]:
        self.reached[list(goals)] = list(goals.values())
        return {candidate: range(goal) for candidate, goal in goals.items()}

    def _learn(self, readings: dict[int, Reading]) -> None:
        self.readings |= readings
        sound = np.array([is_sound(reading) for reading in self.readings.values()])
        self.shunned = ~sound[cdist(self.points, self.points[list(self.readings)]).argmin(1)]
        generator = np.random.default_rng([self.seed, self.reached.sum()])
        by_scenario = zip(*(reading.scenarios or (reading,) for reading in self.readings.values()), strict=True)
        surfaces = np.array(
            [self._surfaces(dict(zip(self.readings, own, strict=True)), generator) for own in by_scenario]
        )
        self.surfaces = np.take_along_axis(surfaces, self.aim.badness(surfaces).argmax(0)[None], 0)[0]

    def _surfaces(self, readings: dict[int, Reading], generator: np.random.Generator) -> np.ndarray:
        usable = {c: reading[:3] for c, reading in readings.items() if np.isfinite(reading.value + reading.mcse)}
        if not usable:
            raise StudyError(
                f"No design that was tried gave usable fits, or they have no {self.aim.label}. Are the values and "
                "the ranges as you meant? A bias needs a true value, and power a p-value or an interval and a null."
            )
        values, mcse, fits = np.array(list(usable.values())).T
        scaled, spread = self.aim.to_scale(values), self.aim.error_on_scale(values, mcse) ** 2 * fits
        # A standard error from a few replicates is itself noisy, so it leans on the others'.
        spread = (fits * spread + _POOLED_REPLICATES * spread.mean()) / (fits + _POOLED_REPLICATES)
        # The surface need be right only near the answer, so designs far from it count for less.
        badness = self.aim.badness(scaled)
        level = badness.min() if self.aim.target is None else max(self.aim.to_scale(self.aim.target), badness.min())
        errors = np.sqrt(spread / fits + _MISFIT**2 + (_MISFIT_FAR_AWAY * (badness - level)) ** 2)
        return self.surrogate.sample(np.array(list(usable)), scaled, errors, _SURFACES, generator)


def is_sound(reading: Reading) -> bool:
    """Failed fits are left out of a measure, so many of them would flatter a design."""
    return reading.failed <= _MOST_FAILED * reading.fits


def _coordinates(efforts: pd.DataFrame) -> np.ndarray:
    """Log effort from -1 to 1, for each variable that varies. Each kind but the first has a variable of its own."""
    columns: list[np.ndarray] = []
    for _, column in efforts.loc[:, efforts.nunique() > 1].items():
        if column.dtype.kind in "iuf":
            columns.append(np.log(column.to_numpy(float)) if column.min() > 0 else column.to_numpy(float))
        else:
            columns += [1.0 * (column == kind).to_numpy() for kind in column.unique()[1:]]
    return np.stack([2 * (c - c.min()) / np.ptp(c) - 1 for c in columns] or [np.zeros(len(efforts))], axis=1)
