"""Run a design and read its store. Each function imports what only it needs, so that reading loads no JAX."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .definition import Study
from .io.arguments import FilePath
from .io.output import terminal
from .runner.launching import preloading
from .store.reading import Store
from .store.records import WARNED

if TYPE_CHECKING:
    import xarray as xr


def run(
    design: FilePath | Study,
    /,
    *overrides: str,
    redo: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> xr.Dataset | pd.DataFrame:
    """Run, resume or extend a design, and return its results as `load` does.

    design: a built-in name, a YAML file, or a `Study`.
    overrides, settings: config keys, as `"factors.r2=[0.2,0.5]"` or as `factors={"r2": [0.2, 0.5]}`.
    redo, keep: after a change, the methods (or "simulator") to fit again, and those whose stored fits you vouch for.
    overwrite: whether figures may replace files that no run drew.
    dry_run: change nothing, and return a DataFrame of the fits to do and their estimated cost.
    """
    with preloading():
        from .design.resolving import prepare
        from .runner.consent import Consent
        from .runner.driver import off_the_gpus
        from .runner.session import carry_out, rehearse

        console = terminal(quiet=quiet)
        redo, keep = ([names] if isinstance(names, str) else names for names in (redo, keep))
        consent = Consent(redo, keep, overwrite=overwrite)
        with off_the_gpus():
            checked = prepare(design, overrides, settings)
            if dry_run:
                return rehearse(checked, console, consent)
            carry_out(checked, console, consent)
    return load(checked.out)


def load(store: FilePath) -> xr.Dataset:
    """A lazy Dataset of `estimate`, `truth` and the rest, by cell, method_name, quantity, unit and replicate."""
    from .store.dataset import as_dataset

    return as_dataset(Store.open(store))


def export(source: FilePath | xr.Dataset) -> pd.DataFrame:
    """One row for each estimate, from a store or from all or part of what `load` or `run` returned."""
    if isinstance(source, str | os.PathLike):
        return Store.open(source).estimates()
    from .store.dataset import as_rows

    return as_rows(source)


def status(store: FilePath) -> pd.DataFrame:
    """Fits by cell and method: done, unconverged, failed and missing, with the commonest message or warning."""
    opened = Store.open(store)
    progress, keys = opened.progress(), [*opened.factors, "method"]
    failures = opened.failures().sort_values("fits", ascending=False, kind="stable")
    failures = failures.iloc[np.argsort([said.startswith(WARNED) for said in failures["message"]], kind="stable")]
    commonest = failures[[*keys, "message"]].drop_duplicates(keys)
    return progress.merge(commonest, on=keys, how="left").fillna({"message": ""})


def list_designs() -> pd.DataFrame:
    """The built-in designs."""
    from .design.config import built_in_designs

    return pd.DataFrame(built_in_designs().items(), columns=["design", "description"])
