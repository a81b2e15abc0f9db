"""Simulation-based calibration of a posterior engine on the zoo, through the runner.

Usage: python benchmarks/validation/engine_calibration.py [ENGINE [REPLICATES [MODEL ...]]]
"""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "zoo"))

import models

import study

if __name__ == "__main__":
    engine, replicates = (sys.argv[1:] or ["auto"])[0], int((sys.argv[2:] or [500])[0])
    print("| Model | Fits ok | Tests | Least p | Least p, adjusted |\n" + "|---" * 5 + "|")
    for name in sys.argv[3:] or models.NAMES:
        simulate, model = models.MODELS[name]
        one = study.Study(simulate, {engine: study.Model(model, engine, quantities=models.quantities(name))})
        with tempfile.TemporaryDirectory() as folder:
            study.run(one, mode="calibration", replicates=replicates, out=folder, figures=[], quiet=True)
            table, status = study.table(folder), study.status(folder).iloc[0]
        ok = 1 - (status["unconverged"] + status["failed"]) / status["done"]
        least = table[["p_value", "p_adjusted"]].min()
        print(
            f"| {name} | {ok:.1%} | {len(table)} | {least.iloc[0]:.3f} | {least.iloc[1]:.3f} |",
            status["message"],
            flush=True,
        )
