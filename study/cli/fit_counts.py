from argparse import ArgumentParser, Namespace

from .options import add_fitting, add_repeatable, priors_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "For a published mean and SD, see `study fit summaries`."
    parser.add_argument("file", metavar="FILE", help="a CSV or xlsx file, with one row for each observation")
    parser.add_argument("--formula", required=True, help='as in lme4: "visits ~ age + (age|nest)"')
    add_fitting(parser)
    parser.add_argument("--exposure", metavar="COLUMN", help="the length of each observation, in any unit")
    parser.add_argument(
        "--family",
        help="poisson_lognormal (the default, with an observation-level effect), poisson, negative_binomial, "
        "tweedie (amounts), gamma (intervals), binomial, binomial_logitnormal or gaussian",
    )
    parser.add_argument("--zero-inflation", metavar="FORMULA", help='for the chance of an extra zero: "~ 1"')
    parser.add_argument("--truncated", action="store_true", help="counts are never 0; with the above, a hurdle model")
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
    add_repeatable(
        predictor,
        "--adjust-for",
        "COLUMN",
        "a term of --formula that is a circumstance of observation, and no part of the rate",
    )
    parser.add_argument("--engine", default="nuts", help="nuts (the default) for the posterior, ml or reml")
    parser.add_argument("--points", type=int, help="of quadrature, for ml; 1 is Laplace's approximation, unchecked")
    parser.add_argument("--samples", type=int, help="draws from each of four chains (default 1000)")


def main(arguments: Namespace) -> int:
    from rich.console import Console

    from ..counts.fit.request import fit_counts

    options = {name: value for name, value in vars(arguments).items() if name not in ("file", "prior")}
    with Console(stderr=True).status("Fitting"):
        fit = fit_counts(arguments.file, priors=priors_from(arguments.prior), **options)
    print(fit)
    print(f"{'Converged' if fit.converged else 'Not converged'}. Open report.html in {arguments.out}")
    return 0 if fit.converged else 1
