"""The data that every movement model takes, and the first guesses made from them."""

from typing import Any, NamedTuple

import numpy as np

from .plane import Matrix, Vector

MULTIPLIERS = "psi", "psi_minor", "psi_gps"
"""Of an animal's stated errors: the usual one, that of an ellipse's minor axis, and that of GPS among Argos fixes."""
_WINDOW = 5  # fixes in a running median
_WITH_COLUMNS = {"fixes", "scale", "df", "kind", "covariates"}
_OF_FIXES, _OF_LOCATIONS = ("fixes", "scale", "df", "time", "angle", "kind"), ("first", "covariates", "stretch")
_WILD = 4  # times the usual distance from that median


def _interpolation(time: Any) -> tuple[Any, Any]:
    """For each time, the location at or after it, and that location's share j (equation 9)."""
    later = (-(-time // 1)).astype(int)
    return later, 1 - (later - time)


def interpolated(path: Any, time: Any) -> Any:
    """Where a path, (location, 2), is at the given times."""
    later, share = _interpolation(time)
    return (1 - share[..., None]) * path[later - 1] + share[..., None] * path[later]


def along_axes(errors: Any, angle: Any) -> Any:
    """Errors in x and y, (fix, 2), along and across each fix's own first axis. NumPy in gives NumPy out."""
    arrays = errors.__array_namespace__()
    turned = Matrix.rotation(arrays.cos(angle), arrays.sin(angle)).T @ Vector(*errors.T)
    return arrays.stack([turned.x, turned.y], axis=1)


class Tracks(NamedTuple):
    """Locations on a regular time grid, one animal after another, and the fixes that observe them, in time order.

    Lengths are in any one unit. Fields that are None do not apply.
    """

    animal: Any
    """(location,) the animal's number, from 0"""
    first: Any
    """(location,) whether a segment starts here: a stretch of one track without a long gap"""
    step_length: Any
    """(animal,) the typical distance between locations, which centres the prior of σ"""
    fixes: Any
    """(fix, 2)"""
    scale: Any = None
    """(fix, 2) of the error. Without it, the fixes are the locations."""
    df: Any = None
    """(fix, 2) of the error's Student t. Without it, or where it is infinite, the error is normal."""
    time: Any = None
    """(fix,) 3.25 is a quarter of the way from location 3 to 4. Without it, each location has one fix and ψ is 1."""
    angle: Any = None
    """(fix,) anticlockwise from x to the first axis of the error, for fixes with a `time`"""
    kind: Any = None
    """(fix, 2) which of `MULTIPLIERS` scales each axis of the error; without it, the first"""
    covariates: Any = None
    """(location, term) of the switch into the step that ends here, centred and scaled"""
    stretch: Any = None
    """(location,) the length on the map of a true unit, for a roaming model. `step_length` is a true length."""

    @classmethod
    def flattened(cls, **data: Any) -> Tracks:
        """From arrays that may have further leading axes, such as (track, location)."""
        given = {name: array for name, array in data.items() if array is not None}
        wide = {name: (-1, given[name].shape[-1]) for name in given.keys() & _WITH_COLUMNS}
        return cls(**{name: array.reshape(wide.get(name, -1)) for name, array in given.items()})

    @classmethod
    def stacked(cls, **data: Any) -> Tracks:
        """From data sets along a leading axis, whose animals and times each count from 0."""
        count = len(data["animal"])
        for name, size in (("animal", data["step_length"][0].size), ("time", data["animal"][0].size)):
            if name in data:
                data[name] = data[name].reshape(count, -1) + size * np.arange(count)[:, None]
        return cls.flattened(**data)

    @property
    def multipliers(self) -> tuple[str, ...]:
        return () if self.time is None else MULTIPLIERS[:1] if self.kind is None else MULTIPLIERS

    def depth(self) -> Any:
        """(location,) 0 at a segment's first location, 1 at its second, and 2 from then on."""
        arrays = self.first.__array_namespace__()
        return arrays.where(self.first, 0, arrays.where(arrays.roll(self.first, 1), 1, 2))

    def fix_times(self) -> Any:
        return np.arange(len(self.fixes), dtype=float) if self.time is None else self.time

    def interpolation(self) -> tuple[Any, Any]:
        return _interpolation(self.fix_times())

    def running_medians(self, width: int) -> tuple[Any, Any]:
        """Of so many fixes about each, (fix, 2); and the squared distance from it that is usual among them."""
        arrays, later = self.fixes.__array_namespace__(), self.interpolation()[0]
        first, last = (ends[later] for ends in self._ends_of_segments())
        start = arrays.minimum(np.arange(len(later)) - width // 2, last + 1 - width)
        window = arrays.minimum(arrays.maximum(start, first)[:, None] + np.arange(width), last[:, None])
        medians = arrays.sort(self.fixes[window], axis=1)[:, width // 2]
        return medians, arrays.sort(((self.fixes[window] - medians[:, None]) ** 2).sum(-1), axis=1)[:, width // 2]

    def rough_path(self, width: int = _WINDOW) -> Any:
        """The fixes at the locations' times, (location, 2). NumPy in gives NumPy out.

        A fix far from the running median, as compared with its neighbours, gives way to that median.
        """
        if self.scale is None or (self.df is None and self.time is None):
            return self.fixes
        arrays, (medians, usual) = self.fixes.__array_namespace__(), self.running_medians(width)
        wild = ((self.fixes - medians) ** 2).sum(-1) > _WILD**2 * usual
        tamed, time = arrays.where(wild[:, None], medians, self.fixes), arrays.asarray(self.fix_times())
        times = arrays.clip(np.arange(len(self.first)), *(time[ends] for ends in self._ends_of_segments()))
        return arrays.stack([arrays.interp(times, time, tamed[:, axis]) for axis in (0, 1)], axis=1)

    def _ends_of_segments(self) -> list[Any]:
        """For each location, the first and the last fix of its segment."""
        arrays = self.fixes.__array_namespace__()
        segment = arrays.cumsum(self.first)
        return [arrays.searchsorted(segment[self.interpolation()[0]], segment + offset) - offset for offset in (0, 1)]

    def are_alike(self) -> bool:
        """Whether each animal has one segment, and as many locations and fixes as every other. NumPy only."""
        counts = np.bincount(self.animal), np.bincount(self.animal[self.interpolation()[0]])
        return self.first.sum() == len(self.step_length) and not any(np.ptp(each) for each in counts)

    def of_fixes(self, wanted: Any) -> Tracks:
        """The same locations, with only some of the fixes."""
        return self._taken(_OF_FIXES, wanted)

    def _taken(self, names: tuple[str, ...], rows: Any) -> Tracks:
        return self._replace(**{name: values[rows] for name in names if (values := getattr(self, name)) is not None})

    def of_animals(self, animals: Any) -> Tracks:
        """The tracks of the listed animals, in that order and renumbered. NumPy only."""
        starts = np.searchsorted(self.animal, np.arange(len(self.step_length) + 1))
        fix_starts = np.searchsorted(self.fix_times(), starts)
        locations, fixes = (
            np.concatenate([np.arange(bounds[animal], bounds[animal + 1]) for animal in animals])
            for bounds in (starts, fix_starts)
        )
        lengths = np.diff(starts)[animals]
        moved = np.repeat(lengths.cumsum() - lengths - starts[animals], np.diff(fix_starts)[animals])
        own = self.of_fixes(fixes)._taken(_OF_LOCATIONS, locations)
        return own._replace(
            animal=np.repeat(np.arange(len(animals)), lengths),
            step_length=self.step_length[animals],
            time=None if own.time is None else own.time + moved,
        )
