"""Reading results folders back."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from testbed.core.errors import InputError
from testbed.core.text import unguarded
from testbed.results import schemas
from testbed.results.files import FORMAT, Row, metrics_from_json, read_csv, read_json

T = TypeVar("T")

ARRIVED = ("delivered", "partial")
"""The outcomes of a transfer that its recipient could use."""
_TEXT_COLUMNS = {"direction", "kind", "outcome", "group", "cause"}
# What a report reads. It must not count on a column that format 1 did not have.
_NEEDED = {
    "rounds": "round seconds start timeouts gnb_packets ue_packets gnb_bytes ue_bytes"
    " updates_expected updates_delivered evaluations_expected evaluations_delivered"
    " floor_seconds floor_gnb_packets floor_ue_packets",
    "transfers": "round client direction kind outcome message start end",
    "backhaul": "round edge direction kind outcome message start end",
    "tracks": "client x y snr_db",
    "edges": "round edge group cause",
    "clients": "round client group cause compute_seconds",
}
_OTHER_NUMBERS = (
    "train_seconds",
    "compute_joules",
    "radio_joules",
    "scoring_seconds",
    "paused_seconds",
    "gnb_air_bytes",
    "ue_air_bytes",
    "energy_joules",
)


@dataclass
class StoredRun:
    folder: Path
    summary: dict[str, Any]
    case: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """Of the keys that its sweep varied."""

    @cached_property
    def details(self) -> dict[str, Any]:
        return _read_versioned(self.folder / "details.json", schemas.Details)

    @property
    def scenario(self) -> dict[str, Any]:
        return self.details["scenario"]

    @property
    def transport(self) -> str:
        return self.scenario["transport"]["name"]

    def labelled(self, label: str) -> str:
        """With TCP's congestion control, which can change a result tenfold."""
        if self.transport != "tcp":
            return label
        # Format 1 left the choice to each modem.
        held = (modem.get("details", {}) for modem in self.details.get("modems", {}).values())
        chosen = (each.get("congestion") for each in (self.scenario["transport"], *held))
        congestion = next(filter(None, chosen), None)
        if not congestion or congestion in re.split(r"\W+", label.lower()):
            return label
        parts = label.split(", ") if label else []
        parts += [] if "tcp" in parts else ["tcp"]
        return ", ".join(f"tcp ({congestion})" if part == "tcp" else part for part in parts)

    @property
    def unfinished_updates(self) -> int:
        """Still under way when the app returned, and so neither delivered nor lost."""
        return self.summary["updates"].get("unfinished", 0)

    @cached_property
    def rounds(self) -> list[dict[str, Any]]:
        return self.table("rounds")

    @cached_property
    def transfers(self) -> list[dict[str, Any]]:
        return self.table("transfers")

    @cached_property
    def clients(self) -> list[dict[str, Any]]:
        """Without the rows of those that a round left alone."""
        return self.table("clients", _took_part)

    @cached_property
    def metric_names(self) -> list[str]:
        return [name for row in self.rounds[:1] for name in row if _is_metric(name)]

    def table(self, name: str, wanted: Callable[[Row], object] = bool) -> list[dict[str, Any]]:
        """The numbers that a report reads are floats, with NaN for an empty cell."""
        file = self.folder / f"{name}.csv"
        return read_file(file, lambda file: list(filter(wanted, _typed_rows(file))))


def is_sweep(folder: Path) -> bool:
    return (folder / "sweep.json").is_file()


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / "summary.json").is_file():
        cause = "holds no results" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}. Name the folder of a run or of a sweep.")
    return _read_versioned(folder / "summary.json", schemas.Summary)


def read_run(folder: Path) -> StoredRun:
    return StoredRun(folder, read_summary(folder))


def read_sweep(folder: Path) -> tuple[str, list[StoredRun]]:
    """Its name, and all its planned runs. One that has not started counts as interrupted."""
    manifest = _read_versioned(folder / "sweep.json", schemas.Manifest)
    runs = []
    for planned in manifest["runs"]:
        place = folder / planned["folder"]
        started = (place / "summary.json").is_file()
        summary = _read_cell_summary(place) if started else {"status": "interrupted"}
        runs.append(StoredRun(place, summary, planned["case"], planned["values"]))
    return manifest["name"], runs


def _read_cell_summary(folder: Path) -> dict[str, Any]:
    """A cell that failed before its run began has only its error."""
    summary = read_file(folder / "summary.json", read_json)
    bare = summary.keys() == {"format", "status", "error"} and summary["status"] == "failed"
    return summary if bare else read_summary(folder)


def _read_versioned(file: Path, shape: type) -> dict[str, Any]:
    content = read_file(file, read_json)
    found = content.get("format")
    if not isinstance(found, int):
        raise InputError(f"{file} was not written by testbed: it names no format.")
    if found > FORMAT:
        raise InputError(
            f"{file} has format {found}, and this release reads up to {FORMAT}. Upgrade testbed."
        )
    read_file(file, lambda _: msgspec.convert(content, shape))
    metrics = content.keys() & {"metrics", "initial_metrics"}
    return content | {key: metrics_from_json(content[key]) for key in metrics}


def read_file(file: Path, reader: Callable[[Path], T]) -> T:
    """Turns whatever the reader finds wrong into an InputError that names the file."""
    try:
        return reader(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    except (ValueError, csv.Error, msgspec.DecodeError) as error:
        raise InputError(
            f"{file} is not as testbed wrote it: {error}. Restore it, or run the scenario again."
        ) from None


def _typed_rows(file: Path) -> Iterator[dict[str, Any]]:
    lines = read_csv(file)
    header = next(lines, [])
    needed = _NEEDED[file.stem].split()
    if missing := [name for name in needed if name not in header]:
        raise ValueError(f"its first line has no column '{missing[0]}' between commas")
    # Columns that a user has added in a spreadsheet stay text.
    noise = (name for name in header if name.startswith("noise."))
    numeric = {*needed, *_OTHER_NUMBERS, *noise, *filter(_is_metric, header)} - _TEXT_COLUMNS
    readers = [_number if name in numeric else unguarded for name in header]
    for number, cells in enumerate(lines, start=2):
        if not "".join(cells).strip():
            continue
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells, not {len(header)}")
        try:
            yield {n: read(c) for n, read, c in zip(header, readers, cells, strict=True)}
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _took_part(row: Row) -> bool:
    return bool(row["cause"]) or row["compute_seconds"] >= 0 or row.get("update") != "not asked"


def _is_metric(column: str) -> bool:
    return "." in column and column.partition(".")[0] in ("server", "train", "evaluate", "query")


def _number(cell: str) -> float:
    return float(cell) if cell else math.nan
