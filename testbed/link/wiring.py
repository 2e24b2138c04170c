"""A veth pair for each node: the air makes it, and the node sets up its own end.

Neither side enters the other's namespace or writes to /proc/sys, so the same calls work as root,
in a user namespace, and between containers that have only NET_ADMIN.
"""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from pyroute2 import IPRoute
from pyroute2.netlink.rtnl.ndmsg import NUD_PERMANENT

from testbed.core import linux
from testbed.core.nodes import BROADCAST_GROUP, INTERFACE, SUBNET, address_of
from testbed.core.topology import Topology

_NO_IPV6_ADDRESS = {"attrs": [("AF_INET6", {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]})]}


def hardware_address_of(node: int) -> str:
    return (b"\x02\x00" + IPv4Address(address_of(node)).packed).hex(":")


def connect(topology: Topology, namespaces: Sequence[int], mtu: int) -> dict[int, int]:
    """Wires each node's namespace to this one. Returns the index of our end for each node."""
    # With segmentation offload, one drop would lose up to 64 KB.
    both_ends = {"mtu": mtu, "gso_max_segs": 1, "num_tx_queues": 1, "num_rx_queues": 1}
    ports = {}
    with IPRoute() as netlink:
        for node, namespace in zip(topology.nodes, namespaces, strict=True):
            far_end = {"ifname": INTERFACE, "net_ns_fd": namespace, **both_ends}
            far_end["address"] = hardware_address_of(node)
            name = topology.name_of(node)
            netlink.link("add", kind="veth", ifname=name, peer=far_end, **both_ends)
            ports[node] = socket.if_nametoindex(name)
            bring_up(netlink, ports[node])
    return ports


def configure_node(node: int, topology: Topology) -> None:
    """Sets up the node's end, from inside its namespace. Calling it again changes nothing."""
    index = socket.if_nametoindex(INTERFACE)
    with IPRoute() as netlink:
        netlink.link("set", index=socket.if_nametoindex("lo"), state="up")
        netlink.addr("replace", index=index, address=address_of(node), prefixlen=SUBNET.prefixlen)
        bring_up(netlink, index)
        # With permanent neighbours there is no ARP, which would suffer the link's loss.
        for peer in topology.overlay.peers(node):
            neighbour = {"dst": address_of(peer), "lladdr": hardware_address_of(peer)}
            netlink.neigh("replace", ifindex=index, state=NUD_PERMANENT, **neighbour)
        netlink.route("replace", dst=f"{BROADCAST_GROUP}/32", oif=index, scope="link")


def bring_up(netlink: IPRoute, index: int) -> None:
    # There is no IPv6 to silence on a kernel without it, or with an mtu below 1280.
    if Path("/proc/sys/net/ipv6/conf", socket.if_indextoname(index)).exists():
        netlink.link("set", index=index, IFLA_AF_SPEC=_NO_IPV6_ADDRESS)
    netlink.link("set", index=index, state="up")


@contextmanager
def own_nodes(topology: Topology) -> Iterator[list[int]]:
    """New namespaces for the nodes, for trying a link without a runtime."""
    namespaces = []
    home = linux.open_own_network()
    for _ in topology.nodes:
        linux.enter_new_network()
        namespaces.append(linux.open_own_network())
    linux.enter_network(home)
    try:
        yield namespaces
    finally:
        for namespace in (home, *namespaces):
            os.close(namespace)


@contextmanager
def visiting(namespace: int) -> Iterator[None]:
    """Runs the calling thread in one of `own_nodes`."""
    home = linux.open_own_network()
    linux.enter_network(namespace)
    try:
        yield
    finally:
        linux.enter_network(home)
        os.close(home)


def socket_drops() -> int:
    """Datagrams that crossed the link into this namespace and found their socket's buffer full."""
    lines = Path("/proc/thread-self/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Udp:"))
    return int(values[names.index("RcvbufErrors")])
