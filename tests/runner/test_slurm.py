import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import study
from study import InputError, StudyError
from study.cli import main
from study.design.config import compose_config
from study.io.private import private_folder
from study.runner import slurm_network
from study.runner.slurm import SlurmSite
from study.runner.slurm_commands import SlurmCommands
from study.runner.slurm_jobs import SlurmSettings

ON_SLURM = ["cluster=slurm", "cluster.workers=2", "cluster.memory=2GB"]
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


def section(*overrides):
    return compose_config("counts", ["cluster=slurm", *overrides])["cluster"]


def settings(*overrides):
    return SlurmSettings(section(*overrides))


def submitted(site, wait_for):
    site.tend(batches_left=1, fits_done=0)
    (job,) = wait_for(lambda: list(site.cluster.workers.values()))
    assert not job.rejection
    return job.job_id


def described(job):
    return dict(word.partition("=")[::2] for word in slurm("scontrol", "show", "job", job))


def test_the_shells_variables_neither_change_a_job_nor_hide_it(real_slurm, tmp_path, monkeypatch, wait_for):
    overriding = {"TIMELIMIT": "7", "JOB_NAME": "other", "MEM_PER_CPU": "9", "PARTITION": "absent", "ARRAY_INX": "1-3"}
    shell = {f"SBATCH_{name}": value for name, value in (overriding | {"ACCOUNT": "seals"}).items()}
    own = section("cluster.walltime=2h", "cluster.partition=test", "cluster.memory=4G", "cluster.directives=[--hold]")
    with monkeypatch.context() as patch:
        for name, value in (shell | {"SQUEUE_STATES": "R", "SCANCEL_STATE": "RUNNING"}).items():
            patch.setenv(name, value)
        site = SlurmSite(own, tmp_path / "a.zarr")
        with site:
            job = submitted(site, wait_for)
            site._rescale(1, [])
            found = described(job)
    expected = {"JobState": "PENDING", "TimeLimit": "02:00:00", "MinMemoryNode": "4G", "Account": "seals"}
    assert found.items() >= (expected | {"JobName": site.name}).items()
    assert "ArrayJobId" not in found
    assert described(job)["JobState"] == "CANCELLED"


def test_a_job_that_is_out_of_touch_is_replaced(real_slurm, tmp_path, wait_for):
    with SlurmSite(section("cluster.directives=[--hold,'--mem-per-cpu=100']"), tmp_path / "a.zarr") as site:
        job = submitted(site, wait_for)
        (name,) = site.cluster.workers
        site._last_seen[name] = time.monotonic() - 61
        site._rescale(1, [])
        assert described(job)["JobState"] == "CANCELLED"
        assert described(submitted(site, wait_for))["MinMemoryCPU"] == "100M"
        assert name not in site.cluster.workers


def test_commands_get_only_the_variables_that_lead_to_the_controller(monkeypatch):
    shell = dict.fromkeys(["SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MEM_PER_NODE", "SINFO_PARTITION", "HOME"], "x")
    monkeypatch.setattr(os, "environ", shell | {"SBATCH_CLUSTERS": "far"})
    given = SlurmCommands(settings().clusters).environment
    assert given == {"SLURM_CONF_SERVER": "x", "SLURM_JWT": "x", "HOME": "x", "SLURM_CLUSTERS": "far"}


@pytest.mark.parametrize(
    ("setting", "mebibytes", "is_written"),
    [
        ("memory=4G", 8192, True),
        ("memory=1.5gb", 3072, True),
        ("memory=null", 0, False),
        ("directives=['--mem-per-cpu 500']", 1000, False),
        ("directives=['--mem-per-cpu=1G','-c 3']", 3072, False),
        ("directives=['--mem-per-gpu=8G']", 8192, False),
    ],
)
def test_memory_is_in_slurms_units_and_asked_for_once(tmp_path, setting, mebibytes, is_written):
    options = settings("cluster.workers_per_job=2", f"cluster.{setting}").job_options("name", tmp_path)
    assert (options["memory"], not options["job_directives_skip"]) == (mebibytes * 2**20, is_written)


@pytest.mark.parametrize(
    ("nodes", "partition", "controller", "address"),
    [
        ("a*|here a*|near b|far", None, "far", "10.0.0.1"),
        ("a*|near b|far", "b", "near", "10.9.0.1"),
        ("a*|here", None, "far", "127.0.0.1"),
        ("a*|here a*|asleep", None, "here(far)", "10.9.0.1"),
        ("a*|asleep", None, "here", None),
    ],
)
def test_the_driver_listens_on_its_route_to_the_nodes(monkeypatch, nodes, partition, controller, address):
    routes = {"here": "127.0.0.1", "near": "10.0.0.1", "far": "10.9.0.1", "asleep": ""}
    answers = {"sinfo": nodes.replace(" ", "\n"), "scontrol": f"SlurmctldHost[0]        = {controller}"}
    monkeypatch.setattr(slurm_network, "_route_to", routes.get)
    monkeypatch.setattr(SlurmCommands, "ask", lambda _, command, *words: answers[command])
    if address:
        assert slurm_network.own_address(SlurmCommands(None), partition) == address
    else:
        with pytest.raises(InputError, match=r"cluster\.interface"):
            slurm_network.own_address(SlurmCommands(None), partition)


@pytest.mark.parametrize(("walltime", "minutes"), [("90m", 90), ("2d", 2880), ("04:00:00", 240), ("1-00:00:30", 1441)])
def test_wall_times(walltime, minutes):
    assert settings(f"cluster.walltime={walltime}").minutes == minutes


@pytest.mark.parametrize(
    "setting",
    [
        *("walltime=14400", "walltime=4:00", "memory=4", "gpus=2", "partition=a\nreboot"),
        *("directives=[reboot]", "directives=['-J mine']", "directives=['--mem=lots']"),
    ],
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
