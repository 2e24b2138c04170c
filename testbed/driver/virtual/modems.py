"""Modems on the link's own models, in virtual time. A node costs nothing until it is used."""

import heapq
from collections import Counter
from collections.abc import Callable

from testbed.core.delivery import Estimate, Send
from testbed.core.events import Event
from testbed.core.events.link import LinkCounters
from testbed.core.events.transport import ModemAccount
from testbed.driver.virtual.network import SimulatedNetwork
from testbed.link.virtual import VirtualAir
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.modem import Modem
from testbed.transport.station import Station

_BATCH_WAIT = 0.004  # What a real modem has among 20 clients.
_READ_PAUSE = 0.001  # Between steps, for a transport that lets datagrams gather.
_SHORTEST_TURN = 2e-5  # So that time passes even for a transport that is always due.
_MOST_TRANSMITS = 1000  # In one turn, for the same reason.


class ModemNetwork(SimulatedNetwork):
    def __init__(self, air: VirtualAir, new_transport: Callable[[Station], DatagramTransport]):
        super().__init__()
        self.air = air
        self.modems: dict[int, Modem] = {}
        self.nodes: dict[int, DatagramTransport] = {}
        """The transport of each node that has started."""
        self._new_transport = new_transport
        self._starts: Counter[int] = Counter()
        self._wakes: dict[int, float] = {}
        self._timers: list[tuple[float, int]] = []
        self._pause = self._paused_until = 0.0

    def start(self, node: int) -> Modem:
        """The node's modem starts afresh, with no memory."""
        transport = self._new_transport(Station(node, self.air.topology, self.air.mtu))
        transport.max_batch_wait = _BATCH_WAIT
        self.nodes[node], self.modems[node] = transport, Modem(transport, self._starts[node])
        self._starts[node] += 1
        return self.modems[node]

    def send(self, node: int, send: Send) -> None:
        (self.modems.get(node) or self.start(node)).send(send, self.now)
        self.serve(node)

    def cancel(self, node: int, message: int) -> None:
        if node in self.modems:
            self.modems[node].cancel(message, self.now)
            self.serve(node)

    def estimate(self, node: int, peer: int) -> Estimate:
        return self.nodes[node].estimate(peer) if node in self.nodes else Estimate()

    def start_clock(self) -> None:
        self.air.start_clock(self.now)

    def counters(self) -> LinkCounters:
        return self.air.counters(self.now)

    def finish(self) -> list[Event]:
        accounts = []
        for node, modem in sorted(self.modems.items()):
            for message in list(modem.open_sends):
                modem.cancel(message, self.now)
            self.events += modem.events
            accounts.append(ModemAccount(node, 0.0, 0.0, 0.0, 0, modem.details()))
        return [*self.events, *accounts, self.air.measure()]

    def next_event(self) -> float:
        timer = self._timers[0][0] if self._timers else NEVER
        return max(min(self.air.next_deadline(), timer), self._paused_until)

    def step(self, now: float) -> None:
        self.now = now = max(self.now, now)
        due, nodes = set(), self.nodes
        for source, node, datagrams, came in self.air.receive_trains(now):
            if node not in nodes:
                self.start(node)
            nodes[node].receive_all(datagrams, source, now, came)
            due.add(node)
        for node in due | self._woken():
            self.serve(node)
        self._paused_until = now + self._pause

    def serve(self, node: int) -> None:
        """One turn of a modem."""
        modem, transport, now = self.modems[node], self.nodes[node], self.now
        modem.expire(now)
        for _ in range(_MOST_TRANSMITS):  # A turn takes no time, so it sends all that is due.
            has_sent = self._transmit(node)
            modem.poll(now)
            if (wake := modem.wake_at()) > now or not has_sent:
                break
        self._collect(node)
        if transport.read_pause:
            self._pause = _READ_PAUSE
        self._set_timer(node, max(wake, now + _SHORTEST_TURN))

    def _transmit(self, node: int) -> bool:
        has_sent = False
        for destination, datagrams in self.nodes[node].transmit(self.now):
            self.air.send_train(self.now, node, destination, datagrams)
            has_sent = True
        return has_sent

    def _collect(self, node: int) -> None:
        modem = self.modems[node]
        while modem.events:
            self.events.append(modem.events.popleft())
        while modem.deliveries:
            delivery, body = modem.deliveries.popleft()
            self.deliveries.append((node, delivery.with_body(body.view())))

    def _woken(self) -> set[int]:
        woken = set()
        while self._timers and self._timers[0][0] <= self.now:
            at, node = heapq.heappop(self._timers)
            if self._wakes.get(node) == at:
                del self._wakes[node]
                woken.add(node)
        return woken

    def _set_timer(self, node: int, at: float) -> None:
        if at < self._wakes.get(node, NEVER):
            self._wakes[node] = at
            heapq.heappush(self._timers, (at, node))
