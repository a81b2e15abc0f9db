"""ml and reml against R on every data set of the zoo.

Usage: python benchmarks/validation/engine_likelihood.py
It prints the largest difference of an estimate, in standard errors, and of a standard error, in per cent.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "zoo"))

import jax
import models
import numpy as np
import pandas as pd
from engine_posteriors import elements

from study import Model
from study.engines.computing import computing

SETTINGS = {"lme4_25_points": {"points": 25}, "lme4_reml": {"engine": "reml"}}


def fit_all(name, settings):
    sets, integrate = models.data_sets(name), ["u", "v"] if name == "crossed" else None
    method = Model(models.MODELS[name][1], "ml", quantities=models.quantities(name), integrate=integrate)
    data = {entry: np.stack([each[entry] for each in sets]) for entry in sets[0]}
    return method.configure(priors={}, sampler=settings).fit(jax.random.split(jax.random.key(0), len(sets)), data)


if __name__ == "__main__":
    reference = pd.read_csv(models.HERE / "reference/maximum_likelihood.csv").query("quantity != 'log_likelihood'")
    print("| Model | Peer | Estimates (SEs) | SEs (%) | Converged |\n" + "|---" * 5 + "|")
    for (name, peer), rows in reference.groupby(["model", "peer"], sort=False):
        with computing():
            fit = fit_all(name, SETTINGS.get(peer, {}))
        estimate, sd = (dict(elements({q: getattr(fit[q], field) for q in fit})) for field in ("estimate", "sd"))
        ours = np.array(
            [(estimate[row.quantity][row.data_set], sd[row.quantity][row.data_set]) for row in rows.itertuples()]
        )
        # On a boundary there is no SE, so the quantity's usual one stands in.
        unit = np.where(np.isnan(ours[:, 1]), rows["quantity"].map(lambda q, sd=sd: np.nanmedian(sd[q])), ours[:, 1])
        apart, ratio = np.abs(ours[:, 0] - rows["estimate"]) / unit, 100 * np.abs(ours[:, 1] / rows["se"] - 1)
        converged = np.all([each.converged.reshape(20, -1).all(1) for each in fit.values()], axis=0).sum()
        print(f"| {name} | {peer} | {apart.max():.4f} | {ratio.max():.2f} | {converged} |", flush=True)
