"""How the general engines' time and memory grow with the number of groups, or the length of a series.

Usage: python benchmarks/zoo_scale.py [ENGINE ...] [STRUCTURE ...] [GROUPS ...]. Each fit runs in a process of its own.
"""

import resource
import subprocess
import sys

import jax
import numpy as np
from zoo_speed import measure, models, zoo_model

from study import Model

sys.path.append(str(models.HERE))

import gallery

ENGINES = ("ml", "auto")
SIMULATORS = {
    "trial": lambda rng, groups: models.simulate_trial(rng, clusters=groups, size=10)[0],
    "growth": lambda rng, groups: models.simulate_growth(rng, people=groups, visits=10)[0],
    "crossed": lambda rng, groups: models.simulate_crossed(rng, birds=groups, n=10 * groups)[0],
    "nested": lambda rng, groups: gallery.pupils(rng, schools=groups // 5, classes=groups, size=10 * groups),
    "occupancy": lambda rng, groups: models.simulate_occupancy(rng, sites=groups, visits=10)[0],
    "series": lambda rng, groups: models.simulate_series(rng, years=groups)[0],
}


def fit_here(engine, name, groups):
    jax.config.update("jax_enable_x64", True)
    if name == "nested":
        model, _, quantities, integrate = gallery.MODELS[name]
        method = Model(model, engine, quantities=quantities, integrate=integrate)
    else:
        method = zoo_model(name, engine)
    sets = [SIMULATORS[name](np.random.default_rng(seed), groups) for seed in range(1 if groups > 1000 else 3)]
    compiling, each, ess, converged = measure(method, sets)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    figures = f"{compiling:.1f} | {each:,.0f} | {ess:.0f} | {converged:.0%} | {megabytes:.0f}"
    print(f"| {engine} | {name} | {groups:,} | {figures} |")


if __name__ == "__main__":
    words = sys.argv[1:]
    if words[:1] == ["--here"]:
        fit_here(words[1], words[2], int(words[3]))
        sys.exit()
    print(
        "| Engine | Structure | Groups | Compile (s) | ms a fit | ESS | Converged | MB |\n" + "|---" * 8 + "|",
        flush=True,
    )
    for engine in [word for word in words if word in (*ENGINES, "nuts")] or ENGINES:
        for name in [word for word in words if word in SIMULATORS] or SIMULATORS:
            for groups in [word for word in words if word.isdigit()] or ("100", "1000", "10000"):
                subprocess.run([sys.executable, __file__, "--here", engine, name, groups], check=True)
