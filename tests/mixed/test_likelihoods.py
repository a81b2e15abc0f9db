import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, expit, gammaincc, gammaln, logsumexp

from study.mixed import families, individuals
from study.mixed.data import Form, GroupForm, MixedData
from study.mixed.distributions import (
    CountAndOutcome,
    PoissonLogNormal,
    RefractoryLogNormal,
    RefractoryTable,
    TweedieLogNormal,
    renewal_probability,
)
from study.mixed.events import count_events
from study.mixed.quadrature import log_gamma
from study.mixed.responses import Binomial, NegativeBinomial, Poisson, Truncated, WithOwnEffect, ZeroInflated

CASES = pytest.mark.parametrize(
    ("mean", "sigma"), [(0.3, 0.8), (4, 1e-4), (4, 0.8), (2000, 0.02), (2000, 0.8), (1e6, 0.3)]
)


def brute_force(count, location, sigma, log_factor=lambda rate: 0):
    """The marginal log density, in 64 bits, on a grid far finer than any feature."""
    counted = count * sigma**2 > 100
    centre, width = np.where(counted, np.log(count + 0.5), location), np.where(counted, (count + 0.5) ** -0.5, sigma)
    grid = centre + width * np.linspace(-12, 12, 4001)[:, None]
    terms = stats.poisson.logpmf(count, np.exp(grid)) + stats.norm.logpdf(grid, location, sigma)
    return logsumexp(terms + log_factor(np.exp(grid)), axis=0) + np.log(grid[1] - grid[0])


def rates_and_counts(mean, sigma):
    generator = np.random.default_rng(0)
    rate = mean * np.exp(sigma * generator.normal(size=60))
    return rate, generator.poisson(rate).astype(float), generator.normal(size=60)


@jax.jit
@jax.value_and_grad
def total_and_gradient(parameters, count):
    return PoissonLogNormal(parameters[0], jax.numpy.exp(parameters[1])).log_prob(count).sum()


@CASES
def test_poisson_lognormal_and_its_gradient_match_brute_force(mean, sigma):
    _, count, _ = rates_and_counts(mean, sigma)
    at = np.log([mean, sigma])

    def exact(parameters):
        return brute_force(count, parameters[0], np.exp(parameters[1])).sum()

    total, gradient = total_and_gradient(at, count)
    assert total == pytest.approx(exact(at), abs=60 * 5e-5)
    slopes = [(exact(at + step) - exact(at - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert gradient == pytest.approx(np.array(slopes), rel=1e-3, abs=0.02)


@CASES
@pytest.mark.parametrize("correlation", [0, -0.7, 0.98])
def test_count_and_outcome_match_brute_force(mean, sigma, correlation):
    rate, count, noise = rates_and_counts(mean, sigma)
    slope, residual_sd = correlation / rate.std(), np.sqrt(1 - correlation**2)
    outcome = 3 + slope * rate + residual_sd * noise
    exact = brute_force(
        count, np.log(mean), sigma, lambda rate: stats.norm.logpdf(outcome, 3 + slope * rate, residual_sd)
    )
    pair = CountAndOutcome(np.log(mean / 2), sigma, 3.0, 2 * slope, residual_sd, exposure=2.0)
    ours = jax.jit(CountAndOutcome.log_prob)(pair, np.stack([count, outcome], -1))
    np.testing.assert_allclose(ours, exact, atol=2e-3)
    assert abs(np.mean(ours - exact)) < 2e-4


def test_log_gamma_and_its_slope_match_scipy():
    x = np.geomspace(1e-6, 1e12, 300)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_gamma)))(x)
    np.testing.assert_allclose(value, gammaln(x), rtol=1e-13, atol=1e-10)
    np.testing.assert_allclose(slope, digamma(x), rtol=1e-12, atol=2e-10)


@pytest.mark.parametrize("dispersion", [0.05, 3.0, 1e8])
def test_negative_binomial_matches_scipy_up_to_the_poisson_limit(dispersion):
    count = np.array([0.0, 1, 7, 60])
    exact = stats.poisson(7) if dispersion > 1e6 else stats.nbinom(dispersion, dispersion / (dispersion + 7))
    ours = jax.jit(NegativeBinomial.log_prob)(NegativeBinomial(np.log(7), dispersion), count)
    np.testing.assert_allclose(ours, exact.logpmf(count), atol=1e-4)


def over_normal(log_likelihood, location, sigma):
    grid = location + sigma * np.linspace(-7, 7, 701)[:, None]
    return logsumexp(log_likelihood(grid) + stats.norm.logpdf(grid, location, sigma), axis=0) + np.log(sigma * 0.02)


@jax.jit
def repeated_log_prob(count, log_mean, among, sigma):
    form = Form(families.PoissonLogNormalFamily(), groups=(GroupForm("bird", len(count)),))
    scatter = families.Scatter(lambda log_mean: PoissonLogNormal(log_mean, sigma), None, sigma)
    return individuals.log_likelihoods(MixedData(form, count.T.ravel(), None), scatter, log_mean, among, None)


@pytest.mark.parametrize(("mean", "among", "sigma"), [(0.5, 0.6, 0.4), (10, 0.2, 0.2), (200, 0.5, 0.1)])
def test_repeated_counts_match_brute_force(mean, among, sigma):
    random = np.random.default_rng(0)
    count = random.poisson(mean * random.lognormal(random.normal(0, among, (5, 1)), sigma, (5, 3))).astype(float)

    def given(log_means):
        def one(each):
            return over_normal(lambda own: stats.poisson.logpmf(each, np.exp(own + log_means.T)), 0, sigma)

        return np.array([sum(map(one, row)) for row in count]).T

    exact = over_normal(given, np.log(mean), among)
    np.testing.assert_allclose(repeated_log_prob(count, np.log(mean), among, sigma), exact, atol=2e-3)


@pytest.mark.parametrize(("mean", "sigma", "shape"), [(0.5, 0.5, 2.0), (8, 0.3, 4.0), (100, 0.3, 1.0)])
def test_refractory_counts_match_brute_force(mean, sigma, shape):
    count = np.round(mean * np.array([0.5, 1, 1.5])) + np.arange(3)
    exact = over_normal(
        lambda z: np.log(np.maximum(renewal_probability(count, np.exp(z), shape), 1e-300)), np.log(mean), sigma
    )
    counts = RefractoryLogNormal(np.full(3, np.log(mean)), sigma, RefractoryTable.of(count, shape))
    np.testing.assert_allclose(jax.jit(RefractoryLogNormal.log_prob)(counts, count), exact, atol=2e-3)


def test_renewal_probabilities_are_those_of_events_simulated_one_by_one():
    times = np.random.default_rng(0).gamma(3, 1 / 3, (100_000, 40)).cumsum(1) - 15
    shares = np.bincount(((times > 0) & (times < 2.5)).sum(1), minlength=7)[:7] / 100_000
    np.testing.assert_allclose(renewal_probability(np.arange(7.0), np.array(2.5), 3), shares, atol=0.005)


@pytest.mark.parametrize(("dispersion", "power", "sigma"), [(1.0, 1.5, 0.4), (0.1, 1.2, 0.2), (2.0, 1.8, 0.6)])
def test_tweedie_matches_a_poisson_sum_of_gammas(dispersion, power, sigma):
    amount, pieces = np.array([0, 0.4, 1, 3]), np.arange(1, 150)[:, None, None]

    def given(log_mean):
        rate = np.exp((2 - power) * log_mean) / (dispersion * (2 - power))
        scale = dispersion * (power - 1) * np.exp((power - 1) * log_mean)
        total = stats.gamma.logpdf(np.maximum(amount, 1e-9), pieces * (2 - power) / (power - 1), scale=scale)
        return np.where(amount > 0, logsumexp(stats.poisson.logpmf(pieces, rate) + total, axis=0), -rate)

    ours = jax.jit(TweedieLogNormal.log_prob)(TweedieLogNormal(np.zeros(4), sigma, dispersion, power), amount)
    np.testing.assert_allclose(ours, over_normal(given, 0, sigma), atol=2e-3)


def truncated_poisson(log_mean):
    return Truncated(Poisson(log_mean))


@pytest.mark.parametrize(("location", "sigma"), [(-3, 0.5), (0, 0.05), (0, 1), (2, 1), (6, 0.3)])
def test_a_truncated_count_with_its_own_effect_matches_brute_force(location, sigma):
    count = np.unique(np.ceil(np.exp(location + sigma * np.array([-2, 0, 2]))) + np.arange(3)[:, None])
    exact = over_normal(
        lambda z: stats.poisson.logpmf(count, np.exp(z)) - np.log(-np.expm1(-np.exp(z))), location, sigma
    )
    ours = WithOwnEffect(truncated_poisson, np.full(len(count), location * 1.0), sigma)
    np.testing.assert_allclose(jax.jit(WithOwnEffect.log_prob)(ours, count), exact, atol=2e-3)


@pytest.mark.parametrize(("location", "sigma", "trials"), [(0, 0.01, 5), (0, 1.5, 5), (3, 1, 10), (-2, 1, 200)])
def test_a_binomial_with_its_own_effect_matches_brute_force(location, sigma, trials):
    successes = np.unique(np.linspace(0, trials, 11).round())
    exact = over_normal(lambda z: stats.binom.logpmf(successes, trials, expit(z)), location, sigma)
    ours = WithOwnEffect(Binomial, np.full(len(successes), location * 1.0), sigma, float(trials))
    np.testing.assert_allclose(jax.jit(WithOwnEffect.log_prob)(ours, successes), exact, atol=2e-3)


@pytest.mark.parametrize("log_mean", [-60.0, -200.0, -2000.0])
def test_a_truncated_count_whose_mean_underflows_is_one(log_mean):
    for count in (Poisson(log_mean), NegativeBinomial(log_mean, 2.0)):
        assert (Truncated(count).log_prob(1.0), Truncated(count).mean) == pytest.approx((0, 1), abs=1e-8)


def scipys_nbinom(mean, dispersion):
    return stats.nbinom(dispersion, dispersion / (dispersion + mean))


@pytest.mark.parametrize(
    ("count", "exact", "is_truncated", "zeros"),
    [
        (Poisson(np.log(0.002)), stats.poisson(0.002), True, 0),
        (Poisson(np.log(3)), stats.poisson(3), False, 0.3),
        (NegativeBinomial(np.log(0.3), 0.4), scipys_nbinom(0.3, 0.4), True, 0),
        (NegativeBinomial(np.log(6), 2.0), scipys_nbinom(6, 2), True, 0.2),
        (Binomial(np.log(0.25), 12.0), stats.binom(12, 0.2), False, 0.1),
    ],
)
def test_truncation_and_extra_zeros_have_the_right_probabilities_means_and_draws(count, exact, is_truncated, zeros):
    values = np.arange(13.0 if isinstance(count, Binomial) else 150.0)
    chances = exact.pmf(values) * ((values > 0) / exact.sf(0) if is_truncated else 1) * (1 - zeros) + zeros * (
        values == 0
    )
    ours = Truncated(count) if is_truncated else count
    ours = ZeroInflated(ours, np.log(zeros / (1 - zeros)), is_hurdle=is_truncated) if zeros else ours
    drawn, log_chances = jax.jit(lambda key: (ours.sample(key, (100_000,)), ours.log_prob(values)))(jax.random.key(0))
    np.testing.assert_allclose(np.exp(log_chances)[chances > 1e-300], chances[chances > 1e-300], rtol=1e-6)
    assert ours.mean == pytest.approx(chances @ values)
    assert fits(drawn, lambda count: np.append(0, chances.cumsum())[count.astype(int) + 1]) > 0.001


draw_counts = jax.jit(count_events)


def fits(counts, cdf):
    """The p-value of a randomised probability integral transform."""
    counts = np.asarray(counts)
    below, at = cdf(counts - 1), cdf(counts)
    return stats.kstest(below + (at - below) * np.random.default_rng(0).random(len(counts)), "uniform").pvalue


@pytest.mark.parametrize("mean", [0.01, 0.3, 9.99, 10, 37.5, 2000, 1e9])
def test_counts_are_poisson(mean):
    assert fits(draw_counts(jax.random.key(1), np.full(200_000, float(mean)), 0.0), stats.poisson(mean).cdf) > 0.001


@pytest.mark.parametrize(("mean", "refractory"), [(0.3, 0.5), (4, 0.01), (4, 0.8), (300, 0.6)])
def test_refractory_counts_are_a_stationary_gamma_renewal_process(mean, refractory):
    shape = 1 / (1 - refractory)

    def overshoot(events):
        """E max(0, time of that many intervals - mean), with intervals of mean 1."""
        events = np.maximum(events, 1e-12)
        return events * gammaincc(events * shape + 1, mean * shape) - mean * gammaincc(events * shape, mean * shape)

    counts = draw_counts(jax.random.key(2), np.full(200_000, float(mean)), refractory)
    assert fits(counts, lambda count: overshoot(count + 1) - overshoot(count)) > 0.001
    assert counts.mean() == pytest.approx(mean, abs=4 * np.sqrt(mean / 200_000))
