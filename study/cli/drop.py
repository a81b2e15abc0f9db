from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import choice_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", type=Path)
    parser.add_argument("choice", nargs="*", metavar="name=value", help="method=NAME, FACTOR=LEVEL, or both")


def main(arguments: Namespace) -> None:
    from ..store.dropping import drop_chosen

    print(f"Removed {drop_chosen(arguments.store, choice_from(arguments.choice)):,} fits from {arguments.store}.")
