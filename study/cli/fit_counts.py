from argparse import ArgumentParser, Namespace

from .options import priors_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "For a published mean and SD, see `study fit summaries`."
    parser.add_argument("file", metavar="FILE", help="a CSV or xlsx file, with one row for each observation")
    parser.add_argument("--formula", required=True, help='as in lme4: "visits ~ age + (1|nest)"')
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder for the tables, posterior and report")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in that folder")
    parser.add_argument("--exposure", metavar="COLUMN", help="the length of each observation, in any unit")
    parser.add_argument(
        "--family",
        help="poisson_lognormal (the default), negative_binomial, refractory (under-dispersed counts), "
        "tweedie (amounts) or gamma (intervals between events)",
    )
    parser.add_argument(
        "--refractory", type=float, metavar="SHARE", help="the commonest interval between events, over the mean one"
    )
    predictor = parser.add_argument_group("the count as a predictor")
    predictor.add_argument("--outcome", metavar="FORMULA", help='"mass ~ visits + brood_size": visits is the true rate')
    predictor.add_argument(
        "--individual",
        metavar="COLUMN",
        help="whose rows are repeated counts for one outcome (default: a grouping factor within which it is constant)",
    )
    predictor.add_argument(
        "--adjust-for",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a term of --formula that is a circumstance of observation, and no part of the rate; repeatable",
    )
    parser.add_argument("--prior", action="append", default=[], metavar="NAME=VALUE", help="change a prior; repeatable")
    parser.add_argument("--samples", type=int, default=1000, help="draws from each of four chains (default 1000)")
    parser.add_argument("--seed", type=int, default=0)


def main(arguments: Namespace) -> int:
    from rich.console import Console

    from ..counts.fit.request import fit_counts

    options = {name: value for name, value in vars(arguments).items() if name not in ("file", "prior")}
    with Console(stderr=True).status("Fitting"):
        fit = fit_counts(arguments.file, priors=priors_from(arguments.prior), **options)
    print(fit)
    print(f"{'Converged' if fit.converged else 'Not converged'}. Open report.html in {arguments.out}")
    return 0 if fit.converged else 1
