import pandas as pd
import pytest

from study import InputError
from study.io.folders import write_folder

TABLES = {"parameters": pd.DataFrame({"estimate": [1.5]})}


def test_a_folder_in_use_is_refused(tmp_path):
    write_folder(tmp_path, False, TABLES, lambda path: path.write_text("page"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parameters.csv", "report.html"]
    with pytest.raises(InputError, match="already holds files"):
        write_folder(tmp_path, False, TABLES, lambda path: None)


def test_an_earlier_report_does_not_outlive_its_tables(tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ZeroDivisionError):
        write_folder(tmp_path, True, TABLES, lambda path: 1 / 0)
    assert [path.name for path in tmp_path.iterdir()] == ["parameters.csv"]
