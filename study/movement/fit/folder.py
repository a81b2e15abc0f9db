"""The files of a fit's folder, and the record of how it was made."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ...io.arguments import FilePath
from ...io.busy import patiently, reason_for
from ...io.folders import output_folder
from ...io.output import replacing

RECORD = "fit.json"
_OF_EVERY_FIT = (
    *(f"{name}.csv" for name in ("states", "parameters", "animals", "fixes", "left_out", "budgets")),
    *("posterior.nc", "paths.nc", "tracks.geojson", "report.html", RECORD),
)
OPTIONAL_TABLES = "at", "curves", "held_out"


@dataclass(frozen=True)
class TrackRecord:
    """What `study fit compare` needs to know of a fit."""

    data: str
    """The `fingerprint` of the fixes as they were read"""
    step: str
    pooling: str
    states: int
    formula: str
    converged: bool
    """The fit itself, and the one that predicted the held-out fixes"""
    tables: list[str] = field(default_factory=list)
    """Those of the `OPTIONAL_TABLES` that it has"""

    def write(self, folder: Path) -> None:
        with replacing(folder / RECORD) as scratch:
            scratch.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: FilePath) -> TrackRecord | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(Path(folder, RECORD).read_text(encoding="utf-8")))
        return None


def fingerprint(fixes: pd.DataFrame) -> str:
    """Of the animals, times and places alone, so that fits with other errors or covariates can be compared."""
    plain = fixes[["id", "date", "lon", "lat"]].astype({"id": object, "date": "datetime64[us]"})
    plain = plain.assign(lon=(plain["lon"] % 360).round(7), lat=plain["lat"].round(7))
    return hashlib.sha256(pd.util.hash_pandas_object(plain, index=False).to_numpy().tobytes()).hexdigest()


def cleared_folder(out: FilePath, overwrite: bool, inputs: Iterable[Path]) -> Path:
    """The folder, without any file of an earlier fit."""
    optional = {name: Path(out, f"{name}.csv") for name in OPTIONAL_TABLES}
    files = [Path(out, name) for name in _OF_EVERY_FIT]
    for source in filter(Path.exists, inputs):
        if any(file.exists() and file.samefile(source) for file in (*files, *optional.values())):
            raise InputError(f"The results would replace your input, {source}. Choose another folder for --out.")
    folder = output_folder(out, overwrite)
    # An at.csv that no fit wrote is the user's own.
    earlier = record.tables if (record := TrackRecord.read(folder)) else []
    for file in (*(file for name, file in optional.items() if name in earlier), *files):
        try:
            patiently(file.unlink, missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot replace {file}: {reason_for(error)}.") from error
    return folder
