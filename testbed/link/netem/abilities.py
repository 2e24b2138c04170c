"""What netem can emulate. Whatever is not listed here is refused, so that no key is ignored."""

import socket
from collections.abc import Container, Iterator
from dataclasses import fields

from pyroute2 import IPRoute, NetlinkError

from testbed.core.settings import Settings
from testbed.core.topology import Topology
from testbed.link.netem import qdiscs
from testbed.link.netem.paths import Paths
from testbed.link.netem.stages import stages
from testbed.link.network import NetworkSpec
from testbed.link.settings import DEFAULT_MTU, Phase

_OF_A_NETWORK = {"topology", "links", "seed"}
_OF_A_LINK = {"uplink", "downlink", "mtu"}
_OF_A_PHASE = {"at", "schedule", "loss", "burst", "delay", "jitter", "rate", "queue"}
_SPOKEN = {"cells": "a cell", "radios": "a radio", "trace": "a trace", "pcap_folder": "--pcap"}
_SLOWEST_RATE, _FASTEST_RATE = 8e3, 10e9
_LONGEST_DELAY, _MOST_JITTER = 240, 2


def unsupported(network: NetworkSpec) -> str | None:
    """Why no kernel's netem can emulate the network. It touches nothing."""
    for key in _unsupported_keys(network):
        return f"netem cannot emulate {_SPOKEN.get(key, key)}."
    return None


def unsupported_reason(network: NetworkSpec) -> str | None:
    """Call it in the air's namespace, before it is wired."""
    if cause := unsupported(network):
        return cause
    if not kernel_has_netem():
        return (
            "this kernel lacks netem or a module that it needs here (sch_netem, sch_tbf, "
            "sch_ingress, cls_u32, act_mirred, act_gact). Some distributions pack them apart, as "
            "linux-modules-extra or kernel-modules-extra."
        )
    return None


def kernel_has_netem() -> bool:
    """Builds one link, which also makes the kernel load the modules, and takes it down again."""
    before = set(socket.if_nameindex())
    with IPRoute() as netlink:
        try:
            netlink.link("add", kind="veth", ifname="probe-server", peer="probe-client")
            topology = Topology.star(1)
            indexes = map(socket.if_nametoindex, ("probe-server", "probe-client"))
            ports = dict(zip(topology.nodes, indexes, strict=True))
            devices = Paths(netlink, topology, ports, DEFAULT_MTU).devices[0]
            for stage, qdisc in stages(Phase(), DEFAULT_MTU, seed=0).items():
                qdiscs.install(netlink, devices[stage], qdisc)
        except NetlinkError:
            return False
        finally:
            while left := set(socket.if_nameindex()) - before:
                netlink.link("del", index=left.pop()[0])
    return True


def _unsupported_keys(network: NetworkSpec) -> Iterator[str]:
    if network.topology.edges:
        yield "edge servers or relays"
    for field in fields(network):
        if field.name not in _OF_A_NETWORK and getattr(network, field.name):
            yield field.name
    for link in {id(link): link for link in network.links}.values():
        yield from _other_keys(link, _OF_A_LINK)
        for phase in link.phases():
            yield from _other_keys(phase, _OF_A_PHASE)
            yield from _out_of_range(phase)


def _other_keys(settings: Settings, known: Container[str]) -> Iterator[str]:
    for key, field in type(settings).model_fields.items():
        if key not in known and getattr(settings, key) != field.get_default(
            call_default_factory=True
        ):
            yield key


def _out_of_range(phase: Phase) -> Iterator[str]:
    if phase.burst.unit == "seconds":
        yield "a burst in time, only in packets"
    if not _SLOWEST_RATE <= phase.rate <= _FASTEST_RATE:
        yield "a rate below 8kbit or above 10Gbit"
    if phase.delay > _LONGEST_DELAY:
        yield f"a delay above {_LONGEST_DELAY}s"
    if phase.jitter > _MOST_JITTER:
        yield f"a jitter above {_MOST_JITTER}s"
