from pathlib import Path

import pandas as pd
import pytest

from study import StudyError
from study.io import busy
from study.io.output import write_csv
from study.store import files


@pytest.fixture
def refusals(monkeypatch):
    """As on Windows, a rename fails once for each item in this list."""
    left, replace = [], Path.replace

    def refusing(path, target):
        if left:
            raise PermissionError(13, left.pop())
        return replace(path, target)

    monkeypatch.setattr(busy, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", refusing)
    return left


def test_a_stores_file_is_replaced_once_its_reader_lets_go(tmp_path, refusals):
    refusals += ["Access is denied"] * 3
    files.put(tmp_path / "chunk", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_table_that_stays_open_is_kept_and_the_error_says_why(tmp_path, refusals):
    refusals += ["Access is denied"] * 4
    (tmp_path / "table.csv").write_text("old")
    with pytest.raises(StudyError, match="open in another program"):
        write_csv(pd.DataFrame({"x": [1]}), tmp_path / "table.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
