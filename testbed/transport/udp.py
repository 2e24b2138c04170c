"""The shared part in packets that are sent once, then the rest by fountain.

The rest describes the arrays, so it must arrive. When it has, the message is delivered as it is.
"""

import struct
from dataclasses import dataclass
from typing import Annotated, Literal

from testbed.core.delivery import MIN_BODY_BYTES, Buffer, Send
from testbed.core.settings import AnyCase, Settings
from testbed.transport.fountain import Fountain, FountainReceiver, FountainSender
from testbed.transport.paced.cautious import CautiousController
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Malformed, Receiver, Sender
from testbed.transport.paced.samples import SendLog
from testbed.transport.paced.wire import Part
from testbed.transport.raptor import Code, Encoder
from testbed.transport.spool import Spool
from testbed.transport.station import Station

# Starts each payload: an offset in the shared part, or that part's size with _REST set.
_PLACE = struct.Struct("<I")
_REST = 1 << 31
_LARGEST_VALUE = 8  # Packets hold whole values, so that a lost one spoils none in its neighbours.
_NONE_OF_THE_REST, _ALL_OF_THE_REST = b"\0\0", b"\1"


class UdpOptions(Settings):
    missing: Annotated[Literal["drop", "keep", "rescale"], AnyCase] = "keep"
    """For lost values: `drop` the update, `keep` the last known ones, or `rescale` the others."""


@dataclass
class _Order:
    kept: bool = True
    """No packet has yet been seen to overtake another on its way to this node."""


class Udp(Fountain):
    """Sends each packet of the arrays once. The receiver goes on with what came."""

    Options = UdpOptions
    reliable = False

    def __init__(self, options: UdpOptions, station: Station) -> None:
        super().__init__(options, station)
        self._order = _Order()

    def send(self, send: Send, now: float) -> None:
        room = self.max_payload - _PLACE.size
        for peer in send.own:
            encoder = Encoder(send.rest(peer), room, self.code, None, 0)
            rest = FountainSender(send.message, Part.WHOLE, [peer], encoder, self._window)
            sender = _OnceSender(send.shared, rest, room - room % _LARGEST_VALUE)
            self.start(peer, sender, now)

    def new_controller(self, log: SendLog, peer: int) -> CongestionController:
        known = self._peers[peer]
        jitter, clients = known.base_delay.jitter, self.station.clients
        return CautiousController(log, known.losses, jitter, self._round_trip, clients)

    def new_receiver(self, part: Part, size: int) -> Receiver:
        return _OnceReceiver(size, self.code, self._window, self._order)

    def completed(self, peer: int, message: int, part: Part, body: Spool) -> None:
        assert isinstance(body, _HoledSpool)
        self.station.deliver(peer, message, body, body.arrived)


class _OnceSender(Sender):
    def __init__(self, shared: Buffer, rest: FountainSender, packet_bytes: int) -> None:
        super().__init__(rest.message, rest.part, len(shared) + rest.size, rest.waiting)
        self._shared, self._packet_bytes = memoryview(shared), packet_bytes
        self._unsent = range(0, len(shared), packet_bytes)
        self._rest, self._rest_has_arrived = rest, False
        self._rest_place = _PLACE.pack(_REST | len(shared))

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        owes_rest = not self._rest_has_arrived and self._rest.owes(peer, controller, now)
        return owes_rest or bool(self._unsent)

    def take(self, most: int, sequence: int, now: float) -> list[bytes]:
        if not self._unsent:
            return [self._rest_place + symbol for symbol in self._rest.take(most, sequence, now)]
        starts, self._unsent = self._unsent[:most], self._unsent[most:]
        return [_PLACE.pack(at) + self._shared[at : at + self._packet_bytes] for at in starts]

    def has_more(self) -> bool:
        return bool(self._unsent) or self._rest.has_more()

    def probe(self, peer: int, sequence: int) -> bytes:
        if self._rest_has_arrived:
            return self._rest_place
        symbol = self._rest.probe(peer, sequence)
        return symbol and self._rest_place + symbol

    def hear(self, peer: int, done: bool, status: bytes, settled: int) -> bool:
        if status == _ALL_OF_THE_REST:
            self._rest_has_arrived = True
            return done
        return self._rest.hear(peer, done, status, settled)


class _HoledSpool(Spool):
    arrived: list[tuple[int, int]] | None = None


class _OnceReceiver(Receiver):
    """On a link that reorders, what is missing may still come after the rest.

    There it waits for the sender's next probe, which leaves a round trip later.
    """

    def __init__(self, size: int, code: Code, window: int, order: _Order) -> None:
        super().__init__()
        self._size, self._code, self._window, self._order = size, code, window, order
        self._spool = _HoledSpool()
        self._stops: dict[int, int] = {}
        self._furthest = 0
        self._shared_size = 0
        self._rest: FountainReceiver | None = None

    def take(self, payload: bytes) -> None:
        if len(payload) < _PLACE.size:
            raise Malformed
        (place,), data = _PLACE.unpack_from(payload), payload[_PLACE.size :]
        if place & _REST:
            self._take_rest(place - _REST, data)
        else:
            self._take_values(place, data)
        if self._rest and self._rest.body is not None and (self._order.kept or not data):
            self._finish(self._rest.body)

    def status(self) -> bytes:
        if not self._rest:
            return _NONE_OF_THE_REST
        return self._rest.status() if self._rest.body is None else _ALL_OF_THE_REST

    def _take_values(self, start: int, data: bytes) -> None:
        if start + len(data) > self._size - MIN_BODY_BYTES:
            raise Malformed
        if data and start not in self._stops:
            self._order.kept &= start >= self._furthest and not self._rest
            self._spool.write(start, data)
            self._stops[start], self._furthest = start + len(data), max(start, self._furthest)

    def _take_rest(self, shared_size: int, symbol: bytes) -> None:
        if shared_size > self._size - MIN_BODY_BYTES:
            raise Malformed
        rest = self._rest or FountainReceiver(self._size - shared_size, self._code, self._window)
        if rest.body is None:
            rest.take(symbol)
            self._rest, self._shared_size = rest, shared_size

    def _finish(self, rest: Spool) -> None:
        ranges: list[tuple[int, int]] = []
        for start, stop in sorted(self._stops.items()):
            if ranges and ranges[-1][1] == start:
                start = ranges.pop()[0]
            ranges.append((start, stop))
        if self._shared_size and ranges != [(0, self._shared_size)]:
            self._spool.arrived = ranges
        self._spool.write(self._shared_size, rest.view())
        self.body = self._spool
