import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

from study.movement.data.projection import Projection, nearest_turn, plane_through
from study.movement.reader import read_tracks

EARTH = Geod(ellps="WGS84")
ALONG = np.linspace(0, 1, 400)
PATHS = {
    "local": (10 + ALONG, 50 + np.sin(9 * ALONG)),
    "dateline": ((175 + 10 * ALONG + 180) % 360 - 180, -50 + ALONG),
    "greenwich, 0 to 360": ((355 + 10 * ALONG) % 360, 50 + ALONG),
    "unwrapped": (-175 - 10 * ALONG, 50 + ALONG),
    "over the pole": (np.where(ALONG < 0.5, 20, -160), 90 - 10 * abs(ALONG - 0.5)),
    "round Antarctica": (360 * ALONG, -55 + 2 * np.sin(20 * ALONG)),
    "pole to pole": (-30 + 10 * np.sin(6 * ALONG), 78 - 150 * ALONG),
    "across the Pacific": (130 + 150 * ALONG, 30 * np.sin(np.pi * ALONG)),
}


def track(lon, lat, name="a"):
    dates = pd.date_range("2016", periods=len(lon), freq="h")
    return pd.DataFrame({"id": name, "date": dates, "lc": "1", "lon": lon, "lat": lat})


def stretch(fixes):
    lon, lat = fixes["lon"].to_numpy(), fixes["lat"].to_numpy()
    return (
        np.hypot(fixes["x"].diff(), fixes["y"].diff())[1:] * 1000 / EARTH.inv(lon[:-1], lat[:-1], lon[1:], lat[1:])[2]
    )


@pytest.mark.parametrize("path", PATHS)
def test_lengths_and_bearings_are_kept_and_longitudes_return_as_they_came(path):
    lon, lat = PATHS[path]
    bearing = EARTH.inv(lon[:-1], lat[:-1], lon[1:], lat[1:])[0]
    data = read_tracks(track(lon, lat).assign(smaj=1000, smin=100, eor=np.append(bearing, 0)))
    fixes = data.fixes
    assert abs(np.log(stretch(fixes))).max() < 0.05
    heading = np.arctan2(np.diff(fixes["y"]), np.diff(fixes["x"]))
    assert abs(np.sin(heading - fixes["angle"][:-1])).max() < 0.01
    back_lon, back_lat = data.projection.to_lonlat(fixes["x"], fixes["y"], "a")
    np.testing.assert_allclose(back_lat, lat, atol=1e-6)
    np.testing.assert_allclose(back_lon[1:-1], lon[1:-1], atol=1e-6)


def test_a_track_moved_in_longitude_has_the_same_plane():
    lon, lat = PATHS["local"]
    columns = ["x", "y", "scale_1", "angle"]
    expected = read_tracks(track(lon, lat)).fixes[columns]
    for moved in (lon + 169.5, (lon + 169.5 + 180) % 360 - 180, (lon - 10.5) % 360):
        np.testing.assert_allclose(read_tracks(track(moved, lat)).fixes[columns], expected, atol=1e-5)


def test_wild_fixes_do_not_choose_the_projection():
    lon, lat = (values.copy() for values in PATHS["local"])
    lon[:2], lat[:2] = (40, -169.5), (45, -50)
    data = read_tracks(track(lon, lat))
    assert abs(np.log(stretch(data.fixes[1:]))).max() < 0.001
    assert data.left_out["row"].tolist() == [2]


def test_animals_an_ocean_apart_each_get_their_own_plane():
    places = {"a": (10, 50), "b": (200, -40), "c": (100, 0), "d": (20, -40)}
    data = read_tracks([track(lon + ALONG, lat + ALONG, name) for name, (lon, lat) in places.items()])
    fixes = data.fixes
    assert max(abs(np.log(stretch(own))).max() for _, own in fixes.groupby("id")) < 0.001
    draws = [np.column_stack([fixes[name]] * 2) for name in ("x", "y")]
    np.testing.assert_allclose(data.projection.to_lonlat(*draws, fixes["id"])[0][:, 1], fixes["lon"], atol=1e-6)


def test_intervals_can_be_taken_across_the_dateline():
    data = read_tracks(track(*PATHS["dateline"]))
    x, y = (data.fixes[name].to_numpy()[:, None] + [-20, 20] for name in ("x", "y"))
    lon, _ = data.projection.to_lonlat(x, y, "a")
    assert max(abs(nearest_turn(np.diff(lon, axis=axis))).max() for axis in (0, 1)) < 1


@pytest.mark.parametrize("path", PATHS)
def test_stretch_turns_projected_lengths_into_true_ones(path):
    data = read_tracks([track(*PATHS[path]), track(ALONG - 70, ALONG - 30, "b")])
    for name, own in data.fixes.groupby("id"):
        x, y = own[["x", "y"]].rolling(2).mean()[1:].to_numpy().T
        np.testing.assert_allclose(data.projection.stretch_at(x, y, name), stretch(own), rtol=2e-4)
    x, y, ids = (data.fixes[name].to_numpy() for name in ("x", "y", "id"))
    draws = data.projection.stretch_at(np.column_stack([x, x]), np.column_stack([y, y]), ids)
    np.testing.assert_allclose(draws[ids == "b", 1], data.projection.stretch_at(x[ids == "b"], y[ids == "b"], "b"))


@pytest.mark.parametrize("others", [0, 3])
def test_a_sparse_migration_counts_as_much_as_a_long_stay(others):
    stay, away = np.random.default_rng(0).normal((-64, -65), 0.3, (3000, 2)), np.linspace((-66, -62), (-82, 5), 20)
    data = read_tracks([track(*np.vstack([stay, away]).T), *(track(*stay.T, str(name)) for name in range(others))])
    worst = abs(np.log(data.projection.stretch_at(data.fixes["x"], data.fixes["y"], data.fixes["id"]))).max()
    assert worst < 0.05
    assert np.expm1(worst) == pytest.approx(data.projection.stretch, abs=0.001)


@pytest.mark.parametrize("wild", [0, 1, 200, 399])
def test_one_wild_fix_has_no_say_wherever_it_falls(wild):
    fixes = track(*PATHS["local"])
    expected = Projection.suiting(fixes.drop(index=wild))
    fixes.loc[wild, ["lon", "lat"]] = 60, 10
    assert Projection.suiting(fixes) == expected


@pytest.mark.parametrize(
    "path",
    [(200 * ALONG, 50 * np.sin(6 * np.pi * ALONG)), (720 * ALONG % 360, -10 - 20 * ALONG)],
    ids=["zigzag", "round the world"],
)
def test_a_track_too_wide_for_a_map_is_not_cut_and_gets_a_note_with_the_true_distortion(path):
    data = read_tracks(track(*path))
    worst = np.expm1(abs(np.log(stretch(data.fixes))).max())
    assert data.projection.stretch == pytest.approx(worst, abs=0.03)
    assert f"x and y distort lengths by up to {data.projection.stretch:.0%}" in data.notes[0]


def test_y_points_north_in_the_middle_of_a_long_migration():
    lon, lat = np.array(EARTH.npts(-160, 60, 175, -38, 101)).T
    plane, _ = plane_through(lon, lat)
    assert "Mercator" in plane.name
    x, y = plane(lon[50] + np.array([0, 0.01, 0]), lat[50] + np.array([0, 0, 0.01]))
    np.testing.assert_allclose([x[1:] - x[0], y[1:] - y[0]], [[1.09, 0], [0, 1.11]], atol=0.02)
