"""The folders that fits and plans are written to."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from ..errors import InputError
from .arguments import FilePath
from .output import require_outside_stores, write_csv
from .posterior import save_posterior


def output_folder(path: FilePath, overwrite: bool = False) -> Path:
    """Create a folder for results, refusing one that already holds files unless told to overwrite."""
    folder = Path(path)
    require_outside_stores(folder / "report.html")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        in_use = any(folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot use {folder} as the output folder: {error.strerror}.") from error
    if in_use and not overwrite:
        raise InputError(f"{folder} already holds files. Choose another folder, or pass --overwrite.")
    return folder


def write_folder(
    out: FilePath,
    overwrite: bool,
    tables: Mapping[str, pd.DataFrame],
    report: Callable[[Path], object],
    posterior: xr.DataTree | None = None,
) -> Path:
    """Write each table as NAME.csv and any posterior as posterior.nc, then have `report` write report.html."""
    folder = output_folder(out, overwrite)
    (folder / "report.html").unlink(missing_ok=True)  # an earlier page must not outlive its tables
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    if posterior is not None:
        save_posterior(posterior, folder / "posterior.nc")
    report(folder / "report.html")
    return folder
