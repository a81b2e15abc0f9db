"""The simulator and the model behind a plan of counts, against arithmetic and brute force."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats
from scipy.special import logsumexp

from study.counts.plan.population import CountPopulation
from study.counts.plan.problem import stated_study
from study.counts.plan.question import CountScenario
from study.counts.plan.simulation import count_study, regression
from study.engines.terms import log_terms
from study.mixed.model import mixed_model

VALUES = {"rate": 12.0, "cv": 0.6, "r2": 0.3, "repeatability": 0.4}


def simulated(question, individuals, repeats, slots, **changes):
    """The entries of the data, with those of rows as (repeat, individual); and the model's own form of them."""
    plan = stated_study(
        question, CountScenario(**VALUES | {"r2": None if question == "repeatability" else 0.3} | changes)
    )
    left_out = "0" * (slots[0] == 1)
    simulate = jax.jit(lambda key: plan.simulate(key, individuals, repeats, *slots[::-1], 0.5, left_out)[0])
    data = jax.tree.map(np.asarray, simulate(jax.random.key(3)))
    by_repeat = {"count": data["response"].reshape(slots), "outcome": data.get("outcome")}
    by_repeat |= {"x": data["basis"].reshape(slots)} if question == "response" else {}
    return by_repeat, plan.methods["fit"].arguments(data)["data"]


def log_likelihood(data, parameters):
    def total(data):
        sites = handlers.trace(handlers.substitute(handlers.seed(mixed_model, 0), parameters)).get_trace(data).values()
        return sum(log_terms(site).sum() for site in sites if site.get("is_observed"))

    return float(jax.jit(total)(data))


def test_counts_have_the_stated_rate_cv_and_repeatability():
    count = simulated("repeatability", 50_000, 2, (2, 50_000))[0]["count"]
    biological = count.var() - count.mean()
    assert count.mean() == pytest.approx(6, rel=0.01)
    assert biological**0.5 / count.mean() == pytest.approx(0.6, rel=0.02)
    assert np.cov(count)[0, 1] / biological == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("covariate", ["individual", "observation"])
def test_a_covariate_explains_its_share_of_the_log_rate(covariate):
    data, _ = simulated("response", 50_000, 2, (2, 50_000), rate=1e6, covariate=covariate)
    log_rate = np.log(data["count"])
    assert log_rate.var() == pytest.approx(np.log1p(0.6**2), rel=0.02)
    assert np.corrcoef(log_rate.ravel(), data["x"].ravel())[0, 1] ** 2 == pytest.approx(0.3, abs=0.01)
    assert np.corrcoef(data["x"])[0, 1] == pytest.approx(float(covariate == "individual"), abs=0.02)


def test_an_individuals_own_rate_explains_its_share_of_the_outcome():
    data, _ = simulated("predictor", 50_000, 2, (2, 50_000))
    covariance = np.cov([*data["count"], data["outcome"]])
    assert covariance[0, 2] * covariance[1, 2] / (covariance[0, 1] * covariance[2, 2]) == pytest.approx(0.3, abs=0.02)


def test_a_replicate_takes_every_parameter_from_one_draw():
    sigma, population = np.arange(1.0, 51) / 50, CountPopulation.without_pilot().with_one_covariate("individual")
    draws = {"coefficients": np.column_stack([0 * sigma, sigma**2]), "sigma": sigma}
    plan = count_study(replace(population, parameters=draws), None, {"r2": "r2_latent"}, "ml")
    truth = jax.jit(jax.vmap(lambda key: plan.simulate(key, 2, 1, 2, 1)[1]))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(truth["r2"], (sigma**2 / (sigma**2 + 1))[truth["draw"]])
    assert stats.chisquare(np.bincount(truth["draw"], minlength=50)).pvalue > 0.001


@pytest.mark.parametrize(
    ("question", "repeats", "correlation"),
    [("response", 2, 0), ("predictor", 2, 0.5), ("predictor", 2, -0.97), ("response", 1, 0)],
)
def test_the_likelihood_of_padded_data_is_that_of_the_data_by_brute_force(question, repeats, correlation):
    n, sigma, among, mean = 20, 0.45, 0.4 * (repeats > 1), 5.0
    slope = 0.25 * (question == "response")
    data, posed = simulated(question, n, repeats, (3 if repeats > 1 else 1, 32))
    parameters = {
        "coefficients": np.array([np.log(2 * mean) - among**2 / 2, slope][: 1 + (question == "response")]),
        **{
            "sigma": sigma,
            "root_0": np.full((1, 1), among),
            "outcome_spread": 1.1,
            "raw_correlation": 2 * np.arctanh(correlation) * 0.3**0.5,
        },
        "outcome_coefficients": jax.numpy.array([0.1]),
    }

    count = data["count"][:repeats, :n]
    x = data["x"][:repeats, :n] if "x" in data else np.zeros_like(count)
    (own, of_own), (rest, of_rest) = (
        (grid, stats.norm.logpdf(grid) + np.log(grid[1] - grid[0]))
        for grid in (np.linspace(-7, 7, 701), np.linspace(-7, 7, 71))
    )
    relative = np.exp(among * own - among**2 / 2)
    rates = mean * np.exp(slope * x)[..., None, None] * relative[:, None] * np.exp(sigma * rest - sigma**2 / 2)
    heights = logsumexp(stats.poisson.logpmf(count[..., None, None], rates) + of_rest, axis=-1).sum(0) + of_own
    if question == "predictor":
        fitted = 0.1 + 1.1 * correlation * (relative - 1) / np.expm1(among**2) ** 0.5
        outcome = data["outcome"][:n, None]
        heights += stats.norm.logpdf(outcome, fitted, 1.1 * (1 - correlation**2) ** 0.5)
    assert log_likelihood(posed, parameters) == pytest.approx(logsumexp(heights, axis=-1).sum(), abs=0.02)


def test_the_regression_is_scipys_on_the_watched_counts():
    generator = np.random.default_rng(0)
    count, outcome = generator.poisson(5, (3, 3, 16)).astype(float), generator.normal(size=(3, 16))
    watched = np.broadcast_to((np.arange(3)[:, None] < 2) & (np.arange(16) < 11), count.shape)
    count[2] = 4
    found = regression(count, watched, outcome)
    for row in range(2):
        line = stats.linregress(count[row, :2, :11].sum(0), outcome[row, :11])
        assert (found.lower[row], found.upper[row]) == pytest.approx(stats.t.interval(0.95, 9, line.slope, line.stderr))
    assert np.isnan(found.estimate[2])
