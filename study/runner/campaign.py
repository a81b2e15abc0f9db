"""Bring a store up to a design: check that they agree, find what is missing, and have it done."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from platform import python_version
from typing import Any

import jax
import numpy as np
import pandas as pd
from rich.console import Console

from ..design.resolving import Design, differences
from ..engines.computing import computing
from ..errors import InputError, require_known
from ..store.layout import level_order
from ..store.reading import Store
from ..store.records import Outcome
from ..store.writing import StoreWriter, stored_attributes
from .backlog import Backlog, spans_where
from .batches import Span
from .dispatch import Dispatcher, deferring_signals
from .fitting import Fitter
from .forecast import forecast
from .goals import Goals
from .joined import JoinedSite
from .launching import preloading
from .local import LocalSite
from .preflight import Outline, outline_methods, uneven_entries
from .progress import progress_display
from .shipping import pickle_with_users_files
from .sites import Site
from .worker import RESULT_LIBRARIES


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
            return forecast(self.fitter, self._missing(store, cells))

    def run(self, goals: Goals) -> None:
        """Do what is missing, round after round, on workers that start only if there is something to do."""
        design = self.design
        with ExitStack() as stack:
            if isinstance(self.site, LocalSite):
                stack.enter_context(preloading())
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
        if uneven := uneven_entries(self.fitter, self.design.cells):
            self.console.print(
                f"Note: the size of {', '.join(uneven)} differs between replicates, and compiled methods compile again "
                'for each size, which takes seconds. Pad the data to one size and mask the padding: see "Data of '
                'unequal size" in the manual.'
            )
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
