"""Keeps the deadlines and the books, so that a transport only has to move bytes.

It reads no clock and does no I/O. A driver moves the transport's packets, and then calls `poll`.

The message number that a transport sees holds connection ids, at no cost in bytes. From the top:
5 bits for the sender's id, 2 that tell which of its parent's connections a reply answers (0 if it
is no reply), and 24 for the app's number. So nothing from before a restart matches what follows it.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from testbed.core.delivery import MAX_TRAILER_BYTES, Delivery, Measured, Send, Timing, read_trailer
from testbed.core.errors import RunError
from testbed.core.events.transport import Arrived, SendEnded
from testbed.transport.base import NEVER, Transport
from testbed.transport.spool import Spool

_CONNECTIONS, _ECHOES, _MESSAGES = 1 << 5, 1 << 2, 1 << 24
_CLOCK_DRIFT = 1e-4  # The most by which two quartz clocks part, in seconds a second.


def _echo_of(connection: int) -> int:
    return 1 + connection % (_ECHOES - 1)


@dataclass
class _OpenSend:
    number: int
    deadline: float = NEVER
    unconfirmed: set[int] = field(default_factory=set)


@dataclass
class _Peer:
    connection: int
    offset: float = NEVER
    """The least by which our clock at a message's first packet was ahead of its `sent_at`."""
    offset_at: float = 0.0


class Modem:
    """`connection` counts the node's earlier starts. `cpu_for` gives a peer's unbooked CPU time."""

    def __init__(
        self,
        transport: Transport,
        connection: int = 0,
        cpu_for: Callable[[int], float] = lambda peer: 0.0,
    ) -> None:
        if connection >= _CONNECTIONS:
            raise RunError(f"A node can start only {_CONNECTIONS} times in one run.")
        self.transport, self.station = transport, transport.station
        self.events: deque[Arrived | SendEnded] = deque()
        self.deliveries: deque[tuple[Delivery, Spool]] = deque()
        """The driver joins each pair with `Delivery.with_body`, where the app runs."""
        self.open_sends: dict[int, _OpenSend] = {}
        self._connection, self._cpu_for = connection, cpu_for
        self._deadlines: list[tuple[float, int]] = []
        self._peers: dict[int, _Peer] = {}
        self._echoes: dict[int, int] = {}
        self._begun_at: dict[tuple[int, int], float] = {}
        self._last_sent: dict[int, Timing] = {}
        """For each peer. One that is unconfirmed has not ended."""

    def send(self, send: Send, now: float) -> None:
        message = send.message
        if message >= _MESSAGES:
            raise RunError(f"A run can send only {_MESSAGES:,} messages. Use fewer rounds.")
        if not send.own_pieces:
            return
        echo = self._echoes.get(message, 0) if self.station.parent in send.own_pieces else 0
        number = (self._connection * _ECHOES + echo) * _MESSAGES + message
        if message in self.open_sends and self.open_sends[message].number != number:
            self.cancel(message, now)  # It answers a parent that has restarted since.
        open_send = self.open_sends.setdefault(message, _OpenSend(number))
        open_send.unconfirmed.update(send.own_pieces)
        for peer in send.own_pieces:
            self._last_sent[peer] = Timing(message, send.size_for(peer), now, NEVER)
        if send.ttl is not None:
            open_send.deadline = now + send.ttl
            heapq.heappush(self._deadlines, (open_send.deadline, message))
        self.transport.send(replace(send, message=number, sent_at=now), now)

    def cancel(self, message: int, now: float) -> None:
        self.poll(now)
        if open_send := self.open_sends.get(message):
            self.transport.cancel(open_send.number, now)
            for recipient in sorted(open_send.unconfirmed):
                self._end(recipient, open_send.number, "timeout", now)

    def wake_at(self) -> float:
        return min(self.transport.wake_at(), self._next_deadline())

    def expire(self, now: float) -> None:
        """Gives up each send whose time to live has ended."""
        while self._next_deadline() <= now:
            self.cancel(heapq.heappop(self._deadlines)[1], now)

    def poll(self, now: float) -> None:
        """Turns what the transport has reported into events and deliveries."""
        station = self.station
        while station.begun:
            self._begun_at.setdefault(station.begun.pop(), now)
        while station.received:
            sender, number, body, arrived = station.received.popleft()
            begun_at = self._begun_at.pop((sender, number))
            if self._accept(sender, number):
                message, deadline = number % _MESSAGES, self._deadline_of(body, sender, begun_at)
                measured = self._measure(sender, Timing(message, len(body), begun_at, now))
                delivery = Delivery(
                    message, sender, arrived=arrived, deadline=deadline, measured=measured
                )
                self.deliveries.append((delivery, body))
                link, cpu = station.topology.link(sender, station.node), self._cpu_for(sender)
                whole = arrived is None
                self.events.append(Arrived(message, link.node, link.direction, now, whole, cpu))
            else:
                station.drop("stale")
        while station.confirmations:
            self._end(*station.confirmations.popleft(), "delivered", now)

    def details(self) -> dict[str, int | float | str]:
        drops = {f"dropped_{reason}": count for reason, count in self.station.drops.items()}
        return {**drops, **self.transport.details()}

    def _measure(self, peer: int, received: Timing) -> Measured:
        sent, rest = self._last_sent.get(peer), received.size - self.station.max_datagram
        if sent and sent.ended == NEVER:  # The peer has gone on, so its confirmation is only late.
            sent = replace(sent, ended=max(received.began, sent.began))
        # The first packet, too, took time before it came.
        seconds = received.seconds * received.size / rest if 2 * rest > received.size else 0.0
        received = replace(received, began=received.ended - seconds)
        return Measured(received, sent, self.transport.estimate(peer))

    def _next_deadline(self) -> float:
        while self._deadlines:
            deadline, message = self._deadlines[0]
            if message in self.open_sends and self.open_sends[message].deadline == deadline:
                return deadline
            heapq.heappop(self._deadlines)
        return NEVER

    def _accept(self, sender: int, number: int) -> bool:
        """False for a message from, or a reply to, a connection that has ended."""
        connection, echo = divmod(number // _MESSAGES, _ECHOES)
        if sender not in self._peers or connection > self._peers[sender].connection:
            self._peers[sender] = _Peer(connection)
        if connection < self._peers[sender].connection:
            return False
        if sender == self.station.parent:
            self._echoes[number % _MESSAGES] = _echo_of(connection)
        return echo in (0, _echo_of(self._connection))

    def _deadline_of(self, body: Spool, sender: int, begun_at: float) -> float:
        """On our clock: never before the sender's, and later by the fastest first packet's trip."""
        _, times = read_trailer(body.memory.tail(MAX_TRAILER_BYTES))
        if times is None:
            return NEVER
        (sent_at, ttl), peer = times, self._peers[sender]
        drift = _CLOCK_DRIFT * abs(begun_at - peer.offset_at)
        peer.offset, peer.offset_at = min(peer.offset + drift, begun_at - sent_at), begun_at
        return sent_at + peer.offset + ttl

    def _end(
        self, recipient: int, number: int, outcome: Literal["delivered", "timeout"], now: float
    ) -> None:
        message = number % _MESSAGES
        open_send = self.open_sends.get(message)
        if not open_send or open_send.number != number or recipient not in open_send.unconfirmed:
            return
        open_send.unconfirmed.remove(recipient)
        if (last := self._last_sent[recipient]).message == message:
            self._last_sent[recipient] = replace(last, ended=now, whole=outcome == "delivered")
        if not open_send.unconfirmed:
            del self.open_sends[message]
        link = self.station.topology.link(self.station.node, recipient)
        cpu = self._cpu_for(recipient)
        self.events.append(SendEnded(message, link.node, link.direction, now, outcome, cpu))


def details_of(modems: Iterable[Modem]) -> dict[str, int | float | str]:
    """Of all the modems of one node. Those of a backhaul have its edge's name before them."""
    details: dict[str, int | float | str] = {}
    for modem in modems:
        edge = modem.station.backhaul
        prefix = "" if edge is None else f"{modem.station.topology.name_of(edge)}.backhaul."
        details |= {prefix + key: value for key, value in modem.details().items()}
    return details
