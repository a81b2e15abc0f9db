"""Bring a store up to a design: check that they agree, find what is missing, and have it done."""

import io
import marshal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from platform import python_version
from types import CodeType
from typing import Any

import cloudpickle
import jax
import numpy as np
import pandas as pd
from rich.console import Console

from ..design.loading import is_users_file, user_code
from ..design.resolving import Design, differences
from ..engines.computing import computing
from ..errors import InputError, require_known
from ..store.layout import level_order
from ..store.reading import Store
from ..store.records import Outcome
from ..store.writing import StoreWriter, compressed_size, stored_attributes
from .backlog import Backlog, spans_where
from .batches import Batch, Span
from .dispatch import Dispatcher, deferring_signals, progress_display
from .fitting import Fitter
from .goals import Goals
from .joined import JoinedSite
from .local import LocalSite
from .preflight import Outline, outline_methods
from .sites import Site
from .worker import RESULT_LIBRARIES

_CELLS_SAMPLED = 3
_LEAST_SECONDS_TIMED = 0.075
_MOST_FITS_TIMED = 4096
_SECONDS_FOR_A_METHOD = 15


class Campaign:
    """One call of `study run`. Constructing it checks the request and changes nothing."""

    def __init__(self, design: Design, console: Console) -> None:
        self.design, self.console = design, console
        self.fitter = Fitter(design.study, design.methods, design.seed, calibrate=design.is_calibration)
        self.site = _site(design)
        self.fits_done = 0
        self.identity = design.identity  # before any of the study's code runs, and perhaps fills a cache
        self._check_agreement(stored_attributes(design.out))

    def forecast(self) -> pd.DataFrame:
        """What a run would do, and roughly cost. Under `until`, this is the most that it could."""
        design = self.design
        store = Store.open(design.out) if stored_attributes(design.out) else None
        numbers = {level_order(levels): cell for cell, levels in enumerate(store.levels if store else [])}
        cells = [
            Span(numbers.get(level_order(levels), -1), levels, range(design.replicates)) for levels in design.cells
        ]
        with computing(), jax.default_device("cpu"):
            self._outlines()
            return _costs(self.fitter, self._missing(store, cells))

    def run(self, goals: Goals) -> None:
        """Do what is missing, round after round, on workers that start only if there is something to do."""
        design = self.design
        with ExitStack() as stack:
            writer = stack.enter_context(StoreWriter(design.out))
            mended = self._check_agreement(writer.attrs)
            stack.enter_context(computing())
            stack.enter_context(jax.default_device("cpu"))
            outlines, pickled = self._outlines(), pickle_with_users_files(self.fitter)
            check_signals = stack.enter_context(deferring_signals())
            writer.forget(mended)
            attributes = self.provenance(writer.attrs)
            cells = writer.extend(
                cells=design.cells, outlines=outlines, replicates=design.replicates, attributes=attributes
            )
            levels, wanted = dict(zip(cells, design.cells, strict=True)), goals.first_round(cells)
            dispatcher, reached = None, dict.fromkeys(cells, 0)
            while wanted:
                writer.plan(wanted, design.methods)
                store = Store.open(design.out)
                backlog = Backlog(partial(self.fitter.width, on_gpu=self.site.on_gpu), packed=self.site.on_gpu)
                asked = [Span(cell, levels[cell], range(reached[cell], goal)) for cell, goal in wanted.items()]
                for method, spans in self._missing(store, asked).items():
                    backlog.add(method, spans)
                if backlog.total and dispatcher is None:
                    has_worked = _has_outcome(store, store.methods, (Outcome.OK, Outcome.UNCONVERGED))
                    untried = 0 if has_worked else len(wanted) * len(design.methods)
                    stack.enter_context(self.site)
                    self.console.print(f"Running {backlog.total:,} fits on {self.site.describe()}.")
                    show = stack.enter_context(progress_display(self.console))
                    dispatcher = Dispatcher(self.site, pickled, writer, check_signals, untried=untried)
                if dispatcher:
                    dispatcher.drain(backlog, show)
                    self.fits_done += backlog.total
                reached |= wanted
                wanted = goals.next_round(Store.open(design.out), wanted)
                check_signals()

    def _missing(self, store: Store | None, asked: list[Span]) -> dict[str, list[Span]]:
        """The parts of these spans that each method has still to do."""
        to_do = [Outcome.MISSING, Outcome.ERROR] if self.design.config["retry_failed"] else [Outcome.MISSING]
        missing: dict[str, list[Span]] = {method: [] for method in self.design.methods}
        for method, spans in missing.items():
            for cell, levels, replicates in asked:
                wanted = np.ones(replicates.stop, bool)
                if store and cell >= 0 and method in store.methods:
                    outcomes = store.outcomes(cell, method)[: replicates.stop]
                    wanted[: len(outcomes)] = np.isin(outcomes, to_do)
                wanted[: replicates.start] = False
                spans += spans_where(cell, levels, wanted)
        return missing

    def _outlines(self) -> dict[str, Outline]:
        outlines = outline_methods(self.fitter, self.design.cells)
        if self.design.until:
            reported = sorted({name for outline in outlines.values() for name in outline})
            for quantity in self.design.until.quantities:
                require_known(quantity, reported, "until.quantity")
        return outlines

    def _check_agreement(self, stored: Mapping[str, Any]) -> list[str]:
        """Returns the methods that have changed, which they may while the store holds none of their estimates."""
        if not stored:
            return []
        old, store = stored["fingerprints"], Store.open(self.design.out)
        mended = [
            name
            for name, method in self.identity["methods"].items()
            if old["methods"].get(name, method) != method
            if not _has_outcome(store, [name], (Outcome.OK, Outcome.UNCONVERGED, Outcome.FAILED))
        ]
        binding = {name: method for name, method in old["methods"].items() if name not in mended}
        if found := differences({**old, "methods": binding}, self.identity):
            listing = "".join(f"\n  {difference}" for difference in found)
            raise InputError(
                f"This run differs from the one in {self.design.out}, which is left untouched:{listing}\n"
                "Undo that to extend the store, or choose another out=."
            )
        return mended

    def provenance(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        identity = self.identity
        methods = {**stored.get("fingerprints", {}).get("methods", {}), **identity["methods"]}
        libraries = (*RESULT_LIBRARIES, "jaxlib", "numpy", "scipy", "zarr", "distributed")
        now = {"python": python_version(), **{name: version(name) for name in libraries}}
        earlier = stored.get("versions", {})
        scopes = {name: calibration.scope for name, calibration in self.fitter.calibrations.items()}
        return {
            "config": self.design.stored_config,
            "fingerprints": {**identity, "methods": methods},
            "versions": {name: list(dict.fromkeys([*earlier.get(name, []), used])) for name, used in now.items()},
            "devices": stored.get("devices", []),
            **({"calibration": stored.get("calibration", {}) | scopes} if scopes else {}),
        }


def _site(design: Design) -> Site:
    settings = design.config["cluster"]
    if settings["kind"] == "slurm":
        from .slurm import SlurmSite  # dask-jobqueue is needed nowhere else

        return SlurmSite(settings, design.out)
    return JoinedSite(settings) if settings["kind"] == "joined" else LocalSite(settings)


def _has_outcome(store: Store, methods: Sequence[str], codes: Sequence[Outcome]) -> bool:
    cells = range(len(store.levels))
    return any(np.isin(store.outcomes(cell, method), codes).any() for cell in cells for method in methods)


def _costs(fitter: Fitter, missing: Mapping[str, Sequence[Span]]) -> pd.DataFrame:
    """For each method: the fits to do, and their core-hours and megabytes, from a short sample timed here."""
    rows = []
    for method, spans in missing.items():
        sizes = np.array([len(span.replicates) for span in spans], int)
        # The middle of each third of the work, so that large cells count for more.
        places = np.searchsorted(sizes.cumsum(), (np.arange(_CELLS_SAMPLED) + 0.5) / _CELLS_SAMPLED * sizes.sum())
        began = time.monotonic()
        samples: list[tuple[float, float]] = []
        for place in dict.fromkeys(places[[1, 0, 2]].tolist() if spans else []):  # the middle one first
            if not samples or time.monotonic() - began < _SECONDS_FOR_A_METHOD:
                samples.append(_sample(fitter, method, spans[place]))
        seconds, size = np.mean(samples, axis=0) if samples else (0.0, 0.0)
        rows.append((method, sizes.sum(), seconds, sizes.sum() * seconds / 3600, sizes.sum() * size / 1e6))
    return pd.DataFrame(rows, columns=["method", "fits", "seconds_per_fit", "core_hours", "megabytes"])


def _sample(fitter: Fitter, method: str, span: Span) -> tuple[float, float]:
    """Core-seconds and stored bytes for one fit."""
    count = fitter.width(method, span.levels)
    fitter.run(Batch(method, (span._replace(replicates=range(count)),)))  # compiles
    while True:
        began, busy = time.perf_counter(), time.process_time()
        results = fitter.run(Batch(method, (span._replace(replicates=range(count)),))).results
        # JAX may use several cores here, and a fit that waits still holds its worker.
        seconds = max(time.process_time() - busy, time.perf_counter() - began)
        if seconds > _LEAST_SECONDS_TIMED or count >= _MOST_FITS_TIMED:
            return seconds / count, compressed_size(results) / count
        count *= 4


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which failure messages quote
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickle_with_users_files(fitter: Fitter) -> bytes:
    """Pack a study for workers: the user's modules travel by value, and installed ones by name."""
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name == getattr(module, "__name__", None) and name.partition(".")[0] != "study"
        if isinstance(filename := vars(module).get("__file__"), str) and is_users_file(filename)
        if name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with user_code("The study cannot be sent to workers"), io.BytesIO() as parcel:
            _Pickler(parcel).dump(fitter)
            return parcel.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
