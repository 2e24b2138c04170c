"""The base of a paced protocol: it sorts datagrams into flows, and reports on them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from testbed.core.delivery import Estimate
from testbed.core.nodes import IP_UDP_BYTES
from testbed.transport.base import EVERYONE, NEVER, Datagrams, DatagramTransport
from testbed.transport.body import MAX_BODY_BYTES, MIN_BODY_BYTES
from testbed.transport.paced import wire
from testbed.transport.paced.flows import Malformed, Receiver, Sender
from testbed.transport.paced.lane import GREETINGS, OPEN_FLOWS, Lane
from testbed.transport.paced.log import SendLog
from testbed.transport.paced.loss import LossGauge
from testbed.transport.paced.meter import Baseline, Meter
from testbed.transport.paced.pacer import Pacer
from testbed.transport.paced.wire import (
    DATA,
    INTERVALS,
    IS_REPORT,
    TO_EVERYONE,
    Part,
    Report,
    is_sealed,
)
from testbed.transport.spool import Spool
from testbed.transport.station import Station

_FOLLOWERS_REPORT_RARER = 6
_READ_PAUSE = 0.001
_FOLLOWERS_READ_PAUSE = 0.008
_DATAGRAMS_A_TURN = 256  # After these, the driver reads again and the clock is fresh.
_LANE_COST = 16  # Serving a lane at all takes as long as this many datagrams.


@dataclass(eq=False)
class _Inflow:
    peer: int
    kind: int
    message: int
    size: int
    meter: Meter
    receiver: Receiver
    done: bool = False
    interval: float = 0.0
    repeats: int = 0
    report_at: float = 0.0


class _Finished(Receiver):
    def take(self, payload: bytes) -> None:
        pass


class PacedTransport(DatagramTransport):
    """A subclass calls `start` with a Sender for each flow, and makes a Receiver for each."""

    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        self.max_payload = station.max_datagram - wire.DATA_OVERHEAD
        self.max_status = station.max_datagram - wire.REPORT_OVERHEAD
        self._lanes: dict[int, Lane] = {}
        self._losses = {peer: LossGauge() for peer in station.peers}
        self._busy_lanes: dict[int, Lane] = {}
        self._flows_left: dict[int, Counter[int]] = {}
        self._baselines = {peer: Baseline() for peer in station.peers}
        self._meters: dict[tuple[int, int], Meter] = {}
        self._inflows: dict[int, dict[tuple[int, int], _Inflow]] = {p: {} for p in station.peers}
        self._completed: set[tuple[int, int, int]] = set()
        self._reporting: dict[_Inflow, None] = {}
        self._strangers: list[int] = []
        self._replies: list[Datagrams] = []
        self._read_at = 0.0
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def new_receiver(self, part: Part, size: int) -> Receiver:
        """For a flow's first datagram. It must not allocate `size` bytes on that word alone."""

    def new_pacer(self, log: SendLog, peer: int) -> Pacer:
        return Pacer(log, self._losses[peer], self._baselines[peer].jitter, self.station.clients)

    def late_receiver(self) -> Receiver:
        """Answers for a flow that is complete. By default, reports just say so."""
        return _Finished()

    def completed(self, peer: int, message: int, part: Part, body: Spool) -> None:
        """A flow has arrived. Protocols that send a message in parts put them together here."""
        self.station.deliver(peer, message, body)

    def rest(self) -> None:
        """Nothing is left to send, so caches can go."""

    def start(self, destination: int, sender: Sender, now: float) -> None:
        """A recipient is confirmed once it has all the flows that were started for a message."""
        if destination not in self._lanes:
            if destination != EVERYONE and not self._inflows[destination]:  # Reports greet too.
                self._strangers.append(destination)
            lane = Lane(destination, self.station, self.new_pacer, self._flow_finished)
            self._lanes[destination] = lane
        self._flows_left.setdefault(sender.message, Counter()).update(sender.waiting)
        self._busy_lanes[destination] = self._lanes[destination]
        self._lanes[destination].add(sender, now)

    def cancel(self, message: int, now: float) -> None:
        self._flows_left.pop(message, None)
        for lane in self._busy_lanes.values():
            lane.cancel(message)

    def wake_at(self) -> float:
        lanes = min([lane.wake_at for lane in self._busy_lanes.values()], default=NEVER)
        return min([lanes, *[inflow.report_at for inflow in self._reporting]])

    def estimate(self, peer: int) -> Estimate:
        lanes = [self._lanes[key] for key in (EVERYONE, peer) if key in self._lanes]
        for pacer in (lane.pacers.get(peer) for lane in lanes):
            if pacer and pacer.feedback.latest:
                slot_bits = 8 * (self.station.max_datagram + IP_UDP_BYTES)
                return Estimate(pacer.rate * slot_bits, pacer.losses.usual.loss)
        return Estimate()

    def details(self) -> dict[str, int | float | str]:
        return dict(self._counts)

    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        if not is_sealed(datagram):
            self.station.drop("corrupt")
            return
        try:
            if datagram[0] & IS_REPORT:
                self._take_report(datagram, peer, now)
            elif datagram[0] == wire.GREETING_KIND:
                self._take_greeting(datagram, peer, now)
            else:
                self._take_data(datagram, peer, now)
        except Malformed:
            self.station.drop("malformed")

    def receive_all(self, datagrams: list[bytes], peer: int, now: float, came: float) -> None:
        self._read_at = now
        for _, (first, *alike) in groupby(datagrams, wire.head_of):
            self.receive(first, peer, came)
            if alike and not self._take_more_data(alike, peer, came):
                super().receive_all(alike, peer, came, came)

    def transmit(self, now: float) -> Iterator[Datagrams]:
        for inflow in [inflow for inflow in self._reporting if inflow.report_at <= now]:
            self._reply(inflow, inflow.receiver.status(), now)
            inflow.repeats -= 1
            inflow.report_at = now + inflow.interval
            if inflow.repeats <= 0:
                del self._reporting[inflow]
        replies, self._replies = self._replies, []
        yield from replies
        if self._strangers:
            yield from self._greet(now)
        room = _DATAGRAMS_A_TURN
        for destination, lane in list(self._busy_lanes.items()):
            if lane.wake_at == NEVER:
                del self._busy_lanes[destination]
                if not self._flows_left:
                    self.rest()
            elif lane.wake_at <= now and room > 0:
                self._busy_lanes[destination] = self._busy_lanes.pop(destination)  # To the back.
                datagrams = lane.transmit(now, len(self._busy_lanes))
                room -= _LANE_COST + len(datagrams)
                if datagrams:
                    greets = datagrams[0][0] == wire.GREETING_KIND
                    self._counts["greetings" if greets else "data_packets"] += len(datagrams)
                    yield destination, datagrams

    def _flow_finished(self, sender: Sender, peer: int) -> None:
        left = self._flows_left[sender.message]
        left[peer] -= 1
        if not left[peer]:
            self.station.confirm(peer, sender.message)
            del left[peer]
            if not left:
                del self._flows_left[sender.message]

    def _greet(self, now: float) -> Iterator[Datagrams]:
        """A first packet that has met a queue would pass that queue off as distance."""
        peers, self._strangers = self._strangers, []
        self._counts["greetings"] += GREETINGS * len(peers)
        for count in (2, GREETINGS - 2):  # So that few wait behind those for other peers.
            yield from ((peer, [wire.greeting(now)] * count) for peer in peers)

    def _take_greeting(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) != wire.GREETING.size + wire.CRC_BYTES:
            raise Malformed
        self._baselines[peer].greet(wire.GREETING.unpack_from(datagram)[1], now)

    def _take_report(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.REPORT_OVERHEAD:
            raise Malformed
        report, status = Report.unpack(datagram)
        baseline = self._baselines[peer]
        baseline.jitter.read(report.stamp, baseline.greet(report.stamp, now))
        destination = EVERYONE if report.kind & TO_EVERYONE else peer
        lane = self._lanes.get(destination)
        if lane and lane.hear(peer, report, status, now):
            self._busy_lanes[destination] = lane
            self.read_pause = _READ_PAUSE if self._flows_left else 0.0
        else:
            self.station.drop("stale")

    def _take_data(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.DATA_OVERHEAD:
            raise Malformed
        kind, behind, interval, repeats, leader, message, size, sequence, stamp = DATA.unpack_from(
            datagram
        )
        inflow = self._inflows[peer].get((message, kind))
        if inflow is None:
            inflow = self._open_inflow(peer, kind, message, size, behind)
        receiver = inflow.receiver
        if size != inflow.size:
            raise Malformed
        status = receiver.take(wire.payload_of(datagram))
        inflow.meter.record(sequence, stamp, now)
        if inflow.done:
            self.station.drop("stale")
        if repeats and receiver.reports_by_clock:
            inflow.interval, inflow.repeats = INTERVALS[interval], repeats
            self.read_pause = _READ_PAUSE
            if leader != self.station.node and not inflow.done:
                inflow.interval *= _FOLLOWERS_REPORT_RARER
                self.read_pause = _FOLLOWERS_READ_PAUSE
            if inflow not in self._reporting:
                self._reporting[inflow] = None
                inflow.report_at = max(inflow.report_at, now)
        self._see_if_done(inflow, now)
        if status is not None:
            self._reply(inflow, status, max(now, self._read_at))

    def _take_more_data(self, datagrams: list[bytes], peer: int, now: float) -> bool:
        """They repeat the head of one that was just taken. False if each needs its own look."""
        if not wire.are_sealed_data(datagrams):
            return False
        kind, *_, message, size = wire.HEAD.unpack_from(datagrams[0])
        inflow = self._inflows[peer].get((message, kind))
        if inflow is None or size != inflow.size:
            return False
        try:
            if not inflow.receiver.take_all(list(map(wire.payload_of, datagrams))):
                return False
        except Malformed:
            return False
        for sequence, stamp in wire.numbering_of(datagrams):
            inflow.meter.record(sequence, stamp, now)
        self._see_if_done(inflow, now)
        return True

    def _open_inflow(self, peer: int, kind: int, message: int, size: int, behind: int) -> _Inflow:
        part = kind & ~TO_EVERYONE
        least = 1 if part == Part.SHARED else MIN_BODY_BYTES
        if part > max(Part) or not least <= size <= MAX_BODY_BYTES:
            raise Malformed
        lane = kind & TO_EVERYONE
        inflows = self._inflows[peer]
        if behind < wire.FAR_BEHIND:  # The sender has finished or given up all that is older.
            for old in list(inflows.values()):
                if old.message < message - behind and old.kind & TO_EVERYONE == lane:
                    del inflows[old.message, old.kind]
        if len(inflows) >= 4 * OPEN_FLOWS:
            del inflows[next((key for key in inflows if inflows[key].done), next(iter(inflows)))]
        meter = self._meters.setdefault((peer, lane), Meter(self._baselines[peer]))
        done = (peer, message, part) in self._completed
        if not done:
            self.station.begin(peer, message)
        receiver = self.late_receiver() if done else self.new_receiver(Part(part), size)
        inflows[message, kind] = _Inflow(peer, kind, message, size, meter, receiver, done)
        return inflows[message, kind]

    def _see_if_done(self, inflow: _Inflow, now: float) -> None:
        if (body := inflow.receiver.body) is not None:
            part = Part(inflow.kind & ~TO_EVERYONE)
            self._completed.add((inflow.peer, inflow.message, part))
            inflow.done, inflow.receiver, inflow.report_at = True, self.late_receiver(), now
            self.read_pause = 0.0
            self.completed(inflow.peer, inflow.message, part, body)
        if inflow.done:  # Losing this news delays no delivery, and a probe will ask again.
            inflow.repeats //= 3

    def _reply(self, inflow: _Inflow, status: bytes, now: float) -> None:
        report = inflow.meter.report(inflow.kind, inflow.message, inflow.done, now, self.read_until)
        datagram = report.pack(status)
        self._replies.append((inflow.peer, [datagram]))
        self._counts["feedback_packets"] += 1
        self._counts["feedback_bytes"] += len(datagram) + IP_UDP_BYTES
