"""python -m benchmarks.deployment [compare] [soak]"""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.deployment.compare import Workload, measure
from benchmarks.deployment.soak import RESTART_EVERY, soak
from benchmarks.deployment.systems import LegacyGrpc, Stock, System, Testbed, TestbedFountain

SMALL, LARGE, TORCH = "50 KB", "40 MB", "50 KB, imports torch"
WORKLOADS = {
    SMALL: Workload(50_176, rounds=3),
    LARGE: Workload(40_000_000, rounds=3),
    TORCH: Workload(50_176, rounds=2, imports_torch=True),
}
STOCK = "stock deployment"
OURS: dict[str, type[System]] = {"testbed, tcp": Testbed, "testbed, fountain": TestbedFountain}
SYSTEMS = OURS | {STOCK: Stock, "legacy gRPC": LegacyGrpc}
TARGETS = [
    ("first round done", "first_round", SMALL, 3),
    ("first round done", "first_round", TORCH, 3),
    ("a round", "round", LARGE, 5),
    ("memory a client", "client_megabytes", SMALL, 3),
    ("memory a client", "client_megabytes", TORCH, 3),
    ("memory a client", "client_megabytes", LARGE, 3),
]
SOAK_ROUNDS = 500
FLAT_MEGABYTES = 5

console = Console(width=110)


def compare(folder: Path) -> None:
    figures = {
        workload: {
            name: asdict(measure(system, job, folder / f"{number}-{system.__name__.lower()}"))
            for name, system in SYSTEMS.items()
        }
        for number, (workload, job) in enumerate(WORKLOADS.items())
    }
    (folder / "figures.json").write_text(json.dumps(figures, indent=2))
    table = Table("model", "system", "first round, s", "a round, s", "MB a client", "MB in all")
    for workload, systems in figures.items():
        for name, values in systems.items():
            first, later, client, total = values.values()
            cells = (f"{first:.2f}", f"{later:.3f}", f"{client:.0f}", f"{total:.0f}")
            table.add_row(workload, name, *cells)
    console.print(table)
    table = Table("target", "model", "system", "wanted", "stock / testbed", "met")
    for target, key, workload, wanted in TARGETS:
        for ours in OURS:
            ratio = figures[workload][STOCK][key] / figures[workload][ours][key]
            cells = (f"{wanted}x", f"{ratio:.1f}x", _verdict(ratio >= wanted))
            table.add_row(target, workload, ours, *cells)
    console.print(table)


def run_soak(folder: Path) -> None:
    result = soak(SOAK_ROUNDS, folder / "soak")
    growth = result.growth()
    descriptors = max(0, *(round(each.descriptors) for each in growth.values()))
    megabytes = max(each.megabytes for each in growth.values())
    table = Table("soak", "wanted", "measured", "met")
    for name, wanted, measured in (
        ("rounds finished", SOAK_ROUNDS, result.rounds),
        ("restarts", SOAK_ROUNDS // RESTART_EVERY, result.restarts),
        ("updates missed", 0, len(result.missed)),
        ("rounds with a base out of step", 0, result.rounds_out_of_step),
        ("most descriptors gained by a process", 0, descriptors),
    ):
        table.add_row(name, str(wanted), str(measured), _verdict(measured == wanted))
    flat = _verdict(megabytes < FLAT_MEGABYTES)
    table.add_row("most MB gained by a process", f"< {FLAT_MEGABYTES}", f"{megabytes:.1f}", flat)
    console.print(table)


def _verdict(met: bool) -> str:
    return "yes" if met else "NO"


def main() -> None:
    parts = {"compare": compare, "soak": run_soak}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"Unknown part {unknown.pop()}. Usage: {__doc__}")
    folder = Path("results", time.strftime("deployment-%Y%m%d-%H%M%S")).absolute()
    for part in sys.argv[1:] or parts:
        parts[part](folder)


if __name__ == "__main__":
    main()
