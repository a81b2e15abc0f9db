"""From hand-made draws to a fit's tables and files."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod
from scipy.special import softmax

from study import InputError, StudyError
from study.definition import Estimate
from study.engines.diagnostics import summarise
from study.movement.fit.budgets import doubts_about_states
from study.movement.fit.posing import pose
from study.movement.fit.request import read_inputs
from study.movement.fit.result import tabulated
from study.movement.fit.switching import daily_shares, long_run_shares
from study.movement.gibbs.chains import PathDraws
from study.movement.gibbs.engine import GibbsFit
from study.movement.model import Switching

START, HOURS, DRAWS = pd.Timestamp("2016-03-11"), np.r_[0:97:2, 600:649:2], 400
ODDS = np.array([[0, -2, -3], [-1, 0, -2.5], [-1.5, -0.5, 0]])
PER_METRE = np.array([[0, 0.02, -0.01], [-0.03, 0, 0.005], [0.01, 0.015, 0]])
CHANCES = np.array([0.6, 0.3, 0.1])
DIVES = pd.DataFrame(
    {
        "id": ["b", "a", "a", "a", "a", "nobody"],
        "date": START + pd.to_timedelta([15, 612, -1, 300, 700, 15], "h"),
        "lon": 1.23456789,
        "note": "=1+1",
    }
)


def posed(pooling):
    """Two animals go east, with a gap. One has Argos classes, and the other ellipses and GPS."""
    track = pd.DataFrame({"date": START + pd.to_timedelta(HOURS, "h"), "lon": HOURS / 50, "depth": 50 + HOURS % 70})
    ellipses = {"lc": np.resize(["A", "G"], len(HOURS)), "smaj": 900, "smin": 100, "eor": 30}
    tables = [track.assign(id="a", lat=60, lc="A"), track.assign(id="b", lat=61, **ellipses)]
    data, formula, moments = read_inputs(tables, "~ depth", DIVES, None, columns=None, date_order=None, timezone=None)
    return pose(data, 6 * 3600, 7 * 86_400, pooling, formula, moments)


def drawn(problem, model, animals, draws=DRAWS):
    """A fit whose switching follows ODDS and PER_METRE, and whose animal is 1 km north of its line at each fix."""
    random, tracks = np.random.default_rng(0), problem.schedule.tracks.of_animals(animals)
    on_basis = np.linalg.solve(problem.design.to_coefficients, np.stack([ODDS.ravel(), PER_METRE.ravel()]))
    chances, slopes = softmax(on_basis[0].reshape(3, 3), axis=1), on_basis[1].reshape(3, 3)
    values = {"gamma1": 0.8} | {f"alpha{i + 1}{j + 1}": chances[i, j] for i in range(3) for j in range(2)}
    values |= {f"slope{i + 1}{j + 1}_1": slopes[i, j] for i in range(3) for j in range(3) if i != j}
    if model.pooling == "hierarchical":
        values |= {f"population_{name}": value for name, value in values.items()}
    values |= {"psi": 1, "psi_minor": 2, "psi_gps": 4}
    sites = {
        name: value * random.normal(1, 1e-4, (len(animals) if model.of_each_animal(name) else 1, 4, 50))
        for name, value in values.items()
    }
    locations, fixes = len(tracks.animal), len(tracks.fixes)
    paths = PathDraws(
        random.normal(0, 0.01, (locations, 2, draws)),
        random.choice(3, (locations, draws), p=CHANCES),
        np.broadcast_to([[0.0], [1.0]], (fixes, 2, draws)),
        np.full((locations, draws), 6.0),
        np.broadcast_to(np.array([1.0, 2, 4])[:, None, None], (3, len(animals), draws)),
    )
    state = Estimate(np.full(locations, 1.5), converged=np.ones(locations, bool))
    estimates = {name: summarise(each) for name, each in sites.items()}
    chances = np.tile(CHANCES, (locations, 1))
    return GibbsFit(draws=sites, estimates=estimates, state=state, chances=chances, paths=paths, sweeps=50)


def broken(fit):
    paths = fit.paths._replace(shifts=fit.paths.shifts * np.nan, detours=fit.paths.detours * np.nan)
    return fit._replace(state=fit.state._replace(estimate=fit.state.estimate * np.nan), paths=paths)


def result(pooling="hierarchical", change=lambda fits: fits, **options):
    problem, model = posed(pooling), Switching(pooling, 3, roaming=True)
    groups = [([0], DRAWS), ([1], 160)] if pooling == "separate" else [([0, 1], DRAWS)]
    fits = change([drawn(problem, model, *group) for group in groups])
    return tabulated(problem, model, {model: fits}, 4, np.random.default_rng(0), **options)


@pytest.fixture(scope="module")
def fit():
    return result()


@pytest.mark.parametrize("pooling", ["hierarchical", "joint", "separate"])
def test_coefficients_are_on_the_covariates_own_scale(pooling):
    fit = result(pooling)
    table, suffix = fit.parameters.set_index(["quantity", "unit"]).sort_index(), " | b" * (pooling == "separate")
    for i, j in [(0, 1), (1, 0), (1, 2), (2, 0)]:
        name, expected = f"switching[{i + 1}>{j + 1}]", [ODDS[i, j], PER_METRE[i, j]]
        rows = table.loc[name].loc[[f"Intercept{suffix}", f"depth{suffix}"]]
        np.testing.assert_allclose(rows["estimate"], expected, rtol=1e-3)
        draws = fit.posterior["posterior"][name].sel(term="depth")
        assert float(draws.mean()) == pytest.approx(PER_METRE[i, j], rel=1e-3) and (rows["ess"] > 50).all()
    assert not fit.parameters["quantity"].str.contains("slope").any()


def test_curves_follow_the_coefficients(fit):
    last = fit.curves[fit.curves["value"] == fit.curves["value"].max()].set_index("quantity")
    chances = softmax(ODDS + PER_METRE * last["value"].iloc[0], axis=1)
    assert last.at["chance[1>3]", "estimate"] == pytest.approx(chances[0, 2], rel=1e-3)
    shares = last.loc[["time[1]", "time[2]", "time[3]"], "estimate"]
    np.testing.assert_allclose(shares, np.linalg.matrix_power(chances, 5000)[0], rtol=1e-3)
    np.testing.assert_allclose(long_run_shares(np.array([[1, 1e-30], [3e-30, 1]])), [0.75, 0.25])


@pytest.mark.parametrize("hours", [0.25, 2, 6])
def test_the_shares_through_a_day_are_those_of_a_chain_that_has_run_for_months(hours):
    def chances(time):
        return softmax(ODDS + 100 * PER_METRE * np.sin(2 * np.pi * np.asarray(time) / 24)[..., None, None], axis=-1)

    shares = [CHANCES]
    for time in np.arange(0, 24 * 60, hours):
        shares.append(shares[-1] @ chances(time))
    in_last_day = ((np.array(shares[1:]) + shares[:-1]) / 2)[-round(24 / hours) :]
    found = daily_shares(chances(np.linspace(0, 24, 49)), round(3600 * hours))
    np.testing.assert_allclose(found[:-1:12], in_last_day[:: round(6 / hours)], atol=0.005 if hours < 0.5 else 1e-9)


def test_only_the_multipliers_that_an_animal_has_fixes_for_are_shown_and_each_scales_its_own(fit):
    rows = fit.parameters[fit.parameters["quantity"].str.startswith("psi")]
    assert rows.groupby("unit")["quantity"].agg(list).to_dict() == {"a": ["psi"], "b": ["psi", "psi_minor", "psi_gps"]}
    assert fit.posterior["posterior"]["psi_gps"].sel(id="a").isnull().all()
    np.testing.assert_allclose(fit.fixes["distance_km"], 1, atol=0.02)
    across = fit.fixes.groupby("error")["residual_2"].median().abs()
    assert across["gps"] == pytest.approx(1 / (4 * 0.05), rel=0.02)
    assert across["ellipse"] == pytest.approx(np.sin(np.radians(30)) / (2 * 0.1 / np.sqrt(2)), rel=0.1)


def test_budgets_have_the_binomial_intervals_of_independent_steps(fit):
    steps = {"": 48, "a": 24, "b": 24}
    assert fit.budgets["id"].tolist() == np.repeat(list(steps), 3).tolist()
    shares = np.tile(CHANCES, 3)
    np.testing.assert_allclose(fit.budgets["estimate"], shares)
    binomial = np.sqrt(shares * (1 - shares) / fit.budgets["id"].map(steps))
    np.testing.assert_allclose(fit.budgets["sd"], binomial, rtol=0.1)


def test_a_note_says_when_the_states_are_not_told_apart():
    vague = np.r_[0.9, np.full(559, 0.11)]
    assert "1 of 560 locations" in doubts_about_states(np.column_stack([1 - vague, vague]))[0]
    clear = np.repeat([0.95, 0.01], [60, 500])
    assert doubts_about_states(np.column_stack([1 - clear, clear])) == []


def test_dives_get_places_within_a_track_and_reasons_outside(fit):
    at = fit.at
    reasons = ["before the track starts", "in a gap of the track", "after the track ends"]
    assert at["reason"].tolist() == ["", "", *reasons, "its animal has no fitted track"]
    assert at.loc[2:, ["lon", "lat_upper", "state", "p1"]].isna().all(axis=None)
    # 15 h is midway between two fixes, which are a third of a step apart.
    assert at.loc[0, ["lon", "lat", "p3"]].tolist() == pytest.approx([0.3, 61 + 1 / 111.4, 0.1], abs=0.003)
    width = Geod(ellps="WGS84").inv(0, at.at[0, "lat_lower"], 0, at.at[0, "lat_upper"])[2] / 1000
    assert width == pytest.approx(2 * 1.96 * np.sqrt(6 / 3 / 4), rel=0.12)
    location = np.flatnonzero((fit.states["id"] == "a") & (fit.states["date"] == at.at[1, "date"]))[0]
    for name in ("lon", "lat", "state"):
        np.testing.assert_array_equal(fit.paths[f"at_{name}"][1], fit.paths[name][location])
    assert (fit.paths["at_state"][2:] == 0).all()


def test_an_animal_that_broke_down_leaves_the_others_whole():
    fit = result("separate", lambda fits: [broken(fits[0]), fits[1]])
    assert fit.animals["status"].tolist() == ["failed", "ok"] and not fit.converged
    assert fit.states.notna().all(axis=None) and set(fit.paths["id"].values) == set(fit.states["id"]) == {"b"}
    assert set(fit.budgets["id"]) == {"", "b"} and fit.at.at[1, "reason"] == "the sampler broke down on its animal"
    with pytest.raises(StudyError, match=r"broke down.*--step 2h"):
        result("joint", lambda fits: [broken(fits[0])])


def test_a_stopped_fit_is_never_called_converged(fit):
    stopped = result(stopped=True)
    assert fit.converged and not stopped.converged and set(stopped.parameters["status"]) == {"unconverged"}
    assert "stopped" in stopped.notes[-1] and set(stopped.animals["reason"]) == {"the fit was stopped"}


def test_the_folder_holds_everything_and_a_later_fit_leaves_nothing_of_it(fit, tmp_path):
    fit.save(tmp_path)
    at = pd.read_csv(tmp_path / "at.csv")
    assert at.loc[0, ["date", "lon_given", "note"]].tolist() == ["2016-03-11 15:00:00", 1.23456789, "'=1+1"]
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "paths.nc"), fit.paths)
    assert xr.load_dataset(tmp_path / "posterior.nc", group="posterior")["switching[3>2]"].dims[-1] == "term"
    assert len(json.loads((tmp_path / "tracks.geojson").read_text())["features"]) == 2 + len(fit.states)
    page = (tmp_path / "report.html").read_text()
    assert "time in each state against depth" in page and "of the time resting" in page

    with pytest.raises(InputError, match="replace your input"):
        replace(fit, inputs=[tmp_path / "at.csv"]).save(tmp_path, overwrite=True)
    before = set(tmp_path.iterdir())
    replace(fit, at=None, curves=None, record=replace(fit.record, tables=[])).save(tmp_path, overwrite=True)
    assert {path.name for path in before - set(tmp_path.iterdir())} == {"at.csv", "curves.csv"}
