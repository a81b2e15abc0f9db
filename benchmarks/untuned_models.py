"""Five models that the engines were not tuned to, small and ten times as large, with no compiled code in the cache.

Usage: python benchmarks/untuned_models.py [MODEL ...]
Each is a whole run of `ml` and `auto` on two cores: 64 small replicates as a command, and 4 large ones from Python.
"""

import runpy
import sys
import tempfile
from pathlib import Path

from commands import timed_command, timed_python

import study

MODELS = Path(__file__).resolve().parent / "zoo/untuned.py"
STUDY = """
import sys
sys.path.append({folder!r})
import untuned
from study import Model, Study

simulate, model, quantities, integrate = untuned.CASES[{name!r}]
methods = {{engine: Model(model, engine, quantities=quantities, integrate=integrate) for engine in ("ml", "auto")}}
STUDY = Study(simulate, methods)
"""
IN_PYTHON = "import study; study.run('one.yaml', factors={'size': 10}, replicates=4, out='large.zarr')"

if __name__ == "__main__":
    print("| Model | Small, command (s) | Not ok | Large, Python (s) | Not ok |\n" + "|---" * 5 + "|")
    for name in sys.argv[1:] or runpy.run_path(str(MODELS))["CASES"]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "one.py").write_text(STUDY.format(folder=str(MODELS.parent), name=name))
            Path(folder, "one.yaml").write_text("study: one.py\nfigures: []\ncluster: {workers: 2}\n")
            small = timed_command("run", "one.yaml", "replicates=64", "out=small.zarr", folder=folder, cache=folder)
            large = timed_python("-c", IN_PYTHON, folder=folder, cache=folder)
            wrong = [
                study.status(Path(folder, f"{size}.zarr"))[["unconverged", "failed"]].sum(axis=None)
                for size in ("small", "large")
            ]
        print(f"| {name} | {small.seconds:.0f} | {wrong[0]} | {large.seconds:.0f} | {wrong[1]} |", flush=True)
