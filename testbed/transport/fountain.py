"""RaptorQ with feedback: each block gets just the symbols that its receiver is likely to lack."""

import struct
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from testbed.core.delivery import Send
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Malformed, Receiver, Sender
from testbed.transport.paced.transport import PacedTransport
from testbed.transport.paced.wire import Part
from testbed.transport.raptor import Code, Decoder, Encoder, RaptorQ, encoders_for
from testbed.transport.station import Station

_SPARE_SHARE, _SPARE_BYTES = 0.015, 600  # What a message may spend on its margin,
_MIN_MARGIN, _MAX_MARGIN = 0.55, 2.0  # within these standard deviations.
_TINY_BYTES = 256


class Fountain(PacedTransport):
    """Learns each path's rate, delay and loss from feedback, and sends what they call for."""

    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        self.code: Code = RaptorQ(self.open_transfers)  # The virtual driver has a cheaper one.
        self._window = self.max_status // 2 - 1  # The blocks that one report can describe.

    def send(self, send: Send, now: float) -> None:
        for peer, encoder in encoders_for(send, self.max_payload, self.code).items():
            sender = FountainSender(send.message, Part.WHOLE, [peer], encoder, self._window)
            self.start(peer, sender, now)

    def rest(self) -> None:
        self.code.clear()

    def new_receiver(self, part: Part, size: int) -> Receiver:
        return FountainReceiver(size, self.code, self._window)


@dataclass
class _Progress:
    """One recipient, as its latest report has it. Blocks beyond `deficits` are untouched."""

    first: int = 0
    deficits: list[int] = field(default_factory=list)
    settled: int = -1


class FountainSender(Sender):
    def __init__(
        self, message: int, part: Part, recipients: Iterable[int], encoder: Encoder, window: int
    ) -> None:
        super().__init__(message, part, encoder.layout.size, recipients)
        self._encoder, self._layout, self._window = encoder, encoder.layout, window
        self._progress = {peer: _Progress() for peer in self.waiting}
        self._sequences: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
        self._peer: int | None = None
        self._controller: CongestionController | None = None
        self._block = self._owed = self._symbols_sent = 0

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        if peer != self._peer or not self._owed:
            self._peer, self._controller = peer, controller
            self._block, self._owed = self._plan(self._progress[peer], controller)
        return self._owed > 0

    def take(self, most: int, sequence: int, now: float) -> list[bytes]:
        payloads = self._symbols(self._block, min(most, self._owed), sequence)
        self._owed -= len(payloads)
        return payloads

    def has_more(self) -> bool:
        if not self._owed:
            assert self._peer is not None and self._controller
            self._block, self._owed = self._plan(self._progress[self._peer], self._controller)
        return self._owed > 0

    def probe(self, peer: int, sequence: int) -> bytes:
        """A tiny message goes again, since that costs no more than asking about it."""
        return self._symbols(0, 1, sequence)[0] if self.size < _TINY_BYTES else b""

    def hear(self, peer: int, done: bool, status: bytes, settled: int) -> bool:
        if not done:
            if not status or len(status) % 2:
                raise Malformed
            first, *deficits = struct.unpack(f"<{len(status) // 2}H", status)
            if first >= self._layout.blocks:
                raise Malformed
            self._progress[peer] = _Progress(first, deficits, settled)
            if peer == self._peer:
                self._owed = 0
        return done

    def _symbols(self, block: int, most: int, sequence: int) -> list[bytes]:
        payloads = self._encoder.symbols(block, most, self._owed)
        self._sequences[block].extend(range(sequence, sequence + len(payloads)))
        self._symbols_sent += len(payloads)
        return payloads

    def _plan(self, progress: _Progress, controller: CongestionController) -> tuple[int, int]:
        """The block to serve next, and how many symbols it should get.

        Margins come last: until then, reports correct each block for free while others are sent.
        """
        share = controller.losses.share
        unsure = []
        for block in range(progress.first, min(progress.first + self._window, self._layout.blocks)):
            index = block - progress.first
            listed = index < len(progress.deficits)
            deficit = progress.deficits[index] if listed else self._layout.symbols(block)
            if deficit:
                sent = self._sequences[block]
                in_flight = len(sent) - bisect_right(sent, progress.settled)
                least = self._least(block, controller) - len(sent)
                owed = max(round(deficit / share) - in_flight, least)
                if owed > 0:
                    return block, owed
                unsure.append((block, deficit, in_flight))
        for block, deficit, in_flight in unsure:
            margin = self._margin(deficit, len(unsure), controller)
            owed = controller.losses.packets_for(deficit, margin) - in_flight
            if owed > 0:
                return block, owed
        return 0, 0

    def _least(self, block: int, controller: CongestionController) -> int:
        """The symbols that a block gets in its first turn, whatever this recipient lacks."""
        return 0

    def _margin(self, deficit: int, unsure_blocks: int, controller: CongestionController) -> float:
        """Standard deviations of spare symbols, so that few transfers need another round trip."""
        if controller.share:  # Spare symbols would hold up the others in the cell.
            return 0.0
        spare_bytes = max(_SPARE_SHARE * self.size / unsure_blocks, _SPARE_BYTES)
        spare = spare_bytes / self._layout.symbol / controller.losses.share
        affordable = spare / max(controller.losses.deviation(deficit), 1e-9)
        return min(max(affordable, _MIN_MARGIN), _MAX_MARGIN)


class FountainReceiver(Receiver):
    def __init__(self, size: int, code: Code, window: int, ends_short: bool = False) -> None:
        super().__init__()
        self._decoder, self._window = Decoder(size, code, ends_short), window

    def take(self, payload: bytes) -> None:
        self.body = self._decoder.take(payload)

    def lacking(self) -> int:
        return self._decoder.lacking

    def take_all(self, payloads: list[bytes]) -> bool:
        self.body = self._decoder.take(*payloads)
        return True

    def status(self) -> bytes:
        deficits = self._decoder.deficits(self._window)
        return struct.pack(f"<{1 + len(deficits)}H", self._decoder.first_open, *deficits)
