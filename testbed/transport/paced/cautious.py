"""A pace for packets that are sent only once, so that no queue may overflow.

The usual controller finds the rate by filling the queue. This one goes through three phases:

    REQUEST  In a crowd, tiny packets ask for a report. Their delay behind everybody's delay probes
             tells how slow the cell is, and so how far to spread the clients' starts.
    MEASURE  One full packet is under way at a time. The time that it takes bounds the link's rate.
    STEER    The pace grows in each round trip while the queueing delay is under a small target.

Over the target, the pace is cut in proportion to the excess, down to less than a packet a round
trip, as in Swift (Kumar et al., SIGCOMM 2020). Some of a shared cell's capacity stays unused.
"""

import math
from collections import deque
from enum import Enum
from statistics import fmean

from testbed.transport.paced import parameters as p
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.estimators import LossEstimator
from testbed.transport.paced.reception import JitterEstimator
from testbed.transport.paced.samples import AckSample, BusyPeriod, SampleWindow, SendLog

Phase = Enum("Phase", ["REQUEST", "MEASURE", "STEER"])
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread any number of clients evenly.


class CautiousController(CongestionController):
    def __init__(
        self,
        log: SendLog,
        losses: LossEstimator,
        reverse_jitter: JitterEstimator,
        clients: int,
        client: int,
    ) -> None:
        super().__init__(log, losses, reverse_jitter, clients)
        self._clients, self._turn = clients, client * _GOLDEN_RATIO % 1
        self.phase = Phase.REQUEST if clients > p.CROWD else Phase.MEASURE
        self._pace = 0.0  # Until the first report.
        self._paused_until = -math.inf
        self._slot_time = math.inf  # The least that a full packet took, beyond the distance.
        self._last_wait = self._longest_wait = 0.0
        self._standing = 0.0  # Delay that slowing down did not remove.
        self._busy = 0.0  # The share of recent packets that met a queue.
        self._is_shared = self._has_queued = False
        self._increase = self._grown_at = 0.0
        self._recent = SampleWindow()
        self._high_waits: deque[float] = deque(maxlen=p.LASTING_READINGS)
        self._pace_before_cuts = 0.0
        self._halved_pace, self._halved_at = 0.0, -math.inf

    @property
    def rate(self) -> float:
        return self._pace if self.phase is Phase.STEER else super().rate

    @property
    def interval(self) -> float:
        return self.feedback.interval(p.CAUTIOUS_REPORT_GAIN * self.rate, self.round_trip)

    def resume(self, now: float, trust: float) -> None:
        period = self._period
        if self._is_shared:
            # The last message may have ended alone, and this one starts with the others.
            if period.answered > p.MIN_RESUME_SLOTS:
                self._pace = min(self._pace, period.answered / (period.empty_at - period.since))
            self._pace = max(self._pace, self._least_pace(self._last_wait))
            self._paused_until = now + self._turn / self._pace
        self._period = BusyPeriod(now, self._log.slots, 0, now, now)
        self._is_shared, self._increase, self._pace_before_cuts = False, 0.0, 0.0
        self._recent.clear()
        self._high_waits.clear()

    def pause_until(self) -> float:
        return self._paused_until

    def is_unanswered(self, now: float) -> bool:
        return self._is_silent(now)

    def pace(self, now: float) -> float:
        quiet = now - self._period.heard_at + self.round_trip
        if not self._pace:
            return max(p.REQUEST_SLOTS / quiet, p.MIN_REQUEST_PACE)
        if self.is_unanswered(now):
            return min(self._pace / 2, max(p.CAUTIOUS_TRICKLE / quiet, p.MIN_TRICKLE))
        if self.phase is not Phase.STEER and self._size_of(self._log.next - 1) < p.FULL_SLOT:
            return self._pace / p.SMALL_PACKET_SLOWDOWN
        return self._pace

    def _size_of(self, sequence: int) -> float:
        return self._log.slots_through(sequence) - self._log.slots_through(sequence - 1)

    def _learn(self, ack: AckSample, now: float) -> None:
        interval = ack.since(self._ack) if self._ack else None
        if interval is None or not self._is_outage(interval):
            self._count_losses(ack, interval)
        delay, slots = ack.report.queued / 1e6, self._size_of_timed_packet(ack)
        was_known, self._ack = self.phase is Phase.STEER, ack
        if slots:
            self._slot_time = min(self._slot_time, max(delay / slots, p.MIN_SLOT_TIME))
        if not was_known:
            self._start(ack, delay, now)
        if ack.sent_at >= self._period.since:
            self._period.hear(ack, self._in_flight, False, now)
            if slots and was_known:
                self._steer(ack, max(delay - slots * self._slot_time, 0), now)

    def _size_of_timed_packet(self, ack: AckSample) -> float:
        """A report has the least delay since the last. 0 if that may be a small packet's."""
        slots = self._size_of(ack.sequence)
        sent, arrived, all_slots = ack.sequence + 1, ack.report.arrivals, ack.slots
        if self._ack:
            sent, arrived, _, all_slots, *_ = ack.since(self._ack)
        are_alike = arrived == 1 or all_slots > (sent - p.SIZE_TOLERANCE) * slots
        return slots if slots > p.FULL_SLOT and are_alike else 0.0

    def _start(self, ack: AckSample, delay: float, now: float) -> None:
        if not self._pace:
            spread = p.CROWD_SPREAD * delay if self.phase is Phase.REQUEST else 0
            self._paused_until = ack.sent_at + spread * (0.5 + self._turn)
            self._pace = 1 / max(self.round_trip + delay, spread)
        self.phase = Phase.STEER if self._slot_time < math.inf else Phase.MEASURE
        if self.phase is Phase.STEER:
            safe = min(p.MIN_WINDOW / self.round_trip, self._fair_share)
            self._pace = min(max(self._pace, safe), 1 / self._slot_time)
        self._grown_at = now

    @property
    def _fair_share(self) -> float:
        """A pace that would be safe even if all clients shared the link."""
        return (1 if self._clients == 1 else p.FAIR_SHARE / self._clients) / self._slot_time

    def _least_pace(self, wait: float) -> float:
        """A packet each round trip, unless that is more than this client's share."""
        # Jitter, or delay probes that met a queue, can make a packet's time look far too short.
        by_queue = p.SAFE_QUEUE / (self._clients * max(self._longest_wait, p.HOST_NOISE))
        return min(self._fair_share, by_queue, 1 / (self.round_trip + wait))

    @property
    def _allowance(self) -> float:
        return max(p.JITTER_SHARE_ALLOWED * self.delays.jitter, self._standing)

    def _steer(self, ack: AckSample, wait: float, now: float) -> None:
        is_close = self._recent and ack.sent_at - self._recent[-1].sent_at < p.CLOSE_READINGS
        wait, self._last_wait = min(wait, self._last_wait) if is_close else wait, wait
        self._standing += min(wait - self._standing, 0) * p.STANDING_DECAY
        queue = max(wait - self._allowance, 0)
        met_queue = queue > max(self._slot_time * p.QUEUED_SLOTS, p.HOST_NOISE)
        self._busy += (met_queue - self._busy) / p.BUSY_MEMORY
        has_room = self._pace * self._slot_time < p.SHARED_BELOW
        self._is_shared |= self._clients > 1 and met_queue and has_room
        # A packet that waited and arrived has shown that the queue holds that much.
        self._longest_wait = max(self._longest_wait, wait)
        target = max(self._longest_wait / p.TARGET_FRACTION, self._slot_time / 2)
        target = max(min(target, p.MAX_CAUTIOUS_TARGET), p.HOST_NOISE)
        span = max(p.SAMPLE_SECONDS, self.round_trip / p.CAUTIOUS_SAMPLES_A_ROUND_TRIP)
        served = self._served(ack, span)
        cycle = self.answer_time + span

        if queue > target / 2:
            self._increase, self._grown_at = 0.0, now
        elif ack.sent_at >= self._grown_at:
            largest = p.MAX_CAUTIOUS_STEP / (2 if self._allowance else 1)
            self._increase = min(2 * self._increase + target * p.CAUTIOUS_STEP, largest)
            self._grown_at = now
            self._grow(min(self._pace, p.MAX_GROWTH * (served or self._pace)), met_queue)
        if queue <= target:
            self._high_waits.clear()
            if served:
                self._pace_before_cuts = served
                pace = served * (1 + max(target - queue, self._increase) / cycle)
                self._pace = max(self._pace, pace + self._is_shared * p.FAIRNESS / cycle)
        elif served:
            cut = max((queue - target) / cycle, p.MIN_CUT * (1 - target / queue))
            if ack.sent_at > self._halved_at:
                self._halved_pace, self._halved_at = self._pace / 2, now
            self._cut(served, min(cut, p.MAX_CUT), wait)

    def _served(self, ack: AckSample, span: float) -> float:
        """Slots a second that the path has lately carried, or 0 if too little has come to tell."""
        sample = self._recent.slide(ack, span, 2)
        if sample.arriving_seconds < span / 2:
            return 0.0
        slots = sample.slots
        if self._busy > p.BUSY:
            slots *= self.losses.share_queued(sample.sent, sample.arrived)
        return slots / max(sample.arriving_seconds, p.MIN_SENDING_SHARE * sample.sending_seconds)

    def _grow(self, pace: float, met_queue: bool) -> None:
        """Once a round trip, by a factor, as far as the packet's own time allows."""
        shared_growth = 1.0
        hides_jitter = self._slot_time < p.BLIND_SLOT and self._longest_wait > p.BLIND_WAIT
        if self._allowance or hides_jitter:
            growth = 1.0 if self._has_queued else p.BLIND_GROWTH
        else:
            growth = 1 + max(1 - self._busy / p.BUSY, 0) / 2 if self._busy else 2
            if not met_queue:
                shared_growth = p.MAX_GROWTH if self._busy < p.IDLE else 2
        alone = min(pace * growth, 1 / self._slot_time)
        self._pace = max(self._pace, alone, min(pace * shared_growth, self._fair_share))

    def _cut(self, served: float, share: float, wait: float) -> None:
        self._has_queued = True
        self._pace_before_cuts = self._pace_before_cuts or min(self._pace, served)
        is_full = self.losses.excess() > p.FULL_DEVIATIONS
        least = p.CUT_FLOOR * self._least_pace(wait)
        if not is_full and self._pace_before_cuts > p.FAST_PACE:
            least = max(least, self._halved_pace)  # It only halves in a round trip.
        self._pace = min(self._pace, max(served * (1 - share), least))
        # A queue that overflows stays level too.
        if is_full or served > max(self._pace_before_cuts / p.SLOWED_DOWN, self._least_pace(wait)):
            self._high_waits.clear()
            return
        self._high_waits.append(wait)
        waits, half = list(self._high_waits), p.LASTING_READINGS // 2
        if len(waits) < p.LASTING_READINGS:
            return
        # No queue stays while its senders slow down. It is jitter, or the path has grown longer.
        is_level = max(waits) - min(waits) < p.LEVEL_SHARE * wait
        is_slow = served < self._pace_before_cuts / p.SLOWED_DOWN
        if is_level or (is_slow and sum(waits[half:]) > p.STUCK_SHARE * sum(waits[:half])):
            self._standing, self._has_queued = fmean(waits), False
            self._high_waits.clear()
