"""A posterior engine against long runs of other samplers: Stan on the zoo and posteriordb, NumPyro on the gallery.

Usage: python benchmarks/validation/engine_posteriors.py ENGINE [MODEL ...]
For each model it prints the largest difference in mean, SD and the two limits, in Monte Carlo SEs of both sides.
`--reference` in place of ENGINE runs NumPyro's MCMC on the gallery and rewrites its summaries; that needs funsor.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("PJRT_NPROC", "1")
sys.path.append(str(Path(__file__).resolve().parents[1] / "zoo"))

import gallery
import jax
import models
import numpy as np
import pandas as pd
import posteriordb
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from study import Model
from study.engines.computing import computing

ZOO, SHARED = models.HERE, models.HERE.resolve().parents[2] / "shared"
SEEDS = 16
MOST_ESS = 10_000  # NUTS's bulk ESS can exceed its draws, but that of a square or a tail does not
STATISTICS = {"mean": "estimate", "sd": "sd", "lower": "lower", "upper": "upper"}


def elements(arrays, first=0):
    """Each element of arrays that lead with one other axis, under its name."""
    for name, values in arrays.items():
        values = np.asarray(values)
        for index in np.ndindex(values.shape[1:]):
            yield (f"{name}[{index[0] + first}]" if index else name), values[:, *index]


def summarised(draws):
    return np.array([draws.mean(-1), draws.std(-1), *np.quantile(draws, [0.025, 0.975], axis=-1)])


def write_reference(names):
    path = ZOO / "reference/gallery.csv"
    for name in names or gallery.MODELS:
        rows = pd.read_csv(path).query("model != @name").to_numpy().tolist() if path.exists() else []
        model, data, quantities, _ = gallery.MODELS[name]
        sampler = NUTS(model, target_accept_prob=0.95)
        run = MCMC(
            sampler, num_warmup=1000, num_samples=5000, num_chains=4, chain_method="vectorized", progress_bar=False
        )
        run.run(jax.random.key(0), **jax.tree.map(jax.numpy.asarray, data))
        for quantity, draws in elements({each: run.get_samples()[each] for each in quantities}):
            rows.append([name, quantity, *summarised(draws), float(effective_sample_size(draws.reshape(4, -1)))])
        print(name, "divergent:", run.get_extra_fields()["diverging"].sum(), flush=True)
        pd.DataFrame(rows, columns=["model", "quantity", *STATISTICS, "ess"]).round(5).to_csv(path, index=False)


def problems():
    """Each model's name, function, data, reference summaries, and the number of its arrays' first element."""
    for name in models.NAMES:
        for number, rows in pd.read_csv(ZOO / f"reference/{name}_stan.csv").groupby("data_set"):
            yield name, models.MODELS[name][1], models.data_sets(name)[number], rows, 0
    for name, rows in pd.read_csv(ZOO / "reference/gallery.csv").groupby("model", sort=False):
        yield name, *gallery.MODELS[name][:2], rows, 0
    if SHARED.is_dir():
        reference = pd.read_csv(SHARED / "reference/posteriordb.csv").rename(columns={"draws": "ess"})
        for model in posteriordb.MODELS:
            data = json.loads((SHARED / f"data/posteriordb/{model.__name__}.json").read_text())
            arrays = {name: np.array(values) for name, values in data.items()}
            yield model.__name__, model, arrays, reference[reference["model"] == model.__name__], 1


def differences(method, data, rows, first):
    """(quantity, statistic) in Monte Carlo SEs, and the fits. Ours are from the spread over seeds."""
    keys, generator = jax.random.split(jax.random.key(1), SEEDS), np.random.default_rng(0)
    fit = method.fit(keys, {name: np.stack([values] * SEEDS) for name, values in data.items()})
    ours = [dict(elements({name: getattr(fit[name], field) for name in fit}, first)) for field in STATISTICS.values()]
    draws = [method.draws(key, data) for key in keys[:4]]
    pooled = dict(elements({name: np.concatenate([np.concatenate(one[name]) for one in draws]) for name in fit}, first))
    scores = []
    for row in rows.to_dict("records"):
        values = np.array([each[row["quantity"]] for each in ours])
        theirs = summarised(generator.choice(pooled[row["quantity"]], (100, int(min(row["ess"], MOST_ESS))))).var(1)
        scores.append((values.mean(1) - [row[name] for name in STATISTICS]) / np.sqrt(values.var(1) / SEEDS + theirs))
    return np.array(scores), fit


def compare(engine, names):
    print("| Model | Mean | SD | Lower | Upper | Worst | Converged | By NUTS | Seconds |\n" + "|---" * 9 + "|")
    for name, model, data, rows, first in problems():
        if name in names or not names:
            began, quantities = time.process_time(), dict.fromkeys(rows["quantity"].str.partition("[")[0])
            method = Model(model, engine, quantities=list(quantities))
            method.vet(data, quantities)
            scores, fit = differences(method, data, rows, first)
            converged = np.all([each.converged.reshape(SEEDS, -1).all(1) for each in fit.values()], axis=0).sum()
            by_nuts = np.isfinite(next(iter(fit.values())).rhat.reshape(SEEDS, -1)[:, 0]).sum()
            largest = [f"{column[np.abs(column).argmax()]:.1f}" for column in scores.T]
            worst, seconds = rows["quantity"].iloc[np.abs(scores).max(1).argmax()], time.process_time() - began
            print(
                "|", " | ".join(map(str, [name, *largest, worst, converged, by_nuts, round(seconds)])), "|", flush=True
            )


if __name__ == "__main__":
    with computing():
        if sys.argv[1] == "--reference":
            write_reference(sys.argv[2:])
        else:
            compare(sys.argv[1], sys.argv[2:])
