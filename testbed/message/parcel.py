"""A message without Flower: what the endpoints take and give."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from testbed.codec.base import Arrays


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


class Dropped(Exception):
    """A message came, but cannot be used. Like any lost update it is a result, not a failure."""


class OutOfStep(Dropped):
    """A client was sent a residual from a reference that it does not hold."""
