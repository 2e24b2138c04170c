"""Takes clients down and brings them back, as the scenario's faults and dying workers ask."""

from collections.abc import Callable

from testbed.core.events import Event
from testbed.core.events.run import ClientBack, ClientLost
from testbed.driver.virtual.clients import Clients
from testbed.driver.virtual.simulation import Simulation
from testbed.scenario import Scenario
from testbed.scenario.faults import Faults


class FaultInjector:
    def __init__(
        self,
        simulation: Simulation,
        scenario: Scenario,
        clients: Clients,
        tell_server: Callable[[Event], None],
    ) -> None:
        self._simulation, self._clients, self._tell_server = simulation, clients, tell_server
        self._devices, no_faults = scenario.devices(), Faults()
        self._planned = {each.client for each in self._devices if each.faults != no_faults}
        self._down: set[int] = set()
        self._round = 0
        clients.on_death = self._lose

    def start(self) -> None:
        for client in sorted(self._planned):
            if (join := self._devices[client].faults.join) > 1:
                self._lose(client, f"it joins in round {join}")

    def start_round(self, number: int) -> None:
        """Also brings back each client that died without the scenario asking for it."""
        starting = []
        for client in sorted(self._planned | self._down):
            faults = self._devices[client].faults
            if cause := faults.cause_in(number):
                self._lose(client, cause)
            if faults.present_in(number) and client in self._down:
                starting.append(client)
        for client in starting:
            self._down.remove(client)
            self._simulation.network.restart(client)
            self._announce(ClientBack(client))
        self._round = number

    def _lose(self, client: int, cause: str) -> None:
        if client not in self._down:
            self._down.add(client)
            self._clients.forget(client)
            self._simulation.network.crash(client)
            back_in = self._devices[client].faults.next_presence(self._round + 1)
            self._announce(ClientLost(client, cause, back_in))

    def _announce(self, event: Event) -> None:
        self._tell_server(event)
        self._simulation.report(event)
