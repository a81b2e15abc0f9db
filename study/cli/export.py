from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError
from .options import add_overwrite

_HEADER = rb"\A[^\n]*replicate,method,quantity,unit,truth,estimate,sd,lower,upper,rhat,ess,status(,p_value)?\n"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    add_overwrite(parser)


def main(arguments: Namespace) -> None:
    from ..io.output import claim, write_csv
    from ..store.reading import Store

    if arguments.out.suffix.lower() not in (".csv", ""):
        raise InputError(f"The export is a CSV file: name it {arguments.out.with_suffix('.csv')}.")
    claim(arguments.out, _HEADER, overwrite=arguments.overwrite)
    write_csv(Store.open(arguments.store).labelled_frames(), arguments.out)
