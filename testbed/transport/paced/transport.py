"""The base of a paced protocol. This half gives the lanes their turns, and takes their reports."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any

from testbed.core.delivery import Estimate
from testbed.core.nodes import EVERYONE, IP_UDP_BYTES
from testbed.transport.base import NEVER, Datagrams
from testbed.transport.paced import parameters as p
from testbed.transport.paced import wire
from testbed.transport.paced.admission import Admission
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.flows import Malformed, Sender
from testbed.transport.paced.inflows import READ_PAUSE, ReceivingTransport, turn_of
from testbed.transport.paced.lane import Lane
from testbed.transport.paced.samples import SendLog
from testbed.transport.paced.timers import Timers
from testbed.transport.paced.wire import TO_EVERYONE, Report
from testbed.transport.station import Station

_DATAGRAMS_A_TURN = 256  # After these, the driver reads again and the clock is fresh.
_LANE_COST = 16  # Serving a lane at all takes as long as this many datagrams.


class PacedTransport(ReceivingTransport):
    """A subclass calls `start` with a Sender for each flow, and makes a Receiver for each."""

    def __init__(self, options: Any, station: Station) -> None:
        super().__init__(options, station)
        self._mtu = station.max_datagram + IP_UDP_BYTES
        self._lanes: dict[int, Lane] = {}
        # A lane with work to come is in one of these two, unless it waits to be admitted.
        self._waiting: Timers[Lane] = Timers()
        self._due: OrderedDict[Lane, None] = OrderedDict()
        self._flows_left: dict[int, Counter[int]] = {}
        self._new_peers: list[int] = []
        self._downloads = Admission()
        self._asked: set[int] = set()  # Since the server was last idle. Each is likely to reply.

    def new_controller(self, log: SendLog, peer: int) -> CongestionController:
        known = self._peers[peer]
        return CongestionController(log, known.losses, known.base_delay.jitter, self._round_trip)

    def rest(self) -> None:
        """Nothing is left to send, so caches can go."""

    def start(self, destination: int, sender: Sender, now: float) -> None:
        """A recipient is confirmed once it has all the flows that were started for a message."""
        lane = self._lanes.get(destination)
        if lane is None:
            lane = Lane(destination, self._mtu, self.new_controller, self._finish, self._counts)
            self._lanes[destination] = lane
            # Reports to a peer that has sent something have served as delay probes.
            if destination != EVERYONE and not self._peers[destination].has_reported:
                self._new_peers.append(destination)
        if not self._flows_left:
            self._asked.clear()
        self._asked |= sender.waiting
        self._flows_left.setdefault(sender.message, Counter()).update(sender.waiting)
        was_idle = not lane.flows
        lane.add(sender, now)
        if was_idle and destination == self.station.parent:
            if self._must_ask and sender.size > self.max_payload:
                lane.ask()
        elif was_idle and destination != EVERYONE:
            self._downloads.ask(destination, self._slots_of(sender.size), now)
        self._schedule(lane)

    def cancel(self, message: int, now: float) -> None:
        for destination in (*self._flows_left.pop(message, ()), EVERYONE):
            if lane := self._lanes.get(destination):
                lane.cancel(message)
                self._schedule(lane)

    def open_transfers(self) -> int:
        return sum(map(len, self._flows_left.values()))

    def wake_at(self) -> float:
        lanes = next(iter(self._due)).wake_at if self._due else self._waiting.earliest()
        at = min(lanes, self._reports.earliest())
        if self._downloads.waiting or self._uploads.waiting:
            return min(at, self._downloads.wake_at(), self._uploads.wake_at())
        return at

    def estimate(self, peer: int) -> Estimate:
        lanes = [self._lanes[key] for key in (EVERYONE, peer) if key in self._lanes]
        for cc in (lane.controllers.get(peer) for lane in lanes):
            if cc and cc.feedback.latest:
                rate = cc.rate * 8 * self._mtu if cc.is_timed else None
                return Estimate(rate, cc.losses.usual.loss, cc.round_trip)
        return Estimate()

    def transmit(self, now: float) -> Iterator[Datagrams]:
        if self._replies or self._uploads.waiting or self._reports.earliest() <= now:
            yield from self._send_reports(now)
        if self._new_peers:
            yield from self._probe_delay(now)
        if self._downloads.waiting:
            self._admit(now)
        due, room = self._due, _DATAGRAMS_A_TURN
        if self._waiting.earliest() <= now:
            for lane in sorted(self._waiting.pop_due(now), key=turn_of):
                due[lane] = None
        while due and room > 0:
            lane, _ = due.popitem(last=False)
            flags = wire.ASK_FIRST if len(self._asked) > max(self._uploads.limit, p.CROWD) else 0
            datagrams = lane.transmit(now, self.max_batch_wait, flags)
            self._schedule(lane)  # Which sends it to the back.
            room -= _LANE_COST + len(datagrams)
            if datagrams:
                yield lane.destination, datagrams

    def _probe_delay(self, now: float) -> Iterator[Datagrams]:
        """Before any data, since a first packet that has met a queue passes it off as distance."""
        peers, self._new_peers = self._new_peers, []
        # A crowd's probes would make such a queue themselves, so most wait for their transfer.
        early = 1 if len(peers) > p.CROWD else p.DELAY_PROBES
        self._counts["greetings"] += early * len(peers)
        for peer in peers:
            self._lanes[peer].delay_probes = p.DELAY_PROBES - early
            yield peer, [wire.delay_probe(now)]
        if early > 1:
            yield from ((peer, [wire.delay_probe(now)] * (early - 1)) for peer in peers)

    def _admit(self, now: float) -> None:
        is_crowd = len(self._asked) > p.CROWD
        for peer in self._downloads.admit(now, is_crowd):
            self._lanes[peer].admit(now, self._downloads.share if is_crowd else None)
            self._schedule(self._lanes[peer])

    def _schedule(self, lane: Lane) -> None:
        """To be called whenever a lane's `wake_at` may have changed."""
        if lane in self._due:
            del self._due[lane]
        elif lane not in self._waiting.at:
            lane.turn = next(self._turns)
        if not lane.flows:
            self._downloads.leave(lane.destination)
            if not self._flows_left:
                self.rest()
        is_held = lane.destination in self._downloads.waiting
        self._waiting.set(lane, NEVER if is_held else lane.wake_at)

    def _finish(self, sender: Sender, peer: int) -> None:
        left = self._flows_left[sender.message]
        left[peer] -= 1
        if not left[peer]:
            self.station.confirm(peer, sender.message)
            del left[peer]
            if not left:
                del self._flows_left[sender.message]

    def _take_report(self, datagram: bytes, peer: int, now: float) -> None:
        if len(datagram) < wire.REPORT_OVERHEAD:
            raise Malformed
        report, status = Report.unpack(datagram)
        base_delay = self._peers[peer].base_delay
        delay = base_delay.probe(report.stamp, now)
        if peer == self.station.parent or not self._reports.at:  # Else others' uploads delay it.
            base_delay.jitter.read(report.stamp, delay)
        destination = EVERYONE if report.kind & TO_EVERYONE else peer
        lane = self._lanes.get(destination)
        share = report.share if peer == self.station.parent else self._downloads.share
        if lane and lane.hear(peer, report, status, share, now):
            cc = lane.controllers[peer]
            self._round_trip = cc.round_trip
            self._downloads.hear(destination, report, cc.delays.allowance, now)
            self._schedule(lane)
            self.read_pause = READ_PAUSE if self._flows_left else 0.0
        else:
            self.station.drop("stale")
