"""Time and peak memory of `study table` and `study report` on large stores of made-up estimates.

usage: python benchmarks/tables_and_reports.py [deep] [wide] [million]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import timed_command

from study.store.records import Outcome, Results
from study.store.writing import StoreWriter

METHODS, QUANTITIES, BATCH = ("first", "second"), ("a", "b"), 2**17
# The levels of two factors, the replicates in a cell, and the command.
CASES = {
    "deep": ((1, 1), 10_000_000, "table"),
    "wide": ((100, 50), 100, "table"),
    "million": ((20, 10), 5_000, "report"),
}


def write_store(path, shape, replicates):
    random = np.random.default_rng(0)
    cells = [{"x": float(x), "y": float(y)} for x, y in np.ndindex(shape)]

    def results(cell, method, start):
        size = min(BATCH, replicates - start)
        estimate = random.normal(1, 1, size)
        columns = 1, estimate, 1, estimate - 1.96, estimate + 1.96, 1, 400, Outcome.OK, np.nan
        summary = np.stack(np.broadcast_arrays(*columns))
        return Results(cell, method, start, np.full(size, Outcome.OK), dict.fromkeys(QUANTITIES, summary), {})

    with StoreWriter(path) as writer:
        outlines = {method: dict.fromkeys(QUANTITIES, ()) for method in METHODS}
        numbers = writer.extend(cells=cells, outlines=outlines, replicates=replicates, attributes={"config": {}})
        for start in range(0, replicates, BATCH):
            for first in range(0, len(numbers), 64):
                writer.commit([results(cell, m, start) for cell in numbers[first : first + 64] for m in METHODS])


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        shape, replicates, command = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            write_store(store := Path(folder, "store.zarr"), shape, replicates)
            timing = timed_command(
                command, store, "--out", store.with_suffix(".csv" if command == "table" else ".html")
            )
        print(
            f"{command}, {np.prod(shape):,} x {replicates:,}: {timing.seconds:.1f} s, {timing.driver_megabytes:.0f} MB"
        )
