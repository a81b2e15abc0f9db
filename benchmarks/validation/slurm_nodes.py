"""Run a campaign with default settings on a Slurm of three nodes, and compare it with a local run.

The first campaign is left in peace, while a stranger on the shared network tries every port that it opens. In the
second, one node's link drops for a moment, and then another's for longer than any connection survives. The driver is
on a login node whose name stands for a loopback address and whose default route leads away from the nodes.

Usage, as root, with Debian's slurm-wlm, munge and iproute2: python benchmarks/validation/slurm_nodes.py
All happens in namespaces of its own, which end with it. The machine's own network is not touched.
"""

import filecmp
import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from distributed import Security

STUDY = [sys.executable, "-P", "-m", "study"]
NODES = {"node1": "10.77.0.11", "node2": "10.77.0.12", "node3": "10.77.0.13"}
HOSTS = {"login": "10.77.0.1", "stranger": "10.77.0.99", **NODES}
CONFIG = """
ClusterName=three
SlurmctldHost=login({login})
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node[1-3] CPUs=1 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
CODE = """
import os, socket, time
from pathlib import Path
from study import Study

def simulate(rng, centre=0.0):
    return {"y": rng.normal(centre, size=8)}, {"centre": centre}

def resample(y, rng):
    if "SLURM_JOB_ID" in os.environ:
        Path("seen", socket.gethostname()).touch()
        time.sleep(0.2 if Path("linger").exists() else 0)  # so that the campaign outlasts what is done to it
    return {"centre": rng.choice(y, y.size).mean()}

STUDY = Study(simulate, {"resample": resample})
"""
DESIGN = "study: plain.py\nfactors: {centre: [0, 1]}\nreplicates: 5000\nfigures: []\n"


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def on(host, *words):
    return ["nsenter", f"--net=/run/netns/{host}", f"--uts=/run/uts-{host}", *words]


def ip(line):
    run("ip", *line.split())


def wait_for(what, condition, seconds=400):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < seconds, f"timed out waiting for {what}"
        time.sleep(0.5)
    print(f"  {what}: {time.monotonic() - began:.0f} s", flush=True)


def build_network():
    run("mount", "-t", "tmpfs", "none", "/run")
    names = "".join(f"{address} {node}\n" for node, address in NODES.items())
    for name, text in {"hosts": f"127.0.0.1 localhost\n127.0.1.1 login\n{names}", "resolv.conf": ""}.items():
        Path(name).write_text(text)
        if Path("/etc", name).exists():
            run("mount", "--bind", name, f"/etc/{name}")
    ip("link add switch up type bridge")
    for host, address in HOSTS.items():
        ip(f"netns add {host}")
        ip(f"link add {host} up master switch type veth peer name to-{host} netns {host}")  # no two named alike
        ip(f"-n {host} address add {address}/24 dev to-{host}")
        ip(f"-n {host} link set to-{host} up")
        ip(f"-n {host} link set lo up")
        Path(f"/run/uts-{host}").touch()
        run("unshare", f"--uts=/run/uts-{host}", "hostname", host)
    ip("link add dead-end up type veth peer name campus netns login")
    ip("-n login address add 10.88.0.2/24 dev campus")
    ip("-n login link set campus up")
    ip("-n login route add default via 10.88.0.1")


def start_slurm(folder):
    Path("slurm.conf").write_text(CONFIG.format(folder=folder, login=HOSTS["login"]))
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "XDG_CACHE_HOME": f"{folder}/cache"}
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    run(*on("login", "munged", *(f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items())))
    run(*on("login", "slurmctld"))
    for node in NODES:
        run(*on(node, "slurmd"))
    wait_for("three idle nodes", lambda: run(*on("login", "sinfo", "-h", "-o", "%D %t")).strip() == "3 idle")


def open_ports():
    """All that listen beyond loopback, but for Slurm's own daemons, which munge guards."""
    for host, address in HOSTS.items():
        for line in run(
            *on(host, "ss", "--listening", "--tcp", "--udp", "--numeric", "--processes", "-H")
        ).splitlines():
            bound, _, port = line.split()[4].rpartition(":")
            if not bound.startswith("127.") and not re.search(r'"slurm(d|ctld)"', line):
                assert (line.split()[0], bound) == ("tcp", address), line
                yield address, int(port)


def greeting(address, context):
    """What a port says to the stranger. Dask speaks first, as soon as it accepts a peer."""
    with Path("/run/netns/stranger").open() as network:
        os.setns(network, os.CLONE_NEWNET)  # for this thread alone
    with socket.create_connection(address, timeout=60) as plain:
        try:
            connection = context.wrap_socket(plain) if context else plain
            if not context:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            reply = connection.recv(100)
            return b"" if reply.startswith(b"\x15\x03") else reply  # a TLS alert is a refusal
        except ssl.SSLError, ConnectionError:
            return b""


def try_every_port():
    anonymous, other, own = (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for _ in range(3))
    for context in (anonymous, other, own):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    made_up = Security.temporary()
    Path("other.pem").write_text(made_up.tls_client_key + made_up.tls_client_cert)
    other.load_cert_chain("other.pem")
    (keys,) = Path("cache/ethostudy/keys").iterdir()
    own.load_cert_chain(keys / "certificate.pem", keys / "key.pem")
    ports = list(open_ports())
    assert {address for address, _ in ports} == {HOSTS["login"], *NODES.values()}
    with ThreadPoolExecutor(1) as thread:
        for port in ports:
            answered = [bool(thread.submit(greeting, port, c).result()) for c in (None, anonymous, other, own)]
            assert answered == [False, False, False, True], (port, answered)
    print(f"  {len(ports)} open ports, which answer only to the run's own key", flush=True)


def wait_for_work_on(*nodes):
    for mark in Path("seen").iterdir():
        mark.unlink()
    wait_for(f"fits on {', '.join(nodes)}", lambda: all(Path("seen", node).exists() for node in nodes))


def drop_links():
    for node, seconds in (("node1", 10), ("node2", 120)):
        ip(f"link set {node} down")
        time.sleep(seconds)
        wait_for_work_on("node3")
        ip(f"link set {node} up")
        print(f"  {node} is back after {seconds} s", flush=True)
        wait_for_work_on(*NODES)


def export(name):
    run(*STUDY, "export", f"{name}.zarr", "--out", f"{name}.csv")
    return f"{name}.csv"


def campaign(meanwhile, expected):
    name = meanwhile.__name__
    print(name, flush=True)
    Path("linger").touch()
    driver = subprocess.Popen(on("login", *STUDY, "run", "plain.yaml", "cluster=slurm", f"out={name}.zarr"))
    wait_for_work_on(*NODES)
    meanwhile()
    Path("linger").unlink()
    assert driver.wait(600) == 0
    assert filecmp.cmp(export(name), expected, shallow=False)
    wait_for("an empty queue", lambda: not run(*on("login", "squeue", "-h")))
    print("  export identical to the local run's", flush=True)


def main():
    folder = Path(tempfile.mkdtemp(prefix="study-nodes-", dir="/tmp"))
    folder.chmod(0o755)  # munged insists
    print(f"Logs are in {folder}", flush=True)
    os.chdir(folder)
    os.environ["PATH"] += ":/usr/sbin"
    build_network()
    start_slurm(folder)
    Path("seen").mkdir()
    Path("plain.py").write_text(CODE)
    Path("plain.yaml").write_text(DESIGN)
    run(*on("login", *STUDY, "run", "plain.yaml", "out=local.zarr"))
    expected = export("local")
    campaign(try_every_port, expected)
    campaign(drop_links, expected)


if __name__ == "__main__":
    if os.getppid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]:
        main()
    else:
        # The shell is the namespace's first process: it reaps orphans, and all the rest end with it.
        private = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*private, "bash", "-c", '"$@"; exit', "bash", sys.executable, __file__])
