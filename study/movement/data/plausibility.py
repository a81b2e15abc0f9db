"""Checks of a reading against what an animal can do. Fixes are in order of animal and time, in km."""

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.numbers import significant

_FASTEST_KM_AN_HOUR = 250
_ERRORS_ALLOWED = 5  # times each fix's scale
_FEWEST_STEPS = 10
_SOME_IMPOSSIBLE, _MANY_IMPOSSIBLE = 0.1, 0.3  # shares of an animal's steps
_MANY_RETURNS, _RETURN_RATIO, _LAGS = 0.6, 10, (2, 3, 4)
_LONG_GAP, _STILL_KM, _ELSEWHERE_KM = np.timedelta64(7, "D"), 2, 50
_MOST_NAMED = 5


def doubts(fixes: pd.DataFrame, *, ids_by_hand: bool) -> list[str]:
    """Notes on what looks wrong. An animal that is often in two places at once is refused, unless the user chose."""
    animal, names = pd.factorize(fixes["id"])
    place = fixes["x"].to_numpy() + 1j * fixes["y"].to_numpy()
    return [
        *_two_places(fixes, animal, names, place, ids_by_hand),
        *_errors_wider_than_tracks(fixes, animal, names),
        *_lying_elsewhere(fixes, animal, names, place),
    ]


def _listed(names: pd.Index) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (
        f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    )


def _two_places(
    fixes: pd.DataFrame, animal: np.ndarray, names: pd.Index, place: np.ndarray, by_hand: bool
) -> list[str]:
    scale = np.maximum(fixes["scale_1"], fixes["scale_2"]).to_numpy()
    hours = np.diff(fixes["date"].to_numpy()) / np.timedelta64(1, "h")
    own, step = animal[1:] == animal[:-1], abs(np.diff(place))
    beyond_error = step - _ERRORS_ALLOWED * (scale[1:] + scale[:-1])
    impossible = own & (beyond_error > _FASTEST_KM_AN_HOUR * hours)
    # Two animals under one id, with fixes at different times, look like one that keeps leaping back.
    returning = np.zeros(len(step), bool)
    for lag in _LAGS:
        returning[lag - 1 :] |= _RETURN_RATIO * abs(place[lag:] - place[:-lag]) < beyond_error[lag - 1 :]
    steps = np.maximum(np.bincount(animal[1:], own, len(names)), 2 * _FEWEST_STEPS)
    too_fast, leaping = (np.bincount(animal[1:], own & each, len(names)) / steps for each in (impossible, returning))
    if too_fast.max() > _MANY_IMPOSSIBLE and not by_hand:
        at = np.flatnonzero(impossible & (animal[1:] == too_fast.argmax()))[0]
        first, second = (f"row {fixes['row'].iloc[row]} of {fixes['file'].iloc[row]}" for row in (at, at + 1))
        raise InputError(
            f"Animal '{names[too_fast.argmax()]}' is often in two places at once: {first} and {second} are "
            f"{significant(step[at], 3)} km and {significant(60 * hours[at], 3)} min apart. Several animals may share "
            "that id, or the times or errors may be wrong. Name the animals' column with --column id=NAME, which is "
            "then trusted."
        )
    notes = []
    if (too_fast > _SOME_IMPOSSIBLE).any():
        notes.append(f"Often in two places at once: {_listed(names[too_fast > _SOME_IMPOSSIBLE])}.")
    if (leapers := (leaping > _MANY_RETURNS) & (too_fast <= _SOME_IMPOSSIBLE)).any():
        notes.append(f"Leaping to and fro between places at most fixes: {_listed(names[leapers])}.")
    return [f"{note} Check that no two animals share an id." for note in notes]


def _errors_wider_than_tracks(fixes: pd.DataFrame, animal: np.ndarray, names: pd.Index) -> list[str]:
    tracks = fixes[["x", "y", "scale_2"]].groupby(animal)
    width, error = np.hypot(*(tracks.max() - tracks.min())[["x", "y"]].to_numpy().T), tracks["scale_2"].median()
    wide = ((error > width) & (width > 0) & (tracks.size() >= _FEWEST_STEPS)).to_numpy()
    if not wide.any():
        return []
    return [
        f"The fixes' error is wider than the whole track of {_listed(names[wide])}: "
        f"{significant(error[wide.argmax()], 2)} km against {significant(width[wide.argmax()], 2)}. Check its unit."
    ]


def _lying_elsewhere(fixes: pd.DataFrame, animal: np.ndarray, names: pd.Index, place: np.ndarray) -> list[str]:
    """A tag that lies still, long before or after its track and far from it, is at the factory or on a shelf."""
    dates = fixes["date"].to_numpy()
    gaps = np.flatnonzero((np.diff(dates) > _LONG_GAP) & (np.diff(animal) == 0)) + 1
    notes = []
    for number in np.unique(animal[gaps]):
        own = gaps[animal[gaps] == number]
        start, stop = np.searchsorted(animal, [number, number + 1])
        for rows, neighbour in ((slice(start, own[0]), own[0]), (slice(own[-1], stop), own[-1] - 1)):
            centre = np.median(place[rows].real) + 1j * np.median(place[rows].imag)
            away, count = abs(place[neighbour] - centre), rows.stop - rows.start
            if count > 2 and away > _ELSEWHERE_KM and np.quantile(abs(place[rows] - centre), 0.8) < _STILL_KM:
                first, last = dates[rows][[0, -1]].astype("datetime64[D]")
                notes.append(
                    f"{names[number]} stays in one place for {count:,} fixes from {first} to {last}, "
                    f"{away:,.0f} km from the rest of its track. If the tag was not on the animal then, leave them "
                    "out with --deployments."
                )
    more = [f"So do {len(notes) - _MOST_NAMED} more."] if len(notes) > _MOST_NAMED else []
    return notes[:_MOST_NAMED] + more
