"""Time and peak memory of `study.fit_tracks` on simulated Argos files, up to 200 animals and 500,000 fixes.

Usage: python benchmarks/movement_fit.py [SWEEPS]
Every case makes the same number of sweeps after as many of warm-up (default 100), so that only its size differs.
Times are of the processor, with compilation, the tables and the report, but without the report's second fit.
"""

import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from commands import timed_python
from pyproj import Proj

from study.movement.argos import ARGOS
from study.movement.simulator import simulate

FIXES_A_STEP = 2
CASES = {
    "20 alike": {1250: 20},
    "200 alike": {1250: 200},
    "20, one 50 times longer": {362: 19, 18_100: 1},
    "200, one 50 times longer": {1004: 199, 50_200: 1},
}
"""The number of animals with each number of locations"""


def simulated_fixes(locations, animals):
    levels = {"fix_times": "irregular", "fixes_per_step": FIXES_A_STEP, "sigma_x": 1.0, "sigma_y": 1.0}
    data, _ = jax.device_get(
        jax.jit(partial(simulate, n_tracks=animals, n_locations=locations, **levels))(jax.random.key(0))
    )
    lon, lat = Proj("+proj=stere +lon_0=70 +lat_0=-55")(*(1000 * data["fixes"].reshape(-1, 2).T), inverse=True)
    animal, steps = np.divmod(data["time"].ravel(), locations)
    classes = pd.Series(data["scale"][..., 0].ravel()).map({each.scale_x: name for name, each in ARGOS.items()})
    dates = pd.Timestamp("2000") + pd.to_timedelta((steps * 3600).round(), "s")
    return pd.DataFrame(
        {"id": animal.astype(int) + 1000 * locations, "date": dates, "lc": classes, "lon": lon, "lat": lat}
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    sweeps = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    fit = f"import study; study.fit_tracks('in.csv', '1h', out='out', compare=False, max_sweeps={sweeps})"
    print("| Animals | Fixes | CPU (s) | Driver (MB) | Sampler (MB) |\n| --- | --- | --- | --- | --- |")
    for name, lengths in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            fixes = pd.concat([simulated_fixes(*each) for each in lengths.items()])
            fixes.to_csv(Path(folder, "in.csv"), index=False, float_format="%.5f")
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            timing = timed_python("-c", fit, cache=folder, folder=folder)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        memory = f"{timing.driver_megabytes:.0f} | {timing.worker_megabytes:.0f}"
        print(f"| {name} | {len(fixes):,} | {seconds:.0f} | {memory} |", flush=True)
