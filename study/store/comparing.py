"""Whether two records are of the same study: by what they say of its code, and by fits that both hold."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..definition import OPTIONAL
from .records import STATISTICS, STATUS, Outcome, Results

SIMULATOR = "simulator"
_TRUTH, _ESTIMATE, _SD, _ESS, _P_VALUE = map(STATISTICS.index, ("truth", "estimate", "sd", "ess", "p_value"))
_COMPARED = [STATISTICS.index(name) for name in ("estimate", "sd", "lower", "upper", "p_value")]
_ROUNDING, _ROUNDING_ELSEWHERE = 1e-12, 1e-6
_CHECKSUM_ROUNDING = 1e-11
_SEARCH_ERROR = 1e-3  # in standard errors
_LARGEST_Z = 6


@dataclass
class Changes:
    """How the record of a simulator or method differs from an earlier one, in words."""

    settings: list[str] = field(default_factory=list)
    edits: list[str] = field(default_factory=list)
    """Of the user's code or files. These may matter in a few replicates only."""
    drift: list[str] = field(default_factory=list)
    """Of what the code runs on."""

    @property
    def all(self) -> list[str]:
        return [*self.settings, *self.edits, *self.drift]


def title_of(part: str) -> str:
    return "the simulator" if part == SIMULATOR else f"method {part}"


def unlike_values(old: Mapping[str, Any], new: Mapping[str, Any], names: Any, prefix: str = "") -> list[str]:
    return [f"{prefix}{name} is {new[name]}, but {old[name]} in the store" for name in names if old[name] != new[name]]


def changes_between(old: Mapping[str, Any], new: Mapping[str, Any], part: str, *, as_recorded: bool = False) -> Changes:
    """Hashes made by different Pythons say nothing. If the code cannot be run `as_recorded`, that counts as an edit."""
    changes = Changes()
    for section in ("sampler", "priors") if "sampler" in old else ():
        shared = [name for name in old[section] if name in new[section]]
        changes.settings += unlike_values(old[section], new[section], shared, f"{section}.{part}.")
    was, now = old["libraries"], new["libraries"]
    changes.drift = [
        f"{name} is {now[name]}, and was {was[name]}" for name in was if now.get(name, was[name]) != was[name]
    ]
    if _python(was) != _python(now):
        (changes.edits if as_recorded else changes.drift).append("it was stored by another release")
    elif edited := _edited(old["code"], new["code"]):
        changes.edits.append(f"its code has changed ({', '.join(edited[:5])}{', ...' * (len(edited) > 5)})")
    for name in sorted(old["files"].keys() & new["files"].keys()):
        if old["files"][name] and not new["files"][name]:
            changes.drift.append(f"{name} is gone")
        elif old["files"][name] not in (None, new["files"][name]):
            changes.edits.append(f"{name} has changed")
    return changes


def _edited(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    names = [name for name in {**old, **new} if not name.startswith(OPTIONAL) or (name in old and name in new)]
    return [name.removeprefix(OPTIONAL) for name in names if old.get(name) != new.get(name)]


def _python(libraries: Mapping[str, str]) -> str:
    return libraries.get("python", "").rpartition(".")[0]


def checksums_differ(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """False where either is unknown."""
    with np.errstate(invalid="ignore"):
        return np.isfinite(old) & np.isfinite(new) & (np.abs(old - new) > _CHECKSUM_ROUNDING * np.abs(old))


class Comparison:
    """Sets one method's fits against other fits of the same replicates, and keeps the first difference."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self.ignored = ignored
        self.count = 0
        self.difference = self.quantity = ""
        self.is_of_truth = False
        self.has_mended = False
        """Whether an estimate that had failed no longer does."""
        self._gaps: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, old: Results, new: Results, where: str, *, exact: bool) -> None:
        """Unless `exact`, rounding may differ, and a sampler need agree only within Monte Carlo error."""
        both = np.flatnonzero(_has_estimates(old.outcome) & _has_estimates(new.outcome))
        self.count += len(both)
        names = [name for name in {**old.summaries, **new.summaries} if name.partition("[")[0] not in self.ignored]
        pairs = {name: _side_by_side(old.summaries.get(name), new.summaries.get(name))[..., both] for name in names}
        is_sampled = np.zeros(len(both), bool)
        for pair in () if exact else pairs.values():
            is_sampled |= np.isfinite(pair[:, :, _ESS]).any(axis=(0, 1))
        for name, (was, now) in pairs.items():
            with np.errstate(all="ignore"):
                wrong = self._unlike(was, now, is_sampled, exact)
                self._weigh_gaps(name, was[..., is_sampled], now[..., is_sampled])
            if wrong.any() and not self.difference:
                unit, row, fit = map(int, np.argwhere(wrong)[0])
                what = name if row == _ESTIMATE else f"the {STATISTICS[row]} of {name}"
                self.quantity, self.is_of_truth = name, row == _TRUTH
                self.difference = (
                    f"at {where}replicate={old.start + both[fit]}, {what} is {_worded(now, unit, row, fit)}, "
                    f"but {_worded(was, unit, row, fit)} in the store"
                )

    def _unlike(self, was: np.ndarray, now: np.ndarray, is_sampled: np.ndarray, exact: bool) -> np.ndarray:
        """(unit, statistic, fit)"""
        sd = np.nan_to_num(was[:, [_SD]], posinf=0)
        scale = np.nan_to_num(np.fmax(np.abs(was), np.fmax(np.abs(was[:, [_ESTIMATE]]), sd)), posinf=0)
        margin = _ROUNDING * scale if exact else _ROUNDING_ELSEWHERE * scale + _SEARCH_ERROR * sd
        margin[:, _P_VALUE], margin[:, STATUS] = 1e-9 if exact else _SEARCH_ERROR, 0
        margin[:, _TRUTH] = 1e-9 * scale[:, _TRUTH]
        unlike = ~((np.abs(was - now) <= margin) | (was == now) | (np.isnan(was) & np.isnan(now)))
        judged = np.zeros_like(unlike)
        judged[:, [*_COMPARED, STATUS]] = ~is_sampled
        judged[:, _P_VALUE] &= exact | ~np.isnan(was[:, _P_VALUE] + now[:, _P_VALUE])  # format 1 has none
        judged[:, _TRUTH] = (was[:, STATUS] > 0) & (now[:, STATUS] > 0)
        judged[:, STATUS] |= ~judged[:, _TRUTH]
        had_failed = was[:, [STATUS]] == Outcome.FAILED
        self.has_mended |= bool((had_failed & (now[:, [STATUS]] < Outcome.FAILED) & ~is_sampled).any())
        return np.asarray(unlike & judged & ~had_failed)

    def _weigh_gaps(self, name: str, was: np.ndarray, now: np.ndarray) -> None:
        """A sampler's gaps, in Monte Carlo SEs, are judged together: any one of them may be large by chance."""
        error = np.sqrt(1 / was[:, _ESS] + 1 / now[:, _ESS])
        gaps = {
            name: (now[:, _ESTIMATE] - was[:, _ESTIMATE]) / (error * np.fmax(was[:, _SD], now[:, _SD])),
            f"the sd of {name}": np.log(now[:, _SD] / was[:, _SD]) / (1.5 * error),  # allowing for heavy tails
        }
        for what, gap in gaps.items():
            known = np.isfinite(gap) & (was[:, STATUS] == Outcome.OK) & (now[:, STATUS] == Outcome.OK)
            if known.any():
                z, fits = np.clip(gap[known], -_LARGEST_Z, _LARGEST_Z), known.any(axis=0).sum()
                self._gaps[what] += fits * np.array([1, z.mean(), (z**2).mean()])
                count, total, squares = self._gaps[what]
                if squares > 2.5 * count + 25 or abs(total) > 0.25 * count + 5 * np.sqrt(count):
                    self.difference = self.difference or f"{what} differs by more than Monte Carlo error"


def _has_estimates(outcome: np.ndarray) -> np.ndarray:
    return np.asarray((outcome != Outcome.MISSING) & (outcome != Outcome.ERROR))


def _side_by_side(*summaries: np.ndarray | None) -> np.ndarray:
    """(side, unit, statistic, replicate), blank where a side has less."""
    given = {side: one.reshape(-1, *one.shape[-2:]) for side, one in enumerate(summaries) if one is not None}
    both = np.full((2, *max(one.shape for one in given.values())), np.nan)
    for side, one in given.items():
        both[side, : len(one)] = one
    return both


def _worded(summary: np.ndarray, unit: int, row: int, fit: int) -> str:
    value = float(summary[unit, row, fit])
    if np.isnan(value):
        return "absent"
    return Outcome(int(value)).name.lower() if row == STATUS else repr(value)
