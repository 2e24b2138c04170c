"""Between the experiment and a modem. (message, client, direction) names a transfer."""

from typing import Any, Literal

import msgspec

from testbed.core.events import Event
from testbed.core.nodes import Direction
from testbed.core.topology import Topology


class ModemOrder(Event, frozen=True):
    """Starts a modem. It comes with the socket to its app process."""

    node: int
    topology: Topology
    transport: dict[str, Any]
    backhauls: dict[int, dict[str, Any]] = msgspec.field(default_factory=dict)
    """By edge: the transport of its backhaul, where that is another."""
    connection: int = 0
    """How often the node has been started before."""


class Arrived(Event, frozen=True):
    """The receiving modem holds all that it will get of a message."""

    message: int
    client: int
    direction: Direction
    at: float
    whole: bool
    cpu_seconds: float


class SendEnded(Event, frozen=True):
    """The sending modem has let go of a message. One that timed out may still have arrived."""

    message: int
    client: int
    direction: Direction
    at: float
    outcome: Literal["delivered", "timeout", "error"]
    cpu_seconds: float


class ModemAccount(Event, frozen=True):
    """A modem's closing account of itself."""

    node: int
    active_seconds: float
    """Time with a transfer open."""
    cpu_seconds: float
    """CPU time used in that time."""
    starved_seconds: float
    """The part of that time in which it was ready to run but had no CPU."""
    socket_drops: int
    """Datagrams that crossed the link and found the modem's socket buffer full."""
    details: dict[str, int | float | str]
    """The transport's own counters, and the settings that really held."""
    stalled_seconds: float = 0.0
    """Time in which it had work due but neither ran nor waited for a CPU: it was stopped."""
