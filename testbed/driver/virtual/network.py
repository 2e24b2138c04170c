"""Modems on the link's own models, in virtual time. A node costs nothing until it is used."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import count

from testbed.core.delivery import Delivery, Send
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import IP_UDP_BYTES
from testbed.link.virtual import VirtualAir
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.modem import Modem
from testbed.transport.station import Station


class ModemNetwork:
    """Its user sends, steps to `next_event`, and empties `events` and `deliveries`."""

    def __init__(self, air: VirtualAir, new_transport: Callable[[Station], DatagramTransport]):
        self.air, self.now = air, 0.0
        self.modems: dict[int, Modem] = {}
        self.nodes: dict[int, DatagramTransport] = {}
        """The transport of each node that has started."""
        self.events: deque[Arrived | SendEnded] = deque()
        self.deliveries: deque[tuple[int, Delivery]] = deque()
        """Each with its recipient."""
        self._new_transport = new_transport
        self._starts: Counter[int] = Counter()
        self._unread: defaultdict[int, dict[int, tuple[list[bytes], float]]] = defaultdict(dict)
        self._read_at: dict[int, float] = {}
        self._wakes: dict[int, float] = {}
        self._timers: list[tuple[float, int, int]] = []
        self._order = count()

    def start(self, node: int) -> Modem:
        """The node's modem starts afresh, with no memory."""
        self.nodes[node] = self._new_transport(Station(node, self.air.topology, self.air.mtu))
        self.modems[node] = Modem(self.nodes[node], self._starts[node])
        self._starts[node] += 1
        return self.modems[node]

    def send(self, node: int, send: Send) -> None:
        """The pieces must not change while the send is open."""
        (self.modems.get(node) or self.start(node)).send(send, self.now)
        self.serve(node)

    def cancel(self, node: int, message: int) -> None:
        if node in self.modems:
            self.modems[node].cancel(message, self.now)
            self.serve(node)

    def next_event(self) -> float:
        return min(self.air.next_deadline(), self._timers[0][0] if self._timers else NEVER)

    def step(self, now: float) -> None:
        """Moves the clock on, to `next_event` at most, and does what is due."""
        self.now = now = max(self.now, now)
        reached, woken = set(), set()
        for _, source, node, datagram, corrupted in self.air.receive(now):
            # The kernel's checksum would stop a corrupted one.
            if not corrupted and self._arrive(node, source, datagram):
                reached.add(node)
        while self._timers and self._timers[0][0] <= now:
            at, _, node = heapq.heappop(self._timers)
            if self._wakes.get(node) == at:
                del self._wakes[node]
                woken.add(node)
        for node in reached | woken:
            self.serve(node)

    def serve(self, node: int) -> None:
        """One turn of a modem."""
        modem, now = self.modems.get(node) or self.start(node), self.now
        transport, unread = self.nodes[node], self._unread.pop(node, {})
        for peer, (datagrams, came) in unread.items():
            transport.receive_all(datagrams, peer, now, came)
        modem.expire(now)
        for destination, burst in transport.transmit(now):
            for datagram in burst:
                self.air.send(now, node, destination, datagram, len(datagram) + IP_UDP_BYTES)
        modem.poll(now)
        while modem.events:
            self.events.append(modem.events.popleft())
        while modem.deliveries:
            delivery, body = modem.deliveries.popleft()
            self.deliveries.append((node, delivery.with_body(body.view())))
        self._read_at[node] = now + transport.read_pause if unread else now
        if (wake := modem.wake_at()) != NEVER:
            self._set_timer(node, self._rings_at(wake))

    def _arrive(self, node: int, source: int, datagram: bytes) -> bool:
        """Returns whether the node reads at once. If not, datagrams gather for its read pause."""
        unread = self._unread[node]
        datagrams = unread[source][0] if source in unread else []
        datagrams.append(datagram)
        unread[source] = datagrams, self.now
        read_at = self._read_at.get(node, 0.0)
        if read_at > self.now:
            self._set_timer(node, read_at)
        return read_at <= self.now

    def _rings_at(self, wake: float) -> float:
        return wake

    def _set_timer(self, node: int, at: float) -> None:
        if at < self._wakes.get(node, NEVER):
            self._wakes[node] = at
            heapq.heappush(self._timers, (at, next(self._order), node))
