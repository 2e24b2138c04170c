"""What noise and holes do to one known update, as an app at either end measures it."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.table import Result, with_interval
from reproductions.noise.study import Study
from testbed.core.nodes import DIRECTIONS
from testbed.results.charts import Axis, Chart, Series, mean_point
from testbed.results.drawing import save

PROBE = Path(__file__).with_name("probe")
LOSS, MISSING = "link.uplink.loss", "transport.missing"


def _variance(rounds: pd.DataFrame, figures: Path) -> Iterator[Result]:
    for direction in DIRECTIONS:
        ratios = rounds[f"train.{direction}_error"] / rounds[f"noise.{direction}.power"]
        worst = (ratios - 1).abs().max()
        measured = f"{ratios.mean():.4f}, at worst {worst:.1%} off"
        yield Result(f"{direction}: variance over that asked", measured, "within 2%", worst < 0.02)
    spent = rounds.groupby("folder")[
        [f"noise.{direction}.energy" for direction in DIRECTIONS]
    ].sum()
    worst = (spent / rounds["round"].max() - 1).abs().max(axis=None)
    yield Result("energy against the budget, at worst", f"{worst:.0e} off", "1e-9", worst < 1e-9)


def _holes(rounds: pd.DataFrame, figures: Path) -> Iterator[Result]:
    shares = rounds.groupby([MISSING, LOSS, "seed"])["train.update_share"].mean()
    series = []
    for missing, by_loss in shares.groupby(MISSING):
        points = []
        for loss, samples in by_loss.groupby(LOSS):
            wanted = 1 - loss if missing == "keep" else 1
            met = abs(samples.mean() - wanted) <= 0.02
            what = f"{missing} at {loss:.0%} loss: mean update over the true one"
            yield Result(what, with_interval(samples, 3), f"{wanted:.1f} ± 0.02", met)
            points.append(mean_point(loss, samples))
        series.append(Series(str(missing), points))
    x, y = Axis("Packet loss", percent=True), Axis("Mean update over the true one", from_zero=True)
    save(Chart("holes", x, y, series), figures)


VARIANCE = Study(
    {"app": PROBE, "noise": {"name": "awgn", "snr": "20dB"}},
    _variance,
    {"vary": {"noise.power": ["equal", "quadratic"]}, "repeats": 5},
)
HOLES = Study(
    {"app": PROBE, "transport": "udp"},
    _holes,
    {"vary": {MISSING: ["keep", "rescale"], LOSS: [0.1, 0.4, 0.7]}, "repeats": 5},
)
