from functools import partial

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from study import Estimate, InputError
from study.design.resolving import prepare
from study.movement import ROAMING
from study.movement.argos import ARGOS
from study.movement.process import PAPER
from study.movement.simulator import simulate
from study.movement.studies.catalogue import score


def simulated(**levels):
    return jax.device_get(jax.jit(partial(simulate, **levels))(jax.random.key(0)))


def test_tracks_and_argos_errors_follow_the_papers_equations():
    levels = {"theta1": 0.3, "theta2": 2.0, "gamma2": 0.3, "delta_gamma": 0.5, "alpha21": 0.2, "sigma_y": 2.0}
    data, truth = simulated(n_tracks=200, rho=0.5, **levels)
    steps, state = np.diff(truth["locations"] @ [1, 1j]), truth["state"][:, 1:]
    for which, turn, to_transient in ((1, 0.8 * np.exp(0.3j), 0.9), (2, 0.3 * np.exp(2j), 0.2)):
        now, before = (part[state[:, 1:] == which] for part in (steps[:, 1:], steps[:, :-1]))
        noise = now - turn * before
        assert abs(np.vdot(before, now) / np.vdot(before, before) - turn) < 0.02
        np.testing.assert_allclose(np.cov(noise.real, noise.imag), [[25, 5], [5, 4]], rtol=0.07)
        assert np.mean(state[:, 1:][state[:, :-1] == which] == 1) == pytest.approx(to_transient, abs=0.01)
    errors = (data["fixes"] - truth["locations"]) / data["scale"]
    assert stats.kstest(stats.t.cdf(errors, data["df"]).ravel(), "uniform").pvalue > 0.001
    shares = [np.mean(data["scale"][..., 0] == each.scale_x) for each in ARGOS.values()]
    np.testing.assert_allclose(shares, [0.03, 0.04, 0.059, 0.145, 0.371, 0.353], atol=0.008)


def test_animals_vary_as_asked_and_irregular_fixes_lie_on_the_path():
    data, truth = simulated(n_tracks=2000, n_locations=6, variation=0.5, error="gps", fix_times="irregular")
    assert np.log(truth["sigma_x"]).std() == pytest.approx(0.5 * PAPER.units[PAPER.names.index("sigma_x")], rel=0.06)
    assert np.median(truth["alpha11"]) == pytest.approx(0.9, abs=0.005)
    path = truth["locations"].reshape(-1, 2) @ [1, 1j]
    errors = data["fixes"] @ [1, 1j] - np.interp(data["time"], np.arange(len(path)), path)
    assert errors.real.std() == pytest.approx(0.05, rel=0.03) and (np.diff(data["time"].ravel()) >= 0).all()


def test_roaming_tracks_switch_with_their_covariate_and_stray_within_steps():
    levels = {"states": 3, "slope": 1.0, "n_tracks": 300, "error": "gps", "gps_sd": 1e-6, "size2": 0.5, "rest": 0.4}
    data, truth = jax.device_get(jax.jit(partial(ROAMING.simulate, **levels))(jax.random.key(0)))
    state, covariate = truth["state"][:, 1:], data["covariates"][:, 2:, 0]
    assert np.corrcoef(covariate[:, 1:].ravel(), covariate[:, :-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.01)
    transient = state[:, :-1] == 1
    switches = sm.MNLogit(state[:, 1:][transient], sm.add_constant(covariate[transient])).fit(disp=False)
    assert (abs(switches.params - [[np.log(0.05 / 0.9)] * 2, [1, 0]]) < 3.5 * switches.bse).all()

    path = truth["locations"][..., 0]
    steps = np.diff(path)
    for which, gamma, size in ((1, 0.8, 1), (2, 0.1, 0.5), (3, 0, 0.2)):
        noise = (steps[:, 1:] - gamma * steps[:, :-1])[state[:, 1:] == which]
        assert stats.kstest(noise / (5 * size), stats.t(8).cdf).pvalue > 0.001
    halfway = data["fixes"][:, 1::2, 0] - (path[:, 1:] + path[:, :-1]) / 2
    assert stats.kstest(halfway.ravel() / (0.5 * 5 / 2), stats.t(3).cdf).pvalue > 0.001


def test_scores_by_hand():
    fitted, true = np.array([[[9, 1.2, 1.4, 1.6, 1.0]]]), np.array([[[1, 1, 2, 2, 1]]])
    scored = score({"state": Estimate(fitted), "rho": Estimate(np.zeros(1), converged=[False])}, {"state": true})
    assert scored["state_rmse"].estimate.item() == pytest.approx(np.sqrt((0.04 + 0.36 + 0.16) / 4))
    assert scored["kappa"].estimate.item() == pytest.approx((0.75 - 0.5) / (1 - 0.5))
    assert not scored["kappa"].converged.item() and "state" not in scored


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("factors.delta_gamma=0.95", "gamma1 = gamma2 \\+ delta_gamma must be at most 1"),
        ("factors.fix_times=irregular", "need an error model"),
        ("factors.sigma_x=-1", "sigma_x"),
        ("factors.error=argo", "argos"),
    ],
)
def test_impossible_levels_are_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        prepare("movement", [override], {})
