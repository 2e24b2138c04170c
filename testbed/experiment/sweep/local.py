"""Trials on this machine."""

import math
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from testbed.core.events import Sink
from testbed.experiment.run import execute
from testbed.experiment.sweep.plan import Trial
from testbed.runtime.choice import choose_runtime
from testbed.scenario import Scenario


class Runner(Protocol):
    """Where trials run. Several threads call `run` at once."""

    jobs: int
    """How many trials it can take side by side."""

    def prepare(self) -> None:
        """Slow work that the runs share, in the main thread, where Ctrl-C cuts it short."""

    def run(self, trial: Trial, folder: Path, sinks: Sequence[Sink], stop: threading.Event) -> None:
        """Fills the folder. Returns soon after `stop` is set."""

    def close(self) -> None: ...


def cores_for(scenario: Scenario) -> int:
    """What a run can keep busy at once: the air, the server, and every client."""
    return 2 + scenario.clients * scenario.threads


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    # A container sees all the machine's cores, whatever its quota.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


class LocalRunner:
    def __init__(self, trials: Iterable[Trial]) -> None:
        scenarios = [trial.scenario for trial in trials if not trial.repeat]
        self._runtimes = list(map(choose_runtime, scenarios))  # Refuses what cannot be held here.
        self.jobs = max(1, usable_cores() // max(map(cores_for, scenarios)))

    def prepare(self) -> None:
        for runtime in self._runtimes:
            runtime.prepare()

    def run(self, trial: Trial, folder: Path, sinks: Sequence[Sink], stop: threading.Event) -> None:
        execute(trial.scenario, folder, sinks, stop=stop)

    def close(self) -> None:
        pass
