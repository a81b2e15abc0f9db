from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from study.counts import STUDY
from study.engines import Nuts, Target
from study.engines.lanes import take

ROOT = Path(__file__).parents[2]
KEYS = jax.random.split(jax.random.key(0), 60)


@pytest.fixture(scope="module")
def data():
    table = pd.read_csv(ROOT / "tests/data/simulated_counts.csv")
    return {name: table[name].to_numpy(float).reshape(60, 100) for name in ("count", "x", "outcome")}


@partial(jax.jit, static_argnames="centre")
def simulate(seed, mean, cv, r2=0.5, centre="mean"):
    keys = jax.random.split(jax.random.key(seed), 1000)
    return jax.vmap(lambda key: STUDY.simulate(key, mean, cv, r2, centre=centre))(keys)


@pytest.mark.parametrize(("centre", "mean"), [("mean", 50), ("median", 50 * np.sqrt(1.25))])
def test_the_truth_is_what_was_simulated(centre, mean):
    data, truth = take(simulate(0, 50.0, 0.5, 0.3, centre=centre), slice(None))
    count, x, outcome = (np.ravel(data[name]) for name in ("count", "x", "outcome"))
    share = 1 - count.mean() / count.var()
    assert count.mean() == pytest.approx(mean, rel=0.01)
    assert np.sqrt(count.var() - count.mean()) / mean == pytest.approx(truth["expected_cv"][0], rel=0.02)
    assert share == pytest.approx(truth["biological_share"][0], abs=0.003)
    assert np.corrcoef(count, outcome)[0, 1] ** 2 / share == pytest.approx(0.3, abs=0.01)
    assert (np.cov(count, x)[0, 1] / mean) ** 2 / np.log(1.25) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("method", "response", "predictor"), [("lm", "count", "x"), ("lm_predictor", "outcome", "count")]
)
def test_least_squares_agrees_with_statsmodels(data, method, response, predictor):
    fit = sm.OLS(data[response][40], sm.add_constant(data[predictor][40])).fit()
    explained = fit.fittedvalues.var(ddof=1)
    assert STUDY.methods[method].fit(KEYS, data)["r2"].estimate[40] == pytest.approx(
        explained / (explained + fit.scale)
    )


@pytest.mark.parametrize(("points", "their_points"), [(1, 1), (7, 25)])
def test_glmm_ml_agrees_with_lme4(data, points, their_points):
    theirs = pd.read_csv(ROOT / "tests/data/simulated_counts_lme4.csv").query(f"points == {their_points}")
    ours = STUDY.methods["glmm_ml"].configure(priors={"points": points}, sampler={}).fit(KEYS, data)["r2"]
    assert ours.converged.all()
    np.testing.assert_allclose(ours.estimate, theirs.r2, atol=0.005)
    assert (ours.estimate[theirs.sigma < 1e-6] == 1).all()


@pytest.mark.parametrize(("mean", "cv"), [(1.0, 0.1), (4.0, 0.5), (100.0, 1.0)])
def test_cells_of_the_papers_grid(shared, mean, cv):
    theirs = (
        pd.read_csv(shared / "reference/counts_paper_grid.csv").set_index(["mean_events", "expected_cv"]).loc[mean, cv]
    )
    data, _ = simulate(1, mean, cv, 0.5, centre="median")
    keys = jax.random.split(jax.random.key(0), 1000)
    r2 = STUDY.methods["glmm_ml"].fit(keys, data)["r2"].estimate
    assert r2.mean() == pytest.approx(theirs.r2_mean, abs=3.5 * theirs.r2_sd * np.sqrt(2 / 1000))
    assert r2.std() == pytest.approx(theirs.r2_sd, rel=0.12)
    moments = STUDY.methods["moments"].fit(keys, data)["expected_cv"].estimate
    assert np.isfinite(moments).sum() == pytest.approx(theirs.cv_n, abs=70)
    assert np.nanmean(moments) == pytest.approx(theirs.cv_mean, abs=3.5 * theirs.cv_sd * np.sqrt(2 / theirs.cv_n))


@pytest.mark.parametrize("method", ["glmm", "mem"])
@pytest.mark.slow
def test_posteriors_agree_with_nuts_on_the_latent_rates(data, validation, method):
    explicit = getattr(validation("posteriors"), method)
    rows = np.array([0, 12, 44, 58])
    ours = STUDY.methods[method].fit(KEYS, data)
    target = Target(explicit, quantities=tuple(ours), medians=STUDY.methods[method].target.medians)
    theirs = Nuts().fit(target, KEYS[rows], STUDY.methods[method].arguments(take(data, rows)))
    for name, reference in theirs.items():
        assert ours[name].converged.all()
        error = reference.sd * np.sqrt(1 / ours[name].ess[rows] + 1 / reference.ess)
        assert (np.abs(ours[name].estimate[rows] - reference.estimate) < 3.5 * error).all()
        np.testing.assert_allclose(ours[name].sd[rows], reference.sd, rtol=0.2)


@pytest.mark.slow
def test_mem_reaches_the_long_tail_of_r2_where_rates_may_not_vary(data):
    fit = STUDY.methods["mem"].fit(KEYS, take(data, np.tile([4, 16], 30)))["r2"]
    from_long_nuts_runs = np.array([[0.150, 0.128], [0.213, 0.190]])
    assert np.reshape([fit.estimate, fit.sd], (2, 30, 2)).mean(1) == pytest.approx(from_long_nuts_runs, rel=0.06)


@pytest.mark.slow
def test_nuts_can_be_chosen_and_agrees_on_the_negative_binomial(data):
    method, rows = STUDY.methods["negative_binomial"], np.array([10, 40])
    ours = method.fit(KEYS[rows], take(data, rows))["r2"]
    theirs = method.configure(priors={}, sampler={"engine": "nuts"}).fit(KEYS[rows], take(data, rows))["r2"]
    assert (theirs.rhat < 1.05).all()
    assert (np.abs(ours.estimate - theirs.estimate) < 3.5 * theirs.sd * np.sqrt(1 / ours.ess + 1 / theirs.ess)).all()


@pytest.mark.parametrize("method", ["glmm_ml", "glmm", "mem"])
def test_no_unit_changes_an_estimate(data, method):
    rescaled = {**data, "x": 1e4 + 1e3 * data["x"], "outcome": data["outcome"] / 1e3 - 7}
    before, after = (STUDY.methods[method].fit(KEYS, each)["r2"].estimate for each in (data, rescaled))
    np.testing.assert_allclose(before, after, atol=1e-3)


@pytest.mark.parametrize("method", ["glmm_ml", "glmm", "mem"])
def test_intervals_cover_the_populations_values_at_large_counts(method):
    data = take(simulate(2, 700.0, 0.3, 0.71)[0], slice(600))
    fit = STUDY.methods[method].fit(jax.random.split(jax.random.key(0), 600), data)
    for name, truth in {"r2": 0.71, "expected_cv": 0.3}.items():
        assert fit[name].converged.all()
        assert np.mean((fit[name].lower < truth) & (truth < fit[name].upper)) == pytest.approx(0.95, abs=0.03)
