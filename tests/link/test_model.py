"""The models in virtual time."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.core.nodes import EVERYONE, SERVER
from testbed.core.topology import Topology
from testbed.link.model.build import start_clock
from testbed.link.network import NetworkSpec
from testbed.link.settings import Cell
from testbed.link.virtual import VirtualAir

SIGMAS = 3.29  # The 99.9% interval.
END = 1e5


def stream(air, count, gap, source=0, destination=SERVER, size=1500, start=0.0):
    """Sends the numbers up to `count` at even gaps, and returns what arrives."""
    arrivals = []
    for number in range(count):
        arrivals += air.receive(start + number * gap)
        air.send(start + number * gap, source, destination, number, size)
    return arrivals + air.receive(END)


def lost_of(air, count, gap=1e-3, **ends):
    lost = np.ones(count, bool)
    lost[[arrival.packet for arrival in stream(air, count, gap, **ends)]] = False
    return lost


def run_lengths(lost):
    edges = np.flatnonzero(np.diff(np.r_[0, lost, 0]))
    return edges[1::2] - edges[::2]


@pytest.mark.parametrize("loss", [0, 0.001, 0.3, 0.9, 1])
def test_independent_loss_is_binomial(loss):
    lost = lost_of(VirtualAir.of({"loss": loss}), 50_000)
    assert abs(lost.mean() - loss) <= SIGMAS * (loss * (1 - loss) / len(lost)) ** 0.5


@pytest.mark.parametrize(("loss", "burst"), [(0.05, 10), (0.3, 4), (0.9, 9), (0.5, 1), (0.9, 30)])
def test_bursts_in_packets_have_their_loss_and_length(loss, burst):
    lost = lost_of(VirtualAir.of({"loss": loss, "burst": f"{burst} packets"}), 100_000)
    memory = max(1 - 1 / (burst * (1 - loss)), 0)
    variance = loss * (1 - loss) * (1 + memory) / (1 - memory) / len(lost)
    assert abs(lost.mean() - loss) <= SIGMAS * variance**0.5
    lengths = run_lengths(lost)
    assert abs(lengths.mean() - burst) <= SIGMAS * (burst * (burst - 1) / len(lengths)) ** 0.5


@pytest.mark.parametrize("loss", [0.1, 0.7])
def test_bursts_in_time_have_their_loss_and_length(loss):
    burst, gap, count = 0.05, 0.0005, 200_000
    lost = lost_of(VirtualAir.of({"loss": loss, "burst": "50ms"}), count, gap)
    variance = 2 * loss * (1 - loss) ** 2 * burst / (count * gap)
    assert abs(lost.mean() - loss) <= SIGMAS * variance**0.5
    lengths = run_lengths(lost) * gap
    assert abs(lengths.mean() - burst) <= SIGMAS * burst / len(lengths) ** 0.5


def test_bursts_in_time_do_not_depend_on_the_traffic():
    link = {"loss": 0.5, "burst": "2ms"}
    dense = lost_of(VirtualAir.of(link), 100_000, gap=2**-10)
    sparse = lost_of(VirtualAir.of(link), 100, gap=1000 * 2**-10)
    assert (dense[::1000] == sparse).all() and 20 < sparse.sum() < 80


@pytest.mark.parametrize("burst", ["none", "5 packets"])
def test_a_seed_fixes_the_nth_fate_whatever_the_timing_and_the_other_links(burst):
    link = {"loss": 0.4, "burst": burst}
    alone = lost_of(VirtualAir.of(link, seed=7), 2000)
    crowded = VirtualAir.of({**link, "delay": "9ms", "jitter": "4ms"}, clients=5, seed=7)
    stream(crowded, 500, 1e-3, source=3)
    assert (lost_of(crowded, 2000, gap=0.013, size=90, start=1.0) == alone).all()
    assert (lost_of(VirtualAir.of(link, seed=8), 2000) != alone).any()


@pytest.mark.parametrize("burst", ["none", "2 packets", "0.2ms"])
def test_no_two_links_directions_or_seeds_share_a_pattern(burst):
    count, patterns = 4000, []
    for seed in (0, 1):
        air = VirtualAir.of({"loss": 0.5, "burst": burst}, clients=4, seed=seed)
        for client in range(4):
            patterns.append(lost_of(air, count, source=client, destination=SERVER))
            patterns.append(lost_of(air, count, source=SERVER, destination=client))
    for one, other in combinations(patterns, 2):
        for shift in (-1, 0, 1):
            assert abs((one == np.roll(other, shift)).mean() - 0.5) < 5 * 0.5 / count**0.5


def test_rate_counts_whole_packets_and_lost_ones_use_their_share():
    arrivals = stream(VirtualAir.of({"rate": "12Mbit", "delay": "5ms", "loss": 0.5}), 80, 0)
    assert 20 < len(arrivals) < 60
    assert [a.at for a in arrivals] == pytest.approx([0.006 + a.packet * 0.001 for a in arrivals])


@pytest.mark.parametrize(
    ("queue", "taken"), [("20.5ms", 21), ("31kB", 21), ("20.5 packets", 21), ("0ms", 3)]
)
def test_a_full_queue_overflows(queue, taken):
    air = VirtualAir.of({"rate": "12Mbit", "queue": queue})
    assert [arrival.packet for arrival in stream(air, 50, 0)] == list(range(taken))
    counts = air.counters().uplink
    assert (counts.packets, counts.wire_bytes, counts.overflowed) == (50, 75_000, 50 - taken)


def test_jitter_varies_the_delay_and_reorders_only_when_asked():
    link = {"delay": "20ms", "jitter": "5ms", "rate": "1Gbit"}
    delays = [a.at - a.packet * 0.1 for a in stream(VirtualAir.of(link), 2000, 0.1)]
    assert np.percentile(delays, [0, 50, 100]) == pytest.approx([0.015, 0.02, 0.025], abs=4e-4)
    for reorder in (False, True):
        order = [a.packet for a in stream(VirtualAir.of({**link, "reorder": reorder}), 500, 1e-3)]
        assert sorted(order) == list(range(500)) and (order != sorted(order)) == reorder


def test_shares_of_packets_overtake_come_twice_and_are_corrupted():
    link = {"delay": "20ms", "reorder": "10%", "duplicate": "20%", "corrupt": "30%"}
    arrivals = stream(VirtualAir.of(link), 20_000, 1e-3)
    assert len(arrivals) == pytest.approx(24_000, rel=0.01)
    assert np.mean([a.at - a.packet * 1e-3 < 0.01 for a in arrivals]) == pytest.approx(
        0.1, abs=0.01
    )
    assert np.mean([a.corrupted for a in arrivals]) == pytest.approx(0.3, abs=0.015)


def test_a_schedule_changes_loss_delay_and_rate_at_its_times():
    steps = [{"at": "1s", "loss": 1}, {"at": "2s", "loss": 0, "delay": "50ms"}]
    air = VirtualAir.of({"burst": "9ms", "schedule": [*steps, {"at": "3s", "rate": "1.2Mbit"}]})
    delays = {a.packet: a.at - a.packet * 0.1 - 0.05 for a in stream(air, 40, 0.1, start=0.05)}
    expected = {n: (0.00012, 0, 0.05012, 0.06)[n // 10] for n in range(40) if n // 10 != 1}
    assert delays == pytest.approx(expected)


def test_a_packet_that_spans_a_change_of_rate_gets_both():
    air = VirtualAir.of({"rate": "12kbit", "schedule": [{"at": "0.5s", "rate": "120kbit"}]})
    assert stream(air, 1, 0)[0].at == pytest.approx(0.55)


def test_a_queue_survives_the_start_of_the_clock():
    air = VirtualAir.of({"rate": "12kbit", "schedule": [{"at": "0s", "delay": "1s"}]})
    start_clock(air.state, 1e6)
    air.send(0.0, 0, SERVER, "before", 1500)
    start_clock(air.state, 0.5)
    air.send(0.5, 0, SERVER, "after", 1500)
    assert [arrival.at for arrival in air.receive(END)] == pytest.approx([1, 3])


@pytest.mark.parametrize("offset", [0, 3])
def test_a_mahimahi_trace_gives_each_second_its_packets_and_loops(tmp_path, offset):
    per_second = [300, 0, 40, 900, 7]
    moments = [s * 1000 + n * 999 // k for s, k in enumerate(per_second) for n in range(k)]
    (tmp_path / "drive").write_text("".join(f"{moment}\n" for moment in [*moments[1:], 5000]))
    trace = {"file": str(tmp_path / "drive"), "offset": f"{offset}s"}
    arrivals = stream(VirtualAir.of({"trace": trace, "queue": "10MB"}), 3 * sum(per_second), 0)
    seen = np.bincount([int(arrival.at - 1e-6) for arrival in arrivals])
    assert list(seen) == list(np.roll(per_second, -offset)) * 3


def test_a_trace_lets_unused_capacity_pass(tmp_path):
    (tmp_path / "log").write_text("1 12\n2 0\n3 1.2\n")
    air = VirtualAir.of({"trace": str(tmp_path / "log")})
    assert [a.at for a in stream(air, 4, 0.9)] == pytest.approx([0.001, 0.901, 2.01, 2.71])


@pytest.mark.parametrize("uplink", [True, False])
def test_clients_share_what_the_background_leaves_of_the_cell(uplink):
    air = VirtualAir.of({}, clients=4, cell={"rate": "16Mbit", "background": "25%"})
    for number in range(80):
        air.send(0, *(number % 4, SERVER)[:: 1 if uplink else -1], number, 1500)
    times = [arrival.at for arrival in air.receive(END)]
    assert times == pytest.approx([0.00112 + number * 0.001 for number in range(80)])


def test_a_broadcast_uses_the_cell_once_and_meets_each_clients_own_loss():
    air = VirtualAir.of([{"loss": 0}, {"loss": 0.5}, {"loss": 0.5}], cell={"rate": "12Mbit"})
    arrivals = stream(air, 3000, 1e-3, SERVER, EVERYONE)
    got = [{a.packet for a in arrivals if a.destination == client} for client in range(3)]
    assert len(got[0]) == 3000 and len(got[1] & got[2]) == pytest.approx(750, rel=0.1)
    counts = air.counters().downlink
    assert (counts.packets, counts.wire_bytes, counts.overflowed) == (3000, 4_500_000, 0)
    assert counts.dropped == (9000 - len(arrivals)) // 3


@settings(max_examples=60)
@given(
    link=st.fixed_dictionaries(
        {
            "loss": st.sampled_from([0, 0.2, 0.6]),
            "burst": st.sampled_from(["none", "3 packets", "4ms"]),
            "rate": st.sampled_from(["64kbit", "5Mbit", "1Gbit"]),
            "delay": st.just("7ms"),
            "jitter": st.sampled_from(["0ms", "7ms"]),
        }
    ),
    cell=st.sampled_from([None, {"rate": "1Mbit", "queue": "5ms"}]),
    sends=st.lists(
        st.tuples(st.floats(0, 0.01), st.integers(-3, 3), st.integers(28, 1500)), max_size=120
    ),
)
def test_every_packet_is_accounted_for_in_order_and_no_slot_leaks(link, cell, sends):
    air, now, arrivals = VirtualAir.of(link, clients=3, cell=cell), 0.0, []
    for gap, way, size in sends:
        arrivals += air.receive(now := now + gap)
        ends = (way - 1, SERVER) if way > 0 else (SERVER, -way - 1 if way else EVERYONE)
        air.send(now, *ends, now, size)
    arrivals += air.receive(END)
    counters = air.counters()
    for client in range(3):
        for counts, ends in (
            (counters.client_uplinks[client], (client, SERVER)),
            (counters.client_downlinks[client], (SERVER, client)),
        ):
            sent_at = [a.packet for a in arrivals if (a.source, a.destination) == ends]
            assert len(sent_at) == counts.packets - counts.dropped - counts.overflowed
            assert sent_at == sorted(sent_at)
    assert all(arrival.at > arrival.packet for arrival in arrivals)
    assert not air.state.slots["holders"][: len(sends)].any()


def test_air_bytes_leave_out_what_overflowed_and_keep_what_was_lost():
    air = VirtualAir.of({"rate": "1Mbit", "queue": "10 packets", "loss": 0.3})
    for size in [1000] * 20 + [200] * 5:
        air.send(0.0, 0, SERVER, None, size)
    counts = air.counters().uplink
    assert counts.dropped and counts.overflowed == 9
    assert (counts.wire_bytes, counts.air_bytes) == (21_000, 16_000)


def test_air_bytes_leave_out_what_overflowed_the_cell():
    air = VirtualAir.of({"rate": "1Gbit"}, cell={"rate": "1Mbit", "queue": "10 packets"})
    for _ in range(30):
        air.send(0.0, 0, SERVER, None, 1500)
        air.send(0.0, SERVER, 0, None, 1500)
    assert len(air.receive(10.0)) == 22
    assert air.counters().uplink.air_bytes == air.counters().downlink.air_bytes == 11 * 1500


def test_a_broadcast_is_on_the_air_once_if_any_client_takes_it():
    air = VirtualAir.of([{"rate": "1Mbit", "queue": f"{queue} packets"} for queue in (4, 10, 10)])
    for _ in range(30):
        air.send(0.0, SERVER, EVERYONE, None, 1500)
    counters = air.counters()
    assert [counts.air_bytes / 1500 for counts in counters.client_downlinks] == [5, 11, 11]
    assert (counters.downlink.wire_bytes, counters.downlink.air_bytes) == (45_000, 16_500)


EDGE = 3
TREE = Topology(clients=3, parents=(SERVER, EDGE, EDGE, SERVER))


def tree(links, cells=()):
    cells = {parent: Cell.model_validate(cell) for parent, cell in dict(cells).items()}
    return VirtualAir(NetworkSpec(TREE, NetworkSpec.star(links).links, cells))


def test_each_link_of_a_tree_carries_packets_with_its_own_settings():
    air = tree([{"rate": "12Mbit", "delay": f"{node}s"} for node in range(4)])
    for link in TREE.links:
        air.send(0.0, link.source, link.destination, link, 1500)
    arrivals = air.receive(END)
    assert sorted(a.packet for a in arrivals) == sorted(TREE.links)
    for a in arrivals:
        assert (a.source, a.destination) == (a.packet.source, a.packet.destination)
        assert a.at == pytest.approx(a.packet.node + 0.001)
    counters = air.counters()
    assert counters.uplink.packets == counters.downlink.packets == 3  # Not the backhaul's.
    assert counters.client_uplinks[EDGE].packets == 1
    with pytest.raises(KeyError):
        air.send(0.0, 1, SERVER, None, 100)


@pytest.mark.parametrize("uplink", [True, False])
def test_each_parent_has_its_own_cell_and_a_backhaul_is_in_none(uplink):
    air = tree([{"rate": "1000Gbit"}] * 4, {SERVER: {"rate": "12Mbit"}, EDGE: {"rate": "1.2Mbit"}})
    for node, parent in enumerate(TREE.parents):
        air.send(0.0, *(node, parent)[:: 1 if uplink else -1], node, 1500)
    times = {a.packet: a.at for a in air.receive(END)}
    assert times == pytest.approx({0: 0.001, EDGE: 0, 1: 0.01, 2: 0.02}, abs=1e-6)


def test_a_broadcast_reaches_the_senders_clients_and_uses_its_cell_once():
    air = tree([{"rate": "1000Gbit"}] * 4, {SERVER: {"rate": "12Mbit"}, EDGE: {"rate": "1.2Mbit"}})
    for parent in (SERVER, EDGE):
        air.send(0.0, parent, EVERYONE, None, 1500)
    times = {(a.source, a.destination): a.at for a in air.receive(END)}
    expected = {(SERVER, 0): 0.001, (EDGE, 1): 0.01, (EDGE, 2): 0.01}
    assert times == pytest.approx(expected, abs=1e-6)
    counters = air.counters()
    assert (counters.downlink.packets, counters.downlink.air_bytes) == (2, 3000)
    assert [counts.wire_bytes for counts in counters.client_downlinks] == [1500] * 3 + [0]


def test_a_link_loses_the_same_packets_in_any_topology():
    link = {"loss": 0.5}
    in_a_star = lost_of(VirtualAir.of(link, clients=2), 200, source=1)
    assert (lost_of(tree([link] * 4), 200, source=1, destination=EDGE) == in_a_star).all()


def test_a_cell_sends_a_packet_only_once_its_turn_has_come():
    air = VirtualAir.of({"delay": "1s"}, cell={"rate": "12Mbit"})
    for _ in range(10):
        air.send(0.0, SERVER, 0, None, 1500)
    assert not air.receive(0.0035)
    assert air.counters().downlink.air_bytes == 3 * 1500
    assert len(air.receive(END)) == 10


def test_idle_links_have_no_events():
    air = VirtualAir.of({"loss": 0.1, "burst": "5ms"}, clients=10_000, cell={"rate": "1Mbit"})
    assert air.next_deadline() == np.inf
    air.send(0.0, 9_999, SERVER, None, 100)
    air.receive(END)
    assert air.next_deadline() == np.inf and air.state.events["order"][:, 0].sum() <= 3


def test_virtual_time_loads_nothing_that_only_linux_has():
    code = "import sys, testbed.link.virtual; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    linux_only = ("pyroute2", "testbed.core.linux", "testbed.core.mmsg", "testbed.link.userspace")
    assert "testbed.link.model.state" in loaded and not set(linux_only) & set(loaded)
