"""Whatever layout a track is written in, and whatever stands beside it, the reader returns that track or asks."""

import csv
import gzip
import zipfile
from random import Random

import numpy as np
import pandas as pd
import pytest

from study.errors import InputError
from study.movement.reader import read_tracks

ISO = "%Y-%m-%d %H:%M:%S"


def tracks(seed, animals):
    """Animals in one area, either at the same time or one after another."""
    random, size = np.random.default_rng(seed), 25
    apart = random.choice([0, 60 * 24 * 30])
    parts = []
    for number, name in enumerate(["007", "7", "Zoé"][:animals]):
        minutes = number * apart + random.integers(100, 700, size).cumsum()
        lon, lat = np.round(random.normal(0, 0.02, (2, size)).cumsum(1) + np.array([[120], [-40]]), 5)
        dates = pd.Timestamp("2021-03-09") + pd.to_timedelta(minutes, "min")
        parts.append(pd.DataFrame({"id": name, "date": dates, "lon": lon, "lat": lat}))
    return pd.concat(parts, ignore_index=True)


def layouts(t):
    """Each maker's columns, the title above them, and the error in metres that they state."""
    utc, local = t["date"].dt.strftime, (t["date"] + pd.Timedelta("9h")).dt.strftime
    late, place = (t["date"] + pd.Timedelta("7min")).dt.strftime, {"Latitude": t["lat"], "Longitude": t["lon"]}
    mirror = {"Latitude2": t["lat"] - 3, "Longitude2": t["lon"] + 9}
    ellipse = {"Error Semi-major axis": 300 * 2**0.5, "Error Semi-minor axis": 100, "Error Ellipse orientation": 10}
    found = {
        "plain": ({"id": t["id"], "date": utc(ISO), "lc": "G", "lon": t["lon"], "lat": t["lat"]}, 50),
        "split": ({"animal": t["id"], "Date": utc("%d/%m/%Y"), "Time": utc("%H:%M"), **place, "sd_m": 9}, 9),
        "movebank": (
            {"timestamp": utc(ISO + ".000"), "location-long": t["lon"], "location-lat": t["lat"], "sensor-type": "gps"}
            | {"eobs:horizontal-accuracy-estimate": 6.5, "individual-local-identifier": t["id"]},
            6.5,
        ),
        "lotek": (
            {"Device Name": "Pro", "Device ID": t["id"], "Date & Time [Local]": local(ISO)}
            | {"Date & Time [GMT]": utc(ISO), **place, "DOP": 2.2},
            22,
        ),
        "vectronic": (
            {"CollarID": t["id"], "LMT_Date": local("%m/%d/%Y"), "LMT_Time": local("%T"), "UTC_Date": utc("%m/%d/%Y")}
            | {"UTC_Time": utc("%T"), "SCTS_Date": late("%m/%d/%Y"), "SCTS_Time": late("%T"), **place, "DOP": 1.4},
            14,
        ),
        "vectronic web": (
            {"Collar ID": t["id"], "Acq. Time [UTC]": utc(ISO), "Latitude[deg]": t["lat"], "Longitude[deg]": t["lon"]}
            | {"DOP": 3},
            30,
        ),
        "ats": (
            {"CollarSerialNumber": t["id"], "Year": utc("%y"), "Julianday": utc("%j"), "Hour": t["date"].dt.hour}
            | {"Minute": t["date"].dt.minute, **place, "HDOP": 1.2, "FixTime": 30},
            12,
        ),
        "ornitela": (
            {"device_id": t["id"], "UTC_datetime": utc(ISO), "UTC_date": utc("%F"), "UTC_time": utc("%T")}
            | {"datatype": "GPS", "satcount": 7, "hdop": 0.9, **place},
            9,
        ),
        "e-obs": (
            {"tag-serial-number": t["id"], "start-timestamp": late(ISO), **place, "status": "A"}
            | {"timestamp-of-fix": utc(ISO), "horizontal-accuracy-estimate": 4.5},
            4.5,
        ),
        "fastgps": (
            {"Name": t["id"], "Day": utc("%d-%b-%Y"), "Time": utc("%T"), "LocNumber": 1, "InitLat": -39.5, **place}
            | {"Id": np.arange(len(t)) % 7},
            50,
        ),
        "raw argos": (
            {"PTT": t["id"], "Class": "2", "PassDate": utc("%d-%b-%Y"), "PassTime": utc("%T"), **mirror, **place}
            | {"MsgDate": late("%d-%b-%Y"), "MsgTime": late("%T"), **ellipse},
            300,
        ),
        "wildlife": (
            {"DeployID": t["id"], "Instr": "Mk10", "Date": utc("%T %d-%b-%Y"), "Quality": "1", **place, **ellipse},
            300,
        ),
    }
    if t["id"].nunique() == 1:
        found["telonics"] = (
            {"Acquisition Time": late("%Y.%m.%d %T"), "Iridium Latitude": -41, "Iridium Longitude": 121}
            | {"GPS Fix Time": utc("%Y.%m.%d %T"), "GPS Latitude": t["lat"], "GPS Longitude": t["lon"]}
            | {"GPS Horizontal Error": 7.5},
            7.5,
        )
    return found


def distractions(t, names):
    """Columns that a user might add. None claims to be surer than the true one, which no reader could see through."""
    local, rows = (t["date"] + pd.Timedelta("570min")).dt.strftime, np.arange(len(t))
    found = [
        {"DeployID": 1},
        {"AnimalID": "N/A"},
        {"id": rows},
        {"tag": np.where(rows < 10, "old", t["id"])},
        {"ptt": 5},
        {"Local Time": local("%T"), "Local Date": local("%F")},
        {"DateTime": local(ISO)},
        {"time": rows * 60},
        {"Year": local("%Y"), "Month": local("%m"), "Day": local("%d"), "Hour": local("%H"), "Minute": local("%M")},
        {"Long": t["lon"] + 1},
        {"lon1": t["lon"] + 9, "lat1": t["lat"] - 3},
        {"lon2": t["lon"] + 9, "lat2": t["lat"] - 3},
        {"x": 500_000 + rows, "y": 4_000_000 + rows},
        {"Quality": rows % 3 + 1},
        {"Type": "adult"},
        {"Altitude": 12.5, "sunrise": "06:10:00"},
        {"Comment": 'said "hello", twice; left'},
    ]
    return [extra for extra in found if names.isdisjoint(map(str.casefold, extra))]


def save(table, folder, random, title):
    kind = random.choice([",", ",", ";", "\t", "R", "R with row names", "xlsx"])
    if kind == "xlsx":
        with pd.ExcelWriter(path := folder / "fixes.xlsx") as book:
            pd.DataFrame([[title]]).to_excel(book, header=False, index=False)
            table.to_excel(book, index=False, startrow=2)
        return path
    if kind.startswith("R"):
        named = {"index": kind != "R", "index_label": False}
        text = table.set_axis(table.index.astype(str)).to_csv(sep=" ", quoting=csv.QUOTE_NONNUMERIC, **named)
    else:
        text = table.to_csv(sep=kind, decimal="," if kind == ";" else ".", index=False)
    text = (f"{title}\n\n" if title else "") + text
    content = text.replace("\n", random.choice(["\n", "\r\n"])).encode(random.choice(["utf-8", "cp1252", "utf-16"]))
    path = folder / ("fixes.csv" + random.choice(["", "", ".gz", ".zip"]))
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("fixes.csv", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def read_back(seed, folder, layout=None, most_distractions=4):
    """Whether the reader returned the track. It raises if it returned anything else."""
    random = Random(seed)
    truth = tracks(seed, 1 if layout == "telonics" else random.randint(1, 3))
    layout = layout or random.choice(list(layouts(truth)))
    columns, metres = layouts(truth)[layout]
    extras = distractions(truth, set(map(str.casefold, columns)))
    for extra in random.sample(extras, random.randint(0, most_distractions)):
        columns = extra | columns
    table = pd.DataFrame(columns).sample(frac=1, random_state=seed).sample(frac=1, axis="columns", random_state=seed)
    title = "CTN,007" if layout == "telonics" else random.choice(["", "Fixes by date and time of my seals"])
    try:
        fixes = read_tracks(save(table, folder, random, title)).fixes
    except InputError as question:
        assert most_distractions and "--" in str(question), question
        return False
    if truth["id"].nunique() == 1:  # its deployment and its transmitter name one animal as well
        fixes["id"] = fixes["id"].replace({str(columns.get(name)): "007" for name in ("DeployID", "ptt")})
    pd.testing.assert_frame_equal(fixes[truth.columns], truth, check_dtype=False, rtol=0, atol=1e-9)
    np.testing.assert_allclose(1000 * fixes["scale_1"], metres, rtol=0.01)
    return True


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(layouts(tracks(0, 1)))))
def test_every_makers_export_needs_no_options(tmp_path, seed, layout):
    assert read_back(seed, tmp_path, layout, most_distractions=0)


def test_the_reader_returns_the_original_or_asks(tmp_path):
    answered = [read_back(seed, tmp_path) for seed in range(100)]
    assert np.mean(answered) > 0.5  # asking every time would be safe, and useless
