"""A run on the virtual clock: starts the simulator, and relays its events."""

import math
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.counter_changes import with_changes
from testbed.core.errors import InputError
from testbed.core.events import Event
from testbed.core.events.learning import AppFinished, RoundStarting
from testbed.core.events.link import CountersChanged, LinkCounters
from testbed.core.events.run import Failed, ModelSaving, RunStarted, SimulationOrder, Stop
from testbed.experiment import provenance
from testbed.experiment.interrupts import deferred_interrupts
from testbed.experiment.orchestrator import SLOW_DISK_BYTES_A_SECOND, RunFailed
from testbed.experiment.processes import describe_exit
from testbed.runtime.base import node_environment, python_path
from testbed.scenario import Scenario

MAX_WORKERS = 1024
_POLL_SECONDS = 0.1
_STOPPING_SECONDS = 5
_CLOSING_SECONDS = 30


@dataclass(frozen=True)
class SimulationOptions:
    """Where the ClientApps of a run on the virtual clock compute. No result depends on it."""

    workers: int | None = None
    ray: str | None = None

    def check(self, scenario: Scenario) -> None:
        for flag, value in {"--workers": self.workers, "--ray": self.ray}.items():
            if value is not None and scenario.clock != "virtual":
                raise InputError(
                    f"{flag}: on the real clock each client is a process on this machine. "
                    f"Write clock: virtual, or leave {flag} out."
                )
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(
                f"--workers: {self.workers} is out of range. Write 1 to {MAX_WORKERS}."
            )
        if self.ray == "":
            raise InputError("--ray: the address is empty. Give a cluster's HOST:PORT, or auto.")

    def workers_for(self, scenario: Scenario) -> int:
        """0 stands for one on each core of the cluster."""
        if self.ray and not self.workers:
            return 0
        return min(self.workers or max(usable_cores() // scenario.threads, 1), scenario.clients)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # A container sees all the machine's cores, whatever its quota.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def simulate(
    scenario: Scenario,
    folder: Path,
    publish: Callable[[Event], None],
    stop: threading.Event,
    options: SimulationOptions,
) -> None:
    """Raises RunFailed or KeyboardInterrupt, unless the ServerApp returns."""
    order = SimulationOrder(
        scenario.written(), str(folder), options.workers_for(scenario), options.ray
    )
    failure, finished, rounds = None, False, 0
    with _simulator(scenario, folder) as (channel, process):
        inputs = provenance.inputs(scenario)  # Large files take long, so Ctrl-C must reach it.
        with deferred_interrupts(stop), suppress(ChannelClosed):
            channel.send(order)
            publish(RunStarted("virtual", "virtual", provenance.versions(), inputs))
            for event in _events(channel, process, stop):
                if isinstance(event, Failed):
                    failure = failure or event
                    continue
                finished |= isinstance(event, AppFinished)
                rounds += isinstance(event, RoundStarting)
                publish(event)
    if stop.is_set() and not finished:
        raise KeyboardInterrupt
    if failure or not finished:
        cause = f"The simulator ended early: {describe_exit(process.returncode)}. See logs/."
        raise RunFailed(failure or Failed(cause), rounds)


def _events(
    channel: Channel, process: subprocess.Popen[bytes], stop: threading.Event
) -> Iterator[Event]:
    """Until the simulator ends, or is late to end."""
    deadline, stopping, counters = math.inf, False, None
    with selectors.DefaultSelector() as selector:
        selector.register(channel, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            if stop.is_set() and not stopping:
                stopping, deadline = True, time.monotonic() + _STOPPING_SECONDS
                with suppress(ChannelClosed):
                    channel.send(Stop())
            # A process that the app forked may hold the channel open.
            ended = process.poll() is not None
            if not selector.select(0 if ended else _POLL_SECONDS):
                if ended:
                    return
                continue
            event = channel.receive(printable=True)
            if isinstance(event, LinkCounters):
                counters = event
            elif isinstance(event, CountersChanged) and counters:
                event = counters = with_changes(counters, event)
            elif isinstance(event, ModelSaving):
                deadline += event.size / SLOW_DISK_BYTES_A_SECOND
            elif isinstance(event, AppFinished | Failed):
                deadline = min(deadline, time.monotonic() + _CLOSING_SECONDS)
            yield event


@contextmanager
def _simulator(
    scenario: Scenario, folder: Path
) -> Iterator[tuple[Channel, subprocess.Popen[bytes]]]:
    near, far = Channel.pair()
    with closing(far), (folder / "logs" / "server.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "testbed.driver.virtual.main", "--fd", str(far.fileno())],
            env=os.environ | python_path() | node_environment(scenario),
            cwd=folder / "work",
            pass_fds=[far.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,  # Ctrl-C is the experiment's to handle.
        )
    try:
        yield near, process
    finally:
        near.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses if all have ended.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
