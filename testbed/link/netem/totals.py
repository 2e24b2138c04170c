"""One direction's counters over the clients of one parent."""

from testbed.core.events.link import Counts
from testbed.link.netem.paths import Offered


class Total:
    """A broadcast counts once: its drops are the clients' mean, and one queue puts it on air.

    The kernel does not say which drops were a broadcast's, so they are taken in proportion.
    """

    def __init__(self, clients: int) -> None:
        self._before, self._broadcast_before = [Counts()] * clients, Offered()
        self._dropped = self._overflowed = self._overflowed_bytes = 0.0

    def advance(self, links: list[Counts], broadcast: Offered) -> Counts:
        copies = len(links) - 1
        repeated = (broadcast.packets - self._broadcast_before.packets) * copies / len(links)
        broadcast_bytes = broadcast.size - self._broadcast_before.size
        overflowed_copies = []
        for now, before in zip(links, self._before, strict=True):
            weight = max(0.0, 1 - repeated / max(now.packets - before.packets, 1))
            self._dropped += weight * (now.dropped - before.dropped)
            self._overflowed += weight * (now.overflowed - before.overflowed)
            offered = now.wire_bytes - before.wire_bytes
            overflowed = offered - (now.air_bytes - before.air_bytes)
            overflowed_copies.append(overflowed * min(broadcast_bytes / max(offered, 1), 1))
            self._overflowed_bytes += overflowed - overflowed_copies[-1]
        self._overflowed_bytes += min(overflowed_copies)
        self._before, self._broadcast_before = links, broadcast
        wire_bytes = sum(link.wire_bytes for link in links) - copies * broadcast.size
        return Counts(
            sum(link.packets for link in links) - copies * broadcast.packets,
            wire_bytes,
            round(self._dropped),
            round(self._overflowed),
            air_bytes=wire_bytes - round(max(self._overflowed_bytes, 0)),
        )
