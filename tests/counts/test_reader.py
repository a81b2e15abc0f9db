from pathlib import Path

import pandas as pd
import pytest

from study.counts.data.reader import read_rows
from study.errors import InputError

WORKBOOK = Path(__file__).parents[1] / "cases" / "counts" / "two_sheets.xlsx"


def test_a_second_sheet_with_the_columns_needed_is_asked_about():
    sheets = pd.read_excel(WORKBOOK, sheet_name=None)
    first, second = sheets
    needed = sheets[first].columns.intersection(sheets[second].columns).tolist()[:2]
    with pytest.raises(InputError, match=f"sheets '({first}|{second})' and '({first}|{second})' both hold"):
        read_rows(WORKBOOK, needed, numeric=[], labels=[])


def test_the_reading_names_each_column_and_leaves_out_units_and_totals():
    table = pd.DataFrame({"Nest ID": ["", "1", "2", "2", "Total"], "Visits": ["count", "3", "4", "5", "12"]})
    rows = read_rows(table, ["visits", "nest_id"], numeric=["visits"], labels=["nest_id"])
    assert rows.reading() == "Read visits from 'Visits' (numbers), nest_id from 'Nest ID' (2 levels)."
    assert (rows.table["visits"].tolist(), rows.reasons.index.tolist()) == ([3, 4, 5], [1, 5])


def test_codes_for_a_missing_value_are_not_fitted_unsaid():
    table = pd.DataFrame({"age": [3, 6, 9, 12], "habitat": ["wood", "?", "field", "wood"]})

    def read(table):
        return read_rows(table, ["age", "habitat"], numeric=[], labels=[])

    assert read(table).notes == ["habitat is taken as missing where it is '?'."]
    assert read(table).table["habitat"].cat.categories.tolist() == ["field", "wood"]
    with pytest.raises(InputError, match=r"Row 2: age is -999\. That looks like a code"):
        read(table.replace(6, -999))
    assert "age is 999 in row 2" in read(table.replace(6, 999)).notes[0]
    assert read(table.assign(age=[-120, -99, 999, 800])).notes == read(table).notes


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["wt", "null", "NULL", "NA"], ["null", "wt"]),
        (["+", "-", "+/-", ""], ["-", "+", "+/-"]),
        (["F", "M", "-"], ["F", "M"]),
    ],
)
def test_null_and_a_minus_beside_a_plus_are_levels(cells, levels):
    table = pd.DataFrame({"kind": cells, "age": range(len(cells))})
    assert read_rows(table, ["kind"], numeric=[], labels=[]).table["kind"].cat.categories.tolist() == levels


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (pd.date_range("2024-05-01", periods=3), "dates"),
        (pd.date_range("2024-05-01 06:30", periods=3, tz="Europe/Oslo"), "dates"),
        (["1/5/24", "2/5/24", "13/5/24"], "dates"),
        (["01-May-2024", "2 May 2024", "May 3, 2024"], "dates"),
        (["0:45:00", "1:00:00", "0:20:00"], "times"),
        (pd.to_timedelta([20, 30, 45], "min"), "times"),
        (["(1.59)", "0.36", "0.41-"], "numbers"),
        (["19.8%", "20%", "3,5 %"], "percentages"),
    ],
)
def test_dates_times_and_percentages_are_categories_only_when_declared(cells, kind):
    table = pd.DataFrame({"when": cells, "age": [1, 2, 4]})
    with pytest.raises(InputError, match=rf"when holds {kind}.*factor\(when\)"):
        read_rows(table, ["when"], numeric=[], labels=[])
    assert read_rows(table, ["when"], numeric=[], labels=["when"]).table["when"].nunique() == 3
