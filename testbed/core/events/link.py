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
    radios: dict[int, dict[str, Any]] = msgspec.field(default_factory=dict)
    """Each client's resolved radio, as written."""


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


class RadioOrder(Event, frozen=True):
    """From a server to the air: what a base station decides."""


class ClientsAsked(RadioOrder, frozen=True):
    """An exchange begins. `fdma` splits the band among its clients, and a multicast suits them."""

    clients: list[int]
    busy: list[int]
    """Those that have not yet answered an earlier exchange."""


class RadioAssigned(RadioOrder, frozen=True):
    """Each value holds until it is changed, and None undoes it."""

    shares: dict[int, float | None]
    """By client: of the band, or of a plain cell's rate, in both directions."""
    powers: dict[int, float | None]
    """By client: the most that it sends with, in watts."""


class ReadCounters(Event, frozen=True):
    """The air answers with LinkCounters."""


class Counts(msgspec.Struct, frozen=True):
    packets: int = 0
    wire_bytes: int = 0
    dropped: int = 0
    overflowed: int = 0
    air_bytes: int = 0
    """`wire_bytes` without the packets that overflowed a queue, and so never used the link."""


class AirTime(msgspec.Struct, frozen=True):
    """By node: how long its radio has sent and received, and the energy that it has radiated."""

    uplink_seconds: list[float]
    downlink_seconds: list[float]
    radiated_joules: list[float]


class LinkCounters(Event, frozen=True):
    """Totals over the clients' links since the air started."""

    uplink: Counts
    downlink: Counts
    """A broadcast packet is offered once here, and once to each client below."""
    client_uplinks: list[Counts]
    client_downlinks: list[Counts]
    """By node. Any nodes between the clients and the server follow the clients."""
    air_time: AirTime | None = None
    """None without `radio`."""


class CountersChanged(Event, frozen=True):
    """Stands for the next LinkCounters, with only the nodes whose values differ from the last."""

    uplink: Counts
    downlink: Counts
    client_uplinks: dict[int, Counts]
    client_downlinks: dict[int, Counts]
    air_time: list[dict[int, float]]
    """For each field of AirTime."""


class LinkMeasured(Event, frozen=True):
    """The air's closing report on itself."""

    rows: list[dict[str, Any]]
    """One for each directed link: what was asked beside what was measured."""
    notes: list[str]
    """Where the link did not hold, each with its fix."""
    traffic: list[dict[str, Any]] = msgspec.field(default_factory=list)
    """One for each source of competing traffic, whose packets are in no other count."""
