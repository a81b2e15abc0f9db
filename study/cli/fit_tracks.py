from argparse import ArgumentParser, Namespace
from typing import Any

from ..errors import InputError
from .options import add_fitting, add_repeatable, pairs_from, priors_from

_READING = "columns", "date_order", "error", "crs", "timezone", "deployments"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="CSV or xlsx files of fixes, in any mix of formats")
    parser.add_argument("--step", help="the time between estimated locations, such as 6h or 30min")
    add_fitting(parser, needs_out=False)  # a dry run writes nothing
    parser.add_argument("--dry-run", action="store_true", help="show how the files are read, and fit nothing")
    parser.add_argument("--pooling", default="joint", help="joint (the default), separate or hierarchical")
    add_repeatable(parser, "--column", "ROLE=NAME", "name a column, such as id=tag; hdop= for none")
    parser.add_argument("--date-order", help="day-first, month-first or year-first, where the dates do not show it")
    parser.add_argument("--error", help="for fixes that state no error: gps, an Argos class, or an SD such as 30m")
    parser.add_argument("--crs", help="the system of coordinates that are not WGS 84 degrees, such as EPSG:32632")
    parser.add_argument("--timezone", metavar="NAME", help="of times that state none: Europe/Rome, UTC+10")
    parser.add_argument("--deployments", metavar="FILE", help="a table of each animal's id, start and end")
    parser.add_argument("--max-gap", help="a longer gap splits a track (default: 7d, but from 5 to 28 steps)")
    parser.add_argument("--max-sweeps", type=int, help="where to give up on convergence (default: about ten minutes)")
    parser.add_argument("--no-compare", action="store_true", help="skip the report's short fit of the other pooling")


def main(arguments: Namespace) -> int:
    options = vars(arguments).copy()
    options["columns"] = pairs_from(options.pop("column"), "--column ROLE=NAME")
    if options.pop("dry_run"):
        return _dry_run(options)
    if missing := [f"--{name}" for name in ("step", "out") if options[name] is None]:
        raise InputError(f"A fit needs {' and '.join(missing)}. To see only how the files are read, give --dry-run.")

    from ..movement.fit.request import fit_tracks

    options["priors"] = priors_from(options.pop("prior"))
    options["compare"] = not options.pop("no_compare")
    fit = fit_tracks(options.pop("files"), **options)
    shared = fit.parameters[(fit.parameters["unit"] == "") | (len(fit.posterior["posterior"]["id"]) == 1)]
    if len(shared):
        table = shared.drop(columns=["unit", "status"])
        print(table.to_string(index=False, float_format="{:.3f}".format, formatters={"ess": "{:.0f}".format}))
    verdict = "Converged" if fit.converged else "Not converged"
    print(f"{verdict} after {fit.sweeps:,} sweeps of {fit.chains} chains. Open report.html in {arguments.out}")
    return 0 if fit.converged else 1


def _dry_run(options: dict[str, Any]) -> int:
    from ..movement.fit.schedule import schedule, step_and_gap
    from ..movement.reader import read_tracks

    data = read_tracks(options["files"], **{name: options[name] for name in _READING})
    print(data, flush=True)
    if options["step"] is not None:
        for note in schedule(data, *step_and_gap(options["step"], options["max_gap"])).notes:
            print(note)
    return 0
