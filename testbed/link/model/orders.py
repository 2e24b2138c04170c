"""Takes the clock's start and the servers' orders to the model, on either clock."""

import math

from testbed.core.events.link import RadioAssigned, RadioOrder
from testbed.core.nodes import DIRECTIONS
from testbed.link.model.build import start_clock
from testbed.link.model.state import BEFORE_THE_CLOCK, State
from testbed.link.network import NetworkSpec
from testbed.link.radio.base_stations import BaseStations


class Orders:
    def __init__(self, network: NetworkSpec, state: State) -> None:
        self._network, self._state = network, state
        self._stations = BaseStations(network, state.radio) if state.radio else None

    def start_clock(self, at: float) -> None:
        """Infinity: not yet. Until then a radio's channel runs from when it was built."""
        start_clock(self._state, BEFORE_THE_CLOCK if at == math.inf else at)
        if self._stations and at != math.inf:
            self._stations.start_clock(at)

    def obey(self, now: float, order: RadioOrder) -> None:
        """The cells must have run up to now."""
        if self._stations:
            self._stations.obey(now, order)
        for client, share in order.shares.items() if isinstance(order, RadioAssigned) else ():
            topology = self._network.topology
            for direction in DIRECTIONS:
                if cell := self._network.cell(topology.parents[client], direction):
                    link = self._state.links[topology.toward(direction)][client]
                    link.cap = (share or 0) * cell.rate / 8
