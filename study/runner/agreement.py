"""Decide what of a store a run may keep, so that it never holds two studies."""

import copy
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..definition import Method
from ..design.identity import Part, file_digest, method_part
from ..design.resolving import Design, configured_methods, relative_path
from ..errors import InputError, require_known
from ..store.comparing import SIMULATOR, Changes, changes_between, unlike_values
from ..store.layout import CHECKSUM
from ..store.reading import Store
from ..store.records import Outcome
from ..store.writing import StoreWriter, event
from .aligning import align
from .batches import Finished
from .consent import Consent, refusal
from .recomputing import Recomputation
from .recording import circumstances


class Agreement:
    """Constructing it refuses what the records alone show, `examine` what recomputing does, and `apply` writes."""

    def __init__(self, design: Design, store: Store | None, consent: Consent) -> None:
        self.design, self._afresh, self.levels, misfits = align(design, store)
        self.store, self.consent = store, consent
        for name in (*consent.redo, *consent.keep):
            require_known(name, [SIMULATOR, *design.study.methods], "name to redo or keep")
            if name not in (SIMULATOR, *design.methods, *consent.elsewhere):
                raise InputError(f"To redo or keep {name}, include it in this run's methods.")
        if both := set(consent.redo).intersection(consent.keep):
            raise InputError(f"Choose one of --redo and --keep for {both.pop()}.")
        self.stored: dict[str, Any] = store.attrs["fingerprints"] if store else {"methods": {}}
        self.held = [method for method in store.methods if store.has_estimates(method)] if store else []
        self.changes: dict[str, Changes] = {}
        self.redone: dict[str, str] = {}
        self.kept: dict[str, str] = {}
        """For each part, why."""
        self.checked: dict[str, str] = {}
        self._objections: dict[str, list[str]] = {}
        self._is_retrying: set[str] = set()
        self._has_new_checksums = False
        self._files_read: Mapping[str, str | None] = {}
        self._has_other_cells = bool(misfits)
        if self.held:
            self._compare_records(misfits)
        if SIMULATOR in self.redone or (not self.held and SIMULATOR in consent.redo):
            self._start_afresh()

    @property
    def discarded(self) -> list[str]:
        """The stored methods whose fits go. One that has no estimate at all is always tried again."""
        return [
            method
            for method in (self.store.methods if self.store else ())
            if not self.held or method in self.redone or (method in self.design.methods and method not in self.held)
        ]

    @property
    def has_changes(self) -> bool:
        return any(changes.all for changes in self.changes.values()) or bool(self.consent.redo)

    def examined(self) -> dict[str, Method]:
        """The methods to recompute. If this run has none that is stored, others vouch for the simulator."""
        kept = [method for method in self.held if method not in self.redone]
        found = {name: method for name, method in self.design.methods.items() if name in kept}
        for name in kept if not found else ():
            settings = {section: {name: self.stored["methods"][name][section]} for section in ("priors", "sampler")}
            with suppress(InputError):
                method = configured_methods(self.design.study, {"methods": [name], **settings})[name]
                if not self._changes_of(name, method_part(self.design.study, method, self.design.folder)).edits:
                    return {name: method}
        return found

    def is_exact(self, method: str, finished: Finished) -> bool:
        """An edited method gets no allowance for Monte Carlo error, within which a small edit could hide."""
        if method not in self.changes:
            return False
        is_here = self.stored["methods"][method]["made_with"] == [circumstances(self.design, method, finished)]
        is_unchanged = is_here and finished.device == "cpu" and not self.changes[SIMULATOR].all
        return is_unchanged or bool(self.changes[method].edits)

    def examine(self, again: Recomputation, methods: Mapping[str, Method]) -> None:
        plain = [name for name, method in methods.items() if method.one_at_a_time]
        again.sample(plain, [name for name in methods if name not in plain])
        simulator, others = self.changes[SIMULATOR], [name for name in self.held if name not in self.redone]
        is_to_simulate = simulator.edits and SIMULATOR not in self.kept and not again.changed_data
        if is_to_simulate and (left := again.everything(others, data_only=True)) and not again.changed_data:
            self._object(SIMULATOR, [*simulator.edits, again.obstacle(left.pop())])
        # Data that differ, or cannot be compared, may yet give the same estimates.
        is_calibrating = self.design.is_calibration and simulator.edits
        doubted = others if again.changed_data or is_calibrating else again.undiagnosed if simulator.edits else []
        doubted = [] if SIMULATOR in self.consent.keep else doubted
        self._has_new_checksums = bool(again.changed_data)
        edited = [name for name in methods if self._changes(name).edits and name not in self.consent.keep]
        drifted = [name for name in methods if self._changes(name).drift or simulator.drift]
        unfinished = set(doubted) - methods.keys()
        self._blame(again, methods)
        if SIMULATOR not in self._objections:
            settled = self._objections.keys() | self.kept.keys()
            whole = sorted({*edited, *doubted} - unfinished - settled)
            unfinished |= again.everything(whole)
            if not self._blame(again, methods):
                again.everything([name for name in drifted if name not in {*whole, *settled}], must_finish=False)
        self._blame(again, methods)
        for name in unfinished - self._objections.keys():
            part = SIMULATOR if name in doubted else name
            self._object(part, [*self.changes[part].edits, *filter(None, [again.changed_data]), again.obstacle(name)])
        self._settle()
        for name in methods.keys() & self.changes.keys():
            if self.changes[name].edits or simulator.edits or again.comparisons[name].has_mended:
                self._is_retrying.add(name)
        self._files_read = again.files
        for part, changes in self.changes.items():
            if changes.all and part not in self.kept | self.redone:
                count = again.counts.total() if part == SIMULATOR else again.counts[part]
                self.checked[part] = "; ".join([*changes.all, f"{count:,} recomputed fits agree"])

    def apply(self, writer: StoreWriter, entries: Sequence[str]) -> dict[str, Any]:
        """Remove what must go, and return the attributes for what is left. Call `vouch` once those are written."""
        store, design = self.store, self.design
        history = list(writer.attrs.get("history", []))
        record = copy.deepcopy(self.stored)
        if store and (self.discarded or self._has_other_cells):
            history += [event("redone", part, why) for part, why in self.redone.items()]
            record["methods"] = {name: part for name, part in record["methods"].items() if name not in self.discarded}
            record["redoing"] = sorted({*record.get("redoing", []), *self.redone})
            cells = store.cells.index.tolist() if self._has_other_cells else []
            writer.drop(cells=cells, methods=self.discarded, fingerprints=record, history=history)
        remaining = [method for method in self.held if method not in self.discarded]
        writer.blank("outcome", self.levels, self._is_retrying.intersection(remaining), (Outcome.FAILED, Outcome.ERROR))
        if self._has_new_checksums and SIMULATOR not in self.kept:
            writer.blank(CHECKSUM, self.levels, remaining)
        history += [event("vouched for", part, why) for part, why in self.kept.items()]
        history += [event("checked", part, why) for part, why in self.checked.items()]
        now = design.identity
        record |= {name: now[name] for name in ("seed", "mode", "level")} | {"unkeyed": dict(design.keys.unkeyed)}
        record["unrepeatable"] = list(design.study.unrepeatable)
        record[SIMULATOR] = self._updated(record[SIMULATOR] if self.held else {}, now[SIMULATOR])
        for name, part in now["methods"].items():
            earlier = record["methods"].get(name, {})
            record["methods"][name] = {"entries": list(entries), "made_with": []} | self._updated(earlier, part)
        if self._has_new_checksums:
            record["methods"] = {name: part | {"entries": list(entries)} for name, part in record["methods"].items()}
        return {"fingerprints": record, "history": history}

    def vouch(self, writer: StoreWriter) -> None:
        remaining = [method for method in self.held if method not in self.discarded]
        if vouched := [method for method in remaining if method in self.kept or SIMULATOR in self.kept]:
            writer.vouch(vouched)

    def _start_afresh(self) -> None:
        self.design, self.held, self.levels, self.changes, self.kept = self._afresh, [], {}, {}, {}

    def _updated(self, earlier: Part, now: Part) -> Part:
        files = {relative_path(Path(path), self.design.folder): digest for path, digest in self._files_read.items()}
        for part in (self.stored[SIMULATOR], earlier) if self.held else ():
            files |= {path: one for path, one in self._files_now(part).items() if one or not part["files"][path]}
        return earlier | now | {"files": files}

    def _files_now(self, part: Part) -> dict[str, str | None]:
        return {path: was and file_digest(self.design.folder / path) for path, was in part.get("files", {}).items()}

    def _changes(self, method: str) -> Changes:
        return self.changes.get(method, Changes())

    def _changes_of(self, name: str, now: Part) -> Changes:
        was = self.stored[SIMULATOR] if name == SIMULATOR else self.stored["methods"][name]
        return changes_between(was, now | {"files": self._files_now(was)}, name)

    def _compare_records(self, misfits: list[str]) -> None:
        now, consent = self.design.identity, self.consent
        self.changes = {SIMULATOR: self._changes_of(SIMULATOR, now[SIMULATOR])}
        self.changes |= {
            name: self._changes_of(name, part) for name, part in now["methods"].items() if name in self.held
        }
        unbridgeable = [*unlike_values(self.stored, now, ("seed", "mode", "level")), *misfits]
        self.changes[SIMULATOR].settings += unbridgeable
        for part, changes in self.changes.items():
            # The same command again carries on with a redo that was cut short.
            is_under_way = part in self.stored.get("redoing", ()) and not (changes.settings or changes.edits)
            if part in consent.redo and not is_under_way:
                self.redone[part] = "; ".join(changes.all) or "as asked"
        for part, changes in self.changes.items():
            if (changes.settings or (changes.edits and part in consent.keep)) and SIMULATOR not in self.redone:
                self._object(part, changes.all, can_keep=not (part == SIMULATOR and unbridgeable))
        self._settle(can_keep=not unbridgeable)

    def _blame(self, again: Recomputation, methods: Collection[str]) -> bool:
        """Object to each difference found so far. Returns whether any objection stands."""
        simulator = self.changes[SIMULATOR]
        for name in methods:
            if difference := (comparison := again.comparisons[name]).difference:
                is_suspect = simulator.edits and not self._changes(name).edits and name in again.undiagnosed
                if again.changed_data or comparison.is_of_truth or is_suspect:
                    self._object(SIMULATOR, [*simulator.edits, again.changed_data or difference])
                else:
                    self._object(name, [*self._changes(name).all, difference])
        if again.changed_data and SIMULATOR in self.consent.keep:
            self._object(SIMULATOR, [*simulator.edits, again.changed_data])
        for name in methods if SIMULATOR in self.kept and again.changed_data else ():
            if self._changes(name).edits:
                self._object(name, [*self._changes(name).edits, "its fits cannot be compared, since the data differ"])
        return bool(self._objections)

    def _object(self, part: str, reasons: Sequence[str], *, can_keep: bool = True) -> None:
        if part in self.redone:
            return
        if part in self.consent.keep and can_keep:
            self.kept[part] = "; ".join(reasons)
        else:
            self._objections.setdefault(part, list(reasons))

    def _settle(self, *, can_keep: bool = True) -> None:
        if not self._objections:
            return
        parts = [SIMULATOR] if SIMULATOR in self._objections else list(self._objections)
        if self.consent.is_cache or all(part in self.consent.redo for part in parts):
            self.redone |= {part: "; ".join(self._objections[part]) for part in parts}
            self._objections = {}
            if SIMULATOR in parts:
                self._start_afresh()
            return
        raise InputError(refusal(self.design.out, self._objections, parts, self.consent, can_keep=can_keep))
