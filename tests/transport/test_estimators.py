"""Each estimator of the congestion controller alone, on input whose truth is known."""

from itertools import pairwise
from random import Random

import pytest

from testbed.transport.paced import parameters as p
from testbed.transport.paced.estimators import (
    FeedbackEstimator,
    LossCounts,
    LossEstimator,
    QueueEstimator,
)
from testbed.transport.paced.reception import BaseDelay, JitterEstimator, ReceptionStats
from testbed.transport.paced.samples import SendLog
from testbed.transport.paced.wire import WRAP, Report, stamp_of

SEEDS = pytest.mark.parametrize("seed", range(3))


def report(**fields):
    return Report(*[0] * len(Report._fields))._replace(**fields)


def test_jitter_and_a_longer_path_are_no_queue_while_they_last():
    delays = QueueEstimator()
    assert delays.read(0.03, jitter=0.02) == pytest.approx(0.01)
    delays.detour = 0.07
    assert delays.read(0.07, jitter=0) == 0
    delays.read(0, jitter=0)
    assert delays.read(0.07, jitter=0) == 0.07


def test_a_queue_may_be_full_near_its_longest_delay_or_its_most_packets():
    delays = QueueEstimator()
    assert delays.had_room(0.05, rate=1000) and delays.had_room(0.1, rate=1000)
    assert not delays.had_room(0.1, rate=1000)
    assert not delays.had_room(0.01, rate=1000)  # The gap before it may stem from the full queue.
    assert delays.had_room(0.01, rate=1000)
    assert not delays.had_room(0.01, rate=10_000)


@SEEDS
@pytest.mark.parametrize("burst", [None, 20])
def test_loss_and_burstiness_are_those_of_gilberts_model(seed, burst):
    loss, random = 0.3, Random(seed)
    ends = 1 / burst if burst else 1 - loss
    starts, lost = ends * loss / (1 - loss), [False]
    for _ in range(50_000):
        lost.append(random.random() < (1 - ends if lost[-1] else starts))
    counts = LossCounts(memory=1e6)
    for before, this in pairwise(lost):
        counts.add(1, not this, this and not before)
    assert counts.loss == pytest.approx(loss, abs=0.04)
    assert counts.burstiness == pytest.approx(2 / (starts + ends) - 1, rel=0.15)


def losing_a_fifth():
    losses = LossEstimator()
    for _ in range(100):
        losses.add(50, 40, 8, had_room=True)
    return losses


def test_more_loss_in_a_queue_is_overflow_and_not_the_paths_own():
    losses = losing_a_fifth()
    losses.add(50, 40, 8, had_room=False)
    assert abs(losses.excess) < 1
    losses.add(100, 30, 25, had_room=False)
    assert losses.excess > p.OVERFLOW_DEVIATIONS
    assert losses.usual.loss == pytest.approx(0.2, abs=0.01)
    assert losses.share_queued(100, 80) == 1 and 30 / 80 < losses.share_queued(100, 30) < 0.5


def test_an_outage_is_no_loss():
    losses = losing_a_fifth()
    losses.add(5000, 1, 1, had_room=True)
    assert losses.usual.loss == pytest.approx(0.2, abs=0.01)


@SEEDS
def test_a_margin_of_deviations_is_enough_as_often_as_the_normal_law_says(seed):
    count, random = losing_a_fifth().packets_for(100, deviations=1.5), Random(seed)
    enough = sum(sum(random.random() > 0.2 for _ in range(count)) >= 100 for _ in range(500))
    assert 0.9 < enough / 500 < 0.99


def test_lost_reports_are_counted_and_repeated():
    clean, lossy = FeedbackEstimator(), FeedbackEstimator()
    for number in range(1, 500):
        clean.add(report(serial=number), 0)
        lossy.add(report(serial=2 * number), 0)
    assert clean.share > 0.99 and clean.repeats == 1
    assert lossy.share == pytest.approx(0.5, abs=0.01) and lossy.repeats == 5


def test_an_overtaken_report_is_stale_even_where_stamps_wrap():
    feedback = FeedbackEstimator()
    feedback.add(report(stamp=5, arrivals=100), now=0)
    assert feedback.is_stale(report(stamp=WRAP - 5), now=1)
    assert not feedback.is_stale(report(stamp=WRAP - 5), now=60)
    assert not feedback.is_stale(report(stamp=6), now=1)
    assert feedback.starts_over(report(arrivals=1))


@SEEDS
def test_a_stall_now_and_then_is_not_taken_for_jitter(seed):
    stalled, jittery, lateness = JitterEstimator(), JitterEstimator(), Random(seed)
    for number in range(100):
        stalled.read(10_000 * number, 8000 if number % 7 == 0 else lateness.randrange(200))
        jittery.read(10_000 * number, lateness.randrange(8000))
    assert stalled.spread == 0 and 7000 < jittery.spread < 10_500


@pytest.mark.parametrize("clock_offset", [0, -500, 4000])
def test_a_report_has_the_counts_and_the_queue_whatever_the_clocks_say(clock_offset):
    base_delay = BaseDelay()
    base_delay.probe(stamp_of(1000 + clock_offset), 1000.01)
    stats = ReceptionStats(base_delay)
    for sequence in (0, 1, 4, 4, 5, 7):
        sent_at = 1001 + sequence / 100
        stats.record([(sequence, stamp_of(sent_at + clock_offset))], [sent_at + 0.035])
    said = stats.report((0, False, 0, 0, 1), now=1001.125, read_until=1001.115)
    assert (said.newest, said.arrivals, said.gaps, said.has_base_delay) == (7, 5, 2, True)
    assert (said.delay, said.held, said.silent) == pytest.approx((25_000, 20_000, 10_000), abs=3)


def test_the_send_log_knows_only_what_was_sent():
    log = SendLog()
    log.record(3, 1.0, now=1)
    log.record(2, 0.5, now=2)
    assert (log.find(4), log.find(5), log.find(WRAP)) == (4, None, None)
    assert (log.packet(2), log.packet(3)) == ((1, 3, 1, 3), (2, 3.5, 0.5, 0.5))
    assert (log.last_sent_by(0), log.last_sent_by(1.5), log.last_sent_by(9)) == (-1, 2, 4)
