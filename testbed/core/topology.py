"""The shape of the network: its nodes, the links between them, and the routes over those."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import msgspec

from testbed.core.nodes import DIRECTIONS, SERVER, Direction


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

    @classmethod
    def star(cls, clients: int) -> Self:
        return cls(clients, (SERVER,) * clients)

    @property
    def nodes(self) -> range:
        return range(SERVER, len(self.parents))

    def is_client(self, node: int) -> bool:
        return 0 <= node < self.clients

    def parent(self, node: int) -> int | None:
        return None if node == SERVER else self.parents[node]

    def children(self, node: int) -> Sequence[int]:
        return self._children.get(node, ())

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

    def link_number(self, source: int, destination: int) -> int:
        """Raises KeyError unless the two are peers."""
        return self._numbers[source, destination]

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

    @cached_property
    def _numbers(self) -> dict[tuple[int, int], int]:
        return {(link.source, link.destination): n for n, link in enumerate(self.links)}
