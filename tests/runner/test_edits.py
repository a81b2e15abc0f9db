"""Every edit of tools/edits.py, with the workers' part done in this process.

With STUDY_TEST_WORKERS=1 they run on real workers, which takes a quarter of an hour.
"""

import os
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import study
from study import InputError
from study.design import loading

EDITS = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "edits.py"))
write_project = EDITS["write_project"]


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    if not os.environ.get("STUDY_TEST_WORKERS"):
        request.getfixturevalue("no_workers")
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDITED", "")
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder / "library")])
    monkeypatch.setattr(loading, "_LIBRARY_FOLDERS", (*loading._LIBRARY_FOLDERS, folder / "library"))
    return folder


def run(design, **options):
    try:
        study.run(design, quiet=True, **options)
    except study.StudyError as error:
        if "Most fits" not in str(error):
            raise


@pytest.mark.parametrize("name", EDITS["CHANGING"])
def test_an_edit_that_changes_results_is_refused(project, name, snapshot):
    run(write_project(project, EDITS["CHANGING"][name], edited=False))
    before = snapshot("mine.zarr")
    with pytest.raises(InputError, match=r"left untouched(?s:.*)redo=\['(m|simulator)'"):
        run(write_project(project, EDITS["CHANGING"][name], edited=True), replicates=160)
    assert snapshot("mine.zarr") == before


@pytest.mark.parametrize("name", EDITS["HARMLESS"])
def test_a_harmless_edit_extends_the_store_to_what_a_fresh_run_gives(project, name):
    run(write_project(project, EDITS["HARMLESS"][name], edited=False))
    if "moved" in name:
        project = project.rename(project.with_name("elsewhere"))
    design = write_project(project, EDITS["HARMLESS"][name], edited=True)
    run(design, replicates=160)
    run(design, replicates=160, out="fresh.zarr")
    pd.testing.assert_frame_equal(study.export("mine.zarr"), study.export("fresh.zarr"), rtol=1e-13)
    assert "redone" not in str(study.Store.open("mine.zarr").attrs["history"])
