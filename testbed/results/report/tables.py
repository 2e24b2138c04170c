"""A report's tables of what was done to each record, and asked and measured of each link."""

from collections.abc import Callable, Sequence
from typing import Any

from testbed.results import wording
from testbed.results.report.page import Table
from testbed.results.stored import StoredRun
from testbed.results.traces import megabits

_MAX_ROWS = 200


def first_rows(
    columns: list[str], rows: Sequence[Sequence[object]], file: str, caption: str = ""
) -> list[Table]:
    """A table that thousands of clients cannot make too long to read. `file` holds all of it."""
    if len(rows) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS} of {len(rows):,} rows are shown; {file} has all."
    return [Table(columns, rows[:_MAX_ROWS], caption.strip())] if rows else []


def record_table(run: StoredRun) -> list[Table]:
    rows = [
        [
            record["name"],
            record["direction"],
            ", ".join(f"{way} ({count:,})" for way, count in record["coding"].items()),
            wording.size(record["raw_bytes"]),
            wording.size(record["coded_bytes"]),
            f"{record['error']:.2g}",
            wording.percent(record["noise_share"]),
        ]
        for record in run.details.get("records", ())
    ]
    columns = ["Record", "Direction", "Coded as (messages)", "Raw", "Coded", "Error", "Got noise"]
    caption = "Error is squared error over the energy of what the codec was given."
    return [Table(columns, rows, caption)] if rows else []


def link_table(run: StoredRun) -> list[Table]:
    rows = [_row(link) for link in run.summary["fidelity"].get("links", ())]
    columns = ["Client", "Direction", "Packets", "Loss", "Rate", "Delay", "Burst"]
    caption = (
        "Asked → measured. A ? had too little traffic to measure:"
        " a rate shows only while the link is full."
    )
    return first_rows(columns, rows, "summary.json", caption)


def trace_table(runs: Sequence[StoredRun]) -> list[Table]:
    rows = dict.fromkeys(
        (
            *(trace[key] for key in ("file", "format", "units")),
            wording.duration(trace["seconds"]),
            *(megabits(trace[f"{which}_rate"]) for which in ("min", "mean", "max")),
        )
        for run in runs
        for trace in run.details.get("traces", ())
    )
    columns = ["File", "Format", "Read as", "Length", "Least rate", "Mean rate", "Greatest rate"]
    return [Table(columns, list(rows), "Each trace loops.")] if rows else []


def _row(link: dict[str, Any]) -> list[object]:
    def pair(key: str, show: Callable[[float], str]) -> str:
        values = (link.get(key), link.get(f"measured_{key}"))
        return " → ".join("?" if value is None else show(value) for value in values)

    in_seconds = link.get("burst_unit") == "seconds"
    length = wording.duration if in_seconds else lambda count: f"{wording.number(count)} packets"
    return [
        link["client"],
        link["direction"],
        f"{link['packets']:,}",
        pair("loss", wording.percent),
        pair("rate", megabits),
        pair("delay", wording.duration),
        pair("burst", length) if link.get("burst") else "none",
    ]
