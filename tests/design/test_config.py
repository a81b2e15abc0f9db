import re
import tracemalloc
from pathlib import Path

import hydra
import numpy as np
import pytest
from omegaconf import OmegaConf

from study import InputError, list_designs
from study.cli import main
from study.design.config import compose_config
from study.design.multirun import compose_jobs
from study.design.resolving import prepare


@pytest.mark.parametrize("name", list_designs()["design"])
def test_built_in_designs_are_valid(name):
    design = prepare(name, [], {})
    assert design.cells
    assert design.out == Path(f"{name}.zarr")


def test_paper_designs_have_the_papers_sizes():
    counts, movement = prepare("counts_paper", [], {}), prepare("movement_paper", [], {})
    assert len(counts.cells) * counts.replicates == 190_000
    assert {cell["mean_events"] for cell in counts.cells} == set(np.arange(1, 10.1, 0.5) ** 2)
    assert (len(movement.cells), movement.cells[0]["n_tracks"], movement.replicates) == (6, 50, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("count", "Did you mean 'counts'"),
        ("counts replicats=3", "Did you mean 'replicates'"),
        ("counts factors.mean_event=3", "Did you mean 'mean_events'"),
        ("counts methods=[glm]", "Did you mean 'glmm'"),
        ("counts methods=[]", "methods is empty"),
        ("counts cluster.worker=2", "Did you mean 'cluster.workers'"),
        ("counts cluster=slrum", "Did you mean 'slurm'"),
        ("counts cluster.workers=0", "at least 1"),
        ("counts cluster.device=gpu", "finds no GPU"),
        ("counts factors.r2=1.2", "r2 must be"),
        ("counts factors.expected_cv=-0.3", "expected_cv must be"),
        ("counts factors.n_observations=10.5", "whole number"),
        ("counts factors.r2=nan", "must be a number"),
        ("counts factors.r2=[]", "has no levels"),
        ("counts factors.r2=[0.1,", "Cannot read the value"),
        ("counts factors.centre=mode", "Unknown centre"),
        ("counts factors=3", "factors.NAME=VALUE"),
        ("counts replicates=0", "at least 1"),
        ("counts replicates", "KEY=VALUE"),
        ("counts sampler.glmm.engine=nut", "Did you mean 'nuts'"),
        ("counts priors.glmm.nothing=1", "Unknown prior"),
        ("counts priors.lm.anything=1", "Unknown setting"),
        ("counts until.mcse=0.01 until.measure=bais", "Did you mean 'bias'"),
        ("counts until.mcse=0.01 replicates=50", "greatest number"),
        ("counts mode=calibration", "no posterior to calibrate"),
        ("counts replicates=2e7", "the limit is 1,000,000,000"),
        ("movement factors.delta_gamma=0.95", "above 1|at most 1|exceed"),
        ("missing.yaml", "Cannot read missing.yaml"),
    ],
)
def test_bad_requests_are_refused_and_leave_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("study.runner.local.visible_gpus", list)
    assert main(["run", *words.split()]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["notes.txt", "."])
def test_an_out_that_holds_something_else_is_refused(toy, out, capsys):
    Path("notes.txt").write_text("mine")
    assert main(["run", "toy.yaml", f"out={out}"]) == 2
    assert "something other than" in capsys.readouterr().err
    assert Path("notes.txt").read_text() == "mine"


def test_a_huge_design_is_refused_without_being_expanded(toy):
    prepare(toy, [], {})
    tracemalloc.start()
    with pytest.raises(InputError, match="the limit is 100,000"):
        prepare(toy, ["factors.centre=range(0,1000)", "factors.spread=range(1,1000)", "factors.size=range(2,999)"], {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_cells_are_listed_crossed_and_excluded(toy):
    design = prepare(
        toy, [], {"cells": [{"size": 4}, {"size": 6, "spread": [1, 2]}], "exclude": [{"centre": 1, "spread": 2}]}
    )
    assert [tuple(cell.values()) for cell in design.cells] == [(4, 0, 1), (4, 1, 1), (6, 0, 1), (6, 0, 2), (6, 1, 1)]


def test_levels_name_the_same_cells_however_they_are_written(toy):
    typed = prepare(toy, ["factors.centre=[1,0.3,0.3]"], {})
    computed = prepare(toy, [], {"factors": {"centre": np.array([0.1 + 0.2, 1.0]), "spread": 1}})
    assert repr(typed.cells) == repr(computed.cells)


def test_paths_are_taken_as_typed():
    assert compose_config("counts", ["out=données/a=b (1).zarr"])["out"] == "données/a=b (1).zarr"


def test_a_users_design_inherits_through_hydra_and_keeps_shell_variables(tmp_path):
    (tmp_path / "counts.yaml").write_text(
        "defaults: [design/counts@_global_, _self_]\nreplicates: 7\nseed: ${replicates}\n"
        "cluster: {kind: slurm, setup: ['source ${HOME}/env']}\n"
    )
    config = compose_config(tmp_path / "counts.yaml", ["cluster.workers=3"])
    assert (config["replicates"], config["seed"], config["study"]) == (7, 7, "study.counts:STUDY")
    assert (config["cluster"]["workers"], config["cluster"]["setup"]) == (3, ["source ${HOME}/env"])
    assert compose_config(tmp_path / "counts.yaml", ["cluster=local"])["cluster"]["workers"] is None


@pytest.mark.parametrize("text", ["factors: [1, 2", "- a\n- b", "seed: 1\nseed: 2", "seed: ${nothing}", "words"])
def test_a_broken_design_file_is_refused(tmp_path, text):
    (tmp_path / "design.yaml").write_text(text)
    with pytest.raises(InputError, match=r"design\.yaml|words|seed in the design"):
        compose_config(tmp_path / "design.yaml")


def cells_of(toy, signature, text, *overrides):
    Path("levels.py").write_text(
        f"from study import Study\nfrom typing import Literal\ndef simulate(rng, {signature}): ...\n"
        "STUDY = Study(simulate, {'m': abs})"
    )
    Path("levels.yaml").write_text(f"study: levels.py\n{text}")
    return [tuple(cell.values()) for cell in prepare("levels.yaml", overrides, {}).cells]


@pytest.mark.parametrize(
    ("signature", "typed", "levels"),
    [
        (
            "x='a'",
            "[1:1,1:2,010,007,1.10,1.1,NO,1e3,true]",
            ["007", "010", "1.1", "1.10", "1:1", "1:2", "1e3", "NO", "true"],
        ),
        ("x: Literal['no', 'yes']", "[no,yes]", ["no", "yes"]),
        ("x", "[NO,SE]", ["NO", "SE"]),
        ("x", "[1:1,2027-01-08]", ["1:1", "2027-01-08"]),
        ("x=False", "[no,yes]", [False, True]),
        ("x", "[0.50,1e-3,1_000]", [0.001, 0.5, 1000]),
        ("x", "[[10,20],[5,5]]", [[5, 5], [10, 20]]),
        ("x=3.0", "[3,null,inf]", [None, 3.0, float("inf")]),
        ("x: float", "[3,-inf]", [float("-inf"), 3.0]),
        ("x", "[{a: 1},{a: 1, b: [2]}]", [{"a": 1}, {"a": 1, "b": [2]}]),
    ],
)
def test_levels_are_what_was_typed_in_a_file_or_a_command(toy, capsys, signature, typed, levels):
    expected = repr([(level,) for level in levels])
    assert repr(cells_of(toy, signature, f"factors: {{x: {typed}}}")) == expected
    assert repr(cells_of(toy, signature, "out: ${seed}.zarr", f"factors.x={typed}")) == expected
    assert main(["run", "levels.yaml", "--cfg", "job", f"factors.x={typed}"]) == 0
    Path("printed.yaml").write_text(capsys.readouterr().out)
    assert repr([tuple(cell.values()) for cell in prepare("printed.yaml", [], {}).cells]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("factors: {x: [1.10, 1.1]}", "Is the level 1.10 of x text"),
        ("factors: {x: [yes, no]}", "Is the level yes of x text"),
        ("factors: {x: [forest, fen]}\nexclude: [{x: Forest}]", r"x=Forest, which no cell has.*\[fen,forest\]"),
        ("cells: [{x: 1, y: 1}, {x: 2, y: 2}]\nexclude: [{x: 1, y: 2}]", "no cell has these levels together"),
        ("factors: {x: '???'}", "factors.x"),
        ("factors: {x: 1}\nbase: 3", "Unknown key 'base'"),
    ],
)
def test_a_design_that_may_not_mean_what_it_says_is_refused(toy, text, message):
    with pytest.raises(InputError, match=message):
        cells_of(toy, "x, y=0", text)


def test_interpolation_follows_the_overrides(toy):
    text = "base: 5\nfactors:\n  x: ${base}\n  y: ${factors.x}\nout: run_${seed}.zarr"
    assert cells_of(toy, "x, y=0", text, "base=7") == cells_of(toy, "x, y=0", text, "factors.x=7") == [(7, 7)]
    assert cells_of(toy, "x, y=0", text, "~factors.y") == [(5, 0)]
    assert compose_config("levels.yaml", ["seed=4"])["out"] == "run_4.zarr"
    jobs = compose_jobs("levels.yaml", ["factors.x=1,2", "seed=1,2"], {})
    assert [(job["out"], job["cells"]) for job in jobs] == [
        (f"run_{seed}.zarr", [{"x": 1, "y": 1}, {"x": 2, "y": 2}]) for seed in (1, 2)
    ]
    jobs = compose_jobs("levels.yaml", ["out=a.zarr", "seed=1,2", "factors.x=1,2"], {})
    assert [job["out"] for job in jobs] == ["a_seed=1.zarr", "a_seed=2.zarr"]


def test_config_groups_compose_as_in_hydra(toy):
    files = {
        "scenario/easy": "# @package _global_\nfactors: {x: [1, 2]}\nreplicates: 7",
        "scenario/hard": "# @package _global_\nfactors: {x: 3, y: 4}",
        "factors/wide": "y: [8, 9]",
        "main": "defaults: [{scenario: easy}, _self_]\nseed: ${factors.x}",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.yaml").write_text(text)
    for words in ([], ["scenario=hard"], ["+factors=wide", "factors.x.0=5"], ["~scenario", "++factors.x=2"]):
        with hydra.initialize_config_dir(str(Path.cwd()), version_base=None):
            expected = OmegaConf.to_container(hydra.compose("main", words), resolve=True)
        assert compose_config("main.yaml", words).items() >= expected.items()
    with pytest.raises(InputError, match="scenario/hrad"):
        compose_config("main.yaml", ["scenario=hrad"])
