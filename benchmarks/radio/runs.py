"""Whole runs in a radio cell. All but `hour` need the real clock, and so a quiet machine."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.links import tools
from benchmarks.links.rig import rig
from benchmarks.radio.closed_forms import compared
from benchmarks.table import Result, show
from testbed.core.delivery import Send
from testbed.core.nodes import SERVER
from tests.radio import cells
from tests.support import COMMAND, run_testbed, write_scenario

_JOB = {"app": "payload", "clients": 4, "rounds": 12, "compute": "200ms", "link": {"delay": "5ms"}}
_JOB |= {"config": {"bytes": 500_000}, "round_timeout": "30s", "seed": 1}
_NARROW = {"bandwidth": "10MHz"}
SCENARIOS: dict[str, dict[str, Any]] = {
    "textbook, fdma": {"radio": {"model": "textbook", "bandwidth": "5MHz"}},
    "uma, proportional fair": {"radio": _NARROW | {"model": "uma", "radius": "300m"}},
    "umi, 30 km/h, round robin, quic": {
        "radio": _NARROW | {"model": "umi", "radius": "100m", "speed": "30km/h"}
        | {"scheduler": "round-robin"},
        "transport": "quic",
    },
    "rma, 90 km/h, um, 10% loss": {
        "radio": _NARROW | {"model": "rma", "radius": "600m", "speed": "90km/h", "rlc": "um"},
        "link": {"delay": "5ms", "loss": "10%"},
    },
    "inh, TDD, rice, broadcast": {
        "radio": {"model": "inh", "tdd": "DDDSU", "fading": "rice"},
        "transport": "broadcast",
    },
}  # fmt: skip


def clocks(folder: Path) -> Iterator[Result]:
    for number, (name, keys) in enumerate(SCENARIOS.items()):
        real, virtual = (
            run_testbed(folder / f"{number}-{clock}", **_JOB | keys, clock=clock).summary
            for clock in ("real", "virtual")
        )
        yield compared(name, virtual["seconds"], real["seconds"], "s on the real clock", 0.1)
        for note in real["fidelity"]["notes"]:
            yield Result("  fidelity", note)


def wide(folder: Path) -> Iterator[Result]:
    """iperf3 offers 16 clients more than the downlink of a 100 MHz cell can carry."""
    clients, seconds = 16, 10
    radio = {"model": "umi", "bandwidth": "100MHz", "radius": "60m"}
    network = cells.cell(radio, clients)
    network.send(SERVER, Send(1, [bytes(10**8)], {client: [] for client in range(clients)}))
    network.run_until(seconds)
    expected = 8 * network.counters().downlink.wire_bytes / seconds / 1e6
    flood = tools.flood(45e6, seconds + 4)
    with rig([{}] * clients, radio=radio) as air, ThreadPoolExecutor(clients) as threads:
        floods = [threads.submit(tools.iperf, air, client, *flood) for client in range(clients)]
        time.sleep(3)
        air.start_clock()
        process = psutil.Process(air.air.pid)
        before = time.monotonic(), sum(process.cpu_times()[:2]), air.counters().downlink.air_bytes
        time.sleep(seconds)
        after = time.monotonic(), sum(process.cpu_times()[:2]), air.counters().downlink.air_bytes
        for each in floods:
            each.result()
        notes = air.finish().notes
    wall, cpu, carried = (end - start for start, end in zip(before, after, strict=True))
    yield compared(
        "100 MHz, 16 clients", 8 * carried / wall / 1e6, expected, "Mbit/s in virtual time", 0.05
    )
    yield Result("  the emulator's CPU", f"{cpu / wall:.0%} of a core", "one core", cpu < wall)
    yield Result("  its verdict", " ".join(notes) or "held", "held", not notes)


def _cost(folder: Path, **scenario: Any) -> tuple[dict[str, Any], float, float]:
    """A run's summary, its CPU seconds, and the most GiB that its processes held together."""
    command = [*COMMAND, "run", write_scenario(folder, **scenario), "--out", folder / "out"]
    began, peak = os.times(), 0
    with subprocess.Popen([*command, "--workers", "1"], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(run.pid)
                family = (root, *root.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    cpu = sum(os.times()[2:4]) - sum(began[2:4])
    return json.loads((folder / "out" / "summary.json").read_text()), cpu, peak / 2**30


def hour(folder: Path) -> Iterator[Result]:
    """No time goes to computing, so that the cell is busy for the whole hour."""
    job = {"app": "payload", "clients": 1000, "rounds": 200, "clock": "virtual", "compute": "0s"}
    job |= {"transport": "ideal", "round_timeout": "30s"}
    job |= {"config": {"fraction-train": 0.01, "bytes": 1_000_000}}
    radio = {"model": "uma", "speed": "30km/h", "bandwidth": "5MHz"}
    _cost(folder / "warm", **job | {"rounds": 1}, radio=radio)
    costs = {}
    for name, keys in {"plain": {"cell": {"rate": "8Mbit"}}, "radio": {"radio": radio}}.items():
        began = time.monotonic()
        summary, cpu, gibibytes = _cost(folder / name, **job | keys)
        costs[name] = time.monotonic() - began, cpu, gibibytes
        text = "{:.1f} s, {:.1f} s of CPU, {:.2f} GiB".format(*costs[name])
        simulated = summary["seconds"]
        yield Result(f"{name}, {simulated:.0f} s simulated", text, "an hour", simulated >= 3600)
    wall, cpu, gibibytes = (b - a for a, b in zip(costs["plain"], costs["radio"], strict=True))
    yield Result("time added", f"{wall:.1f} s, {cpu:.1f} s of CPU", "under 30 s", wall < 30)
    yield Result("memory added", f"{gibibytes:.2f} GiB", "under 1 GiB", gibibytes < 1)


_EDGE = {"model": "uma", "distance": "600m", "los": False, "shadowing": False, "speed": "30km/h"}
LINK_LAYERS = {
    "am": {"rlc": "am"},
    "um": {"rlc": "um"},
    "um, 1 repeat": {"rlc": "um", "harq_retransmissions": 1},
}


def cell_edge(folder: Path) -> Iterator[Result]:
    """The fountain paper's model of 111 kB, for 4 clients at the edge of a cell."""
    job = _JOB | {"rounds": 4, "config": {"bytes": 111_000}}
    del job["compute"]
    rows = {}
    for number, (name, keys) in enumerate(LINK_LAYERS.items()):
        row = rows[name] = {}
        for transport in ("tcp", "fountain"):
            scenario = job | {"radio": _EDGE | keys, "transport": transport, "round_timeout": "20s"}
            run = run_testbed(folder / f"{number}-{transport}", **scenario)
            summary, uplink = run.summary, run.summary["uplink"]
            row[f"{transport} seconds"] = statistics.median(
                float(each["seconds"]) for each in run.rows("rounds")
            )
            row[f"{transport} updates"] = summary["updates"]["delivered"]
            row[f"{transport} uplink kB"] = uplink["air_bytes"] / 1e3
            row[f"{transport} uplink loss"] = uplink["dropped"] / uplink["packets"]
            row[f"{transport} held"] = summary["fidelity"]["ok"]
        ratio = row["tcp seconds"] / row["fountain seconds"]
        yield Result(name, f"tcp takes {ratio:.2f} times as long as fountain")
    show("a round at the cell edge", pd.DataFrame(rows).T.infer_objects(), folder)
