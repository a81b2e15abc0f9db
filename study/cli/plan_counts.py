from argparse import ArgumentParser, Namespace

from .options import RANGES, add_aim, add_costs, add_repeatable, add_running, finish, numbers_from, options_of

_STRUCTURE = {
    "each": "its levels for each individual",
    "sharing": "individuals for each of its levels",
    "levels": "its levels in all",
}


def add_arguments(parser: ArgumentParser) -> None:
    pilot = parser.add_argument_group("a pilot: a finished fit, or data as for `study fit counts`")
    pilot.add_argument("pilot", nargs="?", metavar="PILOT", help="a fit's folder, or a CSV or xlsx file")
    pilot.add_argument("--formula", help='as in lme4: "visits ~ age + (1|nest)"')
    pilot.add_argument("--exposure", metavar="COLUMN", help="the length of each observation")
    pilot.add_argument(
        "--exposure-unit", metavar="TIME", help="one unit of that column, such as 1min; without it, one observation"
    )
    pilot.add_argument("--family", help="by default, poisson_lognormal")
    pilot.add_argument("--zero-inflation", metavar="FORMULA", help='for the chance of an extra zero: "~ 1"')
    pilot.add_argument("--truncated", action="store_true", help="counts are never 0")
    pilot.add_argument("--outcome", metavar="FORMULA", help='"mass ~ visits" makes the count a predictor')
    pilot.add_argument("--individual", metavar="COLUMN", help="which grouping factor is the individual")
    pilot.add_argument("--adjust-for", action="append", metavar="COLUMN", help="a term that is no part of the rate")
    structure = parser.add_argument_group("changes to how the pilot's other groups go with its individuals")
    for name, meaning in _STRUCTURE.items():
        add_repeatable(structure, f"--{name}", "GROUP=NUMBER", meaning)
    stated = parser.add_argument_group("stated values, each of which takes the place of the pilot's")
    stated.add_argument("--rate", type=float, help="the mean number of events in an hour")
    stated.add_argument("--cv", type=float, help="the expected CV: of the true rates among observations")
    stated.add_argument("--r2", type=float, help="of the log rate on a covariate, or of an outcome on the rate")
    stated.add_argument("--repeatability", type=float, help="of the true rate")
    stated.add_argument("--term", help="the coefficient to plan for, such as age or 'sex[M]'")
    stated.add_argument("--effect", type=float, help="that coefficient's value")
    stated.add_argument("--question", help="repeatability, response or predictor (default: as the inputs suggest)")
    stated.add_argument("--covariate", help="one normal covariate, of each individual or of each observation")
    add_aim(
        parser,
        {
            "rmse": "of the R², repeatability or --term",
            "bias": "of the same, in either direction",
            "interval-width": "of its 95%% interval",
            "power": "to detect the effect at the 5%% level, such as 0.8",
        },
    )
    ranges = parser.add_argument_group(RANGES)
    ranges.add_argument("--individuals", help="default 10:500")
    ranges.add_argument("--repeats", help="observations of each individual (default: up to 6)")
    ranges.add_argument("--length", help="of one observation, such as 15min:4h (default: about 1 to 60 events)")
    add_costs(parser, {"individual": "of each", "observation": "of each, whatever its length", "hour": "of watching"})
    parser.add_argument("--engine", help="fit simulated data by ml (the default) or, far more slowly, laplace")
    add_running(parser)


def main(arguments: Namespace) -> int:
    from ..counts.plan.request import plan_counts

    options = options_of(arguments)
    options |= {name: numbers_from(options[name], f"--{name} GROUP=NUMBER") for name in _STRUCTURE}
    return finish(plan_counts(**options).verdict, arguments.out)
