import sys
import traceback
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument(
        "choice", nargs="*", metavar="name=value", help="factor levels, replicate=N, and maybe method=NAME"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the data set and draws (default: STORE_replay)")


def main(arguments: Namespace) -> int:
    from urllib.parse import quote

    import numpy as np

    from ..design.cells import describe
    from ..io.output import replacing
    from ..io.posterior import save_posterior
    from ..runner.replaying import Replayer
    from ..store.reading import Store, beside

    store = Store.open(arguments.store)
    replayer = Replayer(store, dict(map(_choice, arguments.choice)))
    for change in replayer.changes:
        print(f"study: {change}", file=sys.stderr)
    folder = arguments.out or beside(store.path, "replay") / f"cell{replayer.span.cell}_replicate{replayer.replicate}"
    print(describe({**replayer.span.levels, "replicate": replayer.replicate}))
    try:
        simulated = replayer.simulated()
    except Exception:
        traceback.print_exc()
        return 1
    for name, arrays in simulated._asdict().items():
        with replacing(folder / f"{name}.npz") as scratch:
            np.savez(scratch, **arrays)
    print(f"Data set, truth and draws: {folder}", flush=True)
    status = 0
    for method in replayer.fitter.methods:
        try:
            estimates, posterior = replayer.fit(method)
        except Exception:
            print(f"\nMethod {method} fails:\n{traceback.format_exc()}", file=sys.stderr)
            status = 1
            continue
        print("", estimates.to_string(index=False, float_format="{:.4g}".format), sep="\n", flush=True)
        if posterior is not None:
            save_posterior(posterior, folder / f"{quote(method, safe='')}.nc")
    return status


def _choice(word: str) -> tuple[str, Any]:
    from ..design.config import parse_value

    name, equals, text = word.partition("=")
    if not equals:
        raise InputError(f"Expected NAME=VALUE, not '{word}'.")
    return name, parse_value(name, text)
