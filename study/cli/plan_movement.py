from argparse import ArgumentParser, Namespace

from .options import RANGES, add_aim, add_costs, add_repeatable, add_running, finish, numbers_from, options_of


def add_arguments(parser: ArgumentParser) -> None:
    known = parser.add_argument_group("what is known")
    known.add_argument("pilot", nargs="?", metavar="FIT", help="the folder that `study fit tracks` wrote")
    known.add_argument("--step", help="without a pilot, the model's time step, such as 6h")
    known.add_argument("--states", type=int, help="without a pilot, 2 (the default) or 3")
    add_repeatable(
        known, "--value", "NAME=NUMBER", "state a parameter, such as gamma1=0.8, in place of the pilot's or the paper's"
    )
    known.add_argument("--parameter", help="the parameter that the aim is about, such as gamma1 or alpha11")
    add_aim(
        parser,
        {
            "state-rmse": "of the behavioural states; 0.5 is no better than chance",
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
    options["values"] = numbers_from(options.pop("value"), "--value NAME=NUMBER")
    options["tags"] = numbers_from(options["tags"], "--tag TYPE=PRICE")
    return finish(plan_movement(**options).verdict, arguments.out)
