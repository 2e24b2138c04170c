"""The air in virtual time: the emulator's own models, without sockets or a clock."""

import math
from functools import cache
from typing import Any, NamedTuple, Self

from testbed.core.compiler import compile_for
from testbed.core.events.link import LinkCounters
from testbed.core.nodes import EVERYONE
from testbed.link.model.build import broadcast_numbers, build_state, start_clock
from testbed.link.model.counters import read_counters
from testbed.link.model.forwarding import offer_one, take_one
from testbed.link.model.state import INTACT, NO_SLOT
from testbed.link.network import NetworkSpec


class ReceivedPacket(NamedTuple):
    at: float
    source: int
    destination: int
    packet: Any
    corrupted: bool


class VirtualAir:
    """Packets and the time go in; packets and the next deadline come out. Round 1 starts at 0."""

    def __init__(self, network: NetworkSpec) -> None:
        self.topology, self.mtu = network.topology, network.mtu
        self.state = build_state(network, now=0.0)
        start_clock(self.state, 0.0)
        self._broadcasts = broadcast_numbers(self.state, self.topology)
        self._link_number = cache(self.topology.link_number)
        self._offer = compile_for(offer_one, self.state, 0.0, 0, 0)
        self._take = compile_for(take_one, self.state, 0.0, 0.0)
        self._packets: dict[int, Any] = {}
        self._now, self._deadline = 0.0, math.inf

    @classmethod
    def of(cls, link: Any, clients: int = 1, cell: Any = None, seed: int = 0) -> Self:
        return cls(NetworkSpec.star(link, clients, cell, seed))

    def send(self, now: float, source: int, destination: int, packet: Any, size: int) -> None:
        """Offers any object as an IP packet of `size` bytes to a peer, or to EVERYONE below."""
        if size > self.mtu:
            raise ValueError(f"A packet of {size} bytes exceeds the mtu of {self.mtu}.")
        if destination == EVERYONE:
            number = self._broadcasts[source]
        else:
            number = self._link_number(source, destination)
        slot, self._deadline = self._offer(self.state, now, number, size)
        if slot != NO_SLOT:
            self._packets[slot] = packet

    def next_deadline(self) -> float:
        """No packet arrives before this time, which is infinite when the air is empty."""
        return self._deadline

    def receive(self, now: float) -> list[ReceivedPacket]:
        self._now, received = now, []
        while self._deadline <= now:
            slot, number, at, flipped_bit, self._deadline = self._take(self.state, now, now)
            if slot != NO_SLOT:
                link = self.topology.links[number]
                packet, corrupted = self._packets[slot], flipped_bit != INTACT
                received.append(
                    ReceivedPacket(at, link.source, link.destination, packet, corrupted)
                )
        return received

    def counters(self) -> LinkCounters:
        """As of the last `receive` or `send`."""
        *_, self._deadline = self._take(self.state, self._now, -math.inf)
        return read_counters(self.state, self.topology)
