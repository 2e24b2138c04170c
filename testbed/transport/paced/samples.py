"""What was sent, and what the reports say of it. A slot is the link time of one full packet."""

import math
from bisect import bisect_right
from collections import deque
from typing import NamedTuple

from testbed.transport.paced import parameters as p
from testbed.transport.paced.wire import ahead

_KEPT = 1 << 13  # Trains: more than are in flight on any path.


class SentPacket(NamedTuple):
    sent_at: float
    slots: float  # Of all packets so far, through this one.
    size: float
    in_train: float  # Slots of the packets that left with it, through this one.


class SendLog:
    """Has a row for each train: packets of equal size that leave at once."""

    def __init__(self) -> None:
        self.next = 0
        """The next sequence number. Here it does not wrap."""
        self.slots = self.last_at = 0.0
        self.first_full = math.inf  # The first packet that is large enough to time the link.
        self._firsts: list[int] = []
        self._times: list[float] = []
        self._slots: list[tuple[float, float, float]] = []  # Before it, each, before that moment.

    def record(self, count: int, slots_each: float, now: float) -> None:
        is_joined = self._times and now == self.last_at
        self._slots.append(
            (self.slots, slots_each, self._slots[-1][2] if is_joined else self.slots)
        )
        if slots_each > p.FULL_SLOT and self.next < self.first_full:
            self.first_full = self.next
        self._firsts.append(self.next)
        self._times.append(now)
        self.slots += count * slots_each
        self.next += count
        self.last_at = now
        if len(self._times) > 2 * _KEPT:
            del self._firsts[:_KEPT], self._times[:_KEPT], self._slots[:_KEPT]

    def find(self, wrapped: int) -> int | None:
        """The sequence number that a report means, if such a packet was sent."""
        sequence = self.next + ahead(wrapped, self.next)
        return sequence if self._firsts and self._firsts[0] <= sequence < self.next else None

    def packet(self, sequence: int) -> SentPacket:
        row = bisect_right(self._firsts, sequence) - 1
        before, each, before_train = self._slots[row]
        slots = before + each * (sequence + 1 - self._firsts[row])
        return SentPacket(self._times[row], slots, each, slots - before_train)

    def last_sent_by(self, time: float) -> int:
        row = bisect_right(self._times, time)
        return (self._firsts[row] if row < len(self._firsts) else self.next) - 1


class AckSample(NamedTuple):
    """The packet that a report named as the newest, with the totals through it."""

    sequence: int
    slots: float
    sent_at: float
    paced_at: float  # When it would have left, had its train been spread out.
    came_at: float  # On the sender's clock, as if the path had no length and no jitter.
    arrivals: int
    gaps: int


class RateSample(NamedTuple):
    """Slots a second."""

    rate: float  # That left the queue, be they lost afterwards or not.
    given: float  # To the queue.
    goodput: float


class SampleWindow(deque[AckSample]):
    def slide(self, ack: AckSample, seconds: float, slots: float) -> AckSample:
        """Adds `ack`. Returns the latest sample that lies that far back, or else the oldest."""
        self.append(ack)
        while len(self) > 2:
            second = self[1]
            if ack.slots - second.slots < slots or ack.came_at - second.came_at < seconds:
                break
            self.popleft()
        return self[0]
