"""What each client spends: bytes, air time and joules.

A cost goes to the row of the request that caused it. A round's own total is what all clients spent
while it ran, so the two differ where requests outlive their round. Work that is under way as a
round ends is paid for up to then, or an asynchronous job would get it for nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from operator import sub
from typing import TYPE_CHECKING

from testbed.core.counter_changes import changed_nodes
from testbed.core.events import Event
from testbed.core.events.learning import (
    ClientWorked,
    MessageDecoded,
    MessageSent,
    ReplyMissed,
    RoundEnded,
)
from testbed.core.events.link import Counts, LinkCounters
from testbed.core.events.run import ClientLost
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.results.clients import Clients, significant
from testbed.results.files import Row
from testbed.results.transfers import Transfer
from testbed.scenario import Scenario
from testbed.scenario.energy import Energy

if TYPE_CHECKING:
    from testbed.link.radio.survey import Survey

_PLACE = ("distance", "path_loss_db", "snr_db")
_NO_FIGURES = Energy()

_Span = tuple[float, float, MessageSent]
"""A transfer's start and end."""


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
        self._transfers: list[_Span] = []
        self._under_way: dict[tuple[int, Direction], MessageSent] = {}
        self._computing: dict[int, tuple[int, float]] = {}
        """By client: the round of a request that has arrived, and up to when its work is paid."""
        self._prepaid: dict[int, float] = {}
        """By client: the seconds of its present work that earlier rounds have paid for."""
        self._last_work: dict[int, ClientWorked] = {}
        self._closed_at = -math.inf
        self._computed: list[tuple[int, int, float]] = []
        self._quiet_since: dict[int, float] = {}
        self._survey: Survey | None = None

    def handle(self, event: Event) -> None:
        if isinstance(event, MessageSent) and event.client < len(self._devices):
            self._under_way[event.client, event.direction] = event
        match event:
            case MessageSent(direction="downlink", client=client) if client < len(self._devices):
                self._asked_in[client] = event.round
                self._active.add(client)
            case ClientWorked(client=client):
                self._computing.pop(client, None)
                self._last_work[client] = event
                unpaid = event.compute_seconds - self._prepaid.pop(client, 0.0)
                self._compute(client, event.round, unpaid)
            case MessageSent(direction="uplink") | MessageDecoded(direction="downlink"):
                work = self._devices[event.client].work if event.client in self._asked_in else None
                if work and work.codec:
                    self._compute(event.client, self._asked_in[event.client], event.codec_seconds)
            case ReplyMissed(unfinished=False) if event.round == self._asked_in.get(event.client):
                self._stop(event.client)
            case ClientLost():
                self._stop(event.client)
                self._prepaid.pop(event.client, None)

    def add_transfers(self, transfers: Iterable[Transfer]) -> None:
        for transfer in transfers:
            sent, last = transfer.sent, transfer.arrived or transfer.ended
            if not sent or sent.client >= len(self._devices):
                continue
            awaited = self._under_way.get(key := (sent.client, sent.direction)) is sent
            if awaited:
                del self._under_way[key]
            if last:
                self._transfers.append((sent.at, last.at, sent))
            if awaited and transfer.arrived and sent.direction == "downlink":
                # Its work may be heard of first.
                work, at = self._last_work.get(sent.client), transfer.arrived.at
                if not work or work.started_at < sent.at:
                    self._computing[sent.client] = sent.round, at

    def close_round(
        self, round: int, now: LinkCounters, before: LinkCounters, ended: RoundEnded | None = None
    ) -> float | None:
        """The joules since the last call. What came before round 1 counts as that round's."""
        until = ended.started_at + ended.seconds if ended else self._closed_at
        if ended and ended.updates_open:
            self._pay_up_to(until)
        for client, asked_in, joules in self._computed:
            self._spend(client, asked_in or round, "compute_joules", joules)
        busy: dict[tuple[int, Direction], dict[int, float]] = defaultdict(dict)
        for start, end, sent in sorted(self._transfers, key=lambda transfer: transfer[:2]):
            client, asked_in = sent.client, sent.round or round
            self._spend(client, asked_in, "radio_joules", self._during(sent, start, end))
            if (seconds := end - max(start, self._closed_at)) > 0:
                by_round = busy[client, sent.direction]
                by_round[asked_in] = by_round.get(asked_in, 0.0) + seconds
        # An idle client ignores a broadcast, so what was sent to a client does not make it active.
        active = self._active.union(changed_nodes(before.client_uplinks, now.client_uplinks))
        active.update(client for client, _ in (*busy, *self._under_way))
        for client in sorted(active.intersection(self._asked_in)):
            # Without a message of its own, a direction carries the other's acknowledgements.
            up, down = busy.get((client, "uplink")), busy.get((client, "downlink"))
            latest = {self._asked_in[client] or round: 1.0}
            self._on_the_link(client, up or down or latest, down or up or latest, now, before)
        self._computed, self._transfers, self._active, self._closed_at = [], [], set(), until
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

    def _stop(self, client: int) -> None:
        self._computing.pop(client, None)
        for direction in DIRECTIONS:
            self._under_way.pop((client, direction), None)

    def _pay_up_to(self, until: float) -> None:
        self._transfers += [(s.at, until, s) for s in self._under_way.values() if s.at < until]
        for client, (round, since) in self._computing.items():
            if since < until:
                self._computing[client] = round, until
                self._prepaid[client] = self._prepaid.get(client, 0.0) + until - since
                self._compute(client, round, until - since)

    def _compute(self, client: int, round: int, seconds: float) -> None:
        if client < len(self._devices) and (watts := self._energy_of(client).compute):
            self._computed.append((client, round, watts * seconds))

    def _during(self, sent: MessageSent, start: float, end: float) -> float:
        """Each transfer pays for the tail before it, and the first for the one after the last.

        No time is paid for twice, so a transfer may come again with a later end.
        """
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
        self,
        client: int,
        sending: Mapping[int, float],
        receiving: Mapping[int, float],
        now: LinkCounters,
        before: LinkCounters,
    ) -> None:
        """The counters name no request, so they are split by each round's seconds on the link."""
        energy = self._energy_of(client)
        up = _air_bytes(now.client_uplinks, client) - _air_bytes(before.client_uplinks, client)
        down = _air_bytes(now.client_downlinks, client)
        down -= _air_bytes(before.client_downlinks, client)
        for column, total, seconds, per_bit in (
            ("uplink_bytes", up, sending, energy.send_per_bit),
            ("downlink_bytes", down, receiving, energy.receive_per_bit),
        ):
            for round, count in _split(total, seconds).items():
                self._clients.spend(round, client, column, count)
                self._spend(client, round, "radio_joules", 8 * count * (per_bit or 0))
        if client in self._radios:
            on_air, radiated = map(sub, _air_time(now, client), _air_time(before, client))
            for asked_in, own in sending.items():
                part = own / sum(sending.values())
                self._clients.spend(asked_in, client, "airtime_seconds", part * on_air)
                if energy.radiated is not False:
                    self._spend(client, asked_in, "radio_joules", part * radiated)

    def _energy_of(self, client: int) -> Energy:
        return self._devices[client].energy or _NO_FIGURES

    def _spend(self, client: int, round: int, column: str, joules: float) -> None:
        if joules:
            self._joules += joules
            self._clients.spend(round, client, column, joules)


def _split(total: int, weights: Mapping[int, float]) -> dict[int, int]:
    """Into whole numbers that add up to it."""
    ends = [round(total * end / sum(weights.values())) for end in accumulate(weights.values())]
    return dict(zip(weights, map(sub, ends, [0, *ends]), strict=True))


def _air_bytes(counts: Sequence[Counts], client: int) -> int:
    return counts[client].air_bytes if counts else 0


def _air_time(counters: LinkCounters, client: int) -> tuple[float, float]:
    """The seconds in which it has sent, and the joules that it has radiated."""
    times = counters.air_time
    return (times.uplink_seconds[client], times.radiated_joules[client]) if times else (0.0, 0.0)
