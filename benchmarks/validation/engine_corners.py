"""Hard data sets: what an engine says of them, and how often its intervals hold the truth.

Usage: python benchmarks/validation/engine_corners.py ENGINE [REPLICATES [CORNER ...]]
Coverage is over all fits, so one without an interval counts as a miss.
"""

import os
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

os.environ.setdefault("PJRT_NPROC", "1")
sys.path.append(str(Path(__file__).resolve().parents[1] / "zoo"))

import jax
import models
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

from study import Model
from study.definition import Trouble
from study.engines.computing import computing


def altered_trial(rng, entry, change):
    data, truth = models.simulate_trial(rng)
    return data | {entry: change(data)}, truth


def squared(y):
    sample("y", dist.Normal(sample("place", dist.Normal(0, 3)) ** 2), obs=y)


def all_zero(rng):
    data, truth = models.simulate_crossed(rng)
    return data | {"y": 0 * data["y"]}, truth


CORNERS = {
    "5_clusters": (models.trial, partial(models.simulate_trial, clusters=5), "tau"),
    "10_clusters": (models.trial, partial(models.simulate_trial, clusters=10), "tau"),
    "binary_pairs": (models.trial, partial(models.simulate_trial, clusters=100, size=2, tau=1.5), "tau"),
    "sd_of_0": (models.trial, partial(models.simulate_trial, tau=0.0), "tau"),
    "large_scale": (models.trial, partial(altered_trial, entry="age", change=lambda data: 1e4 * data["age"]), "b"),
    "separation": (models.trial, partial(altered_trial, entry="y", change=lambda d: d["y"] * (d["treated"] == 0)), "b"),
    "all_zero": (models.crossed, all_zero, "a"),
    "two_modes": (squared, lambda rng: ({"y": rng.normal(4, 1, 20)}, {"place": 2.0}), "place"),
}

if __name__ == "__main__":
    engine, count = sys.argv[1], int((sys.argv[2:] or [500])[0])
    print("| Corner | Quantity | Truth | Mean | Coverage | Troubles | Seconds |\n" + "|---" * 7 + "|")
    for name in sys.argv[3:] or CORNERS:
        model, simulate, quantity = CORNERS[name]
        sets = [simulate(np.random.default_rng([1, number])) for number in range(count)]
        data, truth = {entry: np.stack([each[0][entry] for each in sets]) for entry in sets[0][0]}, sets[0][1][quantity]
        method = Model(model, engine, quantities=[quantity], integrate=["u", "v"] if model is models.crossed else None)
        began = time.process_time()
        with computing():
            fit = method.fit(jax.random.split(jax.random.key(0), count), data)[quantity]
        coverage, seconds = np.mean((fit.lower <= truth) & (truth <= fit.upper)), time.process_time() - began
        troubles = ", ".join(f"{n} {Trouble(code).name.lower()}" for code, n in Counter(fit.trouble).items() if code)
        mean = fit.estimate[np.isfinite(fit.estimate)].mean() if np.isfinite(fit.estimate).any() else np.nan
        print(
            f"| {name} | {quantity} | {truth} | {mean:.3} | {coverage:.3f} | {troubles} | {seconds:.0f} |", flush=True
        )
