"""Where the animal is at any time, in each draw of its path.

A draw gives its position at the locations and at the times of the fixes. Between two such known points it follows a
Brownian bridge.
"""

from collections.abc import Iterator

import numpy as np

from ..gibbs.chains import PathDraws
from ..tracks import Tracks

_TIMES_A_PASS = 4096


def positions_at(tracks: Tracks, paths: PathDraws, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Joint draws, (time, 2, draw), at times in the units of `Tracks.time`. NaN for a time that is in no segment."""
    positions = np.full((len(times), *paths.shifts.shape[1:]), np.nan)
    for rows, draws in positions_in_passes(tracks, paths, times, rng):
        positions[rows] = draws
    return positions


def positions_in_passes(
    tracks: Tracks, paths: PathDraws, times: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As `positions_at`, in little memory: some indices into `times`, and the draws for those."""
    times, rough, fix_times = np.asarray(times, float), tracks.rough_path(), tracks.fix_times()
    order = np.flatnonzero((times >= 0) & (times <= len(rough) - 1))
    order = order[(times[order] % 1 == 0) | ~tracks.first[np.ceil(times[order]).astype(int)]]
    order = order[np.argsort(times[order], kind="stable")]
    # One point past the end gives the last location a bridge of its own, as every other has.
    known = np.concatenate([fix_times, np.arange(len(rough) + 1)])
    point = np.argsort(known, kind="stable")
    known = known[point]
    bridge = np.searchsorted(known, times[order], side="right") - 1

    def detours(place: np.ndarray) -> np.ndarray:
        is_fix = point[place] < len(fix_times)
        return np.where(is_fix[:, None, None], paths.detours[point[place] * is_fix], 0)

    cuts = np.unique(np.searchsorted(bridge, bridge[::_TIMES_A_PASS]))  # never within a bridge
    for rows, own in zip(np.split(order, cuts)[1:], np.split(bridge, cuts)[1:], strict=True):
        time, start, end = times[rows], known[own], known[own + 1]
        earlier, later = np.floor(time).astype(int), np.ceil(time).astype(int)
        first, second = (rough[at, :, None] + paths.shifts[at] for at in (earlier, later))
        line = _blended(first, second, time - earlier)
        detour = _blended(detours(own), detours(own + 1), (time - start) / (end - start))
        noise = _standard_bridges(time, start, end, line.shape, rng) * np.sqrt(paths.diffusion[later])[:, None]
        yield rows, line + np.where((time == earlier)[:, None, None], 0, detour + noise)


def _blended(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    return first + share[:, None, None] * (second - first)


def _standard_bridges(
    time: np.ndarray, start: np.ndarray, end: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Brownian motion at sorted times, tied to 0 at each one's `start` and `end`."""
    _, first, bridge, count = np.unique(start, return_index=True, return_inverse=True, return_counts=True)
    last = first + count - 1
    steps = rng.standard_normal(shape) * np.sqrt(time - np.maximum(np.append(0, time[:-1]), start))[:, None, None]
    motion = steps.cumsum(0)
    motion -= (motion[first] - steps[first])[bridge]
    final = motion[last] + rng.standard_normal((len(last), *shape[1:])) * np.sqrt(end - time)[last, None, None]
    return motion - ((time - start) / (end - start))[:, None, None] * final[bridge]
