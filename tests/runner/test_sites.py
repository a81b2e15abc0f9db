import ssl

import pandas as pd
import pytest
from distributed import Client, LocalCluster, Security

import study
from study.runner import local
from study.runner.local import LocalSite

AUTOMATIC = {"workers": None, "device": "auto"}


def test_each_gpu_gets_one_worker_and_strangers_get_none(monkeypatch):
    monkeypatch.setattr(local, "visible_gpus", lambda: ["3", "5"])
    with LocalSite(AUTOMATIC) as site:
        assert site.describe() == "2 local GPU workers"
        site.tend(batches_left=10, fits_done=0)
        site.client.wait_for_workers(2, timeout=60)
        seen = site.client.run(lambda: __import__("os").environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(seen.values()) == ["3", "5"]
        assert all(address.startswith("tls://127.0.0.1") for address in (*seen, site.cluster.scheduler_address))
        with pytest.raises((OSError, ssl.SSLError, RuntimeError)):
            Client(site.cluster.scheduler_address, security=Security.temporary(), timeout=1)


@pytest.mark.parametrize(("cores", "gibibytes", "workers"), [(8, 64, 8), (8, 5, 2), (8, 1, 1)])
def test_the_default_respects_cores_and_memory(monkeypatch, cores, gibibytes, workers):
    monkeypatch.setattr(local, "cpu_count", lambda: cores)
    monkeypatch.setattr(local, "memory_limit", lambda: gibibytes * 2**30)
    assert LocalSite({**AUTOMATIC, "device": "cpu"}).most_workers == workers


def test_a_running_scheduler_is_joined_and_left_running(toy, fitted_here):
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", **pages) as cluster:
        study.run(toy, f"cluster={cluster.scheduler_address}")
        assert len(cluster.scheduler.workers) == 1
    pd.testing.assert_frame_equal(study.export("toy.zarr"), fitted_here(toy).estimates(), check_exact=True)
