"""A sweep's folder: which runs it already holds, and the table of them."""

import fcntl
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from testbed.core.errors import InputError
from testbed.experiment.folder import refuse_taken, writing
from testbed.experiment.sweep.data import Data
from testbed.experiment.sweep.plan import Plan, Trial
from testbed.results.files import FORMAT, GrowingTable, Row, read_json, replace_file, write_json
from testbed.scenario import yaml_text
from testbed.scenario.app import flatten

_KEPT_FROM_EARLIER = ("sweep.csv", "scenario.yaml", "report.html")


@contextmanager
def open_store(folder: Path, plan: Plan) -> Iterator["Store"]:
    """Holds the folder for this sweep alone. The lock ends with the process, however it ends."""
    if not (folder / "sweep.json").is_file():
        refuse_taken(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"another sweep is running in {folder}"
            raise InputError(f"--out: {cause}. Wait for it, or name another folder.") from None
        with writing(folder):
            store = Store(folder, plan)
        yield store
    finally:
        os.close(lock)


class Store:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder = folder
        self._same_data = self._read_same_data()
        """What the data was before a run added to it, for each digest that it had afterwards."""
        self.plan = plan = plan.with_data_known_as(self._same_data)
        self.earlier = self._keep_earlier_table()
        """Where the table of a different sweep that was in this folder has gone."""
        self._write_manifest()
        self._rows: dict[str, Row] = {}
        for trial in plan.trials:
            if summary := self._reusable_summary(trial):
                self._rows[trial.folder] = _row(trial, summary)
        rows = self.rows()
        first = dict.fromkeys([*plan.grid.vary, "case", "seed", "folder", "status"])
        self._table = GrowingTable(folder / "sweep.csv", list(first), rows)
        replace_file(folder / "scenario.yaml", yaml_text.dump(plan.document).encode())

    def holds(self, trial: Trial) -> bool:
        return trial.folder in self._rows

    def rows(self) -> list[Row]:
        return [self._rows[trial.folder] for trial in self.plan.trials if self.holds(trial)]

    def clear(self, trial: Trial) -> None:
        """Removes what a failed or interrupted attempt left, and sets any other aside."""
        folder = self.folder / trial.folder
        unfinished = self._summary_of(trial).get("status") in ("failed", "interrupted")
        if (folder / "summary.json").exists() and not unfinished:
            folder.rename(tempfile.mkdtemp(prefix=f"{folder.name}.earlier-", dir=folder.parent))
        shutil.rmtree(folder, ignore_errors=True)

    def add(self, trial: Trial, summary: Mapping[str, Any]) -> None:
        self._rows[trial.folder] = _row(trial, summary)
        self._table.append([self._rows[trial.folder]])

    def allow_downloads(self) -> None:
        """Files that have only been added by now are taken for the first run's own downloads."""
        for before in self.plan.data:
            if (now := Data(before.places)).has_only_grown_from(before):
                self._same_data[now.digest] = self._same_data.get(before.digest, before.digest)
                self._write_manifest()

    def put_in_order(self) -> None:
        self._table.replace(self.rows())

    def _read_same_data(self) -> dict[str, str]:
        try:
            manifest = read_json(self.folder / "sweep.json")
            return msgspec.convert(manifest.get("same_data", {}), dict[str, str])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _summary_of(self, trial: Trial) -> dict[str, Any]:
        try:
            return read_json(self.folder / trial.folder / "summary.json")
        except (OSError, msgspec.DecodeError):
            return {}

    def _reusable_summary(self, trial: Trial) -> dict[str, Any] | None:
        summary = self._summary_of(trial)
        # The inputs differ if the app was edited between the planning and the run.
        good = summary.get("status") == "completed" and summary.get("inputs") == trial.inputs
        return summary if good else None

    def _keep_earlier_table(self) -> Path | None:
        manifest = self.folder / "sweep.json"
        planned = {trial.folder for trial in self.plan.trials}
        try:
            before = {run["folder"] for run in read_json(manifest)["runs"]}
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, LookupError, TypeError):
            raise InputError(f"--out: {manifest} is damaged. Name another folder.") from None
        if not any((self.folder / run).is_dir() for run in before - planned):
            return None
        number = next(
            n for n in itertools.count(1) if not (self.folder / f"sweep.{n}.json").exists()
        )
        for file in (*map(self.folder.joinpath, _KEPT_FROM_EARLIER), manifest):
            if file.exists():
                shutil.copy(file, file.with_stem(f"{file.stem}.{number}"))
        if (figures := self.folder / "figures").is_dir():
            figures.rename(self.folder / f"figures.{number}")
        return self.folder / f"sweep.{number}.csv"

    def _write_manifest(self) -> None:
        plan = self.plan
        runs = [
            {"folder": trial.folder, "case": trial.case, "values": _cells_of(trial.values)}
            for trial in plan.trials
        ]
        manifest = {"format": FORMAT, "name": plan.name, "runs": runs, "same_data": self._same_data}
        write_json(self.folder / "sweep.json", manifest)


def _cells_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        for key, value in values.items()
    }


def _row(trial: Trial, summary: Mapping[str, Any]) -> Row:
    row = _cells_of(trial.values)
    row |= {"case": trial.case, "seed": trial.scenario.seed, "folder": trial.folder}
    for key, value in flatten(summary).items():
        if key == "fidelity.links":
            continue
        if isinstance(value, list):
            if not all(isinstance(each, str) for each in value):
                continue  # A table of its own, such as `traffic`, stays in the run's summary.
            value = " ".join(value)
        # `rounds`, `runtime` and `emulator` can be varied too: what was asked keeps the name.
        row[f"summary.{key}" if key in trial.values else key] = value
    return row
