from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="FIT_FOLDER", help="two or more, all of counts or all of tracks")


def main(arguments: Namespace) -> int:
    from ..comparisons import compare_fits

    table = compare_fits(*arguments.folders)
    print(table.attrs["verdict"], "", sep="\n")
    print(table.drop(columns="formula").to_string(index=False, float_format="{:z.1f}".format), "", sep="\n")
    print(*(f"{row.fit}: {row.formula}" for row in table.itertuples()), *table.attrs["notes"], sep="\n")
    return 0
