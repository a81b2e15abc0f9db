"""Against long runs of NumPyro's own MCMC and of Stan, whose summaries are kept in benchmarks/zoo/reference."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, plate, sample
from scipy import stats
from scipy.special import expit, softmax

from study import Model
from study.definition import Trouble

SEEDS = 6
# The rest of the gallery is slow to compile, and is left to benchmarks/validation/engine_posteriors.py.
GALLERY = "n_mixture capture_recapture item_response frailty spline mixture ordinal volatility assorted walk"


def assert_agrees(fit, reference):
    """Within four Monte Carlo SEs. Those of an SD and a limit allow for tails as heavy as an exponential's."""
    for row in reference.to_dict("records"):
        ours = fit[row["quantity"]]
        assert ours.converged.all(), row["quantity"]
        error = row["sd"] * np.sqrt(1 / ours.ess.sum() + 1 / row["ess"])
        for field, column, multiple in (
            ("estimate", "mean", 1),
            ("sd", "sd", 1.4),
            ("lower",) * 2 + (4,),
            ("upper",) * 2 + (4,),
        ):
            assert getattr(ours, field).mean() == pytest.approx(row[column], abs=4 * multiple * error), row["quantity"]


@pytest.mark.parametrize(("name", "engine"), [*((name, "auto") for name in GALLERY.split()), ("walk", "nuts")])
@pytest.mark.slow
def test_models_as_users_write_them_agree_with_numpyro(zoo, gallery, fitted, name, engine):
    model, data, quantities, _ = gallery[name]
    method = Model(model, engine, quantities=quantities)
    method.vet(data, quantities)
    reference = pd.read_csv(zoo.HERE / "reference/gallery.csv").query("model == @name")
    fit = fitted(method, [data] * (SEEDS if engine == "auto" else 2))
    assert_agrees(fit, reference)
    assert np.isnan([each.rhat for each in fit.values()]).all() == (engine == "auto")  # it needed no sampler


@pytest.mark.parametrize(("name", "engine"), [("meta", "nuts"), ("meta", "laplace")])
def test_centred_hierarchies_agree_with_stan(zoo, fitted, name, engine):
    method = Model(zoo.MODELS[name][1], engine, quantities=zoo.quantities(name))
    for number, reference in pd.read_csv(zoo.HERE / f"reference/{name}_stan.csv").groupby("data_set"):
        assert_agrees(fitted(method, [zoo.data_sets(name)[number]] * SEEDS), reference)


@pytest.mark.slow
def test_nuts_samples_a_correlated_hierarchy_that_the_data_say_nothing_of(fitted):
    def funnel(y):
        tau = sample("tau", dist.LogNormal(0, 1.5))
        with plate("groups", 8):
            sample("u", dist.MultivariateNormal(jnp.ones(2), scale_tril=tau * jnp.array([[1, 0], [0.9, 0.3]])))
        sample("y", dist.Normal(), obs=y)

    tau = fitted(Model(funnel, "nuts", quantities=["tau"], medians=["tau"]), [{"y": 0.0}] * 4)["tau"]
    assert tau.converged.all()
    levels = stats.norm(0, 1.5).cdf(np.log([tau.lower, tau.estimate, tau.upper])).mean(1)
    np.testing.assert_allclose(levels, [0.025, 0.5, 0.975], atol=0.015)


@pytest.mark.slow
def test_recentring_leaves_the_tail_of_an_intercept_within_reach(zoo, fitted):
    a = fitted(Model(zoo.series, "nuts", quantities=["a"]), [zoo.data_sets("series")[2]] * 16)["a"]
    assert a.lower.mean() == pytest.approx(1.03, abs=0.15)  # from a grid over phi and tau; Stan's long run gives 0.97


def binary_pairs(y, present):
    tau = sample("tau", dist.HalfNormal(2))
    with plate("pairs", y.shape[1]), handlers.mask(mask=present):
        sample("y", dist.Bernoulli(logits=sample("u", dist.Normal(0, tau))), obs=y)


@pytest.mark.slow
def test_laplaces_approximation_is_corrected_where_it_is_poor_and_padding_changes_nothing(fitted):
    y = np.array([[0] * 25 + [1] * 25 + [0] * 10 + [1] * 12, [0] * 25 + [1] * 35 + [0] * 12])
    present = np.arange(72) < 60
    fit = fitted(Model(binary_pairs, quantities=["tau"]), [{"y": y, "present": present}] * SEEDS)["tau"]
    tau, normal = np.linspace(0.01, 12, 1200), np.linspace(-8, 8, 801)
    chance = 1 / (1 + np.exp(-tau[:, None] * normal))
    alike = chance**2 @ stats.norm.pdf(normal) * (normal[1] - normal[0])
    density = stats.halfnorm(0, 2).pdf(tau) * alike**50 * (0.5 - alike) ** 10
    mean = np.average(tau, weights=density)
    sd = np.sqrt(np.average((tau - mean) ** 2, weights=density))
    assert fit.converged.all()
    assert fit.estimate.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(fit.ess.sum()))
    assert fit.sd.mean() == pytest.approx(sd, rel=0.06)


@pytest.mark.slow
def test_thousands_of_small_groups_need_no_sampler(fitted):
    y = np.repeat([[0, 1, 0], [0, 1, 1]], [1000, 1000, 1000], axis=1)
    tau = fitted(Model(binary_pairs, quantities=["tau"]), [{"y": y, "present": np.ones(3000, bool)}] * 2)["tau"]
    grid, normal = np.linspace(1, 3, 400), np.linspace(-8, 8, 801)
    alike = (1 + np.exp(-grid[:, None] * normal)) ** -2 @ stats.norm.pdf(normal) * (normal[1] - normal[0])
    weights = softmax(stats.halfnorm(0, 2).logpdf(grid) + 2000 * np.log(alike) + 1000 * np.log(0.5 - alike))
    mean, sd = weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    assert tau.converged.all() and np.isnan(tau.rhat).all()
    assert tau.estimate.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(tau.ess.sum()))
    assert tau.sd.mean() == pytest.approx(sd, rel=0.06)


@pytest.mark.slow
def test_many_small_groups_crossed_with_a_few_observers_need_no_sampler(fitted):
    def crossed(y):
        tau = sample("tau", dist.HalfNormal(2))
        bird, observer = sample("bird", dist.Normal(0, tau).expand([600])), sample("v", dist.Normal().expand([2, 1]))
        sample("y", dist.Bernoulli(logits=bird + observer), obs=y)

    answers, counts = np.array([[0, 1, 0, 1], [0, 0, 1, 1]]), np.array([330, 120, 50, 100])
    method = Model(crossed, quantities=["tau", "v"], integrate=["v"])
    y = np.stack([answers.repeat(counts, axis=1)] * SEEDS)
    fit = method.fit(jax.random.split(jax.random.key(0), SEEDS), {"y": y})
    grid = np.stack(np.meshgrid(np.linspace(0.5, 3.5, 50), np.linspace(-1.7, 0, 40), np.linspace(-2.8, -0.7, 40)))
    grid, (nodes, masses) = grid.reshape(3, -1), np.polynomial.hermite_e.hermegauss(40)
    logits = grid[0, :, None] * nodes + grid[1:, :, None]
    chances = np.array([expit((2 * each - 1)[:, None, None] * logits).prod(0) @ masses for each in answers.T])
    weights = softmax(counts @ np.log(chances) - grid[0] ** 2 / 8 - (grid[1:] ** 2).sum(0) / 2)
    means, sds = grid @ weights, np.sqrt(np.diag(np.cov(grid, aweights=weights, ddof=0)))
    ours = jax.tree.map(lambda tau, v: np.column_stack([tau, v[..., 0]]), fit["tau"], fit["v"])
    assert ours.converged.all() and np.isnan(ours.rhat).all()
    np.testing.assert_array_less(np.abs(ours.estimate.mean(0) - means), 4 * sds / np.sqrt(ours.ess.sum(0)))
    np.testing.assert_allclose(ours.sd.mean(0), sds, rtol=0.06)


@pytest.mark.parametrize(("engine", "trouble"), [("auto", Trouble.MODES), ("nuts", Trouble.CHAINS)])
def test_two_modes_are_never_taken_for_one(fitted, engine, trouble):
    def squared(y):
        sample("y", dist.Normal(sample("place", dist.Normal(0, 3)) ** 2), obs=y)

    place = fitted(Model(squared, engine), [{"y": np.full(20, 4.0)}] * 16)["place"]
    assert (place.trouble == trouble).all()


def test_a_chain_trapped_in_a_mode_of_no_mass_is_rescued(fitted):
    def lopsided(y):
        place = sample("place", dist.Normal(0, 3))
        sample("y", dist.Normal(place**2, 0.1), obs=y)
        sample("side", dist.Normal(place, 0.2), obs=2.0)

    place = fitted(Model(lopsided, "nuts"), [{"y": np.full(10, 4.0)}] * 4)["place"]
    assert place.converged.all()
    np.testing.assert_allclose(place.estimate, 2, atol=0.003)
