"""A store as an xarray Dataset, and a Dataset as rows."""

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from ..errors import InputError
from .categories import with_zeros
from .layout import DIMENSIONS
from .reading import Store, tidy_rows, unanswered, without_unit_zero
from .records import STATISTICS, STATUSES, Outcome

_ORDER = ("cell", "replicate", "method_name", "quantity", "unit")


def as_dataset(store: Store) -> xr.Dataset:
    """One variable for each statistic, with everything in sorted order and unfinished fits left blank."""
    labels = store.labels
    coordinates = {
        "cell": np.arange(len(store.levels)),
        "method_name": labels["methods"],
        "quantity": labels["quantities"],
        "unit": np.arange(labels["units"]),
        "statistic": list(STATISTICS),
        "replicate": np.arange(labels["replicates"]),
    }

    def lazy(name: str) -> xr.DataArray:
        axes = {dimension: coordinates[dimension] for dimension in DIMENSIONS[name]}
        known = tuple(slice(len(axis)) for axis in axes.values())
        return xr.DataArray(dask.array.from_zarr(store.array(name))[known], axes, DIMENSIONS[name])

    outcome = lazy("outcome")
    dataset = lazy("summary").where((outcome != Outcome.MISSING) & (outcome != Outcome.ERROR)).to_dataset("statistic")
    reported = [[name in labels["reported"][method] for name in labels["quantities"]] for method in labels["methods"]]
    order = ("cell", "method_name", "replicate", "quantity", "unit")
    statistics = {name: dataset[name].transpose(*order) for name in STATISTICS}
    arrays = {name: values.data for name, values in statistics.items()}
    for name, filled in with_zeros(
        arrays, labels["quantities"], labels["categorical"], np.array(reported, bool)
    ).items():
        dataset[name] = statistics[name].copy(data=filled).transpose(*dataset[name].dims)
    present = (dataset["status"] > 0).transpose(*order)
    lacking = present.copy(data=unanswered(present.data, (outcome > 0).data, np.array(reported, bool)))
    dataset["status"] = dataset["status"].where(~lacking, float(Outcome.FAILED)).fillna(0).astype(np.int8)
    dataset["status"].attrs = {"flag_values": [0, 1, 2, 3], "flag_meanings": " ".join(("absent", *STATUSES))}
    dataset = dataset.sel(cell=store.cells.index.to_numpy(), method_name=store.methods, quantity=store.quantities)
    factors = {name: ("cell", store.cells[name].to_numpy()) for name in store.factors}
    dataset = dataset.assign_coords({"cell": np.arange(len(store.cells)), **factors})
    dataset.attrs = {**store.attrs, "factors": store.factors}
    dataset.encoding = {"source": str(store.path.resolve()), "token": tokenize(dataset)}
    return dataset


def store_behind(dataset: xr.Dataset) -> Store | None:
    """The store that a Dataset was loaded from, unless it has since been cut down or changed."""
    is_whole = dataset.encoding.get("token") == tokenize(dataset)
    return Store.open(dataset.encoding["source"]) if is_whole else None


def as_rows(dataset: xr.Dataset) -> pd.DataFrame:
    """The export's rows for all or part of a Dataset."""
    if dropped := [name for name in STATISTICS if name not in dataset]:
        raise InputError(
            f"The Dataset lacks {', '.join(dropped)}. Select along its dimensions, and keep its variables."
        )
    dataset = dataset.expand_dims([dimension for dimension in _ORDER if dimension not in dataset.dims])
    values = dataset[list(STATISTICS)].to_dataarray("statistic").transpose(*_ORDER, "statistic").to_numpy()
    rows = []
    for position, of_cell in enumerate(values):
        frame = tidy_rows(of_cell, *(dataset[dimension].to_numpy() for dimension in _ORDER[1:]))
        levels = {name: np.broadcast_to(dataset[name], len(values))[position] for name in dataset.attrs["factors"]}
        rows.append(pd.concat([pd.DataFrame(levels, frame.index), frame], axis="columns"))
    return without_unit_zero(pd.concat(rows, ignore_index=True))
