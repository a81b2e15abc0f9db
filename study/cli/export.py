from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")


def main(arguments: Namespace) -> None:
    from ..io.output import write_csv
    from ..store.reading import Store

    if arguments.out.suffix.lower() not in (".csv", ""):
        raise InputError(f"The export is a CSV file: name it {arguments.out.with_suffix('.csv')}.")
    store = Store.open(arguments.store)
    if arguments.out.resolve().is_relative_to(store.path.resolve()):
        raise InputError(f"{arguments.out} is inside the store. Write it somewhere else.")
    write_csv(store.labelled_frames(), arguments.out)
