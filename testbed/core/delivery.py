"""What passes between the message layer and a transport."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

Buffer = bytes | bytearray | memoryview
MAX_MESSAGE_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Payload:
    """The bytes of one send. Each part is a list of pieces, which are copied only once."""

    shared: Sequence[Buffer]
    """The part that all recipients get. Only this part may arrive with holes."""
    own: Mapping[int, Sequence[Buffer]]
    """Each recipient, with the part that is for it alone."""

    def size_for(self, recipient: int) -> int:
        return self._shared_size + _size_of(self.own[recipient])

    @cached_property
    def _shared_size(self) -> int:
        return _size_of(self.shared)


def _size_of(pieces: Iterable[Buffer]) -> int:
    return sum(memoryview(piece).nbytes for piece in pieces)


@dataclass(frozen=True)
class Delivery:
    """A message as its recipient holds it."""

    message: int
    sender: int
    shared: Buffer
    own: Buffer
    arrived: Sequence[tuple[int, int]] | None = None
    """The sorted (start, stop) byte ranges of `shared` that came, or None if all of it did."""


@dataclass(frozen=True)
class Estimate:
    """What a transport has measured of its path to one peer. None: not known yet."""

    rate: float | None = None
    """Bits a second."""
    loss: float | None = None
