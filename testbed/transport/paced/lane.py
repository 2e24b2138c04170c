"""All that goes to one destination: one run of sequence numbers, at one pace."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from testbed.core.nodes import EVERYONE, IP_UDP_BYTES
from testbed.transport.base import NEVER
from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Sender
from testbed.transport.paced.samples import SendLog

OPEN_FLOWS = 32  # Further flows wait for their turn, which bounds what a receiver must keep.
_CATCH_UP = 0.004  # Seconds of sending that a late wake-up may make good.
_CATCH_UP_A_LANE = 0.00025  # More for each lane that it takes turns with.
# A turn costs as much as 30 packets, so a lane waits until several are due, if its driver allows.
_MIN_BATCH_WAIT, _BATCH, _MAX_BATCH = 0.0005, 12, 128


@dataclass
class _Flow:
    sender: Sender
    sent_at: float  # When it last sent something that was owed.
    probed_at: float = -math.inf


class Lane:
    """Serves flows in order. On the lane to everyone, one recipient leads and the rest overhear.

    The leader is the fastest that still lacks something, so a slow one holds up nobody.
    """

    def __init__(
        self,
        destination: int,
        mtu: int,
        new_controller: Callable[[SendLog, int], CongestionController],
        finished: Callable[[Sender, int], None],
    ) -> None:
        self.destination = destination
        self._flags = wire.TO_EVERYONE if destination == EVERYONE else 0
        self._mtu, self._new_controller = mtu, new_controller
        self._finished = finished
        self._log = SendLog()
        self.controllers: dict[int, CongestionController] = {}
        self._flows: dict[tuple[int, int], _Flow] = {}
        self._leader = destination
        self._elect_at = self._batch_wait = 0.0
        self._free_at = self._last_at = self._last_slots = 0.0
        self._is_idle = True
        self._delay_probe_at, self._delay_probed_at = NEVER, -math.inf
        self.wake_at = NEVER
        self.turn = 0  # Its place among the lanes that are due.

    def add(self, sender: Sender, now: float) -> None:
        served = set().union(*(flow.sender.waiting for flow in self._flows.values()))
        for peer in sender.waiting - served:
            if peer not in self.controllers:
                self.controllers[peer] = self._new_controller(self._log, peer)
            self.controllers[peer].resume(now, p.MULTICAST_TRUST if self._flags else p.TRUST)
        if sender.waiting - served:
            self._free_at = min(self._free_at, now)
        self._flows[sender.message, sender.part] = _Flow(sender, now)
        self.wake_at = now

    def cancel(self, message: int) -> None:
        self._flows = {key: flow for key, flow in self._flows.items() if key[0] != message}
        if not self._flows:
            self.wake_at = NEVER

    def hear(self, peer: int, report: wire.Report, status: bytes, now: float) -> bool:
        """Returns False for a report that is about nothing which was sent."""
        cc = self.controllers.get(peer)
        settled = cc.hear(report, now) if cc else None
        if cc is None or settled is None:
            return False
        if peer != self._leader:
            cc.follow(now)
        key = (report.message, report.kind & wire.PART_BITS)
        sender = self._flows[key].sender if key in self._flows else None
        if sender and peer in sender.waiting and sender.hear(peer, report.done, status, settled):
            sender.waiting.remove(peer)
            if not sender.waiting:
                del self._flows[key]
            self._finished(sender, peer)
        if report.has_base_delay or not self._flows:
            self._delay_probe_at = NEVER
        elif now > self._delay_probed_at + p.DELAY_PROBE_RETRY * cc.round_trip:
            # The round trip includes any hidden queue, so a pause that long empties it.
            self._delay_probe_at = min(self._delay_probe_at, now + cc.round_trip)
        if self._free_at > now + _CATCH_UP:  # The news may end a wait that silence began.
            self._free_at = min(self._free_at, self._last_at + self._last_slots / cc.pace(now))
        self.wake_at = max(now, self._free_at) if self._flows else NEVER
        return True

    def transmit(self, now: float, busy_lanes: int, max_batch_wait: float) -> list[bytes]:
        if self._delay_probe_at != NEVER:
            return self._probe_delay_again(now)
        datagrams: list[bytes] = []
        catch_up = self._batch_wait + _CATCH_UP + _CATCH_UP_A_LANE * (busy_lanes - 1)
        self._free_at = max(self._free_at, now - (0 if self._is_idle else catch_up))
        while self._free_at <= now and len(datagrams) < _MAX_BATCH:
            flow = self._next_flow(now)
            self._is_idle = flow is None
            if flow is None:
                return datagrams + self._probe_tail(now)
            cc = self.controllers[self._leader]
            self._free_at = max(self._free_at, cc.pause_until())
            if self._free_at > now:
                break
            cc.note_turn(now)
            pace = cc.pace(now)
            most = min(1 + int((now - self._free_at) * pace), _MAX_BATCH)
            datagrams += self._wrap(flow.sender, flow.sender.take(most, self._log.next, now), now)
            self._free_at += self._last_slots / pace
            flow.sent_at = now
            self._batch_wait = max(min(_BATCH / pace, max_batch_wait), _MIN_BATCH_WAIT)
        is_behind = self._free_at <= now
        self.wake_at = self._free_at if is_behind else max(self._free_at, now + self._batch_wait)
        return datagrams

    def _probe_delay_again(self, now: float) -> list[bytes]:
        self.wake_at = max(self._delay_probe_at, now)
        if now < self._delay_probe_at:
            return []
        self._delay_probe_at, self._delay_probed_at, self._free_at = NEVER, now, now
        self.controllers[self._leader].resume(now, p.TRUST)
        return [wire.delay_probe(now)] * p.DELAY_PROBES

    def _next_flow(self, now: float) -> _Flow | None:
        """The first that owes something. One that only a silent recipient lacks lets others by."""
        stalled = None
        for flow in islice(self._flows.values(), OPEN_FLOWS):
            if self._elect(flow, now):
                if not self._flags or not self.controllers[self._leader].is_unanswered(now):
                    return flow
                stalled = stalled or flow
        return stalled if stalled and self._elect(stalled, now) else None

    def _elect(self, flow: _Flow, now: float) -> bool:
        """Finds a recipient that the flow owes something, and makes it the leader."""
        sender = flow.sender
        is_settled = len(sender.waiting) == 1 or now < self._elect_at
        stays = is_settled and self._leader in sender.waiting
        if stays and sender.owes(self._leader, self.controllers[self._leader], now):
            return True
        self._elect_at = now + p.ELECTION_INTERVAL
        others = sender.waiting - {self._leader} if stays else sender.waiting
        for peer in sorted(others, key=lambda peer: -self._goodput(peer, now)):
            if sender.owes(peer, self.controllers[peer], now):
                self._leader = peer
                return True
        return False

    def _goodput(self, peer: int, now: float) -> float:
        cc = self.controllers[peer]
        bonus = p.LEADER_BONUS if peer == self._leader else 1
        return min(cc.pace(now), cc.rate) * cc.losses.proven_share * bonus

    def _probe_tail(self, now: float) -> list[bytes]:
        """Nothing is owed, but the last packets or all reports about them may have been lost."""
        self.wake_at = NEVER
        for flow in islice(self._flows.values(), OPEN_FLOWS):
            sender = flow.sender
            self.wake_at = min(self.wake_at, sender.wake_at())
            if sender.probes:
                at, peer = min((self._probe_at(flow, peer), peer) for peer in sender.waiting)
                if at <= now:
                    self._leader, flow.probed_at = peer, now
                    if not sender.is_urgent:  # Start afresh, so that no sample spans the wait.
                        flow.sent_at = now
                        self.controllers[peer].resume(now, p.TRUST)
                    datagrams = self._wrap(sender, [sender.probe(peer, self._log.next)], now)
                    self._free_at = now + self._last_slots / self.controllers[peer].pace(now)
                    self.wake_at = self._free_at
                    return datagrams
                self.wake_at = min(self.wake_at, at)
        return []

    def _probe_at(self, flow: _Flow, peer: int) -> float:
        cc = self.controllers[peer]
        overdue_at = flow.sent_at + cc.answer_time + cc.delays.queue + p.TAIL_PROBE_SLACK
        overdue = max(flow.probed_at - overdue_at, 0)
        growth = max(cc.losses.proven_share**2, p.MIN_TAIL_PROBE_SHARE) / p.TAIL_PROBE_BACKOFF
        growth /= math.sqrt(cc.losses.usual.burstiness)
        gap = growth * (overdue + cc.round_trip / 2 + p.TAIL_PROBE_SLACK)
        return max(overdue_at, flow.probed_at + min(gap, p.MAX_TAIL_PROBE_GAP))

    def _wrap(self, sender: Sender, payloads: list[bytes], now: float) -> list[bytes]:
        cc = self.controllers[self._leader]
        interval = max(round(4 * math.log2(cc.interval / wire.INTERVALS[0])), 0)
        behind = min(sender.message - min(self._flows)[0], wire.FAR_BEHIND)
        repeats = sender.repeats(cc, now)
        head = (sender.part | self._flags, behind, interval, repeats, self._leader)
        packed = wire.HEAD.pack(*head, sender.message, sender.size)
        datagrams = wire.wrap(packed, self._log.next, wire.stamp_of(now), payloads)
        slots_each = (sum(map(len, datagrams)) / len(datagrams) + IP_UDP_BYTES) / self._mtu
        self._log.record(len(datagrams), slots_each, now)
        self._last_at, self._last_slots = now, slots_each * len(datagrams)
        return datagrams
