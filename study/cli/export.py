from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError
from .options import add_overwrite


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    add_overwrite(parser)


def main(arguments: Namespace) -> None:
    from ..io.output import own_output, write_csv
    from ..store.reading import Store

    if arguments.out.suffix.lower() not in (".csv", ""):
        raise InputError(f"The export is a CSV file: name it {arguments.out.with_suffix('.csv')}.")
    with own_output(arguments.out, "export", overwrite=arguments.overwrite):
        write_csv(Store.open(arguments.store).labelled_frames(), arguments.out)
