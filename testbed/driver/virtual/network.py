"""What the simulation asks of its network, be that modems and packets or the ideal transport."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import Any

from testbed.core.delivery import Delivery, Send
from testbed.core.events import Event
from testbed.core.events.link import LinkCounters, RadioOrder
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.plugins import Choice
from testbed.link.network import NetworkSpec
from testbed.scenario.transports import IdealTransport
from testbed.transport.base import NEVER
from testbed.transport.station import Station


class SimulatedNetwork(ABC):
    """Its user sends, runs it on, and empties `events` and `deliveries`."""

    def __init__(self) -> None:
        self.now = 0.0
        self.events: deque[Arrived | SendEnded] = deque()
        self.deliveries: deque[tuple[int, Delivery]] = deque()
        """Each with its recipient. Recipients may share their buffers."""

    def run_until(self, end: float) -> None:
        """Stops early at a delivery. How time is cut into calls changes no result."""
        while not self.deliveries:
            at = self.next_event()
            if at > end or at == NEVER:
                self.now = self.now if end == NEVER else max(self.now, end)
                return
            self.step(at)

    def control(self, order: RadioOrder) -> None:  # noqa: B027
        """A server's order to its base station."""

    @abstractmethod
    def send(self, node: int, send: Send) -> None:
        """The pieces must not change afterwards."""

    @abstractmethod
    def cancel(self, node: int, message: int) -> None: ...

    @abstractmethod
    def crash(self, node: int) -> None:
        """Its sends end with no event, and nothing reaches it. A router forwards nothing."""

    @abstractmethod
    def restart(self, node: int) -> None:
        """It starts afresh, whether it had crashed or not. Sends to it that are open go on."""

    @abstractmethod
    def next_event(self) -> float:
        """Nothing happens before this time, which is infinite if nothing is left to do."""

    @abstractmethod
    def step(self, now: float) -> None:
        """Moves the clock on, to `next_event` at most, and does what is due."""

    @abstractmethod
    def start_clock(self) -> None:
        """Round 1 begins now, and with it schedules and traces."""

    @abstractmethod
    def counters(self) -> LinkCounters: ...

    @abstractmethod
    def finish(self) -> list[Event]:
        """Gives up the open sends. Returns the last events, the accounts, and LinkMeasured."""


def open_network(
    network: NetworkSpec, transport: Choice[Any], backhauls: Mapping[int, Choice[Any]] = {}
) -> SimulatedNetwork:
    """`backhauls` gives the edges whose backhaul has another transport.

    It imports only the kind of network that is needed, since numba is slow to load.
    """
    if transport.plugin is IdealTransport and network.radios:
        from testbed.driver.virtual.ideal_radio import IdealRadioNetwork

        return IdealRadioNetwork(network)
    if transport.plugin is IdealTransport:
        from testbed.driver.virtual.ideal import IdealNetwork

        return IdealNetwork(network)
    from testbed.driver.virtual.counted_code import CountedCode
    from testbed.driver.virtual.modems import ModemNetwork
    from testbed.link.routed import RoutedAir
    from testbed.link.virtual import VirtualAir

    def new_transport(station: Station) -> Any:
        edge = station.backhaul
        choice = transport if edge is None else backhauls.get(edge, transport)
        return choice.plugin(choice.options, station)

    air = RoutedAir(network) if network.topology.routers else VirtualAir(network)
    air.start_clock(NEVER)
    return ModemNetwork(air, new_transport, CountedCode())
