"""Give a design's cells and a store's the same factors, when the simulator has gained or lost some."""

from dataclasses import replace
from typing import NamedTuple

from ..design.cells import default_levels, factors_of
from ..design.resolving import Design
from ..io.levels import Levels, level_key
from ..store.reading import Store


class Alignment(NamedTuple):
    extending: Design
    """With the store's random keys."""
    afresh: Design
    """With those of a new store."""
    levels: dict[int, Levels]
    """The stored cells', by number."""
    misfits: list[str]
    """Why it cannot be done, if so."""


def align(design: Design, store: Store | None) -> Alignment:
    if store is None:
        return Alignment(design, design, {}, [])
    simulate, before, unkeyed = design.study.simulate, store.labels["factors"], store.attrs["fingerprints"]["unkeyed"]
    defaults, stored = default_levels(simulate), {cell: store.levels[cell] for cell in sorted(store.cells.index)}
    names = [name for name in factors_of(simulate) if name in before or name in design.cells[0]]

    def never_mattered(name: str) -> bool:
        return name in unkeyed and all(level_key(cell[name]) == level_key(unkeyed[name]) for cell in stored.values())

    misfits = [
        f"the factor {name} {'is not set' if name in before else 'is new'}, and has no default"
        for name in names
        if name not in defaults and not (name in before and name in design.cells[0])
    ]
    misfits += [f"the factor {name} is gone" for name in before if name not in names and not never_mattered(name)]
    if misfits:
        return Alignment(design, design, {}, misfits)
    added = {name: defaults[name] for name in names if name not in before}
    cells = [{name: (defaults | cell)[name] for name in names} for cell in design.cells]
    extending, afresh = (
        design.with_cells(
            cells, replace(design.keys, unkeyed={name: left_out[name] for name in names if name in left_out})
        )
        for left_out in (unkeyed | added, defaults)
    )
    levels = {cell: {name: (added | old)[name] for name in names} for cell, old in stored.items()}
    return Alignment(extending, afresh, levels, [])
