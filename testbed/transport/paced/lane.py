"""All that goes to one destination: one run of sequence numbers, at one pace."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from testbed.core.nodes import IP_UDP_BYTES
from testbed.transport.base import EVERYONE, NEVER
from testbed.transport.paced.flows import Sender
from testbed.transport.paced.log import SendLog
from testbed.transport.paced.pacer import Pacer
from testbed.transport.paced.wire import (
    FAR_BEHIND,
    HEAD,
    INTERVALS,
    PART_BITS,
    TO_EVERYONE,
    Report,
    greeting,
    stamp_of,
    wrap,
)
from testbed.transport.station import Station

OPEN_FLOWS = 32
"""Further flows wait for their turn, which bounds what a receiver must keep."""
GREETINGS = 8
_CATCH_UP = 0.004  # Seconds of sending that a late wake-up may make good.
_CATCH_UP_A_LANE = 0.00025  # More for each lane that it takes turns with.
# A turn costs as much as 30 packets, so a lane rests until several are due. The more modems share
# the machine, the longer it may wait for that.
_SHORTEST_REST, _REST_A_CLIENT, _WORTH_A_TURN = 0.0005, 0.0002, 12
_MOST_AT_ONCE = 128
_TRUST = 1.2
_STREAM_TRUST = 2.0  # No other sender shares the cell with a stream to everyone.
_ELECT_EVERY = 0.025
_LONGEST_PROBE_GAP = 0.25


@dataclass
class _Flow:
    sender: Sender
    sent_at: float
    """When it last sent something that was owed."""
    probed_at: float = -math.inf


class Lane:
    """Serves flows in order. On the lane to everyone, one recipient leads and the rest overhear.

    The leader is the fastest that still lacks something, so a slow one holds up nobody.
    """

    def __init__(
        self,
        destination: int,
        station: Station,
        new_pacer: Callable[[SendLog, int], Pacer],
        finished: Callable[[Sender, int], None],
    ) -> None:
        self._flags = TO_EVERYONE if destination == EVERYONE else 0
        self._mtu, self._new_pacer = station.max_datagram + IP_UDP_BYTES, new_pacer
        self._longest_rest = _REST_A_CLIENT * station.clients
        self._rest = 0.0
        self._finished = finished
        self._log = SendLog()
        self.pacers: dict[int, Pacer] = {}
        self._flows: dict[tuple[int, int], _Flow] = {}
        self._leader = destination
        self._elect_at = 0.0
        self._free_at = self._last_at = self._last_slots = 0.0
        self._resting = True
        self._greet_at, self._greeted_at = NEVER, -math.inf
        self.wake_at = NEVER

    def add(self, sender: Sender, now: float) -> None:
        served = set().union(*(flow.sender.waiting for flow in self._flows.values()))
        for peer in sender.waiting - served:
            if peer not in self.pacers:
                self.pacers[peer] = self._new_pacer(self._log, peer)
            self.pacers[peer].resume(now, _STREAM_TRUST if self._flags else _TRUST)
        if sender.waiting - served:
            self._free_at = min(self._free_at, now)
        self._flows[sender.message, sender.part] = _Flow(sender, now)
        self.wake_at = now

    def cancel(self, message: int) -> None:
        self._flows = {key: flow for key, flow in self._flows.items() if key[0] != message}
        if not self._flows:
            self.wake_at = NEVER

    def hear(self, peer: int, report: Report, status: bytes, now: float) -> bool:
        """Returns False for a report that is about nothing which was sent."""
        pacer = self.pacers.get(peer)
        settled = pacer.hear(report, now) if pacer else None
        if pacer is None or settled is None:
            return False
        if peer != self._leader:
            pacer.follow(now)
        key = (report.message, report.kind & PART_BITS)
        sender = self._flows[key].sender if key in self._flows else None
        if sender and peer in sender.waiting and sender.hear(peer, report.done, status, settled):
            sender.waiting.remove(peer)
            if not sender.waiting:
                del self._flows[key]
            self._finished(sender, peer)
        if report.greeted or not self._flows:
            self._greet_at = NEVER
        elif now > self._greeted_at + 1.5 * pacer.round_trip:
            # The round trip includes any hidden queue, so a pause that long empties it.
            self._greet_at = min(self._greet_at, now + pacer.round_trip)
        if self._free_at > now + _CATCH_UP:  # The news may end a wait that silence began.
            self._free_at = min(self._free_at, self._last_at + self._last_slots / pacer.pace(now))
        self.wake_at = max(now, self._free_at) if self._flows else NEVER
        return True

    def transmit(self, now: float, busy_lanes: int) -> list[bytes]:
        if self._greet_at != NEVER:
            return self._greet_again(now)
        datagrams: list[bytes] = []
        catch_up = self._rest + _CATCH_UP + _CATCH_UP_A_LANE * (busy_lanes - 1)
        self._free_at = max(self._free_at, now - (0 if self._resting else catch_up))
        while self._free_at <= now and len(datagrams) < _MOST_AT_ONCE:
            flow = self._next_flow(now)
            self._resting = flow is None
            if flow is None:
                return datagrams + self._probe(now)
            pacer = self.pacers[self._leader]
            self._free_at = max(self._free_at, pacer.pause_until())
            if self._free_at > now:
                break
            pacer.note_turn(now)
            pace = pacer.pace(now)
            most = min(1 + int((now - self._free_at) * pace), _MOST_AT_ONCE)
            datagrams += self._wrap(flow.sender, flow.sender.take(most, self._log.next, now), now)
            self._free_at += self._last_slots / pace
            flow.sent_at = now
            self._rest = max(min(_WORTH_A_TURN / pace, self._longest_rest), _SHORTEST_REST)
        is_behind = self._free_at <= now
        self.wake_at = self._free_at if is_behind else max(self._free_at, now + self._rest)
        return datagrams

    def _greet_again(self, now: float) -> list[bytes]:
        self.wake_at = max(self._greet_at, now)
        if now < self._greet_at:
            return []
        self._greet_at, self._greeted_at, self._free_at = NEVER, now, now
        self.pacers[self._leader].resume(now, _TRUST)
        return [greeting(now)] * GREETINGS

    def _open_flows(self) -> list[_Flow]:
        return list(islice(self._flows.values(), OPEN_FLOWS))

    def _next_flow(self, now: float) -> _Flow | None:
        """The first that owes something. One that only a silent recipient lacks lets others by."""
        stalled = None
        for flow in self._open_flows():
            if self._elect(flow, now):
                if not self._flags or not self.pacers[self._leader].is_unanswered(now):
                    return flow
                stalled = stalled or flow
        return stalled if stalled and self._elect(stalled, now) else None

    def _elect(self, flow: _Flow, now: float) -> bool:
        """Finds a recipient that the flow owes something, and makes it the leader."""
        sender = flow.sender
        is_settled = len(sender.waiting) == 1 or now < self._elect_at
        stays = is_settled and self._leader in sender.waiting
        if stays and sender.owes(self._leader, self.pacers[self._leader], now):
            return True
        self._elect_at = now + _ELECT_EVERY
        others = sender.waiting - {self._leader} if stays else sender.waiting
        for peer in sorted(others, key=lambda peer: -self._goodput(peer, now)):
            if sender.owes(peer, self.pacers[peer], now):
                self._leader = peer
                return True
        return False

    def _goodput(self, peer: int, now: float) -> float:
        pacer = self.pacers[peer]
        bonus = 1.5 if peer == self._leader else 1
        return min(pacer.pace(now), pacer.rate) * pacer.losses.proven_share * bonus

    def _probe(self, now: float) -> list[bytes]:
        """Nothing is owed, but the last packets or all reports about them may have been lost."""
        self.wake_at = NEVER
        for flow in self._open_flows():
            sender = flow.sender
            self.wake_at = min(self.wake_at, sender.wake_at())
            if sender.probes:
                at, peer = min((self._probe_at(flow, peer), peer) for peer in sender.waiting)
                if at <= now:
                    self._leader, flow.probed_at = peer, now
                    if not sender.is_urgent:  # Start afresh, so that no sample spans the wait.
                        flow.sent_at = now
                        self.pacers[peer].resume(now, _TRUST)
                    datagrams = self._wrap(sender, [sender.probe(peer, self._log.next)], now)
                    self._free_at = now + self._last_slots / self.pacers[peer].pace(now)
                    self.wake_at = self._free_at
                    return datagrams
                self.wake_at = min(self.wake_at, at)
        return []

    def _probe_at(self, flow: _Flow, peer: int) -> float:
        pacer = self.pacers[peer]
        overdue_at = flow.sent_at + pacer.answer_time + pacer.delays.queue + 0.005
        overdue = max(flow.probed_at - overdue_at, 0)
        # The gaps widen slowly where loss is high, or not known yet.
        growth = max(pacer.losses.proven_share**2, 0.1) / 3
        growth /= math.sqrt(pacer.losses.usual.burstiness)
        gap = growth * (overdue + pacer.round_trip / 2 + 0.005)
        return max(overdue_at, flow.probed_at + min(gap, _LONGEST_PROBE_GAP))

    def _wrap(self, sender: Sender, payloads: list[bytes], now: float) -> list[bytes]:
        pacer = self.pacers[self._leader]
        interval = max(round(4 * math.log2(pacer.interval / INTERVALS[0])), 0)
        behind = min(sender.message - min(self._flows)[0], FAR_BEHIND)
        repeats = sender.repeats(pacer, now)
        head = (sender.part | self._flags, behind, interval, repeats, self._leader)
        packed = HEAD.pack(*head, sender.message, sender.size)
        datagrams = wrap(packed, self._log.next, stamp_of(now), payloads)
        slots_each = (sum(map(len, datagrams)) / len(datagrams) + IP_UDP_BYTES) / self._mtu
        self._log.record(len(datagrams), slots_each, now)
        self._last_at, self._last_slots = now, slots_each * len(datagrams)
        return datagrams
