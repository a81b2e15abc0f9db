from argparse import ArgumentParser, Namespace

from .options import add_aim, add_output_of_plan, add_repeatable, choice_from, finish, measures_from, pairs_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("design", help="as for `study run`. Factors with several levels are scenarios")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for `study run`")
    add_repeatable(parser, "--effort", "FACTOR=LEVELS", "a factor to choose, from 10:200, 10:200:2 or 10,20,50")
    parser.add_argument("--cost", help='arithmetic in the efforts, such as "500 * sites + 20 * sites * visits"')
    parser.add_argument("--method", help="whose results to plan for, where there are several")
    parser.add_argument("--quantity", help="the same")
    targets = {"power": "such as 0.8", "rmse": "at most", "bias": "in either direction", "interval-width": "at most"}
    aim = add_aim(parser, targets, "any measure of `study table`, for --at-least, --at-most or a budget alone")
    aim.add_argument("--at-least", type=float, metavar="X", help="the target for --measure")
    aim.add_argument("--at-most", type=float, metavar="X", help="the same")
    add_repeatable(aim, "--define", "FILE.py:FUNCTION", "a measure of your own")
    aim.add_argument("--alpha", type=float, help="of the test (default: 1 minus the intervals' level)")
    add_repeatable(aim, "--under-null", "FACTOR=LEVEL", "what makes the null true, where that cannot be found")
    add_output_of_plan(parser)


def main(arguments: Namespace) -> int:
    from ..planning.request import plan

    options = {name: value for name, value in vars(arguments).items() if value is not None}
    options["effort"] = pairs_from(options["effort"], "--effort FACTOR=LEVELS")
    options["under_null"], options["measures"] = (
        choice_from(options["under_null"]),
        measures_from(options.pop("define")),
    )
    return finish(plan(options.pop("design"), *options.pop("overrides"), **options).verdict, arguments.out)
