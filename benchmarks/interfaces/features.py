"""Each feature through each interface, on both clocks, with few clients and ten times as many."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.interfaces.watch import Cost, watch_run
from benchmarks.table import Result
from testbed.runtime import docker

FEW = {"virtual": 70, "real": 3}
_JOB = {"app": "convex", "rounds": 5, "compute": "50ms", "link": {"delay": "7ms", "loss": 0.15}}
_CONFIG = {"partition": "iid", "fraction-train": 0.7}
_EDGES = {name: {"share": "50%", "edge": {"rounds": 2}} for name in ("north", "south")}
FEATURES: dict[str, dict[str, Any]] = {
    "plain": {},
    "nnc": {"codec": "nnc"},
    "broadcast": {"transport": "broadcast"},
    "radio": {"radio": {"model": "umi", "radius": "90m", "speed": "11km/h"}},
    "competing traffic": {"cell": {"rate": "37Mbit", "traffic": "9Mbit"}},
    "oort": {"selection": "oort"},
    "FedBuff": {"config": _CONFIG | {"strategy": "fedbuff", "buffer-size": 2}},
    "edge servers": {"groups": _EDGES},
    "over the air": {"noise": {"name": "awgn", "over_the_air": True, "snr": "13dB"}},
}


def _cost(
    folder: Path, name: str, clock: str, times: int, from_python: bool = False, **keys: Any
) -> Cost:
    scenario = _JOB | {"config": _CONFIG, "clock": clock, "clients": times * FEW[clock]}
    return watch_run(folder, scenario | FEATURES[name] | keys, from_python)


def features(folder: Path) -> Iterator[Result]:
    """Whole runs of five rounds. About 8 minutes."""
    containers = {"runtime": "docker", "emulator": "userspace"}
    if has_containers := not docker.unsupported_reason():
        _cost(folder / "image", "plain", "real", 1, **containers)
    for name in FEATURES:
        for clock, few in FEW.items():
            if (name, clock) == ("over the air", "real"):
                continue
            here, label = folder / name / clock, f"{name}, {clock}"
            for times in (1, 10):
                command = _cost(here / f"command-{times}", name, clock, times)
                python = _cost(here / f"python-{times}", name, clock, times, from_python=True)
                measured = f"command {command}; Python {python}"
                yield Result(f"{label}, {times * few} clients", measured)
            if clock == "real" and has_containers:
                cost = _cost(here / "containers", name, clock, 1, **containers)
                yield Result(f"{label}, {few} containers", str(cost))
