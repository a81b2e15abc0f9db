import os

import pytest

from study.runner import allowance

GIB = 2**30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(allowance, "cpu_count", lambda: 64)
    monkeypatch.setattr(allowance, "memory_limit", lambda: 256 * GIB)
    monkeypatch.setattr(allowance, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(allowance, "_GROUPS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("job", "cores", "gibibytes"),
    [
        ({"CPUS_ON_NODE": 4, "MEM_PER_NODE": 6144}, 4, 6),
        ({"CPUS_ON_NODE": 4, "MEM_PER_CPU": 2048}, 4, 8),
        ({"CPUS_ON_NODE": 4, "MEM_PER_GPU": 1024, "GPUS_ON_NODE": 2}, 4, 2),
        ({"CPUS_ON_NODE": 4, "MEM_PER_NODE": 0}, 4, 256),
        ({"MEM_PER_NODE": 1024}, 64, 256),
    ],
)
def test_a_slurm_job_gets_what_it_asked_for(monkeypatch, job, cores, gibibytes):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (allowance.allowed_cores(), allowance.allowed_bytes()) == (cores, gibibytes * GIB)


@pytest.mark.parametrize(
    ("line", "folder", "name", "unlimited"),
    [("0::/job/step", "", "memory.max", "max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes", 2**63)],
)
def test_the_limit_of_a_cgroup_above_ours_counts(tmp_path, line, folder, name, unlimited):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    job = tmp_path / folder / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / name).write_text(f"{unlimited}\n")
    (job / name).write_text(f"{3 * GIB}\n")
    assert allowance.allowed_bytes() == 3 * GIB
