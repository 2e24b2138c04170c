"""A pace for packets that are sent only once, so that no queue may overflow.

The usual pacer finds the rate by filling the queue. This one reads the link's rate from the time
that one packet takes, and then steers the queueing delay to a small target. The rule of a cut in
proportion to the excess delay, down to less than a packet a round trip, is that of Swift (Kumar et
al., SIGCOMM 2020). Some of a shared cell's capacity stays unused.
"""

import math
from collections import deque
from statistics import fmean

from testbed.transport.paced.jitter import JitterGauge
from testbed.transport.paced.log import SendLog
from testbed.transport.paced.loss import LossGauge
from testbed.transport.paced.pacer import Pacer
from testbed.transport.paced.sighting import Sighting
from testbed.transport.paced.spell import Spell

_NOISE = 0.0003  # Seconds of delay that a host adds or not, with no queue.
_HIGHEST_TARGET = 0.02
_LARGEST_STEP = 0.02  # Seconds of queue that one round of growth may add.
_SAMPLE_SECONDS = 0.015
_CROWD = 2  # With more clients, even one packet from each may not fit a queue.
_CROWD_SPREAD = 10  # A full packet takes four times as long as a client's greetings.
_BUSY = 0.6  # Once this share of packets meets a queue, the pace grows only by steps.
_FAIRNESS = 0.15  # Slots that each sender adds in a round, which evens out a cell.
_LEAST_CUT = 0.2  # For a delay far over the target.
_FEW_PACKETS = 3  # What any queue holds.
_FAST = 1000  # Slots a second.
_LASTING = 6  # Readings that must stay high at a low pace, for a delay not to be a queue.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread any number of clients evenly.


class CautiousPacer(Pacer):
    def __init__(
        self, log: SendLog, losses: LossGauge, way_back: JitterGauge, clients: int, client: int
    ) -> None:
        super().__init__(log, losses, way_back, clients)
        self._clients, self._turn = clients, client * _GOLDEN_RATIO % 1
        self._pace = 0.0  # Until the first report.
        self._paused_until = -math.inf
        self._slot_time = math.inf  # The least that a full packet took, beyond the distance.
        self._last_wait = self._longest_wait = 0.0
        self._standing = 0.0  # Delay that slowing down did not remove.
        self._busy = 0.0  # The share of recent packets that met a queue.
        self._is_shared = self._has_queued = False
        self._step = self._grown_at = 0.0
        self._recent: deque[Sighting] = deque()
        self._high_waits: deque[float] = deque(maxlen=_LASTING)
        self._pace_before_cuts = 0.0
        self._halved_pace, self._halved_at = 0.0, -math.inf

    @property
    def rate(self) -> float:
        return self._pace if self._pace and self.knows_the_link else super().rate

    @property
    def interval(self) -> float:
        """Short enough for a slow link to report each packet."""
        return self.feedback.interval(4 * self.rate, self.round_trip)

    @property
    def knows_the_link(self) -> bool:
        """Until a full packet has been timed, only one may be under way."""
        return self._slot_time < math.inf

    @property
    def must_ask_first(self) -> bool:
        """The delay of a tiny packet behind everybody's greetings tells how slow a cell is."""
        return self._clients > _CROWD and not self._pace

    def resume(self, now: float, trust: float) -> None:
        spell = self._spell
        if self._is_shared:
            # The last message may have ended alone, and this one starts with the others.
            if spell.answered > 2:
                self._pace = min(self._pace, spell.answered / (spell.empty_at - spell.since))
            self._pace = max(self._pace, self._least_pace(self._last_wait))
            self._paused_until = now + self._turn / self._pace
        self._spell = Spell(now, self._log.slots, 0)
        self._is_shared, self._step, self._pace_before_cuts = False, 0.0, 0.0
        self._recent.clear()
        self._high_waits.clear()

    def pause_until(self) -> float:
        return self._paused_until

    def is_unanswered(self, now: float) -> bool:
        return now - self._spell.heard_at > max(4 * self.answer_time, 0.25)

    def pace(self, now: float) -> float:
        quiet = now - self._spell.heard_at + self.round_trip
        if not self._pace:  # Only calls for a report follow, and 25 of them make a slot.
            return max(0.25 / quiet, 0.4)
        if self.is_unanswered(now):
            return min(self._pace / 2, max(12 / quiet, 4))
        if not self.knows_the_link and self._size_of(self._log.next - 1) < 0.5:
            return self._pace / 6
        return self._pace

    def _size_of(self, sequence: int) -> float:
        return self._log.slots_through(sequence) - self._log.slots_through(sequence - 1)

    def _learn(self, seen: Sighting, now: float) -> None:
        if self._seen is None or not self._is_outage(seen.since(self._seen)):
            self._count_losses(seen)
        delay, slots = seen.report.queued / 1e6, self._size_of_timed_packet(seen)
        was_known, self._seen = self.knows_the_link, seen
        if slots:
            self._slot_time = min(self._slot_time, max(delay / slots, 1e-6))
        if not self._pace or not was_known:
            self._start(seen, delay, now)
        if seen.sent_at >= self._spell.since:
            self._spell.hear(seen, self._flying, False, now)
            if slots and was_known:
                self._steer(seen, max(delay - slots * self._slot_time, 0), now)

    def _size_of_timed_packet(self, seen: Sighting) -> float:
        """A report has the least delay since the last. 0 if that may be a small packet's."""
        slots = self._size_of(seen.sequence)
        sent, arrived, all_slots = seen.sequence + 1, seen.report.arrivals, seen.slots
        if self._seen:
            sent, arrived, _, all_slots, *_ = seen.since(self._seen)
        are_alike = arrived == 1 or all_slots > (sent - 0.25) * slots
        return slots if slots > 0.5 and are_alike else 0.0

    def _start(self, seen: Sighting, delay: float, now: float) -> None:
        if not self._pace:
            spread = _CROWD_SPREAD * delay if self.must_ask_first else 0
            self._paused_until = seen.sent_at + spread * (0.5 + self._turn)
            self._pace = 1 / max(self.round_trip + delay, spread)
        if self.knows_the_link:
            safe = min(4 / self.round_trip, self._fair_share)
            self._pace = min(max(self._pace, safe), 1 / self._slot_time)
        self._grown_at = now

    @property
    def _fair_share(self) -> float:
        """A pace that would be safe even if all clients shared the link."""
        return (1 if self._clients == 1 else 0.7 / self._clients) / self._slot_time

    def _least_pace(self, wait: float) -> float:
        """A packet each round trip, unless that is more than this client's share."""
        # Jitter, or greetings that met a queue, can make a packet's time look far too short.
        by_queue = _FEW_PACKETS / (self._clients * max(self._longest_wait, _NOISE))
        return min(self._fair_share, by_queue, 1 / (self.round_trip + wait))

    @property
    def _allowance(self) -> float:
        return max(0.65 * self.delays.jitter, self._standing)

    def _steer(self, seen: Sighting, wait: float, now: float) -> None:
        # Of two readings close together, one may be a stalled process.
        is_close = self._recent and seen.sent_at - self._recent[-1].sent_at < 0.01
        wait, self._last_wait = min(wait, self._last_wait) if is_close else wait, wait
        self._standing += min(wait - self._standing, 0) * 0.1
        queue = max(wait - self._allowance, 0)
        met_queue = queue > max(self._slot_time / 4, _NOISE)
        self._busy += (met_queue - self._busy) / 6
        self._is_shared |= self._clients > 1 and met_queue and self._pace * self._slot_time < 0.6
        # A packet that waited and arrived has shown that the queue holds that much.
        self._longest_wait = max(self._longest_wait, wait)
        target = max(min(max(self._longest_wait / 3, self._slot_time / 2), _HIGHEST_TARGET), _NOISE)
        span = max(_SAMPLE_SECONDS, self.round_trip / 3)
        served = self._served(seen, span)
        cycle = self.answer_time + span

        if queue > target / 2:
            self._step, self._grown_at = 0.0, now
        elif seen.sent_at >= self._grown_at:
            largest = _LARGEST_STEP / (2 if self._allowance else 1)
            self._step, self._grown_at = min(2 * self._step + target / 4, largest), now
            self._grow(min(self._pace, 4 * (served or self._pace)), met_queue)
        if queue <= target:
            self._high_waits.clear()
            if served:
                self._pace_before_cuts = served
                pace = served * (1 + max(target - queue, self._step) / cycle)
                self._pace = max(self._pace, pace + self._is_shared * _FAIRNESS / cycle)
        elif served:
            cut = max((queue - target) / cycle, _LEAST_CUT * (1 - target / queue))
            if seen.sent_at > self._halved_at:
                self._halved_pace, self._halved_at = self._pace / 2, now
            self._cut(served, min(cut, 0.5), wait)

    def _served(self, seen: Sighting, span: float) -> float:
        """Slots a second that the path has lately carried, or 0 if too little has come to tell."""
        recent = self._recent
        while len(recent) > 1:
            shorter = seen.since(recent[1])
            if shorter.arriving_seconds < span or shorter.sent < 2:
                break
            recent.popleft()
        recent.append(seen)
        sample = seen.since(recent[0])
        if sample.arriving_seconds < span / 2:
            return 0.0
        slots = sample.slots
        if self._busy > _BUSY:
            slots *= self.losses.share_queued(sample.sent, sample.arrived)
        return slots / max(sample.arriving_seconds, 0.9 * sample.sending_seconds)

    def _grow(self, pace: float, met_queue: bool) -> None:
        """Once a round trip, by a factor, as far as the packet's own time allows."""
        shared_growth = 1.0
        if self._allowance or (self._slot_time < _NOISE / 3 and self._longest_wait > 10 * _NOISE):
            growth = 1.0 if self._has_queued else 1.35  # Jitter hides that time, and a short queue.
        else:
            growth = 1 + max(1 - self._busy / _BUSY, 0) / 2 if self._busy else 2
            if not met_queue:
                shared_growth = 4 if self._busy < 0.1 else 2
        alone = min(pace * growth, 1 / self._slot_time)
        self._pace = max(self._pace, alone, min(pace * shared_growth, self._fair_share))

    def _cut(self, served: float, share: float, wait: float) -> None:
        self._has_queued = True
        self._pace_before_cuts = self._pace_before_cuts or min(self._pace, served)
        is_full = self.losses.excess() > 2
        least = 0.7 * self._least_pace(wait)
        if not is_full and self._pace_before_cuts > _FAST:
            # A stalled process looks like a slow link, so the pace only halves in a round trip.
            least = max(least, self._halved_pace)
        self._pace = min(self._pace, max(served * (1 - share), least))
        # A queue that overflows stays level too.
        if is_full or served > max(self._pace_before_cuts / 3, self._least_pace(wait)):
            self._high_waits.clear()
            return
        self._high_waits.append(wait)
        waits, half = list(self._high_waits), _LASTING // 2
        if len(waits) < _LASTING:
            return
        # No queue stays while its senders slow down. It is jitter, or the path has grown longer.
        is_level = max(waits) - min(waits) < 0.05 * wait
        is_slow = served < self._pace_before_cuts / 3
        if is_level or (is_slow and sum(waits[half:]) > 0.8 * sum(waits[:half])):
            self._standing, self._has_queued = fmean(waits), False
            self._high_waits.clear()
