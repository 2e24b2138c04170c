"""A transport's view of its node."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from testbed.core.nodes import SERVER
from testbed.transport.spool import Spool

IP_UDP_BYTES = 28


@dataclass(frozen=True)
class Arrival:
    sender: int
    message: int
    body: Spool
    arrived: Sequence[tuple[int, int]] | None


class Station:
    """Tells a transport where it is, and collects what it has to report."""

    def __init__(self, node: int, clients: int, mtu: int) -> None:
        self.node, self.clients = node, clients
        self.peers: Sequence[int] = range(clients) if node == SERVER else [SERVER]
        self.max_datagram = mtu - IP_UDP_BYTES
        self.arrivals: deque[Arrival] = deque()
        self.confirmations: deque[tuple[int, int]] = deque()
        self.drops: Counter[str] = Counter()
        self._delivered: set[tuple[int, int]] = set()

    def deliver(
        self,
        sender: int,
        message: int,
        body: Spool,
        arrived: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        """Hands a body to the app, unless it has had this message before.

        `arrived` lists the sorted (start, stop) ranges of a shared part that has holes.
        """
        if not self.has(sender, message):
            self._delivered.add((sender, message))
            self.arrivals.append(Arrival(sender, message, body, arrived))

    def has(self, sender: int, message: int) -> bool:
        return (sender, message) in self._delivered

    def confirm(self, recipient: int, message: int) -> None:
        """Says that the recipient has got a message from this node. Repeats do no harm."""
        self.confirmations.append((recipient, message))

    def drop(self, reason: str, count: int = 1) -> None:
        """Counts a datagram that was thrown away: `corrupt`, `malformed`, `stale` or `foreign`."""
        self.drops[reason] += count
