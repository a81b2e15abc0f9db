"""All that is settled, and can be refused, before any sampling."""

from dataclasses import dataclass, replace

from ...errors import InputError
from ...mixed.formula import Formula
from ..model import Pooling, usual_pooling
from ..moments import WantedTimes
from ..reader import TrackData, reasons_counted
from .covariates import SwitchingDesign, switching_design
from .folder import fingerprint
from .held_out import with_blocks
from .places import on_the_grid
from .schedule import Schedule, schedule


@dataclass(frozen=True)
class PosedTracks:
    schedule: Schedule
    pooling: Pooling
    design: SwitchingDesign | None
    moments: WantedTimes | None
    fingerprint: str
    notes: list[str]
    """Besides the reader's"""


def pose(
    data: TrackData, step: int, gap: int, pooling: Pooling | None, formula: Formula | None, moments: WantedTimes | None
) -> PosedTracks:
    scheduled = schedule(with_blocks(data), step, gap)
    pooling, notes, design = pooling or usual_pooling(len(scheduled.ids)), [*scheduled.notes], None
    if pooling == "hierarchical" and len(scheduled.ids) < 2:
        raise InputError("Hierarchical pooling needs at least two animals that can be fitted. Use --pooling joint.")
    if formula is not None:
        design = switching_design(formula, scheduled, separately=pooling == "separate")
        notes += design.notes
        if design.basis.size:
            scheduled = replace(scheduled, tracks=scheduled.tracks._replace(covariates=design.basis))
    if moments is not None:
        reasons = on_the_grid(scheduled, moments.rows)[1]
        blank = moments.rows.assign(reason=reasons)[reasons != ""]
        if len(blank) == len(reasons):
            raise InputError(f"No time of --at lies within a track: {reasons_counted(blank)}.")
        notes += moments.notes
        if len(blank):
            notes.append(
                f"{len(blank):,} of {len(reasons):,} times of --at have no position: {reasons_counted(blank)}."
            )
    return PosedTracks(scheduled, pooling, design, moments, fingerprint(data.fixes), notes)
