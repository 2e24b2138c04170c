"""Store and forward: a relay ends the transport, and passes each message on as it came.

The message layer runs end to end, so the server knows of a relay only in its port.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import msgspec

from testbed.core.delivery import Buffer, Delivery, Send
from testbed.core.events import Event
from testbed.core.events.edges import BACKHAUL_MESSAGES, Forwarded, Wrapped
from testbed.core.events.learning import AppOrder, MessageDecoded
from testbed.core.events.run import ClientLost
from testbed.core.nodes import SERVER, Direction
from testbed.flower.driver import Driver, TransportPort
from testbed.flower.edges.bundles import first_number, prefix, take_prefix


class _Contents(msgspec.Struct, array_like=True):
    message: int
    own_sizes: dict[int, int]
    """By client. Their own parts follow in this order."""
    arrived: Sequence[tuple[int, int]] | None


class _BackhaulEnd:
    """Puts messages inside those of a backhaul, and takes them out again."""

    def __init__(
        self, driver: Driver, port: TransportPort, direction: Direction, numbers: Iterator[int]
    ):
        self._driver, self._port, self._direction = driver, port, direction
        self._numbers = numbers

    def wrap(self, relay: int, send: Send, arrived: Sequence[tuple[int, int]] | None = None) -> int:
        """The keys of `send.own_pieces` are clients, in either direction."""
        sizes = {client: len(own) for client, own in send.own.items()}
        own = [prefix(_Contents(send.message, sizes, arrived)), *send.own.values()]
        peer, at = relay if self._direction == "downlink" else SERVER, self._driver.now()
        outer = Send(next(self._numbers), send.shared_pieces, {peer: own}, send.ttl)
        self._port.send(outer)
        which = (relay, outer.message, send.message, min(sizes), self._direction)
        self._driver.report(Wrapped(*which, at, outer.size_for(peer)))
        return outer.message

    def unwrap(self, relay: int, delivery: Delivery) -> tuple[_Contents, dict[int, Buffer]]:
        contents, inner = take_prefix(delivery, _Contents)
        parts, start = {}, 0
        for client, size in contents.own_sizes.items():
            parts[client], start = inner.own[start : start + size], start + size
        direction: Direction = "uplink" if self._direction == "downlink" else "downlink"
        self._driver.report(MessageDecoded(delivery.message, relay, direction, 0.0))
        return contents, parts


class RelayPort:
    """The server's port. What is for the clients of one relay crosses its backhaul once."""

    def __init__(
        self,
        driver: Driver,
        port: TransportPort,
        relay_of: Mapping[int, int],
        numbers: Iterator[int],
    ) -> None:
        self._port, self._relay_of = port, relay_of
        self._end = _BackhaulEnd(driver, port, "downlink", numbers)
        self._outer: dict[int, list[int]] = defaultdict(list)

    def send(self, send: Send) -> None:
        by_relay: dict[int | None, dict[int, Sequence[Buffer]]] = defaultdict(dict)
        for client, pieces in send.own_pieces.items():
            by_relay[self._relay_of.get(client)][client] = pieces
        for relay, own in by_relay.items():
            part = replace(send, own_pieces=own)
            if relay is None:
                self._port.send(part)
            else:
                self._outer[send.message].append(self._end.wrap(relay, part))

    def cancel(self, message: int) -> None:
        for number in (message, *self._outer.pop(message, ())):
            self._port.cancel(number)

    def unwrap(self, delivery: Delivery) -> Delivery:
        """The reply as its client sent it."""
        contents, parts = self._end.unwrap(delivery.sender, delivery)
        ((client, own),) = parts.items()
        return Delivery(contents.message, client, delivery.shared, own, contents.arrived)


@dataclass
class _OpenRequest:
    awaited: set[int]
    deadline: float
    unfinished: bool = False


class Relay:
    """A node with `aggregate: store`."""

    def __init__(self, order: AppOrder, driver: Driver, port: TransportPort) -> None:
        self._node, self._driver, self._port = order.node, driver, port
        numbers = count(BACKHAUL_MESSAGES + first_number(order.starts))
        self._end = _BackhaulEnd(driver, port, "uplink", numbers)
        self._open: dict[int, _OpenRequest] = {}

    def receive(self, delivery: Delivery) -> None:
        now = self._driver.now()
        ttl = None if delivery.deadline == math.inf else delivery.deadline - now
        if delivery.sender != SERVER:
            own = {delivery.sender: [delivery.own]}
            reply = Send(delivery.message, [delivery.shared], own, ttl)
            self._end.wrap(self._node, reply, delivery.arrived)
            self._settle(delivery.message, delivery.sender)
            return
        contents, parts = self._end.unwrap(self._node, delivery)
        self._open = {number: each for number, each in self._open.items() if each.deadline > now}
        request = self._open.setdefault(contents.message, _OpenRequest(set(), delivery.deadline))
        request.awaited.update(parts)
        own = {client: [part] for client, part in parts.items()}
        self._port.send(Send(contents.message, [delivery.shared], own, ttl))
        for client in parts:
            self._driver.report(Forwarded(contents.message, client, now))

    def handle(self, event: Event) -> None:
        if isinstance(event, ClientLost):
            for number, request in list(self._open.items()):
                request.unfinished |= event.client in request.awaited
                self._settle(number, event.client)

    def wake_at(self) -> float:
        return math.inf

    def advance(self) -> None:
        """Its transports keep all its deadlines."""

    def _settle(self, number: int, client: int) -> None:
        """Like the server, it stops sending to a dead client once the others have replied."""
        if request := self._open.get(number):
            request.awaited.discard(client)
            if not request.awaited and self._open.pop(number).unfinished:
                self._port.cancel(number)
