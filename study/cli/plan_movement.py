from argparse import ArgumentParser, Namespace

from ..errors import InputError
from .options import pairs_from
from .plan_options import RANGES, add_aim, add_costs, add_running, finish, options_of


def add_arguments(parser: ArgumentParser) -> None:
    known = parser.add_argument_group("what is known")
    known.add_argument("pilot", nargs="?", metavar="FIT", help="the folder that `study fit tracks` wrote")
    known.add_argument("--step", help="without a pilot, the model's time step, such as 6h")
    known.add_argument(
        "--value",
        action="append",
        default=[],
        dest="values",
        metavar="NAME=NUMBER",
        help="state a parameter, such as gamma1=0.8, in place of the pilot's or the paper's; repeatable",
    )
    known.add_argument("--parameter", help="the parameter that the aim is about, such as gamma1 or alpha11")
    add_aim(
        parser,
        {
            "state-rmse": "of the behavioural states; 0.5 is a guess",
            "rmse": "of the --parameter",
            "bias": "of the same, in either direction",
            "interval-width": "of its 95%% interval",
        },
    )
    ranges = parser.add_argument_group(RANGES)
    ranges.add_argument("--animals", help="default 2:20")
    ranges.add_argument("--days", help="the length of a track (default: 40 to 240 steps)")
    ranges.add_argument("--fixes-per-day", help="default: 0.5, 1, 2 and 4 fixes a step")
    costs = add_costs(parser, {"animal": "of each, besides its tag", "day": "of each animal's track", "fix": "of each"})
    costs.add_argument(
        "--tag",
        action="append",
        default=[],
        dest="tags",
        metavar="TYPE=PRICE",
        help="a type to consider, argos or gps, and the price of one; repeatable (default: argos=0)",
    )
    add_running(parser)


def main(arguments: Namespace) -> int:
    from ..movement.plan.request import plan_movement

    options = options_of(arguments)
    for name, form in (("values", "--value NAME=NUMBER"), ("tags", "--tag TYPE=PRICE")):
        pairs = pairs_from(options[name], form)
        try:
            options[name] = {key: float(text) for key, text in pairs.items()}
        except ValueError:
            raise InputError(f"Write {form}, not {' '.join(options[name])}.") from None
    return finish(plan_movement(**options).verdict, arguments.out)
