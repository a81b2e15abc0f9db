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

    assert read(table).table["habitat"].cat.categories.tolist() == ["field", "wood"]
    with pytest.raises(InputError, match=r"Row 2: age is -999\. That looks like a code"):
        read(table.replace(6, -999))
    assert "age is 999 in row 2" in read(table.replace(6, 999)).notes[0]
    assert read(table.assign(age=[-120, -99, 999, 800])).notes == []
