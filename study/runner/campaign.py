"""Bring a store up to a design: check that they agree, find what is missing, and have it done."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from ..design.cells import default_levels
from ..design.resolving import Design
from ..engines.computing import computing
from ..errors import require_known
from ..io.levels import cell_key
from ..store.attributes import stored_attributes
from ..store.comparing import SIMULATOR, title_of
from ..store.reading import Store
from ..store.records import Outcome
from ..store.writing import StoreWriter
from .agreement import Agreement
from .apart import Apart
from .backlog import Backlog, spans_where
from .batches import Span
from .consent import Consent
from .dispatch import Dispatcher, Receiver, deferring_signals
from .driver import off_the_gpus
from .fitting import fitter_of
from .forecast import forecast
from .goals import Goals
from .joined import JoinedSite
from .launching import preloading
from .local import LocalSite
from .preflight import Outline, outline_methods, simulators_entries, uneven_entries
from .progress import progress_display
from .recomputing import Recomputation, Work
from .recording import Recorder
from .shipping import pickle_with_users_files
from .simulation import structure_of
from .sites import Site
from .worker import StudyPlugin

_FEWEST_DATA_SETS_FOR_GPU = 1000  # of one shape, since each shape is compiled anew


class Campaign:
    """One call of `study run`. Constructing it checks the request and changes nothing."""

    def __init__(self, design: Design, console: Console, consent: Consent | None = None) -> None:
        self.design, self.console, self.consent = design, console, consent or Consent()
        _ = design.identity  # before any of the study's code runs, and perhaps fills a cache
        self.fitter = fitter_of(design)
        self.site = _site(design)
        self.fits_done = 0
        self.resources = ExitStack()
        self._entries: dict[str, list[str]] = {}
        self._dispatcher: Dispatcher | None = None
        self._show: Callable[[Backlog, int], None] | None = None

    def forecast(self) -> pd.DataFrame:
        """What a run would do, and roughly cost. Under `until`, this is the most that it could."""
        store = Store.open(self.design.out) if stored_attributes(self.design.out) else None
        agreement = self._agree(store)
        numbers = {cell_key(levels): cell for cell, levels in agreement.levels.items()}
        design = self.design
        cells = [Span(numbers.get(cell_key(levels), -1), levels, range(design.replicates)) for levels in design.cells]
        for part, changes in agreement.changes.items():
            if changes.all and part not in agreement.redone | agreement.kept:
                self.console.print(f"A run will first check {title_of(part)}: {'; '.join(changes.all)}.")
        with off_the_gpus(), computing(), Apart(pickle_with_users_files(self.fitter)) as apart:
            self._outlines(apart)
            return forecast(self.fitter, self._missing(store, cells, agreement.discarded), apart)

    def run(self, goals: Goals) -> Store:
        """Do what is missing, round after round."""
        with self.resources as stack:
            stack.enter_context(preloading())
            writer = stack.enter_context(StoreWriter(self.design.out))
            stack.enter_context(off_the_gpus())
            stack.enter_context(computing())
            cells = self.open(writer)
            design, check_signals = self.design, self._check_signals
            levels, wanted = dict(zip(cells, design.cells, strict=True)), goals.first_round(cells)
            reached, store = dict.fromkeys(cells, 0), writer.reader()
            recorder = Recorder(design, writer, untried=() if any(map(store.has_estimates, store.methods)) else wanted)
            while wanted:
                writer.plan(wanted, design.methods)
                asked = [Span(cell, levels[cell], range(reached[cell], goal)) for cell, goal in wanted.items()]
                self.fits_done += self._drain(self._missing(writer.reader(), asked), False, recorder)
                reached |= wanted
                wanted = goals.next_round(writer.reader(), wanted)
                check_signals()
            if not self.consent.has_more_jobs:
                record = writer.attrs["fingerprints"]
                writer.record(fingerprints={key: value for key, value in record.items() if key != "redoing"})
            return writer.reader()

    def open(self, writer: StoreWriter) -> list[int]:
        """Check the study against the store, make room in it, and return the number of each of the design's cells."""
        agreement = self._agree(writer.found)
        pickled = pickle_with_users_files(self.fitter)  # before the study's code runs here, and perhaps keeps state
        with Apart(pickled) as apart:
            outlines = self._outlines(apart)
        entries = simulators_entries(self.fitter.simulator, self.design.cells)
        self._check_signals = self.resources.enter_context(deferring_signals())
        self._equip(pickled, agreement.stored)
        if self._is_worth_examining(agreement):
            store, ignored = writer.found, self.design.study.unrepeatable
            assert store
            again = Recomputation(store, agreement.levels, ignored, agreement.is_exact, self._drain)
            agreement.examine(again, agreement.examined())
        attributes = agreement.apply(writer, entries)
        design = self.design = agreement.design
        cells = writer.extend(
            cells=design.cells,
            outlines=outlines,
            replicates=design.replicates,
            attributes=attributes | self._provenance(writer.attrs),
            defaults=default_levels(design.study.simulate),
        )
        agreement.vouch(writer)
        if design.keys != self.fitter.keys:
            self.fitter = fitter_of(design)
            pickled = pickle_with_users_files(self.fitter)
        self._equip(pickled, attributes["fingerprints"])
        self._tell(agreement, writer.found)
        return cells

    def _agree(self, store: Store | None) -> Agreement:
        agreement = Agreement(self.design, store, self.consent)
        design = self.design = agreement.design
        self.fitter = fitter_of(design, agreement.examined())
        return agreement

    def _is_worth_examining(self, agreement: Agreement) -> bool:
        """A cluster's queue is not joined just to confirm a finished store whose record shows no change."""
        if not agreement.held or agreement.has_changes or isinstance(self.site, LocalSite):
            return bool(agreement.held)
        numbers = {cell_key(levels): cell for cell, levels in agreement.levels.items()}
        every = range(self.design.replicates)
        asked = [Span(numbers.get(cell_key(levels), -1), levels, every) for levels in self.design.cells]
        return any(self._missing(agreement.store, asked, agreement.discarded).values())

    def _equip(self, pickled: bytes, record: Mapping[str, Any]) -> None:
        """Say what workers are to run. Those that have it already keep their compiled code."""
        self._entries = {name: part["entries"] for name, part in record["methods"].items() if "entries" in part}
        if not self._dispatcher or self._dispatcher.plugin.pickled_fitter != pickled:
            self._plugin = StudyPlugin(pickled, self.design.timeout, on_gpu=self.site.on_gpu)

    def _drain(self, work: Work, data_only: bool, receiver: Receiver) -> int:
        """Have work done, on workers that start only if there is some. Returns how many fits were made."""
        width = (lambda *_: 1) if data_only else partial(self.fitter.width, on_gpu=self.site.on_gpu)
        backlog = Backlog(width, packed=self.site.on_gpu, data_only=data_only, entries=self._entries)
        for method, spans in work.items():
            backlog.add(method, spans)
        if not backlog.total:
            return 0
        if not self._dispatcher:
            self.resources.enter_context(self.site)
        if not self._dispatcher and isinstance(receiver, Recomputation):
            self.console.print(f"Checking stored fits on {self.site.describe()}.")
        elif isinstance(receiver, Recorder) and not self.fits_done:
            self.console.print(f"Running {backlog.total:,} fits on {self.site.describe()}.")
        if not self._dispatcher or self._dispatcher.plugin is not self._plugin:
            self._dispatcher = Dispatcher(self.site, self._plugin, self._check_signals, self.console.print)
        self._show = self._show or self.resources.enter_context(progress_display(self.console))
        self._dispatcher.drain(backlog, receiver, self._show)
        return backlog.done

    def _missing(self, store: Store | None, asked: list[Span], discarded: Collection[str] = ()) -> Work:
        """The parts of these spans that each method has still to do."""
        to_do = [Outcome.MISSING, Outcome.ERROR] if self.design.config["retry_failed"] else [Outcome.MISSING]
        missing: dict[str, list[Span]] = {method: [] for method in self.design.methods}
        for method, spans in missing.items():
            for cell, levels, replicates in asked:
                wanted = np.ones(replicates.stop, bool)
                if store and cell >= 0 and method in store.methods and method not in discarded:
                    outcomes = store.outcomes(cell, method)[: replicates.stop]
                    wanted[: len(outcomes)] = np.isin(outcomes, to_do)
                wanted[: replicates.start] = False
                spans += spans_where(cell, levels, wanted)
        return missing

    def _outlines(self, apart: Apart) -> dict[str, Outline]:
        outlines = outline_methods(self.fitter, self.design, apart)
        if uneven := uneven_entries(self.fitter, self.design.cells):
            self.console.print(
                f"Note: the size of {', '.join(uneven)} differs between replicates, and compiled methods compile again "
                'for each size, which takes seconds. Pad the data to one size and mask the padding: see "Data of '
                'unequal size" in the manual.'
            )
        reported = sorted({name for outline in outlines.values() for name in outline})
        for quantity in self.design.until.quantities if self.design.until and all(outlines.values()) else ():
            if "=" not in quantity:  # the values of a categorical result are not known yet
                require_known(quantity, reported, "until.quantity")
        return outlines

    def _tell(self, agreement: Agreement, before: Store | None) -> None:
        if before and before.damaged:
            self.console.print(f"{before.damage()} This run mends it.")
        for verb, parts in (("Redoing", agreement.redone), ("Keeping, on your word,", agreement.kept)):
            for part, why in parts.items():
                self.console.print(f"{verb} the fits of {title_of(part)}: {why}.")
        for part, why in agreement.checked.items():
            self.console.print(f"Checked {title_of(part)}: {why}.")
        if gone := [name for name in agreement.discarded if name not in self.design.methods]:
            self.console.print(f"Removed the fits of {', '.join(gone)} too, which this run does not include.")

    def _provenance(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        identity = self.design.identity
        now = {name: version(name) for name in ("zarr", "distributed")}
        for part in (identity[SIMULATOR], *identity["methods"].values()):
            now = part["libraries"] | now
        earlier = stored.get("versions", {})
        versions = {name: list(dict.fromkeys([*earlier.get(name, []), used])) for name, used in now.items()}
        scopes = {
            name: calibration.scope for name, calibration in self.fitter.calibrations.items() if calibration.scope
        }
        return {
            "config": self.design.stored_config,
            "versions": earlier | versions,
            "nulls": {name: float(null) for name, null in self.design.study.nulls.items()},
            "devices": stored.get("devices", []),
            **({"calibration": stored.get("calibration", {}) | scopes} if scopes else {}),
        }


def _site(design: Design) -> Site:
    settings = design.config["cluster"]
    if settings["kind"] == "slurm":
        from .slurm import SlurmSite  # dask-jobqueue is needed nowhere else

        return SlurmSite(settings, design.out)
    return JoinedSite(settings) if settings["kind"] == "joined" else LocalSite(settings, suits_gpu=_suits_gpu(design))


def _suits_gpu(design: Design) -> bool:
    """Whether one GPU is likely to beat all the cores. Its worker would fit a plain method on just one of them."""
    if design.is_calibration or any(method.one_at_a_time for method in design.methods.values()):
        return False
    shapes = {structure_of(levels) for levels in design.cells}
    return len(design.cells) * design.replicates >= _FEWEST_DATA_SETS_FOR_GPU * len(shapes)
