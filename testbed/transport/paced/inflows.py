"""The receiving half of a paced protocol: it sorts data into flows, and reports on them."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, groupby
from math import ceil
from operator import attrgetter
from typing import Any

from testbed.core.delivery import MAX_BODY_BYTES, MIN_BODY_BYTES
from testbed.core.nodes import IP_UDP_BYTES
from testbed.transport.base import NEVER, Datagrams, DatagramTransport
from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.admission import Admission
from testbed.transport.paced.estimators import LossEstimator, repeats_for
from testbed.transport.paced.flows import Malformed, Receiver
from testbed.transport.paced.lane import OPEN_FLOWS
from testbed.transport.paced.reception import BaseDelay, ReceptionStats
from testbed.transport.paced.timers import Timers
from testbed.transport.paced.wire import DATA, IS_REPORT, TO_EVERYONE, Part
from testbed.transport.spool import Spool
from testbed.transport.station import Station

READ_PAUSE, _FOLLOWERS_READ_PAUSE = 0.001, 0.008  # Well under the time between two reports.
_LONGEST_RUN = 64  # Datagrams. More would only leave the cache, and hold up a block's decoding.
turn_of = attrgetter("turn")


@dataclass(eq=False, slots=True)
class _Inflow:
    peer: int
    kind: int
    message: int
    size: int
    stats: ReceptionStats
    receiver: Receiver
    done: bool = False
    has_data: bool = False
    head_delay: int = wire.UNKNOWN
    interval: float = 0.0
    repeats: int = 0
    reported_at: float = -NEVER
    turn: int = 0  # Its place among the reports that are due.


@dataclass(slots=True)
class _Run:
    """Datagrams with one head, set aside until a report is due or they may complete their flow."""

    inflow: _Inflow
    head: bytes
    repeats: int
    room: int
    datagrams: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)


@dataclass
class _Path:
    """Made at the first contact, so that the path to a peer costs nothing until then."""

    losses: LossEstimator = field(default_factory=LossEstimator)
    base_delay: BaseDelay = field(default_factory=BaseDelay)
    stats: dict[int, ReceptionStats] = field(default_factory=dict)  # Unicast, and multicast.
    inflows: dict[tuple[int, int], _Inflow] = field(default_factory=dict)
    completed: set[tuple[int, int]] = field(default_factory=set)
    has_reported: bool = False


class _Finished(Receiver):
    def take(self, payload: bytes) -> None:
        pass


class ReceivingTransport(DatagramTransport):
    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        self.max_payload = station.max_datagram - wire.DATA_OVERHEAD
        self.max_status = station.max_datagram - wire.REPORT_OVERHEAD
        self._peers: defaultdict[int, _Path] = defaultdict(_Path)
        self._runs: dict[int, _Run] = {}
        self._turns = count()
        self._reports: Timers[_Inflow] = Timers()
        self._replies: list[Datagrams] = []
        self._read_at = 0.0
        self._counts: Counter[str] = Counter()
        self._uploads = Admission()
        self._must_ask = station.clients > p.CROWD  # Until the server says otherwise.
        self._round_trip = p.UNKNOWN_ROUND_TRIP  # A guess for the next new path.

    @abstractmethod
    def new_receiver(self, part: Part, size: int) -> Receiver:
        """For a flow's first datagram. It must not allocate `size` bytes on that word alone."""

    def late_receiver(self) -> Receiver:
        """Answers for a flow that is complete. By default, reports just say so."""
        return _Finished()

    def completed(self, peer: int, message: int, part: Part, body: Spool) -> None:
        """A flow has arrived. Protocols that send a message in parts put them together here."""
        self.station.deliver(peer, message, body)

    @abstractmethod
    def _take_report(self, datagram: bytes, peer: int, now: float) -> None: ...

    def details(self) -> dict[str, int | float | str]:
        return dict(self._counts)

    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        if not wire.is_sealed(datagram):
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

    def receive_all(self, datagrams: list[bytes], peer: int, now: float, came: float) -> bool:
        run, count = self._runs.get(peer), len(datagrams)
        if run and count < run.room:
            for datagram in datagrams:
                if not datagram.startswith(run.head):
                    break
            else:
                run.room -= count
                run.datagrams += datagrams
                run.times += [came] * count
                return True
        self._read_at = now
        for head, (first, *alike) in groupby(datagrams, wire.head_of):
            self.receive(first, peer, came)
            if alike and (run := self._runs.get(peer)) and run.head == head:
                run.room -= len(alike)
                run.datagrams += alike
                run.times += [came] * len(alike)
                if run.room <= 0:
                    self._end_run(peer)
            else:
                for datagram in alike:
                    self.receive(datagram, peer, came)
        return False

    def _slots_of(self, size: int) -> float:
        return (size + wire.DATA_OVERHEAD + IP_UDP_BYTES) / self.max_payload

    def _send_reports(self, now: float) -> Iterator[Datagrams]:
        if self._uploads.waiting:
            for peer in self._uploads.admit(now):
                self._grant(peer, now)
        for inflow in sorted(self._reports.pop_due(now), key=turn_of):
            self._end_run(inflow.peer)
            self._reply(inflow, inflow.receiver.status(), now)
            inflow.repeats -= 1
            self._reports.set(inflow, now + inflow.interval if inflow.repeats > 0 else NEVER)
        replies, self._replies = self._replies, []
        yield from replies

    def _grant(self, peer: int, now: float) -> None:
        inflow = next(reversed(self._peers[peer].inflows.values()))
        inflow.interval, inflow.repeats = p.GRANT_INTERVAL, p.GRANT_REPEATS
        self._reports.set(inflow, now)

    def _take_delay_probe(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) != wire.DELAY_PROBE.size + wire.CRC_BYTES:
            raise Malformed
        self._peers[peer].base_delay.probe(wire.DELAY_PROBE.unpack_from(datagram)[1], now)

    def _take_data(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.DATA_OVERHEAD:
            raise Malformed
        self._end_run(peer)
        kind, behind, interval, repeats, leader, message, size, sequence, stamp = DATA.unpack_from(
            datagram
        )
        inflow = self._peers[peer].inflows.get((message, kind))
        if inflow is None:
            inflow = self._open_inflow(peer, kind, message, size, behind)
        if size != inflow.size:
            raise Malformed
        receiver, payload, status = inflow.receiver, wire.payload_of(datagram), None
        if payload:
            status, inflow.has_data = receiver.take(payload), True
            if inflow.done:
                self.station.drop("stale")
        elif not repeats:
            inflow.head_delay = min(self._peers[peer].base_delay.excess(stamp, now), 2**30)
        inflow.stats.record([(sequence, stamp)], [now])
        if peer == self.station.parent:
            self._must_ask = bool(interval & wire.ASK_FIRST)
        elif not inflow.has_data and not inflow.done and repeats:
            self._uploads.ask(peer, self._slots_of(size), now)
        elif peer in self._uploads.waiting:  # It has started unasked.
            self._uploads.leave(peer)
        if repeats and (receiver.reports_by_clock or not payload):
            self._plan_reports(inflow, interval & ~wire.ASK_FIRST, repeats, leader, now)
        self._see_if_done(inflow, now)
        if status is not None:
            self._reply(inflow, status, max(now, self._read_at))
        elif payload and inflow in self._reports.at and (lacking := inflow.receiver.lacking()) > 1:
            head = wire.head_of(datagram)
            self._runs[peer] = _Run(inflow, head, inflow.repeats, min(lacking, _LONGEST_RUN))

    def _plan_reports(
        self, inflow: _Inflow, code: int, repeats: int, leader: int, now: float
    ) -> None:
        inflow.interval = wait = wire.INTERVALS[code]
        early_loss = 0 if inflow.kind & TO_EVERYONE else inflow.stats.early_loss
        grants_left = 0 if inflow.has_data else inflow.repeats
        inflow.repeats = max(repeats, repeats_for(early_loss), grants_left)
        self.read_pause = READ_PAUSE
        if code == wire.AT_ONCE:
            wait = 0.0
        elif inflow.has_data and inflow.peer == self.station.parent:
            self._round_trip = min(p.REPORTS_A_ROUND_TRIP * wait, p.MAX_FIRST_PROBE_GAP)
        if code != wire.AT_ONCE and inflow.kind & TO_EVERYONE and leader != self.station.node:
            inflow.interval = wait = wait * p.FOLLOWER_INTERVALS
            self.read_pause = _FOLLOWERS_READ_PAUSE
        due = self._reports.at.get(inflow, NEVER)
        if due == NEVER:
            inflow.turn = next(self._turns)
        at = max(now + wait, inflow.reported_at + wire.INTERVALS[0])
        self._reports.set(inflow, min(due, at))

    def _end_run(self, peer: int) -> None:
        run = self._runs.pop(peer, None)
        if run is None or not run.datagrams:
            return
        inflow, datagrams = run.inflow, run.datagrams
        try:
            payloads = list(map(wire.payload_of, datagrams))
            are_taken = wire.are_sealed_data(datagrams) and inflow.receiver.take_all(payloads)
        except Malformed:
            are_taken = False
        if are_taken:
            inflow.stats.record(wire.numbering_of(datagrams), run.times)
            inflow.repeats = run.repeats
            self._see_if_done(inflow, run.times[-1])
        else:  # Each needs its own look.
            for datagram, came in zip(datagrams, run.times, strict=True):
                self.receive(datagram, peer, came)
            self._runs.pop(peer, None)

    def _open_inflow(self, peer: int, kind: int, message: int, size: int, behind: int) -> _Inflow:
        part = kind & ~TO_EVERYONE
        least = 1 if part == Part.SHARED else MIN_BODY_BYTES
        if part > Part.REST or not least <= size <= MAX_BODY_BYTES:
            raise Malformed
        lane, known = kind & TO_EVERYONE, self._peers[peer]
        inflows = known.inflows
        if behind < wire.FAR_BEHIND:  # The sender has finished or given up all that is older.
            for old in list(inflows.values()):
                if old.message < message - behind and old.kind & TO_EVERYONE == lane:
                    del inflows[old.message, old.kind]
        if len(inflows) >= 4 * OPEN_FLOWS:
            del inflows[next((key for key in inflows if inflows[key].done), next(iter(inflows)))]
        stats = known.stats.get(lane) or ReceptionStats(known.base_delay)
        known.stats[lane] = stats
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
            inflow.done, inflow.receiver = True, self.late_receiver()
            if inflow in self._reports.at:
                self._reports.set(inflow, now)
            self.read_pause = 0.0
            self.completed(inflow.peer, inflow.message, part, body)
        if inflow.done:  # Losing this news delays no delivery, and a probe will ask again.
            inflow.repeats //= 3

    def _reply(self, inflow: _Inflow, status: bytes, now: float) -> None:
        peer, uploads = inflow.peer, self._uploads
        path = self._peers[peer]
        share = wire.WAIT if peer in uploads.waiting else min(ceil(uploads.share), wire.MAX_SHARE)
        head = inflow.kind, inflow.done, share, inflow.head_delay, inflow.message
        report = inflow.stats.report(head, now, self.read_until)
        if inflow.has_data and peer != self.station.parent:
            uploads.hear(peer, report, path.base_delay.jitter.spread / 1e6, now)
            if inflow.done:
                uploads.leave(peer)
        datagram = report.pack(status)
        inflow.reported_at, path.has_reported = now, True
        self._replies.append((peer, [datagram]))
        self._counts["feedback_packets"] += 1
        self._counts["feedback_bytes"] += len(datagram) + IP_UDP_BYTES
