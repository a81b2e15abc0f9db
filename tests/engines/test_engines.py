import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from scipy import stats

from study.engines import Laplace, MaximumLikelihood, Nuts, Target, lanes

TRACES = []
SAMPLERS = pytest.mark.parametrize("engine", [Nuts(), Laplace()], ids=lambda engine: engine.name)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def conjugate(tallies, events):
    TRACES.append(1)
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
    rate = numpyro.sample("rate", dist.Gamma(2, 1))
    numpyro.factor("tallies", tallies @ jnp.log(shares))
    numpyro.sample("events", dist.Poisson(rate), obs=events)
    numpyro.deterministic("interval", 1 / rate)


def conjugate_data(count, seed=0):
    generator = np.random.default_rng(seed)
    return {"tallies": 1.0 + generator.poisson(6, (count, 3)), "events": 1 + generator.poisson(2, (count, 5))}


@SAMPLERS
def test_matches_exact_posteriors_of_vector_constrained_and_deterministic_sites(engine):
    data = conjugate_data(12)
    fit = engine.fit(Target(conjugate), keys(12), data)
    tallies, total = data["tallies"], 2 + data["events"].sum(1)
    exact = {
        "shares": stats.beta(1 + tallies, 2 + tallies.sum(1, keepdims=True) - tallies),
        "rate": stats.gamma(total, scale=1 / 6),
        "interval": stats.invgamma(total, scale=6),
    }
    assert fit.keys() == exact.keys()
    for name, posterior in exact.items():
        ours = fit[name]
        assert ours.converged.all()
        assert np.abs((ours.estimate - posterior.mean()) / posterior.std() * np.sqrt(ours.ess)).max() < 4
        assert np.mean(ours.sd / posterior.std()) == pytest.approx(1, abs=0.03)
        assert np.mean(posterior.cdf(ours.lower)) == pytest.approx(0.025, abs=0.005)
        assert np.mean(posterior.cdf(ours.upper)) == pytest.approx(0.975, abs=0.005)


@SAMPLERS
def test_draws_are_equally_weighted_and_hold_every_site(engine):
    data = lanes.take(conjugate_data(1), 0)
    draws = engine.draws(Target(conjugate), jax.random.key(3), data)
    assert {name: value.shape for name, value in draws.items()} == {
        "shares": (4, 500, 3),
        "rate": (4, 500),
        "interval": (4, 500),
    }
    assert stats.kstest(draws["rate"].ravel(), stats.gamma(2 + data["events"].sum(), scale=1 / 6).cdf).statistic < 0.05


@pytest.mark.parametrize("engine", [Nuts(), Laplace(), MaximumLikelihood()], ids=lambda engine: engine.name)
def test_a_fit_depends_on_no_neighbour_and_is_never_traced_again(engine):
    data = conjugate_data(70, seed=1)
    alone = engine.fit(Target(conjugate), keys(70)[66:67], lanes.take(data, [66]))
    engine.draws(Target(conjugate), keys(1)[0], lanes.take(data, 0))
    TRACES.clear()
    together = engine.fit(Target(conjugate), keys(70), data)
    engine.draws(Target(conjugate), keys(2)[1], lanes.take(data, 1))
    assert not TRACES
    np.testing.assert_array_equal(alone["shares"].estimate[0], together["shares"].estimate[66])


@pytest.mark.parametrize("engine", [Nuts(), Laplace(), MaximumLikelihood()], ids=lambda engine: engine.name)
def test_impossible_data_fail_alone(engine):
    data = conjugate_data(3)
    data["tallies"][1] = np.nan
    fit = engine.fit(Target(conjugate), keys(3), data)["rate"]
    assert np.isfinite(fit.estimate).tolist() == fit.converged.tolist() == [True, False, True]


@pytest.mark.slow
def test_side_by_side_lanes_for_accelerators_give_the_same_fits(as_if_on_gpu):
    arguments = Target(conjugate), keys(3), conjugate_data(3)
    in_turn = Laplace().fit(*arguments)["shares"]
    as_if_on_gpu()
    np.testing.assert_allclose(Laplace().fit(*arguments)["shares"].estimate, in_turn.estimate, rtol=1e-6)


def banana(bend):
    first = numpyro.sample("first", dist.Normal())
    numpyro.sample("second", dist.Normal(bend * first**2, 1))


@pytest.mark.slow
def test_laplace_works_on_only_where_its_first_sample_fails():
    data = {"bend": np.array([0.0, *[1.5] * 8])}
    fit = Laplace().fit(Target(banana, integrate=()), keys(9), data)
    once = Laplace(attempts=1).fit(Target(banana, integrate=()), keys(9), data)
    assert np.isfinite(once["first"].rhat).sum() > np.isfinite(fit["first"].rhat).sum()
    assert once["first"].estimate[0] == fit["first"].estimate[0]
    assert fit["second"].converged.all()
    assert fit["first"].sd.mean() == pytest.approx(1, abs=0.12)


def test_laplace_hands_what_it_cannot_fit_to_nuts():
    fit = Laplace(samples=128, attempts=1).fit(Target(banana, integrate=()), keys(2), {"bend": np.array([0.0, 1.5])})[
        "second"
    ]
    assert np.isnan(fit.rhat).tolist() == [True, False]
    assert fit.estimate == pytest.approx([0, 1.5], abs=0.4)


def two_modes(gap, start=None):
    place = numpyro.sample("place", dist.Normal(0, 10), infer={"start": start})
    numpyro.factor("modes", -((jnp.abs(place) - gap) ** 2) * 50)


def test_nuts_says_when_its_chains_never_meet():
    assert not Nuts(chains=8, attempts=2).fit(Target(two_modes), keys(1), {"gap": np.ones(1)})["place"].converged


def test_nuts_starts_where_it_is_told_and_runs_longer_if_it_must():
    arguments = Target(two_modes), keys(8), {"gap": np.full(8, 5.0), "start": np.full(8, -5.0)}
    once, patient = (Nuts(samples=45, attempts=attempts).fit(*arguments)["place"] for attempts in (1, 3))
    assert not once.converged.all()
    assert patient.converged.all()
    assert patient.estimate == pytest.approx(-5, abs=0.05)


@SAMPLERS
def test_a_quantity_can_be_estimated_by_its_median(engine):
    data = conjugate_data(12)
    fit = engine.fit(Target(conjugate, medians=("interval",)), keys(12), data)["interval"]
    exact = stats.invgamma(2 + data["events"].sum(1), scale=6)
    assert exact.cdf(fit.estimate).mean() == pytest.approx(0.5, abs=0.015)


def logistic(x, y):
    coefficients = numpyro.sample("coefficients", dist.Normal(5, 0.01).expand([2]))
    numpyro.sample("y", dist.Bernoulli(logits=coefficients[0] + coefficients[1] * x), obs=y)
    numpyro.deterministic("odds_ratio", jnp.exp(coefficients[1]))


def test_ml_ignores_priors_agrees_with_statsmodels_and_flags_separation():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3, 80)) * [[1], [1000], [1]]
    y = (x / x.std(1, keepdims=True) + generator.logistic(size=x.shape) * [[1], [1], [0]] > 0).astype(int)
    fit = MaximumLikelihood().fit(Target(logistic), keys(3), {"x": x, "y": y})
    ours = fit["coefficients"]
    for row in (0, 1):
        theirs = sm.Logit(y[row], sm.add_constant(x[row])).fit(disp=0)
        np.testing.assert_allclose([ours.estimate[row], ours.sd[row]], [theirs.params, theirs.bse], rtol=1e-5)
        np.testing.assert_allclose([ours.lower[row], ours.upper[row]], theirs.conf_int().T, rtol=1e-5)
        assert fit["odds_ratio"].sd[row] == pytest.approx(np.exp(theirs.params[1]) * theirs.bse[1], rel=1e-5)
    assert ours.converged.all(1).tolist() == [True, True, False]


def extra_variance(y):
    mean, extra = numpyro.sample("mean", dist.Normal()), numpyro.sample("extra", dist.HalfNormal())
    numpyro.sample("y", dist.Normal(mean, jnp.sqrt(1 + extra**2)), obs=y)


def test_ml_finds_estimates_on_a_boundary_and_far_from_the_origin():
    generator = np.random.default_rng(1)
    y = generator.normal(size=(300, 40))
    y[200:] = 1e6 + 1e4 * y[200:]
    fit = MaximumLikelihood().fit(Target(extra_variance), keys(300), {"y": y})
    exact = np.sqrt(np.maximum(y.var(1) - 1, 0))
    assert fit["extra"].converged.all()
    np.testing.assert_allclose(fit["extra"].estimate ** 2, exact**2, rtol=1e-6, atol=1e-6)
    assert fit["extra"].estimate[exact == 0].max() < 1e-12
    np.testing.assert_array_equal(np.isnan(fit["extra"].sd), exact == 0)
    np.testing.assert_allclose(fit["mean"].sd, np.sqrt((1 + exact**2) / 40), rtol=1e-5)
