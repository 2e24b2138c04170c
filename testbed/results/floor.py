"""The fewest packets and the least time in which a round's messages can cross the links.

It is the mean that a perfect sender would need, with one stream for each client, no header but
IP's and UDP's, and no feedback. A lucky round, or a broadcast, can come in below it.
"""

import math
from collections import defaultdict
from pathlib import Path

from testbed.core.events.learning import MessageSent
from testbed.core.nodes import DIRECTIONS, IP_UDP_BYTES, SERVER, Direction
from testbed.results.files import Row
from testbed.results.spill_store import SpillStore
from testbed.results.transfers import microseconds
from testbed.scenario import Scenario

UNKNOWN: Row = dict.fromkeys(("floor_seconds", "floor_gnb_packets", "floor_ue_packets"))


class Floors:
    """The packets are those of the clients' links. The time covers every hop."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._network, self._topology = scenario.network, scenario.topology
        self._kinds = {edge.node: edge.settings.aggregate for edge in scenario.edges}
        self.store: SpillStore[list[MessageSent]] = SpillStore(folder, list)

    def add(self, sent: MessageSent) -> None:
        self.store.edit(sent.round).append(sent)

    def of(self, number: int) -> Row:
        """Unknown if a link changes with time or passes nothing."""
        topology, links = self._topology, self._network.links
        packets = dict.fromkeys(DIRECTIONS, 0.0)
        shared_bits: dict[tuple[int, Direction], float] = defaultdict(float)
        backhaul_seconds: dict[tuple[int, Direction], float] = defaultdict(float)
        node_seconds: dict[int, float] = defaultdict(float)
        for sent in self.store.read(number):
            node, way, parent = sent.client, sent.direction, topology.parents[sent.client]
            relay = self._kinds.get(parent, True)
            hops = [node] if relay is True else [node, parent]
            paths = [getattr(links[hop], way) for hop in hops]
            if any(path.schedule or path.trace or path.loss == 1 for path in paths):
                return UNKNOWN
            needed = math.ceil(sent.payload_bytes / (links[node].mtu - IP_UDP_BYTES))
            bits = 8 * (sent.payload_bytes + needed * IP_UDP_BYTES)
            tries = [1 / (1 - path.loss) for path in paths]
            if relay is False:  # The first hop also carries what the second will lose.
                tries[way == "downlink"] = math.prod(tries)
            seconds = [bits * each / path.rate for each, path in zip(tries, paths, strict=True)]
            node_seconds[node] += max(seconds) if relay is False else sum(seconds)
            node_seconds[node] += sum(path.delay for path in paths)
            if topology.is_client(node):
                packets[way] += needed * tries[0]
                shared_bits[parent, way] += bits * tries[0]
            if relay is False or not topology.is_client(node):
                backhaul_seconds[hops[-1], way] += seconds[-1]

        # What each parent's clients need, each alone and all in their cell.
        branches: dict[int, float] = defaultdict(float)
        for node, own in node_seconds.items():
            if topology.is_client(node):
                branches[topology.parents[node]] = max(branches[topology.parents[node]], own)
        for (parent, way), load in shared_bits.items():
            if capacity := self._network.cell(parent, way):
                branches[parent] = max(branches[parent], load / capacity.rate)
        for parent in branches.keys() - {SERVER}:
            if self._kinds[parent] is True:  # Its clients work between its download and its upload.
                branches[parent] += node_seconds[parent]
        longest = max([0.0, *branches.values(), *backhaul_seconds.values()])
        return {
            # A radio's rate changes with time.
            "floor_seconds": None if self._network.radios else microseconds(longest),
            "floor_gnb_packets": round(packets["downlink"], 1),
            "floor_ue_packets": round(packets["uplink"], 1),
        }
