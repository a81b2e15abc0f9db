"""The general engines on the zoo's eight everyday models, on one core, with compilation apart.

Usage: python benchmarks/zoo_speed.py [ENGINE ...] [MODEL ...]
With ml, R's peers run beside it if Rscript has lme4, glmmTMB, unmarked and jsonlite. zoo/peer_stan.py and
zoo/peer_nutpie.py time the samplers.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("PJRT_NPROC", "1")
sys.path.append(str(Path(__file__).resolve().parent / "zoo"))

import jax
import models
import numpy as np

from study import Model

ENGINES = ("auto", "ml", "nuts")


def measure(name, engine):
    """Seconds of compilation, milliseconds a fit, and the median over data sets of the worst quantity's ESS."""
    sets = models.data_sets(name)[: 5 if engine == "nuts" else None]
    data = {entry: np.stack([each[entry] for each in sets]) for entry in sets[0]}
    integrate = ["u", "v"] if (name, engine) == ("crossed", "ml") else None
    method = Model(models.MODELS[name][1], engine, quantities=models.quantities(name), integrate=integrate)
    keys, seconds = jax.random.split(jax.random.key(0), len(sets)), []
    for _ in range(2):
        began = time.process_time()
        fit = method.fit(keys, data)
        seconds.append(time.process_time() - began)
    ess = np.median(np.hstack([each.ess.reshape(len(sets), -1) for each in fit.values()]).min(1))
    return seconds[0] - seconds[1], 1000 * seconds[1] / len(sets), ess


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    for engine in [word for word in sys.argv[1:] if word in ENGINES] or ENGINES:
        print(f"\n| {engine} | Compile (s) | ms a fit | ESS a second |\n" + "|---" * 4 + "|")
        for name in [word for word in sys.argv[1:] if word in models.NAMES] or models.NAMES:
            compiling, each, ess = measure(name, engine)
            print(
                f"| {name} | {compiling:.1f} | {each:.2f} | {1000 * ess / each:,.0f} |".replace("nan", ""), flush=True
            )
        if engine == "ml" and shutil.which("Rscript"):
            subprocess.run(["Rscript", models.HERE / "peer_ml.R", models.HERE], check=False)
