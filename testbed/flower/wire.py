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

# A parcel's header. The server still has the request, so a reply has its error or None instead.
_REQUEST = msgspec.msgpack.Decoder(tuple[Envelope, msgspec.Raw])
_REPLY = msgspec.msgpack.Decoder(tuple[tuple[int, str | None] | None, msgspec.Raw])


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
        header = msgspec.msgpack.encode((envelope, msgspec.Raw(description)))
        parcels[client] = request_parcel(contents[client], envelope.message_type, header, records)
    return parcels


def parcel_to_request(parcel: Parcel) -> tuple[RecordDict, Envelope]:
    envelope, description = _REQUEST.decode(parcel.header)
    return join(bytes(description), parcel.records), envelope


def reply_to_parcel(reply: Message) -> Parcel:
    error = (reply.error.code, reply.error.reason) if reply.has_error() else None
    description, records = split(RecordDict() if error else reply.content)
    return Parcel(msgspec.msgpack.encode((error, msgspec.Raw(description))), records)


def parcel_to_reply(parcel: Parcel, request: Message) -> Message:
    """Addresses the reply from the request, since some of Flower's mods get that wrong."""
    error, description = _REPLY.decode(parcel.header)
    if error:
        return Message(Error(*error), reply_to=request)
    return Message(join(bytes(description), parcel.records), reply_to=request)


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
