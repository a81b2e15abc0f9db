"""Options that several commands read alike."""

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from typing import Any

from ..errors import InputError

RANGES = "ranges: one level, a list such as 10,20,50, or LOW:HIGH"


def pairs_from(texts: list[str], form: str) -> dict[str, str]:
    """A repeated NAME=VALUE option as a dict."""
    if wrong := [text for text in texts if "=" not in text]:
        raise InputError(f"Write {form}, not '{wrong[0]}'.")
    pairs: dict[str, str] = {}
    for name, _, value in (text.rpartition("=") if form.endswith("NUMBER") else text.partition("=") for text in texts):
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {pairs[name]} and as {value}.")
    return pairs


def choice_from(words: list[str]) -> dict[str, Any]:
    """Words such as `n=10` and `method=lm`. A name that is repeated has a list."""
    from ..design.spelling import parse_value

    chosen: dict[str, list[Any]] = {}
    for word in words:
        ((name, text),) = pairs_from([word], "NAME=VALUE").items()
        chosen.setdefault(name, []).append(parse_value(name, text))
    return {name: values[0] if len(values) == 1 else values for name, values in chosen.items()}


def measures_from(addresses: list[str]) -> dict[str, Any]:
    from ..design.loading import load_function

    return {address.rpartition(":")[2]: load_function(address) for address in addresses}


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace a file that this command did not write")


def numbers_from(texts: list[str], form: str, each: str = "") -> dict[str, float]:
    pairs = pairs_from(texts, form)
    try:
        return {name: float(value) for name, value in pairs.items()}
    except ValueError:
        raise InputError(f"Write {each}{form}, not {' '.join(texts)}.") from None


def priors_from(texts: list[str]) -> dict[str, float]:
    return numbers_from(texts, "--prior NAME=NUMBER", "each prior as ")


def add_repeatable(parser: ArgumentParser | _ArgumentGroup, flag: str, form: str, meaning: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=form, help=f"{meaning}; repeatable")


def add_fitting(parser: ArgumentParser, *, needs_out: bool = True) -> None:
    parser.add_argument(
        "--out", required=needs_out, metavar="DIR", help="a folder for the tables, posterior and report"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in that folder")
    add_repeatable(parser, "--prior", "NAME=VALUE", "change a prior")
    parser.add_argument("--seed", type=int, default=0)


def add_aim(parser: ArgumentParser, targets: dict[str, str], measure: str = "") -> _ArgumentGroup:
    aim = parser.add_argument_group("aim: one target, a budget, or both")
    for name, meaning in targets.items():
        aim.add_argument(f"--{name}", type=float, metavar="X", help=meaning)
    aim.add_argument("--budget", type=float, metavar="COST", help="the most that a design may cost")
    aim.add_argument("--measure", help=measure or f"what a budget alone is spent on: {', '.join(targets)}")
    return aim


def add_costs(parser: ArgumentParser, costs: dict[str, str]) -> _ArgumentGroup:
    group = parser.add_argument_group("costs, in any one unit")
    for name, meaning in costs.items():
        group.add_argument(f"--cost-{name}", type=float, metavar="COST", help=meaning)
    return group


def add_output_of_plan(parser: ArgumentParser) -> _ArgumentGroup:
    group = parser.add_argument_group("running")
    group.add_argument("--out", required=True, metavar="DIR", help="a folder for plan.csv, report.html and the store")
    group.add_argument("--overwrite", action="store_true", help="replace a plan there, reusing its simulations")
    group.add_argument("--thoroughness", type=float, metavar="X", help="multiplies the replicates (default 1)")
    group.add_argument("--seed", type=int)
    return group


def add_running(parser: ArgumentParser) -> None:
    add_output_of_plan(parser).add_argument(
        "cluster_settings",
        nargs="*",
        metavar="cluster=...",
        help="as for `study run`: cluster=slurm, cluster.workers=4",
    )


def options_of(arguments: Namespace) -> dict[str, Any]:
    """The options that were given, as the Python function takes them."""
    from ..design.config import compose_config

    options = {name: value for name, value in vars(arguments).items() if value is not None}
    words = options.pop("cluster_settings")
    if str(options.get("pilot")).startswith(("cluster=", "cluster.")) and "=" in options["pilot"]:
        words = [options.pop("pilot"), *words]
    for word in words:
        if not word.startswith(("cluster=", "cluster.")):
            raise InputError(f"Cannot use '{word}': a plan takes one pilot, options, and cluster settings.")
    return {**options, "cluster": compose_config(None, words)["cluster"]}


def finish(verdict: str, out: str) -> int:
    """The exit status. That a target is impossible is an answer."""
    print(f"Open report.html in {out}")
    return int(verdict in ("unconfirmed", "failing"))
