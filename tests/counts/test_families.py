"""Fits of the further families and of random slopes, against lme4, glmmTMB and brute force."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import study
from study.cli import main
from study.counts.fit.checks import quantile_residuals
from study.counts.fit.comparing import leave_one_out


@pytest.fixture(scope="module")
def likelihoods(validation):
    return validation("likelihoods")


def values(fit, name, column="estimate"):
    return fit.quantity(name)[column].tolist()


@pytest.mark.slow
def test_sleepstudy_by_reml_is_lme4s_published_fit(likelihoods, lme4, tmp_path):
    table, formula = likelihoods.table_named("sleepstudy"), "Reaction ~ Days + (Days|Subject)"
    fit = study.fit_counts(table, formula, family="gaussian", engine="reml", out=tmp_path)
    assert fit.converged
    assert values(fit, "coefficient") == pytest.approx([251.405, 10.467], abs=1e-3)
    assert values(fit, "coefficient", "sd") == pytest.approx([6.825, 1.546], abs=1e-3)
    sds = [values(fit, name)[0] for name in ("group_sd", "slope_sd", "correlation", "sigma")]
    assert sds == pytest.approx([24.741, 5.922, 0.066, 25.592], abs=2e-3)
    assert -2 * fit.log_likelihood == pytest.approx(1743.628, abs=1e-3)
    assert fit.group_effects.query("level == '308'")["estimate"].tolist() == pytest.approx([2.259, 9.199], abs=2e-3)
    days = np.arange(10)
    among = sds[0] ** 2 + 2 * days * sds[0] * sds[1] * sds[2] + (days * sds[1]) ** 2
    np.testing.assert_allclose(fit.repeatability_along["estimate"], among / (among + sds[3] ** 2))
    total = among.mean() + sds[3] ** 2 + 10.46729**2 * table["Days"].var()
    ((estimate, lower, upper),) = fit.quantity("repeatability_observed")[["estimate", "lower", "upper"]].to_numpy()
    assert estimate == pytest.approx(among.mean() / total, rel=1e-5)
    assert upper - estimate > 0.1 < estimate - lower
    assert not (tmp_path / "posterior.nc").exists()


@pytest.mark.slow
def test_cbpp_by_ml_is_lme4s_published_fit(likelihoods, lme4):
    fit = study.fit_counts(
        likelihoods.table_named("cbpp"), likelihoods.CASES["cbpp"][1], family="binomial", engine="ml"
    )
    assert values(fit, "coefficient") == pytest.approx([-1.3983, -0.9919, -1.1282, -1.5797], abs=1e-3)
    assert values(fit, "group_sd") == pytest.approx([0.6421], abs=1e-3)
    assert fit.aic == pytest.approx(194.05, abs=0.01)
    assert values(fit, "adjusted_repeatability_link") == pytest.approx([0.4123 / (0.4123 + np.pi**2 / 3)], abs=1e-3)


@pytest.mark.slow
def test_the_posterior_of_slopes_and_extra_zeros_is_near_glmmtmbs_fit(shared, likelihoods):
    formula = f"{likelihoods.OWLS} + (FoodTreatment|Nest)"
    fit = study.fit_counts(shared / "data/counts/owls_begging.csv", formula, family="nbinom2", zero_inflation="~ 1")
    ours = pd.concat(map(fit.quantity, ["coefficient", "zero_coefficient", "slope_sd", "dispersion"]))
    theirs = [2.813, -0.893, -0.069, -0.081, 0.12, -1.536, 1.221, 2.727]  # benchmarks/peers/counts_glmmtmb.R
    assert fit.converged
    assert ((ours["estimate"] - theirs).abs() < 0.7 * ours["sd"]).all()


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    """Two fits of counts that vary more than the second allows."""
    folder, generator, nest = tmp_path_factory.mktemp("rivals"), np.random.default_rng(0), np.arange(30).repeat(6)
    rates = np.exp(1.5 + generator.normal(0, 0.4, 30)[nest] + generator.normal(0, 0.7, 180))
    table = pd.DataFrame({"y": generator.poisson(rates), "nest": nest})
    families = "poisson_lognormal", "poisson"
    return folder, [
        study.fit_counts(table, "y ~ (1|nest)", family=each, samples=400, out=folder / each) for each in families
    ]


@pytest.mark.slow
def test_the_checks_pass_the_right_family_and_compare_prefers_it(rivals, capsys):
    folder, (right, wrong) = rivals
    assert (right.checks["p"] > 0.01).all()
    assert wrong.checks.set_index("statistic").loc[["dispersion", "share of zeros"], "p"].max() < 0.01
    assert main(["fit", "compare", f"{folder}/poisson", f"{folder}/poisson_lognormal"]) == 0
    assert capsys.readouterr().out.startswith(f"{folder}/poisson_lognormal predicts a new row best")
    assert study.compare_fits(wrong, right)["family"].tolist() == ["poisson_lognormal", "poisson"]


@pytest.mark.slow
def test_the_pointwise_likelihood_has_the_rows_own_effect_integrated_out(rivals):
    with xr.open_datatree(rivals[0] / "poisson_lognormal/posterior.nc") as tree:
        draw, count = (
            tree["posterior"].to_dataset().isel(chain=1, draw=7).load(),
            tree["observed_data"]["response"].values,
        )
        ours = tree["log_likelihood"]["response"].isel(chain=1, draw=7).values
        assert {"diverging", "energy", "lp", "step_size"} <= set(tree["sample_stats"])
    own = np.linspace(-8, 8, 801)[:, None]
    rates = np.exp(draw["coefficient"].item() + draw["effect_nest"].values.repeat(6) + draw["sigma"].item() * own)
    np.testing.assert_allclose(
        ours, np.log((stats.poisson.pmf(count, rates) * stats.norm.pdf(own)).sum(0) * 0.02), atol=2e-3
    )


def test_leave_one_out_is_exact_for_a_normal_mean():
    generator = np.random.default_rng(0)
    y = generator.normal(size=20)
    log_likelihood = stats.norm.logpdf(y[:, None], generator.normal(y.mean(), 20**-0.5, 20_000))
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(1 + 1 / 19))
    np.testing.assert_allclose(leave_one_out(log_likelihood)[0], exact, atol=0.015)


def test_quantile_residuals_of_the_right_model_are_uniform_despite_ties():
    counts = np.random.default_rng(0).poisson(0.7, (5, 41, 3000))
    residuals = quantile_residuals(counts[0, 0], counts[:, 1:], seed=0)
    assert stats.kstest(residuals[0], "uniform").pvalue > 0.01


@pytest.mark.slow
def test_fits_of_other_rows_or_a_damaged_folder_are_not_compared(rivals, tmp_path):
    folder, (right, _) = rivals
    record = right.record
    replace(record, rows=replace(record.rows, whole=record.rows.whole[1:])).write(tmp_path)
    with pytest.raises(study.InputError, match="180 and 179 rows"):
        study.compare_fits(folder / "poisson", tmp_path)
    (tmp_path / "model.json").write_text("{")
    with pytest.raises(study.InputError, match="damaged"):
        study.compare_fits(folder / "poisson", tmp_path)
