import errno
import itertools
import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import study
from study import InputError, StudyError
from study.store import files
from study.store.reading import Store
from study.store.records import STATUS, Outcome, Results
from study.store.writing import StoreWriter


def results(cell, method, start, count, *, units=0, quantity="a"):
    summary = np.ones((9, count)) * (1000 * cell + np.arange(start, start + count))
    summary[STATUS] = Outcome.OK
    summaries = {quantity: np.stack([summary] * units) if units else summary}
    return Results(cell, method, start, np.full(count, Outcome.OK, np.int8), summaries, {})


def write(path, levels, finished, *, methods=("m",), replicates=10):
    with StoreWriter(path) as writer:
        cells = [{"level": level, "n": 3, "kind": "x"} for level in levels]
        outlines = {method: {"a": ()} for method in methods}
        numbers = writer.extend(cells=cells, outlines=outlines, replicates=replicates, attributes={})
        writer.plan(dict.fromkeys(numbers, replicates), methods)
        writer.commit(finished)


def begin(path):
    write(path, [2.0, 3.0], [results(0, "m", 0, 10), results(1, "m", 0, 4)])


def extend(path):
    error = Results(1, "m", 4, np.full(1, Outcome.ERROR, np.int8), {}, {4: "boom"})
    finished = [results(2, "m", 0, 5000), error, results(0, "b", 0, 2, units=3, quantity="z")]
    write(path, [1.0, 2.0, 3.0], finished, methods=("m", "b"), replicates=5000)


def test_no_two_folders_differ_only_in_case(tmp_path):
    levels = {"k": 1, "K": 2, "Summary": 3, "con": 4, "size": 5}
    with StoreWriter(tmp_path / "s") as writer:
        writer.extend(cells=[levels], outlines={"m": {"a": ()}}, replicates=1, attributes={})
        writer.plan({0: 1}, ["m"])
        writer.commit([results(0, "m", 0, 1)])
    assert levels.keys() & {path.name for path in (tmp_path / "s").iterdir()} == {"size"}
    assert xr.open_zarr(tmp_path / "s", consolidated=False)["summary"]["size"].values.tolist() == [5]
    assert study.export(tmp_path / "s").iloc[0][list(levels)].to_dict() == levels


def test_a_store_grows_along_every_dimension(tmp_path):
    begin(tmp_path / "s")
    extend(tmp_path / "s")
    rows = study.export(tmp_path / "s")
    assert rows.groupby(["level", "method", "quantity"], observed=True).size().to_dict() == {
        (1.0, "m", "a"): 5000,
        (2.0, "b", "z"): 6,
        (2.0, "m", "a"): 10,
        (3.0, "m", "a"): 5,
    }
    assert rows.query("level == 1")["estimate"].tolist() == list(range(2000, 7000))
    assert rows.query("quantity == 'z'")["unit"].tolist() == [1, 2, 3] * 2
    assert rows.iloc[-1][["replicate", "status", "factor_n"]].tolist() == [4, "failed", 3]
    last = study.status(tmp_path / "s").iloc[-1]
    assert last[["done", "failed", "missing", "message"]].tolist() == [5, 1, 4995, "boom"]
    pd.testing.assert_frame_equal(study.export(study.load(tmp_path / "s")), rows)


def test_part_of_a_dataset_exports_only_that_part(tmp_path):
    begin(tmp_path / "s")
    rows = study.export(study.load(tmp_path / "s").isel(cell=1, replicate=[1, 2]).sel(method_name="m"))
    assert rows[["level", "replicate", "estimate"]].to_numpy().tolist() == [[3, 1, 1001], [3, 2, 1002]]


def test_plain_xarray_opens_a_store(tmp_path):
    begin(tmp_path / "s")
    extend(tmp_path / "s")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        opened = xr.open_zarr(tmp_path / "s", consolidated=False)
    chosen = (
        opened["summary"]
        .set_xindex("level")
        .sel(level=3.0, method_name="m", quantity="a", unit=0, statistic="estimate")
    )
    assert chosen.sel(replicate=2) == 1002


def test_a_failure_at_any_write_loses_nothing_and_shows_nothing_partial(tmp_path, monkeypatch):
    begin(tmp_path / "before")
    shutil.copytree(tmp_path / "before", tmp_path / "whole")
    extend(tmp_path / "whole")
    before, whole = (
        {*study.export(tmp_path / name).astype(str).fillna("").itertuples(index=False)} for name in ("before", "whole")
    )
    honest_put, writes_left = files.put, [0]

    def put_until_full(path, content):
        writes_left[0] -= 1
        if writes_left[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        honest_put(path, content)

    monkeypatch.setattr(files, "put", put_until_full)
    for allowed in itertools.count(0, 2):
        path = shutil.copytree(tmp_path / "before", tmp_path / str(allowed))
        writes_left[0] = allowed
        try:
            extend(path)
            break
        except StudyError as error:
            assert "No space left" in str(error)
        assert before <= {*study.export(path).astype(str).fillna("").itertuples(index=False)} <= whole
        writes_left[0] = 10**6
        extend(path)
        opened = [xr.open_zarr(name, consolidated=False) for name in (path, tmp_path / "whole")]
        xr.testing.assert_equal(*opened)
    assert allowed > 20


def test_a_store_in_use_is_refused_under_any_name(tmp_path):
    begin(tmp_path / "s")
    (tmp_path / "link").symlink_to(tmp_path / "s")
    with StoreWriter(tmp_path / "s"), pytest.raises(InputError, match="in use"), StoreWriter(tmp_path / "link"):
        pass


def test_a_later_format_is_refused(tmp_path):
    begin(tmp_path / "s")
    root = json.loads((tmp_path / "s" / "zarr.json").read_text())
    root["attributes"]["format_version"] += 1
    (tmp_path / "s" / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="upgrade ethostudy"):
        Store.open(tmp_path / "s")
