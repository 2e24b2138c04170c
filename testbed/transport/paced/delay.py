"""Which part of a packet's extra delay is a queue that the sender can drain."""

import math

_MARK = 0.006
_LOWEST_MARK = 0.0015
_MOST_SHARE = 0.01


class QueueGauge:
    def __init__(self) -> None:
        self.queue = 0.0
        """Seconds, for the newest packet."""
        self.lasting = 0.0
        """The lesser of the last two readings. One alone may be a stalled process."""
        self.allowance = 0.0
        """Delay that draining does not remove: jitter, or a path that has grown longer."""
        self.low = _MARK / 2
        """Below this the queue counts as empty."""
        self.high = _MARK
        """Above this it must be drained."""
        self.share = 0.0
        """One packet's time. Slower senders bear a longer queue, which evens out a cell."""
        self.jitter = 0.0
        """The least allowance, for jitter that was measured apart from any queue."""
        self._trust_in_jitter = 1.0
        self._mark = _MARK
        self._slot_time = math.inf

    def read(self, delay: float, slots: float, rate: float) -> None:
        # A full packet takes longer to send than the small one that set the baseline.
        if slots > 0.5:
            self._slot_time = min(self._slot_time, delay / slots)
        delay = max(delay - slots * min(self._slot_time, 1 / rate), 0)
        # The allowance sinks when the delay that it was made for has gone.
        self.allowance += min(1.3 * delay - self.allowance, 0) * 0.03
        self.allowance = max(self.allowance, self.jitter)
        queue = max(delay - self.allowance, 0)
        self.queue, self.lasting = queue, min(queue, self.queue)

    def expect_jitter(self, spread: float) -> bool:
        """Returns True if it is news, and likely to be all that passed for a queue so far."""
        self._trust_in_jitter = min(self._trust_in_jitter * 1.001, 1)
        self.jitter = 1.2 * spread * self._trust_in_jitter
        return self.jitter > 2 * self.allowance + self.high

    def set_marks(self, rate: float) -> None:
        self.share = min(1 / rate, _MOST_SHARE)
        self.low = self._mark / 2 + self.allowance / 8 + self.share
        self.high = self._mark + self.allowance / 4 + self.share

    def overflowed(self) -> None:
        """The queue was full, although it did not look high."""
        self._mark = max(min(self._mark, (self.queue + self.allowance) / 2), _LOWEST_MARK)
        self.allowance /= 2
        self._trust_in_jitter = max(self._trust_in_jitter / 2, 0.1)

    def never_overflowed(self) -> None:
        self._mark, self._trust_in_jitter = _MARK, 1.0

    def drained(self) -> None:
        self._mark = min(self._mark * 1.02, _MARK)
