"""Closed loops: whole runs with a codec both ways, and the bytes that one accuracy takes.

Each codec has a ladder of settings. It is climbed from a first guess until two rungs lie on either
side of the wanted accuracy, so no codec depends on that guess.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import testbed
from benchmarks.table import Result, show

LEVEL = -1
"""Points of accuracy against the uncompressed run."""
_BEATEN = 1.5  # A rival that needs more than so many times the best rival's bytes is left.
_VIRTUAL = {"clock": "virtual", "transport": "ideal", "compute": "1s", "round_timeout": "1h"}
Measure = Callable[..., pd.DataFrame]


@dataclass(frozen=True)
class Ladder:
    rungs: Mapping[float, dict[str, Any]]
    """A scenario's `codec` for each value of one option, from fine to coarse."""
    first: float
    one_worker: bool = False

    def starting_at(self, first: float) -> "Ladder":
        return replace(self, first=first)


@dataclass(frozen=True)
class Loop:
    name: str
    scenario: dict[str, Any]
    ladders: Mapping[str, Ladder]
    """That of `nnc`, and the rivals', the likeliest first."""
    seeds: int = 5


def compare(loop: Loop, folder: Path) -> Iterator[Result]:
    """Finished runs in the folder are kept, so it can be stopped and called again."""
    measure = partial(measure_case, loop, folder, range(loop.seeds))
    plain = measure("none", "none")
    # Where the uncompressed run was lucky, no codec comes within a point of it.
    median = int(plain.sort_values("accuracy")["seed"].iloc[loop.seeds // 2])
    one_seed = partial(measure_case, loop, folder, range(median, median + 1))
    rivals = {name: ladder for name, ladder in loop.ladders.items() if name != "nnc"}
    climbed = screen(rivals, one_seed, measure)
    climbed["nnc"] = pd.concat(climb("nnc", loop.ladders["nnc"], math.inf, measure))
    needs = dict[str, float]()
    for name, rungs in climbed.items():
        needs[name], measured = _needed(name, rungs)
        label = f"{loop.name}: % of the bytes for {LEVEL} point, {name}"
        yield Result(f"{label}; seeds: {rungs['seed'].nunique()}", measured)

    runs = pd.concat([plain, *climbed.values()])
    rival = min(rivals, key=needs.__getitem__)
    ratio = needs["nnc"] / needs[rival] if math.isfinite(needs[rival]) else math.nan
    _, error = jackknife(lambda r: _share_near("nnc", r) / _share_near(rival, r), runs)
    (folder / "ratio").write_text(repr(float(ratio)))
    label = f"{loop.name}: nnc over the best rival, {rival}"
    yield Result(label, _written(ratio, error), "< 0.8", ratio < 0.8)

    table = summarise(pd.concat([runs, measure("defaults", "nnc")]))
    show(loop.name, table, folder)
    change, error, share = table.loc["defaults", ["change", "change_error", "share"]]
    measured = f"{change:+.1f} ± {error:.1f} at {share:.2%}"
    yield Result(f"{loop.name}: points with the defaults", measured, ">= -1", change >= LEVEL)


def screen(
    rivals: Mapping[str, Ladder], one_seed: Measure, all_seeds: Measure
) -> dict[str, pd.DataFrame]:
    """Each rival's runs: with one seed, and with all of them if it then comes near the best."""
    climbed, needs = dict[str, pd.DataFrame](), dict[str, float]()

    def follow(name: str, ladder: Ladder, measure: Measure) -> None:
        best = min((share for rival, share in needs.items() if rival != name), default=math.inf)
        climbed[name] = pd.concat(climb(name, ladder, _BEATEN * best, measure))
        needs[name], _ = _needed(name, climbed[name])

    for name, ladder in rivals.items():
        follow(name, ladder, one_seed)
    # More seeds may show that the best was lucky, which brings others near.
    for name in sorted(rivals, key=needs.__getitem__):
        if needs[name] <= _BEATEN * min(needs.values()) < math.inf:
            last = float(climbed[name]["case"].iloc[-1].split()[1])
            follow(name, rivals[name].starting_at(last), all_seeds)
    return climbed


def climb(name: str, ladder: Ladder, most_share: float, measure: Measure) -> Iterator[pd.DataFrame]:
    """The runs of each rung: coarser ones while the level is reached, and else finer ones."""
    values, outcomes = list(ladder.rungs), set()
    index = values.index(ladder.first)
    while 0 <= index < len(values) and len(outcomes) < 2:
        runs = measure(f"{name} {values[index]:g}", ladder.rungs[values[index]], ladder.one_worker)
        yield runs
        reaches = runs["change"].mean() >= LEVEL
        if not reaches and runs["share"].mean() > most_share:
            return
        outcomes.add(reaches)
        index += 1 if reaches else -1


def _needed(name: str, rungs: pd.DataFrame) -> tuple[float, str]:
    """The share of the bytes with which a codec reaches the level, also in words."""
    table = summarise(rungs)
    if (table["change"] < LEVEL).all():
        return math.inf, f"not at {100 * table['share'].max():.2f}"
    share = share_to_reach(name, LEVEL, rungs)
    if math.isnan(share):
        return table["share"].min(), f"{100 * table['share'].min():.2f}, its least"
    if rungs["seed"].nunique() == 1:
        return share, f"{100 * share:.2f}"
    _, error = jackknife(partial(_share_near, name), rungs)
    return share, _written(100 * share, 100 * error)


def measure_case(
    loop: Loop, folder: Path, seeds: range, case: str, codec: Any, one_worker: bool = False
) -> pd.DataFrame:
    """A row a seed, with the change from the uncompressed run of that seed."""
    with _on_one_core(one_worker):
        scores = _scores(loop, codec, seeds, folder / case.replace(" ", "_"))
    change = scores - _scores(loop, "none", seeds, folder / "none")
    scores = scores.assign(case=case, change=change["accuracy"], loss_change=change["loss"])
    return scores.reset_index()


def _scores(loop: Loop, codec: Any, seeds: range, folder: Path) -> pd.DataFrame:
    """A row a seed."""
    scenario = loop.scenario | _VIRTUAL | {"seed": seeds.start}
    cases = {"run": {"codec": codec}}
    runs = testbed.sweep(
        scenario, cases=cases, repeats=len(seeds), out=folder, run_reports=False, quiet=True
    )
    scores = runs.set_index(["case", "seed"])
    if (scores["status"] != "completed").any():
        raise RuntimeError(f"Some runs did not complete. See {folder}.")
    columns = {
        "share": shares(testbed.load(runs, "transfers")),
        "accuracy": 100 * scores["metrics.server.accuracy"],
        "loss": scores.get("metrics.server.loss", math.nan),
    }
    return pd.DataFrame(columns, index=scores.index).droplevel("case")


@contextmanager
def _on_one_core(wanted: bool) -> Iterator[None]:
    """A sweep gives a run a worker for each core that it may use."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)} if wanted else cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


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


def _share_near(codec: str, runs: pd.DataFrame) -> float:
    """Without one seed the level may lie just beyond the last two rungs, so their line goes on."""
    last = summarise(runs[runs["case"].str.split().str[0] == codec]).tail(2)
    if len(last) < 2:
        return math.nan
    return math.exp(np.polyval(np.polyfit(last["change"], np.log(last["share"]), 1), LEVEL))


def jackknife(figure: Callable[[pd.DataFrame], float], runs: pd.DataFrame) -> tuple[float, float]:
    """The figure, and its standard error from leaving out each seed in turn."""
    others = [figure(runs[runs["seed"] != seed]) for seed in runs["seed"].unique()]
    return figure(runs), float(np.std(others)) * math.sqrt(len(others) - 1)


def _written(figure: float, error: float) -> str:
    if math.isnan(figure):
        return "beyond the ladder"
    return f"{figure:.2f} ± " + ("unknown" if math.isnan(error) else f"{error:.2f}")
