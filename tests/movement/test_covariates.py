import numpy as np
import pandas as pd
import pytest

from study import InputError
from study.mixed.formula import Formula
from study.movement.fit.covariates import switching_design, wanted_by
from study.movement.fit.schedule import schedule
from study.movement.reader import read_tracks

HOURS = np.arange(0, 100, 2.5)


def track(name="a", **columns):
    lon, lat = np.random.default_rng(0).normal(0, 0.001, (2, len(HOURS))).cumsum(1) + np.array([[90], [-60]])
    dates = pd.Timestamp("2016-03-11") + pd.to_timedelta(HOURS, "h")
    return pd.DataFrame({"id": name, "date": dates, "lc": "A", "lon": lon, "lat": lat, **columns})


def designed(text, *tables, step=6, separately=False, **options):
    """The design, and the value of each term that governs each location's switch."""
    formula = Formula.of_covariates(text)
    plan = schedule(read_tracks(tables, covariates=wanted_by(formula), **options), 3600 * step, 10**6)
    design = switching_design(formula, plan, separately=separately)
    columns = np.insert(design.basis, 0, 1, axis=1) @ np.linalg.inv(design.to_coefficients)
    return design, pd.DataFrame(columns, plan.locations["id"], design.terms).round(9)


def test_a_switch_takes_the_values_at_the_location_before_it_within_its_own_animal():
    gappy = np.where((HOURS > 20) & (HOURS < 60) | (HOURS < 10), np.nan, 500 - HOURS)
    ice = np.where(HOURS < 49, "pack", "open")
    design, terms = designed("~ x + ice", track(X=HOURS, ice=ice), track("b", X=gappy, ice="pack"))
    before = np.r_[0, 0:97:6]
    np.testing.assert_allclose(terms.loc["a", "x"], before)
    np.testing.assert_allclose(terms.loc["b", "x"], 500 - before.clip(10))
    np.testing.assert_array_equal(terms.loc["a", "ice[pack]"], before < 49)
    assert "x is missing in 19 of 80 fixes" in design.notes[0]
    assert design.grids["ice"][0].tolist() == ["open", "pack"]


@pytest.mark.parametrize(
    "text", ["solar_time", "sin(solar_time) + cos(solar_time)", "sin(2*pi*solar_time/24) + cos(pi*solar_time/12)"]
)
def test_solar_time_is_a_daily_cycle_that_is_six_hours_ahead_at_90_east(text):
    design, terms = designed(text, track())
    angle = 2 * np.pi * (np.r_[0, 0:97:6] + 6) / 24
    np.testing.assert_allclose(terms.iloc[:, 1:], np.column_stack([np.sin(angle), np.cos(angle)]), atol=1e-3)
    np.testing.assert_allclose(*design.grids["solar_time"][1][[0, -1]], atol=1e-9)


def test_the_deployments_give_each_animals_covariates():
    animals = pd.DataFrame({"id": ["b", "a"], "Sex": ["M", "F"], "mass": [310.5, 280]})
    _, terms = designed("~ sex * solar_time + mass", track(), track("b"), deployments=animals)
    assert terms.groupby("id")["sex[M]"].mean().tolist() == [0, 1]
    assert list(terms)[-2:] == ["sex[M]:sin(solar_time)", "sex[M]:cos(solar_time)"] and "mass" not in terms


@pytest.mark.parametrize(
    ("text", "columns", "options", "cause"),
    [
        ("dpeth", {"depth": HOURS}, {}, "Unknown covariate 'dpeth'. Did you mean 'depth'"),
        ("sin(2 * solar_time)", {}, {}, "does not repeat from day to day"),
        ("solartime", {}, {}, "Did you mean 'solar_time'"),
        ("depth", {"depth": 5}, {}, "depth is the same in every fix"),
        ("depth", {"depth": ""}, {}, "depth is empty"),
        ("depth", {"depth": ["deep", *HOURS[1:]]}, {}, "table 1, row 1: depth is 'deep'"),
        ("log(depth)", {"depth": HOURS}, {}, r"Row 1: log\(depth\) is not a finite"),
        ("depth - 1", {"depth": HOURS}, {}, "needs an intercept"),
        ("solar_time", {}, {"step": 12}, "too long to follow solar_time"),
        ("id", {}, {"separately": True}, "id never changes for a, b"),
    ],
)
def test_covariates_that_cannot_be_fitted_are_refused(text, columns, options, cause):
    with pytest.raises(InputError, match=cause):
        designed(text, track(**columns), track("b", **columns), **options)


@pytest.mark.parametrize(("other", "cause"), [({}, "depth has no value for b"), ({"depth": "deep"}, "text in another")])
def test_files_must_agree_on_a_covariate(other, cause):
    with pytest.raises(InputError, match=cause):
        designed("depth", track(depth=HOURS), track("b", **other))
