"""Posterior draws in the layout that ArviZ reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .arguments import FilePath
from .output import replacing


def posterior_tree(
    draws: Mapping[str, Any],
    *,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
    **by_draw: Mapping[str, Any],
) -> xr.DataTree:
    """Label draws shaped (chain, draw, ...). `dims` names a variable's further axes, and `coords` labels them.

    by_draw: further groups, such as `sample_stats`.
    """

    def labelled(arrays: Mapping[str, Any], leading: tuple[str, ...]) -> xr.Dataset:
        variables = {}
        for name, values in arrays.items():
            unnamed = [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - len(leading))]
            variables[name] = ((*leading, *(dims or {}).get(name, unnamed)), np.asarray(values))
        group = xr.Dataset(variables)
        return group.assign_coords({dim: (coords or {}).get(str(dim), np.arange(n)) for dim, n in group.sizes.items()})

    groups = {"posterior": labelled(draws, ("chain", "draw")), "observed_data": labelled(observed or {}, ())}
    groups |= {name: labelled(arrays, ("chain", "draw")) for name, arrays in by_draw.items()}
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def save_posterior(tree: xr.DataTree | xr.Dataset, path: FilePath) -> None:
    """Write a NetCDF file for `arviz.from_netcdf` or `xarray.open_datatree`."""
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")
