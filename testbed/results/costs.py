"""What each client spends: bytes, air time and joules.

A cost goes to the row of the request that caused it. A round's own total is what all clients spent
while it ran, so the two differ where requests outlive their round.
"""

import math
from collections.abc import Iterable, Sequence
from operator import sub
from typing import TYPE_CHECKING

from testbed.core.counter_changes import changed_nodes
from testbed.core.events import Event
from testbed.core.events.learning import ClientWorked, MessageDecoded, MessageSent
from testbed.core.events.link import Counts, LinkCounters
from testbed.results.clients import Clients, significant
from testbed.results.files import Row
from testbed.results.transfers import Transfer
from testbed.scenario import Scenario
from testbed.scenario.energy import Energy

if TYPE_CHECKING:
    from testbed.link.radio.survey import Survey

_PLACE = ("distance", "path_loss_db", "snr_db")
_NO_FIGURES = Energy()


class Costs:
    """A sink. Its work grows with the clients that are asked, not with those that idle."""

    def __init__(self, scenario: Scenario, clients: Clients) -> None:
        self._scenario, self._clients = scenario, clients
        self._devices = scenario.devices()
        self._radios = scenario.network.radios
        self._counted = bool(self._radios) or bool(scenario.distinct("energy"))
        self._joules = self._joules_before = 0.0
        self._asked_in: dict[int, int] = {}
        """The round of each client's latest request."""
        self._active: set[int] = set()
        self._transfers: list[tuple[float, float, MessageSent]] = []
        self._computed: list[tuple[int, int, float]] = []
        self._quiet_since: dict[int, float] = {}
        self._survey: Survey | None = None

    def handle(self, event: Event) -> None:
        match event:
            case MessageSent(direction="downlink", client=client) if client < len(self._devices):
                self._asked_in[client] = event.round
                self._active.add(client)
            case ClientWorked():
                self._compute(event.client, event.round, event.compute_seconds)
            case MessageSent(direction="uplink") | MessageDecoded(direction="downlink"):
                work = self._devices[event.client].work if event.client in self._asked_in else None
                if work and work.codec:
                    self._compute(event.client, self._asked_in[event.client], event.codec_seconds)

    def add_transfers(self, transfers: Iterable[Transfer]) -> None:
        for transfer in transfers if self._counted else ():
            sent, last = transfer.sent, transfer.arrived or transfer.ended
            if sent and last and sent.client < len(self._devices):
                self._transfers.append((sent.at, last.at, sent))

    def close_round(self, round: int, now: LinkCounters, before: LinkCounters) -> float | None:
        """The joules since the last call. What came before round 1 counts as that round's."""
        for client, asked_in, joules in self._computed:
            self._spend(client, asked_in or round, "compute_joules", joules)
        for start, end, sent in sorted(self._transfers, key=lambda transfer: transfer[:2]):
            joules = self._during(sent, start, end)
            self._spend(sent.client, sent.round or round, "radio_joules", joules)
        # An idle client ignores a broadcast, so what was sent to a client does not make it active.
        senders = changed_nodes(before.client_uplinks, now.client_uplinks)
        for client in sorted(self._active.union(senders)):
            if client in self._asked_in:
                self._on_the_link(client, self._asked_in[client] or round, now, before)
        self._computed, self._transfers, self._active = [], [], set()
        spent, self._joules_before = self._joules - self._joules_before, self._joules
        return significant(spent) if self._counted else None

    def total(self) -> float | None:
        """The joules of all clients. None for a scenario with neither `energy` nor `radio`."""
        return significant(self._joules) if self._counted else None

    def complete(self, rows: Sequence[Row], start: float | None) -> list[Row]:
        """Rows of one round, with where each client was at its start, and 0 for what it saved."""
        clients = [row["client"] for row in rows]
        places = self._places(clients, start) if self._radios and start is not None else {}
        return [
            {**self._unspent(client), **places.get(client, {}), **row}
            for client, row in zip(clients, rows, strict=True)
        ]

    def notices(self) -> list[str]:
        figures = self._scenario.distinct("energy")
        if figures and all(each.compute is None for each in figures):
            return ["energy_joules leaves out computing. Add its power, like energy.compute: 2W."]
        return []

    def _unspent(self, client: int) -> Row:
        energy, radio = self._energy_of(client), client in self._radios
        radiates = radio and energy.radiated is not False
        return {
            "airtime_seconds": 0.0 if radio else None,
            "uplink_bytes": 0,
            "downlink_bytes": 0,
            "compute_joules": None if energy.compute is None else 0.0,
            "radio_joules": 0.0 if radiates or energy.counts_radio else None,
        }

    def _places(self, clients: list[int], start: float) -> dict[int, Row]:
        network = self._scenario.network
        if not self._survey:
            from testbed.link.radio.survey import Survey  # Loads numba.

            self._survey = Survey(network.topology, self._radios, network.seed)
        clients = [client for client in clients if client in self._radios]
        places = (
            self._survey.at(start, clients, rates=False)[list(_PLACE)].tolist() if clients else []
        )
        return {
            client: {
                name: round(value, 3) if math.isfinite(value) else None
                for name, value in zip(_PLACE, place, strict=True)
            }
            for client, place in zip(clients, places, strict=True)
        }

    def _compute(self, client: int, round: int, seconds: float) -> None:
        if client < len(self._devices) and (watts := self._energy_of(client).compute):
            self._computed.append((client, round, watts * seconds))

    def _during(self, sent: MessageSent, start: float, end: float) -> float:
        """Each transfer pays for the tail before it, and the first for the one after the last."""
        energy = self._energy_of(sent.client)
        quiet_since = self._quiet_since.get(sent.client, -math.inf)
        self._quiet_since[sent.client] = max(quiet_since, end)
        gap, tail_time = max(start - quiet_since, 0), energy.tail_time or 0
        watts = energy.send if sent.direction == "uplink" else energy.receive
        return (
            (watts or 0) * max(end - max(start, quiet_since), 0)
            + (energy.tail or 0) * min(gap, tail_time)
            + (energy.promotion or 0) * (gap > tail_time)
        )

    def _on_the_link(
        self, client: int, round: int, now: LinkCounters, before: LinkCounters
    ) -> None:
        up = _air_bytes(now.client_uplinks, client) - _air_bytes(before.client_uplinks, client)
        down = _air_bytes(now.client_downlinks, client)
        down -= _air_bytes(before.client_downlinks, client)
        self._clients.spend(round, client, "uplink_bytes", up)
        self._clients.spend(round, client, "downlink_bytes", down)
        energy = self._energy_of(client)
        joules = 8 * (up * (energy.send_per_bit or 0) + down * (energy.receive_per_bit or 0))
        if client in self._radios:
            seconds, radiated = map(sub, _air_time(now, client), _air_time(before, client))
            self._clients.spend(round, client, "airtime_seconds", seconds)
            joules += radiated if energy.radiated is not False else 0
        self._spend(client, round, "radio_joules", joules)

    def _energy_of(self, client: int) -> Energy:
        return self._devices[client].energy or _NO_FIGURES

    def _spend(self, client: int, round: int, column: str, joules: float) -> None:
        if joules:
            self._joules += joules
            self._clients.spend(round, client, column, joules)


def _air_bytes(counts: Sequence[Counts], client: int) -> int:
    return counts[client].air_bytes if counts else 0


def _air_time(counters: LinkCounters, client: int) -> tuple[float, float]:
    """The seconds in which it has sent, and the joules that it has radiated."""
    times = counters.air_time
    return (times.uplink_seconds[client], times.radiated_joules[client]) if times else (0.0, 0.0)
