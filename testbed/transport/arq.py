"""An acknowledgement for every packet, and a resend without one: 1/(1-p)² sends a packet."""

import struct
from collections import deque

from testbed.core.delivery import Body, Send
from testbed.transport.base import NEVER
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Malformed, Receiver, Sender
from testbed.transport.paced.transport import PacedTransport
from testbed.transport.paced.wire import Part
from testbed.transport.spool import Spool

_OFFSET = struct.Struct("<I")
_TIMEOUT_SLACK = 0.01


class Arq(PacedTransport):
    """Selective repeat, in which an acknowledgement speaks for its own packet alone."""

    def send(self, send: Send, now: float) -> None:
        room = self.max_payload - _OFFSET.size
        for peer in send.own:
            self.start(peer, _ArqSender(send.message, peer, send.body(peer), room), now)

    def new_receiver(self, part: Part, size: int) -> Receiver:
        return _ArqReceiver(size, self.max_payload - _OFFSET.size)

    def late_receiver(self) -> Receiver:
        return _Acknowledger()


class _ArqSender(Sender):
    probes = False

    def __init__(self, message: int, peer: int, body: Body, room: int) -> None:
        super().__init__(message, Part.WHOLE, len(body), [peer])
        self._body, self._room = body, room
        self._start_over()
        self._timeout = NEVER

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        train = controller.train / controller.rate
        wait = controller.round_trip + controller.delays.allowance + controller.queue + train
        self._timeout = 1.1 * (wait + 2 / controller.rate) + _TIMEOUT_SLACK
        in_flight = self._in_flight
        while in_flight and (in_flight[0][1] in self._acknowledged or self.wake_at() <= now):
            self._unsent.append(in_flight.popleft()[1])
        while self._unsent and self._unsent[0] in self._acknowledged:
            self._unsent.popleft()
        return bool(self._unsent)

    def take(self, most: int, sequence: int, now: float) -> list[bytes]:
        payloads: list[bytes] = []
        while self._unsent and len(payloads) < most:
            offset = self._unsent.popleft()
            if offset not in self._acknowledged:
                self._in_flight.append((now, offset))
                payloads.append(_OFFSET.pack(offset) + self._body.read(offset, offset + self._room))
        return payloads

    def hear(self, peer: int, done: bool, status: bytes, settled: int) -> bool:
        if not status:
            return False
        if len(status) != _OFFSET.size:
            raise Malformed
        (offset,) = _OFFSET.unpack(status)
        if offset not in self._offsets:
            raise Malformed
        self._acknowledged.add(offset)
        self._complete |= done
        all_acknowledged = len(self._acknowledged) == len(self._offsets)
        if all_acknowledged and not self._complete:  # The receiver has restarted and lost them.
            self._start_over()
            return False
        return all_acknowledged

    def repeats(self, controller: CongestionController, now: float) -> int:
        """Acknowledgements set the pace. When they fail, the lane's probes ask for reports."""
        return 0

    def wake_at(self) -> float:
        return self._in_flight[0][0] + self._timeout if self._in_flight else NEVER

    def _start_over(self) -> None:
        self._offsets = range(0, self.size, self._room)
        self._unsent = deque(self._offsets)
        self._in_flight: deque[tuple[float, int]] = deque()
        self._acknowledged: set[int] = set()
        self._complete = False


class _Acknowledger(Receiver):
    def take(self, payload: bytes) -> bytes:
        if len(payload) <= _OFFSET.size:
            raise Malformed
        return payload[: _OFFSET.size]


class _ArqReceiver(_Acknowledger):
    def __init__(self, size: int, room: int) -> None:
        super().__init__()
        self._size, self._offsets = size, range(0, size, room)
        self._spool = Spool()
        self._arrived: set[int] = set()

    def take(self, payload: bytes) -> bytes:
        acknowledgement = super().take(payload)
        (offset,), data = _OFFSET.unpack(acknowledgement), payload[_OFFSET.size :]
        if offset not in self._offsets or len(data) != min(self._offsets.step, self._size - offset):
            raise Malformed
        self._spool.write(offset, data)
        self._arrived.add(offset)
        if len(self._arrived) == len(self._offsets):
            self.body = self._spool
        return acknowledgement
