"""What a receiver measures of the packets from one peer."""

import math

from testbed.transport.paced.jitter import JitterGauge
from testbed.transport.paced.wire import IS_REPORT, TO_EVERYONE, WRAP, Report, ahead, stamp_of

_NO_QUEUE_IS_LONGER = 8_000_000  # Microseconds. The peer's clock must have jumped.
_DISORDER_KEPT = 0.999
_RESTART_AFTER = 0.25  # Seconds after which a lower sequence number means a restarted sender.


class Baseline:
    """The least one-way delay of any datagram from a peer, clock offset included.

    Reports count too. They cross while this direction is idle, so a client that starts to upload
    into a full queue does not take that queue for distance.
    """

    def __init__(self) -> None:
        self._least = 2**31
        self.greeted = False
        self.jitter = JitterGauge()

    def greet(self, stamp: int, now: float) -> int:
        """Takes a datagram that came with no data ahead of it."""
        self.greeted = True
        return self.excess(stamp, now)

    def excess(self, stamp: int, now: float) -> int:
        delay = ahead(int(now * 1e6), stamp)
        if not 0 <= delay - self._least < _NO_QUEUE_IS_LONGER:
            self._least = delay
        return delay - self._least


class Meter:
    """Follows one run of sequence numbers."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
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
        queued = self._baseline.excess(stamp, now)
        self._disorder *= _DISORDER_KEPT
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
        self._least, self._most = min(self._least, queued), max(self._most, queued)

    def report(self, kind: int, message: int, done: bool, now: float, read_until: float) -> Report:
        self._serial += 1
        self._reported = True
        is_stream = bool(kind & TO_EVERYONE)
        return Report(
            kind=kind | IS_REPORT,
            done=done,
            greeted=self._baseline.greeted or is_stream,  # A stream waits for nobody.
            message=message,
            serial=self._serial & WRAP,
            stamp=stamp_of(now),
            newest=self._newest,
            held=self._since_newest(now),
            silent=self._since_newest(min(now, read_until)),
            arrivals=self._count & WRAP,
            gaps=self._gaps & WRAP,
            eased=self._eased & WRAP,
            # A stall lengthens only some delays, and disorder explains a part of the longest.
            queued=max(min(self._least, self._most - int(self._disorder)), 0),
            jitter=self._baseline.jitter.known_spread,
        )

    def _since_newest(self, until: float) -> int:
        return int(min(max(until - self._newest_at, 0) * 1e6, 2**30))
