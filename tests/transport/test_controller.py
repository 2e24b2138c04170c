"""What the controller learns, how a crowd is admitted, and what idle peers cost."""

import subprocess
import sys
import tracemalloc

import pytest

from benchmarks.transports.simulated import Transfer, simulate
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.transport.base import NEVER
from testbed.transport.paced import parameters as p
from testbed.transport.paced.admission import Admission
from testbed.transport.paced.wire import Report
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import Station


@pytest.mark.parametrize("rate", [26e3, 1e6, 12e6])
def test_one_small_message_each_way_tells_both_ends_their_path(network, rate):
    net = network("fountain", {"rate": f"{rate:.0f}bit", "delay": "35ms"})
    for sender, peer in ((SERVER, 0), (0, SERVER)):
        net.send(sender, 1, bytes(10_000), {peer: b""})
        assert net.settle(20)
        estimate = net.nodes[sender].estimate(peer)
        assert estimate.rate == pytest.approx(rate, rel=0.2) and estimate.loss == 0
        assert estimate.round_trip == pytest.approx(0.07, abs=0.003 + 1500 / rate)


def test_a_tiny_message_gives_no_rate(network):
    net = network("fountain", {"rate": "12Mbit", "delay": "35ms"})
    net.send(SERVER, 1, b"tiny", {0: b""})
    assert net.settle(1) and net.nodes[SERVER].estimate(0).rate is None


def admitted_at_once(waits):
    """Of 100 long transfers, whose probes wait that long in turn."""
    admission, blank = Admission(), Report(*[0] * len(Report._fields))
    for peer in range(100):
        admission.ask(peer, slots=1000, now=0)
    admitted = list(admission.admit(0))
    for number, peer in enumerate(admitted):
        admission.hear(peer, blank._replace(head_delay=waits[number % len(waits)]), 0, 0.1)
        admitted += admission.admit(0.1)
    return len(admitted)


def test_a_crowd_is_admitted_unless_its_probes_wait_behind_others():
    assert admitted_at_once([0]) == admitted_at_once([1000, 35_000]) == 100
    assert admitted_at_once([60_000]) == p.FIRST_ADMITTED


def test_silent_clients_hold_up_no_crowd(network):
    link = {"rate": "12Mbit", "delay": "10ms"}
    net = network("fountain", [link | {"loss": int(client < 8)} for client in range(40)])
    net.send(SERVER, 1, bytes(10_000), dict.fromkeys(range(40), b""))
    net.run(2)
    assert {peer for _, peer, _ in net.confirmed} == set(range(8, 40))


@pytest.mark.parametrize(
    ("change", "size", "most"),
    [({}, 110_000, 1.3), ({"jitter": "20ms"}, 110_000, 2), ({"rate": "26kbit"}, 10_000, 1.3)],
    ids=str,
)
def test_a_crowd_on_separate_links_is_soon_as_fast_as_a_few(change, size, most):
    link = {"rate": "12Mbit", "delay": "35ms", "loss": 0.1} | change
    few, crowd = (simulate(Transfer(size, link, 4, clients), 0)[2:] for clients in (16, 60))
    assert sum(one.seconds for one in crowd) < most * sum(one.seconds for one in few)


@pytest.mark.parametrize("name", ["fountain", "broadcast", "fountain-stop", "arq", "udp"])
def test_idle_peers_cost_no_memory(name):
    choice, station = TRANSPORTS.choose(name), Station(SERVER, Topology.star(10_000), 1500)
    plugin = choice.plugin
    tracemalloc.start()
    transport = plugin(choice.options, station)
    assert not list(transport.transmit(0)) and transport.wake_at() == NEVER
    assert all(transport.estimate(peer).rate is None for peer in station.peers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_a_transfer_that_codes_no_symbol_needs_no_raptorq():
    script = """
import sys
sys.modules["raptorq"] = None
from testbed.transport.conformance.virtual import VirtualNetwork
import testbed.transport.broadcast, testbed.transport.fountain_stop, testbed.transport.udp
net = VirtualNetwork("arq", {"loss": 0.3})
net.send(-1, 1, bytes(50_000), {0: b""})
assert net.settle(60)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
