from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")


def main(arguments: Namespace) -> int:
    from ..store.reading import Store
    from ..store.troubles import common_failures

    store = Store.open(arguments.store)
    progress = store.progress()
    counts = ["done", "unconverged", "failed", "missing"]
    print(
        progress[[*store.varied, "method", *counts]].to_string(index=False) if len(progress) else "Nothing is planned."
    )
    print("\n{:,} done, of which {:,} unconverged and {:,} failed; {:,} missing.".format(*progress[counts].sum()))
    if progress["failed"].any():
        print(common_failures(store, most=20))
    return 0
