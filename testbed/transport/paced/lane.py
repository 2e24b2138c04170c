"""All that goes to one destination: one run of sequence numbers, at one pace."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from testbed.core.nodes import EVERYONE, IP_UDP_BYTES
from testbed.transport.base import NEVER
from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.estimators import repeats_for
from testbed.transport.paced.flows import Sender
from testbed.transport.paced.samples import SendLog

OPEN_FLOWS = 32  # Further flows wait for their turn, which bounds what a receiver must keep.
_CATCH_UP = 0.004  # Seconds of sending that a late wake-up may make good.
_MAX_BATCH = 128  # Packets in one turn, after which the driver reads again.


@dataclass
class _Flow:
    sender: Sender
    sent_at: float  # When it last sent something that was owed.
    probed_at: float = -math.inf
    probes: int = 0  # Since then.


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
        counts: Counter[str],
    ) -> None:
        self.destination = destination
        self._flags = wire.TO_EVERYONE if destination == EVERYONE else 0
        self._mtu, self._new_controller = mtu, new_controller
        self._finished, self._counts = finished, counts
        self._log = SendLog()
        self.controllers: dict[int, CongestionController] = {}
        self.flows: dict[tuple[int, int], _Flow] = {}
        self._leader = destination
        self._elect_at = self._free_at = self._last_slots = 0.0
        self._is_idle = True
        self.delay_probes = 0  # To go ahead of the next train.
        self._delay_probed_at = -math.inf
        self._is_asking = self._must_wait = self._announces = False
        self._asked_from = 0
        self.wake_at = NEVER
        self.turn = 0  # Its place among the lanes that are due.

    def add(self, sender: Sender, now: float) -> None:
        served = set().union(*(flow.sender.waiting for flow in self.flows.values()))
        for peer in sender.waiting - served:
            if peer not in self.controllers:
                self.controllers[peer] = self._new_controller(self._log, peer)
            self.controllers[peer].resume(now)
            self._free_at = min(self._free_at, now)
            self._announces = self.controllers[peer].is_crowded
        self.flows[sender.message, sender.part] = _Flow(sender, now)
        self.wake_at = now

    def ask(self) -> None:
        """Sends only probes, until the server's report admits it."""
        self._is_asking, self._must_wait, self._asked_from = True, False, self._log.next

    def admit(self, now: float, share: float | None) -> None:
        """In a crowd it has a `share`, and a probe goes first, which waits only for others."""
        cc = self.controllers[self.destination]
        cc.resume(now, share)
        self._is_asking, self._announces = False, cc.is_crowded
        self._free_at = self.wake_at = now

    def cancel(self, message: int) -> None:
        self.flows = {key: flow for key, flow in self.flows.items() if key[0] != message}
        if not self.flows:
            self.wake_at, self._is_asking = NEVER, False

    def hear(self, peer: int, report: wire.Report, status: bytes, share: float, now: float) -> bool:
        """Returns False for a report that is about nothing which was sent."""
        cc = self.controllers.get(peer)
        if cc and self._is_asking and wire.ahead(report.newest, self._asked_from) >= 0:
            self._must_wait = share == wire.WAIT
            if not self._must_wait:
                self.admit(now, max(share, 0))
        elif cc and cc.share:
            cc.share = max(share, 0)
        settled = cc.hear(report, now) if cc else None
        if cc is None or settled is None:
            return False
        if peer != self._leader:
            cc.follow()
        key = (report.message, report.kind & wire.PART_BITS)
        flow = self.flows.get(key)
        if flow and peer in flow.sender.waiting:
            flow.probes = 0
            if flow.sender.hear(peer, report.done, status, settled):
                flow.sender.waiting.remove(peer)
                if not flow.sender.waiting:
                    del self.flows[key]
                self._finished(flow.sender, peer)
        if not report.has_base_delay and now > self._delay_probed_at + cc.answer_time:
            self.delay_probes = min(round(p.DELAY_PROBES / cc.losses.share), p.MAX_DELAY_PROBES)
        if peer == self._leader:
            self._free_at = min(self._free_at, self._log.last_at + self._last_slots / cc.pace)
        self.wake_at = max(now, self._free_at) if self.flows else NEVER
        return True

    def transmit(self, now: float, lateness: float, head_flags: int) -> list[bytes]:
        """A driver that may be `lateness` late with each turn lets the lane make that good."""
        datagrams: list[bytes] = []
        while len(datagrams) < _MAX_BATCH:
            flow = self._next_flow(now)
            if flow is None:
                self._is_idle = True
                return datagrams + self._probe_tails(now, head_flags)
            cc = self.controllers[self._leader]
            room = 0 if self._is_asking else cc.room(now)
            if room <= p.FULL_SLOT:
                self._is_idle, self.wake_at = True, NEVER
                return datagrams + self._probe(flow, self._leader, now, head_flags, is_tail=False)
            due = max(self._free_at, cc.pause_until())
            if due > now:
                self.wake_at = due
                return datagrams
            due = now if self._is_idle else max(due, now - _CATCH_UP - lateness)
            if self._is_idle:
                cc.restart(now)
            most = min(cc.train + int((now - due) * cc.pace), round(room), _MAX_BATCH)
            datagrams += self._send_train(flow, cc, max(most, 1), now, head_flags)
            self._free_at, self._is_idle = due + self._last_slots / cc.pace_at(now), False
        self.wake_at = now
        return datagrams

    def _send_train(
        self, flow: _Flow, cc: CongestionController, most: int, now: float, head_flags: int
    ) -> list[bytes]:
        sender, datagrams = flow.sender, []
        if self._announces:
            datagrams = self._wrap(sender, [b""], head_flags, 0, now)
            self._announces = False
        if self.delay_probes:
            datagrams += [wire.delay_probe(now)] * self.delay_probes
            self.delay_probes, self._delay_probed_at = 0, now
        self._counts["greetings"] += len(datagrams)
        slots_before = self._log.slots
        payloads = sender.take(most, self._log.next, now)
        self._counts["data_packets"] += len(payloads)
        flow.sent_at, flow.probes = now, 0
        interval, repeats = wire.interval_code(cc.interval), sender.repeats(cc, now)
        # The sender now waits for a report, so the last packet asks for one at once.
        has_more = sender.has_more()
        last = [] if has_more or not interval else [payloads.pop()]
        if repeats and interval:  # Only at the end must reports tell of what has not come.
            repeats = max(repeats - 1, 1) if has_more else repeats + 1
        if payloads:
            datagrams += self._wrap(sender, payloads, head_flags | interval, repeats, now)
        if last:
            datagrams += self._wrap(sender, last, head_flags | wire.AT_ONCE, repeats - 1, now)
        self._last_slots = self._log.slots - slots_before
        return datagrams

    def _next_flow(self, now: float) -> _Flow | None:
        """The first that owes something. One that only a silent recipient lacks lets others by."""
        stalled = None
        for flow in islice(self.flows.values(), OPEN_FLOWS):
            if self._elect(flow, now):
                if not self._flags or self.controllers[self._leader].room(now) > p.FULL_SLOT:
                    return flow
                stalled = stalled or flow
        return stalled if stalled and self._elect(stalled, now) else None

    def _elect(self, flow: _Flow, now: float) -> bool:
        """Finds a recipient that the flow owes something, and makes it the leader."""
        sender, leader = flow.sender, self._leader
        if not self._flags:
            return sender.owes(leader, self.controllers[leader], now)
        stays = leader in sender.waiting and now < self._elect_at
        stays = stays and self.controllers[leader].room(now) > p.FULL_SLOT
        if stays and sender.owes(leader, self.controllers[leader], now):
            return True
        self._elect_at = now + p.ELECTION_INTERVAL
        others = sender.waiting - {leader} if stays else sender.waiting
        for peer in sorted(others, key=lambda peer: self._merit(peer, now), reverse=True):
            if sender.owes(peer, self.controllers[peer], now):
                self._leader = peer
                return True
        return False

    def _merit(self, peer: int, now: float) -> tuple[bool, float]:
        cc = self.controllers[peer]
        bonus = p.LEADER_BONUS if peer == self._leader else 1
        goodput = cc.rate * cc.losses.proven_share * bonus if cc.feedback.latest else 0
        return cc.room(now) > p.FULL_SLOT, goodput

    def _probe_tails(self, now: float, head_flags: int) -> list[bytes]:
        """Nothing is owed, but the last packets or all reports about them may have been lost."""
        self.wake_at, datagrams = NEVER, []
        for flow in islice(self.flows.values(), OPEN_FLOWS):
            sender = flow.sender
            self.wake_at = min(self.wake_at, sender.wake_at())
            if sender.probes:
                peer = min(sender.waiting, key=lambda peer: self.controllers[peer].answer_time)
                datagrams += self._probe(flow, peer, now, head_flags, is_tail=True)
        return datagrams

    def _probe(
        self, flow: _Flow, peer: int, now: float, head_flags: int, is_tail: bool
    ) -> list[bytes]:
        """Asks a silent peer for a report, if that is due, and sets the next time."""
        cc, datagrams = self.controllers[peer], []
        if self._probe_at(flow, cc, is_tail) <= now:
            self._leader, flow.probed_at, flow.probes = peer, now, flow.probes + 1
            sender = flow.sender
            tries = min(flow.probes - (0 if cc.knows_peer else p.FIRST_PROBES), p.PROBE_BUNCH)
            bunch = math.ceil(
                max(tries, min(flow.probes, p.FIRST_BUNCH)) * cc.losses.burstiness**0.5
            )
            bunch = min(max(bunch, round(1 / cc.losses.share)), p.MAX_PROBE_BUNCH)
            repeats = 1
            if flow.probes > 1 and cc.knows_peer and not self._is_asking:
                repeats = max(cc.feedback.repeats, round(cc.feedback.longest_gap / 2))
                if not cc.feedback.latest:
                    repeats = repeats_for(1 - cc.losses.share)
                repeats = min(repeats + p.EXTRA_REPEATS * (tries - 2), p.MAX_REPEATS)
            payload = sender.probe(peer, self._log.next) if is_tail else b""
            if not sender.is_urgent:  # Waiting by choice must not lengthen later gaps.
                flow.sent_at, bunch = now, 1
            elif payload and tries < (p.PROBE_BUNCH if cc.knows_peer else 2):
                bunch = min(bunch, int(1 / cc.losses.share))
            if bunch > 1:
                wait = wire.interval_code(min(p.BUNCH_WAIT, cc.interval or math.inf))
                copies = [payload] * (bunch - 1)
                datagrams = self._wrap(sender, copies, head_flags | wait, repeats, now)
            datagrams += self._wrap(sender, [payload], head_flags | wire.AT_ONCE, repeats, now)
            self._counts["greetings"] += len(datagrams)
        self.wake_at = min(self.wake_at, self._probe_at(flow, cc, is_tail))
        return datagrams

    def _probe_at(self, flow: _Flow, cc: CongestionController, is_tail: bool) -> float:
        if self._is_asking and flow.probed_at == -math.inf:
            return flow.sent_at
        if self._is_asking and self._must_wait:
            return flow.probed_at + p.ASK_AGAIN + flow.probed_at - flow.sent_at
        answer_time = cc.answer_time
        if cc.delays.slot_time == math.inf:  # The rate in it is a poor guess.
            answer_time = min(answer_time, cc.round_trip + p.MAX_PROBE_WAIT)
        wait = answer_time + cc.queue + cc.delays.allowance + p.PROBE_SLACK
        if not flow.sender.is_urgent:  # It may wait behind a stream.
            wait += p.QUEUE_TARGET
        if (self._is_asking or cc.is_crowded) and not cc.has_answered:
            wait += p.CROWDED_PATIENCE
        overdue_at = flow.sent_at + wait
        if not is_tail and cc.has_answered:
            overdue_at = min(overdue_at, cc.heard_at + cc.interval + p.PROBE_SLACK)
        if flow.probed_at <= flow.sent_at:
            return max(overdue_at, flow.sent_at + p.PROBE_SLACK)
        if not flow.sender.is_urgent or not flow.probes:
            return flow.probed_at + wait
        silence = flow.probed_at - max(flow.sent_at, cc.heard_at)
        longest = p.MAX_PROBE_GAP if cc.knows_peer else p.MAX_FIRST_PROBE_GAP
        gap = p.PROBE_BACKOFF * silence * (cc.losses.share if cc.knows_peer else 1)
        gap = max(min(gap + p.PROBE_SLACK, longest), answer_time / p.PROBES_AN_ANSWER)
        return flow.probed_at + gap

    def _wrap(
        self, sender: Sender, payloads: list[bytes], interval: int, repeats: int, now: float
    ) -> list[bytes]:
        behind = min(sender.message - min(self.flows)[0], wire.FAR_BEHIND)
        head = (sender.part | self._flags, behind, interval, max(repeats, 0), self._leader)
        packed = wire.HEAD.pack(*head, sender.message, sender.size)
        datagrams = wire.wrap(packed, self._log.next, wire.stamp_of(now), payloads)
        size = sum(map(len, datagrams)) / len(datagrams) + IP_UDP_BYTES
        self._log.record(len(datagrams), size / self._mtu, now)
        return datagrams
