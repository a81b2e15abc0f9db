import numpy as np
import pytest
from scipy import special

import study
from study.analysis.measures.calibration import POINTS, band

CALIBRATION = {"mode": "calibration"}


def ranks(shift=0.0, scale=1.0, units=None, shared=0.0):
    """Ranks of a posterior that is `shift` SDs too high and `scale` times too wide."""

    def draw(random, levels, method, n):
        z = np.sqrt(1 - shared) * random.normal(size=(units, n) if units else n)
        z = z + np.sqrt(shared) * random.normal(size=n)
        return 0.5, special.ndtr((z - shift) / scale if method == "wrong" else z), np.nan

    return draw


@pytest.mark.parametrize("size", [20, 300, 20_000])
def test_the_band_holds_95_per_cent_of_uniform_samples(size):
    counts = np.random.default_rng(0).multinomial(size, np.full(50, 1 / 50), 20_000).cumsum(axis=1)[:, :-1]
    low, high = band(size, 0.05)
    assert len(low) == len(POINTS)
    assert 0.035 < ((counts / size < low) | (counts / size > high)).any(axis=1).mean() < 0.055


@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [({"shift": 0.4}, "high"), ({"shift": -0.4}, "low"), ({"scale": 0.6}, "narrow"), ({"scale": 1.6}, "wide")],
)
def test_a_wrong_posterior_fails_and_the_right_one_passes(make_store, fault, diagnosis):
    store = make_store({"a": [1, 2]}, ["right", "wrong"], replicates=400, draw=ranks(**fault), config=CALIBRATION)
    table = study.table(store)
    assert table["verdict"].tolist() == ["pass", "fail"] * 2
    assert table["diagnosis"].tolist() == ["", f"posterior too {diagnosis}"] * 2


@pytest.mark.parametrize(("units", "shared"), [(None, 0), (8, 0), (8, 0.9)])
def test_p_values_keep_their_level_when_units_are_dependent(make_store, units, shared):
    quantities = [f"q{index}" for index in range(20)]
    draw = ranks(units=units, shared=shared)
    table = study.table(make_store({"a": range(20)}, ["right"], quantities, 100, draw, config=CALIBRATION))
    rejected = (table["p_value"] < 0.05).mean()
    assert rejected < 0.075 and (units or rejected > 0.025)  # with units the test is conservative by design
    assert (table["verdict"] == "pass").all()
    assert (table["n_effective"].median() > 500) == (units == 8 and not shared)
