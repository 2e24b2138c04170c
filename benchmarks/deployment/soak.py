"""A long run with bursts of loss, sampling, `nnc` both ways, and a client that keeps dying."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.deployment.systems import APP
from testbed.core.events import Event
from testbed.core.events.learning import ReplyMissed, RoundEnded, RoundStarting
from testbed.core.events.run import ClientBack
from testbed.experiment.run import execute
from testbed.scenario import Draft

CLIENTS = 6
RESTART_EVERY = 20
MOST_ERROR = 3


class Usage(NamedTuple):
    megabytes: float
    """Resident and not shared with a file."""
    descriptors: float


class Soak:
    """Listens to the run. Each process is weighed halfway between two restarts."""

    def __init__(self) -> None:
        self.status = ""
        self.rounds = 0
        self.restarts = 0
        self.missed: list[ReplyMissed] = []
        self.usage: dict[str, list[Usage]] = defaultdict(list)
        self.errors: list[float] = []
        """Of each round: how far the worst client's decoded model was from the server's,
        in units of that round's change. It would grow if a reference drifted."""

    def growth(self) -> dict[str, Usage]:
        """For each process, the median of its last three weighings less that of its first three."""
        growth = {}
        for name, series in self.usage.items():
            count = max(1, min(3, len(series) // 2))
            early, late = np.median(series[:count], axis=0), np.median(series[-count:], axis=0)
            growth[name] = Usage(*(late - early))
        return growth

    def handle(self, event: Event) -> None:
        match event:
            case RoundEnded():
                self.rounds += 1
            case ClientBack():
                self.restarts += 1
            case ReplyMissed():
                self.missed.append(event)
            case RoundStarting(round) if round % RESTART_EVERY == RESTART_EVERY // 2:
                self._weigh()

    def _weigh(self) -> None:
        own = psutil.Process()
        nodes = {child.name(): child for child in own.children(recursive=True)}
        for name, process in {**nodes, "command": own}.items():
            memory = process.memory_info()
            self.usage[name].append(Usage((memory.rss - memory.shared) / 1e6, process.num_fds()))


def _worst_error(samples: Path, round_number: int) -> float:
    before, model = (np.load(samples / f"{n}.npy") for n in (round_number - 1, round_number))
    decoded = np.stack([np.load(path) for path in samples.glob(f"{round_number}-*")])
    return float(np.linalg.norm(decoded - model, axis=1).max() / np.linalg.norm(model - before))


def soak(rounds: int, folder: Path) -> Soak:
    restarts = list(range(RESTART_EVERY, rounds + 1, RESTART_EVERY))
    samples = folder.with_name(f"{folder.name}-samples")
    samples.mkdir(parents=True)
    scenario = {
        "app": str(APP),
        "config": {
            "clients": CLIENTS,
            "fraction-train": 0.5,
            "fraction-evaluate": 0.5,
            "bytes": 80_000,
            "samples": str(samples),
        },
        "clients": CLIENTS,
        "rounds": rounds,
        "round_timeout": "60s",
        "runtime": "namespaces",
        "link": {"loss": "20%", "burst": "10ms", "delay": "2ms"},
        "codec": "nnc",
        "groups": {"dying": {"clients": [0], "faults": {"restart": restarts}}},
    }
    listener = Soak()
    listener.status = execute(Draft(scenario, "soak", folder).resolve(), folder, [listener]).status
    listener.errors = [_worst_error(samples, n + 1) for n in range(listener.rounds)]
    return listener
