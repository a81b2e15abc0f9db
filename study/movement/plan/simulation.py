"""The built-in movement study, with a pilot's parameters and any rate of fixes."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ...definition import Data, Estimate, Estimates, Study
from ...engines.splitmix import fast_key
from ...planning.problem import drawn
from ..process import PAPER
from ..simulator import argos_errors, observe, times_of_fixes
from ..simulator import simulate as built_in
from ..studies.catalogue import METHODS
from ..studies.catalogue import score as score_tracks


def movement_study(draws: Mapping[str, np.ndarray], shares: Sequence[float], pooling: str) -> Study:
    """`shares` are of the Argos classes."""

    def simulate(
        key: jax.Array,
        animals: int,
        locations: int,
        fixes: int,
        tag: str,
        gamma1: float,
        gamma2: float,
        theta1: float,
        theta2: float,
        alpha11: float,
        alpha21: float,
        rho: float,
        sigma_x: float,
        sigma_y: float,
        variation: float,
        psi: float,
        gps_sd: float,
    ) -> tuple[Data, Data]:
        of_draw, of_tracks, of_times, of_classes, of_errors = jax.random.split(fast_key(jax.random.key_data(key)), 5)
        stated = zip(
            PAPER.names, (gamma1, gamma2, theta1, theta2, alpha11, alpha21, rho, sigma_x, sigma_y), strict=True
        )
        values = drawn(of_draw, draws, **dict(stated), variation=variation, psi=psi, gps_sd=gps_sd)
        draw, psi, gps_sd = values.pop("draw"), values.pop("psi"), values.pop("gps_sd")
        values["delta_gamma"] = values.pop("gamma1") - values["gamma2"]
        data, truth = built_in(of_tracks, error="none", n_tracks=animals, n_locations=locations, **values)
        if tag == "argos" or fixes != locations:
            data["time"] = times_of_fixes(of_times, animals, locations, fixes, regular=tag == "gps")
        if tag == "argos":
            data |= argos_errors(of_classes, (animals, fixes), shares)
        else:
            data["scale"], psi = jnp.full((animals, fixes, 2), gps_sd), 1.0
        data["fixes"] = observe(of_errors, truth["locations"], data, psi)
        return data, {**truth, "draw": draw}

    return Study(simulate, {pooling: METHODS[pooling]}, score=score)


def score(estimates: Estimates, truth: Data) -> Estimates:
    """One row for each data set: the mean over its tracks of the state RMSE, and the population's parameters."""
    scored = score_tracks(estimates, truth)
    states = scored["state_rmse"]
    return {
        "draw": Estimate(truth["draw"]),
        "state_rmse": Estimate(states.estimate.mean(1), converged=states.converged.all(1)),
        **{name: estimate for name, estimate in scored.items() if estimate.estimate.ndim == 1},
    }
