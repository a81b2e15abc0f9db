import shlex
from argparse import ArgumentParser, Namespace

from ..design.scaffold import new


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name")


def main(arguments: Namespace) -> None:
    design = new(arguments.name)
    print(f"Wrote {design.with_suffix('.py')} and {design}. Next:\n  study run {shlex.quote(str(design))}")
