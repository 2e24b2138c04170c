"""What the reproductions ask of a sweep before they draw from it."""

from pathlib import Path

import testbed
from testbed.results.stored import read_sweep


def require_complete(folder: Path) -> None:
    """Goes by the planned runs, since sweep.csv leaves out those that have not ended."""
    if any(run.summary["status"] != "completed" for run in read_sweep(folder)[1]):
        raise testbed.RunError(f"Some runs did not complete. See {folder / 'report.html'}.")
