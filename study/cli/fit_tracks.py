from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .options import add_fitting, add_repeatable, pairs_from, priors_from

if TYPE_CHECKING:
    from ..movement.tables import TrackTables

_READING = "columns", "date_order", "error", "crs", "timezone", "deployments"
_MOST_COEFFICIENTS = 12


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="CSV or xlsx files of fixes, in any mix of formats")
    parser.add_argument("--step", help="the time between estimated locations, such as 6h or 30min")
    add_fitting(parser, needs_out=False)  # a dry run writes nothing
    parser.add_argument("--dry-run", action="store_true", help="show how the files are read, and fit nothing")
    parser.add_argument("--pooling", help="hierarchical (the default for three or more animals), joint or separate")
    parser.add_argument("--states", type=int, default=2, help="2 (the default), or 3 with a state of resting")
    parser.add_argument("--switching", metavar="FORMULA", help='covariates of switching: "~ depth + solar_time"')
    parser.add_argument("--at", metavar="FILE", help="a table of ids and times, such as dives, to place and classify")
    add_repeatable(parser, "--at-column", "ROLE=NAME", "name a column of that table, such as date=start")
    add_repeatable(parser, "--column", "ROLE=NAME", "name a column, such as id=tag; hdop= for none")
    parser.add_argument("--date-order", help="day-first, month-first or year-first, where the dates do not show it")
    parser.add_argument("--error", help="for fixes that state no error: gps, an Argos class, or an SD such as 30m")
    parser.add_argument("--crs", help="the system of coordinates that are not WGS 84 degrees, such as EPSG:32632")
    parser.add_argument("--timezone", metavar="NAME", help="of times that state none: Europe/Rome, UTC+10")
    parser.add_argument("--deployments", metavar="FILE", help="a table of each animal's id, start and end")
    parser.add_argument("--max-gap", help="a longer gap splits a track (default: 7d, but from 5 to 28 steps)")
    parser.add_argument(
        "--max-sweeps", type=int, help="iterations at which to give up (default: by the size of the data)"
    )
    parser.add_argument("--no-compare", action="store_true", help="skip the brief fits that check and compare it")


def main(arguments: Namespace) -> int:
    options = vars(arguments).copy()
    options["columns"] = pairs_from(options.pop("column"), "--column ROLE=NAME")
    options["at_columns"] = pairs_from(options.pop("at_column"), "--at-column ROLE=NAME")
    options["priors"] = priors_from(options.pop("prior"))
    if options.pop("dry_run"):
        return _dry_run(options)
    if missing := [f"--{name}" for name in ("step", "out") if options[name] is None]:
        raise InputError(f"A fit needs {' and '.join(missing)}. To see only how the files are read, give --dry-run.")

    from ..movement.fit.request import fit_tracks

    options["compare"] = not options.pop("no_compare")
    fit = fit_tracks(options.pop("files"), **options)
    _summarise(fit)
    verdict = "Converged" if fit.converged else "Not converged"
    print(f"{verdict} after {fit.sweeps:,} sweeps of {fit.chains} chains. Open report.html in {arguments.out}")
    return 0 if fit.converged else 1


def _summarise(fit: TrackTables) -> None:
    """What holds for all the animals, or for the only one, and the time budget."""
    from ..movement.tables import SWITCHING

    rows = fit.parameters
    by_term, alone = rows["quantity"].str.startswith(SWITCHING), fit.states["id"].nunique() == 1
    shared = (rows["unit"] == "") & ~rows["quantity"].str.startswith("variation_")
    few = by_term.sum() <= _MOST_COEFFICIENTS
    rows = rows[(by_term & few) | (~by_term & (shared | alone))]
    if len(rows):
        terms = (" " + rows["unit"]).where(by_term, "")
        table = rows.assign(quantity=rows["quantity"] + terms).drop(columns=["unit", "status"])
        print(table.to_string(index=False, float_format="{:.3f}".format, formatters={"ess": "{:.0f}".format}))
    if not few:
        print(f"The {by_term.sum():,} coefficients of switching are in parameters.csv.")
    overall = fit.budgets[fit.budgets["id"] == ""].itertuples()
    print("Time:", ", ".join(f"{r.name} {r.estimate:.0%} ({r.lower:.0%} to {r.upper:.0%})" for r in overall))


def _dry_run(options: dict[str, Any]) -> int:
    from ..movement.fit.posing import pose
    from ..movement.fit.request import checked_model, read_inputs
    from ..movement.fit.schedule import step_and_gap

    pooling = checked_model(options["pooling"], options["states"], options["priors"])
    wanted = {name: options[name] for name in ("switching", "at", "at_columns", *_READING)}
    data, formula, moments = read_inputs(options["files"], **wanted)
    print(data, flush=True)
    notes = moments.notes if moments else []
    if options["step"] is not None:
        notes = pose(data, *step_and_gap(options["step"], options["max_gap"]), pooling, formula, moments).notes
    for note in notes:
        print(note)
    return 0
