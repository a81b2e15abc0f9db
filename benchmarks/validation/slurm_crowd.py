"""Measure the driver's processor time and memory while 500 Slurm workers are connected to it.

Each job's set-up line turns it into stand-ins: real Dask workers, many to a process, that sleep for as long as the fits
would take and return noise. The driver, its scheduler, TLS and the store are as in any run.

Usage, with Debian's slurm-wlm and munge:
python benchmarks/validation/slurm_crowd.py [WORKERS=500] [SECONDS_A_FIT=0.05] [SECONDS=120]
"""

import asyncio
import json
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import cloudpickle
import dask
import distributed.worker
import numpy as np
import psutil
from distributed import Security, Worker

import study.runner.worker
from study.runner import tls
from study.runner.sites import LOOPBACK_PAGES

SELF = Path(__file__).resolve()
LOCAL_SLURM = SELF.parents[2] / "tests" / "tools" / "local-slurm"
JOBS, SECONDS_TO_SETTLE = 2, 15
CODE = """
from study import Estimate, Study

def simulate(rng, cell=0):
    return {"y": rng.normal(size=8)}, dict.fromkeys("abc", 0.0)

def fit(y):
    return dict.fromkeys("abc", Estimate(y.mean(), y.std(), y.min(), y.max()))

STUDY = Study(simulate, {"fit": fit})
"""


async def stand_in(script, seconds_a_fit):
    """Be the workers that this job script asks for."""
    text, workers, noise, example, counts = Path(script).read_text(), [], np.random.default_rng(), [], [0, 0]
    option = dict(re.findall(r"--([\w-]+)[ =](\S+)", text.splitlines()[-1]))
    tally = Path(f"tally-{option['name']}")

    async def run_batch(parcel, *, plugin_name):
        batch = cloudpickle.loads(parcel)
        if not example:
            one = batch.spans[0]._replace(replicates=range(1))
            example.append(workers[0].plugins[plugin_name].fitter.run(batch._replace(spans=(one,))))
        await asyncio.sleep(batch.fits * seconds_a_fit)
        results = [like(example[0].results[0], span) for span in batch.spans]
        counts[:] = counts[0] + 1, counts[1] + batch.fits
        return example[0]._replace(results=results, timed_fits=batch.fits, timed_seconds=batch.fits * seconds_a_fit)

    def like(one, span):
        size = len(span.replicates)
        summaries = {name: part * noise.random((len(part), size)) for name, part in one.summaries.items()}
        arrays = {"outcome": one.outcome.repeat(size), "checksums": noise.integers(2**32, size=size).astype(float)}
        return one._replace(cell=span.cell, start=span.replicates.start, summaries=summaries, **arrays)

    study.runner.worker.run_batch = run_batch  # tasks name it
    distributed.worker.get_versions = cache(distributed.worker.get_versions)
    tls.dask_setup()
    dask.config.set({f"distributed.admin.{timer}.interval": "1h" for timer in ("tick", "system-monitor")})
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.comm.offload": False})
    keys = {"tls_ca_file": "tls-ca-file", "tls_worker_cert": "tls-cert", "tls_worker_key": "tls-key"}
    security = Security(require_encryption=True, **{name: option[flag] for name, flag in keys.items()})
    shared = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard_address": LOOPBACK_PAGES}
    scheduler, names = re.search(r"tls://\S+", text)[0], range(int(option["nworkers"]))
    workers += [
        Worker(
            scheduler, name=f"{option['name']}-{name}", security=security, local_directory=f"{tally}-{name}", **shared
        )
        for name in names
    ]
    await asyncio.gather(*workers)
    while True:
        connected = sum(worker.status.name == "running" for worker in workers)
        tally.with_suffix(".new").write_text(f"{connected} {counts[0]} {counts[1]}")
        tally.with_suffix(".new").replace(tally.with_suffix(".txt"))
        await asyncio.sleep(0.2)


def reading(driver):
    """Wall seconds, the driver's processor seconds, and the stand-ins' workers, batches and fits."""
    tallies = [np.array(path.read_text().split(), int) for path in Path().glob("tally-*.txt")]
    return np.array([time.monotonic(), sum(driver.cpu_times()[:4]), *sum(tallies, np.zeros(3))])


def measure(workers, seconds_a_fit, seconds):
    setup = shlex.join(["exec", sys.executable, str(SELF), "stand-in", str(seconds_a_fit)]) + ' "$0"'
    cluster = {"kind": "slurm", "workers": workers, "workers_per_job": workers // JOBS, "memory": "100M"}
    design = {"study": "plain.py", "factors": {"cell": list(range(100))}, "replicates": 10**5, "figures": []}
    Path("plain.py").write_text(CODE)
    Path("plain.yaml").write_text(json.dumps(design | {"cluster": cluster | {"setup": [setup]}}))
    usual = (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    command = [sys.executable, "-P", "-m", "study", "run", "plain.yaml"]
    driver = psutil.Popen(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, usual))
    began, connected, first, memory = time.monotonic(), None, None, 0
    try:
        while time.monotonic() - began < seconds:
            time.sleep(0.5)
            assert driver.poll() is None
            last, memory = reading(driver), max(memory, driver.memory_info().rss)
            connected = connected or (last[2] == workers and last[0])
            if first is None and connected and last[0] > connected + SECONDS_TO_SETTLE:  # batches start small
                first = last
        files = driver.num_fds()
    finally:
        driver.terminate()
        driver.wait()
    assert first is not None and last[2] == workers, "not all were connected for long enough"
    wall, processor, _, batches, fits = last - first
    print(
        f"{workers} workers, all connected after {connected - began:.0f} s. Over the last {wall:.0f} s: "
        f"{batches / wall:.0f} batches and {fits / wall:,.0f} fits a second, which keeps the workers "
        f"{fits * seconds_a_fit / wall / workers:.0%} busy.\nThe driver: {processor / wall:.2f} of a core, "
        f"{1000 * processor / batches:.1f} ms a batch, at most {memory / 1e6:.0f} MB, {files} open files."
    )


def main(workers=500, seconds_a_fit=0.05, seconds=120):
    with tempfile.TemporaryDirectory(prefix="study-crowd-", dir="/tmp") as folder:
        os.chdir(folder)
        Path(folder).chmod(0o755)  # munged insists
        port = os.environ.get("LOCAL_SLURM_PORT", "16917")
        os.environ |= {"LOCAL_SLURM_CPUS": str(workers), "LOCAL_SLURM_PORT": port, "XDG_CACHE_HOME": folder}
        os.environ["SLURM_CONF"] = f"{folder}/slurm/slurm.conf"
        subprocess.run([LOCAL_SLURM, "start", "slurm"], check=True, stdout=subprocess.DEVNULL)
        try:
            measure(int(workers), float(seconds_a_fit), float(seconds))
        finally:
            subprocess.run([LOCAL_SLURM, "stop", "slurm"], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["stand-in"]:
        asyncio.run(stand_in(sys.argv[3], float(sys.argv[2])))
    else:
        main(*sys.argv[1:])
