"""A message without Flower, and what the endpoints make of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from testbed.codec.base import Arrays
from testbed.core.delivery import Payload
from testbed.core.events.message import RecordCounts


@dataclass(frozen=True)
class Parcel:
    """The endpoints keep its arrays without a copy, so nobody may change them afterwards."""

    header: bytes
    """All that is no array. It arrives exactly, whatever the codec, noise or transport."""
    records: Mapping[str, Arrays] = field(default_factory=dict)
    clipping_norm: float | None = None
    """Of a request: the bound that it asks the client to hold its update to."""
    model_wanted: bool = False
    """Of a request: it asks for the client's model, which the server will start from."""


@dataclass(frozen=True)
class Outgoing:
    """One send for the transport."""

    payload: Payload
    raw_bytes: Mapping[int, int]
    """What `payload.size_for` would be without a codec."""
    counts: dict[str, RecordCounts] = field(default_factory=dict)
    """By record, for all recipients together."""


@dataclass(frozen=True)
class Incoming:
    parcel: Parcel
    counts: dict[str, RecordCounts] = field(default_factory=dict)
    """By record, the noise that the server added."""


class Dropped(Exception):
    """A message came, but cannot be used. Like any lost update it is a result, not a failure."""


class OutOfStep(Dropped):
    """A client was sent a residual from a reference that it does not hold."""
