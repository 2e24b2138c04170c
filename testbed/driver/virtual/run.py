"""One run on the virtual clock: its parts, its rounds and its end."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from testbed.core.events import Event
from testbed.core.events.learning import AppFinished, RoundStarting
from testbed.core.events.link import StartClock
from testbed.core.nodes import SERVER
from testbed.driver.virtual.analog import AnalogUplink
from testbed.driver.virtual.clients import Clients
from testbed.driver.virtual.edges import Edges
from testbed.driver.virtual.faults import FaultInjector
from testbed.driver.virtual.network import open_network
from testbed.driver.virtual.pool import WorkerPool
from testbed.driver.virtual.server import VirtualServer, waits_for_ever
from testbed.driver.virtual.simulation import Simulation
from testbed.driver.virtual.standstill import Standstill
from testbed.runtime.orders import AppOrders
from testbed.scenario import Scenario
from testbed.scenario.control import sums_over_the_air

_STANDSTILL_SECONDS = 20


class VirtualRun:
    def __init__(
        self,
        scenario: Scenario,
        orders: AppOrders,
        pool: WorkerPool,
        folder: Path,
        publish: Callable[[Event], None],
        abort: Callable[[BaseException], NoReturn],
    ) -> None:
        backhauls = {edge.node: edge.transport for edge in scenario.edges}
        self._network = open_network(scenario.network, scenario.transport, backhauls)
        self._simulation = simulation = Simulation(self._network, publish)
        self._clients = Clients(simulation, scenario, pool, folder)
        measures = any(device.work is None for device in scenario.devices())
        self._server = server = VirtualServer(simulation, orders.of(SERVER), measures, abort)
        if sums_over_the_air(scenario):
            simulation.nodes[SERVER] = self._clients.analog = AnalogUplink(server)
        edges = Edges(simulation, scenario, orders, self._clients, measures)
        self._faults = FaultInjector(simulation, scenario, self._clients, edges, server.tell)
        self._standstill = Standstill(_STANDSTILL_SECONDS)
        self._started = self._playing = False
        self._seen_at = 0.0
        server.on_round = self._start_round
        simulation.listeners[AppFinished].append(lambda _: self._close())

    def play(self) -> None:
        for event in self._clients.load():
            self._server.tell(event)
        self._faults.start()
        self._playing = True
        try:
            self._server.run()
        finally:
            self._close()

    def break_off(self) -> None:
        """From any thread."""
        self._server.server.break_off()

    def watch(self) -> None:
        """Now and then, from another thread. Raises if the app stands still outside our waits."""
        waits, (seen_at, self._seen_at) = self._server.waits, (self._seen_at, self._simulation.now)
        frames = waits.threads.frames()
        if not self._playing or waits.is_waiting or seen_at != self._seen_at or not frames:
            self._standstill.reset()
        elif self._standstill.holds(frames[0]):
            raise waits_for_ever(frames[0])

    def _start_round(self, number: int) -> None:
        report = self._simulation.report
        report(self._network.counters())
        report(RoundStarting(number))
        self._faults.start_round(number)
        if not self._started:
            self._started = True
            self._network.start_clock()
            report(StartClock(self._simulation.now))

    def _close(self) -> None:
        if self._playing:
            self._playing = False
            self._server.lock.acquire()  # For good, since the app may have left threads running.
            last = self._network.finish()
            for event in (self._network.counters(), *last):
                self._simulation.report(event)
