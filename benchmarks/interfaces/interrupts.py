"""How long a run goes on after Ctrl-C."""

import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.interfaces.watch import COMMAND
from benchmarks.table import Result

RUNS = 50
LIMIT_SECONDS = 3
_TRANSPORTS = ("fountain", "tcp", "broadcast", "quic", "udp")
_SCENARIO = {
    "app": "payload",
    "config": {"bytes": 100_000},
    "clients": 12,
    "rounds": 100_000,
    "runtime": "namespaces",
    "link": {"rate": "20Mbit", "delay": "5ms", "loss": "5%"},
}


def interrupts(folder: Path, runs: int = RUNS) -> Iterator[Result]:
    """One run in four is interrupted while it loads, and the others at any point of a round."""
    folder.mkdir(parents=True)
    file, chance, waits = folder / "scenario.yaml", random.Random(0), []
    for number in range(runs):
        transport = _TRANSPORTS[number % len(_TRANSPORTS)]
        file.write_text(json.dumps(_SCENARIO | {"transport": transport}))
        cue = "Round 1" if number % 4 else "Running"
        waits.append(_seconds_to_end(file, folder / str(number), cue, chance.uniform(0, 1)))
    prompt = sum(wait <= LIMIT_SECONDS for wait in waits)
    yield Result(
        f"Ctrl-C, 12 clients, ended within {LIMIT_SECONDS} s",
        f"{prompt} of {runs}; median {median(waits):.2f} s, longest {max(waits):.2f} s",
        f"{runs} of {runs}",
        prompt == runs,
    )
    begun = [folder / str(number) for number in range(runs) if number % 4]
    kept = sum((out / "model.safetensors").exists() for out in begun)
    measured = f"{kept} of {len(begun)}"
    yield Result("Ctrl-C after round 1, kept the model", measured, "all", kept == len(begun))


def _seconds_to_end(file: Path, out: Path, cue: str, delay: float) -> float:
    """From the signal, which comes `delay` after the line `cue`, to the command's exit."""
    command = [*COMMAND, "run", str(file), "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as run:
        assert run.stdout
        next(line for line in run.stdout if line.startswith(cue))
        time.sleep(delay)
        began = time.monotonic()
        os.killpg(run.pid, signal.SIGINT)
        run.communicate()
        seconds = time.monotonic() - began
    if run.returncode != 128 + signal.SIGINT:
        raise RuntimeError(f"The run in {out} ended with status {run.returncode}.")
    return seconds
