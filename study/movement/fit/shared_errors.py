"""The error that neighbouring Argos fixes have in common, which a path fitted to them has too.

Argos's filter carries error from each fix to the next. The fixes' scatter then shows only a part of their error, and ψ
comes out small. No fit can tell the rest from movement, so it is added to the draws of the animal's position.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.signal import lfilter
from scipy.special import erf

from ...io.durations import SECONDS
from ..gibbs.chains import PathDraws
from .schedule import Schedule

_LEAST_TOTAL = 0.5  # of the stated error along its longer axis, as FastGPS fixes beside Argos ones show
_LASTING = 12 * SECONDS["h"]
_WINDOW = 15  # fixes


@dataclass(frozen=True)
class SharedErrors:
    scale: np.ndarray
    """(location,) the usual stated error of the Argos fixes thereabouts"""
    unseen: np.ndarray
    """(location, draw) the share of it that ψ leaves out"""
    normals: np.ndarray
    """(location, 2, draw) with the correlation `kept` from each location to the next"""
    kept: float
    precise_times: np.ndarray
    """Of the fixes from GPS, near which the animal's place is known all the same"""

    @classmethod
    def of(cls, schedule: Schedule, paths: PathDraws, rng: np.random.Generator) -> Self:
        tracks, fixes = schedule.tracks, schedule.data.fixes
        argos, animal = fixes["error"].isin(["class", "ellipse"]).to_numpy(), tracks.animal[tracks.interpolation()[0]]
        stated = fixes[["scale_1", "scale_2"]].max(axis="columns")[argos].groupby(animal[argos])
        usual = stated.rolling(_WINDOW, center=True, min_periods=1).median().to_numpy()
        scale = np.zeros(len(tracks.animal))
        if argos.any():
            scale = np.interp(np.arange(len(scale)), tracks.time[argos], usual) * np.isin(tracks.animal, animal[argos])
        unseen = np.sqrt(np.maximum(_LEAST_TOTAL**2 - paths.psi[0] ** 2, 0), dtype=np.float32)[tracks.animal]
        kept, normals = np.exp(-schedule.step / _LASTING), rng.standard_normal(paths.shifts.shape, np.float32)
        normals[1:] *= np.sqrt(1 - kept**2)
        normals = lfilter(np.ones(1, np.float32), np.array([1, -kept], np.float32), normals, axis=0)
        return cls(scale, unseen, normals, kept, np.concatenate([[-np.inf], tracks.time[~argos], [np.inf]]))

    def at(self, times: np.ndarray) -> np.ndarray:
        """(time, 2, draw) Student t with 2 degrees of freedom, for times in the units of `Tracks.time`."""
        earlier, later = np.floor(times).astype(int), np.ceil(times).astype(int)
        share = (times - earlier)[:, None, None]
        normals = self.normals[earlier] * (1 - share) + self.normals[later] * share
        level = erf(normals / np.sqrt(2 - 4 * share * (1 - share) * (1 - self.kept)))
        following = np.searchsorted(self.precise_times, times)
        apart = np.minimum(self.precise_times[following] - times, times - self.precise_times[following - 1])
        scale = self.scale[later] * np.sqrt(1 - self.kept ** (2 * apart))
        return (scale[:, None] * self.unseen[later])[:, None] * level * np.sqrt(2 / (1 - level**2))
