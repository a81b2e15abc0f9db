"""Heat maps of any measure over the design (Pick et al., Figure 6C and D)."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, TwoSlopeNorm
from matplotlib.figure import Figure

from study.io.numbers import significant

from ..measures.names import measure_name
from .facets import METHOD, Tiles, faceted
from .quantity import QuantityRows
from .style import short, styled

# Covering too often is the lesser fault, so its blue stays pale.
_COVERAGE_COLOURS = ListedColormap(colormaps["RdBu"](np.interp(np.linspace(0, 1, 255), [0, 0.5, 1], [0, 0.5, 0.75])))


@styled()
def heat_map(quantity: QuantityRows, measure: str) -> Figure | None:
    """A measure with an ideal value diverges about it, and is grey where it departs by Monte Carlo error alone."""
    rows = quantity.rows
    values = rows[measure].to_numpy(float)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    ideal, muted = quantity.ideal(measure), quantity.within_error(measure)
    flagged = (rows["n_unconverged"] + rows["n_failed"]).to_numpy() > 0
    keys, has_holes = _keys(quantity)
    padding = (0, len(keys) - len(rows))
    padded = np.pad(values, padding, constant_values=np.nan)
    texts = [_text(value, np.abs(finite).max(), measure) for value in padded]
    tiles = Tiles(
        keys, padded, texts, np.pad(muted, padding), np.pad(flagged, padding), np.pad(quantity.went_wrong, padding)
    )
    usual_mcse = rows[f"{measure}_mcse"].astype(float).dropna().median()
    note = ""
    if muted.any():
        note += f"Grey: within Monte Carlo error of {ideal:g}; chance alone colours 1 in 20. "
    if ideal is None and usual_mcse > 0:
        note += f"Differences under about {significant(2 * np.sqrt(2) * usual_mcse, 2)} may be Monte Carlo error. "
    if (rows["n_replicates"] == 1).any():
        note += "With one replicate, Monte Carlo error is unknown. "
    if has_holes or np.isnan(values).any():
        note += "Hatched: no value. "
    if flagged.any():
        note += "Corner mark: some fits failed or did not converge. "
    if quantity.went_wrong.any():
        note += "Crossed out: most did. "
    if measure == "power" and quantity.has("type_i_error"):
        note += "Where the truth is the null, this is the type I error. "
    if "coverage" in measure:
        note += quantity.intervals_note()
    title = f"{measure_name(measure)} of {short(quantity.name)}"
    label = "1 / empirical SE" if measure == "precision" else measure_name(measure)
    scale = (
        ScalarMappable(Normalize(0, 1), "viridis")
        if measure == "power"
        else _scale(finite, ideal, quantity.margin(measure))
    )
    return faceted(tiles, scale, title=title, scale_label=label, note=note + quantity.fits_note())


def _keys(quantity: QuantityRows) -> tuple[pd.DataFrame, bool]:
    """The rows' factors and methods, then those of the cells not yet run; and whether the grid has holes."""
    source, rows = quantity.source, quantity.rows
    not_run = source.cells.index.difference(pd.Index(quantity.cells))
    keys = source.cells.loc[[*rows["cell"], *not_run], source.varied].reset_index(drop=True)
    keys[METHOD] = pd.Categorical([*rows["method"], *[quantity.methods[0]] * len(not_run)], quantity.methods)
    return keys, len(rows) < keys.nunique().astype(float).prod()


def _scale(values: np.ndarray, ideal: float | None, margins: np.ndarray) -> ScalarMappable:
    low, high = values.min(), values.max()
    if ideal is not None:
        if ideal >= 0.5:
            return ScalarMappable(TwoSlopeNorm(ideal, min(low, ideal - 0.15), 1), _COVERAGE_COLOURS)
        if ideal:
            return ScalarMappable(TwoSlopeNorm(ideal, 0, max(high, 3 * ideal)), _COVERAGE_COLOURS.reversed())
        # The scale is never so fine that a departure just past Monte Carlo error looks large.
        usual_margin = np.median(margins[np.isfinite(margins)]) if np.isfinite(margins).any() else 0
        reach = max(-low, high, 3 * usual_margin) or 1
        return ScalarMappable(Normalize(-reach, reach), "RdBu_r")
    if low > 0 and high > 30 * low:
        return ScalarMappable(LogNorm(low, high), "viridis")
    # From zero, so that small differences look small.
    return ScalarMappable(Normalize(min(low, 0), max(high, 0) if low or high else 1), "viridis")


def _text(value: float, largest: float, measure: str) -> str:
    if not np.isfinite(value):
        return "" if np.isnan(value) else "∞"
    places = 2 - int(np.floor(np.log10(largest or 1)))
    if measure == "precision" or not -3 <= places <= 5:
        return f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}"
    return f"{value:z.{max(places, 0)}f}".replace("-", "−")
