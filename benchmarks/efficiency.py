"""A long run's whole command on two workers, against twice the rate at which one core does the same work alone.

Usage: python benchmarks/efficiency.py [REPLICATES]
"""

import os
import sys
import tempfile
import time

os.environ["PJRT_NPROC"] = "1"

from commands import timed_command

from study.design.resolving import prepare
from study.engines.computing import computing
from study.runner.batches import Batch, Span
from study.runner.fitting import Fitter

SAMPLED = 128


def seconds_a_fit(design):
    """Simulating, fitting and summarising some replicates of every cell, once compiled."""
    fitter = Fitter(design.study, design.methods, design.keys)
    batch = Batch("glmm", tuple(Span(cell, levels, range(SAMPLED)) for cell, levels in enumerate(design.cells)))
    with computing():
        for _ in range(2):
            began = time.perf_counter()
            fitter.run(batch)
    return (time.perf_counter() - began) / batch.fits


if __name__ == "__main__":
    words = ["methods=[glmm]", f"replicates={sys.argv[1] if sys.argv[1:] else 3200}", "cluster.workers=2"]
    design = prepare("counts_paper", words, {})
    alone, fits = seconds_a_fit(design), len(design.cells) * design.replicates
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed_command("run", "counts_paper", *words, folder=folder).seconds
    print(f"{1000 * alone:.3f} ms a fit alone; {fits:,} in {seconds:.0f} s: {fits * alone / 2 / seconds:.0%}")
