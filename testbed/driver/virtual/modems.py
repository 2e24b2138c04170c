"""Modems on the link's own models, in virtual time. A node costs nothing until it is used.

A modem's key is its node's number. The two at the ends of each backhaul have keys beyond those.
"""

import heapq
from collections import Counter
from collections.abc import Callable
from functools import cache

from testbed.core.delivery import Send
from testbed.core.events import Event
from testbed.core.events.link import LinkCounters, RadioOrder
from testbed.core.events.transport import ModemAccount
from testbed.core.nodes import SERVER
from testbed.driver.virtual.counted_code import CountedCode
from testbed.driver.virtual.network import SimulatedNetwork
from testbed.link.routed import RoutedAir
from testbed.link.virtual import VirtualAir
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.broadcast import Broadcast
from testbed.transport.modem import Modem, details_of
from testbed.transport.station import Station, backhauls_of, by_backhaul

_BATCH_WAIT = 0.004  # What a real modem has among 20 clients.
_READ_PAUSE = 0.001  # Between steps, for a transport that lets datagrams gather.
_SHORTEST_TURN = 2e-5  # So that time passes even for a transport that is always due.
_MOST_TRANSMITS = 1000  # In one turn, for the same reason.


class ModemNetwork(SimulatedNetwork):
    def __init__(
        self,
        air: VirtualAir,
        new_transport: Callable[[Station], DatagramTransport],
        code: CountedCode | None = None,
    ) -> None:
        super().__init__()
        self.air = air
        self.modems: dict[int, Modem] = {}
        self.nodes: dict[int, DatagramTransport] = {}
        """The transport of each modem that has started."""
        self._new_transport, self._code, self._topology = new_transport, code, air.topology
        self._key_toward, self._has_edges = cache(self._find_key), bool(air.topology.edges)
        self._starts: Counter[int] = Counter()
        self._crashed: set[int] = set()
        self._wakes: dict[int, float] = {}
        self._timers: list[tuple[float, int]] = []
        self._pause = self._paused_until = 0.0

    def start(self, node: int, backhaul: int | None = None) -> Modem:
        """The modem starts afresh, with no memory."""
        key = self._key(node, backhaul)
        transport = self._new_transport(Station(node, self._topology, self.air.mtu, backhaul))
        transport.max_batch_wait = _BATCH_WAIT
        if self._code:
            self._code.install(transport, key)
        self.nodes[key], self.modems[key] = transport, Modem(transport, self._starts[key])
        self._starts[key] += 1
        return self.modems[key]

    def crash(self, node: int) -> None:
        if node in self._topology.routers:
            assert isinstance(self.air, RoutedAir)
            self.air.set_router(node, False)
        self._crashed.add(node)
        for key in self._keys_of(node):
            del self.modems[key], self.nodes[key]
            self._wakes.pop(key, None)

    def restart(self, node: int) -> None:
        self.crash(node)
        self._crashed.remove(node)
        if node in self._topology.routers:
            assert isinstance(self.air, RoutedAir)
            self.air.set_router(node, True)

    def send(self, node: int, send: Send) -> None:
        if node in self._crashed:
            return
        for backhaul, part in by_backhaul(send, node, self._topology).items():
            key = self._key(node, backhaul)
            modem = self.modems.get(key) or self.start(node, backhaul)
            modem.send(part, self.now)
            # Its other clients would only throw the stream away, and idle ones must cost nothing.
            if type(modem.transport) is Broadcast and len(part.own_pieces) > 1:
                waiting = (each.unconfirmed for each in modem.open_sends.values())
                self.air.address_broadcasts(node, set().union(*waiting))
            self.serve(key)

    def cancel(self, node: int, message: int) -> None:
        for key in self._keys_of(node):
            self.modems[key].cancel(message, self.now)
            self.serve(key)

    def start_clock(self) -> None:
        self.air.start_clock(self.now)

    def control(self, order: RadioOrder) -> None:
        self.air.obey(self.now, order)

    def counters(self) -> LinkCounters:
        return self.air.counters(self.now)

    def finish(self) -> list[Event]:
        by_node: dict[int, list[Modem]] = {}
        for _, modem in sorted(self.modems.items()):
            for message in list(modem.open_sends):
                modem.cancel(message, self.now)
            self.events += modem.events
            by_node.setdefault(modem.station.node, []).append(modem)
        accounts = [ModemAccount(n, 0.0, 0.0, 0.0, 0, details_of(by_node[n])) for n in by_node]
        return [*self.events, *accounts, self.air.measure(self.now)]

    def next_event(self) -> float:
        timer = self._timers[0][0] if self._timers else NEVER
        return max(min(self.air.next_deadline(), timer), self._paused_until)

    def step(self, now: float) -> None:
        self.now = now = max(self.now, now)
        due, nodes, has_edges = set(), self.nodes, self._has_edges
        for source, node, datagrams, came in self.air.receive_trains(now):
            key = self._key_toward(node, source) if has_edges else node
            if key not in nodes:
                if node in self._crashed:
                    continue
                self.start(node, self._topology.backhaul_between(node, source))
            if not nodes[key].receive_all(datagrams, source, now, came):
                due.add(key)
        if self._timers and self._timers[0][0] <= now:
            due |= self._woken()
        for key in due:
            self.serve(key)
        self._paused_until = now + self._pause

    def serve(self, key: int) -> None:
        """One turn of a modem."""
        modem, transport, now = self.modems[key], self.nodes[key], self.now
        modem.expire(now)
        for _ in range(_MOST_TRANSMITS):  # A turn takes no time, so it sends all that is due.
            has_sent = self._transmit(key)
            modem.poll(now)
            if (wake := modem.wake_at()) > now or not has_sent:
                break
        if modem.events:  # Each delivery has one.
            self._collect(key)
        if transport.read_pause:
            self._pause = _READ_PAUSE
        self._set_timer(key, max(wake, now + _SHORTEST_TURN))

    def _key(self, node: int, backhaul: int | None) -> int:
        if backhaul is None:
            return node
        return backhaul + len(self._topology.parents) * (2 if node == SERVER else 1)

    def _find_key(self, node: int, peer: int) -> int:
        return self._key(node, self._topology.backhaul_between(node, peer))

    def _keys_of(self, node: int) -> list[int]:
        """Those of its modems that have started."""
        keys = (self._key(node, backhaul) for backhaul in backhauls_of(node, self._topology))
        return [key for key in keys if key in self.modems]

    def _transmit(self, key: int) -> bool:
        has_sent, transport = False, self.nodes[key]
        for destination, datagrams in transport.transmit(self.now):
            self.air.send_train(self.now, transport.station.node, destination, datagrams)
            has_sent = True
        return has_sent

    def _collect(self, key: int) -> None:
        modem = self.modems[key]
        while modem.events:
            self.events.append(modem.events.popleft())
        while modem.deliveries:
            delivery, body = modem.deliveries.popleft()
            self.deliveries.append((modem.station.node, delivery.with_body(body.view())))

    def _woken(self) -> set[int]:
        woken = set()
        while self._timers and self._timers[0][0] <= self.now:
            at, key = heapq.heappop(self._timers)
            if self._wakes.get(key) == at:
                del self._wakes[key]
                woken.add(key)
        return woken

    def _set_timer(self, key: int, at: float) -> None:
        if at < self._wakes.get(key, NEVER):
            self._wakes[key] = at
            heapq.heappush(self._timers, (at, key))
