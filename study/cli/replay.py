import sys
import traceback
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from .options import add_overwrite, choice_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument(
        "choice", nargs="*", metavar="name=value", help="factor levels, replicate=N, and maybe method=NAME"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the data set and draws (default: STORE_replay)")
    add_overwrite(parser)


def main(arguments: Namespace) -> int:
    from urllib.parse import quote

    import jax
    import numpy as np

    from ..io.levels import describe
    from ..io.output import own_output, replacing
    from ..io.posterior import save_posterior
    from ..r.values import serialised
    from ..runner.replaying import Replayer
    from ..store.reading import Store, beside

    jax.config.update("jax_platforms", "cpu")
    store = Store.open(arguments.store)
    replayer = Replayer(store, choice_from(arguments.choice))
    for change in replayer.changes:
        print(f"study: {change}", file=sys.stderr)
    folder = arguments.out or beside(store.path, "replay") / f"cell{replayer.span.cell}_replicate{replayer.replicate}"
    writing = partial(own_output, command="replay", overwrite=arguments.overwrite or not arguments.out)
    print(describe({**replayer.span.levels, "replicate": replayer.replicate}))
    try:
        simulated = replayer.simulated()
    except Exception:
        traceback.print_exc()
        return 1
    for name, arrays in simulated._asdict().items():
        with writing(path := folder / f"{name}.npz"), replacing(path) as scratch:
            np.savez(scratch, **{key: _saveable(value) for key, value in arrays.items()})
    try:
        for_r = serialised(simulated.data)
    except InputError as error:
        print(f"study: there is no data.rds, since {error}.", file=sys.stderr)
    else:
        with writing(path := folder / "data.rds"), replacing(path) as scratch:
            scratch.write_bytes(for_r)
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
            with writing(path := folder / f"{quote(method, safe='')}.nc"):
                save_posterior(posterior, path)
    return status


def _saveable(value: Any) -> Any:
    import numpy as np

    try:
        return np.asanyarray(value)
    except ValueError:  # a list of unlike things
        return np.fromiter(value, object)
