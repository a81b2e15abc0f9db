"""`study.plot`, and the figures that `study run` leaves in a store."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from study.design.loading import explain
from study.errors import InputError, StudyError, require_known
from study.io.output import own_output, replacing

from ..measures.performance import MEASURES
from ..measures.source import Source
from ..measures.summary import SourceLike, measured, open_source
from .curves import curves, factor_for_curves
from .heat_maps import heat_map
from .method_comparisons import lollipop, nested_loop, zip_plot
from .quantity import QuantityRows
from .style import FORMATS, save

if TYPE_CHECKING:
    from study.store.reading import Store

MOST_QUANTITIES = 12
"""How many quantities get figures unasked."""
_PLOTS = {"lollipop": lollipop, "zip": zip_plot, "nested_loop": nested_loop}
_STAMP = ".drawn-from"
_SAVED_BY_RUN = ("bias", "mean", "precision", "power", "ranks")

Guard = Callable[[Path], AbstractContextManager[Any]]
"""Around the writing of each file."""
_Maker = str | Callable[["Store"], Figure | None]


def plot(
    source: SourceLike, kind: str, quantity: str | None = None, *, x: str | Literal[False] | None = None, **options: Any
) -> Figure:
    """A matplotlib figure of one quantity (default: the first). Options as for `study.table`.

    kind: any measure, such as "bias", "power" or one of your own; "lollipop", "zip" or "nested_loop"; or "ranks"
        for a calibration study.
    x: for a measure, the factor to draw lines against, or False for a heat map. By default, as suits the design.
    """
    opened = open_source(source, **options)
    require_known(
        kind, ["ranks"] if opened.is_calibration else [*MEASURES, *opened.own_measures, *_PLOTS], "kind of plot"
    )
    if quantity is not None:
        require_known(quantity, opened.quantities, "quantity")
    table = measured(opened)
    for candidate in QuantityRows.each(opened, table):
        if quantity in (None, candidate.name) and (figure := draw(candidate, kind, table, x)):
            return figure
    raise InputError(
        f"There is nothing to draw for '{kind}'. Bias needs a true value, precision two replicates, coverage and "
        "zip plots intervals, power a test, and a nested-loop plot a factor that varies."
    )


def draw(
    quantity: QuantityRows, kind: str, table: pd.DataFrame, x: str | Literal[False] | None = None
) -> Figure | None:
    """One kind of figure, or None where the estimates do not define it."""
    if kind == "ranks":
        from .ranks import rank_ecdf  # scipy.stats is slow to import

        return rank_ecdf(quantity, int(table["p_value"].count()))
    if kind in _PLOTS:
        return _PLOTS[kind](quantity)
    if kind == "type_i_error":  # it has only the cells in which the truth is the null
        quantity = quantity.at_null()
    if quantity.rows.empty:
        return None
    factor = None if x is False else factor_for_curves(quantity, x)
    if kind == "type_i_error" and x and quantity.source.cells[factor].nunique() == 1:
        factor = factor_for_curves(quantity)
    return curves(quantity, kind, factor) if factor else heat_map(quantity, kind)


def save_figures(
    source: Source, own: Sequence[_Maker] = (), formats: Sequence[str] = ("png",), *, overwrite: bool = False
) -> list[Path]:
    """Write the figures of bias and precision, or the rank plots, and the study's `own` figures beside a store.

    Own figures are written in every format, since only a run can draw them. If one raises, the rest are still saved.
    """
    if not formats or not source.store:
        return []
    folder, table = source.store.figure_folder, measured(source)
    if not folder.exists():
        with replacing(folder / _STAMP) as scratch:
            scratch.touch()
    # All in a folder that a run made is the runs' own.
    paths, guard = (
        [],
        nullcontext if (folder / _STAMP).is_file() else partial(own_output, command="figure", overwrite=overwrite),
    )
    for quantity in QuantityRows.each(source, table)[:MOST_QUANTITIES]:
        for kind in (
            ["ranks"] if source.is_calibration else [quantity.location, "precision", *quantity.tests_of_interest]
        ):
            if figure := draw(quantity, kind, table):
                paths += write_figure(figure, folder / figure_name(kind, quantity), formats, guard)
    faults, seen = [], []
    for maker in own if len(table) and not source.is_calibration else ():
        name = _slug(maker.rpartition(":")[2] if isinstance(maker, str) else getattr(maker, "__name__", ""))
        seen.append(name)
        name = f"{name}_{seen.count(name)}" if seen.count(name) > 1 else name
        try:
            paths += _write_own(maker, source.store, folder / name, guard)[: len(formats)]
        except Exception as error:
            faults.append(f"The figure '{name}' could not be drawn: {explain(error)}")
    with replacing(folder / _STAMP) as scratch:
        scratch.write_text(_stamp(source))
    if faults:
        raise StudyError("\n".join([*faults, "The estimates and the other figures are saved."]))
    return paths


def figures_are_current(source: Source, folder: Path) -> bool:
    """Whether the figure folder was drawn from these results, and not an earlier store's or a smaller run's."""
    stamp = folder / _STAMP
    return stamp.is_file() and stamp.read_bytes() == _stamp(source).encode()


def _stamp(source: Source) -> str:
    state = json.dumps(source.attrs.get("fingerprints"), sort_keys=True) + source.progress.to_csv()
    return hashlib.sha256(state.encode()).hexdigest()


def own_figures(folder: Path) -> list[Path]:
    """The PNG files in a store's figure folder, other than the heat maps and rank plots."""
    found = sorted(folder.glob("[!.]*.png"))
    return [path for path in found if path.name.partition("-")[0] not in _SAVED_BY_RUN and not path.is_symlink()]


def figure_name(kind: str, quantity: QuantityRows) -> str:
    """A file name that is safe, and differs between quantities even where letter case is ignored."""
    quantities = quantity.source.quantities
    name = _slug(quantity.name)
    shared = sum(_slug(other).lower() == name.lower() for other in quantities) > 1
    return f"{kind}-{name}-{quantities.index(quantity.name) + 1}" if shared else f"{kind}-{name}"


def write_figure(figure: Figure, stem: Path, formats: Iterable[str], guard: Guard) -> list[Path]:
    paths = []
    for kind in formats:
        require_known(kind, FORMATS, "figure format")
        paths.append(stem.with_name(f"{stem.name}.{kind}"))
        with guard(paths[-1]), replacing(paths[-1]) as scratch:
            save(figure, scratch, kind)
    return paths


def _slug(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")[:60] or "figure"


def _write_own(maker: _Maker, store: Store, stem: Path, guard: Guard) -> list[Path]:
    figure = (resolve_name(maker) if isinstance(maker, str) else maker)(store)
    if figure is None:
        for kind in (
            FORMATS if guard is nullcontext else ()
        ):  # the figure of an earlier, smaller design must not reach the report
            stem.with_name(f"{stem.name}.{kind}").unlink(missing_ok=True)
        return []
    if not isinstance(figure, Figure):
        raise TypeError(f"it must return a matplotlib Figure or None, not {type(figure).__name__}")
    return write_figure(figure, stem, FORMATS, guard)
