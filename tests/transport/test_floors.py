"""The cheap rows of the benchmark that sets the fountain beside its floor, in virtual time."""

from statistics import fmean

import pytest

from benchmarks.transports import floors
from benchmarks.transports.simulated import Transfer, simulate

PROFILES = ("lte downlink", "nb-iot downlink", "geo downlink")
ROWS = [
    *((row, 12) for row in floors.first_rows() if row.label.endswith(PROFILES)),
    *((row, 8) for row in floors.later_rows() if row.label.endswith(PROFILES)),
    *((row, 7) for row in floors.far_rows()),
    (next(floors.jitter_rows()), 4),
    *((row, 3) for row in floors.crowd_rows() if "later 20 KB of 40 " in row.label),
]


@pytest.mark.parametrize(("row", "seeds"), ROWS, ids=[row.label for row, _ in ROWS])
def test_a_row_meets_its_target(row, seeds):
    result = row.judge(seeds)
    assert result.met, result


def test_overflow_that_jitter_hides_is_not_learned_as_the_links_loss():
    link = {"rate": "3263kbit", "delay": "22ms", "jitter": "8ms", "loss": 0.1, "queue": "10ms"}
    transfer = Transfer(220_000, link, messages=3)
    sent = [simulate(transfer, seed)[-1].wire_bytes for seed in range(8)]
    assert fmean(sent) < 1.5 * transfer.floor_bytes


def test_messages_arrive_at_99_percent_loss():
    transfer = Transfer(10_000, {"rate": "50Mbit", "delay": "10ms", "loss": 0.99}, messages=2)
    first, second = simulate(transfer, seed=0)
    assert first.seconds < 600 and second.seconds < 10 * transfer.floor_seconds


def test_a_long_wait_to_be_admitted_does_not_pass_for_a_slow_link():
    link = {"rate": "50Mbit", "delay": "10ms", "loss": 0.1}
    transfer = Transfer(20_000, link, 2, 500, {"rate": "5Mbit"})
    assert simulate(transfer, 0)[1].seconds < 1.25 * transfer.floor_seconds
