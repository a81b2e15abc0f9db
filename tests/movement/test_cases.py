"""Files that are easily misread. Most hold the same simulated track."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyproj import Proj

from study.cli import main
from study.errors import InputError
from study.movement.reader import read_tracks

CASES = Path(__file__).parents[1] / "cases" / "tracks"
TRACK = pd.read_csv(CASES / "plain.csv.gz", parse_dates=["date"])
GPS = {"error": "gps"}


def assert_is_the_track(fixes, track=TRACK):
    assert fixes["date"].tolist() == track["date"].tolist()
    np.testing.assert_allclose(fixes[["lon", "lat"]], track[["lon", "lat"]], atol=1e-9, rtol=0)


def asked(source, **options):
    with pytest.raises(InputError) as question:
        read_tracks(source, **options)
    return str(question.value)


@pytest.mark.parametrize(
    ("name", "options", "animal", "metres"),
    [
        ("local_wins.csv", GPS, "a", 50),
        ("quality.csv", GPS, "a", 50),
        ("sd_metres.csv", {}, "a", 8),
        ("two_solutions.txt", GPS | {"columns": {"id": "file"}}, "two_solutions", 50),
        ("lotek.csv", {}, "41", 20),
        ("ornitela.csv", {}, "2001", 11),
        ("cp1252.csv", GPS, "Zoé", 50),
        *((name, GPS, "a", 50) for name in ("utf16.txt", "plain.csv.gz", "plain.zip", "space.txt", "rownames.txt")),
    ],
)
def test_the_track_is_read(name, options, animal, metres):
    fixes = read_tracks(CASES / name, **options).fixes
    assert_is_the_track(fixes)
    assert (set(fixes["id"]), round(1000 * fixes["scale_1"].median())) == ({animal}, metres)


def test_a_date_in_parts():
    assert_is_the_track(read_tracks(CASES / "ats.csv").fixes, TRACK.assign(date=TRACK["date"].dt.floor("min")))


def test_a_date_with_its_time_elsewhere():
    rows = pd.read_csv(CASES / "time_dropped.csv")
    track = rows.assign(date=pd.to_datetime(rows["UTC_Date"] + " " + rows["UTC_Time"]))
    track = track.rename(columns={"Longitude": "lon", "Latitude": "lat"})
    for columns in ({}, {"id": "CollarID", "date": "UTC_Date"}):
        assert_is_the_track(read_tracks(CASES / "time_dropped.csv", columns=columns, **GPS).fixes, track)
    assert "--column time='Heure'" in asked(rows.rename(columns={"UTC_Time": "Heure"}), **GPS)
    hours = read_tracks(rows.drop(columns="UTC_Time").assign(hour=track["date"].dt.hour), **GPS)
    assert_is_the_track(hours.fixes, track.assign(date=track["date"].dt.floor("h")))
    days = read_tracks(track[["CollarID", "UTC_Date", "UTC_Time", "lon", "lat"]][::2], columns={"time": ""}, **GPS)
    assert (days.fixes["date"].dt.hour == 0).all()


def test_animals_stay_apart():
    assert "'DeployID' or 'ID'" in asked(CASES / "deployid.csv", **GPS)
    for sources, columns, names in (
        (CASES / "deployid.csv", {"id": "ID"}, ["bird1", "bird2"]),
        (CASES / "animalid_na.csv", {}, ["501", "502"]),
        (sorted(CASES.glob("folders/*/gps.csv")), {"id": "file"}, ["deer1", "deer2"]),
    ):
        ids = read_tracks(sources, columns=columns, **GPS).fixes["id"]
        assert ids.value_counts().to_dict() == dict.fromkeys(names, 60)


def test_an_animal_in_two_places_is_refused_unless_its_column_was_named():
    rows = pd.read_csv(CASES / "animalid_na.csv").drop(columns=["CollarID", "AnimalID"]).assign(id="deer")
    assert "'deer' is often in two places at once" in asked(rows)
    assert "two places at once: deer" in read_tracks(rows, columns={"id": "id"}).notes[0]
    taking_turns = pd.concat([TRACK, TRACK.assign(date=TRACK["date"] + pd.Timedelta("1h"), lat=TRACK["lat"] + 1)])
    assert "Leaping to and fro" in read_tracks(taking_turns, **GPS).notes[0]
    assert "'id' or 'tag'" in asked(taking_turns.assign(tag=np.repeat([1, 2], 60)), **GPS)


def test_an_animal_may_change_its_tag():
    data = read_tracks(TRACK.assign(tag=np.repeat([1, 2], 30)), **GPS)
    assert set(data.fixes["id"]) == {"a"} and "several values of 'tag'" in data.notes[0]


def test_marked_outliers_are_left_out_unless_overruled():
    data, rows = read_tracks(CASES / "marked_outlier.csv"), pd.read_csv(CASES / "marked_outlier.csv")
    marked = rows["manually-marked-outlier"].notna()
    assert data.left_out["reason"].tolist() == ["marked as an outlier"] * 3
    assert_is_the_track(data.fixes, TRACK[~marked])
    assert len(read_tracks(rows.assign(**{"manually-marked-valid": marked})).fixes) == 60


def test_a_quality_alone_is_asked_about():
    assert "--column lc=Quality for Argos, or --error gps" in asked(CASES / "quality.csv")
    assert set(read_tracks(CASES / "quality.csv", columns={"lc": "Quality"}).fixes["error"]) == {"class"}


def test_the_unit_of_an_sd_is_checked_against_the_track():
    rows = pd.read_csv(CASES / "sd_metres.csv")
    assert "too large for degrees" in asked(rows.rename(columns={"x.sd": "lonerr", "y.sd": "laterr"}))
    migration = rows.assign(lat=np.linspace(10, 60, 60))
    assert "could be metres or degrees" in asked(migration)
    for named, km in (({"x_sd": "x.sd", "y_sd": "y.sd"}, 0.001), ({"lon_sd": "x.sd", "lat_sd": "y.sd"}, 111.195)):
        np.testing.assert_allclose(read_tracks(migration, columns=named).fixes["scale_2"], km * rows["y.sd"], rtol=0.05)
    geolocator = read_tracks(migration.assign(**{"x.sd": 0.5, "y.sd": 1.5}))
    np.testing.assert_allclose(geolocator.fixes["scale_2"], 167, rtol=0.05)
    assert "wider than the whole track" in read_tracks(TRACK, error="500km").notes[0]


def test_what_gps_tags_say_of_their_error():
    rows = TRACK[:4].assign(hdop=[2, 2, 0, None], **{"location-error-numerical": [7, None, None, None]})
    for options, metres in (({}, [7, 20, 50, 50]), ({"error": "30m"}, [30] * 4)):
        np.testing.assert_allclose(1000 * read_tracks(rows, **options).fixes["scale_1"], metres, rtol=1e-3)
    plain = read_tracks(rows, columns={"hdop": "", "accuracy": ""}, **GPS)
    np.testing.assert_allclose(plain.fixes["scale_1"], 0.05, rtol=1e-3)


@pytest.mark.parametrize("name", ["Long2(E)", "Longitude W", "Altitude"])
def test_advice_names_no_column_that_means_something_else(name):
    rows = TRACK.rename(columns={"lat" if name == "Altitude" else "lon": name})
    assert "=NAME." in asked(rows, **GPS)


def test_projected_coordinates():
    path = CASES / "utm.csv"
    assert "--crs" in asked(path, **GPS)
    fixes = read_tracks(path, crs="EPSG:32632", **GPS).fixes
    metres = Proj(proj="utm", zone=32, ellps="WGS84")(fixes["lon"], fixes["lat"])
    np.testing.assert_allclose(np.transpose(metres), pd.read_csv(path)[["x", "y"]], atol=0.001, rtol=0)
    assert "outside the area" in asked(path, crs="EPSG:32632", columns={"lon": "y", "lat": "x"}, **GPS)
    assert "'zone' is 33" in asked(pd.read_csv(path).assign(zone="33T"), crs="EPSG:32632", **GPS)
    assert "not a known coordinate system" in asked(path, crs="zone 32", **GPS)
    assert_is_the_track(read_tracks(TRACK, crs="EPSG:32632", **GPS).fixes)


def test_local_time():
    rows = pd.read_csv(CASES / "local_wins.csv")
    local = rows.drop(columns="DateTime_UTC")
    for source, zone in ((local, "Australia/Brisbane"), (local, "UTC+10"), (rows, "Australia/Brisbane")):
        assert_is_the_track(read_tracks(source, timezone=zone, **GPS).fixes)
    assert_is_the_track(
        read_tracks(TRACK.assign(date=TRACK["date"].dt.tz_localize("UTC")), timezone="-03", **GPS).fixes
    )
    assert "is local time" in asked(local.rename(columns={"DateTime": "Local Time"}), **GPS)
    assert "10 h from 'Collar clock UTC'" in asked(rows.rename(columns={"DateTime_UTC": "Collar clock UTC"}), **GPS)
    assert "'timestamp' or 'DateTime'" in asked(rows.rename(columns={"DateTime_UTC": "timestamp"}), **GPS)
    assert "Did you mean 'Europe/Rome'" in asked(local, timezone="Europe/Roma", **GPS)


def test_an_hour_that_the_clocks_repeat_is_left_out():
    rows = TRACK[:3].assign(date=["2021-10-31 01:30", "2021-10-31 02:30", "2021-10-31 03:30"])
    data = read_tracks(rows, timezone="Europe/Rome", **GPS)
    assert data.fixes["date"].astype(str).tolist() == ["2021-10-30 23:30:00", "2021-10-31 02:30:00"]
    assert "clocks" in data.left_out["reason"].item()


def test_tests_at_the_factory_are_pointed_out_and_deployments_remove_them():
    assert "30 fixes from 2020-11-02 to 2020-11-04" in read_tracks(CASES / "factory.csv", **GPS).notes[0]
    deployments = pd.DataFrame({"id": ["a"], "start": ["2021-03-13"], "end": ["2021-03-17"]})
    data = read_tracks(CASES / "factory.csv", deployments=deployments, **GPS)
    assert_is_the_track(data.fixes)
    assert (data.notes, len(data.left_out)) == ([], 30)


def test_deployments_move_a_tag_from_one_animal_to_the_next():
    table = pd.DataFrame(
        {
            "tag-id": "a",
            "animal-id": ["Ann", "Bob"],
            "deploy-on-date": ["2021-03-13 03:00", "2021-03-15 00:00"],
            "deploy-off-date": ["2021-03-14 00:00", None],
        }
    )
    data = read_tracks([TRACK, TRACK.assign(id="b")], deployments=table, **GPS)
    assert data.fixes["id"].value_counts().to_dict() == {"Ann": 11, "Bob": 36, "b": 60}
    assert "No deployment is listed for b" in data.notes[0]
    for change, message in (
        ({"tag-id": "z"}, "no value of"),
        ({"deploy-off-date": "2021-03-16 12:00"}, "puts a on Bob while it is on Ann"),
        ({"deploy-off-date": "2021-03-01"}, "row 1 ends before it starts"),
        ({"deploy-off-date": "soon"}, "'soon'"),
    ):
        assert message in asked(TRACK, deployments=table.assign(**change), **GPS)


def test_argos_s_first_solution_is_taken(shared):
    path = shared / "data" / "tracks" / "argos_two_solutions_turtle.txt"
    data = read_tracks(path)
    rows = pd.read_csv(path, sep="\t", comment="#", dtype={"lc": str})
    assert len(data.fixes) + len(data.left_out) == len(rows) and len(data.fixes) > 0.9 * len(rows)
    rows = rows.iloc[data.fixes["row"] - 18]
    track = pd.DataFrame({"date": pd.to_datetime(rows["utc"], format="%m/%d/%Y %H:%M")})
    assert_is_the_track(data.fixes, track.assign(lon=rows["lon1"], lat=rows["lat1"]))
    assert data.fixes["lc"].tolist() == rows["lc"].tolist()


def test_a_dry_run_shows_the_reading_and_writes_nothing(tmp_path, capsys):
    command = ["fit", "tracks", str(CASES / "animalid_na.csv")]
    assert main([*command, "--dry-run", "--step", "2h", "--out", str(tmp_path / "out")]) == 0
    reading, _, *animals = capsys.readouterr().out.splitlines()
    assert "id from 'CollarID', date from 'UTC_Date', time from 'UTC_Time'" in reading
    assert [line.split()[:2] for line in animals] == [["501", "60"], ["502", "60"]]
    assert not any(tmp_path.iterdir())
    assert (main([*command, "--dry-run"]), main(command)) == (0, 2)
    assert "needs --step and --out" in capsys.readouterr().err
