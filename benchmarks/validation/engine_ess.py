"""Whether the ESS that an engine reports is real: against the spread of its posterior means over seeds.

Usage: python benchmarks/validation/engine_ess.py ENGINE [MODEL ...]
The real ESS is the posterior's variance over that of the means. With 60 seeds, it is known to about a fifth.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import jax
import numpy as np
from zoo_speed import models, zoo_model

from study.engines.computing import computing

SEEDS = 60

if __name__ == "__main__":
    print("| Model | Least ESS reported | Least real ESS |\n|---|---|---|")
    for name in sys.argv[2:] or models.NAMES:
        data = {entry: np.stack([values] * SEEDS) for entry, values in models.data_sets(name)[1].items()}
        with computing():
            fit = zoo_model(name, sys.argv[1]).fit(jax.random.split(jax.random.key(0), SEEDS), data).values()
        reported = min(each.ess.mean(0).min() for each in fit)
        real = min(((each.sd**2).mean(0) / each.estimate.var(0, ddof=1)).min() for each in fit)
        print(f"| {name} | {reported:.0f} | {real:.0f} |", flush=True)
