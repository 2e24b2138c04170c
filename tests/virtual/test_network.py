"""The virtual clock's two networks."""

import math
import random
import subprocess
import sys

import pytest

from testbed.core.delivery import Send
from testbed.core.events.link import LinkMeasured
from testbed.core.events.transport import SendEnded
from testbed.core.nodes import SERVER
from testbed.driver.virtual.network import open_network
from testbed.link.network import NetworkSpec
from testbed.scenario.transports import ALL_TRANSPORTS
from tests.support import ROOT

MB = bytes(1_000_000)


def network(transport, link, clients=1, cell=None):
    net = open_network(NetworkSpec.star(link, clients, cell, 1), ALL_TRANSPORTS.choose(transport))
    net.start_clock()
    return net


def drain(net, end=600.0, slices=lambda: math.inf):
    """(time, recipient, delivery) of each delivery."""
    got = []
    while net.now < end:
        net.run_until(min(end, net.now + slices()))
        got += [(net.now, *delivery) for delivery in net.deliveries]
        net.deliveries.clear()
    return got


def times(net):
    return [at for at, *_ in drain(net)]


def test_ideal_takes_bytes_over_one_minus_loss_and_the_delay():
    net = network("ideal", {"rate": "8Mbit", "loss": 0.2, "delay": "30ms"})
    for message in (1, 2):
        net.send(SERVER, Send(message, [MB], {0: []}, ttl=9))
    (first, _, delivery), (second, *_) = drain(net)
    assert (first, second) == pytest.approx((1.28, 2.53))
    assert delivery.shared.obj is MB and delivery.deadline == 9
    assert net.counters().downlink.wire_bytes == 2_500_000


def test_ideal_follows_a_schedule_from_the_start_of_round_1():
    steps = [{"at": "500ms", "loss": 1}, {"at": "2s", "loss": 0, "rate": "4Mbit"}]
    spec = NetworkSpec.star({"rate": "8Mbit", "schedule": steps})
    net = open_network(spec, ALL_TRANSPORTS.choose("ideal"))
    net.run_until(7.3)
    net.start_clock()
    net.send(0, Send(1, [MB], {SERVER: []}))
    net.run_until(8.3)
    assert net.counters().uplink.wire_bytes == 500_000
    assert times(net) == pytest.approx([7.3 + 3])


@pytest.mark.parametrize("cell", [None, {"rate": "1Gbit"}])
def test_ideal_follows_a_trace_as_it_loops(tmp_path, cell):
    (tmp_path / "trace.csv").write_text("8\n0\n4\n")
    trace = {"file": tmp_path / "trace.csv", "step": "1s", "unit": "Mbit"}
    net = network("ideal", {"trace": trace}, cell=cell)
    for message, size in enumerate([1_250_000, 750_000]):
        net.send(SERVER, Send(message, [bytes(size)], {0: []}))
    assert times(net) == pytest.approx([2.5, 3.5])


def test_ideal_shares_a_cell_max_min_fairly():
    net = network("ideal", [{"rate": "2Mbit"}, {}, {}], cell={"rate": "18Mbit"})
    for client, pieces in enumerate([[MB], [MB], [MB, MB]]):
        net.send(client, Send(1, pieces, {SERVER: []}))
    assert times(net) == pytest.approx([1, 1.5, 4])


def test_ideal_says_which_keys_had_no_effect():
    net = network("ideal", {"delay": "5ms", "jitter": "1ms", "loss": 0.1, "burst": "5 packets"})
    net.send(SERVER, Send(1, [b""], {0: []}))
    assert times(net) == pytest.approx([0.005])
    assert net.finish()[-2].details == {"without_effect": "burst, jitter"}


@pytest.mark.parametrize("transport", ["ideal", "fountain"])
def test_sends_end_by_their_deadline_a_cancel_or_the_finish(transport):
    net = network(transport, {"loss": 1}, clients=3)
    for client, ttl in enumerate([2, None, None]):
        net.send(SERVER, Send(client, [b"x"], {client: []}, ttl))
    net.run_until(3)
    net.cancel(SERVER, 1)
    net.run_until(4)
    *events, measured = net.finish()
    ended = [event for event in events if isinstance(event, SendEnded)]
    assert [(event.client, event.outcome) for event in ended] == [(n, "timeout") for n in range(3)]
    assert [event.at for event in ended] == pytest.approx([2, 3, 4], abs=0.002)
    assert isinstance(measured, LinkMeasured) and len(measured.rows) == 3


@pytest.mark.parametrize("transport", ["ideal", "fountain", "broadcast", "arq", "udp", "quic"])
def test_a_run_repeats_however_its_time_is_cut(transport):
    link = {"rate": "10Mbit", "delay": "10ms", "jitter": "2ms", "loss": 0.05, "corrupt": 0.01}
    model, draw, runs = random.Random(0).randbytes(60_000), random.Random(1), []
    for slices in (lambda: math.inf, lambda: draw.uniform(0, 0.003)):
        net = network(transport, link, clients=3, cell={"rate": "15Mbit"})
        net.send(SERVER, Send(1, [model], {0: [], 1: [b"own"]}, ttl=30))
        net.send(2, Send(1, [], {SERVER: [model]}))
        got = drain(net, 5, slices)
        assert len(got) == 3
        assert all(model in (d.shared, d.own) or d.arrived for *_, d in got)
        runs.append(([at for at, *_ in got], net.counters(), net.finish()))
    assert runs[0] == runs[1]


def test_packets_take_a_little_longer_than_the_ideal():
    spent = {}
    for transport in ("ideal", "fountain"):
        net = network(transport, {"rate": "10Mbit", "delay": "10ms", "loss": 0.1})
        net.send(SERVER, Send(1, [MB], {0: []}))
        (at,) = times(net)
        assert net.next_event() == math.inf
        spent[transport] = at, net.counters().downlink.wire_bytes
    for packets, ideal in zip(spent["fountain"], spent["ideal"], strict=True):
        assert ideal < packets < 1.2 * ideal


def test_a_server_is_not_limited_by_its_turns():
    net = network("fountain", {"rate": "100Mbit", "delay": "5ms"}, clients=300)
    for message in (1, 2, 3):  # By the last, it admits all at once.
        began = net.now
        net.send(SERVER, Send(message, [bytes(20_000)], {client: [] for client in range(300)}))
        seconds = max(at for at, *_ in drain(net, began + 5)) - began
    assert seconds < 0.05


def test_packets_need_neither_raptorq_nor_linux():
    script = """
import sys
sys.modules |= dict.fromkeys(["raptorq", "pyroute2", "testbed.core.linux", "testbed.core.mmsg"])
from tests.virtual.test_network import *
for transport in ("fountain", "fountain-stop", "broadcast", "arq", "udp", "quic"):
    net = network(transport, {"loss": 0.2}, clients=2)
    net.send(SERVER, Send(1, [bytes(30_000)], {0: [], 1: []}))
    assert len(drain(net, 30)) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize("transport", ["fountain", "broadcast"])
def test_idle_clients_start_no_modem(transport):
    net = network(transport, {"loss": 0.1}, clients=200)
    for message, sampled in enumerate([(3, 7), (7, 9, 11)]):
        net.send(SERVER, Send(message, [bytes(50_000)], {client: [] for client in sampled}))
        assert len(drain(net, net.now + 9)) == len(sampled)
    assert sorted(net.modems) == [SERVER, 3, 7, 9, 11]
    assert bool(net.counters().client_downlinks[100].air_bytes) == (transport == "broadcast")
