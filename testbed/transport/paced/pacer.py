"""How fast to send to one peer, learned from its reports and kept from message to message.

Loss says nothing about congestion on a radio link, so the signal is queueing delay. The pacer
probes until a few milliseconds of queue stand, pauses to drain them, and starts again. Senders
that share a cell see the same queue, so they probe and drain together.
"""

import math

from testbed.transport.paced.delay import QueueGauge
from testbed.transport.paced.drain import Drain
from testbed.transport.paced.feedback import Feedback
from testbed.transport.paced.jitter import JitterGauge
from testbed.transport.paced.log import SendLog
from testbed.transport.paced.loss import LossGauge
from testbed.transport.paced.rate import RateGauge
from testbed.transport.paced.sighting import Sighting, Stretch
from testbed.transport.paced.spell import Spell
from testbed.transport.paced.wire import UNKNOWN, Report

_FIRST_WINDOW = 24.0  # Slots that may go unanswered on a path that is not known.
_FIRST_WINDOW_OF_ALL = 384.0  # Its clients may all share one queue.
_GROWTH, _FIRST_GROWTH = 2, 4  # Slots more for each that is answered.
_MOST_JITTER = 0.08
_SHORT_SPELL = 48.0
_FOLLOWER_PROBE = 1e-4
_SHORTEST_CYCLE = 0.02
_FADE_SECONDS = 0.25  # The pace holds through a silence this long.
_WAKING_TIME = 0.001  # A pause ends this early, or the link would idle until the sender is back.
_MOST_EXTRA_REPEATS = 20
_OVERFLOW_DEVIATIONS = 3.5


class Pacer:
    def __init__(
        self, log: SendLog, losses: LossGauge, way_back: JitterGauge, clients: int
    ) -> None:
        self._first_window = max(min(_FIRST_WINDOW, _FIRST_WINDOW_OF_ALL / clients), 4)
        self._log = log
        self.losses = losses
        self.delays = QueueGauge()
        self.feedback = Feedback()
        self._rates = RateGauge(self.delays, self.losses, clients)
        self._way_back = way_back
        self._seen: Sighting | None = None
        self._mean_rate = 0.0
        self._drain: Drain | None = None
        self._probe = 1.0  # Seconds of queue to add in a round trip.
        self._probe_since = 0.0
        self._goodput_before_cuts = 0.0
        self._spell = Spell(0.0, 0.0, 0.0)

    @property
    def rate(self) -> float:
        return self._rates.rate

    @property
    def round_trip(self) -> float:
        return self._rates.round_trip

    @property
    def interval(self) -> float:
        return self.feedback.interval(self.rate, self.round_trip)

    @property
    def answer_time(self) -> float:
        """From sending a packet to hearing of it, or of a later one."""
        next_arrival = 1 / (self.rate * (1 - self.losses.usual.loss))
        return self.round_trip + next_arrival + self.interval / (1 - self.feedback.loss)

    @property
    def _sent(self) -> float:
        """Slots in this spell."""
        return self._log.slots - self._spell.slots_before

    @property
    def _flying(self) -> float:
        return self._sent - self._spell.answered

    def resume(self, now: float, trust: float) -> None:
        """Sending starts again. Others may have come since, so the old rate holds only briefly.

        It is trusted for `trust` times as long as an answer takes.
        """
        window = self._first_window
        if self._mean_rate:
            window = 4 + trust * self._mean_rate * self.answer_time
        window = max(window, _GROWTH * self._spell.clear_flight)
        self._rates.recall()
        if self._drain:
            self._probe = min(self._probe, self._first_step())
        elif self._is_short():  # With few chances to probe, step further.
            self._probe = max(self._probe, self.answer_time / 4)
        self._spell = Spell(now, self._log.slots, window)
        self._drain, self._probe_since = None, now
        self._rates.restart()

    def follow(self, now: float) -> None:
        """Another recipient sets the pace. Only a path that never queues has rate to spare."""
        if self.delays.queue > self.delays.low:
            self._start_probing(_FOLLOWER_PROBE, now)

    def note_turn(self, now: float) -> None:
        """The lane is about to send. A silence is no sign of trouble if all was answered."""
        if self._flying == 0:
            self._spell.heard_at = now

    def repeats(self, now: float) -> int:
        """The reports to ask for after the last packet. A silence may be a fade on their way."""
        overdue = (now - self._spell.heard_at) / self.answer_time - 1.5
        return self.feedback.repeats + min(max(int(4 * overdue), 0), _MOST_EXTRA_REPEATS)

    def pause_until(self) -> float:
        """When the queue that is being drained should be gone."""
        if self._drain is None:
            return -math.inf
        spell = self._spell
        backlog = (self._flying + 1) / self.rate - self.delays.share / 2
        backlog -= _WAKING_TIME
        # After a deep cut of the rate, the backlog looks longer than any queue would hold.
        return min(spell.empty_at + backlog, spell.heard_at + 3 * self.delays.queue + _FADE_SECONDS)

    def is_unanswered(self, now: float) -> bool:
        """Too much has gone out since the last news, or too long ago."""
        spell = self._spell
        growth = _FIRST_GROWTH if self._rates.is_guess else _GROWTH
        if self._flying > spell.window + growth * spell.answered:
            return True
        return now - spell.heard_at > max(4 * self.answer_time, _FADE_SECONDS)

    def pace(self, now: float) -> float:
        """Slots a second."""
        spell, pace = self._spell, self.rate
        if self._drain is None:
            cycle = max(self.answer_time, _SHORTEST_CYCLE)
            pace += self.rate * min(self._probe / cycle, 1)
        if self.is_unanswered(now):
            # Ever slower, down to a trickle that finds the end of a fade or an outage.
            quiet = now - spell.heard_at + self.round_trip
            trickle = min(self.rate / 2, max(3 * self._first_window * min(2 / quiet, 1), 4))
            pace = min(pace, max(min(spell.window, self._first_window) / 2 / quiet, trickle))
        return pace

    def hear(self, report: Report, now: float) -> int | None:
        """Returns the last packet whose fate the report settles, or None if it is out of date."""
        log, delays = self._log, self.delays
        newest = log.find(report.newest)
        if newest is None or self.feedback.is_stale(report, now):
            return None
        if self.feedback.starts_over(report):
            self._seen = None
            self._rates.restart()
        self.feedback.add(report, now)
        # Until the peer knows this way's jitter, that of the way back is the best guess.
        spread = self._way_back.spread if report.jitter == UNKNOWN else report.jitter
        if delays.expect_jitter(min(spread / 1e6, 1)):
            self._start_probing(max(self._probe, self.answer_time), now)
        sent_at, slots, held = log.time_of(newest), log.slots_through(newest), report.held / 1e6
        if self._seen is None or newest > self._seen.sequence:
            delays.read(report.queued / 1e6, slots - log.slots_through(newest - 1), self.rate)
            self._rates.time_round_trip(now - sent_at - held - delays.queue, self._seen is None)
            if report.greeted:
                self._learn(Sighting(report, newest, slots, sent_at, delays.queue), now)
        # What should have followed the newest packet by now, and has not, is lost.
        waited = report.silent / 1e6 - (0.005 + delays.allowance + delays.queue / 2 + 1 / self.rate)
        return max(newest, log.last_within(sent_at + waited, slots + waited * self.rate))

    def _learn(self, seen: Sighting, now: float) -> None:
        was_cut_off = self._seen is not None and self._is_outage(seen.since(self._seen))
        if was_cut_off:
            self._rates.restart()
        else:
            self._count_losses(seen)
        self._seen, spell = seen, self._spell
        if seen.sent_at < spell.since:
            return
        if not self._is_short():
            self._rates.forget_proof()
        if not spell.answered and not was_cut_off:
            self._check_first_answer(seen, now)
        spell.hear(seen, self._flying, seen.queue > self.delays.high, now)
        answered = spell.answered
        if answered > min(spell.window, self._first_window) and spell.empty_at > spell.since:
            self._mean_rate = answered / (spell.empty_at - spell.since)
        if answered > 3 and self._is_short():
            self._rates.prove((answered - 1) / max(spell.empty_at - spell.since, 1e-4))
        rate = self.rate
        self._rates.read(seen)
        if self._drain and self._drain.halvings:  # Samples still show the pace before the cut.
            self._rates.set(min(self.rate, rate))
        if self._drain is None:
            self._go_on_probing(seen, now)
        elif seen.queue < self.delays.low:
            self.delays.drained()
            self._start_probing(self._first_step(), now)
        elif self._drain.review(seen, now):
            self._start_probing(max(self._probe, self.answer_time / 2), now)

    def _first_step(self) -> float:
        step = max(self.delays.high - self.delays.low, self.round_trip / 30)
        slot = 1 / self.rate  # By adding a part of a packet, a slow sender can catch up.
        return max(step + slot / 4, slot / 2)

    def _is_short(self) -> bool:
        return self._sent < _SHORT_SPELL

    def _check_first_answer(self, seen: Sighting, now: float) -> None:
        """If it already tells of a queue, the rate is at most what has crossed, or was sent."""
        spell, sent = self._spell, self._sent
        if self._rates.is_guess and seen.queue > min(1.5 * self.round_trip + 0.01, _MOST_JITTER):
            crossed = max(seen.slots - spell.slots_before, 1)
            self._rates.set(min(self.rate, crossed / (seen.sent_at + seen.queue - spell.since)))
        elif seen.queue > self.delays.high and sent >= spell.window:
            self._rates.set(min(self.rate, (sent + 1) / max(now - spell.since, 1e-3)))

    def _is_outage(self, stretch: Stretch) -> bool:
        """It says nothing about the path's loss or rate."""
        expected = stretch.sent * (1 - self.losses.usual.loss)
        return stretch.sending_seconds > 1 and expected > 8 * (stretch.arrived + stretch.gaps)

    def _count_losses(self, seen: Sighting) -> None:
        queue = max(seen.queue, self._seen.queue if self._seen else 0)
        if self._seen:
            sent, arrived, gaps, *_ = seen.since(self._seen)
        elif seen.sequence < 4 * _FIRST_WINDOW:
            sent, arrived, gaps = seen.sequence + 1, seen.report.arrivals, seen.report.gaps
        else:
            return
        is_jitter = self._drain is not None and self._drain.suggests_jitter(queue)
        delay, harmless = queue + self.delays.allowance, queue < self.delays.low or is_jitter
        self.losses.add(sent, max(arrived, 1), max(gaps, 0), delay, harmless)

    def _start_probing(self, probe: float, now: float) -> None:
        self._drain, self._probe, self._probe_since = None, probe, now
        self.losses.forget_recent()

    def _go_on_probing(self, seen: Sighting, now: float) -> None:
        losses, delays = self.losses, self.delays
        delays.set_marks(self.rate)
        if losses.recent.arrived > 40 and losses.excess() < 1:
            self._goodput_before_cuts = 0.0
        if losses.recent.arrived > 6 and losses.excess() > _OVERFLOW_DEVIATIONS:
            self._meet_excess_loss(seen, now)
        elif delays.lasting > delays.high:
            self._drain = Drain(self._rates, delays, losses, now)
        elif seen.queue < delays.low and seen.sent_at > self._probe_since:
            self._probe, self._probe_since = min(2 * self._probe, 10), now

    def _meet_excess_loss(self, seen: Sighting, now: float) -> None:
        """Jitter may hide a full queue, but not on a link that has just delivered far more."""
        losses, delays = self.losses, self.delays
        goodput = self.rate * (1 - losses.recent.loss)
        if delays.jitter and seen.queue < delays.low and goodput < self._goodput_before_cuts / 2:
            losses.adopt_recent()
            delays.never_overflowed()
            self._goodput_before_cuts = 0.0
            self._start_probing(self.answer_time, now)
        else:
            self._goodput_before_cuts = max(self._goodput_before_cuts, goodput)
            self._rates.set(self.rate * 0.9 * (1 - losses.recent.loss) / (1 - losses.usual.loss))
            delays.overflowed()
            self._drain = Drain(self._rates, delays, losses, now)
