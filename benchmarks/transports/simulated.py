"""Transfers on the virtual clock, each set beside the least bytes and time that are possible."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from testbed.core.delivery import Send
from testbed.core.nodes import SERVER
from testbed.core.units import parse_rate, parse_seconds
from testbed.driver.virtual.network import open_network
from testbed.link.network import NetworkSpec
from testbed.scenario.transports import ALL_TRANSPORTS

_REQUEST_BYTES = 200  # As a query of Flower's has.
_PATIENCE, _REST = 3000.0, 1.0


@dataclass(frozen=True)
class Transfer:
    """Messages of one size, one after another. Clients upload when the server has asked them."""

    size: int
    link: Mapping[str, Any]
    """As in a scenario, with `rate`, `delay` and `loss` spelled out."""
    messages: int = 1
    clients: int = 1
    cell: Mapping[str, Any] | None = None
    """With a cell, the clients upload."""
    transport: Any = "fountain"
    reverse: Mapping[str, Any] = field(default_factory=dict)
    """What differs on the way back."""

    @property
    def delay(self) -> float:
        return parse_seconds(self.link["delay"])

    @property
    def floor_bytes(self) -> float:
        return self.clients * self.size / (1 - self.link["loss"])

    @property
    def floor_seconds(self) -> float:
        return 8 * self.floor_bytes / parse_rate((self.cell or self.link)["rate"]) + self.delay


class Outcome(NamedTuple):
    seconds: float
    """From the first send until the last recipient holds it all. Infinite after a time-out."""
    wire_bytes: float
    """Both ways, with feedback and overflow, until all is quiet again."""
    overflow: float
    """The share of the packets this way that a queue dropped."""
    began: float


def simulate(transfer: Transfer, seed: int) -> list[Outcome]:
    link = dict(transfer.link)
    if transfer.reverse:
        link["downlink" if transfer.cell else "uplink"] = dict(transfer.reverse)
    spec = NetworkSpec.star(link, transfer.clients, transfer.cell, seed)
    network = open_network(spec, ALL_TRANSPORTS.choose(transfer.transport))
    network.start_clock()
    body, outcomes = bytes(transfer.size), []
    first = bytes(_REQUEST_BYTES) if transfer.cell else body
    for message in range(1, transfer.messages + 1):
        before, end = network.counters(), network.now + _PATIENCE
        began, ended, left = math.inf if transfer.cell else network.now, math.inf, transfer.clients
        network.send(SERVER, Send(message, [first], dict.fromkeys(range(left), ())))
        while network.next_event() < end:
            network.run_until(network.next_event())
            while network.deliveries:
                node, _ = network.deliveries.popleft()
                if transfer.cell and node != SERVER:
                    began = min(began, network.now)
                    network.send(node, Send(message, [], {SERVER: [body]}))
                elif not (left := left - 1):
                    ended = network.now
        network.run_until(network.now + _REST)
        after = network.counters()
        both = (after.uplink, before.uplink), (after.downlink, before.downlink)
        now, then = both[not transfer.cell]
        overflow = (now.overflowed - then.overflowed) / (now.packets - then.packets)
        sent = sum(later.wire_bytes - earlier.wire_bytes for later, earlier in both)
        outcomes.append(Outcome(ended - began, sent, overflow, began))
    return outcomes
