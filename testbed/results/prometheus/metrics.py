"""One run's events as Prometheus metrics. Totals are counted as summary.json counts them."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from testbed.core.events import Event
from testbed.core.events.learning import InitialMetrics, MessageSent, RoundEnded, RoundStarting
from testbed.core.events.link import Counts, LinkCounters
from testbed.core.events.run import ClientBack, ClientLost, RunEnded, RunStarted
from testbed.core.events.transport import Arrived
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.scenario import Scenario

_STATUSES = ("running", "completed", "failed", "interrupted")
_BUCKETS = [float(f"{step}e{power}") for power in range(-3, 4) for step in (1, 2, 5)]
_LINK_COUNTERS = {
    "packets": ("packets", "Packets offered to the link"),
    "wire_bytes": ("wire_bytes", "IP bytes offered to the link"),
    "air_bytes": ("air_bytes", "IP bytes that were sent, without those that overflowed a queue"),
    "dropped": ("dropped_packets", "Packets that the loss model dropped"),
    "overflowed": ("overflowed_packets", "Packets that found a queue full"),
}


def run_label(name: str) -> str:
    """Without the characters that mean something in a dashboard's query."""
    return re.sub(r"[^\w/=%.-]", "_", name)


class RunMetrics:
    """A sink. Another thread may collect at any time."""

    def __init__(self, scenario: Scenario, name: str) -> None:
        self.run = run_label(name)
        self.status = "running"
        self._lock = threading.Lock()
        self._clients = range(scenario.topology.clients)
        self._info = {
            "app": scenario.app.folder.name,
            "transport": scenario.transport.name,
            "clients": str(scenario.clients),
            "seed": str(scenario.seed),
        }
        self._round = 0
        self._updates_expected = self._updates_delivered = self._updates_open = 0
        self._app_metrics: Mapping[str, float] = {}
        self._absent: set[int] = set()
        idle = [Counts()] * scenario.clients
        self._link = LinkCounters(Counts(), Counts(), idle, idle)
        self._raw_bytes: Counter[tuple[Direction, int]] = Counter()
        self._payload_bytes: Counter[tuple[Direction, int]] = Counter()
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
                    self._raw_bytes[event.direction, event.client] += event.raw_bytes
                    self._payload_bytes[event.direction, event.client] += event.payload_bytes
                    self._time_transfer(event)
                case Arrived():
                    self._time_transfer(event)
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
            return [*self._learning(), *self._messages(), *self._packets(), *histograms]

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
        links = [(direction, client) for direction in DIRECTIONS for client in self._clients]
        for name, meaning, sizes in (
            ("raw_bytes_total", "Bytes of messages before the codec.", self._raw_bytes),
            ("payload_bytes_total", "Bytes of messages after the codec.", self._payload_bytes),
        ):
            values = {link: sizes[link] for link in links}
            yield self._family(name, meaning, values, "direction", "client")
        ratios = {}
        for direction in DIRECTIONS:
            raw = sum(self._raw_bytes[direction, client] for client in self._clients)
            if payload := sum(self._payload_bytes[direction, client] for client in self._clients):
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
                for client, counts in enumerate(getattr(self._link, f"client_{way}s"))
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
