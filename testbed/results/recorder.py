"""Writes a run's tables and summary from its events.

Rows are appended as they happen, and until the run ends summary.json says `interrupted`, so the
folder is true whenever the process dies. At the end the tables are written once more, in order
and with whatever stragglers reported after their round.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from testbed.core.errors import suggest
from testbed.core.events import Event
from testbed.core.events.edges import Forwarded
from testbed.core.events.learning import (
    ClientWorked,
    InitialMetrics,
    LateMetrics,
    MessageDecoded,
    MessageSent,
    Notice,
    ReplyMissed,
    RoundEnded,
    RoundStarting,
    StaleUpdate,
)
from testbed.core.events.link import Counts, LinkCounters, StartClock
from testbed.core.events.run import (
    ClientBack,
    ClientLost,
    ModelSaved,
    RoundCosted,
    RunEnded,
    RunStarted,
)
from testbed.core.events.transport import Arrived, ModemAccount, SendEnded
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.results import clients, floor, transfers
from testbed.results.costs import Costs
from testbed.results.edges import EdgeTables, describe_topology
from testbed.results.fidelity import Fidelity
from testbed.results.files import FORMAT, GrowingTable, Row, metrics_to_json, write_json
from testbed.results.participation import Participation
from testbed.results.records import Records
from testbed.results.spill_store import SpillStore
from testbed.results.target import spent_until
from testbed.results.traces import summarize_traces
from testbed.results.tracks import write_tracks
from testbed.results.transfers import microseconds
from testbed.scenario import Scenario
from testbed.scenario.defaults import changed_keys

ROUND_COLUMNS = (
    "round",
    "seconds",
    "train_seconds",
    "updates_expected",
    "updates_delivered",
    "gnb_packets",
    "ue_packets",
    "gnb_bytes",
    "ue_bytes",
    "evaluations_expected",
    "evaluations_delivered",
    "timeouts",
    *floor.UNKNOWN,
    "start",
    "scoring_seconds",
    "paused_seconds",
    "gnb_air_bytes",
    "ue_air_bytes",
    "energy_joules",
)
_TIMES = ("seconds", "scoring_seconds", "paused_seconds")
_SUMMARY_SECONDS = 0.5
_ROWS_AT_ONCE = 1000
_NO_COUNTS = LinkCounters(Counts(), Counts(), [], [])


class Recorder:
    """The sink that fills a run's folder."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario = scenario
        self._folder = folder
        self._began, self._summary_at = time.monotonic(), -math.inf
        self._virtual = virtual = scenario.clock == "virtual"
        devices = scenario.devices()
        limited = {each.client for each in devices if each.resources and each.resources.cpus}
        reliable = scenario.transport.plugin.reliable
        self._fidelity = Fidelity(limited, reliable, virtual, scenario.topology.name_of)
        self._records = Records(scenario.messages)
        self._participation = Participation(scenario.clients)
        self._transfers = transfers.Transfers(folder)
        self._clients = clients.Clients([device.group for device in devices], folder, not virtual)
        self._costs = Costs(scenario, self._clients)
        self._floors = floor.Floors(scenario, folder)
        self._rounds: SpillStore[dict[str, Any]] = SpillStore(folder, dict)
        parts = (self._transfers, self._clients, self._floors)
        self._stores: list[SpillStore[Any]] = [self._rounds, *(part.store for part in parts)]
        self._edges = EdgeTables(scenario, folder, self._floors.add) if scenario.edges else None
        self._stores += [self._edges.store] if self._edges else []
        self._rounds_csv = GrowingTable(folder / "rounds.csv", ROUND_COLUMNS)
        self._transfers_csv = GrowingTable(folder / "transfers.csv", transfers.COLUMNS)
        self._clients_csv = GrowingTable(folder / "clients.csv", clients.COLUMNS)

        self._started = RunStarted("", "", {}, {})
        self._origin: float | None = None
        self._first_sent = math.inf
        self._current_round = 0
        self._unwritten: RoundEnded | None = None
        self._rounds_finished = 0
        self._times = dict.fromkeys(_TIMES, 0.0)
        self._updates_open = 0
        self._late_metrics: list[LateMetrics] = []
        self._updates = Counter(expected=0, delivered=0)
        self._metrics: dict[str, float] = {}
        self._counters = self._counters_written = _NO_COUNTS
        self._bytes: dict[Direction, Counter[str]] = {way: Counter() for way in DIRECTIONS}
        self._notices: list[str] = []
        if virtual and scenario.runtime != "auto":
            self._notices.append("runtime had no effect: the virtual clock starts no nodes.")
        if keys := ", ".join(scenario.layers.overridden()):
            self._notices.append(f"{keys} had no effect: the population sets it for every client.")
        self._transfer_rows: list[Row] = []
        self._derived: list[Event] = []
        self._model_sha256: str | None = None
        self._details: dict[str, Any] = {
            "format": FORMAT,
            "scenario": scenario.written(),
            "changed": changed_keys(scenario),
            "initial_metrics": {},
            "modems": {},
            "traces": summarize_traces(scenario),
            **({"topology": describe_topology(scenario)} if scenario.edges else {}),
        }
        write_json(folder / "details.json", self._details)
        self._write_summary(RunEnded("interrupted"))

    def handle(self, event: Event) -> None:
        self._fidelity.handle(event)
        self._records.handle(event)
        if self._edges and self._edges.handle(event):
            return
        self._costs.handle(event)
        match event:
            case MessageSent():
                sizes = {"raw_bytes": event.raw_bytes, "payload_bytes": event.payload_bytes}
                self._bytes[event.direction].update(sizes)
                self._first_sent = min(self._first_sent, event.at)
                self._clients.add(event)
                self._floors.add(event)
                self._append_transfers(self._transfers.add(event))
            case SendEnded() | Arrived() | MessageDecoded():
                self._append_transfers(self._transfers.add(event))
            case Forwarded():
                self._transfers.forwarded(event)
            case ReplyMissed(unfinished=True):
                self._clients.add(event)
                self._transfers.leave_unfinished(event)
            case ClientWorked() | ReplyMissed() | StaleUpdate():
                self._clients.add(event)
            case LinkCounters():
                self._counters = event
            case StartClock():
                self._origin = event.at
            case RoundStarting():
                self._current_round = event.round
                self._close_round()
                if self._summary_is_due():
                    self._write_summary(RunEnded("interrupted"))
            case RoundEnded():
                self._close_round()
                self._unwritten = event
                self._clients.end_round(event)
            case ClientLost():
                self._clients.absent[event.client] = event.cause
                self._transfers.cut_off([event.client])
            case ClientBack():
                self._clients.absent.pop(event.client, None)
            case RunStarted():
                self._started = event
            case InitialMetrics():
                self._details["initial_metrics"] = metrics_to_json(event.metrics)
            case LateMetrics():
                self._late_metrics.append(event)
            case Notice():
                self._notices.append(f"Round {event.round}: {event.text}")
            case ModemAccount():
                self._details["modems"][self._scenario.topology.name_of(event.node)] = event
                for key in filter(None, str(event.details.get("without_effect", "")).split(", ")):
                    self._notices.append(f"link.{key} had no effect: ideal sends no packets.")
            case ModelSaved():
                self._model_sha256 = event.sha256
            case RunEnded():
                self._finish(event)

    def _summary_is_due(self) -> bool:
        """On the virtual clock, hundreds of rounds may start in a second."""
        if self._virtual and time.monotonic() - self._summary_at < _SUMMARY_SECONDS:
            return False
        self._summary_at = time.monotonic()
        return True

    def take_derived(self) -> list[Event]:
        """What it has worked out since the last call, for the other sinks."""
        derived, self._derived = self._derived, []
        return derived

    def _append_transfers(self, decided: list[transfers.Transfer], closing: bool = False) -> None:
        self._costs.add_transfers(decided)
        # What is sent before round 1 has no clock yet, and is written at the end.
        if self._origin:
            self._transfer_rows += [transfer.row(self._origin) for transfer in decided]
        if closing or not self._virtual or len(self._transfer_rows) >= _ROWS_AT_ONCE:
            rows, self._transfer_rows = self._transfer_rows, []
            self._transfers_csv.append(rows)

    def _close_round(self) -> None:
        """A round's packets run up to the start of the next, so that the rows add up."""
        ended, self._unwritten = self._unwritten, None
        if not ended:
            return
        origin = self._origin = self._origin or ended.started_at
        now, before = self._counters, self._counters_written
        evaluations = self._clients.replies(self._filed_under(ended.round), "evaluate")
        self._append_transfers(self._transfers.take_decided(), closing=True)
        joules = self._costs.close_round(self._filed_under(ended.round), now, before, ended)
        row = {
            "round": ended.round,
            "seconds": microseconds(ended.seconds),
            "train_seconds": microseconds(ended.train_seconds),
            "updates_expected": ended.updates_expected,
            "updates_delivered": ended.updates_delivered,
            "gnb_packets": now.downlink.packets - before.downlink.packets,
            "ue_packets": now.uplink.packets - before.uplink.packets,
            "gnb_bytes": now.downlink.wire_bytes - before.downlink.wire_bytes,
            "ue_bytes": now.uplink.wire_bytes - before.uplink.wire_bytes,
            "evaluations_expected": evaluations[0],
            "evaluations_delivered": evaluations[1],
            "timeouts": self._clients.timeouts(self._filed_under(ended.round)),
            **self._floor_of(ended.round),
            "start": microseconds(ended.started_at - origin),
            "scoring_seconds": microseconds(ended.scoring_seconds),
            "paused_seconds": microseconds(ended.paused_seconds),
            "gnb_air_bytes": now.downlink.air_bytes - before.downlink.air_bytes,
            "ue_air_bytes": now.uplink.air_bytes - before.uplink.air_bytes,
            "energy_joules": joules,
            **ended.metrics,
        }
        self._counters_written, self._metrics = now, ended.metrics
        self._rounds.edit(ended.round).update(row)
        self._rounds_finished += 1
        for name in _TIMES:
            self._times[name] += round(getattr(ended, name), 6)
        self._updates_open = ended.updates_open
        self._updates.update(expected=ended.updates_expected, delivered=ended.updates_delivered)
        self._clients_csv.append(rows := self._client_rows(ended.round))
        snrs = {each["client"]: each["snr_db"] for each in rows if each.get("snr_db") is not None}
        self._derived.append(RoundCosted(row["energy_joules"], snrs))
        self._rounds_csv.append([row])
        if self._edges:
            self._edges.write_round(ended.round, origin)
        for store in self._stores:
            store.spill()

    def _filed_under(self, round: int) -> int:
        """A job that starts no round counts as round 1, though its events say 0."""
        return round if self._current_round else 0

    def _renumbered(self, rows: Iterable[Row]) -> Iterable[Row]:
        if self._rounds_finished and not self._current_round:
            return ({**row, "round": 1} for row in rows)
        return rows

    def _floor_of(self, round: int) -> Row:
        round = self._filed_under(round)
        # A reply that was never sent has no size.
        return floor.UNKNOWN if self._clients.missed_any(round) else self._floors.of(round)

    def _finish(self, ended: RunEnded) -> None:
        self._close_round()
        origin = self._origin or self._first_sent
        for late in self._late_metrics:
            if self._rounds.read(late.round):
                self._rounds.edit(late.round).update(late.metrics)
            if late.round == self._current_round:
                self._metrics = self._metrics | late.metrics
        if ended.status != "completed":
            self._transfers.cut_off(range(self._scenario.clients))
        if self._current_round and not self._rounds.read(self._current_round):
            self._costs.add_transfers(self._transfers.take_decided())
            self._costs.close_round(self._current_round, self._counters, self._counters_written)
            self._counters_written = self._counters
        transfer_rows = (each.row(origin) for each in self._transfers.everything())
        self._transfers_csv.replace(self._renumbered(transfer_rows))
        self._rounds_csv.replace({**row, **self._floor_of(row["round"])} for row in self._rounds)
        client_rows = self._participation.counted(self._all_client_rows())
        self._clients_csv.replace(self._renumbered(client_rows))
        if self._edges:
            self._edges.finish(origin, ended.status == "completed", self._renumbered)
        self._check_target()
        self._details |= self._records.details() | self._participation.details()
        if self._rounds_finished:
            self._notices += self._records.notices() + self._costs.notices()
        if self._rounds_finished and self._scenario.network.radios:
            seconds = max(row["start"] + row["seconds"] for row in self._rounds)
            self._notices += write_tracks(self._scenario, self._folder, seconds)
        write_json(self._folder / "details.json", self._details)
        self._write_summary(ended, final=True)
        for store in self._stores:
            store.close()

    def _all_client_rows(self) -> Iterator[Row]:
        for row in self._rounds:
            yield from self._client_rows(row["round"])
        if self._current_round and not self._rounds.read(self._current_round):
            yield from self._client_rows(self._current_round)

    def _client_rows(self, round: int) -> list[Row]:
        ended = self._rounds.read(round)
        rows = self._clients.rows(self._filed_under(round), finished=bool(ended))
        return self._costs.complete(rows, ended.get("start"))

    def _check_target(self) -> None:
        columns = self._rounds_csv.columns
        target = self._scenario.target
        if self._rounds_finished and target and target.metric not in columns:
            names = [name for name in columns if name not in ROUND_COLUMNS]
            hint = suggest(target.metric, names) if names else ""
            self._notices.append(
                f"target.metric: the app gave no '{target.metric}'. {hint}".strip()
            )

    def _write_summary(self, ended: RunEnded, final: bool = False) -> None:
        def traffic(direction: Direction) -> dict[str, int]:
            sizes = {key: self._bytes[direction][key] for key in ("raw_bytes", "payload_bytes")}
            return sizes | msgspec.structs.asdict(getattr(self._counters, direction))

        unfinished = {"unfinished": self._updates_open} if self._updates_open else {}
        summary: dict[str, Any] = {
            "format": FORMAT,
            "status": ended.status,
            "error": ended.error,
            **msgspec.structs.asdict(self._started),
            "clock": self._scenario.clock,
            "rounds": self._rounds_finished,
            **{name: microseconds(seconds) for name, seconds in self._times.items()},
            "wall_seconds": round(time.monotonic() - self._began, 3),
            "metrics": metrics_to_json(self._metrics),
            "updates": dict(self._updates) | unfinished,
            **{direction: traffic(direction) for direction in DIRECTIONS},
            **({"backhaul": self._edges.summary()} if self._edges else {}),
            **self._fidelity.traffic(),
            **(self._participation.summary() if final else {}),
            "energy_joules": self._costs.total(),
            "fidelity": self._fidelity.verdict(),
            "notices": list(dict.fromkeys(self._notices)),
            "model_sha256": self._model_sha256,
        }
        if final and (target := self._scenario.target):
            spent = spent_until(self._rounds, target)
            summary["target"] = target.written() | {"reached": bool(spent)}
            summary["target"] |= asdict(spent) if spent else {}
        write_json(self._folder / "summary.json", summary)
