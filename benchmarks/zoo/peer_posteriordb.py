"""Stan and nutpie on the posteriordb models, timed as on the zoo, over three seeds.

Usage: CMDSTAN=... python peer_posteriordb.py BUILD_FOLDER [MODEL ...]. nutpie gets the models that have no loop.
"""

import json
import logging
import resource
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats
from cmdstanpy import CmdStanModel

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[2] / "shared"
SEEDS = 3
logging.getLogger("cmdstanpy").disabled = True


def eight_schools_noncentered(y, sigma, **_):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("seen", pm.Deterministic("theta", theta), sigma, observed=y)


def arK(y, **_):
    lagged = np.stack([y[5 - lag : -lag] for lag in range(1, 6)], axis=1)
    mean = pm.Normal("alpha", 0, 10) + lagged @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("seen", mean, pm.HalfCauchy("sigma", 2.5), observed=y[5:])


def gp_pois_regr(x, k, **_):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    covariance = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / rho**2 / 2) + 1e-10 * np.eye(len(x))
    f = pm.Deterministic("f", pt.linalg.cholesky(covariance) @ pm.Normal("z", shape=len(x)))
    pm.Potential("seen", (k * f - pt.exp(f)).sum())


def low_dim_gauss_mix(y, **_):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    parts = [pt.log(share / sigma[k]) - ((y - mu[k]) / sigma[k]) ** 2 / 2 for k, share in enumerate([theta, 1 - theta])]
    pm.Potential("seen", pt.logaddexp(*parts).sum())


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    mean = pm.Normal("alpha", pmualpha, psalpha) + pm.Normal("beta", pmubeta, psbeta) * x
    pm.Normal("seen", mean, pm.HalfFlat("sigma"), observed=y)


def blr(X, y, **_):
    pm.Normal("seen", X @ pm.Normal("beta", 0, 10, shape=X.shape[1]), pm.HalfNormal("sigma", 10), observed=y)


def processor_seconds(who):
    return sum(resource.getrusage(who)[:2])


def report(label, sample, draws_of, quantities, clock):
    seconds, worst = 0.0, []
    for seed in range(SEEDS):
        began = clock()
        fit = sample(seed)
        seconds += (clock() - began) / SEEDS
        draws = np.dstack([draws_of(fit, quantity).reshape(4, 500, -1) for quantity in quantities])
        worst.append(min(float(array_stats.ess(each)) for each in np.moveaxis(draws, 2, 0)))
    ess = np.median(worst)
    print(f"{label}: ms_per_fit={1000 * seconds:.0f} worst_ess={ess:.0f} ess_per_s={ess / seconds:.0f}", flush=True)


def time_peers(name, quantities, build):
    path = SHARED / f"data/posteriordb/{name}.json"
    stan = CmdStanModel(stan_file=shutil.copy2(HERE / f"stan/{name}.stan", build), stanc_options={"O1": True})
    settings = {"iter_warmup": 400, "iter_sampling": 500, "parallel_chains": 1, "show_progress": False}
    report(
        f"{name} stan",
        lambda seed: stan.sample(str(path), seed=seed, **settings),
        lambda fit, quantity: fit.stan_variable(quantity),
        quantities,
        lambda: processor_seconds(resource.RUSAGE_CHILDREN),
    )
    if name not in globals():
        return
    with pm.Model() as model:
        globals()[name](**{key: np.array(values) for key, values in json.loads(path.read_text()).items()})
    compiled, options = nutpie.compile_pymc_model(model), {"draws": 500, "tune": 400, "chains": 4, "cores": 1}
    for kind in ("diag", "low_rank"):
        report(
            f"{name} {kind}",
            lambda seed, kind=kind: nutpie.sample(compiled, seed=seed, progress_bar=False, adaptation=kind, **options),
            lambda fit, quantity: fit.posterior[quantity].values,
            quantities,
            time.process_time,
        )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name, rows in pd.read_csv(SHARED / "reference/posteriordb.csv").groupby("model", sort=False):
        if name in sys.argv[2:] or not sys.argv[2:]:
            time_peers(name, rows["quantity"].str.partition("[")[0].unique(), sys.argv[1])
