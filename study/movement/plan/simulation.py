"""The built-in movement study, with any rate of fixes and with parameters from a fit of pilot tracks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from ...definition import Data, Estimate, Estimates, Study
from ...engines.splitmix import fast_key
from ...errors import InputError
from ...io.arguments import FilePath
from ...planning.problem import Pilot, drawn
from ..argos import ARGOS, USUAL_SHARES
from ..fit.result import TrackFit
from ..process import PARAMETERS, VARIATION_UNITS
from ..simulator import argos_errors, observe, times_of_fixes
from ..simulator import simulate as built_in
from ..studies.catalogue import METHODS
from ..studies.catalogue import score as score_tracks

Fitted = TrackFit | FilePath
_TOO_VAGUE = dict.fromkeys(("gamma1", "gamma2", "alpha11", "alpha21"), 0.5)
_FEWEST_CLASSED = 100


class Tracking(NamedTuple):
    """What a plan takes from a pilot besides its parameters."""

    step: int
    """In seconds."""
    shares: tuple[float, ...] = USUAL_SHARES
    """Of the Argos classes."""


def pilot_from(fitted: Fitted, stated: dict[str, float]) -> tuple[Pilot, Tracking]:
    if isinstance(fitted, TrackFit):
        posterior, step = fitted.posterior["posterior"].to_dataset(), fitted.step
        fixes, converged = fitted.fixes, fitted.converged
    else:
        posterior, step, fixes, converged = _read(Path(fitted))
    prefix = "population_" if "population_gamma1" in posterior else ""
    if posterior[f"{prefix}gamma1"].sizes.get("id", 1) > 1:
        raise InputError("A plan needs the animals' shared parameters: fit them with --pooling joint or hierarchical.")
    found: dict[str, Any] = {name: posterior[prefix + name] for name in PARAMETERS}
    if prefix:
        relative = [
            posterior[f"variation_{name}"] / unit for name, unit in zip(PARAMETERS, VARIATION_UNITS, strict=True)
        ]
        found["variation"] = np.sqrt(np.mean(np.square(relative), axis=0))
    classes = fixes["lc"].astype(str).replace("Z", "B")
    counts = classes.value_counts().reindex(list(ARGOS), fill_value=0)
    shares = tuple((counts / counts.sum()).tolist()) if counts.sum() >= _FEWEST_CLASSED else USUAL_SHARES
    if ((fixes["error"] == "class") & classes.isin(list(ARGOS))).mean() > 0.5:
        # Only then does psi scale the errors that are simulated.
        found["psi"] = np.exp(np.log(posterior["psi"].to_numpy()).mean(-1))
    notes = [] if converged else ["The pilot's fit did not converge, so what the plan takes from it may be wrong."]
    pilot = Pilot.of({name: np.asarray(values, float) for name, values in found.items()}, stated, notes, _TOO_VAGUE)
    return pilot, Tracking(round(step.total_seconds()), shares)


def _read(folder: Path) -> tuple[xr.Dataset, pd.Timedelta, pd.DataFrame, bool]:
    try:
        posterior = xr.load_dataset(folder / "posterior.nc", group="posterior", engine="h5netcdf")
        first, second = pd.to_datetime(pd.read_csv(folder / "states.csv", nrows=2)["date"], format="ISO8601")
        fixes = pd.read_csv(folder / "fixes.csv", usecols=["lc", "error"], dtype=str)
        converged = (pd.read_csv(folder / "parameters.csv")["status"] == "ok").all()
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{folder} is not a folder as `study fit tracks --out` left it, with posterior.nc, states.csv, fixes.csv "
            "and parameters.csv. Fit the pilot's tracks first, and give that folder."
        ) from error
    return posterior, second - first, fixes, bool(converged)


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
        stated = zip(PARAMETERS, (gamma1, gamma2, theta1, theta2, alpha11, alpha21, rho, sigma_x, sigma_y), strict=True)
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
