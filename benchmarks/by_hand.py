"""The count models' hand-written integrals and back-fitting, beside the general engines on the plain models.

Usage: python benchmarks/by_hand.py. One core, compilation apart. A hand-written part stays only while it is faster.
"""

import tempfile
import time
from pathlib import Path

from zoo_speed import measure  # isort: skip, since it sets the threads before JAX starts

import counts
import counts_fit
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from peers import counts_nuts

import study
from study import Model
from study.counts import STUDY
from study.counts.plan.problem import stated_study
from study.counts.plan.question import CountScenario
from study.engines import Laplace, MaximumLikelihood

ML = MaximumLikelihood(starts=1, points=1, intervals="wald")


def scaled(name, size):
    return sample(f"sd_{name}", dist.HalfNormal(1)) * sample(name, dist.Normal().expand([size]))


def repeated(count):
    log_rate = scaled("among", count.shape[1]) + scaled("within", count.size).reshape(count.shape)
    sample("count", dist.Poisson(jnp.exp(sample("intercept", dist.Normal(0, 5)) + log_rate)), obs=count)


def crossed(visits, offset, covariates, bird, day, observer):
    log_mean = sample("intercept", dist.Normal(0, 5)) + covariates @ sample("slopes", dist.Normal().expand([2]))
    log_mean += scaled("bird", 150)[bird] + scaled("day", 50)[day] + scaled("observer", 8)[observer]
    sample("visits", dist.Poisson(jnp.exp(log_mean + offset + scaled("row", len(visits)))), obs=visits)


def timed(method, sets):
    """Milliseconds a fit and its ESS, once every fallback that these data need has been compiled."""
    measure(method, sets)
    return measure(method, sets)[1:3]


def compare(work, by_hand, general):
    """Each is milliseconds a fit, and its ESS."""
    (ours, our_ess), (theirs, their_ess) = by_hand, general
    print(
        f"| {work} | {ours:.3g} | {theirs:.3g} | {theirs / ours * np.nan_to_num(our_ess / their_ess, nan=1):.1f} |",
        flush=True,
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("| Work | By hand (ms) | General (ms) | By hand is faster by |\n|---|---|---|---|")
    table = np.genfromtxt(counts.COUNTS, delimiter=",", names=True)
    sets = [{name: rows[name] for name in ("count", "x", "outcome")} for rows in table.reshape(60, 100)]
    for name, model, engine in (
        ("glmm_ml", counts_nuts.glmm, ML),
        ("glmm", counts_nuts.glmm, Laplace(starts=1)),
        ("mem", counts_nuts.measurement_error, Laplace(starts=1)),
    ):
        plain = Model(model, engine, quantities=["r2"], integrate=["noise"])
        compare(name, timed(STUDY.methods[name], sets), timed(plain, sets))

    generator = np.random.default_rng(0)
    rates = np.exp(2 + generator.normal(0, 0.3, (60, 1, 32)) + generator.normal(0, 0.3, (60, 4, 32)))
    sets = [{"count": generator.poisson(rate)} for rate in rates]
    plain = Model(repeated, ML, quantities=["sd_among"], integrate=["among", "within"])
    planners = stated_study("repeatability", CountScenario(rate=1, cv=1, repeatability=0.5))
    entries = planners.simulate(jax.random.key(0), 32, 4, 32, 4)[0]
    padded = [jax.tree.map(np.asarray, entries | {"response": 1.0 * each["count"].ravel()}) for each in sets]
    compare("a plan's fit", timed(planners.methods["fit"], padded), timed(plain, sets))

    rows = counts_fit.simulate(1500)
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder, "counts.csv"), index=False)
        for seed in (0, 1):
            began = time.process_time()
            fit = study.fit_counts(file, counts_fit.FORMULA, exposure="minutes", seed=seed).parameters
    by_hand = (
        1000 * (time.process_time() - began),
        fit.query("quantity in ('coefficient', 'cv_b', 'sigma')")["ess"].min(),
    )
    covariates = np.column_stack([rows["age"], rows["sex"] == "male"])
    data = {name: rows[name].to_numpy() for name in ("visits", "bird", "day", "observer")}
    data |= {
        "offset": np.log(rows["minutes"].to_numpy() / 75),
        "covariates": (covariates - covariates.mean(0)) / covariates.std(0),
    }
    quantities = ["intercept", "slopes", *(f"sd_{name}" for name in ("bird", "day", "observer", "row"))]
    compare("fit counts", by_hand, measure(Model(crossed, quantities=quantities), [data])[1:3])
