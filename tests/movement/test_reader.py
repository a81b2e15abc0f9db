import io

import numpy as np
import pandas as pd
import pytest

from study.errors import InputError
from study.movement.argos import ARGOS
from study.movement.data.dates import read_dates
from study.movement.reader import read_tracks

TRACK = pd.DataFrame(
    {
        "id": ["007", "007", "007", "7"],
        "date": ["2016-03-11 00:00:00", "2016-03-12 14:05:00", "2016-03-25 09:30:10", "2016-03-11 08:00:00"],
        "lc": ["3", "A", "B", "0"],
        "lon": [100.25, 100.5, 101.125, 99.0],
        "lat": [-60.5, -60.25, -61.0, -60.0],
    }
)


def table(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, skipinitialspace=True)


def fixes(*arguments, **options):
    return read_tracks(*arguments, **options).fixes.drop(columns=["file", "row"])


# Fixes, animals, rows left out, and fixes with an ellipse; the rows of each file are the sum of the first and third.
SAMPLES = {
    "animotum_ellipse_harpseal": (5057, 1, 16, 5055),
    "argosweb_humpback_excerpt": (6, 1, 2, 6),
    "bsam_ellie2": (709, 2, 0, 0),
    "cls_layout_143961-All": (232, 1, 338, 227),
    "movebank_argos_bluewhale_excerpt": (23, 2, 2, 0),
    "movebank_gps_fishers": (2850, 2, 3328, 0),
    "smru_imos_ct149_diag": (100, 1, 0, 100),
    "wc_143961-Locations": (221, 1, 1, 218),
    "wc_164825-1-Locations": (3826, 1, 2, 2767),
    "weddell_davis2011_a": (10468, 9, 1, 0),
    "weddell_davis2011_b": (9402, 9, 1, 0),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_files_account_for_every_row(shared, name):
    path = shared / "data" / "tracks" / f"{name}.csv"
    data = read_tracks(path, date_order="day-first" if "argosweb" in name else None)
    found = len(data.fixes), data.fixes["id"].nunique(), len(data.left_out), (data.fixes["error"] == "ellipse").sum()
    assert found == SAMPLES[name]
    assert sorted([*data.fixes["row"], *data.left_out["row"]]) == list(range(2, len(path.read_text().splitlines()) + 1))
    assert np.isfinite(data.fixes.select_dtypes("number")).all(axis=None)


def test_one_tag_from_two_portals_counts_once(shared):
    paths = [shared / "data" / "tracks" / name for name in ("wc_143961-Locations.csv", "cls_layout_143961-All.csv")]
    assert fixes(paths)["date"].tolist() == fixes(paths[1])["date"].tolist()


FORMATS = {
    "movebank": (
        ["individual.local.identifier", "timestamp", "argos_lc", "location_long", "location_lat"],
        "%F %T.000",
    ),
    "wildlife": (["DeployID", "Date", "LocationQuality", "Longitude", "Latitude"], "%T %d-%b-%Y"),
    "cls": (["Platform ID No.", "Loc. date", "Loc. quality", "Longitude", "Latitude"], "%m/%d/%Y %I:%M:%S %p"),
    "smru": (["REF", "D_DATE", "LQ", "LON", "LAT"], "%d/%m/%y %T"),
}


@pytest.mark.parametrize("maker", FORMATS)
def test_every_makers_layout_gives_the_same_fixes(maker):
    names, layout = FORMATS[maker]
    rows = TRACK.assign(date=pd.to_datetime(TRACK["date"]).dt.strftime(layout))
    rows = rows.replace({"lc": {"A": "-1", "B": "-2.0"}}) if maker == "smru" else rows
    pd.testing.assert_frame_equal(fixes(rows.set_axis(names, axis="columns").iloc[::-1, ::-1]), fixes(TRACK))


def test_files_and_frames_agree(tmp_path):
    typed = TRACK.assign(date=pd.to_datetime(TRACK["date"]))
    typed.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    (tmp_path / "b.csv").write_text("Seals\n\n" + TRACK.to_csv(sep=";", decimal=",", index=False), encoding="utf-8-sig")
    zoned = typed.assign(date=typed["date"].dt.tz_localize("UTC").dt.tz_convert("Australia/Hobart")).set_index("date")
    split = TRACK.assign(date=TRACK["date"].str[:10], Time=TRACK["date"].str[11:])
    for source in (tmp_path / "a.xlsx", str(tmp_path / "b.csv"), zoned, split):
        pd.testing.assert_frame_equal(fixes(source), fixes(TRACK))
    assert fixes(TRACK)["id"].tolist() == ["007", "007", "007", "7"]


def test_columns_named_by_hand(tmp_path):
    TRACK[:3].drop(columns="id").rename(columns={"lon": "E", "lat": "N"}).to_csv(tmp_path / "007.csv", index=False)
    found = fixes(tmp_path / "007.csv", columns={"id": "file", "lon": "e", "lat": "N"})
    pd.testing.assert_frame_equal(found, fixes(TRACK[:3]))


def test_each_row_left_out_has_its_reason():
    data = read_tracks(
        table("""id,date,lc,lon,lat,visible
        a,2016-03-11 01:00,B,10,50,true
        a,2016-03-11 01:00,A,10.1,50,true
        a,2016-03-11 02:00,A,10.2,50,TRUE
        a,2016-03-11 01:00,B,10.00004,50,true
        a,2016-03-11 03:00,B,10,50,FALSE
        a,2016-03-11 04:00,B,,NA,true
        a,2016-03-11 05:00,B,east,50,true
        a,2016-03-11 06:00,B,10,99,true
        a,2016-03-11 07:00,B,0,0,true
        ,2016-03-11 08:00,B,10,50,true
        a,,B,10,50,true
        a,2016-02-31 09:00,B,10,50,true
        a,2016-03-11 10:00,,10,50,true
        a,2016-03-11 11:00,Q,10,50,true""")
    )
    assert data.fixes["row"].tolist() == [1, 2, 3]
    words = [
        "repeats",
        "visible",
        "no position",
        "not a number",
        "globe",
        "0, 0",
        "id",
        "no date",
        "read",
        "no loc",
        "unk",
    ]
    reasons = data.left_out.sort_values("row")["reason"]
    assert [word in reason for word, reason in zip(words, reasons, strict=True)] == [True] * 11
    fewer = data.without(data.fixes["lc"] == "A", "too good")
    assert (len(fewer.fixes), fewer.left_out["reason"].tolist()[-2:]) == (1, ["too good"] * 2)


def test_the_error_is_chosen_fix_by_fix():
    rows = table("""lc,type,smaj,smin,eor,lonerr,laterr
        B,Argos,,,,,
        -9,Argos,0,50,90,,
        1,Argos,2000,100,30,,
        ,FastGPS,,,,,
        6,FastGPS,,,,,
        G,,,,,,
        F,,,,,,
        G,,,,,0.2,0.1
        ,User,,,,,""")
    found = fixes(rows.assign(id="a", lon=5, lat=60, date=pd.date_range("2016", periods=9, freq="h")), error="30m")
    assert found["error"].tolist() == ["class", "class", "ellipse", *["gps"] * 4, "sd", "sd"]
    scales = [ARGOS["B"][:2]] * 2 + [
        (2 / 2**0.5, 0.1 / 2**0.5),
        *[(0.05, 0.05)] * 3,
        (0.01, 0.01),
        (11.12, 11.12),
        (0.03, 0.03),
    ]
    np.testing.assert_allclose(found[["scale_1", "scale_2"]], scales, rtol=1e-3)
    np.testing.assert_allclose(np.degrees(found["angle"]), [0, 0, 60, 0, 0, 0, 0, 0, 0], atol=1e-3)
    assert tuple(found.loc[0, ["df_1", "df_2"]]) == ARGOS["B"][2:4]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TRACK.rename(columns={"lat": "Lattitude"}), "for latitude.*--column lat='Lattitude'"),
        (TRACK.drop(columns="id"), "--column id=file"),
        (TRACK.drop(columns="lc"), "--error gps"),
        (TRACK.assign(lc="good"), "classes are unknown, such as 'GOOD'"),
        (TRACK.assign(lc="GL"), "needs SDs"),
        (TRACK.assign(smaj=100), "no column was recognised for smin"),
        (TRACK.assign(lon=TRACK["lat"], lat=TRACK["lon"]), "swapped.*--column lon='lat' --column lat='lon'"),
        (TRACK.assign(lon=500_000, lat=4_000_000), "not degrees"),
        (TRACK.assign(lat="60°30'S"), "not decimal degrees"),
        (TRACK.assign(date="11/03/2016 14:05"), "day-first for 11 March 2016 or .*month-first for 03 November"),
        (TRACK.assign(date=["13/03/2016", "03/14/2016"] * 2), "mix two orders"),
        (TRACK.assign(date=["16/03/13", "16/03/14", "16/03/25", "16/03/11"]), "year-first for 13 March 2016"),
        (TRACK.assign(date=["2016-11-03 01:00", "2016-12-03 01:00", "13/03/2016", "14/03/2016"]), "spreadsheet"),
        (TRACK.assign(date="11 Mar 2016 14:05 AEST"), "not dates"),
        (TRACK.assign(date="2016-03-11"), "no time of day"),
        (TRACK.assign(lon=np.nan), r"No row holds a usable fix: no position \(4\)"),
        (TRACK[:0], "no rows"),
        (pd.concat([TRACK, TRACK[["lat"]]], axis="columns"), "two columns are named 'lat'"),
    ],
)
def test_refusals_name_the_cause_and_the_remedy(rows, message):
    with pytest.raises(InputError, match=message):
        read_tracks(rows)


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("2016-03-04T00:05:00Z", None),
        ("2016/03/04 0:05", None),
        ("2016-03-04 11:05:00+11:00", None),
        ("2016-03-03 20:35:00 -0330", None),
        ("2016-03-04 00:05:00 UTC", "day-first"),
        ("00:05:00.00 04-Mar-2016", None),
        ("Fri, March 4th, 2016 12:05 a.m.", None),
        ("4-Mar-16 0:05", None),
        ("04.03.2016 00:05", "day-first"),
        ("3/4/16 12:05:00 AM", "month-first"),
        ("16-03-04 00:05", "year-first"),
        ("20160304000500", None),
        ("42433.003472", None),
        ("1457049900", None),
    ],
)
def test_date_spellings(text, order):
    assert read_dates(pd.Series([text, ""]), None, order).tolist() == [pd.Timestamp("2016-03-04 00:05"), pd.NaT]


def test_a_date_order_that_the_dates_contradict_is_refused():
    with pytest.raises(InputError, match="03/25/2016, which cannot be day-first"):
        read_dates(pd.Series(["03/04/2016", "03/25/2016"]), None, "day-first")
