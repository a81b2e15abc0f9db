"""A store of format 1 is extended as its own release would have; and no change is damaged by stopping at any write."""

import errno
import itertools
import shutil
from pathlib import Path

import pandas as pd
import pytest

import study
from study import InputError, Store, StudyError
from study.store import files

MORE = ["replicates=9", "factors.site=[north,south]", "methods=[means,first]"]


@pytest.fixture(autouse=True)
def old_project(tmp_path, monkeypatch, no_workers):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "extendable", tmp_path / "project"))


def rows_of(store):
    return {*study.export(store).astype(str).fillna("").itertuples(index=False)}


def test_reading_changes_nothing_and_a_run_gives_what_that_release_gave(snapshot):
    before = snapshot("plain.zarr")
    assert len(study.table("plain.zarr")) and len(study.status("plain.zarr")) and snapshot("plain.zarr") == before
    study.run("plain.yaml", *MORE, quiet=True)
    study.export("plain.zarr").drop(columns="p_value").to_csv("now.csv", index=False)
    assert Path("now.csv").read_text() == Path("extended.csv").read_text()
    assert Store.open("plain.zarr").attrs["format_version"] == 2


@pytest.mark.parametrize("methods", [["means"], ["first"]])
def test_an_edit_since_that_release_is_refused(snapshot, methods):
    before = snapshot("plain.zarr")
    Path("plain.py").write_text(Path("plain.py").read_text().replace("/ 8", "/ 4"))
    with pytest.raises(InputError, match="left untouched"):
        study.run("plain.yaml", methods=methods, quiet=True)
    assert snapshot("plain.zarr") == before


def test_a_lost_chunk_is_noticed_without_a_ledger():
    whole = study.export("plain.zarr")
    Path("plain.zarr/summary/c.0.0.0.0.0.0").unlink()
    with pytest.warns(study.StudyWarning, match="summary/c.0.0.0.0.0.0"):
        assert study.status("plain.zarr")["missing"].sum() == 12
    study.run("plain.yaml", quiet=True)
    pd.testing.assert_frame_equal(study.export("plain.zarr"), whole)


CHANGES = {
    "migration": lambda store: study.run("plain.yaml", replicates=7, out=store, quiet=True),
    "redo": lambda store: study.run("plain.yaml", *MORE, out=store, redo="means", quiet=True),
    "drop": lambda store: (study.drop(store, method="first"), study.drop(store, centre=1)),
    "merge": lambda store: study.merge("other.zarr", out=store),
}


@pytest.mark.parametrize("name", CHANGES)
def test_stopping_at_any_write_shows_nothing_wrong_and_the_same_command_finishes(monkeypatch, name):
    if name != "migration":
        study.run("plain.yaml", *MORE, quiet=True)
    if name == "merge":
        shutil.copytree("plain.zarr", "other.zarr")
        study.run("plain.yaml", "factors.centre=2", replicates=12, out="other.zarr", quiet=True)
    if name == "redo":
        Path("plain.py").write_text(Path("plain.py").read_text().replace("0.5)", "0.25)"))
    before, whole = rows_of("plain.zarr"), shutil.copytree("plain.zarr", "whole.zarr")
    CHANGES[name](whole)
    honest_put, writes_left = files.put, [0]

    def put_until_stopped(path, content):
        writes_left[0] -= 1
        if writes_left[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        honest_put(path, content)

    monkeypatch.setattr(files, "put", put_until_stopped)
    for allowed in (round(1.45**power) for power in itertools.count(1)):
        path, writes_left[0] = shutil.copytree("plain.zarr", f"{allowed}.zarr", dirs_exist_ok=True), allowed
        try:
            CHANGES[name](path)
            break
        except StudyError as error:
            assert "No space left" in str(error)
        assert not Store(Path(path)).damaged
        assert rows_of(path) <= before or rows_of(path) <= rows_of(whole)
        writes_left[0] = 10**6
        CHANGES[name](path)
        assert rows_of(path) == rows_of(whole)
        shutil.rmtree(path)
    assert allowed > 5
