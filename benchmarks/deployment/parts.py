"""Each part yields its figures beside their targets."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from benchmarks.deployment import soak as long_run
from benchmarks.deployment.compare import Workload, measure
from benchmarks.deployment.systems import LegacyGrpc, Stock, System, Testbed, TestbedFountain
from benchmarks.table import Result, show

STOCK = "stock deployment"
OURS: dict[str, type[System]] = {"testbed, tcp": Testbed, "testbed, fountain": TestbedFountain}
SYSTEMS = OURS | {STOCK: Stock, "legacy gRPC": LegacyGrpc}
# With each, by how many times we mean to beat the stock deployment.
_WHEN_SMALL = {"first_round": 3, "client_megabytes": 3}
WORKLOADS = {
    "50 KB": (Workload(50_176, rounds=3), _WHEN_SMALL),
    "50 KB, imports torch": (Workload(50_176, rounds=2, imports_torch=True), _WHEN_SMALL),
    "40 MB": (Workload(40_000_000, rounds=3), {"round": 5, "client_megabytes": 3}),
}
SOAK_ROUNDS = 500
FLAT_MEGABYTES = 5


def compare(folder: Path) -> Iterator[Result]:
    for number, (label, (workload, targets)) in enumerate(WORKLOADS.items()):
        figures = {
            name: asdict(measure(system, workload, folder / f"{number}-{system.__name__.lower()}"))
            for name, system in SYSTEMS.items()
        }
        show(label, pd.DataFrame.from_dict(figures, orient="index"), folder)
        for figure, wanted in targets.items():
            for ours in OURS:
                ratio = figures[STOCK][figure] / figures[ours][figure]
                check = f"{label}: {figure.replace('_', ' ')}, {ours}"
                yield Result(check, f"{ratio:.1f} times less", f"{wanted} times", ratio >= wanted)


def soak(folder: Path) -> Iterator[Result]:
    result = long_run.soak(SOAK_ROUNDS, folder)
    growth = result.growth().values()
    descriptors = max(0, *(round(each.descriptors) for each in growth))
    for check, wanted, measured in (
        ("rounds finished", SOAK_ROUNDS, result.rounds),
        ("restarts", SOAK_ROUNDS // long_run.RESTART_EVERY, result.restarts),
        ("updates missed", 0, len(result.missed)),
        ("most descriptors gained by a process", 0, descriptors),
    ):
        yield Result(check, str(measured), str(wanted), measured == wanted)
    error, most = max(result.errors[SOAK_ROUNDS // 2 :]), long_run.MOST_ERROR
    yield Result("late downlink error, in rounds", f"{error:.1f}", f"< {most}", error < most)
    megabytes = max(each.megabytes for each in growth)
    is_flat = megabytes < FLAT_MEGABYTES
    yield Result("most MB gained by a process", f"{megabytes:.1f}", f"< {FLAT_MEGABYTES}", is_flat)
