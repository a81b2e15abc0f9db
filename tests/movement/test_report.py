import numpy as np
import pandas as pd
import pytest
import xarray as xr

from study.movement.reader import read_tracks
from study.movement.report.checks import residual_levels
from study.movement.report.maps import against_time
from study.movement.report.page import write_tracks_report
from study.movement.tables import Switches, TrackTables

IDS = ["<script>", "$x$"]


@pytest.fixture(scope="module")
def fit():
    """Two animals that cross the dateline, with a gap; the path is the fixes themselves."""
    random, along = np.random.default_rng(0), np.linspace(0, 1, 40)
    track = {"date": pd.date_range("2016", periods=40, freq="6h"), "lc": "A", "lon": (358 + 4 * along) % 360 - 180}
    data = read_tracks([pd.DataFrame({**track, "id": name, "lat": n + along}) for n, name in enumerate(IDS)])
    fixes = data.fixes.assign(distance_km=1.0, residual_1=0.5, residual_2=-1.0, outlier=np.arange(80) == 3)
    limits = {
        f"{c}_{end}": fixes[c] + shift for c in ("lon", "lat") for end, shift in (("lower", -0.1), ("upper", 0.1))
    }
    states = fixes.assign(**limits, state=np.tile(1 + along, 2), segment=np.tile(1 + (along > 0.8), 2))
    states = states.assign(p1=2 - states["state"], p2=states["state"] - 1)
    summaries = {"estimate": 0.5, "sd": 0.1, "lower": 0.3, "upper": 0.7, "rhat": 1.2, "ess": 399.6}
    parameters = pd.DataFrame(
        {"quantity": ["rho", "psi", "psi"], "unit": ["", *IDS], **summaries, "status": "unconverged"}
    )
    draws = {
        "rho": (("chain", "draw"), random.random((2, 9))),
        "psi": (("chain", "draw", "id"), random.random((2, 9, 2))),
    }
    return TrackTables(
        **{"pooling": "joint", "step": pd.Timedelta("6h"), "converged": False, "chains": 2, "sweeps": 9, "notes": []},
        **{"projection": data.projection, "left_out": data.left_out},
        **{"states": states, "parameters": parameters, "fixes": fixes},
        animals=pd.DataFrame({"id": IDS, "status": "ok", "reason": "", "start": pd.NaT}),
        switching=[Switches(unit, "separate" if unit else "joint", along, along, True) for unit in ("", *IDS)],
        posterior=xr.DataTree.from_dict({"posterior": xr.Dataset(draws, {"id": IDS})}),
        budgets=pd.DataFrame({"id": ["", *IDS], "state": 2, "name": "searching", **summaries}),
        held_out=fixes.assign(residual_1=np.resize([0.1, 2.5], 80)),
    )


def test_the_page_has_every_figure_and_keeps_ids_as_text(fit, tmp_path):
    page = write_tracks_report(fit, tmp_path / "report.html").read_text()
    assert page.count("<img") == 7
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "did not converge" in page and ">399<" in page
    assert "of the time searching (30% to 70%)" in page and ">75<" in page  # the held-out fixes' coverage


def test_the_dateline_is_no_jump_and_a_gap_is_not_joined(fit):
    longitude = against_time(fit, IDS[:1]).axes[0]
    assert np.ptp(longitude.get_ylim()) < 6
    assert np.isnan(longitude.lines[1].get_ydata()).sum() == 1


def test_residuals_from_the_error_model_have_uniform_levels():
    residuals = np.random.default_rng(0).standard_t([1, 5], (5000, 2)).T
    levels = residual_levels(
        pd.DataFrame({"residual_1": residuals[0], "residual_2": residuals[1], "df_1": 1, "df_2": 5})
    )
    np.testing.assert_allclose(np.quantile(levels, [0.5, 0.95]), [0.5, 0.95], atol=0.015)
