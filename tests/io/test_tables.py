import bz2
import gzip
import lzma
import tracemalloc
import zipfile

import pandas as pd
import pytest

from study.errors import InputError
from study.io import unpacking
from study.io.asides import asides
from study.io.numbers import numbers
from study.io.tables import open_table


def read_table(path, **options):
    return open_table(path, **options).rows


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
        (bytes(range(256)), "not text"),
        ("id,size\na,1,5\nb,2,5\n", "row 2 has 3 values"),
        ("id size\n1 2016-03-11 14:05:00\n2 2016-03-12 14:05:00\n", "one value more than its header"),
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
    assert "Not read, for lack of the columns needed: 'notes'" in open_table(path, expected=["id"]).notes[0]
    with pd.ExcelWriter(path, mode="a") as book:
        data.assign(remark="new").iloc[:, ::-1].to_excel(book, sheet_name="2017", index=False, startrow=1)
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["é", "Müller", "Åsa–Œ", "µ°±×½", "ÑÃÉÜ"])
def test_encodings(tmp_path, encoding, name):
    assert read(tmp_path, f"id,size\r\n{name},1\r\n".encode(encoding))["id"].tolist() == [name]


@pytest.mark.parametrize(
    "text",
    [
        '"id" "size"\n"1" "a b" 2\n"2" "c" 3\n',
        '"id","size"\n"x","a b",2\n"y","c",3\n',
        "id\tsize\n4\ta b\t2\n9\tc\t3\n",
        '"","id","size"\n"1","a b",2\n"2","c",3\n',
        'Sizes of my seals, by id\nid   size \n"a b"   2 \nc     3\n',
    ],
)
def test_the_layouts_of_r(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == {"id": ["a b", "c"], "size": ["2", "3"]}


def test_r_leaves_a_timestamp_unquoted_between_spaces(tmp_path):
    table = read(tmp_path, '"id" "when" "size"\n"1" "a" 2016-03-11 14:05:00 2\n')
    assert table.to_numpy().tolist() == [["a", "2016-03-11T14:05:00", "2"]]


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_whole_and_damaged(tmp_path, suffix):
    path, packed = tmp_path / f"seals [1]::a.csv.{suffix}", PACKERS[suffix](b"id,size\na,1\n")
    path.write_bytes(packed)
    assert read_table(path).to_dict("list") == {"id": ["a"], "size": ["1"]}
    for damaged in (packed[:-9], packed[:12] + bytes(30), b"id,size\na,1\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="Cannot read"):
            read_table(path)


def test_an_archive_must_hold_one_file(tmp_path):
    files = {"data/": "", "data/a.csv": "id,size\na,1\n", "__MACOSX/data/._a.csv": "\0"}
    assert read_table(zipped(tmp_path / "a.zip", files))["id"].tolist() == ["a"]
    with pytest.raises(InputError, match=r"2 files \(data/a.csv, b.csv\)"):
        read_table(zipped(tmp_path / "a.zip", files | {"b.csv": "id,size\nb,2\n"}))


@pytest.mark.parametrize("suffix", ["gz", "zip", "xlsx"])
def test_the_limit_is_on_the_unpacked_size_and_takes_little_memory(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(unpacking, "MOST_BYTES", 20_000_000)
    path, content = tmp_path / f"big.{suffix}", b"a,1\n" * 5_000_001
    path.write_bytes(gzip.compress(content, 1)) if suffix == "gz" else zipped(path, {"big.csv": content})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"more than 0\.02 GB"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("first", "last", "found"),
    [
        (["", "", "g"], ["b", "20", "3"], {0: "units"}),
        (["name", "count", "(g)"], ["Total", "", "60"], {0: "units", 21: "total"}),
        (["a", "0", "3"], ["b", "Mean:", "3"], {21: "mean"}),
        (["a", "0", "3"], ["", "", "63"], {21: "total"}),
        (["(name)", "", ""], ["Weighed by Ann", "", ""], {0: "units", 21: "remark"}),
        (["a", "", "three"], ["", "", "64"], {}),
        (["", "-", "-"], ["NA", "NA", "NA"], {0: "units"}),
        (["b", "NA", "NA"], ["a", "", ""], {}),
        (["mean", "0", "3"], ["mean", "20", "3"], {}),
        (["a", "0", "3"], ["Max", "20", "3"], {}),
    ],
)
def test_units_and_totals_are_told_from_values(first, last, found):
    reasons = asides(pd.DataFrame([first, *(["a", str(n), "3"] for n in range(20)), last], dtype=str))
    assert reasons.index.tolist() == list(found)
    assert all(word in reasons[row] for row, word in found.items())


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["0,995", "1.019", "0.912"], [0.995, 1.019, 0.912]),
        (["2.125", "20,5", "10.5"], [2.125, 20.5, 10.5]),
        (["950,5", "1.019", "870"], [950.5, 1019, 870]),
        (["12,5", "12.345", "11.125"], None),
        (["45,5", "1.345", "11.125"], None),
        (["1,200", "1.2", "1.4"], None),
        (["950,5", "1.019", "870.5"], None),
    ],
)
def test_one_stray_mark_does_not_multiply_the_other_values(texts, values):
    for order in (1, -1):
        table = pd.DataFrame({"a": texts[::order]})
        if values:
            assert numbers(table, "a").tolist() == values[::order]
        else:
            with pytest.raises(InputError, match="a decimal or a number in the thousands"):
                numbers(table, "a")


def test_a_numeric_cell_is_never_in_the_thousands(tmp_path):
    cells = pd.DataFrame({"a": ["950,5", 1.019, 2.125], "b": [46.301, 46.302, 46.303]})
    cells.to_excel(tmp_path / "a.xlsx", index=False)
    for table in (cells, read_table(cells), read_table(tmp_path / "a.xlsx")):
        assert numbers(table, "a").tolist() == [950.5, 1.019, 2.125]
        assert numbers(table, "b").tolist() == [46.301, 46.302, 46.303]
    assert read_table(cells[["b"]])["b"].tolist() == ["46.301", "46.302", "46.303"]


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "{} Summa", "Total"])
@pytest.mark.parametrize("nests", [("001", "002", "003"), ("oak", "ash", "old elm")])
def test_subtotals_are_not_observations(label, nests):
    groups = [[[nest, "3", "7"], [nest, "6", "2"], [label.format(nest), "", "9"]] for nest in nests]
    table = pd.DataFrame([*(row for group in groups for row in group), ["Grand Total", "", "27"]], dtype=str)
    assert asides(table).index.tolist() == [2, 5, 8, 9]


def test_a_subtotal_may_stand_in_another_column_than_its_group():
    rows = [["1", "wood", "7"], ["2", "wood", "2"], ["wood Total", "", "9"], ["3", "field", "4"], ["4", "field", "4"]]
    assert asides(pd.DataFrame(rows, dtype=str)).index.tolist() == [2]


def test_a_level_may_be_named_like_a_subtotal():
    rows = [[name, str(n + len(name))] for n in range(9) for name in ("effect", "effect total", "total")]
    assert asides(pd.DataFrame(rows, dtype=str)).empty


def test_units_and_a_second_header_are_called_what_they_are():
    rows = [["", "min", "count"], *([str(n), "60", "3"] for n in range(30))]
    table = pd.DataFrame([*rows, ["nest", "sd", "visits"], *rows[1:]], columns=["nest", "sd", "visits"])
    assert asides(table).to_dict() == {0: "the row holds units, not values", 31: "the row repeats the header"}
    table.iloc[31] = ["nest", "visits", "sd"]
    with pytest.raises(InputError, match="Row 31 is a second header, which differs"):
        asides(table)


@pytest.mark.parametrize("align", [str.rjust, str.ljust])
def test_columns_of_fixed_width(tmp_path, align):
    rows = [
        ["id", "UTC Date", "size", "Fix", "3D Error"],
        ["a", "20.03.2023", "", "val. GPS", "N/A"],
        ["b", "21.03.2023", "2.5", "no fix", "1"],
    ]
    table = read(tmp_path, "\n".join("".join(align(cell, 12) for cell in row) for row in rows))
    assert [table.columns.tolist(), *table.to_numpy().tolist()] == rows
    assert table.index.tolist() == [2, 3]
