"""Whole commands, with their wall time, CPU time and memory."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from testbed.flower.preload import OFFLINE
from tests.support import COMMAND, write_scenario

_WEIGH_EVERY = 0.5
_ENVIRONMENT = OFFLINE | {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS")}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """The proportional set size of all its processes. 0 unless it was weighed."""


def measure(command: Sequence[object], folder: Path, weigh: bool = False, **more: str) -> Cost:
    """`more` is added to its environment."""
    folder.mkdir(parents=True, exist_ok=True)
    before, began, peak = _children_cpu(), time.monotonic(), 0
    with (folder / "log").open("wb") as log:
        environment = os.environ | _ENVIRONMENT | more
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
    while weigh and process.poll() is None:
        with suppress(psutil.Error):
            family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(_WEIGH_EVERY)
    if process.wait():
        sys.exit(f"{(folder / 'log').read_text()[-3000:]}\nThis failed: see {folder}.")
    return Cost(time.monotonic() - began, _children_cpu() - before, peak)


def run(folder: Path, weigh: bool = False, **scenario: Any) -> tuple[Cost, dict[str, Any]]:
    """The cost of `testbed run`, and its summary."""
    command = [*COMMAND, "run", write_scenario(folder, **scenario), "--out", folder / "out"]
    cost = measure(command, folder, weigh)
    return cost, json.loads((folder / "out" / "summary.json").read_text())


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
