"""From irregular fixes to a regular time grid: the step, the gaps that split a track, and what is too short to fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.durations import SECONDS, Duration, seconds_in, worded
from ..data.projection import Projection
from ..reader import TrackData
from ..tracks import MULTIPLIERS, Tracks

_USUAL_STEPS = [unit * n for unit in (1, SECONDS["min"]) for n in (1, 2, 5, 10, 15, 30)]
_USUAL_STEPS += [SECONDS["h"] * n for n in (1, 2, 3, 6, 12, 24, 48, 168)]
_FEWEST_FIXES, _FEWEST_STEPS = 10, 8
_FEWEST_FIXES_A_SEGMENT, _FEWEST_STEPS_A_SEGMENT = 4, 2
_MOST_STEPS_BETWEEN_FIXES = 8
_MOST_EMPTY_STEPS = 0.6  # as a share, before a note says so
_FIXES_A_MOVE = 20  # with more, the tag is lying still
_PUNCTUAL = 0.8  # the resultant length of the fixes' phases, for a tag that keeps to a timetable
_MOST_ROWS = 5_000_000
_SECOND = 10**6  # times are whole microseconds, so that the grid is exact


@dataclass(frozen=True)
class Schedule:
    """Tracks ready to fit, with a row of `data.fixes` for each fix and a row of `locations` for each location."""

    data: TrackData
    step: int
    """In seconds"""
    tracks: Tracks
    locations: pd.DataFrame
    """id, segment, date"""
    skipped: dict[str, str]
    """The reason, for each animal that cannot be fitted"""
    notes: list[str]
    advice: str
    """A sentence on the step that suits the fixes"""

    @property
    def ids(self) -> np.ndarray:
        """Of the animals to fit, in their order in `tracks`."""
        return np.asarray(self.locations["id"].unique(), object)


def usual_gap(step: int) -> int:
    """The longest gap to bridge, in seconds: a week, but at least 5 steps and at most 28."""
    return min(28 * step, max(7 * SECONDS["d"], 5 * step))


def step_and_gap(step: Duration, max_gap: Duration | None) -> tuple[int, int]:
    """The user's options, in seconds."""
    seconds = seconds_in(step, "--step")
    return seconds, usual_gap(seconds) if max_gap is None else seconds_in(max_gap, "--max-gap")


def schedule(data: TrackData, step: int, max_gap: int) -> Schedule:
    """Put the fixes on a grid of `step` seconds, and leave out what cannot be fitted."""
    advice = _check_step(data.fixes, step, max_gap)
    everyone = data.fixes["id"].unique()
    fixes = data.fixes.assign(time=_microseconds(data.fixes))
    fixes["segment"] = ((fixes["id"] != fixes["id"].shift()) | (fixes["time"].diff() > max_gap * _SECOND)).cumsum()
    segments = fixes.groupby("segment").agg(id=("id", "first"), fixes=("time", "size"), steps=("time", np.ptp))
    segments["steps"] /= step * _SECOND
    usable = (segments["fixes"] >= _FEWEST_FIXES_A_SEGMENT) & (segments["steps"] >= _FEWEST_STEPS_A_SEGMENT)
    skipped = _hopeless(fixes, segments, usable, step, max_gap)
    if len(skipped) == len(everyone):
        listing = "; ".join(f"{name} is {reason}" for name, reason in list(skipped.items())[:3])
        raise InputError(f"No track can be fitted: {listing}. {advice}")

    faults = {name: f"its animal's track is {reason.split(':')[0]}" for name, reason in skipped.items()}
    unwanted = (fixes["id"].isin(skipped) | ~fixes["segment"].map(usable)).to_numpy()
    stray = f"too few fixes between gaps of over {worded(max_gap)}"
    data = data.without(unwanted, [faults.get(name, stray) for name in fixes["id"][unwanted]])
    fixes = fixes[~unwanted].reset_index(drop=True)
    tracks, locations = _on_grid(fixes, step, data.projection)
    empty = 1 - len(np.unique(tracks.interpolation()[0])) / len(locations)
    notes = [f"{name} was not fitted. Its track is {reason}." for name, reason in skipped.items()]
    if empty > _MOST_EMPTY_STEPS:
        notes.append(f"{empty:.0%} of the steps hold no fix, so their states rest on the model alone. {advice}")
    return Schedule(data, step, tracks, locations, skipped, notes, advice)


def matched(rows: pd.DataFrame, others: pd.DataFrame, direction: str) -> pd.DataFrame:
    """For each of the `rows`, the next of the `others` with its `id`: "backward", "forward" or "nearest" by `date`."""
    kinds = {"id": str, "date": "datetime64[us]"}
    left = rows[list(kinds)].astype(kinds).reset_index(drop=True).sort_values("date")
    right = others.astype(kinds).sort_values("date", kind="stable")
    return pd.merge_asof(left, right, on="date", by="id", direction=direction).set_axis(left.index).sort_index()


def usual_wait(waits: np.ndarray) -> float:
    """Between fixes. Argos fixes come in bursts, so the median alone is too short a guide."""
    return float(np.minimum(waits, np.quantile(waits, 0.9)).mean())


def _microseconds(fixes: pd.DataFrame) -> np.ndarray:
    return fixes["date"].to_numpy().astype("datetime64[us]").astype(np.int64)


def _check_step(fixes: pd.DataFrame, step: int, max_gap: int) -> str:
    """Refuse a step far shorter than the time between fixes. Returns a sentence of advice on the step."""
    if max_gap < step:
        raise InputError(f"--max-gap {worded(max_gap)} is shorter than --step {worded(step)}. Make it longer.")
    waits = np.diff(_microseconds(fixes))[(fixes["id"] == fixes["id"].shift()).to_numpy()[1:]] / _SECOND
    waits = waits[waits >= 1]
    if not len(waits):
        return "Each animal needs fixes at many different times."
    wait = usual_wait(waits)
    suited = worded(next((usual for usual in _USUAL_STEPS if usual >= 0.95 * wait), _USUAL_STEPS[-1]))
    advice = f"Fixes are about {worded(wait)} apart, which suits --step {suited} or somewhat more."
    if step * _MOST_STEPS_BETWEEN_FIXES < wait:
        raise InputError(
            f"A step of {worded(step)} is too short for these data: most steps would have no fix. {advice}"
        )
    if len(fixes) + waits[waits <= max_gap].sum() / step > _MOST_ROWS:
        raise InputError(
            f"Fixes and steps number over {_MOST_ROWS:,}. Use a longer step or a shorter --max-gap, "
            "or fit fewer animals at once."
        )
    return advice


def _hopeless(
    fixes: pd.DataFrame, segments: pd.DataFrame, usable: pd.Series, step: int, max_gap: int
) -> dict[str, str]:
    """Why each animal that cannot be fitted cannot be."""
    whole = fixes.groupby("id").agg(fixes=("time", "size"), span=("time", np.ptp))
    kept = segments[usable].groupby("id")[["fixes", "steps"]].sum().reindex(whole.index, fill_value=0)
    moves = (fixes[["lon", "lat"]].diff() != 0).any(axis="columns") & (fixes["segment"].diff() == 0)
    moves = (moves & fixes["segment"].map(usable)).groupby(fixes["id"]).sum()
    needs = f"a fit needs {_FEWEST_FIXES} fixes over {_FEWEST_STEPS} steps of {worded(step)}"
    reasons = {}
    for name, (count, span) in whole.iterrows():
        held = f"{count:,} {'fix' if count == 1 else 'fixes'} over {worded(span / _SECOND)}"
        if count < _FEWEST_FIXES or span < _FEWEST_STEPS * step * _SECOND:
            reasons[name] = f"too short: {held}, where {needs}"
        elif kept.at[name, "fixes"] < _FEWEST_FIXES or kept.at[name, "steps"] < _FEWEST_STEPS:
            reasons[name] = (
                f"too broken: {held}, mostly between gaps of over {worded(max_gap)} (--max-gap), where {needs}"
            )
        elif moves[name] < max(_FEWEST_STEPS / 2, kept.at[name, "fixes"] / _FIXES_A_MOVE):
            reasons[name] = "motionless: nearly every fix repeats the position before it"
    return reasons


def _phase(times: pd.Series, step: int) -> int:
    """Where the grid starts after midnight UTC: at 0, unless the tag keeps to a timetable that is offset from it."""
    turn = np.exp(2j * np.pi * (times.to_numpy() % (step * _SECOND)) / (step * _SECOND)).mean()
    seconds, unit = np.angle(turn) / (2 * np.pi) * step, SECONDS["min"] if step >= 10 * SECONDS["min"] else 1
    return round(seconds / unit) * unit * _SECOND if abs(turn) > _PUNCTUAL and abs(seconds) > step / 30 else 0


def _on_grid(fixes: pd.DataFrame, step: int, projection: Projection) -> tuple[Tracks, pd.DataFrame]:
    size = step * _SECOND
    segments = fixes.groupby("segment").agg(
        id=("id", "first"), start=("time", "min"), end=("time", "max"), fixes=("time", "size")
    )
    phase = segments["id"].map(fixes.groupby("id")["time"].apply(_phase, step))
    origin = ((segments["start"] - phase) // size * size + phase).to_numpy()
    lengths = 1 - (origin - segments["end"].to_numpy()) // size
    offsets = lengths.cumsum() - lengths
    index = np.arange(lengths.sum()) - offsets.repeat(lengths)
    locations = pd.DataFrame(
        {
            "id": segments["id"].repeat(lengths).to_numpy(),
            "segment": (segments.groupby("id").cumcount() + 1).repeat(lengths).to_numpy(),
            "date": (origin.repeat(lengths) + index * size).astype("datetime64[us]").astype("datetime64[s]"),
        }
    )
    animal = pd.factorize(locations["id"])[0]
    tracks = Tracks(
        animal,
        index == 0,
        step_length=None,
        fixes=fixes[["x", "y"]].to_numpy(),
        scale=fixes[["scale_1", "scale_2"]].to_numpy(),
        df=fixes[["df_1", "df_2"]].to_numpy(),
        time=offsets.repeat(segments["fixes"]) + (fixes["time"].to_numpy() - origin.repeat(segments["fixes"])) / size,
        angle=fixes["angle"].to_numpy(),
        kind=_multipliers(fixes),
    )
    rough = tracks.rough_path()
    stretch = projection.stretch_at(rough[:, 0], rough[:, 1], locations["id"].to_numpy())
    distances = np.hypot(*np.diff(rough, axis=0, prepend=np.nan).T) / stretch
    moving = pd.Series(distances).where((distances > 0) & (index > 0)).groupby(animal).median()
    return tracks._replace(step_length=moving.fillna(np.median(tracks.scale)).to_numpy(), stretch=stretch), locations


def _multipliers(fixes: pd.DataFrame) -> np.ndarray:
    """`Tracks.kind`. Argos fixes and precise ones are misjudged separately, as are an ellipse's axes."""
    is_argos = fixes["error"].isin(["class", "ellipse"])
    among_argos = ~is_argos & is_argos.groupby(fixes["id"]).transform("any")
    first = np.where(among_argos, MULTIPLIERS.index("psi_gps"), MULTIPLIERS.index("psi"))
    return np.column_stack([first, np.where(fixes["error"] == "ellipse", MULTIPLIERS.index("psi_minor"), first)])
