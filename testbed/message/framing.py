"""How a message lies in the two parts of a payload. Array data is never copied here.

    own:     contents, the parcel's header, catch-up blocks
    shared:  the list of the message's blocks, then each block's head and body

Over a transport that leaves holes, the list and the heads move to the end of `own`, so that
`shared` holds nothing but values.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, TypeVar

import msgspec

from testbed.core.delivery import Buffer, Delivery

_LENGTH = struct.Struct("<I")
Ranges = Sequence[tuple[int, int]]
E = TypeVar("E", bound=msgspec.Struct)
T = TypeVar("T")


class Role(IntEnum):
    MODEL = 0
    """Whole weights, which a codec treats gently."""
    DIFFERENCE = 1
    PLAIN = 2
    """Values that stand alone and take the codec's settings, such as activations."""


class Label(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Says what one record's stream holds."""

    record: str
    role: Role = Role.PLAIN
    track: int = 0
    """The server's model that this is, or is an update of. 0 for transient arrays."""
    version: int = 0
    depth: int = 0
    """How many earlier differences the codec was given."""
    whole: bytes = b""
    """A bit for each array of a difference that travels as itself."""
    positive: bytes = b""
    """A bit for each array of a difference that must not turn negative."""


@dataclass(frozen=True)
class Block:
    """One record as a codec stream. A block that was read has one piece in each list, or none."""

    label: Label
    head: Sequence[Buffer]
    body: Sequence[Buffer] = ()
    arrived: Ranges | None = None
    """The byte ranges of the body that came, or None if all of it did."""

    @property
    def size(self) -> int:
        return size_of(self.head) + size_of(self.body)

    def without_holes(self) -> "Block":
        """The same stream, all in the part that always arrives."""
        return Block(self.label, [*self.head, *self.body])


@dataclass(frozen=True)
class Frame(Generic[E]):
    envelope: E
    header: bytes
    catch_ups: list[Block]
    blocks: list[Block]


_Entry = tuple[Label, int, int]  # With the sizes of its head and body.


class _Contents(msgspec.Struct, Generic[E], array_like=True, omit_defaults=True):
    envelope: E
    header_size: int
    catch_ups: list[_Entry] = []
    blocks: list[_Entry] = []


def write_shared(blocks: Sequence[Block], holes: bool) -> list[Buffer]:
    if holes:
        return [piece for block in blocks for piece in block.body]
    return [_describe(_entries(blocks)), *_pieces(blocks)] if blocks else []


def write_own(frame: Frame[E], holes: bool) -> list[Buffer]:
    blocks = frame.blocks if holes else []
    contents = _Contents(
        frame.envelope, len(frame.header), _entries(frame.catch_ups), _entries(blocks)
    )
    heads = [piece for block in blocks for piece in block.head]
    return [_describe(contents), frame.header, *_pieces(frame.catch_ups), *heads]


def read(delivery: Delivery, envelope: type[E], holes: bool) -> Frame[E]:
    own, shared = _Reader(delivery.own), _Reader(delivery.shared)
    contents = own.description(_Contents[envelope])  # type: ignore[valid-type]
    header = bytes(own.take(contents.header_size))
    catch_ups = [_read_block(entry, own, own) for entry in contents.catch_ups]
    if holes:
        blocks = [_read_block(entry, own, shared, delivery.arrived) for entry in contents.blocks]
    else:
        entries = shared.description(list[_Entry]) if len(delivery.shared) else []
        blocks = [_read_block(entry, shared, shared) for entry in entries]
    return Frame(contents.envelope, header, catch_ups, blocks)


class _Reader:
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self.position = 0

    def take(self, size: int) -> memoryview:
        self.position += size
        return self._data[self.position - size : self.position]

    def description(self, kind: type[T]) -> T:
        (size,) = _LENGTH.unpack(self.take(_LENGTH.size))
        return msgspec.msgpack.decode(self.take(size), type=kind)


def _read_block(
    entry: _Entry, heads: _Reader, bodies: _Reader, arrived: Ranges | None = None
) -> Block:
    label, head_size, body_size = entry
    head = heads.take(head_size)
    if not body_size:
        return Block(label, [head])
    offset = bodies.position
    if arrived is not None:
        clipped = ((max(a - offset, 0), min(b - offset, body_size)) for a, b in arrived)
        arrived = [(start, stop) for start, stop in clipped if start < stop]
    return Block(label, [head], [bodies.take(body_size)], arrived)


def _describe(value: object) -> bytes:
    encoded = msgspec.msgpack.encode(value)
    return _LENGTH.pack(len(encoded)) + encoded


def _entries(blocks: Sequence[Block]) -> list[_Entry]:
    return [(block.label, size_of(block.head), size_of(block.body)) for block in blocks]


def _pieces(blocks: Sequence[Block]) -> list[Buffer]:
    return [piece for block in blocks for piece in (*block.head, *block.body)]


def size_of(pieces: Sequence[Buffer]) -> int:
    return sum(map(len, pieces))
