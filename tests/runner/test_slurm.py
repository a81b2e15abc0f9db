import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import study
from study import InputError, StudyError
from study.cli import main
from study.design.config import compose_config
from study.io.private import private_folder
from study.runner.slurm_jobs import SlurmSettings

ON_SLURM = ["cluster=slurm", "cluster.interface=lo", "cluster.workers=2", "cluster.memory=2GB"]
SLOW = ["methods=[slow,mean]", "replicates=200"]


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture
def real_slurm(wait_for):
    if not os.environ.get("STUDY_TEST_SLURM"):
        pytest.skip("needs a Slurm of its own: see .ci/run")
    yield
    wait_for(lambda: not slurm("squeue", "--noheader"), seconds=20)


@pytest.fixture
def assert_equals_local(toy, fitted_here):
    expected = fitted_here(toy, *SLOW).estimates()
    return lambda: pd.testing.assert_frame_equal(study.export("toy.zarr"), expected, check_exact=True)


@pytest.mark.slow
def test_a_cancelled_worker_job_is_replaced(real_slurm, assert_equals_local, background, wait_for, fits_done):
    process = background("run", "toy.yaml", *ON_SLURM, *SLOW, "cluster.workers_per_job=2")
    wait_for(lambda: fits_done("toy.zarr"))
    job, name = slurm("squeue", "--noheader", "--format=%i %j")
    keys = private_folder("keys") / name
    assert stat.S_IMODE((keys / "key.pem").stat().st_mode) == 0o600
    slurm("scancel", job)
    said = process.communicate(timeout=180)[0]
    assert (process.returncode, "Traceback" in said) == (0, False), said
    assert len(list(Path("toy_logs").glob("*.log"))) >= 2
    assert not keys.exists()
    assert_equals_local()


@pytest.mark.slow
def test_a_method_in_r_travels_and_is_stopped_at_its_limit(real_slurm, lme4, toy):
    Path("m.R").write_text("fit <- function(data) { if (data$y < 0.1) Sys.sleep(1000); list(twice = 2 * data$y) }")
    methods = {"r": study.R(Path("m.R").resolve(), "fit"), "y": lambda y: {"y": y}}
    own = study.Study(lambda rng: ({"y": rng.random()}, {}), methods)
    rows = study.export(study.run(own, *ON_SLURM, replicates=12, timeout=4, figures=[]))
    y, twice = (rows.loc[rows["method"] == name, "estimate"].to_numpy() for name in ("y", "r"))
    assert (y < 0.1).any()
    np.testing.assert_array_equal(twice, np.where(y < 0.1, np.nan, 2 * y))


@pytest.mark.slow
def test_the_driver_runs_as_a_job_and_outlasts_its_time_limit(
    real_slurm, assert_equals_local, wait_for, fits_done, monkeypatch
):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert main(["slurm"]) == 0
    (job,) = slurm("sbatch", "--parsable", "slurm/driver.sbatch", "toy.yaml", *ON_SLURM, *SLOW)
    wait_for(lambda: fits_done("toy.zarr"))
    slurm("scancel", "--batch", "--signal=USR1", job)  # what Slurm sends two minutes before the limit
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%t", f"--jobs={job}") == ["PD"])
    # Sooner than Slurm's own two minutes, but not at once: a launch in the second of the requeue is revoked.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+5")
    wait_for(lambda: job not in slurm("squeue", "--noheader", "--format=%i"), seconds=240)
    said = Path(f"study-driver-{job}.log").read_text()
    assert "Out of time" in said
    assert "Results: toy.zarr" in said
    assert_equals_local()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("cluster.partition=nowhere", r"(?s)sbatch rejected.*partition.*rejected\.sbatch"),
        ("cluster.setup=[no_such_module]", r"(?s)end before they connect.*worker-\d+\.log.*no_such_module"),
    ],
)
def test_jobs_that_cannot_work_give_the_cause(real_slurm, toy, setting, message):
    with pytest.raises(StudyError, match=message):
        study.run(toy, *ON_SLURM, setting)


def settings(*overrides):
    return SlurmSettings(compose_config("counts", ["cluster=slurm", *overrides])["cluster"])


@pytest.mark.parametrize(("walltime", "minutes"), [("90m", 90), ("2d", 2880), ("04:00:00", 240), ("1-00:00:30", 1441)])
def test_wall_times(walltime, minutes):
    assert settings(f"cluster.walltime={walltime}").minutes == minutes


@pytest.mark.parametrize(
    "setting", ["walltime=14400", "walltime=4:00", "memory=4", "gpus=2", "partition=a\nreboot", "directives=[reboot]"]
)
def test_ambiguous_or_unsafe_settings_are_refused(setting):
    with pytest.raises(InputError, match=f"cluster.{setting.partition('=')[0]}"):
        settings(f"cluster.{setting}")


@pytest.mark.parametrize(("site", "gres"), [("cpu", None), ("gpu", "gpu:1")])
def test_the_site_examples_are_valid(tmp_path, site, gres):
    main(["slurm", str(tmp_path)])
    options = settings(f"cluster={tmp_path / site}.yaml").job_options("name", tmp_path)
    assert (f"--gres={gres}" in options["job_extra_directives"]) == bool(gres)
    assert ("export JAX_PLATFORMS=cpu" in options["job_script_prologue"]) != bool(gres)
