from argparse import ArgumentParser, Namespace

from .options import add_fitting, add_repeatable, pairs_from, priors_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="CSV or xlsx files of fixes, in any mix of formats")
    parser.add_argument("--step", required=True, help="the time between estimated locations, such as 6h or 30min")
    add_fitting(parser)
    parser.add_argument("--pooling", default="joint", help="joint (the default), separate or hierarchical")
    add_repeatable(parser, "--column", "ROLE=NAME", "name a column, such as id=tag")
    parser.add_argument("--date-order", help="day-first, month-first or year-first, where the dates do not show it")
    parser.add_argument("--error", help="for fixes that state no error: gps, an Argos class, or an SD such as 30m")
    parser.add_argument("--max-gap", help="a longer gap splits a track (default: 7d, but from 5 to 28 steps)")
    parser.add_argument("--max-sweeps", type=int, help="where to give up on convergence (default: about ten minutes)")
    parser.add_argument("--no-compare", action="store_true", help="skip the report's short fit of the other pooling")


def main(arguments: Namespace) -> int:
    from ..movement.fit.request import fit_tracks

    options = vars(arguments).copy()
    options["columns"] = pairs_from(options.pop("column"), "--column ROLE=NAME")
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
