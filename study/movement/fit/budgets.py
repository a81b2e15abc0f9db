"""The share of time in each state, and whether the data tell the states apart."""

import numpy as np
import pandas as pd

from ..gibbs.engine import summarise_path
from ..tables import STATE_NAMES
from ..tracks import Tracks

_CONFIDENT = 0.8
_LEAST_CONFIDENT = 0.2  # of the time in a state
_LEAST_TIME = 0.01


def time_budgets(tracks: Tracks, ids: np.ndarray, chances: np.ndarray, states: np.ndarray) -> pd.DataFrame:
    """Of all the animals' steps together, where `id` is "", and then of each animal's. `states` are draws."""
    starts = np.flatnonzero(np.diff(tracks.animal, prepend=-1))
    is_step = ~tracks.first & np.isfinite(chances[:, 0])

    def totals(values: np.ndarray) -> np.ndarray:
        own = np.array([part.sum(0, dtype=float) for part in np.split(values, starts[1:])])
        return np.concatenate([own.sum(0, keepdims=True), own])

    steps, parts = totals(is_step), []
    fitted = steps > 0
    for state, name in enumerate(STATE_NAMES[: chances.shape[1]]):
        share = totals(np.where(is_step, chances[:, state], 0))[fitted] / steps[fitted]
        drawn = summarise_path(totals((states == state) & is_step[:, None])[fitted] / steps[fitted, None])
        # The estimate rests on every sweep, so it may lie just outside a few draws that are all alike.
        limits = {"sd": drawn.sd, "lower": np.minimum(drawn.lower, share), "upper": np.maximum(drawn.upper, share)}
        units = np.array(["", *ids], object)[fitted]
        parts.append(pd.DataFrame({"id": units, "state": state + 1, "name": name, "estimate": share, **limits}))
    return pd.concat(parts).sort_index(kind="stable", ignore_index=True)


def doubts_about_states(chances: np.ndarray) -> list[str]:
    """A note on the states that are hardly used, or that hardly any location is confidently in."""
    chances = chances[np.isfinite(chances[:, 0])]
    shares, sure = chances.mean(0), (chances > _CONFIDENT).sum(0)
    vague = [
        f"{name} takes {share:.0%} of the time, and {count:,} of {len(chances):,} locations are confidently in it"
        for name, share, count in zip(STATE_NAMES, shares, sure, strict=False)
        if share < _LEAST_TIME or count < _LEAST_CONFIDENT * share * len(chances)
    ]
    if not vague:
        return []
    fewer = "--states 2 or " if len(shares) > 2 else ""
    return [
        f"The data do not tell the states apart: {'; '.join(vague)} (a probability over {_CONFIDENT}). The states and "
        f"time budgets then say little, though the locations stand. Try {fewer}another --step."
    ]
