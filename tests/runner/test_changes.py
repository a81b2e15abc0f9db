"""Carrying on after a change: redo, keep, drop, merge and repair."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import study
from study import InputError, Store, StudyWarning
from study.cli import main
from study.runner import recomputing
from study.store import files

pytestmark = pytest.mark.usefixtures("no_workers")


def edit(toy, old, new):
    code = toy.with_suffix(".py")
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))


def assert_same(store, other):
    pd.testing.assert_frame_equal(study.export(store), study.export(other), check_exact=True)


def offered(capsys):
    return [shlex.split(line)[1:] for line in capsys.readouterr().err.splitlines() if line.startswith("  study ")]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [("y.size).mean()", "y.size).max()", "bootstrap"), ("centre + spread", "1 + spread", "simulator")],
)
def test_a_refusal_gives_commands_that_carry_on(toy, capsys, old, new, name):
    study.run(toy)
    before = study.export("toy.zarr")
    shutil.copytree("toy.zarr", "copy.zarr")
    edit(toy, old, new)
    assert main(["run", "toy.yaml", "replicates=30"]) == 2
    redo, keep = offered(capsys)
    assert (redo[-2:], keep[-2:]) == (["--redo", name], ["--keep", name])

    assert main(redo) == main(["run", "toy.yaml", "replicates=30", "out=fresh.zarr"]) == 0
    assert_same("toy.zarr", "fresh.zarr")
    assert main([*keep, "out=copy.zarr"]) == main(["run", "toy.yaml", "replicates=40", "out=copy.zarr"]) == 0
    pd.testing.assert_frame_equal(study.export("copy.zarr").query("replicate < 20").reset_index(drop=True), before)
    assert f"<td>vouched for</td><td>{name}</td>" in study.report("copy.zarr", "page.html").read_text()
    assert Store.open("toy.zarr").attrs["history"][0]["action"] == "redone"

    edit(toy, "rng.choice(y, y.size)", "rng.choice(y, 3)")
    with pytest.raises(InputError, match="method bootstrap"):
        study.run(toy, out="copy.zarr")


def test_an_edit_that_cannot_be_checked_in_time_needs_the_users_word(toy, monkeypatch):
    study.run(toy, methods=["bootstrap"], replicates=2000)
    edit(toy, "y.size).mean()", "y.size).mean() + 1000 * (y[0] > 9)")
    monkeypatch.setattr(recomputing, "MOST_SECONDS", 1e-9)
    monkeypatch.setattr(recomputing, "_SECONDS_FOR_A_LARGE_SAMPLE", 0)
    with pytest.raises(InputError, match="cannot all be recomputed"):
        study.run(toy, methods=["bootstrap"])
    study.run(toy, methods=["bootstrap"], keep="bootstrap")


def test_a_multirun_redoes_a_store_once(toy):
    words = ["run", "toy.yaml", "-m", "factors.centre=1,2", "replicates=${factors.size}", "factors.size=3,4"]
    assert main(words) == 0
    edit(toy, "y.size).mean()", "y.size).max()")
    assert main([*words, "--redo", "bootstrap"]) == main([*words, "out=fresh.zarr"]) == 0
    assert_same("toy.zarr", "fresh.zarr")


def test_a_changed_simulator_is_noticed_when_only_a_new_method_runs(toy):
    study.run(toy, methods=["mean"])
    edit(toy, "centre + spread", "1 + spread")
    with pytest.raises(InputError, match="the simulator"):
        study.run(toy, methods=["bootstrap"])


def test_a_new_factor_extends_the_store_and_changes_no_number(toy):
    study.run(toy)
    before = study.export("toy.zarr")
    edit(toy, "spread=1.0):", "spread=1.0, tilt=0.0, groups=None):")
    edit(toy, "centre + spread", "tilt + len(groups or []) + centre + spread")
    for out in ("toy.zarr", "fresh.zarr"):
        study.run(toy, "factors.tilt=[0,inf]", "factors.groups=[null,[1,2]]", "exclude=[{tilt:inf,centre:1}]", out=out)
    assert_same("toy.zarr", "fresh.zarr")
    rows = study.export("toy.zarr")
    assert rows["groups"].unique().tolist() == ["null", "[1,2]"]
    old = rows.query("tilt == 0 and groups == 'null'").drop(columns=["tilt", "groups"]).reset_index(drop=True)
    pd.testing.assert_frame_equal(old, before, rtol=1e-14)
    assert len(study.replay("toy.zarr", tilt=0, centre=1, groups=[1, 2], replicate=3).estimates) == 5
    assert len(study.table("toy.zarr", where={"groups": "[1,2]", "tilt": 0})) == 6
    assert "Infinity" not in Path("toy.zarr/zarr.json").read_text()
    assert xr.open_zarr("toy.zarr", consolidated=False)["tilt"].max() == float("inf")


def test_drop_removes_what_is_named_and_a_run_brings_it_back(toy):
    study.run(toy)
    shutil.copytree("toy.zarr", "whole.zarr")
    assert main(["drop", "toy.zarr", "centre=3"]) == main(["drop", "toy.zarr", "method=men"]) == 2
    assert study.drop("toy.zarr", method="mean") == 40
    assert main(["drop", "toy.zarr", "centre=1"]) == 0
    study.run(toy, "factors.centre=0", methods=["bootstrap"], out="part.zarr")
    assert_same("toy.zarr", "part.zarr")
    xr.testing.assert_equal(study.load("toy.zarr").isel(unit=[0]), study.load("part.zarr"))
    assert xr.open_zarr("toy.zarr", consolidated=False)["outcome"].sum() == 20
    study.run(toy)
    assert study.drop("toy.zarr", method="mean", centre=0) == 20
    assert study.status("toy.zarr")["missing"].sum() == 0
    study.run(toy)
    assert_same("toy.zarr", "whole.zarr")


def test_merge_counts_a_shared_replicate_once_and_refuses_another_study(toy, capsys):
    study.run(toy, "factors.centre=[0,1,2]", replicates=30, out="whole.zarr")
    study.run(toy, "factors.centre=[2,1]", replicates=30, out="a.zarr")
    study.run(toy, "factors.centre=[0,1]", methods=["mean"], replicates=30, out="b.zarr")
    study.run(toy, "factors.centre=[0]", methods=["bootstrap"], replicates=30, out="c.zarr")
    assert main(["merge", "a.zarr", "b.zarr", "--out", "all.zarr"]) == 0
    study.merge("c.zarr", "b.zarr", out="all.zarr")
    assert_same("all.zarr", "whole.zarr")
    study.run(toy, "factors.centre=[0,1,2]", replicates=30, out="all.zarr")
    assert "Nothing was missing" in capsys.readouterr().out

    study.run(toy, seed=2, out="seed.zarr")
    with pytest.raises(InputError, match=r"another study.*seed is 2"):
        study.merge("a.zarr", "seed.zarr", out="none.zarr")
    edit(toy, "y.size).mean()", "y.size).max()")
    study.run(toy, "factors.centre=5", out="edited.zarr")
    assert main(["merge", "a.zarr", "edited.zarr", "--out", "none.zarr"]) == 2
    assert not Path("none.zarr").exists()
    assert main(offered(capsys)[0]) == 0


def test_merge_compares_shared_fits_where_the_records_agree(toy, monkeypatch):
    edit(toy, "y.size).mean()", "y.size).mean() + float(os.environ['SHIFT'])")
    for shift in "01":
        monkeypatch.setenv("SHIFT", shift)
        study.run(toy, out=f"{shift}.zarr")
    with pytest.raises(InputError, match=r"method bootstrap: at .*replicate=0, centre is"):
        study.merge("0.zarr", "1.zarr", out="both.zarr")


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.slow
def test_any_lost_or_cut_file_is_named_and_mended(toy, capsys):
    edit(toy, "def bootstrap(y, rng):", "def bootstrap(y, rng):\n    np.log(y[0])\n    assert y[1] < 1")
    settings = {"methods": ["bootstrap"], "factors": {"centre": 0}, "quiet": True}
    study.run(toy, out="whole.zarr", **settings)
    whole = Store.open("whole.zarr")
    kinds = {(name.partition("/")[0], name.endswith("json")): name for name in sorted(whole.files)}
    names = [name for (array, _), name in kinds.items() if array not in ("cell", "unit", "size", "spread", "statistic")]
    assert {"message/c.0.0.0", "warning-message/c.0.0.0", "zarr.json"} < set(names)
    for number, name in enumerate([*names, files.LEDGER, "summary/c.0.0.0.0.0.0"]):
        path = shutil.copytree("whole.zarr", Path(f"{number}.zarr"))
        (path / name).write_bytes((path / name).read_bytes()[:-9]) if number % 2 else (path / name).unlink()
        with pytest.warns(StudyWarning, match=name):
            store = Store.open(path)
        progress, rows = store.progress(), store.estimates()
        assert rows.empty or rows.equals(whole.estimates())
        assert progress[["done", "missing"]].to_numpy().tolist() == [[len(rows), 20 - len(rows)]]
        study.run(toy, out=path, **settings)
        assert_same(path, "whole.zarr")
        assert Store.open(path).failures().equals(whole.failures())
        xr.testing.assert_equal(*(xr.open_zarr(one, consolidated=False) for one in (path, "whole.zarr")))


def test_no_command_replaces_a_file_that_it_did_not_write(toy, capsys):
    study.run(toy)
    commands = [["export", "toy.zarr", "--out", "visits.csv"], ["report", "toy.zarr", "--out", "notes.html"]]
    commands += [["table", "toy.zarr", "--out", f"table.{kind}"] for kind in ("csv", "md", "tex")]
    commands += [["table", "toy.zarr", "--compare", "--out", "pairs.md"]]
    commands += [["fit", "summaries", "--mean", "3", "--sd", "2", "--out", "papers.csv"]]
    for *command, name in commands:
        Path(name).write_text("nest,visits\n1,3\n")
        assert main([*command, name]) == main([*command, f"toy.zarr/summary/{name}", "--overwrite"]) == 2
        assert Path(name).read_text() == "nest,visits\n1,3\n"
        assert main([*command, name, "--overwrite"]) == 0
        assert "report" in command or main([*command, name]) == 0
    assert main(["table", "toy.zarr", "--out", "visits.csv"]) == 2
    pd.read_csv("visits.csv").head().to_csv("visits.csv", index=False)
    assert main(commands[0]) == 2

    replay = ["replay", "toy.zarr", "centre=0", "replicate=0", "--out", "."]
    assert main(replay) == main(replay) == 0
    Path("data.npz").write_text("mine")
    assert main(replay) == main(["new", "toy.zarr/x"]) == main(["run", "toy.yaml", "out=toy.zarr/inner.zarr"]) == 2
    assert not Store.open("toy.zarr").damaged
