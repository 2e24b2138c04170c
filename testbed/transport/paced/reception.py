"""What a receiver measures of the packets from one peer. Delays are in microseconds."""

import math
from collections import deque
from collections.abc import Iterable

from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.wire import WRAP, Report, ahead

_NO_QUEUE_IS_LONGER = 60_000_000  # The peer's clock must have jumped.


class JitterEstimator:
    """The jitter on the way from a peer, as its reports show it: they cross while it is idle.

    Jitter changes most delays from one report to the next. A queue or a stall changes few by much.
    """

    def __init__(self) -> None:
        self.spread = 0  # Between the fastest and the slowest crossing.
        self._stamp = 0
        self._delays: deque[int] = deque(maxlen=p.JITTER_SAMPLES)
        self._changes: deque[int] = deque(maxlen=p.JITTER_SAMPLES)

    @property
    def known_spread(self) -> int:
        return self.spread if len(self._changes) == p.JITTER_SAMPLES else wire.UNKNOWN

    def read(self, stamp: int, delay: int) -> None:
        gap, self._stamp = abs(ahead(stamp, self._stamp)), stamp
        if gap < p.JITTER_GAP_US and self._delays:
            return
        delays, changes = self._delays, self._changes
        if delays:
            changes.append(abs(delay - delays[-1]))
        delays.append(delay)
        if len(delays) >= p.MIN_JITTER_SAMPLES:
            change = sorted(changes)[(len(changes) - 1) // 2]
            if change < p.HARMLESS_JITTER_US:
                self.spread //= 2
            else:  # A few samples do not reach the ends of their range.
                spread = (max(delays) - min(delays)) * (len(delays) + 2) // (len(delays) - 1)
                spread = min(spread, p.JITTER_STEPS * change)
                self.spread = max(spread, int(self.spread * p.JITTER_DECAY))


class BaseDelay:
    """The least one-way delay of any datagram from a peer, clock offset included.

    Reports count too. They cross while this direction is idle, so a client that starts to upload
    into a full queue does not take that queue for distance.
    """

    def __init__(self) -> None:
        self.least = 2**31
        self.has_base_delay = False
        self.jitter = JitterEstimator()

    def probe(self, stamp: int, now: float) -> int:
        """Takes a datagram that came with no data ahead of it. Returns its one-way delay."""
        self.has_base_delay = True
        return self.excess(stamp, now) + self.least

    def excess(self, stamp: int, now: float) -> int:
        delay = ((int(now * 1e6) - stamp + 2**31) & WRAP) - 2**31
        if not 0 <= delay - self.least < _NO_QUEUE_IS_LONGER:
            self.least = delay
        return delay - self.least


class ReceptionStats:
    """Follows one run of sequence numbers."""

    def __init__(self, base_delay: BaseDelay) -> None:
        self._base_delay = base_delay
        self._newest = self._newest_stamp = WRAP
        self._newest_at = -math.inf
        self._count = self._gaps = self._serial = 0
        self._delays: list[int] = []  # Since the last report.
        self._delay = self._shortest = self._longest = 0
        self._disorder = 0.0
        self._lows: deque[tuple[int, int]] = deque()  # A delay, and the arrivals by then.

    @property
    def early_loss(self) -> float:
        """Of a new path, whose sender cannot know it yet."""
        sent = self._newest + 1
        lost = max(sent - self._count, 0) + p.DELAY_PROBES * (not self._base_delay.has_base_delay)
        if self._count > p.PRIOR_PACKETS or lost <= p.FIRST_WINDOW:
            return 0.0
        return max(1 - self._count / sent, p.EARLY_LOSS if self._count < lost / 2 else 0)

    def record(self, numbering: Iterable[tuple[int, int]], times: Iterable[float]) -> None:
        """Takes each packet's sequence number and stamp, and when it came."""
        excess, delays = self._base_delay.excess, self._delays
        newest, count, gaps = self._newest, self._count, self._gaps
        for (sequence, stamp), now in zip(numbering, times, strict=True):
            step = (sequence - newest) & WRAP
            if not step:
                continue
            count += 1
            # Stamps go on rising when a restarted sender counts from 0 again.
            later = (stamp - self._newest_stamp) & WRAP or step
            if later < 2**31 or now - self._newest_at > p.STAMP_LIFETIME:
                newest, gaps = sequence, gaps + (step > 1)
                if now != self._newest_at or stamp != self._newest_stamp:
                    self._newest_at, self._newest_stamp = now, stamp
                    delays.append(excess(stamp, now))
            else:  # A queue keeps the order, so this is no queue.
                late = ahead(self._newest_stamp, stamp) + 1e6 * (now - self._newest_at)
                self._disorder = max(self._disorder, late)
        self._newest, self._count, self._gaps = newest, count, gaps

    def report(
        self, head: tuple[int, bool, int, int, int], now: float, read_until: float
    ) -> Report:
        """`head` has the flow's kind, done, share, head_delay and message."""
        kind, done, share, head_delay, message = head
        self._serial += 1
        self._disorder *= p.DISORDER_DECAY
        if delays := self._delays:
            self._delay, self._shortest, self._longest = delays[-1], min(delays), max(delays)
            delays.clear()
            if self._disorder > p.HARMLESS_JITTER_US:
                self._shortest = self._shortest_of_many()
        base_delay = self._base_delay
        return Report(
            kind | wire.IS_REPORT,
            done,
            base_delay.has_base_delay
            or bool(kind & wire.TO_EVERYONE),  # A stream waits for nobody.
            share,
            head_delay,
            message,
            self._serial & WRAP,
            wire.stamp_of(now),
            self._newest,
            self._since_newest(now),
            self._since_newest(min(now, read_until)),
            self._count & WRAP,
            self._gaps & WRAP,
            self._delay,
            self._shortest,
            self._longest,
            min(int(self._disorder), 2**30),
            base_delay.jitter.known_spread,
        )

    def _shortest_of_many(self) -> int:
        self._lows.append((self._shortest, self._count))
        while self._lows[0][1] < self._count - p.DISORDER_PACKETS:
            self._lows.popleft()
        return min(self._lows)[0]

    def _since_newest(self, until: float) -> int:
        return int(min(max(until - self._newest_at, 0) * 1e6, 2**30))
