"""Every feature as a whole command and as a whole Python script, small and large, with peak memory.

Usage: python benchmarks/features.py [--folder FOLDER] [WORD ...]
Words choose the cases whose names hold them; the cases that read a store need its run, now or in FOLDER.
"Cold" starts with no compiled code. A large case runs once each way, as compilation is a small part of it.
"""

import argparse
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import counts_fit
import jax
import movement_fit
from commands import timed_command, timed_python

EXAMPLES = Path(__file__).parents[1] / "examples"
VISITS = "visits ~ age + (1|nest)"
POWER = {"method": "t_test", "power": 0.8}
COSTS = {"cost_individual": 20, "cost_observation": 5, "cost_hour": 10}


class Case(NamedTuple):
    name: str
    command: str
    call: str = ""
    """The Python twin. In both, OUT stands for a new path."""
    compiles: bool = False
    is_large: bool = False


def run(name, design, *overrides, is_large=False):
    call = f"run({design!r}, *{overrides!r}, out='OUT')"
    return Case(f"run: {name}", shlex.join(["run", design, *overrides, "out=OUT"]), call, True, is_large)


def readers(size, store):
    return (
        Case(f"status: {size}", f"status {store}", f"status('{store}')"),
        Case(f"table: {size}", f"table {store} --out OUT.csv", f"table('{store}').to_csv('OUT.csv')"),
        Case(f"export: {size}", f"export {store} --out OUT.csv", f"export('{store}').to_csv('OUT.csv')"),
        Case(f"report: {size}", f"report {store} --out OUT.html", f"report('{store}', 'OUT.html')"),
    )


def twins(name, *inputs, is_large=False, **options):
    """A `fit` or `plan` command, whose options are its function's keywords."""
    command = name.partition(":")[0]
    flags = [
        word
        for key, value in options.items()
        for each in (map("=".join, value.items()) if isinstance(value, dict) else [str(value)])
        for word in (f"--{key.replace('_', '-')}", each)
    ]
    call = f"{command.replace(' ', '_')}(*{inputs!r}, **{options!r}, out='OUT')"
    return Case(name, shlex.join([*command.split(), *inputs, *flags, "--out", "OUT"]), call, True, is_large)


CASES = (
    Case("--help", "--help"),
    Case("list", "list", "list_designs()"),
    run(
        "200 fits",
        "counts",
        "factors.mean_events=[2,20]",
        "factors.expected_cv=0.3",
        "methods=[lm,glmm_ml]",
        "replicates=50",
    ),
    run(
        "4 sizes of data",
        "counts",
        "factors.n_observations=[30,100,300,1000]",
        "factors.mean_events=5",
        "methods=[glmm_ml]",
        "replicates=100",
    ),
    run("counts", "counts", is_large=True),
    run("counts_paper", "counts_paper", is_large=True),
    run("190,000 glmm posteriors", "counts_paper", "methods=[glmm]", is_large=True),
    run("movement", "movement", is_large=True),
    run("movement_paper", "movement_paper", is_large=True),
    *readers("200 fits", "run_200_fits"),
    *readers("380,000 fits", "run_counts_paper"),
    Case(
        "replay",
        "replay run_200_fits mean_events=2 replicate=7 --out OUT",
        "replay('run_200_fits', mean_events=2, replicate=7)",
        compiles=True,
    ),
    twins("fit counts: 150 rows", "visits.csv", formula=VISITS, exposure="minutes"),
    twins("fit counts: 1,500 rows", "crossed.csv", formula=counts_fit.FORMULA, exposure="minutes", is_large=True),
    twins("fit counts: ml, 150 rows", "visits.csv", formula=VISITS, exposure="minutes", engine="ml"),
    twins("fit counts: ml, 1,500 rows", "crossed.csv", formula=counts_fit.FORMULA, exposure="minutes", engine="ml"),
    Case(
        "fit compare",
        "fit compare fit_counts_150_rows fit_counts_150_rows_warm",
        "compare_fits('fit_counts_150_rows', 'fit_counts_150_rows_warm')",
    ),
    Case("fit summaries", "fit summaries --mean 20 --sd 7.5", "fit_summaries(mean=20, sd=7.5)"),
    twins("fit tracks: 700 fixes", "tracks.csv", step="6h"),
    twins("fit tracks: 20,000 fixes", "herd.csv", step="1h", is_large=True),
    run("own study", str(EXAMPLES / "trial")),
    twins("plan: own study", str(EXAMPLES / "trial"), **POWER, effort={"patients": "20:500"}),
    twins("plan counts: stated values", rate=6, cv=0.3, repeatability=0.5, rmse=0.08, **COSTS, is_large=True),
    twins(
        "plan movement: from a fit",
        "fit_tracks_700_fixes",
        state_rmse=0.35,
        cost_animal=1000,
        cost_day=5,
        is_large=True,
    ),
)


def write_inputs(folder):
    for name in ("visits.csv", "tracks.csv"):
        shutil.copy(EXAMPLES / name, folder)
    counts_fit.simulate(1500).to_csv(folder / "crossed.csv", index=False)
    with jax.enable_x64(True):
        movement_fit.simulated_fixes(locations=500, animals=20).to_csv(folder / "herd.csv", index=False)


def measure(case, folder):
    """Timings of the command cold, the command warm and the script warm; None for what does not apply."""
    stem = "_".join(case.name.replace(":", "").split())
    places = {"folder": folder, "cache": folder / f"cache_{stem}"}

    def command(out):
        return timed_command(*shlex.split(case.command.replace("OUT", out)), **places)

    cold = command(stem) if case.compiles else None
    warm = None if case.is_large else command(f"{stem}_warm")
    script = f"import study; study.{case.call.replace('OUT', f'{stem}_script')}"
    return cold, warm, timed_python("-c", script, **places) if case.call else None


def main(folder, words):
    write_inputs(folder)
    print("| Case | Command, cold (s) | Command, warm (s) | Python, warm (s) | Driver (MB) | A worker (MB) |")
    print("|---" + "|---:" * 5 + "|")
    for case in CASES:
        if words and not any(word in case.name for word in words):
            continue
        timings = measure(case, folder)
        seconds = [f"{timing.seconds:.{1 if timing.seconds > 0.1 else 2}f}" if timing else "" for timing in timings]
        driver, worker = (max(peaks) for peaks in zip(*(timing[1:3] for timing in timings if timing), strict=True))
        print("|", " | ".join([case.name, *seconds, f"{driver:.0f}", f"{worker:.0f}" * (worker > 0)]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder", type=Path, help="keep the results here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main((arguments.folder or Path(scratch)).resolve(), arguments.words)
