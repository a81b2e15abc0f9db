"""The model of real fits as a study, with a pilot's parameters and any rate of fixes."""

from collections.abc import Sequence

import jax

from ...definition import Data, Estimate, Estimates, Study
from ...planning.problem import Pilot, drawn
from ..model import Pooling
from ..process import Walk
from ..studies.catalogue import roaming
from ..studies.catalogue import score as score_tracks
from ..studies.roaming import Tagging, roaming_tracks


def movement_study(pilot: Pilot, walk: Walk, shares: Sequence[float], pooling: Pooling) -> Study:
    """`shares` are of the Argos classes."""

    def simulate(key: jax.Array, animals: int, locations: int, fixes: int, tag: str) -> tuple[Data, Data]:
        of_draw, of_tracks = jax.random.split(key)
        values = drawn(of_draw, pilot.draws, **pilot.values)
        data, truth = roaming_tracks(of_tracks, walk, values, Tagging(tag, animals, locations, fixes, shares))
        return data, {**truth, "draw": values["draw"]}

    return Study(simulate, {pooling: roaming(pooling, walk.states, walk.terms)}, score=score)


def score(estimates: Estimates, truth: Data) -> Estimates:
    """One row for each data set: the mean over its tracks of the state RMSE, and the population's parameters."""
    scored = score_tracks(estimates, truth)
    states = scored["state_rmse"]
    return {
        "draw": Estimate(truth["draw"]),
        "state_rmse": Estimate(states.estimate.mean(1), converged=states.converged.all(1)),
        **{name: estimate for name, estimate in scored.items() if estimate.estimate.ndim == 1},
    }
