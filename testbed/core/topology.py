"""The shape of the network: its nodes, the links between them, and the routes over those."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import msgspec

from testbed.core.nodes import DIRECTIONS, SERVER, Direction, name_of


class DirectedLink(NamedTuple):
    """One direction of the link between a node and its parent."""

    node: int
    direction: Direction
    source: int
    destination: int


class Topology(msgspec.Struct, frozen=True, dict=True):
    """A tree with the server at its root. Clients are its leaves, and the lowest numbers."""

    clients: int
    parents: tuple[int, ...]
    """Of each node from 0 on: the next one on its way to the server."""
    routers: tuple[int, ...] = ()
    """Inner nodes that only forward packets, so that a transport runs across them."""

    @classmethod
    def star(cls, clients: int) -> Self:
        return cls(clients, (SERVER,) * clients)

    @property
    def nodes(self) -> Sequence[int]:
        """Those that have a modem, which is all but the routers."""
        return [node for node in range(SERVER, len(self.parents)) if node not in self.routers]

    @property
    def edges(self) -> range:
        """The nodes between the clients and the server. An edge's link is its backhaul."""
        return range(self.clients, len(self.parents))

    @cached_property
    def overlay(self) -> "Topology":
        """The tree that modems and apps see: a router's clients are the server's own children."""
        if not self.routers:
            return self
        parents = tuple(SERVER if parent in self.routers else parent for parent in self.parents)
        return _Overlay(self.clients, parents, self.routers)

    def backhaul_between(self, node: int, peer: int) -> int | None:
        """The edge whose backhaul joins two peers of the overlay. None if one is a client."""
        above, below = sorted((node, peer))
        return below if above == SERVER and below >= self.clients else None

    @property
    def inner_nodes(self) -> Sequence[int]:
        """Those that have children."""
        return list(self._children)

    def is_client(self, node: int) -> bool:
        return 0 <= node < self.clients

    def parent(self, node: int) -> int | None:
        return None if node == SERVER else self.parents[node]

    def children(self, node: int) -> Sequence[int]:
        return self._children.get(node, ())

    def clients_of(self, node: int) -> list[int]:
        return [child for child in self.children(node) if self.is_client(child)]

    def peers(self, node: int) -> Sequence[int]:
        """The nodes that are one link away."""
        parent = self.parent(node)
        return self.children(node) if parent is None else [parent, *self.children(node)]

    @cached_property
    def links(self) -> list[DirectedLink]:
        """A link's place here is its number in every table."""
        links = []
        for node, parent in enumerate(self.parents):
            ends = {"uplink": (node, parent), "downlink": (parent, node)}
            links += [DirectedLink(node, direction, *ends[direction]) for direction in DIRECTIONS]
        return links

    def toward(self, direction: Direction) -> slice:
        """Picks one direction's rows, node by node, from a table with a row for each link."""
        return slice(DIRECTIONS.index(direction), self.link_count, len(DIRECTIONS))

    @property
    def link_count(self) -> int:
        return len(DIRECTIONS) * len(self.parents)

    def link_number(self, source: int, destination: int) -> int:
        """Raises KeyError unless the two are peers."""
        if 0 <= source < len(self.parents) and self.parents[source] == destination:
            return 2 * source
        if 0 <= destination < len(self.parents) and self.parents[destination] == source:
            return 2 * destination + 1
        raise KeyError((source, destination))

    def link_name(self, number: int) -> str:
        return f"{self.name_of(self.links[number].node)} {self.links[number].direction}"

    def name_of(self, node: int) -> str:
        return name_of(node) if node < self.clients else f"edge-{node - self.clients}"

    def link(self, source: int, destination: int) -> DirectedLink:
        return self.links[self.link_number(source, destination)]

    def next_hop(self, node: int, destination: int) -> int:
        """The peer of `node` that lies on the route to `destination`."""
        while (above := self.parent(destination)) is not None:
            if above == node:
                return destination
            destination = above
        return self.parents[node]

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(self.parents):
            children.setdefault(parent, []).append(node)
        return children


class _Overlay(Topology, frozen=True, dict=True):
    """Its routers keep their numbers, but are nobody's children."""

    def children(self, node: int) -> Sequence[int]:
        return self._children_with_modems if node == SERVER else super().children(node)

    @cached_property
    def _children_with_modems(self) -> list[int]:
        return [child for child in self._children[SERVER] if child not in self.routers]
