from argparse import ArgumentParser, Namespace

from .options import add_repeatable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("stores", nargs="+", metavar="STORE")
    parser.add_argument("--out", required=True, metavar="STORE", help="a new store, or one of the same study to add to")
    add_repeatable(parser, "--keep", "NAME", "vouch for a method, or the simulator, whose records differ")


def main(arguments: Namespace) -> None:
    from ..store.merging import merge

    progress = merge(*arguments.stores, out=arguments.out, keep=arguments.keep).progress()
    print(f"{arguments.out} holds {progress['done'].sum():,} fits; {progress['missing'].sum():,} are missing.")
