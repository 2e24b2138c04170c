"""What a request and its reply tell the server about the path, on each virtual network."""

import pytest

from testbed.control.history import History
from testbed.core.delivery import Send
from testbed.core.nodes import SERVER
from testbed.driver.virtual.network import open_network
from testbed.scenario import Scenario
from testbed.transport.base import NEVER


@pytest.mark.parametrize("transport", ["ideal", "fountain", "quic"])
def test_one_exchange_gives_both_rates_and_the_time_between(transport):
    link = {"delay": "30ms", "uplink": {"rate": "1Mbit"}, "downlink": {"rate": "4Mbit"}}
    scenario = Scenario(app="payload", clients=1, clock="virtual", transport=transport, link=link)
    network = open_network(scenario.network, scenario.transport)
    network.start_clock()

    def carry(source, destination):
        network.send(source, Send(1, [bytes(400_000)], {destination: [b"own"]}, ttl=60))
        network.run_until(NEVER)
        return network.deliveries.pop()[1]

    carry(SERVER, 0)
    network.run_until(network.now + 2)
    measured, history = carry(0, SERVER).measured, History()
    history.measure(measured, 1.0, False)
    history.updated(network.now, {}, measured)
    assert history.uplink.value == pytest.approx(1e6, rel=0.12)
    assert history.downlink.value == pytest.approx(4e6, rel=0.3)
    assert history.compute_seconds == pytest.approx(2, abs=0.12 if transport == "quic" else 0.03)
