"""Closed loops: whole runs with a codec both ways, and the bytes that one accuracy takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import testbed
from benchmarks.table import Result, show

PEER = f"{Path(__file__).with_name('peer.py')}:NNCodec"
LEVELS = (-1, -2)
"""Points of accuracy against the uncompressed run. The targets are for the first."""


@dataclass(frozen=True)
class Loop:
    scenario: dict[str, Any]
    seeds: int
    ladders: dict[str, list[dict[str, Any]]]
    """For each codec, settings from fine to coarse."""

    def cases(self) -> dict[str, dict[str, Any]]:
        cases: dict[str, dict[str, Any]] = {"none": {"codec": "none"}}
        for codec, ladder in self.ladders.items():
            for options in ladder:
                label = " ".join([codec, *(f"{key}={value}" for key, value in options.items())])
                cases[label] = {"codec": {"name": PEER if codec == "nncodec" else codec, **options}}
        return cases


def _rungs(option: str, *values: float) -> list[dict[str, Any]]:
    return [{option: value} for value in values]


_COMMON = {"clients": 4, "rounds": 8, "transport": "tcp", "round_timeout": "1h"}
LOOPS = {
    "digits": Loop(
        {"app": "digits", **_COMMON},
        seeds=5,
        ladders={
            "nnc": [{}, *_rungs("ratio", 0.006, 0.003)],
            "nncodec": _rungs("qp", -19, -16, -12),
            "stc": _rungs("keep", 0.06, 0.03, 0.01),
            "fedzip": _rungs("keep", 0.06, 0.03, 0.01),
        },
    ),
    "cifar": Loop(
        {
            "app": "cifar",
            "config": {"image-size": 16, "train-images": 4000, "device": "cpu"},
            **_COMMON,
        },
        seeds=3,
        ladders={
            "nnc": [{}, *_rungs("ratio", 0.009)],
            "nncodec": _rungs("qp", -36, -32),
            "stc": _rungs("keep", 0.2),
            "fedzip": _rungs("keep", 0.5),
        },
    ),
}


def digits(folder: Path) -> Iterator[Result]:
    return _closed_loop("digits", folder)


def cifar(folder: Path) -> Iterator[Result]:
    return _closed_loop("cifar", folder)


def _closed_loop(app: str, folder: Path) -> Iterator[Result]:
    runs = measure(LOOPS[app], folder / "runs")
    table = summarise(runs)
    show(app, table, folder)
    change, error, share = table.loc["nnc", ["change", "change_error", "share"]]
    measured = f"{change:+.1f} ± {error:.1f} points"
    yield Result(f"{app}: accuracy with the defaults", measured, ">= -1", change >= LEVELS[0])
    target, met = ("<= 2%", share <= 0.02) if app == "cifar" else ("", None)
    yield Result(f"{app}: bytes with the defaults", f"{share:.2%}", target, met)
    for level in LEVELS:
        for codec in LOOPS[app].ladders:
            share, error = jackknife(partial(share_to_reach, codec, level), runs)
            measured = _written(100 * share, 100 * error)
            yield Result(f"{app}: % of the bytes for {level} points, {codec}", measured)
        ratio, error = jackknife(partial(_over_the_peers, level), runs)
        target, met = ("<= 0.5", ratio <= 0.5) if level == LEVELS[0] else ("", None)
        yield Result(f"{app}: those of nnc over the peer's", _written(ratio, error), target, met)


def measure(loop: Loop, folder: Path) -> pd.DataFrame:
    """A row a run: its share of the bytes, and its scores beside the uncompressed run's."""
    runs = testbed.sweep(
        loop.scenario, cases=loop.cases(), repeats=loop.seeds, jobs=1, out=folder, run_reports=False
    )
    scores = runs.set_index(["case", "seed"])
    accuracy, loss = 100 * scores["metrics.server.accuracy"], scores["metrics.server.loss"]
    if len(failed := scores.index[scores["status"] != "completed"]):
        raise RuntimeError(f"These runs did not complete: {list(failed)}. See {folder}.")
    columns = {
        "share": shares(testbed.load(runs, "transfers")),
        "accuracy": accuracy,
        "change": accuracy.sub(accuracy["none"], level="seed"),
        "loss_change": loss.sub(loss["none"], level="seed"),
    }
    return pd.DataFrame(columns, index=scores.index).reset_index()


def shares(transfers: pd.DataFrame) -> pd.Series:
    """Of each run's raw bytes, without the first model but with the replies to it."""
    later = transfers[(transfers["message"] > 1) | (transfers["direction"] == "uplink")]
    sizes = later.groupby(["case", "seed"])[["payload_bytes", "raw_bytes"]].sum()
    return sizes["payload_bytes"] / sizes["raw_bytes"]


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row a case: means over the seeds, and the standard errors of the paired differences."""
    return runs.groupby("case", sort=False).agg(
        share=("share", "mean"),
        accuracy=("accuracy", "mean"),
        change=("change", "mean"),
        change_error=("change", "sem"),
        loss_change=("loss_change", "mean"),
        loss_change_error=("loss_change", "sem"),
    )


def share_to_reach(codec: str, level: float, runs: pd.DataFrame) -> float:
    """Read off between the first rung that reaches the level and the one below; NaN without one."""
    table = summarise(runs)
    ladder = table[table.index.str.split().str[0] == codec].sort_values("share")
    first = int(np.argmax(ladder["change"] >= level))
    if not first:
        return math.nan
    around = ladder.iloc[first - 1 : first + 1]
    return math.exp(np.interp(level, around["change"], np.log(around["share"])))


def jackknife(figure: Callable[[pd.DataFrame], float], runs: pd.DataFrame) -> tuple[float, float]:
    """The figure, and its standard error from leaving out each seed in turn."""
    others = [figure(runs[runs["seed"] != seed]) for seed in runs["seed"].unique()]
    return figure(runs), float(np.std(others)) * math.sqrt(len(others) - 1)


def _over_the_peers(level: float, runs: pd.DataFrame) -> float:
    return share_to_reach("nnc", level, runs) / share_to_reach("nncodec", level, runs)


def _written(figure: float, error: float) -> str:
    if math.isnan(figure):
        return "beyond the ladder"
    return f"{figure:.2f} ± " + ("unknown" if math.isnan(error) else f"{error:.2f}")
