"""The jitter on the way from a peer, as its reports show it: they cross while that way is idle."""

from collections import deque
from itertools import pairwise

from testbed.transport.paced.wire import UNKNOWN, ahead

_SAMPLES, _FEWEST_SAMPLES = 16, 6
_KEPT = 0.99
_ROUGH = 0.45
# Microseconds, as all times here.
_HARMLESS = 3000
_LONGEST_GAP = 50_000  # Reports that are further apart may have met different queues.


class JitterGauge:
    def __init__(self) -> None:
        self.spread = 0
        """Between the fastest and the slowest crossing."""
        self._samples: deque[tuple[int, int]] = deque(maxlen=_SAMPLES)
        self._keeps_order = True

    @property
    def known_spread(self) -> int:
        return self.spread if len(self._samples) == _SAMPLES else UNKNOWN

    def read(self, stamp: int, excess: int) -> None:
        """Where packets overtake each other, the receiver's Meter takes the jitter out instead."""
        if self._samples and -_LONGEST_GAP < ahead(stamp, self._samples[-1][0]) < 0:
            self.spread, self._keeps_order = 0, False
        self._samples.append((stamp, excess))
        self.spread = int(self.spread * _KEPT)
        is_news = self._keeps_order and excess > max(self.spread, _HARMLESS)
        if is_news and self._is_usual(excess) and self._is_rough():
            self.spread = excess

    def _is_usual(self, excess: int) -> bool:
        """Jitter delays most packets. A stalled process delays only a few."""
        return sum(other > excess / 5 for _, other in self._samples) > len(self._samples) / 3

    def _is_rough(self) -> bool:
        """A queue changes smoothly. Jitter falls as fast as time passes, and jumps back up."""
        rises = falls = span = count = 0
        for (sent, excess), (sent_next, excess_next) in pairwise(self._samples):
            if 0 <= (gap := ahead(sent_next, sent)) < _LONGEST_GAP:
                rises += max(excess_next - excess, 0)
                falls += max(excess - excess_next, 0)
                span, count = span + min(gap, excess // 2), count + 1
        return count >= _FEWEST_SAMPLES and min(rises, falls) > _ROUGH * span
