"""A path's round trip, and its rate in slots a second, of which lost packets use their share."""

from collections import deque

from testbed.transport.paced.delay import QueueGauge
from testbed.transport.paced.loss import LossGauge
from testbed.transport.paced.sighting import Sighting, Stretch

_FIRST_RATE = 4000.0
_FIRST_ROUND_TRIP = 0.03
_SHORTEST_SAMPLE = 0.003
_SAMPLE_SECONDS = 0.015
_SAMPLE_PACKETS = 8
_PROOF_KEPT = 0.96
_TIMER_SLACK = 0.0005


class RateGauge:
    def __init__(self, delays: QueueGauge, losses: LossGauge, clients: int) -> None:
        self._clients = clients
        self.rate = _FIRST_RATE
        self.round_trip = _FIRST_ROUND_TRIP
        self._delays, self._losses = delays, losses
        self._recent: deque[Sighting] = deque()
        self._busy = False
        self._proven = 0.0
        self.is_guess = True
        """No queue has shown the link's own rate yet."""

    def restart(self) -> None:
        """No sample may span a time with nothing to send."""
        self._recent.clear()

    def set(self, rate: float) -> None:
        """No cut goes below a packet in two round trips, or far below a share of what is proven."""
        least = 0.5 / (self.round_trip + self._delays.queue)
        self.rate = max(rate, min(self.rate, max(least, self._proven / (4 * self._clients))))

    def prove(self, rate: float) -> None:
        """Packets have crossed at this rate, from the start of a message on."""
        credible = max(self.rate, min(2 * self.rate, _FIRST_RATE))  # A few packets time poorly.
        self._proven = max(self._proven, min(rate, credible))

    def forget_proof(self) -> None:
        """A long message gives the samples time to be right."""
        self._proven = 0.0

    def recall(self) -> None:
        """A stalled process can fool one short message, so the best of the last few counts."""
        self._proven *= _PROOF_KEPT
        self.rate = max(self.rate, self._proven)

    def time_round_trip(self, seconds: float, is_first: bool) -> None:
        weight = 0.3 if seconds < self.round_trip else 0.05  # A stall only lengthens it.
        self.round_trip += (max(seconds, 1e-4) - self.round_trip) * (1 if is_first else weight)

    def read(self, seen: Sighting) -> None:
        recent, delays = self._recent, self._delays
        span = max(_SAMPLE_SECONDS, self.round_trip / 4)
        busy = seen.queue > delays.low
        if recent and busy and not self._busy:
            # The step into a queue may be one process's stall, so it is no part of a sample.
            self._raise(seen.since(recent[0]))
            recent.clear()
        self._busy = busy
        while len(recent) > 1:
            shorter = seen.since(recent[1])
            if shorter.arriving_seconds < span or shorter.sent < _SAMPLE_PACKETS:
                break
            recent.popleft()
        recent.append(seen)
        sample = seen.since(recent[0])
        if not busy:
            self._raise(sample)
        elif sample.arriving_seconds > _SHORTEST_SAMPLE and sample.slots > 0.9:
            self._follow(sample, seen.since(recent[-2]).arriving_seconds, span)

    def _raise(self, sample: Stretch) -> None:
        """With no queue, the link can do at least what it was given."""
        if sample.arriving_seconds > _SHORTEST_SAMPLE:
            slots = sample.slots * self._losses.share_queued(sample.sent, sample.arrived)
            seconds = max(sample.arriving_seconds, sample.sending_seconds + _TIMER_SLACK)
            self.set(max(self.rate, slots / seconds))

    def _follow(self, sample: Stretch, news_seconds: float, span: float) -> None:
        """The link was busy throughout, so packets came at its rate."""
        delays = self._delays
        served = sample.slots / sample.arriving_seconds
        if delays.lasting > delays.high:
            queued = self._losses.share_queued(sample.sent, sample.arrived)
            served *= queued
            self._proven *= queued
        weight = min(news_seconds / span, 0.5)
        is_sure = sample.arriving_seconds > span and sample.arrived >= 3
        if is_sure and delays.lasting > 2 * delays.high and served < self.rate / 2:
            weight = 1
        # The opening burst may be all that meets a queue for a round trip.
        is_spread_out = sample.arriving_seconds > 2 * sample.sending_seconds and sample.arrived >= 4
        if self.is_guess and is_spread_out and delays.lasting > delays.high:
            weight = 1
        self.is_guess &= weight < 1 and not is_sure
        self.set(self.rate + (min(served, 2 * self.rate) - self.rate) * weight)
