"""Move the chains of many data sets along, and tune them between stints. Arrays lead with (data set, chain)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .base import Target
from .chain import Outset, Run, Stint, run_chain
from .lanes import over_lanes, take
from .metric import Metric
from .recentring import Guide, guide_from, hierarchical_sites, leaders_of, written_positions
from .survey import coordinates_of, survey_of
from .unconstrained import Case

_APART, _POOLED, _FOR_STEP = (0.08, 0.12, 0.2), (0.15, 0.3), 0.15  # the stints, as shares of the warm-up
_STINTS = len(_APART) + len(_POOLED) + 2
_MOST_DRAWS_FOR_METRIC, _DRAWS_FOR_GUIDE = 64, 30  # from each chain
_HIGHEST = 1e300
_TRAPPED = 10.0  # in log density for each coordinate, which is more than a mode's width could make up


class Draws(NamedTuple):
    positions: np.ndarray
    """(data set, chain, draw, coordinate), recentred if the outset has a guide"""
    gradients: np.ndarray
    potentials: np.ndarray
    statistics: np.ndarray
    divergent_share: np.ndarray
    end: Outset


@dataclass(frozen=True)
class Chains:
    target: Target
    bits: np.ndarray
    cases: Case
    warmup: int
    samples: int
    depth: int

    def of(self, rows: np.ndarray) -> Chains:
        return replace(self, bits=self.bits[rows], cases=take(self.cases, rows))

    def begun(self, starts: np.ndarray, acceptance: np.ndarray, *, recentre: bool) -> Draws:
        """The first part of the warm-up, in which each chain finds its own way with the model as it was written."""
        unknown = np.full(starts.shape, np.nan)
        survey, guide = survey_of(self.target, take(self.cases.data, 0)), None
        if recentre and hierarchical_sites(survey):
            guide = Guide(unknown, unknown, np.zeros((*starts.shape, len(leaders_of(survey)))))
        outset = Outset(starts, Metric.diagonal(unknown), _usual_step(unknown), guide)
        for number, share in enumerate(_APART):
            draws = self._stint(
                outset, Stint(number, math.ceil(share * self.warmup), acceptance, number < len(_APART) - 1)
            )
            outset = draws.end._replace(metric=draws.end.metric.refitted(*_centred(draws)), step=_usual_step(unknown))
        return draws._replace(end=outset)

    def continued(self, before: Draws, acceptance: np.ndarray, attempt: int) -> Draws:
        """The rest of the warm-up, with what is learnt pooled over chains, and then the draws."""
        draws, outset, first = before, _pooled(before), len(_APART) + attempt * _STINTS
        if outset.guide is not None:
            outset = self._recentred(before, outset)
        for number, share in enumerate((*_POOLED, _FOR_STEP), first):
            outset = outset if number == first else _pooled(draws)
            draws = self._stint(outset, Stint(number, math.ceil(share * self.warmup), acceptance, _is_trapped(draws)))
        outset = take(draws.end, _rescued(draws))
        step = np.exp(np.log(outset.step).mean(1, keepdims=True)) + 0 * outset.step
        return self._stint(outset._replace(step=step), Stint(number + 1, self.samples * 4**attempt, np.nan, False))

    def written(self, draws: Draws) -> np.ndarray:
        """The positions in the model's own coordinates."""
        if draws.end.guide is None:
            return draws.positions
        return self._at_draws(written_positions, draws.positions, draws.end.guide).reshape(draws.positions.shape)

    def _at_draws(self, function: Callable[..., Any], positions: np.ndarray, guide: Any) -> Any:
        pooled = positions.reshape(len(positions), -1, positions.shape[-1])
        return over_lanes(function, (self.target,), self.cases, pooled, take(guide, np.s_[:, 0]))

    def _recentred(self, draws: Draws, outset: Outset) -> Outset:
        (_, chains, length, _), survey = draws.positions.shape, survey_of(self.target, take(self.cases.data, 0))
        some = draws.positions[_rescued(draws)][:, :, np.linspace(length / 4, length - 1, _DRAWS_FOR_GUIDE).astype(int)]
        guide = Guide(*(each[:, None].repeat(chains, 1) for each in self._at_draws(guide_from, some, outset.guide)))
        is_recentred = coordinates_of(hierarchical_sites(survey), survey.continuous)
        metric = Metric.diagonal(np.where(is_recentred, 1, outset.metric.scales))
        return Outset(np.where(is_recentred, 0, outset.position), metric, _usual_step(outset.position), guide)

    def _stint(self, outset: Outset, stint: Stint) -> Draws:
        count, chains = outset.step.shape
        row, chain = np.divmod(np.arange(count * chains), chains)
        stints = Stint(*(np.broadcast_to(each, (count, chains)).ravel() for each in stint))
        lanes = *take((self.bits, self.cases), row), chain, take(outset, (row, chain)), stints
        run: Run = jax.tree.map(
            lambda array: array.reshape(count, chains, *array.shape[1:]),
            over_lanes(run_chain, (self.target, self.samples, self.depth), *lanes),
        )
        start, kept = run.start, np.s_[:, :, : stint.length]
        with np.errstate(all="ignore"):
            positions = start.position[:, :, None] + start.metric.moves(run.moves[kept])
            gradients = start.metric.gradients(run.gradients[kept][:, :, _for_metric(positions)])
        end = start._replace(position=positions[:, :, -1], step=run.step)
        return Draws(positions, gradients, run.potentials[kept], run.statistics[kept], run.divergent_share, end)


def _usual_step(positions: np.ndarray) -> np.ndarray:
    return np.full(positions.shape[:2], positions.shape[-1] ** -0.25)


def _for_metric(positions: np.ndarray) -> slice:
    return slice(None, None, math.ceil(positions.shape[2] / _MOST_DRAWS_FOR_METRIC))


def _centred(draws: Draws) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        both = draws.positions[:, :, _for_metric(draws.positions)], draws.gradients
        return [each - each.mean(2, keepdims=True) for each in both]


def _pooled(draws: Draws) -> Outset:
    """Where each chain ended, with one metric for all but those that are trapped."""
    rows, chains = _rescued(draws)
    moves, gradients = (each[rows, chains].reshape(len(each), -1, each.shape[-1]) for each in _centred(draws))
    shared = take(draws.end.metric, (rows[:, 0], chains[:, 0])).refitted(moves, gradients)
    is_free, own = chains == np.arange(chains.shape[1]), draws.end.metric
    if not is_free.all():
        own = own.refitted(*_centred(draws))

    def chosen(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(np.expand_dims(is_free, tuple(range(2, other.ndim))), one[:, None], other)

    return draws.end._replace(metric=jax.tree.map(chosen, shared, own))


def _levels(draws: Draws) -> np.ndarray:
    later = draws.potentials[:, :, draws.potentials.shape[2] // 2 :]
    return np.nan_to_num(later, nan=_HIGHEST, posinf=_HIGHEST).clip(max=_HIGHEST).mean(2)


def _is_trapped(draws: Draws) -> np.ndarray:
    """Where there can be no mass."""
    levels = _levels(draws)
    return levels > levels.min(1, keepdims=True) + _TRAPPED * (5 + draws.positions.shape[-1])


def _rescued(draws: Draws) -> tuple[Any, Any]:
    """The index of each chain, but that of the best for one that is trapped."""
    rows, chains = np.indices(draws.divergent_share.shape)
    return rows, np.where(_is_trapped(draws), _levels(draws).argmin(1)[:, None], chains)
