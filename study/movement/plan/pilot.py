"""The parameters that a plan needs, from a fit of pilot tracks or the folder that holds one."""

from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...errors import InputError
from ...io.arguments import FilePath
from ...planning.problem import Pilot
from ..argos import ARGOS, USUAL_SHARES
from ..fit.result import TrackFit
from ..process import Walk
from ..tables import SWITCHING

Fitted = TrackFit | FilePath
_TOO_VAGUE = dict.fromkeys(("gamma1", "gamma2", "alpha11", "alpha21"), 0.5)
_FEWEST_CLASSED = 100


class Tracking(NamedTuple):
    """What a plan takes from a pilot besides its parameters."""

    step: int
    """In seconds."""
    shares: tuple[float, ...] = USUAL_SHARES
    """Of the Argos classes."""
    states: int = 2
    terms: tuple[str, ...] = ()
    """Of switching, without the intercept"""


def pilot_from(fitted: Fitted, stated: dict[str, float]) -> tuple[Pilot, Tracking]:
    if isinstance(fitted, TrackFit):
        posterior, step = fitted.posterior["posterior"].to_dataset(), fitted.step
        fixes, converged = fitted.fixes, fitted.converged
    else:
        posterior, step, fixes, converged = _read(Path(fitted))
    prefix = "population_" if "population_gamma1" in posterior else ""
    if posterior[f"{prefix}gamma1"].sizes.get("id", 1) > 1:
        raise InputError("A plan needs the animals' shared parameters: fit them with --pooling joint or hierarchical.")
    states = 3 if "gamma3" in posterior else 2
    walk = Walk(states, roaming=True)
    units = {name: unit for name, unit in zip(walk.names, walk.units, strict=True) if name in posterior}
    found: dict[str, Any] = {name: posterior[prefix + name].to_numpy().ravel() for name in units}
    # A folder may hold a fit of the paper's model, whose θ₂ lies about π.
    found["gamma2"], found["theta2"] = folded(found["gamma2"], found["theta2"])
    if prefix:
        relative = [posterior[f"variation_{name}"] / unit for name, unit in units.items()]
        found["variation"] = np.sqrt(np.mean(np.square(relative), axis=0))
    terms = posterior["term"][1:] if "term" in posterior.dims else []
    for number, term in enumerate(terms, 1):
        stated = {f"memory_{number}": float(term["term_memory"])} | stated
        for start, end in permutations(range(1, states + 1), 2):
            slope = posterior[f"{SWITCHING}[{start}>{end}]"].isel(term=number) * term["term_sd"]
            found[f"slope{start}{end}_{number}"] = slope
    classes = fixes["lc"].astype(str).replace("Z", "B")
    counts = classes.value_counts().reindex(list(ARGOS), fill_value=0)
    shares = tuple((counts / counts.sum()).tolist()) if counts.sum() >= _FEWEST_CLASSED else USUAL_SHARES
    if ((fixes["error"] == "class") & classes.isin(list(ARGOS))).mean() > 0.5:
        # Only then does psi scale the errors that are simulated.
        found["psi"] = np.exp(np.log(posterior["psi"].to_numpy()).mean(-1))
    notes = [] if converged else ["The pilot's fit did not converge, so what the plan takes from it may be wrong."]
    pilot = Pilot.of({name: np.asarray(values, float) for name, values in found.items()}, stated, notes, _TOO_VAGUE)
    return pilot, Tracking(round(step.total_seconds()), shares, states, tuple(str(term.item()) for term in terms))


def folded(gamma: Any, theta: Any) -> tuple[Any, Any]:
    """The same turn, with θ within a right angle of 0."""
    half_turns = np.round(theta / np.pi)
    return gamma * (-1) ** half_turns, theta - np.pi * half_turns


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
