"""python -m benchmarks.codec [size] [speed] [footprint] [tools] [digits] [cifar]"""

import sys
from functools import partial

from benchmarks.codec import loops, size, speed, tools
from benchmarks.codec.results import FOLDER
from benchmarks.table import tabulate

PARTS = {part.__name__: part for part in (size.size, speed.speed, speed.footprint, tools.tools)}
PARTS |= {app: partial(loops.closed_loop, app) for app in loops.LOOPS}


def main() -> None:
    names = sys.argv[1:] or list(PARTS)
    if not set(names) <= set(PARTS):
        sys.exit(__doc__)
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = (result for name in names for result in PARTS[name]())
    tabulate(results, FOLDER / "targets.csv", widths=(52, 24, 8))
    print(f"Written to {FOLDER}")


if __name__ == "__main__":
    main()
