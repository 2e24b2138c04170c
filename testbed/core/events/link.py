"""Between the experiment and the air."""

from typing import Any

import msgspec

from testbed.core.events import Event


class AirOrder(Event, frozen=True):
    """Starts the air. It comes with the network namespaces of the server and of each client."""

    emulator: str
    in_containers: bool
    seed: int
    links: list[dict[str, Any]]
    """Each client's resolved link, as written."""
    cell: dict[str, Any] | None
    pcap_folder: str | None


class AirReady(Event, frozen=True):
    """Every node's namespace holds its end of a link."""

    emulator: str


class StartClock(Event, frozen=True):
    """Round 1 begins, and with it schedules and traces."""

    at: float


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
    """Totals since the air started."""

    uplink: Counts
    downlink: Counts
    """A broadcast packet is offered once here, and once to each client below."""
    client_uplinks: list[Counts]
    client_downlinks: list[Counts]


class LinkMeasured(Event, frozen=True):
    """The air's closing account of itself."""

    rows: list[dict[str, Any]]
    """One for each client and direction: what was asked beside what was measured."""
    notes: list[str]
    """Where the link did not hold, each with its mend."""
