"""What each node consists of, and the orders that start it."""

import json
import os
import socket
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from testbed.core.events.link import AirOrder
from testbed.core.events.transport import ModemOrder
from testbed.core.nodes import SERVER
from testbed.experiment.processes import Process, Processes
from testbed.runtime.base import AIR, Host
from testbed.runtime.orders import AppOrders
from testbed.scenario import Scenario


@dataclass
class Node:
    app: Process
    modem: Process

    @property
    def processes(self) -> list[Process]:
        return [self.app, self.modem]

    @property
    def ready(self) -> bool:
        return all(process.ready for process in self.processes)


class Launcher:
    """Holds every node's network namespace, so that a client keeps its link across restarts."""

    def __init__(
        self, scenario: Scenario, hosts: dict[int, Host], processes: Processes, folder: Path
    ) -> None:
        self._scenario = scenario
        self._hosts = hosts
        self._processes = processes
        self._folder = folder
        self._orders = AppOrders(scenario, folder)
        self._starts: Counter[int] = Counter()
        self._networks: dict[int, int] = {}
        self._app_ends: dict[int, socket.socket] = {}

    def start_air(self, in_containers: bool, pcap: bool) -> Process:
        scenario = self._scenario
        for node, host in sorted(self._hosts.items()):
            self._networks[node] = host.open_network()
        if pcap:
            (self._folder / "pcap").mkdir()
        air = self._processes.spawn(AIR, "air", "testbed.link.air:main", self._networks[AIR])
        order = AirOrder(
            emulator=scenario.emulator,
            in_containers=in_containers,
            seed=scenario.seed,
            topology=scenario.topology,
            links=[link.written() for link in scenario.network.links],
            cells={parent: cell.written() for parent, cell in scenario.network.cells.items()},
            pcap_folder=str(self._folder / "pcap") if pcap else None,
            radios={client: radio.written() for client, radio in scenario.network.radios.items()},
        )
        air.tell(order, [self._networks[node] for node in scenario.topology.nodes])
        return air

    def preload(self, nodes: Iterable[int]) -> None:
        """Lets the hosts import while the air wires the links."""
        scenario = self._scenario
        messages = json.dumps(scenario.messages.written())
        for node in nodes:
            host = self._hosts[node]
            host.preload("testbed.flower.preload:preload", [str(scenario.app.folder)])
            host.preload(self._app_entry(node))
            host.preload(self._modem_entry())
            host.preload("testbed.message.client:preload", [messages])
            for choice in scenario.plugins():
                if choice.plugin.__module__.startswith("testbed."):
                    # Without the colon, a missing library would be taken for a missing attribute.
                    host.preload(f"{choice.plugin.__module__}:")

    def start(self, node: int) -> Node:
        app = self._processes.spawn(node, "app", self._app_entry(node))
        modem = self._processes.spawn(node, "modem", self._modem_entry(), self._networks[node])
        scenario, starts = self._scenario, self._starts[node]
        backhauls = {edge.node: edge.transport.written() for edge in scenario.edges}
        # A client answers each request under its number, so it needs no connection of its own.
        connection = starts if node in scenario.topology.edges else 0
        transport = scenario.transport.written()
        order = ModemOrder(node, scenario.topology, transport, backhauls, connection)
        app_end, modem_end = socket.socketpair()
        with modem_end:
            modem.tell(order, [modem_end.fileno()])
        app.tell(self._orders.of(node, self._starts[node]), [app_end.fileno()])
        # Kept open, so that a modem outlives its app and can give its closing report.
        if node in self._app_ends:
            self._app_ends[node].close()
        self._app_ends[node] = app_end
        self._starts[node] += 1
        return Node(app, modem)

    def close(self) -> None:
        for network in self._networks.values():
            os.close(network)
        for end in self._app_ends.values():
            end.close()

    def _modem_entry(self) -> str:
        stock = self._scenario.uses_stock_flower
        return "testbed.driver.real.stock.modem:main" if stock else "testbed.driver.real.modem:main"

    def _app_entry(self, node: int) -> str:
        if node in self._scenario.topology.edges:
            return "testbed.driver.real.edge:main"
        stock = ".stock" if self._scenario.uses_stock_flower else ""
        return f"testbed.driver.real{stock}.{'server' if node == SERVER else 'client'}:main"
