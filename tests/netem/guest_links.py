"""What the conformance suite leaves out. It needs root and netem: test_netem.py boots them."""

import os
import socket
import struct
import time
from contextlib import ExitStack
from itertools import pairwise

import pytest
from pyroute2 import IPRoute

from testbed.core import linux
from testbed.core.nodes import SERVER, address_of
from testbed.link import wiring
from testbed.link.netem import Netem, qdiscs
from testbed.link.netem.stages import stages
from testbed.link.network import NetworkSpec
from testbed.link.settings import Phase

SO_RCVBUFFORCE, SO_TIMESTAMPNS = 33, 35
LINKS = {
    "jitter": {"delay": "100ms", "jitter": "80ms"},
    "half lost": {"rate": "400kbit", "loss": 0.5, "queue": "1MB"},
    "queue": {"rate": "8kbit", "queue": "10kB"},
    "bursts": {"loss": 0.3, "burst": "8 packets", "queue": "10MB"},
    "step": {"loss": 0.5, "burst": 4, "schedule": [{"at": "0s", "loss": 0, "rate": "80kbit"}]},
    "sound": {"rate": "40kbit", "delay": "500ms", "loss": 0.2, "queue": "1MB"},
    "tampered": {"rate": "80kbit", "delay": "100ms", "queue": "1MB"},
}


class Bench:
    def __init__(self, netem, sockets):
        self.netem, self.sockets = netem, sockets

    def send(self, name, count, size):
        """Numbered IP packets on a client's downlink. Returns the time at which each left."""
        client, times = list(LINKS).index(name), []
        for number in range(count):
            times.append(time.time())
            self.sockets[SERVER].sendto(number.to_bytes(size - 28), (address_of(client), 9))
        return times

    def counts(self, name):
        return self.netem.counters().client_downlinks[list(LINKS).index(name)]

    def receive(self, name):
        """The number of each packet that was not lost, with the kernel's time of its arrival."""
        receiver, arrivals, counts = self.sockets[list(LINKS).index(name)], [], self.counts(name)
        while len(arrivals) < counts.packets - counts.dropped - counts.overflowed:
            try:
                data, [(_, _, stamp)], _, _ = receiver.recvmsg(1500, 64)
            except TimeoutError:
                counts = self.counts(name)
                continue
            seconds, nanoseconds = struct.unpack("qq", stamp)
            arrivals.append((int.from_bytes(data), seconds + nanoseconds / 1e9))
        return arrivals


@pytest.fixture(scope="module")
def bench():
    star = NetworkSpec.star(list(LINKS.values()))
    home, networks, sockets = linux.open_own_network(), {}, {}
    with ExitStack() as stack:
        for node in range(SERVER, len(LINKS)):
            linux.enter_new_network()
            networks[node] = linux.open_own_network()
            end = sockets[node] = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 2**26)
            end.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            end.settimeout(0.5)
            end.bind(("", 9))
        linux.enter_new_network()
        netem = Netem(star, wiring.connect(star.topology, list(networks.values()), star.mtu))
        with IPRoute() as netlink:
            for stage, qdisc in stages(Phase(rate="40kbit", delay="900ms"), 1500, 0).items():
                if stage != "queue":
                    device = socket.if_nametoindex(f"{stage}-{list(LINKS).index('tampered')}-down")
                    qdiscs.install(netlink, device, qdisc)
        for node, network in networks.items():
            linux.enter_network(network)
            wiring.configure_node(node, star.topology)
        linux.enter_network(home)
        yield Bench(netem, sockets)


def test_jitter_varies_the_delay_and_keeps_the_order(bench):
    sent = bench.send("jitter", 200, 100)
    arrivals = bench.receive("jitter")
    assert [number for number, _ in arrivals] == list(range(200))
    delays = [at - sent[number] for number, at in arrivals]
    assert min(delays) >= 0.020 and max(delays) > 0.150


def test_lost_packets_use_their_share_of_the_rate(bench):
    began = bench.send("half lost", 100, 500)[0]
    arrivals = bench.receive("half lost")
    assert 20 < len(arrivals) < 80
    assert all(at - began >= (number + 1) * 500 * 8 / 400e3 for number, at in arrivals)


def test_the_queue_holds_bytes_and_not_packets(bench):
    sent = bench.send("queue", 200, 100)
    drained = (time.time() - sent[0]) * 8e3 / 8
    counts = bench.counts("queue")
    assert 10_000 <= 100 * (counts.packets - counts.overflowed) <= 10_000 + 1500 + drained
    assert counts.wire_bytes == 20_000
    assert counts.air_bytes == 100 * (counts.packets - counts.overflowed)


def test_bursts_have_their_mean_length(bench):
    bench.send("bursts", 8000, 50)
    numbers = [number for number, _ in bench.receive("bursts")]
    bursts = [b - a - 1 for a, b in pairwise(numbers) if b - a > 1]
    # Five standard deviations of the mean of geometric lengths.
    assert abs(sum(bursts) / len(bursts) - 8) < 5 * (8 * 7 / len(bursts)) ** 0.5


def test_a_step_replaces_the_loss_model_and_the_rate(bench):
    bench.netem.start_clock(time.monotonic())
    readable = os.eventfd(1)
    bench.netem.run_until_readable(readable)
    began = bench.send("step", 20, 100)[0]
    arrivals = bench.receive("step")
    assert len(arrivals) == 20 and arrivals[-1][1] - began >= 20 * 100 * 8 / 80e3


def test_the_account_measures_rate_and_delay_and_names_the_link_that_is_off(bench):
    for name in ("sound", "tampered"):
        bench.send(name, 30, 1000)
    for name in ("sound", "tampered"):
        bench.receive(name)
    measured = bench.netem.finish()
    sound, tampered = measured.rows[-3], measured.rows[-1]
    for row, delay in ((sound, 0.5), (tampered, 0.9)):
        assert row["measured_rate"] == pytest.approx(40e3, rel=0.05)
        assert row["measured_delay"] == pytest.approx(delay, rel=0.05)
    on_rate, on_delay = measured.notes
    assert "client-6 downlink carried" in on_rate and "80kbit was asked" in on_rate
    assert "client-6 downlink delayed" in on_delay and "100.0 ms was asked" in on_delay
