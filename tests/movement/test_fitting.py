import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod
from scipy.special import expit

import study
from study.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/tracks.csv"
SIMULATED_WITH = {"gamma1": 0.9, "gamma2": -0.2, "alpha11": 0.9, "alpha21": 0.1, "psi": 1}


def fit_command(out, *words, file=EXAMPLE):
    return main(["fit", "tracks", str(file), "--out", str(out), "--step", "6h", *words])


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The command's output for the example, with a hopeless animal and a faulty row added."""
    folder = tmp_path_factory.mktemp("tracks")
    (folder / "in.csv").write_text(f"{EXAMPLE.read_text()}007,2024-03-01 00:00:00,A,70,-55\nseal-1,,A,70,-55\n")
    (folder / "dives.csv").write_text("id,start,depth\nseal-2,2024-03-05 06:00,87\n007,2024-03-01 00:00,5\n")
    assert fit_command(folder / "out", "--at", str(folder / "dives.csv"), file=folder / "in.csv") == 0
    return folder / "out"


def test_the_parameters_recover_the_truth_and_match_the_saved_posterior(out):
    table = pd.read_csv(out / "parameters.csv")
    assert table["rhat"].max() <= 1.01 and table["ess"].min() >= 400 and (table["status"] == "ok").all()
    truth = table["quantity"].str.removeprefix("population_").map(SIMULATED_WITH)
    assert ((table["estimate"] - truth) / table["sd"]).abs().max() < 3
    assert "population_gamma1" in set(table["quantity"]) and "psi_gps" not in set(table["quantity"])
    with xr.open_datatree(out / "posterior.nc") as tree:
        psi = tree["posterior"]["psi"].mean(["chain", "draw"]).to_series()
    assert psi.to_dict() == pytest.approx(table[table["quantity"] == "psi"].set_index("unit")["estimate"].to_dict())


def test_the_path_runs_among_the_best_fixes(out):
    states, fixes = (pd.read_csv(path, parse_dates=["date"]) for path in (out / "states.csv", EXAMPLE))
    assert len(states) == 360 and states["state"].between(1, 2).all()
    for name in ("lon", "lat"):
        assert states[name].between(states[f"{name}_lower"], states[f"{name}_upper"]).all()
    path, best = states.query("id == 'seal-2'"), fixes.query("id == 'seal-2' and lc in ['3', '2']")
    fitted = (np.interp(best["date"].astype(int), path["date"].astype(int), path[name]) for name in ("lon", "lat"))
    assert np.median(Geod(ellps="WGS84").inv(*fitted, best["lon"], best["lat"])[2]) < 500


def test_every_row_and_animal_is_accounted_for(out):
    names = "fixes", "left_out", "animals"
    fixes, left_out, animals = (pd.read_csv(out / f"{name}.csv", dtype={"id": str}) for name in names)
    assert sorted([*fixes["row"], *left_out["row"]]) == list(range(2, 2 + 3 * 239 + 2))
    assert set(left_out["reason"]) == {"no date", "its animal's track is too short"}
    assert animals.set_index("id")["status"]["007"] == "left out"
    assert "007 was not fitted" in (out / "report.html").read_text()


def test_the_draws_the_budget_and_the_dives_agree_with_the_states(out):
    states, budgets, at = (pd.read_csv(out / f"{name}.csv") for name in ("states", "budgets", "at"))
    paths = xr.load_dataset(out / "paths.nc")
    assert np.sqrt(np.mean((paths["state"].mean("draw").values - states["state"]) ** 2)) < 0.05
    assert budgets.at[1, "lower"] < states["p2"].mean() < budgets.at[1, "upper"]
    place = ["lon", "lat", "lat_upper", "p2"]
    assert at.loc[0, place].tolist() == states.merge(at[["id", "date"]]).loc[0, place].tolist()
    assert at.loc[1, ["reason", "depth"]].tolist() == ["its animal has no fitted track", 5]


def test_held_out_fixes_are_predicted_as_well_as_the_model_says(out):
    residuals = pd.read_csv(out / "held_out.csv")[["residual_1", "residual_2"]].to_numpy()
    assert len(residuals) > 40 and abs(residuals.mean()) < 0.3 and 0.75 < residuals.std() < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("west", [-180, 0])
def test_a_track_moved_across_the_dateline_has_the_same_states(out, west):
    fixes, states = pd.read_csv(EXAMPLE), pd.read_csv(out / "states.csv")
    moved = fixes.assign(lon=(fixes["lon"] + 110 - west) % 360 + west)
    fit = study.fit_tracks(moved, "6h", compare=False, quiet=True)
    assert np.sqrt(np.mean((fit.states["state"] - states["state"]) ** 2)) < 0.03  # two runs of ESS 400 allow 0.035
    assert abs(fit.paths["lon"].median("draw").values - fit.states["lon"]).max() < 0.1
    assert fit.states["lon"].between(west, west + 360).all()
    assert ((fit.states["lon"] - states["lon"] - 110 + 180) % 360 - 180).abs().max() < 0.03


def test_earlier_output_is_kept(out, capsys):
    before = (out / "states.csv").read_bytes()
    assert fit_command(out) == 2 and "--overwrite" in capsys.readouterr().err
    assert (out / "states.csv").read_bytes() == before


@pytest.mark.parametrize("name", ["fixes.csv", "at.csv"])
def test_an_input_is_never_replaced(tmp_path, capsys, name):
    (tmp_path / name).write_bytes(EXAMPLE.read_bytes())
    words, file = (["--at", str(tmp_path / name)], EXAMPLE) if name == "at.csv" else ([], tmp_path / name)
    assert fit_command(tmp_path, "--overwrite", *words, file=file) == 2
    assert "replace your input" in capsys.readouterr().err and (tmp_path / name).read_bytes() == EXAMPLE.read_bytes()


def stopped(out, number, cue, *words):
    """What the command says, when it gets a signal after a line with this cue."""
    command = [sys.executable, "-m", "study", "fit", "tracks", EXAMPLE, "--out", out, "--no-compare", *words]
    heeded = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job would ignore Ctrl-C
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeded) as process:
        said = ""
        while cue not in said and (line := process.stderr.readline()):
            said += line
        process.send_signal(number)
        said += process.stderr.read()
    assert process.returncode == 1 and "Traceback" not in said
    return said


def test_advice_on_the_step_comes_first_and_a_fit_stopped_in_warm_up_leaves_what_is_known(tmp_path):
    (tmp_path / "states.csv").write_text("of an earlier fit")
    said = stopped(tmp_path, signal.SIGTERM, "of the steps hold no fix", "--step", "30min", "--overwrite")
    assert "before its warm-up had ended" in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["animals.csv", "left_out.csv"]
    assert pd.read_csv(tmp_path / "animals.csv")["reason"].str.contains("was stopped").all()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_fit_that_is_stopped_leaves_what_it_has(tmp_path, number):
    assert "It was stopped" in stopped(tmp_path, number, "so far", "--step", "6h")
    assert set(pd.read_csv(tmp_path / "parameters.csv")["status"]) == {"unconverged"}
    assert len(pd.read_csv(tmp_path / "states.csv")) == 360


@pytest.mark.slow
def test_a_fit_that_runs_out_of_sweeps_says_so():
    fit = study.fit_tracks(EXAMPLE, "6h", pooling="separate", states=3, max_sweeps=100, compare=False, quiet=True)
    assert not fit.converged and "NOT CONVERGED" in fit.notes[-1]
    assert set(fit.animals["status"]) == {"unconverged"} and fit.posterior["posterior"]["gamma3"].sizes["id"] == 3
    np.testing.assert_allclose(fit.states[["p1", "p2", "p3"]].sum(axis="columns"), 1, atol=1e-6)


@pytest.mark.slow
def test_a_covariates_effect_on_switching_is_recovered():
    """The depths are independent, so a covariate that was one location out would show no effect."""
    random, size = np.random.default_rng(0), 1500
    depth, state, step, path = random.normal(200, 50, size), 0, np.zeros(2), [np.zeros(2)]
    truth = np.array([[-8, 0.03], [2, -0.02]])
    for here in depth[:-1]:
        state ^= random.random() < expit(truth[state] @ [1, here])
        step = [0.8, 0][state] * step + [1, 0.15][state] * random.standard_normal(2) / np.sqrt(random.gamma(2, 0.5))
        path.append(path[-1] + step)
    lon, lat = np.transpose(path) / 111.2
    dates = pd.date_range("2016", periods=size, freq="h")
    fixes = pd.DataFrame({"id": "a", "date": dates, "lon": lon + 9, "lat": lat, "depth": depth})
    fit = study.fit_tracks(fixes, "1h", switching="~ depth", error="10m", max_sweeps=300, compare=False, quiet=True)
    rows = fit.parameters[fit.parameters["quantity"].str.startswith("switching")]
    assert rows["unit"].tolist() == ["Intercept", "depth"] * 2
    assert (abs(rows["estimate"] - truth.ravel()) < 3 * rows["sd"]).all()
    assert (rows["sd"] < abs(truth.ravel()) / 2).all()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--step", "6"], "no unit"),
        (["--pooling", "join"], "joint"),
        (["--prior", "gama1_a=2"], "gamma1_a"),
        (["--prior", "gamma1_a=-2"], "gamma1_a"),
        (["--column", "lon=east"], "east"),
        (["--states", "4"], "2, 3"),
        (["--switching", "~ depth"], "Unknown covariate 'depth'"),
        (["--switching", "state ~ lat"], "covariates alone"),
        (["--at", "no-such-dives.csv"], "no-such-dives.csv"),
        (["--at-column", "date=start"], "Give that too"),
        (["--max-gap", "1h"], "shorter than --step"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, capsys, words, cause):
    assert fit_command(tmp_path / "out", *words) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()
