"""What netem makes of the kernel's readings, on packets whose times are known."""

import random

import pytest

from testbed.core.events.link import Counts
from testbed.core.topology import Topology
from testbed.link.netem.emulator import Total
from testbed.link.netem.paths import Offered
from testbed.link.netem.timing import TapTiming
from testbed.link.settings import Phase

PORT, RATE, DELAY = 1, 2, 3
ASKED = Phase(rate="1Mbit", delay="40ms")


def passages(offers, rate=1e6, delay=0.04, jitter=0.0, loss=0.3, mark=None):
    """Packets of 1,000 bytes through a link that keeps their order."""
    draw, found, left, due = random.Random(1), [], 0.0, 0.0
    for at in offers:
        head = mark or repr(at).encode()
        left = max(left, at) + 8000 / rate
        found += [(PORT, at, 1000, head), (RATE, left, 1000, head)]
        if draw.random() >= loss:
            due = max(due, left + delay + draw.uniform(-jitter, jitter))
            found.append((DELAY, due, 1000, head))
    return sorted(found, key=lambda passage: passage[1])


def bursts(start=0):
    return [start + second + n / 1000 for second in range(5) for n in range(40)]


def judged(*windows, asked=ASKED, changes=()):
    timing = TapTiming([asked], [{"rate": RATE, "loss": DELAY}])
    for change in changes:
        timing.links[0].change(*change)
    for window in windows:
        timing.read(window)
    return timing.links[0].measured(), list(timing.notes(Topology.star(1)))


def test_a_link_that_holds_is_measured_whatever_its_pauses_and_the_windows_gaps():
    whole = passages(bursts())
    for windows in ([whole], [whole[:70], whole[90:300], whole[330:]]):
        row, notes = judged(*windows)
        assert row["measured_rate"] == pytest.approx(1e6)
        assert row["measured_delay"] == pytest.approx(0.04)
        assert row["worst_lateness"] < 1e-9 and not notes


@pytest.mark.parametrize(
    ("real", "said"),
    [
        ({"rate": 0.9e6}, "carried 900kbit where 1Mbit was asked"),
        ({"rate": 1.1e6}, "carried 1.1Mbit where 1Mbit was asked"),
        ({"delay": 0.043}, "by 43.0 ms where 40.0 ms was asked"),
        ({"delay": 0.037}, "by 37.0 ms where 40.0 ms was asked"),
    ],
)
def test_a_rate_or_delay_that_is_off_fails_the_verdict(real, said):
    (note,) = judged(passages(bursts(), **real))[1]
    assert said in note and "client-0 uplink" in note


def test_sparse_packets_show_no_rate_and_a_slow_link_as_lateness():
    row, notes = judged(passages(range(50), rate=0.5e6))
    assert "measured_rate" not in row and "by 48.0 ms" in notes[0]


def test_one_long_stall_fails_the_verdict():
    many = [n / 100 for n in range(5000)]
    (note,) = judged(passages(many) + passages([60], delay=0.64, loss=0))[1]
    assert "600 ms late" in note


def test_jitter_and_the_order_that_it_keeps_are_no_fault():
    asked = Phase(rate="1Mbit", delay="40ms", jitter="35ms")
    row, notes = judged(passages(bursts(), jitter=0.035), asked=asked)
    assert row["measured_delay"] > 0.044 and not notes


def test_each_phase_is_held_to_its_own_settings():
    later = Phase(rate="2Mbit", delay="5ms")
    window = passages(bursts()) + passages(bursts(10), rate=2e6, delay=0.005)
    assert not judged(window, changes=[(later, 9, 9.1)])[1]
    assert len(judged(window)[1]) == 2


def test_packets_that_look_alike_are_not_mistaken_for_each_other():
    assert not judged(passages(bursts(), mark=b"the same"))[1]


def test_air_bytes_leave_out_overflow_and_count_a_broadcast_that_any_queue_took():
    total = Total(clients=2)
    alone = [Counts(10, 1000, 0, 3, air_bytes=700), Counts(5, 500, 0, 0, air_bytes=500)]
    assert total.advance(alone, Offered()).air_bytes == 1200
    # Of ten broadcasts, one queue takes four and the other eight.
    both = [Counts(20, 2000, 0, 9, air_bytes=1100), Counts(15, 1500, 0, 2, air_bytes=1300)]
    counts = total.advance(both, Offered(10, 1000))
    assert (counts.wire_bytes, counts.air_bytes) == (2500, 2000)
