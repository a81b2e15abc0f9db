import pandas as pd
import pytest

from study import InputError
from study.movement.moments import read_moments


def read(tmp_path, text, animals=("a", "007"), **options):
    (tmp_path / "dives.csv").write_text(text)
    return read_moments(tmp_path / "dives.csv", animals, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,date\n007,2016-03-13 14:05", {}),
        ("Dives\n\nDeployID;Date;Time\n007;13.03.2016;14:05:00", {}),
        ("id,ptt,timestamp\n1,007,2016-03-13T15:05:00+01:00", {}),
        ("ref,start,end\n007,2016-03-13 15:05,2016-03-13 15:20", {"timezone": "Europe/Rome"}),
        ("id,start date,start time\n007,2016-03-13,14:05", {}),
        ("ref,DE_DATE,depth\n007,2016-03-13 14:05,12.5", {}),
        ("seal,down,up\n007,2016-03-13 14:05,2016-03-13 14:20", {"columns": {"id": "seal", "date": "down"}}),
        ("seal,date\n007,2016-03-13 14:05", {"of_tracks": {"id": "seal", "date": "when", "lon": "east"}}),
        ("date\n2016-03-13 14:05", {"animals": ["007"]}),
    ],
)
def test_layouts_of_one_dive(tmp_path, text, options):
    assert read(tmp_path, text, **options).rows.values.tolist() == [["007", pd.Timestamp("2016-03-13 14:05"), ""]]


def test_faulty_rows_stay_with_their_reasons_and_other_columns_stay_text(tmp_path):
    dives = "id,date,code\na,2016-03-13 14:05,01\n,2016-03-13 14:06,1.50\na,,x\na,soon,\na,2016-03-13 14:07,"
    moments = read(tmp_path, dives)
    assert moments.rows["reason"].tolist() == ["", "no animal id", "no date", "date or time cannot be read", ""]
    assert moments.others.to_dict("list") == {"code": ["01", "1.50", "x", "", ""]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,date\n", "no rows"),
        ("id,date\n7,2016-03-13 14:05", "no value of 'id' is an id of the tracks, such as '007'"),
        ("seal,date\na,2016-03-13 14:05", "--at-column id=NAME"),
        ("id,down,up\na,2016-03-13 14:05,2016-03-13 14:20", "--at-column date=NAME"),
        ("id,date\na,01/02/2016 14:05", "--date-order"),
        ("id,local date time\na,2016-03-13 14:05", "--timezone"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"dives.csv.*{cause}"):
        read(tmp_path, text)
