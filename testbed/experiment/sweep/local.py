"""Trials on this machine."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from testbed.core.events import Sink
from testbed.experiment.run import execute
from testbed.experiment.simulation import SimulationOptions, usable_cores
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
    """What a run can keep busy at once: the air, the server, and every client.

    On the virtual clock, the simulator and one worker mostly take turns.
    """
    if scenario.clock == "virtual":
        return scenario.threads
    return 2 + scenario.clients * scenario.threads


class LocalRunner:
    def __init__(self, trials: Sequence[Trial], jobs: int | None = None) -> None:
        scenarios = [trial.scenario for trial in trials if not trial.repeat]
        real = [scenario for scenario in scenarios if scenario.clock == "real"]
        self._runtimes = list(map(choose_runtime, real))  # Refuses what cannot be held here.
        self.jobs = max(1, usable_cores() // max(map(cores_for, scenarios)))
        self._cores_a_run = usable_cores() // min(jobs or self.jobs, len(trials))

    def prepare(self) -> None:
        for runtime in self._runtimes:
            runtime.prepare()

    def run(self, trial: Trial, folder: Path, sinks: Sequence[Sink], stop: threading.Event) -> None:
        scenario = trial.scenario
        workers = max(self._cores_a_run // scenario.threads, 1)
        simulation = SimulationOptions(workers) if scenario.clock == "virtual" else None
        execute(scenario, folder, sinks, stop=stop, simulation=simulation)

    def close(self) -> None:
        pass
