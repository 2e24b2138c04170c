"""Where the benchmark writes, and the tables that lie behind its figures."""

import re
from pathlib import Path

import pandas as pd

FOLDER = Path("results", "bench-codec")
"""Always the same, so that closed loops which were stopped go on where they were."""


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(4).to_string()}\n", flush=True)
    table.to_csv(FOLDER / f"{re.sub('[^a-z0-9]+', '-', title)}.csv")
