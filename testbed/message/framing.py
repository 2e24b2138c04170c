"""How a message lies in the two parts of a Send. Array data is never copied here.

    own:     contents with side information, the parcel's header, catch-up blocks
    shared:  the list of the message's blocks, then each block's head and body

Over a transport that leaves erasures, the list and the heads move to the end of `own`, so that
`shared` holds nothing but values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import astuple

from testbed.codec.base import Ranges
from testbed.codec.header import read_length, without_defaults, write_length
from testbed.core.delivery import Buffer, Delivery

LAST_VALUE = -1
"""In place of a version's number: the same record of this client's last reply."""
E = TypeVar("E", bound=msgspec.Struct)
T = TypeVar("T")


class Mode(IntEnum):
    WHOLE = 0
    """Values that stand alone and take the codec's options, such as activations."""
    RESIDUAL = 1
    UPDATE = 2
    """Without a reference, but one of a series whose errors are fed back, such as gradients."""
    KEY_FRAME = 3
    """A whole model, which a codec treats gently."""
    LATE_KEY_FRAME = 4
    """The same for a client that is first sampled later. It is coarser, as there may be many."""


class Label(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Says what one record's stream holds."""

    record: str
    mode: Mode = Mode.WHOLE
    reference: int = 0
    """The number of the version that it continues, LAST_VALUE, or 0 for none."""
    number: int = 0
    """In a request, that of the version which it makes. In a reply, its slot if needed."""
    keep: bool = False
    """It belongs to a series: a residual joins the history, and a whole is the last value."""
    exact: bytes = b""
    """A bit for each array that travels as itself, without loss."""
    positive: bytes = b""
    """A bit for each array of a residual that must not turn negative."""
    clipped: bool = False
    """It lay within the request's clipping norm of its reference, and must arrive within it."""
    scale: float = 1  # A whole number takes one byte.
    """Of the decoded values."""
    round: int = 0
    """In a request, for a seeded codec: when it was coded. A block may be sent again later."""
    like: int = 0
    """For an update, the number of a version whose names and shapes it has."""


@dataclass(frozen=True)
class Block:
    """One record as a codec stream. A block that was read has one piece in each list, or none."""

    label: Label
    head: Sequence[Buffer]
    body: Sequence[Buffer] = ()
    arrived: Ranges | None = None
    """The byte ranges of the body that came, or None if all of it did."""
    squared_error: float = 0.0
    """Known to its encoder alone, as are the energy and the count of the values it is of."""
    energy: float = 0.0
    lossy_values: int = 0

    @property
    def size(self) -> int:
        return size_of(self.head) + size_of(self.body)

    def named(self, record: str) -> "Block":
        return replace(self, label=msgspec.structs.replace(self.label, record=record))

    def without_erasures(self) -> "Block":
        """The same stream, all in the part that always arrives."""
        return replace(self, head=[*self.head, *self.body], body=())


class NoiseDraw(msgspec.Struct, frozen=True, array_like=True):
    """The noise that one message meets."""

    power: float
    seed: int


class Seeding(msgspec.Struct, frozen=True, array_like=True):
    """What a client must be told for its end of a seeded codec."""

    seed: int = 0
    round: int = 0
    client: int = 0


class Effect(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """How a record of the replies has been seen to move a record of the requests."""

    slot: int
    """Of the record that it moves."""
    gain: float | None = None
    """That record moves by the gain times the mean reply. None: the replies are versions of it."""


class RequestInfo(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: name[0]):
    """Side information: what the server's endpoint tells a client's beside the parcel."""

    references: list[int] = []
    """Beside those that the request makes, the ones that a reply may refer to."""
    pinned: list[int] = []
    """Further ones, which the server may yet code against."""
    last_values: list[int] = []
    """The slots of this client's replies whose last value the server holds."""
    taken: int | None = None
    """The last reply with feedback that the server has used."""
    open: list[int] = []
    """Other requests whose replies the server still waits for."""
    effects: dict[int, Effect] = {}
    """By the slot of the reply's record."""
    for_training: bool = msgspec.field(default=False, name="T")
    clipping_norm: float | None = None
    model_wanted: bool = False
    noise: NoiseDraw | None = None
    faded: bool = False
    codec: dict[str, Any] = msgspec.field(default={}, name="C")
    """Options that the server has assigned to the reply's codec."""
    seeding: Seeding | None = msgspec.field(default=None, name="S")


class ReplyInfo(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: name[0]):
    feedback: bool = False
    """The client's state depends on whether the server uses this reply."""
    refusal: str = ""
    """Why the client could not use the request."""
    out_of_step: bool = False


_Entry = tuple[Label, int, int]  # With the sizes of its head and body.


class _Contents(msgspec.Struct, Generic[E], array_like=True, omit_defaults=True):
    info: E
    header_size: int
    catch_ups: list[_Entry] = []
    blocks: list[_Entry] = []


def write_shared(blocks: Sequence[Block], erasures: bool) -> list[Buffer]:
    if erasures:
        return [piece for block in blocks for piece in block.body]
    return [_describe(_entries(blocks)), *_pieces(blocks)] if blocks else []


def write_own(
    info: RequestInfo | ReplyInfo,
    header: bytes,
    catch_ups: Sequence[Block] = (),
    blocks: Sequence[Block] = (),
    erasures: bool = False,
) -> list[Buffer]:
    blocks = blocks if erasures else []
    contents = _Contents(info, len(header), _entries(catch_ups), _entries(blocks))
    heads = [piece for block in blocks for piece in block.head]
    return [_describe(contents), header, *_pieces(catch_ups), *heads]


def read(
    delivery: Delivery, info: type[E], erasures: bool
) -> tuple[E, bytes, list[Block], list[Block]]:
    """The side information, the header, the catch-up blocks and the message's blocks."""
    own, shared = _Reader(delivery.own), _Reader(delivery.shared)
    contents = own.description(_Contents[info])  # type: ignore[valid-type]
    header = bytes(own.take(contents.header_size))
    catch_ups = [_read_block(entry, own, own) for entry in contents.catch_ups]
    if erasures:
        blocks = [_read_block(entry, own, shared, delivery.arrived) for entry in contents.blocks]
    else:
        entries = shared.description(list[_Entry]) if len(delivery.shared) else []
        blocks = [_read_block(entry, shared, shared) for entry in entries]
    return contents.info, header, catch_ups, blocks


class _Reader:
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self.position = 0

    def take(self, size: int) -> memoryview:
        self.position += size
        return self._data[self.position - size : self.position]

    def description(self, kind: type[T]) -> T:
        size, self.position = read_length(self._data, self.position)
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
    return write_length(len(encoded)) + encoded


def _entries(blocks: Sequence[Block]) -> list[Any]:
    defaults = (None, *astuple(Label(""))[1:])
    return [
        (without_defaults(astuple(block.label), defaults), size_of(block.head), size_of(block.body))
        for block in blocks
    ]


def _pieces(blocks: Sequence[Block]) -> list[Buffer]:
    return [piece for block in blocks for piece in (*block.head, *block.body)]


def size_of(pieces: Sequence[Buffer]) -> int:
    return sum(map(len, pieces))
