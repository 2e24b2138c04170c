"""Between the experiment and the air."""

from typing import Any

import msgspec

from testbed.core.events import Event
from testbed.core.topology import Topology


class AirOrder(Event, frozen=True):
    """Starts the air. It comes with the network namespaces of the topology's nodes."""

    emulator: str
    in_containers: bool
    seed: int
    topology: Topology
    links: list[dict[str, Any]]
    """Each node's resolved link to its parent, as written."""
    cells: dict[int, dict[str, Any]]
    pcap_folder: str | None


class AirReady(Event, frozen=True):
    """Every node's namespace holds its end of a link."""

    emulator: str


class StartClock(Event, frozen=True):
    """Round 1 begins, and with it schedules and traces."""

    at: float


class SetRouter(Event, frozen=True):
    """A router that is down forwards nothing."""

    node: int
    up: bool


class ReadCounters(Event, frozen=True):
    """The air answers with LinkCounters."""


class Counts(msgspec.Struct, frozen=True):
    packets: int = 0
    wire_bytes: int = 0
    dropped: int = 0
    overflowed: int = 0
    air_bytes: int = 0
    """`wire_bytes` without the packets that overflowed a queue, and so never used the link."""


class LinkCounters(Event, frozen=True):
    """Totals over the clients' links since the air started."""

    uplink: Counts
    downlink: Counts
    """A broadcast packet is offered once here, and once to each client below."""
    client_uplinks: list[Counts]
    client_downlinks: list[Counts]
    """By node. Any nodes between the clients and the server follow the clients."""


class LinkMeasured(Event, frozen=True):
    """The air's closing report on itself."""

    rows: list[dict[str, Any]]
    """One for each directed link: what was asked beside what was measured."""
    notes: list[str]
    """Where the link did not hold, each with its fix."""
