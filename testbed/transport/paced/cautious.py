"""A pace for packets that are sent only once, so that no queue may overflow.

It is the usual controller with tighter limits. A new path gets one packet, whose delay bounds the
link's rate. The pace starts at a share of that which would be safe if all clients used one cell,
and grows the more slowly the more packets have to wait. Trains and the queue stay short.
"""

import math

from testbed.transport.paced import parameters as p
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.estimators import LossEstimator
from testbed.transport.paced.reception import JitterEstimator
from testbed.transport.paced.samples import SendLog, SentPacket


class CautiousController(CongestionController):
    def __init__(
        self,
        log: SendLog,
        losses: LossEstimator,
        reverse_jitter: JitterEstimator,
        round_trip: float,
        clients: int,
    ) -> None:
        super().__init__(log, losses, reverse_jitter, round_trip)
        self._clients, self._safe_share = clients, 1.0
        self.train, self._window = 1, 1.0
        self._busy = 0.0  # The share of recent packets that met a queue.

    def resume(self, now: float, share: float | None = None) -> None:
        self._step = 0.0 if self._has_queued else min(self._step, p.CAUTIOUS_KEPT_STEP)
        if self._clients == 1:
            super().resume(now)
            return
        rivals = min(self._clients, p.CROWD if share is None else p.CAUTIOUS_CROWD)
        self._safe_share = p.FAIR_SHARE / rivals
        if self.is_timed and self._last_seconds() > 0:
            # The last message may have ended alone, and this one starts with the others.
            # In a full cell, the means of early and late finishers add up to more than its rate.
            was_full = self.delays.peak > p.CAUTIOUS_TARGET
            kept = p.FAIR_SHARE if was_full else 1 if self._has_queued else 2
            mean = kept * self._last_mean_rate()
            self.rate = min(self.rate, max(mean, self._safe_share / self.delays.slot_time))
        super().resume(now, p.FAIR_SHARE * (share or 0))

    def _start(self, packet: SentPacket, delay: float) -> None:
        safe = self._safe_share * packet.in_train / (delay + p.TIMING_ERROR + self.delays.jitter)
        if self.delays.slot_time == math.inf and packet.size > p.FULL_SLOT:
            self.rate = self.pace = max(safe, self.share)
        self.rate = max(self.rate, safe)

    def _least_rate(self, delay: float) -> float:
        return min(1 / (self.round_trip + delay), self._safe_share / self.delays.slot_time)

    def _largest_step(self) -> float:
        delays = self.delays
        if delays.jitter and self._has_queued:
            return p.CAUTIOUS_TARGET / self.answer_time / 2
        step = p.JITTER_STEP if delays.jitter else p.MAX_STEP
        return max(step * max(1 - self._busy / p.BUSY, 0) ** 2, self._first_step())

    def _plan(self) -> None:
        if not self.is_timed:
            super()._plan()
            return
        delays = self.delays
        met_queue = self.queue > max(p.QUEUED_SLOTS * delays.slot_time, p.QUEUE_NOISE)
        self._busy += (met_queue - self._busy) / p.BUSY_MEMORY
        self._step = min(self._step, self._largest_step())
        overdrive = min(p.CAUTIOUS_OVERDRIVE, delays.peak) / self.answer_time
        fastest = (1 + overdrive) / delays.slot_time or math.inf
        self.rate = min(self.rate, fastest)
        super()._plan()
        gain = p.CAUTIOUS_QUEUED_GAIN if self.is_queued else math.inf
        self.pace = min(self.pace, fastest, gain * self.rate)
        self.train = max(round(p.CAUTIOUS_TRAIN * self.rate), 1)
        target = min(p.CAUTIOUS_TARGET, p.CAUTIOUS_PEAK_SHARE * delays.peak)
        self._target = max(target, p.CAUTIOUS_SLOTS * min(delays.slot_time, 1 / self.rate))
        self._lag = max(1 / self.rate - delays.slot_time - p.CAUTIOUS_TRAIN, 0) * self.is_crowded
        self._window = min(self._window, 2 + p.CAUTIOUS_GAIN * (self.answered - self._slots_before))
