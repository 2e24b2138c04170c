"""`transport: ideal`, as a fluid model: a message takes bytes / (1 - loss) of its link's capacity.

A link sends its messages one after another, and the links of a cell share it max-min fairly.
Rates change only at events, so the cost does not depend on a message's size.
"""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Literal

import numpy as np

from testbed.core.delivery import Delivery, Estimate, Measured, Send, Timing
from testbed.core.events import Event
from testbed.core.events.link import Counts, LinkCounters, LinkMeasured, RadioAssigned, RadioOrder
from testbed.core.events.transport import Arrived, ModemAccount, SendEnded
from testbed.core.nodes import DIRECTIONS, SERVER, Direction
from testbed.core.topology import DirectedLink
from testbed.driver.virtual.network import SimulatedNetwork
from testbed.link.measurement import blank_row
from testbed.link.network import NetworkSpec
from testbed.link.settings import DirectedLinkSettings, Phase
from testbed.transport.base import NEVER

_TRACE_SLICE = 0.1  # In a cell, a trace counts with its mean rate over this many seconds.
_PACKET_KEYS = ("burst", "jitter", "reorder", "duplicate", "corrupt", "queue")


@dataclass(eq=False)
class _Transfer:
    send: Send
    link: "_FluidLink"
    deadline: float
    left: float
    """Bytes of the message."""
    began: float

    def timing(self, began: float, ended: float, whole: bool = True) -> Timing:
        size = self.send.size_for(self.link.ends.destination)
        return Timing(self.send.message, size, began, ended, whole)


class _FluidLink:
    """Times are seconds since round 1 began. Before that, the first phase holds its mean rate."""

    def __init__(self, ends: DirectedLink, settings: DirectedLinkSettings, medium: "_Medium"):
        self.ends, self.settings, self.medium = ends, settings, medium
        self.queue: deque[_Transfer] = deque()
        self.wire_bytes = 0.0
        self.phase: Phase = settings
        self.byte_rate: float | None = None
        """Until its medium's next event. None while it follows its trace."""
        self.done_at = NEVER
        self.last_sent: Timing | None = None

    def carried(self, seconds: float) -> float:
        """The bytes that the phase's trace can have carried by then."""
        assert self.phase.trace
        trace = self.phase.trace.recording
        return _follow(trace.seconds, trace.carried, seconds + self.phase.trace.offset, 0.0)

    def time_to_carry(self, size: float, seconds: float) -> float:
        if self.byte_rate is not None or not size:
            return size / self.byte_rate if self.byte_rate else 0.0
        assert self.phase.trace
        trace = self.phase.trace.recording
        # A little back: what ends where a gap begins must not wait for the gap's end.
        end = _follow(trace.carried, trace.seconds, self.carried(seconds) + size, 1e-3)
        return max(end - self.phase.trace.offset - seconds, 0.0)


def _follow(xs: np.ndarray, ys: np.ndarray, x: float, margin: float) -> float:
    loops, rest = divmod(x - margin, xs[-1])
    return float(loops * ys[-1] + np.interp(rest, xs, ys))


@dataclass(eq=False)
class _Medium:
    """One direction of a cell, or a link that is in none."""

    byte_rate: float = NEVER
    busy: dict[_FluidLink, None] = field(default_factory=dict)
    since: float = 0.0
    plan: int = 0
    """Counts its plans, so that the event of an overtaken one does nothing."""


class IdealNetwork(SimulatedNetwork):
    def __init__(self, network: NetworkSpec) -> None:
        super().__init__()
        self._network, self._topology = network, network.topology
        self._origin = NEVER
        self._links: dict[tuple[int, int], _FluidLink] = {}
        self._cells: dict[tuple[int, Direction], _Medium] = {}
        self._open: dict[tuple[int, int], dict[_Transfer, None]] = {}
        self._changed: dict[_Medium, None] = {}
        self._uncounted: dict[_FluidLink, None] = {}
        self._counts = {way: [Counts()] * len(self._topology.parents) for way in DIRECTIONS}
        self._totals = dict.fromkeys(DIRECTIONS, 0)
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._shares: dict[int, float | None] = {}
        self._crashed: set[int] = set()
        self._order, self._under_way = count(), 0

    def send(self, node: int, send: Send) -> None:
        deadline = NEVER if send.ttl is None else self.now + send.ttl
        for recipient in () if node in self._crashed else send.own_pieces:
            link = self._link(node, recipient)
            transfer = _Transfer(send, link, deadline, send.size_for(recipient), self.now)
            self._enqueue(transfer)
            self._open.setdefault((node, send.message), {})[transfer] = None
        self._at(deadline, partial(self._expire, node, send.message))

    def cancel(self, node: int, message: int) -> None:
        for transfer in list(self._open.get((node, message), ())):
            self._give_up(transfer)

    def control(self, order: RadioOrder) -> None:
        """A share of a plain cell caps its client's link."""
        for client, share in order.shares.items() if isinstance(order, RadioAssigned) else ():
            self._shares[client], parent = share, self._topology.parents[client]
            for direction in DIRECTIONS:
                if cell := self._cells.get((parent, direction)):
                    self._advance(cell)

    def crash(self, node: int) -> None:
        self._replan_links_to(node)
        self._crashed.add(node)
        for key in [key for key in self._open if key[0] == node]:
            for transfer in self._open.pop(key):
                self._withdraw(transfer)

    def restart(self, node: int) -> None:
        self.crash(node)
        self._crashed.remove(node)

    def _replan_links_to(self, node: int) -> None:
        """What it had received of a message is lost."""
        for peer in self._topology.peers(node):
            if (link := self._links.get((peer, node))) and link.queue:
                self._advance(link.medium)
                for transfer in link.queue:
                    transfer.left = transfer.send.size_for(node)

    def start_clock(self) -> None:
        for link in self._links.values():
            self._advance(link.medium)
        self._origin = self.now

    def next_event(self) -> float:
        if self._changed:
            return self.now
        if not self._open and not self._under_way:
            self._timers.clear()  # Deadlines and plans that nothing waits for.
        return self._timers[0][0] if self._timers else NEVER

    def step(self, now: float) -> None:
        self.now = max(self.now, now)
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
        changed, self._changed = self._changed, {}
        for medium in changed:
            self._plan(medium)

    def counters(self) -> LinkCounters:
        for link in list(self._uncounted):
            self._advance(link.medium)
            node, direction, *_ = link.ends
            size, counts = round(link.wire_bytes), self._counts[direction]
            if self._topology.is_client(node):
                self._totals[direction] += size - counts[node].wire_bytes
            counts[node] = Counts(wire_bytes=size, air_bytes=size)
            if not link.queue:
                del self._uncounted[link]
        up, down = (Counts(wire_bytes=size, air_bytes=size) for size in self._totals.values())
        return LinkCounters(up, down, list(self._counts["uplink"]), list(self._counts["downlink"]))

    def finish(self) -> list[Event]:
        for node, message in list(self._open):
            self.cancel(node, message)
        used = sorted(
            self._links.values(), key=lambda link: self._topology.link_number(*link.ends[2:])
        )
        kinds = {id(link.settings): link.settings for link in used}.values()
        phases = [phase for settings in kinds for phase in settings.phases()]
        plain = Phase()
        idle = [k for k in _PACKET_KEYS if any(getattr(p, k) != getattr(plain, k) for p in phases)]
        account = ModemAccount(SERVER, 0.0, 0.0, 0.0, 0, {})
        if idle:
            account.details["without_effect"] = ", ".join(idle)
        rows = [blank_row(link.ends, link.settings) for link in used]
        return [*self.events, account, LinkMeasured(rows, [])]

    def _link(self, source: int, destination: int) -> _FluidLink:
        link = self._links.get((source, destination))
        if link is None:
            ends = self._topology.link(source, destination)
            place = self._topology.parents[ends.node], ends.direction
            if place not in self._cells and (cell := self._network.cell(*place)):
                self._cells[place] = _Medium(cell.rate / 8)
            shared = self._cells.get(place) if self._topology.is_client(ends.node) else None
            settings = getattr(self._network.links[ends.node], ends.direction)
            link = _FluidLink(ends, settings, shared or _Medium())
            self._links[source, destination] = link
        return link

    def _enqueue(self, transfer: _Transfer) -> None:
        link = transfer.link
        self._advance(link.medium)
        link.queue.append(transfer)
        link.medium.busy[link] = self._uncounted[link] = None

    def _at(self, at: float, action: Callable[[], None]) -> None:
        if at != NEVER:
            heapq.heappush(self._timers, (at, next(self._order), action))

    def _advance(self, medium: _Medium) -> None:
        """Books what its links have sent under its plan. It gets a new one before time passes."""
        if medium in self._changed:
            return
        self._changed[medium] = None
        since, medium.since = medium.since, self.now
        for link in list(medium.busy):
            transfer, share = link.queue[0], 1 - link.phase.loss
            if link.done_at <= self.now:
                link.wire_bytes += transfer.left / share
                self._leave_queue(transfer)
                self._under_way += 1
                self._at(self.now + link.phase.delay, partial(self._arrive, transfer))
            elif share:
                if link.byte_rate is None:
                    sent = link.carried(self.now - self._origin) - link.carried(
                        since - self._origin
                    )
                else:
                    sent = link.byte_rate * (self.now - since)
                link.wire_bytes += sent
                transfer.left = max(transfer.left - sent * share, 0.0)

    def _plan(self, medium: _Medium) -> None:
        seconds, end = self.now - self._origin, NEVER
        for link in medium.busy:
            schedule = link.settings.schedule
            # Compared on the network's clock, on which a step's own event is set.
            steps = bisect_right(schedule, self.now, key=lambda phase: self._origin + phase.at)
            phase = link.phase = schedule[steps - 1] if steps else link.settings
            if steps < len(schedule):
                end = min(end, self._origin + schedule[steps].at)
            if phase.loss == 1 or link.ends.destination in self._crashed:
                link.byte_rate = 0.0
            elif not phase.trace or seconds < 0:
                link.byte_rate = phase.mean_rate / 8
            elif medium.byte_rate == NEVER:
                link.byte_rate = None
            else:
                until = (seconds // _TRACE_SLICE + 1) * _TRACE_SLICE
                until += _TRACE_SLICE * (until - seconds < 1e-6)
                link.byte_rate = (link.carried(until) - link.carried(seconds)) / (until - seconds)
                end = min(end, self._origin + until)
        if medium.byte_rate != NEVER:
            for link in medium.busy:
                if share := self._shares.get(link.ends.node):
                    link.byte_rate = min(link.byte_rate or 0.0, share * medium.byte_rate)
            _share(medium)
        for link in medium.busy:
            link.done_at = NEVER
            if link.byte_rate != 0:
                size = link.queue[0].left / (1 - link.phase.loss)
                link.done_at = self.now + link.time_to_carry(size, seconds)
            end = min(end, link.done_at)
        medium.plan += 1
        self._at(end, partial(self._review, medium, medium.plan))

    def _review(self, medium: _Medium, plan: int) -> None:
        if medium.plan == plan:
            self._advance(medium)

    def _leave_queue(self, transfer: _Transfer) -> None:
        link = transfer.link
        link.queue.remove(transfer)
        if not link.queue:
            del link.medium.busy[link]

    def _arrive(self, transfer: _Transfer) -> None:
        send, (node, direction, sender, recipient) = transfer.send, transfer.link.ends
        self._under_way -= 1
        if recipient in self._crashed:
            if transfer in self._open.get((sender, send.message), ()):
                transfer.left = send.size_for(recipient)
                self._enqueue(transfer)
            return
        own, measured = send.own[recipient], self._measure(transfer)
        delivery = Delivery(
            send.message, sender, send.shared, own, None, transfer.deadline, measured
        )
        self.deliveries.append((recipient, delivery))
        self.events.append(Arrived(send.message, node, direction, self.now, True, 0.0))
        self._end(transfer, "delivered")

    def _measure(self, arrived: _Transfer) -> Measured:
        """What a transport with packets would find: its confirmation takes the way back."""
        link = arrived.link
        received = arrived.timing(min(arrived.began + link.phase.delay, self.now), self.now)
        back = self._links.get((link.ends.destination, link.ends.source))
        if not back or not (sent := back.last_sent):
            return Measured(received)
        loss, sending = back.phase.loss, sent.seconds - back.phase.delay
        rate = 8 * sent.size / sending / (1 - loss) if sending > 0 and loss < 1 else None
        confirmed = replace(sent, ended=sent.ended + link.phase.delay * sent.whole)
        return Measured(received, confirmed, Estimate(rate if sent.whole else None, loss))

    def _expire(self, node: int, message: int) -> None:
        for transfer in list(self._open.get((node, message), ())):
            if transfer.deadline <= self.now:
                self._give_up(transfer)

    def _give_up(self, transfer: _Transfer) -> None:
        self._withdraw(transfer)
        self._end(transfer, "timeout")

    def _withdraw(self, transfer: _Transfer) -> None:
        """One that has left its link still arrives."""
        self._advance(transfer.link.medium)
        if transfer in transfer.link.queue:
            self._leave_queue(transfer)

    def _end(self, transfer: _Transfer, outcome: Literal["delivered", "timeout"]) -> None:
        message, (node, direction, sender, _) = transfer.send.message, transfer.link.ends
        transfers = self._open.get((sender, message), {})
        if transfer in transfers:
            del transfers[transfer]
            whole = outcome == "delivered"
            transfer.link.last_sent = transfer.timing(transfer.began, self.now, whole)
            if not transfers:
                del self._open[sender, message]
            self.events.append(SendEnded(message, node, direction, self.now, outcome, 0.0))


def _share(medium: _Medium) -> None:
    """Max-min fairness: what a slow link leaves goes evenly to the others."""
    rest, links = medium.byte_rate, sorted(medium.busy, key=lambda link: link.byte_rate or 0.0)
    for served, link in enumerate(links):
        link.byte_rate = min(link.byte_rate or 0.0, rest / (len(links) - served))
        rest -= link.byte_rate
