"""The built-in movement study, with a pilot's parameters and any rate of fixes."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ...definition import Data, Estimate, Estimates, Study
from ...engines.splitmix import fast_key
from ...planning.pilot import drawn
from ..argos import ARGOS
from ..simulator import observe
from ..simulator import simulate as built_in
from ..studies import scoring
from ..studies.catalogue import METHODS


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
        of_draw, of_tracks, of_fixes, of_errors = jax.random.split(fast_key(jax.random.key_data(key)), 4)
        turning = {"gamma1": gamma1, "gamma2": gamma2, "theta1": theta1, "theta2": theta2}
        others = {"alpha11": alpha11, "alpha21": alpha21, "rho": rho, "sigma_x": sigma_x, "sigma_y": sigma_y}
        values = drawn(of_draw, draws, **turning, **others, variation=variation, psi=psi, gps_sd=gps_sd)
        draw, psi, gps_sd = values.pop("draw"), values.pop("psi"), values.pop("gps_sd")
        values["delta_gamma"] = values.pop("gamma1") - values["gamma2"]
        data, truth = built_in(of_tracks, error="none", n_tracks=animals, n_locations=locations, **values)
        if tag == "argos":
            data |= _argos_fixes(of_fixes, (animals, fixes), locations - 1, shares)
        else:
            data["scale"], psi = jnp.full((animals, fixes, 2), gps_sd), 1.0
            if fixes != locations:
                data["time"] = jnp.tile(np.linspace(0, locations - 1, fixes), (animals, 1))
        if "time" in data:
            data["time"] += locations * np.arange(animals)[:, None]
        data["fixes"] = observe(of_errors, truth["locations"], data, psi)
        return data, {**truth, "draw": draw}

    return Study(simulate, {pooling: METHODS[pooling]}, score=score)


def _argos_fixes(key: jax.Array, shape: tuple[int, int], last: int, shares: Sequence[float]) -> Data:
    """Random times from 0 to `last`, with a fix at each end, and the errors of random classes."""
    of_times, of_classes = jax.random.uniform(key, (2, *shape))
    elapsed = jnp.cumsum(-jnp.log1p(-of_times).at[:, 0].set(0), axis=1)
    time = jnp.minimum(elapsed * last / elapsed[:, -1:], last).at[:, -1].set(last)
    classes = (of_classes[..., None] > np.cumsum(shares)[:-1] / sum(shares)).sum(-1)
    rows = jnp.asarray(list(ARGOS.values()))[classes]
    return {"time": time, "scale": rows[..., :2], "df": rows[..., 2:4]}


def score(estimates: Estimates, truth: Data) -> Estimates:
    """One row for each data set: the mean over its tracks of the state RMSE, and the population's parameters."""
    scored = scoring.score(estimates, truth)
    states = scored["state_rmse"]
    return {
        "draw": Estimate(truth["draw"]),
        "state_rmse": Estimate(states.estimate.mean(1), converged=states.converged.all(1)),
        **{name: estimate for name, estimate in scored.items() if estimate.estimate.ndim == 1},
    }
