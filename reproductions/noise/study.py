"""What the parts of this reproduction share: a sweep, its figures, and its findings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.table import Result
from testbed.results.charts import Series, mean_point


@dataclass(frozen=True)
class Study:
    scenario: str | Mapping[str, Any]
    analyse: Callable[[pd.DataFrame, Path], Iterable[Result]]
    """Takes the rounds of all runs, and the folder for figures."""
    grid: Mapping[str, Any] = field(default_factory=dict)
    """For `testbed.sweep`, where the scenario has no sweep of its own."""


def curves(rounds: pd.DataFrame, metric: str) -> list[Series]:
    """For each case, the metric's mean over the seeds in each round."""
    return [
        Series(str(case), [mean_point(t, values) for t, values in rows.groupby("round")[metric]])
        for case, rows in rounds.groupby("case", sort=False)
    ]


def late_means(rounds: pd.DataFrame, metric: str, last: int) -> pd.Series:
    """By case and seed, the metric's mean over the last rounds."""
    late = rounds[rounds["round"] > rounds["round"].max() - last]
    return late.groupby(["case", "seed"], sort=False)[metric].mean()
