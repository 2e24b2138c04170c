"""What edge servers and relays are told, and what they report. `edge` is a node's number."""

from typing import Any

import msgspec

from testbed.core.events import Event
from testbed.core.nodes import Direction

BACKHAUL_MESSAGES = 1 << 23
"""Messages on a backhaul are numbered from here on, apart from those on the clients' links."""


class EdgeOrder(msgspec.Struct, frozen=True):
    """Of an edge that has a process: one that averages, or stores and forwards."""

    group: str
    rounds: int
    timeout: float | None
    messages: dict[str, Any] | None
    """The backhaul's message settings, as written. None for a relay."""


class EdgeLost(Event, frozen=True):
    """An edge is down, or has not joined yet. It follows a ClientLost for each of its clients."""

    edge: int
    cause: str
    back_in: int | None = None


class EdgeBack(Event, frozen=True):
    """A lost edge has started again, with no memory."""

    edge: int


class EdgeRoundEnded(Event, frozen=True):
    edge: int
    round: int
    edge_round: int
    started_at: float
    seconds: float
    updates_expected: int
    updates_delivered: int


class Wrapped(Event, frozen=True):
    """A message to or from a client behind a relay was handed to the backhaul's transport."""

    edge: int
    backhaul_message: int
    message: int
    client: int
    """The first, if it is for several."""
    direction: Direction
    at: float
    payload_bytes: int


class Forwarded(Event, frozen=True):
    """A relay has handed a request to the transport of its clients' links."""

    message: int
    client: int
    at: float
