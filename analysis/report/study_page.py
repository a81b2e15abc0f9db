"""`study.report`: a whole study on one page."""

import json
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from study.errors import InputError, require_known
from study.io.arguments import FilePath
from study.io.numbers import level_text, significant
from study.io.output import own_output, replacing
from study.io.wording import plural
from study.store.records import FIT_COUNTS, WARNED

from ..figures.catalogue import (
    MOST_QUANTITIES,
    Guard,
    draw,
    figure_name,
    figures_are_current,
    own_figures,
    write_figure,
)
from ..figures.quantity import QuantityRows
from ..figures.style import FORMATS
from ..measures.source import Source
from ..measures.summary import SourceLike, compared, measured, obstacle_to_comparing, open_source, remarks, with_factors
from .display import abridged
from .page import Page

_MOST_LISTED, _MOST_ROWS_UNFOLDED = 24, 12
_KINDS = ("precision", "coverage", "power", "type_i_error", "lollipop", "zip", "nested_loop")
_GUIDE = (
    "Bias is the mean estimate minus the truth, and precision is 1 / the estimates' SD. Coverage is the share of {:g}% "
    "intervals that hold the truth. Each is known only to within its Monte Carlo error, which counts replicates. "
    "Where a method is exactly right, about one cell in twenty still lies beyond that error."
)
_CALIBRATION_GUIDE = (
    "Each replicate draws the parameters from the prior, simulates data and fits the model. If the model and the "
    "computation are right, the rank of the drawn value among the posterior draws is uniform."
)


def report(
    source: SourceLike,
    out: FilePath,
    *,
    figures: FilePath | None = None,
    formats: Sequence[str] = ("pdf",),
    x: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write one self-contained HTML page about a store or a tidy table. Other options as for `study.table`.

    figures: a folder in which to save each figure too, in each of the `formats` (pdf, svg, png).
    x: the factor to draw lines against. By default, lines or heat maps as suit the design.
    overwrite: whether to replace files that are not an earlier report's.
    """
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end its name in .html, not {Path(out).name}.")
    formats = [formats] if isinstance(formats, str) else formats
    for kind in formats:
        require_known(kind, FORMATS, "figure format")
    with own_output(out, "report", overwrite=overwrite):
        saving = _Saving(
            None if figures is None else Path(figures),
            formats,
            partial(own_output, command="figure", overwrite=overwrite),
        )
        return _page(open_source(source, **options), x, saving).write(out)


class _Saving(NamedTuple):
    folder: Path | None
    formats: Sequence[str]
    guard: Guard


def _page(opened: Source, x: str | None, saving: _Saving) -> Page:
    table = measured(opened)
    every = QuantityRows.each(opened, table)

    description = opened.attrs.get("config", {}).get("description")
    page = Page(f"Simulation study: {Path(opened.name).stem}", description or "")
    _add_headline(page, opened, table)
    _add_design(page, opened, table)
    _add_overview(page, opened, table, every)
    _add_own_figures(page, opened, saving)
    comparisons = None if obstacle_to_comparing(opened) else compared(opened, None)
    for quantity in every[:MOST_QUANTITIES]:
        page.section(quantity.name)
        for kind in ["ranks"] if opened.is_calibration else [quantity.location, *opened.own_measures, *_KINDS]:
            figure = draw(quantity, kind, table, x)
            page.figure(figure)
            if figure and saving.folder:
                write_figure(figure, saving.folder / figure_name(kind, quantity), saving.formats, saving.guard)
        _add_tables(page, quantity, comparisons)
    _add_convergence(page, opened, table)
    _add_provenance(page, opened)
    return page


def _selected(source: Source, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of a store's table that belong to the chosen cells and methods."""
    rows = rows[rows["method"].isin(source.methods)]
    return rows.merge(source.cells) if source.store and len(source.cells) < len(source.store.cells) else rows


def _add_headline(page: Page, source: Source, table: pd.DataFrame) -> None:
    if source.store is None:
        unconverged, failed = (int(table[name].sum()) for name in ("n_unconverged", "n_failed"))
        total = {"estimates": int(table["n"].sum()) + failed + (0 if source.include_unconverged else unconverged)}
        missing = 0
    else:
        done, unconverged, failed, missing = map(int, _selected(source, source.progress)[list(FIT_COUNTS)].sum())
        total = {"fits": done}
    sizes = {"cell": len(source.cells), "method": len(source.methods)}
    counts = {plural(size, name): size for name, size in sizes.items()}
    page.headline({**counts, **total, "did not converge": unconverged, "failed": failed})
    if source.store and source.store.damaged:
        page.notice(f"{source.store.damage()} Running the study again mends it.")
    if missing:
        page.notice(
            f"This study is unfinished: {missing:,} of {done + missing:,} fits ({missing / (done + missing):.0%}) "
            "are missing. Running the same command again completes it."
        )


def _add_design(page: Page, source: Source, table: pd.DataFrame) -> None:
    page.section("Design")
    fixed = [f"{name} = {level_text(source.cells[name].iloc[0])}" for name in source.cells if name not in source.varied]
    facts = {
        f"Factor {name}": _listing(pd.factorize(source.cells[name], sort=True)[1].tolist()) for name in source.varied
    }
    facts |= {"Held fixed": ", ".join(fixed), "Methods": ", ".join(source.methods)}
    facts["Quantities"] = _listing(source.quantities)
    if len(table):
        least, most = table.groupby("cell")["n_replicates"].max().agg(["min", "max"])
        facts["Replicates in a cell"] = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    facts["Unconverged fits"] = "included" if source.include_unconverged else "left out"
    page.facts({name: text for name, text in facts.items() if text})


def _listing(levels: Sequence[Any]) -> str:
    texts = [level_text(level) for level in levels]
    if len(texts) <= _MOST_LISTED:
        return ", ".join(texts)
    return f"{', '.join([*texts[:8], '…', *texts[-3:]])} ({len(texts):,} in all)"


def _add_overview(page: Page, source: Source, table: pd.DataFrame, every: list[QuantityRows]) -> None:
    page.section("Overview")
    page.text(_CALIBRATION_GUIDE if source.is_calibration else _GUIDE.format(100 * source.rules.asked.level))
    for remark in remarks(source, table, brackets=False):
        page.notice(remark, "info")
    if source.is_calibration and (failing := table[table["verdict"] == "fail"]).size:
        page.table(abridged(with_factors(source, failing, source.varied)), "Tests that fail")
    elif every and not source.is_calibration:
        rows = pd.DataFrame([_ranges(quantity, method) for quantity in every for method in quantity.methods])
        page.table(rows.loc[:, (rows != "").any()], "Ranges over the cells")
    if len(every) > MOST_QUANTITIES:
        page.notice(
            f"Only the first {MOST_QUANTITIES} of {len(every):,} quantities have a section. "
            "Choose others with --where quantity=NAME.",
            "info",
        )


def _ranges(quantity: QuantityRows, method: str) -> dict[str, str]:
    own = (quantity.rows["method"] == method).to_numpy()
    rows, rules = quantity.rows[own], quantity.source.rules

    def span(measure: str, where: Any = slice(None)) -> str:
        ends = (significant(value, 3) for value in rows.loc[where, measure].agg(["min", "max"]))
        return "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(dict.fromkeys(ends)).replace("-", "−")

    def beyond(measure: str) -> str:
        judged = own & ~np.isnan(quantity.margin(measure))
        return f"{(judged & ~quantity.within_error(measure)).sum():,} of {judged.sum():,}" if judged.any() else ""

    return {
        "quantity": quantity.name,
        "method": method,
        "mean": "" if quantity.has("bias") else span("mean"),
        "bias": span("bias"),
        "cells biased beyond error": beyond("bias"),
        "RMSE": span("rmse"),
        "coverage": span("coverage"),
        f"cells off {100 * rules.asked.level:g}% beyond error": beyond("coverage"),
        "power": span("power", rows["type_i_error"].isna()),
        "type I error": span("type_i_error"),
        f"cells off alpha = {rules.alpha:g} beyond error": beyond("type_i_error"),
        "unconverged": f"{rows['n_unconverged'].sum():,}",
        "failed": f"{rows['n_failed'].sum():,}",
    }


def _add_own_figures(page: Page, source: Source, saving: _Saving) -> None:
    folder, formats, guard = saving
    if not source.store or not (paths := own_figures(source.store.figure_folder)):
        return
    page.section("The study's figures")
    if not figures_are_current(source, source.store.figure_folder):
        page.notice("They were drawn from other results than these. Running the study again redraws them.", "info")
        return
    page.text("As drawn at the end of the latest run, from all its cells and fits.")
    for path in paths:
        page.figure(path)
        for original in (path.with_suffix(f".{kind}") for kind in formats):
            if folder and original.is_file() and not original.is_symlink():
                with guard(folder / original.name), replacing(folder / original.name) as scratch:
                    shutil.copyfile(original, scratch)


def _add_tables(page: Page, quantity: QuantityRows, comparisons: pd.DataFrame | None) -> None:
    tables = {"Tests of uniformity" if quantity.source.is_calibration else "Measures (Monte Carlo SE)": quantity.rows}
    if comparisons is not None:
        own = comparisons[comparisons["quantity"] == quantity.name]
        tables["Each method minus the reference, paired by data set (Monte Carlo SE)"] = own
    for caption, rows in tables.items():
        if len(rows):
            shown = abridged(
                with_factors(quantity.source, rows, quantity.source.varied), own=quantity.source.own_measures
            ).drop(columns="quantity")
            page.table(shown, caption, folded=len(rows) > _MOST_ROWS_UNFOLDED)


def _add_convergence(page: Page, source: Source, table: pd.DataFrame) -> None:
    page.section("Convergence and failures")
    progress = _selected(source, source.progress)
    if source.store:
        page.table(progress.groupby("method", as_index=False)[list(FIT_COUNTS)].sum(), "Fits by method")
    troubles = table["n_unconverged"] + table["n_failed"]
    if not troubles.any():
        page.text("No estimate failed, and none is marked as unconverged.")
    else:
        _add_troubles(page, source, table, troubles)
    if source.store and len(failures := _selected(source, source.store.failures())):
        messages = failures.groupby(["method", "message"])["fits"].sum().sort_values(ascending=False).reset_index()
        is_warning = messages["message"].str.startswith(WARNED)
        for caption, chosen in (("Why fits failed or did not converge", ~is_warning), ("Warnings", is_warning)):
            if chosen.any():
                page.table(messages[chosen], caption, most=20)


def _add_troubles(page: Page, source: Source, table: pd.DataFrame, troubles: pd.Series) -> None:
    page.text(
        "A failed fit has no estimate, so it is missing from every measure. Hard data sets fail most, and a method "
        "that often fails can look better than it is."
    )
    worst_first = troubles[troubles > 0].sort_values(ascending=False, kind="stable").index
    counts = table.loc[worst_first, ["cell", "method", "quantity", "n", "n_unconverged", "n_failed"]]
    shown = with_factors(source, counts, source.varied)
    page.table(shown, "Where they are, worst first", folded=len(shown) > _MOST_ROWS_UNFOLDED)


def _add_provenance(page: Page, source: Source) -> None:
    page.section("Provenance")
    config = source.attrs.get("config", {})
    facts = {
        "Source": source.name,
        "Report": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by ethostudy {version('ethostudy')}",
    }
    if "seed" in config:
        facts["Seed"] = config["seed"]
    rest = {}
    for name, value in source.attrs.items():
        if name in ("format_version", "versions", "devices"):
            facts[name.replace("_", " ").capitalize()] = _plain(value)
        elif name not in ("config", "factors", "paired", "columns", "history", "notes"):
            rest[name] = value
    page.facts(facts)
    if history := source.attrs.get("history"):
        if vouched := sorted({entry["name"] for entry in history if entry["action"] == "vouched for"}):
            page.notice(f"Fits from before a change to {', '.join(vouched)} were kept on the author's word.", "info")
        page.table(pd.DataFrame(history), "What was redone, vouched for, checked, dropped or merged")
    for caption, record in (("The resolved config", config), ("Fingerprints of the code, and settings", rest)):
        if record:
            page.code(json.dumps(record, indent=2, ensure_ascii=False), caption)


def _plain(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_plain(inner)}" for name, inner in value.items())
    return "; ".join(map(_plain, value)) if isinstance(value, list) else str(value)
