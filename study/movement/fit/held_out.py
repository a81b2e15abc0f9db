"""Fixes that a second fit is not shown, and how well it predicts them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, softmax
from scipy.stats import t as student

from ..gibbs.chains import PathDraws
from ..gibbs.engine import evenly
from ..reader import TrackData
from ..tracks import along_axes
from .between import positions_in_passes
from .schedule import Schedule, usual_wait

_SHARE = 0.1
_WAITS_A_BLOCK = 3
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples pick blocks 5 to 13 apart, in step with no timetable
_MOST_DRAWS = 200
_LOG_WEIGHTS = np.arange(-20, 3.1, 0.7)  # nodes for the precision that makes a normal error a Student t
_FAR_DF, _FAR_SCALE = 2, 3
_LEAST_TAIL = 1e-12


def with_blocks(data: TrackData) -> TrackData:
    """Number each `fix`, and give the `block` of those to hold out (else -1). Only their times have a say."""
    fixes = data.fixes
    seconds = (fixes["date"] - fixes.groupby("id")["date"].transform("min")).dt.total_seconds()

    def block_length(times: pd.Series) -> float:
        waits = np.diff(times)
        return _WAITS_A_BLOCK * usual_wait(waits[waits >= 1]) if (waits >= 1).any() else np.inf

    # Half a wait later, so that the fixes of a timetable do not fall on the edges.
    turn = (seconds / seconds.groupby(fixes["id"]).transform(block_length) + 0.5 / _WAITS_A_BLOCK) // 1
    block = ((turn != turn.shift()) | (fixes["id"] != fixes["id"].shift())).cumsum()
    chosen = (turn * _GOLDEN + 0.5) % 1 < _SHARE
    return replace(data, fixes=fixes.assign(fix=np.arange(1, len(fixes) + 1), block=block.where(chosen, -1)))


def held_out(schedule: Schedule) -> np.ndarray:
    """Which fixes to hold out: those `with_blocks`, but for any block that holds an end of a segment."""
    tracks, block = schedule.tracks, schedule.data.fixes["block"].to_numpy()
    segment = tracks.first.cumsum()[tracks.interpolation()[0]]
    at_end = (np.diff(segment, prepend=0) != 0) | (np.diff(segment, append=0) != 0)
    return (block >= 0) & ~np.isin(block, block[at_end])


def scored(schedule: Schedule, hidden: np.ndarray, paths: PathDraws, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each `hidden` fix, from the `paths` of a fit of the others."""
    unseen, kept = schedule.tracks.of_fixes(hidden), evenly(paths.shifts.shape[-1], _MOST_DRAWS)
    later = unseen.interpolation()[0]
    results = np.full((len(later), 3), np.nan)
    for rows, positions in positions_in_passes(schedule.tracks.of_fixes(~hidden), paths, unseen.time, rng):
        offsets = (unseen.fixes[rows, :, None] - positions[..., kept]).transpose(2, 0, 1)
        errors = np.stack([along_axes(draw, unseen.angle[rows]) for draw in offsets], axis=-1)
        psi = paths.psi[unseen.kind[rows], unseen.animal[later[rows], None]][..., kept]
        log_density, below = predictive(errors, psi * unseen.scale[rows, :, None], unseen.df[rows])
        in_true_km = log_density + 2 * np.log(unseen.stretch[later[rows]])
        results[rows] = np.column_stack([in_true_km, ndtri(below.clip(_LEAST_TAIL, 1 - _LEAST_TAIL))])
    fixes = schedule.data.fixes.loc[hidden, ["file", "row", "id", "date", "lon", "lat", "lc", "error", "fix", "block"]]
    fixes[["log_score", "residual_1", "residual_2"]] = results.round(5)
    return fixes.dropna(subset="log_score").reset_index(drop=True)


def predictive(errors: np.ndarray, scale: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each fix's log predictive density, (fix,), and the chance of a lower value on each axis, (fix, 2).

    errors, scale: (fix, 2, draw) the fix less each draw of the position, and the scale of its Student t error.
    A precise fix lies within its error of no draw, so a normal kernel smooths the draws, keeping their variance.
    """
    draws = errors.shape[-1]
    centre, variance = errors.mean(-1, keepdims=True), errors.var(-1, keepdims=True)
    quartiles = np.ptp(np.quantile(errors, [0.25, 0.75], axis=-1, keepdims=True), axis=0) / 1.349
    kernel = np.minimum(variance, quartiles**2) * min(2 * draws ** (-1 / 3), 1)  # twice Scott's rule in two dimensions
    errors = centre + (errors - centre) * np.sqrt(1 - kernel / np.maximum(variance, np.finfo(float).tiny))

    shares = softmax(np.multiply.outer(_LOG_WEIGHTS - np.exp(_LOG_WEIGHTS), df[..., None] / 2), axis=0)
    density, below = np.zeros((2, *errors.shape))
    for share, log_weight in zip(shares, _LOG_WEIGHTS, strict=True):
        sd = np.sqrt(kernel + scale**2 * np.exp(-log_weight))
        standard = errors / sd
        density += share * np.exp(-(standard**2) / 2) / (np.sqrt(2 * np.pi) * sd)
        below += share * ndtr(standard)

    # The draws say nothing of where the animal is once in that many times. One wide draw more stands for that, or a
    # single far fix would decide a comparison.
    far = student(_FAR_DF, scale=_FAR_SCALE * np.sqrt(variance[..., 0] + scale.mean(-1) ** 2))
    joint = density.prod(1).sum(-1) + far.pdf(centre[..., 0]).prod(1)
    return np.log(joint / (draws + 1)), (below.sum(-1) + far.cdf(centre[..., 0])) / (draws + 1)
