import numpy as np
import pytest

from study.movement.fit import between
from study.movement.fit.between import positions_at
from study.movement.gibbs.chains import PathDraws
from study.movement.tracks import Tracks

DRAWS = 40_000
FIX_TIMES = np.array([0, 0.3, 0.3, 1.6, 2, 3.5, 4])
DIFFUSION = np.array([np.nan, 2.0, 0.5, np.nan, 3.0])


@pytest.fixture(scope="module")
def known():
    """Two segments, of locations 0 to 2 and 3 to 4, whose known points are the same in every draw."""
    random = np.random.default_rng(0)
    first = np.array([True, False, False, True, False])
    tracks = Tracks(
        np.zeros(5, int), first, np.ones(1), random.normal(size=(7, 2)), scale=np.ones((7, 2)), time=FIX_TIMES
    )
    detours = random.normal(size=(7, 2)) * (FIX_TIMES % 1 > 0)[:, None]
    detours[2] = detours[1]
    parts = {"shifts": random.normal(size=(5, 2)), "detours": detours, "diffusion": DIFFUSION}
    return tracks, PathDraws(**{name: np.repeat(part[..., None], DRAWS, -1) for name, part in parts.items()})


@pytest.mark.parametrize("a_pass", [2, 4096])
def test_the_draws_are_those_of_brownian_motion_given_the_known_points(known, a_pass, monkeypatch):
    monkeypatch.setattr(between, "_TIMES_A_PASS", a_pass)
    tracks, paths = known
    times = np.array([0.9, 0.1, 0.5, 0.6, 0.6, 1.2, 1.9, 0.3, 1, 2, 0])
    draws = positions_at(tracks, paths, times, np.random.default_rng(1))

    path = (tracks.rough_path() + paths.shifts[..., 0])[:3, 0]
    given = np.array([1, 2, 0.3, 1.6])
    values = np.interp(given, range(3), path) + np.r_[0, 0, paths.detours[[1, 3], 0, 0]] - path[0]
    clock = np.interp(np.r_[times, given], range(3), np.r_[0, DIFFUSION[1:3].cumsum()])
    covariance, n = np.minimum.outer(clock, clock), len(times)
    gain = np.linalg.solve(covariance[n:, n:], covariance[n:, :n]).T
    np.testing.assert_allclose(draws[:, 0].mean(-1), path[0] + gain @ values, atol=0.01)
    np.testing.assert_allclose(np.cov(draws[:, 0]), covariance[:n, :n] - gain @ covariance[n:, :n], atol=0.008)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.02


def test_times_in_no_segment_have_no_position(known):
    draws = positions_at(*known, np.array([-0.1, 2.5, 4.1, np.nan, 3, 3.2, 4]), np.random.default_rng(1))
    assert np.isfinite(draws).mean((1, 2)).tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert np.isnan(positions_at(*known, np.array([9.0]), np.random.default_rng(1))).all()
