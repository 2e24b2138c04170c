"""The air in virtual time, for a topology with routers."""

from collections.abc import Iterable, Sequence

from testbed.core.nodes import EVERYONE, IP_UDP_BYTES, SERVER
from testbed.link.network import NetworkSpec
from testbed.link.virtual import Train, VirtualAir


class RoutedAir(VirtualAir):
    """Its trains run between peers of the overlay. A router drops what reaches it damaged."""

    def __init__(self, network: NetworkSpec) -> None:
        super().__init__(network)
        self._forwards = dict.fromkeys(self.topology.routers, True)

    def set_router(self, node: int, up: bool) -> None:
        self._forwards[node] = up

    def send_train(
        self, now: float, source: int, destination: int, datagrams: Sequence[bytes]
    ) -> None:
        hops = self._next_hops(source, destination)
        for datagram in datagrams:
            for hop in hops:
                packet = source, destination, datagram
                self.send(now, source, hop, packet, len(datagram) + IP_UDP_BYTES)

    def receive_trains(self, now: float) -> Iterable[Train]:
        trains: dict[tuple[int, int], list[bytes]] = {}
        came: dict[tuple[int, int], float] = {}
        while self.next_deadline() <= now:
            # One instant at a time, so that a router's packets join the next queue in order.
            for at, hop, node, packet, corrupted in self.receive(self.next_deadline()):
                source, destination, datagram = packet
                if corrupted or not self._forwards.get(node, True):
                    continue
                if node in self._forwards:
                    self.send(at, node, destination, packet, len(datagram) + IP_UDP_BYTES)
                elif destination != EVERYONE or self._listens[self._number(hop, node)]:
                    trains.setdefault((source, node), []).append(datagram)
                    came[source, node] = at
        return [(*ends, trains[ends], came[ends]) for ends in trains]

    def _next_hops(self, source: int, destination: int) -> list[int]:
        if destination != EVERYONE:
            return [self.topology.next_hop(source, destination)]
        own = [EVERYONE] if source in self._broadcasts else []
        return [*own, *self.topology.routers] if source == SERVER else own
