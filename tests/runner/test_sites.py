import os
import ssl
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from distributed import Client, LocalCluster, Security

import study
from study.design.resolving import prepare
from study.io.output import terminal
from study.runner import local
from study.runner.campaign import Campaign
from study.runner.launching import preloading
from study.runner.local import LocalSite

AUTOMATIC = {"workers": None, "device": "auto"}


def test_each_gpu_gets_one_worker_and_strangers_get_none(monkeypatch):
    monkeypatch.setattr(local, "visible_gpus", lambda: ["3", "5"])
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with preloading(), LocalSite({**AUTOMATIC, "device": "gpu"}) as site:
        assert site.describe() == "2 local GPU workers"
        site.tend(batches_left=10, fits_done=0)
        site.client.wait_for_workers(2, timeout=60)
        seen = site.client.run(lambda: __import__("os").environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(seen.values()) == ["3", "5"]
        assert not any(site.client.run(lambda: __import__("jax").config.jax_platforms).values())
        assert all(address.startswith("tls://127.0.0.1") for address in (*seen, site.cluster.scheduler_address))
        with pytest.raises((OSError, ssl.SSLError, RuntimeError)):
            Client(site.cluster.scheduler_address, security=Security.temporary(), timeout=1)


@pytest.mark.parametrize(
    ("settings", "platforms", "on_gpu"),
    [
        ("methods=[mean] replicates=500", "", True),
        ("methods=[mean] replicates=500", "cpu", False),
        ("methods=[mean] replicates=500 cluster.device=cpu", "cuda", False),
        ("methods=[mean] replicates=500 factors.size=[4,8]", "", True),
        ("methods=[mean] replicates=400 factors.size=[4,8]", "", False),
        ("methods=[mean,bootstrap] replicates=500", "", False),
        ("methods=[bootstrap] replicates=1 cluster.device=gpu", "cpu", True),
    ],
)
def test_unless_told_only_a_large_compiled_study_takes_the_gpu(toy, monkeypatch, settings, platforms, on_gpu):
    monkeypatch.setattr(local, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(local, "allowed_cores", lambda: 8)
    monkeypatch.setattr(local, "allowed_bytes", lambda: 2**36)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    site = Campaign(prepare(toy, ["cluster.workers=null", *settings.split()], {}), terminal(quiet=True)).site
    assert (site.on_gpu, site.most_workers) == (on_gpu, 1 if on_gpu else 8)


def test_the_driver_opens_no_gpu_and_leaves_jax_as_it_was(toy):
    """Opening this platform, which does not exist, would be an error."""
    code = toy.with_suffix(".py")
    code.write_text(code.read_text() + "\nMADE_ON_IMPORT = jax.numpy.ones(3)\n")
    script = """
import jax, pytest, study
study.run("toy.yaml", "cluster.device=cpu", methods=["mean"])
study.replay("toy.zarr", centre=0, replicate=1)
pytest.raises(RuntimeError, jax.devices).match("absent")
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"JAX_PLATFORMS": "absent"}, check=True)


@pytest.mark.parametrize(("cores", "gibibytes", "workers"), [(8, 64, 8), (8, 5, 2), (8, 1, 1)])
def test_the_default_respects_cores_and_memory(monkeypatch, cores, gibibytes, workers):
    monkeypatch.setattr(local, "allowed_cores", lambda: cores)
    monkeypatch.setattr(local, "allowed_bytes", lambda: gibibytes * 2**30)
    assert LocalSite({**AUTOMATIC, "device": "cpu"}).most_workers == workers


def test_the_wait_for_workers_is_timed_from_their_start(monkeypatch):
    now = [0]
    monkeypatch.setattr(local, "time", SimpleNamespace(monotonic=lambda: now[0]))
    site = LocalSite({**AUTOMATIC, "device": "cpu"})
    now[0] += 1000  # a slow laptop tries each method
    with site:
        assert site.tend(batches_left=0, fits_done=0) == 0
        now[0] += 1000
        with pytest.raises(study.StudyError, match="No local worker"):
            site.tend(batches_left=0, fits_done=0)


def test_a_running_scheduler_is_joined_and_left_running(toy, fitted_here):
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", **pages) as cluster:
        study.run(toy, f"cluster={cluster.scheduler_address}")
        assert len(cluster.scheduler.workers) == 1
    pd.testing.assert_frame_equal(study.export("toy.zarr"), fitted_here(toy).estimates(), check_exact=True)
