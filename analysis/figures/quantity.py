"""One quantity's measures, and some of its single estimates, as the figures need them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from study.definition import CRITICAL_Z, INTERVAL
from study.design.cells import spread
from study.io.wording import counted
from study.store.records import STATUSES

from ..measures.source import Source
from .style import COLOURS, cell_label, short

_UNBIASED = ("bias", "relative_bias", "median_bias", "model_se_error")
_MARKERS = "osD^vPX<>"
_MOST_SCENARIOS, _MOST_ESTIMATES = 6, 20_000


@dataclass(frozen=True)
class QuantityRows:
    source: Source
    name: str
    rows: pd.DataFrame

    @classmethod
    def each(cls, source: Source, table: pd.DataFrame) -> list[QuantityRows]:
        """One for each quantity that has any fit. Those that most methods estimate come first."""
        found = dict(iter(table.groupby("quantity")))
        every = [cls(source, name, found[name].reset_index(drop=True)) for name in source.quantities if name in found]
        return sorted(every, key=lambda quantity: -len(quantity.methods))

    @cached_property
    def methods(self) -> list[str]:
        present = set(self.rows["method"])
        return [method for method in self.source.methods if method in present]

    @cached_property
    def cells(self) -> list[int]:
        return self.rows["cell"].unique().tolist()

    @property
    def location(self) -> str:
        """A score, such as a track's RMSE, has no true value and so no bias: its mean is shown."""
        return "bias" if self.has("bias") else "mean"

    @property
    def went_wrong(self) -> np.ndarray:
        """The rows in which most fits failed or did not converge."""
        used, unconverged, failed = (self.rows[name].to_numpy() for name in ("n", "n_unconverged", "n_failed"))
        return unconverged + failed > used - unconverged * self.source.include_unconverged

    @property
    def tests_of_interest(self) -> list[str]:
        """A design that has the null among its cells, or a test with no estimate, is about power."""
        return ["power"] * (self.has("power") and (self.has("type_i_error") or not self.has("mean")))

    def at_null(self) -> QuantityRows:
        rows = self.rows.dropna(subset="type_i_error").reset_index(drop=True)
        return QuantityRows(replace(self.source, cells=self.source.cells.loc[rows["cell"].unique()]), self.name, rows)

    def has(self, measure: str) -> bool:
        return bool(self.rows[measure].notna().any())

    def ideal(self, measure: str) -> float | None:
        rules = self.source.rules
        shares = dict.fromkeys(("coverage", "bias_eliminated_coverage"), rules.asked.level) | {
            "type_i_error": rules.alpha
        }
        return 0.0 if measure in _UNBIASED else shares.get(measure)

    def look(self, method: str) -> tuple[str, str]:
        """A method's colour and marker, which it keeps in every figure."""
        index = self.source.methods.index(method)
        return COLOURS[index % len(COLOURS)], _MARKERS[index % len(_MARKERS)]

    def label(self, cell: int) -> str:
        """The varied factors' levels in a cell."""
        return cell_label({name: self.source.cells.at[cell, name] for name in self.source.varied})

    def margin(self, measure: str) -> np.ndarray:
        """Half the width of each row's 95% Monte Carlo interval; NaN with one replicate."""
        mcse = self.rows[f"{measure}_mcse"].to_numpy(float)
        return stdtrit(self.rows["n_replicates"].to_numpy(float) - 1, INTERVAL[1]) * mcse

    def within_error(self, measure: str) -> np.ndarray:
        """Whether each row's departure from the measure's ideal could be Monte Carlo error alone."""
        if (ideal := self.ideal(measure)) is None:
            return np.zeros(len(self.rows), bool)
        margin = self.margin(measure)
        if ideal:  # ten hits in ten have an estimated SE of zero, but are no evidence against 95%
            binomial_se = np.sqrt(ideal * (1 - ideal) / self.rows["n"].clip(lower=1).to_numpy())
            margin = np.maximum(margin, CRITICAL_Z * binomial_se)
        return np.abs(self.rows[measure].to_numpy(float) - ideal) <= margin

    def intervals_note(self) -> str:
        partly = self.rows[self.rows["n_intervals"] > 0]
        lacking = int((partly["n"] - partly["n_intervals"]).sum())
        return f"Coverage leaves out {lacking:,} estimates that have no interval. " if lacking else ""

    def fits_note(self) -> str:
        """The sentence that every figure carries."""
        used, unconverged, failed = (int(self.rows[name].sum()) for name in ("n", "n_unconverged", "n_failed"))
        note = fits_note(used, unconverged, failed, self.source.include_unconverged)
        for method, cells in self.rows[self.went_wrong].groupby("method", observed=True)["cell"]:
            note += f" Most fits of {short(method)} went wrong in {counted(len(cells), 'cell')}."
        return note


def fits_note(used: int, unconverged: int, failed: int, included: bool = True) -> str:
    total = used + failed + (0 if included else unconverged)
    fate = (" (included)" if included else " (left out)") if unconverged else ""
    return f"Of {total:,} estimates, {unconverged:,} did not converge{fate} and {failed:,} failed."


def some_scenarios(
    source: Source, plotted: list[str], quantity: str
) -> tuple[list[tuple[str, pd.DataFrame, pd.DataFrame]], str]:
    """A few settings of the factors that are not `plotted`, each with its cells and first estimates; and a note."""
    others = [name for name in source.varied if name not in plotted]
    groups = [cells for _, cells in source.cells.groupby(others)] if others else [source.cells]
    shown = []
    for cells in spread(groups, _MOST_SCENARIOS):
        most = max(_MOST_ESTIMATES * 10 // max(len(cells), 10), 100)
        parts = [source.first_rows(cell, quantity, most).assign(cell=cell) for cell in cells.index]
        sample = pd.concat([part for part in parts if len(part)] or parts).join(cells, on="cell")
        shown.append((cell_label(cells[others].to_dict("records")[0]) if others else "", cells, sample))
    if not (statuses := [sample["status"] for *_, sample in shown if len(sample)]):
        return [], ""
    ok, unconverged, failed = pd.concat(statuses).value_counts().reindex(STATUSES, fill_value=0)
    selection = f"{len(shown)} of {len(groups):,} settings are shown. " if len(shown) < len(groups) else ""
    return shown, selection + fits_note(ok + unconverged, unconverged, failed)
