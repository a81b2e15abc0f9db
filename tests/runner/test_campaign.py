import os
import random
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import study
from study import InputError, Store, StudyError
from study.cli import main


def workers_of(process):
    return [worker for server in psutil.Process(process.pid).children() for worker in server.children()]


def test_an_extended_run_equals_a_single_one_and_is_not_repeated(toy, fitted_here, capsys, snapshot):
    study.run(toy, "factors.centre=[1]", "methods=[mean]", replicates=7)
    returned = study.run(toy, "factors.centre=[1,0]", "factors.size=[8,5]", "cluster.workers=2", replicates=300)
    assert "Running 2,393 fits on 2 local CPU workers" in capsys.readouterr().out
    expected = fitted_here(toy, "factors.size=[5,8]", replicates=300)
    pd.testing.assert_frame_equal(study.export("toy.zarr"), expected.estimates(), check_exact=True)
    xr.testing.assert_equal(returned, study.load(expected))
    assert Store.open("toy.zarr").attrs["devices"] == ["cpu"]

    study.run(toy, "factors.size=[5,8]", replicates=300)
    assert "Nothing was missing" in capsys.readouterr().out
    before = snapshot("toy.zarr")
    with pytest.raises(InputError, match="seed is 2, but 1 in the store"):
        study.run(toy, seed=2, replicates=500)
    assert snapshot("toy.zarr") == before


def test_a_bad_replicate_costs_only_itself_and_can_be_retried(toy, fitted_here, capsys):
    settings = ["factors.centre=0", "methods=[raises,kills]", "cluster.workers=2"]
    expected = fitted_here(toy, *settings).estimates()
    Path("curse").write_text(repr(float(study.replay("here.zarr", replicate=13, method="raises").data["y"][0])))

    assert main(["run", "toy.yaml", *settings]) == 0
    failures = Store.open("toy.zarr").failures()
    assert failures[["method", "replicate"]].to_numpy().tolist() == [["kills", 13], ["raises", 13]]
    assert "worker died" in failures["message"][0]
    assert "ArithmeticError: a cursed data set (toy.py, line" in failures["message"][1]
    rows = study.export("toy.zarr")
    pd.testing.assert_frame_equal(rows.query("replicate != 13"), expected.query("replicate != 13"), check_exact=True)

    capsys.readouterr()
    assert main(["replay", "toy.zarr", "replicate=13", "method=raises"]) == 1
    assert 'raise ArithmeticError("a cursed data set")' in capsys.readouterr().err

    Path("curse").unlink()
    assert main(["run", "toy.yaml", *settings, "--retry-failed"]) == 0
    pd.testing.assert_frame_equal(study.export("toy.zarr"), expected, check_exact=True)


def test_annotations_may_name_what_only_a_type_checker_imports(toy):
    Path("annotated.py").write_text(
        "from study import Study\n"
        "def simulate(rng, centre: float = 0) -> Unseen:\n"
        "    return {'y': centre}, {}\n"
        "def double(y: Unseen):\n"
        "    return {'twice': 2 * y}\n"
        "STUDY = Study(simulate, {'double': double})\n"
    )
    study.run(toy, "study=annotated.py", methods=["double"], replicates=1)
    assert study.export("toy.zarr")["estimate"].tolist() == [0, 2]


def test_a_study_in_which_everything_fails_stops_early(toy, fits_done):
    with pytest.raises(StudyError, match=r"Stopped early.*not finite"):
        study.run(toy, methods=["hopeless"], replicates=100_000)
    assert 0 < fits_done("toy.zarr") < 1000


@pytest.mark.slow
def test_kills_and_signals_lose_nothing(toy, fitted_here, background, wait_for, fits_done):
    chance, command = random.Random(0), ["run", "toy.yaml", "methods=[slow,mean]", "cluster.workers=2"]

    def running(*more):
        before, process = fits_done("toy.zarr"), background(*command, *more)
        wait_for(lambda: fits_done("toy.zarr") > before)
        return process

    process = running("replicates=5000")
    listening = [
        connection.laddr.ip
        for member in (psutil.Process(process.pid), *workers_of(process))
        for connection in member.net_connections()
        if connection.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    with pytest.raises(InputError, match="in use by another run"):
        study.run(toy)
    assert len(study.table("toy.zarr"))
    workers = workers_of(process)
    process.kill()
    wait_for(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))

    for stop in (lambda process: os.killpg(process.pid, signal.SIGINT), lambda process: process.terminate()):
        process = running("replicates=6000")
        stop(process)
        said = process.communicate(timeout=20)[0]
        assert (process.returncode, "Traceback" in said) == (1, False)
        assert "To resume:\n  study run toy.yaml 'methods=[slow,mean]'" in said

    goal = int(study.export("toy.zarr").query("method == 'slow'")["replicate"].max()) + 150
    process = running(f"replicates={goal}")
    chance.choice(workers_of(process)).kill()
    assert process.wait(timeout=120) == 0
    expected = fitted_here(toy, "methods=[slow,mean]", replicates=goal).estimates()
    rows = study.export("toy.zarr").query("replicate < @goal").reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, expected, check_exact=True)


def test_cells_stop_at_the_monte_carlo_se_and_resume_the_same_way(toy, fitted_here, capsys):
    settings = [
        "factors.centre=0",
        "factors.spread=[0.1,1,9]",
        "methods=[mean]",
        "until.quantity=centre",
        "replicates=3000",
    ]
    study.run(toy, *settings, "until.mcse=0.01")
    assert "1 of 3 cells did NOT reach" in capsys.readouterr().out
    table = study.table("toy.zarr").query("quantity == 'centre'")
    assert table["n"].tolist() == [100, pytest.approx(1 / 8 / 0.01**2, rel=0.3), 3000]
    assert (table["bias_mcse"] <= 0.01).tolist() == [True, True, False]

    fitted_here(toy, *settings[:3], replicates=70, out="begun.zarr")
    study.run(toy, *settings, "until.mcse=0.01", out="begun.zarr")
    pd.testing.assert_frame_equal(study.export("begun.zarr"), study.export("toy.zarr"), check_exact=True)


def test_a_share_with_no_miss_does_not_stop_on_its_se_of_zero(toy):
    until = "until.measure=convergence_rate", "until.mcse=0.005"
    study.run(toy, "factors.centre=0", "factors.spread=1", "methods=[mean]", *until, "replicates=3000", figures=[])
    assert 277 <= study.table("toy.zarr")["n_replicates"].max() <= 400  # two misses in 281 have an SE of 0.005


def test_replay_gives_the_stored_estimates_and_their_draws(tmp_path, monkeypatch, fitted_here):
    monkeypatch.chdir(tmp_path)
    settings = "factors.n_observations=10", "methods=[bayes]", "sampler.bayes.engine=nuts"
    store = fitted_here(study.new("mine"), *settings, replicates=3)
    stored = store.estimates().query("noise == 2 and replicate == 1")
    replayed = study.replay(store, noise=2, replicate=1)
    np.testing.assert_array_equal(replayed.estimates["estimate"], stored["estimate"])
    draws = replayed.posteriors["bayes"]["posterior"]["slope"]
    assert float(draws.mean()) == pytest.approx(stored.query("quantity == 'slope'")["estimate"].item())
    assert main(["replay", "here.zarr", "noise=2", "replicate=1", "--out", "one"]) == 0
    xr.testing.assert_equal(xr.open_datatree("one/bayes.nc")["posterior"]["slope"], draws)
    with pytest.raises(InputError, match="2 cells match"):
        study.replay(store, replicate=1)
