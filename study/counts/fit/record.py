"""What a fit's folder keeps in model.json, so that it can be compared and planned from without fitting it again."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.arguments import FilePath
from ...io.output import replacing
from ..data.posing import CountData, Request, pose
from ..data.reader import UsableRows

FILE = "model.json"
_FORMAT = 1


@dataclass(frozen=True)
class Record:
    request: Request
    rows: UsableRows
    """Of which `whole` and `durations` are kept."""
    engine: str
    parameters: dict[str, np.ndarray]
    """Draws of the model's own sites. A fit by likelihood has one: its estimate."""
    log_likelihood: float | None
    parameter_count: int | None
    converged: bool
    notes: list[str]

    def posed(self) -> CountData:
        whole = self.rows.whole
        return pose(UsableRows(whole.copy(), whole=whole, durations=self.rows.durations), self.request)

    def write(self, folder: Path) -> None:
        whole = self.rows.whole
        rows = {"numbers": whole.index.tolist(), "durations": sorted(self.rows.durations)}
        content = vars(self) | {
            "format": _FORMAT,
            "request": asdict(self.request),
            "rows": rows | {"columns": {name: _column(column) for name, column in whole.items()}},
            "parameters": {name: values.tolist() for name, values in self.parameters.items()},
        }
        with replacing(folder / FILE) as scratch:
            Path(scratch).write_text(json.dumps(content, allow_nan=False), encoding="utf-8")

    @classmethod
    def read(cls, folder: FilePath) -> Record:
        path = Path(folder, FILE)
        if not path.is_file():
            raise InputError(
                f"{folder} has no {FILE}. Give the folder that `study fit counts` wrote; one from release 0.1.0 does "
                "not hold its model, and must be fitted again."
            )
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            if content.pop("format") != _FORMAT:
                raise InputError(f"{folder} was written by a later release of ethostudy. Upgrade to open it.")
            rows = content["rows"]
            whole = pd.DataFrame({name: _values(**column) for name, column in rows["columns"].items()}, rows["numbers"])
            parts = {
                "request": Request(**content["request"]),
                "rows": UsableRows(whole, whole=whole, durations=set(rows["durations"])),
                "parameters": {name: np.array(values, float) for name, values in content["parameters"].items()},
            }
            return cls(**content | parts)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot read {path}: it is damaged ({error}). Fit the data again.") from None


def _column(column: pd.Series) -> dict[str, Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"levels": column.cat.categories.tolist(), "values": column.cat.codes.tolist()}
    return {"values": column.astype(object).where(column.notna(), None).tolist()}


def _values(values: list[Any], levels: list[str] | None = None) -> Any:
    return np.array(values, float) if levels is None else pd.Categorical.from_codes(values, pd.Index(levels))
