"""The base of a paced protocol: it sorts datagrams into flows, and reports on them."""

from abc import abstractmethod
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, groupby
from operator import attrgetter
from typing import Any

from testbed.core.delivery import MAX_BODY_BYTES, MIN_BODY_BYTES, Estimate
from testbed.core.nodes import EVERYONE, IP_UDP_BYTES
from testbed.transport.base import Datagrams, DatagramTransport
from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.estimators import LossEstimator
from testbed.transport.paced.flows import Malformed, Receiver, Sender
from testbed.transport.paced.lane import OPEN_FLOWS, Lane
from testbed.transport.paced.reception import BaseDelay, ReceptionStats
from testbed.transport.paced.samples import SendLog
from testbed.transport.paced.timers import Timers
from testbed.transport.paced.wire import DATA, IS_REPORT, TO_EVERYONE, Part, Report, is_sealed
from testbed.transport.spool import Spool
from testbed.transport.station import Station

_READ_PAUSE, _FOLLOWERS_READ_PAUSE = 0.001, 0.008  # Well under the time between two reports.
_DATAGRAMS_A_TURN = 256  # After these, the driver reads again and the clock is fresh.
_LANE_COST = 16  # Serving a lane at all takes as long as this many datagrams.
_turn_of = attrgetter("turn")


@dataclass(eq=False)
class _Inflow:
    peer: int
    kind: int
    message: int
    size: int
    stats: ReceptionStats
    receiver: Receiver
    done: bool = False
    interval: float = 0.0
    repeats: int = 0
    report_at: float = 0.0
    turn: int = 0  # Its place among the reports that are due.


@dataclass
class _Path:
    """Made at the first contact, so that the path to a peer costs nothing until then."""

    losses: LossEstimator = field(default_factory=LossEstimator)
    base_delay: BaseDelay = field(default_factory=BaseDelay)
    stats: dict[int, ReceptionStats] = field(default_factory=dict)  # Unicast, and multicast.
    inflows: dict[tuple[int, int], _Inflow] = field(default_factory=dict)
    completed: set[tuple[int, int]] = field(default_factory=set)


class _Finished(Receiver):
    def take(self, payload: bytes) -> None:
        pass


class PacedTransport(DatagramTransport):
    """A subclass calls `start` with a Sender for each flow, and makes a Receiver for each."""

    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        self.max_payload = station.max_datagram - wire.DATA_OVERHEAD
        self.max_status = station.max_datagram - wire.REPORT_OVERHEAD
        self._mtu = station.max_datagram + IP_UDP_BYTES
        self._lanes: dict[int, Lane] = {}
        self._peers: defaultdict[int, _Path] = defaultdict(_Path)
        # A lane with work to come is in one of these two.
        self._waiting: Timers[Lane] = Timers()
        self._due: OrderedDict[Lane, None] = OrderedDict()
        self._turns = count()
        self._flows_left: dict[int, Counter[int]] = {}
        self._reports: Timers[_Inflow] = Timers()
        self._new_peers: list[int] = []
        self._replies: list[Datagrams] = []
        self._read_at = 0.0
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def new_receiver(self, part: Part, size: int) -> Receiver:
        """For a flow's first datagram. It must not allocate `size` bytes on that word alone."""

    def new_controller(self, log: SendLog, peer: int) -> CongestionController:
        known, clients = self._peers[peer], self.station.clients
        return CongestionController(log, known.losses, known.base_delay.jitter, clients)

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
            # Reports to a peer that has sent something have served as delay probes.
            if destination != EVERYONE and not self._peers[destination].inflows:
                self._new_peers.append(destination)
            lane = Lane(destination, self._mtu, self.new_controller, self._finish)
            self._lanes[destination] = lane
        self._flows_left.setdefault(sender.message, Counter()).update(sender.waiting)
        self._lanes[destination].add(sender, now)
        self._schedule(self._lanes[destination])

    def cancel(self, message: int, now: float) -> None:
        for destination in (*self._flows_left.pop(message, ()), EVERYONE):
            if lane := self._lanes.get(destination):
                lane.cancel(message)
                self._schedule(lane)

    def open_transfers(self) -> int:
        return sum(map(len, self._flows_left.values()))

    def wake_at(self) -> float:
        lanes = next(iter(self._due)).wake_at if self._due else self._waiting.earliest()
        return min(lanes, self._reports.earliest())

    def estimate(self, peer: int) -> Estimate:
        lanes = [self._lanes[key] for key in (EVERYONE, peer) if key in self._lanes]
        for controller in (lane.controllers.get(peer) for lane in lanes):
            if controller and controller.feedback.latest:
                return Estimate(controller.rate * 8 * self._mtu, controller.losses.usual.loss)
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
            elif datagram[0] == wire.DELAY_PROBE_KIND:
                self._take_delay_probe(datagram, peer, now)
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
        if inflows := self._reports.pop_due(now):
            for inflow in sorted(inflows, key=_turn_of):
                self._reply(inflow, inflow.receiver.status(), now)
                inflow.repeats -= 1
                inflow.report_at = now + inflow.interval
                if inflow.repeats > 0:
                    self._reports.set(inflow, inflow.report_at)
        if self._replies:
            replies, self._replies = self._replies, []
            yield from replies
        if self._new_peers:
            yield from self._probe_delay(now)
        due, room = self._due, _DATAGRAMS_A_TURN
        if lanes := self._waiting.pop_due(now):
            for lane in sorted(lanes, key=_turn_of):
                due[lane] = None
        while due and room > 0:
            busy_lanes = len(due) + len(self._waiting.at)
            lane, _ = due.popitem(last=False)
            datagrams = lane.transmit(now, busy_lanes, self.max_batch_wait)
            self._schedule(lane)  # Which sends it to the back.
            room -= _LANE_COST + len(datagrams)
            if datagrams:
                are_probes = datagrams[0][0] == wire.DELAY_PROBE_KIND
                self._counts["greetings" if are_probes else "data_packets"] += len(datagrams)
                yield lane.destination, datagrams

    def _schedule(self, lane: Lane) -> None:
        """To be called whenever a lane's `wake_at` may have changed."""
        if lane in self._due:
            del self._due[lane]
        elif lane not in self._waiting.at:
            lane.turn = next(self._turns)
        self._waiting.set(lane, lane.wake_at)
        if not self._flows_left:
            self.rest()

    def _finish(self, sender: Sender, peer: int) -> None:
        left = self._flows_left[sender.message]
        left[peer] -= 1
        if not left[peer]:
            self.station.confirm(peer, sender.message)
            del left[peer]
            if not left:
                del self._flows_left[sender.message]

    def _probe_delay(self, now: float) -> Iterator[Datagrams]:
        """A first packet that has met a queue would pass that queue off as distance."""
        peers, self._new_peers = self._new_peers, []
        self._counts["greetings"] += p.DELAY_PROBES * len(peers)
        for copies in (p.FIRST_DELAY_PROBES, p.DELAY_PROBES - p.FIRST_DELAY_PROBES):
            yield from ((peer, [wire.delay_probe(now)] * copies) for peer in peers)

    def _take_delay_probe(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) != wire.DELAY_PROBE.size + wire.CRC_BYTES:
            raise Malformed
        self._peers[peer].base_delay.probe(wire.DELAY_PROBE.unpack_from(datagram)[1], now)

    def _take_report(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.REPORT_OVERHEAD:
            raise Malformed
        report, status = Report.unpack(datagram)
        base_delay = self._peers[peer].base_delay
        base_delay.jitter.read(report.stamp, base_delay.probe(report.stamp, now))
        destination = EVERYONE if report.kind & TO_EVERYONE else peer
        lane = self._lanes.get(destination)
        if lane and lane.hear(peer, report, status, now):
            self._schedule(lane)
            self.read_pause = _READ_PAUSE if self._flows_left else 0.0
        else:
            self.station.drop("stale")

    def _take_data(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.DATA_OVERHEAD:
            raise Malformed
        kind, behind, interval, repeats, leader, message, size, sequence, stamp = DATA.unpack_from(
            datagram
        )
        inflow = self._peers[peer].inflows.get((message, kind))
        if inflow is None:
            inflow = self._open_inflow(peer, kind, message, size, behind)
        receiver = inflow.receiver
        if size != inflow.size:
            raise Malformed
        status = receiver.take(wire.payload_of(datagram))
        inflow.stats.record(sequence, stamp, now)
        if inflow.done:
            self.station.drop("stale")
        if repeats and receiver.reports_by_clock:
            inflow.interval, inflow.repeats = wire.INTERVALS[interval], repeats
            self.read_pause = _READ_PAUSE
            if leader != self.station.node and not inflow.done:
                inflow.interval *= p.FOLLOWER_INTERVALS
                self.read_pause = _FOLLOWERS_READ_PAUSE
            if inflow not in self._reports.at:
                inflow.report_at, inflow.turn = max(inflow.report_at, now), next(self._turns)
                self._reports.set(inflow, inflow.report_at)
        self._see_if_done(inflow, now)
        if status is not None:
            self._reply(inflow, status, max(now, self._read_at))

    def _take_more_data(self, datagrams: list[bytes], peer: int, now: float) -> bool:
        """They repeat the head of one that was just taken. False if each needs its own look."""
        if not wire.are_sealed_data(datagrams):
            return False
        kind, *_, message, size = wire.HEAD.unpack_from(datagrams[0])
        inflow = self._peers[peer].inflows.get((message, kind))
        if inflow is None or size != inflow.size:
            return False
        try:
            if not inflow.receiver.take_all(list(map(wire.payload_of, datagrams))):
                return False
        except Malformed:
            return False
        for sequence, stamp in wire.numbering_of(datagrams):
            inflow.stats.record(sequence, stamp, now)
        self._see_if_done(inflow, now)
        return True

    def _open_inflow(self, peer: int, kind: int, message: int, size: int, behind: int) -> _Inflow:
        part = kind & ~TO_EVERYONE
        least = 1 if part == Part.SHARED else MIN_BODY_BYTES
        if part > max(Part) or not least <= size <= MAX_BODY_BYTES:
            raise Malformed
        lane, known = kind & TO_EVERYONE, self._peers[peer]
        inflows = known.inflows
        if behind < wire.FAR_BEHIND:  # The sender has finished or given up all that is older.
            for old in list(inflows.values()):
                if old.message < message - behind and old.kind & TO_EVERYONE == lane:
                    del inflows[old.message, old.kind]
        if len(inflows) >= 4 * OPEN_FLOWS:
            del inflows[next((key for key in inflows if inflows[key].done), next(iter(inflows)))]
        stats = known.stats.setdefault(lane, ReceptionStats(known.base_delay))
        done = (message, part) in known.completed
        if not done:
            self.station.begin(peer, message)
        receiver = self.late_receiver() if done else self.new_receiver(Part(part), size)
        inflows[message, kind] = _Inflow(peer, kind, message, size, stats, receiver, done)
        return inflows[message, kind]

    def _see_if_done(self, inflow: _Inflow, now: float) -> None:
        if (body := inflow.receiver.body) is not None:
            part = Part(inflow.kind & ~TO_EVERYONE)
            self._peers[inflow.peer].completed.add((inflow.message, part))
            inflow.done, inflow.receiver, inflow.report_at = True, self.late_receiver(), now
            if inflow in self._reports.at:
                self._reports.set(inflow, now)
            self.read_pause = 0.0
            self.completed(inflow.peer, inflow.message, part, body)
        if inflow.done:  # Losing this news delays no delivery, and a probe will ask again.
            inflow.repeats //= 3

    def _reply(self, inflow: _Inflow, status: bytes, now: float) -> None:
        report = inflow.stats.report(inflow.kind, inflow.message, inflow.done, now, self.read_until)
        datagram = report.pack(status)
        self._replies.append((inflow.peer, [datagram]))
        self._counts["feedback_packets"] += 1
        self._counts["feedback_bytes"] += len(datagram) + IP_UDP_BYTES
