"""The command line of a benchmark that has named parts."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.table import Result, tabulate

Part = Callable[[Path], Iterable[Result]]
"""Takes a folder of its own, which does not exist yet."""


def run_parts(name: str, usage: str, parts: Sequence[Part], widths: tuple[int, int, int]) -> None:
    """Runs the parts that the arguments name, or else all."""
    by_name = {part.__name__: part for part in parts}
    chosen = sys.argv[1:] or list(by_name)
    if not set(chosen) <= by_name.keys():
        sys.exit(usage)
    folder = Path("results", time.strftime(f"bench-{name}-%Y%m%d-%H%M%S")).resolve()
    folder.mkdir(parents=True)
    results = (result for part in chosen for result in by_name[part](folder / part))
    tabulate(results, folder / "table.csv", widths)
    print(f"Written to {folder}")
