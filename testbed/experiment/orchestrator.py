"""Leads a run's processes through start-up, the rounds and the end, and relays their events."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from testbed.core.errors import shortage_behind
from testbed.core.events import Event
from testbed.core.events.learning import (
    AppFinished,
    ClientBusy,
    ClientWorked,
    Notice,
    NoTraining,
    Proceed,
    ReplyMissed,
    RoundEnded,
    RoundStarting,
)
from testbed.core.events.link import (
    AirReady,
    LinkCounters,
    RadioOrder,
    ReadCounters,
    SetRouter,
    StartClock,
)
from testbed.core.events.run import (
    Failed,
    ModelSaved,
    ModelSaving,
    Ready,
    Stop,
)
from testbed.core.nodes import SERVER
from testbed.core.outages import Outages
from testbed.experiment.nodes import Launcher, Node
from testbed.experiment.processes import HOST_GONE, Process, Processes, describe_exit
from testbed.runtime.child import describe_failure
from testbed.runtime.protocol import Exited
from testbed.scenario import Scenario
from testbed.scenario.edge import faults_by_node

_POLL_SECONDS = 0.1
_COUNTER_SECONDS = 0.5
_CLOSING_SECONDS = 30
_GRACE_SECONDS = 2
_SLOW_START_SECONDS = 60
# Once a run is cut short: for the server and the modems, then for the air, then for a blocked call.
_STOPPING_SECONDS = 1.5
_AIR_SECONDS = 0.3
_STUCK_SECONDS = 0.4
SLOW_DISK_BYTES_A_SECOND = 10e6


class RunFailed(Exception):
    def __init__(self, failure: Failed, rounds_started: int = 0) -> None:
        super().__init__(failure.cause)
        self.failure = failure
        self.rounds_started = rounds_started


class Orchestrator:
    """Its methods raise RunFailed or KeyboardInterrupt; `finish` may follow either."""

    def __init__(
        self,
        scenario: Scenario,
        processes: Processes,
        launcher: Launcher,
        publish: Callable[[Event], None],
        interrupted: threading.Event,
    ) -> None:
        self._scenario = scenario
        self._processes = processes
        self._launcher = launcher
        self._sink = publish
        self._interrupted = interrupted
        self._air: Process | None = None
        self._emulator: str | None = None
        self._nodes: dict[int, Node] = {}
        self._faults, self._outages = faults_by_node(scenario), Outages(scenario.topology)
        self._routers_up = set(scenario.topology.routers)
        self._dying: list[Process] = []
        self._from_server: deque[Event] = deque()
        self._counters_owed = 0
        self._failure: Failed | None = None
        self._finishing = False
        self._app_finished = False
        self._cut_short_at = math.inf
        self._patience = _STOPPING_SECONDS
        self._writing_seconds = 0.0
        self._round = 0
        """The number of the latest round. An app's own numbers may skip some."""
        self.rounds_started = 0

    def wire(self, in_containers: bool, pcap: bool) -> str:
        """Brings the links up, and returns the emulator that shapes them."""
        self._air = self._launcher.start_air(in_containers, pcap)
        self._launcher.preload(self._scenario.topology.nodes)
        self._wait(lambda: self._emulator is not None)
        assert self._emulator
        return self._emulator

    def run(self) -> None:
        """Starts the nodes, and returns when the ServerApp has."""
        late = {node: faults.join for node, faults in self._faults.items() if faults.join > 1}
        for node in self._scenario.topology.nodes:
            if not self._processes.has_host(node):
                cause = describe_exit(HOST_GONE)
                name = self._scenario.topology.name_of(node)
                raise RunFailed(Failed(f"The {name} did not start: {cause}."))
            if node not in late:
                self._nodes[node] = self._launcher.start(node)
        self._wait_until_ready()
        for node, join in late.items():
            self._switch_router(node, up=False)
            self._announce_loss(node, f"it joins in round {join}")
        self._nodes[SERVER].app.tell(Proceed())
        while True:
            if not self._wait(lambda: bool(self._from_server), _COUNTER_SECONDS):
                self._read_counters()
                continue
            event = self._from_server.popleft()
            if isinstance(event, RoundStarting):
                self._start_round(event)
                continue
            self._read_counters()
            self._publish(event)
            if isinstance(event, AppFinished):
                return

    def finish(self) -> None:
        """Silences the nodes, then gathers the model and the accounts of the modems and the air.

        After Ctrl-C or a failure it goes on without those that are late.
        """
        self._finishing = True
        if not self._app_finished:
            self._cut_short()
        modems = [node.modem for node in self._nodes.values() if node.modem.ready]
        apps = []
        for number, node in self._nodes.items():
            # After a whole run, each app is left to flush its files and close its lifespan.
            if self._app_finished or (number == SERVER and node.app.ready):
                apps.append(node.app)
            else:
                self._processes.kill(node.app)
        for process in apps + modems:
            process.tell(Stop())
        self._wait(lambda: not any(p.alive for p in modems + apps), _CLOSING_SECONDS)
        for process in modems + apps:
            self._processes.kill(process)
        self._allow(_AIR_SECONDS)
        self._read_counters()
        for event in self._from_server:
            if isinstance(event, RoundEnded):
                self._publish(event)
        if (air := self._air) and self._emulator and modems + apps:
            air.tell(Stop())
            self._wait(lambda: not air.alive, _CLOSING_SECONDS)

    def check_closing(self) -> None:
        """A capture or a table may have found the disk full only as it was closed."""
        if self._failure and self._failure.shortage:
            raise RunFailed(self._failure)

    def is_stuck(self) -> bool:
        """Whether it should have ended by now, as when it writes to a process that is stopped."""
        return self._seconds_left() < -_STUCK_SECONDS

    def _cut_short(self) -> None:
        self._cut_short_at = min(self._cut_short_at, time.monotonic())

    def _seconds_left(self) -> float:
        if self._interrupted.is_set():
            self._cut_short()
        return self._cut_short_at + self._patience + self._writing_seconds - time.monotonic()

    def _allow(self, seconds: float) -> None:
        """At least this long from now, also where the model is written or given up."""
        self._writing_seconds = 0
        self._patience += max(seconds - self._seconds_left(), 0)

    def _publish(self, event: Event) -> None:
        try:
            self._sink(event)
        except OSError as error:
            if not shortage_behind(error):
                raise
            self._failure = self._failure or describe_failure(error)

    def _start_round(self, event: RoundStarting) -> None:
        self._read_counters()
        self._publish(event)
        self._lose_hung_clients()
        self._apply_faults(event.round)
        if not self.rounds_started and self._air:
            clock = StartClock(time.monotonic())
            self._air.tell(clock)
            self._publish(clock)
        self.rounds_started += 1
        self._round = event.round
        self._nodes[SERVER].app.tell(Proceed())

    def _lose_hung_clients(self) -> None:
        """A client interrupts its own app at the deadline, but cannot in compiled code."""
        now = time.monotonic()
        late = [node.app for node in self._nodes.values() if node.app.busy_until < now]
        self._wait(
            lambda: not any(app.alive and app.busy_until < now for app in late), _GRACE_SECONDS
        )
        for app in late:
            if app.busy_until < now:
                self._lose(app.node, "it hung past the deadline")

    def _apply_faults(self, round_number: int) -> None:
        """Also brings back each client or edge that died without the scenario asking for it."""
        starting = []
        for node, faults in self._faults.items():
            present = faults.present_in(round_number)
            if cause := faults.cause_in(round_number):
                self._lose(node, cause)
            if present and node not in self._nodes and node not in self._routers_up:
                starting.append(node)
        # The old modem must have let go of its port.
        self._wait(lambda: not any(process.alive for process in self._dying))
        self._dying.clear()
        for node in starting:
            if not self._switch_router(node, up=True) and self._processes.has_host(node):
                self._nodes[node] = self._launcher.start(node)
        self._wait_until_ready()
        for node in starting:
            if node in self._nodes or node in self._routers_up:
                self._announce(self._outages.regain(node))

    def _switch_router(self, node: int, up: bool) -> bool:
        """Returns whether the node is a router, and was not yet as it should be."""
        if node not in self._scenario.topology.routers or up == (node in self._routers_up):
            return False
        self._routers_up ^= {node}
        assert self._air
        self._air.tell(SetRouter(node, up))
        return True

    def _lose(self, number: int, cause: str) -> None:
        node = self._nodes.pop(number, None)
        for process in node.processes if node else ():
            self._processes.kill(process)
            self._dying.append(process)
        if node or self._switch_router(number, up=False):
            self._announce_loss(number, cause)

    def _announce_loss(self, node: int, cause: str) -> None:
        back_in = self._faults[node].next_presence(self._round + 1)
        can_start = node in self._scenario.topology.routers or self._processes.has_host(node)
        self._announce(self._outages.lose(node, cause, back_in if can_start else None))

    def _announce(self, events: Iterable[Event]) -> None:
        for event in events:
            for number in (self._outages.edge_to_tell(event), SERVER):
                if number in self._nodes:
                    self._nodes[number].app.tell(event)
            self._publish(event)

    def _read_counters(self) -> None:
        if (air := self._air) and self._emulator:
            self._counters_owed += 1
            air.tell(ReadCounters())
            self._wait(lambda: not (self._counters_owed and air.alive), _CLOSING_SECONDS)

    def _wait_until_ready(self) -> None:
        """With no deadline, since an app may download its data as it is imported."""

        def unready() -> Iterator[int]:
            return (number for number, node in self._nodes.items() if not node.ready)

        def all_ready() -> bool:
            return next(unready(), None) is None

        if not self._wait(all_ready, _SLOW_START_SECONDS):
            name = self._scenario.topology.name_of(next(unready()))
            text = f"The {name} is still loading the app. If it hangs, logs/{name}.log may say why."
            self._publish(Notice(self._round + 1, text))
            self._wait(all_ready)

    def _wait(self, done: Callable[[], bool], seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            if not self._finishing:
                if self._failure:
                    raise RunFailed(self._failure)
                if self._interrupted.is_set():
                    raise KeyboardInterrupt
            if done() or time.monotonic() >= deadline or self._seconds_left() <= 0:
                return done()
            for process, event in self._processes.poll(_POLL_SECONDS):
                self._on_event(process, event)

    def _on_event(self, process: Process | None, event: Event) -> None:
        match event:
            case Failed():
                self._failure = self._failure or event
            case ModelSaving(size=size):
                self._writing_seconds = size / SLOW_DISK_BYTES_A_SECOND
            case ModelSaved():
                self._allow(0)
                self._publish(event)
            case Ready() if process:
                process.ready = True
            case RadioOrder():
                if self._air and (self._scenario.network.radios or self._scenario.network.cells):
                    self._air.tell(event)
            case NoTraining():
                self._nodes[SERVER].app.tell(event)
            case ClientBusy(deadline=deadline) if process:
                process.busy_until = deadline
            case ClientWorked() if process:
                process.busy_until = math.inf
                self._publish(event)
            case ReplyMissed(client=client, timed_out=True) if client in self._nodes:
                # The client's own deadline is later by the time that a packet takes to reach it.
                app, now = self._nodes[client].app, time.monotonic()
                if now < app.busy_until < now + _GRACE_SECONDS / 2:
                    app.busy_until = now
                self._publish(event)
            case Exited(status=status) if process:
                self._on_exit(process, describe_exit(status))
            case AirReady(emulator=emulator):
                self._emulator = emulator
            case RoundStarting() | RoundEnded() | AppFinished():
                self._app_finished |= isinstance(event, AppFinished)
                self._from_server.append(event)
            case _:
                self._counters_owed -= isinstance(event, LinkCounters)
                self._publish(event)

    def _on_exit(self, process: Process, cause: str) -> None:
        if self._finishing or self._app_finished or process in self._dying:
            return
        if process.node in self._faults and (process.ready or self.rounds_started):
            self._lose(process.node, cause if process.role == "app" else f"its modem died: {cause}")
        elif not self._failure:
            self._failure = Failed(f"The {process.name} ended early: {cause}. See logs/.")
