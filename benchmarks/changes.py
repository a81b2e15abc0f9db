"""Time what a long-lived study needs, on a small store and a large one: checking edits, merging, dropping, tests.

Usage: python benchmarks/changes.py
"""

import tempfile
from pathlib import Path

from commands import timed_command, timed_python

CODE = """
import jax
from study import Compiled, Estimate, Study

def simulate(key, centre=0.0):
    return {"y": centre + jax.random.normal(key, (10,))}, {"centre": centre}

def mean(y):
    return {"centre": Estimate(y.mean(), y.std() / 3)}

STUDY = Study(simulate, {"mean": Compiled(mean), "first": Compiled(lambda y: {"centre": y[0]})})
"""
NEW_FACTOR = ("centre=0.0):", "centre=0.0, shift=0.0):", "centre + jax", "shift + centre + jax")
HARMLESS = ("y.mean(),", "y.sum() / 10,")
OWN_MEASURE = "import study; study.table('a.zarr', measures={'worst': lambda estimate: abs(estimate).max()})"


def cases(folder, replicates):
    def edited(*pairs):
        text = (folder / "cheap.py").read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            text = text.replace(old, new)
        (folder / "cheap.py").write_text(text)
        return timed_command(*run, folder=folder)

    (folder / "cheap.py").write_text(CODE)
    (folder / "cheap.yaml").write_text(f"study: cheap.py\nreplicates: {replicates}\nfigures: []")
    run = ["run", "cheap.yaml", "factors.centre=range(0,10)", "out=a.zarr"]
    yield "run", timed_command(*run, folder=folder)
    yield "run again", edited()
    yield "after adding a factor", edited(*NEW_FACTOR)
    yield "after a harmless edit to a method", edited(*HARMLESS)
    timed_command("run", "cheap.yaml", "factors.centre=range(5,15)", "out=b.zarr", folder=folder)
    yield "status", timed_command("status", "a.zarr", folder=folder)
    yield "table --wide --alpha", timed_command("table", "a.zarr", "--wide", "--alpha", "0.01", folder=folder)
    yield "a measure of your own, from Python", timed_python("-c", OWN_MEASURE, folder=folder)
    yield (
        "merge with another, half shared",
        timed_command("merge", "a.zarr", "b.zarr", "--out", "c.zarr", folder=folder),
    )
    yield "drop a method", timed_command("drop", "c.zarr", "method=mean", folder=folder)


if __name__ == "__main__":
    for replicates in (100, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            for name, timing in cases(Path(folder), replicates):
                print(f"{20 * replicates:,} fits | {name} | {timing.seconds:.1f} s | {timing.driver_megabytes:.0f} MB")
