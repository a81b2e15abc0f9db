"""Stores written by a release, which every later one must open whole. Never write these again."""

from pathlib import Path

import pandas as pd
import pytest

import study
from study.cli import main

STORES = sorted(Path(__file__).parent.glob("format_*.zarr"))


@pytest.fixture(params=STORES, ids=lambda store: store.stem)
def store(request):
    return request.param


def test_every_format_so_far_is_kept():
    from study.store.layout import FORMAT_VERSION

    assert [study.Store.open(store).attrs["format_version"] for store in STORES] == list(range(1, FORMAT_VERSION + 1))


def test_the_export_is_unchanged(store, tmp_path):
    assert main(["export", str(store), "--out", str(tmp_path / "rows.csv")]) == 0
    rows, released = pd.read_csv(tmp_path / "rows.csv"), pd.read_csv(store.with_suffix(".csv"))
    pd.testing.assert_frame_equal(rows.iloc[:, : released.shape[1]], released, check_exact=True)
    assert rows.iloc[:, released.shape[1] :].isna().all(axis=None)


def test_the_dataset_the_table_and_the_messages_open(store):
    rows = pd.read_csv(store.with_suffix(".csv"))
    assert float(study.load(store)["estimate"].sum()) == pytest.approx(rows["estimate"].sum())
    assert not study.Store.open(store).damaged
    assert study.table(store)["n"].sum() == rows["estimate"].count()
    assert study.Store.open(store).failures()["message"].str.contains("ArithmeticError: too large").any()


def test_the_report_says_where_and_why_fits_failed(store, tmp_path):
    page = study.report(store, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Where they are, worst first" in page and "Why fits failed" in page
