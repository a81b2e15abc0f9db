from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")


def main(arguments: Namespace) -> int:
    from ..store.reading import Store
    from ..store.records import FIT_COUNTS
    from ..store.troubles import common_failures

    store = Store.open(arguments.store)
    progress = store.progress()
    counts = list(FIT_COUNTS)
    shown = progress[[*store.varied, "method", *counts]]
    print(shown.to_string(index=False) if len(shown) else "Nothing is planned.")
    print("\n{:,} done, of which {:,} unconverged and {:,} failed; {:,} missing.".format(*progress[counts].sum()))
    if troubles := common_failures(store, most=20):
        print(troubles)
    return 0
