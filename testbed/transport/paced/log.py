"""When each packet left. Load is counted in slots, the link time of one full-size packet."""

from array import array
from bisect import bisect_right
from itertools import accumulate

from testbed.transport.paced.wire import ahead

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
        self._times.extend(array("d", [now]) * count)
        self._slots.extend(accumulate([slots_each] * (count - 1), initial=self.slots + slots_each))
        self.slots = self._slots[-1]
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
