"""Findings from the finished cases. Those that lack a case are left out."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

import testbed
from benchmarks.table import Result
from reproductions.nncodec.curves import Cost, need, of_seed, with_error
from testbed.apps.cifar.data import SUBSET
from testbed.apps.common.files import data_folder
from testbed.results.charts import Axis, Chart, Point, Series
from testbed.results.drawing import save

Runs = Mapping[str, pd.DataFrame]

ALLOWED_POINTS = 0.35
CODECS = {"nnc": "nnc", "nncodec": "nncodec, one step", "scheduled": "nncodec, falling step"}
"""By the first word of a case's name."""


def read_case(folder: Path) -> pd.DataFrame:
    """A row a seed: its summary, the server's metrics, and bytes sent but for the first model."""
    runs = testbed.load(folder).set_index("seed")
    if (runs["status"] != "completed").any():
        raise testbed.RunError(f"Some runs did not complete. See {folder / 'report.html'}.")
    transfers = testbed.load(folder, "transfers")
    first = transfers.groupby("seed")["message"].transform("min") == transfers["message"]
    counted = transfers[~(first & (transfers["direction"] == "downlink"))]
    runs["sent"] = counted.groupby("seed")["payload_bytes"].sum()
    return runs.rename(columns=lambda name: name.removeprefix("metrics.server."))


def compression(runs: Runs, figures: Path) -> Iterator[Result]:
    if "none" not in runs:
        return
    plain = runs["none"]
    for way in ("", "all_tokens_"):
        accuracy, perplexity = plain[[f"{way}accuracy", f"{way}perplexity"]].mean()
        yield Result(f"none: {way}accuracy, perplexity", f"{accuracy:.2%}, {perplexity:.3f}")
    curves: dict[str, list[Cost]] = {}
    for name, case in runs.items():
        if codec := CODECS.get(name.partition("_")[0]):
            cost = Cost.of(case, plain)
            curves.setdefault(codec, []).append(cost)
            rise = (case["perplexity"] / plain["perplexity"]).mean() - 1
            slides = with_error(100 * (case["all_tokens_accuracy"] - plain["all_tokens_accuracy"]))
            yield Result(name, f"{cost}, perplexity {rise:+.1%}, all tokens {slides} points")
    if within := [cost for cost in curves.get("nnc", []) if cost.shares.max() <= 0.01]:
        ours = max(within, key=lambda cost: cost.shares.mean())
        met = ours.points.mean() >= -ALLOWED_POINTS
        yield Result("nnc", str(ours), f"1%, -{ALLOWED_POINTS} points", met)
    if "nnc" in curves and len(curves) > 1:
        yield from _ratios(curves, plain.index)
    if curves:
        _draw(curves, figures)


def _ratios(curves: Mapping[str, list[Cost]], seeds: pd.Index) -> Iterator[Result]:
    def ratio(peer: list[Cost], nnc: list[Cost]) -> tuple[str, bool]:
        its, ours = need(peer, ALLOWED_POINTS), need(nnc, ALLOWED_POINTS)
        times, shown = its.share / ours.share, its.bound != "under" and ours.bound != "over"
        return f"{its} / {ours}: {times:.2f}", shown and times >= 2

    for codec, peer in curves.items():
        if codec == "nnc":
            continue
        measured, met = ratio(peer, curves["nnc"])
        yield Result(f"{codec} / nnc at -{ALLOWED_POINTS} points", measured, "2", met)
        for seed in seeds:
            if all(both := (of_seed(peer, seed), of_seed(curves["nnc"], seed))):
                yield Result(f"  by seed {seed} alone", ratio(*both)[0])


def _draw(curves: Mapping[str, list[Cost]], figures: Path) -> None:
    def point(cost: Cost) -> Point:
        mean, error = cost.points.mean(), cost.points.sem()
        notes = {"runs": len(cost.points)}
        return Point(100 * cost.shares.mean(), mean, mean - error, mean + error, notes=notes)

    series = [Series(codec, [*map(point, curve)]) for codec, curve in curves.items()]
    bytes_sent = Axis("Bytes sent (% of uncompressed)", log=True, ticks=(0.25, 0.5, 1, 2, 4))
    accuracy = Axis("Change in accuracy, UCC (points)")
    save(Chart("bytes-accuracy", bytes_sent, accuracy, series), figures)


def prediction(runs: Runs) -> Iterator[Result]:
    if not {"none", "mixed"} <= runs.keys():
        return
    digits, mixed = runs["none"].align(runs["mixed"], "inner", axis="index")
    for error in digits.filter(regex=r"^error\."):
        feature = error.removeprefix("error.")
        change, absolute = mixed[error] - digits[error], f"absolute_{error}"
        yield Result(
            feature,
            f"digits {digits[error].mean():.1%}, mixed {mixed[error].mean():.1%} "
            f"({with_error(100 * change)} points), "
            f"mean {digits[f'mean_baseline.{feature}'].mean():.1%}, "
            f"trees {digits[f'trees_baseline.{feature}'].mean():.1%}; "
            f"absolute: digits {digits[absolute].mean():.2f}, mixed {mixed[absolute].mean():.2f}",
            "mixed no worse",
            change.mean() <= 0,
        )
    rsrp, mean = digits[["error.RSRP", "mean_baseline.RSRP"]].mean()
    yield Result("RSRP, digits", f"{rsrp:.1%}", f"10% and {mean:.1%}", rsrp < min(0.1, mean))
    few, many = mixed["passes"].mean(), digits["passes"].mean()
    measured = f"{few:.1f} / {many:.1f} = {few / many:.3f}"
    yield Result("passes, mixed / digits", measured, "1/3", few <= many / 3)


def cifar_name() -> str:
    return "a CIFAR-10 subset" if (data_folder() / SUBSET).exists() else "CIFAR-10"


def split(runs: Runs) -> Iterator[Result]:
    if not {"split_none", "split_nnc"} <= runs.keys():
        return
    yield Result("none: accuracy", ", ".join(f"{x:.2%}" for x in runs["split_none"]["accuracy"]))
    ours = Cost.of(runs["split_nnc"], runs["split_none"])
    met = ours.shares.max() <= 0.05 and ours.points.mean() >= -1
    yield Result("nnc", str(ours), "5%, -1 point", met)


def sizes(runs: Runs) -> Iterator[Result]:
    for name in sorted(runs.keys() & {"size_1", "size_2"}):
        delivered, expected = runs[name][["updates.delivered", "updates.expected"]].sum()
        measured = f"{delivered} of {expected} updates in {runs[name]['seconds'].mean():.0f} s"
        yield Result(name, measured, "all", delivered == expected)
