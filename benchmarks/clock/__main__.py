"""Runs a job of each style that times itself, less its scoring."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import run_parts
from benchmarks.table import Result
from tests.flower.timed import timed_app
from tests.support import run_testbed

TOLERANCE = 0.02
ROUNDS = {"synchronous": 10, "legacy": 10, "queries": 10, "asynchronous": 40}


def styles(folder: Path) -> Iterator[Result]:
    for style, rounds in ROUNDS.items():
        app = timed_app(folder / style, style)
        run = run_testbed(folder / style, app=app, clients=8, rounds=rounds, config={"work": 0.5})
        seen = json.loads((run.folder / "work" / "seen.json").read_text())["seconds"]
        seconds, paused = run.summary["seconds"], run.summary["paused_seconds"]
        error = seconds / seen - 1
        measured = f"{seconds:.3f} s of {seen:.3f} s ({error:+.2%}), {paused:.3f} s paused"
        yield Result(style, measured, f"within {TOLERANCE:.0%}", abs(error) <= TOLERANCE)


if __name__ == "__main__":
    run_parts("clock", [styles], (14, 50, 12))
