"""A fit of real tracks, as tables in the user's own ids, times and degrees."""

import os
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from ...engines.diagnostics import Thresholds
from ...io.folders import output_folder
from ...io.output import write_csv
from ...io.posterior import posterior_tree, save_posterior
from ..data.projection import Projection
from ..gibbs.engine import Fit, equally_many_draws, summarise_path
from ..model import Switching
from ..plane import Matrix, Vector
from ..tracks import interpolated
from .schedule import Schedule

TABLES = "states", "parameters", "animals", "fixes", "left_out"
_LOCATIONS_A_PASS = 4096
_OUTLIER_CHANCE = 0.001


class Switches(NamedTuple):
    """Draws of the switching probabilities of one animal or, where `unit` is "", of all."""

    unit: str
    pooling: str
    alpha11: np.ndarray
    alpha21: np.ndarray
    converged: bool


@dataclass(frozen=True)
class TrackFit:
    """What `fit_tracks` returns. docs/fitting-tracks.md describes the tables."""

    pooling: str
    step: pd.Timedelta
    converged: bool
    chains: int
    sweeps: int
    thresholds: Thresholds = field(repr=False)
    projection: Projection = field(repr=False)
    notes: list[str]
    states: pd.DataFrame = field(repr=False)
    parameters: pd.DataFrame = field(repr=False)
    fixes: pd.DataFrame = field(repr=False)
    animals: pd.DataFrame = field(repr=False)
    left_out: pd.DataFrame = field(repr=False)
    switching: list[Switches] = field(repr=False)
    posterior: xr.DataTree = field(repr=False)

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the tables, the posterior and the report into a folder."""
        folder = output_folder(out, overwrite)
        (folder / "report.html").unlink(missing_ok=True)  # an earlier fit's page must not outlive its tables
        # As text, since pandas would drop the time of day where it is midnight throughout.
        states = self.states.assign(date=self.states["date"].dt.strftime("%Y-%m-%d %H:%M:%S"))
        fixes = self.fixes[["file", "row", "id", "date", "lon", "lat", "lc", "error", "distance_km", "outlier"]]
        tables = states.round(6), self.parameters, self.animals, fixes, self.left_out
        for name, table in zip(TABLES, tables, strict=True):
            write_csv(table, folder / f"{name}.csv")
        save_posterior(self.posterior, folder / "posterior.nc")
        import_module("study.movement.report.page").write_tracks_report(self, folder / "report.html")
        return folder


def status_of(fit: Fit) -> str:
    return "failed" if np.isnan(fit.state.estimate[0]) else "ok" if fit.state.converged[0] else "unconverged"


def _with_ids(fits: list[Fit], ids: np.ndarray) -> zip:
    return zip(fits, np.split(ids, len(fits)), strict=True)


def parameter_table(model: Switching, fits: list[Fit], ids: np.ndarray) -> pd.DataFrame:
    """One row for each quantity and unit, the shared ones first."""
    rows = [
        (name, unit, *(part[member] for part in estimate[:6]), status_of(fit))
        for fit, own in _with_ids(fits, ids)
        for name, estimate in fit.estimates.items()
        for member, unit in enumerate(own if model.of_each_animal(name) else [""])
    ]
    columns = ["quantity", "unit", "estimate", "sd", "lower", "upper", "rhat", "ess", "status"]
    return pd.DataFrame(rows, columns=columns).sort_values("unit", kind="stable", ignore_index=True)


def posterior_of(model: Switching, fits: list[Fit], ids: np.ndarray) -> xr.DataTree:
    draws = equally_many_draws(model, fits)
    dims = {name: ["id"] for name in draws if model.of_each_animal(name)}
    return posterior_tree(draws, dims=dims, coords={"id": np.asarray(ids, object)})


def switches_of(model: Switching, fits: list[Fit], ids: np.ndarray) -> list[Switches]:
    rows = []
    for fit, own in _with_ids(fits, ids):
        levels = {"population_": [""], "": own if model.of_each_animal("alpha11") else [""]}
        for prefix, units in levels.items():
            if f"{prefix}alpha11" in fit.draws and status_of(fit) != "failed":
                draws = zip(units, fit.draws[f"{prefix}alpha11"], fit.draws[f"{prefix}alpha21"], strict=True)
                ok = status_of(fit) == "ok"
                rows += [Switches(unit, model.pooling, stay.ravel(), leave.ravel(), ok) for unit, stay, leave in draws]
    return rows


def state_table(plan: Schedule, fits: list[Fit]) -> pd.DataFrame:
    """One row for each location. Intervals are of the draws in degrees, which near a pole differ from those in km."""
    rough, ids, projection = plan.tracks.rough_path(), plan.locations["id"].to_numpy(), plan.data.projection
    parts, start = [], 0
    for fit in fits:
        assert fit.shifts is not None
        for shifts in np.split(fit.shifts, range(_LOCATIONS_A_PASS, len(fit.shifts), _LOCATIONS_A_PASS)):
            rows = slice(start, start := start + len(shifts))
            draws = rough[rows, :, None] + shifts
            x, y = draws.mean(-1).T
            lon, lat = projection.to_lonlat(x, y, ids[rows])
            lons, lats = projection.to_lonlat(draws[:, 0], draws[:, 1], ids[rows])
            east, north = summarise_path((lons - lon[:, None] + 180) % 360 - 180), summarise_path(lats)
            parts.append([lon, lat, lon + east.lower, lon + east.upper, north.lower, north.upper, x, y])
    names = "lon", "lat", "lon_lower", "lon_upper", "lat_lower", "lat_upper", "x", "y"
    states = plan.locations.assign(**dict(zip(names, np.concatenate(parts, axis=1), strict=True)))
    state = np.concatenate([fit.state.estimate for fit in fits])
    return states.assign(state=state)[["id", "date", *names[:6], "state", "segment", "x", "y"]]


def fix_table(plan: Schedule, fits: list[Fit], states: pd.DataFrame) -> pd.DataFrame:
    """The fitted fixes, each compared with the mean path at its time."""
    tracks = plan.tracks
    later = tracks.interpolation()[0]
    fitted = interpolated(np.nan_to_num(states[["x", "y"]].to_numpy()), tracks.time)
    psi = np.concatenate([fit.estimates["psi"].estimate for fit in fits])[tracks.animal[later], None]
    errors = Matrix.rotation(np.cos(tracks.angle), np.sin(tracks.angle)).T @ Vector(*(tracks.fixes - fitted).T)
    residuals = np.stack([errors.x, errors.y], axis=1) / (psi * tracks.scale)
    return plan.data.fixes.assign(
        segment=states["segment"].to_numpy()[later],
        fitted_x=fitted[:, 0],
        fitted_y=fitted[:, 1],
        distance_km=np.hypot(errors.x, errors.y).round(4),
        residual_1=residuals[:, 0],
        residual_2=residuals[:, 1],
        outlier=(2 * stdtr(tracks.df, -abs(residuals)) < _OUTLIER_CHANCE).any(axis=1),
    )


def animal_table(plan: Schedule, fits: list[Fit], ids: np.ndarray) -> pd.DataFrame:
    """One row for each animal in the input, fitted or not."""
    reasons = {"ok": "", "unconverged": "the chains did not agree in time", "failed": "the sampler broke down"}
    status = pd.Series({name: status_of(fit) for fit, own in _with_ids(fits, ids) for name in own})
    fitted = plan.locations.groupby("id").agg(
        segments=("segment", "max"), locations=("date", "size"), start=("date", "min"), end=("date", "max")
    )
    fitted.insert(0, "fixes", plan.data.fixes.groupby("id").size())
    verdicts = pd.DataFrame(
        [(name, word, reasons[word]) for name, word in status.items()]
        + [(name, "left out", why) for name, why in plan.skipped.items()],
        columns=["id", "status", "reason"],
    )
    table = verdicts.join(fitted, on="id").sort_values("id", ignore_index=True)
    counts = ["fixes", "segments", "locations"]
    return table.fillna(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, int))
