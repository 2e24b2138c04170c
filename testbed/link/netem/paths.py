"""The devices and filters that lead each packet through the stages of its link.

A stage is a veth pair for each node below the server. One end shapes the uplink and the other the
downlink, and a filter at each end passes what arrives there on to the next stage.
"""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

from pyroute2 import IPRoute
from pyroute2.protocols import ETH_P_IP

from testbed.core.nodes import BROADCAST_GROUP, DIRECTIONS, Direction, address_of
from testbed.core.topology import Topology
from testbed.link.netem.stages import STAGES
from testbed.link.wiring import bring_up

_INGRESS = 0xFFFF0000
_DESTINATION_OFFSET = 16


@dataclass(frozen=True)
class Offered:
    packets: int = 0
    size: int = 0


class Paths:
    def __init__(
        self, netlink: IPRoute, topology: Topology, ports: Mapping[int, int], mtu: int
    ) -> None:
        self._netlink = netlink
        self._ports = ports
        self.devices: list[dict[str, int]] = []
        """For each directed link, the device of each stage."""
        for port in ports.values():
            netlink.tc("add", "ingress", port, _INGRESS)
        for node, parent in enumerate(topology.parents):
            pairs = {stage: self._add_pair(f"{stage}-{node}", mtu) for stage in STAGES}
            up, down = ({stage: pairs[stage][way] for stage in STAGES} for way in DIRECTIONS)
            self._chain(up, down, ports[parent])
            self._chain(down, up, ports[node])
            # Packets enter as copies, so that no queue pushes back on the sender's socket.
            self._add_filter(ports[node], address_of(parent), _to(up["queue"], "mirror"))
            self._add_filter(ports[parent], address_of(node), _to(down["queue"], "mirror"))
            go_on = {"kind": "gact", "action": "unspec"}
            self._add_filter(ports[parent], BROADCAST_GROUP, _to(down["queue"], "mirror"), go_on)
            self.devices += [up, down]

    def offered(self) -> tuple[list[Offered], list[Offered]]:
        """For each link, what was sent to it alone, and what was broadcast."""
        found: dict[tuple[int, bool], Offered] = {}
        for port in self._ports.values():
            for message in self._netlink.get_filters(index=port, parent=_INGRESS):
                if actions := message.get(("TCA_OPTIONS", "TCA_U32_ACT")):
                    copy = actions.get("TCA_ACT_PRIO_1")
                    device = copy.get(("TCA_ACT_OPTIONS", "TCA_MIRRED_PARMS"))["ifindex"]
                    counts = copy.get(("TCA_ACT_STATS", "TCA_STATS_BASIC"))
                    broadcast = len(actions["attrs"]) > 1
                    found[device, broadcast] = Offered(counts["packets"], counts["bytes"])
        alone, broadcasts = (
            [found.get((link["queue"], broadcast), Offered()) for link in self.devices]
            for broadcast in (False, True)
        )
        return alone, broadcasts

    def _add_pair(self, name: str, mtu: int) -> dict[Direction, int]:
        up, down = f"{name}-up", f"{name}-down"
        both = {"mtu": mtu, "num_tx_queues": 1, "num_rx_queues": 1}
        self._netlink.link("add", kind="veth", ifname=up, peer={"ifname": down, **both}, **both)
        ends = dict(zip(DIRECTIONS, map(socket.if_nametoindex, (up, down)), strict=True))
        for end in ends.values():
            bring_up(self._netlink, end)
            self._netlink.tc("add", "ingress", end, _INGRESS)
        return ends

    def _chain(self, senders: dict[str, int], far_ends: dict[str, int], last: int) -> None:
        following = [*list(senders.values())[1:], last]
        for far_end, device in zip(far_ends.values(), following, strict=True):
            self._add_filter(far_end, None, _to(device, "redirect"))

    def _add_filter(self, device: int, destination: str | None, *actions: dict[str, Any]) -> None:
        key = "0x0/0x0+0"
        if destination:
            key = f"{int(IPv4Address(destination)):#x}/0xffffffff+{_DESTINATION_OFFSET}"
        self._netlink.tc(
            "add-filter",
            "u32",
            device,
            parent=_INGRESS,
            prio=1,
            protocol=ETH_P_IP,
            target=0,
            keys=[key],
            action=list(actions),
        )


def _to(device: int, how: str) -> dict[str, Any]:
    return {"kind": "mirred", "direction": "egress", "action": how, "ifindex": device}
