"""Takes nodes down and brings them back, as the scenario's faults and dying workers ask."""

import signal
from collections.abc import Callable, Iterable

from testbed.core.events import Event
from testbed.core.outages import Outages
from testbed.driver.virtual.clients import Clients
from testbed.driver.virtual.edges import Edges
from testbed.driver.virtual.jobs import HUNG
from testbed.driver.virtual.simulation import Simulation
from testbed.scenario import Scenario
from testbed.scenario.edge import faults_by_node
from testbed.scenario.faults import Faults


class FaultInjector:
    def __init__(
        self,
        simulation: Simulation,
        scenario: Scenario,
        clients: Clients,
        edges: Edges,
        tell_server: Callable[[Event], None],
    ) -> None:
        self._simulation, self._clients, self._tell_server = simulation, clients, tell_server
        self._edges, self._topology = edges, scenario.topology
        self._faults, self._outages = faults_by_node(scenario), Outages(scenario.topology)
        no_faults = Faults()
        self._planned = {node for node, faults in self._faults.items() if faults != no_faults}
        self._down: set[int] = set()
        self._round = 0
        self._hung: list[int] = []
        clients.on_death = self._died

    def start(self) -> None:
        for node in sorted(self._planned):
            if (join := self._faults[node].join) > 1:
                self._lose(node, f"it joins in round {join}")

    def start_round(self, number: int) -> None:
        """Also brings back each client that died without the scenario asking for it."""
        while self._hung:
            self._lose(self._hung.pop(0), "it hung past the deadline")
        starting = []
        for node in sorted(self._planned | self._down):
            faults = self._faults[node]
            if cause := faults.cause_in(number):
                self._lose(node, cause)
            if faults.present_in(number) and node in self._down:
                starting.append(node)
        for node in starting:
            self._down.remove(node)
            self._simulation.network.restart(node)
            if node in self._topology.edges:
                self._edges.start(node)
            self._announce(self._outages.regain(node))
        self._round = number

    def _died(self, client: int, cause: str) -> None:
        """One that hung is silent until the round ends, as on the real clock."""
        if str(signal.strsignal(HUNG)) in cause:
            self._hung.append(client)
        else:
            self._lose(client, cause)

    def _lose(self, node: int, cause: str) -> None:
        if node not in self._down:
            self._down.add(node)
            (self._clients.forget if self._topology.is_client(node) else self._edges.end)(node)
            self._simulation.network.crash(node)
            back_in = self._faults[node].next_presence(self._round + 1)
            self._announce(self._outages.lose(node, cause, back_in))

    def _announce(self, events: Iterable[Event]) -> None:
        for event in events:
            if (edge := self._outages.edge_to_tell(event)) is not None:
                self._edges.tell(edge, event)
            self._tell_server(event)
            self._simulation.report(event)
