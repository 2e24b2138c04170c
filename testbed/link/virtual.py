"""The air in virtual time: the emulator's own models, without sockets or a clock."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from testbed.core.compiler import compile_for
from testbed.core.events.link import LinkCounters, LinkMeasured, RadioOrder
from testbed.core.nodes import EVERYONE, IP_UDP_BYTES
from testbed.link.model.build import broadcast_numbers, build_state
from testbed.link.model.counters import read_counters
from testbed.link.model.event_queue import first_time, pop, release
from testbed.link.model.forwarding import next_time, offer, offer_one, run_cells, take_one
from testbed.link.model.orders import Orders
from testbed.link.model.state import DELIVERIES, INTACT, NO_SLOT, State, Table
from testbed.link.model_report import measure_model
from testbed.link.network import NetworkSpec

_TRAIN = 1024
Train = tuple[int, int, list[bytes], float]
"""A source, a destination, the datagrams that came, and when the last did."""


def _offer_train(state: State, now: float, number: int, count: int, cells: Table) -> float:
    """Replaces each datagram's size in `cells` with its slot. Returns the next deadline."""
    for place in range(count):
        cells[place] = offer(state, now, number, cells[place] + IP_UDP_BYTES)
    return next_time(state)


def _take_train(
    state: State, now: float, slots: Table, links: Table, times: Table, listens: Table
) -> tuple[int, float]:
    """How many packets it has listed, and the next deadline. A checksum stops corrupted ones."""
    run_cells(state, now)
    count = 0
    while count < len(slots) and first_time(state.events[DELIVERIES]) <= now:
        event = pop(state.events[DELIVERIES])
        release(state, event.slot)
        is_unicast = state.slots[event.slot].link == event.link
        if event.flipped_bit == INTACT and (is_unicast or listens[event.link]):
            slots[count], links[count], times[count] = event.slot, event.link, event.at
            count += 1
    return count, next_time(state)


class ReceivedPacket(NamedTuple):
    at: float
    source: int
    destination: int
    packet: Any
    corrupted: bool


class VirtualAir:
    """Packets and the time go in; packets and the next deadline come out. Round 1 starts at 0."""

    def __init__(self, network: NetworkSpec) -> None:
        self._network, self.topology, self.mtu = network, network.topology, network.mtu
        self.state = build_state(network, now=0.0)
        self._orders = Orders(network, self.state)
        self._orders.start_clock(0.0)
        self._broadcasts = broadcast_numbers(self.state, self.topology)
        self._number = cache(self._find_number)
        self._clients_of = cache(lambda node: np.array(self.topology.overlay.clients_of(node)))
        self._offer = compile_for(offer_one, self.state, 0.0, 0, 0)
        self._take = compile_for(take_one, self.state, 0.0, 0.0)
        slots, links, times = np.zeros(_TRAIN, int), np.zeros(_TRAIN, int), np.zeros(_TRAIN)
        self._listens = np.ones(self.topology.link_count, bool)
        self._columns = slots, links, times, self._listens
        self._slots, self._links, self._times = slots.data, links.data, times.data
        self._offer_train = compile_for(_offer_train, self.state, 0.0, 0, 0, slots)
        self._take_train = compile_for(_take_train, self.state, 0.0, *self._columns)
        self._packets: dict[int, Any] = {}
        self._now, self._deadline = 0.0, math.inf

    @classmethod
    def of(
        cls, link: Any, clients: int = 1, cell: Any = None, seed: int = 0, radio: Any = None
    ) -> Self:
        return cls(NetworkSpec.star(link, clients, cell, seed, radio))

    def start_clock(self, at: float) -> None:
        """Moves the start of round 1, before any packet or to the present. Infinity: not yet."""
        if self.state.radio and at != math.inf:
            self._run_cells(at)
        self._orders.start_clock(at)
        self._run_cells(self._now)

    def obey(self, now: float, order: RadioOrder) -> None:
        if self._network.radios or self._network.cells:
            self._run_cells(now)
            self._orders.obey(now, order)
            self._run_cells(now)

    def address_broadcasts(self, parent: int, clients: Iterable[int]) -> None:
        """Only these get the parent's broadcasts as trains. Every link still carries its copy."""
        listens = self._listens[self.topology.toward("downlink")]
        listens[self._clients_of(parent)] = False
        listens[list(clients)] = True

    def send_train(
        self, now: float, source: int, destination: int, datagrams: Sequence[bytes]
    ) -> None:
        """As `send` for each UDP datagram, in one call of the model."""
        if len(datagrams) > _TRAIN:
            for start in range(0, len(datagrams), _TRAIN):
                self.send_train(now, source, destination, datagrams[start : start + _TRAIN])
            return
        slots, packets, room = self._slots, self._packets, self.mtu - IP_UDP_BYTES
        for place, datagram in enumerate(datagrams):
            slots[place] = size = len(datagram)
            if size > room:
                raise self._too_large(size + IP_UDP_BYTES)
        number = self._number(source, destination)
        self._deadline = self._offer_train(
            self.state, now, number, len(datagrams), self._columns[0]
        )
        for place, datagram in enumerate(datagrams):
            packets[slots[place]] = datagram

    def receive_trains(self, now: float) -> Iterable[Train]:
        """The intact datagrams that are due, by link."""
        self._now, packets, links = now, self._packets, self.topology.links
        slots, numbers, times = self._slots, self._links, self._times
        trains: dict[int, Any] = {}
        while self._deadline <= now:
            count, self._deadline = self._take_train(self.state, now, *self._columns)
            for place in range(count):
                if train := trains.get(number := numbers[place]):
                    train[2].append(packets[slots[place]])
                    train[3] = times[place]
                else:
                    _, _, source, destination = links[number]
                    trains[number] = [source, destination, [packets[slots[place]]], times[place]]
        return trains.values()

    def send(self, now: float, source: int, destination: int, packet: Any, size: int) -> None:
        """Offers any object as an IP packet of `size` bytes to a peer, or to EVERYONE below."""
        if size > self.mtu:
            raise self._too_large(size)
        number = self._number(source, destination)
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

    def counters(self, now: float = 0.0) -> LinkCounters:
        """As of `now`, or of the last `receive` if that was later."""
        self._run_cells(now)
        return read_counters(self.state, self.topology)

    def measure(self, now: float = 0.0) -> LinkMeasured:
        now = max(now, self._now)
        *_, self._deadline = self._take(self.state, now, -math.inf)
        return measure_model(self._network, self.state, now)

    def _run_cells(self, now: float) -> None:
        *_, self._deadline = self._take(self.state, max(now, self._now), -math.inf)

    def _find_number(self, source: int, destination: int) -> int:
        if destination == EVERYONE:
            return self._broadcasts[source]
        return self.topology.link_number(source, destination)

    def _too_large(self, size: int) -> ValueError:
        return ValueError(f"A packet of {size} bytes exceeds the mtu of {self.mtu}.")
