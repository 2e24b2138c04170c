"""What a sender learns of a path from the peer's reports: queue, loss and feedback."""

import math
from dataclasses import astuple, dataclass

from testbed.transport.paced import parameters as p
from testbed.transport.paced.wire import Report, ahead


class QueueEstimator:
    """Which part of a packet's extra delay is a queue, and how long that queue can be."""

    def __init__(self) -> None:
        self.jitter = 0.0
        self.detour = 0.0  # Delay that slowing down did not remove: the path has grown longer.
        self.allowance = 0.0  # Both together.
        self.slot_time = math.inf  # The least that a full packet has taken.
        self.peak = self.peak_slots = 0.0  # The longest queue that a packet has survived.
        self._last_slots = 0.0

    @property
    def may_hide_queue(self) -> bool:
        return self.jitter > self.peak

    def read(self, delay: float, jitter: float) -> float:
        """Returns the delay without what is allowed for."""
        self.jitter, self.detour = jitter, min(self.detour, delay)
        self.allowance = jitter + self.detour
        return max(delay - self.allowance, 0.0)

    def had_room(self, longest: float, rate: float) -> bool:
        """Whether the queue cannot have been full: it has held more, or it has just grown.

        On a link whose rate changes, a full queue has no one delay. So its slots count too.
        """
        slots, self._last_slots = max(longest * rate, self._last_slots), longest * rate
        peak, self.peak = self.peak, max(self.peak, longest)
        peak_slots, self.peak_slots = self.peak_slots, max(self.peak_slots, slots)
        has_grown = longest > peak / p.NEAR_PEAK and slots > peak_slots / p.NEAR_PEAK
        is_short = longest < p.NEAR_PEAK * peak and slots < p.NEAR_PEAK_SLOTS * peak_slots
        return has_grown or is_short or peak < p.QUEUE_NOISE


@dataclass(slots=True)
class LossCounts:
    """Counts in which old packets are forgotten as new ones arrive."""

    memory: float
    sent: float = 0.0
    arrived: float = 0.0
    gaps: float = 0.0

    def add(self, sent: float, arrived: float, gaps: float) -> None:
        kept = math.exp(-arrived / self.memory)
        self.sent = self.sent * kept + sent
        self.arrived = self.arrived * kept + arrived
        self.gaps = self.gaps * kept + gaps

    @property
    def loss(self) -> float:
        return max(1 - self.arrived / self.sent, 0.0) if self.sent else 0.0

    @property
    def burstiness(self) -> float:
        """The variance of a count of arrivals, over that for independent loss (Gilbert's model)."""
        burst_starts = (self.gaps + 1) / (self.arrived + 1)
        burst_ends = (self.gaps + 1) / (max(self.sent - self.arrived, 0) + 1)
        return max(2 / (burst_starts + burst_ends) - 1, 1.0)


class LossEstimator:
    """How much a path loses, how bursty that is, and whether the sender is to blame."""

    def __init__(self) -> None:
        self.usual = LossCounts(p.USUAL_MEMORY)
        self.recent = LossCounts(p.RECENT_MEMORY)
        self.excess = 0.0
        """Standard deviations by which recent loss exceeds the usual."""
        self._update()

    @property
    def proven_share(self) -> float:
        """Of the packets that arrive. It is low while few have been counted."""
        return (self.usual.arrived + 1) / (self.usual.sent + 1 + p.UNPROVEN_PACKETS)

    def add(self, sent: int, arrived: int, gaps: int, had_room: bool) -> None:
        """Packets that may have met a full queue count for little."""
        usual, recent = self.usual, self.recent
        # One long gap is an outage. Only gaps that keep coming show heavy loss.
        usual_gap = max(usual.sent - usual.arrived, 0) / (usual.gaps + 1)
        sent = min(sent, arrived + max(gaps, 1) * int(p.MIN_OUTAGE + p.OUTAGE_GAPS * usual_gap))
        recent.add(sent, arrived, gaps)
        spread = self.share * (1 - self.share)
        variance = recent.sent * spread * self.burstiness + self.burstiness**2
        variance += (
            recent.sent**2 * max(spread, p.MIN_LOSS_VARIANCE) / (usual.sent + p.PRIOR_PACKETS)
        )
        self.excess = (recent.sent * self.share - recent.arrived) / math.sqrt(variance)
        if self.excess < p.PLAUSIBLE_DEVIATIONS:
            weight = 1.0 if had_room else p.DOUBTFUL_WEIGHT
            usual.add(sent * weight, arrived * weight, gaps * weight)
            self._update()

    def share_queued(self, sent: int, arrived: int) -> float:
        """The most of these packets that can have got into the queue, to judge by the arrivals."""
        expected = sent * self.share
        if arrived >= expected:
            return 1.0
        spread, deviations = (1 - self.share) * self.burstiness, p.QUEUED_DEVIATIONS
        most = arrived + deviations * (math.sqrt(max(arrived, 0) * spread) + spread)
        return min(max(most, 1) / expected, 1.0)

    def deviation(self, arrivals: int) -> float:
        """The standard deviation of the packets that it takes for so many to arrive."""
        doubt = 1 + min(arrivals / (self.usual.arrived + p.PRIOR_PACKETS), p.MAX_DOUBT)
        burstiness = min(self.burstiness, p.MAX_MARGIN_BURSTINESS)
        return math.sqrt(arrivals * (1 - self.share) * burstiness * doubt) / self.share

    def packets_for(self, arrivals: int, deviations: float) -> int:
        """How many to send, so that `arrivals` lie that far below the number expected."""
        return round(arrivals / self.share + deviations * self.deviation(arrivals))

    def doubt_beyond(self, reverse: LossCounts) -> None:
        """Far more loss than on the way back may be overflow that has crept into the usual loss."""
        usual = self.usual
        spread = max(self.share * (1 - self.share) * self.burstiness, p.MIN_LOSS_VARIANCE)
        deviation = math.sqrt(spread * (1 / (usual.sent + 1) + 1 / reverse.sent))
        if usual.loss - reverse.loss > p.ONE_WAY_DEVIATIONS * deviation:
            usual.arrived = usual.sent * (1 - reverse.loss)
            usual.gaps = usual.arrived * reverse.loss
            self._update()

    def adopt_recent(self) -> None:
        """What passed for overflow is the path's own loss, which has risen."""
        usual, recent = self.usual, self.recent
        kept = min(recent.sent / (usual.sent + 1), 1)  # It may also have been one long burst.
        self.usual = LossCounts(p.USUAL_MEMORY, *(kept * n for n in astuple(usual)[1:]))
        self.usual.add(recent.sent, recent.arrived, recent.gaps)
        self.forget_recent()
        self._update()

    def forget_recent(self) -> None:
        self.recent, self.excess = LossCounts(p.RECENT_MEMORY), 0.0

    def _update(self) -> None:
        usual = self.usual
        # The prior belief fades fast, so that it costs a clean link no coding for long.
        prior = p.PRIOR_PACKETS**2 / (p.PRIOR_PACKETS + max(usual.sent - p.PRIOR_PACKETS, 0))
        share = (usual.arrived + prior * (1 - p.PRIOR_LOSS)) / (usual.sent + prior)
        self.share, self.burstiness = min(max(share, 1 - p.MAX_LOSS), 1.0), usual.burstiness


class FeedbackEstimator:
    """One peer's reports: which are fresh, and how many get lost."""

    def __init__(self) -> None:
        self.latest: Report | None = None
        self._heard_at = -math.inf
        self.longest_gap = 1.0  # From one report that came to the next. Old ones fade.
        self.counts = LossCounts(p.REPORT_MEMORY, sent=1, arrived=1 - p.PRIOR_LOSS)
        self.share, self.repeats = 1 - p.PRIOR_LOSS, repeats_for(p.PRIOR_LOSS)

    def is_stale(self, report: Report, now: float) -> bool:
        if self.latest is None or now - self._heard_at > p.STAMP_LIFETIME:
            return False
        return ahead(report.stamp, self.latest.stamp) < 0

    def starts_over(self, report: Report) -> bool:
        """True if the peer has restarted."""
        return self.latest is not None and ahead(report.arrivals, self.latest.arrivals) < 0

    def add(self, report: Report, now: float) -> None:
        written = ahead(report.serial, self.latest.serial if self.latest else 0)
        if 0 < written < p.MAX_REPORT_GAP:
            self.counts.add(written, 1, 0)
            self.longest_gap = max(written, self.longest_gap * (1 - 1 / p.GAP_MEMORY))
            self.share = self.counts.arrived / self.counts.sent
            self.repeats = repeats_for(1 - self.share)
        self.latest, self._heard_at = report, now


def repeats_for(loss: float) -> int:
    """How often a report must be sent for one to come through."""
    if loss <= p.SILENCE_CHANCE:
        return 1
    return min(
        math.ceil(math.log(p.SILENCE_CHANCE) / math.log(min(loss, p.MAX_LOSS))), p.MAX_REPEATS
    )
