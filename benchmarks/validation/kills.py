"""Kill the driver or a worker at seeded random moments, and fill the disk; the export must not change.

Half of the kills fall on runs and extensions. The rest fall on a migration, a redo, a drop and a merge as they write.

Usage: python benchmarks/validation/kills.py [KILLS=50] [SMALL_DISK]
SMALL_DISK is a folder on a file system of 5 to 50 MB that may be filled, such as a tmpfs.
"""

import contextlib
import filecmp
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import study

STUDY = [sys.executable, "-P", "-m", "study"]
COMMON = ["run", "counts", "factors.expected_cv=0.3", "figures=[]", "cluster.workers=2"]
FIRST = ["factors.mean_events=[2,20]", "methods=[glmm]", "replicates=4000"]
EXTENDED = ["factors.mean_events=[20,5,2]", "methods=[lm,glmm,glmm_ml]", "replicates=8000"]


def start(design, store):
    return subprocess.Popen([*STUDY, *COMMON, *design, f"out={store}"], stdout=subprocess.DEVNULL)


def export(store):
    path = Path(tempfile.mkdtemp()) / "export.csv"
    subprocess.run([*STUDY, "export", store, "--out", path], check=True)
    return path


def run_under_fire(design, store, chance, kills, expected):
    """Kill until the run finishes by itself or the kills are used up. Returns the kills made."""
    made = {"driver": 0, "worker": 0}
    process = start(design, store)
    while sum(made.values()) < kills:
        time.sleep(chance.uniform(0.5, 7))
        if process.poll() is not None:
            break
        with contextlib.suppress(psutil.Error):
            workers = [worker for server in psutil.Process(process.pid).children() for worker in server.children()]
            if workers and chance.random() < 0.6:
                chance.choice(workers).kill()
                made["worker"] += 1
                continue
        process.kill()
        process.wait()
        made["driver"] += 1
        if store.exists():
            assert rows_of(store) <= expected, "a partial store holds a row that the undisturbed one lacks"
        process = start(design, store)
    assert process.wait() == 0
    return made


def kill_changes(folder, chance, kills):
    """Each command is killed within a moment of its first write, and then given again."""
    project = shutil.copytree(Path(__file__).parents[2] / "tests" / "store" / "extendable", folder / "project")
    more = ["run", "plain.yaml", "replicates=300", "factors.size=range(2,22)", "methods=[means,first]"]
    changes = {
        "migration": [*more, "out={}"],
        "redo": [*more, "out={}", "--redo", "means"],
        "drop": ["drop", "{}", "method=first"],
        "merge": ["merge", "other.zarr", "--out", "{}"],
    }

    def start_change(name, store):
        words = [word.format(store) for word in changes[name]]
        return subprocess.Popen([*STUDY, *words], cwd=project, stdout=subprocess.DEVNULL)

    before = project / "plain.zarr"
    for place, name in enumerate(changes):
        quiet, made = shutil.copytree(before, project / f"{name}.zarr"), 0
        if name == "redo":
            (project / "plain.py").write_text((project / "plain.py").read_text().replace("0.5)", "0.25)"))
        if name == "merge":
            assert start_change("migration", shutil.copytree(quiet, project / "other.zarr").name).wait() == 0
        assert start_change(name, quiet.name).wait() == 0
        old, new = rows_of(before), rows_of(quiet)
        while made < (kills + place) // len(changes):
            store = shutil.copytree(before, Path(tempfile.mkdtemp(dir=project)) / "store.zarr")
            root, process = (store / "zarr.json").read_bytes(), start_change(name, store)
            while process.poll() is None and (store / "zarr.json").read_bytes() == root:
                time.sleep(0.002)
            time.sleep(chance.choice([0.01, 0.1, 1]) * chance.random())
            made += process.poll() is None
            process.kill()
            process.wait()
            assert rows_of(store) <= old or rows_of(store) <= new, "a partial store mixes two studies"
            assert start_change(name, store).wait() == 0
            assert filecmp.cmp(export(store), export(quiet), shallow=False)
        print(f"{name}: {made} kills, export identical", flush=True)
        before = quiet


def rows_of(store):
    return set(pd.util.hash_pandas_object(study.export(store), index=False))


def main(kills=50, small_disk=None):
    folder, chance, made = Path(tempfile.mkdtemp()), random.Random(1), []
    assert start(EXTENDED, folder / "quiet.zarr").wait() == 0
    quiet, expected = export(folder / "quiet.zarr"), rows_of(folder / "quiet.zarr")
    while (left := int(kills) // 2 - sum(sum(counts.values()) for counts in made)) > 0:
        store = folder / f"killed{len(made)}.zarr"
        made.append(run_under_fire(FIRST, store, chance, left // 3, expected))
        made.append(run_under_fire(EXTENDED, store, chance, left - sum(made[-1].values()), expected))
        assert filecmp.cmp(export(store), quiet, shallow=False)
        print(f"first run {made[-2]}, extension {made[-1]}: export identical", flush=True)
    kill_changes(folder, chance, int(kills) - int(kills) // 2)
    if small_disk:
        store, ballast = Path(small_disk) / "full.zarr", Path(small_disk) / "ballast"
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1_500_000))
        assert start(EXTENDED, store).wait() == 1
        assert rows_of(store) < expected
        ballast.unlink()
        assert start(EXTENDED, store).wait() == 0
        assert filecmp.cmp(export(store), quiet, shallow=False)
        print("full disk: export identical")


if __name__ == "__main__":
    main(*sys.argv[1:])
