"""The congestion controller: when to send how much to one peer, kept from message to message.

Loss says nothing about congestion on a radio link, so the signal is queueing delay: a packet's
one-way delay less the least ever seen, as in LEDBAT (RFC 6817), and less an allowance for jitter.
Packets leave in trains. Each report names the newest packet, and its delay picks one of two cases:

    no queue   The link can do at least what it was given. The sender goes faster than that rate by
               a step, which doubles in each round trip.
    a queue    Packets arrive at the link's rate, or at this sender's share of it. From that rate
               the sender predicts the queue, and sends a train whenever it is down to its target.

The target lies well under the longest queue that a packet has survived. A new path gets two
packets, whose delay gives the first rate. While too much is unanswered, only tiny probes go.
"""

import math
from collections import deque

from testbed.transport.paced import parameters as p
from testbed.transport.paced.estimators import FeedbackEstimator, LossEstimator, QueueEstimator
from testbed.transport.paced.reception import JitterEstimator
from testbed.transport.paced.samples import AckSample, RateSample, SampleWindow, SendLog, SentPacket
from testbed.transport.paced.wire import UNKNOWN, Report, ahead


class CongestionController:
    """A report sets all that a lane reads, so that a train costs no further arithmetic."""

    def __init__(
        self,
        log: SendLog,
        losses: LossEstimator,
        reverse_jitter: JitterEstimator,
        round_trip: float,
    ) -> None:
        """`round_trip` is a guess, for the time of the first probe."""
        self._log, self.losses, self._reverse_jitter = log, losses, reverse_jitter
        self.delays, self.feedback = QueueEstimator(), FeedbackEstimator()
        self.rate = self.pace = p.UNKNOWN_RATE  # Slots a second. Lost packets use slots too.
        self.round_trip = self.answer_time = round_trip
        self.interval = 0.0  # Between reports.
        self.train = p.FIRST_WINDOW  # Packets.
        self.queue = 0.0  # Seconds that the train of the newest packet waited.
        self.is_queued = self.is_timed = self.is_crowded = self._was_cut_off = False
        self.heard_at = self.share = 0.0
        self.answered = 0.0  # The log's slots through the newest packet that came.
        self._ack = AckSample(log.next - 1, log.slots, 0.0, 0.0, 0.0, 0, 0)
        self._slots_before = self._slots_at_resume = log.slots
        self._resumed_at = 0.0
        self._window = float(p.FIRST_WINDOW)
        self._target = self._lag = self._longest_pause = 0.0
        self._step, self._step_since = 0.0, 0.0
        self._is_starting, self._has_queued, self._has_overflowed = True, False, False
        self._loses_one_way = False  # Cuts have shown that it loses more than the way back.
        self._recent = SampleWindow()
        self._restarts: deque[tuple[float, float]] = deque(maxlen=p.MAX_RESTARTS)
        self._cut_at, self._goodput_before_cuts = -math.inf, 0.0
        self._level_since, self._level, self._rate_before_level = 0.0, 0.0, 0.0

    @property
    def has_answered(self) -> bool:
        """Since the message started."""
        return self.answered > self._slots_at_resume

    @property
    def knows_peer(self) -> bool:
        """It has answered, be it on the other lane."""
        return self.feedback.latest is not None or self.losses.usual.sent > 0

    def resume(self, now: float, share: float | None = None) -> None:
        """A message starts. Others may have come since, so the old rate holds for one answer.

        In a crowd, `share` is the rate that the last transfers got, or 0 if the cell is not full.
        """
        self.share, self.is_crowded = share or 0.0, share is not None
        if share and self.is_timed:
            self.rate = min(share, max(self.rate, 1 / self.delays.slot_time))
        elif self._has_queued and self._last_seconds() > p.LONG_MESSAGE * self.answer_time:
            # The last message may have ended alone in its cell, and this one starts with others.
            self.rate = min(self.rate, p.TRUST * self._last_mean_rate())
        self.answered = self._slots_at_resume = self._log.slots
        self.heard_at = self._resumed_at = self._step_since = now
        self._is_starting, self.queue, self._lag = True, 0.0, 0.0
        if self.is_timed:
            if self.is_queued or self._has_queued:
                self.is_queued, self._step = False, self._first_step()
            self._plan()
        self._restarts.append((now, self._log.slots))

    def _last_seconds(self) -> float:
        """Of the last message. Probes that only waited to be admitted count for none."""
        had_data = self._ack.slots - self._slots_at_resume >= 1
        return self._ack.came_at - self._resumed_at if had_data else 0.0

    def _last_mean_rate(self) -> float:
        return (self._ack.slots - self._slots_at_resume) / self._last_seconds()

    def restart(self, now: float) -> None:
        """The sender had nothing to send until now, and no rate sample may span an idle link."""
        if not self.is_timed or self._empty_at() < now:
            self._restarts.append((now, self._log.slots))

    def follow(self) -> None:
        """Another recipient sets the pace, so no step has been tried on this path."""
        self._step = min(self._step, p.FOLLOWER_STEP)

    def room(self, now: float) -> float:
        """Slots that may go before the next report."""
        return self._window - (self._log.slots - self.answered)

    def pace_at(self, now: float) -> float:
        """No step is tried while reports fail."""
        return self.pace if now - self.heard_at < self.answer_time else min(self.pace, self.rate)

    def pause_until(self) -> float:
        """When the queue should be down to its target."""
        if not self.is_queued:
            return -math.inf
        at = self._empty_at() - self._target + self._lag
        return min(at, self._log.last_at + self._longest_pause)

    def _empty_at(self) -> float:
        """When the last packet that was sent should have left the queue."""
        slots, ack = self._log.slots, self._ack
        at = ack.came_at + (slots - ack.slots) / self.rate
        if self._restarts:
            restarted_at, slots_before = self._restarts[-1]
            return max(at, restarted_at + (slots - slots_before) / self.rate)
        return at

    def hear(self, report: Report, now: float) -> int | None:
        """Returns the last packet whose fate the report settles, or None if it is out of date."""
        log, feedback = self._log, self.feedback
        newest = log.find(report.newest)
        if newest is None or feedback.is_stale(report, now):
            return None
        if feedback.starts_over(report):
            self._ack = self._ack._replace(arrivals=0, gaps=0, sequence=newest - 1)
            self._recent.clear()
        is_first = feedback.latest is None
        feedback.add(report, now)
        packet, delay = log.packet(newest), report.delay / 1e6
        if newest > self._ack.sequence:
            trip = max(now - packet.sent_at - report.held / 1e6 - delay, p.MIN_DURATION)
            weight = p.ROUND_TRIP_DOWN if trip < self.round_trip else p.ROUND_TRIP_UP
            self.round_trip += (trip - self.round_trip) * (1 if is_first else weight)
            sent_at, counts = packet.sent_at, (report.arrivals, report.gaps)
            paced_at = sent_at + packet.in_train / self.pace
            came_at = sent_at + self._read_delay(report)
            ack = AckSample(newest, packet.slots, sent_at, paced_at, came_at, *counts)
            self._see_if_cut_off(ack, now)
            self.heard_at, self.answered = now, max(self.answered, packet.slots)
            self._learn(report, ack, packet, now)
            self._ack = ack
            self._plan()
        # What should have followed the newest packet by now, and has not, is lost.
        grace = p.LOSS_DELAY + self.delays.allowance + self.queue / 2 + 1 / self.rate
        waited = report.silent / 1e6 - grace
        disorder = min(report.disorder / 1e6, self.round_trip + p.MAX_DISORDER)
        if disorder > max(waited, 0):
            return log.last_sent_by(packet.sent_at + max(waited, 0) - disorder)
        if waited <= 0:
            return newest
        left_in_time = log.last_sent_by(packet.sent_at + waited)
        return min(left_in_time, newest + int(waited * self.rate / packet.size))

    def _read_delay(self, report: Report) -> float:
        # Until the peer knows this way's jitter, that of the way back is the best guess.
        spread = self._reverse_jitter.spread if report.jitter == UNKNOWN else report.jitter
        if report.disorder > p.HARMLESS_JITTER_US:  # Those that overtake others show the queue.
            return self.delays.read(report.shortest / 1e6, 0)
        # A range far beyond the path's own delay is a queue that comes and goes.
        jitter = min(spread / 1e6, 2 * self.round_trip, 1)
        # Less than that may be reports that wait behind each other.
        return self.delays.read(report.delay / 1e6, jitter if 2 * jitter * self.rate > 1 else 0)

    def _see_if_cut_off(self, ack: AckSample, now: float) -> None:
        """One long silence is an outage, which says nothing about the path's loss or rate."""
        is_long = now - self.heard_at > p.OUTAGE_SECONDS + p.OUTAGE_ANSWERS * self.answer_time
        self._was_cut_off = is_long and self.is_timed and not self._was_cut_off
        if self._was_cut_off:
            self._is_starting = True

    def _count_losses(self, ack: AckSample, had_room: bool) -> None:
        last = self._ack
        arrived, gaps = ahead(ack.arrivals, last.arrivals), ahead(ack.gaps, last.gaps)
        sent = ack.sequence - last.sequence
        if arrived <= sent + self._window:  # Or else it has counted those before a restart too.
            self.losses.add(sent, max(arrived, 1), min(max(gaps, 0), sent), had_room)
        if self.delays.jitter and not self._loses_one_way:
            self.losses.doubt_beyond(self.feedback.counts)
        is_new = self.delays.slot_time == math.inf
        if is_new and self.feedback.share < 0.5 and self.losses.excess > p.PLAUSIBLE_DEVIATIONS:
            self.losses.adopt_recent()  # Most reports are lost too, so it was no outage.

    def _learn(self, report: Report, ack: AckSample, packet: SentPacket, now: float) -> None:
        delays, delay, is_full_size = self.delays, report.delay / 1e6, packet.size > p.FULL_SLOT
        delay -= delays.detour
        sample = self._sample(ack)
        longest = max(report.longest / 1e6 - delays.allowance, 0.0)
        had_room = delays.had_room(longest, sample.goodput / self.losses.share)
        if delays.may_hide_queue:
            had_room = not self._has_overflowed or self._step <= p.STEP_AFTER_CUT
        if ack.sent_at > self._cut_at and not self._was_cut_off:
            self._count_losses(ack, had_room)
        if ack.sent_at < self._resumed_at or ack.sequence < self._log.first_full:
            return
        if not self.is_timed:
            self.rate, self.is_timed = max(min(sample.rate, self.rate / 2), p.MIN_RATE), True
        if not report.has_base_delay:  # Even the fastest packet so far may have met a queue.
            seconds = now - report.held / 1e6 - self._resumed_at + p.MIN_DURATION
            self.rate = max((ack.slots - self._slots_at_resume) / seconds, self._least_rate(delay))
            self._step = 1.0
            return
        if self._is_starting and not (self._has_overflowed and delays.may_hide_queue):
            self._start(packet, delay)
        if is_full_size:
            self._time_slot(packet, delay, report.head_delay / 1e6 - delays.detour)
        own = packet.size * min(delays.slot_time, 1 / self.rate)
        own += (packet.in_train - packet.size) / self.rate
        self.queue = max(ack.came_at - ack.sent_at - own, 0.0)
        was_queued = self.is_queued
        self.is_queued = self.queue > max(p.QUEUE_NOISE, p.QUEUED_SHARE * self._target)
        self._is_starting &= not self.is_queued
        rate_before = self.rate
        if self.is_queued and is_full_size:
            # What overflowed would pass for packets that the link has served.
            self.rate = min(sample.rate, self.rate * (p.MAX_RISE if had_room else 1))
        else:  # Packets that bunch up on their way prove no faster link.
            self.rate = max(min(sample.rate, sample.given, self.pace), self.rate)
        self.rate = max(self.rate, self._least_rate(delay + own / packet.in_train), p.MIN_RATE)
        if self.losses.excess > p.OVERFLOW_DEVIATIONS:
            self._meet_excess_loss(longest, sample.goodput, had_room, now)
        elif self.is_queued:
            self._has_queued = True
            self._watch_level(rate_before, sample.given, now)
        elif p.AT_LINK_RATE < self.rate * delays.slot_time < 1 / p.AT_LINK_RATE:
            self._step, self._step_since = self._first_step() / 2, now  # A packet's time says so.
        elif was_queued:
            self._step, self._step_since = self._first_step(), now
        elif ack.sent_at >= self._step_since:
            most = p.MAX_STEP if self._has_queued else p.MAX_FIRST_STEP
            if self._has_queued and delays.jitter:  # A new queue shows a round trip later.
                most = max(self._first_step(), p.MAX_JITTERY_STEP)
            self._step, self._step_since = min(max(2 * self._step, self._first_step()), most), now
        elif not self._has_overflowed:
            self._step = max(self._step, self._first_step())

    def _time_slot(self, packet: SentPacket, delay: float, head_delay: float) -> None:
        is_first_train = packet.slots - packet.in_train < self._slots_at_resume + p.FULL_SLOT
        if is_first_train and 0 < head_delay < delay:  # That much was other senders' queue.
            delay -= head_delay
        slot = delay / packet.in_train + p.MIN_SLOT_TIME
        self.delays.slot_time = min(self.delays.slot_time, slot)

    def _least_rate(self, delay: float) -> float:
        """One packet at a time is safe, except in the queue of a crowd."""
        if self.is_crowded and self.is_queued:
            return p.CROWDED_WINDOW / (self.round_trip + delay)
        return max(1 / (self.round_trip + delay), min(self.share, 1 / self.delays.slot_time))

    def _start(self, packet: SentPacket, delay: float) -> None:
        """A train has crossed in that time, so the link is at least so fast."""
        rate = min(packet.in_train / (delay + p.TIMING_ERROR), self.share or math.inf)
        if rate > self.rate * (1 + self._step):
            self._step = p.TIMING_ERROR / (delay + p.TIMING_ERROR) / 2
        self.rate = max(self.rate, rate)

    def _sample(self, ack: AckSample) -> RateSample:
        recent, restarts = self._recent, self._restarts
        while restarts and restarts[0][0] <= ack.sent_at:
            at, slots = restarts.popleft()
            last = self._ack
            recent.clear()
            recent.append(AckSample(last.sequence, slots, at, at, at, last.arrivals, last.gaps))
        span = max(p.SAMPLE_SECONDS, p.SAMPLE_ROUND_TRIPS * self.round_trip, self.delays.jitter)
        first = recent.slide(ack, max(span, ack.came_at - ack.sent_at), p.SAMPLE_SLOTS)
        slots, sent = ack.slots - first.slots, max(ack.sequence - first.sequence, 1)
        arrived = max(ahead(ack.arrivals, first.arrivals), 1)
        served = slots / (max(ack.came_at - first.came_at, 0) + p.MIN_DURATION)
        rate = served * self.losses.share_queued(sent, arrived)
        if first.sent_at < self._cut_at:
            rate = min(rate, self.rate)
        given = slots / max(ack.paced_at - first.paced_at, p.MIN_DURATION)
        return RateSample(rate, given, served * arrived / sent)

    def _first_step(self) -> float:
        """One that adds no more to the queue in a round trip than it should hold."""
        if self._has_overflowed and self.delays.may_hide_queue:
            return p.STEP_AFTER_CUT
        room = self._target + self.delays.jitter
        return max(room / (self.answer_time + self._target), p.STEP_AFTER_CUT)

    def _meet_excess_loss(self, longest: float, goodput: float, had_room: bool, now: float) -> None:
        """It is overflow, unless the queue had room, or cuts only lower what gets through."""
        losses, delays = self.losses, self.delays
        if now - self._cut_at > p.CUT_MEMORY * self.answer_time:
            self._goodput_before_cuts = 0.0
        were_cuts_in_vain = goodput < p.VAIN_CUTS * self._goodput_before_cuts
        if not self.is_queued and (were_cuts_in_vain or (had_room and not delays.jitter)):
            losses.adopt_recent()
            self._loses_one_way |= were_cuts_in_vain
            self.rate = max(self.rate, self._goodput_before_cuts / losses.share)
            self._has_overflowed, self._goodput_before_cuts = False, 0.0
            return
        self._goodput_before_cuts = max(self._goodput_before_cuts, goodput)
        self.rate = p.OVERFLOW_CUT * min(self.rate, goodput / losses.share)
        delays.peak, delays.detour = min(delays.peak, longest), 0.0
        self._has_overflowed, self._is_starting = True, False
        self._cut_at = self._step_since = now
        self._step = 0.0
        losses.forget_recent()

    def _watch_level(self, rate_before: float, given: float, now: float) -> None:
        """No queue stays level while its sender slows down. The path must have grown longer."""
        if abs(self.queue - self._level) > p.LEVEL_SPREAD + p.LEVEL_SHARE * self.queue:
            self._level_since, self._level, self._rate_before_level = now, self.queue, rate_before
        elif (
            now - self._level_since > p.LEVEL_ANSWERS * self.answer_time + self.queue
            and given < p.LEVEL_SLOWDOWN * self._rate_before_level
        ):
            self.delays.detour += self.queue
            self.rate, self.queue, self._level = self._rate_before_level, 0.0, 0.0
            self.is_queued, self._is_starting = False, True

    def _plan(self) -> None:
        if not self.is_timed:
            self.answer_time = self.round_trip
            return
        rate = self.rate = max(self.rate, p.MIN_RATE)
        slot, delays, feedback = 1 / rate, self.delays, self.feedback
        own = min(delays.slot_time, slot)
        by_clock = max(self.round_trip / p.REPORTS_A_ROUND_TRIP, p.MIN_INTERVAL)
        by_clock = max(by_clock, min(p.REPORT_SLOTS * slot, p.MAX_INTERVAL))
        by_clock *= max(feedback.share, p.MIN_INTERVAL_SHARE)
        self.interval = max(by_clock, p.MIN_REPORT_SLOTS * own)
        if delays.slot_time == math.inf:  # Only probes have come, so the rate is a poor guess.
            self.interval = 0.0
        next_arrival = slot / self.losses.share
        self.answer_time = self.round_trip + next_arrival + self.interval / feedback.share

        holds, answered = (
            min(delays.peak, delays.peak_slots * slot),
            self.answered - self._slots_before,
        )
        if answered < p.UNTRIED_SLOTS and not self._has_overflowed:
            holds = max(holds, p.UNTRIED_QUEUE)
        train = min(max(p.TRAIN_SLOTS * slot, p.MIN_TRAIN), p.MAX_TRAIN, holds / 2)
        self.train = max(round(train * rate), 1)
        target = min(p.QUEUE_TARGET, p.PEAK_SHARE * holds - self.train * slot)
        fairness = min(p.FAIRNESS_SLOTS * (slot - own), p.MAX_FAIRNESS)
        self._target = max(target, p.SAFE_SLOTS * own) + fairness
        if self.is_crowded:  # The time between its packets is no queue of its own.
            self._lag = max(self.train * (slot - own) - p.CROWDED_TRAIN, 0)
        self._longest_pause = p.MAX_PAUSE_PEAKS * holds + 2 * slot
        self.pace = rate * (p.QUEUED_GAIN if self.is_queued else 1 + self._step)

        if self.has_answered:
            patience = min(self.interval * feedback.longest_gap, p.MAX_PATIENCE)
            patience = max(patience, self.interval * feedback.repeats) + 2 * next_arrival
            flight = self.round_trip + patience + self._target + delays.allowance
            window = flight * (rate if self.is_queued else self.pace) + self.train
        else:
            window = p.TRUST * (self.answer_time + delays.allowance) * rate + self.train
        proven = min(p.SECOND_WINDOW * answered / p.FIRST_WINDOW, p.SECOND_WINDOW)
        proven += p.FIRST_WINDOW + p.WINDOW_GAIN * answered
        self._window = max(min(window, proven), p.FIRST_WINDOW)
