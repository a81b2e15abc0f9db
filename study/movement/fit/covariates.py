"""From a formula for switching to its covariates at each location."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.durations import SECONDS, worded
from ...io.wording import some_of
from ...mixed.formula import CONSTANTS, Covariates, Formula, Term
from ...mixed.formula.syntax import Expression, sides
from ...mixed.formula.values import value_of
from ..data.covariates import MARK, SOLAR_TIME, Wanted
from .schedule import Schedule, matched

_LONGEST_STEP_FOR_A_DAY = 8 * SECONDS["h"]
_POINTS_A_CURVE, _ROWS_AVERAGED = 49, 200


@dataclass(frozen=True)
class SwitchingDesign:
    """The covariates of one fit, as the sampler takes them and as the user wrote them."""

    formula: str
    terms: list[str]
    basis: np.ndarray
    """(location, column), as `Tracks.covariates`"""
    to_coefficients: np.ndarray
    """Turns an intercept and the slopes on `basis` into the terms' coefficients"""
    grids: dict[str, tuple[np.ndarray, np.ndarray]]
    """For each variable, some of its values, and the basis at each with the other variables averaged over"""
    notes: list[str]

    def habits(self, first: np.ndarray) -> dict[str, np.ndarray]:
        """For a plan: each term's SD, and its correlation from one step to the next."""
        columns = np.insert(self.basis, 0, 1, axis=1) @ np.linalg.inv(self.to_coefficients)[:, 1:]
        changes = (np.diff(columns, axis=0)[~first[1:]] ** 2).mean(0)
        sd, memory = columns.std(0), np.clip(1 - changes / (2 * columns.var(0)), 0, 1)
        return {"term_sd": np.append(0, sd), "term_memory": np.append(1, memory)}


def wanted_by(formula: Formula | None) -> Wanted:
    """The columns that the reader is to keep."""
    if formula is None:
        return {}
    built_in = {SOLAR_TIME, *formula.constants}
    return {name: name in formula.categories for name in formula.covariates if name not in built_in}


def switching_design(formula: Formula, schedule: Schedule, *, separately: bool) -> SwitchingDesign:
    """`separately`: whether each animal has coefficients of its own, with no population behind them."""
    tracks, fixes = schedule.tracks, schedule.data.fixes
    notes: list[str] = []
    rows = pd.DataFrame({name: CONSTANTS[name] for name in formula.constants}, range(len(tracks.animal)))
    for name in wanted_by(formula):
        rows[name] = _at_locations(fixes[MARK + name].rename(name), schedule, notes)
    if SOLAR_TIME in formula.covariates:
        rows[SOLAR_TIME] = _solar_time(schedule)
    rows.index = matched(schedule.locations, fixes[["id", "date", "row"]], "nearest")["row"].to_numpy()  # for messages
    variables = [name for name in formula.covariates if name not in formula.constants]
    for name in variables:
        if rows[name].nunique() == 1:
            raise InputError(f"{name} is the same in every fix that can be fitted. Take it out of --switching.")
        if separately and (constant := rows[name].groupby(tracks.animal).nunique().to_numpy() == 1).any():
            raise InputError(
                f"{name} never changes for {some_of(schedule.ids[constant])}, so separate fits cannot tell its effect. "
                "Use --pooling hierarchical or joint."
            )
    covariates = Covariates.of([each for term in formula.fixed for each in _with_cycles(term)], rows, rows)
    if covariates.aliased:
        notes.append(f"Left out, since the other terms already determine them: {', '.join(covariates.aliased)}.")
    grids = {}
    for name in variables:
        with suppress(InputError):  # log(a - b) has no value at some a for some b, and only a plot is lost
            grids[name] = _grid(covariates, rows, name)
    text = f"~ {formula.text.strip().removeprefix('~').strip()}"
    # The switch into the step that ends at a location happens at the location before it.
    basis = covariates.basis[np.arange(len(rows)) - ~tracks.first]
    return SwitchingDesign(text, covariates.names, basis, covariates.to_coefficients, grids, notes)


def _at_locations(values: pd.Series, schedule: Schedule, notes: list[str]) -> np.ndarray | pd.Categorical:
    """Numbers are interpolated in time, and labels are those of the nearest fix; each within its own animal."""
    tracks, given = schedule.tracks, values.notna().to_numpy()
    animal = tracks.animal[tracks.interpolation()[0]]
    if not given.any():
        raise InputError(f"{values.name} is empty in every fix that can be fitted. Take it out of --switching.")
    if (lacking := np.bincount(animal, given) == 0).any():
        raise InputError(
            f"{values.name} has no value for {some_of(schedule.ids[lacking])}. Give each animal one, or take those "
            "animals out of the file."
        )
    is_label = isinstance(values.dtype, pd.CategoricalDtype)
    if not given.all():
        how = "the nearest fix that has one" if is_label else "interpolation in time"
        notes.append(
            f"{values.name} is missing in {(~given).sum():,} of {len(given):,} fixes. Their values come from {how}, "
            "within each animal."
        )
    known = schedule.data.fixes.loc[given, ["id", "date"]].assign(fix=np.flatnonzero(given))
    nearest = matched(schedule.locations, known, "nearest")["fix"]
    if is_label:
        return values.array[nearest.to_numpy()]
    sides_in_time = (matched(schedule.locations, known, side)["fix"] for side in ("backward", "forward"))
    before, after = (fix.fillna(nearest).to_numpy(int) for fix in sides_in_time)
    dates, numbers = schedule.data.fixes["date"].to_numpy(), values.to_numpy()
    span = np.maximum(dates[after] - dates[before], np.timedelta64(1, "us"))
    share = (schedule.locations["date"].to_numpy() - dates[before]) / span
    return numbers[before] + share * (numbers[after] - numbers[before])


def _solar_time(schedule: Schedule) -> np.ndarray:
    """Mean solar time in hours, at the longitude of the rough path."""
    if schedule.step > _LONGEST_STEP_FOR_A_DAY:
        raise InputError(
            f"A step of {worded(schedule.step)} is too long to follow {SOLAR_TIME} through the day. Use --step "
            f"{worded(_LONGEST_STEP_FOR_A_DAY)} or less."
        )
    locations, (x, y) = schedule.locations, schedule.tracks.rough_path().T
    lon, _ = schedule.data.projection.to_lonlat(x, y, locations["id"].to_numpy())
    return (locations["date"].to_numpy().astype(np.int64) / SECONDS["h"] + lon / 15) % 24


def _with_cycles(term: Term) -> list[Term]:
    """A bare `solar_time` stands for its sine and its cosine."""
    bare = Expression(SOLAR_TIME)
    waves = [sides(f"~ {wave}({SOLAR_TIME})")[1] for wave in ("sin", "cos")] if bare in term.variables else [bare]
    return [Term(tuple(_daily(wave if each == bare else each) for each in term.variables)) for wave in waves]


def _daily(part: Expression) -> Expression:
    """With sin(solar_time) and cos(solar_time) going round once a day. In radians they would do so in 6.28 hours."""
    if part.function in ("sin", "cos") and part.arguments == (Expression(SOLAR_TIME),):
        return replace(part, arguments=(sides(f"~ {SOLAR_TIME} * {2 * np.pi / 24}")[1],))
    if part.function in ("sin", "cos") and set(part.columns) - set(CONSTANTS) == {SOLAR_TIME}:
        hours = pd.DataFrame({**CONSTANTS, SOLAR_TIME: [5.0, 29.0, 17.0, 41.0]})
        values = np.asarray(value_of(part, hours, hours), float)
        if not np.allclose(values[::2], values[1::2], atol=0.05):
            raise InputError(
                f"{part.text} does not repeat from day to day, since {SOLAR_TIME} is in hours there. For a cycle "
                f"twice a day, write {part.function}(4 * pi * {SOLAR_TIME} / 24)."
            )
    return replace(part, arguments=tuple(map(_daily, part.arguments)))


def _grid(covariates: Covariates, rows: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
    column = rows[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.cat.remove_unused_categories().cat.categories.to_numpy(object)
    elif name == SOLAR_TIME:
        values = np.linspace(0, 24, _POINTS_A_CURVE)
    else:  # values that occur, and not the most extreme, which would squeeze the rest
        values = np.unique(np.quantile(column, np.linspace(0.005, 0.995, _POINTS_A_CURVE), method="nearest"))
        values = values if len(values) > 1 else np.array([column.min(), column.max()])
    # At random, since rows at even intervals might all fall at one time of day.
    sample = rows.sample(min(len(rows), _ROWS_AVERAGED), random_state=0)
    crossed = pd.concat([sample] * len(values))
    crossed[name] = pd.array(values.repeat(len(sample)), column.dtype)
    return values, covariates.basis_at(crossed).reshape(len(values), len(sample), -1).mean(1)
