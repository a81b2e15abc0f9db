"""From the sampler's draws to the tables of a fit, and from those to a folder."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ...engines.diagnostics import REAL_DATA
from ...errors import StudyError
from ...io.arguments import FilePath
from ...io.folders import write_folder
from ...io.posterior import posterior_tree
from ..data.projection import nearest_turn
from ..gibbs.engine import GibbsFit, equally_many_draws, summarise_path
from ..model import Switching
from ..reader import reasons_counted
from ..tables import Switches, TrackTables
from ..tracks import along_axes, interpolated
from .schedule import Schedule

TABLES = "states", "parameters", "animals", "fixes", "left_out"
_LOCATIONS_A_PASS = 4096
_OUTLIER_CHANCE = 0.001


class TrackFit(TrackTables):
    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write the tables, the posterior and the report into a folder."""
        from ..report.page import write_tracks_report  # matplotlib is slow to import

        # As text, since pandas would drop the time of day where it is midnight throughout.
        states = self.states.assign(date=self.states["date"].dt.strftime("%Y-%m-%d %H:%M:%S"))
        fixes = self.fixes[["file", "row", "id", "date", "lon", "lat", "lc", "error", "distance_km", "outlier"]]
        tables = states.round(6), self.parameters, self.animals, fixes, self.left_out
        named = dict(zip(TABLES, tables, strict=True))
        return write_folder(out, overwrite, named, partial(write_tracks_report, self), self.posterior)


def tabulated(
    schedule: Schedule, model: Switching, by_model: Mapping[Switching, list[GibbsFit]], chains: int
) -> TrackFit:
    """The result for `model`. Any other in `by_model` adds only its switching probabilities."""
    fits, ids, left_out = by_model[model], schedule.ids, schedule.data.left_out
    animals, parameters = _animal_table(schedule, fits), _parameter_table(model, fits, ids)
    failed = animals.loc[animals["status"] == "failed", "id"]
    if len(failed) == len(ids):
        raise StudyError(
            "The sampler broke down on these tracks. Check the fixes' stated errors, or try --pooling separate."
        )
    states = _state_table(schedule, fits)
    fixes = _fix_table(schedule, fits, states)
    sweeps = max(fit.sweeps for fit in fits)
    draws = equally_many_draws(model, fits)
    dims = {name: ["id"] for name in draws if model.of_each_animal(name)}

    notes = [*schedule.data.notes, *schedule.notes]
    if len(left_out):
        notes.append(f"Left out {len(left_out):,} of {len(left_out) + len(fixes):,} rows: {reasons_counted(left_out)}.")
    if len(failed):
        notes.append(f"The sampler broke down on {', '.join(failed)}, so they have no states.")
    if len(unsure := parameters[parameters["status"] == "unconverged"]):
        who = ", ".join(unsure["unit"].unique()) if model.pooling == "separate" else "the fit"
        worst = unsure.sort_values("ess").iloc[0]
        notes.append(
            f"NOT CONVERGED after {sweeps:,} sweeps: {who} (R-hat up to {unsure['rhat'].max():.3f}, ESS down to "
            f"{unsure['ess'].min():.0f}; the goal is {REAL_DATA.rhat} and {REAL_DATA.ess}). The slowest is "
            f"{' of '.join(filter(None, worst[['quantity', 'unit']]))}. If the report shows chains at different "
            "levels, the fixes allow more than one path: check that track for wild fixes, try a longer --step, or "
            "leave it out. Otherwise raise --max-sweeps."
        )
    return TrackFit(
        pooling=model.pooling,
        step=pd.Timedelta(seconds=schedule.step),
        converged=bool((parameters["status"] == "ok").all()),
        chains=chains,
        sweeps=sweeps,
        projection=schedule.data.projection,
        notes=notes,
        states=states[~states["id"].isin(failed)],
        parameters=parameters,
        fixes=fixes[~fixes["id"].isin(failed)],
        animals=animals,
        left_out=left_out,
        switching=[row for each, own in by_model.items() for row in _switches(each, own, ids)],
        posterior=posterior_tree(draws, dims=dims, coords={"id": ids}),
    )


def _with_ids(fits: list[GibbsFit], ids: np.ndarray) -> Iterator[tuple[GibbsFit, np.ndarray]]:
    return zip(fits, np.split(ids, len(fits)), strict=True)


def _parameter_table(model: Switching, fits: list[GibbsFit], ids: np.ndarray) -> pd.DataFrame:
    """One row for each quantity and unit, the shared ones first."""
    summaries = "estimate", "sd", "lower", "upper", "rhat", "ess"
    rows = [
        (name, unit, *(getattr(estimate, summary)[member] for summary in summaries), fit.status)
        for fit, own in _with_ids(fits, ids)
        for name, estimate in fit.estimates.items()
        for member, unit in enumerate(own if model.of_each_animal(name) else [""])
    ]
    table = pd.DataFrame(rows, columns=["quantity", "unit", *summaries, "status"])
    return table.sort_values("unit", kind="stable", ignore_index=True)


def _switches(model: Switching, fits: list[GibbsFit], ids: np.ndarray) -> list[Switches]:
    rows = []
    for fit, own in _with_ids(fits, ids):
        levels = {"population_": [""], "": own if model.of_each_animal("alpha11") else [""]}
        for prefix, units in levels.items():
            if f"{prefix}alpha11" in fit.draws and fit.status != "failed":
                draws = zip(units, fit.draws[f"{prefix}alpha11"], fit.draws[f"{prefix}alpha21"], strict=True)
                ok = fit.status == "ok"
                rows += [Switches(unit, model.pooling, stay.ravel(), leave.ravel(), ok) for unit, stay, leave in draws]
    return rows


def _state_table(schedule: Schedule, fits: list[GibbsFit]) -> pd.DataFrame:
    """One row for each location. Intervals are of the draws in degrees, which near a pole differ from those in km."""
    rough, projection = schedule.tracks.rough_path(), schedule.data.projection
    ids = schedule.locations["id"].to_numpy()
    parts, start = [], 0
    for fit in fits:
        assert fit.paths.shifts is not None
        for shifts in np.split(fit.paths.shifts, range(_LOCATIONS_A_PASS, len(fit.paths.shifts), _LOCATIONS_A_PASS)):
            rows = slice(start, start := start + len(shifts))
            draws = rough[rows, :, None] + shifts
            x, y = draws.mean(-1).T
            lon, lat = projection.to_lonlat(x, y, ids[rows])
            lons, lats = projection.to_lonlat(draws[:, 0], draws[:, 1], ids[rows])
            east, north = summarise_path(nearest_turn(lons - lon[:, None])), summarise_path(lats)
            parts.append([lon, lat, lon + east.lower, lon + east.upper, north.lower, north.upper, x, y])
    in_degrees = "lon", "lat", "lon_lower", "lon_upper", "lat_lower", "lat_upper"
    places = dict(zip((*in_degrees, "x", "y"), np.concatenate(parts, axis=1), strict=True))
    states = schedule.locations.assign(**places, state=np.concatenate([fit.state.estimate for fit in fits]))
    return states[["id", "date", *in_degrees, "state", "segment", "x", "y"]]


def _fix_table(schedule: Schedule, fits: list[GibbsFit], states: pd.DataFrame) -> pd.DataFrame:
    """The fitted fixes, each compared with the mean path at its time."""
    tracks = schedule.tracks
    later = tracks.interpolation()[0]
    fitted = interpolated(np.nan_to_num(states[["x", "y"]].to_numpy()), tracks.time)
    psi = np.concatenate([fit.estimates["psi"].estimate for fit in fits])[tracks.animal[later], None]
    errors = along_axes(tracks.fixes - fitted, tracks.angle)
    residuals = errors / (psi * tracks.scale)
    return schedule.data.fixes.assign(
        segment=states["segment"].to_numpy()[later],
        fitted_x=fitted[:, 0],
        fitted_y=fitted[:, 1],
        distance_km=np.hypot(*errors.T).round(4),
        residual_1=residuals[:, 0],
        residual_2=residuals[:, 1],
        outlier=(2 * stdtr(tracks.df, -abs(residuals)) < _OUTLIER_CHANCE).any(axis=1),
    )


def _animal_table(schedule: Schedule, fits: list[GibbsFit]) -> pd.DataFrame:
    """One row for each animal in the input, fitted or not."""
    reasons = {"ok": "", "unconverged": "the chains did not agree in time", "failed": "the sampler broke down"}
    status = pd.Series({name: fit.status for fit, own in _with_ids(fits, schedule.ids) for name in own})
    fitted = schedule.locations.groupby("id").agg(
        segments=("segment", "max"), locations=("date", "size"), start=("date", "min"), end=("date", "max")
    )
    fitted.insert(0, "fixes", schedule.data.fixes.groupby("id").size())
    verdicts = pd.DataFrame(
        [(name, word, reasons[word]) for name, word in status.items()]
        + [(name, "left out", why) for name, why in schedule.skipped.items()],
        columns=["id", "status", "reason"],
    )
    table = verdicts.join(fitted, on="id").sort_values("id", ignore_index=True)
    counts = ["fixes", "segments", "locations"]
    return table.fillna(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, int))
