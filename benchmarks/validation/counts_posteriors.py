"""`glmm` and `mem` against long NUTS runs: of the `same` definition, or of one that samples every `latent` rate.

Usage: python benchmarks/validation/counts_posteriors.py glmm|mem same|latent [N_OBSERVATIONS]
Without a size it takes the 60 data sets of simulated_counts.csv; with one, it simulates means of 0.3 and 2,000.
Each data set is fitted with 20 seeds. z is one fit's distance from NUTS, over their joint Monte Carlo error.
"""

import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from study.counts import STUDY
from study.engines import Nuts
from study.engines.computing import computing

SEEDS = 20


def relative_rate(count, explained, explained_variance):
    """Centred where the counts say much about each rate, and non-centred where they say little."""
    sigma = numpyro.sample("sigma", dist.HalfNormal(1), infer={"start": 0.2})
    intercept = numpyro.sample("intercept", dist.Normal(0, 5), infer={"start": jnp.log(count.mean())})
    variance = explained_variance + sigma**2
    location = intercept + explained - variance / 2
    raw = numpyro.sample("raw", dist.ImproperUniform(dist.constraints.real, (), count.shape), infer={"start": 0})
    width = (1 / sigma**2 + count.mean()) ** -0.5
    log_rate = (
        location + width * raw + width**2 * count.mean() * (jnp.log(count + 0.5) - location) * (count.mean() > 10)
    )
    numpyro.factor("rates", (dist.Normal(location, sigma).log_prob(log_rate) + jnp.log(width)).sum())
    numpyro.factor("counts", (count * log_rate - jnp.exp(log_rate)).sum())
    return jnp.exp(log_rate - intercept), sigma, numpyro.deterministic("expected_cv", jnp.sqrt(jnp.expm1(variance)))


def glmm(count, x):
    slope = numpyro.sample("slope", dist.Normal(0, 1), infer={"start": 0.1})
    scores = (x - x.mean()) / x.std(ddof=1)
    # The population's variance of x is not the sample's: the log of their ratio has the variance (kurtosis - 1) / n.
    error = jnp.sqrt(((scores**4).mean() / (scores**2).mean() ** 2 - 1) / len(x))
    explained = slope**2 * jnp.exp(error * numpyro.sample("chance", dist.Normal(0, 1)))
    _, sigma, _ = relative_rate(count, slope * scores, explained)
    numpyro.deterministic("r2", explained / (explained + sigma**2))


def mem(count, outcome):
    rate, _, cv = relative_rate(count, 0, 0)
    mean, spread = numpyro.sample("mean", dist.Normal(0, 2.5)), numpyro.sample("spread", dist.HalfNormal(2.5))
    correlation = numpyro.sample("correlation", dist.Uniform(-1, 1))
    r2 = numpyro.deterministic("r2", correlation**2)
    fitted = dist.Normal(mean + correlation * spread * (rate - 1) / cv, spread * jnp.sqrt(1 - r2))
    numpyro.sample("outcome", fitted, obs=(outcome - outcome.mean()) / outcome.std(ddof=1))


def data_sets(size):
    if size is None:
        table = np.genfromtxt(Path(__file__).parents[2] / "tests/data/simulated_counts.csv", delimiter=",", names=True)
        return {name: table[name].reshape(60, 100) for name in ("count", "x", "outcome")}
    means = np.repeat([0.3, 2000.0], 10 if size < 1000 else 1)
    keys = jax.random.split(jax.random.key(0), len(means))
    return jax.vmap(lambda key, mean: STUDY.simulate(key, mean, 0.6, n_observations=size)[0])(keys, means)


def compare(name, reference, size=None):
    method = STUDY.methods[name]
    data = method.arguments(data_sets(size))
    keys = jax.random.split(jax.random.key(1), (SEEDS + 1, len(data["count"])))
    engine = Nuts(samples=2500 if data["count"].shape[1] < 1000 else 500, target_accept=0.9, attempts=2)
    fits = [method.fit(seed, data) for seed in keys[1:]]
    explicit = replace(method.target, model={"glmm": glmm, "mem": mem}[name], priors=())
    target = {"same": method.target, "latent": explicit}[reference]
    report(f"{name}, {reference},", fits, engine.fit(target, keys[0], data))


def report(name, fits, long):
    for quantity, reference in long.items():
        mean, sd, lower, upper, _, ess, converged = np.moveaxis(np.array([fit[quantity] for fit in fits]), 1, 0)
        z = (mean - reference.estimate) / (reference.sd * np.sqrt(1 / ess + 1 / reference.ess))
        bias = np.abs(mean.mean(0) - reference.estimate) / reference.sd
        ends = np.abs([lower.mean(0) - reference.lower, upper.mean(0) - reference.upper]) / reference.sd
        ratio = sd.mean(0) / reference.sd
        print(
            f"{name} {quantity}: {converged.mean():.0%} converged, least ESS {ess.min():.0f}; "
            f"z has RMS {np.sqrt((z**2).mean()):.2f} and is at most {np.abs(z).max():.1f}. Averaged over seeds, means "
            f"are within {bias.max():.3f} posterior SD, interval ends within {ends.max():.2f}, and SDs are "
            f"{ratio.min():.2f} to {ratio.max():.2f} of NUTS's. "
            f"NUTS: {reference.converged.mean():.0%} converged, least ESS {reference.ess.min():.0f}."
        )


if __name__ == "__main__":
    with computing():
        compare(*sys.argv[1:3], *map(int, sys.argv[3:]))
