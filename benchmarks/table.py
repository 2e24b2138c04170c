"""A benchmark's figures beside their targets, printed and saved as they come."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from testbed.results.charts import mean_point

_VERDICTS = {True: "met", False: "NOT MET", None: ""}


class Result(NamedTuple):
    check: str
    measured: str
    target: str = ""
    met: bool | None = None


def tabulate(results: Iterable[Result], out: Path, widths: tuple[int, int, int]) -> None:
    with out.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(Result._fields)
        for result in results:
            table.writerow(result)
            cells = (text.ljust(width) for text, width in zip(result[:3], widths, strict=True))
            print(*cells, _VERDICTS[result.met], flush=True)


def show(title: str, table: pd.DataFrame, folder: Path) -> None:
    """Prints and saves a table that lies behind some figures."""
    print(f"\n{title}\n{table.round(4).to_string()}\n", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"{re.sub('[^a-z0-9]+', '-', title)}.csv")


def with_interval(samples: Iterable[float], digits: int) -> str:
    point = mean_point(0, samples)
    return f"{point.y:.{digits}f} ± {point.high - point.y:.{digits}f}"
