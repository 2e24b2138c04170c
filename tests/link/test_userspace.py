"""What only the userspace emulator does, on real sockets."""

import os
import shutil
import signal
import time
from collections import Counter

import pytest

from benchmarks.links import tools
from benchmarks.links.rig import rig
from testbed.core.nodes import INTERFACE, SERVER, address_of
from testbed.core.topology import Topology
from testbed.link.virtual import VirtualAir
from testbed.runtime.namespaces import run_in_new_network
from tests.support import require

LINKS = {
    "seeded": {"loss": 0.3, "burst": "3 packets", "downlink": {"loss": 0}},
    "corrupt": {"uplink": {"corrupt": "100%"}},
    "duplicate": {"uplink": {"duplicate": "100%"}},
}
CLIENT = {name: number for number, name in enumerate(LINKS)}


@pytest.fixture(scope="module", autouse=True)
def _tools():
    for tool in ("ping", "iperf3", "tshark", "nsenter", "ip"):
        require(shutil.which(tool), f"{tool} is not installed")


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return tmp_path_factory.mktemp("pcap")


@pytest.fixture(scope="module")
def air(captures):
    with rig(list(LINKS.values()), seed=5, pcap_folder=captures) as started:
        yield started


def udp_counts(air):
    lines = air.run(SERVER, "cat", "/proc/net/snmp").splitlines()
    names, values = (line.split()[1:] for line in lines if line.startswith("Udp:"))
    return dict(zip(names, map(int, values), strict=True))


def test_real_packets_meet_the_fates_that_the_seed_gives_and_the_capture_shows_them(air, captures):
    answered = [number for number, _ in tools.ping(air, CLIENT["seeded"], 200, 0.002, "-s", 99)]
    model = VirtualAir.of(LINKS["seeded"], seed=5)
    for number in range(200):
        model.send(number, 0, SERVER, number, 127)
    passed = [arrival.packet for arrival in model.receive(1000)]
    assert answered == passed[: len(answered)] and len(answered) > 100

    counts = air.counters().client_uplinks[0]
    fields = ("frame.interface_name", "frame.comment", "icmp.seq", "ip.len", "icmp.checksum.status")
    uplink = [
        row[1:] for row in tools.tshark(captures / "client-0.pcap", *fields) if row[0] == "uplink"
    ]
    assert [int(number) - 1 for fate, number, *_ in uplink if not fate] == passed
    assert Counter(fate for fate, *_ in uplink) == {"": len(passed), "dropped": counts.dropped}
    assert sum(int(size) for *_, size, _ in uplink) == counts.wire_bytes
    assert {checksum for *_, checksum in uplink} == {"1"}


def test_a_corrupted_datagram_never_reaches_a_socket(air):
    send = f"for n in {{1..100}}; do printf %999d $n >/dev/udp/{address_of(SERVER)}/9; done"
    air.run(CLIENT["corrupt"], "bash", "-c", send)
    while (counts := udp_counts(air))["InErrors"] + counts["NoPorts"] < 100:
        time.sleep(0.01)
    assert counts["NoPorts"] == 0


def test_a_duplicate_arrives_twice(air):
    assert [number for number, _ in tools.ping(air, CLIENT["duplicate"], 3, 0.05)][:4] == [
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("mtu", [256, 9000])
def test_the_mtu_holds_and_no_node_talks_ipv6(mtu):
    with rig([{"mtu": mtu}]) as air:
        assert tools.ping(air, 0, 1, 0.01, "-M", "do", "-s", mtu - 28)
        assert not tools.ping(air, 0, 1, 0.01, "-M", "do", "-s", mtu - 27, "-W", 0.1)
        assert air.counters().uplink.wire_bytes == mtu
        assert not air.run(0, "ip", "-6", "address", "show", INTERFACE)


def test_real_packets_cross_each_link_of_a_tree(tmp_path):
    topology = Topology(clients=2, parents=(SERVER, 2, SERVER))
    with rig([{}] * 3, topology=topology, pcap_folder=tmp_path) as air:
        for node, parent in enumerate(topology.parents):
            air.run(node, "ping", "-c", node + 1, "-i", 0.01, "-w", 10, address_of(parent))
        counters = air.counters()
        assert len(air.finish().rows) == 6
    for counts in (counters.client_uplinks, counters.client_downlinks):
        assert all(each.packets >= node + 1 for node, each in enumerate(counts))
    assert {file.stem for file in tmp_path.iterdir()} == {"client-0", "client-1", "edge-0"}


def test_a_stalled_emulator_says_so():
    with rig([{}]) as air:
        air.start_clock()
        air.counters()
        os.kill(air.air.pid, signal.SIGSTOP)
        tools.ping(air, 0, 3, 0.01, "-W", 0.6)
        os.kill(air.air.pid, signal.SIGCONT)
        assert tools.ping(air, 0, 1, 0.01)
        measured = air.finish()
    assert measured.rows[0]["worst_lateness"] > 0.5
    assert [note for note in measured.notes if "ran late" in note]


def test_packets_that_the_machine_drops_are_not_blamed_on_the_link():
    with rig([{"rate": "100Gbit"}]) as air:
        os.kill(air.air.pid, signal.SIGSTOP)
        air.run(
            0,
            "bash",
            "-c",
            f"for n in {{1..17000}}; do echo >/dev/udp/{address_of(SERVER)}/9; done",
        )
        os.kill(air.air.pid, signal.SIGCONT)
        while air.counters().uplink.packets < 2**14:  # The frames in the ring.
            pass
        measured = air.finish()
    assert measured.rows[0]["measured_loss"] == 0
    assert [note for note in measured.notes if "This machine dropped 6" in note]
    assert [note for note in measured.notes if "100Gbit was asked" in note]


def test_the_capacity_probe_moves_packets():
    probe = run_in_new_network("from testbed.link.capacity import measure; print(measure())")
    assert float(probe.stdout) > 1e6, probe.stderr
