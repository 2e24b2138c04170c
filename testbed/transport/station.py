"""A transport's view of its node."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

from testbed.core.delivery import Send
from testbed.core.nodes import IP_UDP_BYTES, SERVER
from testbed.core.topology import Topology
from testbed.transport.spool import Spool

Ranges = Sequence[tuple[int, int]]


class Station:
    """Tells a transport where it is, and collects what it has to report to the modem.

    A transport always works in a star. So an edge has one station for its clients, and both ends
    of its backhaul have another.
    """

    def __init__(self, node: int, topology: Topology, mtu: int, backhaul: int | None = None):
        self.node, self.topology, self.backhaul = node, topology.overlay, backhaul
        self.clients = topology.clients if backhaul is None else 1
        has_parent = topology.is_client(node) or node == backhaul
        self.parent = self.topology.parent(node) if has_parent else None
        self.peers: Sequence[int]
        if self.parent is not None:
            self.peers = [self.parent]
        else:
            self.peers = self.topology.clients_of(node) if backhaul is None else [backhaul]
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


def backhauls_of(node: int, topology: Topology) -> list[int | None]:
    """The `backhaul` of each of a node's stations."""
    if node == SERVER:
        return [None, *(edge for edge in topology.edges if edge not in topology.routers)]
    return [None] if topology.is_client(node) else [None, node]


def by_backhaul(send: Send, node: int, topology: Topology) -> dict[int | None, Send]:
    """The part of a send that each of a node's stations carries."""
    if not topology.edges:
        return {None: send}
    parts: dict[int | None, list[int]] = {}
    for peer in send.own_pieces:
        parts.setdefault(topology.backhaul_between(node, peer), []).append(peer)
    return {
        backhaul: replace(send, own_pieces={peer: send.own_pieces[peer] for peer in peers})
        for backhaul, peers in parts.items()
    }
