"""A run as the terminal shows it: a line a round, a live status line, and a closing summary."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from testbed.core.events import Event
from testbed.core.events.learning import (
    MessageDecoded,
    MessageSent,
    Notice,
    ReplyMissed,
    RoundEnded,
    RoundStarting,
)
from testbed.core.events.link import LinkCounters
from testbed.core.events.run import ClientBack, ClientLost, Failed, RunEnded, RunStarted
from testbed.core.nodes import DIRECTIONS
from testbed.results import wording
from testbed.results.files import metrics_from_json, read_json
from testbed.results.traces import trace_lines
from testbed.scenario import Scenario

_TRACES_SHOWN = 10
_ROUNDS_ALWAYS_SHOWN = 50
_SHORTEST_MEASURE = 0.05  # Events come in batches, so rounds may seem to end at one moment.


def plain_console(stderr: bool = False) -> Console:
    """Prints users' text as it is, and never breaks a path across lines."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Progress:
    """The sink for the terminal. It must come after the Recorder, whose summary it prints."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario = scenario
        self._folder = folder
        self._out = plain_console()
        self._errors = plain_console(stderr=True)
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=self._out, transient=True, refresh_per_second=4)
        self._round = 0
        self._rounds_ended, self._simulated = 0, 0.0
        self._first_end: tuple[float, float] | None = None
        """This machine's time and the simulated time, as round 1 ended."""
        self._printed_at = -math.inf
        self._pace = ""
        self._asked = self._replied = 0
        self._packets = self._packets_before = (0, 0)
        self._metric = ""
        self._missed: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._tracebacks: set[str] = set()

    def handle(self, event: Event) -> None:
        match event:
            case RunStarted():
                self._begin(event)
            case RoundStarting():
                self._round, self._asked, self._replied = event.round, 0, 0
                self._packets_before = self._packets
            case MessageSent(direction="downlink"):
                self._asked += 1
            case MessageDecoded(direction="uplink"):
                self._replied += 1
            case LinkCounters():
                self._packets = (event.downlink.packets, event.uplink.packets)
                self._show_status()
            case ReplyMissed(unfinished=False):
                self._missed[event.kind, event.cause].append(event.client)
                self._print_traceback(event.traceback)
            case RoundEnded():
                self._print_round(event)
            case Notice():
                self._out.print(f"Round {event.round}: {event.text}", style="yellow")
            case ClientLost():
                self._out.print(f"Client {event.client} is away: {event.cause}", style="yellow")
            case ClientBack():
                self._out.print(f"Client {event.client} has joined.")
            case Failed():
                self._print_traceback(event.traceback)
            case RunEnded():
                self._print_missed()
                if self._live.is_started:
                    self._live.stop()
                if not event.refused:
                    self._print_summary(read_json(self._folder / "summary.json"))

    def _begin(self, started: RunStarted) -> None:
        scenario = self._scenario
        congestion = getattr(scenario.transport.options, "congestion", None)
        transport = scenario.transport.name + (f" with {congestion}" if congestion else "")
        real = f"(runtime {started.runtime}, emulator {started.emulator})"
        self._out.print(
            f"Running {scenario.app.folder.name} with {wording.counted(scenario.clients, 'client')}"
            f" over {transport} {real if scenario.clock == 'real' else 'on the virtual clock'}."
        )
        lines = trace_lines(scenario)
        for line in lines[:_TRACES_SHOWN]:
            self._out.print(line)
        if more := lines[_TRACES_SHOWN:]:
            self._out.print(f"details.json describes {wording.counted(len(more), 'more trace')}.")
        self._show_status()
        if self._out.is_terminal:
            self._live.start()

    def _round_name(self, round: int) -> str:
        planned = self._scenario.planned_rounds
        return f"Round {round}/{planned}" if planned else f"Round {round}"

    def _packets_this_round(self) -> str:
        (down, up), (down_before, up_before) = self._packets, self._packets_before
        return f"packets {down - down_before:,} down, {up - up_before:,} up"

    def _show_status(self) -> None:
        parts = [
            self._round_name(self._round),
            f"{self._replied}/{self._asked} replies",
            self._metric,
            self._pace or self._packets_this_round(),
        ]
        status = "  ".join(filter(None, parts)) if self._round else "Loading the app"
        self._spinner.update(text=Text(status))

    def _print_round(self, ended: RoundEnded) -> None:
        if name := wording.main_metric(ended.metrics):
            self._metric = f"{name} {wording.metric_value(name, ended.metrics[name])}"
        if self._scenario.clock == "virtual":
            self._pace = self._pace_after(ended)
            if self._is_skipped(ended):
                return
        parts = [
            self._round_name(ended.round),
            wording.duration(ended.seconds),
            _updates_in(ended),
            self._metric if name else "",
            self._pace or self._packets_this_round(),
        ]
        self._out.print("  ".join(filter(None, parts)))
        self._print_missed()

    def _is_skipped(self, ended: RoundEnded) -> bool:
        """Thousands of rounds may pass in a minute. After the first few, one a second will do."""
        now, last = time.monotonic(), ended.round == self._scenario.planned_rounds
        if self._rounds_ended > _ROUNDS_ALWAYS_SHOWN and now - self._printed_at < 1 and not last:
            self._missed.clear()
            return True
        self._printed_at = now
        return False

    def _pace_after(self, ended: RoundEnded) -> str:
        """The simulated time, the speed-up and the time left. Round 1 holds the start-up."""
        self._rounds_ended += 1
        self._simulated += ended.seconds
        self._first_end = self._first_end or (time.monotonic(), self._simulated)
        parts = [f"{wording.duration(self._simulated)} simulated"]
        spent = time.monotonic() - self._first_end[0]
        if spent > _SHORTEST_MEASURE and self._rounds_ended > 1:
            parts.append(
                f"{wording.number((self._simulated - self._first_end[1]) / spent)}x real time"
            )
            if (left := (self._scenario.planned_rounds or 0) - ended.round) > 0:
                parts.append(f"{wording.duration(left * spent / (self._rounds_ended - 1))} left")
        return ", ".join(parts)

    def _print_missed(self) -> None:
        for (kind, cause), clients in self._missed.items():
            who = f"client{'s' if len(set(clients)) > 1 else ''} {wording.spans(clients)}"
            self._out.print(f"  No {kind} reply from {who}: {cause}", style="yellow")
        self._missed.clear()

    def _print_traceback(self, traceback: str) -> None:
        """Once only, since every client tends to fail in the same way."""
        if traceback and traceback not in self._tracebacks:
            self._tracebacks.add(traceback)
            console = self._out if self._live.is_started else self._errors
            console.print(traceback.rstrip(), style="red")

    def _print_summary(self, summary: dict[str, Any]) -> None:
        say = self._out.print
        say()
        if not summary["fidelity"]["ok"]:
            say("Warning: this run did not hold what the scenario asks for.", style="bold red")
        for note in summary["fidelity"]["notes"]:
            say(f"  {note}", style="red")
        for notice in summary["notices"]:
            say(notice, style="yellow")
        updates = summary["updates"]
        unfinished = updates.get("unfinished", 0)
        rounds = wording.counted(summary["rounds"], "round")
        parts = [f"{rounds} in {wording.duration(summary['seconds'])}"]
        if updates["expected"]:
            parts.append(f"{updates['delivered']} of {updates['expected']} updates delivered")
        if unfinished:
            parts.append(f"{unfinished} unfinished")
        say(f"{summary['status'].capitalize()}: {', '.join(parts)}.", style="bold")
        if self._scenario.clock == "virtual":
            wall = summary["wall_seconds"]
            pace = f"{wording.duration(wall)} here, {wording.number(summary['seconds'] / wall)}x"
            say(f"  These times are simulated. The run took {pace} real time.")
        if updates["delivered"] + unfinished < updates["expected"]:
            say("  clients.csv names each lost update and its cause.", style="yellow")
        if scoring := summary["scoring_seconds"]:
            say(f"  Scoring on the server took {wording.duration(scoring)} more.")
        for name, value in metrics_from_json(summary["metrics"]).items():
            say(f"  {name} {wording.metric_value(name, value)}")
        if target := summary.get("target"):
            say(f"  target: {_reached(target)}")
        for direction in DIRECTIONS:
            say(f"  {direction}: {_traffic(summary[direction])}")
        if (joules := summary.get("energy_joules")) is not None:
            say(f"  energy of all clients: {wording.number(joules)} J")
        say(f"Results: {self._folder}", style="bold")


def _updates_in(ended: RoundEnded) -> str:
    if ended.updates_open or ended.updates_delivered > ended.updates_expected:
        arrived = wording.counted(ended.updates_delivered, "update")
        return f"{arrived}, {ended.updates_open} under way"
    expected = ended.updates_expected
    return f"{ended.updates_delivered}/{expected} updates" if expected else ""


def _reached(target: dict[str, Any]) -> str:
    goal = f"{target['metric']} {wording.metric_value(target['metric'], target['value'])}"
    if not target["reached"]:
        return f"{goal} was not reached"
    spent = f"{wording.duration(target['seconds'])} and {wording.size(target['air_bytes'])}"
    if (joules := target.get("energy_joules")) is not None:
        spent += f", with {wording.number(joules)} J"
    return f"{goal} in round {target['round']}, after {spent}"


def _traffic(counts: dict[str, int]) -> str:
    packets = (
        f" ({counts['packets']:,} packets offered, {counts['dropped']:,} lost,"
        f" {counts['overflowed']:,} overflowed)"
    )
    coded = counts["payload_bytes"] != counts["raw_bytes"]
    return (
        f"{wording.size(counts['raw_bytes'])} of messages"
        + (f", {wording.size(counts['payload_bytes'])} after the codec" if coded else "")
        + f", {wording.size(counts['air_bytes'])} on the air"
        + (packets if counts["packets"] or not counts["air_bytes"] else "")  # `ideal` has none.
    )
