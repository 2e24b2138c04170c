"""One coded stream of the shared part for all recipients, and the rest to each alone."""

from collections import deque
from statistics import NormalDist
from typing import Any

from testbed.core.delivery import Body, Send
from testbed.core.nodes import EVERYONE
from testbed.transport.fountain import Fountain, FountainReceiver, FountainSender
from testbed.transport.paced import wire
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Receiver
from testbed.transport.paced.wire import Part
from testbed.transport.raptor import Encoder
from testbed.transport.spool import Spool
from testbed.transport.station import Station

_STREAM = Part.SHARED | wire.TO_EVERYONE
_OVERHEARD_DATAGRAMS = 1024
_LONE_PARTS = 256
_LEFT_BEHIND = 1.5  # Recipients that a block's first turn may be expected to leave short.
_TRIES_IN_TIME = 3


class _StreamSender(FountainSender):
    _has_time_left = False

    def can_wait_for(self, peer: int) -> bool:
        """It could join a few round trips from now, and nobody would be the later."""
        return self._has_time_left and peer in self.waiting and peer != self._peer

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        share = controller.losses.share
        lacking = self.size / self._layout.symbol - self._symbols_sent * share
        arrivals_meanwhile = _TRIES_IN_TIME * controller.answer_time * controller.rate * share
        self._has_time_left = arrivals_meanwhile < min(lacking, _OVERHEARD_DATAGRAMS / 2)
        return super().owes(peer, controller, now)

    def _least(self, block: int, controller: CongestionController) -> int:
        """So that most recipients decode each block while the next is sent, not all at the end."""
        served = 1 - _LEFT_BEHIND / len(self.waiting)
        if served <= 0.5 or block == self._layout.blocks - 1:
            return 0
        deviations = NormalDist().inv_cdf(served)
        return controller.losses.packets_for(self._layout.symbols(block), deviations)


class _RestSender(FountainSender):
    """It needs no spare symbols while there is time to send it again."""

    stream: _StreamSender

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        self.is_urgent = not self.stream.can_wait_for(peer)
        return super().owes(peer, controller, now)

    def _margin(self, deficit: int, unsure_blocks: int, controller: CongestionController) -> float:
        return super()._margin(deficit, unsure_blocks, controller) if self.is_urgent else 0


class Broadcast(Fountain):
    """Sends the global model once, over IP multicast, to all the sampled clients."""

    multicast = True

    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        # Every client hears the stream. Only the rest of a message tells that it is a recipient.
        self._invited: set[int] = set()
        self._parts: dict[tuple[int, Part], Spool] = {}
        self._overheard: deque[tuple[int, bytes, float]] = deque(maxlen=_OVERHEARD_DATAGRAMS)
        self._streamed: set[int] = set()

    def send(self, send: Send, now: float) -> None:
        worth_it = len(send.own) > 1 and len(send.shared) > self.max_payload
        if not worth_it or send.message in self._streamed:  # A message has one stream at most.
            super().send(send, now)
            return
        self._streamed.add(send.message)
        encoder = Encoder(Body(send.shared), self.max_payload, self.code, ends_short=True)
        stream = _StreamSender(send.message, Part.SHARED, send.own, encoder, self._window)
        self.start(EVERYONE, stream, now)
        for peer in send.own:
            encoder = Encoder(send.rest(peer), self.max_payload, self.code)
            rest = _RestSender(send.message, Part.REST, [peer], encoder, self._window)
            rest.stream = stream
            self.start(peer, rest, now)

    def new_receiver(self, part: Part, size: int) -> Receiver:
        return FountainReceiver(size, self.code, self._window, ends_short=part == Part.SHARED)

    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        if peer == self.station.parent and len(datagram) >= wire.DATA_OVERHEAD:
            kind, *_, message, _ = wire.HEAD.unpack_from(datagram)
            if kind == _STREAM and message not in self._invited:
                self._overheard.append((message, datagram, now))
                return
            if kind == Part.REST and message not in self._invited and wire.is_sealed(datagram):
                self._join_stream(message, peer)
        super().receive(datagram, peer, now)

    def completed(self, peer: int, message: int, part: Part, body: Spool) -> None:
        if part == Part.WHOLE:
            self.station.deliver(peer, message, body)
            return
        self._parts[message, part] = body
        if (message, Part.SHARED) in self._parts and (message, Part.REST) in self._parts:
            whole = self._parts.pop((message, Part.SHARED))
            whole.append(self._parts.pop((message, Part.REST)).view())
            self.station.deliver(peer, message, whole)
        if len(self._parts) > _LONE_PARTS:  # The server gave up the oldest long ago.
            del self._parts[min(self._parts)]

    def _join_stream(self, message: int, peer: int) -> None:
        self._invited.add(message)
        overheard = list(self._overheard)
        self._overheard.clear()
        for number, datagram, at in overheard:
            if number == message:
                super().receive(datagram, peer, at)
            elif number > message:
                self._overheard.append((number, datagram, at))
