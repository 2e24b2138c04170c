"""The congestion controller: how fast to send to one peer, kept from message to message.

Loss says nothing about congestion on a radio link, so the signal is queueing delay: a packet's
one-way delay less the least ever ack, as in LEDBAT (RFC 6817), and less an allowance for jitter.
The rate is that at which the peer's reports show packets to arrive. There are three states:

    state     sends at                              goes to
    PROBE     the rate and a step, which doubles    DRAIN when the queue passes its high threshold,
              in each round trip with no queue      or loss in it exceeds the usual (with a cut)
    DRAIN     the rate, after a pause as long       PROBE when the queue is under its low threshold;
              as the queue needs to empty           BACK_OFF when it does not fall
    BACK_OFF  the same, but halves the rate in      PROBE when the queue is under its low threshold
              each round trip that the queue stays

A delay that no pause removes is jitter or a longer path: it joins the allowance, and PROBE follows.
Each busy period starts in PROBE. In any state, a full window or a silent peer slows the pace to a
trickle. Senders that share a cell see the same queue, so they probe and drain together.
"""

import math
from enum import Enum
from statistics import fmean

from testbed.transport.paced import parameters as p
from testbed.transport.paced.estimators import (
    FeedbackEstimator,
    LossEstimator,
    QueueEstimator,
    RateEstimator,
)
from testbed.transport.paced.reception import JitterEstimator
from testbed.transport.paced.samples import AckSample, BusyPeriod, SampleInterval, SendLog
from testbed.transport.paced.wire import UNKNOWN, Report

State = Enum("State", ["PROBE", "DRAIN", "BACK_OFF"])


class CongestionController:
    def __init__(
        self, log: SendLog, losses: LossEstimator, reverse_jitter: JitterEstimator, clients: int
    ) -> None:
        share = p.INITIAL_WINDOW_OF_ALL / clients
        self._first_window = max(min(p.INITIAL_WINDOW, share), p.MIN_WINDOW)
        self._log, self.losses, self._reverse_jitter = log, losses, reverse_jitter
        self.delays, self.feedback = QueueEstimator(), FeedbackEstimator()
        self._rates = RateEstimator(self.delays, self.losses, clients)
        self._ack: AckSample | None = None
        self._mean_rate = 0.0
        self.state = State.PROBE
        self._detector = StandingQueueDetector(self._rates, self.delays, losses, 0.0)
        self._step = p.INITIAL_STEP  # Seconds of queue to add in a round trip.
        self._step_since = 0.0
        self._goodput_before_cuts = 0.0
        self._period = BusyPeriod(0.0, 0.0, 0.0, 0.0, 0.0)

    @property
    def rate(self) -> float:
        return self._rates.rate

    @property
    def round_trip(self) -> float:
        return self._rates.round_trip

    @property
    def interval(self) -> float:
        return self.feedback.interval(self._rates.rate, self._rates.round_trip)

    @property
    def answer_time(self) -> float:
        """From sending a packet to hearing of it, or of a later one."""
        next_arrival = 1 / (self.rate * (1 - self.losses.usual.loss))
        return self.round_trip + next_arrival + self.interval / (1 - self.feedback.loss)

    @property
    def _sent(self) -> float:
        """Slots in this period."""
        return self._log.slots - self._period.slots_before

    @property
    def _in_flight(self) -> float:
        return self._log.slots - self._period.slots_before - self._period.answered

    def resume(self, now: float, trust: float) -> None:
        """Sending starts again. Others may have come since, so the old rate holds only briefly.

        It is trusted for `trust` times as long as an answer takes.
        """
        window = self._first_window
        if self._mean_rate:
            window = p.MIN_WINDOW + trust * self._mean_rate * self.answer_time
        window = max(window, p.WINDOW_GAIN * self._period.clear_flight)
        self._rates.recall()
        if self.state is not State.PROBE:
            self._step = min(self._step, self._first_step())
        elif self._is_short():
            self._step = max(self._step, self.answer_time * p.SHORT_PERIOD_STEP)
        self._period = BusyPeriod(now, self._log.slots, window, now, now)
        self.state, self._step_since = State.PROBE, now
        self._rates.restart()

    def follow(self, now: float) -> None:
        """Another recipient sets the pace. Only a path that never queues has rate to spare."""
        if self.delays.queue > self.delays.low:
            self._start_probing(p.FOLLOWER_STEP, now)

    def note_turn(self, now: float) -> None:
        """The lane is about to send. A silence is no sign of trouble if all was answered."""
        if self._in_flight == 0:
            self._period.heard_at = now

    def repeats(self, now: float) -> int:
        """The reports to ask for after the last packet. A silence may be their loss."""
        overdue = (now - self._period.heard_at) / self.answer_time - p.OVERDUE_ANSWERS
        extra = min(int(p.EXTRA_REPEATS * overdue), p.MAX_EXTRA_REPEATS) if overdue > 0 else 0
        return self.feedback.repeats + extra

    def pause_until(self) -> float:
        """When the queue that is being drained should be gone."""
        if self.state is State.PROBE:
            return -math.inf
        period = self._period
        backlog = (self._in_flight + 1) / self.rate - self.delays.share / 2 - p.WAKE_EARLY
        latest = period.heard_at + p.MAX_PAUSE_QUEUES * self.delays.queue + p.SILENCE_SECONDS
        return min(period.empty_at + backlog, latest)

    def is_unanswered(self, now: float) -> bool:
        """Too much has gone out since the last news, or too long ago."""
        period = self._period
        gain = p.STARTUP_WINDOW_GAIN if self._rates.is_guess else p.WINDOW_GAIN
        return self._in_flight > period.window + gain * period.answered or self._is_silent(now)

    def _is_silent(self, now: float) -> bool:
        quiet = now - self._period.heard_at
        return quiet > p.SILENCE_SECONDS and quiet > p.SILENCE_ANSWERS * self.answer_time

    def pace(self, now: float) -> float:
        """Slots a second."""
        period, pace = self._period, self.rate
        if self.state is State.PROBE:
            cycle = max(self.answer_time, p.MIN_CYCLE)
            pace += pace * min(self._step / cycle, 1)
        if self.is_unanswered(now):
            # Ever slower, down to a trickle that finds the end of a burst of loss or an outage.
            quiet = now - period.heard_at + self.round_trip
            trickle = p.TRICKLE_WINDOWS * self._first_window * min(p.TRICKLE_SECONDS / quiet, 1)
            trickle = min(self.rate / 2, max(trickle, p.MIN_TRICKLE))
            pace = min(pace, max(min(period.window, self._first_window) / 2 / quiet, trickle))
        return pace

    def hear(self, report: Report, now: float) -> int | None:
        """Returns the last packet whose fate the report settles, or None if it is out of date."""
        log, delays = self._log, self.delays
        newest = log.find(report.newest)
        if newest is None or self.feedback.is_stale(report, now):
            return None
        if self.feedback.starts_over(report):
            self._ack = None
            self._rates.restart()
        self.feedback.add(report, now)
        # Until the peer knows this way's jitter, that of the way back is the best guess.
        spread = self._reverse_jitter.spread if report.jitter == UNKNOWN else report.jitter
        if delays.expect_jitter(min(spread / 1e6, 1)):
            self._start_probing(max(self._step, self.answer_time), now)
        sent_at, slots, held = log.time_of(newest), log.slots_through(newest), report.held / 1e6
        if self._ack is None or newest > self._ack.sequence:
            delays.read(report.queued / 1e6, slots - log.slots_through(newest - 1), self.rate)
            self._rates.time_round_trip(now - sent_at - held - delays.queue, self._ack is None)
            if report.has_base_delay:
                self._learn(AckSample(report, newest, slots, sent_at, delays.queue), now)
        # What should have followed the newest packet by now, and has not, is lost.
        grace = p.LOSS_DELAY + delays.allowance + delays.queue / 2 + 1 / self.rate
        waited = report.silent / 1e6 - grace
        return max(newest, log.last_within(sent_at + waited, slots + waited * self.rate))

    def _learn(self, ack: AckSample, now: float) -> None:
        interval = ack.since(self._ack) if self._ack else None
        was_cut_off = interval is not None and self._is_outage(interval)
        if was_cut_off:
            self._rates.restart()
        else:
            self._count_losses(ack, interval)
        self._ack, period = ack, self._period
        if ack.sent_at < period.since:
            return
        if not self._is_short():
            self._rates.forget_proof()
        if not period.answered and not was_cut_off:
            self._check_first_answer(ack, now)
        period.hear(ack, self._in_flight, ack.queue > self.delays.high, now)
        answered = period.answered
        if answered > min(period.window, self._first_window) and period.empty_at > period.since:
            self._mean_rate = answered / (period.empty_at - period.since)
        if answered > p.PROOF_SLOTS and self._is_short():
            self._rates.prove((answered - 1) / max(period.empty_at - period.since, p.MIN_DURATION))
        rate = self.rate
        self._rates.read(ack)
        if self.state is State.BACK_OFF:  # Samples still show the pace before the cut.
            self._rates.set(min(self.rate, rate))
        if self.state is State.PROBE:
            self._go_on_probing(ack, now)
        elif ack.queue < self.delays.low:
            self.delays.drained()
            self._start_probing(self._first_step(), now)
        elif self._detector.review(ack, now):
            self._start_probing(max(self._step, self.answer_time / 2), now)
        elif self._detector.halvings:
            self.state = State.BACK_OFF

    def _first_step(self) -> float:
        step = max(self.delays.high - self.delays.low, self.round_trip / p.STEPS_A_ROUND_TRIP)
        slot = 1 / self.rate
        return max(step + slot * p.STEP_SLOTS, slot * p.MIN_STEP_SLOTS)

    def _is_short(self) -> bool:
        return self._sent < p.SHORT_PERIOD

    def _check_first_answer(self, ack: AckSample, now: float) -> None:
        """If it already tells of a queue, the rate is at most what has crossed, or was sent."""
        period, sent = self._period, self._sent
        if self._rates.is_guess and ack.queue > min(self._rates.most_jitter, p.MAX_FIRST_JITTER):
            crossed = max(ack.slots - period.slots_before, 1)
            self._rates.set(min(self.rate, crossed / (ack.sent_at + ack.queue - period.since)))
        elif ack.queue > self.delays.high and sent >= period.window:
            self._rates.set(min(self.rate, (sent + 1) / max(now - period.since, p.MIN_ANSWER_TIME)))

    def _is_outage(self, interval: SampleInterval) -> bool:
        """It says nothing about the path's loss or rate."""
        expected = interval.sent * (1 - self.losses.usual.loss)
        is_long = interval.sending_seconds > p.OUTAGE_SECONDS
        return is_long and expected > p.OUTAGE_FACTOR * (interval.arrived + interval.gaps)

    def _count_losses(self, ack: AckSample, interval: SampleInterval | None) -> None:
        queue = max(ack.queue, self._ack.queue if self._ack else 0)
        if interval:
            sent, arrived, gaps = interval[:3]
        elif ack.sequence < p.MAX_FIRST_COUNT:
            sent, arrived, gaps = ack.sequence + 1, ack.report.arrivals, ack.report.gaps
        else:
            return
        is_jitter = self.state is not State.PROBE and self._detector.suggests_jitter(queue)
        delay, harmless = queue + self.delays.allowance, queue < self.delays.low or is_jitter
        self.losses.add(sent, max(arrived, 1), max(gaps, 0), delay, harmless)

    def _start_probing(self, step: float, now: float) -> None:
        self.state, self._step, self._step_since = State.PROBE, step, now
        self.losses.forget_recent()

    def _start_draining(self, now: float) -> None:
        self.state = State.DRAIN
        self._detector = StandingQueueDetector(self._rates, self.delays, self.losses, now)

    def _go_on_probing(self, ack: AckSample, now: float) -> None:
        losses, delays = self.losses, self.delays
        delays.set_thresholds(self.rate)
        excess = losses.excess() if losses.recent.arrived > p.OVERFLOW_ARRIVALS else 0
        if losses.recent.arrived > p.CLEAR_ARRIVALS and excess < p.CLEAR_DEVIATIONS:
            self._goodput_before_cuts = 0.0
        if excess > p.OVERFLOW_DEVIATIONS:
            self._meet_excess_loss(ack, now)
        elif delays.lasting > delays.high:
            self._start_draining(now)
        elif ack.queue < delays.low and ack.sent_at > self._step_since:
            self._step, self._step_since = min(2 * self._step, p.MAX_STEP), now

    def _meet_excess_loss(self, ack: AckSample, now: float) -> None:
        """Jitter may hide a full queue, but not on a link that has just delivered far more."""
        losses, delays = self.losses, self.delays
        goodput = self.rate * (1 - losses.recent.loss)
        if delays.jitter and ack.queue < delays.low and goodput < self._goodput_before_cuts / 2:
            losses.adopt_recent()
            delays.never_overflowed()
            self._goodput_before_cuts = 0.0
            self._start_probing(self.answer_time, now)
        else:
            self._goodput_before_cuts = max(self._goodput_before_cuts, goodput)
            cut = self.rate * p.OVERFLOW_CUT * (1 - losses.recent.loss)
            self._rates.set(cut / (1 - losses.usual.loss))
            delays.overflowed()
            self._start_draining(now)


class StandingQueueDetector:
    """A delay that outlives a pause: either other senders keep a queue up, or it is no queue."""

    def __init__(
        self, rates: RateEstimator, delays: QueueEstimator, losses: LossEstimator, now: float
    ) -> None:
        self._rates, self._delays, self._losses = rates, delays, losses
        self._since, self._rate_before = now, rates.rate
        self._acks: list[AckSample] = []
        self._prolonged = False
        self._check_after, self._checked_queue = now, math.inf
        self.halvings = 0

    def suggests_jitter(self, queue: float) -> bool:
        return self._prolonged and self._could_be_jitter(queue)

    def review(self, ack: AckSample, now: float) -> bool:
        """Slows down while the delay stays. Returns True once it is put down to the path itself."""
        if ack.sent_at <= self._since:
            return False
        self._acks.append(ack)
        if ack.sent_at > self._check_after:
            self._halve_if_stuck(ack.queue, now)
        interval = ack.since(self._acks[0])
        is_ripe = interval.sending_seconds > ack.queue + p.VERDICT_SECONDS
        is_ripe &= interval.arrived >= p.VERDICT_ARRIVALS
        if self.halvings == p.MAX_HALVINGS or (is_ripe and self._is_no_queue()):
            queues = [ack.queue for ack in self._acks]
            self._delays.allowance += min(p.ALLOW_MEAN * fmean(queues), p.ALLOW_PEAK * max(queues))
            self._rates.set(max(self._rates.rate, min(self._rate_before, 2 * self._rates.rate)))
            return True
        if is_ripe and not self._is_flat():
            self._delays.set_thresholds(self._rates.rate)
            self._acks, self._prolonged = [ack], True
        return False

    def _halve_if_stuck(self, queue: float, now: float) -> None:
        limit = max(p.STUCK_SHARE * self._checked_queue, self._delays.high + p.STUCK_MARGIN)
        if queue > limit and (self._prolonged or not self._could_be_jitter(queue)):
            self._rates.set(self._rates.rate / 2)
            self.halvings += 1
        self._check_after, self._checked_queue = now + 1 / self._rates.rate, queue

    def _is_no_queue(self) -> bool:
        last = self._acks[-1]
        interval = last.since(self._acks[0])
        if self._losses.share_queued(interval.sent, interval.arrived) < 1:
            return False
        # No queue stays level while its senders pause, so the path has grown longer.
        is_distance = interval.sending_seconds > p.FLAT_SECONDS and self._is_flat()
        if self._could_be_jitter(last.queue):
            return is_distance or self._roughness() > (p.ROUGH if self._prolonged else p.VERY_ROUGH)
        return is_distance and self.halvings >= p.FLAT_HALVINGS

    def _could_be_jitter(self, queue: float) -> bool:
        return queue + self._delays.allowance < self._rates.most_jitter

    def _roughness(self) -> float:
        """Near 0 for a queue, whose delay changes smoothly."""
        first, last = self._acks[0], self._acks[-1]
        interval = last.since(first)
        eased = interval.eased_seconds - max(first.queue - last.queue, 0)
        level = fmean(ack.queue for ack in self._acks)
        return eased / min(interval.sending_seconds, interval.arrived * level)

    def _is_flat(self) -> bool:
        queues = [ack.queue for ack in self._acks]
        return max(queues) - min(queues) < max(p.FLAT_SPREAD, p.FLAT_SHARE * max(queues))
