"""How fast the fitted paths go, and the legs that the animal can hardly have made by itself."""

import numpy as np
import pandas as pd

from ...io.numbers import significant
from ...io.wording import counted
from ..data.projection import EARTH
from ..segments import segment_starts

_FAST = 12  # km/h: slower than a ship under way, but faster than whales and seals migrate
_TIMES_USUAL, _USUAL_QUANTILE = 2, 0.99
_HABIT = 4  # an animal with so many legs at a speed is able to keep it up
_LONGEST_PAUSE = pd.Timedelta(hours=6)
_SHORTEST_KM, _SUSTAINED_STEPS, _FEWEST_TO_COMPARE = 10, 5, 20
_MOST_NOTED = 5


def top_speeds(states: pd.DataFrame) -> pd.DataFrame:
    """For each `id`, its fastest step along the fitted path: `top_speed_kmh`, and its start, `top_speed_date`."""
    steps = _steps(states)
    fastest = steps.loc[steps.groupby("id", sort=False)["speed"].idxmax(), ["id", "speed", "start"]]
    return fastest.set_axis(["id", "top_speed_kmh", "top_speed_date"], axis=1).reset_index(drop=True)


def impossible_legs(states: pd.DataFrame) -> list[str]:
    """A note on each sustained leg that is far faster than its animal, and most of the others, otherwise go."""
    steps = _steps(states)
    fast = steps["speed"] > _FAST
    if not fast.any() or (~fast).sum() < _FEWEST_TO_COMPARE:
        return []
    legs = _legs(steps[fast])
    usual = np.maximum(steps["speed"][~fast].quantile(_USUAL_QUANTILE), _shown_elsewhere(legs, steps["id"].unique()))
    # The path to a wild fix and back is brief, and ends where it began.
    sustained = (legs["net_km"] >= _SHORTEST_KM) | ((legs["steps"] >= _SUSTAINED_STEPS) & (legs["km"] >= _SHORTEST_KM))
    is_exception = legs["steps"] < len(steps) / 2
    found = legs.assign(usual=usual)[sustained & is_exception & (legs["speed"] > _TIMES_USUAL * usual)]
    notes = [
        f"{leg.id} covers {leg.km:,.0f} km at {leg.speed:,.0f} km/h from {leg.start:%Y-%m-%d %H:%M} to "
        f"{leg.end:%Y-%m-%d %H:%M} UTC, where the tracks otherwise reach about {significant(leg.usual, 2)} km/h. "
        "If the tag was aboard a ship, plane or car, cut that leg with --deployments and fit again."
        for leg in found.nlargest(_MOST_NOTED, "km").itertuples()
    ]
    more = len(found) - len(notes)
    return [*notes, f"The tracks have {counted(more, 'more such leg')}."] if more else notes


def _km(moves: pd.DataFrame) -> np.ndarray:
    return EARTH.inv(*moves[["lon", "lat", "to_lon", "to_lat"]].to_numpy().T)[2] / 1000


def _steps(states: pd.DataFrame) -> pd.DataFrame:
    """One row for each step within a segment."""
    path = states[["id", "date", "lon", "lat"]].reset_index(drop=True)
    steps = path.rename(columns={"date": "start"}).join(path[["date", "lon", "lat"]].shift(-1).add_prefix("to_"))
    steps = steps.rename(columns={"to_date": "end"}).iloc[:-1].drop(index=segment_starts(states) - 1)
    km = _km(steps)
    return steps.assign(km=km, speed=km / ((steps["end"] - steps["start"]) / pd.Timedelta(hours=1)))


def _legs(fast: pd.DataFrame) -> pd.DataFrame:
    """Runs of fast steps. A short pause does not end one."""
    pause = fast["start"] - fast["end"].shift()
    is_first = (fast["id"] != fast["id"].shift()) | ((pause > _LONGEST_PAUSE) & (pause > fast["end"] - fast["start"]))
    runs = fast.groupby(is_first.cumsum())
    legs = runs.agg(
        dict.fromkeys(["id", "start", "lon", "lat"], "first")
        | dict.fromkeys(["end", "to_lon", "to_lat"], "last")
        | {"km": "sum", "speed": "median"}
    )
    return legs.assign(steps=runs.size(), net_km=_km(legs))


def _shown_elsewhere(legs: pd.DataFrame, animals: np.ndarray) -> pd.Series:
    """For each leg, the speed that its animal makes a habit of, or that most of the other animals reach."""
    by_animal = legs.sort_values("speed", ascending=False).set_index("id")["speed"].groupby("id")
    best, habit = (by_animal.nth(rank).reindex(animals, fill_value=0.0) for rank in (0, _HABIT - 1))
    if len(animals) > 1:
        middle = (len(animals) - 2) // 2
        lower, upper = np.sort(best)[middle : middle + 2]
        habit = np.maximum(habit, np.where(best > lower, lower, upper))  # the lower median without the animal itself
    return legs["id"].map(habit)
