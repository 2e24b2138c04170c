"""Live metrics of runs, served for Prometheus. Totals are counted as summary.json counts them."""

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    Metric,
    MetricsHandler,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from testbed.core.errors import InputError
from testbed.core.events import Event, Sink
from testbed.core.events.edges import EdgeBack, EdgeLost, Forwarded
from testbed.core.events.learning import InitialMetrics, MessageSent, RoundEnded, RoundStarting
from testbed.core.events.link import Counts, LinkCounters
from testbed.core.events.run import ClientBack, ClientLost, RoundCosted, RunEnded, RunStarted
from testbed.core.events.transport import Arrived
from testbed.core.nodes import DIRECTIONS, MAX_CLIENTS, Direction
from testbed.results.edges import BackhaulSends, counts_of
from testbed.scenario import Scenario

_ALL = "all"
_STATUSES = ("running", "completed", "failed", "interrupted")
_BUCKETS = [float(f"{step}e{power}") for power in range(-3, 4) for step in (1, 2, 5)]
_LINK_COUNTERS = {
    "packets": ("packets", "Packets offered to the link"),
    "wire_bytes": ("wire_bytes", "IP bytes offered to the link"),
    "air_bytes": ("air_bytes", "IP bytes that were sent, without those that overflowed a queue"),
    "dropped": ("dropped_packets", "Packets that the loss model dropped"),
    "overflowed": ("overflowed_packets", "Packets that found a queue full"),
}
# Just over the scrape interval that most Prometheus servers are given.
_LAST_SCRAPE_SECONDS = 16
_QUIET_SECONDS = 2
_REQUEST_SECONDS = 5
# A long sweep would otherwise make every scrape slower than the last.
_KEEP_SECONDS = 60


def run_label(name: str) -> str:
    """Without the characters that mean something in a dashboard's query."""
    return re.sub(r"[^\w/=%.-]", "_", name)


class RunMetrics:
    """A sink. Another thread may collect at any time."""

    def __init__(self, scenario: Scenario, name: str) -> None:
        self.run = run_label(name)
        self.status = "running"
        self._lock = threading.Lock()
        self._clients = range(scenario.clients if scenario.clients <= MAX_CLIENTS else 0)
        """Those with series of their own. Thousands would make a scrape take seconds."""
        self._labels: Sequence[int | str] = self._clients or [_ALL]
        self._edges, self._backhaul_sends = scenario.topology.edges, BackhaulSends(scenario)
        self._edges_down: set[int] = set()
        self._info = {
            "app": scenario.app.folder.name,
            "transport": scenario.transport.name,
            "clients": str(scenario.clients),
            "seed": str(scenario.seed),
        }
        self._round = 0
        self._updates_expected = self._updates_delivered = self._updates_open = 0
        self._app_metrics: Mapping[str, float] = {}
        self._joules: dict[tuple[()], float] = {}
        self._snr_db: dict[tuple[int], float] = {}
        self._absent: set[int] = set()
        idle = [Counts()] * scenario.clients
        self._link = LinkCounters(Counts(), Counts(), idle, idle)
        self._raw_bytes: Counter[tuple[Direction, int | str]] = Counter()
        self._payload_bytes: Counter[tuple[Direction, int | str]] = Counter()
        self._half_known: dict[tuple[int, int, Direction], float] = {}
        self._round_times = _histogram("round", "The time of each round.")
        self._transfer_times = _histogram(
            "transfer", "From handing a message to the transport until it has arrived.", "direction"
        )
        # A series that starts at zero lets a rate see its first value.
        self._round_times.labels(self.run)
        for direction in DIRECTIONS:
            self._transfer_times.labels(self.run, direction)

    def handle(self, event: Event) -> None:
        with self._lock:
            if self._edges and self._handle_backhaul(event):
                return
            match event:
                case RunStarted():
                    self._info |= {"runtime": event.runtime, "emulator": event.emulator}
                case InitialMetrics():
                    self._app_metrics = event.metrics
                case RoundStarting():
                    self._round = event.round
                case RoundEnded():
                    self._round_times.labels(self.run).observe(event.seconds)
                    self._updates_expected += event.updates_expected
                    self._updates_delivered += event.updates_delivered
                    self._updates_open = event.updates_open
                    self._app_metrics = event.metrics
                case MessageSent():
                    self._count(event)
                    self._time_transfer(event)
                case Arrived():
                    self._time_transfer(event)
                case RoundCosted():
                    if event.joules is not None:
                        self._joules[()] = self._joules.get((), 0) + event.joules
                    if self._clients:
                        self._snr_db |= {(client,): snr for client, snr in event.snr_db.items()}
                case LinkCounters():
                    self._link = event
                case ClientLost():
                    self._absent.add(event.client)
                case ClientBack():
                    self._absent.discard(event.client)
                case RunEnded():
                    self.status = event.status

    def collect(self) -> list[Metric]:
        with self._lock:
            histograms = [*self._round_times.collect(), *self._transfer_times.collect()]
            backhauls = self._backhauls() if self._edges else ()
            return [*self._learning(), *self._messages(), *self._packets(), *backhauls, *histograms]

    def _count(self, sent: MessageSent) -> None:
        label = sent.client if self._clients or sent.client in self._edges else _ALL
        self._raw_bytes[sent.direction, label] += sent.raw_bytes
        self._payload_bytes[sent.direction, label] += sent.payload_bytes

    def _handle_backhaul(self, event: Event) -> bool:
        """Returns whether the event says nothing of the clients' links."""
        if sent := self._backhaul_sends.of(event):
            self._count(sent)
        match event:
            case EdgeLost():
                self._edges_down.add(event.edge)
            case EdgeBack():
                self._edges_down.discard(event.edge)
            case Forwarded() if (event.message, event.client, "downlink") in self._half_known:
                self._half_known[event.message, event.client, "downlink"] = event.at
        return isinstance(event, MessageSent | Arrived) and event.client in self._edges

    def _backhauls(self) -> Iterator[Metric]:
        links = {(way, n): (way, edge) for way in DIRECTIONS for n, edge in enumerate(self._edges)}
        for name, when, sizes in (
            ("raw_bytes", "before", self._raw_bytes),
            ("payload_bytes", "after", self._payload_bytes),
        ):
            values = {labels: sizes[link] for labels, link in links.items()}
            meaning = f"Bytes of messages on each backhaul, {when} the codec."
            yield self._family(f"backhaul_{name}_total", meaning, values, "direction", "edge")
        counts = {labels: counts_of(self._link, edge, way) for labels, (way, edge) in links.items()}
        for field, (name, meaning) in _LINK_COUNTERS.items():
            values = {labels: getattr(each, field) for labels, each in counts.items()}
            meaning += ", for each backhaul."
            yield self._family(f"backhaul_{name}_total", meaning, values, "direction", "edge")
        up = {(number,): edge not in self._edges_down for number, edge in enumerate(self._edges)}
        yield self._family("edge_up", "1 for an edge that is up.", up, "edge")

    def _time_transfer(self, event: MessageSent | Arrived) -> None:
        """The two ends report in either order."""
        key = (event.message, event.client, event.direction)
        if key in self._half_known:
            seconds = abs(event.at - self._half_known.pop(key))
            self._transfer_times.labels(self.run, event.direction).observe(seconds)
        else:
            self._half_known[key] = event.at

    def _learning(self) -> Iterator[Metric]:
        if "runtime" in self._info:
            described = {tuple(self._info.values()): 1}
            yield self._family("run_info", "What the run consists of.", described, *self._info)
        statuses = {(status,): status == self.status for status in _STATUSES}
        yield self._family("run_status", "1 for the status that the run has.", statuses, "status")
        yield self._family("round", "The round that is under way.", {(): self._round})
        absent = {(): len(self._absent)}
        yield self._family("absent_clients", "Clients that are dead or have not joined.", absent)
        yield self._family("energy_joules_total", "What all clients have spent.", self._joules)
        meaning = "Each client's uplink SNR as its latest round began."
        yield self._family("client_snr_db", meaning, self._snr_db, "client")
        latest = {(name,): value for name, value in self._app_metrics.items()}
        yield self._family("app_metric", "The app's metrics of the last round.", latest, "name")
        meaning = "Training replies that were under way when the last round ended."
        yield self._family("updates_unfinished", meaning, {(): self._updates_open})
        for outcome, count in {
            "expected": self._updates_expected,
            "delivered": self._updates_delivered,
            "lost": self._updates_expected - self._updates_delivered - self._updates_open,
        }.items():
            meaning = f"Training replies that were {outcome}."
            yield self._family(f"updates_{outcome}_total", meaning, {(): count})

    def _messages(self) -> Iterator[Metric]:
        links = [(direction, client) for direction in DIRECTIONS for client in self._labels]
        for name, meaning, sizes in (
            ("raw_bytes_total", "Bytes of messages before the codec.", self._raw_bytes),
            ("payload_bytes_total", "Bytes of messages after the codec.", self._payload_bytes),
        ):
            values = {link: sizes[link] for link in links}
            yield self._family(name, meaning, values, "direction", "client")
        ratios = {}
        for direction in DIRECTIONS:
            raw = sum(self._raw_bytes[direction, client] for client in self._labels)
            if payload := sum(self._payload_bytes[direction, client] for client in self._labels):
                ratios[(direction,)] = raw / payload
        yield self._family(
            "compression_ratio", "Raw bytes over payload bytes.", ratios, "direction"
        )

    def _packets(self) -> Iterator[Metric]:
        for field, (name, meaning) in _LINK_COUNTERS.items():
            totals = {(way,): getattr(getattr(self._link, way), field) for way in DIRECTIONS}
            yield self._family(f"{name}_total", f"{meaning}.", totals, "direction")
            each = {
                (way, client): getattr(counts, field)
                for way in DIRECTIONS
                for client, counts in zip(
                    self._clients, getattr(self._link, f"client_{way}s"), strict=False
                )
            }
            meaning += ", for each client. A broadcast counts for all of them."
            yield self._family(f"client_{name}_total", meaning, each, "direction", "client")

    def _family(self, name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
        """`values` has a tuple of label values for each key."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"testbed_{name}", meaning, labels=["run", *labels])
        for key, value in values.items():
            family.add_metric([self.run, *map(str, key)], float(value))
        return family


def _histogram(subject: str, meaning: str, *labels: str) -> Histogram:
    name = f"testbed_{subject}_duration_seconds"
    return Histogram(name, meaning, ["run", *labels], buckets=_BUCKETS, registry=None)


class Exporter(Collector):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scraped = threading.Event()
        self._runs: dict[RunMetrics, float | None] = {}
        """Each run, with the time at which its end was first served."""

    def sink(self, scenario: Scenario, name: str) -> Sink:
        """The sink for a run, whose metrics carry the name as their `run` label."""
        metrics = RunMetrics(scenario, name)
        with self._lock:
            self._runs[metrics] = None
        return metrics

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        now = time.monotonic()
        with self._lock:
            self._scraped.set()
            for run, served in list(self._runs.items()):
                if served and now - served > _KEEP_SECONDS:
                    del self._runs[run]
                    continue
                if run.status != "running":
                    self._runs[run] = served or now
                for family in run.collect():
                    if families.setdefault(family.name, family) is not family:
                        families[family.name].samples += family.samples
        return list(families.values())

    def await_last_scrape(self) -> None:
        """An earlier one may have timed out while this process was busy, so it does not count."""
        with self._lock:
            self._scraped.clear()
            statuses = {run.status for run in self._runs}
        if statuses and "interrupted" not in statuses and not self._scraped.wait(_QUIET_SECONDS):
            print(f"Waiting up to {_LAST_SCRAPE_SECONDS} s for a last scrape.", file=sys.stderr)
            self._scraped.wait(_LAST_SCRAPE_SECONDS - _QUIET_SECONDS)


@contextmanager
def serving(port: int, address: str = "127.0.0.1") -> Iterator[Exporter]:
    """On leaving, waits for one more scrape, so that Prometheus has the last round."""
    disable_created_metrics()
    exporter = Exporter()
    registry = CollectorRegistry()
    registry.register(exporter)

    class Handler(MetricsHandler.factory(registry)):  # type: ignore[misc]
        timeout = _REQUEST_SECONDS

    try:
        server = ThreadingHTTPServer((address, port), Handler)
    except OSError as error:
        raise InputError(
            f"--metrics-port: cannot listen on port {port} of {address}: {error.strerror}. "
            "Name another port."
        ) from None
    server.daemon_threads = False  # Closing then waits for a response that is on its way.
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield exporter
        exporter.await_last_scrape()
    finally:
        server.shutdown()
        server.server_close()
