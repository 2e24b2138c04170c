"""The protocol of Paolini et al.: send, wait for a cumulative STOP, and send more on a time-out."""

import math
from collections import deque

from pydantic import Field

from testbed.core.delivery import Send
from testbed.core.settings import Settings
from testbed.core.units import Seconds
from testbed.transport.base import NEVER
from testbed.transport.fountain import Fountain
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Receiver, Sender
from testbed.transport.paced.wire import Part
from testbed.transport.raptor import Code, Decoder, Encoder, encoders_for

_STOP = b"STOP"


class StopOptions(Settings):
    burst: int | None = Field(None, ge=1)
    """The symbols sent after each time-out; by default a quarter of the source symbols."""
    timeout: Seconds = Field(0.05, gt=0)
    """How long the sender waits for STOP after each burst."""


class FountainStop(Fountain):
    """RaptorQ that knows only STOP. Other reports set the pace, and tell nothing of decoding."""

    Options = StopOptions

    def send(self, send: Send, now: float) -> None:
        for peer, encoder in encoders_for(send, self.max_payload, self.code).items():
            self.start(peer, _BurstSender(send.message, peer, encoder, self.options), now)

    def new_receiver(self, part: Part, size: int) -> Receiver:
        return _SilentReceiver(size, self.code)

    def late_receiver(self) -> Receiver:
        return _Stopper()


class _BurstSender(Sender):
    probes = False

    def __init__(self, message: int, peer: int, encoder: Encoder, options: StopOptions) -> None:
        layout = encoder.layout
        super().__init__(message, Part.WHOLE, layout.size, [peer])
        self._encoder, self._timeout = encoder, options.timeout
        sources = [layout.symbols(block) for block in range(layout.blocks)]
        # The sender cannot know which blocks lack symbols, so each gets its share of a burst.
        share = options.burst / sum(sources) if options.burst else 0.25
        self._later_burst = [(block, math.ceil(n * share)) for block, n in enumerate(sources)]
        self._burst = deque(enumerate(sources))
        self._timeout_at = NEVER

    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        if self._timeout_at <= now:
            self._burst, self._timeout_at = deque(self._later_burst), NEVER
        return bool(self._burst)

    def take(self, most: int, sequence: int, now: float) -> list[bytes]:
        block, count = self._burst.popleft()
        payloads = self._encoder.symbols(block, min(most, count), count)
        if len(payloads) < count:
            self._burst.appendleft((block, count - len(payloads)))
        if not self._burst:
            self._timeout_at = now + self._timeout
        return payloads

    def hear(self, peer: int, done: bool, status: bytes, settled: int) -> bool:
        return status == _STOP

    def repeats(self, controller: CongestionController, now: float) -> int:
        """As few as will keep the pace."""
        return 1

    def wake_at(self) -> float:
        return self._timeout_at


class _SilentReceiver(Receiver):
    def __init__(self, size: int, code: Code) -> None:
        super().__init__()
        self._decoder = Decoder(size, code)

    def take(self, payload: bytes) -> bytes | None:
        self.body = self._decoder.take(payload)
        return None if self.body is None else _STOP


class _Stopper(Receiver):
    """A further symbol shows that STOP was lost, or is still on its way."""

    reports_by_clock = False

    def take(self, payload: bytes) -> bytes:
        return _STOP
