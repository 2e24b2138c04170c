"""Times a whole command from outside, as its user would."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import testbed
from benchmarks.deployment.systems import APP

COMMAND = (sys.executable, "-m", "testbed")
_SAMPLE_SECONDS = 0.02


class Model(NamedTuple):
    label: str
    bytes: int
    tensors: int

    @property
    def config(self) -> dict[str, int]:
        return {"bytes": self.bytes, "tensors": self.tensors}


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The highest rise of the machine's anonymous and shared memory, so each page counts once."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


class Run(NamedTuple):
    whole: Cost
    first_round: float
    later_round: float
    link_held: bool

    def __str__(self) -> str:
        note = "" if self.link_held else " (link did not hold)"
        return f"{self.whole}; a round {self.later_round:.3f} s ({self.first_round:.3f}){note}"


def _megabytes_in_use() -> float:
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in ("AnonPages:", "Shmem:")) * 1024e-6


def watch(*command: object) -> Cost:
    before = most = _megabytes_in_use()
    began = time.monotonic()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        most = max(most, _megabytes_in_use())
        time.sleep(_SAMPLE_SECONDS)
    if process.returncode:
        raise RuntimeError(f"{command} ended with status {process.returncode}.")
    return Cost(time.monotonic() - began, most - before)


def watch_run(folder: Path, scenario: Mapping[str, Any], from_python: bool = False) -> Cost:
    """Its results go to `out` in the folder."""
    folder.mkdir(parents=True)
    file = folder / "scenario.yaml"
    file.write_text(json.dumps(scenario))
    call = "import sys, testbed; testbed.run(sys.argv[1], out=sys.argv[2], quiet=True)"
    words = (sys.executable, "-c", call, file) if from_python else (*COMMAND, "run", file, "--out")
    return watch(*words, folder / "out")


def run(folder: Path, model: Model, settings: Mapping[str, Any], from_python: bool = False) -> Run:
    """Three rounds of a job that trains next to nothing."""
    scenario = {"app": str(APP), "clients": 2, "runtime": "namespaces", "link": {"rate": "500Mbit"}}
    scenario |= settings
    scenario["config"] = model.config | {"clients": scenario["clients"]}
    whole, out = watch_run(folder, scenario, from_python), folder / "out"
    rounds = testbed.load(out)
    if rounds["updates_delivered"].sum() != len(rounds) * scenario["clients"]:
        raise RuntimeError(f"The run in {out} lost updates.")
    for large in (out / "model.safetensors", out / "work" / "final.npy"):
        large.unlink()
    first, *later = rounds["seconds"]
    return Run(whole, first, median(later), rounds.attrs["summary"]["fidelity"]["ok"])
