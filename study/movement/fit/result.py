"""From the sampler's draws to the tables of a fit, and from those to a folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from ...engines.diagnostics import REAL_DATA
from ...errors import StudyError
from ...io.arguments import FilePath
from ...io.durations import exactly
from ...io.folders import write_folder
from ...io.output import write_csv
from ...io.posterior import save_posterior
from ...io.wording import some_of
from ..data.covariates import covariate_columns
from ..data.projection import EARTH
from ..gibbs.chains import PathDraws
from ..gibbs.engine import GibbsFit, evenly
from ..model import Switching
from ..reader import reasons_counted
from ..tables import SWITCHING, TrackTables
from ..tracks import along_axes, interpolated
from .budgets import doubts_about_states, time_budgets
from .folder import TrackRecord, cleared_folder
from .geojson import write_geojson
from .parameters import fitted_parameters, is_slope, switches, with_ids
from .places import at_locations, at_moments
from .posing import PosedTracks
from .schedule import Schedule
from .shared_errors import SharedErrors
from .speeds import impossible_legs, top_speeds

_OUTLIER_CHANCE = 0.001
_FEWEST_PATHS = 100
_REASONS = {"ok": "", "unconverged": "the chains did not agree in time", "failed": "the sampler broke down"}


@dataclass(frozen=True, kw_only=True)
class TrackFit(TrackTables):
    paths: xr.Dataset = field(repr=False)
    """Joint draws of `lon`, `lat` and `state`"""
    record: TrackRecord = field(repr=False)
    inputs: Sequence[Path] = field(default=(), repr=False)
    """The files that it was made from"""

    def save(self, out: FilePath, *, overwrite: bool = False) -> Path:
        """Write the tables, the draws and the report into a folder."""
        from ..report.page import write_tracks_report  # matplotlib is slow to import

        fixes = self.fixes[["file", "row", "id", "date", "lon", "lat", "lc", "error", "distance_km", "outlier"]]
        tables = {"states": _as_written(self.states), "fixes": fixes}
        names = "parameters", "animals", "left_out", "budgets", *self.record.tables
        tables |= {name: getattr(self, name) for name in names}
        if self.at is not None:
            tables["at"] = _as_written(self.at, "reason")
        folder = cleared_folder(out, overwrite, self.inputs)
        self.record.write(folder)
        save_posterior(self.paths, folder / "paths.nc")
        write_geojson(self.states, folder / "tracks.geojson")
        return write_folder(folder, True, tables, partial(write_tracks_report, self), self.posterior)

    def with_held_out(self, table: pd.DataFrame, converged: bool) -> Self:
        record = replace(self.record, converged=self.converged and converged, tables=[*self.record.tables, "held_out"])
        return replace(self, held_out=table, record=record)


def _as_written(places: pd.DataFrame, last: str | None = None) -> pd.DataFrame:
    """Rounded up to the `last` column. Dates are text, since pandas drops a time of day that is always midnight."""
    rounded = places.round(dict.fromkeys(places.loc[:, :last].select_dtypes(float), 6))
    fraction = ".%f" if (places["date"].dt.microsecond > 0).any() else ""
    return rounded.assign(date=places["date"].dt.strftime(f"%Y-%m-%d %H:%M:%S{fraction}"))


def save_unfitted(schedule: Schedule, reason: str, folder: Path) -> None:
    """What is known without a fit."""
    write_csv(
        _animal_table(schedule, dict.fromkeys(schedule.ids, "failed"), {"failed": reason}), folder / "animals.csv"
    )
    write_csv(schedule.data.left_out, folder / "left_out.csv")


def tabulated(
    posed: PosedTracks,
    model: Switching,
    by_model: Mapping[Switching, list[GibbsFit]],
    chains: int,
    rng: np.random.Generator,
    *,
    stopped: bool = False,
) -> TrackFit:
    """The result for `model`. Any other in `by_model` adds only its switching probabilities."""
    schedule, fits, reasons = posed.schedule, by_model[model], _REASONS
    ids, left_out = schedule.ids, schedule.data.left_out
    if stopped:
        fits = [fit._replace(state=fit.state._replace(converged=fit.state.converged & False)) for fit in fits]
        reasons = _REASONS | {"unconverged": "the fit was stopped"}
    status = {name: fit.status for fit, own in with_ids(fits, ids) for name in own}
    failed = [name for name, word in status.items() if word == "failed"]
    if len(failed) == len(ids):
        raise StudyError(
            f"The sampler broke down on these tracks. {schedule.advice} Also check the fixes' stated errors."
        )
    paths = joined_paths(fits)
    chances = np.concatenate([fit.chances * (np.nan if fit.status == "failed" else 1) for fit in fits])
    shared = SharedErrors.of(schedule, paths, rng)
    states, drawn = at_locations(schedule, paths, shared, chances)
    fixes = _fix_table(schedule, paths, states)
    sound = ~states["id"].isin(failed)
    states, drawn, at = states[sound], drawn.isel(location=sound.to_numpy()) if failed else drawn, None
    if posed.moments is not None:
        at, drawn_at = at_moments(schedule, paths, shared, chances, posed.moments, rng)
        drawn = drawn.merge(drawn_at)
    parameters = fitted_parameters(schedule, model, fits, posed.design)
    converged = all(word == "ok" for word in status.values())

    notes = [*schedule.data.notes, *posed.notes]
    if len(left_out):
        notes.append(f"Left out {len(left_out):,} of {len(left_out) + len(fixes):,} rows: {reasons_counted(left_out)}.")
    if failed:
        notes.append(f"The sampler broke down on {', '.join(failed)}, so they have no states. {schedule.advice}")
    notes += [*impossible_legs(states), *doubts_about_states(chances)]
    if (draws := paths.states.shape[-1]) < _FEWEST_PATHS:
        notes.append(f"The limits of locations and time budgets rest on only {draws} draws, and are too narrow.")
    if "unconverged" in status.values():
        notes.append(_not_converged(model, fits, ids, stopped))
    speeds = top_speeds(states).round({"top_speed_kmh": 3})
    record = TrackRecord(
        posed.fingerprint,
        exactly(schedule.step),
        model.pooling,
        model.states,
        posed.design.formula if posed.design else "~ 1",
        converged,
        [name for name, table in (("at", at), ("curves", parameters.curves)) if table is not None],
    )
    return TrackFit(
        pooling=model.pooling,
        step=pd.Timedelta(seconds=schedule.step),
        converged=converged,
        chains=chains,
        sweeps=max(fit.sweeps for fit in fits),
        projection=schedule.data.projection,
        notes=notes,
        states=states,
        parameters=parameters.table,
        fixes=fixes[~fixes["id"].isin(failed)],
        animals=_animal_table(schedule, status, reasons).merge(speeds, "left", on="id"),
        left_out=left_out,
        switching=[row for each, own in {**by_model, model: fits}.items() for row in switches(each, own, ids)],
        posterior=parameters.posterior,
        budgets=time_budgets(schedule.tracks, ids, chances, paths.states),
        paths=drawn,
        record=record,
        at=at,
        curves=parameters.curves,
    )


def joined_paths(fits: list[GibbsFit]) -> PathDraws:
    """Of all the animals. Those that were fitted separately are thinned to the fewest draws."""
    each = [fit.paths for fit in fits if fit.paths is not None]
    if len(each) == 1:
        return each[0]
    fewest = min(paths.states.shape[-1] for paths in each)

    def joined(name: str) -> np.ndarray:
        parts = (getattr(paths, name) for paths in each)
        return np.concatenate([part[..., evenly(part.shape[-1], fewest)] for part in parts], axis=int(name == "psi"))

    return PathDraws(*map(joined, PathDraws._fields))


def _not_converged(model: Switching, fits: list[GibbsFit], ids: np.ndarray, stopped: bool) -> str:
    unsure = [(fit, own) for fit, own in with_ids(fits, ids) if fit.status == "unconverged"]
    rows = pd.DataFrame(
        (SWITCHING if is_slope(name) else name, unit, estimate.rhat[member], estimate.ess[member])
        for fit, own in unsure
        for name, estimate in fit.estimates.items()
        for member, unit in enumerate(own if model.of_each_animal(name) else [""])
    ).set_axis(["quantity", "unit", "rhat", "ess"], axis="columns")
    who = some_of([own[0] for _, own in unsure]) if model.pooling == "separate" else "the fit"
    verdict = (
        f"NOT CONVERGED after {max(fit.sweeps for fit in fits):,} sweeps: {who} (R-hat up to {rows['rhat'].max():.3f}, "
        f"ESS down to {rows['ess'].min():.0f}; the goal is {REAL_DATA.rhat} and {REAL_DATA.ess})."
    )
    if stopped:
        return f"{verdict} It was stopped before it had finished."
    slowest = " of ".join(filter(None, rows.sort_values("ess").iloc[0, :2]))
    return (
        f"{verdict} The slowest is {slowest}. A fit stops at --max-sweeps, or sooner if that is plainly too few: "
        "raise it. If the report shows chains at different levels, the fixes allow more than one path, so also check "
        "that track for wild fixes, or try --pooling joint."
    )


def _fix_table(schedule: Schedule, paths: PathDraws, states: pd.DataFrame) -> pd.DataFrame:
    """The fitted fixes, each compared with the animal's mean position at its time."""
    tracks, fixes = schedule.tracks, schedule.data.fixes
    later = tracks.interpolation()[0]
    fitted = interpolated(np.nan_to_num(states[["x", "y"]].to_numpy()), tracks.time) + paths.detours.mean(-1)
    psi = paths.psi.mean(-1)[tracks.kind, tracks.animal[later, None]]
    residuals = along_axes(tracks.fixes - fitted, tracks.angle) / (psi * tracks.scale)
    x, y = np.nan_to_num(fitted).T
    place = schedule.data.projection.to_lonlat(x, y, fixes["id"].to_numpy())
    return fixes.drop(columns=["fix", "block", *covariate_columns(fixes)]).assign(
        segment=states["segment"].to_numpy()[later],
        fitted_x=fitted[:, 0],
        fitted_y=fitted[:, 1],
        distance_km=(EARTH.inv(*place, *fixes[["lon", "lat"]].to_numpy().T)[2] / 1000).round(4),
        residual_1=residuals[:, 0],
        residual_2=residuals[:, 1],
        outlier=(2 * stdtr(tracks.df, -abs(residuals)) < _OUTLIER_CHANCE).any(axis=1),
    )


def _animal_table(schedule: Schedule, status: Mapping[str, str], reasons: Mapping[str, str]) -> pd.DataFrame:
    """One row for each animal in the input, fitted or not."""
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
