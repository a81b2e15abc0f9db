from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")


def main(arguments: Namespace) -> int:
    from ..api import export_csv

    if arguments.out.suffix.lower() not in (".csv", ""):
        raise InputError(f"The export is a CSV file: name it {arguments.out.with_suffix('.csv')}.")
    export_csv(arguments.store, arguments.out)
    return 0
