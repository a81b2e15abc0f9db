import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.movement.fit.schedule import schedule
from study.movement.fit.shared_errors import SharedErrors
from study.movement.gibbs.chains import PathDraws
from study.movement.reader import read_tracks

DRAWS = 4000


def shared_errors(psi):
    """Class B fixes every two hours for ten days, and one from GPS at location 20."""
    rows = pd.DataFrame({"id": "a", "date": pd.date_range("2020", periods=121, freq="2h"), "lc": "B", "lat": -55.0})
    rows["lon"], rows.loc[60, "lc"] = 70 + np.arange(121) / 100, "G"
    paths = PathDraws(np.zeros((41, 2, DRAWS)), psi=np.full((3, 1, DRAWS), psi))
    return SharedErrors.of(schedule(read_tracks(rows), 6 * 3600, 10**6), paths, np.random.default_rng(0))


@pytest.mark.parametrize("time", [2, 37.5])
def test_what_a_small_psi_leaves_out_of_half_the_stated_error_is_added(time):
    errors = shared_errors(0.3).at(np.array([time]))
    assert stats.kstest(errors.ravel() / (4.2 * 0.4), stats.t(2).cdf).pvalue > 0.001


def test_nothing_is_added_at_a_gps_fix_or_where_the_fixes_scatter_as_stated():
    assert not shared_errors(0.3).at(np.array([20])).any()
    assert not shared_errors(0.9).at(np.arange(41)).any()
