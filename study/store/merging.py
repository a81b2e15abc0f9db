"""`study merge`: join stores of one study. No code is run, so it goes by their records and the fits that they share."""

import copy
import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, require_known
from ..io.arguments import FilePath
from ..io.levels import Levels, cell_key, describe, level_key
from .comparing import SIMULATOR, Comparison, changes_between, checksums_differ, title_of, unlike_values
from .reading import Store
from .records import VOUCHED, Outcome, Results, runs_of
from .writing import StoreWriter, event

_FITS_AT_ONCE = 2**14


def merge(*stores: FilePath, out: FilePath, keep: Collection[str] = ()) -> Store:
    """Put the fits of all these stores in `out`, which may be new, or one more store of the study.

    keep: the methods (or "simulator") whose records differ in a way that you vouch for.
    """
    keep = [keep] if isinstance(keep, str) else keep
    paths = {Path(store).resolve(): Path(store) for store in stores}
    paths.pop(Path(out).resolve(), None)
    sources = [Store.open(path) for path in paths.values()]
    if not sources:
        raise InputError("Name the stores to merge, besides --out.")
    with StoreWriter(Path(out)) as writer:
        everyone = [*filter(None, [writer.found]), *sources]
        for name in keep:
            require_known(
                name, [SIMULATOR, *(method for store in everyone for method in store.methods)], "name to keep"
            )
        unkeyed, levels = _common_factors(everyone)
        objections: dict[str, str] = {}
        for first, second in combinations(everyone, 2):
            objections = dict(_objections(first, second, levels)) | objections
        if objections.keys() - set(keep):
            raise InputError(_refusal(objections, ["study", "merge", *map(str, stores), "--out", str(out)]))
        if SIMULATOR in objections:
            objections |= {m: objections.get(m, "") for store in everyone for m in store.methods}
        cells = {cell_key(cell): cell for store in everyone for cell in levels[store].values()}
        added = writer.extend(
            cells=list(cells.values()),
            outlines={m: dict.fromkeys(store.labels["reported"][m], ()) for store in everyone for m in store.methods},
            replicates=max(store.labels["replicates"] for store in everyone),
            attributes=_attributes(everyone, Path(out), unkeyed, objections),
            defaults=unkeyed,
        )
        numbers = dict(zip(cells, added, strict=True))
        for store in sources:
            _copy(store, {cell: numbers[cell_key(own)] for cell, own in levels[store].items()}, writer)
        writer.vouch([part for part in objections if part != SIMULATOR])
        return writer.reader()


def _common_factors(stores: Sequence[Store]) -> tuple[Levels, dict[Store, dict[int, Levels]]]:
    """The levels that are left out of keys, and each store's cells with every factor, even one that it lacked."""
    widest = max(stores, key=lambda store: len(store.labels["factors"]))
    names, unkeyed = widest.labels["factors"], widest.attrs["fingerprints"]["unkeyed"]
    levels = {}
    for store in stores:
        own, record = store.labels["factors"], store.attrs["fingerprints"]
        found = unlike_values(widest.attrs["fingerprints"], record, ("seed", "mode", "level"))
        if set(own) - set(names) or set(names) - set(own) - set(unkeyed):
            found.append(f"its factors are {', '.join(own)}, but {', '.join(names)} in the store")
        cells = [store.levels[cell] for cell in store.cells.index]
        if not found and any(_keyed(cell, record["unkeyed"]) != _keyed(cell, unkeyed) for cell in cells):
            found.append("its random numbers differ, since it was begun with other defaults or by another release")
        if found:
            raise InputError(f"{store.path} holds another study than the store {widest.path}: {'; '.join(found)}.")
        levels[store] = {c: {name: (unkeyed | store.levels[c])[name] for name in names} for c in store.cells.index}
    return unkeyed, levels


def _keyed(cell: Levels, unkeyed: Levels) -> list[str]:
    return [name for name in cell if name not in unkeyed or level_key(cell[name]) != level_key(unkeyed[name])]


def _objections(first: Store, second: Store, levels: dict[Store, dict[int, Levels]]) -> Iterator[tuple[str, str]]:
    """Other libraries are no objection where shared fits agree. Other code is, since it may matter only rarely."""
    records, methods = (
        [store.attrs["fingerprints"] for store in (first, second)],
        set(first.methods) & set(second.methods),
    )
    numbers = {cell_key(cell): number for number, cell in levels[second].items()}
    shared = {cell: numbers[key] for cell, own in levels[first].items() if (key := cell_key(own)) in numbers}
    pair, compared = f"{second.path} against the store {first.path}", 0
    for method in sorted(methods):
        one, other = (record["methods"][method] for record in records)
        changes = changes_between(one, other, method, as_recorded=True)
        exact = (
            one["made_with"] == other["made_with"] and len(one["made_with"]) == 1 and ", cpu, " in one["made_with"][0]
        )
        comparison = Comparison(first.attrs["fingerprints"].get("unrepeatable", ()))
        for cell, number in shared.items():
            for block in _blocks(min(store.labels["replicates"] for store in (first, second))):
                old, new = first.results(cell, method, block), second.results(number, method, block)
                outcome = np.where(np.fmax(old.checksums, new.checksums) == VOUCHED, Outcome.MISSING, new.outcome)
                comparison.add(old, new._replace(outcome=outcome), f"{describe(levels[first][cell])} ", exact=exact)
        compared += comparison.count
        found = [*changes.settings, *changes.edits, *changes.drift * (not comparison.count)]
        if found := [*found, *filter(None, [comparison.difference])]:
            yield method, f"{'; '.join(found)} ({pair})"
    changes = changes_between(records[0][SIMULATOR], records[1][SIMULATOR], SIMULATOR, as_recorded=True)
    agreeing = list(_data_agree(first, second, shared))
    found = [
        *changes.edits,
        *changes.drift * (not compared and not agreeing),
        *["its data differ"] * (not all(agreeing)),
    ]
    if found:
        yield SIMULATOR, f"{'; '.join(found)} ({pair})"


def _data_agree(first: Store, second: Store, shared: dict[int, int]) -> Iterator[bool]:
    """For each cell in which both stores have checksums of the same replicates, by whichever methods."""
    every = range(min(store.labels["replicates"] for store in (first, second)))
    entries = [
        {m: store.attrs["fingerprints"]["methods"][m].get("entries") for m in store.methods}
        for store in (first, second)
    ]
    for one, covered in entries[0].items():
        for other in [name for name in entries[1] if entries[1][name] == covered][:1]:
            for cell, number in shared.items():
                old, new = first.checksums(cell, one, every), second.checksums(number, other, every)
                if np.isfinite(old + new).any():
                    yield not checksums_differ(old, new).any()


def _refusal(objections: dict[str, str], command: list[str]) -> str:
    lines = ["These stores may hold different studies, and nothing is written:"]
    lines += [f"  {title_of(part)}: {why}" for part, why in objections.items()]
    lines += ["Run your present design once with each store as its out=, which checks it, and merge again."]
    vouching = shlex.join([*command, *(word for part in objections for word in ("--keep", part))])
    return "\n".join([*lines, "Or, to vouch for them:", f"  {vouching}"])


def _attributes(stores: Sequence[Store], out: Path, unkeyed: Levels, vouched: dict[str, str]) -> dict[str, Any]:
    """The first store's, with what the others add."""
    merged = copy.deepcopy({key: value for key, value in stores[0].attrs.items() if key != "format_version"})
    record, config = merged["fingerprints"], merged["config"]
    record["unkeyed"], history = unkeyed, []
    if config["study"] and ".py" in config["study"]:
        config["study"] = os.path.relpath(stores[0].path.resolve().parent / config["study"], out.resolve().parent)
    config["out"] = out.name
    for store in stores:
        own = copy.deepcopy(store.attrs["fingerprints"])
        record[SIMULATOR]["files"] = own[SIMULATOR]["files"] | record[SIMULATOR]["files"]
        for method in store.methods:
            part, known = own["methods"][method], record["methods"].setdefault(method, own["methods"][method])
            known |= {
                "made_with": sorted({*known["made_with"], *part["made_with"]}),
                "files": part["files"] | known["files"],
            }
        for name, used in store.attrs["versions"].items():
            merged["versions"][name] = list(dict.fromkeys([*merged["versions"].get(name, []), *used]))
        merged["devices"] = sorted({*merged["devices"], *store.attrs["devices"]})
        for name in {"calibration", "nulls"}.intersection(store.attrs):
            merged[name] = store.attrs[name] | merged.get(name, {})
        history += [entry for entry in store.attrs.get("history", []) if entry not in history]
    names = ", ".join(store.path.name for store in stores if store.path.resolve() != out.resolve())
    history += [event("merged", names, ""), *(event("vouched for", part, why) for part, why in vouched.items() if why)]
    return merged | {"history": history}


def _copy(store: Store, numbers: dict[int, int], writer: StoreWriter) -> None:
    """Fill what is missing, and replace a fit that raised by one that did not."""
    held = writer.reader()
    for method in store.methods:
        column, waiting = store.labels["methods"].index(method), list[Results]()
        planned, before = (
            store.array("planned")[:, column],
            held.array("planned")[:, held.labels["methods"].index(method)],
        )
        writer.plan({number: max(planned[cell], before[number]) for cell, number in numbers.items()}, [method])
        entries = [one.attrs["fingerprints"]["methods"][method].get("entries") for one in (store, held)]
        for cell in sorted(numbers):
            for block in _blocks(store.labels["replicates"]):
                new, old = store.outcomes(cell, method)[block], held.outcomes(numbers[cell], method)[block]
                wanted = (new > 0) & ((old == Outcome.MISSING) | ((old == Outcome.ERROR) & (new != Outcome.ERROR)))
                if wanted.any():
                    results = store.results(cell, method, block)._replace(cell=numbers[cell])
                    if entries[0] != entries[1]:  # its checksums are of other things
                        results = results._replace(checksums=np.where(results.checksums == VOUCHED, VOUCHED, np.nan))
                    waiting += [results.part(run) for run in runs_of(wanted)]
                if sum(len(part.outcome) for part in waiting) >= _FITS_AT_ONCE:
                    writer.commit(waiting)
                    waiting = []
        writer.commit(waiting)


def _blocks(replicates: int) -> Iterator[range]:
    return (range(start, min(start + _FITS_AT_ONCE, replicates)) for start in range(0, replicates, _FITS_AT_ONCE))
