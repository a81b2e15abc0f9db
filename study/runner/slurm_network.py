"""The address at which a Slurm cluster's nodes can reach this machine."""

import re
import socket
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address

from ..errors import InputError
from .slurm_commands import SlurmCommands

_NODES_SAMPLED = 8


def own_address(slurm: SlurmCommands, partition: str | None) -> str:
    """Ours on the route to most of the partition's nodes, or else on the route to the controller.

    Dask would take the route to a public host, which a cluster may lack, and which its nodes seldom share.
    """
    nodes = _nodes(slurm, partition)
    routes = [_route_to(node) for node in nodes[:: len(nodes) // _NODES_SAMPLED + 1]]
    if routes and all(routes) and not _off_loopback(routes):
        return routes[0]  # the whole cluster is this machine
    # Nodes in a cloud have no address until they are started.
    if found := _off_loopback(routes) or _off_loopback([_route_to(host) for host in _controllers(slurm)]):
        return Counter(found).most_common(1)[0][0]
    raise InputError(
        "Cannot tell which network this machine shares with Slurm's nodes. If sinfo works here, name the network "
        "with cluster.interface, such as ib0 or eth0."
    )


def _nodes(slurm: SlurmCommands, partition: str | None) -> list[str]:
    listed = slurm.ask("sinfo", "--noheader", "--all", "--Node", "--format=%P|%o") or ""
    rows = [line.split("|") for line in listed.splitlines() if line.count("|") == 1]
    wanted = partition.split(",") if partition else [name[:-1] for name, _ in rows if name.endswith("*")]
    nodes = [node for name, node in rows if name.removesuffix("*") in wanted] or [node for _, node in rows]
    return list(dict.fromkeys(nodes))


def _controllers(slurm: SlurmCommands) -> list[str]:
    config = slurm.ask("scontrol", "show", "config") or ""
    hosts = re.findall(r"^SlurmctldHost\[\d+\]\s*= ([^\s(]+)(?:\((\S+)\))?", config, re.MULTILINE)
    return [address or name for name, address in hosts]


def _route_to(host: str) -> str:
    """Our address on it, or nothing. Connecting a UDP socket only consults the table of routes, and sends nothing."""
    with suppress(OSError, UnicodeError):
        family, kind, *_, address = min(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM))  # IPv4 before IPv6
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    return ""


def _off_loopback(addresses: list[str]) -> list[str]:
    """A machine's own name often stands for a loopback address, which no other machine can use."""
    return [address for address in addresses if address and not ip_address(address).is_loopback]
