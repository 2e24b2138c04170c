"""Datagram transports on the link's own models, in virtual time."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count, groupby
from typing import Any

from testbed.core.delivery import Buffer
from testbed.core.nodes import SERVER
from testbed.link.virtual import VirtualAir
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.body import Send
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import IP_UDP_BYTES, Arrival, Station

_TICK = 0.001  # The modem's timers are no finer.

Tamper = Callable[[bytes, list[bytes]], Iterable[bytes]]
"""Takes a datagram and all that came its way so far. Returns what the node gets in its place."""


class VirtualNetwork:
    """A server and its clients. `transport`, `link` and `cell` are written as in a scenario."""

    def __init__(
        self,
        transport: Any,
        link: Any = None,
        clients: int = 1,
        cell: Any = None,
        seed: int = 0,
        tamper: Tamper | None = None,
    ) -> None:
        self._choice = TRANSPORTS.choose(transport)
        self.air = VirtualAir.of(link or {}, clients, cell, seed)
        self._mtu = link.get("mtu", 1500) if isinstance(link, Mapping) else 1500
        self._clients = len(link) if isinstance(link, list) else clients
        self._tamper = tamper
        self._history: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        self._random = random.Random(seed)
        self.now = 0.0
        self.nodes: dict[int, DatagramTransport] = {}
        self.arrivals: dict[tuple[int, int, int], tuple[float, Arrival]] = {}
        """By sender, recipient and message: when it came, and what."""
        self.confirmed: set[tuple[int, int, int]] = set()
        self._unconfirmed: set[tuple[int, int, int]] = set()
        self._unread: dict[int, list[tuple[bytes, int]]] = {}
        self._wakes: dict[int, float] = {}
        self._agenda: list[tuple[float, int, int]] = []
        self._order = count()
        for node in range(SERVER, self._clients):
            self.restart(node)

    def restart(self, node: int) -> None:
        """The node's modem starts afresh, with no memory."""
        transport = self._choice.plugin(
            self._choice.options, Station(node, self._clients, self._mtu)
        )
        assert isinstance(transport, DatagramTransport), "Only these run in virtual time."
        self.nodes[node] = transport
        self._unconfirmed = {key for key in self._unconfirmed if key[0] != node}
        self._serve(node)

    def send(self, node: int, message: int, shared: Buffer, own: Mapping[int, Buffer]) -> None:
        self._unconfirmed.update((node, peer, message) for peer in own)
        self.nodes[node].send(Send(message, shared, own), self.now)
        self._serve(node)

    def cancel(self, node: int, message: int) -> None:
        self._unconfirmed = {key for key in self._unconfirmed if key[::2] != (node, message)}
        self.nodes[node].cancel(message, self.now)
        self._serve(node)

    def settle(self, limit: float) -> bool:
        """Runs until every send is confirmed, which it returns, or for `limit` seconds."""
        self.run(limit, until=lambda: not self._unconfirmed)
        return not self._unconfirmed

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        end = self.now + seconds
        while not until():
            at = min(self.air.next_deadline(), self._agenda[0][0] if self._agenda else NEVER)
            if at > end:
                self.now = end
                return
            self.now = max(self.now, at)
            for node in (self._deliver() | self._woken()) - self._unread.keys():
                self._serve(node)

    def stall(self, node: int, seconds: float) -> None:
        """Runs while one node gets no CPU. It then reads all that has come."""
        self._unread[node] = []
        self.run(seconds)
        for peer, alike in groupby(self._unread.pop(node), lambda unread: unread[1]):
            datagrams = [datagram for datagram, _ in alike]
            self.nodes[node].receive_all(datagrams, peer, self.now, self.now)
        self._serve(node)

    def is_idle(self) -> bool:
        return all(node.wake_at() == NEVER for node in self.nodes.values())

    def _deliver(self) -> set[int]:
        reached = set()
        for arrival in self.air.receive(self.now):
            if not arrival.corrupted:  # The kernel's checksum stops those.
                reached.add(arrival.destination)
                datagrams: Iterable[bytes] = [arrival.packet]
                if self._tamper:
                    history = self._history[arrival.source, arrival.destination]
                    history.append(arrival.packet)
                    datagrams = self._tamper(arrival.packet, history)
                for datagram in datagrams:
                    if arrival.destination in self._unread:
                        self._unread[arrival.destination].append((datagram, arrival.source))
                    else:
                        self.nodes[arrival.destination].receive(datagram, arrival.source, self.now)
        return reached

    def _woken(self) -> set[int]:
        woken = set()
        while self._agenda and self._agenda[0][0] <= self.now:
            at, _, node = heapq.heappop(self._agenda)
            if self._wakes.get(node) == at:
                del self._wakes[node]
                woken.add(node)
        return woken

    def _serve(self, node: int) -> None:
        transport = self.nodes[node]
        for destination, datagrams in transport.transmit(self.now):
            for datagram in datagrams:
                self.air.send(self.now, node, destination, datagram, len(datagram) + IP_UDP_BYTES)
        station = transport.station
        while station.arrivals:
            arrival = station.arrivals.popleft()
            self.arrivals[arrival.sender, node, arrival.message] = self.now, arrival
        while station.confirmations:
            key = (node, *station.confirmations.popleft())
            self.confirmed.add(key)
            self._unconfirmed.discard(key)
        wake = transport.wake_at()
        if wake != NEVER:
            ticks = max(math.ceil((wake - self.now) / _TICK), 0)
            at = self.now + (ticks + 0.1 * self._random.random()) * _TICK
            if at < self._wakes.get(node, NEVER):
                self._wakes[node] = at
                heapq.heappush(self._agenda, (at, next(self._order), node))
