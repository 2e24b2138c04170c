"""A client is out of reach while it or its edge is down."""

from collections.abc import Iterator

from testbed.core.events import Event
from testbed.core.events.edges import EdgeBack, EdgeLost
from testbed.core.events.run import ClientBack, ClientLost
from testbed.core.topology import Topology


class Outages:
    """Turns the loss and the return of nodes into what the server and the results are told."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._down: dict[int, tuple[str, int | None]] = {}

    def lose(self, node: int, cause: str, back_in: int | None) -> Iterator[Event]:
        self._down[node] = cause, back_in
        if self._topology.is_client(node):
            yield self._loss_of(node)
        else:
            yield from map(self._loss_of, self._topology.clients_of(node))
            yield EdgeLost(node, cause, back_in)

    def regain(self, node: int) -> Iterator[Event]:
        self._down.pop(node, None)
        is_client = self._topology.is_client(node)
        if not is_client:
            yield EdgeBack(node)
        for client in [node] if is_client else self._topology.clients_of(node):
            in_reach = not self._down.keys() & {client, self._topology.parents[client]}
            yield ClientBack(client) if in_reach else self._loss_of(client)

    def edge_to_tell(self, event: Event) -> int | None:
        """An edge hears of its own clients, as the server does, if it is up and has a process."""
        if not isinstance(event, ClientLost | ClientBack):
            return None
        edge = self._topology.overlay.parents[event.client]
        return edge if edge in self._topology.edges and edge not in self._down else None

    def _loss_of(self, client: int) -> ClientLost:
        edge = self._topology.parents[client]
        down = [self._down[node] for node in (client, edge) if node in self._down]
        cause = down[0][0] if client in self._down else f"its edge is down: {down[0][0]}"
        returns = [back_in for _, back_in in down if back_in is not None]
        return ClientLost(client, cause, max(returns) if len(returns) == len(down) else None)
