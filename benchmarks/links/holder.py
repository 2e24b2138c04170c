"""A rig's process: it holds the nodes' namespaces, and is the air between them."""

import os
import socket
import sys
from collections.abc import Sequence

from pyroute2 import IPRoute

from benchmarks.links.rig import BARE_VETH, Wired
from testbed.core.channel import Channel
from testbed.core.events import Event
from testbed.core.events.link import AirOrder, AirReady
from testbed.core.nodes import INTERFACE, SERVER
from testbed.core.topology import Topology
from testbed.link import air, wiring


class ChannelToRig(Channel):
    """Does the modems' part of the wiring once the air has done its own."""

    topology: Topology
    namespaces: list[int]

    def send(self, event: Event, fds: Sequence[int] = ()) -> None:
        if isinstance(event, AirReady):
            for node, namespace in zip(self.topology.nodes, self.namespaces, strict=True):
                with wiring.visiting(namespace):
                    wiring.configure_node(node, self.topology)
            event = Wired(self.namespaces)
        super().send(event, fds)


def _connect_directly(namespaces: list[int]) -> None:
    near, far = (
        {"ifname": INTERFACE, "net_ns_fd": namespace, "address": wiring.hardware_address_of(node)}
        | {"gso_max_segs": 1}
        for node, namespace in enumerate(namespaces, start=SERVER)
    )
    with IPRoute() as netlink:
        netlink.link("add", kind="veth", peer=far, **near)


def main() -> None:
    control = ChannelToRig(socket.socket(fileno=int(sys.argv[1])))
    order = control.expect(AirOrder)
    control.topology = order.topology
    with wiring.own_nodes(order.topology) as control.namespaces:
        if order.emulator == BARE_VETH:
            _connect_directly(control.namespaces)
            control.send(AirReady(BARE_VETH))
            control.receive()
        else:
            air.main(order, [os.dup(namespace) for namespace in control.namespaces], control)


if __name__ == "__main__":
    main()
