"""What stands beside the usual columns, or in their headings, and changes their meaning."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Proj

from study.errors import InputError
from study.movement.reader import read_tracks

ROWS = np.arange(20)
DATES = pd.Series(pd.date_range("2023-03-24 00:30", periods=20, freq="5h"))
TRACK = pd.DataFrame({"id": "a", "date": DATES, "lon": 11.25 + ROWS / 64, "lat": 46.5 + ROWS / 64})
PLACES, UTC = TRACK.drop(columns="date"), DATES.dt.strftime
IN_ROME = DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Rome")  # the clocks change within the track
AHEAD = (DATES + pd.Timedelta("10h")).dt.strftime


def read(source, **options):
    return read_tracks(source, error="gps", **options)


def assert_reads(source, track=TRACK, **options):
    fixes = read(source, **options).fixes[track.columns]
    pd.testing.assert_frame_equal(fixes, track.reset_index(drop=True), check_dtype=False, rtol=0, atol=1e-7)


def asked(source, **options):
    with pytest.raises(InputError) as question:
        read(source, **options)
    return str(question.value)


@pytest.mark.parametrize(
    ("name", "marked", "unmarked"),
    [
        ("outlier", "x", ""),
        ("is_outlier", 1, 0),
        ("manually-marked-outlier", "WAHR", "FALSCH"),
        ("visible", "FAUX", "VRAI"),
    ],
)
def test_marks_are_understood_or_refused(name, marked, unmarked):
    assert_reads(TRACK.assign(**{name: np.where(ROWS < 5, marked, unmarked)}), TRACK[5:])
    assert "'maybe' in row 1" in asked(TRACK.assign(**{name: "maybe"}))


def test_an_unused_mark_is_pointed_out():
    rows = TRACK.assign(keep=ROWS >= 5)
    assert "--column visible='keep'" in read(rows).notes[0]
    assert_reads(rows, TRACK[5:], columns={"visible": "keep"})


@pytest.mark.parametrize(
    "parts",
    [
        {"Date": "%F", "Time": "%I:%M", "Half": "%p"},
        {"Date": "%F %I:%M", "AM/PM": "%p"},
        {"Date": "%F", "Time": "%H:%M", "Session": "PM"},
        {"Year": "%Y", "Month": "%m", "Day": "%d", "Hour": "%H", "Mins": "%M"},
        {"Year": "%y", "Day": "%j", "Hr": "%H", "Mn": "%M"},
        {"Date": "%F", "Time": "%H%M"},
        {"Date": "%F", "Time": "%H%M%S"},
    ],
)
def test_times_in_parts_or_in_digits(parts):
    columns = {name: UTC(layout) for name, layout in parts.items()}
    assert_reads(PLACES.assign(**{name: t.astype(int) if t.str.isdigit().all() else t for name, t in columns.items()}))


def test_numbers_that_may_be_times_are_asked_about():
    days, hours = PLACES.assign(Date=UTC("%F")), DATES.dt.hour
    assert_reads(days.assign(Time=hours), TRACK.assign(date=DATES.dt.floor("h")))
    for unclear in (hours * 60, hours + 0.3):
        for columns in ({}, {"time": "Time"}):
            assert "'Time' holds values such as" in asked(days.assign(Time=unclear), columns=columns)
    rows = days.assign(Hour=hours, mm=30)
    assert "--column time='Hour' --column minute='mm'" in asked(rows)
    assert_reads(rows, columns={"time": "Hour", "minute": "mm"})
    assert_reads(rows, TRACK.assign(date=DATES.dt.floor("h")), columns={"minute": ""})


@pytest.mark.parametrize("name", ["Date [AEST]", "DateTimeAEST", "time_utc+10", "when (Australia/Brisbane)"])
def test_a_zone_in_a_heading_needs_the_option(name):
    rows = PLACES.assign(**{name: AHEAD("%F %T")})
    assert "--timezone" in asked(rows, columns={"date": name})
    assert_reads(rows, columns={"date": name}, timezone="UTC+10")


@pytest.mark.parametrize("top", ["id,date,lon,lat\n,UTC+10,deg,deg\n", "Times are in AEST\nid,date,lon,lat\n"])
def test_so_does_one_above_the_rows(tmp_path, top):
    (path := tmp_path / "a.csv").write_text(top + TRACK.assign(date=AHEAD("%F %T")).to_csv(header=False, index=False))
    assert "--timezone" in asked(path)
    assert_reads(path, timezone="UTC+10")


@pytest.mark.parametrize(
    ("name", "zones"),
    [
        ("site", "Europe/Rome"),
        ("utc_offset", IN_ROME.dt.strftime("%z")),
        ("GmtOffset", IN_ROME.dt.strftime("%z").str[2]),
    ],
)
def test_a_column_of_zones_is_asked_about_and_applied(name, zones):
    rows = TRACK.assign(date=IN_ROME.dt.tz_localize(None), **{name: zones})
    assert f"--column timezone='{name}'" in asked(rows)
    assert_reads(rows, columns={"timezone": name})
    assert_reads(rows.assign(date=DATES), timezone="UTC")
    assert_reads(TRACK.assign(tz="UTC"))
    assert "not one clear zone" in asked(TRACK.assign(tz="CET"), columns={"timezone": "tz"})


def test_a_local_date_is_not_joined_to_a_time_in_utc():
    rows = PLACES.assign(Date=AHEAD("%F"), Time=AHEAD("%T"), UTC_Time=UTC("%T"))
    assert "a day out" in asked(rows, columns={"time": "UTC_Time"})
    assert_reads(rows, columns={"time": "Time"}, timezone="UTC+10")
    assert_reads(rows.assign(Date=UTC("%F")), columns={"time": "UTC_Time"}, timezone="UTC")


def test_hemispheres():
    mirrored = TRACK.assign(lon=-TRACK["lon"], lat=-TRACK["lat"])
    for rows in (TRACK, mirrored):
        assert_reads(rows.assign(**{"N/S": "S", "E/W": "west"}), mirrored)
        headings = {"lon": "Longitude (°W)", "lat": "Latitude (°S)"}
        assert_reads(rows.rename(columns=headings), mirrored, columns=headings)
    assert "but 'N' in 'N/S'" in asked(mirrored.assign(**{"N/S": "N"}))
    assert "--column north_south='side'" in asked(TRACK.assign(side="S"))
    assert_reads(TRACK.assign(side="S"), columns={"north_south": ""})
    assert_reads(TRACK.assign(sex="F", season="W"))


def test_joined_files(tmp_path):
    path, first = tmp_path / "a.csv", TRACK[:10].to_csv(index=False)
    path.write_text(first + TRACK[10:].to_csv(index=False))
    assert_reads(path)
    assert read(path).left_out[["row", "reason"]].to_numpy().tolist() == [[12, "the row repeats the header"]]
    swapped = TRACK[10:][["id", "date", "lat", "lon"]]
    for header in (True, ["Animal", "When", "Latitude", "Longitude"]):
        path.write_text(first + swapped.to_csv(index=False, header=header))
        assert "row 12 is a second header" in asked(path)


def test_the_place_of_capture_is_not_the_track():
    rows = TRACK.assign(GPS_Long=TRACK["lon"], GPS_Lat=TRACK["lat"], lon=11, lat=46)
    assert "'GPS_Long' and 'GPS_Lat' vary" in asked(rows)
    assert_reads(rows, columns={"lon": "GPS_Long", "lat": "GPS_Lat"})


def test_projected_coordinates_in_kilometres_or_in_some_rows():
    x, y = Proj("EPSG:32632")(TRACK["lon"].to_numpy(), TRACK["lat"].to_numpy())
    in_km = TRACK[["id", "date"]].assign(x=x / 1000, y=y / 1000)
    assert "seem to be in kilometres" in asked(in_km, crs="EPSG:32632")
    assert_reads(in_km, crs="+proj=utm +zone=32 +datum=WGS84 +units=km")
    track = TRACK.assign(id=np.repeat(["a", "b"], 10))
    partly = track.assign(x=x, y=y, lon=TRACK["lon"][:10], lat=TRACK["lat"][:10])
    assert_reads(partly, track, crs="EPSG:32632")
    assert read(partly).notes == ["No fix of b is left: no position (10)."]


def test_an_id_in_the_first_row_alone_is_refused():
    rows = TRACK.assign(id=np.where(ROWS == 0, "a", ""))
    for table in (rows, rows.assign(tag=5)):
        assert "no animal in 19 of 20 fixes" in asked(table)
    assert_reads(TRACK.assign(id=np.where(ROWS < 15, "", "a"), tag=5), TRACK[15:])


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({"start": "2023-03-25", "stop": "2023-03-26"}, slice(5, 15)),
        ({"Start date": "2023-03-25", "Date off": "2023-03-26"}, slice(5, 15)),
        ({"start": "2023-03-25", "time on": "14:00", "end": "2023-03-26", "end_time": "09:00"}, slice(8, 12)),
        ({"start": "2023-03-25", "start_time": "14:00", "end": "2023-03-26", "end_time": ""}, slice(8, 15)),
        ({"start": "2023-03-25", "end": "", "born": "2020-03-26"}, slice(5, 20)),
    ],
)
def test_deployments_under_other_names(limits, kept):
    assert_reads(TRACK, TRACK[kept], deployments=pd.DataFrame([{"id": "a"} | limits]))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"start": "2023-03-25", "mortality_date": "2023-03-26"}, "for the end, but 'mortality_date' holds dates"),
        ({"capture": "2023-03-25", "end": "2023-03-26"}, "for the start, but 'capture' holds dates"),
        ({"fitted": "2023-03-25", "retrieved": "2023-03-26"}, "no column was recognised for the start or the end"),
        ({"start": "2023-03-25", "at": "14:00", "end": "2023-03-26"}, "'at' holds times of day"),
        ({"start": "2023-03-25 14:00", "tz": "Europe/Rome"}, "--timezone"),
    ],
)
def test_deployments_are_not_half_applied(limits, message):
    assert message in asked(TRACK, deployments=pd.DataFrame([{"id": "a"} | limits]))


def test_an_error_in_kilometres_is_not_taken_for_metres():
    assert "in kilometres" in asked(TRACK.assign(error_km=2), columns={"sd": "error_km"})
