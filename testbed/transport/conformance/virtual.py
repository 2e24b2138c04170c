"""The virtual driver's network for tests, with a real modem's coarse timers, stalls and damage."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from testbed.core.delivery import Buffer, Delivery, Send
from testbed.core.events.transport import SendEnded
from testbed.driver.real.tuning import BATCH_WAIT_A_CLIENT, TIMER_TICK
from testbed.driver.virtual.modems import ModemNetwork
from testbed.link.virtual import VirtualAir
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.registry import TRANSPORTS

Tamper = Callable[[bytes, list[bytes]], Iterable[bytes]]
"""Takes a datagram and all that came its way so far. Returns what the node gets in its place."""


class VirtualNetwork(ModemNetwork):
    """A server and its clients. `transport`, `link` and `cell` are written as in a scenario.

    Datagrams are read one by one, or if `batched` several at a time, as a real modem reads them.
    """

    def __init__(
        self,
        transport: Any,
        link: Any = None,
        clients: int = 1,
        cell: Any = None,
        seed: int = 0,
        tamper: Tamper | None = None,
        batched: bool = False,
    ) -> None:
        choice, air = TRANSPORTS.choose(transport), VirtualAir.of(link or {}, clients, cell, seed)
        assert issubclass(choice.plugin, DatagramTransport), "Only these run in virtual time."
        super().__init__(air, partial(choice.plugin, choice.options))
        self._tamper, self._batched, self._random = tamper, batched, random.Random(seed)
        self._history: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        self._unread: defaultdict[int, dict[int, tuple[list[bytes], float]]] = defaultdict(dict)
        self._read_at: dict[int, float] = {}
        self._stalled: dict[int, list[tuple[bytes, int]]] = {}
        self.arrivals: dict[tuple[int, int, int], tuple[float, Delivery]] = {}
        """By sender, recipient and message: when it came, and what."""
        self.confirmed: set[tuple[int, int, int]] = set()
        for node in air.topology.nodes:
            self.restart(node)

    def restart(self, node: int) -> None:
        self.start(node)
        self.nodes[node].max_batch_wait = BATCH_WAIT_A_CLIENT * self.air.topology.clients
        self.serve(node)

    def send(  # type: ignore[override]
        self,
        node: int,
        message: int,
        shared: Buffer,
        own: Mapping[int, Buffer],
        ttl: float | None = None,
    ) -> None:
        super().send(node, Send(message, [shared], {peer: [own[peer]] for peer in own}, ttl))

    def settle(self, limit: float) -> bool:
        """Runs until every send has ended, which it returns, or for `limit` seconds."""
        self.run(limit, until=self._is_settled)
        return self._is_settled()

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        end = self.now + seconds
        while not until():
            if (at := self.next_event()) > end:
                self.now = end
                return
            self.step(at)

    def stall(self, node: int, seconds: float) -> None:
        """Runs while one node gets no CPU. It then reads all that has come."""
        self._stalled[node] = []
        self.run(seconds)
        for peer, alike in groupby(self._stalled.pop(node), lambda unread: unread[1]):
            datagrams = [datagram for datagram, _ in alike]
            self.nodes[node].receive_all(datagrams, peer, self.now, self.now)
        self.serve(node)

    def is_idle(self) -> bool:
        return all(modem.wake_at() == NEVER for modem in self.modems.values())

    def step(self, now: float) -> None:
        """Each packet comes at its own time, since each node has its own read pause."""
        self.now, reached = max(self.now, now), set()
        for _, source, node, datagram, corrupted in self.air.receive(self.now):
            # The kernel's checksum would stop a corrupted one.
            if not corrupted and self._arrive(node, source, datagram):
                reached.add(node)
        for node in reached | self._woken():
            self.serve(node)

    def serve(self, node: int) -> None:
        if node not in self._stalled:
            self._turn(node)
        while self.deliveries:
            recipient, delivery = self.deliveries.popleft()
            self.arrivals[delivery.sender, recipient, delivery.message] = self.now, delivery
        while self.events:
            event = self.events.popleft()
            if isinstance(event, SendEnded) and event.outcome == "delivered":
                peer = self.air.topology.parents[node] if event.client == node else event.client
                self.confirmed.add((node, peer, event.message))

    def _is_settled(self) -> bool:
        return not any(modem.open_sends for modem in self.modems.values())

    def _arrive(self, node: int, source: int, datagram: bytes) -> bool:
        datagrams: Iterable[bytes] = [datagram]
        if self._tamper:
            self._history[source, node].append(datagram)
            datagrams = self._tamper(datagram, self._history[source, node])
        reads = True
        for one in datagrams:
            if node in self._stalled:
                self._stalled[node].append((one, source))
            elif self._batched:
                reads = self._gather(node, source, one)
            else:
                self.nodes[node].receive(one, source, self.now)
        return reads

    def _gather(self, node: int, source: int, datagram: bytes) -> bool:
        """Returns whether the node reads at once. If not, datagrams gather for its read pause."""
        unread = self._unread[node]
        datagrams = unread[source][0] if source in unread else []
        datagrams.append(datagram)
        unread[source] = datagrams, self.now
        read_at = self._read_at.get(node, 0.0)
        if read_at > self.now:
            self._set_timer(node, read_at)
        return read_at <= self.now

    def _turn(self, node: int) -> None:
        modem, transport, now = self.modems[node], self.nodes[node], self.now
        unread = self._unread.pop(node, {})
        for peer, (datagrams, came) in unread.items():
            transport.receive_all(datagrams, peer, now, came)
        modem.expire(now)
        self._transmit(node)
        modem.poll(now)
        self._collect(node)
        self._read_at[node] = now + transport.read_pause if unread else now
        if (wake := modem.wake_at()) != NEVER:
            ticks = max(math.ceil((wake - now) / TIMER_TICK), 0)
            self._set_timer(node, now + (ticks + 0.1 * self._random.random()) * TIMER_TICK)
