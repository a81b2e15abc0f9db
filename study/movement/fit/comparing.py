"""Which of several fits of the same tracks best predicts the fixes that all of them held out."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ...io.wording import leading
from .folder import TrackRecord

_FEWEST_BLOCKS, _FEW_BLOCKS = 2, 20
_COLUMNS = {"fix": int, "block": int, "log_score": float}


def compare_tracks(fits: Sequence[tuple[str, Any]]) -> pd.DataFrame:
    """From each fit's name and its folder or `TrackFit`, a row for each with the best first."""
    names = [name for name, _ in fits]
    records, tables = zip(*(_held_out(*each) for each in fits), strict=True)
    for name, record in zip(names, records, strict=True):
        if record.data != records[0].data:
            raise InputError(
                f"{names[0]} and {name} were not fitted to the same fixes, so neither is better. Give both fits the "
                "same files, deployments and options for reading them."
            )
    shared = pd.concat([table["log_score"] for table in tables], axis="columns", join="inner", ignore_index=True)
    # Fixes close in time are missed together, so the blocks are what is independent.
    scores = shared.groupby(tables[0]["block"].reindex(shared.index)).sum().to_numpy().T
    if (blocks := scores.shape[1]) < _FEWEST_BLOCKS:
        raise InputError("These fits have too few held-out fixes in common to be compared.")
    gaps = scores - scores[scores.sum(1).argmax()]
    settings = {key: [getattr(record, key) for record in records] for key in ("formula", "step", "pooling", "states")}
    table = pd.DataFrame({"fit": names, **settings}).assign(
        elpd=scores.sum(1),
        se=np.sqrt(blocks * scores.var(1, ddof=1)),
        difference=gaps.sum(1),
        difference_se=np.sqrt(blocks * gaps.var(1, ddof=1)),
    )
    table = table.sort_values("elpd", ascending=False, kind="stable", ignore_index=True)
    notes = [f"Scored on the {len(shared):,} fixes, in {blocks:,} blocks of time, that every fit held out."]
    if blocks < _FEW_BLOCKS:
        notes.append("With so few blocks, the SEs are rough.")
    unsure = (name for name, record in zip(names, records, strict=True) if not record.converged)
    notes += [f"{name}, or its fit without those fixes, did not converge, so its row may be wrong." for name in unsure]
    table.attrs = {"verdict": leading(table, "held-out fixes"), "notes": notes}
    return table


def _held_out(name: str, fit: Any) -> tuple[TrackRecord, pd.DataFrame]:
    is_folder = isinstance(fit, str | os.PathLike)
    record = TrackRecord.read(fit) if is_folder else fit.record
    if record is None or "held_out" not in record.tables or (is_folder and not Path(fit, "held_out.csv").is_file()):
        raise InputError(
            f"{name} has no held_out.csv to be compared by. Fit its tracks again, without --no-compare, and let the "
            "fit finish."
        )
    try:
        table = pd.read_csv(Path(fit, "held_out.csv"), usecols=list(_COLUMNS)) if is_folder else fit.held_out
        table = table.astype(_COLUMNS).set_index("fix")
        if table.index.is_unique and np.isfinite(table["log_score"]).all():
            return record, table
    except OSError, ValueError:
        pass
    raise InputError(f"Cannot read held_out.csv in {name}: it is damaged. Fit those tracks again.")
