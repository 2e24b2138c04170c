"""One run on the virtual clock: its parts, its rounds and its end."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from testbed.core.counter_changes import changes
from testbed.core.events import Event
from testbed.core.events.learning import AppFinished, RoundStarting
from testbed.core.events.link import LinkCounters, StartClock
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
from testbed.driver.virtual.threads import waits_without_end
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
        self._counters: LinkCounters | None = None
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
        in_app = self._playing and not self._server.server.completed and waits.are_unused()
        if not in_app or seen_at != self._seen_at:
            self._standstill.reset()
        elif frames := waits.threads.frames():
            frame = next((each for each in frames if not waits_without_end(each)), frames[0])
            if self._standstill.holds(frame, waits_without_end(frame)):
                raise waits_for_ever(frame)

    def _start_round(self, number: int) -> None:
        report = self._simulation.report
        report(self._read_counters())
        report(RoundStarting(number))
        self._faults.start_round(number)
        if not self._started:
            self._started = True
            self._network.start_clock()
            report(StartClock(self._simulation.now))

    def _read_counters(self) -> Event:
        before, now = self._counters, self._network.counters()
        self._counters = now
        return changes(before, now) if before else now

    def _close(self) -> None:
        if self._playing:
            self._playing = False
            self._server.lock.acquire()  # For good, since the app may have left threads running.
            last = self._network.finish()
            for event in (self._read_counters(), *last):
                self._simulation.report(event)
