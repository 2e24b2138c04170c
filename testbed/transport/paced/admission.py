"""How many transfers a server runs at once in one direction, so that a crowd floods no cell.

Hundreds of senders cannot share a queue that holds fewer packets than they are. So a few start,
each behind a probe. A probe that waits behind others' packets shows that the cell is full, and
lowers the limit. One that does not raises it, so clients on separate links soon all send at once.

Jitter can pass for such a wait, and a base delay that was taken in a queue can hide it. So the
throughput has the last word: while it keeps rising the limit doubles. Once the cell has been full,
the limit has a ceiling, which sinks for as long as that costs no throughput.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from testbed.transport.base import NEVER
from testbed.transport.paced import parameters as p
from testbed.transport.paced.wire import UNKNOWN, Report, ahead


@dataclass(slots=True)
class _Transfer:
    slots: float
    admitted_at: float = 0.0
    heard_at: float = 0.0
    load_at_start: float = 0.0
    arrivals: int | None = None

    @property
    def weight(self) -> float:
        """One that does not fill a first window counts for less."""
        return min(max(self.slots / p.FIRST_WINDOW, p.MIN_WEIGHT), 1)


class Admission:
    def __init__(self) -> None:
        self.limit, self._most = float(p.FIRST_ADMITTED), math.inf
        self.waiting: dict[int, _Transfer] = {}
        self._admitted: dict[int, _Transfer] = {}  # The longest silent comes first.
        self._load = self._cell_rate = 0.0
        self._waits = deque([0.0], maxlen=p.CROWDED_IN_A_ROW)
        self._free_in_a_row = p.FULL_MEMORY
        self._counted_since, self._arrivals, self._best_throughput = 0.0, 0, 0.0

    @property
    def share(self) -> float:
        """Slots a second for each transfer in a full cell, or else 0."""
        if self._free_in_a_row >= p.FULL_MEMORY:
            return 0.0
        return self._cell_rate / max(self._coming_load, 1)

    @property
    def _coming_load(self) -> float:
        return max(self._load, min(self.limit, self._load + len(self.waiting)))

    def ask(self, peer: int, slots: float, now: float) -> None:
        if not self.waiting and not self._admitted:
            self._counted_since, self._arrivals = now, 0
        if peer not in self._admitted:
            self.waiting.setdefault(peer, _Transfer(slots))

    def admit(self, now: float, is_crowd: bool = True) -> Iterator[int]:
        """The peers that may start now, first come first served."""
        while self._load >= self.limit and self.wake_at() <= now:
            peer, transfer = next(iter(self._admitted.items()))
            self.leave(peer)
            if transfer.arrivals is None and self.limit < self._most:  # Its path may be long.
                self.limit += p.ADMITTED_GAIN * transfer.weight
        while self.waiting and (self._load < self.limit or not is_crowd):
            peer = next(iter(self.waiting))
            self._admitted[peer] = transfer = self.waiting.pop(peer)
            self._load += transfer.weight
            transfer.admitted_at = transfer.heard_at = now
            transfer.load_at_start = self._coming_load
            yield peer

    def hear(self, peer: int, report: Report, allowance: float, now: float) -> None:
        """Takes a report on a transfer, whichever end has written it."""
        if (transfer := self._admitted.pop(peer, None)) is None:
            return
        self._admitted[peer] = transfer
        if transfer.arrivals is not None:
            self._arrivals += ahead(report.arrivals, transfer.arrivals)
        elif report.head_delay != UNKNOWN:
            self._judge_wait(report.head_delay / 1e6 - allowance, transfer.weight)
        transfer.heard_at, transfer.arrivals = now, report.arrivals
        if self.waiting and now > self._counted_since + p.THROUGHPUT_SECONDS:
            self._judge_throughput(now)
        if report.done and transfer.weight == 1 and now > transfer.admitted_at:
            load = (transfer.load_at_start + self._load) / 2
            rate = load * transfer.slots / (now - transfer.admitted_at)
            self._cell_rate += (rate - self._cell_rate) / (p.SHARE_MEMORY if self._cell_rate else 1)

    def leave(self, peer: int) -> None:
        self.waiting.pop(peer, None)
        if peer in self._admitted:
            self._load -= self._admitted.pop(peer).weight

    def wake_at(self) -> float:
        """When there is room for one that waits, if only since a silent peer makes way."""
        if not self.waiting:
            return NEVER
        if self._load < self.limit:
            return 0.0
        return next(iter(self._admitted.values())).heard_at + p.ADMITTED_SILENCE

    def _judge_wait(self, wait: float, weight: float) -> None:
        waits = self._waits
        waits.append(wait)
        # Jitter delays some newcomers a little, but a queue delays all.
        if min(waits) > p.CROWDED_QUEUE or wait > p.SURELY_CROWDED_QUEUE:
            self._most = min(self._most, max(self.limit, self._load, 2 * p.MIN_ADMITTED))
            cut = max(p.ADMITTED_CUT * self.limit, 1) * weight
            self.limit, self._free_in_a_row = max(self.limit - cut, p.MIN_ADMITTED), 0
        elif (wait if self.share else min(wait, waits[-2])) < p.FREE_QUEUE:
            self._free_in_a_row += 1
            if self.waiting and self.limit < self._most:
                self.limit += p.ADMITTED_GAIN * weight

    def _judge_throughput(self, now: float) -> None:
        throughput = self._arrivals / (now - self._counted_since)
        self._counted_since, self._arrivals = now, 0
        if throughput > p.THROUGHPUT_GAIN * self._best_throughput:
            self._best_throughput, self._most = throughput, 2 * self._most
            self.limit *= 1 if self.share else 2
        elif self._most < math.inf and throughput > p.THROUGHPUT_KEPT * self._best_throughput:
            self.limit = self._most = max(p.THROUGHPUT_CUT * self.limit, p.MIN_ADMITTED)
        else:
            self._best_throughput = (self._best_throughput + throughput) / 2
            self._most *= 2
