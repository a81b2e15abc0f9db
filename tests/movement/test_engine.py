from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from study.engines.diagnostics import Thresholds
from study.movement import ROAMING, STUDY
from study.movement.studies.catalogue import METHODS
from study.movement.tracks import Tracks

DATA = Path(__file__).parents[1] / "data"
KEYS = jax.random.key(0)[None]
REFERENCE_NAMES = {"alpha1": "alpha11", "alpha2": "alpha21", "sigma1": "sigma_x", "sigma2": "sigma_y"}


@pytest.fixture(scope="module")
def tracks(script):
    """Ten simulated Argos tracks, as a group of one data set."""
    return {name: values[None] for name, values in script("movement")["reference_tracks"]().items()}


def joint(**sampler):
    return METHODS["joint"].configure(priors={}, sampler=sampler)


def test_joint_agrees_with_jags_and_nuts(tracks):
    fit = joint(samples=3000).fit(KEYS, tracks)
    for row in pd.read_csv(DATA / "simulated_tracks_parameters.csv").replace(REFERENCE_NAMES).itertuples():
        ours = fit[row.quantity]
        assert abs(ours.estimate - row.mean) < 3 * np.sqrt(row.sd**2 / row.ess + ours.sd**2 / ours.ess), row
        assert abs(np.log(ours.sd / row.sd)) < 3 * np.sqrt(0.5 / row.ess + 0.5 / ours.ess), row
    states = pd.read_csv(DATA / "simulated_tracks_states.csv")["state"]
    assert np.sqrt(np.mean((fit["state"].estimate[..., 1:].ravel() - states) ** 2)) < 0.03


def test_neither_the_unit_of_length_nor_the_origin_matters(tracks):
    in_metres = {name: 1000 * tracks[name] for name in ("fixes", "scale", "step_length")}
    in_metres["fixes"] += 2e7
    near, far = (joint(samples=1500).fit(KEYS, data) for data in (tracks, tracks | in_metres))
    assert np.sqrt(np.mean((near["state"].estimate - far["state"].estimate) ** 2)) < 0.015
    assert far["sigma_x"].estimate == pytest.approx(1000 * near["sigma_x"].estimate, rel=0.005)


def test_a_fit_works_on_until_it_converges_and_says_so_if_it_cannot(tracks):
    def fit(ess, **sampler):
        method = joint(samples=50, **sampler)
        options = {"thresholds": Thresholds(1.05, ess)}
        return method.fitter.sample(method.target, KEYS[0], Tracks.stacked(**tracks), 10, **options)[0]

    longer, stopped = fit(1000), fit(1000, max_sweeps=200)
    assert longer.state.converged.all() and min(each.ess for each in longer.estimates.values()) >= 1000
    assert stopped.sweeps <= 350 and not any(each.converged for each in stopped.estimates.values())


def test_a_fit_is_reproducible_and_a_broken_data_set_fails_alone(tracks):
    group = {name: np.concatenate([values] * 2) for name, values in tracks.items()}
    group["fixes"][0, 3, 50:60] = np.nan
    both, alone = joint().fit(jax.numpy.concatenate([KEYS] * 2), group), joint().fit(KEYS, tracks)
    assert np.isnan(both["gamma1"].estimate[0]) and not both["gamma1"].converged[0]
    np.testing.assert_array_equal(both["state"].estimate[1:], alone["state"].estimate)


@pytest.mark.parametrize(
    ("pooling", "levels"),
    [
        ("separate", {"n_tracks": 9, "error": "none"}),
        ("joint", {"n_tracks": 2, "fix_times": "irregular"}),
    ],
)
@pytest.mark.slow
def test_side_by_side_each_fit_draws_from_its_own_key_as_on_a_cpu(as_if_on_gpu, pooling, levels):
    keys = jax.random.split(KEYS[0], 3)
    data, _ = jax.device_get(jax.jit(jax.vmap(partial(STUDY.simulate, n_locations=12, **levels)))(keys))
    method = METHODS[pooling].configure(priors={}, sampler={"warmup": 25, "samples": 50, "max_sweeps": 100})
    with jax.default_device("cpu"):
        alone = method.fit(keys, data)
    as_if_on_gpu()
    together = method.fit(keys, data)
    for name in ("gamma1", "sigma_x", "state"):
        np.testing.assert_allclose(together[name].estimate, alone[name].estimate, rtol=1e-4)


@pytest.mark.slow
def test_psi_converges_though_precise_fixes_on_the_grid_say_little_about_it():
    data, _ = jax.jit(partial(STUDY.simulate, n_tracks=2, n_locations=60, error="gps"))(KEYS[0])
    group = {name: np.asarray(values)[None] for name, values in data.items()}
    method, timed = joint(), Tracks.stacked(**group, time=np.arange(120.0)[None])
    (fit,) = method.fitter.sample(method.target, KEYS[0], timed, 2)
    assert fit.state.converged.all() and fit.sweeps < 3000
    # Below about 10, every ψ fits alike, so the posterior is the prior there.
    assert np.mean(np.log(fit.draws["psi"]) < -1.5) == pytest.approx(0.17, abs=0.05)


@pytest.mark.slow
def test_a_roaming_fit_converges_though_gps_fixes_fall_on_its_locations():
    data, _ = jax.device_get(jax.jit(partial(ROAMING.simulate, n_tracks=2, error="gps", fixes_per_step=1))(KEYS[0]))
    method, tracks = ROAMING.methods["joint"], Tracks.flattened(**data)
    (fit,) = method.fitter.sample(method.target, KEYS[0], tracks, 2, thresholds=Thresholds(1.01, 400))
    assert fit.status == "ok" and fit.sweeps < 6000


@pytest.mark.slow
def test_gibbs_agrees_with_nuts_on_the_fullest_model(script):
    compare = script("validation/movement_posteriors")["compare"]
    table, state_rms, _ = compare("hierarchical", "irregular", draws=400, thorough=True, n_locations=12)
    assert table["z"].abs().max() < 4 and np.sqrt(np.mean(table["z"] ** 2)) < 1.5
    assert table["sd_ratio"].median() == pytest.approx(1, abs=0.05) and state_rms < 0.02


@pytest.mark.slow
def test_gibbs_agrees_with_nuts_on_three_roaming_states_and_a_covariate(script):
    compare = script("validation/movement_posteriors")["compare"]
    table, state_rms, error = compare("hierarchical_three", "roaming", draws=500, n_tracks=2, n_locations=15)
    assert table["z"].abs().max() < 4 and np.sqrt(np.mean(table["z"] ** 2)) < 1.5
    assert table["sd_ratio"].median() == pytest.approx(1, abs=0.05)
    assert state_rms < 2.5 * np.sqrt(2) * error  # both runs have about that error, and a track's states err together


@pytest.mark.parametrize("pooling", list(METHODS))
@pytest.mark.slow
def test_nuts_can_be_chosen_and_reports_the_same_quantities(pooling):
    data, _ = jax.jit(partial(STUDY.simulate, n_tracks=2, n_locations=12, error="none"))(KEYS[0])
    group = {name: np.asarray(values)[None] for name, values in data.items()}
    samplers = {"samples": 50, "max_sweeps": 50}, {"engine": "nuts", "warmup": 50, "samples": 50, "attempts": 1}
    methods = [METHODS[pooling].configure(priors={}, sampler=sampler) for sampler in samplers]
    assert [method.settings()["sampler"]["engine"] for method in methods] == ["gibbs", "nuts"]
    gibbs, nuts = (method.fit(KEYS, group) for method in methods)
    assert gibbs.keys() == nuts.keys()
    for name, shape in methods[1].outline(data).items():
        assert gibbs[name].estimate.shape == nuts[name].estimate.shape == (1, *shape), name
        assert np.isfinite(nuts[name].estimate).all(), name
    assert nuts["gamma1"].estimate.shape == ((1,) if pooling == "joint" else (1, 2))


@pytest.mark.slow
def test_separate_fits_of_irregular_argos_fixes_are_calibrated(script):
    calibrate = script("validation/movement_calibration")["calibrate"]
    table, states, converged = calibrate("separate", True, 100, length=20, seed=2, thorough=True)
    assert table["uniform_p"].min() > 0.001 and converged > 0.95
    np.testing.assert_allclose(table["coverage"], 0.95, atol=3.5 * np.sqrt(0.95 * 0.05 / 300))
    np.testing.assert_allclose(states["fitted"], states["true"], atol=0.06)
