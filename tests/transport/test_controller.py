"""The congestion controllers' states, and what a paced transport costs for idle peers."""

import subprocess
import sys
import tracemalloc
from itertools import groupby

import pytest

from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.transport.base import NEVER
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.estimators import LossEstimator
from testbed.transport.paced.reception import JitterEstimator
from testbed.transport.paced.samples import SendLog
from testbed.transport.paced.wire import Report, stamp_of
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import Station


def watch(net, attribute, size):
    """The states that each client's controller goes through, while all upload."""
    clients, states = net.nodes.keys() - {SERVER}, {}
    for client in clients:
        net.send(client, 1, bytes(size), {SERVER: b""})
        states[net.nodes[client]._lanes[SERVER].controllers[SERVER]] = []

    def note():
        for controller, so_far in states.items():
            so_far.append(getattr(controller, attribute).name)
        return len(net.confirmed) == len(clients)

    net.run(60, until=note)
    return [[state for state, _ in groupby(so_far)] for so_far in states.values()]


def test_a_sender_alone_probes_and_drains_in_turn(network):
    (states,) = watch(network("fountain", {"rate": "10Mbit", "delay": "10ms"}), "state", 1_000_000)
    assert states[-4:] in (["PROBE", "DRAIN"] * 2, ["DRAIN", "PROBE"] * 2)


def test_a_sender_backs_off_while_others_keep_the_queue_up():
    log, states, rates = SendLog(), [], []
    controller = CongestionController(log, LossEstimator(), JitterEstimator(), clients=16)
    controller.resume(0, trust=1)
    for number, queue in enumerate([0, 0, 0.1, 0.11, 0.12, 0.13, 0.14, 0]):
        sent_at, count = number / 2, 100 * (number + 1)
        log.record(100, 1.0, sent_at)
        stamp, queued = stamp_of(sent_at + queue), int(queue * 1e6)
        report = Report(0, False, True, 1, number, stamp, count - 1, 0, 0, count, 0, 0, queued, 0)
        controller.hear(report, sent_at + queue + 0.01)
        states.append(controller.state.name)
        rates.append(controller.rate)
    assert states == ["PROBE"] * 3 + ["DRAIN"] * 2 + ["BACK_OFF"] * 2 + ["PROBE"]
    assert rates[5:7] == pytest.approx([rates[4] / 2, rates[4] / 4], rel=0.02)


@pytest.mark.parametrize(
    ("clients", "phases"), [(1, ["MEASURE", "STEER"]), (4, ["REQUEST", "MEASURE", "STEER"])]
)
def test_the_cautious_controller_measures_before_it_steers(network, clients, phases):
    net = network("udp", {"rate": "2Mbit", "delay": "10ms", "loss": 0.1}, clients)
    assert watch(net, "phase", 30_000) == [phases] * clients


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
