"""What crosses a backhaul: the requests of many clients in one message, and their answers."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec
import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from testbed.core.delivery import Delivery
from testbed.flower.messages import Envelope
from testbed.flower.parcels import Splitter, join, request_parcel
from testbed.flower.wire import parcel_to_reply, reply_to_parcel
from testbed.message.parcel import Parcel

T = TypeVar("T")
_LENGTH = struct.Struct("<I")
_NUMBERS_A_START = 1 << 18


def first_number(starts: int) -> int:
    """Of an edge's messages, so that none is taken for one from before its restart."""
    return 1 + starts * _NUMBERS_A_START


def prefix(value: object) -> bytes:
    """To put before the recipient's own part of a message."""
    packed = msgspec.msgpack.encode(value)
    return _LENGTH.pack(len(packed)) + packed


def take_prefix(delivery: Delivery, kind: type[T]) -> tuple[T, Delivery]:
    own = memoryview(delivery.own)
    end = _LENGTH.size + _LENGTH.unpack_from(own)[0]
    value = msgspec.msgpack.decode(own[_LENGTH.size : end], type=kind)
    return value, replace(delivery, own=own[end:])


class _Requests(msgspec.Struct, array_like=True):
    wait: float
    descriptions: list[msgspec.Raw]
    members: list[tuple[int, Envelope, int]]
    """Each client, with the place of its description."""


def bundle_requests(
    envelopes: Mapping[int, Envelope], contents: Mapping[int, RecordDict], wait: float
) -> Parcel:
    """The contents must have equal arrays. `wait` is how long the server waits for the replies."""
    splitter, (first, envelope) = Splitter(), next(iter(envelopes.items()))
    distinct = {id(contents[client]): contents[client] for client in envelopes}
    parts = {key: splitter.split(content) for key, content in distinct.items()}
    places: dict[bytes, int] = {}
    members = [
        (client, each, places.setdefault(parts[id(contents[client])][0], len(places)))
        for client, each in envelopes.items()
    ]
    header = msgspec.msgpack.encode(_Requests(wait, list(map(msgspec.Raw, places)), members))
    records = parts[id(contents[first])][1]
    return request_parcel(contents[first], envelope.message_type, header, records)


def open_requests(parcel: Parcel) -> tuple[dict[int, Envelope], dict[int, RecordDict], float]:
    """The inverse. The contents share their ArrayRecords, so that they can share a broadcast."""
    bundle = msgspec.msgpack.decode(parcel.header, type=_Requests)
    first, *others = map(bytes, bundle.descriptions)
    contents = [join(first, parcel.records)]
    for description in others:
        contents.append(join(description, {}))
        contents[-1].update(arrays_in(contents[0]))
    envelopes = {client: envelope for client, envelope, _ in bundle.members}
    return envelopes, {client: contents[at] for client, _, at in bundle.members}, bundle.wait


def arrays_in(content: RecordDict) -> dict[str, ArrayRecord]:
    """Unlike `array_records`, this makes no cycle that would keep old models in memory."""
    return {name: each for name, each in content.items() if isinstance(each, ArrayRecord)}


class Missed(msgspec.Struct, array_like=True):
    """The edge went on without this client's reply."""

    client: int
    cause: str
    timed_out: bool = False


class Answer(msgspec.Struct, array_like=True):
    """One client's reply, or the mean of several clients' replies."""

    clients: list[int]
    header: bytes
    arrays: dict[str, dict[str, tuple[str, tuple[int, ...], bytes]]] | None
    """Type, shape and bytes. None for the one answer whose arrays go through the codec."""

    def reply(self, bundle: Parcel, request: Message) -> Message:
        if self.arrays is None:
            return parcel_to_reply(Parcel(self.header, bundle.records), request)
        records = {
            record: {
                name: np.frombuffer(data, dtype).reshape(shape)
                for name, (dtype, shape, data) in arrays.items()
            }
            for record, arrays in self.arrays.items()
        }
        return parcel_to_reply(Parcel(self.header, records), request)


def bundle_answers(replies: Sequence[tuple[list[int], Message]], missed: list[Missed]) -> Parcel:
    """The codec knows a record by its name, so it gets the arrays only if one reply has any."""
    parcels = [(clients, reply_to_parcel(reply)) for clients, reply in replies]
    with_arrays = [parcel for _, parcel in parcels if parcel.records]
    coded = with_arrays[0] if len(with_arrays) == 1 else None
    answers = []
    for clients, parcel in parcels:
        arrays = None
        if parcel is not coded:
            arrays = {
                record: {name: (a.dtype.str, a.shape, a.tobytes()) for name, a in values.items()}
                for record, values in parcel.records.items()
            }
        answers.append(Answer(clients, parcel.header, arrays))
    return Parcel(msgspec.msgpack.encode((answers, missed)), coded.records if coded else {})


def open_answers(parcel: Parcel) -> tuple[list[Answer], list[Missed]]:
    return msgspec.msgpack.decode(parcel.header, type=tuple[list[Answer], list[Missed]])
