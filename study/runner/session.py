"""`study run` from end to end: design, campaign, figures and a closing summary."""

import time
from datetime import timedelta

import pandas as pd
from rich.console import Console

from ..analysis.measures import summary
from ..analysis.measures.source import Source
from ..design.cells import as_list
from ..design.resolving import Design
from ..errors import StudyError
from ..store.troubles import common_failures
from .campaign import Campaign
from .consent import Consent
from .goals import Goals, UntilPrecise


def rehearse(design: Design, console: Console, consent: Consent) -> pd.DataFrame:
    _goals(design)  # refuses an unknown measure
    campaign = Campaign(design, console, consent)
    costs = campaign.forecast()
    at_most = "at most " if design.until else ""
    console.print(
        f"{len(design.cells):,} cells x {len(design.methods)} methods x {at_most}{design.replicates:,} replicates"
    )
    console.print(costs.to_string(index=False, float_format="{:.3g}".format))
    console.print(
        f"To do: {at_most}{costs['fits'].sum():,} fits, about {costs['core_hours'].sum():.2g} core-hours of this "
        f"machine's CPU (compilation apart) and {costs['megabytes'].sum():,.1f} MB in {design.out}.\n"
        f"They would run on {campaign.site.describe()}. Nothing was written."
    )
    return costs


def carry_out(design: Design, console: Console, consent: Consent) -> None:
    began = time.monotonic()
    goals, campaign = _goals(design), Campaign(design, console, consent)
    store = campaign.run(goals)
    source = Source.of_store(store)
    elapsed = timedelta(seconds=round(time.monotonic() - began))
    console.print(
        f"Finished {campaign.fits_done:,} fits in {elapsed}." if campaign.fits_done else "Nothing was missing."
    )
    totals = source.progress.groupby("method")[["done", "unconverged", "failed"]].sum()
    console.print(totals.reset_index().to_string(index=False))
    if troubles := common_failures(store):
        console.print(troubles)
    if missing := source.progress["missing"].sum():
        console.print(f"The store lacks {missing:,} fits that other runs asked for: `study status` shows where.")
    if design.is_calibration:
        console.print("\n".join(summary.remarks(source, summary.measured(source))))
    if goals.summary():
        console.print(goals.summary())
    console.print(f"Results: {design.out}")
    if formats := as_list(design.config["figures"]):
        from ..analysis.figures.catalogue import save_figures  # matplotlib is slow to import

        save_figures(source, own=design.study.figures, formats=formats, overwrite=consent.overwrite)
        console.print(f"Figures: {store.figure_folder}")
    for method in design.methods:
        done, unconverged, failed = totals.loc[method]
        if unconverged + failed > done / 2:
            raise StudyError(
                f"Most fits of method {method} went wrong: of {done:,}, {failed:,} failed and {unconverged:,} did not "
                "converge. All are stored, and `study replay` shows one in full.\n"
                + common_failures(store, method=method)
            )


def _goals(design: Design) -> Goals:
    return UntilPrecise(design, design.until) if design.until else Goals(design)
