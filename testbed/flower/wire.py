"""Requests and replies in the form that the message layer takes."""

from collections.abc import Mapping

import msgspec
from flwr.app import Error, Message, RecordDict

from testbed.flower.messages import Envelope, request_from
from testbed.flower.parcels import Splitter, join, request_parcel, split
from testbed.message.parcel import Parcel


class _Header(msgspec.Struct, array_like=True, omit_defaults=True):
    envelope: Envelope | None
    """A reply needs none: the server still has the request."""
    content: msgspec.Raw
    error: tuple[int, str | None] | None = None


_HEADER = msgspec.msgpack.Decoder(_Header)


def requests_to_parcels(
    envelopes: Mapping[int, Envelope], contents: Mapping[int, RecordDict]
) -> dict[int, Parcel]:
    """Clients that get the same arrays get the same array objects."""
    splitter = Splitter()
    distinct = {id(contents[client]): contents[client] for client in envelopes}
    parts = {key: splitter.split(content) for key, content in distinct.items()}
    parcels = {}
    for client, envelope in envelopes.items():
        description, records = parts[id(contents[client])]
        header = _header(envelope, description)
        parcels[client] = request_parcel(contents[client], envelope.message_type, header, records)
    return parcels


def parcel_to_request(parcel: Parcel, client: int) -> tuple[Message, Envelope]:
    header = _HEADER.decode(parcel.header)
    assert header.envelope
    content = join(bytes(header.content), parcel.records)
    return request_from(content, header.envelope, client), header.envelope


def reply_to_parcel(reply: Message) -> Parcel:
    error = (reply.error.code, reply.error.reason) if reply.has_error() else None
    description, records = split(RecordDict() if error else reply.content)
    return Parcel(_header(None, description, error), records)


def _header(
    envelope: Envelope | None, description: bytes, error: tuple[int, str | None] | None = None
) -> bytes:
    return msgspec.msgpack.encode(_Header(envelope, msgspec.Raw(description), error))


def parcel_to_reply(parcel: Parcel, request: Message) -> Message:
    """Addresses the reply from the request, since some of Flower's mods get that wrong."""
    header = _HEADER.decode(parcel.header)
    if header.error:
        return Message(Error(*header.error), reply_to=request)
    return Message(join(bytes(header.content), parcel.records), reply_to=request)
