"""The general engines beside their fastest peers, one after the other on one core, with compilation apart.

Usage: python benchmarks/zoo_speed.py [ENGINE ...] [MODEL ...]
R's peers run if Rscript has lme4, glmmTMB, unmarked and jsonlite. The samplers' run if CMDSTAN is set, and PEER_PYTHON
names a Python that has cmdstanpy, nutpie, pymc and arviz. The posteriordb models need ../shared.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
sys.path.append(str(Path(__file__).resolve().parent / "zoo"))

import jax
import models
import numpy as np
import pandas as pd
import posteriordb
from scipy.stats import gmean

from study import Model

ENGINES = ("ml", "auto", "nuts")
SHARED = models.HERE.resolve().parents[2] / "shared"
STAN_BUILDS = os.environ.get("STAN_BUILDS", Path(tempfile.gettempdir(), "zoo-stan"))
COPIES_FOR_ML = 6  # of the 20 data sets, which makes about as many as a run gives an engine at once
R_PEERS = ("glm", "lme4", "glmmTMB", "unmarked")


def zoo_model(name, engine, **settings):
    integrate = ["u", "v"] if (name, engine) == ("crossed", "ml") else None
    method = Model(models.MODELS[name][1], engine, quantities=models.quantities(name), integrate=integrate)
    return method.configure(priors={}, sampler=settings)


def posteriordb_problem(name):
    data = json.loads((SHARED / f"data/posteriordb/{name}.json").read_text())
    elements = pd.read_csv(SHARED / "reference/posteriordb.csv").query("model == @name")["quantity"]
    method = Model(getattr(posteriordb, name), "nuts", quantities=list(elements.str.partition("[")[0].unique()))
    return method, [{entry: np.array(values) for entry, values in data.items()}] * 5


def measure(method, sets):
    """Seconds to compile, milliseconds a fit, the median of the worst quantity's ESS, and the share that converged."""
    data = {entry: np.stack([each[entry] for each in sets]) for entry in sets[0]}
    keys, seconds = jax.random.split(jax.random.key(0), len(sets)), []
    for count in (1, 1, len(sets)):
        began = time.process_time()
        fit = method.fit(keys[:count], {entry: values[:count] for entry, values in data.items()})
        seconds.append(time.process_time() - began)
    ess, converged = (
        np.hstack([getattr(each, field).reshape(len(sets), -1) for each in fit.values()]).min(1)
        for field in ("ess", "converged")
    )
    return seconds[0] - seconds[1], 1000 * seconds[2] / len(sets), np.median(ess), converged.mean()


def figures(command, measure):
    """Each line's (model, label, figure) from a peer's script."""
    printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=models.HERE).stdout
    return [(*found[:2], float(found[2])) for found in re.findall(rf"(?m)^(\w+) ?(\w*): .*{measure}=([\d.]+)", printed)]


def best_sampler(name):
    if "PEER_PYTHON" not in os.environ:
        return np.nan, ""
    scripts = [["peer_stan.py", STAN_BUILDS], ["peer_nutpie.py"]]
    found = [
        (figure, "Stan" if label in ("", "stan") else "nutpie")
        for script in (scripts if name in models.NAMES else [["peer_posteriordb.py", STAN_BUILDS]])
        for _, label, figure in figures([os.environ["PEER_PYTHON"], *script, name], "ess_per_s")
    ]
    return max(found)


def show(title, rows):
    table = pd.DataFrame(rows).set_index("model")
    ratios = table.filter(like="speed-up").dropna()
    print(f"\n{title}\n{table.round(2).to_string()}", flush=True)
    for column in ratios if len(ratios) else ():
        print(f"{column}: geometric mean {gmean(ratios[column]):.1f}, least {ratios[column].min():.1f}", flush=True)


def likelihoods(names):
    in_r = figures(["Rscript", "peer_ml.R", "."], "ms_per_fit") if shutil.which("Rscript") else []
    for name in names:
        theirs, peer = min([(ms, label) for of, label, ms in in_r if of == name and label in R_PEERS] or [(np.nan, "")])
        sets = models.data_sets(name) * COPIES_FOR_ML
        compiling, ours, _, converged = measure(zoo_model(name, "ml"), sets)
        bare = measure(zoo_model(name, "ml", starts=1, points=1, intervals="wald"), sets)[1]
        row = {"model": name, "compile": compiling, "ms": ours, "converged": converged, "peer": peer, "its ms": theirs}
        yield row | {"speed-up": theirs / ours, "speed-up doing only what R does": theirs / bare}


def posteriors(names, engines):
    for name in names:
        theirs, peer = best_sampler(name)
        row = {"model": name, "peer": peer, "its ESS/s": theirs}
        for engine in engines:
            if name in models.NAMES:
                problem = zoo_model(name, engine), models.data_sets(name)[: 10 if engine == "nuts" else None]
            else:
                problem = posteriordb_problem(name)
            compiling, each, ess, converged = measure(*problem)
            found = {"compile": compiling, "ms": each, "ESS/s": 1000 * ess / each, "converged": converged}
            row |= {f"{engine} {key}": value for key, value in (found | {"speed-up": found["ESS/s"] / theirs}).items()}
        yield row


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    engines = [word for word in sys.argv[1:] if word in ENGINES] or ENGINES
    others = [model.__name__ for model in posteriordb.MODELS] if SHARED.is_dir() else []
    names = [word for word in sys.argv[1:] if word not in ENGINES] or [*models.NAMES, *others]
    if zoo := [name for name in names if name in models.NAMES]:
        if "ml" in engines:
            show("Maximum likelihood", likelihoods(zoo))
        if samplers := [engine for engine in engines if engine != "ml"]:
            show("Posteriors", posteriors(zoo, samplers))
    if "nuts" in engines and (rest := [name for name in names if name in others]):
        show("posteriordb", posteriors(rest, ["nuts"]))
