import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError
from .options import add_overwrite

_INPUTS = {
    "mean": "the mean count",
    "sd": "the SD of the counts",
    "exposure": "if the mean and SD are of a rate: an observation's length, in the rate's unit of time",
    "refractory": "the commonest interval between events, as a share of the mean one (default 0)",
    "r2": "an R² to correct",
    "repeatability": "a repeatability or heritability to correct",
    "correlation": "a correlation with the count to correct",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a CSV or xlsx table, with columns named as the options"
    )
    for name, meaning in _INPUTS.items():
        parser.add_argument(f"--{name}", type=float, help=meaning)
    parser.add_argument("--out", metavar="FILE.csv", help="write the table, with the results as further columns")
    add_overwrite(parser)


def main(arguments: Namespace) -> None:
    from ..counts.fit.published import fit_summaries
    from ..io.output import own_output, write_csv

    if arguments.file and arguments.out and Path(arguments.file).resolve() == Path(arguments.out).resolve():
        raise InputError(f"--out would overwrite {arguments.file}. Choose another name.")
    table = fit_summaries(arguments.file, **{name: getattr(arguments, name) for name in _INPUTS})
    if "reading" in table.attrs:
        print(table.attrs["reading"], file=sys.stderr)
    if arguments.out:
        with own_output(arguments.out, "summaries", overwrite=arguments.overwrite):
            write_csv(table, arguments.out)
        print(f"Wrote {len(table):,} rows to {arguments.out}")
    else:
        print(table.to_string(index=False, float_format="{:.4g}".format, na_rep=""))
