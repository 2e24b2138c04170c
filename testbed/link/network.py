"""The network to emulate: a topology, and the settings of its links and cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from testbed.core.nodes import DIRECTIONS, SERVER, Direction
from testbed.core.topology import Topology
from testbed.link.radio.settings import Radio, resolve_radio
from testbed.link.settings import Cell, ClientLink, DirectedLinkSettings, Link, Phase, resolve
from testbed.link.traffic import Source


@dataclass(frozen=True)
class NetworkSpec:
    topology: Topology
    links: Sequence[ClientLink]
    """Of each node from 0 on: the link to its parent."""
    cells: Mapping[int, Cell] = field(default_factory=dict)
    """By parent: the capacity that its children share."""
    seed: int = 0
    pcap_folder: Path | None = None
    radios: Mapping[int, Radio] = field(default_factory=dict)
    """By client. Those of one parent make a cell."""

    @classmethod
    def star(
        cls, link: Any, clients: int = 1, cell: Any = None, seed: int = 0, radio: Any = None
    ) -> Self:
        """From these keys as a scenario writes them. A list gives each client's link or radio."""
        written, copies = (link, 1) if isinstance(link, list) else ([link], clients)
        links = [resolve(Link.model_validate(one)) for one in written] * copies
        cells = {SERVER: Cell.model_validate(cell)} if cell else {}
        written, copies = (radio, 1) if isinstance(radio, list) else ([radio], len(links))
        radios = [resolve_radio([Radio.model_validate(one)]) for one in written if one] * copies
        by_client = {client: one for client, one in enumerate(radios) if one}
        return cls(Topology.star(len(links)), links, cells, seed, radios=by_client)

    @property
    def mtu(self) -> int:
        return self.links[0].mtu

    def directed_links(self) -> list[DirectedLinkSettings]:
        """The settings of each of `topology.links`."""
        return [getattr(self.links[link.node], link.direction) for link in self.topology.links]

    def has_radio(self, parent: int) -> bool:
        return any(child in self.radios for child in self.topology.children(parent))

    def cell(self, parent: int, direction: Direction) -> Phase | None:
        return self.cells[parent].toward(direction) if parent in self.cells else None


class Place(NamedTuple):
    """A queue with competing traffic: that of a link, or of the link's cell."""

    name: str
    direction: Direction
    link: int
    is_cell: bool
    sources: list[Source]


def places_of(network: NetworkSpec) -> Iterator[Place]:
    topology = network.topology
    for direction in DIRECTIONS:
        numbers = range(topology.link_count)[topology.toward(direction)]
        for node, link in enumerate(network.links):
            if sources := getattr(link, direction).traffic:
                name = (
                    f"{topology.name_of(node)} {'link' if topology.is_client(node) else 'backhaul'}"
                )
                yield Place(name, direction, numbers[node], False, sources)
        for parent, cell in network.cells.items():
            if (sources := cell.traffic_toward(direction)) and (own := topology.clients_of(parent)):
                name = f"{topology.name_of(parent)} cell"
                yield Place(name, direction, numbers[own[0]], True, sources)
