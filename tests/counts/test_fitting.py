import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats

import study
from study.cli import main

SETTINGS = {"formula": "y ~ age + (1|nest)", "exposure": "minutes", "samples": 500}
FAMILIES = ["poisson_lognormal", "negative_binomial", "refractory", "tweedie", "gamma"]


@pytest.fixture(scope="module")
def recovery(validation):
    return validation("recovery")


@pytest.fixture(scope="module")
def table(recovery):
    return recovery.poisson_lognormal(np.random.default_rng(0), 40)[0]


@pytest.fixture(scope="module")
def fit(table):
    return study.fit_counts(table, **SETTINGS)


@pytest.mark.parametrize("scenario", [*FAMILIES, "predictor", "repeated_predictor"])
@pytest.mark.slow
def test_known_truth_is_recovered_and_the_report_is_written(recovery, tmp_path, scenario):
    fit, rows = recovery.recover(scenario, seed=1, samples=500)
    assert fit.converged
    assert ((rows["estimate"] - rows["truth"]).abs() < 3 * rows["sd"]).all()
    assert (fit.checks["p"] > 0.01).all()
    if scenario == "gamma":
        assert fit.verdict.startswith("A Poisson process is not tenable")
    if scenario in ("gamma", "repeated_predictor"):
        assert (fit.verdict or "The count as a predictor")[:24] in (fit.save(tmp_path) / "report.html").read_text()


def test_exponential_intervals_leave_a_poisson_process_tenable(table):
    intervals = table.assign(y=np.random.default_rng(0).exponential(60, len(table)))
    fit = study.fit_counts(intervals, **SETTINGS | {"exposure": None}, family="gamma")
    assert fit.verdict.startswith("A Poisson process is tenable")


def test_no_unit_changes_a_repeatability_or_r2(table, fit):
    other = study.fit_counts(table.assign(minutes=table["minutes"] / 60, age=2000 + 24 * table["age"]), **SETTINGS)
    unitless = ~fit.parameters["quantity"].str.startswith("coefficient")
    np.testing.assert_allclose(other.parameters[unitless].estimate, fit.parameters[unitless].estimate, rtol=1e-5)
    slopes = [each.quantity("coefficient").at["age", "estimate"] for each in (fit, other)]
    assert slopes[1] == pytest.approx(slopes[0] / 24)


def test_the_scales_are_those_of_counts_simulated_from_a_draw(table, fit):
    draw, random = fit.posterior["posterior"].to_dataset().isel(chain=0, draw=0), np.random.default_rng(0)
    (intercept, slope), among, sigma = draw["coefficient"].values, draw["cv_b"].item(), draw["sigma"].item()
    nest = random.normal(0, among, 500_000)
    log_rate = intercept + nest + random.normal(0, np.hypot(slope, sigma), (2, len(nest)))
    expected = np.exp(log_rate) * table["minutes"].mean()
    for scale, pairs in {"latent": log_rate, "expected": expected, "observed": random.poisson(expected)}.items():
        assert draw[f"repeatability_{scale}"].item() == pytest.approx(np.corrcoef(pairs)[0, 1], abs=0.01)
    assert draw["expected_cv"].item() == pytest.approx(expected.std() / expected.mean(), rel=0.01)


def test_the_wrong_family_fails_its_predictive_check(table):
    regular = table.assign(y=np.random.default_rng(0).binomial(10, 0.9, len(table)), minutes=60)
    assert "The model fits poorly: the data's SD" in " ".join(study.fit_counts(regular, **SETTINGS).notes)


def test_the_command_writes_what_the_function_returns(table, fit, tmp_path, capsys):
    marked = table.assign(nest="<b>" + table["nest"].astype(str)).rename(columns={"age": "<i>age"})
    pd.concat([marked, marked[:1].assign(y=None)]).to_csv(tmp_path / "counts.csv", index=False)
    words = ["fit", "counts", f"{tmp_path}/counts.csv", "--formula", "y ~ `<i>age` + (1|nest)", "--samples", "500"]
    words += ["--exposure", "minutes", "--out", f"{tmp_path}/fit"]
    assert main(words) == 0
    assert "left out 1: 1 where y is missing" in capsys.readouterr().out

    parameters = pd.read_csv(tmp_path / "fit/parameters.csv")
    assert list(parameters)[:8] == ["quantity", "unit", "estimate", "sd", "lower", "upper", "rhat", "ess"]
    np.testing.assert_allclose(parameters["estimate"], fit.parameters["estimate"], rtol=1e-5)
    row = parameters.set_index(["quantity", "unit"]).loc["repeatability_expected", "nest"]
    with xr.open_datatree(tmp_path / "fit/posterior.nc") as tree:
        draws = tree["posterior"]["repeatability_expected"].sel(group="nest").transpose("chain", "draw").to_numpy()
    assert np.median(draws) == pytest.approx(row["estimate"])
    assert array_stats.ess(draws) == pytest.approx(row["ess"], rel=0.02)
    assert pd.read_csv(tmp_path / "fit/left_out.csv").to_numpy().tolist() == [[162, "y is missing"]]
    page = (tmp_path / "fit/report.html").read_text()
    assert "&lt;i&gt;age" in page
    assert "<i>age" not in page

    assert main(words) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_too_few_draws_are_shown_as_unconverged(table, tmp_path, capsys):
    table.to_excel(tmp_path / "counts.xlsx", index=False)
    words = ["fit", "counts", f"{tmp_path}/counts.xlsx", "--formula", SETTINGS["formula"], "--samples", "100"]
    assert main([*words, "--out", f"{tmp_path}/fit"]) == 1
    assert "did not converge" in capsys.readouterr().out
    assert "did not converge" in (tmp_path / "fit/report.html").read_text()
    assert "unconverged" in pd.read_csv(tmp_path / "fit/parameters.csv")["status"].tolist()


def test_owls_agree_with_glmmtmb(shared):
    formula = "SiblingNegotiation ~ FoodTreatment * SexParent + ArrivalTime + offset(logBroodSize) + (1|Nest)"
    fit = study.fit_counts(shared / "data/counts/owls_begging.csv", formula)
    ours = pd.concat(map(fit.quantity, ["coefficient", "cv_b", "sigma"]))
    theirs = [4.177, -1.119, 0.041, -0.157, 0.182, 0.476, 1.071]  # benchmarks/peers/counts_glmmtmb.R
    assert ours.index[3:5].tolist() == ["ArrivalTime", "FoodTreatment[Satiated]:SexParent[Male]"]
    assert fit.converged
    assert ((ours["estimate"] - theirs).abs() / ours["sd"] < [0.15] * 5 + [0.6] * 2).all()
