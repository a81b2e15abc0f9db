"""The papers' studies and the zoo on a GPU beside one CPU core, with compilation apart.

Usage: python benchmarks/gpu.py [WORD ...] [--data-sets N]
It runs from a checkout with only JAX, NumPyro and SciPy installed. Words choose the cases whose names hold any of them.
Each case does a worker's whole task twice: simulate, fit and summarise. The second time is the one that is reported.
Cases compile together, each in a process of its own, and are then timed one at a time.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import batched, product
from pathlib import Path

os.environ |= {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
sys.path += [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parent / "zoo")]

import jax
import models
import numpy as np

from study import Model, Study, counts, movement
from study.design.seeds import Keys
from study.runner.backlog import Backlog
from study.runner.batches import Span
from study.runner.fitting import Fitter
from study.store.records import Outcome

COUNT_CELLS = [
    {"mean_events": mean, "expected_cv": cv, "centre": "median"}
    for mean, cv in product((1.0, 9.0, 36.0, 100.0), (0.1, 0.4, 0.7, 1.0))
]
MOVEMENT_CELLS = [{"delta_gamma": gap, "error": "argos", "n_tracks": 50, "n_locations": 200} for gap in (0.55, 0.85)]
BYTES_FOR_EACH_CASE = 5 * 2**30


def zoo_case(name, engine, on_gpu, on_core):
    simulate, model = models.MODELS[name]
    integrate = ["u", "v"] if (name, engine) == ("crossed", "ml") else None
    method = Model(model, engine, quantities=models.quantities(name), integrate=integrate)
    return Study(simulate, {engine: method}), engine, [{}], on_gpu, on_core


# The study, its method and cells, and how many data sets the GPU and the core get.
CASES = {
    "counts glmm_ml": (counts.STUDY, "glmm_ml", COUNT_CELLS, 16384, 4096),
    "counts glmm": (counts.STUDY, "glmm", COUNT_CELLS, 16384, 512),
    "counts mem": (counts.STUDY, "mem", COUNT_CELLS, 16384, 256),
    "movement joint": (movement.STUDY, "joint", MOVEMENT_CELLS, 128, 2),
    "movement separate": (movement.STUDY, "separate", MOVEMENT_CELLS, 128, 2),
    **{f"{name} ml": zoo_case(name, "ml", 4096, 256) for name in models.NAMES},
    **{f"{name} auto": zoo_case(name, "auto", 4096, 64) for name in models.NAMES},
    **{f"{name} nuts": zoo_case(name, "nuts", 1024, 16) for name in ("logistic", "trial")},
}


class TimedFitter(Fitter):
    seconds_fitting = 0.0

    def estimates(self, *arguments):
        began = time.perf_counter()
        estimates = super().estimates(*arguments)
        self.seconds_fitting += time.perf_counter() - began
        return estimates


@cache
def fitter_for(case, on_gpu):
    study = CASES[case][0]
    return TimedFitter(study, study.methods, Keys(1))


def measure(case, on_gpu, most):
    """Data sets, seconds in all, seconds in the method's `fit`, and the share of fits that converged."""
    _, method, cells, *counts = CASES[case]
    fitter, replicates = fitter_for(case, on_gpu), range(-(-min(counts[not on_gpu], most) // len(cells)))
    with jax.enable_x64(True), jax.default_device(None if on_gpu else "cpu"):
        backlog, outcomes = Backlog(partial(fitter.width, on_gpu=on_gpu), packed=on_gpu), []
        backlog.add(method, [Span(cell, levels, replicates) for cell, levels in enumerate(cells)])
        fitter.seconds_fitting, began = 0.0, time.perf_counter()
        while batch := backlog.take(seconds=2):
            backlog.finish(batch, finished := fitter.run(batch, on_gpu=on_gpu))
            outcomes += [part.outcome for part in finished.results]
        seconds = time.perf_counter() - began
    return backlog.total, seconds, fitter.seconds_fitting, np.mean(np.concatenate(outcomes) == Outcome.OK)


def describe_device():
    device = jax.devices()[0]
    return device.device_kind, (device.memory_stats() or {}).get("bytes_limit", 0)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(cases, most, process):
    with ExitStack() as stack:
        homes = {case: stack.enter_context(process()) for case in cases}
        first = {
            (case, on_gpu): homes[case].submit(measure, case, on_gpu, most)
            for on_gpu in (True, False)
            for case in cases
        }
        first = {which: future.result() for which, future in first.items()}
        for case, home in homes.items():
            gpu, core = (home.submit(measure, case, on_gpu, most).result() for on_gpu in (True, False))
            home.shutdown()
            (gpu_task, gpu_fit), (core_task, core_fit) = (1000 * np.divide(each[1:3], each[0]) for each in (gpu, core))
            speeds = f"{core_fit:.3g}", f"{gpu_fit:.3g}", f"{core_fit / gpu_fit:.1f}", f"{core_task / gpu_task:.1f}"
            compiling = first[case, False][1] - core[1], first[case, True][1] - gpu[1]
            row(case, f"{gpu[0]:,}", *speeds, "{:.0f}, {:.0f}".format(*compiling), f"{core[3]:.1%}, {gpu[3]:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--data-sets", type=int, default=sys.maxsize, metavar="N", help="at most so many for a case")
    arguments = parser.parse_args()
    process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with process() as child:
        kind, memory = child.submit(describe_device).result()
    if not memory:
        sys.exit("JAX finds no GPU.")
    print(f"JAX {jax.__version__} on {kind}\n")
    worth = "Cores' worth", "With simulation"
    row("Case", "Data sets", "ms a fit, core", "GPU", *worth, "Compile (s), core and GPU", "Converged, core and GPU")
    row(*["---"] * 8)
    chosen = [case for case in CASES if not arguments.words or any(word in case for word in arguments.words)]
    for some in batched(chosen, max(min(os.cpu_count(), memory // BYTES_FOR_EACH_CASE), 1), strict=False):
        compare(some, arguments.data_sets, process)
