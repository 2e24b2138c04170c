"""A transport's view of its node."""

from collections import Counter, deque
from collections.abc import Sequence

from testbed.core.nodes import IP_UDP_BYTES
from testbed.core.topology import Topology
from testbed.transport.spool import Spool

Ranges = Sequence[tuple[int, int]]


class Station:
    """Tells a transport where it is, and collects what it has to report to the modem."""

    def __init__(self, node: int, topology: Topology, mtu: int) -> None:
        self.node, self.topology, self.clients = node, topology, topology.clients
        self.parent, self.peers = topology.parent(node), topology.peers(node)
        self.max_datagram = mtu - IP_UDP_BYTES
        self.begun: set[tuple[int, int]] = set()
        self.received: deque[tuple[int, int, Spool, Ranges | None]] = deque()
        self.confirmations: deque[tuple[int, int]] = deque()
        self.drops: Counter[str] = Counter()
        self._delivered: set[tuple[int, int]] = set()

    def begin(self, sender: int, message: int) -> None:
        """Says that part of a message has come, so that its transfer counts against its ttl."""
        self.begun.add((sender, message))

    def deliver(
        self, sender: int, message: int, body: Spool, arrived: Ranges | None = None
    ) -> None:
        """Hands a body to the app, unless it has had this message before.

        `arrived` lists the sorted (start, stop) ranges of a shared part that has holes.
        """
        if not self.has(sender, message):
            self._delivered.add((sender, message))
            self.received.append((sender, message, body, arrived))

    def has(self, sender: int, message: int) -> bool:
        """Whether it has been delivered. To ask about one that has not is to `begin` it."""
        if (sender, message) in self._delivered:
            return True
        self.begin(sender, message)
        return False

    def confirm(self, recipient: int, message: int) -> None:
        """Says that the recipient has got a message from this node. Repeats do no harm."""
        self.confirmations.append((recipient, message))

    def drop(self, reason: str, count: int = 1) -> None:
        """Counts a datagram that was thrown away: `corrupt`, `malformed`, `stale` or `foreign`."""
        self.drops[reason] += count
