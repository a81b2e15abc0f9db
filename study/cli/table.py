"""`study table`, and the options that it shares with `study report`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..errors import InputError
from .options import add_overwrite, add_repeatable, measures_from, pairs_from

_COLUMNS = {
    "estimate": "the estimates",
    "sd": "the standard errors; intervals are normal where no limits are given",
    "lower": "the intervals' lower limits",
    "upper": "their upper limits",
    "p_value": "the p-values",
    "method": "the methods' names",
    "quantity": "the names of what is estimated",
    "replicate": "the data set's number",
    "unit": "the unit, where one data set gives several estimates",
    "status": "ok, unconverged or failed; or true and false for converged",
}


def add_source_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="STORE", help="a store, or a CSV or xlsx table with one row per estimate")
    add_overwrite(parser)
    parser.add_argument("--exclude-unconverged", action="store_true", help="leave out fits that did not converge")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="NAME=LEVEL",
        help="keep only this level of a factor, of method or of quantity; repeat for more",
    )
    parser.add_argument("--alpha", type=float, help="of the tests (default: 1 minus the intervals' level)")
    add_repeatable(parser, "--null", "QUANTITY=NUMBER", "the value that it is tested against (default 0)")
    add_repeatable(parser, "--define", "FILE.py:FUNCTION", "a measure of your own")
    columns = parser.add_argument_group("columns of a table, where they have other names")
    for role, meaning in _COLUMNS.items():
        columns.add_argument(f"--{role.replace('_', '-')}", metavar="COLUMN", help=meaning)
    add_repeatable(columns, "--truth", "COLUMN", "the true values; or one number, or QUANTITY=NUMBER")
    columns.add_argument("--level", type=float, help="of the table's intervals (default 0.95)")
    columns.add_argument("--factors", nargs="*", metavar="COLUMN", help="the factors (default: all other columns)")


def source_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords of `study.table`."""
    if arguments.out and Path(arguments.out).resolve() == Path(arguments.source).resolve():
        raise InputError(f"--out would overwrite the estimates in {arguments.source}. Choose another name.")
    where: dict[str, list[str]] = {}
    for condition in arguments.where:
        name, equals, level = condition.partition("=")
        if not equals:
            raise InputError(f"--where takes NAME=LEVEL, not '{condition}'.")
        where.setdefault(name, []).append(level)
    columns = {name: getattr(arguments, name) for name in (*_COLUMNS, "factors", "alpha", "level")} | {
        "truth": _one_or_each(arguments.truth, "--truth")
    }
    judging = {"nulls": _one_or_each(arguments.null, "--null"), "measures": measures_from(arguments.define)}
    return {"include_unconverged": not arguments.exclude_unconverged, "where": where, **judging, **columns}


def _one_or_each(words: list[str], flag: str) -> str | dict[str, str] | None:
    if len(words) == 1 and "=" not in words[0]:
        return words[0]
    return pairs_from(words, f"{flag} QUANTITY=NUMBER") or None


def add_arguments(parser: ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--out", metavar="FILE", help="write .csv (every measure and digit), .md or .tex")
    parser.add_argument("--measures", nargs="+", metavar="NAME", help="the measures to show, or 'all'")
    parser.add_argument("--wide", action="store_true", help="methods as columns, with readable headings")
    parser.add_argument(
        "--compare", nargs="?", const="", metavar="METHOD", help="paired differences from this method, or the first"
    )


def main(arguments: Namespace) -> None:
    from ..analysis.measures import summary
    from ..analysis.report import display
    from ..io.output import own_output

    in_full = bool(arguments.out) and display.table_format(arguments.out) == ".csv"
    source = summary.open_source(arguments.source, **source_options(arguments))
    comparing = arguments.compare is not None
    rows = summary.compared(source, arguments.compare or None) if comparing else summary.measured(source)
    table = summary.with_factors(source, rows, source.cells.columns if in_full else source.varied)
    chosen = [name for names in arguments.measures or () for name in names.split(",")]
    if chosen == ["all"]:
        chosen = display.measures_in(table)
    if not in_full:
        table = display.abridged(table, chosen, source.own_measures)
    elif chosen:
        table = display.only_measures(table, chosen)
    table, shown = (summary.widened(table), display.display_wide) if arguments.wide else (table, display.display)
    if arguments.out:
        with own_output(arguments.out, "table", overwrite=arguments.overwrite):
            display.write_table(table, arguments.out, shown)
        print(f"Wrote {len(table):,} rows to {arguments.out}")
    else:
        print(shown(table).terminal(), flush=True)
    for remark in summary.remarks(source, rows, brackets=not in_full):
        print(remark, file=sys.stderr)
    if missing := source.progress["missing"].sum():
        print(f"The study is unfinished: {missing:,} fits are missing.", file=sys.stderr)
