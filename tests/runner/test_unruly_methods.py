"""Methods that hang, warn, keep state or start processes, on real workers."""

from pathlib import Path

import psutil

import study
from study.cli import main

CODE = """
import functools, multiprocessing, os, sqlite3, subprocess, time, warnings
from study import Study

DB = sqlite3.connect(":memory:", check_same_thread=False)

def simulate(rng):
    return {"y": rng.random(3)}, {}

def hangs(y):
    if y[0] == float(os.environ["FIRST"]):
        time.sleep(1000)
    if y[0] > 0.5:
        warnings.warn("a large value")
    return {"mu": y[0]}

@functools.cache
def helpers():
    sleep = ["sleep", "1000"]
    started = [subprocess.Popen(sleep), subprocess.Popen(sleep, start_new_session=True, env={"PATH": os.defpath})]
    pool = multiprocessing.Pool(1)
    orphan = subprocess.check_output("sleep 1000 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    with open("started", "a") as log:
        print(*[one.pid for one in started], pool.apply(os.getpid), orphan, file=log)
    return pool

def double(x):
    return 2 * x

def starts(y):
    return {"mu": helpers().apply(double, [y[0]]) / DB.execute("select 2").fetchone()[0]}

STUDY = Study(simulate, {"hangs": hangs, "starts": starts, "plain": lambda y: {"mu": y[0]}})
"""


def test_a_run_outlasts_them_and_they_do_not_outlast_it(toy, fitted_here, monkeypatch, capsys, wait_for):
    Path("unruly.py").write_text(CODE)
    settings = ["study=unruly.py", "~factors", "replicates=12"]
    expected = fitted_here(toy, *settings, "methods=[plain]").estimates()["estimate"]
    monkeypatch.setenv("FIRST", repr(float(expected[0])))

    assert main(["run", "toy.yaml", *settings, "methods=[hangs,starts]", "timeout=5"]) == 0
    said = capsys.readouterr().out
    assert "1 of hangs: it was stopped at the time limit (timeout=5s); first at replicate=0" in said
    assert "on replicate=0. The limit is timeout=5s." in said
    assert f"Warnings:\n  {(expected[1:] > 0.5).sum()} of hangs: UserWarning: a large value" in said
    rows = study.export("toy.zarr").set_index(["method", "replicate"])["estimate"]
    assert rows["starts"].tolist() == expected.tolist()
    assert rows["hangs"][1:].tolist() == expected[1:].tolist()

    def running(number):
        return psutil.pid_exists(number) and psutil.Process(number).status() != "zombie"

    started = list(map(int, Path("started").read_text().split()))
    assert len(started) >= 8
    wait_for(lambda: not any(map(running, started)), 5)
