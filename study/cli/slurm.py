from argparse import ArgumentParser, Namespace

from ..design.scaffold import copy_slurm_files


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="slurm", help="default: slurm")


def main(arguments: Namespace) -> None:
    print(*copy_slurm_files(arguments.folder), sep="\n")
