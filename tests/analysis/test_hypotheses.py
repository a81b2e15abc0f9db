"""Tests, levels, categorical results and a user's own measures, against closed forms."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import study
from study import Estimate, InputError, Model, Study
from study.cli import main


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(rng, size=8, mean=0.0):
    return {"y": rng.normal(mean, 1, size)}, {"mean": mean, "ratio": np.exp(mean), "sign": "+" if mean else "none"}


def t_test(y):
    return {"mean": Estimate(p_value=2 * stats.t._sf(abs(y.mean()) / y.std(ddof=1) * len(y) ** 0.5, len(y) - 1))}


def test_the_rates_of_a_t_test_match_the_noncentral_t(fitted_here, capsys):
    store = fitted_here(Study(simulate, {"t": t_test}), factors={"mean": [0, 0.5, 1]}, replicates=3000)
    for alpha in (0.05, 0.01):
        table, critical = study.table(store, alpha=alpha), stats.t.isf(alpha / 2, 7)
        shifted = stats.nct(7, table["factor_mean"] * 8**0.5)
        assert (abs(table["power"] - shifted.sf(critical) - shifted.cdf(-critical)) < 3 * table["power_mcse"]).all()
        assert table["type_i_error"].tolist() == pytest.approx([table["power"][0], np.nan, np.nan], nan_ok=True)
        assert table[["n", "n_failed"]].to_numpy().tolist() == [[3000, 0]] * 3
    assert main(["table", "here.zarr", "--alpha", "0.01", "--wide", "--out", "table.md"]) == 0
    assert "| Mean | Quantity | Power: t | Type I error: t |\n" in Path("table.md").read_text()
    assert study.table(store, nulls={"mean": 0.5})["power"].isna().all()  # the p-values were not for that
    assert "alpha = 0.01" in capsys.readouterr().err
    assert 'alt="Type I error of mean"' in study.report(store, "page.html").read_text()


def known_sd(y):
    mean = numpyro.sample("mean", dist.Normal(0, 1e3))
    numpyro.deterministic("ratio", jnp.exp(mean))
    numpyro.deterministic("excess", jnp.expm1(mean))
    numpyro.deterministic("square", mean**2 + 1)
    numpyro.sample("y", dist.Normal(mean, 1), obs=y)


@pytest.mark.parametrize(("engine", "error"), [("ml", 0.003), ("auto", 0.1), ("nuts", 0.15)])
def test_an_engine_gives_the_z_test_and_intervals_at_any_level(fitted_here, engine, error):
    methods = {"m": Model(known_sd, engine), "exact": lambda y: {"mean": y.mean()}}
    store = fitted_here(Study(simulate, methods, nulls={"ratio": 1}), factors={"mean": 0.5}, level=0.8, replicates=12)
    rows = store.estimates().set_index(["method", "quantity"]).sort_index()
    z = rows.loc["exact", "mean"]["estimate"].to_numpy() * 8**0.5
    for quantity in ("mean", "ratio", "excess"):
        np.testing.assert_allclose(rows.loc["m", quantity]["p_value"], 2 * stats.norm.sf(abs(z)), atol=error)
    assert (rows.loc["m", "mean"]["p_value"] > 0).all()
    assert rows.loc["m", "square"]["p_value"].isna().all()
    for limits in (rows.loc["m", "mean"][["lower", "upper"]], np.log(rows.loc["m", "ratio"][["lower", "upper"]])):
        np.testing.assert_allclose(limits * 8**0.5, z[:, None] + stats.norm.interval(0.8), atol=2 * error)
    assert study.table(store).set_index("quantity")["power"].isna()["square"]


def test_a_profiles_p_value_is_the_likelihood_ratio_tests_far_into_the_tail(fitted_here):
    def model(y):
        logit = numpyro.sample("logit", dist.Normal(0, 5))
        numpyro.deterministic("odds", jnp.exp(logit))
        numpyro.deterministic("chance", 1 / (1 + jnp.exp(-logit)))
        numpyro.sample("y", dist.Binomial(40, logits=logit), obs=y)

    methods, nulls = {"m": Model(model, "ml", quantities=["odds", "chance"])}, {"odds": 1, "chance": 0.5}
    counts = Study(lambda rng: ({"y": rng.integers(2, 39)}, {}), methods, nulls=nulls)
    rows = fitted_here(counts, level=0.9, replicates=60).estimates()
    share = rows.query("quantity == 'chance'")["estimate"].to_numpy()
    root = np.sqrt(80 * (np.log(2) - stats.bernoulli.entropy(share)))
    assert root.max() > 5
    np.testing.assert_allclose(stats.norm.isf(rows["p_value"] / 2), root.repeat(2), atol=0.03)


def ratio(y):
    return {"ratio": Estimate(np.exp(y.mean()), np.nan, *np.exp(stats.norm.interval(0.95, y.mean(), len(y) ** -0.5)))}


def test_a_ratio_has_no_power_until_its_null_is_given(fitted_here):
    store = fitted_here(Study(simulate, {"m": ratio}), replicates=400)
    assert study.table(store)[["power", "type_i_error"]].isna().all(axis=None)
    table = study.table(store, nulls={"ratio": 1})
    assert table["type_i_error"].item() == pytest.approx(1 - table["coverage"].item())
    assert study.table(store, nulls={"ratio": 1}, alpha=0.01)["power"].isna().all()
    with pytest.raises(InputError, match="no argument `level`"):
        fitted_here(Study(simulate, {"m": ratio}), level=0.9, out="other.zarr")


def test_an_sd_alone_gives_the_interval_that_it_does_in_a_file(fitted_here):
    store = fitted_here(Study(simulate, {"m": lambda y: {"mean": Estimate(y.mean(), y.std() / 3)}}), replicates=200)
    rows = store.estimates()[["truth", "estimate", "sd"]]
    for table in (study.table(store), study.table(rows)):
        assert table["coverage"].item() == pytest.approx((rows["estimate"].abs() < 1.959964 * rows["sd"]).mean())


def test_a_categorical_result_gives_the_share_of_each_value(fitted_here):
    def sign(y):
        z = y.mean() * len(y) ** 0.5
        assert z < 4.5
        return {"sign": None if z > 4 else "+" if z > 1 else "-" if z < -1 else "none"}

    store = fitted_here(Study(simulate, {"m": sign}), factors={"mean": [0, 1]}, replicates=600)
    table = study.table(store).set_index(["factor_mean", "quantity"])
    for mean in (0, 1):
        z = stats.norm(mean * 8**0.5)
        shares = np.array([z.cdf(4) - z.cdf(1), z.cdf(-1), z.cdf(1) - z.cdf(-1)]) / z.cdf(4)
        own = table.loc[mean]
        assert own.index.tolist() == ["sign=+", "sign=-", "sign=none"]
        assert own["mean"].sum() == pytest.approx(1)
        np.testing.assert_allclose(own["mean"], shares, atol=3 * own["mean_mcse"].max())
        assert own["truth"].tolist() == [mean, 0, 1 - mean]
    assert table.loc[1, "n_failed"].tolist() == [study.status(store)["failed"][1]] * 3
    pd.testing.assert_frame_equal(study.export(study.load(store)), store.estimates())


def test_own_measures_have_the_errors_of_built_in_ones(make_store):
    def draw(random, levels, method, n):
        return np.zeros((4, n)), random.normal(size=n) + 0.3 * random.normal(size=(4, n)), np.ones((4, n))

    measures = {
        "error": lambda estimate, truth: (estimate - truth).mean(),
        "spread": lambda rows: rows["estimate"].std(),
    }
    table = study.table(make_store({"a": [1]}, ["m"], draw=draw, replicates=300), measures=measures).iloc[0]
    assert table[["error", "spread"]].tolist() == pytest.approx(table[["bias", "empirical_se"]].tolist())
    assert table[["error_mcse", "spread_mcse"]].tolist() == pytest.approx(
        table[["bias_mcse", "empirical_se_mcse"]].tolist(), rel=0.12
    )


def test_the_error_of_the_model_se_allows_for_heavy_tails():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"study": np.arange(4000).repeat(100), "se": random.lognormal(0, 1, 400_000)})
    table = study.table(rows.assign(estimate=random.normal(size=len(rows))))
    for measure in ("model_se", "model_se_error"):
        assert np.sqrt((table[f"{measure}_mcse"] ** 2).mean()) / table[measure].std() == pytest.approx(1, abs=0.07)
