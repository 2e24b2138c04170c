"""What a sender learns of a path from the peer's reports: queue, loss, feedback and rate."""

import math
from dataclasses import dataclass, field, replace

from testbed.transport.paced import parameters as p
from testbed.transport.paced.samples import AckSample, SampleInterval, SampleWindow
from testbed.transport.paced.wire import Report, ahead


class QueueEstimator:
    """Which part of a packet's extra delay is a queue that the sender can drain."""

    def __init__(self) -> None:
        self.queue = 0.0  # Seconds, for the newest packet.
        self.lasting = 0.0  # The lesser of the last two readings, as one may be a stalled process.
        self.allowance = 0.0  # Delay that draining does not remove: jitter, or a longer path.
        self.low = p.QUEUE_TARGET / 2  # Below this the queue counts as empty.
        self.high = p.QUEUE_TARGET  # Above this it must be drained.
        self.share = 0.0  # One packet's time, which is added to both thresholds.
        self.jitter = 0.0  # The least allowance, for jitter that was measured apart from any queue.
        self._trust_in_jitter = 1.0
        self._target = p.QUEUE_TARGET
        self._slot_time = math.inf

    def read(self, delay: float, slots: float, rate: float) -> None:
        # A full packet takes longer to send than the small one that set the base delay.
        if slots > p.FULL_SLOT:
            self._slot_time = min(self._slot_time, delay / slots)
        delay = max(delay - slots * min(self._slot_time, 1 / rate), 0)
        # The allowance sinks when the delay that it was made for has gone.
        self.allowance += min(p.ALLOWANCE_HEADROOM * delay - self.allowance, 0) * p.ALLOWANCE_DECAY
        self.allowance = max(self.allowance, self.jitter)
        queue = max(delay - self.allowance, 0)
        self.queue, self.lasting = queue, min(queue, self.queue)

    def expect_jitter(self, spread: float) -> bool:
        """Returns True if it is news, and likely to be all that passed for a queue so far."""
        self._trust_in_jitter = min(self._trust_in_jitter * p.JITTER_TRUST_RECOVERY, 1)
        self.jitter = p.ALLOW_PEAK * spread * self._trust_in_jitter
        return self.jitter > 2 * self.allowance + self.high

    def set_thresholds(self, rate: float) -> None:
        self.share = min(1 / rate, p.MAX_SLOT_BONUS)
        self.low = self._target / 2 + self.allowance * p.LOW_SLACK + self.share
        self.high = self._target + self.allowance * p.HIGH_SLACK + self.share

    def overflowed(self) -> None:
        """The queue was full, although it did not look high."""
        self._target = max(min(self._target, (self.queue + self.allowance) / 2), p.MIN_QUEUE_TARGET)
        self.allowance /= 2
        self._trust_in_jitter = max(self._trust_in_jitter / 2, p.MIN_JITTER_TRUST)

    def never_overflowed(self) -> None:
        self._target, self._trust_in_jitter = p.QUEUE_TARGET, 1.0

    def drained(self) -> None:
        self._target = min(self._target * p.TARGET_RECOVERY, p.QUEUE_TARGET)


@dataclass
class LossCounts:
    """Counts in which old packets are forgotten as new ones arrive."""

    memory: float
    sent: float = 0.0
    arrived: float = 0.0
    gaps: float = 0.0
    loss: float = field(init=False)  # Stored, since each turn of a lane reads it several times.

    def __post_init__(self) -> None:
        self.add(0, 0, 0)

    def add(self, sent: float, arrived: float, gaps: float) -> None:
        kept = math.exp(-arrived / self.memory)
        self.sent = self.sent * kept + sent
        self.arrived = self.arrived * kept + arrived
        self.gaps = self.gaps * kept + gaps
        self.loss = min(max(1 - self.arrived / self.sent, 0), p.MAX_LOSS) if self.sent else 0.0

    @property
    def burstiness(self) -> float:
        """The variance of a count of arrivals, over that for independent loss (Gilbert's model)."""
        burst_starts = (self.gaps + 1) / (self.arrived + 1)
        burst_ends = (self.gaps + 1) / (max(self.sent - self.arrived, 0) + 1)
        return max(2 / (burst_starts + burst_ends) - 1, 1.0)


class LossEstimator:
    """How much a path loses, how bursty that is, and whether the sender is to blame."""

    def __init__(self) -> None:
        self.usual = LossCounts(p.USUAL_MEMORY, sent=1, arrived=1)
        self.recent = LossCounts(p.RECENT_MEMORY)

    @property
    def proven_share(self) -> float:
        """Of the packets that arrive. It is low while few have been counted."""
        return self.usual.arrived / (self.usual.sent + p.UNPROVEN_PACKETS)

    def add(self, sent: int, arrived: int, gaps: int, delay: float, harmless: bool) -> None:
        """Packets that met a queue count for little, since it may have overflowed."""
        if delay < p.NO_OVERFLOW_DELAY:
            self.forget_recent()
        else:
            self.recent.add(sent, arrived, gaps)
        if sent - arrived > p.MAX_BURST * max(gaps, 1):
            return
        is_plausible = self.usual.arrived < p.WELL_FOUNDED or self.excess() < p.PLAUSIBLE_DEVIATIONS
        if delay < p.NO_OVERFLOW_DELAY or (harmless and is_plausible):
            self.usual.add(sent, arrived, gaps)
        else:
            credible = min(sent, p.QUEUED_CAP * (arrived + 1) / (1 - self.usual.loss))
            weight = p.QUEUED_WEIGHT * min(self.usual.arrived / p.WELL_FOUNDED, 1)
            self.usual.add(credible * weight, arrived * weight, gaps * weight)

    def excess(self) -> float:
        """Standard deviations by which recent loss in a queue exceeds the usual loss."""
        loss, recent = self.usual.loss, self.recent
        burstiness = max(self.usual.burstiness, recent.burstiness)
        variance = recent.sent * loss * (1 - loss) * burstiness
        variance += recent.sent**2 * max(loss * (1 - loss), p.MIN_LOSS_VARIANCE) / self.usual.sent
        return (recent.sent * (1 - loss) - recent.arrived) / math.sqrt(variance + burstiness**2)

    def share_queued(self, sent: int, arrived: int) -> float:
        """The most of these packets that can have got into the queue, to judge by the arrivals."""
        loss, deviations = self.usual.loss, p.QUEUED_DEVIATIONS
        spread = loss * self.usual.burstiness
        most = arrived + deviations * math.sqrt(max(arrived, 0) * spread) + deviations * spread
        return min(most / (sent * (1 - loss)), 1.0)

    def packets_for(self, arrivals: int, deviations: float) -> int:
        """How many to send, so that `arrivals` lie that far below the number expected."""
        loss = self.usual.loss
        share = 1 - loss
        doubt = 1 + min(arrivals / (self.usual.arrived + 1), 1)
        burstiness = min(self.usual.burstiness, p.MAX_MARGIN_BURSTINESS)
        spread = deviations * math.sqrt(loss * share * burstiness * doubt)
        root = (spread + math.sqrt(spread**2 + 4 * share * (arrivals - 0.5))) / (2 * share)
        return math.ceil(root**2)

    def adopt_recent(self) -> None:
        """What passed for overflow is the path's own loss, which has risen."""
        self.usual = replace(self.recent, memory=p.USUAL_MEMORY)

    def forget_recent(self) -> None:
        self.recent = LossCounts(p.RECENT_MEMORY)


class FeedbackEstimator:
    """One peer's reports: which are fresh, how many get lost, and so how many to ask for."""

    def __init__(self) -> None:
        self.latest: Report | None = None
        self._heard_at = -math.inf
        self._asked, self._interval = (0.0, 0.0, 0.0), 0.0
        self._counts = LossCounts(p.REPORT_MEMORY, sent=1, arrived=p.FIRST_REPORT_SHARE)
        self._update()

    def interval(self, rate: float, round_trip: float) -> float:
        """A few milliseconds between reports, or more on a slow or long path."""
        if self.latest is None:
            return p.FIRST_INTERVAL
        asked = rate, round_trip, self.loss
        if asked != self._asked:  # It changes with a report, and is read for each packet.
            by_rate = max(min(p.REPORT_SLOTS / rate, p.MAX_INTERVAL), p.MIN_REPORT_SLOTS / rate)
            wanted = max(p.MIN_INTERVAL, by_rate, round_trip / p.REPORTS_A_ROUND_TRIP)
            self._asked, self._interval = asked, wanted * max(1 - self.loss, p.MIN_INTERVAL_SHARE)
        return self._interval

    def is_stale(self, report: Report, now: float) -> bool:
        if self.latest is None or now - self._heard_at > p.STAMP_LIFETIME:
            return False
        return ahead(report.stamp, self.latest.stamp) < 0

    def starts_over(self, report: Report) -> bool:
        """True for the first report of a peer, which may have restarted."""
        return self.latest is None or ahead(report.arrivals, self.latest.arrivals) < 0

    def add(self, report: Report, now: float) -> None:
        written = ahead(report.serial, self.latest.serial if self.latest else 0)
        if 0 < written < p.MAX_REPORT_GAP:
            self._counts.add(written, 1, 0)
            self._update()
        self.latest, self._heard_at = report, now

    def _update(self) -> None:
        self.loss = self._counts.loss
        # How often a report must be sent for one to come through.
        tries = math.log(p.SILENCE_CHANCE) / math.log(max(self.loss, p.SILENCE_CHANCE))
        self.repeats = math.ceil(tries)


class RateEstimator:
    """A path's round trip, and its rate in slots a second. Lost packets use slots too."""

    def __init__(self, delays: QueueEstimator, losses: LossEstimator, clients: int) -> None:
        self._clients = clients
        self.rate, self.round_trip = p.INITIAL_RATE, p.INITIAL_ROUND_TRIP
        self._delays, self._losses = delays, losses
        self._recent = SampleWindow()
        self._busy = False
        self._proven = 0.0
        self.is_guess = True  # No queue has shown the link's own rate yet.

    @property
    def most_jitter(self) -> float:
        return p.JITTER_ROUND_TRIPS * self.round_trip + p.JITTER_SLACK

    def restart(self) -> None:
        """No sample may span a time with nothing to send."""
        self._recent.clear()

    def set(self, rate: float) -> None:
        """No cut goes below a packet in two round trips, or far below a share of what is proven."""
        least = 0.5 / (self.round_trip + self._delays.queue)
        least = max(least, self._proven / (p.PROOF_FLOOR * self._clients))
        self.rate = max(rate, min(self.rate, least))

    def prove(self, rate: float) -> None:
        """Packets have crossed at this rate, from the start of a message on."""
        credible = max(self.rate, min(2 * self.rate, p.INITIAL_RATE))  # Few packets time poorly.
        self._proven = max(self._proven, min(rate, credible))

    def forget_proof(self) -> None:
        """A long message gives the samples time to be right."""
        self._proven = 0.0

    def recall(self) -> None:
        """A stalled process can fool one short message, so the best of the last few counts."""
        self._proven *= p.PROOF_DECAY
        self.rate = max(self.rate, self._proven)

    def time_round_trip(self, seconds: float, is_first: bool) -> None:
        weight = p.ROUND_TRIP_DOWN if seconds < self.round_trip else p.ROUND_TRIP_UP
        self.round_trip += (max(seconds, p.MIN_DURATION) - self.round_trip) * max(weight, is_first)

    def read(self, ack: AckSample) -> None:
        recent, delays = self._recent, self._delays
        span = max(p.SAMPLE_SECONDS, self.round_trip / p.SAMPLES_A_ROUND_TRIP)
        busy = ack.queue > delays.low
        if recent and busy and not self._busy:
            # The step into a queue may be one process's stall, so it is no part of a sample.
            self._raise(ack.since(recent[0]))
            recent.clear()
        self._busy = busy
        sample = recent.slide(ack, span, p.SAMPLE_PACKETS)
        if not busy:
            self._raise(sample)
        elif sample.arriving_seconds > p.MIN_SAMPLE_SECONDS and sample.slots > p.MIN_SAMPLE_SLOTS:
            self._follow(sample, ack.seconds_after(recent[-2]), span)

    def _raise(self, sample: SampleInterval) -> None:
        """With no queue, the link can do at least what it was given."""
        if sample.arriving_seconds > p.MIN_SAMPLE_SECONDS:
            slots = sample.slots * self._losses.share_queued(sample.sent, sample.arrived)
            seconds = max(sample.arriving_seconds, sample.sending_seconds + p.TIMER_SLACK)
            self.set(max(self.rate, slots / seconds))

    def _follow(self, sample: SampleInterval, news_seconds: float, span: float) -> None:
        """The link was busy throughout, so packets came at its rate."""
        delays = self._delays
        served = sample.slots / sample.arriving_seconds
        if delays.lasting > delays.high:
            queued = self._losses.share_queued(sample.sent, sample.arrived)
            served *= queued
            self._proven *= queued
        weight = min(news_seconds / span, 0.5)
        is_sure = sample.arriving_seconds > span and sample.arrived >= p.SURE_ARRIVALS
        if is_sure and delays.lasting > 2 * delays.high and served < self.rate / 2:
            weight = 1
        # The opening burst may be all that meets a queue for a round trip.
        is_spread_out = sample.arriving_seconds > 2 * sample.sending_seconds
        is_spread_out &= sample.arrived >= p.SPREAD_ARRIVALS
        if self.is_guess and is_spread_out and delays.lasting > delays.high:
            weight = 1
        self.is_guess &= weight < 1 and not is_sure
        self.set(self.rate + (min(served, 2 * self.rate) - self.rate) * weight)
