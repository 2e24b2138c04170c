"""A sweep as the terminal shows it: a line a run, and a bar with the time left."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from testbed.experiment.sweep.plan import Trial
from testbed.experiment.sweep.store import Store
from testbed.results import wording
from testbed.results.files import metrics_from_json
from testbed.results.progress import plain_console
from testbed.scenario.direction import direction_of


class SweepProgress:
    def __init__(self, store: Store, runs: int, where: str, quiet: bool) -> None:
        self._store = store
        self._runs = runs
        self._reused = self._done = len(store.rows())
        self._began = time.monotonic()
        self._out = plain_console()
        self._out.quiet = quiet
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=self._out,
            transient=True,
            refresh_per_second=1,
        )
        self._task = self._bar.add_task("", total=runs, completed=self._done)
        if store.earlier:
            self._out.print(
                "The scenario, its inputs, its data or the software differ from those of the last"
                f" sweep here. Its runs stay, and its table is now {store.earlier}."
            )
        self._out.print(
            f"Sweeping {wording.counted(runs, 'run')} into {store.folder}, {where}"
            + (f"; {self._reused:,} already done." if self._reused else ".")
        )

    def __enter__(self) -> None:
        if self._out.is_terminal or self._out.is_jupyter:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def name_files_left_behind(self, files: Sequence[Path]) -> None:
        if files:
            more = f" and {wording.counted(len(files) - 1, 'other file')}" if files[1:] else ""
            self._out.print(
                f"The runs cannot read {files[0]}{more}: hidden files and linked data do not go to"
                " Ray's nodes.",
                style="yellow",
            )

    def finished(self, trial: Trial, summary: Mapping[str, Any]) -> None:
        self._done += 1
        pace = (time.monotonic() - self._began) / (self._done - self._reused)
        left = f"{timedelta(seconds=round(pace * (self._runs - self._done)))} left"
        self._bar.update(self._task, completed=self._done, description=left)
        line = f"[{self._done}/{self._runs}] {trial.label}: {_account(summary)}"
        if summary["status"] == "completed" and summary["inputs"] != trial.inputs:
            line += ", with an app, plugin or trace that has changed since the sweep began"
        shown = line if self._bar.live.is_started else f"{line} ({left})"
        self._out.print(shown, style="red" if summary["status"] == "failed" else None)

    def conclude(self, report: Path, interrupted: bool) -> None:
        rows = self._store.rows()
        failed = sum(row["status"] == "failed" for row in rows)
        self._out.print()
        if unfaithful := sum(row.get("fidelity.ok") is False for row in rows):
            self._out.print(
                f"Warning: {wording.counted(unfaithful, 'run')} did not hold what the scenario asks"
                " for. See fidelity.notes in sweep.csv.",
                style="bold red",
            )
        self._out.print(
            f"{'Interrupted: ' if interrupted else ''}{len(rows) - failed:,} of"
            f" {wording.counted(self._runs, 'run')} completed"
            + (f", {failed:,} failed" if failed else "")
            + (". The same command runs the rest." if len(rows) - failed < self._runs else "."),
            style="bold",
        )
        self._out.print(f"Results: {self._store.folder}", style="bold")
        self._out.print(f"Report: {report}")


def _account(summary: Mapping[str, Any]) -> str:
    if summary["status"] == "failed":
        return f"failed: {summary['error']}"
    updates, metrics = summary["updates"], metrics_from_json(summary["metrics"])
    parts = [
        wording.duration(summary["seconds"]),
        f"{updates['delivered']}/{updates['expected']} updates",
    ]
    if (name := wording.main_metric(metrics)) and direction_of(name):
        parts.append(f"{name} {wording.metric_value(name, metrics[name])}")
    if not summary["fidelity"]["ok"]:
        parts.append("fidelity not ok")
    return ", ".join(parts)
