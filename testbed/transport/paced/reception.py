"""What a receiver measures of the packets from one peer. Delays are in microseconds."""

import math
from collections import deque
from itertools import pairwise

from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.wire import WRAP, Report, ahead

_NO_QUEUE_IS_LONGER = 8_000_000  # The peer's clock must have jumped.
_RESTART_AFTER = 0.25  # Seconds after which a lower sequence number means a restarted sender.


class JitterEstimator:
    """The jitter on the way from a peer, as its reports show it: they cross while it is idle."""

    def __init__(self) -> None:
        self.spread = 0  # Between the fastest and the slowest crossing.
        self._samples: deque[tuple[int, int]] = deque(maxlen=p.JITTER_SAMPLES)
        self._keeps_order = True

    @property
    def known_spread(self) -> int:
        return self.spread if len(self._samples) == p.JITTER_SAMPLES else wire.UNKNOWN

    def read(self, stamp: int, excess: int) -> None:
        """Where packets overtake each other, ReceptionStats takes the jitter out instead."""
        if self._samples and -p.MAX_JITTER_GAP_US < ahead(stamp, self._samples[-1][0]) < 0:
            self.spread, self._keeps_order = 0, False
        self._samples.append((stamp, excess))
        self.spread = int(self.spread * p.JITTER_DECAY)
        is_news = self._keeps_order and excess > max(self.spread, p.HARMLESS_JITTER_US)
        if is_news and self._is_usual(excess) and self._is_rough():
            self.spread = excess

    def _is_usual(self, excess: int) -> bool:
        """Jitter delays most packets. A stalled process delays only a few."""
        delayed = sum(other > excess / p.JITTER_LEVEL for _, other in self._samples)
        return delayed > len(self._samples) / p.JITTER_SHARE

    def _is_rough(self) -> bool:
        """A queue changes smoothly. Jitter falls as fast as time passes, and jumps back up."""
        rises = falls = span = count = 0
        for (sent, excess), (sent_next, excess_next) in pairwise(self._samples):
            if 0 <= (gap := ahead(sent_next, sent)) < p.MAX_JITTER_GAP_US:
                rises += max(excess_next - excess, 0)
                falls += max(excess - excess_next, 0)
                span, count = span + min(gap, excess // 2), count + 1
        return count >= p.MIN_JITTER_SAMPLES and min(rises, falls) > p.JITTER_ROUGH * span


class BaseDelay:
    """The least one-way delay of any datagram from a peer, clock offset included.

    Reports count too. They cross while this direction is idle, so a client that starts to upload
    into a full queue does not take that queue for distance.
    """

    def __init__(self) -> None:
        self._least = 2**31
        self.has_base_delay = False
        self.jitter = JitterEstimator()

    def probe(self, stamp: int, now: float) -> int:
        """Takes a datagram that came with no data ahead of it."""
        self.has_base_delay = True
        return self.excess(stamp, now)

    def excess(self, stamp: int, now: float) -> int:
        delay = ahead(int(now * 1e6), stamp)
        if not 0 <= delay - self._least < _NO_QUEUE_IS_LONGER:
            self._least = delay
        return delay - self._least


class ReceptionStats:
    """Follows one run of sequence numbers."""

    def __init__(self, base_delay: BaseDelay) -> None:
        self._base_delay = base_delay
        self._newest = self._stamp = WRAP
        self._newest_at = -math.inf
        self._count = self._gaps = self._serial = self._eased = self._delay = 0
        self._least = self._most = 0  # Of the delays since the last report.
        self._newest_delay, self._disorder = 0, 0.0
        self._reported = True

    def record(self, sequence: int, stamp: int, now: float) -> None:
        step = (sequence - self._newest) & WRAP
        if not step:
            return
        self._count += 1
        if step == 1 and stamp == self._stamp and now == self._newest_at and not self._reported:
            self._newest = sequence  # Sent and read with the one before, so just as late.
            return
        queued = self._base_delay.excess(stamp, now)
        self._disorder *= p.DISORDER_DECAY
        if step < 2**31 or now - self._newest_at > _RESTART_AFTER:
            self._newest, self._newest_at, self._stamp = sequence, now, stamp
            self._newest_delay = queued
            self._gaps += step > 1
        else:  # A queue keeps the order, so what made this one later than the newest is no queue.
            self._disorder = max(self._disorder, queued - self._newest_delay)
        if queued < self._delay:
            self._eased += self._delay - queued
        self._delay = queued
        if self._reported:
            self._least = self._most = queued
            self._reported = False
        elif queued < self._least:
            self._least = queued
        elif queued > self._most:
            self._most = queued

    def report(self, kind: int, message: int, done: bool, now: float, read_until: float) -> Report:
        self._serial += 1
        self._reported = True
        is_stream = bool(kind & wire.TO_EVERYONE)
        return Report(
            kind=kind | wire.IS_REPORT,
            done=done,
            has_base_delay=self._base_delay.has_base_delay
            or is_stream,  # A stream waits for nobody.
            message=message,
            serial=self._serial & WRAP,
            stamp=wire.stamp_of(now),
            newest=self._newest,
            held=self._since_newest(now),
            silent=self._since_newest(min(now, read_until)),
            arrivals=self._count & WRAP,
            gaps=self._gaps & WRAP,
            eased=self._eased & WRAP,
            # A stall lengthens only some delays, and disorder explains a part of the longest.
            queued=max(min(self._least, self._most - int(self._disorder)), 0),
            jitter=self._base_delay.jitter.known_spread,
        )

    def _since_newest(self, until: float) -> int:
        return int(min(max(until - self._newest_at, 0) * 1e6, 2**30))
