"""What a method in R costs beyond R's own time: the whole of a worker's time for a fit, where R does next to nothing.

Usage: python benchmarks/r_methods.py
"""

import tempfile
import time
from pathlib import Path

import pandas as pd

import study
from study.design.resolving import prepare
from study.engines.computing import computing
from study.runner.batches import Batch, Span
from study.runner.fitting import fitter_of

SCRIPT = "fit <- function(data) list(mean = list(estimate = 0, sd = 1, lower = -2, upper = 2, p_value = 1))"
FITS = 2000
FRAME = pd.DataFrame({"y": range(200), "x": 0.5, "group": pd.Categorical(list("ab") * 100)})
DATA = {
    "100 numbers": lambda rng: {"y": rng.random(100)},
    "10,000 numbers": lambda rng: {"y": rng.random(10_000)},
    "a data frame of 200 rows": lambda rng: {"table": FRAME},
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, computing():
        (script := Path(folder, "fit.R")).write_text(SCRIPT)
        for name, draw in DATA.items():
            own = study.Study(lambda rng, draw=draw: (draw(rng), {}), {"r": study.R(script, "fit")})
            design = prepare(own, [], {})
            fitter, entries = fitter_of(design), ["data.y", "data.table"]
            fitter.run(Batch("r", (Span(0, design.cells[0], range(64)),)))
            began = time.perf_counter()
            fitter.run(Batch("r", (Span(0, design.cells[0], range(FITS)),), entries=entries))
            print(f"{name}: {1000 * (time.perf_counter() - began) / FITS:.2f} ms a fit, simulating included")
