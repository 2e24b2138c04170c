"""What the codec and the noise did to each record of arrays."""

from testbed.results import wording
from testbed.results.report.page import Table
from testbed.results.stored import StoredRun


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
