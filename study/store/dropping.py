"""`study drop`: remove a method's results, a level's, or those where both meet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, require_known
from ..io.arguments import FilePath
from ..io.levels import describe
from .attributes import read_attributes
from .choosing import cells_with
from .writing import StoreWriter, event


def drop(store: FilePath, /, **choice: Any) -> int:
    """Remove the fits of a `method`, or at a level of a factor, or where all that is named meets. Returns how many.

    Each may be a list, as in `drop("pilot.zarr", method=["lm", "mem"])`.
    """
    return drop_chosen(Path(store), choice)


def drop_chosen(path: Path, choice: Mapping[str, Any]) -> int:
    if not choice:
        raise InputError("Say what to remove: method=NAME, FACTOR=LEVEL, or both.")
    read_attributes(path)
    with StoreWriter(path) as writer:
        store, levels = writer.found, {name: level for name, level in choice.items() if name != "method"}
        assert store
        # What was dropped before may be named again, since a kill may have cut its removal short.
        methods = np.atleast_1d(choice.get("method", store.labels["methods"])).tolist()
        for method in methods:
            require_known(method, store.labels["methods"], "method")
        cells = cells_with(store, levels, range(len(store.levels)))
        shown = [cell for cell in cells if cell in store.cells.index]
        count = sum(np.count_nonzero(store.outcomes(c, m)) for c in shown for m in methods if m in store.methods)
        if set(methods) >= set(store.methods) and len(shown) == len(store.cells):
            raise InputError(f"That is everything in {path}. To be rid of it, delete the folder.")
        history = [
            *store.attrs.get("history", []),
            *[event("dropped", describe(choice), f"{count:,} fits")] * bool(count),
        ]
        record = store.attrs["fingerprints"]
        if not levels:
            record = record | {
                "methods": {name: part for name, part in record["methods"].items() if name not in methods}
            }
            writer.drop(methods=methods, fingerprints=record, history=history)
        elif "method" not in choice:
            writer.drop(cells=cells, history=history)
        else:
            writer.record(history=history)
        writer.erase(cells, methods)
    return int(count)
