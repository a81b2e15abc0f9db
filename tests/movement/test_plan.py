"""Plans for tracking: the pilot, the simulated fixes, and one small plan through the runner."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import study
from study.io.posterior import posterior_tree, save_posterior
from study.movement.plan.pilot import pilot_from
from study.movement.plan.simulation import movement_study
from study.movement.process import Walk
from study.planning.problem import Pilot

VALUES = {"gamma1": 0.9, "gamma2": 0.2, "theta1": 0.0, "theta2": 3.0, "alpha11": 0.9, "alpha21": 0.1, "rho": 0.0}
VALUES |= {"sigma_x": 4.0, "sigma_y": 5.0}


@pytest.fixture
def folder(tmp_path):
    """As much of a fit of two animals as a plan reads."""
    generator = np.random.default_rng(0)
    draws = {name: generator.normal(value, 0.01, (2, 200)) for name, value in VALUES.items()}
    draws["psi"] = np.ones((2, 200, 1)) * [1.0, 4.0]
    save_posterior(posterior_tree(draws, dims={"psi": ["id"]}, coords={"id": ["a", "b"]}), tmp_path / "posterior.nc")
    (tmp_path / "states.csv").write_text("id,date\na,2020-01-01 00:00:00\na,2020-01-01 12:00:00\n")
    (tmp_path / "parameters.csv").write_text("status\nok\nunconverged\n")
    pd.DataFrame({"lc": ["3"] * 150 + ["B"] * 40 + ["Z"] * 10, "error": "class"}).to_csv(tmp_path / "fixes.csv")
    return tmp_path


def test_a_fit_gives_its_step_parameters_and_argos_classes(folder):
    pilot, tracking = pilot_from(folder, {"gamma1": 0.7})
    assert tracking == (12 * 3600, (0.75, 0, 0, 0, 0, 0.25), 2, ())
    same_turn = {"gamma2": -0.2, "theta2": 3 - np.pi}
    assert pilot.values == pytest.approx(VALUES | same_turn | {"gamma1": 0.7, "psi": 2}, abs=0.003)
    assert "gamma1" not in pilot.draws
    assert "did not converge" in pilot.notes[0]


def test_a_fit_gives_its_covariates_effects_for_one_sd(folder):
    posterior = xr.load_dataset(folder / "posterior.nc", group="posterior")
    terms = {"term": ["(Intercept)", "depth"], "term_sd": ("term", [0, 50]), "term_memory": ("term", [1, 0.6])}
    slopes = {"switching[1>2]": 0.01, "switching[2>1]": -0.004}
    sites = {name: (("chain", "draw", "term"), np.ones((2, 200, 1)) * [-2, slope]) for name, slope in slopes.items()}
    save_posterior(
        xr.DataTree.from_dict({"posterior": posterior.assign(sites).assign_coords(terms)}), folder / "posterior.nc"
    )
    pilot, tracking = pilot_from(folder, {})
    assert tracking.terms == ("depth",)
    assert [pilot.values[name] for name in ("slope12_1", "slope21_1", "memory_1")] == [0.5, -0.2, 0.6]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"values": {"gamma2": 0.97}}, "gamma2 must lie between -0.95 and 0.95"),
        ({"values": {"size3": 0.3}}, "size3"),
        ({"states": 3, "values": {"alpha11": 0.97}}, "alpha12 must lie between 0 and 0.03"),
        ({"states": 4}, "states"),
    ],
)
def test_values_that_the_model_does_not_allow_are_refused(options, cause):
    with pytest.raises(study.InputError, match=cause):
        study.plan_movement(step="6h", state_rmse=0.3, **options)


def test_argos_fixes_come_at_random_times_in_the_pilots_classes():
    values = VALUES | {"size2": 1.0, "wander": 1e-6, "variation": 0.0, "psi": 2.0, "gps_sd": 0.05}
    simulate = movement_study(Pilot(values, {}), Walk(roaming=True), (0.75, 0, 0, 0, 0, 0.25), "joint").simulate
    data, truth = jax.jit(lambda key: simulate(key, 2, 101, 2500, "argos"))(jax.random.key(0))
    time = np.asarray(data["time"])
    assert time[:, [0, -1]].tolist() == [[0, 100], [101, 201]]
    assert stats.kstest(np.diff(time[1]) * 24.99, "expon").pvalue > 0.001
    best = np.asarray(data["scale"][0, :, 0]) == 0.29
    assert best.mean() == pytest.approx(0.75, abs=0.03)
    errors = data["fixes"][0, :, 0] - np.interp(time[0], np.arange(101), truth["locations"][0, :, 0])
    assert stats.kstest(errors[best] / (2 * 0.29), stats.t(3.07).cdf).pvalue > 0.001


@pytest.mark.slow
def test_a_plan_from_a_fit(folder):
    ranges = {"animals": 4, "days": 40, "fixes_per_day": 2, "tags": {"GPS": 900}}
    options = {"thoroughness": 0.1, "cluster": {"workers": 1}, "quiet": True, "out": folder / "plan"}
    plan = study.plan_movement(folder, state_rmse=0.35, cost_day=2, cost_fix=0.5, **ranges, **options)
    assert plan.recommendation.startswith(
        "Use 4 animals with GPS tags, each tracked for 40 days at 2 fixes a day, at a cost of 4,080,"
    )
    assert 0.2 < plan.design["state_rmse"] < 0.33
    assert plan.outlook.chance > 0.9
    assert plan.design["n_failed"] == 0
    assert plan.design["n_unconverged"] < 0.1 * plan.design["n_fits"]
    assert (folder / "plan" / "report.html").is_file()
