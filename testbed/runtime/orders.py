"""What each node's app is told of the scenario, on either clock."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from testbed.core.events.learning import AppOrder, Availabilities
from testbed.core.nodes import SERVER
from testbed.scenario import Scenario
from testbed.scenario.control import control_order
from testbed.scenario.edge import edge_orders, faults_by_node
from testbed.scenario.faults import Faults

MODEL_FILE = "model.safetensors"


class AppOrders:
    """It is called for thousands of clients, so what they share is worked out once."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario, self._model_file = scenario, str(folder / MODEL_FILE)
        self._messages, no_faults = scenario.messages.written(), Faults()
        self._has_faults = any(each != no_faults for each in faults_by_node(scenario).values())

    def of(self, node: int, starts: int = 0) -> AppOrder:
        scenario = self._scenario
        if node in scenario.topology.edges:
            return replace(self.of(SERVER), node=node, starts=starts)
        return AppOrder(
            node=node,
            topology=scenario.topology,
            seed=scenario.seed,
            app_folder=str(scenario.app.folder),
            run_config=scenario.run_config_of(node),
            round_timeout=scenario.round_timeout,
            compute=None if node == SERVER else scenario.devices()[node].compute,
            threads=scenario.threads,
            messages=self._messages,
            model_file=self._model_file,
            node_config={} if node == SERVER else scenario.devices()[node].node_config,
            faults=self._has_faults,
            availabilities=self._availabilities() if node == SERVER else (),
            edges=edge_orders(scenario) if node == SERVER else {},
            control=control_order(scenario) if node == SERVER else {},
        )

    def _availabilities(self) -> Availabilities:
        members = defaultdict(list)
        for device in self._scenario.devices():
            members[id(device.availability)].append(device.client)
        distinct = self._scenario.distinct("availability")
        return [(each.written(), members[id(each)]) for each in distinct]
