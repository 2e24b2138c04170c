"""Convergence under noise, and under lost updates."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.table import Result, with_interval
from reproductions.noise.study import Study, curves, late_means
from testbed.results.charts import Axis, Chart, mean_point
from testbed.results.drawing import save

GAP, ACCURACY = "server.gap", "server.accuracy"
_GAP_AXIS = Axis("Loss above the optimum", log=True)


def _late_slopes(rounds: pd.DataFrame) -> list[float]:
    """For each seed, of log gap against log round over the last three quarters of the run."""
    late = rounds[rounds["round"] > rounds["round"].max() / 4]
    return [
        np.polyfit(np.log(run["round"]), np.log(run[GAP]), 1)[0] for _, run in late.groupby("seed")
    ]


def _convex(rounds: pd.DataFrame, figures: Path) -> Iterator[Result]:
    save(Chart("convex", Axis("Round", log=True), _GAP_AXIS, curves(rounds, GAP)), figures)
    for case, rows in rounds.groupby("case", sort=False):
        slopes = _late_slopes(rows)
        slope = float(np.mean(slopes))
        target, met = (
            ("above 0", slope > 0) if case == "equal" else ("-1 ± 0.25", abs(slope + 1) <= 0.25)
        )
        yield Result(f"{case}: late slope", with_interval(slopes, 2), target, met)
    final = late_means(rounds, GAP, last=10)
    for case, gaps in final.groupby("case", sort=False):
        yield Result(f"{case}: final gap", with_interval(gaps, 4))
    ratio = final["equal"].mean() / final["quadratic"].mean()
    yield Result("final gap, equal over quadratic", f"{ratio:.2f}", "at least 1.5", ratio >= 1.5)


def _digits(rounds: pd.DataFrame, figures: Path) -> Iterator[Result]:
    for (partition, share), rows in rounds.groupby(["config.partition", "config.fraction-train"]):
        setting = f"{partition}-{'full' if share == 1 else 'partial'}"
        x, y = Axis("Round", whole=True), Axis("Accuracy", percent=True)
        save(Chart(f"digits-{setting}", x, y, curves(rows, ACCURACY)), figures)
        finals = 100 * late_means(rows, ACCURACY, last=5)
        for case, final in finals.groupby("case", sort=False):
            yield Result(f"{setting}, {case}: accuracy (%)", with_interval(final, 1))
        gain = finals["quadratic"] - finals["equal"]  # Of each seed.
        apart = mean_point(0, gain).low > 0
        yield Result(f"{setting}: quadratic less equal", with_interval(gain, 1), "above 0", apart)


def _weighting(rounds: pd.DataFrame, figures: Path) -> Iterator[Result]:
    save(Chart("weighting", Axis("Round", log=True), _GAP_AXIS, curves(rounds, GAP)), figures)
    gaps, accuracies = (late_means(rounds, metric, last=30) for metric in (GAP, ACCURACY))
    for case, rows in rounds.groupby("case", sort=False):
        arrived = rows["updates_delivered"].sum() / rows["updates_expected"].sum()
        yield Result(f"{case}: updates that arrived", f"{arrived:.0%}")
        yield Result(f"{case}: final gap", with_interval(gaps[case], 4))
        yield Result(f"{case}: accuracy (%)", with_interval(100 * accuracies[case], 1))
    for name, values in ("loss", gaps), ("accuracy", accuracies):
        mean = values.groupby("case").mean()
        closed = (mean["unweighted"] - mean["weighted"]) / (mean["unweighted"] - mean["lossless"])
        yield Result(f"shortfall in {name} made good", f"{closed:.0%}", "over 50%", closed > 0.5)


CONVEX = Study("noisy-convex", _convex)
DIGITS = Study("noisy-digits", _digits)
WEIGHTING = Study("unequal-links", _weighting)
