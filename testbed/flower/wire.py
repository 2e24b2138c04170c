"""Requests and replies on their way to the message layer and the transport, and back."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec
from flwr.app import Error, Message, RecordDict

from testbed.core.events.learning import MessageSent
from testbed.flower.driver import Driver, TransportPort
from testbed.flower.messages import Envelope
from testbed.flower.parcels import Splitter, join, request_parcel, split
from testbed.message.endpoint import Packed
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


def parcel_to_request(parcel: Parcel) -> tuple[RecordDict, Envelope]:
    header = _HEADER.decode(parcel.header)
    assert header.envelope
    return join(bytes(header.content), parcel.records), header.envelope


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


def transmit(
    driver: Driver,
    port: TransportPort,
    packed: Packed,
    client: int | None,
    round: int,
    kind: str,
    deadline: float,
    codec_seconds: float,
) -> None:
    """Hands over the reply of a `client`, or else requests, and tells the experiment."""
    (send, raw_bytes), at = packed, driver.now()
    port.send(replace(send, ttl=deadline - at))
    for recipient, raw in raw_bytes.items():
        driver.report(
            MessageSent(
                message=send.message,
                client=recipient if client is None else client,
                direction="downlink" if client is None else "uplink",
                at=at,
                round=round,
                kind=kind,
                raw_bytes=raw,
                payload_bytes=send.size_for(recipient),
                codec_seconds=codec_seconds,
            )
        )
