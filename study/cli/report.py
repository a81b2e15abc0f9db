from argparse import ArgumentParser, Namespace

from .table import add_source_arguments, source_options


def add_arguments(parser: ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--out", metavar="FILE.html", required=True, help="the page to write")
    parser.add_argument("--x", metavar="FACTOR", help="draw lines against this factor (default: as suits the design)")
    parser.add_argument("--figures", metavar="FOLDER", help="also save each figure in this folder")
    parser.add_argument("--formats", nargs="+", default=["pdf"], metavar="FORMAT", help="pdf (default), svg or png")


def main(arguments: Namespace) -> None:
    from ..analysis.report.study_page import report

    options = source_options(arguments) | {"x": arguments.x}
    report(
        arguments.source,
        arguments.out,
        figures=arguments.figures,
        formats=arguments.formats,
        overwrite=arguments.overwrite,
        **options,
    )
    print(f"Wrote {arguments.out}" + (f", and its figures in {arguments.figures}" if arguments.figures else ""))
