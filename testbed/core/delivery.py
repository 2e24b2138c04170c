"""What passes between the message layer and a transport.

A transport carries a body to each recipient: the shared part, its own part, and a trailer.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

Buffer = bytes | bytearray | memoryview
MAX_MESSAGE_BYTES = 2**31 - 1

# The trailer: `sent_at` and `ttl` if there is a time to live, then the size of the shared part.
_TIMES = struct.Struct("<df")
_SIZE = struct.Struct("<I")
_HAS_TIMES = 1 << 31
MAX_TRAILER_BYTES = _TIMES.size + _SIZE.size
MIN_BODY_BYTES = _SIZE.size
MAX_BODY_BYTES = MAX_MESSAGE_BYTES + MAX_TRAILER_BYTES


class Body:
    """Pieces of memory, read as one run of bytes without joining them."""

    def __init__(self, *pieces: Buffer) -> None:
        self.pieces = [memoryview(piece) for piece in pieces if len(piece)]
        self._size = sum(map(len, self.pieces))

    def __len__(self) -> int:
        return self._size

    def read(self, start: int, stop: int) -> bytes:
        parts = []
        for piece in self.pieces:
            parts.append(piece[max(start, 0) : max(stop, 0)])
            start, stop = start - len(piece), stop - len(piece)
        return b"".join(parts)


@dataclass(frozen=True)
class Send:
    """One message for one or more recipients. Its pieces are copied once, on the way to a modem."""

    message: int
    shared_pieces: Sequence[Buffer]
    """The part that all recipients get. Only this part may arrive with holes."""
    own_pieces: Mapping[int, Sequence[Buffer]]
    """Each recipient, with the part that is for it alone."""
    ttl: float | None = None
    """The time to live: seconds after which the modem gives it up."""
    sent_at: float = 0.0
    """Set by the modem. Like an RTP timestamp, it is only compared with the sender's others."""

    @cached_property
    def shared(self) -> Buffer:
        return _joined(self.shared_pieces)

    @cached_property
    def own(self) -> Mapping[int, Buffer]:
        return {recipient: _joined(pieces) for recipient, pieces in self.own_pieces.items()}

    def size_for(self, recipient: int) -> int:
        return self._shared_size + _size_of(self.own_pieces[recipient])

    def body(self, recipient: int) -> Body:
        """All that the recipient's transport must hand to `Station.deliver`."""
        return Body(self.shared, *self.rest(recipient).pieces)

    def rest(self, recipient: int) -> Body:
        """What follows `shared` in the body. It is never empty."""
        if self.ttl is None:
            return Body(self.own[recipient], _SIZE.pack(self._shared_size))
        times = _TIMES.pack(self.sent_at, min(self.ttl, 1e38))
        return Body(self.own[recipient], times + _SIZE.pack(self._shared_size | _HAS_TIMES))

    @cached_property
    def _shared_size(self) -> int:
        return _size_of(self.shared_pieces)


def _size_of(pieces: Iterable[Buffer]) -> int:
    return sum(memoryview(piece).nbytes for piece in pieces)


def _joined(pieces: Sequence[Buffer]) -> Buffer:
    if len(pieces) == 1 and _size_of(pieces):
        return memoryview(pieces[0]).cast("B")
    return b"".join(pieces)


def read_trailer(tail: Buffer) -> tuple[int, tuple[float, float] | None]:
    """From a body's end: the size of its shared part, and `sent_at` and `ttl` if it has them."""
    (word,) = _SIZE.unpack(tail[-_SIZE.size :])
    if word < _HAS_TIMES or len(tail) < MAX_TRAILER_BYTES:
        return word, None
    return word - _HAS_TIMES, _TIMES.unpack(tail[-MAX_TRAILER_BYTES : -_SIZE.size])


@dataclass(frozen=True)
class Estimate:
    """What a transport has measured of its path to one peer. None: not known yet."""

    rate: float | None = None
    """Bits a second."""
    loss: float | None = None
    round_trip: float | None = None
    """Seconds, without the time in queues on the way there."""


@dataclass(frozen=True)
class Timing:
    """One message's way, on the clock of the node that timed it."""

    message: int
    size: int
    began: float
    ended: float
    whole: bool = True

    @property
    def seconds(self) -> float:
        return self.ended - self.began


@dataclass(frozen=True)
class Measured:
    """What a node knows of its path to a peer, when a message comes from there."""

    received: Timing | None = None
    """That message, from its first packet to its last."""
    sent: Timing | None = None
    """The last one to the peer, from its handing over until it was confirmed or given up."""
    estimate: Estimate = Estimate()


@dataclass(frozen=True)
class Delivery:
    """A message as its recipient holds it."""

    message: int
    sender: int
    shared: Buffer = b""
    own: Buffer = b""
    arrived: Sequence[tuple[int, int]] | None = None
    """The sorted (start, stop) byte ranges of `shared` that came, or None if all of it did."""
    deadline: float = math.inf
    """When its time to live ends, on the recipient's own clock."""
    measured: Measured = Measured()

    def with_body(self, body: memoryview) -> Self:
        shared_size, times = read_trailer(body)
        end = -MAX_TRAILER_BYTES if times else -_SIZE.size
        return replace(self, shared=body[:shared_size], own=body[shared_size:end])
