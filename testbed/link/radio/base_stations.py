"""Carries out the servers' orders: the shares of each band, the powers, and who gets multicasts."""

from collections import defaultdict

import numpy as np

from testbed.core.compiler import compile_for
from testbed.core.events.link import ClientsAsked, RadioAssigned, RadioOrder
from testbed.core.nodes import DIRECTIONS
from testbed.link.model.state import Table
from testbed.link.network import NetworkSpec
from testbed.link.radio.carriers import set_share, wake
from testbed.link.radio.tables import RadioState


class Shares:
    """One cell's split of its band. Only a client with an open request has a share."""

    def __init__(self, splits: bool) -> None:
        self._splits = splits
        self._equal: dict[int, float] = {}
        self.assigned: dict[int, float] = {}
        self.open: dict[int, None] = {}

    def of(self, client: int) -> float:
        return self.assigned.get(client, self._equal.get(client, 0.0)) * (client in self.open)

    def ask(self, clients: list[int], busy: list[int]) -> None:
        """The new ones split what is free. If that is under half their due, the others shrink."""
        self.open = dict.fromkeys(busy + clients)
        self._equal = {client: self._equal[client] for client in busy if client in self._equal}
        new = [client for client in clients if client not in self.assigned]
        if self._splits and new:
            due = self._room() * len(new) / (len(new) + len(self._holders()))
            if self._free() < due / 2:
                self.make_room(due)
            self._equal |= dict.fromkeys(new, max(self._free(), 0.0) / len(new))

    def make_room(self, wanted: float = 0.0) -> None:
        holders = self._holders()
        if self._free() < wanted and (held := sum(holders.values())):
            factor = max(self._room() - wanted, 0.0) / held
            self._equal |= {client: share * factor for client, share in holders.items()}

    def _holders(self) -> dict[int, float]:
        return {each: share for each, share in self._equal.items() if each not in self.assigned}

    def _room(self) -> float:
        return max(1 - sum(self.assigned.get(client, 0.0) for client in self.open), 0.0)

    def _free(self) -> float:
        return self._room() - sum(self._holders().values())


class BaseStations:
    """The radio must have run up to the time of each call."""

    def __init__(self, network: NetworkSpec, radio: RadioState) -> None:
        self._topology, self._radios, self._radio = network.topology, network.radios, radio
        self._cells: dict[int, Shares] = {}
        for client, own in network.radios.items():
            if (parent := self._topology.parents[client]) not in self._cells:
                self._cells[parent] = Shares(own.scheduler == "fdma")
        links = np.arange(self._topology.link_count)
        self._flows = {way: links[self._topology.toward(way)] for way in DIRECTIONS}
        self._set_shares = compile_for(_set_shares, radio, 0.0, links, np.zeros(1))

    def start_clock(self, at: float) -> None:
        radio = self._radio
        radio.totals[0].origin = at
        waiting = np.flatnonzero(radio.flows["is_queued"])
        self._set_shares(radio, at, waiting, radio.flows["share"][waiting])

    def obey(self, now: float, order: RadioOrder) -> None:
        match order:
            case ClientsAsked():
                busy = self._by_cell(order.busy)
                for parent, clients in self._by_cell(order.clients).items():
                    cell = self._cells[parent]
                    before = cell.open
                    cell.ask(clients, busy[parent])
                    self._apply(now, parent, list(before | cell.open))
            case RadioAssigned():
                for parent, clients in self._by_cell(list(order.shares | order.powers)).items():
                    self._assign(now, parent, clients, order)

    def _assign(self, now: float, parent: int, clients: list[int], order: RadioAssigned) -> None:
        cell, terminals = self._cells[parent], self._radio.terminals
        grew = False
        for client in clients:
            before = cell.of(client)
            if share := order.shares.get(client):
                cell.assigned[client] = share
            elif client in order.shares:
                cell.assigned.pop(client, None)
            grew |= cell.of(client) > before
            if client in order.powers:
                terminals["power"][client] = order.powers[client] or terminals["max_power"][client]
        if grew:
            cell.make_room()
        self._apply(now, parent, list(cell.open) if grew else clients)

    def _apply(self, now: float, parent: int, clients: list[int]) -> None:
        cell, radio, members = self._cells[parent], self._radio, self._topology.clients_of(parent)
        shares = np.array([cell.of(client) for client in clients], float)
        for flows in self._flows.values():
            self._set_shares(radio, now, flows[clients], shares)
        downlinks = self._flows["downlink"][members]
        if cell.open:
            radio.flows["is_recipient"][downlinks] = False
            radio.flows["is_recipient"][self._flows["downlink"][list(cell.open)]] = True
        held = radio.flows["share"][downlinks]
        bands = [radio.flows["band"][flows[members[0]]] for flows in self._flows.values()]
        radio.bands["granted"][bands] = granted = held.sum()
        # A multicast goes on its recipients' shares if all have one, and is else scheduled.
        whole = granted * (np.count_nonzero(held) == len(cell.open))
        multicast = radio.bands["multicast"][[radio.flows["band"][downlinks[0]]]]
        self._set_shares(radio, now, multicast, np.array([whole]))

    def _by_cell(self, clients: list[int]) -> dict[int, list[int]]:
        cells = defaultdict(list)
        for client in clients:
            if client in self._radios:
                cells[self._topology.parents[client]].append(client)
        return cells


def _set_shares(radio: RadioState, now: float, flows: Table, shares: Table) -> None:
    for place in range(len(flows)):
        set_share(radio, flows[place], now, shares[place])
        scheduled = radio.bands[radio.flows[flows[place]].band].carrier
        if radio.carriers[scheduled].flows:
            wake(radio, scheduled, now)
