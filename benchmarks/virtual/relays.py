"""A message across two hops that each lose 30%, end to end and stored, on both clocks."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.table import Result
from benchmarks.virtual.measure import run

HOP = {"rate": "20Mbit", "delay": "10ms", "loss": 0.3}
TARGET = 1.2
_PATIENCE_SECONDS = 20
_MODES = {"end to end": False, "stored": "store"}


def relays(folder: Path) -> Iterator[Result]:
    """Rounds of 2 MB each way, as multiples of the floor. About 3 minutes, most of it for `tcp`."""
    for name, mode in _MODES.items():
        job = {"app": "payload", "clients": 1, "rounds": 3, "config": {"bytes": 2_000_000}}
        job["groups"] = {"far": {"clients": [0], "edge": {"aggregate": mode, "backhaul": HOP}}}
        job |= {"link": HOP, "round_timeout": f"{_PATIENCE_SECONDS}s"}
        for transport, clock in (("fountain", "virtual"), ("fountain", "real"), ("tcp", "real")):
            place = folder / f"{mode}-{transport}-{clock}"
            _, summary = run(place, **job, transport=transport, clock=clock)
            rounds = pd.read_csv(place / "out" / "rounds.csv")
            factors = rounds["seconds"] / rounds["floor_seconds"]
            late = f"over {_PATIENCE_SECONDS} s"
            measured = ", ".join(late if pd.isna(each) else f"{each:.2f}" for each in factors)
            measured += "" if summary["fidelity"]["ok"] else " (the verdict is not ok)"
            judged = (
                (f"{TARGET}", bool((factors <= TARGET).all())) if transport == "fountain" else ()
            )
            yield Result(f"two hops {name}, {transport}, {clock}", measured, *judged)
