"""What is analysed: a store or a tidy table, seen the same way."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from study.errors import InputError, require_known
from study.io.numbers import level_text
from study.store.records import FIT_COUNTS

from .blocks import NUMBERS, CellSet, cell_sets
from .own import OwnMeasures
from .rules import Rules

if TYPE_CHECKING:
    from study.store.reading import Store  # Zarr is slow to import, and a table does not need it


@dataclass(frozen=True)
class Source:
    """Estimates by cell. `cells` has a column for each factor; `frames(cell)` yields that cell's tidy rows."""

    name: str
    cells: pd.DataFrame
    methods: Sequence[str]
    quantities: Sequence[str]
    frames: Callable[[int], Iterable[pd.DataFrame]]
    rules: Rules = field(default_factory=Rules)
    own_measures: OwnMeasures = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    store: Store | None = None

    @classmethod
    def of_store(cls, store: Store) -> Self:
        methods, quantities = list(store.methods), list(store.quantities)
        return cls(
            store.path.name,
            store.cells,
            methods,
            quantities,
            store.frames,
            Rules.of_store(store.attrs),
            attrs=store.attrs,
            store=store,
        )

    @cached_property
    def varied(self) -> list[str]:
        return [name for name in self.cells if self.cells[name].nunique(dropna=False) > 1]

    @cached_property
    def progress(self) -> pd.DataFrame:
        """The whole store's `progress`, read once. It is empty for a tidy table."""
        return self.store.progress() if self.store else pd.DataFrame(columns=["method", *FIT_COUNTS])

    @property
    def include_unconverged(self) -> bool:
        return self.rules.include_unconverged

    @property
    def is_calibration(self) -> bool:
        return self.attrs.get("config", {}).get("mode") == "calibration"

    def cell_sets(self) -> Iterator[CellSet]:
        cells = ((cell, partial(self.frames, cell)) for cell in self.cells.index)
        return cell_sets(cells, self.methods, self.quantities, self.rules)

    def first_rows(self, cell: int, quantity: str, most: int) -> pd.DataFrame:
        """A quantity's rows from the cell's first replicates: at most `most` for each method."""
        parts, count = [], 0
        for frame in self.frames(cell):
            parts.append(frame[(frame["quantity"] == quantity) & frame["method"].isin(self.methods)])
            count += len(parts[-1])
            if count >= most * len(self.methods):
                break
        if not parts:
            return pd.DataFrame(columns=["method", "status", *NUMBERS])
        rows = pd.concat(parts).groupby("method", observed=True).head(most)
        margin = (self.rules.asked.critical_z * rows["sd"]).where(rows["lower"].isna() & rows["upper"].isna())
        return rows.assign(
            lower=rows["lower"].fillna(rows["estimate"] - margin), upper=rows["upper"].fillna(rows["estimate"] + margin)
        )

    def select(self, where: Mapping[str, Any]) -> Self:
        """Only the given level, or list of levels, of each named factor, of `method` and of `quantity`."""
        cells, names = self.cells, {"method": self.methods, "quantity": self.quantities}
        for name, wanted in where.items():
            require_known(name, [*self.cells, *names], "factor")
            levels = names[name] if name in names else self.cells[name].unique().tolist()
            asked = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
            chosen = list(dict.fromkeys(_level(value, levels, name) for value in asked))
            if name in names:
                names[name] = chosen
            else:
                cells = cells[cells[name].isin(chosen)]
        if not len(cells):
            raise InputError("No cell of the design has that combination of levels.")
        return replace(self, cells=cells, methods=names["method"], quantities=names["quantity"])


def _level(value: Any, levels: Sequence[Any], name: str) -> Any:
    by_text = {level_text(level): level for level in levels}
    text = level_text(value)
    if text not in by_text and all(isinstance(level, Real) for level in levels):
        text = level_text(float(pd.to_numeric(text, errors="coerce"))).replace("nan", text)
    require_known(text, by_text, name if name in ("method", "quantity") else f"level of {name}")
    return by_text[text]
