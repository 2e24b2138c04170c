"""The fewest packets and the least time in which a round's messages can cross the links.

It is the mean that a perfect sender would need, with one stream for each client, no header but
IP's and UDP's, and no feedback. A lucky round, or a broadcast, can come in below it.
"""

import math
from collections import defaultdict
from pathlib import Path

from testbed.core.events.learning import MessageSent
from testbed.core.nodes import DIRECTIONS, IP_UDP_BYTES
from testbed.results.files import Row
from testbed.results.spill_store import SpillStore
from testbed.results.transfers import microseconds
from testbed.scenario import Scenario

UNKNOWN: Row = dict.fromkeys(("floor_seconds", "floor_gnb_packets", "floor_ue_packets"))


class Floors:
    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._links = [device.link for device in scenario.devices()]
        self._cell = scenario.cell
        self.store: SpillStore[list[MessageSent]] = SpillStore(folder, list)

    def add(self, sent: MessageSent) -> None:
        self.store.edit(sent.round).append(sent)

    def of(self, number: int) -> Row:
        """Unknown if a link changes with time or passes nothing."""
        packets = dict.fromkeys(DIRECTIONS, 0.0)
        bits = dict.fromkeys(DIRECTIONS, 0.0)
        client_seconds: dict[int, float] = defaultdict(float)
        for sent in self.store.read(number):
            link = self._links[sent.client]
            path = getattr(link, sent.direction)
            if path.schedule or path.trace or path.loss == 1:
                return UNKNOWN
            needed = math.ceil(sent.payload_bytes / (link.mtu - IP_UDP_BYTES))
            offered_bits = 8 * (sent.payload_bytes + needed * IP_UDP_BYTES) / (1 - path.loss)
            packets[sent.direction] += needed / (1 - path.loss)
            bits[sent.direction] += offered_bits
            client_seconds[sent.client] += offered_bits / path.rate + path.delay
        shared = {way: self._cell.toward(way) for way in DIRECTIONS} if self._cell else {}
        cell_seconds = [bits[way] / capacity.rate for way, capacity in shared.items() if capacity]
        return {
            "floor_seconds": microseconds(max([0.0, *client_seconds.values(), *cell_seconds])),
            "floor_gnb_packets": round(packets["downlink"], 1),
            "floor_ue_packets": round(packets["uplink"], 1),
        }
