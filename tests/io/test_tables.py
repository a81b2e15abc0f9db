import pandas as pd
import pytest

from study.errors import InputError
from study.io.numbers import numbers
from study.io.tables import read_table


def read(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(tmp_path / "table.csv", expected=["id", "size"])


@pytest.mark.parametrize(
    "text",
    [
        'id,size\n007,"1,5"',
        "\ufeffMy seals, 2016\r\n\r\nid;size;\r\n;;\r\n 007 ;1,5;\r\n",
        'id, size\n"007", "1,5",,\n',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == {"id": ["007"], "size": ["1,5"]}


def test_rows_keep_their_spreadsheet_numbers(tmp_path):
    table = read(tmp_path, 'Title\nid,size\n"two\nlines",1\n\nb\n')
    assert table.to_dict("index") == {3: {"id": "two\nlines", "size": "1"}, 5: {"id": "b", "size": ""}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "empty"),
        ("id,size\na,1\nb,1,5\n", "row 3 has 3 values but the header has 2"),
        ('id,size\na,"1\nb,2\nc,3\n', "quotation mark in row 2"),
        ("id,size\né,1".encode("cp1252"), "not UTF-8"),
    ],
)
def test_damaged_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_the_sheet_with_the_data_is_found_and_two_are_refused(tmp_path):
    data, path = pd.DataFrame({"id": ["007"], "size": [1.5]}), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Seals"]}).to_excel(book, sheet_name="notes")
        data.to_excel(book, sheet_name="2016", index=False)
    assert read_table(path, expected=["id"]).to_dict("list") == {"id": ["007"], "size": ["1.5"]}
    with pd.ExcelWriter(path, mode="a") as book:
        data.to_excel(book, sheet_name="2017", index=False)
    with pytest.raises(InputError, match="sheets '2016' and '2017'"):
        read_table(path, expected=["id"])


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.234", "−2", "NA", "1e3"], [1.234, -2, None, 1000]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2.5", "1 234"], [1234, 2.5, 1234]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
    ],
)
def test_numbers_follow_their_columns_decimal_mark(texts, values):
    pd.testing.assert_series_equal(numbers(pd.DataFrame({"a": texts}), "a"), pd.Series(values, dtype=float, name="a"))


def test_a_number_that_could_be_either_is_refused_unless_another_column_decides():
    with pytest.raises(InputError, match="a decimal or a number in the thousands"):
        numbers(pd.DataFrame({"a": ["1,234"]}), "a")
    assert numbers(pd.DataFrame({"a": ["1,234"], "b": ["0,5"]}), "a").tolist() == [1.234]
