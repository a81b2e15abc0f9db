"""The folders that fits and plans are written to, with posterior draws in the layout that ArviZ reads."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import InputError
from .arguments import FilePath
from .output import replacing, write_csv


def output_folder(path: FilePath, overwrite: bool = False) -> Path:
    """Create a folder for results, refusing one that already holds files unless told to overwrite."""
    folder = Path(path)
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


def posterior_tree(
    draws: Mapping[str, Any],
    *,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Label draws shaped (chain, draw, ...). `dims` names a variable's further axes, and `coords` labels them."""

    def labelled(arrays: Mapping[str, Any], leading: tuple[str, ...]) -> xr.Dataset:
        variables = {}
        for name, values in arrays.items():
            unnamed = [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - len(leading))]
            variables[name] = ((*leading, *(dims or {}).get(name, unnamed)), np.asarray(values))
        group = xr.Dataset(variables)
        return group.assign_coords({dim: (coords or {}).get(str(dim), np.arange(n)) for dim, n in group.sizes.items()})

    groups = {"posterior": labelled(draws, ("chain", "draw")), "observed_data": labelled(observed or {}, ())}
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def save_posterior(tree: xr.DataTree, path: FilePath) -> None:
    """Write a NetCDF file for `arviz.from_netcdf` or `xarray.open_datatree`."""
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")
