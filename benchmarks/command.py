"""The command line of a benchmark that has named parts."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.table import Result, tabulate

Part = Callable[[Path], Iterable[Result]]
"""Takes a folder of its own, which it makes if it needs it."""


def run_parts(
    name: str, parts: Sequence[Part], widths: tuple[int, int, int], resumes: bool = False
) -> None:
    """Runs the parts that the arguments name, or else all.

    One that `resumes` always has the same folder, so that its sweeps go on where they stopped.
    """
    by_name = {part.__name__: part for part in parts}
    chosen = sys.argv[1:] or list(by_name)
    if not set(chosen) <= by_name.keys():
        sys.exit(f"Usage: python -m benchmarks.{name} [{'] ['.join(by_name)}]")
    stamp = "" if resumes else time.strftime("-%Y%m%d-%H%M%S")
    folder = Path("results", f"bench-{name}{stamp}").resolve()
    folder.mkdir(parents=True, exist_ok=resumes)
    results = (result for part in chosen for result in by_name[part](folder / part))
    tabulate(results, folder / "table.csv", widths)
    print(f"Written to {folder}")
