"""What was sent, and what the reports say of it. A slot is the link time of one full packet."""

from array import array
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from testbed.transport.paced.wire import Report, ahead

_KEPT = 1 << 17  # More than is in flight at 1 Gbit/s and 1.5 s.


class SendLog:
    def __init__(self) -> None:
        self.next = 0
        """The next sequence number. Here it does not wrap."""
        self.slots = 0.0
        self._first = 0
        self._times = array("d")
        self._slots = array("d")

    def record(self, count: int, slots_each: float, now: float) -> None:
        slots = self.slots
        for _ in range(count):
            slots += slots_each
            self._times.append(now)
            self._slots.append(slots)
        self.slots = slots
        self.next += count
        if len(self._times) > 2 * _KEPT:
            del self._times[:_KEPT], self._slots[:_KEPT]
            self._first += _KEPT

    def find(self, wrapped: int) -> int | None:
        """The sequence number that a report means, if such a packet was sent."""
        sequence = self.next + ahead(wrapped, self.next)
        return sequence if self._first <= sequence < self.next else None

    def time_of(self, sequence: int) -> float:
        return self._times[sequence - self._first]

    def slots_through(self, sequence: int) -> float:
        return self._slots[sequence - self._first] if sequence >= self._first else 0.0

    def last_within(self, time: float, slots: float) -> int:
        """The last packet that left by `time` and within the first `slots`."""
        within = min(bisect_right(self._times, time), bisect_right(self._slots, slots))
        return self._first + within - 1


class SampleInterval(NamedTuple):
    sent: int
    arrived: int
    gaps: int
    slots: float
    sending_seconds: float
    arriving_seconds: float
    eased_seconds: float


class AckSample(NamedTuple):
    """The packet that a report named as the newest."""

    report: Report
    sequence: int
    slots: float
    sent_at: float
    queue: float

    def since(self, earlier: "AckSample") -> SampleInterval:
        now, then = self.report, earlier.report
        return SampleInterval(
            self.sequence - earlier.sequence,
            ahead(now.arrivals, then.arrivals),
            ahead(now.gaps, then.gaps),
            self.slots - earlier.slots,
            self.sent_at - earlier.sent_at,
            self.seconds_after(earlier),
            ahead(now.eased, then.eased) / 1e6,
        )

    def seconds_after(self, earlier: "AckSample") -> float:
        """Between their arrivals."""
        now, then = self.report, earlier.report
        return ahead(now.stamp - now.held, then.stamp - then.held) / 1e6


class SampleWindow(deque[AckSample]):
    def slide(self, ack: AckSample, seconds: float, packets: int) -> SampleInterval:
        """The shortest interval up to `ack` that spans that much, or else all that there is."""
        while len(self) > 1:
            if ack.sequence - self[1].sequence < packets or ack.seconds_after(self[1]) < seconds:
                break
            self.popleft()
        self.append(ack)
        return ack.since(self[0])


@dataclass(slots=True)
class BusyPeriod:
    """A time with something to send, and how much of it has been answered."""

    since: float
    slots_before: float
    window: float  # Slots that may go out before the first answer.
    heard_at: float
    empty_at: float  # When the queue would have emptied, had the newest reported packet been last.
    answered: float = 0.0  # Slots from the start up to that packet.
    _most_in_flight: float = 0.0
    _has_queued: bool = False

    @property
    def clear_flight(self) -> float:
        """Slots that the path has held at once with no queue."""
        return 0 if self._has_queued else min(self._most_in_flight, self.answered)

    def hear(self, ack: AckSample, in_flight: float, is_queued: bool, now: float) -> None:
        self._most_in_flight = max(self._most_in_flight, in_flight)
        self._has_queued |= is_queued
        self.heard_at, self.empty_at = now, ack.sent_at + ack.queue
        self.answered = ack.slots - self.slots_before
