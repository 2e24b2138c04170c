"""The network to emulate: a topology, and the settings of its links and cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from testbed.core.nodes import SERVER, Direction
from testbed.core.topology import Topology
from testbed.link.settings import Cell, ClientLink, DirectedLinkSettings, Link, Phase, resolve


@dataclass(frozen=True)
class NetworkSpec:
    topology: Topology
    links: Sequence[ClientLink]
    """Of each node from 0 on: the link to its parent."""
    cells: Mapping[int, Cell] = field(default_factory=dict)
    """By parent: the capacity that its children share."""
    seed: int = 0
    pcap_folder: Path | None = None

    @classmethod
    def star(cls, link: Any, clients: int = 1, cell: Any = None, seed: int = 0) -> Self:
        """From `link` and `cell` as a scenario writes them. A list gives each client's link."""
        written, copies = (link, 1) if isinstance(link, list) else ([link], clients)
        links = [resolve(Link.model_validate(one)) for one in written] * copies
        cells = {SERVER: Cell.model_validate(cell)} if cell else {}
        return cls(Topology.star(len(links)), links, cells, seed)

    @property
    def mtu(self) -> int:
        return self.links[0].mtu

    def directed_links(self) -> list[DirectedLinkSettings]:
        """The settings of each of `topology.links`."""
        return [getattr(self.links[link.node], link.direction) for link in self.topology.links]

    def cell(self, parent: int, direction: Direction) -> Phase | None:
        return self.cells[parent].toward(direction) if parent in self.cells else None
