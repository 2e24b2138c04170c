"""Who yields the CPU to whom."""

import pytest

from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.experiment.processes import Process
from testbed.runtime.base import AIR


@pytest.mark.parametrize("clients", [1, 16, 128, 1000])
def test_training_yields_to_modems_and_those_of_clients_to_the_servers(clients):
    def niceness(node, role):
        return Process(0, node, role, None, Topology.star(clients)).niceness()

    assert niceness(AIR, "air") == niceness(SERVER, "modem") == 0
    assert 0 < niceness(0, "modem") <= 19
    assert min(niceness(0, "app"), niceness(SERVER, "app")) > niceness(0, "modem") + 6
