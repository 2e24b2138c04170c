"""The second hop: each backhaul's transfers and traffic, and what each edge did in each round."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testbed.core.events import Event
from testbed.core.events.edges import BACKHAUL_MESSAGES, EdgeBack, EdgeLost, EdgeRoundEnded, Wrapped
from testbed.core.events.learning import MessageDecoded, MessageSent
from testbed.core.events.link import Counts, LinkCounters
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import DIRECTIONS, SERVER, Direction
from testbed.results import transfers
from testbed.results.files import GrowingTable, Row
from testbed.results.transfers import microseconds
from testbed.scenario import Scenario

COLUMNS = (
    "round",
    "edge",
    "group",
    "edge_rounds",
    "seconds",
    "updates_expected",
    "updates_delivered",
    *(f"{way}_{count}" for way in DIRECTIONS for count in ("packets", "bytes")),
    "cause",
)
TRANSFER_COLUMNS = tuple("edge" if name == "client" else name for name in transfers.COLUMNS)
_SIZES = ("raw_bytes", "payload_bytes")


class BackhaulSends:
    """The MessageSent of each message on a backhaul.

    A relay knows neither the round nor the raw size of what it carries. Those come from the
    message's own MessageSent, which another process reports, before or after.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._clients = scenario.clients
        relays = (edge for edge in scenario.edges if edge.settings.aggregate == "store")
        self._stored = {client for edge in relays for client in edge.clients}
        self._halves: dict[tuple[int, int, Direction], MessageSent | Wrapped] = {}

    def of(self, event: Event) -> MessageSent | None:
        if isinstance(event, MessageSent) and event.client >= self._clients:
            return event
        if not isinstance(event, MessageSent | Wrapped) or event.client not in self._stored:
            return None
        key = (event.message, event.client, event.direction)
        match event, self._halves.pop(key, None):
            case (MessageSent() as sent, Wrapped() as outer) | (
                Wrapped() as outer,
                MessageSent() as sent,
            ):
                raw_bytes = sent.raw_bytes + outer.payload_bytes - sent.payload_bytes
                which = (outer.backhaul_message, outer.edge, outer.direction, outer.at)
                return MessageSent(*which, sent.round, sent.kind, raw_bytes, outer.payload_bytes, 0)
        # The server wraps a request before it reports it, and names only its first client.
        if isinstance(event, Wrapped) or event.direction == "uplink":
            self._halves[key] = event
        return None


@dataclass
class _EdgeRounds:
    ended: list[EdgeRoundEnded] = field(default_factory=list)

    def row(self) -> Row:
        if not self.ended:
            return {}
        return {
            "edge_rounds": len(self.ended),
            "seconds": microseconds(sum(each.seconds for each in self.ended)),
            "updates_expected": sum(each.updates_expected for each in self.ended),
            "updates_delivered": sum(each.updates_delivered for each in self.ended),
        }


class EdgeTables:
    """Writes backhaul.csv and edges.csv. In these, edges count from 0."""

    def __init__(
        self, scenario: Scenario, folder: Path, on_sent: Callable[[MessageSent], None]
    ) -> None:
        self._scenario, self._on_sent = scenario, on_sent
        self._sends, self._transfers = BackhaulSends(scenario), transfers.Transfers(folder)
        self.store = self._transfers.store
        self._transfers_csv = GrowingTable(folder / "backhaul.csv", TRANSFER_COLUMNS)
        self._edges_csv = GrowingTable(folder / "edges.csv", COLUMNS)
        self._decided: list[transfers.Transfer] = []
        self._bytes: dict[Direction, Counter[str]] = {way: Counter() for way in DIRECTIONS}
        self._rounds: defaultdict[int, _EdgeRounds] = defaultdict(_EdgeRounds)
        self._down: dict[int, str] = {}
        self._counts = {(edge.node, way): Counts() for edge in scenario.edges for way in DIRECTIONS}
        self._counts_written = dict(self._counts)

    def handle(self, event: Event) -> bool:
        """Returns whether the event is of a backhaul, and so none of the clients' tables'."""
        if sent := self._sends.of(event):
            self._bytes[sent.direction].update({key: getattr(sent, key) for key in _SIZES})
            self._decided += self._transfers.add(sent)
            self._on_sent(sent)
        match event:
            case SendEnded() | Arrived() | MessageDecoded() if self._is_edge(event.client):
                self._decided += self._transfers.add(event)
                return True
            case LinkCounters():
                self._counts = {key: counts_of(event, *key) for key in self._counts}
            case EdgeRoundEnded():
                self._rounds[event.edge].ended.append(event)
            case EdgeLost():
                self._down[event.edge] = event.cause
                self._transfers.cut_off([event.edge])
            case EdgeBack():
                self._down.pop(event.edge, None)
        return sent is event

    def write_round(self, round: int, origin: float) -> None:
        """Like the packets, an edge round is booked to the server's round in which it ends."""
        rows = []
        for number, edge in enumerate(self._scenario.edges):
            row = {"round": round, "edge": number, "group": edge.group}
            row |= self._rounds.pop(edge.node, _EdgeRounds()).row()
            for way in DIRECTIONS:
                now, before = self._counts[edge.node, way], self._counts_written[edge.node, way]
                row[f"{way}_packets"] = now.packets - before.packets
                row[f"{way}_bytes"] = now.wire_bytes - before.wire_bytes
            rows.append(row | {"cause": self._down.get(edge.node, "")})
        self._counts_written = self._counts
        self._edges_csv.append(rows)
        decided, self._decided = self._decided + self._transfers.take_decided(), []
        self._transfers_csv.append(list(self._rows(decided, origin)))

    def finish(
        self, origin: float, completed: bool, renumbered: Callable[[Iterable[Row]], Iterable[Row]]
    ) -> None:
        if not completed:
            self._transfers.cut_off(self._scenario.topology.edges)
        self._transfers_csv.replace(renumbered(self._rows(self._transfers.everything(), origin)))

    def summary(self) -> dict[str, dict[str, int]]:
        """With the keys of the clients' links. A relay of packets knows of no messages."""
        return {
            way: {key: self._bytes[way][key] for key in _SIZES}
            | {
                key: sum(getattr(self._counts[e.node, way], key) for e in self._scenario.edges)
                for key in Counts.__struct_fields__
            }
            for way in DIRECTIONS
        }

    def _is_edge(self, node: int) -> bool:
        return node >= self._scenario.clients

    def _rows(self, decided: Iterable[transfers.Transfer], origin: float) -> Iterable[Row]:
        for transfer in decided:
            row = dict(transfer.row(origin))
            row["edge"] = row.pop("client") - self._scenario.clients
            row["message"] -= BACKHAUL_MESSAGES
            yield row


def counts_of(counters: LinkCounters, edge: int, direction: Direction) -> Counts:
    rows: list[Counts] = getattr(counters, f"client_{direction}s")
    return rows[edge] if edge < len(rows) else Counts()


def describe_topology(scenario: Scenario) -> dict[str, Any]:
    """For details.json: who hangs on whom, and over what."""
    return {
        "direct_clients": scenario.topology.clients_of(SERVER),
        "edges": [
            {
                "edge": number,
                "group": edge.group,
                "clients": list(edge.clients),
                "aggregate": edge.settings.aggregate,
                "rounds": edge.settings.rounds,
                "transport": edge.transport.name,
                "backhaul": edge.link.written(),
                "cell": edge.cell.written() if edge.cell else None,
            }
            for number, edge in enumerate(scenario.edges)
        ],
    }
