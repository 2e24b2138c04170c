"""The driver of edge servers and relays. Their cores run in the simulator's own process."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from testbed.core.delivery import Delivery
from testbed.core.events import Event
from testbed.core.events.edges import Forwarded
from testbed.core.events.learning import AppOrder, MessageSent
from testbed.driver.virtual.clients import Clients
from testbed.driver.virtual.node_driver import NodeDriver
from testbed.driver.virtual.simulation import Simulation
from testbed.flower.edges.node import open_edge
from testbed.runtime.orders import AppOrders
from testbed.scenario import Scenario


class VirtualEdge(NodeDriver):
    def __init__(self, simulation: Simulation, order: AppOrder, measures: bool) -> None:
        """If it `measures`, its work takes its CPU time, and else none."""
        super().__init__(simulation, order.node)
        self._measures = measures
        self._at, self._cpu, self._timer = simulation.now, time.thread_time(), math.inf
        self.up = True
        self._core = open_edge(order, self, self)

    def deliver(self, node: int, delivery: Delivery) -> None:
        self._work(partial(self._core.receive, delivery))

    def tell(self, event: Event) -> None:
        self._work(partial(self._core.handle, event))

    def now(self) -> float:
        if self._measures:
            before, self._cpu = self._cpu, time.thread_time()
            self._at += self._cpu - before
        return self._at

    def _work(self, action: Callable[[], None]) -> None:
        if not self.up:
            return
        self._at, self._cpu = max(self._at, self._simulation.now), time.thread_time()
        action()
        if (wake := self._core.wake_at()) < self._timer:
            self._timer = wake
            self._simulation.at(wake, partial(self._ring, wake))

    def _ring(self, timer: float) -> None:
        if timer == self._timer:
            self._timer = math.inf
            self._work(self._core.advance)


class Edges:
    """Starts and ends the edges that have a core. A relay of packets is the network's."""

    def __init__(
        self,
        simulation: Simulation,
        scenario: Scenario,
        orders: AppOrders,
        clients: Clients,
        measures: bool,
    ) -> None:
        self._simulation, self._orders, self._measures = simulation, orders, measures
        self._clients, self._routers = clients, scenario.topology.routers
        self._edges: dict[int, VirtualEdge] = {}
        self._starts: defaultdict[int, int] = defaultdict(int)
        self._stored: dict[tuple[int, int], MessageSent] = {}
        """The requests on their way to a relay, by message and client."""
        for edge in scenario.edges:
            self.start(edge.node)
            if edge.settings.aggregate == "store":
                clients.relayed.update(edge.clients)
        if clients.relayed:
            simulation.listeners[MessageSent].append(self._hold)
            simulation.listeners[Forwarded].append(self._release)

    def start(self, node: int) -> None:
        if node not in self._routers:
            order = self._orders.of(node, self._starts[node])
            edge = self._edges[node] = VirtualEdge(self._simulation, order, self._measures)
            self._simulation.nodes[node] = edge
            self._starts[node] += 1

    def end(self, node: int) -> None:
        if node in self._edges:
            self._edges[node].up = False

    def tell(self, node: int, event: Event) -> None:
        self._edges[node].tell(event)

    def _hold(self, sent: MessageSent) -> None:
        if sent.direction == "downlink" and sent.client in self._clients.relayed:
            self._stored[sent.message, sent.client] = sent

    def _release(self, event: Forwarded) -> None:
        self._clients.expect(self._stored.pop((event.message, event.client)))
