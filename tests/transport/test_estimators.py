"""Each estimator of the congestion controller alone, on input whose truth is known."""

from itertools import pairwise
from random import Random

import pytest

from testbed.transport.paced import parameters as p
from testbed.transport.paced.controller import StandingQueueDetector
from testbed.transport.paced.estimators import (
    FeedbackEstimator,
    LossCounts,
    LossEstimator,
    QueueEstimator,
    RateEstimator,
)
from testbed.transport.paced.reception import BaseDelay, JitterEstimator, ReceptionStats
from testbed.transport.paced.samples import AckSample, SendLog
from testbed.transport.paced.wire import WRAP, Report, stamp_of

SEEDS = pytest.mark.parametrize("seed", range(3))


def report(**fields):
    return Report(*[0] * len(Report._fields))._replace(**fields)


def ack(sequence, sent_at, came_at, queue=0.0, eased=0.0):
    """Of a full packet, with none lost before it."""
    said = report(stamp=stamp_of(came_at), arrivals=sequence + 1, eased=int(eased * 1e6))
    return AckSample(said, sequence, sequence + 1.0, sent_at, queue)


def test_the_queue_is_the_delay_beyond_a_packets_own_time():
    delays = QueueEstimator()
    delays.read(0.012, slots=1, rate=1 / 0.012)
    assert delays.queue == 0
    delays.read(0.042, slots=1, rate=1 / 0.012)
    assert delays.queue == pytest.approx(0.03) and delays.lasting == 0
    delays.read(0.052, slots=1, rate=1 / 0.012)
    assert delays.lasting == pytest.approx(0.03)


def test_measured_jitter_is_no_queue_and_its_allowance_goes_with_it():
    delays = QueueEstimator()
    assert delays.expect_jitter(0.02)
    delays.read(0.02, 0.1, 1e6)
    assert delays.queue == 0 and not delays.expect_jitter(0.02)
    delays.expect_jitter(0)
    for _ in range(300):
        delays.read(0, 0.1, 1e6)
    assert delays.allowance < 1e-4


def test_an_overflow_lowers_the_thresholds_until_many_drains_have_passed():
    delays = QueueEstimator()
    delays.read(0.004, 0.1, 1e6)
    delays.overflowed()
    delays.set_thresholds(1e6)
    assert delays.low < delays.high == pytest.approx(0.002, rel=0.01)
    for _ in range(100):
        delays.drained()
    delays.set_thresholds(1e6)
    assert delays.high == pytest.approx(p.QUEUE_TARGET, rel=0.01)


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
        losses.add(50, 40, 8, delay=0, harmless=True)
    return losses


def test_more_loss_in_a_queue_is_overflow_and_not_the_paths_own():
    losses = losing_a_fifth()
    losses.add(50, 40, 8, delay=0.05, harmless=False)
    assert abs(losses.excess()) < 1
    losses.add(100, 30, 25, delay=0.05, harmless=False)
    assert losses.excess() > p.OVERFLOW_DEVIATIONS
    assert losses.usual.loss == pytest.approx(0.2, abs=0.01)
    assert losses.share_queued(100, 80) == 1 and 30 / 80 < losses.share_queued(100, 30) < 0.5


def test_an_outage_is_no_loss():
    losses = losing_a_fifth()
    losses.add(5000, 1, 1, delay=0, harmless=True)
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
    assert clean.loss < 0.01 and clean.repeats == 1
    assert lossy.loss == pytest.approx(0.5, abs=0.01) and lossy.repeats == 5
    assert lossy.interval(4000, 0.02) == pytest.approx(clean.interval(4000, 0.02) / 2, rel=0.02)


def test_an_overtaken_report_is_stale_even_where_stamps_wrap():
    feedback = FeedbackEstimator()
    feedback.add(report(stamp=5, arrivals=100), now=0)
    assert feedback.is_stale(report(stamp=WRAP - 5), now=1)
    assert not feedback.is_stale(report(stamp=WRAP - 5), now=60)
    assert not feedback.is_stale(report(stamp=6), now=1)
    assert feedback.starts_over(report(arrivals=1))


def rate_after(sent_at_rate, link_rate):
    delays = QueueEstimator()
    rates = RateEstimator(delays, LossEstimator(), clients=1)
    for sequence in range(0, 800, 4):
        sent_at, came_at = sequence / sent_at_rate, sequence / min(sent_at_rate, link_rate)
        delays.read(came_at - sent_at, 1, rates.rate)
        rates.read(ack(sequence, sent_at, came_at, delays.queue))
    return rates


@pytest.mark.parametrize("link_rate", [20, 500, 9000])
def test_behind_a_queue_the_rate_is_the_links(link_rate):
    rates = rate_after(20_000, link_rate)
    assert rates.rate == pytest.approx(link_rate, rel=0.02) and not rates.is_guess


def test_with_no_queue_the_rate_only_rises_and_stays_a_guess():
    slow, fast = rate_after(100, 1e6), rate_after(10_000, 1e6)
    assert slow.rate == p.INITIAL_RATE and fast.rate == pytest.approx(10_000, rel=0.05)
    assert slow.is_guess and fast.is_guess


def test_a_stall_hardly_lengthens_the_round_trip():
    rates = RateEstimator(QueueEstimator(), LossEstimator(), clients=1)
    rates.time_round_trip(0.1, is_first=True)
    assert rates.round_trip == pytest.approx(0.1)
    rates.time_round_trip(0.5, is_first=False)
    assert rates.round_trip < 0.13


def review(queues):
    """One report each 10 ms. Returns whether it was put down to the path, and the detector."""
    delays, losses = QueueEstimator(), LossEstimator()
    detector = StandingQueueDetector(RateEstimator(delays, losses, 1), delays, losses, 0)
    eased = 0
    for number, (before, queue) in enumerate(pairwise(queues), 1):
        eased += max(before - queue, 0)
        if detector.review(ack(number, number / 100, number / 100, queue, eased), number / 100):
            return delays.allowance, detector.halvings
    return None, detector.halvings


def test_a_queue_that_drains_is_left_alone():
    assert review([0.1 * 0.7**n for n in range(10)]) == (None, 0)


def test_a_queue_that_others_keep_up_halves_the_rate():
    assert review([0.1 + 0.005 * n for n in range(6)]) == (None, 4)


@pytest.mark.parametrize("queues", [[0.03] * 50, [0.01, 0.03] * 25], ids=["level", "rough"])
def test_a_delay_that_no_pause_removes_is_allowed_for(queues):
    allowance, halvings = review(queues)
    assert 0.025 < allowance < 0.04 and halvings == 0


@SEEDS
def test_a_stall_now_and_then_is_not_taken_for_jitter(seed):
    stalled, jittery, lateness = JitterEstimator(), JitterEstimator(), Random(seed)
    for number in range(100):
        stalled.read(10_000 * number, 8000 if number % 7 == 0 else lateness.randrange(200))
        jittery.read(10_000 * number, lateness.randrange(8000))
    assert stalled.spread == 0 and 6000 < jittery.spread < 8000


@pytest.mark.parametrize("clock_offset", [0, -500, 4000])
def test_a_report_has_the_counts_and_the_queue_whatever_the_clocks_say(clock_offset):
    base_delay = BaseDelay()
    base_delay.probe(stamp_of(1000 + clock_offset), 1000.01)
    stats = ReceptionStats(base_delay)
    for sequence in (0, 1, 4, 4, 5, 7):
        sent_at = 1001 + sequence / 100
        stats.record(sequence, stamp_of(sent_at + clock_offset), sent_at + 0.035)
    said = stats.report(0, 1, False, now=1001.125, read_until=1001.115)
    assert (said.newest, said.arrivals, said.gaps, said.has_base_delay) == (7, 5, 2, True)
    assert (said.queued, said.held, said.silent) == pytest.approx((25_000, 20_000, 10_000), abs=3)


def test_the_send_log_knows_only_what_was_sent():
    log = SendLog()
    log.record(3, 1.0, now=1)
    log.record(2, 0.5, now=2)
    assert (log.find(4), log.find(5), log.find(WRAP)) == (4, None, None)
    assert (log.time_of(3), log.slots_through(3)) == (2, 3.5)
    assert (log.last_within(1.5, 99), log.last_within(9, 3.5)) == (2, 3)
